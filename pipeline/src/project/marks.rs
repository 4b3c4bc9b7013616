//! How far an incremental source has been read, and the rows between two such marks.

use std::collections::BTreeMap;

use headrace_flow::Inspector;
use headrace_plan::relation::{JoinCriteria, JoinKind};
use headrace_plan::shorthand::{Steps, all, binary, boolean, unary};
use headrace_plan::{DataType, Dialect, Error, Expr, Field, Relation, Result};
use serde::{Deserialize, Serialize};

use super::source::Source;
use crate::driver::{Driver, field, names, read_path};
use crate::runner::counted;

/// The greatest value of a time column. Dates and times are written so that their texts are in order.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    /// The source has been read, but no row had a time.
    Start,
    Number(i64),
    Text(String),
}

/// By each source's origin.
pub type Marks = BTreeMap<String, Mark>;

/// Without `after`, it includes the rows that have no time.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Range {
    pub after: Option<Mark>,
    pub until: Option<Mark>,
}

impl Range {
    fn condition(&self, time: &Field) -> Expr {
        let column = || Expr::column(&time.name);
        let compared = |operator: &str, mark: &Mark| {
            let text = match mark {
                Mark::Start => return None,
                Mark::Number(number) => number.to_string(),
                Mark::Text(text) => text.clone(),
            };
            Some(binary(column(), operator, Expr::string(text).cast(time.data_type.clone())))
        };
        let after = self.after.as_ref().map(|mark| compared(">", mark).unwrap_or_else(|| unary("isnotnull", column())));
        let until = self.until.as_ref().map(|mark| compared("<=", mark).unwrap_or(boolean(false)));
        match (after, until) {
            (None, Some(until)) => binary(until, "or", unary("isnull", column())),
            (after, until) => all(after.into_iter().chain(until)),
        }
    }
}

/// The new rows of an incremental source, as its stored result.
#[derive(Debug, Serialize, Deserialize)]
pub struct StoredBatch {
    pub result: String,
    pub time_column: String,
}

/// The rows of an incremental source.
pub struct Timed {
    rows: Relation,
    time: Field,
}

impl Timed {
    pub fn within(&self, range: &Range) -> Relation {
        self.rows.clone().filter(range.condition(&self.time)).labelled("freshness", Dialect::Spark)
    }
}

impl Driver<'_> {
    pub(super) async fn timed(&self, source: &Source, name: &str, notes: &mut Vec<String>) -> Result<Timed> {
        let rows = self.open_source(source, notes).await?.labelled("source", Dialect::DuckDb);
        let fields = self.columns(&rows).await?;
        let Some(time) = field(&fields, name).cloned() else {
            let message = format!("The source has no column `{name}` to be its `time_column`.");
            return Err(Error::analysis("UNRESOLVED_COLUMN", message).suggesting(name, names(&fields)));
        };
        let own = &time.data_type;
        if !(own.is_timestamp() || own.is_integral() || matches!(own, DataType::Date | DataType::String)) {
            return Err(Error::unsupported(format!(
                "A `time_column` is a date, a timestamp, a whole number or text, and `{name}` is {own}."
            )));
        }
        Ok(Timed { rows, time })
    }

    /// The greatest time in `stored`, the rows that were read of `range`.
    pub(super) async fn mark_of(
        &self,
        Timed { rows, time }: Timed,
        range: &Range,
        stored: Relation,
        notes: &mut Vec<String>,
    ) -> Result<Mark> {
        let column = Expr::column(&time.name);
        let all_rows = if range.after.is_some() { rows } else { stored.clone() };
        let timeless = self.count(all_rows.filter(unary("isnull", column.clone())), Vec::new()).await?[0];
        if timeless > 0 {
            notes.push(format!(
                "`{}` is NULL in {}, which only a full run reads.",
                time.name,
                counted(timeless, "row")
            ));
        }
        // The text of an instant depends on the time zone.
        let is_instant = time.data_type == DataType::Timestamp;
        let greatest = unary("max", if is_instant { unary("unix_micros", column) } else { column });
        let Some(text) = self.summarise(stored, vec![greatest]).await?.remove(0) else { return Ok(Mark::Start) };
        if !is_instant && !time.data_type.is_integral() {
            return Ok(Mark::Text(text));
        }
        let out_of_range = || Error::failed(format!("The greatest `{}` is out of range.", time.name));
        let number = text.parse().map_err(|_| out_of_range())?;
        if !is_instant {
            return Ok(Mark::Number(number));
        }
        let instant = chrono::DateTime::from_timestamp_micros(number).ok_or_else(out_of_range)?;
        Ok(Mark::Text(instant.format("%Y-%m-%d %H:%M:%S%.6f+00:00").to_string()))
    }

    /// Refuses a result with a time that no batch has. One that was rounded, say, may be that of earlier rows.
    pub(super) async fn check_keeps_times(&self, result: &Relation, batches: &[StoredBatch]) -> Result<()> {
        let Some(StoredBatch { time_column: name, .. }) = batches.first() else { return Ok(()) };
        if field(&self.columns(result).await?, name).is_none() {
            // The target's own check names it.
            return Ok(());
        }
        // As text, since the result's type may be another.
        let times = |rows: Relation, alias: &str| {
            let distinct =
                rows.filter(unary("isnotnull", Expr::column(name))).aggregate(vec![Expr::column(name)], vec![]);
            distinct.select(vec![Expr::column(name).cast(DataType::String).alias(alias)])
        };
        let unknown = batches.iter().fold(times(result.clone(), "own"), |own, batch| {
            let is_read = JoinCriteria::On(binary(Expr::column("own"), "=", Expr::column("read")));
            own.join(times(read_path("parquet", &batch.result), "read"), JoinKind::Anti, is_read)
        });
        if self.count(unknown, Vec::new()).await?[0] == 0 {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "The result's `{name}` is not the incremental source's, so replacing rows by it could lose earlier ones. \
             Leave `{name}` as it is, or use a mode that adds or upserts rows."
        )))
    }

    pub async fn has_rows(&self, source: &Source, range: &Range) -> Result<bool> {
        let timed = self.timed(source, source.time_column().unwrap_or_default(), &mut Vec::new()).await?;
        Ok(self.count(timed.within(range).limit(1), Vec::new()).await?[0] > 0)
    }
}
