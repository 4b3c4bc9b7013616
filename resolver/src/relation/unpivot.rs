//! `UNPIVOT`, as arrays of the names and the values, unnested side by side.

use std::collections::HashSet;

use datafusion::common::{NullHandling, UnnestOptions};
use datafusion::logical_expr::Expr;
use headrace_functions::types::sql_name;
use headrace_functions::{Typed, common_type, common_type_without_strings};
use headrace_plan::relation::{ExprGroup, Unpivot};
use headrace_plan::{Error, Result};

use super::select_list::Item;
use crate::build::{self, Values};
use crate::expr::{Bound, Clause, Scope};
use crate::node::{Column, Node};
use crate::resolver::Resolver;

impl Resolver<'_> {
    pub(super) fn unpivot(
        &self,
        Unpivot { input, ids, columns, name_column, value_columns, include_nulls }: &Unpivot,
    ) -> Result<Node> {
        let input = self.relation(input)?;
        let scope = self.scope(&input.columns);
        let rows = self.unpivoted_rows(scope, columns, value_columns.len())?;
        let kept: Vec<Item> = match ids {
            Some(list) => self.select_list(scope, list)?.items,
            None => {
                let used = rows.iter().flat_map(|(_, values)| values).flat_map(|value| value.expr.column_refs());
                let used: HashSet<&String> = used.map(|column| &column.name).collect();
                input.visible().filter(|column| !used.contains(&column.id)).cloned().map(Item::passing).collect()
            }
        };
        let mut arrays = vec![self.unpivoted(name_column, rows.iter().map(|(name, _)| Typed::string(name)).collect())?];
        for (index, name) in value_columns.iter().enumerate() {
            arrays.push(self.unpivoted(name, rows.iter().map(|(_, values)| values[index].clone()).collect())?);
        }

        let mut values: Values = kept.iter().map(|item| (item.column.id.clone(), item.expr.clone())).collect();
        values.extend(arrays.iter().map(|(column, array)| (column.id.clone(), array.clone())));
        values.iter().try_for_each(|(_, expr)| Clause::Other("UNPIVOT").check(expr))?;
        let lists = arrays.iter().map(|(column, _)| datafusion::common::Column::new_unqualified(&column.id)).collect();
        let plan = build::unnest(
            self.project(input.plan.clone(), values)?,
            lists,
            UnnestOptions::new().with_null_handling(NullHandling::Drop),
        )?;
        let join = if self.is_duckdb() { Expr::and } else { Expr::or };
        let has_value = arrays[1..].iter().map(|(column, _)| column.expr().is_not_null()).reduce(join);
        let columns =
            kept.into_iter().map(|item| item.column).chain(arrays.into_iter().map(|(column, _)| column)).collect();
        Ok(Node::new(build::filter(plan, has_value.filter(|_| !include_nulls))?, columns))
    }

    /// The name and the values of each row that one input row becomes.
    fn unpivoted_rows(&self, scope: Scope, groups: &[ExprGroup], width: usize) -> Result<Vec<(String, Vec<Typed>)>> {
        let mut rows = Vec::new();
        for ExprGroup { exprs, alias } in groups {
            let mut bounds = Vec::new();
            for syntax in exprs {
                bounds.extend(scope.expand(syntax)?);
            }
            // A star among single columns stands for a row each.
            let is_star = exprs.len() == 1 && width == 1;
            for row in bounds.chunks(if is_star { 1 } else { bounds.len().max(1) }) {
                if row.len() != width {
                    let message =
                        format!("UNPIVOT makes {width} value columns, but a group in its list has {}.", row.len());
                    return Err(Error::analysis("UNPIVOT_VALUE_SIZE_MISMATCH", message));
                }
                let name = alias.clone().unwrap_or_else(|| row.iter().map(Bound::name).collect::<Vec<_>>().join("_"));
                rows.push((name, row.iter().map(|bound| bound.value.clone()).collect()));
            }
        }
        if rows.is_empty() {
            return Err(Error::analysis(
                "UNPIVOT_REQUIRES_VALUE_COLUMNS",
                "UNPIVOT needs at least one column to unpivot.",
            ));
        }
        Ok(rows)
    }

    /// A column of the result, and the array of its values for one input row.
    fn unpivoted(&self, name: &str, values: Vec<Typed>) -> Result<(Column, Expr)> {
        let types = || values.iter().map(|value| &value.data_type);
        let common = if self.is_duckdb() {
            common_type(types(), self.semantics)
        } else {
            // Here Spark widens as with ANSI off.
            common_type_without_strings(types(), &self.semantics.spark(false))
        };
        let Some(common) = common else {
            let mut names: Vec<String> = types().map(sql_name).collect();
            names.dedup();
            let message = format!(
                "The columns that become `{name}` have no common type: {}. Cast them to one.",
                names.join(", ")
            );
            return Err(Error::analysis("UNPIVOT_VALUE_DATA_TYPE_MISMATCH", message));
        };
        let values = values.into_iter().map(|value| self.semantics.cast(value, &common)).collect::<Result<Vec<_>>>()?;
        let column = Column {
            nullable: values.iter().any(|value| value.nullable),
            ..self.new_column(name, &Typed::null(common))
        };
        Ok((column, self.semantics.spark(true).call("array", values)?.expr))
    }
}
