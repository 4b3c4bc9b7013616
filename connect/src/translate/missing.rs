//! `fillna`, `dropna` and `replace`.

use headrace_plan::dataframe::Analysis;
use headrace_plan::quoting::name_parts;
use headrace_plan::shorthand::NULL;
use headrace_plan::{DataType, Expr, Field, Literal, Relation, Result};
use itertools::Itertools;

use super::literal::literal;
use super::{Translator, at, by_columns, input, named, required, unsupported};
use crate::wire;

impl Translator<'_> {
    pub(super) fn fill_missing(&mut self, fill: &wire::NaFill) -> Result<Relation> {
        let values = fill.values.iter().map(literal).collect::<Result<Vec<_>>>()?;
        let names = fill.cols.clone();
        Ok(by_columns(self.input(&fill.input)?, move |fields, analysis| {
            let mut fillers = vec![None; fields.len()];
            if let [value] = values.as_slice() {
                for index in chosen(&names, fields, analysis)? {
                    fillers[index] = suits(value, &fields[index].data_type).then_some(value);
                }
            } else {
                for (name, value) in names.iter().zip(&values) {
                    positions(name, fields, analysis)?.into_iter().for_each(|index| fillers[index] = Some(value));
                }
            }
            Ok(changed(fields, |index, field| {
                let filler = fillers[index]?.clone().cast(field.data_type.clone());
                Some(Expr::call("coalesce", [nan_as_null(at(index), &field.data_type), filler]))
            }))
        }))
    }

    pub(super) fn drop_missing(&mut self, drop: &wire::NaDrop) -> Result<Relation> {
        let (names, least) = (drop.cols.clone(), drop.min_non_nulls);
        Ok(by_columns(self.input(&drop.input)?, move |fields, analysis| {
            let tested: Vec<Expr> = match names.as_slice() {
                [] => (0..fields.len()).map(at).collect(),
                names => names.iter().map(|name| named(name)).collect::<Result<_>>()?,
            };
            let types = analysis.columns(&input(0).select(tested.clone()))?;
            let present = tested
                .into_iter()
                .zip(types)
                .map(|(value, field)| Expr::call("isnotnull", [nan_as_null(value, &field.data_type)]));
            let condition = match least {
                None => present.tree_reduce(|left, right| Expr::call("and", [left, right])),
                Some(least) => {
                    let count = present
                        .map(|test| test.cast(DataType::Int))
                        .tree_reduce(|left, right| Expr::call("+", [left, right]));
                    count.map(|count| Expr::call(">=", [count, Expr::int(least)]))
                }
            };
            Ok(condition.map_or_else(|| input(0), |condition| input(0).filter(condition)))
        }))
    }

    pub(super) fn replace(&mut self, replace: &wire::NaReplace) -> Result<Relation> {
        let pair = |own: &wire::na_replace::Replacement| {
            Ok((literal(required(own.old_value.as_ref())?)?, literal(required(own.new_value.as_ref())?)?))
        };
        let pairs: Vec<(Expr, Expr)> = replace.replacements.iter().map(pair).collect::<Result<_>>()?;
        let names = replace.cols.clone();
        Ok(by_columns(self.input(&replace.input)?, move |fields, analysis| {
            let chosen = chosen(&names, fields, analysis)?;
            Ok(changed(fields, |index, field| {
                pairs.first().filter(|(old, _)| chosen.contains(&index) && suits(old, &field.data_type))?;
                let branches =
                    pairs.iter().map(|(old, new)| (old.clone(), new.clone().cast(field.data_type.clone()))).collect();
                Some(Expr::Case { operand: Some(Box::new(at(index))), branches, otherwise: Some(Box::new(at(index))) })
            }))
        }))
    }
}

pub fn nan_as_null(value: Expr, data_type: &DataType) -> Expr {
    if data_type.is_floating() { Expr::call("nanvl", [value, NULL.cast(data_type.clone())]) } else { value }
}

fn suits(value: &Expr, data_type: &DataType) -> bool {
    match value {
        Expr::Literal(Literal::String(_)) => *data_type == DataType::String,
        Expr::Literal(Literal::Boolean(_)) => *data_type == DataType::Boolean,
        _ => data_type.is_numeric(),
    }
}

/// Every column of the input, with the new value that `change` has for it.
fn changed(fields: &[Field], change: impl Fn(usize, &Field) -> Option<Expr>) -> Relation {
    let item =
        |(index, field): (usize, &Field)| change(index, field).map_or_else(|| at(index), |new| new.alias(&field.name));
    input(0).select(fields.iter().enumerate().map(item).collect())
}

/// No names means all the columns.
fn chosen(names: &[String], fields: &[Field], analysis: &dyn Analysis) -> Result<Vec<usize>> {
    if names.is_empty() || names == ["*"] {
        return Ok((0..fields.len()).collect());
    }
    names.iter().map(|name| positions(name, fields, analysis)).flatten_ok().collect()
}

/// As in Spark, a field of a struct is not changed.
fn positions(name: &str, fields: &[Field], analysis: &dyn Analysis) -> Result<Vec<usize>> {
    let matching =
        |name: &str| fields.iter().positions(|field| analysis.same_name(&field.name, name)).collect::<Vec<_>>();
    let parts = name_parts(name)?;
    let found = matching(&parts[parts.len() - 1]);
    if parts.len() == 1 && found.len() == 1 {
        return Ok(found);
    }
    analysis.columns(&input(0).select(vec![named(name)?]))?;
    match found.len() {
        _ if parts.len() > 1 && !matching(&parts[0]).is_empty() => Ok(Vec::new()),
        0 | 1 => Ok(found),
        _ => Err(unsupported(&format!("changing `{name}` while another column has its name; rename one"))),
    }
}
