//! A result goes into a table, in one transaction.
//!
//! Rows are copied straight into the table where they can be. They pass through a temporary one if the mode compares
//! them with the old rows, or if the server has to convert them. A table is replaced by filling a new one and then
//! swapping the two, so readers wait only for the swap, and the result may come from the table itself.

mod attempt;
mod columns;
mod encode;
mod marks;

use std::pin::pin;

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{SinkExt, TryStreamExt};
use headrace_plan::{DataType, Error, Field, Result};
use itertools::Itertools;
use postgres_protocol::escape::escape_literal;
use serde::{Deserialize, Serialize};

pub use self::attempt::Attempt;
use self::columns::{Column, Columns};
use self::encode::{Wire, encode};
pub use self::marks::read_marks;
use crate::connection::Connection;
use crate::name::{TableName, position, quoted};
use crate::session::{Session, fault};
use crate::{COPY_HEADER, COPY_TRAILER};

const STAGE: &str = "pg_temp.headrace_stage";
/// The server holds each message whole, and takes none above 1 GiB.
const MESSAGE_BYTES: usize = 1 << 20;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// What becomes of a table that exists.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    Fail,
    Skip,
    Append,
    /// `cascades` also drops what depends on it.
    Recreate {
        cascades: bool,
    },
    /// `cascades` also empties the tables that refer to it.
    Truncate {
        cascades: bool,
    },
    /// The keys must be unique in the result. NULL matches NULL.
    Upsert {
        keys: Vec<String>,
    },
    /// Its rows go from `lookback` days before the result's least `column` on.
    ByTime {
        column: String,
        lookback: u32,
    },
}

#[derive(Debug, Clone)]
pub struct Load {
    pub connection: Connection,
    pub table: TableName,
    pub mode: Mode,
    /// In which instants and wall clocks are converted.
    pub zone: String,
    pub may_create: bool,
    pub may_create_schema: bool,
    /// A new table has these types in place of the result's.
    pub column_types: Vec<(String, DataType)>,
    /// SQL that ends `CREATE TABLE`.
    pub table_options: String,
    pub comment: Option<String>,
    /// A project's node and its marks, to be committed with the rows.
    pub marks: Option<(String, String)>,
}

impl Load {
    pub fn new(connection: Connection, table: TableName, mode: Mode, zone: &str) -> Self {
        Self {
            connection,
            table,
            mode,
            zone: zone.to_owned(),
            may_create: true,
            may_create_schema: false,
            column_types: Vec::new(),
            table_options: String::new(),
            comment: None,
            marks: None,
        }
    }

    /// How many rows an earlier attempt at this load has committed. Otherwise it never will.
    pub async fn settle(&self, earlier: &Attempt) -> Result<Option<u64>> {
        let session = Session::open(&self.connection).await?;
        earlier.settle(&session, &self.table.quoted()?).await
    }
}

/// Dropping it undoes all that it has done.
pub struct Transaction<'a> {
    load: &'a Load,
    session: Session,
    attempt: Attempt,
    /// With its schema.
    table: TableName,
    existing: Option<Existing>,
}

#[derive(Clone, Copy)]
struct Existing {
    is_partitioned: bool,
    /// `COPY` does to it what `INSERT` would.
    takes_copy: bool,
}

/// Keeps our other writers of `name` waiting until the transaction ends. It works for what does not exist yet.
async fn lock(session: &Session, name: &str) -> Result<()> {
    session.rows("SELECT pg_advisory_xact_lock(hashtext('headrace'), hashtext($1))", &[&name]).await.map(drop)
}

impl<'a> Transaction<'a> {
    pub async fn begin(load: &'a Load) -> Result<Self> {
        load.table.quoted()?;
        let session = Session::open(&load.connection).await?;
        session.begin("ISOLATION LEVEL READ COMMITTED READ WRITE", &load.zone).await?;
        let attempt = Attempt::of(&session).await?;
        Ok(Self { load, session, attempt, table: load.table.clone(), existing: None })
    }

    pub fn attempt(&self) -> &Attempt {
        &self.attempt
    }

    /// Finds the table, and returns false if the mode leaves it alone.
    pub async fn claim(&mut self) -> Result<bool> {
        if self.table.schema.is_none() {
            let sql = "SELECT coalesce((SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace \
                       WHERE pg_class.oid = to_regclass($1)), current_schema())::text";
            self.table.schema = self.session.row(sql, &[&self.table.quoted()?]).await?.get(0);
        }
        self.existing = self.find().await?;
        if self.existing.is_none() || self.load.mode != Mode::Append {
            lock(&self.session, &self.table.quoted()?).await?;
            self.existing = self.find().await?;
        }
        match (self.existing, &self.load.mode) {
            (Some(_), Mode::Fail) => Err(Error::analysis(
                "TABLE_OR_VIEW_ALREADY_EXISTS",
                format!(
                    "The table {} already exists. Use the mode `overwrite` to replace it, or `append`.",
                    self.table
                ),
            )),
            (None, _) if !self.load.may_create => {
                Err(Error::invalid(format!("`{}` does not exist, and `create_table` is false.", self.table)))
            }
            (existing, mode) => Ok(existing.is_none() || *mode != Mode::Skip),
        }
    }

