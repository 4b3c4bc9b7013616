//! `${name}` in a SQL script.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use headrace_plan::pattern;
use headrace_plan::settings::{Setting, ValueKind};
use headrace_plan::{Dialect, Error, Result, Settings};
use regex::Regex;

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\{(?:([0-9A-Za-z_]+):)?([^\s{}]+)\}"));

/// A setting's value goes in as SQL, as in Spark, and an unknown name as nothing. A `--param` comes from
/// outside the script, so it stays one value.
pub fn substitute(
    text: &str,
    settings: &Settings,
    params: &BTreeMap<String, String>,
    dialect: Dialect,
) -> Result<String> {
    if !text.contains("${") || (dialect == Dialect::DuckDb && params.is_empty()) {
        return Ok(text.to_owned());
    }
    let mut result = String::with_capacity(text.len());
    let mut copied = 0;
    for found in REFERENCE.captures_iter(text) {
        let (whole, name) = (found.get_match(), &found[2]);
        result += &text[copied..whole.start()];
        copied = whole.end();
        let scope = found.get(1).map(|scope| scope.as_str());
        if let Some(scope @ ("env" | "system")) = scope {
            return Err(Error::unsupported(format!(
                "`${{{scope}:{name}}}` would read the driver's own environment. Pass the value with --param."
            )));
        }
        let declared = Setting::named(name);
        let scoped = scope.and_then(|scope| settings.given(&format!("{scope}:{name}")));
        match (scoped.or(settings.given(name)), params.get(name)) {
            (_, Some(value)) => result += &headrace_flow::parameter_in_sql(name, value, &result, dialect)?,
            _ if dialect == Dialect::DuckDb => result += whole.as_str(),
            _ if declared.is_some_and(|setting| setting.kind == ValueKind::Secret) => {
                return Err(Error::invalid(format!("`{name}` is a secret, and cannot be put into SQL.")));
            }
            (value, None) => result += value.or(declared.and_then(|setting| setting.default)).unwrap_or_default(),
        }
    }
    Ok(result + &text[copied..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(text: &str) -> Result<String> {
        let settings = Settings::from_pairs([("cols", "a, b"), ("spark.hadoop.fs.s3a.secret.key", "hush")]).unwrap();
        substitute(text, &settings, &[("who".to_owned(), "x' OR '1".to_owned())].into(), Dialect::Spark)
    }

    #[test]
    fn settings_are_sql_and_parameters_are_values() {
        assert_eq!(run("SELECT ${cols}, ${hivevar:cols}, '${nothing}'").unwrap(), "SELECT a, b, a, b, ''");
        assert_eq!(run("WHERE a = '${who}'").unwrap(), r"WHERE a = 'x\' OR \'1'");
        assert!(run("WHERE a = ${who}").is_err());
    }

    #[test]
    fn the_driver_keeps_its_secrets() {
        assert!(run("SELECT '${spark.hadoop.fs.s3a.secret.key}'").is_err());
        assert!(run("SELECT '${env:HEADRACE_TOKEN}'").is_err());
    }
}
