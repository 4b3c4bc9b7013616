//! Which of its bronze's rows an incremental run gives a silver step.

use headrace_plan::relation::TableName;
use headrace_plan::shorthand::{binary, unary};
use headrace_plan::{DataType, Error, Expr, Field, Relation, Result};

use super::definition::Step;
use crate::driver::{Driver, count_all, field, number};

pub struct Watermark {
    /// The table's columns, and how many rows it has.
    pub fields: Vec<Field>,
    pub rows: u64,
    /// The greatest value so far, as text, and what bronze rows past it meet. `None` lets all rows through.
    pub cutoff: Option<(String, Expr)>,
    /// What the silver's own rows meet if they are past the cutoff.
    pub is_new: Option<Expr>,
    pub incremental_column: Expr,
}

fn as_number(value: Expr) -> Expr {
    Expr::Cast { expr: Box::new(value), to: DataType::Decimal(38, 9), is_try: true }
}

impl Driver<'_> {
    /// `None` if the silver's table does not exist. `bronze_fields` are the columns of its `bronze`.
    pub(super) async fn watermark(
        &self,
        silver: &Step,
        bronze: &Step,
        bronze_fields: &[Field],
    ) -> Result<Option<Watermark>> {
        let table = Relation::table(TableName(silver.table.clone().unwrap_or_default()));
        let Some(fields) = self.existing(&table).await? else { return Ok(None) };
        let column = |step: &Step, key: &str, fields: &[Field]| {
            let cause = match &step.mark {
                None => format!("`{}` declares no `{key}`", step.name),
                Some(name) => match field(fields, name) {
                    Some(found) => return Ok(found.clone()),
                    None => format!("the `{key}` of `{}`, `{name}`, is not in its data", step.name),
                },
            };
            Err(Error::invalid(format!(
                "An incremental run would append all rows again, since {cause}. Correct that, or use the mode `full_refresh`."
            )))
        };
        let incremental_column = Expr::column(column(bronze, "incremental_col", bronze_fields)?.name);
        let Field { name, data_type, .. } = column(silver, "watermark_col", &fields)?;
        let own = Expr::column(name);
        let mut values = vec![count_all(), unary("max", own.clone())];
        match data_type {
            // Its text is ambiguous when clocks go back.
            DataType::Timestamp => values.push(unary("unix_micros", unary("max", own.clone()))),
            // As text, 10 comes before 9.
            DataType::String => values.extend([
                unary("max", as_number(own.clone())),
                binary(unary("count", as_number(own.clone())), "=", unary("count", own.clone())),
            ]),
            _ => {}
        }
        let found = self.summarise(table, values).await?;
        let past = |column: Expr, text: &str, to: DataType| {
            (text.to_owned(), binary(column, ">", Expr::string(text).cast(to)))
        };
        let cutoff_of = |column: Expr| match &found[1..] {
            [Some(text), Some(micros)] => {
                let instant = unary("timestamp_micros", Expr::string(micros).cast(DataType::Long));
                Some((text.clone(), binary(column, ">", instant)))
            }
            [_, Some(greatest), Some(are_numbers)] if are_numbers == "true" => {
                Some(past(as_number(column), greatest, DataType::Decimal(38, 9)))
            }
            [Some(greatest), ..] => Some(past(column, greatest, data_type.clone())),
            _ => None,
        };
        let (cutoff, is_new) = (cutoff_of(incremental_column.clone()), cutoff_of(own).map(|(_, is_new)| is_new));
        Ok(Some(Watermark { fields, rows: number(found[0].as_deref()), cutoff, is_new, incremental_column }))
    }
}
