//! The parts that a table is read in, and the snapshot that they share.

use headrace_functions::cast::parse::parse_timestamp;
use headrace_functions::time::zone::Zone;
use headrace_plan::{DataType, Error, Result};
use itertools::Itertools;
use postgres_protocol::escape::escape_literal;
use serde::{Deserialize, Serialize};

use super::filters::instant;
use super::{PostgresTable, Rows};
use crate::name::position;
use crate::session::Session;

/// 16 MiB of the usual pages.
const LEAST_PAGES: i64 = 2048;
/// How many connections a scan opens unasked.
const MOST_PAGE_SLICES: usize = 8;
const MOST_RANGES: usize = 1024;

#[derive(Debug, Clone)]
pub enum Slicing {
    /// A large table is cut into up to this many ranges of its pages.
    Pages(usize),
    /// The bounds only place the cuts. No row is left out.
    Ranges { column: String, lower: String, upper: String, count: usize },
    /// Each gives its rows, even if another does too.
    Conditions(Vec<String>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Snapshot {
    id: String,
    /// A table's name, and the number of its file.
    storage: Option<(String, u32)>,
}

pub struct Slices {
    pub conditions: Vec<String>,
    pub snapshot: Option<Snapshot>,
    /// Keeps the snapshot valid. It holds no lock, so it cannot stand between a slice and a waiting `ALTER TABLE`.
    pub holder: Option<Session>,
    pub estimated_rows: Option<usize>,
}

impl Snapshot {
    /// Must come before the transaction's first query.
    pub async fn join(&self, session: &Session) -> Result<()> {
        session.run(&format!("SET TRANSACTION SNAPSHOT {}", escape_literal(&self.id))).await?;
        let Some((table, file)) = &self.storage else { return Ok(()) };
        // A snapshot does not hold against `TRUNCATE`, `VACUUM FULL` or a new table of that name. This lock does.
        session.run(&format!("SELECT FROM {table} LIMIT 0")).await?;
        match session.row("SELECT pg_relation_filenode(to_regclass($1)) = $2", &[table, file]).await?.get(0) {
            Some(true) => Ok(()),
            _ => Err(Error::failed(format!("{table} was rewritten while it was read. Run the job again."))),
        }
    }
}

impl PostgresTable {
    pub(super) async fn slices(&self, partitions: usize) -> Result<Slices> {
        let source = &self.source;
        let mut conditions = match &source.slicing {
            Slicing::Pages(_) => between("", &[]),
            Slicing::Ranges { column, lower, upper, count } => self.ranges(column, [lower, upper], *count)?,
            Slicing::Conditions(given) => given.iter().map(|condition| format!("({condition}\n)")).collect(),
        };
        // The setup may give the name another meaning.
        let table = match &source.rows {
            Rows::Table(name) if source.setup.is_none() => Some(name.quoted()?),
            _ => None,
        };
        if table.is_none() && conditions.len() == 1 {
            return Ok(Slices { conditions, snapshot: None, holder: None, estimated_rows: None });
        }
        let session = Session::open(&source.connection).await?;
        session.begin("ISOLATION LEVEL REPEATABLE READ READ ONLY", &source.zone).await?;
        // Before version 14, the server would go through the whole table for each range of pages.
        let sql = "SELECT pg_relation_filenode(oid), reltuples, \
                     CASE WHEN NOT relhassubclass AND current_setting('server_version_num')::int >= 140000 \
                     THEN pg_relation_size(oid) / current_setting('block_size')::int ELSE 0 END \
                   FROM pg_class WHERE oid = to_regclass($1) AND relkind IN ('r', 'm')";
        let found = session.rows(sql, &[&table]).await?.pop();
        let estimate = found.as_ref().map(|row| row.get::<_, f32>(1)).filter(|rows| *rows > 0.0);
        let estimated_rows = estimate.map(|rows| rows as usize);
        let pages = found.as_ref().and_then(|row| row.get::<_, Option<i64>>(2)).unwrap_or(0);
        if let Slicing::Pages(most) = source.slicing {
            let count = (pages / LEAST_PAGES).min(most.min(partitions).min(MOST_PAGE_SLICES) as i64);
            conditions = between("ctid", &(1..count).map(|cut| format!("'({},0)'", pages * cut / count)).collect_vec());
        }
        if conditions.len() == 1 {
            session.close().await;
            return Ok(Slices { conditions, snapshot: None, holder: None, estimated_rows });
        }
        let id = session.row("SELECT pg_export_snapshot()", &[]).await?.get(0);
        let storage = table.zip(found.and_then(|row| row.get(0)));
        Ok(Slices { conditions, snapshot: Some(Snapshot { id, storage }), holder: Some(session), estimated_rows })
    }

    fn ranges(&self, name: &str, bounds: [&String; 2], count: usize) -> Result<Vec<String>> {
        let names = self.columns.iter().map(|column| column.field.name.as_str());
        let Some(column) = position(names.clone(), name.trim_matches('"')).map(|place| &self.columns[place]) else {
            let message = format!("The `partitionColumn`, `{name}`, is not among the columns.");
            return Err(Error::analysis("UNRESOLVED_COLUMN", message).suggesting(name, names));
        };
        let data_type = &column.field.data_type;
        let is_time = data_type.is_timestamp() || *data_type == DataType::Date;
        if !is_time && !data_type.is_numeric() {
            let message =
                format!("A `partitionColumn` is a number, a date or a timestamp, and `{name}` is {data_type}.");
            return Err(Error::invalid(message));
        }
        let [lower, upper] = bounds.map(|text| {
            let bound = if is_time { parse_timestamp(text, Zone::UTC) } else { text.trim().parse().ok() };
            bound.map(i128::from).ok_or_else(|| Error::invalid(format!("`{text}` cannot be a bound of `{name}`.")))
        });
        let (lower, upper, count) = (lower?, upper?, count.clamp(1, MOST_RANGES) as i128);
        if lower > upper {
            return Err(Error::invalid("`lowerBound` is greater than `upperBound`."));
        }
        let cuts = (1..count).map(|cut| (lower + (upper - lower) * cut / count) as i64).dedup();
        let mut conditions = between(
            &column.value,
            &cuts.filter_map(|cut| if is_time { instant(cut) } else { Some(cut.to_string()) }).collect_vec(),
        );
        conditions[0] = format!("({} OR {} IS NULL)", conditions[0], column.value);
        Ok(conditions)
    }
}

/// A condition for each range that the rising `cuts` make of `value`.
fn between(value: &str, cuts: &[String]) -> Vec<String> {
    let range = |place: usize| {
        let lower = place.checked_sub(1).map(|before| format!("{value} >= {}", cuts[before]));
        let upper = cuts.get(place).map(|cut| format!("{value} < {cut}"));
        lower
            .into_iter()
            .chain(upper)
            .reduce(|lower, upper| format!("{lower} AND {upper}"))
            .unwrap_or("true".to_owned())
    };
    (0..=cuts.len()).map(range).collect()
}
