//! Keeps a session's listings and caches in step with its own writes, as Spark does.

use std::sync::Arc;

use headrace_engine::{Rows, Session};
use headrace_plan::command::{SaveMode, WriteTarget};
use headrace_plan::relation::TableName;
use headrace_plan::{Command, Result, Statement};
use headrace_storage::Location;

use crate::places::Place;
use crate::run::Run;
use crate::uses::Listing;

/// What a command changes.
pub struct Target {
    place: WriteTarget,
    /// The files that were there stay.
    only_adds: bool,
}

impl Target {
    pub fn path(path: &str) -> Self {
        Self { place: WriteTarget::Path(path.to_owned()), only_adds: false }
    }

    fn table(name: &TableName) -> Self {
        Self { place: WriteTarget::Table(name.clone()), only_adds: false }
    }

    pub fn of(command: &Command) -> Option<Self> {
        Some(match command {
            Command::Write(write) => Self { place: write.target.clone(), only_adds: write.mode == SaveMode::Append },
            Command::Insert(insert) => Self { only_adds: !insert.overwrite, ..Self::table(&insert.table) },
            Command::CreateTable(create) => Self::table(&create.name),
            Command::Merge(merge) => Self::table(&merge.table),
            Command::Delete { table: name, .. }
            | Command::Update { table: name, .. }
            | Command::CreateView { name, .. }
            | Command::DropTable { name, .. }
            | Command::AlterTable { name, .. }
            | Command::RefreshTable { name }
            | Command::RepairTable { name }
            | Command::Truncate { name, .. } => Self::table(name),
            _ => return None,
        })
    }
}

impl Run {
    pub(crate) async fn change(&self, snapshot: &Session, command: Command) -> Result<Rows> {
        let target = Target::of(&command);
        let statement = Statement::Command(Box::new(command));
        let is_of_a_view = headrace_engine::dropped_view(&statement)
            .is_some_and(|name| snapshot.scope.temp_views.contains_key(&name.to_lowercase()));
        let rows = self.statement_in(snapshot, statement).await?;
        target.iter().filter(|_| !is_of_a_view).for_each(|target| self.refresh(target));
        Ok(rows)
    }

    pub(super) fn refresh(&self, Target { place, only_adds }: &Target) {
        // A glob stands for the folder that it is in.
        let locate = |path: &str| {
            let folder = path
                .find(['*', '?', '[', '{'])
                .map_or(path, |glob| path[..glob].rsplit_once('/').map_or(".", |(folder, _)| folder));
            Location::parse(folder, &self.spec.working_dir).ok()
        };
        let state = self.session.state.lock();
        let place = match place {
            WriteTarget::Path(path) => Place::Path(path.clone()),
            WriteTarget::Table(name) => Place::of(&name.0, &state.engine.database),
        };
        let folder = if let Place::Path(path) = &place { locate(path) } else { None };
        let holds = |outer: &Location, inner: &Location| inner == outer || inner.relative_to(outer).is_some();
        let is_inside = |path: &String| folder.as_ref().zip(locate(path)).is_some_and(|(own, read)| holds(own, &read));
        let is_around = |path: &String| folder.as_ref().zip(locate(path)).is_some_and(|(own, read)| holds(&read, own));
        let is_changed = |read: &Place| if let Place::Path(path) = read { is_inside(path) } else { *read == place };

        for cache in state.caches().filter(|cache| cache.is_wanted()) {
            let listings = cache.uses().listings.iter().filter(|listing| listing.paths().iter().any(is_inside));
            let listings: Vec<_> = listings.collect();
            if !listings.is_empty() || cache.has_read(is_changed) {
                listings.into_iter().for_each(|listing| listing.forget());
                cache.empty();
            }
        }
        if !only_adds {
            let queries = state.frames.values().map(|kept| &kept.query).chain(state.remote.values());
            let uses = queries.map(|query| &query.uses).chain(state.caches().map(|cache| cache.uses()));
            let is_stale =
                |listing: &&Arc<Listing>| listing.paths().iter().any(|path| is_inside(path) || is_around(path));
            uses.flat_map(|uses| &uses.listings).filter(is_stale).for_each(|listing| listing.forget());
        }
    }
}
