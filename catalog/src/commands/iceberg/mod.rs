//! Spark's statements on Iceberg tables. Each that writes becomes an [`IcebergWrite`].

mod replace;
mod write;

use headrace_iceberg::NewTable;
use headrace_plan::command::{CreateTable, IfExists, Insert, SaveMode, TableFormat, Write, WriteTarget};
use headrace_plan::relation::{Options, TableName};
use headrace_plan::shorthand::{NULL, all, binary};
use headrace_plan::{Command, Error, Expr, Field, Result};

pub use self::write::{IcebergWrite, Replaced};
use super::Run;
use crate::iceberg::{CATALOG_OPTION, iceberg_name, is_iceberg_format};
use crate::runner::Outcome;

/// Any other option of a write is refused. These last few only tune it.
const WRITE_OPTIONS: [&str; 7] = [
    "overwrite-mode",
    "partitionoverwritemode",
    "check-nullability",
    "check-ordering",
    "distribution-mode",
    "fanout-enabled",
    "target-file-size-bytes",
];

impl Run<'_> {
    /// Whether `command` is one that works on Iceberg tables, and is for one.
    pub(super) async fn is_for_iceberg(&self, command: &Command) -> bool {
        match command {
            Command::Write(Write { format: Some(format), .. })
            | Command::CreateTable(CreateTable { format: TableFormat::Using(format), .. })
                if is_iceberg_format(format) =>
            {
                true
            }
            Command::Write(Write { target: WriteTarget::Table(name), .. })
            | Command::CreateTable(CreateTable { name, .. })
            | Command::Insert(Insert { table: name, .. })
            | Command::DropTable { name, .. } => self.catalog.is_iceberg(name).await,
            _ => false,
        }
    }

    pub(super) async fn iceberg_command(&self, command: Command) -> Result<Outcome> {
        match command {
            Command::Write(write) => self.save_iceberg(write).await,
            Command::CreateTable(create) => self.create_iceberg(create).await,
            Command::Insert(insert) => self.insert_iceberg(insert).await,
            Command::DropTable { name, if_exists } => self.drop_iceberg(&name, if_exists).await,
            _ => Err(headrace_metastore::only_some_statements()),
        }
    }

    async fn save_iceberg(&self, write: Write) -> Result<Outcome> {
        let Write { query, target, format, mode, partition_by, options } = write;
        let (name, replaces_table) = match target {
            WriteTarget::Table(name) => (name, true),
            WriteTarget::Path(path) => (iceberg_name(&path)?, false),
        };
        check_format(format.as_deref(), &name)?;
        check_options(&options)?;
        // As in Spark, the session's setting does not count here.
        let is_dynamic = |option: &str| match options.get(option).map(str::to_lowercase).as_deref() {
            None | Some("static") => Ok(false),
            Some("dynamic") => Ok(true),
            Some(other) => Err(Error::invalid(format!("`{option}` is `static` or `dynamic`, not `{other}`."))),
        };
        let keeps_partitions = is_dynamic("overwrite-mode")?;
        let seems_dynamic = is_dynamic("partitionOverwriteMode")? || keeps_partitions;
        let replaced = match mode {
            SaveMode::Overwrite if keeps_partitions && !replaces_table => Replaced::Partitions(Vec::new()),
            SaveMode::Overwrite if seems_dynamic => {
                return Err(Error::unsupported(format!(
                    "Spark would replace all of {name}, though an option asks for a dynamic overwrite. \
                     Use `overwritePartitions`, INSERT OVERWRITE, or `save` with the option `overwrite-mode`."
                )));
            }
            SaveMode::Overwrite if replaces_table => Replaced::Table,
            SaveMode::Overwrite => Replaced::Rows,
            _ => Replaced::Nothing,
        };
        let existing = match mode {
            SaveMode::Error => IfExists::Fail,
            SaveMode::Ignore => IfExists::Skip,
            SaveMode::Append | SaveMode::Overwrite => IfExists::Replace,
        };
        let table = self.catalog.iceberg_table(&name, &options).await?;
        let new = Some(NewTable { partition_by, ..NewTable::default() });
        let write = IcebergWrite { table, replaced, new, existing, stamp: None };
        self.write_iceberg(Some(&self.resolve(&query).await?), &write).await
    }

    async fn create_iceberg(&self, create: CreateTable) -> Result<Outcome> {
        let CreateTable {
            name,
            columns,
            partition_by,
            format,
            options,
            location,
            comment,
            properties,
            query,
            existing,
        } = create;
        match &format {
            TableFormat::Default => {}
            TableFormat::Using(format) | TableFormat::StoredAs(format) => check_format(Some(format), &name)?,
        }
        check_options(&options)?;
        let rows = match &query {
            Some(_) if !columns.is_empty() => {
                return Err(Error::invalid("CREATE TABLE ... AS SELECT takes its columns from the query."));
            }
            Some(query) => Some(self.resolve(query).await?),
            None if columns.is_empty() => {
                return Err(Error::invalid(format!("The table {name} needs columns or a query.")));
            }
            None => None,
        };
        let new = NewTable {
            fields: columns,
            partition_by,
            location: location.map(|path| self.catalog.locate(&path)).transpose()?,
            properties: properties.into_iter().chain(comment.map(|text| ("comment".to_owned(), text))).collect(),
        };
        let table = self.catalog.iceberg_table(&name, &options).await?;
        let write = IcebergWrite { table, replaced: Replaced::Table, new: Some(new), existing, stamp: None };
        let outcome = self.write_iceberg(rows.as_ref(), &write).await?;
        Ok(if rows.is_none() || matches!(outcome, Outcome::Skipped { .. }) { Outcome::Done } else { outcome })
    }

    async fn insert_iceberg(&self, insert: Insert) -> Result<Outcome> {
        let table = self.catalog.iceberg_table(&insert.table, &Options::default()).await?.open().await?;
        let partition_columns = table.partition_columns();
        let is_partition = |field: &&Field| partition_columns.contains(&field.name);
        let partition_fields: Vec<Field> = table.fields.iter().filter(is_partition).cloned().collect();
        let fixed = self.select(&insert.partition, &partition_fields)?;
        let rows = self.resolve(&insert.query).await?;
        let rows = self.name_columns(rows, &insert, &table.fields, &fixed, &partition_fields)?;
        let rows = self.fit_inserted(&rows, &insert, &table.fields).await?;
        let is_fixed = |(position, text): &(usize, Option<String>)| {
            let Field { name, data_type, .. } = &partition_fields[*position];
            binary(Expr::column(name), "<=>", text.as_ref().map_or(NULL, Expr::string).cast(data_type.clone()))
        };
        let replaced = match insert.replace_where {
            Some(condition) => Replaced::Where(condition),
            None if !insert.overwrite => Replaced::Nothing,
            None if self.overwrites_dynamically(&Options::default())? => Replaced::Partitions(Vec::new()),
            None if fixed.0.is_empty() => Replaced::Rows,
            None => Replaced::Where(all(fixed.0.iter().map(is_fixed))),
        };
        let write = IcebergWrite { table: table.at, replaced, new: None, existing: IfExists::Replace, stamp: None };
        self.write_iceberg(Some(&rows), &write).await
    }

    async fn drop_iceberg(&self, name: &TableName, if_exists: bool) -> Result<Outcome> {
        let table = self.catalog.iceberg_table(name, &Options::default()).await?;
        if table.exists().await? {
            table.drop_table().await?;
        } else if !if_exists {
            return Err(table.not_found());
        }
        Ok(Outcome::Done)
    }
}

/// A Flow's output names Parquet unless it is told otherwise, and that is what the table's files are.
fn check_format(format: Option<&str>, name: &TableName) -> Result<()> {
    match format.filter(|format| !is_iceberg_format(format) && !format.eq_ignore_ascii_case("parquet")) {
        Some(other) => {
            Err(Error::invalid(format!("{name} is the name of an Iceberg table, and not of a {other} one.")))
        }
        None => Ok(()),
    }
}

fn check_options(options: &Options) -> Result<()> {
    match options.iter().find(|(name, _)| !WRITE_OPTIONS.contains(name) && !name.starts_with(CATALOG_OPTION)) {
        Some((name, _)) => Err(Error::unsupported(format!("Headrace does not support the Iceberg option `{name}`."))),
        None => Ok(()),
    }
}
