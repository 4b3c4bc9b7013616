//! Rebuilds structs: for `withField` and `dropFields`, and to match their fields by name.

use headrace_functions::errors::mismatch;
use headrace_functions::types::sql_name;
use headrace_plan::dataframe::{Analysis, Argument};
use headrace_plan::quoting::name_parts;
use headrace_plan::settings::CASE_SENSITIVE;
use headrace_plan::shorthand::{NULL, lambda, member, unless_null};
use headrace_plan::{DataType, Error, Expr, Result, StructField};

use super::{Translator, by_types};
use crate::wire::expression::{ExprType, UpdateFields};

/// A value, of which only the structs that have been changed are taken apart.
enum Part {
    Whole(Expr, DataType),
    /// NULL where the first is.
    Apart(Expr, Vec<(String, Part)>),
}

impl Translator<'_> {
    /// A run of changes is one rule, since each would otherwise repeat the one before for every field.
    pub(super) fn update_fields(&mut self, last: &UpdateFields) -> Result<Expr> {
        let mut updates = vec![last];
        while let Some(ExprType::UpdateFields(earlier)) =
            updates[updates.len() - 1].struct_expression.as_ref().and_then(|base| base.expr_type.as_ref())
        {
            updates.push(earlier);
        }
        let mut arguments = vec![self.operand(&updates[updates.len() - 1].struct_expression)?];
        let mut changes = Vec::new();
        for update in updates.into_iter().rev() {
            changes.push((name_parts(&update.field_name)?, update.value_expression.as_ref().map(|_| arguments.len())));
            arguments.extend(update.value_expression.as_deref().map(|value| self.expr(value)).transpose()?);
        }
        let is_exact = self.state.engine.settings.flag(&CASE_SENSITIVE);
        Ok(by_types(arguments, move |arguments: &[Argument]| {
            let whole = |index: usize| Part::Whole(Expr::argument(index), arguments[index].data_type.clone());
            let (mut value, mut text) = (whole(0), format!("update_fields({}", arguments[0].text));
            for (path, new) in &changes {
                value.change(path, new.map(whole), is_exact)?;
                text +=
                    &new.map_or(", dropfield()".to_owned(), |index| format!(", WithField({})", arguments[index].text));
            }
            Ok((value.into_expr(), Some(text + ")")))
        }))
    }
}

impl Part {
    fn change(&mut self, path: &[String], new: Option<Self>, is_exact: bool) -> Result<()> {
        if let Self::Whole(base, DataType::Struct(members)) = self {
            let part = |own: &StructField| {
                (own.name.clone(), Self::Whole(member(base.clone(), &own.name), own.data_type.clone()))
            };
            *self = Self::Apart(base.clone(), members.iter().map(part).collect());
        }
        let (parts, name, rest) = match (self, path) {
            (Self::Apart(_, parts), [name, rest @ ..]) => (parts, name, rest),
            (Self::Whole(_, data_type), _) => {
                return Err(mismatch(
                    "UNEXPECTED_INPUT_TYPE",
                    format!("Only a struct has fields, not {}.", sql_name(data_type)),
                ));
            }
            _ => return Ok(()),
        };
        let is_named = |own: &str| own == name || !is_exact && own.to_lowercase() == name.to_lowercase();
        match (parts.iter().position(|(own, _)| is_named(own)), rest, new) {
            (Some(position), [], Some(new)) => parts[position] = (name.clone(), new),
            (None, [], Some(new)) => parts.push((name.clone(), new)),
            (_, [], None) => parts.retain(|(own, _)| !is_named(own)),
            (Some(position), _, new) => parts[position].1.change(rest, new, is_exact)?,
            (None, _, _) => {
                return Err(Error::analysis("FIELD_NOT_FOUND", format!("The struct has no field `{name}`.")));
            }
        }
        if parts.is_empty() {
            Err(mismatch("CANNOT_DROP_ALL_FIELDS", "A struct must keep at least one field."))
        } else {
            Ok(())
        }
    }

    fn into_expr(self) -> Expr {
        match self {
            Self::Whole(value, _) => value,
            Self::Apart(base, parts) => rebuilt(base, parts.into_iter().map(|(name, part)| (name, part.into_expr()))),
        }
    }
}

fn rebuilt(base: Expr, members: impl Iterator<Item = (String, Expr)>) -> Expr {
    unless_null(base, Expr::call("named_struct", members.flat_map(|(name, value)| [Expr::string(name), value])))
}

/// `value`, with the fields of its structs in the order of `to`'s, and NULL for those that it lacks.
/// `None` if they are so already. Types that are not nested stay as they are.
pub fn by_name(value: &Expr, from: &DataType, to: &DataType, analysis: &dyn Analysis) -> Option<Expr> {
    match (from, to) {
        (DataType::Struct(own), DataType::Struct(wanted)) => {
            let mut is_changed =
                own.len() != wanted.len() || own.iter().zip(wanted).any(|(own, wanted)| own.name != wanted.name);
            let mut members = Vec::new();
            for StructField { name, data_type } in wanted {
                let found = own.iter().find(|own| analysis.same_name(&own.name, name)).map(|own| {
                    let plain = member(value.clone(), &own.name);
                    by_name(&plain, &own.data_type, data_type, analysis).inspect(|_| is_changed = true).unwrap_or(plain)
                });
                members.push((name.clone(), found.unwrap_or_else(|| NULL.cast(data_type.clone()))));
            }
            is_changed.then(|| rebuilt(value.clone(), members.into_iter()))
        }
        (DataType::Array(own), DataType::Array(wanted)) => {
            let each = by_name(&Expr::column("element"), own, wanted, analysis)?;
            Some(Expr::call("transform", [value.clone(), lambda(&["element"], each)]))
        }
        (DataType::Map(_, own), DataType::Map(_, wanted)) => {
            let each = by_name(&Expr::column("value"), own, wanted, analysis)?;
            Some(Expr::call("transform_values", [value.clone(), lambda(&["key", "value"], each)]))
        }
        _ => None,
    }
}
