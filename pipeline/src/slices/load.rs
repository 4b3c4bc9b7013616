//! Loading one Delta table, so that its slice holds exactly its source's rows.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use headrace_catalog::Outcome;
use headrace_flow::Inspector;
use headrace_flow::item::Item;
use headrace_plan::command::{SaveMode, TableChange, WriteTarget};
use headrace_plan::relation::TableName;
use headrace_plan::shorthand::{Steps, unary};
use headrace_plan::{Command, DataType, Dialect, Error, Expr, Field, Relation, Result, Statement};
use serde::{Deserialize, Serialize};

use super::dating::Slice;
use super::landing::{Landed, Read};
use crate::driver::{Driver, except_all, field, rows_written, write_of};
use crate::runner::counted;
use crate::sniff::{replaced, union};

#[derive(Debug, Serialize, Deserialize)]
pub struct Load {
    pub(super) sources: Vec<Origin>,
    /// What the load replaces. `None` is the whole table.
    pub(super) slice: Option<Slice>,
    pub(super) table: Destination,
    pub(super) warning: Thresholds,
    pub(super) exception: Thresholds,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Origin {
    Files(Box<Read>),
    Table(Vec<String>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Destination {
    /// A database and a table, or `delta` and a path.
    pub name: Vec<String>,
    /// The database that must exist first.
    pub database: Option<String>,
    pub ddl: Option<String>,
    pub partition_by: Vec<String>,
    pub properties: BTreeMap<String, String>,
    pub constraints: BTreeMap<String, String>,
    pub vacuum_hours: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Thresholds {
    min_rows: Option<u64>,
    max_rows: Option<u64>,
    invalid_rows: Option<u64>,
    invalid_ratio: Option<f64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Loaded {
    /// `None` if there was nothing to read.
    pub rows: Option<u64>,
    pub warnings: Vec<String>,
}

impl Thresholds {
    pub fn read(item: Item<'_>) -> Result<Self> {
        let keys = item.fields(&["min_rows", "max_rows", "invalid_rows", "invalid_ratio"])?;
        let ratio = |item: &Item<'_>| {
            let ratio = item.text()?.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
            ratio.ok_or_else(|| item.invalid("`invalid_ratio` must be a number from 0 to 1."))
        };
        Ok(Self {
            min_rows: keys.optional("min_rows", Item::number)?,
            max_rows: keys.optional("max_rows", Item::number)?,
            invalid_rows: keys.optional("invalid_rows", Item::number)?,
            invalid_ratio: keys.optional("invalid_ratio", ratio)?,
        })
    }

    fn breaches(&self, rows: u64, invalid: u64) -> Vec<String> {
        let ratio = invalid as f64 / rows.max(1) as f64;
        let found = [
            self.min_rows
                .filter(|least| rows < *least)
                .map(|bound| format!("{rows} rows are below `min_rows`, {bound}")),
            self.max_rows.filter(|most| rows > *most).map(|bound| format!("{rows} rows are above `max_rows`, {bound}")),
            self.invalid_rows
                .filter(|most| invalid > *most)
                .map(|bound| format!("{invalid} invalid rows are above `invalid_rows`, {bound}")),
            self.invalid_ratio
                .filter(|most| ratio > *most)
                .map(|bound| format!("{invalid} invalid rows of {rows} are above `invalid_ratio`, {bound}")),
        ];
        found.into_iter().flatten().collect()
    }
}

impl Driver<'_> {
    pub async fn load(&self, load: &Load) -> Result<Loaded> {
        let Load { sources, slice, table, warning, exception } = load;
        let has_thresholds = [warning, exception].iter().any(|thresholds| **thresholds != Thresholds::default());
        let condition = slice.as_ref().and_then(Slice::condition);
        let (mut parts, mut counts) = (Vec::new(), (0, 0));
        let mut absent = None;
        for source in sources {
            let landed = match source {
                Origin::Files(read) => self.land(read, has_thresholds).await?,
                Origin::Table(name) => {
                    let wanted =
                        condition.as_deref().map(|text| headrace_sql::parse_expr(text, Dialect::Spark)).transpose()?;
                    Some(Landed {
                        rows: wanted.into_iter().fold(Relation::table(TableName(name.clone())), Relation::filter),
                        corrupt: None,
                    })
                }
            };
            let Some(Landed { rows, corrupt }) = landed else {
                if let Origin::Files(read) = source {
                    absent = Some(read.glob.as_str());
                }
                continue;
            };
            if has_thresholds {
                let (total, invalid) =
                    self.count_corrupt(&rows, corrupt.as_ref().map(|(column, _)| column.as_str())).await?;
                counts = (counts.0 + total, counts.1 + invalid);
            }
            parts.push(match corrupt {
                Some((column, true)) => rows.without([column]),
                _ => rows,
            });
        }
        let breaches = exception.breaches(counts.0, counts.1);
        if !sources.is_empty() && !breaches.is_empty() {
            return Err(Error::failed(format!("Nothing is loaded, since {}.", breaches.join(", and "))));
        }
        let warnings = if sources.is_empty() { Vec::new() } else { warning.breaches(counts.0, counts.1) };
        let rows = if parts.is_empty() { None } else { Some(union(parts)?) };
        let stored = self.prepare_table(table, rows.as_ref(), slice.as_ref()).await?;
        let Some(rows) = rows else { return Ok(Loaded { rows: None, warnings }) };

        let name = TableName(table.name.clone());
        let rows = replaced(rows.clone(), fitted(&self.columns(&rows).await?, &stored));
        if let Some(glob) = absent.filter(|_| !stored.is_empty()) {
            let lost = self.count_lost(&name, condition.as_deref(), &stored, &rows).await?;
            if lost > 0 {
                return Err(Error::failed(format!(
                    "Nothing is loaded, since `{glob}` has no files or no trigger, and the other sources lack {} of \
                     this slice. Restore the files, or delete the slice's rows from the table first.",
                    counted(lost, "stored row")
                )));
            }
        }
        let mut write = write_of(rows, WriteTarget::Table(name.clone()), Some("delta"), SaveMode::Overwrite);
        write.partition_by.clone_from(&table.partition_by);
        write.options.take("overwriteSchema");
        write.options.set("mergeSchema", "true");
        if let Some(condition) = condition {
            write.options.set("replaceWhere", condition);
        }
        let rows = rows_written(&self.command(Command::Write(write)).await?);
        if let Some(hours) = table.vacuum_hours {
            self.command(Command::Vacuum { table: name, retain_hours: Some(hours), dry_run: false }).await?;
        }
        Ok(Loaded { rows: Some(rows), warnings })
    }

    /// How many rows of the table's slice are not among `rows`. A stored row does not tell which source gave it.
    async fn count_lost(
        &self,
        name: &TableName,
        slice: Option<&str>,
        stored: &[Field],
        rows: &Relation,
    ) -> Result<u64> {
        let wanted = slice.map(|text| headrace_sql::parse_expr(text, Dialect::Spark)).transpose()?;
        let held = wanted.into_iter().fold(Relation::table(name.clone()), Relation::filter);
        let fields = self.columns(rows).await?;
        let shared = stored.iter().filter(|own| !own.data_type.is_nested() && field(&fields, &own.name).is_some());
        let columns: Vec<Expr> = shared.map(|own| Expr::column(&own.name)).chain([Expr::int(1)]).collect();
        let lost = except_all(held.select(columns.clone()), rows.clone().select(columns));
        Ok(self.count(lost, Vec::new()).await?[0])
    }

    /// All rows, and those that are malformed.
    async fn count_corrupt(&self, rows: &Relation, corrupt: Option<&str>) -> Result<(u64, u64)> {
        let Some(corrupt) = corrupt else { return Ok((self.count(rows.clone(), Vec::new()).await?[0], 0)) };
        // Only the columns that a query uses are parsed, and so can be malformed.
        let fields = self.columns(rows).await?;
        let columns = std::iter::once(corrupt).chain(fields.iter().map(|field| field.name.as_str()));
        let counts =
            self.count(rows.clone(), columns.map(|column| unary("isnotnull", Expr::column(column))).collect()).await?;
        Ok((counts[0], counts[1]))
    }

    /// Gives the table its definition, and returns its columns, which are none if the load is to make it.
    async fn prepare_table(
        &self,
        table: &Destination,
        rows: Option<&Relation>,
        slice: Option<&Slice>,
    ) -> Result<Vec<Field>> {
        let name = TableName(table.name.clone());
        let stored = Relation::table(name.clone());
        if self.existing(&stored).await?.is_none() {
            if let Some(database) = table.database.as_ref().filter(|_| rows.is_some() || table.ddl.is_some()) {
                self.create_database(database).await?;
            }
            match (&table.ddl, rows) {
                (Some(ddl), _) => self.run_ddl(ddl).await?,
                (None, Some(rows)) if !table.properties.is_empty() || !table.constraints.is_empty() => {
                    let mut write = write_of(
                        rows.clone().limit(0),
                        WriteTarget::Table(name.clone()),
                        Some("delta"),
                        SaveMode::Append,
                    );
                    write.partition_by.clone_from(&table.partition_by);
                    self.command(Command::Write(write)).await?;
                }
                _ => return Ok(Vec::new()),
            }
        }
        let fields = self.columns(&stored).await?;
        let current = self.properties(&name).await?;
        let mut changes = Vec::new();
        if let Some(slice) = slice.filter(|slice| field(&fields, &slice.column).is_none()) {
            changes.push(TableChange::AddColumns(vec![Field::nullable(&slice.column, DataType::TimestampNtz)]));
        }
        let new: Vec<_> = table
            .properties
            .clone()
            .into_iter()
            .filter(|(key, value)| current.get(&key.to_lowercase()) != Some(value))
            .collect();
        changes.extend((!new.is_empty()).then_some(TableChange::SetProperties(new)));
        for (name, condition) in table.constraints.clone() {
            let old = current.get(&format!("delta.constraints.{}", name.to_lowercase()));
            if old != Some(&condition) {
                changes.extend(old.map(|_| TableChange::DropConstraint { name: name.clone(), if_exists: true }));
                changes.push(TableChange::AddConstraint { name, condition });
            }
        }
        for change in changes {
            self.command(Command::AlterTable { name: name.clone(), change }).await?;
        }
        Ok(fields)
    }

    async fn run_ddl(&self, ddl: &str) -> Result<()> {
        for statement in headrace_sql::parse_script(ddl, Dialect::Spark)? {
            let Statement::Command(command) = statement else {
                return Err(Error::invalid("A table's `sql` may hold only statements that define it."));
            };
            self.command(*command).await?;
        }
        Ok(())
    }

    /// By name in lower case.
    async fn properties(&self, name: &TableName) -> Result<BTreeMap<String, String>> {
        let Outcome::Rows { batches, .. } =
            self.command(Command::ShowProperties { name: name.clone(), key: None }).await?
        else {
            return Ok(BTreeMap::new());
        };
        let pairs = batches
            .iter()
            .flat_map(|batch| batch.column(0).as_string_view().iter().zip(batch.column(1).as_string_view()));
        Ok(pairs.filter_map(|(key, value)| Some((key?.to_lowercase(), value?.to_owned()))).collect())
    }
}

/// Casts to the table's types, since what is inferred differs from slice to slice. None may drop a fraction,
/// or an instant's time of day. The slice date has no zone, so a table may keep it as a date.
fn fitted(fields: &[Field], stored: &[Field]) -> Vec<(String, Expr)> {
    let cast = |own: &Field| {
        let to = &field(stored, &own.name)?.data_type;
        let would_cut = to.is_integral() && own.data_type.is_numeric() && !own.data_type.is_integral()
            || *to == DataType::Date && own.data_type == DataType::Timestamp;
        (*to != own.data_type && !to.is_nested() && !would_cut)
            .then(|| (own.name.clone(), Expr::column(&own.name).cast(to.clone())))
    };
    fields.iter().filter_map(cast).collect()
}
