//! Fitting a query's columns to a table's.

use std::collections::HashSet;

use datafusion::logical_expr::{Expr as PlanExpr, LogicalPlanBuilder};
use headrace_functions::errors::OrError;
use headrace_functions::types::{sql_name, value_type};
use headrace_functions::{Typed, store_assignment};
use headrace_plan::shorthand::{NULL, lambda, member, unless_null};
use headrace_plan::{DataType, Error, Expr, Field, Result, StructField};
use headrace_resolver::{Resolved, resolve_expr};

use super::Run;

/// The value of each of a query's columns.
pub(super) fn values(rows: &Resolved) -> Vec<Typed> {
    let columns = rows.plan.schema().columns().into_iter().zip(&rows.fields);
    columns
        .map(|(column, field)| Typed::new(PlanExpr::Column(column), field.data_type.clone(), field.nullable))
        .collect()
}

/// Computes `columns` from the columns of `input`.
pub(super) fn project(input: &Resolved, columns: Vec<(String, Typed)>) -> Result<Resolved> {
    let field = |(name, value): &(String, Typed)| Field {
        name: name.clone(),
        data_type: value.data_type.clone(),
        nullable: value.nullable,
    };
    let fields = columns.iter().map(field).collect();
    let taken: HashSet<&String> = input.plan.schema().fields().iter().map(|field| field.name()).collect();
    let unused = (0..).map(|number| format!("stored{number}")).filter(|name| !taken.contains(name));
    let exprs: Vec<PlanExpr> =
        columns.into_iter().zip(unused).map(|((_, value), name)| value.expr.alias(name)).collect();
    let plan = LogicalPlanBuilder::from(input.plan.clone()).project(exprs).and_then(LogicalPlanBuilder::build);
    Ok(Resolved { plan: plan.or_error()?, fields })
}

/// The columns as a new table declares them.
pub(super) fn declared(fields: &[Field]) -> Vec<Field> {
    let stored = |leaf: &DataType| match leaf {
        DataType::HugeInt => DataType::Decimal(DataType::MAX_PRECISION, 0),
        other => other.clone(),
    };
    fields.iter().map(|field| Field::nullable(&field.name, field.data_type.map_leaves(&stored))).collect()
}

pub(super) fn unknown_column(name: &str, fields: &[Field]) -> Error {
    Error::analysis("UNRESOLVED_COLUMN.WITH_SUGGESTION", format!("The table has no column `{name}`."))
        .suggesting(name, fields.iter().map(|field| &field.name))
}

