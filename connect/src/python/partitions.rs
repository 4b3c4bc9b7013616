//! Elsewhere a `repartition` is only a hint, but a function of partitions can tell whether it was followed.

use headrace_plan::shorthand::boolean;
use headrace_plan::{Expr, Result};

use crate::translate::{Translator, row_by_row_input};
use crate::wire::{self, relation::RelType};

impl Translator<'_> {
    /// Keys whose rows the program has brought into one partition. There are none if it has not.
    pub(super) fn partition_keys(&mut self, input: Option<&wire::Relation>) -> Result<Vec<Expr>> {
        let mut steps = std::iter::successors(input, |step| row_by_row_input(step)).enumerate();
        let all_together = || vec![boolean(true)];
        let keys = steps.find_map(|(depth, step)| match step.rel_type.as_ref()? {
            RelType::Repartition(own) if own.num_partitions == 1 => Some(Ok(all_together())),
            RelType::RepartitionByExpression(own) if depth == 0 && own.num_partitions != Some(1) => {
                // A range has sort orders, and keeps neighbours together too.
                let is_range =
                    |key: &wire::Expression| matches!(key.expr_type, Some(wire::expression::ExprType::SortOrder(_)));
                Some(if own.partition_exprs.iter().any(is_range) {
                    Ok(all_together())
                } else {
                    self.exprs(&own.partition_exprs)
                })
            }
            // The steps since may have changed or dropped the keys.
            RelType::RepartitionByExpression(_) => Some(Ok(all_together())),
            _ => None,
        });
        keys.unwrap_or(Ok(Vec::new()))
    }
}
