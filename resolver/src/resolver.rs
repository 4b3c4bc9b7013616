//! The state of one analysis.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use datafusion::common::ScalarValue;
use headrace_functions::errors::OrError;
use headrace_functions::{Semantics, Typed};
use headrace_plan::profile::StageMark;
use headrace_plan::relation::Source;
use headrace_plan::{Dialect, Error, Field, Result};

use crate::bridge::Host;
use crate::build::{self, Plan};
use crate::context::{SessionScope, Table};
use crate::expr::Outer;
use crate::growth::Growth;
use crate::lineage::Lineage;
use crate::node::{Column, Id};
use crate::relation::{Ctes, Reusable};
use crate::subquery::Subquery;

/// What lasts for the whole query.
pub struct Shared {
    pub growth: Growth,
    pub host: Host,
    pub session: SessionScope,
    pub lineage: Lineage,
    next_id: Cell<usize>,
    pub tables: RefCell<Vec<(Source, Table)>>,
    pub views: RefCell<HashMap<String, Rc<Reusable>>>,
    pub subqueries: RefCell<Vec<Rc<Subquery>>>,
    /// How many nodes each computed column would have with the columns that it uses put in place.
    pub inlined_sizes: RefCell<HashMap<Id, usize>>,
    /// Counts the uses of values that would differ if they were computed again.
    pub random_values: Cell<usize>,
    /// Until a random function is called, with a seed or without, no argument is searched for one.
    pub has_drawn: Cell<bool>,
    /// Set once a stage has put its label on the error that is on its way out.
    pub error_has_stage: Cell<bool>,
    pub marks: RefCell<Vec<StageMark>>,
}

impl Shared {
    pub fn new(host: Host, session: SessionScope) -> Self {
        Self {
            growth: Growth::default(),
            host,
            session,
            lineage: Lineage::default(),
            next_id: Cell::default(),
            tables: RefCell::default(),
            views: RefCell::default(),
            subqueries: RefCell::default(),
            inlined_sizes: RefCell::default(),
            random_values: Cell::default(),
            has_drawn: Cell::default(),
            error_has_stage: Cell::default(),
            marks: RefCell::default(),
        }
    }
}

/// What holds at one place in the query.
#[derive(Clone, Copy)]
pub struct Resolver<'a> {
    pub shared: &'a Shared,
    pub semantics: &'a Semantics,
    pub ctes: Option<&'a Ctes<'a>>,
    /// The query around this subquery.
    pub outer: Option<&'a Outer<'a>>,
    /// Where a stored view's one-part table names are.
    pub database: Option<&'a str>,
    /// The views and SQL functions being expanded, none of which may use itself.
    pub expanding: &'a [String],
}

impl<'a> Resolver<'a> {
    pub fn new(shared: &'a Shared, semantics: &'a Semantics) -> Self {
        Self { shared, semantics, ctes: None, outer: None, database: None, expanding: &[] }
    }

    pub fn is_duckdb(&self) -> bool {
        self.semantics.dialect == Dialect::DuckDb
    }

    pub fn same_name(&self, left: &str, right: &str) -> bool {
        self.semantics.same_name(left, right)
    }

    /// The form in which names that are the same are equal.
    pub fn name_key(&self, name: &str) -> String {
        if self.semantics.case_sensitive { name.to_owned() } else { name.to_lowercase() }
    }

    pub fn first_repeated<'n>(&self, names: impl IntoIterator<Item = &'n String>) -> Option<&'n String> {
        let mut seen = HashSet::new();
        names.into_iter().find(|name| !seen.insert(self.name_key(name)))
    }

    /// `hint` only makes plans readable.
    pub fn new_id(&self, hint: &str) -> Id {
        let number = self.shared.next_id.replace(self.shared.next_id.get() + 1);
        let hint: String = hint.chars().take_while(|c| c.is_alphanumeric() || *c == '_').take(32).collect();
        format!("{hint}#{number}")
    }

    /// Notes that the columns made since the last mark belong to the Flow's stage `label`.
    pub fn mark_stage(&self, label: &str) {
        self.shared
            .marks
            .borrow_mut()
            .push(StageMark { label: label.to_owned(), next_column: self.shared.next_id.get() });
    }

    pub fn new_column(&self, name: &str, value: &Typed) -> Column {
        let field = Field { name: name.to_owned(), data_type: value.data_type.clone(), nullable: value.nullable };
        Column::new(self.new_id(name), field)
    }

    pub fn note_random_value(&self) {
        self.shared.random_values.update(|count| count + 1);
    }

    /// What `resolve` gives, and whether that has a random value in it.
    pub fn noting_randomness<T>(&self, resolve: impl FnOnce() -> Result<T>) -> Result<(T, bool)> {
        let before = self.shared.random_values.get();
        Ok((resolve()?, self.shared.random_values.get() != before))
    }

    /// Runs `plan` now.
    pub fn first_rows(&self, plan: Plan, most: usize) -> Result<Vec<Vec<ScalarValue>>> {
        let mut rows = Vec::new();
        for batch in self.shared.host.collect(&build::limit(plan, 0, Some(most)))? {
            for row in 0..batch.num_rows() {
                let values = batch.columns().iter().map(|column| ScalarValue::try_from_array(column, row).or_error());
                rows.push(values.collect::<Result<_>>()?);
            }
        }
        Ok(rows)
    }

    /// The value of an expression without columns, which may take a query to find.
    pub fn evaluate(&self, value: &Typed) -> Result<ScalarValue> {
        if let Some(constant) = value.constant()? {
            return Ok(constant);
        }
        let plan = self.project(build::one_row(), vec![(self.new_id("value"), value.expr.clone())])?;
        let value = self.first_rows(plan, 1)?.pop().and_then(|mut row| row.pop());
        value.ok_or_else(|| Error::internal("A constant gave no row."))
    }
}
