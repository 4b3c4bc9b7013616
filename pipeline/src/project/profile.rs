//! `profiles.yml`: named connections, and default params for each type of source.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use headrace_flow::item::{Fields, Item};
use headrace_flow::yaml::{self, Value};
use headrace_plan::{Error, ErrorKind, Result, pattern};
use regex::Regex;

use crate::document::read_yaml;

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\{(\w+)(?::-?([^}]*))?\}|\$([A-Za-z_]\w*)"));

/// Variables are read only in the parts that are asked for, so an unset password of another connection does no harm.
pub struct Profile {
    pub root: PathBuf,
    file: PathBuf,
    document: yaml::Node,
}

impl Profile {
    pub fn read(root: &Path, given: Option<&Path>) -> Result<Self> {
        let usual = [Some(root.join("profiles.yml")), dirs::home_dir().map(|home| home.join(".seeknal/profiles.yml"))];
        let found = given.map(Path::to_owned).or_else(|| usual.into_iter().flatten().find(|file| file.is_file()));
        let document = found.as_deref().map(read_yaml).transpose()?;
        Ok(Self {
            root: root.to_owned(),
            file: found.unwrap_or_else(|| "profiles.yml".into()),
            document: document.unwrap_or(yaml::Node { line: 1, value: Value::Null }),
        })
    }

    fn section(&self, name: &'static str) -> Result<Fields<'_>> {
        Item::new("profile", &self.document).mapping()?.or_empty(name).mapping()
    }

    /// The default params of a type of source.
    pub fn defaults(&self, source: &str) -> Result<Vec<(String, String)>> {
        let read = || self.section("source_defaults")?.get(source).map_or(Ok(Vec::new()), entries);
        read().map_err(|error| error.at(self.file.display()))
    }

    /// The keys of a connection, apart from its `type`, which must be one of `types`.
    pub fn connection(&self, name: &str, types: &[&str]) -> Result<Option<BTreeMap<String, String>>> {
        let read = || {
            let Some(item) = self.section("connections")?.get(name) else { return Ok(None) };
            let mut keys: BTreeMap<_, _> = entries(item)?.into_iter().collect();
            match keys.remove("type").filter(|own| !types.contains(&own.to_lowercase().as_str())) {
                Some(other) => Err(item.invalid(format!("The connection `{name}` is `{other}`, not `{}`.", types[0]))),
                None => Ok(Some(keys)),
            }
        };
        read().map_err(|error| error.at(self.file.display()))
    }

    pub fn lacks(&self, name: &str) -> Error {
        let known = self.section("connections").into_iter().flat_map(|all| all.iter().map(|item| item.key));
        let message = format!("{} has no connection `{name}`.", self.file.display());
        when_needed(Error::invalid(message).suggesting(name, known))
    }
}

/// Makes a fault wait, as a refusal does, until its node is selected or its target is to be written.
pub fn when_needed(error: Error) -> Error {
    Error { kind: ErrorKind::Unsupported, ..error }
}

fn entries(mapping: Item<'_>) -> Result<Vec<(String, String)>> {
    let entry =
        |item: Item<'_>| Ok((item.key.to_owned(), expanded(&item.text()?, true).map_err(|error| item.locate(error))?));
    mapping.mapping()?.iter().filter(|item| *item.value != Value::Null).map(entry).collect()
}

/// `text` with the values of `${VAR}` and `${VAR:default}`, and with `takes_bare` of `$VAR`.
pub fn expanded(text: &str, takes_bare: bool) -> Result<String> {
    let mut unset = None;
    let text = VARIABLE.replace_all(text, |found: &regex::Captures<'_>| {
        let Some(name) = found.get(1).or(found.get(3).filter(|_| takes_bare)) else { return found[0].to_owned() };
        let value = std::env::var(name.as_str()).ok().or(found.get(2).map(|default| default.as_str().to_owned()));
        value.unwrap_or_else(|| {
            // What follows a `$` inside other text may be part of a password.
            unset = Some(match found.get(3).is_some() && found[0] != *text {
                true => "The `$` in this value starts an environment variable that is not set.".to_owned(),
                false => format!("The environment variable `{}` is not set, and has no default.", name.as_str()),
            });
            String::new()
        })
    });
    unset.map_or(Ok(text.into_owned()), |message| Err(when_needed(Error::invalid(message))))
}
