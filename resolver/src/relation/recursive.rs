//! Recursive CTEs. Each step is run during planning, on the rows of the step before, and the plan
//! carries the result.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::LogicalPlan;
use headrace_functions::common_type;
use headrace_functions::errors::OrError;
use headrace_functions::types::{sql_name, to_arrow_schema};
use headrace_plan::relation::{Cte, Select, SetOperator, Source};
use headrace_plan::settings::{RECURSION_LEVEL_LIMIT, RECURSION_ROW_LIMIT, Setting};
use headrace_plan::{Error, Expr as Syntax, Field, Relation, Result};
use headrace_sql::RECURSION_LEVELS;

use super::{Ctes, Reusable};
use crate::build;
use crate::node::{Column, Node};
use crate::resolver::Resolver;
use crate::subquery::parameters_in;

/// DuckDB has no limit. This one stops a recursion that never ends.
const DUCKDB_LEVELS: usize = 10_000;

impl Resolver<'_> {
    /// `only_reader` is the query that reads the CTE, if no other can.
    pub(super) fn recursive(&self, cte: &Cte, only_reader: Option<&Relation>) -> Result<Node> {
        let (query, own_levels) = match &cte.query {
            Relation::Hint { input, name, args } if name == RECURSION_LEVELS => {
                (&**input, self.row_count(args.first(), "MAX RECURSION LEVEL")?)
            }
            query => (query, None),
        };
        let Relation::SetOperation { operator: SetOperator::Union, all, by_name: false, left, right } = query else {
            return self.as_cte(self.relation(&cte.query)?, cte);
        };
        let mut anchor = self.exact(self.as_cte(self.relation(left)?, cte)?)?;
        let fields: Vec<Field> =
            anchor.columns.iter().map(|column| Field { nullable: true, ..column.field() }).collect();
        let previous = self.rows_of(&fields, &[])?;
        let (step, reads) = self.step(cte, right, previous.clone())?;
        if reads == 0 {
            return self.set_operation(SetOperator::Union, *all, false, anchor, step);
        }
        self.check_recursion(cte, *all, &anchor, &step, &previous)?;
        if !all {
            anchor = self.exact(self.distinct(anchor)?)?;
        }
        let wanted = only_reader.and_then(|reader| self.rows_read(reader, &cte.name));
        let most_levels = if self.is_duckdb() { DUCKDB_LEVELS } else { self.recursion_limit(&RECURSION_LEVEL_LIMIT) };
        let most_levels = own_levels.unwrap_or(most_levels);
        let most_rows = self.recursion_limit(&RECURSION_ROW_LIMIT);
        let (mut next, mut found, mut row_count) = (anchor, Vec::new(), 0);
        for level in 1.. {
            let room = most_rows.saturating_sub(row_count).saturating_add(1).min(i64::MAX as usize);
            let latest = self.shared.host.collect(&build::limit(next.plan, 0, Some(room)))?;
            let new_rows: usize = latest.iter().map(RecordBatch::num_rows).sum();
            row_count += new_rows;
            found.extend(latest.iter().cloned());
            if new_rows == 0 || wanted.is_some_and(|wanted| row_count >= wanted) {
                break;
            }
            if row_count > most_rows {
                return Err(exceeded("RECURSION_ROW_LIMIT_EXCEEDED", cte, most_rows, "rows", &RECURSION_ROW_LIMIT));
            }
            if level > most_levels {
                return Err(exceeded(
                    "RECURSION_LEVEL_LIMIT_EXCEEDED",
                    cte,
                    most_levels,
                    "levels",
                    &RECURSION_LEVEL_LIMIT,
                ));
            }
            let (step, _) = self.shared.growth.apart(|| self.step(cte, right, self.rows_of(&fields, &latest)?))?;
            next = self.converted(step, &self.columns_for(&fields))?;
            if !all {
                next = self.exact(self.set_operation(
                    SetOperator::Except,
                    false,
                    false,
                    next,
                    self.rows_of(&fields, &found)?,
                )?)?;
            }
        }
        self.rows_of(&fields, &found)
    }

    /// The recursive part over `previous`, and how often it reads that.
    fn step(&self, cte: &Cte, query: &Relation, previous: Node) -> Result<(Node, usize)> {
        let relation = Reusable::new(previous, false);
        let ctes = Ctes { name: &cte.name, relation: &relation, earlier: self.ctes };
        Ok((Resolver { ctes: Some(&ctes), ..*self }.relation(query)?, relation.reads()))
    }

    fn check_recursion(
        &self,
        Cte { name, .. }: &Cte,
        all: bool,
        anchor: &Node,
        step: &Node,
        previous: &Node,
    ) -> Result<()> {
        if !parameters_in(&anchor.plan).is_empty() || !parameters_in(&step.plan).is_empty() {
            return Err(Error::unsupported(format!(
                "The recursive CTE `{name}` cannot use columns of an outer query."
            )));
        }
        self.check_same_width("UNION", anchor, step)?;
        if self.is_duckdb() {
            return Ok(());
        }
        if !all {
            let message = format!("The recursive CTE `{name}` must use UNION ALL, not UNION.");
            return Err(Error::analysis("UNION_NOT_SUPPORTED_IN_RECURSIVE_CTE", message));
        }
        let reads_previous = |plan: &LogicalPlan| plan.exists(|node| Ok(std::ptr::eq(node, &*previous.plan)));
        let aggregates_previous = |node: &LogicalPlan| match node {
            LogicalPlan::Aggregate(aggregate) if !aggregate.aggr_expr.is_empty() => reads_previous(node),
            _ => Ok(false),
        };
        if step.plan.exists(aggregates_previous).or_error()? {
            let message = format!("The recursive CTE `{name}` cannot aggregate its own rows.");
            return Err(Error::analysis("INVALID_RECURSIVE_REFERENCE.PLACE", message));
        }
        for (first, later) in anchor.visible().zip(step.visible()) {
            if common_type([&first.data_type, &later.data_type], self.semantics).as_ref() != Some(&first.data_type) {
                let (first_type, later_type) = (sql_name(&first.data_type), sql_name(&later.data_type));
                let message = format!(
                    "`{}` of `{name}` starts as {first_type} and becomes {later_type}. Cast its first value.",
                    first.name
                );
                return Err(Error::analysis("CANNOT_MERGE_INCOMPATIBLE_DATA_TYPE", message));
            }
        }
        Ok(())
    }

    /// How many rows of `name` are enough, if `reader` only takes its first ones.
    fn rows_read(&self, reader: &Relation, name: &str) -> Option<usize> {
        let Relation::Limit { input, limit, offset } = reader else { return None };
        let Relation::Select(select) = &**input else { return None };
        let Relation::Read(Source::Table { name: read, .. }) = &select.input else { return None };
        let is_plain = **select == Select::new(select.input.clone(), select.items.clone())
            && select.items.iter().all(|item| matches!(item, Syntax::Star(_) | Syntax::Column { .. }))
            && matches!(read.0.as_slice(), [read] if self.same_name(read, name));
        let count = |syntax: &Option<Syntax>| self.row_count(syntax.as_ref(), "LIMIT").ok().flatten();
        count(limit).filter(|_| is_plain).map(|limit| limit.saturating_add(count(offset).unwrap_or(0)))
    }

    /// A negative limit is none.
    fn recursion_limit(&self, setting: &Setting) -> usize {
        self.semantics.settings.number(setting).and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
    }

    pub(super) fn columns_for(&self, fields: &[Field]) -> Vec<Column> {
        fields.iter().map(|field| Column::new(self.new_id(&field.name), field.clone())).collect()
    }

    pub(super) fn rows_of(&self, fields: &[Field], batches: &[RecordBatch]) -> Result<Node> {
        let rows = concat_batches(&to_arrow_schema(fields), batches).or_error()?;
        let columns = self.columns_for(fields);
        let ids = columns.iter().map(|column| column.id.clone()).collect();
        Ok(Node::new(build::rows(ids, rows.columns().to_vec(), rows.num_rows())?, columns))
    }
}

fn exceeded(class: &str, Cte { name, .. }: &Cte, limit: usize, unit: &str, setting: &Setting) -> Error {
    let message = format!("The recursive CTE `{name}` did not end within {limit} {unit}. See `{}`.", setting.name);
    Error::runtime(class, message)
}
