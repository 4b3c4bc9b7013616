//! `VALUES`.

use datafusion::common::ScalarValue;
use headrace_functions::duckdb::combined_type;
use headrace_functions::errors::OrError;
use headrace_functions::types::sql_name;
use headrace_functions::{Typed, common_type_without_strings};
use headrace_plan::{Error, Expr as Syntax, Field, Result};

use crate::build;
use crate::expr::Clause;
use crate::node::{Column, Node};
use crate::resolver::Resolver;
use crate::rewrite::is_random;

const NOT_CONSTANT: &str = "INVALID_INLINE_TABLE.CANNOT_EVALUATE_EXPRESSION_IN_INLINE_TABLE";

impl Resolver<'_> {
    pub(super) fn values(&self, rows: &[Vec<Syntax>]) -> Result<Node> {
        let width = rows.first().map_or(0, Vec::len);
        if let Some(index) = rows.iter().position(|row| row.len() != width) {
            let message =
                format!("Row {} of VALUES has {} columns, but the first has {width}.", index + 1, rows[index].len());
            return Err(Error::analysis("INVALID_INLINE_TABLE.NUM_COLUMNS_MISMATCH", message));
        }
        let (columns, cells): (Vec<Column>, Vec<Vec<Typed>>) =
            (0..width).map(|index| self.values_column(rows, index)).collect::<Result<_>>()?;
        let plan = if cells.iter().flatten().all(Typed::is_foldable) {
            let array = |cells: &Vec<Typed>| {
                let values = cells.iter().map(|cell| self.evaluate(cell)).collect::<Result<Vec<_>>>();
                let values = values.map_err(|error| match self.is_duckdb() {
                    true => error,
                    false => Error::analysis("INVALID_INLINE_TABLE.FAILED_SQL_EXPRESSION_EVALUATION", error),
                })?;
                ScalarValue::iter_to_array(values).or_error()
            };
            let ids = columns.iter().map(|column| column.id.clone()).collect();
            build::rows(ids, cells.iter().map(array).collect::<Result<_>>()?, rows.len())?
        } else {
            let row = |index: usize| {
                let values =
                    columns.iter().zip(&cells).map(|(column, cells)| (column.id.clone(), cells[index].expr.clone()));
                self.project(build::one_row(), values.collect())
            };
            build::union((0..rows.len()).map(row).collect::<Result<_>>()?)?
        };
        Ok(Node::new(plan, columns))
    }

    fn values_column(&self, rows: &[Vec<Syntax>], index: usize) -> Result<(Column, Vec<Typed>)> {
        let name = if self.is_duckdb() { format!("col{index}") } else { format!("col{}", index + 1) };
        let cells = rows.iter().map(|row| self.scope(&[]).value(&row[index])).collect::<Result<Vec<_>>>()?;
        cells
            .iter()
            .try_for_each(|cell| Clause::Other("VALUES").check(&cell.expr))
            .map_err(|error| error.with_class(NOT_CONSTANT))?;
        if !self.is_duckdb() && cells.iter().any(|cell| is_random(&cell.expr)) {
            return Err(Error::analysis(NOT_CONSTANT, "VALUES cannot have a random value. Use SELECT."));
        }
        let types = || cells.iter().map(|cell| &cell.data_type);
        let common = if self.is_duckdb() {
            combined_type(&cells).ok()
        } else {
            // Here Spark widens as with ANSI off.
            common_type_without_strings(types(), &self.semantics.spark(false))
        };
        let data_type = common.ok_or_else(|| {
            let names: std::collections::BTreeSet<String> = types().map(sql_name).collect();
            let message = format!("The values of `{name}` have no common type: {}.", Vec::from_iter(names).join(", "));
            Error::analysis("INVALID_INLINE_TABLE.INCOMPATIBLE_TYPES_IN_INLINE_TABLE", message)
        })?;
        let cells = cells
            .into_iter()
            .map(|cell| Ok(self.semantics.cast(cell, &data_type)?.folded()))
            .collect::<Result<Vec<_>>>()?;
        let nullable = cells.iter().any(|cell| cell.nullable);
        Ok((Column::new(self.new_id(&name), Field { name, data_type, nullable }), cells))
    }
}
