//! `ORDER BY`, `SORT BY`, `DISTRIBUTE BY` and hints.
//!
//! The planner chooses partitions and join strategies itself, and any choice gives the same rows. So
//! a distribution or a hint is only checked, and `SORT BY` sorts all the rows as one partition.

use datafusion::functions_window::nth_value::first_value_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, SortExpr};
use headrace_functions::duckdb::interval_length;
use headrace_functions::{Ordering, Typed, normalize_key};
use headrace_plan::expr::SortKey;
use headrace_plan::relation::Select;
use headrace_plan::{DataType, Error, Expr as Syntax, Literal, Relation, Result};
use headrace_sql::CACHED;

use super::select_list::{Item, SelectList};
use crate::build;
use crate::expr::{Aliases, Clause, Scope};
use crate::node::Node;
use crate::resolver::Resolver;
use crate::rewrite::has_window;

/// What follows a `SELECT`, and can still see its input.
#[derive(Default)]
pub struct Arrangement<'a> {
    /// No keys is `ORDER BY ALL`.
    keys: Option<&'a [SortKey]>,
    /// Expressions that have no effect, but must make sense.
    checked: Vec<&'a Syntax>,
}

impl Resolver<'_> {
    pub(super) fn arranged(&self, mut relation: &Relation) -> Result<Node> {
        let mut arrangement = Arrangement::default();
        loop {
            relation = match relation {
                Relation::Sort { input, keys } if arrangement.keys.is_none() => {
                    arrangement.keys = Some(keys);
                    input
                }
                // Sorting again undoes it.
                Relation::Sort { input, keys } if matches!(**input, Relation::Select(_)) && !keys.is_empty() => {
                    arrangement.checked.extend(keys.iter().map(|key| &key.expr));
                    input
                }
                Relation::Repartition { input, by } => {
                    arrangement.checked.extend(by);
                    input
                }
                Relation::Hint { input, name, args } if name != CACHED => {
                    if matches!(name.as_str(), "repartition" | "repartition_by_range" | "rebalance") {
                        arrangement.checked.extend(args);
                    }
                    input
                }
                Relation::Select(select) => return self.select(select, &arrangement),
                other => {
                    let input = match other {
                        Relation::Hint { input, .. } => self.cached(input)?,
                        _ => self.relation(other)?,
                    };
                    if arrangement.keys.is_none() && arrangement.checked.is_empty() {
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

    /// Nothing is kept, so the rows must be the same whenever they are computed.
    fn cached(&self, relation: &Relation) -> Result<Node> {
        match self.noting_randomness(|| self.relation(relation))? {
            (node, false) => Ok(node),
            _ => Err(Error::unsupported(
                "Headrace computes a cached table for each query, so its random values would change. Write it to a table.",
            )),
        }
    }

    pub(super) fn order(&self, scope: Scope, arrangement: &Arrangement, items: &[Item]) -> Result<Vec<Ordering>> {
        for key in &arrangement.checked {
            scope.with_aliases(Aliases::BeforeColumns(items)).value(key)?;
        }
        let Some(keys) = arrangement.keys else { return Ok(Vec::new()) };
        let ascending = SortKey { expr: Syntax::star(), ascending: true, nulls_first: None };
        let is_all = |key: &SortKey| match &key.expr {
            Syntax::Star(_) => true,
            Syntax::Column { parts, .. } => {
                matches!(parts.as_slice(), [word] if word.eq_ignore_ascii_case("all"))
                    && !items.iter().any(|item| self.same_name(&item.column.name, &parts[0]))
            }
            _ => false,
        };
        if keys.len() <= 1 && keys.iter().all(is_all) {
            return items
                .iter()
                .map(|item| self.ordering(item.column.value(), keys.first().unwrap_or(&ascending)))
                .collect();
        }
        let mut order = Vec::new();
        for key in keys {
            let value = self.sort_value(scope, &key.expr, items)?;
            if !self.is_duckdb() && has_window(&value.expr) {
                Clause::Other("ORDER BY").check(&value.expr)?;
            }
            let by = self.ordering(value, key)?;
            order.extend((!by.key.is_foldable()).then_some(by));
        }
        Ok(order)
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

    /// What is equal where the dialect holds values of `key` to be.
    pub fn matching_key(&self, key: Typed) -> Result<Expr> {
        let is_interval = self.is_duckdb() && key.data_type == DataType::CalendarInterval;
        Ok(if is_interval { interval_length(key, self.semantics)? } else { normalize_key(key, self.semantics)? }.expr)
    }

    /// One spelling for all of DuckDB's intervals that are equal, such as a month and 30 days. It is a window.
    pub(super) fn one_spelling(&self, key: Typed) -> Result<Typed> {
        if !self.is_duckdb() || key.data_type != DataType::CalendarInterval {
            return Ok(key);
        }
        let mut first = WindowFunction::new(first_value_udwf(), vec![key.expr.clone()]);
        first.params.partition_by = vec![self.matching_key(key.clone())?];
        Ok(Typed { expr: first.into(), ..key })
    }

    pub fn sort_keys(&self, order: &[Ordering]) -> Result<Vec<SortExpr>> {
        let mut keys = Vec::with_capacity(order.len());
        for Ordering { key, ascending, nulls_first } in order {
            // Arrow puts the NULLs inside a value where it puts NULL values. For Spark they are
            // always the least, and for DuckDB the greatest.
            let inner_nulls_first =
                if key.data_type.is_nested() { *ascending != self.is_duckdb() } else { *nulls_first };
            if inner_nulls_first != *nulls_first {
                keys.push(key.expr.clone().is_null().sort(!nulls_first, false));
            }
            keys.push(normalize_key(key.clone(), self.semantics)?.expr.sort(*ascending, inner_nulls_first));
        }
        Ok(keys)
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