impl Run<'_> {
    pub(super) fn position(&self, fields: &[Field], name: &str) -> Option<usize> {
        fields.iter().position(|field| self.spark.same_name(&field.name, name))
    }

    /// Refuses a name that occurs twice, among `fields` or in a struct inside them.
    pub(super) fn check_distinct(&self, fields: &[Field]) -> Result<()> {
        self.check_distinct_names(fields.iter().map(|field| &field.name))?;
        let mut pending: Vec<&DataType> = fields.iter().map(|field| &field.data_type).collect();
        while let Some(data_type) = pending.pop() {
            match data_type {
                DataType::Array(element) => pending.push(element),
                DataType::Map(key, value) => pending.extend([&**key, &**value]),
                DataType::Struct(members) => {
                    self.check_distinct_names(members.iter().map(|member| &member.name))?;
                    pending.extend(members.iter().map(|member| &member.data_type));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn check_distinct_names<'n>(&self, names: impl IntoIterator<Item = &'n String>) -> Result<()> {
        let mut seen = HashSet::new();
        let key = |name: &String| if self.spark.case_sensitive { name.clone() } else { name.to_lowercase() };
        let Some(repeated) = names.into_iter().find(|name| !seen.insert(key(name))) else { return Ok(()) };
        let message = format!("The column `{repeated}` already exists. Rename or drop one of the two.");
        Err(Error::analysis("COLUMN_ALREADY_EXISTS", message))
    }

    /// Checks the columns that a table is to be partitioned by, and spells them as `fields` does.
    pub(super) fn partitioning(&self, fields: &[Field], names: &[String]) -> Result<Vec<String>> {
        self.check_distinct_names(names)?;
        let spelt = |name: &String| {
            let Some(field) = self.position(fields, name).map(|position| &fields[position]) else {
                let error = Error::analysis(
                    "COLUMN_NOT_DEFINED_IN_TABLE",
                    format!("The partition column `{name}` is not among the columns."),
                );
                return Err(error.suggesting(name, fields.iter().map(|field| &field.name)));
            };
            if field.data_type.is_nested() || matches!(field.data_type, DataType::Null | DataType::CalendarInterval) {
                let message =
                    format!("The column `{name}` of type {} cannot be a partition column.", sql_name(&field.data_type));
                return Err(Error::analysis("INVALID_PARTITION_COLUMN_DATA_TYPE", message));
            }
            Ok(field.name.clone())
        };
        let names: Vec<String> = names.iter().map(spelt).collect::<Result<_>>()?;
        if names.len() == fields.len() {
            let message = if names.is_empty() {
                "There are no columns to write."
            } else {
                "Not every column can be a partition column."
            };
            return Err(Error::analysis("ALL_PARTITION_COLUMNS_NOT_ALLOWED", message));
        }
        Ok(names)
    }

    /// The column of `rows` at `position` as a value of `target`, with struct fields matched by name.
    pub(super) async fn store_by_name(&self, rows: &Resolved, position: usize, target: &Field) -> Result<Typed> {
        let value = match self.reshape(
            Expr::column("value"),
            &rows.fields[position].data_type,
            &target.data_type,
            &target.name,
        )? {
            None => values(rows).swap_remove(position),
            Some(reshaped) => {
                let mut rows = rows.clone();
                rows.fields.iter_mut().for_each(|field| field.name.clear());
                "value".clone_into(&mut rows.fields[position].name);
                resolve_expr(&reshaped, &rows, &self.spark_context()).await?
            }
        };
        self.store(value, target)
    }

    pub(super) fn store(&self, value: Typed, target: &Field) -> Result<Typed> {
        store_assignment(value, &target.data_type, &target.name, &self.spark)
    }

    /// `rows` with the columns of `table`, matched by name. Those that it lacks are NULL.
    pub(super) async fn fit_by_name(&self, rows: &Resolved, table: &[Field]) -> Result<Resolved> {
        if let Some(extra) = rows.fields.iter().find(|field| self.position(table, &field.name).is_none()) {
            let error = Error::analysis(
                "INCOMPATIBLE_DATA_FOR_TABLE.EXTRA_COLUMNS",
                format!("The table has no column `{}`.", extra.name),
            );
            return Err(error.suggesting(&extra.name, table.iter().map(|field| &field.name)));
        }
        let mut columns = Vec::new();
        for field in table {
            let value = match self.position(&rows.fields, &field.name) {
                Some(position) => self.store_by_name(rows, position, field).await?,
                None => Typed::null(value_type(&field.data_type)),
            };
            columns.push((field.name.clone(), value));
        }
        project(rows, columns)
    }

    /// Puts the fields of the structs in `value` in the order that `to` has, unless they are in it.
    fn reshape(&self, value: Expr, from: &DataType, to: &DataType, column: &str) -> Result<Option<Expr>> {
        Ok(match (from, to) {
            (DataType::Array(from), DataType::Array(to)) => self
                .reshape(Expr::column("item"), from, to, column)?
                .map(|item| Expr::call("transform", [value, lambda(&["item"], item)])),
            (DataType::Map(_, from), DataType::Map(_, to)) => self
                .reshape(Expr::column("item"), from, to, column)?
                .map(|item| Expr::call("transform_values", [value, lambda(&["key", "item"], item)])),
            (DataType::Struct(from), DataType::Struct(to)) => self.reshape_struct(value, from, to, column)?,
            _ => None,
        })
    }

    fn reshape_struct(
        &self,
        value: Expr,
        from: &[StructField],
        to: &[StructField],
        column: &str,
    ) -> Result<Option<Expr>> {
        let find = |fields: &[StructField], name: &str| {
            fields.iter().position(|field| self.spark.same_name(&field.name, name))
        };
        if let Some(extra) = from.iter().find(|field| find(to, &field.name).is_none()) {
            let message = format!("The table's column `{column}` has no field `{}`.", extra.name);
            return Err(Error::analysis("INCOMPATIBLE_DATA_FOR_TABLE.EXTRA_STRUCT_FIELDS", message));
        }
        let (mut arguments, mut is_changed) = (Vec::new(), false);
        for (position, target) in to.iter().enumerate() {
            let source = find(from, &target.name);
            let member = member(value.clone(), &target.name);
            let reshaped = match source {
                Some(source) => self.reshape(member.clone(), &from[source].data_type, &target.data_type, column)?,
                None => Some(NULL),
            };
            is_changed |= reshaped.is_some() || source != Some(position);
            arguments.extend([Expr::string(&target.name), reshaped.unwrap_or(member)]);
        }
        Ok(is_changed.then(|| unless_null(value, Expr::call("named_struct", arguments))))
    }
}
