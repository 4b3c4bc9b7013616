//! Calls with an `OVER` clause.

use datafusion::logical_expr::WindowFrame;
use headrace_functions::types::{is_orderable, sql_name};
use headrace_functions::{Kind, Over, lookup, normalize_key};
use headrace_plan::expr::{Call, WindowSpec};
use headrace_plan::{Error, Expr as Syntax, Result};

use super::frame::RUNNING_ROWS;
use super::{Bound, Scope};

impl Scope<'_> {
    pub(super) fn window(
        &self,
        call: &Call,
        spec @ WindowSpec { partition_by, order_by, frame }: &WindowSpec,
    ) -> Result<Bound> {
        if let Some(python) = self.python_call(call) {
            return self.python(python, call, Some(spec));
        }
        let (name, semantics, is_duckdb) = (&call.name, self.resolver.semantics, self.resolver.is_duckdb());
        let function = lookup(name, semantics.dialect)?;
        let scope = Self { generators: None, ..*self }.without_lateral_aliases("LATERAL_COLUMN_ALIAS_IN_WINDOW");
        let mut clauses = Vec::new();

        let (mut partitions, mut texts) = (Vec::new(), Vec::new());
        for key in partition_by {
            let Bound { value, text, .. } = scope.bind(key)?;
            if !is_orderable(&value.data_type) {
                let message =
                    format!("A window cannot be partitioned by values of type {}.", sql_name(&value.data_type));
                return Err(Error::analysis("EXPRESSION_TYPE_IS_NOT_ORDERABLE", message));
            }
            if !value.is_foldable() {
                partitions.push(normalize_key(value, semantics)?.expr);
            }
            texts.push(text);
        }
        clauses.extend((!texts.is_empty()).then(|| format!("PARTITION BY {}", texts.join(", "))));

        let (mut order, mut texts) = (Vec::new(), Vec::new());
        for key in order_by {
            let Bound { value, text, .. } = scope.bind(&key.expr)?;
            let ordering = self.resolver.ordering(value, key)?;
            let direction = if ordering.ascending { "ASC" } else { "DESC" };
            texts.push(format!("{text} {direction} NULLS {}", if ordering.nulls_first { "FIRST" } else { "LAST" }));
            order.push(ordering);
        }
        clauses.extend((!texts.is_empty()).then(|| format!("ORDER BY {}", texts.join(", "))));

        if function.kind == Kind::Window && order.is_empty() && !is_duckdb {
            let message = format!("`{name}` needs an ordered window: add ORDER BY inside OVER (...).");
            return Err(Error::analysis("WINDOW_FUNCTION_FRAME_NOT_ORDERED", message));
        }
        let (mut resolved, mut frame_text) = scope.frame(frame.as_ref(), &mut order)?;
        if call.distinct && !is_duckdb {
            let message =
                format!("`{name}(DISTINCT ...)` cannot have a window. Use `collect_set` over the window instead.");
            return Err(Error::analysis("DISTINCT_WINDOW_FUNCTION_UNSUPPORTED", message));
        }
        if let Some(own) = scope.own_frame(call)? {
            if frame.is_some() && frame_text != own && !is_duckdb {
                return Err(Error::invalid(format!("`{name}` has its own frame: remove {frame_text}.")));
            }
            (resolved, frame_text) = (WindowFrame::new(Some(true)), own);
        }
        clauses.push(frame_text);

        // Rows that the window itself does not order keep the order of a sorted input.
        let counts_rows = matches!(name.as_str(), "row_number" | "ntile" | "lag" | "lead");
        let keeps_order = counts_rows && !self.input_order.is_empty() && order.iter().all(|by| by.key.is_foldable());
        let order_by = self.resolver.sort_keys(if keeps_order { self.input_order } else { &order })?;
        let bound = scope.build(function, call, Some(Over { partition_by: partitions, order_by, frame: resolved }))?;
        Ok(Bound::new(bound.value, self.text(|| format!("{} OVER ({})", bound.text, clauses.join(" ")))))
    }

    /// The frame that Spark shows for a function that takes none.
    fn own_frame(&self, call: &Call) -> Result<Option<String>> {
        Ok(match call.name.as_str() {
            "row_number" | "rank" | "dense_rank" | "percent_rank" | "ntile" | "counter_diff" => {
                Some(RUNNING_ROWS.to_owned())
            }
            "cume_dist" => Some(RUNNING_ROWS.replacen("ROWS", "RANGE", 1)),
            "lead" | "lag" => {
                let offset = self.value(call.args.get(1).unwrap_or(&Syntax::int(1)))?.constant_integer().unwrap_or(1);
                let offset = if call.name == "lag" { offset.wrapping_neg() } else { offset };
                Some(format!("ROWS BETWEEN {offset} FOLLOWING AND {offset} FOLLOWING"))
            }
            _ => None,
        })
    }
}
