//! `profiles.yml`.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use headrace_flow::item::{Fields, Item};
use headrace_flow::yaml::{self, Value};
use headrace_plan::Result;
use regex::Regex;

use crate::document::{pattern, read_yaml};

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\{(\w+)(?::-?([^}]*))?\}|\$([A-Za-z_]\w*)"));

/// The `source_defaults` of the project's profile.
pub struct Defaults(PathBuf, yaml::Node);

impl Defaults {
    pub fn read(root: &Path, given: Option<&Path>) -> Result<Self> {
        let usual = [Some(root.join("profiles.yml")), dirs::home_dir().map(|home| home.join(".seeknal/profiles.yml"))];
        Ok(match given.map(Path::to_owned).or_else(|| usual.into_iter().flatten().find(|file| file.is_file())) {
            Some(file) => Self(file.clone(), read_yaml(&file)?),
            None => Self(PathBuf::new(), yaml::Node { line: 1, value: Value::Null }),
        })
    }

    /// Only these have their variables read, so an unset password of another connection does no harm.
    pub fn params(&self, source: &str) -> Result<Vec<(String, String)>> {
        let read = || {
            let all = Item::new("profile", &self.1).mapping()?.or_empty("source_defaults").mapping()?;
            let own = all.get(source).map(|item| item.mapping()).transpose()?;
            own.iter()
                .flat_map(Fields::iter)
                .map(|item| Ok((item.key.to_owned(), expanded(&item)?)))
                .collect::<Result<Vec<_>>>()
        };
        read().map_err(|error| error.at(self.0.display()))
    }
}

fn expanded(item: &Item<'_>) -> Result<String> {
    let mut unset = None;
    let text = item.text()?;
    let text = VARIABLE.replace_all(&text, |found: &regex::Captures<'_>| {
        let name = found.get(1).or(found.get(3)).map_or("", |name| name.as_str());
        std::env::var(name).ok().or(found.get(2).map(|default| default.as_str().to_owned())).unwrap_or_else(|| {
            unset = Some(item.invalid(format!("The environment variable `{name}` is not set, and has no default.")));
            String::new()
        })
    });
    unset.map_or(Ok(text.into_owned()), Err)
}
