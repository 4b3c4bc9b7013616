//! What a program has said of its partitions, and `spark_partition_id`.
//!
//! The planner's own partitions mean nothing to a program. But where the program has just said how its rows are
//! divided, the number that Spark gives each row follows from that.

use headrace_plan::shorthand::long;
use headrace_plan::{DataType, Expr, Result};

use super::{Translator, required, unsupported};
use crate::wire;
use crate::wire::expression::ExprType;
use crate::wire::relation::RelType;

/// The partition of a row, while the expressions over one DataFrame are being translated.
pub enum Partition {
    Unasked,
    Wanted,
    Known(Expr),
}

impl Translator<'_> {
    /// Runs `translate` again if it turns out to need the partitions of `source`.
    pub(super) fn with_partitions<T>(
        &mut self,
        source: Option<&wire::Relation>,
        translate: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.partition = Some(Partition::Unasked);
        let mut made = translate(self);
        if let Some(Partition::Wanted) = self.partition.take() {
            self.partition = Some(Partition::Known(self.partition_of(required(source)?)?.cast(DataType::Int)));
            made = translate(self);
            self.partition = None;
        }
        made
    }

    pub(super) fn partition_id(&mut self) -> Result<Expr> {
        match self.partition.as_mut().ok_or_else(unknown)? {
            Partition::Known(id) => Ok(id.clone()),
            unknown => {
                *unknown = Partition::Wanted;
                Ok(Expr::int(0))
            }
        }
    }

    fn partition_of(&mut self, source: &wire::Relation) -> Result<Expr> {
        let among = |number: Expr, count: i32| Expr::call("pmod", [number, Expr::int(count)]);
        match source.rel_type.as_ref().ok_or_else(unknown)? {
            RelType::Range(range) if range.step != 0 => {
                let (start, count) = (range.start.unwrap_or(0), range.num_partitions.ok_or_else(unknown)?);
                let rows = range.end.abs_diff(start).div_ceil(range.step.unsigned_abs()).max(1) as i64;
                let before = Expr::call("div", [Expr::call("-", [Expr::column("id"), long(start)]), long(range.step)]);
                let scaled = Expr::call("*", [Expr::call("+", [before, long(1)]), Expr::int(count)]);
                Ok(Expr::call("div", [Expr::call("-", [scaled, long(1)]), long(rows)]))
            }
            RelType::Repartition(own) if own.num_partitions == 1 => Ok(Expr::int(0)),
            RelType::Repartition(own) if own.shuffle() => {
                Ok(among(Expr::call("monotonically_increasing_id", []), own.num_partitions))
            }
            RelType::RepartitionByExpression(own) => {
                let (count, keys) = (own.num_partitions.ok_or_else(unknown)?, own.partition_exprs.as_slice());
                match keys.first().and_then(|key| key.expr_type.as_ref()) {
                    Some(ExprType::SortOrder(_)) => Err(unknown()),
                    Some(ExprType::DirectShufflePartitionId(id)) => {
                        Ok(among(Expr::call("coalesce", [self.operand(&id.child)?, Expr::int(0)]), count))
                    }
                    _ => Ok(among(Expr::call("hash", self.exprs(keys)?), count)),
                }
            }
            // These must not change the columns that the number comes from.
            RelType::WithColumns(own) if is_range(source) => self.partition_of(required(own.input.as_deref())?),
            _ => Err(unknown()),
        }
    }
}

/// The input of a step that leaves each row in its partition.
pub fn row_by_row_input(step: &wire::Relation) -> Option<&wire::Relation> {
    let input = match step.rel_type.as_ref()? {
        RelType::Project(own) => &own.input,
        RelType::Filter(own) => &own.input,
        RelType::WithColumns(own) => &own.input,
        RelType::WithColumnsRenamed(own) => &own.input,
        RelType::Drop(own) => &own.input,
        RelType::ToDf(own) => &own.input,
        RelType::SubqueryAlias(own) => &own.input,
        RelType::Hint(own) => &own.input,
        RelType::FillNa(own) => &own.input,
        RelType::DropNa(own) => &own.input,
        RelType::Replace(own) => &own.input,
        RelType::MapPartitions(own) => &own.input,
        RelType::Sort(own) if !own.is_global() => &own.input,
        RelType::Repartition(own) if !own.shuffle() => &own.input,
        _ => return None,
    };
    input.as_deref()
}

fn is_range(source: &wire::Relation) -> bool {
    match &source.rel_type {
        Some(RelType::WithColumns(own)) => {
            let keeps_id =
                !own.aliases.iter().flat_map(|alias| &alias.name).any(|name| name.eq_ignore_ascii_case("id"));
            keeps_id && own.input.as_deref().is_some_and(is_range)
        }
        other => matches!(other, Some(RelType::Range(_))),
    }
}

fn unknown() -> headrace_plan::Error {
    unsupported(
        "`spark_partition_id`, other than as a column just after `repartition` or `range` with a number of partitions",
    )
}
