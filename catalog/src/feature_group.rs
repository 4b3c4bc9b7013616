//! Feature groups, in Seeknal's layout.

use bytes::Bytes;
use chrono::DateTime;
use headrace_functions::time::zone::Zone;
use headrace_plan::relation::FeatureGroup;
use headrace_plan::settings::FEATURE_STORE_DIR;
use headrace_plan::{Error, Field, Result};
use headrace_storage::write::{files, settled};
use headrace_storage::{FileTable, Format, Location, Stores, open_files};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::session::SessionCatalog;
use crate::warehouse::FEATURE_STORE;

/// The latest version: a file, or a folder of them.
pub(crate) const DATA: &str = "data.parquet";
pub(crate) const METADATA: &str = "_metadata.json";

/// The content of `_metadata.json`, whose unknown keys are kept.
pub(crate) struct Metadata {
    pub stored: Option<Bytes>,
    content: Value,
}

/// What one write adds to the metadata.
pub(crate) struct Version<'a> {
    pub mode: &'a str,
    pub start_date: Option<String>,
    pub end_date: Option<String>,
    pub rows: u64,
    pub fields: &'a [Field],
}

pub(crate) fn version_folder(version: u64) -> String {
    format!("_versions/{version}")
}

impl Metadata {
    pub async fn read(stores: &Stores, group: &Location) -> Result<Self> {
        let file = group.join(METADATA)?;
        let stored = files::get(stores, &file).await?;
        let content = match &stored {
            Some(bytes) => serde_json::from_slice(bytes).map(Value::Object).map_err(|error| {
                Error::failed(format!("The feature group's `{file}` is not a JSON object: {error}."))
            })?,
            None => json!({}),
        };
        Ok(Self { stored, content })
    }

    fn list(&self, key: &str) -> &[Value] {
        self.content[key].as_array().map_or(&[], Vec::as_slice)
    }

    pub fn latest_version(&self) -> u64 {
        self.list("versions").len() as u64
    }

    /// The file's content after `version`, which is written at the instant `now`.
    pub fn with(&self, version: &Version, now: i64, zone: Zone) -> Result<Vec<u8>> {
        let time = DateTime::from_timestamp_micros(zone.to_local(now)).unwrap_or_default();
        let entry = json!({
            "version": time.format("%Y%m%d_%H%M%S").to_string(),
            "start_date": version.start_date,
            "end_date": version.end_date,
            "mode": version.mode,
            "rows": version.rows,
            "timestamp": time.format("%Y-%m-%dT%H:%M:%S%.6f").to_string(),
        });
        let dates = self.list("watermarks").iter().filter_map(Value::as_str);
        let dates = dates.chain(version.start_date.as_deref()).chain(version.end_date.as_deref());
        let mut content = self.content.clone();
        content["versions"] = self.list("versions").iter().cloned().chain([entry]).collect();
        content["watermarks"] = dates.sorted().dedup().collect();
        content["schema"] = version.fields.iter().map(|field| (&field.name, field.data_type.to_string())).collect();
        serde_json::to_vec_pretty(&content).map_err(Error::internal)
    }
}

impl SessionCatalog {
    pub(crate) fn feature_group_folder(&self, group: &FeatureGroup) -> Result<Location> {
        let root = match group.root.as_deref().or(self.semantics.settings.text(&FEATURE_STORE_DIR)) {
            Some(root) => self.locate(root)?,
            None => self.warehouse_root()?.join(FEATURE_STORE)?,
        };
        let parts = [&group.project, &group.entity, &group.name];
        if let Some(part) = parts.iter().find(|part| part.is_empty() || part.starts_with('.') || part.contains('/')) {
            return Err(Error::invalid(format!("`{part}` cannot name a feature group, its project or its entity.")));
        }
        root.join(&parts.iter().join("/"))
    }

    /// The files in `data`, if there are any.
    pub(crate) async fn open_features(&self, data: Location) -> Result<Option<FileTable>> {
        if self.stores.file(&data).await?.is_none() && self.stores.list(&data).await?.files.is_empty() {
            return Ok(None);
        }
        open_files(&self.stores, &self.semantics, Format::Parquet.into(), &[data], None).await.map(Some)
    }

    pub(crate) async fn open_feature_group(&self, group: &FeatureGroup, version: Option<u64>) -> Result<FileTable> {
        let folder = self.feature_group_folder(group)?;
        settled(&self.stores, &folder, || self.open_version(&folder, version)).await
    }

    async fn open_version(&self, folder: &Location, version: Option<u64>) -> Result<FileTable> {
        let latest = Metadata::read(&self.stores, folder).await?.latest_version();
        let older = version.filter(|version| *version != latest.max(1));
        if let Some(table) = self.open_features(folder.join(&older.map_or(DATA.to_owned(), version_folder))?).await? {
            return Ok(table);
        }
        let name = folder.name();
        Err(match older.filter(|_| latest > 0) {
            Some(version) if (1..latest).contains(&version) => Error::invalid(format!(
                "The files of version {version} of the feature group `{name}` are gone from `{folder}`."
            )),
            Some(version) => {
                Error::invalid(format!("The feature group `{name}` has no version {version}. Its latest is {latest}."))
            }
            None => {
                let neighbours = self.stores.children(&folder.join("..")?).await?.folders;
                Error::analysis("PATH_NOT_FOUND", format!("The feature group `{name}` has no data in `{folder}`."))
                    .suggesting(name, neighbours.iter().map(Location::name).filter(|other| *other != name))
            }
        })
    }
}
