//! Generators, which make any number of rows from each one.

use datafusion::common::{NullHandling, UnnestOptions};
use headrace_functions::Typed;
use headrace_plan::expr::Call;
use headrace_plan::{DataType, Error, Result};

use crate::build::{self, Plan, Values, column};
use crate::expr::{Bound, Clause, Scope, located};
use crate::node::{Id, Node};
use crate::resolver::Resolver;
use crate::rewrite::uses;

pub struct Generator {
    /// The column that holds the array, and then each of its elements in turn.
    pub id: Id,
    /// An array of structs.
    pub rows: Typed,
    /// An empty array gives a row of NULLs.
    pub outer: bool,
}

impl Generator {
    /// One generated row, as a struct.
    pub fn row(&self) -> Result<Typed> {
        let DataType::Array(row) = &self.rows.data_type else {
            return Err(Error::internal("A generator did not give an array."));
        };
        Ok(Typed::new(column(&self.id), (**row).clone(), true))
    }

    pub fn columns(&self, scope: &Scope) -> Result<Vec<Bound>> {
        scope.fields(&self.row()?, &[])
    }
}

/// Gives a generator's columns the names that the query has for them, if it has any.
pub fn name_generated(columns: &mut [Bound], names: &[String]) -> Result<()> {
    if !names.is_empty() && names.len() != columns.len() {
        let message = format!(
            "The generator makes {} columns, but has {} names: {}.",
            columns.len(),
            names.len(),
            names.join(", ")
        );
        return Err(Error::analysis("UDTF_ALIAS_NUMBER_MISMATCH", message));
    }
    columns.iter_mut().zip(names).for_each(|(column, name)| column.label = Some(name.clone()));
    Ok(())
}

impl Resolver<'_> {
    pub(super) fn lateral_view(
        &self,
        input: Node,
        call: &Call,
        outer: bool,
        alias: Option<&String>,
        names: &[String],
    ) -> Result<Node> {
        let scope = self.scope(&input.columns);
        let Some(mut generator) = scope.generator(call)? else {
            located(headrace_functions::lookup(&call.name, self.semantics.dialect), call.position)?;
            let message = format!("`{}` is not a generator, which is what LATERAL VIEW takes.", call.name);
            return Err(Error::analysis("UNSUPPORTED_GENERATOR.NOT_GENERATOR", message));
        };
        generator.outer |= outer;
        name_generated(&mut generator.columns(&scope)?, names)?;
        let width = input.columns.len();
        let mut node = self.generate(input, generator)?;
        node.columns[width..].iter_mut().zip(names).for_each(|(column, name)| column.name.clone_from(name));
        node.columns[width..].iter_mut().for_each(|column| column.qualifier = alias.cloned().into_iter().collect());
        Ok(node)
    }

    /// Adds the generator's columns after the input's.
    pub(super) fn generate(&self, mut input: Node, generator: Generator) -> Result<Node> {
        Clause::Other("a generator in FROM").check(&generator.rows.expr)?;
        let mut values = build::unchanged(input.columns.iter().map(|column| &column.id));
        for bound in generator.columns(&self.scope(&[]))? {
            let column = self.new_column(bound.name(), &bound.value);
            values.push((column.id.clone(), bound.value.expr));
            input.columns.push(column);
        }
        input.plan = self.project(self.unnest(input.plan, vec![generator])?, values)?;
        Ok(input)
    }

    /// Spark's generators multiply each other's rows. DuckDB's advance side by side.
    pub(super) fn unnest(&self, mut plan: Plan, generators: Vec<Generator>) -> Result<Plan> {
        let mut generators = generators.into_iter().peekable();
        while let Some(Generator { id, rows, outer }) = generators.next() {
            let mut lists: Values = vec![(id, rows.expr)];
            let is_beside = |next: &Generator, lists: &Values| {
                !uses(&next.rows.expr, |used| lists.iter().any(|(id, _)| id == used))
            };
            while let Some(next) = generators.next_if(|next| self.is_duckdb() && is_beside(next, &lists)) {
                lists.push((next.id, next.rows.expr));
            }
            let null_handling = if outer { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
            let columns = lists.iter().map(|(id, _)| datafusion::common::Column::new_unqualified(id)).collect();
            plan = build::unnest(
                self.extend(plan, lists)?,
                columns,
                UnnestOptions::new().with_null_handling(null_handling),
            )?;
        }
        Ok(plan)
    }
}
