//! A source of local Parquet files that needs no change is stored by copying them.

use std::path::{Path, PathBuf};

use arrow::datatypes::DataType as ArrowType;
use datafusion::common::runtime::SpawnedTask;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderMetadata;
use headrace_functions::types::{from_arrow, to_arrow};
use headrace_plan::relation::Source;
use headrace_plan::{Error, Relation, Result};
use headrace_storage::confinement;
use itertools::Itertools;

use super::state;
use crate::document::file_error;
use crate::driver::{Driver, read_path};

impl Driver<'_> {
    /// The number of rows that `folder` now has, unless `rows` have to be computed.
    pub(super) async fn copy_files(&self, rows: &Relation, folder: &str) -> Result<Option<u64>> {
        let Relation::Stage { body, .. } = rows else { return Ok(None) };
        let Relation::Read(Source::Files { format, paths, schema: None, options }) = body.as_ref() else {
            return Ok(None);
        };
        let (target, mut files) = (self.locate(folder)?, Vec::new());
        for path in paths {
            let location = self.locate(path)?;
            confinement::check(&location)?;
            files.extend(location.local_path().filter(|file| file.is_file()));
        }
        let is_plain = format == "parquet" && options.iter().next().is_none() && files.len() == paths.len();
        let Some(path) = target.local_path().filter(|_| is_plain) else { return Ok(None) };
        confinement::check_change(&target)?;
        let copy = move || if need_no_change(&files) { replace(&path, &files).map(|()| true) } else { Ok(false) };
        if !SpawnedTask::spawn_blocking(copy).join().await.map_err(Error::internal)?? {
            return Ok(None);
        }
        Ok(Some(self.count(read_path("parquet", folder), Vec::new()).await?[0]))
    }
}

/// Whether any reader finds in each of the files just the columns that a result of their rows would have.
fn need_no_change(files: &[PathBuf]) -> bool {
    let columns = |file: &PathBuf| {
        let footer = ArrowReaderMetadata::load(&std::fs::File::open(file).ok()?, Default::default()).ok()?;
        // pandas would make some columns its index.
        Some(footer.schema().fields().clone()).filter(|_| !footer.schema().metadata().contains_key("pandas"))
    };
    let is_kept = |stored: &ArrowType| {
        *stored == ArrowType::Utf8 || from_arrow(stored).is_ok_and(|own| to_arrow(&own) == *stored)
    };
    let shared = files.iter().map(columns).all_equal_value();
    shared.ok().flatten().is_some_and(|fields| fields.iter().all(|field| is_kept(field.data_type())))
}

fn replace(folder: &Path, files: &[PathBuf]) -> Result<()> {
    // The run clears that folder, so a copy that is killed leaves nothing for long.
    let draft = folder.with_file_name("..").join(state::SCRATCH).join(uuid::Uuid::new_v4().to_string());
    let made = std::fs::create_dir_all(folder).and_then(|()| std::fs::create_dir_all(&draft));
    made.map_err(|error| file_error(folder, error))?;
    let copy = |(number, file): (usize, &PathBuf)| {
        let part = draft.join(format!("part-{number:05}.parquet"));
        std::fs::copy(file, &part)
            .and_then(|_| std::fs::File::open(&part)?.sync_data())
            .map_err(|error| file_error(file, error))
    };
    let replaced = files.iter().enumerate().try_for_each(copy).and_then(|()| state::remove(folder));
    let replaced = replaced.and_then(|()| std::fs::rename(&draft, folder).map_err(|error| file_error(folder, error)));
    state::remove(&draft).and(replaced)
}
