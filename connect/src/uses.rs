//! What a plan needs besides the engine's catalog.
//!
//! Listings and caches are slots that a plan looks into as it is resolved. So a view that was made long ago sees a
//! cache that was filled since, and emptying a slot makes every plan that has it read afresh.

use std::collections::BTreeSet;
use std::sync::Arc;

use headrace_catalog::QueryRunner;
use headrace_engine::Step;
use headrace_plan::dataframe::{FrameId, FrameRelation, Opaque};
use headrace_plan::relation::Source;
use headrace_plan::{Relation, Result};
use headrace_resolver::Table;
use itertools::Itertools;
use parking_lot::Mutex;

use crate::cache::{Cache, Stored};
use crate::run::Run;
use crate::translate::derived;

#[derive(Clone)]
pub struct Query {
    pub relation: Relation,
    pub uses: Uses,
}

#[derive(Clone, Default)]
pub struct Uses {
    pub listings: Vec<Arc<Listing>>,
    /// Each after those that it uses.
    pub caches: Vec<Arc<Cache>>,
    pub checkpoints: Vec<Arc<Stored>>,
    pub observations: Vec<Arc<Observation>>,
    /// In lower case, the words that may be views' names.
    pub names: BTreeSet<String>,
    /// Digests of local rows, which plans do not show.
    pub digests: Vec<u32>,
}

pub struct Observation {
    pub frame: FrameId,
    pub name: String,
    pub metrics: Relation,
}

/// The files and the schema that a read found when it was first used. As in Spark, it keeps to them.
pub struct Listing {
    pub source: Source,
    pub table: Mutex<Option<Table>>,
}

impl Listing {
    pub fn relation(self: Arc<Self>) -> Relation {
        derived([], move |_| {
            Ok(match self.table.lock().clone() {
                Some(table) => FrameRelation::Table(Opaque(Arc::new(table))).into(),
                None => Relation::Read(self.source.clone()),
            })
        })
    }

    pub fn forget(&self) {
        *self.table.lock() = None;
    }

    pub fn paths(&self) -> &[String] {
        if let Source::Files { paths, .. } = &self.source { paths } else { &[] }
    }
}

impl Uses {
    pub fn add(&mut self, other: &Self) {
        fn join<T>(own: &mut Vec<Arc<T>>, other: &[Arc<T>]) {
            if !other.is_empty() {
                *own = own.iter().chain(other).unique_by(|item| Arc::as_ptr(item)).cloned().collect();
            }
        }
        join(&mut self.listings, &other.listings);
        join(&mut self.caches, &other.caches);
        join(&mut self.checkpoints, &other.checkpoints);
        join(&mut self.observations, &other.observations);
        self.names.extend(other.names.iter().cloned());
        self.digests = self.digests.iter().chain(&other.digests).copied().unique().collect();
    }
}

impl Run {
    pub async fn list_files(&self, uses: &Uses) -> Result<()> {
        for listing in &uses.listings {
            if listing.table.lock().is_none() {
                let snapshot = self.snapshot();
                let step = Step::new(self.job(), &snapshot)?;
                // If the query does read it, it meets the error again.
                *listing.table.lock() =
                    self.job().unless_cancelled(step.context().catalog.open(&listing.source)).await.ok();
            }
        }
        Ok(())
    }

    /// Must come before a plan runs.
    pub async fn prepare(&self, uses: &Uses) -> Result<()> {
        self.list_files(uses).await?;
        for cache in &uses.caches {
            self.fill(cache).await?;
        }
        self.held.lock().extend(uses.checkpoints.iter().cloned());
        Ok(())
    }
}
