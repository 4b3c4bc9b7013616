//! `SELECT`, whose clauses run in this order: `WHERE`, `GROUP BY`, `HAVING`, generators and windows,
//! the select list, `QUALIFY`, `DISTINCT`, `ORDER BY`.
//!
//! The later clauses may use more than the list has. Each such expression becomes one more item,
//! which the result leaves out.

use datafusion::logical_expr::{Expr, lit};
use headrace_functions::{Ordering, Typed};
use headrace_plan::relation::{GroupBy, Select};
use headrace_plan::{DataType, Error, Expr as Syntax, Literal, Relation, Result};

use super::grouping::Grouping;
use super::order::Arrangement;
use super::select_list::{Item, ItemKind, SelectList, definitions};
use crate::build::{self, Plan, Values};
use crate::expr::{Aliases, Clause, Pending, Scope};
use crate::node::{Column, Node};
use crate::resolver::Resolver;
use crate::rewrite::{any, has_aggregate, has_window, inline, uses};

impl Resolver<'_> {
    pub(super) fn select(&self, select: &Select, arrangement: &Arrangement) -> Result<Node> {
        let mut input = self.relation(&select.input)?;
        if matches!(
            select.input,
            Relation::Select(_) | Relation::Sort { .. } | Relation::Limit { .. } | Relation::SetOperation { .. }
        ) {
            input = self.as_table(input)?;
        }
        if let Some(filter) = &select.filter {
            let aliases = if self.is_duckdb() { Aliases::Unbound(&select.items) } else { Aliases::None };
            let condition = self.scope(&input.columns).with_aliases(aliases).condition(filter, Clause::Where)?;
            input.plan = self.filter(input.plan, condition)?;
        }
        let keys = match &select.group_by {
            Some(GroupBy::Keys(keys) | GroupBy::Sets { keys, .. }) => keys.as_slice(),
            Some(GroupBy::All) | None => &[],
        };
        let is_position = |key: &Syntax| matches!(key, Syntax::Literal(Literal::Int(_)));
        if !self.is_duckdb()
            && keys.iter().any(is_position)
            && select.items.iter().any(|item| matches!(item, Syntax::Star(_)))
        {
            return Err(Error::analysis(
                "STAR_GROUP_BY_POS",
                "GROUP BY cannot use a position if the select list has `*`.",
            ));
        }
        input = self.with_time_window(input, keys, &select.items)?;
        if matches!(select.group_by, Some(GroupBy::Sets { .. })) {
            input.columns.iter_mut().for_each(|column| column.nullable = true);
        }
        let list = self.ordered_select_list(&mut input, &select.items)?;
        self.finish_select(input, list, select, arrangement)
    }

    pub(super) fn finish_select(
        &self,
        input: Node,
        mut list: SelectList,
        select: &Select,
        arrangement: &Arrangement,
    ) -> Result<Node> {
        let Select { input: _, filter: _, items: _, group_by, having, qualify, distinct, distinct_on } = select;
        let scope = self.scope(&input.columns);
        let shown = list.items.clone();
        let columns: Vec<Column> = shown.iter().map(|item| item.column.clone()).collect();
        let grouping = group_by.as_ref().map(|group_by| self.grouping(scope, group_by, &list)).transpose()?;
        let having = having.as_ref().map(|having| self.having(scope, having, &shown, grouping.as_ref())).transpose()?;
        let qualify = qualify.as_ref().map(|qualify| self.qualify(scope, qualify, &shown)).transpose()?;
        let qualify = qualify.map(|condition| self.unlisted(condition, &mut list.items).expr);

        let mut order = self.order(scope, arrangement, &shown)?;
        let mut unique =
            distinct_on.iter().map(|key| self.sort_value(scope, key, &shown)).collect::<Result<Vec<_>>>()?;
        let mut is_distinct = *distinct && unique.is_empty();
        if is_distinct && !self.is_over_result(&order, &input, &shown)? {
            (is_distinct, unique) = (false, columns.iter().map(Column::value).collect());
        }
        if !is_distinct {
            self.check_order_aggregates(&order, &list, grouping.is_some() || having.is_some())?;
            for key in order.iter_mut().map(|by| &mut by.key).chain(&mut unique) {
                *key = self.unlisted(key.clone(), &mut list.items);
            }
        }

        let plan = self.items_plan(input, list, grouping, having)?;
        let mut node = Node::new(build::filter(plan, qualify)?, columns);
        if is_distinct {
            node = self.distinct(node)?;
        } else if !unique.is_empty() {
            let keys = unique.into_iter().map(|key| self.matching_key(key)).collect::<Result<_>>()?;
            let mut is_first = build::row_number(keys, self.sort_keys(&order)?).eq(lit(1_u64));
            node.plan = build::filter(self.lift(node.plan, [&mut is_first])?, [is_first])?;
        }
        self.sorted(node, &order)
    }

    /// The node of a list without clauses. `first` are the items that others may use, in the order written.
    pub(super) fn computed(&self, input: Node, first: Vec<Item>, mut list: SelectList) -> Result<Node> {
        let columns = list.items.iter().map(|item| item.column.clone()).collect();
        list.items.splice(0..0, first);
        Ok(Node::new(self.items_plan(input, list, None, None)?, columns))
    }

    /// A plan with a column for each item.
    fn items_plan(
        &self,
        input: Node,
        mut list: SelectList,
        grouping: Option<Grouping>,
        having: Option<Expr>,
    ) -> Result<Plan> {
        let mut plan = input.plan.clone();
        if grouping.is_some() || having.is_some() || has_aggregates(&list) {
            plan = grouping.unwrap_or_default().apply(self, &input, &mut list, having)?;
        }
        let SelectList { items, mut generators } = list;
        let mut values: Values = items.iter().map(|item| (item.column.id.clone(), item.expr.clone())).collect();
        if !generators.is_empty() {
            let definitions = definitions(&items);
            for generator in &mut generators {
                generator.rows.expr = inline(std::mem::take(&mut generator.rows.expr), &definitions)?;
            }
            // DuckDB's windows see the rows before they are multiplied, and Spark's after.
            if self.is_duckdb() {
                for (_, expr) in values.iter_mut().filter(|(_, expr)| has_window(expr)) {
                    *expr = inline(std::mem::take(expr), &definitions)?;
                    if uses(expr, |id| generators.iter().any(|generator| generator.id == *id)) {
                        return Err(Error::unsupported("One item cannot have both a window function and unnest."));
                    }
                    plan = self.lift(plan, [expr])?;
                }
            }
            plan = self.unnest(plan, generators)?;
        }
        self.project(plan, values)
    }

    /// A value that a clause needs, as a column of the list's plan.
    fn unlisted(&self, value: Typed, items: &mut Vec<Item>) -> Typed {
        let is_same = |item: &&Item| item.expr == value.expr || build::is_column(&value.expr, &item.column.id);
        if let Some(item) = items.iter().find(is_same) {
            return item.column.value();
        }
        let column = self.new_column("unlisted", &value);
        items.push(Item { column: column.clone(), expr: value.expr, kind: ItemKind::Unlisted });
        column.value()
    }

    /// A name is a grouping key first, then an item, then any other column.
    fn having(&self, scope: Scope, condition: &Syntax, items: &[Item], grouping: Option<&Grouping>) -> Result<Expr> {
        let keys: Vec<&Column> =
            scope.columns.iter().filter(|column| grouping.is_some_and(|grouping| grouping.has_key(column))).collect();
        let is_nameable = |item: &&Item| !keys.iter().any(|key| self.same_name(&key.name, &item.column.name));
        let nameable: Vec<Item> = items.iter().filter(is_nameable).cloned().collect();
        let condition = scope.with_aliases(Aliases::BeforeColumns(&nameable)).condition(condition, Clause::Having)?;
        let condition = inline(condition, &definitions(items))?;
        Clause::Having.check(&condition)?;
        Ok(condition)
    }

    fn qualify(&self, scope: Scope, condition: &Syntax, items: &[Item]) -> Result<Typed> {
        let condition = scope.with_aliases(Aliases::AfterColumns(items)).condition(condition, Clause::Qualify)?;
        if !has_window(&condition) && !items.iter().any(|item| has_window(&item.expr)) {
            let message = "QUALIFY needs a window function, in itself or in the select list. Use WHERE or HAVING.";
            return Err(Error::analysis("QUALIFY_REQUIRES_WINDOW_FUNCTION", message));
        }
        Ok(Typed::new(condition, DataType::Boolean, true))
    }

    /// Whether the keys use only the result's columns, which is all that `DISTINCT` leaves. DuckDB allows others.
    fn is_over_result(&self, order: &[Ordering], input: &Node, items: &[Item]) -> Result<bool> {
        let is_lost = |id: &String| !items.iter().any(|item| item.column.id == *id);
        let Some(Ordering { key, .. }) =
            order.iter().find(|by| uses(&by.key.expr, is_lost) || has_aggregate(&by.key.expr))
        else {
            return Ok(true);
        };
        if self.is_duckdb() {
            return Ok(false);
        }
        let lost = input.columns.iter().find(|column| is_lost(&column.id) && uses(&key.expr, |id| *id == column.id));
        let lost = lost.map_or_else(|| "its key".to_owned(), Column::quoted);
        let message = format!("With DISTINCT, ORDER BY can use only the select list's names, which lack {lost}.");
        Err(Error::analysis("UNRESOLVED_COLUMN.WITH_SUGGESTION", message))
    }

    fn check_order_aggregates(&self, order: &[Ordering], list: &SelectList, is_grouped: bool) -> Result<()> {
        if is_grouped || self.is_duckdb() || !order.iter().any(|by| has_aggregate(&by.key.expr)) || has_aggregates(list)
        {
            return Ok(());
        }
        let message = "ORDER BY can use an aggregate only if the query is grouped.";
        Err(Error::analysis("UNSUPPORTED_EXPR_FOR_OPERATOR", message))
    }
}

fn has_aggregates(list: &SelectList) -> bool {
    list.exprs().any(|expr| has_aggregate(expr) || any(expr, Pending::is_grouping))
}
