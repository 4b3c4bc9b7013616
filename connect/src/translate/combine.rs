//! Joins and set operations.

use headrace_plan::dataframe::Analysis;
use headrace_plan::expr::{Call, SortKey, WindowSpec};
use headrace_plan::relation::{Join, JoinCriteria, JoinKind, SetOperator};
use headrace_plan::shorthand::{NULL, Steps, over};
use headrace_plan::{DataType, Error, Expr, Field, Relation, Result};
use itertools::Itertools;

use super::nested::by_name;
use super::{Translator, at, derived, frame_id, input, required, unsupported};
use crate::types::{fields_of, struct_of};
use crate::wire;
use crate::wire::join::JoinType;
use crate::wire::relation::RelType;
use crate::wire::set_operation::SetOpType;

impl Translator<'_> {
    pub(super) fn join(&mut self, join: &wire::Join) -> Result<Relation> {
        let (left, right) = (self.input(&join.left)?, self.input(&join.right)?);
        let criteria = match join.using_columns.as_slice() {
            [] => self.condition(join.join_condition.as_ref())?,
            names => JoinCriteria::Using(names.to_vec()),
        };
        Ok(Relation::Join(Box::new(Join { left, right, kind: kind(join.join_type()), criteria, lateral: false })))
    }

    pub(super) fn lateral_join(&mut self, join: &wire::LateralJoin) -> Result<Relation> {
        let (left, right) = (self.input(&join.left)?, self.input(&join.right)?);
        let criteria = self.condition(join.join_condition.as_ref())?;
        Ok(Relation::Join(Box::new(Join { left, right, kind: kind(join.join_type()), criteria, lateral: true })))
    }

    fn condition(&mut self, condition: Option<&wire::Expression>) -> Result<JoinCriteria> {
        condition.map_or(Ok(JoinCriteria::None), |condition| self.expr(condition).map(JoinCriteria::On))
    }

    /// Always exact: every pair is ranked.
    pub(super) fn nearest_join(&mut self, join: &wire::NearestByJoin) -> Result<Relation> {
        const ROW: &str = "\0row";
        const RANK: &str = "\0rank";

        let left = self.input(&join.left)?.set(ROW, Expr::call("monotonically_increasing_id", []));
        let kind = if join.join_type.eq_ignore_ascii_case("inner") { JoinKind::Inner } else { JoinKind::Left };
        let pairs = left.join(self.input(&join.right)?, kind, JoinCriteria::None);
        let expr = self.expr(required(join.ranking_expression.as_ref())?)?;
        let order_by = vec![SortKey {
            expr,
            ascending: join.direction.eq_ignore_ascii_case("distance"),
            nulls_first: Some(false),
        }];
        let window = WindowSpec { partition_by: vec![Expr::column(ROW)], order_by, frame: None };
        let ranked = pairs.set(RANK, over(Call::new("row_number", []), window));
        let nearest = ranked.filter(Expr::call("<=", [Expr::column(RANK), Expr::int(join.num_results)]));
        Ok(nearest.without([ROW, RANK]))
    }

    pub(super) fn zip(&mut self, zip: &wire::Zip) -> Result<Relation> {
        let sides = [&zip.left, &zip.right].map(|side| side.as_ref().and_then(|side| side.rel_type.as_ref()));
        let base = |project: &wire::Project| project.input.as_deref().and_then(frame_id);
        match sides {
            [Some(RelType::Project(left)), Some(RelType::Project(right))]
                if base(left).is_some() && base(left) == base(right) =>
            {
                Ok(self
                    .input(&left.input)?
                    .select([self.items(&left.expressions)?, self.items(&right.expressions)?].concat()))
            }
            _ => Err(unsupported("`zip` of anything but two selections from one DataFrame")),
        }
    }

    pub(super) fn set_operation(&mut self, operation: &wire::SetOperation) -> Result<Relation> {
        let operator = match operation.set_op_type() {
            SetOpType::Union | SetOpType::Unspecified => SetOperator::Union,
            SetOpType::Intersect => SetOperator::Intersect,
            SetOpType::Except => SetOperator::Except,
        };
        let (all, allows_missing) = (operation.is_all(), operation.allow_missing_columns());
        let combined = move |left, right| Relation::SetOperation {
            operator,
            all,
            by_name: false,
            left: Box::new(left),
            right: Box::new(right),
        };
        let (left, right) = (self.input(&operation.left_input)?, self.input(&operation.right_input)?);
        if !operation.by_name() {
            return Ok(combined(left, right));
        }
        Ok(derived([left, right], move |analysis| {
            let (left, right) = (analysis.columns(&input(0))?, analysis.columns(&input(1))?);
            for side in [&left, &right] {
                if let Some((twin, _)) =
                    side.iter().tuple_combinations().find(|(one, other)| analysis.same_name(&one.name, &other.name))
                {
                    let message =
                        format!("Columns cannot be matched by name, since an input has two named `{}`.", twin.name);
                    return Err(Error::analysis("COLUMN_ALREADY_EXISTS", message));
                }
            }
            let wanted = merged(&left, &right, allows_missing, analysis)?;
            Ok(combined(arranged(input(0), &left, &wanted, analysis), arranged(input(1), &right, &wanted, analysis)))
        }))
    }
}

