//! Opening files, folders and globs as `spark.read` does.

use std::sync::Arc;

use headrace_functions::Semantics;
use headrace_functions::cast::parse::parse_timestamp;
use headrace_functions::time::zone::Zone;
use headrace_plan::relation::Options;
use headrace_plan::settings::PARTITION_TYPE_INFERENCE;
use headrace_plan::{DataType, Error, Field, Result};

use crate::discover::{Layout, discover, infer_type};
use crate::format::FileFormat;
use crate::listing::{Children, FileEntry};
use crate::location::Location;
use crate::stores::Stores;
use crate::table::FileTable;
use crate::{formats, glob};

/// A reader's option that adds a partition column: JSON of its name, and of each file's value by its path.
pub const FILE_LABELS: &str = "headrace.fileLabels";

/// Lists `paths` now. Without a `schema`, one is inferred from the files. Partition columns come last.
pub async fn open_files(
    stores: &Arc<Stores>,
    semantics: &Semantics,
    mut format: FileFormat,
    paths: &[Location],
    schema: Option<&[Field]>,
) -> Result<FileTable> {
    let Layout { mut columns, mut files } = find_files(stores, semantics, &format.options, paths).await?;
    if let Some(labels) = format.options.take(FILE_LABELS) {
        let (column, mut labels): (String, std::collections::HashMap<String, String>) =
            serde_json::from_str(&labels).map_err(|error| Error::invalid(error).at(FILE_LABELS))?;
        columns.push(column);
        files.iter_mut().for_each(|file| file.partition_values.push(labels.remove(&file.location.to_string())));
    }
    let is_partition = |field: &Field| columns.iter().any(|name| semantics.same_name(name, &field.name));
    let mut fields = match schema {
        Some(schema) => schema.iter().filter(|field| !is_partition(field)).cloned().collect(),
        None => {
            formats::infer_schema(stores, semantics, &format, &files).await?.ok_or_else(|| no_schema(&format, paths))?
        }
    };
    for (position, name) in columns.iter().enumerate() {
        let declared = schema.into_iter().flatten().find(|field| semantics.same_name(&field.name, name));
        let field = match declared {
            Some(field) => field.clone(),
            None if semantics.settings.flag(&PARTITION_TYPE_INFERENCE) => Field::nullable(
                name,
                infer_type(files.iter().filter_map(|file| file.partition_values[position].as_deref())),
            ),
            None => Field::nullable(name, DataType::String),
        };
        // A column that the files also hold keeps its place, but takes the folders' values.
        match fields.iter_mut().find(|stored| semantics.same_name(&stored.name, name)) {
            Some(stored) => *stored = field,
            None => fields.push(field),
        }
    }
    check_distinct(&fields, semantics)?;
    FileTable::new(format, &fields, &columns, Arc::new(files), semantics)
}

async fn find_files(stores: &Stores, semantics: &Semantics, options: &Options, paths: &[Location]) -> Result<Layout> {
    let (mut entries, mut named, mut bases) = (Vec::new(), Vec::new(), Vec::new());
    for path in paths {
        let Children { files, folders } = resolve(stores, path).await?;
        named.extend(files.iter().map(|file| file.location.clone()).chain(folders.iter().cloned()));
        bases.extend(files.iter().filter_map(|file| file.location.parent()));
        entries.extend(files);
        for folder in folders {
            entries.extend(list_table(stores, &folder).await?);
            bases.push(folder);
        }
    }
    apply_file_filters(&mut entries, options, semantics)?;
    if options.flag("recursiveFileLookup")?.unwrap_or(false) {
        let files = entries.into_iter().map(|entry| crate::DataFile::new(entry.location, entry.size, Vec::new()));
        return Ok(Layout { columns: Vec::new(), files: files.collect() });
    }
    if let Some(base) = options.get("basePath") {
        bases = vec![base_path(base, &named)?];
    }
    bases.sort_unstable();
    named.sort_unstable();
    let is_named = |location: &Location| named.binary_search(location).is_ok();
    discover(entries, &bases, |file| is_named(file) || file.parent().is_some_and(|folder| is_named(&folder)))
}

/// The data files that a path or a glob names, with those in the folders that it names.
pub async fn matching_files(stores: &Stores, path: &Location) -> Result<Vec<FileEntry>> {
    let Children { mut files, folders } = resolve(stores, path).await?;
    for folder in folders {
        files.extend(list_table(stores, &folder).await?);
    }
    Ok(files)
}

