//! `ORDER BY`, `SORT BY`, `DISTRIBUTE BY` and hints.
//!
//! The planner chooses partitions and join strategies itself, and any choice gives the same rows. So
//! a distribution or a hint is only checked, and `SORT BY` sorts all the rows as one partition.

use datafusion::logical_expr::SortExpr;
use headrace_functions::{Ordering, Typed, normalize_key};
use headrace_plan::expr::SortKey;
use headrace_plan::relation::Select;
use headrace_plan::{Error, Expr as Syntax, Literal, Relation, Result};

use super::select_list::{Item, SelectList};
use crate::build;
use crate::expr::{Aliases, Scope};
use crate::node::Node;
use crate::resolver::Resolver;

/// What follows a `SELECT`, and can still see its input.
#[derive(Default)]
pub struct Arrangement<'a> {
    /// No keys is `ORDER BY ALL`.
    keys: Option<&'a [SortKey]>,
    distribution: Vec<&'a Syntax>,
}

impl Resolver<'_> {
    pub(super) fn arranged(&self, mut relation: &Relation) -> Result<Node> {
        let mut arrangement = Arrangement::default();
        loop {
            relation = match relation {
                Relation::Sort { input, keys, global: _ } if arrangement.keys.is_none() => {
                    arrangement.keys = Some(keys);
                    input
                }
                Relation::Repartition { input, by, partitions: _ } => {
                    arrangement.distribution.extend(by);
                    input
                }
                Relation::Hint { input, name, args } => {
                    if matches!(name.as_str(), "repartition" | "repartition_by_range" | "rebalance") {
                        arrangement.distribution.extend(args);
                    }
                    input
                }
                Relation::Select(select) => return self.select(select, &arrangement),
                other => {
                    let input = self.relation(other)?;
                    if arrangement.keys.is_none() && arrangement.distribution.is_empty() {
                        return Ok(input);
                    }
                    let list = SelectList {
                        items: input.visible().cloned().map(Item::passing).collect(),
                        generators: Vec::new(),
                    };
                    return self.finish_select(input, list, &Select::new(Relation::OneRow, Vec::new()), &arrangement);
                }
            };
        }
    }

    pub(super) fn order(&self, scope: Scope, arrangement: &Arrangement, items: &[Item]) -> Result<Vec<Ordering>> {
        for key in &arrangement.distribution {
            scope.with_aliases(Aliases::BeforeColumns(items)).value(key)?;
        }
        let all = SortKey { expr: Syntax::star(), ascending: true, nulls_first: None };
        let by_all = |key: &SortKey| items.iter().map(|item| self.ordering(item.column.value(), key)).collect();
        match arrangement.keys {
            None => Ok(Vec::new()),
            Some(keys @ ([] | [SortKey { expr: Syntax::Star(_), .. }])) => {
                let key = keys.first().unwrap_or(&all);
                match items.iter().find(|item| !self.is_duckdb() && self.same_name(&item.column.name, "all")) {
                    Some(named_all) => Ok(vec![self.ordering(named_all.column.value(), key)?]),
                    None => by_all(key),
                }
            }
            Some(keys) => {
                let order = keys.iter().map(|key| self.ordering(self.sort_value(scope, &key.expr, items)?, key));
                order.filter(|by| !by.as_ref().is_ok_and(|by| by.key.is_foldable())).collect()
            }
        }
    }

    /// A position or a name in the select list, or an expression.
    pub(super) fn sort_value(&self, scope: Scope, key: &Syntax, items: &[Item]) -> Result<Typed> {
        let aliases = match key {
            Syntax::Literal(Literal::Int(position)) => return Ok(item_at(items, *position, "ORDER")?.column.value()),
            Syntax::Column { .. } => Aliases::BeforeColumns(items),
            _ if self.is_duckdb() => Aliases::AfterColumns(items),
            _ => Aliases::BeforeColumns(items),
        };
        scope.with_aliases(aliases).value(key)
    }

    pub(super) fn sort_keys(&self, order: &[Ordering]) -> Result<Vec<SortExpr>> {
        let key =
            |by: &Ordering| Ok(normalize_key(by.key.clone(), self.semantics)?.expr.sort(by.ascending, by.nulls_first));
        order.iter().map(key).collect()
    }

    pub(super) fn sorted(&self, node: Node, order: &[Ordering]) -> Result<Node> {
        let mut keys = self.sort_keys(order)?;
        let plan = self.lift(node.plan, keys.iter_mut().map(|key| &mut key.expr))?;
        Ok(Node { plan: build::sort(plan, keys), ..node })
    }
}

/// The item that `ORDER BY` or `GROUP BY` means by a number.
pub fn item_at<'a>(items: &'a [Item], position: i32, clause: &str) -> Result<&'a Item> {
    usize::try_from(position).ok().and_then(|position| items.get(position.checked_sub(1)?)).ok_or_else(|| {
        let message =
            format!("{clause} BY {position} is not a position in the select list, which has 1 to {}.", items.len());
        Error::analysis(&format!("{clause}_BY_POS_OUT_OF_RANGE"), message)
    })
}
