//! Keeps passwords and keys out of logs, errors, plans, pages and stored jobs.
//!
//! A secret is known by where it stands: under a name such as `password` in settings, parameters, YAML, SQL's
//! `SET` or a list of options, or in a URL. Once found, its value is also hidden wherever else it appears.

mod find;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

pub use find::is_secret_name;

use crate::job::Program;
use crate::settings::names_a_store;
use crate::{Error, JobSpec};

/// Spark's own marker.
pub const REDACTED: &str = "*********(redacted)";
/// A shorter value would match ordinary words, so it is hidden only where it stands.
const SHORTEST_VALUE: usize = 4;

static OF_PROCESS: RwLock<Secrets> = RwLock::new(Secrets(Vec::new()));

/// Hides `value` from all that this process redacts from now on.
pub fn remember(value: &str) {
    OF_PROCESS.write().unwrap_or_else(PoisonError::into_inner).add(value);
}

/// Remembers the secrets among a process's settings or variables.
pub fn remember_pairs<K: AsRef<str>, V: AsRef<str>>(pairs: impl IntoIterator<Item = (K, V)>) {
    OF_PROCESS.write().unwrap_or_else(PoisonError::into_inner).add_pairs(pairs);
}

/// A setting's or an option's value, as it may be shown.
pub fn shown(name: &str, value: &str) -> String {
    if is_secret_name(name) { REDACTED.to_owned() } else { redact(value) }
}

/// `text` without this process's secrets, and without any that show by where they stand.
pub fn redact(text: &str) -> String {
    Secrets::default().redact(text)
}

/// The values to hide, longest first.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn of(spec: &JobSpec) -> Self {
        let mut secrets = Self::of_pairs(spec.settings.iter().chain(&spec.arguments.params));
        spec.output.iter().for_each(|output| secrets.add_text(output));
        for text in texts(&mut spec.program.clone()) {
            secrets.add_text(text);
            for name in find::placeholders(text) {
                let given = [&spec.settings, &spec.arguments.params].map(|pairs| pairs.get(name));
                given.into_iter().flatten().for_each(|value| secrets.add(value));
            }
        }
        secrets
    }

    /// Of settings or options.
    pub fn of_pairs<K: AsRef<str>, V: AsRef<str>>(pairs: impl IntoIterator<Item = (K, V)>) -> Self {
        let mut secrets = Self::default();
        secrets.add_pairs(pairs);
        secrets
    }

    pub fn add_pairs<K: AsRef<str>, V: AsRef<str>>(&mut self, pairs: impl IntoIterator<Item = (K, V)>) {
        for (name, value) in pairs {
            if is_secret_name(name.as_ref()) { self.add(value.as_ref()) } else { self.add_text(value.as_ref()) }
        }
    }

    /// Adds those in SQL, YAML or a URL.
    pub fn add_text(&mut self, text: &str) {
        find::values(text).into_iter().for_each(|place| self.add(&text[place]));
    }

    fn add(&mut self, value: &str) {
        let value = value.trim();
        if value.len() >= SHORTEST_VALUE && !REDACTED.contains(value) && !self.0.iter().any(|known| known == value) {
            self.0.push(value.to_owned());
            self.0.sort_by_key(|value| Reverse(value.len()));
        }
    }

    /// As [`redact`], and without these values too.
    pub fn redact(&self, text: &str) -> String {
        let of_process = OF_PROCESS.read().unwrap_or_else(PoisonError::into_inner);
        self.0.iter().chain(&of_process.0).fold(in_place(text), |text, value| text.replace(value, REDACTED))
    }

    #[must_use]
    pub fn redact_error(&self, error: Error) -> Error {
        let places = error.places.iter().map(|place| self.redact(place)).collect();
        Error { message: self.redact(&error.message), places, ..error }
    }

    fn redact_pairs(&self, pairs: &mut BTreeMap<String, String>) {
        for (name, value) in pairs {
            let is_secret =
                !value.is_empty() && is_secret_name(name) || self.0.iter().any(|known| known == value.trim());
            *value = if is_secret { REDACTED.to_owned() } else { in_place(value) };
        }
    }
}