    async fn find(&self) -> Result<Option<Existing>> {
        let sql = "SELECT relkind = 'p', relkind IN ('r', 'p') AND NOT relhasrules AND NOT relrowsecurity \
                   FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = $2";
        let row = self.session.rows(sql, &[&self.table.schema, &self.table.table]).await?.pop();
        Ok(row.map(|row| Existing { is_partitioned: row.get(0), takes_copy: row.get(1) }))
    }

    /// Does all but commit, and returns the number of rows. `reads_tables` says that they may come from this one.
    pub async fn write(&mut self, fields: &[Field], batches: Batches, reads_tables: bool) -> Result<u64> {
        let wires: Vec<Wire> = fields.iter().map(|field| Wire::of(&field.name, &field.data_type)).try_collect()?;
        let (table, mode) = (self.table.quoted()?, &self.load.mode);
        let cascade = |cascades: &bool| if *cascades { "CASCADE" } else { "RESTRICT" };
        let is_replaced = self.existing.is_some() && matches!(mode, Mode::Recreate { .. });
        let kept = self.existing.filter(|_| !is_replaced);
        let filled = match is_replaced {
            true => TableName { table: format!("headrace_{}", uuid::Uuid::new_v4().simple()), ..self.table.clone() }
                .quoted()?,
            false => table.clone(),
        };
        if kept.is_none() {
            self.create(&filled, fields, &wires).await?;
        }
        let columns = Columns::of(&self.session, &filled, fields, &wires).await?;
        let (keys, time) = match mode {
            Mode::Upsert { keys } => (keys.iter().map(|key| columns.find(key)).try_collect()?, None),
            Mode::ByTime { column, lookback } => (Vec::new(), Some((columns.find(column)?, lookback))),
            _ => (Vec::new(), None),
        };
        let truncation = match (mode, kept) {
            (Mode::Truncate { cascades }, Some(Existing { is_partitioned, .. })) => {
                format!("TRUNCATE {}{table} {}", if is_partitioned { "" } else { "ONLY " }, cascade(cascades))
            }
            _ => String::new(),
        };
        // A reader of the table would wait for ever behind the lock that `TRUNCATE` takes.
        let needs_rows_first = !keys.is_empty() || time.is_some() || reads_tables && !truncation.is_empty();
        let rows = if columns.are_direct() && kept.is_none_or(|kept| kept.takes_copy && !needs_rows_first) {
            self.session.run(&truncation).await?;
            // Frozen rows spare the server a pass over them later.
            let freezes = kept.is_none() && self.load.table_options.is_empty();
            self.copy(&format!("{filled} ({})", columns.names()), freezes, fields, batches).await?
        } else {
            let declared =
                wires.iter().enumerate().map(|(number, wire)| format!("c{number} {}", wire.declaration)).join(", ");
            self.session.run(&format!("CREATE TEMPORARY TABLE {STAGE} ({declared}) ON COMMIT DROP")).await?;
            let rows = self.copy(STAGE, false, fields, batches).await?;
            self.session.run(&truncation).await?;
            if let Some((column, lookback)) = time {
                self.delete_from(&filled, column, *lookback).await?;
            }
            let unmatched = if keys.is_empty() { String::new() } else { self.update(&filled, &columns, &keys).await? };
            let (names, values) = (columns.names(), columns.list(|column| Some(column.staged.clone())));
            let insert =
                format!("INSERT INTO {filled} ({names}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {STAGE} AS new");
            self.session.run(&format!("{insert} {unmatched}")).await.map(|()| rows)?
        };
        if let (Mode::Recreate { cascades }, true) = (mode, is_replaced) {
            let name = quoted(&self.table.table)?;
            self.session
                .run(&format!("DROP TABLE {table} {}; ALTER TABLE {filled} RENAME TO {name}", cascade(cascades)))
                .await?;
        }
        if let Some((node, text)) = &self.load.marks {
            marks::write_marks(&self.session, &self.table, node, text).await?;
        }
        self.attempt.rows = Some(rows);
        Ok(rows)
    }

