//! `toDF`, `to`, `unpivot` and `transpose`.

use headrace_plan::dataframe::Analysis;
use headrace_plan::relation::{ExprGroup, Pivot, Unpivot};
use headrace_plan::shorthand::{NULL, Steps, sort_key};
use headrace_plan::{DataType, Error, Expr, Field, Relation, Result};

use super::combine::{arranged, not_among};
use super::{Translator, at, by_columns, input, required};
use crate::types::fields_from_wire;
use crate::wire;

/// Spark's default for `spark.sql.transposeMaxValues`.
const MOST_TRANSPOSED_ROWS: usize = 500;

impl Translator<'_> {
    pub(super) fn with_names(&mut self, to: &wire::ToDf) -> Result<Relation> {
        let names = to.column_names.clone();
        Ok(by_columns(self.input(&to.input)?, move |fields, _| {
            if fields.len() != names.len() {
                let message =
                    format!("The DataFrame has {} columns, but {} names are given.", fields.len(), names.len());
                return Err(Error::analysis("ASSIGNMENT_ARITY_MISMATCH", message));
            }
            Ok(input(0).select(names.iter().enumerate().map(|(index, name)| at(index).alias(name)).collect()))
        }))
    }

    pub(super) fn with_schema(&mut self, to: &wire::ToSchema) -> Result<Relation> {
        let wanted = fields_from_wire(required(to.schema.as_ref())?)?;
        Ok(by_columns(self.input(&to.input)?, move |fields, analysis| {
            for Field { name, nullable, .. } in &wanted {
                match fields.iter().find(|own| analysis.same_name(&own.name, name)) {
                    None if !nullable => return Err(not_among(name, fields)),
                    Some(own) if own.nullable && !nullable => {
                        return Err(Error::analysis(
                            "NULLABLE_COLUMN_OR_FIELD",
                            format!("`{name}` may be NULL, which the schema forbids."),
                        ));
                    }
                    _ => {}
                }
            }
            let cast = |(index, Field { name, data_type, .. }): (usize, &Field)| {
                Expr::call("dataframe_to", [at(index), NULL.cast(data_type.clone()), Expr::string(name)]).alias(name)
            };
            Ok(arranged(input(0), fields, &wanted, analysis).select(wanted.iter().enumerate().map(cast).collect()))
        }))
    }

    pub(super) fn unpivot(&mut self, unpivot: &wire::Unpivot) -> Result<Relation> {
        let source = self.input(&unpivot.input)?;
        let ids = self.items(&unpivot.ids)?;
        let values = unpivot.values.as_ref().map(|values| self.items(&values.values)).transpose()?;
        let names = [unpivot.variable_column_name.clone(), unpivot.value_column_name.clone()];
        Ok(by_columns(source, move |fields, analysis| {
            let values = match &values {
                Some(values) => values.clone(),
                None => others(fields, ids.clone(), analysis)?.into_iter().map(at).collect(),
            };
            Ok(unpivoted(input(0), ids.clone(), values, names.clone()))
        }))
    }

    pub(super) fn transpose(&mut self, transpose: &wire::Transpose) -> Result<Relation> {
        let source = self.input(&transpose.input)?;
        let index = transpose.index_columns.first().map_or(Ok(at(0)), |index| self.expr(index))?;
        Ok(by_columns(source, move |fields, analysis| {
            let rows = input(0).filter(Expr::call("isnotnull", [index.clone()]));
            let values = others(fields, vec![index.clone()], analysis)?;
            let heading = index.clone().cast(DataType::String);
            let headings = rows.clone().sort(vec![sort_key(index.clone(), true)]).select(vec![heading.clone()]);
            let headings = analysis.texts(&headings, MOST_TRANSPOSED_ROWS + 1)?.concat();
            if headings.len() > MOST_TRANSPOSED_ROWS {
                let message = format!("Only up to {MOST_TRANSPOSED_ROWS} rows can be transposed.");
                return Err(Error::analysis("TRANSPOSE_EXCEED_ROW_LIMIT", message));
            }
            let names = ["key".to_owned(), "value".to_owned()];
            let cell = |text: String| ExprGroup { exprs: vec![Expr::string(text)], alias: None };
            let pivot = Pivot {
                input: unpivoted(rows, vec![heading.alias("heading")], values.iter().copied().map(at).collect(), names),
                group_by: Some(vec![at(1)]),
                keys: vec![at(0)],
                values: Some(headings.into_iter().flatten().map(cell).collect()),
                aggregates: vec![Expr::call("first", [at(2)])],
            };
            let order = Expr::call("array", values.iter().map(|position| Expr::string(&fields[*position].name)));
            Ok(Relation::Pivot(Box::new(pivot))
                .sort(vec![sort_key(Expr::call("array_position", [order, at(0)]), true)]))
        }))
    }
}

/// The positions of the fields that are not `taken`.
fn others(fields: &[Field], taken: Vec<Expr>, analysis: &dyn Analysis) -> Result<Vec<usize>> {
    let taken = analysis.columns(&input(0).select(taken))?;
    let is_taken = |field: &Field| taken.iter().any(|own| analysis.same_name(&own.name, &field.name));
    Ok((0..fields.len()).filter(|index| !is_taken(&fields[*index])).collect())
}

fn unpivoted(input: Relation, ids: Vec<Expr>, values: Vec<Expr>, [name_column, value_column]: [String; 2]) -> Relation {
    let columns = values.into_iter().map(|value| ExprGroup { exprs: vec![value], alias: None }).collect();
    let value_columns = vec![value_column];
    Relation::Unpivot(Box::new(Unpivot {
        input,
        ids: Some(ids),
        columns,
        name_column,
        value_columns,
        include_nulls: true,
    }))
}
