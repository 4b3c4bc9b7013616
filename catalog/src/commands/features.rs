//! Writing a new version of a feature group.

use std::sync::Arc;

use headrace_functions::common_type;
use headrace_functions::time::zone::Zone;
use headrace_functions::types::sql_name;
use headrace_plan::command::{FeatureGroupMode, WriteFeatureGroup};
use headrace_plan::relation::{JoinCriteria, JoinKind};
use headrace_plan::shorthand::{Steps, all, binary, boolean, qualified};
use headrace_plan::{DataType, Error, Expr, Field, Relation, Result};
use headrace_resolver::Resolved;
use headrace_storage::write::{Commit, Destination, Existing, WrittenFile, settled};
use headrace_storage::{DataFile, FileTable, Format, Location};

use super::Run;
use super::columns::{declared, project, values};
use super::planned::{Planned, Storage};
use crate::feature_group::{DATA, METADATA, Metadata, Version, version_folder};
use crate::runner::Outcome;

const EVENT_TIME: &str = "event_time";

impl Run<'_> {
    pub(super) async fn write_feature_group(&self, write: WriteFeatureGroup) -> Result<Outcome> {
        let (stores, folder) = (&self.catalog.stores, self.catalog.feature_group_folder(&write.group)?);
        let rows = self.resolve(&write.query).await?;
        self.check_distinct(&rows.fields)?;
        if let Some(key) = write.group.join_keys.iter().find(|key| self.position(&rows.fields, key).is_none()) {
            let error =
                Error::analysis("UNRESOLVED_COLUMN", format!("The result has no column for the join key `{key}`."));
            return Err(error.suggesting(key, rows.fields.iter().map(|field| &field.name)));
        }
        let has_range = write.start_date.is_some() && self.position(&rows.fields, EVENT_TIME).is_some();
        let keeps_rows = write.mode != FeatureGroupMode::Overwrite || has_range;
        let (metadata, old) = settled(stores, &folder, || async {
            let old = if keeps_rows { self.catalog.open_features(folder.join(DATA)?).await? } else { None };
            Ok((Metadata::read(stores, &folder).await?, old))
        })
        .await?;
        let fields = self.common_fields(old.as_ref().map_or(&[], FileTable::fields), &declared(&rows.fields))?;
        let planned = self.plan_features(&rows, &fields).await?;
        if self.is_dry {
            return Ok(self.explain_write(&planned, &folder));
        }

        let existing = Existing::Archive { from: DATA.to_owned(), to: version_folder(metadata.latest_version()) };
        let staging = self.begin(&folder, &existing).await?;
        let prepared = async {
            let destination = Destination { prefix: format!("{DATA}/"), ..staging.destination()? };
            let mut files = self.run_write(&planned, destination.clone()).await?;
            if let Some(old) = old.filter(|_| !files.is_empty()) {
                let new = self.read(self.staged_table(&destination.folder, &files, &fields)?, Vec::new());
                let kept = self.kept_rows(&write, self.read(old, Vec::new()), new, &fields)?;
                let kept = headrace_resolver::resolve(&kept, &self.spark_context()).await?;
                files.extend(self.run_write(&self.plan_features(&kept, &fields).await?, destination).await?);
            }
            let version = Version {
                mode: match write.mode {
                    FeatureGroupMode::Overwrite => "overwrite",
                    FeatureGroupMode::Append => "append",
                    FeatureGroupMode::Merge => "merge",
                },
                start_date: write.start_date.clone(),
                end_date: write.end_date.clone(),
                rows: files.iter().map(|file| file.rows).sum(),
                fields: &fields,
            };
            let content = metadata.with(&version, self.spark.now, Zone::parse(&self.spark.time_zone)?)?;
            let unchanged = Some((METADATA.to_owned(), metadata.stored.clone()));
            Ok(Commit { files, existing, documents: vec![(METADATA.to_owned(), content)], unchanged })
        };
        let prepared = prepared.await;
        if prepared.as_ref().is_ok_and(|commit| commit.files.is_empty()) {
            staging.abort().await;
            return Ok(Outcome::written(folder, &[]));
        }
        self.conclude(staging, prepared, folder).await
    }

    /// The stored columns and then the new ones, each in a type that holds both sides.
    fn common_fields(&self, stored: &[Field], new: &[Field]) -> Result<Vec<Field>> {
        let mut fields = stored.to_vec();
        for field in new {
            let Some(position) = self.position(&fields, &field.name) else {
                fields.push(field.clone());
                continue;
            };
            let stored = &mut fields[position].data_type;
            *stored = common_type([&*stored, &field.data_type], &self.spark.spark(false)).ok_or_else(|| {
                let (name, old, new) = (&field.name, sql_name(stored), sql_name(&field.data_type));
                Error::analysis(
                    "INCOMPATIBLE_COLUMN_TYPE",
                    format!("The feature group stores `{name}` as {old}, and the result has {new}."),
                )
            })?;
        }
        Ok(fields)
    }

    async fn plan_features(&self, rows: &Resolved, fields: &[Field]) -> Result<Planned> {
        let given = values(rows);
        let column = |field: &Field| {
            let value = match self.position(&rows.fields, &field.name) {
                Some(position) => self.spark.cast(given[position].clone(), &field.data_type)?,
                None => headrace_functions::Typed::null(field.data_type.clone()),
            };
            Ok((field.name.clone(), value))
        };
        let rows = project(rows, fields.iter().map(column).collect::<Result<_>>()?)?;
        self.plan_write(&rows, Storage::plain(Format::Parquet.into(), &[])).await
    }

    /// Parquet files that this command has written into `folder`.
    pub(super) fn staged_table(&self, folder: &Location, files: &[WrittenFile], fields: &[Field]) -> Result<FileTable> {
        let file = |file: &WrittenFile| Ok(DataFile::new(folder.join(&file.path)?, file.size, Vec::new()));
        let files: Vec<DataFile> = files.iter().map(file).collect::<Result<_>>()?;
        FileTable::new(Format::Parquet.into(), fields, &[], Arc::new(files), &self.spark)
    }

    /// The rows of the latest version that go on into the new one.
    fn kept_rows(&self, write: &WriteFeatureGroup, old: Relation, new: Relation, fields: &[Field]) -> Result<Relation> {
        match write.mode {
            FeatureGroupMode::Append => Ok(old),
            FeatureGroupMode::Overwrite => {
                let day = Expr::column(EVENT_TIME).cast(DataType::Date);
                let bounds =
                    [(">=", &write.start_date), ("<=", &write.end_date)].into_iter().filter_map(|(operator, date)| {
                        Some(Expr::call(operator, [day.clone(), Expr::string(date.as_ref()?).cast(DataType::Date)]))
                    });
                let is_in_range = all([Expr::call("isnotnull", [day.clone()])].into_iter().chain(bounds));
                Ok(old.filter(Expr::call("not", [is_in_range])))
            }
            FeatureGroupMode::Merge => {
                if write.group.join_keys.is_empty() {
                    return Err(Error::invalid("The mode `merge` needs the entity's `join_keys`."));
                }
                let time = self.position(fields, EVENT_TIME).map(|_| EVENT_TIME);
                let keys = write
                    .group
                    .join_keys
                    .iter()
                    .map(String::as_str)
                    .chain(time)
                    .filter_map(|key| self.position(fields, key));
                let side =
                    |side: &str, key: &Field| qualified(side, Expr::column(&key.name)).cast(key.data_type.clone());
                let equalities =
                    keys.map(|key| Expr::call("<=>", [side("old", &fields[key]), side("new", &fields[key])]));
                let criteria = JoinCriteria::On(
                    equalities.reduce(|left, right| binary(left, "and", right)).unwrap_or(boolean(false)),
                );
                Ok(old.alias("old").join(new.alias("new"), JoinKind::Anti, criteria))
            }
        }
    }
}