/// The job as it may be stored or shown. It has no store settings, which can only repeat the cluster's.
pub fn without_secrets(spec: &JobSpec) -> JobSpec {
    let mut spec = without_store_settings(spec);
    let secrets = Secrets::of(&spec);
    secrets.redact_pairs(&mut spec.settings);
    secrets.redact_pairs(&mut spec.arguments.params);
    for text in texts(&mut spec.program).into_iter().chain(&mut spec.output).chain([&mut spec.name]) {
        *text = secrets.0.iter().fold(in_place(text), |text, value| text.replace(value, REDACTED));
    }
    spec
}

/// Whether [`without_secrets`] gives a job that cannot be run in this one's place.
pub fn holds_secrets(spec: &JobSpec) -> bool {
    without_secrets(spec) != without_store_settings(spec)
}

fn without_store_settings(spec: &JobSpec) -> JobSpec {
    let mut spec = spec.clone();
    spec.settings.retain(|name, _| !names_a_store(name));
    spec
}

fn texts(program: &mut Program) -> Vec<&mut String> {
    match program {
        Program::Sql { text, earlier, .. } => earlier.iter_mut().chain([text]).collect(),
        Program::Flow { text } => vec![text],
    }
}

fn in_place(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    let mut copied = 0;
    for place in find::values(text) {
        if place.start >= copied {
            shown += &text[copied..place.start];
            shown += REDACTED;
        }
        copied = copied.max(place.end);
    }
    shown + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hides_secrets_where_they_stand() {
        for text in [
            "jdbc:postgresql://me:hush@db/x",
            "jdbc:postgresql://me:a@hush@db/x",
            "jdbc:sqlserver://db;user=me;Password=hush;x=1",
            "s3a://id:a/hush@lake/t",
            "/* a */ SELECT 1; SET password = hush; /* b */ SET x = 1",
            "https://a/b?x=1&sig=hush",
            "SELECT 1; -- why\n set `my.api_key` = hush hush;",
            "-- why \\\n and why\nSET password = hush",
            "SET spark.hadoop.fs.azure.account.key.a.dfs.core.windows.net=hush",
            "CREATE TABLE t USING jdbc OPTIONS (query 'f(x)', password 'a''hush', 'token' = \"hush\")",
            "ALTER TABLE t SET TBLPROPERTIES ('my.secret' = 'hush')",
            "options:\n  password: hush hush # why\n  user: me",
            "options:\n  password: |\n    hush\n    hush\n  user: me",
            r#"{"options": {"dbPassword": "a\"hush", "user": "me"}}"#,
            "options: {user: me, password: hush}",
        ] {
            let shown = redact(text);
            assert!(shown.contains(REDACTED) && !shown.contains("hush"), "{shown}");
            assert_eq!(redact(&shown), shown);
        }
    }

    #[test]
    fn leaves_data_and_placeholders() {
        for text in [
            "SELECT password FROM t WHERE token = 'abc'",
            "UPDATE t\nSET token = s.token",
            "columns:\n  token: lower(word)\n  tokens: 3",
            "password: ${pw}",
            "password: sha2(password, 256)",
            "CAST(x AS STRUCT<id: INT, password: STRING>)",
            "abfss://box@me.dfs.core.windows.net/t s3a://lake:9000/a@b",
            "SET spark.sql.ansi.enabled = true",
        ] {
            assert_eq!(redact(text), text);
        }
    }

    #[test]
    fn a_found_value_is_hidden_anywhere() {
        let secrets = Secrets::of_pairs([("db.password", "hush"), ("url", "x://me:quiet@db"), ("user", "mine")]);
        assert_eq!(secrets.redact("mine hush quiet"), format!("mine {REDACTED} {REDACTED}"));
    }
}
