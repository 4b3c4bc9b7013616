//! The course of every write to an Iceberg table.

use std::path::Path;
use std::sync::Arc;

use headrace_functions::types::sql_name;
use headrace_iceberg::{Attempt, IcebergTable, NewTable, Stamp, TableRef, Totals, Transaction};
use headrace_plan::command::IfExists;
use headrace_plan::job::Written;
use headrace_plan::{DataType, Error, Expr, Field, Relation, Result};
use headrace_resolver::{Resolved, resolve_expr};
use headrace_storage::Location;
use uuid::Uuid;

use crate::commands::Run;
use crate::commands::columns::{declared, project, values};
use crate::commands::planned::{Planned, Storage};
use crate::runner::{Outcome, QueryRunner};
use crate::session::SessionCatalog;

/// How often a write begins, if others keep creating the table or changing its columns or partitions.
const MOST_STARTS: usize = 4;
/// Under this name a statement's journal keeps the id of its write.
const WRITE_PIN: &str = "/iceberg-write";

pub struct IcebergWrite {
    pub table: TableRef,
    pub replaced: Replaced,
    /// What to create if there is no table. Without fields, it gets the rows' columns.
    pub new: Option<NewTable>,
    /// `Replace` writes to a table that exists.
    pub existing: IfExists,
    /// By default, the statement's own.
    pub stamp: Option<Stamp>,
}

/// What the new rows take the place of.
pub enum Replaced {
    Nothing,
    /// All rows.
    Rows,
    /// All rows, and the columns that the new rows lack or do not fit.
    RowsAndColumns,
    /// All rows and columns.
    Table,
    /// The partitions that get new rows: those by these columns or transforms, or without any the table's own.
    Partitions(Vec<String>),
    /// The rows that have a new row's values in these columns.
    Keys(Vec<String>),
    Where(Expr),
}

impl SessionCatalog {
    pub async fn write_iceberg(
        &self,
        rows: &Relation,
        write: &IcebergWrite,
        runner: &dyn QueryRunner,
    ) -> Result<Outcome> {
        let run = Run::new(self, runner, false);
        Box::pin(run.write_iceberg(Some(&run.resolve(rows).await?), write)).await
    }
}

fn written(table: &TableRef, Totals { rows, files, bytes }: Totals) -> Outcome {
    Outcome::Written(Written { target: table.name.to_string(), rows, files, bytes })
}