fn kind(join_type: JoinType) -> JoinKind {
    match join_type {
        JoinType::Inner | JoinType::Unspecified => JoinKind::Inner,
        JoinType::FullOuter => JoinKind::Full,
        JoinType::LeftOuter => JoinKind::Left,
        JoinType::RightOuter => JoinKind::Right,
        JoinType::LeftAnti => JoinKind::Anti,
        JoinType::LeftSemi => JoinKind::Semi,
        JoinType::Cross => JoinKind::Cross,
    }
}

pub fn not_among(name: &str, fields: &[Field]) -> Error {
    let names = || fields.iter().map(|field| &field.name);
    let message = format!("There is no column named `{name}` among ({}).", names().join(", "));
    Error::analysis("UNRESOLVED_COLUMN_AMONG_FIELD_NAMES", message).suggesting(name, names())
}

/// The left side's columns and struct fields, then those that only the right side has.
fn merged(left: &[Field], right: &[Field], allows_missing: bool, analysis: &dyn Analysis) -> Result<Vec<Field>> {
    let mut all = Vec::new();
    for field in left {
        let data_type = match right.iter().find(|other| analysis.same_name(&other.name, &field.name)) {
            Some(other) => merged_type(&field.data_type, &other.data_type, allows_missing, analysis)?,
            None if allows_missing => field.data_type.clone(),
            None => return Err(not_among(&field.name, right)),
        };
        all.push(Field::nullable(&field.name, data_type));
    }
    all.extend(
        right.iter().filter(|other| !left.iter().any(|field| analysis.same_name(&other.name, &field.name))).cloned(),
    );
    match all.get(left.len()) {
        Some(extra) if !allows_missing => {
            let message =
                format!("Only the second input has `{}`. Drop it, or pass allowMissingColumns=True.", extra.name);
            Err(Error::analysis("NUM_COLUMNS_MISMATCH", message))
        }
        _ => Ok(all),
    }
}

fn merged_type(left: &DataType, right: &DataType, allows_missing: bool, analysis: &dyn Analysis) -> Result<DataType> {
    Ok(match (left, right) {
        (DataType::Struct(left), DataType::Struct(right)) => {
            struct_of(merged(&fields_of(left), &fields_of(right), allows_missing, analysis)?)
        }
        (DataType::Array(left), DataType::Array(right)) => {
            DataType::array(merged_type(left, right, allows_missing, analysis)?)
        }
        _ => left.clone(),
    })
}

/// The columns of `source` in the order of `wanted`, and NULL for those that it lacks.
pub fn arranged(source: Relation, own: &[Field], wanted: &[Field], analysis: &dyn Analysis) -> Relation {
    let item =
        |Field { name, data_type, .. }: &Field| match own.iter().position(|own| analysis.same_name(&own.name, name)) {
            Some(index) => by_name(&at(index), &own[index].data_type, data_type, analysis)
                .map_or_else(|| at(index), |new| new.alias(name)),
            None => NULL.cast(data_type.clone()).alias(name),
        };
    source.select(wanted.iter().map(item).collect())
}
