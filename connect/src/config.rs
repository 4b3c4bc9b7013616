//! `spark.conf`. The engine checks and holds most settings, and the session holds those that only clients read.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use headrace_engine::Change;
use headrace_plan::secrets::{REDACTED, is_secret_name};
use headrace_plan::settings::{Setting, TIME_ZONE, names_a_store};
use headrace_plan::{Error, Result};

use crate::session::State;
use crate::wire::KeyValue;
use crate::wire::config_request::operation::OpType;

const WORKING_DIR: &str = "headrace.workingDir";
pub const CHECKPOINT_DIR: &str = "spark.checkpoint.dir";
pub const SESSION_TIMEOUT: &str = "spark.connect.session.manager.defaultSessionTimeout";
pub const DETACHED_TIMEOUT: &str = "spark.connect.execute.manager.detachedTimeout";

const OWN_PREFIXES: &[&str] = &[
    WORKING_DIR,
    CHECKPOINT_DIR,
    "spark.api.mode",
    "spark.connect.",
    "spark.pyspark.",
    "spark.python.",
    "spark.remote",
    "spark.sql.connect.",
    "spark.sql.execution.pandas.",
    "spark.sql.execution.pyspark.",
    "spark.sql.pyspark.",
    "spark.sql.repl.",
    "spark.sql.session.localRelation",
    "spark.sql.stackTracesInDataFrameContext",
    "spark.sql.timeType.enabled",
];

/// What clients and programs ask for, and the engine has no default of.
const DEFAULTS: &[(&str, &str)] = &[
    (DETACHED_TIMEOUT, "60s"),
    (SESSION_TIMEOUT, "24h"),
    ("spark.app.name", "PySpark"),
    ("spark.connect.session.planCompression.defaultAlgorithm", "NONE"),
    ("spark.connect.session.planCompression.threshold", "-1"),
    ("spark.sql.adaptive.enabled", "true"),
    ("spark.sql.connect.serverStacktrace.enabled", "false"),
    ("spark.sql.execution.arrow.pyspark.enabled", "true"),
    ("spark.sql.execution.arrow.pyspark.fallback.enabled", "true"),
    ("spark.sql.execution.arrow.pyspark.selfDestruct.enabled", "false"),
    ("spark.sql.execution.arrow.useLargeVarTypes", "false"),
    ("spark.sql.execution.pandas.inferPandasDictAsMap", "false"),
    ("spark.sql.execution.pandas.structHandlingMode", "legacy"),
    ("spark.sql.experimental.optimizer.transpilePyUDFs", "false"),
    ("spark.sql.legacy.execution.pandas.groupedMap.assignColumnsByName", "true"),
    ("spark.sql.pyspark.inferNestedDictAsStruct.enabled", "false"),
    ("spark.sql.pyspark.jvmStacktrace.enabled", "false"),
    ("spark.sql.pyspark.legacy.inferArrayTypeFromFirstElement.enabled", "false"),
    ("spark.sql.pyspark.legacy.inferMapTypeFromFirstPair.enabled", "false"),
    ("spark.sql.repl.eagerEval.enabled", "false"),
    ("spark.sql.repl.eagerEval.maxNumRows", "20"),
    ("spark.sql.repl.eagerEval.truncate", "20"),
    ("spark.sql.session.localRelationBatchOfChunksSizeBytes", "268435456"),
    ("spark.sql.session.localRelationCacheThreshold", "1048576"),
    ("spark.sql.session.localRelationChunkSizeBytes", "16777216"),
    ("spark.sql.session.localRelationChunkSizeRows", "10000"),
    ("spark.sql.session.localRelationSizeLimit", "1073741824"),
    ("spark.sql.shuffle.partitions", "200"),
    ("spark.sql.sources.default", "parquet"),
    ("spark.sql.stackTracesInDataFrameContext", "1"),
    ("spark.sql.timestampType", "TIMESTAMP_LTZ"),
    (TIME_ZONE.name, "UTC"),
];

