//! The rules that an expression is built under.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use headrace_plan::settings::{ANSI, CASE_SENSITIVE, TIME_ZONE};
use headrace_plan::shorthand;
use headrace_plan::{DataType, Dialect, Result, Settings};

use crate::cast::{CastMode, cast};
use crate::{Call, Typed, lookup};

#[derive(Debug, Clone)]
pub struct Semantics {
    pub dialect: Dialect,
    /// Always on in DuckDB's dialect.
    pub ansi: bool,
    pub time_zone: String,
    pub case_sensitive: bool,
    /// When the job began, in microseconds since 1970.
    pub now: i64,
    pub settings: Arc<Settings>,
    /// What `current_database()` gives.
    pub database: String,
    /// The label of the Flow's stage, which errors at run time name.
    pub origin: Option<String>,
    /// How many seeds the statement has drawn.
    pub seeds: Arc<AtomicU64>,
}

impl Semantics {
    pub fn new(settings: &Settings, dialect: Dialect, now: i64) -> Self {
        let is_spark = dialect == Dialect::Spark;
        Self {
            dialect,
            ansi: !is_spark || settings.flag(&ANSI),
            time_zone: settings.text(&TIME_ZONE).unwrap_or("UTC").trim().to_owned(),
            case_sensitive: is_spark && settings.flag(&CASE_SENSITIVE),
            now,
            settings: Arc::new(settings.clone()),
            database: "default".to_owned(),
            origin: None,
            seeds: Arc::default(),
        }
    }

    /// The rules inside a Flow's stage.
    #[must_use]
    pub fn in_stage(&self, label: &str, dialect: Dialect) -> Self {
        Self {
            origin: Some(label.to_owned()),
            database: self.database.clone(),
            seeds: Arc::clone(&self.seeds),
            ..Self::new(&self.settings, dialect, self.now)
        }
    }

    /// Spark's functions and rules, with ANSI as given.
    #[must_use]
    pub fn spark(&self, ansi: bool) -> Self {
        Self { dialect: Dialect::Spark, ansi, ..self.clone() }
    }

    /// A seed for a call that has none. It follows from `now`, so a task or a statement that is run again repeats it.
    pub fn next_seed(&self) -> i64 {
        twox_hash::XxHash64::oneshot(self.seeds.fetch_add(1, Ordering::Relaxed), &self.now.to_le_bytes()) as i64
    }

    pub fn same_name(&self, left: &str, right: &str) -> bool {
        if self.case_sensitive { left == right } else { shorthand::same_name(left, right) }
    }

    pub fn cast_mode(&self) -> CastMode {
        if self.ansi { CastMode::Ansi } else { CastMode::Legacy }
    }

    /// Casts as the session does. A value of that type already is returned as it is.
    pub fn cast(&self, value: Typed, to: &DataType) -> Result<Typed> {
        cast(value, to, self.cast_mode(), self)
    }

    /// Builds a call of the scalar function or operator `name`.
    pub fn call(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        lookup(name, self.dialect)?.build(Call::new(name, args, self))
    }
}
