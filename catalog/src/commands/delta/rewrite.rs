//! `UPDATE`, `DELETE`, and the part of `MERGE` that changes existing rows.
//!
//! A first query, which reads only the columns in the conditions, finds the files that have a row to
//! change. A second writes those files again. Each row gets the number of the first clause that
//! applies to it, or NULL if it is only copied.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use headrace_delta::DeltaTable;
use headrace_delta::write::{Change, Definition, Reads};
use headrace_functions::conditional::case_when;
use headrace_functions::types::value_type;
use headrace_functions::{Typed, field_at};
use headrace_plan::command::Assignment;
use headrace_plan::relation::{JoinCriteria, JoinKind, Options, TableName};
use headrace_plan::shorthand::{NULL, Steps, long, when};
use headrace_plan::{DataType, Error, Expr, Field, Literal, Relation, Result};
use headrace_resolver::{Resolved, resolve_expr};
use headrace_storage::write::DirectWrite;
use headrace_storage::{FILE_ID_COLUMN, ROW_INDEX_COLUMN};
use serde_json::json;

use super::{Run, Target, if_any};
use crate::commands::columns::{project, unknown_column, values};
use crate::commands::planned::Planned;
use crate::runner::Outcome;

const CLAUSE: &str = "__headrace_clause";
/// True in the source's rows, and so NULL where an outer join found none.
pub(super) const IN_SOURCE: &str = "__headrace_source";

pub(super) struct Clause {
    pub condition: Expr,
    /// `None` deletes the row.
    pub assignments: Option<Vec<Assignment>>,
}

pub(super) struct Rewrite<'a> {
    pub table: &'a DeltaTable,
    pub definition: &'a Definition,
    pub qualifier: &'a [String],
    pub clauses: Vec<Clause>,
    pub source: Option<Source>,
}

/// What a `MERGE` joins the table to.
pub(super) struct Source {
    pub rows: Relation,
    pub condition: Expr,
    /// Some clause applies to the table's rows that have no match.
    pub acts_on_unmatched: bool,
    pub allows_several_matches: bool,
    /// True of every row of the table that can have a match.
    pub matchable: Expr,
}

#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Counts {
    pub updated: u64,
    pub deleted: u64,
}

/// One assignment: where it goes, and which column of the rows has its value.
struct Placed {
    clause: usize,
    /// The position of the column, then of each field inside it.
    path: Vec<usize>,
    target: Field,
    value: usize,
}

pub(super) const TRUE: Expr = Expr::Literal(Literal::Boolean(true));

pub(super) fn is_not_true(condition: Expr) -> Expr {
    Expr::call("not", [Expr::call("<=>", [condition, TRUE])])
}

pub(super) fn join(left: Relation, right: Relation, kind: JoinKind, condition: Expr) -> Relation {
    left.join(right, kind, JoinCriteria::On(condition))
}

fn is_clause(number: usize) -> Expr {
    Expr::call("=", [Expr::column(CLAUSE), long(number as i64)])
}

/// Adds the number of the first clause whose condition is true.
fn numbered(rows: Relation, clauses: &[Clause]) -> Relation {
    let branches =
        clauses.iter().enumerate().map(|(number, clause)| (clause.condition.clone(), long(number as i64))).collect();
    rows.set(CLAUSE, Expr::Case { operand: None, branches, otherwise: None })
}

fn grouped(input: Relation, keys: [&str; 2], aggregates: Vec<Expr>) -> Relation {
    input.aggregate(keys.map(Expr::column).to_vec(), aggregates)
}

impl<'a> Rewrite<'a> {
    pub fn deleting(
        table: &'a DeltaTable,
        definition: &'a Definition,
        qualifier: &'a [String],
        condition: Option<Expr>,
    ) -> Self {
        let clauses = vec![Clause { condition: condition.unwrap_or(TRUE), assignments: None }];
        Self { table, definition, qualifier, clauses, source: None }
    }
}

