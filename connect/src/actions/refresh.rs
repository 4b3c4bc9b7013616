//! Keeps a session's listings and caches in step with its own writes, as Spark does.

use headrace_engine::{Rows, Session};
use headrace_plan::command::{SaveMode, WriteTarget};
use headrace_plan::relation::TableName;
use headrace_plan::{Command, Result, Statement};
use headrace_storage::Location;

use crate::run::Run;

/// What a command changes: a path, or a table by the last part of its name.
pub struct Target {
    name: String,
    /// The files that were there stay.
    only_adds: bool,
}

impl Target {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), only_adds: false }
    }

    pub fn table(name: &TableName) -> Self {
        Self::named(name.0.last().map_or("", String::as_str))
    }

    pub fn of(command: &Command) -> Option<Self> {
        Some(match command {
            Command::Write(write) => {
                let target = match &write.target {
                    WriteTarget::Path(path) => Self::named(path),
                    WriteTarget::Table(name) => Self::table(name),
                };
                Self { only_adds: write.mode == SaveMode::Append, ..target }
            }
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

    pub(super) fn refresh(&self, Target { name, only_adds }: &Target) {
        // A glob stands for the folder that it is in.
        let locate = |path: &str| {
            let folder = path
                .find(['*', '?', '[', '{'])
                .map_or(path, |glob| path[..glob].rsplit_once('/').map_or(".", |(folder, _)| folder));
            Location::parse(folder, &self.spec.working_dir).ok()
        };
        let written = locate(name);
        let is_affected = |read: &String| {
            let overlaps = |(read, written): (Location, &Location)| {
                read == *written || read.relative_to(written).is_some() || written.relative_to(&read).is_some()
            };
            read.eq_ignore_ascii_case(name) || locate(read).zip(written.as_ref()).is_some_and(overlaps)
        };
        let state = self.session.state.lock();
        let mut listings = Vec::new();
        for cache in state.caches().filter(|cache| cache.is_wanted() && cache.uses().names.iter().any(is_affected)) {
            cache.empty();
            listings.extend(&cache.uses().listings);
        }
        if !only_adds {
            let queries = state.frames.values().map(|kept| &kept.query).chain(state.remote.values());
            let uses = queries.map(|query| &query.uses).chain(state.caches().map(|cache| cache.uses()));
            listings.extend(uses.flat_map(|uses| &uses.listings));
        }
        for listing in listings.into_iter().filter(|listing| listing.paths().iter().any(is_affected)) {
            *listing.table.lock() = None;
        }
    }
}