    async fn create(&self, table: &str, fields: &[Field], wires: &[Wire]) -> Result<()> {
        let Load { may_create_schema, column_types, table_options, comment, .. } = self.load;
        if let Some(schema) = self.table.schema.as_ref().filter(|_| *may_create_schema) {
            // `IF NOT EXISTS` alone demands the right to create one, and fails in a race.
            if self.session.rows("SELECT FROM pg_namespace WHERE nspname = $1", &[schema]).await?.is_empty() {
                lock(&self.session, schema).await?;
                if self.session.rows("SELECT FROM pg_namespace WHERE nspname = $1", &[schema]).await?.is_empty() {
                    self.session.run(&format!("CREATE SCHEMA {}", quoted(schema)?)).await?;
                }
            }
        }
        let mut types: Vec<String> = wires.iter().map(|wire| wire.declaration.clone()).collect();
        for (name, data_type) in column_types {
            let place = position(fields.iter().map(|field| field.name.as_str()), name).ok_or_else(|| {
                Error::invalid(format!("`createTableColumnTypes` names `{name}`, which is not in the result."))
            })?;
            types[place] = Wire::of(name, data_type)?.declaration;
        }
        let column = |(field, declaration): (&Field, String)| {
            Ok(format!("{} {declaration}{}", quoted(&field.name)?, if field.nullable { "" } else { " NOT NULL" }))
        };
        let columns = fields.iter().zip(types).map(column).collect::<Result<Vec<_>>>()?.join(", ");
        self.session.rows(&format!("CREATE TABLE {table} ({columns}) {table_options}"), &[]).await?;
        match comment {
            Some(comment) => {
                self.session.run(&format!("COMMENT ON TABLE {table} IS {}", escape_literal(comment))).await
            }
            None => Ok(()),
        }
    }

    /// The next batch is encoded while the server takes in the last.
    async fn copy(&self, into: &str, freezes: bool, fields: &[Field], mut batches: Batches) -> Result<u64> {
        let sql = format!("COPY {into} FROM STDIN (FORMAT binary, FREEZE {freezes})");
        let mut sink = pin!(self.session.client.copy_in::<_, Bytes>(&sql).await.map_err(fault)?);
        sink.feed(Bytes::from_static(COPY_HEADER)).await.map_err(fault)?;
        let mut capacity = 0;
        while let Some(batch) = batches.try_next().await? {
            let mut rows = Vec::with_capacity(capacity);
            encode(&batch, fields, &mut rows)?;
            capacity = rows.len() + rows.len() / 8;
            let mut rows = Bytes::from(rows);
            while !rows.is_empty() {
                sink.feed(rows.split_to(rows.len().min(MESSAGE_BYTES))).await.map_err(fault)?;
            }
        }
        sink.feed(Bytes::from_static(COPY_TRAILER)).await.map_err(fault)?;
        sink.finish().await.map_err(fault)
    }

    /// Deletes the rows from `lookback` days before the least staged `time` on.
    async fn delete_from(&self, table: &str, time: &Column, lookback: u32) -> Result<()> {
        let Column { quoted, staged, precision, is_rounded, .. } = time;
        // Only the rows of an incremental source have marks, and its earlier rows do not come again.
        if let Some(is_rounded) = is_rounded.as_ref().filter(|_| self.load.marks.is_some()) {
            let sql = format!("SELECT EXISTS (SELECT FROM {STAGE} AS new WHERE {is_rounded})");
            if self.session.row(&sql, &[]).await?.get::<_, bool>(0) {
                return Err(Error::invalid(format!(
                    "The column {quoted} of {table} is coarser than the incremental source's values, so \
                     `incremental_by_time` would delete earlier rows. Give it a finer type, or use `upsert_by_key`."
                )));
            }
        }
        let earlier = if lookback > 0 { format!("- INTERVAL '{lookback} days'") } else { String::new() };
        let least = format!("SELECT min({staged}{precision}) {earlier} FROM {STAGE} AS new");
        self.session.run(&format!("DELETE FROM {table} WHERE {quoted} >= ({least})")).await
    }

    /// Changes the rows that staged ones match, and returns the clause that picks the other staged rows. Nothing is
    /// deleted, since that would reach the rows that refer to these.
    async fn update(&self, table: &str, columns: &Columns, keys: &[&Column]) -> Result<String> {
        self.session.run(&format!("ANALYZE {STAGE}")).await?;
        let is_null = keys.iter().map(|key| format!("{} IS NULL", key.staged)).join(" OR ");
        let sql = format!("SELECT EXISTS (SELECT FROM {STAGE} AS new WHERE {is_null})");
        let has_nulls: bool = self.session.row(&sql, &[]).await?.get(0);
        // Inside arrays NULL equals NULL, and unlike `IS NOT DISTINCT FROM` they can be hashed.
        let is_same = |Column { quoted, staged, type_name, precision, .. }: &&Column| match has_nulls {
            true => format!("ARRAY[old.{quoted}::{type_name}] = ARRAY[{staged}{precision}]"),
            false => format!("old.{quoted} = {staged}{precision}"),
        };
        let matches = keys.iter().map(is_same).join(" AND ");
        let changes = columns.list(|Column { quoted, staged, .. }| {
            keys.iter().all(|key| key.quoted != *quoted).then(|| format!("{quoted} = {staged}"))
        });
        if !changes.is_empty() {
            self.session
                .run(&format!("UPDATE {table} AS old SET {changes} FROM {STAGE} AS new WHERE {matches}"))
                .await?;
        }
        Ok(format!("WHERE NOT EXISTS (SELECT FROM {table} AS old WHERE {matches})"))
    }

    pub async fn commit(self) -> Result<()> {
        self.session.run("COMMIT").await?;
        self.session.close().await;
        Ok(())
    }
}
