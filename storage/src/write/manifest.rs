//! Commits that take several steps. Creating the manifest decides the commit; the steps that it
//! lists can then be repeated by anybody, in any number of processes at once.
//!
//! A write's staged `_SUCCESS` moves last. A manifest that finds it gone is finished already or was revoked,
//! and changes nothing.

use headrace_plan::{Error, Result};
use object_store::ObjectStoreExt;
use serde::{Deserialize, Serialize};

use super::files;
use super::lease::WORK_FOLDER;
use crate::location::Location;
use crate::stores::{Stores, store_error};

/// Holds the id of the last write, so that a reader can tell that one has happened.
pub(super) const SUCCESS: &str = "_SUCCESS";
const SUFFIX: &str = ".manifest";
const VERSION: u32 = 1;
const MAX_LISTINGS: usize = 20;

/// Paths are relative to the table. The steps happen in the order of the fields.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// Files of the table that move aside, each with where to.
    pub(super) archived: Vec<(String, String)>,
    /// Files that move from the staging folder to the same path in the table.
    pub(super) added: Vec<String>,
    pub(super) removed: Vec<String>,
    /// Staged like `added`. They describe the table, so they move last, in order.
    pub(super) documents: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    steps: T,
}

impl Manifest {
    /// Commits the write `id`. A repeat changes nothing, as the first manifest stays.
    pub(super) async fn create(&self, stores: &Stores, table: &Location, id: &str) -> Result<()> {
        let content = serde_json::to_vec(&Stored { version: VERSION, steps: self }).map_err(Error::internal)?;
        files::put_new(stores, &location(table, id)?, content).await.map(drop)
    }

    /// Finishes the write `id` if it has a manifest, and otherwise makes void any that it creates later.
    pub(super) async fn revoke(stores: &Stores, table: &Location, id: &str) -> Result<()> {
        let marker = staged_marker(id);
        if stores.file(&table.join(&marker)?).await?.is_some() {
            Self { removed: vec![marker], ..Self::default() }.create(stores, table, id).await?;
        }
        Self::finish(stores, table, id).await.map(drop)
    }

    /// Takes the steps of the write `id` that are still to be taken, and says whether there were any.
    pub(super) async fn finish(stores: &Stores, table: &Location, id: &str) -> Result<bool> {
        let file = location(table, id)?;
        let Some(content) = files::get(stores, &file).await? else { return Ok(false) };
        let steps = async { Self::parse(&content)?.apply(stores, table, id).await };
        match steps.await {
            Ok(had_steps) => files::delete(stores, table, vec![file]).await.map(|()| had_steps),
            // Somebody else may have finished it, and a later write removed its files.
            Err(error) => match stores.file(&file).await? {
                Some(_) => Err(error.at(format!("the unfinished commit `{file}`"))),
                None => Ok(false),
            },
        }
    }

    fn parse(content: &[u8]) -> Result<Self> {
        let unreadable = |error| Error::failed(format!("The manifest cannot be read: {error}."));
        let stored: Stored<serde_json::Value> = serde_json::from_slice(content).map_err(unreadable)?;
        if stored.version != VERSION {
            let message = format!("The manifest has version {}, and this Headrace reads {VERSION}.", stored.version);
            return Err(Error::unsupported(message));
        }
        serde_json::from_value(stored.steps).map_err(unreadable)
    }

    async fn apply(&self, stores: &Stores, table: &Location, id: &str) -> Result<bool> {
        let is_marked = self.documents.iter().any(|name| name == SUCCESS);
        if is_marked && stores.file(&table.join(&staged_marker(id))?).await?.is_none() {
            return Ok(false);
        }
        let inside = |path: &String| {
            let location = table.join(path)?;
            match location.relative_to(table) {
                Some(relative) if !relative.is_empty() => Ok(location),
                _ => Err(Error::failed(format!("The manifest names `{path}`, which is outside the table."))),
            }
        };
        let staging = table.join(&format!("{WORK_FOLDER}/{id}"))?;
        let staged =
            |paths: &[String]| paths.iter().map(|path| Ok((staging.join(path)?, inside(path)?))).collect::<Result<_>>();
        let archived =
            self.archived.iter().map(|(from, to)| Ok((inside(from)?, inside(to)?))).collect::<Result<_>>()?;
        files::move_all(stores, table, archived).await?;
        files::move_all(stores, table, staged(&self.added)?).await?;
        files::delete(stores, table, self.removed.iter().map(inside).collect::<Result<_>>()?).await?;
        for document in self.documents.chunks(1) {
            files::move_all(stores, table, staged(document)?).await?;
        }
        Ok(true)
    }
}

fn staged_marker(id: &str) -> String {
    format!("{WORK_FOLDER}/{id}/{SUCCESS}")
}

fn location(table: &Location, id: &str) -> Result<Location> {
    table.join(&format!("{WORK_FOLDER}/{id}{SUFFIX}"))
}

/// The writes that are committed but not finished, oldest first.
async fn unfinished(stores: &Stores, table: &Location) -> Result<Vec<String>> {
    let mut files = stores.children(&table.join(WORK_FOLDER)?).await?.files;
    files.sort_by_key(|file| file.modified);
    Ok(files.iter().filter_map(|file| file.location.name().strip_suffix(SUFFIX)).map(str::to_owned).collect())
}

pub(super) async fn finish_all(stores: &Stores, table: &Location) -> Result<()> {
    for id in unfinished(stores, table).await? {
        Manifest::finish(stores, table, &id).await?;
    }
    Ok(())
}

/// Changes with every commit.
async fn generation(stores: &Stores, table: &Location) -> Result<Option<String>> {
    let marker = table.join(SUCCESS)?;
    if marker.local_path().is_some() {
        return Ok(files::get(stores, &marker).await?.map(|id| String::from_utf8_lossy(&id).into_owned()));
    }
    match stores.store(&marker)?.head(marker.path()).await {
        Ok(object) => Ok(object.e_tag),
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(store_error(&marker, error)),
    }
}

/// Runs `list` on a whole state of `table`: it finishes any half-done commit first, and runs again if
/// one happened meanwhile.
pub async fn settled<T, F: Future<Output = Result<T>>>(
    stores: &Stores,
    table: &Location,
    list: impl Fn() -> F,
) -> Result<T> {
    for _ in 0..MAX_LISTINGS {
        // A commit changes the generation before it drops its manifest, so one that overlaps the
        // listing shows in one or the other.
        let before = generation(stores, table).await?;
        let listing = list().await;
        if !unfinished(stores, table).await?.is_empty() {
            finish_all(stores, table).await?;
        } else if generation(stores, table).await? == before {
            return listing;
        }
    }
    Err(Error::failed(format!("`{table}` changed each of the {MAX_LISTINGS} times that it was listed. Try again.")))
}
