//! A job's settings. The ones that Headrace honours are listed in `declared`; `foreign` says what
//! becomes of Spark's others.

mod declared;
mod foreign;
mod iceberg;
#[cfg(test)]
mod page;

use std::collections::BTreeMap;

pub use declared::*;

use crate::error::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ValueKind {
    Flag,
    /// A whole number, which may be negative.
    Number,
    /// A whole number from 1 to this.
    Count(usize),
    /// Bytes, as in `512m` or `4g`; `-1` reads as zero.
    Size,
    Text,
    /// Text that is never shown.
    Secret,
    OneOf(&'static [&'static str]),
}

#[derive(Debug, Clone, Copy)]
pub struct Setting {
    pub name: &'static str,
    pub kind: ValueKind,
    pub default: Option<&'static str>,
    pub description: &'static str,
}

/// What setting a name does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Honoured,
    /// It only sizes or tunes a JVM.
    None,
}

/// Values that have been checked against their settings' kinds.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    pub fn from_pairs<K: AsRef<str>, V: AsRef<str>>(pairs: impl IntoIterator<Item = (K, V)>) -> Result<Self> {
        let mut settings = Self::default();
        for (name, value) in pairs {
            settings.set(name.as_ref(), value.as_ref())?;
        }
        Ok(settings)
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<Effect> {
        let effect = match Setting::named(name) {
            Some(setting) => setting.check(value).map(|()| Effect::Honoured)?,
            None => iceberg::effect(name, value).map_or_else(|| foreign::effect(name, value), Ok)?,
        };
        self.0.insert(name.to_owned(), value.to_owned());
        Ok(effect)
    }

    /// Flows were written for Spark 3.5, in which ANSI mode is off unless it is asked for.
    pub fn default_for_flows(&mut self) {
        self.0.entry(ANSI.name.to_owned()).or_insert_with(|| "false".to_owned());
    }

    pub fn unset(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// The value that was set for any name, declared or not.
    pub fn given(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn text(&self, setting: &Setting) -> Option<&str> {
        self.given(setting.name).or(setting.default)
    }

    pub fn flag(&self, setting: &Setting) -> bool {
        self.is(setting, "true")
    }

    /// Whether the value is `choice`, in any case.
    pub fn is(&self, setting: &Setting, choice: &str) -> bool {
        self.text(setting).is_some_and(|value| value.trim().eq_ignore_ascii_case(choice))
    }

    pub fn number(&self, setting: &Setting) -> Option<i64> {
        self.text(setting)?.trim().parse().ok()
    }

    pub fn count(&self, setting: &Setting) -> Option<usize> {
        self.text(setting)?.trim().parse().ok()
    }

    pub fn size(&self, setting: &Setting) -> Option<u64> {
        parse_size(self.text(setting)?)
    }
}

/// Names only, since values may be secrets.
impl std::fmt::Debug for Settings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl Setting {
    pub fn named(name: &str) -> Option<&'static Self> {
        // Azure's settings may end in an account's host name.
        let is_per_account = name.starts_with("spark.hadoop.fs.azure.");
        let fits = |rest: &str| rest.is_empty() || is_per_account && rest.starts_with('.');
        ALL.iter().find(|setting| name.strip_prefix(setting.name).is_some_and(fits))
    }

    fn check(&self, value: &str) -> Result<()> {
        let is_one_of = |choices: &[&str]| choices.iter().any(|choice| value.trim().eq_ignore_ascii_case(choice));
        let wanted = match self.kind {
            ValueKind::Flag if !is_one_of(&["true", "false"]) => "true or false".to_owned(),
            ValueKind::Number if value.trim().parse::<i64>().is_err() => "a whole number".to_owned(),
            ValueKind::Count(most) if !value.trim().parse().is_ok_and(|count| (1..=most).contains(&count)) => {
                format!("a whole number from 1 to {most}")
            }
            ValueKind::Size if parse_size(value).is_none() => "a size such as 512m or 4g".to_owned(),
            ValueKind::OneOf(choices) if !is_one_of(choices) => format!("one of {}", choices.join(", ")),
            _ => return Ok(()),
        };
        Err(Error::analysis("INVALID_CONF_VALUE", format!("`{}` must be {wanted}, not `{value}`.", self.name)))
    }
}

/// Reads a size as Spark does: a whole number, then `b`, `k`, `m`, `g` or `t`, which count in 1024s.
pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    if text == "-1" {
        return Some(0);
    }
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit {
        "" | "b" => 0,
        "k" | "kb" | "ki" | "kib" => 10,
        "m" | "mb" | "mi" | "mib" => 20,
        "g" | "gb" | "gi" | "gib" => 30,
        "t" | "tb" | "ti" | "tib" => 40,
        _ => return None,
    };
    digits.parse::<u64>().ok()?.checked_mul(1 << shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_fit_their_kinds() {
        for setting in ALL {
            assert_eq!(setting.default.map_or(Ok(()), |value| setting.check(value)), Ok(()));
        }
    }

    #[test]
    fn settings_are_honoured_inert_or_refused() {
        let mut settings = Settings::default();
        assert_eq!(settings.set("spark.sql.ansi.enabled", "FALSE"), Ok(Effect::Honoured));
        assert!(!settings.flag(&ANSI));
        assert_eq!(settings.set("spark.executor.memory", "8g"), Ok(Effect::None));
        assert!(settings.set("spark.sql.ansi.enabled", "no").is_err());
        assert!(settings.set("spark.sql.legacy.somethingNew", "true").is_err());
        let typo = settings.set("spark.sql.ansi.enable", "true").unwrap_err();
        assert!(typo.message.contains("`spark.sql.ansi.enabled`"), "{typo}");
    }

    #[test]
    fn sizes() {
        assert_eq!(parse_size("4G"), Some(4 << 30));
        assert_eq!(parse_size("10MB"), Some(10 << 20));
        assert_eq!(parse_size("1.5g"), None);
        assert_eq!(parse_size("99999999999t"), None);
    }
}
