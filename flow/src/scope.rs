//! Makes `__THIS__` and temporary tables visible to a user's SQL, and to nothing else.
//!
//! Each piece of SQL is wrapped in CTEs for the names that it mentions. The earlier stages are never inside such a
//! wrapper, so a temporary table cannot hide a catalog table from the stages before it.

use std::sync::atomic::{AtomicUsize, Ordering};

use headrace_plan::expr::{Call, WindowSpec};
use headrace_plan::relation::{Cte, TableName};
use headrace_plan::shorthand::same_name;
use headrace_plan::{Expr, Relation, Result};
use headrace_sql::is_name_part;

use crate::pipeline::check_size;

pub const THIS: &str = "__THIS__";

/// A result that SQL can read by name.
#[derive(Clone)]
pub struct Named {
    pub name: String,
    pub relation: Relation,
    /// The stages in `relation`, with repeats.
    pub stages: usize,
}

pub struct Scope<'a> {
    pub tables: Vec<&'a Named>,
    pub input_stages: usize,
    /// The stages that this one plans, beyond one reading of its input.
    pub extra_stages: AtomicUsize,
}

impl Scope<'_> {
    fn count(&self, stages: usize) -> Result<()> {
        check_size(self.extra_stages.fetch_add(stages, Ordering::Relaxed) + stages)
    }

    /// A second reading of the stage's input.
    pub fn copy_input(&self, input: &Relation) -> Result<Relation> {
        self.count(self.input_stages).map(|()| input.clone())
    }

    fn mentioned_in(&self, sql: &str) -> Result<Vec<(Vec<&str>, Relation)>> {
        let mut mentioned = Vec::new();
        for table in &self.tables {
            let reads = reads_of(sql, &table.name);
            if reads > 0 {
                self.count(reads * table.stages)?;
                mentioned.push((vec![table.name.as_str()], table.relation.clone()));
            }
        }
        Ok(mentioned)
    }

    /// `body`, which was parsed from `sql`, with the tables that it mentions.
    pub fn bind(&self, sql: &str, body: Relation) -> Result<Relation> {
        Ok(with(self.mentioned_in(sql)?, body))
    }

    /// As [`Self::bind`], with the stage's input as `view` and as `__THIS__`.
    pub fn bind_with_input(&self, sql: &str, body: Relation, input: Relation, view: &str) -> Result<Relation> {
        let names = if same_name(view, THIS) { vec![THIS] } else { vec![view, THIS] };
        let reads: usize = names.iter().map(|name| reads_of(sql, name)).sum();
        self.count(reads.saturating_sub(1) * self.input_stages)?;
        let mut tables = self.mentioned_in(sql)?;
        tables.retain(|(table, _)| !names.iter().any(|name| same_name(name, table[0])));
        tables.push((names, input));
        Ok(with(tables, body))
    }

    /// As [`Self::bind`], for each subquery of an expression.
    pub fn bind_subqueries(&self, sql: &str, expr: &mut Expr) -> Result<()> {
        for query in subqueries(expr) {
            *query = self.bind(sql, std::mem::replace(query, Relation::OneRow))?;
        }
        Ok(())
    }
}

/// `body`, in which each relation goes by its names.
fn with(mut tables: Vec<(Vec<&str>, Relation)>, body: Relation) -> Relation {
    let cte = |name: &str, query| Cte { name: name.to_owned(), columns: Vec::new(), query };
    let ctes = match tables.as_slice() {
        [] => return body,
        [(names, _)] if names.len() == 1 => tables.drain(..).map(|(names, query)| cte(names[0], query)).collect(),
        // A CTE sees the ones before it, so all are defined under private names before any gets the user's.
        _ => {
            let (mut private, mut public) = (Vec::new(), Vec::new());
            for (index, (names, query)) in tables.into_iter().enumerate() {
                let hidden = format!("__flow_table_{index}");
                public
                    .extend(names.into_iter().map(|name| cte(name, Relation::table(TableName(vec![hidden.clone()])))));
                private.push(cte(&hidden, query));
            }
            private.into_iter().chain(public).collect()
        }
    };
    Relation::With { ctes, recursive: false, body: Box::new(body) }
}

/// The text before and after each place where `word` stands alone in `text`.
fn around<'a>(text: &'a str, word: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let sides = text.match_indices(word).map(move |(at, _)| (&text[..at], &text[at + word.len()..]));
    sides.filter(|(before, after)| !before.ends_with(is_name_part) && !after.starts_with(is_name_part))
}

/// Whether `word` stands alone in `text`, in any case.
pub fn has_word(text: &str, word: &str) -> bool {
    around(&text.to_lowercase(), &word.to_lowercase()).next().is_some()
}

/// An estimate of how often `sql` reads the table `name`, which is zero only if it never does.
fn reads_of(sql: &str, name: &str) -> usize {
    let (sql, name) = (sql.to_lowercase(), name.to_lowercase());
    let follows_keyword = |before: &str| ["from", "join"].iter().any(|keyword| before.trim_end().ends_with(keyword));
    let reads = around(&sql, &name).filter(|(before, _)| follows_keyword(before)).count();
    let in_lists =
        around(&sql, &name).filter(|(before, after)| before.trim_end().ends_with(',') && !after.starts_with('.'));
    // After a comma, a user's own name may just as well be a column.
    let reads = reads + if same_name(&name, THIS) { in_lists.count() } else { 0 };
    reads.max(around(&sql, &name).take(1).count())
}

/// The outermost subqueries of `expr`.
fn subqueries(expr: &mut Expr) -> Vec<&mut Relation> {
    fn operands(call: &mut Call) -> impl Iterator<Item = &mut Expr> {
        let Call { args, filter, order_by, name: _, distinct: _, ignore_nulls: _, position: _ } = call;
        args.iter_mut().chain(filter).chain(order_by.iter_mut().map(|key| &mut key.expr))
    }
    let mut found = Vec::new();
    let mut pending = vec![expr];
    while let Some(expr) = pending.pop() {
        match expr {
            Expr::Literal(_) | Expr::Column { .. } | Expr::Parameter(_) | Expr::Frame(_) => {}
            Expr::Star(star) => pending.extend(star.replace.iter_mut().map(|(_, value)| value)),
            Expr::Call(call) => pending.extend(operands(call)),
            Expr::Alias { expr: inner, .. }
            | Expr::Cast { expr: inner, .. }
            | Expr::Field { base: inner, .. }
            | Expr::Lambda { body: inner, .. }
            | Expr::NamedArgument { value: inner, .. } => pending.push(inner),
            Expr::Python(_) => {}
            Expr::Subscript { base, index } => pending.extend([&mut **base, index]),
            Expr::Case { operand, branches, otherwise } => {
                pending.extend(operand.iter_mut().chain(otherwise).map(|inner| &mut **inner));
                pending.extend(branches.iter_mut().flat_map(|(condition, value)| [condition, value]));
            }
            Expr::Window { call, window } => {
                let WindowSpec { partition_by, order_by, frame: _ } = &mut **window;
                pending.extend(operands(call).chain(partition_by).chain(order_by.iter_mut().map(|key| &mut key.expr)));
            }
            Expr::ScalarSubquery(query) | Expr::Exists(query) => found.push(&mut **query),
            Expr::InSubquery { values, query } => {
                pending.extend(values);
                found.push(query);
            }
        }
    }
    found
}