/// The files and folders that one path names.
async fn resolve(stores: &Stores, path: &Location) -> Result<Children> {
    if let Some(file) = stores.file(path).await? {
        return Ok(Children { files: vec![file], folders: Vec::new() });
    }
    if stores.is_folder(path).await? {
        return Ok(Children { files: Vec::new(), folders: vec![path.clone()] });
    }
    let matched = glob::expand(stores, path).await?;
    if !matched.files.is_empty() || !matched.folders.is_empty() {
        return Ok(matched);
    }
    let Children { files, folders } = match path.parent() {
        Some(parent) => stores.children(&parent).await.unwrap_or_default(),
        None => Children::default(),
    };
    let neighbours = files.iter().map(|file| &file.location).chain(&folders).map(Location::name);
    Err(Error::analysis("PATH_NOT_FOUND", format!("The path `{path}` does not exist."))
        .suggesting(path.name(), neighbours))
}

/// The data files under a table's folder, between commits.
pub(crate) async fn list_table(stores: &Stores, folder: &Location) -> Result<Vec<FileEntry>> {
    crate::write::settled(stores, folder, || list_data(stores, folder)).await
}

pub(crate) async fn list_data(stores: &Stores, folder: &Location) -> Result<Vec<FileEntry>> {
    let mut listing = stores.list(folder).await?;
    // A partition that has a place of its own has its own commits.
    if listing.hidden.iter().any(|name| name == crate::write::WORK_FOLDER) {
        listing = crate::write::settled(stores, folder, || stores.list(folder)).await?;
    }
    let has = |name: &str| listing.hidden.iter().any(|hidden| hidden == name);
    if has("_delta_log") {
        let message = format!("`{folder}` is a Delta table, whose folder also holds deleted rows. Read it as `delta`.");
        return Err(Error::analysis("DELTA_INVALID_FORMAT", message));
    }
    if has("_spark_metadata") {
        return Err(Error::unsupported(format!(
            "A Spark stream wrote `{folder}`, and Headrace does not read its log of committed files. \
             To read every file there, use the path `{folder}/*`."
        )));
    }
    Ok(listing.files)
}

/// A relative `basePath` is the end of a folder above the paths.
fn base_path(text: &str, paths: &[Location]) -> Result<Location> {
    let base = Location::try_from(text.to_owned()).ok().or_else(|| {
        let ending = format!("/{}", text.trim_start_matches("./").trim_end_matches('/'));
        std::iter::successors(paths.first().cloned(), Location::parent)
            .find(|above| above.to_string().ends_with(&ending))
    });
    base.filter(|base| paths.iter().all(|path| path.relative_to(base).is_some())).ok_or_else(|| {
        Error::invalid(format!("The `basePath`, `{text}`, must be a folder above every path that is read."))
    })
}

fn apply_file_filters(entries: &mut Vec<FileEntry>, options: &Options, semantics: &Semantics) -> Result<()> {
    if let Some(pattern) = options.get("pathGlobFilter") {
        let regex = glob::name_regex(pattern)?;
        entries.retain(|entry| regex.is_match(entry.location.name()));
    }
    for (option, side) in [("modifiedBefore", std::cmp::Ordering::Less), ("modifiedAfter", std::cmp::Ordering::Greater)]
    {
        let Some(text) = options.get(option) else { continue };
        let zone = Zone::parse(options.get("timeZone").unwrap_or(&semantics.time_zone))?;
        let limit = parse_timestamp(text, zone).ok_or_else(|| {
            Error::invalid(format!("The option `{option}` must be like 2024-01-31T13:00:00, not `{text}`."))
        })?;
        entries.retain(|entry| entry.modified.timestamp_micros().cmp(&limit) == side);
    }
    Ok(())
}

fn check_distinct(fields: &[Field], semantics: &Semantics) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    let key = |name: &str| if semantics.case_sensitive { name.to_owned() } else { name.to_lowercase() };
    match fields.iter().find(|field| !seen.insert(key(&field.name))) {
        Some(field) => {
            Err(Error::analysis("COLUMN_ALREADY_EXISTS", format!("The data has two columns named `{}`.", field.name)))
        }
        None => Ok(()),
    }
}

fn no_schema(format: &FileFormat, paths: &[Location]) -> Error {
    let paths = itertools::join(paths, "`, `");
    Error::analysis(
        "UNABLE_TO_INFER_SCHEMA",
        format!("There is no {} data in `{paths}` to infer a schema from. Give a schema.", format.kind),
    )
}