impl Run<'_> {
    pub(in crate::commands) async fn delete(
        &self,
        name: &TableName,
        alias: Option<String>,
        condition: Option<Expr>,
    ) -> Result<Outcome> {
        let Target { table, definition, qualifier } = self.delta_target(name, alias, "DELETE").await?;
        self.change_rows(&Rewrite::deleting(&table, &definition, &qualifier, condition), "DELETE").await
    }

    pub(in crate::commands) async fn update(
        &self,
        name: &TableName,
        alias: Option<String>,
        assignments: Vec<Assignment>,
        condition: Option<Expr>,
    ) -> Result<Outcome> {
        let Target { table, definition, qualifier } = self.delta_target(name, alias, "UPDATE").await?;
        let clauses = vec![Clause { condition: condition.unwrap_or(TRUE), assignments: Some(assignments) }];
        self.change_rows(
            &Rewrite { table: &table, definition: &definition, qualifier: &qualifier, clauses, source: None },
            "UPDATE",
        )
        .await
    }

    async fn change_rows(&self, rewrite: &Rewrite<'_>, operation: &'static str) -> Result<Outcome> {
        rewrite.definition.check_writable()?;
        rewrite.definition.check_removal(false)?;
        if self.is_dry {
            return self.explain_rewrite(rewrite).await;
        }
        let mut change = Change::new(operation, self.reads_of(rewrite.table, &rewrite.clauses[0].condition).await?);
        let transaction = self.transaction(&rewrite.table.location, Some(rewrite.table)).await?;
        let counts = self.rewrite(rewrite, &transaction.write, &mut change).await;
        let affected = counts.as_ref().map_or(0, |counts| counts.updated + counts.deleted);
        change.metrics.insert(if operation == "DELETE" { "numDeletedRows" } else { "numUpdatedRows" }, affected);
        let outcome = Outcome::rows("num_affected_rows BIGINT", [json!([affected])])?;
        self.commit_delta(transaction, rewrite.definition, counts.map(|_| if_any(change)), outcome).await
    }

    /// What a change of the rows that meet `condition` depends on.
    pub(super) async fn reads_of(&self, table: &DeltaTable, condition: &Expr) -> Result<Reads> {
        let partition_columns = table.partition_columns().iter().map(Expr::column).collect::<Vec<_>>();
        if partition_columns.is_empty() {
            return Ok(Reads::Table);
        }
        let partitions =
            self.resolve(&self.read(table.scan(&self.spark)?, Vec::new()).select(partition_columns)).await?;
        let needs_only_those = resolve_expr(condition, &partitions, &self.context()).await.is_ok();
        Ok(if needs_only_those { Reads::Partitions } else { Reads::Table })
    }

    pub(super) fn table_rows(&self, rewrite: &Rewrite<'_>, only: Option<&[usize]>) -> Result<Relation> {
        Ok(self.read(rewrite.table.scan_with_row_ids(only, &self.spark)?, rewrite.qualifier.to_vec()))
    }

    /// For each file and clause: the rows, and the most matches that one of them has.
    fn search(&self, rewrite: &Rewrite<'_>) -> Result<Relation> {
        let rows = self.table_rows(rewrite, None)?;
        let count = || Expr::call("count", [Expr::int(1)]);
        let Some(source) = &rewrite.source else {
            let found = rows.filter(rewrite.clauses[0].condition.clone()).set(CLAUSE, long(0));
            return Ok(grouped(found, [FILE_ID_COLUMN, CLAUSE], vec![count(), long(1)]));
        };
        let (rows, kind) = match source.acts_on_unmatched {
            true => (rows, JoinKind::Left),
            false => (rows.filter(source.matchable.clone()), JoinKind::Inner),
        };
        let pairs = numbered(join(rows, source.rows.clone(), kind, source.condition.clone()), &rewrite.clauses);
        let is_present = |column| Expr::call("isnotnull", [Expr::column(column)]);
        let pairs = pairs.filter(Expr::call("or", [is_present(CLAUSE), is_present(IN_SOURCE)]));
        let per_row = vec![Expr::call("min", [Expr::column(CLAUSE)]).alias(CLAUSE), count().alias("matches")];
        let rows = grouped(pairs, [FILE_ID_COLUMN, ROW_INDEX_COLUMN], per_row);
        Ok(grouped(rows, [FILE_ID_COLUMN, CLAUSE], vec![count(), Expr::call("max", [Expr::column("matches")])]))
    }

    pub(super) async fn explain_rewrite(&self, rewrite: &Rewrite<'_>) -> Result<Outcome> {
        Ok(self.explain_as(self.plan(&self.search(rewrite)?).await?))
    }

    /// Adds to `change` the files that go, and those that take their place.
    pub(super) async fn rewrite(
        &self,
        rewrite: &Rewrite<'_>,
        write: &DirectWrite,
        change: &mut Change,
    ) -> Result<Counts> {
        // A mistake in an assignment is an error even if no row matches.
        self.rewritten_rows(rewrite, &[]).await?;
        let mut files = BTreeMap::<usize, Counts>::new();
        for batch in self.collect(&self.search(rewrite)?).await? {
            let column = |position: usize| batch.column(position).as_primitive::<Int64Type>();
            if column(3).values().iter().any(|matches| *matches > 1)
                && rewrite.source.as_ref().is_some_and(|source| !source.allows_several_matches)
            {
                return Err(Error::runtime(
                    "DELTA_MULTIPLE_SOURCE_ROW_MATCHING_TARGET_ROW_IN_MERGE",
                    "Several rows of the source match one row of the table. Remove the duplicates from the source.",
                ));
            }
            for (row, clause) in column(1).iter().enumerate().filter_map(|(row, clause)| Some((row, clause?))) {
                let counts = files.entry(column(0).value(row) as usize).or_default();
                let is_deleted = rewrite.clauses[clause as usize].assignments.is_none();
                *(if is_deleted { &mut counts.deleted } else { &mut counts.updated }) += column(2).value(row) as u64;
            }
        }
        let live_rows = |position: usize| {
            let file = &rewrite.table.files()[position];
            Some(file.num_records()? as i64 - file.deletion_vector_descriptor().map_or(0, |vector| vector.cardinality))
        };
        let surviving = files.iter().filter(|(file, counts)| live_rows(**file) != Some(counts.deleted as i64));
        let surviving: Vec<usize> = surviving.map(|(file, _)| *file).collect();
        if !surviving.is_empty() {
            rewrite.definition.check_removal(true)?;
            let planned = self.plan_rows(&self.rewritten_rows(rewrite, &surviving).await?, rewrite.definition).await?;
            change.added.extend(self.run_write(&planned, write.destination()).await?);
        }
        change.removed.extend(files.keys());
        Ok(Counts {
            updated: files.values().map(|counts| counts.updated).sum(),
            deleted: files.values().map(|counts| counts.deleted).sum(),
        })
    }

    pub(super) async fn plan_rows(&self, rows: &Resolved, definition: &Definition) -> Result<Planned> {
        self.plan_delta_write(rows, definition, &Options::default(), Vec::new()).await
    }

    async fn rewritten_rows(&self, rewrite: &Rewrite<'_>, files: &[usize]) -> Result<Resolved> {
        // Copies under names of their own, which no column of the source can make ambiguous.
        let copy =
            |(position, field): (usize, &Field)| (format!("__headrace_old{position}"), Expr::column(&field.name));
        let stored = Definition::of(rewrite.table)?.fields()?;
        let columns: Vec<(String, Expr)> = stored.iter().enumerate().map(copy).collect();
        let old = columns.iter().map(|(name, _)| Expr::column(name)).collect();
        let mut rows = self.table_rows(rewrite, Some(files))?.set_all(columns);
        if let Some(source) = &rewrite.source {
            rows = join(rows, source.rows.clone(), JoinKind::Left, source.condition.clone());
        }
        let deleting = rewrite.clauses.iter().enumerate().filter(|(_, clause)| clause.assignments.is_none());
        let rows = deleting
            .fold(numbered(rows, &rewrite.clauses), |rows, (number, _)| rows.filter(is_not_true(is_clause(number))));
        let rows = self.apply(rows, old, &rewrite.clauses, &stored, rewrite.qualifier).await?;
        // The write that replaces rows may also add columns.
        self.fit_by_name(&rows, &rewrite.definition.fields()?).await
    }

    /// The rows that the first true one of `clauses` makes of each of `rows`, starting from NULLs.
    pub(super) async fn inserted_rows(
        &self,
        rows: Relation,
        clauses: &[Clause],
        rewrite: &Rewrite<'_>,
    ) -> Result<Resolved> {
        let fields = rewrite.definition.fields()?;
        let nulls = fields.iter().map(|field| NULL.cast(value_type(&field.data_type))).collect();
        let rows = numbered(rows, clauses).filter(Expr::call("isnotnull", [Expr::column(CLAUSE)]));
        self.apply(rows, nulls, clauses, &fields, rewrite.qualifier).await
    }

    /// `old` has each field's value before the assignments.
    async fn apply(
        &self,
        rows: Relation,
        old: Vec<Expr>,
        clauses: &[Clause],
        fields: &[Field],
        qualifier: &[String],
    ) -> Result<Resolved> {
        let mut items = old;
        items.push(Expr::column(CLAUSE));
        let mut placed: Vec<Placed> = Vec::new();
        for (clause, assignments) in
            clauses.iter().enumerate().filter_map(|(number, clause)| Some((number, clause.assignments.as_ref()?)))
        {
            for Assignment { column, value } in assignments {
                let (path, target) = self.locate(column, fields, qualifier)?;
                if placed.iter().any(|other| {
                    other.clause == clause && (other.path.starts_with(&path) || path.starts_with(&other.path))
                }) {
                    let message = format!("The column `{}` is assigned more than once.", column.join("."));
                    return Err(Error::analysis("DELTA_CONFLICT_SET_COLUMN", message));
                }
                placed.push(Placed { clause, path, target, value: items.len() });
                // Only rows of its clause evaluate a value, so that a condition can guard against errors.
                items.push(when(is_clause(clause), value.clone()));
            }
        }
        let rows = self.resolve(&rows.select(items)).await?;
        let given = values(&rows);
        let mut columns: Vec<(String, Typed)> =
            fields.iter().map(|field| field.name.clone()).zip(given.iter().cloned()).collect();
        for Placed { clause, path, target, value } in placed {
            let applies = self.spark.call("=", vec![given[fields.len()].clone(), Typed::long(clause as i64)])?;
            let value = self.store_by_name(&rows, value, &target).await?;
            let before = columns[path[0]].1.clone();
            let after = self.replace_field(before.clone(), &path[1..], value)?;
            columns[path[0]].1 = case_when(vec![(applies, after)], Some(before), &self.spark)?;
        }
        project(&rows, columns)
    }

    /// The positions that lead to an assigned column or field, and what it holds.
    fn locate(&self, name: &[String], fields: &[Field], qualifier: &[String]) -> Result<(Vec<usize>, Field)> {
        let is_qualifier = |length: &usize| {
            let ending = qualifier.len().checked_sub(*length).map(|start| &qualifier[start..]);
            ending.is_some_and(|ending| ending.iter().zip(name).all(|(left, right)| self.spark.same_name(left, right)))
        };
        let skipped =
            (0..name.len()).rev().filter(is_qualifier).find(|length| self.position(fields, &name[*length]).is_some());
        let (mut path, mut candidates, mut found) = (Vec::new(), fields.to_vec(), None);
        for part in &name[skipped.or((0..name.len()).rev().find(is_qualifier)).unwrap_or(0)..] {
            let position = self.position(&candidates, part).ok_or_else(|| unknown_column(part, &candidates))?;
            let field = candidates.swap_remove(position);
            candidates = match &field.data_type {
                DataType::Struct(members) => members.iter().cloned().map(Field::from).collect(),
                _ => Vec::new(),
            };
            path.push(position);
            found = Some(field);
        }
        Ok((path, found.ok_or_else(|| Error::internal("an assignment has no column"))?))
    }

    fn replace_field(&self, old: Typed, path: &[usize], value: Typed) -> Result<Typed> {
        let (Some((replaced, deeper)), DataType::Struct(members)) = (path.split_first(), &old.data_type) else {
            return Ok(value);
        };
        let mut arguments = Vec::new();
        for (position, member) in members.iter().enumerate() {
            let kept = field_at(old.clone(), position, &self.spark)?;
            let new = if position == *replaced { self.replace_field(kept, deeper, value.clone())? } else { kept };
            arguments.extend([Typed::string(&member.name), new]);
        }
        self.spark.call("named_struct", arguments)
    }
}