impl State {
    pub fn configure(&mut self, operation: OpType) -> Result<Vec<KeyValue>> {
        let pair = |key: String, value: Option<&str>| KeyValue { value: value.map(str::to_owned), key };
        let found = |key: String| pair(key.clone(), self.setting(&key));
        Ok(match operation {
            OpType::Set(set) => {
                // Even if the client asks for silence: a setting that is dropped could change results.
                set.pairs.into_iter().try_for_each(|KeyValue { key, value }| self.set(key, value))?;
                Vec::new()
            }
            OpType::Unset(unset) => {
                unset.keys.into_iter().try_for_each(|key| self.set(key, None))?;
                Vec::new()
            }
            OpType::Get(get) => {
                if let Some(key) =
                    get.keys.iter().find(|key| self.setting(key).is_none() && Setting::named(key).is_none())
                {
                    return Err(Error::runtime("SQL_CONF_NOT_FOUND", format!("The setting `{key}` has no value.")));
                }
                get.keys.into_iter().map(found).collect()
            }
            OpType::GetOption(get) => get.keys.into_iter().map(found).collect(),
            OpType::GetWithDefault(get) => {
                let or_default = |KeyValue { key, value }| pair(key.clone(), self.given(&key).or(value.as_deref()));
                get.pairs.into_iter().map(or_default).collect()
            }
            OpType::GetAll(get) => {
                let names = self.engine.settings.iter().map(|(name, _)| name);
                let names: BTreeSet<&str> = names.chain(self.own_settings.keys().map(String::as_str)).collect();
                let prefix = get.prefix.unwrap_or_default();
                let shown = |name: &str| Some(pair(name.strip_prefix(&prefix)?.to_owned(), self.given(name)));
                names.into_iter().filter_map(shown).collect()
            }
            OpType::IsModifiable(ask) => {
                let is_modifiable = |key: &str| key.starts_with("spark.sql.") && self.setting(key).is_some();
                ask.keys.into_iter().map(|key| pair(key.clone(), Some(&is_modifiable(&key).to_string()))).collect()
            }
        })
    }

    pub fn set(&mut self, name: String, value: Option<String>) -> Result<()> {
        self.secrets.add_pairs(value.iter().map(|value| (&name, value)));
        if Setting::named(&name).is_none() && OWN_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            return self.set_own(name, value);
        }
        if !names_a_store(&name) {
            let mut engine = (*self.engine).clone();
            engine.apply(Change::Setting(name, value))?;
            self.engine = Arc::new(engine);
        } else if self.engine.settings.given(&name) != value.as_deref() {
            let mut settings = self.engine.settings.clone();
            match value {
                Some(value) => drop(settings.set(&name, &value)?),
                None => settings.unset(&name),
            }
            self.host = self.host.with_stores(&settings, &name)?;
            Arc::make_mut(&mut self.engine).settings = settings;
        }
        Ok(())
    }

    fn set_own(&mut self, name: String, value: Option<String>) -> Result<()> {
        let Some(value) = value else {
            self.own_settings.remove(&name);
            return Ok(());
        };
        let refusal =
            |wanted| Error::analysis("INVALID_CONF_VALUE", format!("`{name}` must be {wanted}, not `{value}`."));
        match name.as_str() {
            WORKING_DIR if !PathBuf::from(&value).is_absolute() => return Err(refusal("an absolute path")),
            WORKING_DIR => self.working_dir = PathBuf::from(&value),
            SESSION_TIMEOUT | DETACHED_TIMEOUT if parse_duration(&value).is_none() => {
                return Err(refusal("a time such as 90s, 15m or 2h"));
            }
            _ => {}
        }
        self.own_settings.insert(name, value);
        Ok(())
    }

    /// A cluster's own secrets are not for its clients.
    fn given(&self, name: &str) -> Option<&str> {
        let value = self.engine.settings.given(name);
        let is_withheld = !self.host.is_private() && is_secret_name(name) && self.initial.given(name) == value;
        self.own_settings
            .get(name)
            .map(String::as_str)
            .or(value.map(|value| if is_withheld { REDACTED } else { value }))
    }

    pub fn setting(&self, name: &str) -> Option<&str> {
        let own_default = || DEFAULTS.iter().find(|(known, _)| *known == name).map(|(_, value)| *value);
        self.given(name).or(Setting::named(name).and_then(|setting| setting.default)).or_else(own_default)
    }

    /// A private server ends with its program, so its sessions do not expire unless they ask to.
    pub fn duration(&self, name: &str) -> Duration {
        let value = if self.host.is_private() { self.given(name) } else { self.setting(name) };
        value.and_then(parse_duration).unwrap_or(Duration::MAX)
    }
}

fn parse_duration(text: &str) -> Option<Duration> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let seconds = match unit {
        "s" => 1,
        "m" | "min" => 60,
        "h" => 3600,
        "d" => 86_400,
        _ => return None,
    };
    Some(Duration::from_secs(digits.parse::<u64>().ok()?.checked_mul(seconds)?))
}
