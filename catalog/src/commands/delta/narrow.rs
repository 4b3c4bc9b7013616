//! Finds the partitions that a `MERGE` can match, so that the others are not read.

use arrow::array::AsArray;
use headrace_plan::relation::Select;
use headrace_plan::shorthand::Steps;
use headrace_plan::{DataType, Expr, Relation, Result};

use super::Run;
use super::rewrite::TRUE;

/// A source with more values than this leaves little to skip.
const MOST_VALUES: usize = 1000;

/// The pairs of columns that `condition` demands to be equal, each in both orders.
fn equal_columns(condition: &Expr) -> Vec<(&Expr, &Expr)> {
    let Expr::Call(call) = condition else { return Vec::new() };
    match (call.name.as_str(), call.args.as_slice()) {
        ("and", terms) => terms.iter().flat_map(equal_columns).collect(),
        ("=", [left @ Expr::Column { .. }, right @ Expr::Column { .. }]) => vec![(left, right), (right, left)],
        _ => Vec::new(),
    }
}

impl Run<'_> {
    /// A filter on partition columns that keeps every row of `table` that `condition` can pair with `source`.
    pub(super) async fn matchable_partitions(
        &self,
        table: &Relation,
        partition_columns: &[String],
        source: &Relation,
        condition: &Expr,
    ) -> Result<Expr> {
        let mut filter = TRUE;
        for (ours, theirs) in equal_columns(condition) {
            let Expr::Column { parts, .. } = ours else { continue };
            if !parts
                .last()
                .is_some_and(|name| partition_columns.iter().any(|column| self.spark.same_name(column, name)))
            {
                continue;
            }
            let (Some(our_type), Some(their_type)) =
                (self.type_in(table, ours).await, self.type_in(source, theirs).await)
            else {
                continue;
            };
            // Only these come back from text unchanged, and compare in a list as they do with `=`.
            let is_exact = (our_type.is_integral() && their_type.is_integral())
                || (our_type == their_type && matches!(our_type, DataType::String | DataType::Date));
            if is_exact && let Some(values) = self.few_values(source, theirs).await? {
                let list = values.into_iter().map(|text| Expr::string(text).cast(their_type.clone()));
                filter = Expr::call("and", [filter, Expr::call("in", [ours.clone()].into_iter().chain(list))]);
            }
        }
        Ok(filter)
    }

    /// `None` if the column is not one of `rows`.
    async fn type_in(&self, rows: &Relation, column: &Expr) -> Option<DataType> {
        Some(self.resolve(&rows.clone().select(vec![column.clone()])).await.ok()?.fields.pop()?.data_type)
    }

    /// The column's values apart from NULL, as text, unless there are none or too many.
    async fn few_values(&self, rows: &Relation, column: &Expr) -> Result<Option<Vec<String>>> {
        let distinct = Select { distinct: true, ..Select::new(rows.clone(), vec![column.clone().alias("value")]) };
        let some = Relation::Select(Box::new(distinct)).limit(MOST_VALUES as i32 + 1);
        let batches = self.collect(&some.select(vec![Expr::column("value").cast(DataType::String)])).await?;
        let found: Vec<_> = batches.iter().flat_map(|batch| batch.column(0).as_string_view()).collect();
        let values: Vec<String> = found.iter().flatten().map(|text| (*text).to_owned()).collect();
        Ok((found.len() <= MOST_VALUES && !values.is_empty()).then_some(values))
    }
}