impl Run<'_> {
    pub(super) async fn write_iceberg(&self, rows: Option<&Resolved>, write: &IcebergWrite) -> Result<Outcome> {
        let given = write.new.as_ref().map(|new| new.fields.clone()).unwrap_or_default();
        let fields = rows.map_or(given, |rows| declared(&rows.fields));
        self.check_distinct(&fields)?;
        let stamp = match &write.stamp {
            Some(stamp) => stamp.clone(),
            None => Stamp { id: self.write_id().await?, ..Stamp::default() },
        };
        for _ in 0..MOST_STARTS {
            let stored = write.table.load().await?;
            if let Some(totals) = stored.as_ref().and_then(|table| table.written_by(&stamp.id)) {
                return Ok(written(&write.table, totals));
            }
            let table = match (stored, &write.new, write.existing) {
                (Some(_), _, IfExists::Fail) => {
                    let message = format!("The table {} already exists.", write.table.name);
                    return Err(Error::analysis("TABLE_OR_VIEW_ALREADY_EXISTS", message));
                }
                (Some(_), _, IfExists::Skip) => return Ok(Outcome::Skipped { target: write.table.name.to_string() }),
                (Some(table), _, IfExists::Replace) => self.fitted(table, &fields, write)?,
                (None, None, _) => return Err(write.table.not_found()),
                (None, Some(_), _) if self.is_dry => return Ok(Outcome::Done),
                (None, Some(new), _) => {
                    match write.table.stage(&NewTable { fields: fields.clone(), ..new.clone() }).await? {
                        Some(table) => table,
                        None => continue,
                    }
                }
            };
            table.check_writable()?;
            let planned = match rows {
                Some(rows) => Some(self.plan_iceberg(&self.fit_by_name(rows, &table.fields).await?, &table).await?),
                None => None,
            };
            if let Some(planned) = planned.as_ref().filter(|_| self.is_dry) {
                return Ok(self.explain_write(planned, &table.location()?));
            }
            let mut transaction = Transaction::begin(table, stamp.clone())?;
            let totals = self.commit_iceberg(&mut transaction, planned.as_ref(), &write.replaced).await;
            transaction.end().await;
            if let Some(totals) = totals? {
                return Ok(written(&write.table, totals));
            }
        }
        Err(Error::failed(format!("Other writers keep creating or redefining {}. Run the job again.", write.table)))
    }

    /// The same when another scheduler runs the statement again, so that only one of the two commits.
    async fn write_id(&self) -> Result<String> {
        let (high, low) = Uuid::new_v4().as_u64_pair();
        let mut id = high ^ low;
        if let Some(journal) = self.catalog.journal.as_ref().filter(|journal| journal.is_durable() && !self.is_dry) {
            let name = Location::local(Path::new(WRITE_PIN))?;
            id = journal.pinned(&name).unwrap_or(id);
            journal.pin(&name, id).await?;
        }
        Ok(format!("{id:016x}"))
    }

    /// `None` if the write must begin again.
    async fn commit_iceberg(
        &self,
        transaction: &mut Transaction,
        planned: Option<&Planned>,
        replaced: &Replaced,
    ) -> Result<Option<Totals>> {
        let new = match planned {
            Some(planned) => self.run_write(planned, transaction.destination()).await?,
            None => Vec::new(),
        };
        let is_durable = self.catalog.journal.as_ref().is_some_and(|journal| journal.is_durable());
        loop {
            let (removed, copied) = self.replace_rows(transaction, replaced, &new).await?;
            // A successor would take an ending for a commit, where it must look for the write's id.
            self.note(None, (!is_durable).then_some(&Outcome::Done)).await?;
            match transaction.commit(&new, &copied, &removed).await? {
                Attempt::Committed(totals) => return Ok(Some(totals)),
                Attempt::Redefined => return Ok(None),
                Attempt::Behind => {}
            }
        }
    }

    /// The table that rows of `fields` go to, which may have new columns.
    fn fitted(&self, table: IcebergTable, fields: &[Field], write: &IcebergWrite) -> Result<IcebergTable> {
        let kept = |field: &Field, must_equal: bool| {
            self.position(&table.fields, &field.name).filter(|position| match &table.fields[*position] {
                own if must_equal => own == field,
                own => self.keeps_values(&field.data_type, &own.data_type),
            })
        };
        let columns =
            |must_equal| fields.iter().map(|field| (field.clone(), kept(field, must_equal))).collect::<Vec<_>>();
        let (all, name) = (columns(false), &table.at.name);
        let unfit = all.iter().find(|(_, kept)| kept.is_none()).map(|(field, _)| field);
        let missing = table.fields.iter().find(|own| self.position(fields, &own.name).is_none());
        match (&write.replaced, unfit, missing) {
            (Replaced::Table, ..) => {
                write.new.as_ref().map_or(Ok(()), |new| table.check_replaceable_by(new))?;
                let all = columns(true);
                table.with_columns(&all)
            }
            (Replaced::RowsAndColumns, Some(_), _) | (Replaced::RowsAndColumns, _, Some(_)) => table.with_columns(&all),
            (_, Some(Field { name: column, data_type, .. }), _) => Err(match self.position(&table.fields, column) {
                Some(own) => Error::invalid(format!(
                    "{name} has `{column}` as {}, and the result as {}. Cast it.",
                    sql_name(&table.fields[own].data_type),
                    sql_name(data_type)
                )),
                None => Error::analysis(
                    "INCOMPATIBLE_DATA_FOR_TABLE.EXTRA_COLUMNS",
                    format!("{name} has no column `{column}`."),
                )
                .suggesting(column, table.fields.iter().map(|own| &own.name)),
            }),
            (replaced, None, Some(own)) if !own.nullable || matches!(replaced, Replaced::Keys(_)) => {
                Err(Error::analysis(
                    "INCOMPATIBLE_DATA_FOR_TABLE.CANNOT_FIND_DATA",
                    format!("The result has no column `{}` for {name}.", own.name),
                ))
            }
            _ => Ok(table),
        }
    }

    /// Whether storing a value as `to` cuts off nothing, unless it fails.
    fn keeps_values(&self, from: &DataType, to: &DataType) -> bool {
        self.widens(from, to)
            || (from.is_integral() && to.is_numeric())
            || (matches!(from, DataType::Decimal(..)) && *to == DataType::Double)
            || ((from.is_timestamp() || *from == DataType::Date) && to.is_timestamp())
    }

    /// `rows` has the table's columns.
    pub(super) async fn plan_iceberg(&self, rows: &Resolved, table: &IcebergTable) -> Result<Planned> {
        let mut columns: Vec<_> = rows.fields.iter().map(|field| field.name.clone()).zip(values(rows)).collect();
        let mut partition_columns = Vec::new();
        for key in table.partition_keys(&[])? {
            let name = format!("__headrace_partition{}", partition_columns.len());
            columns
                .push((name.clone(), resolve_expr(&table.partition_value(key)?, rows, &self.spark_context()).await?));
            partition_columns.push(name);
        }
        let storage = Storage { checks: table.checks(), ..Storage::plain(table.file_format(), &partition_columns) };
        let mut planned = self.plan_write(&project(rows, columns)?, storage).await?;
        table.complete(Arc::make_mut(&mut planned.layout));
        Ok(planned)
    }
}
