//! What one statement leaves for the next: settings, the current database and temporary names.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use headrace_functions::time::zone::Zone;
use headrace_plan::settings::{Setting, TIME_ZONE, names_a_store};
use headrace_plan::statement::{SessionStatement, SqlFunction};
use headrace_plan::{Command, DataType, Dialect, Error, ErrorKind, Expr, Result, Settings, Statement, secrets};
use headrace_resolver::{Constant, SessionScope, TempView};

use crate::Journal;

#[derive(Clone)]
pub struct Session {
    pub settings: Settings,
    /// What `RESET` goes back to.
    initial: Settings,
    pub dialect: Dialect,
    pub database: String,
    pub scope: SessionScope,
    /// That of the job, if a scheduler keeps one.
    pub(crate) journal: Option<Arc<Journal>>,
}

/// A change that has been checked. `None` removes a name, which is in lower case unless it is a setting's.
pub enum Change {
    Setting(String, Option<String>),
    ResetSettings,
    Database(String),
    TempView(String, Option<TempView>),
    /// A declaration also has their default.
    Variables(Vec<(String, Option<Constant>)>, Option<Expr>),
    Function(String, Option<Arc<SqlFunction>>),
}

impl Session {
    pub fn new(settings: Settings, dialect: Dialect) -> Self {
        let database = headrace_catalog::DEFAULT_DATABASE.to_owned();
        Self { initial: settings.clone(), settings, dialect, database, scope: SessionScope::default(), journal: None }
    }

    /// Makes each `--param` a string, known both as `:name` and as a variable.
    pub fn define_parameters(&mut self, params: &BTreeMap<String, String>) {
        for (name, text) in params {
            let value = Constant { value: ScalarValue::Utf8View(Some(text.clone())), data_type: DataType::String };
            self.scope.parameters.insert(name.clone(), value.clone());
            self.scope.variables.insert(name.to_lowercase(), value);
        }
    }

    pub fn check_zone(&self) -> Result<()> {
        let zone = self.settings.text(&TIME_ZONE).map(|zone| Zone::parse(zone.trim())).transpose();
        zone.map(drop).map_err(|error| Error { kind: ErrorKind::Invalid, ..error })
    }

    /// What `SET` shows for `name`.
    pub fn shown_setting(&self, name: &str) -> String {
        match self.settings.given(name) {
            Some(value) => secrets::shown(name, value),
            None => Setting::named(name).and_then(|setting| setting.default).unwrap_or("<undefined>").to_owned(),
        }
    }

    pub fn apply(&mut self, change: Change) -> Result<()> {
        match change {
            Change::Setting(name, _) if names_a_store(&name) => {
                let message = format!("`{name}` is fixed when Headrace starts. Give it with --conf.");
                return Err(Error::analysis("CANNOT_MODIFY_CONFIG", message));
            }
            Change::Setting(name, value) => {
                match value.as_deref().or(self.initial.given(&name)) {
                    Some(value) => drop(self.settings.set(&name, value)?),
                    None => self.settings.unset(&name),
                }
                self.check_zone()?;
            }
            Change::ResetSettings => self.settings = self.initial.clone(),
            Change::Database(name) => self.database = name,
            Change::TempView(name, view) => assign(&mut self.scope.temp_views, name, view),
            Change::Variables(values, default) => {
                self.scope
                    .defaults
                    .extend(values.iter().filter_map(|(name, _)| Some((name.clone(), default.clone()?))));
                values.into_iter().for_each(|(name, value)| assign(&mut self.scope.variables, name, value));
            }
            Change::Function(name, function) => assign(&mut self.scope.functions, name, function),
        }
        Ok(())
    }
}

fn assign<T>(names: &mut BTreeMap<String, T>, name: String, value: Option<T>) {
    match value {
        Some(value) => names.insert(name, value),
        None => names.remove(&name),
    };
}

/// Whether a shell must run `text` again before its later statements, since each is a job of its own.
pub fn changes_session(text: &str, dialect: Dialect, earlier: &[String]) -> bool {
    let parse = |text: &str| headrace_sql::parse_script(text, dialect).ok().and_then(|mut all| all.pop());
    let was_temporary = |dropped: &str| {
        earlier.iter().rev().filter_map(|text| parse(text)).find_map(|statement| match statement {
            Statement::Session(SessionStatement::CreateTempView { name, .. }) => {
                name.eq_ignore_ascii_case(dropped).then_some(true)
            }
            other => dropped_view(&other)?.eq_ignore_ascii_case(dropped).then_some(false),
        })
    };
    match parse(text) {
        Some(Statement::Session(_)) => true,
        Some(Statement::Block { text, start }) => crate::block::only_changes_session(&text, start),
        Some(other) => dropped_view(&other).and_then(was_temporary).unwrap_or(false),
        None => false,
    }
}

/// The name that `statement` drops, if that could be a temporary view's.
pub fn dropped_view(statement: &Statement) -> Option<&str> {
    let Statement::Command(command) = statement else { return None };
    let (Command::DropView { name, .. } | Command::DropTable { name, .. }) = command.as_ref() else { return None };
    if let [name] = name.0.as_slice() { Some(name) } else { None }
}
