//! Gathers settings from a properties file and from `--conf`.

use std::collections::BTreeMap;
use std::path::Path;

use headrace_flow::advising;
use headrace_plan::settings::Effect;
use headrace_plan::{Error, ErrorKind, Result, Settings};
use java_properties::PropertiesIter;

use crate::args::ConfArgs;
use crate::text_file;

/// Spark's names for what `submit` also has flags for.
pub const MASTER: &str = "spark.master";
pub const APP_NAME: &str = "spark.app.name";
pub const DEPLOY_MODE: &str = "spark.submit.deployMode";

/// Says once which settings, and which of `inert_flags`, have no effect.
pub fn gather(args: &ConfArgs, inert_flags: Vec<String>) -> Result<Settings> {
    let mut pairs = args.properties_file.as_deref().map(read_properties).transpose()?.unwrap_or_default();
    pairs.extend(args.conf.iter().cloned());
    let mut settings = Settings::default();
    let mut inert = inert_flags;
    for (name, value) in pairs {
        let effect = settings.set(&name, &value).map_err(|error| match error.kind {
            ErrorKind::Unsupported => advising(error, "Leave it out if the job does not depend on it."),
            _ => error,
        })?;
        if effect == Effect::None && ![MASTER, APP_NAME, DEPLOY_MODE].contains(&name.as_str()) {
            inert.push(name);
        } else if let Some(meant) = with_sparks_prefix(&name, &value) {
            eprintln!("`{name}` only defines a variable. Did you mean the setting `{meant}`?");
        }
    }
    if !inert.is_empty() {
        eprintln!("These only size or tune Spark, and have no effect: {}.", inert.join(", "));
    }
    Ok(settings)
}

/// Any name outside Spark's is the user's own, so a setting whose prefix is missing or misspelt would pass unnoticed.
fn with_sparks_prefix(name: &str, value: &str) -> Option<String> {
    let (_, rest) = name.split_once('.').filter(|(first, _)| !["spark", "headrace"].contains(first))?;
    [format!("spark.{name}"), format!("spark.hadoop.{name}"), format!("spark.{rest}")]
        .into_iter()
        .find(|meant| Settings::default().set(meant, value) == Ok(Effect::Honoured))
}

fn read_properties(path: &Path) -> Result<BTreeMap<String, String>> {
    let text = text_file::read(path)?;
    let mut pairs = BTreeMap::new();
    PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
        .read_into(|name, value| drop(pairs.insert(name, value.trim().to_owned())))
        .map_err(|error| Error::invalid(error).at(path.display()))?;
    Ok(pairs)
}
