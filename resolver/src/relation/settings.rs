//! A relation that keeps its own settings, whatever the session's are when it is resolved.

use std::sync::Arc;

use headrace_functions::Semantics;
use headrace_plan::dataframe::{FrameRelation, Opaque};
use headrace_plan::{Dialect, Relation, Result, Settings};

use crate::node::Node;
use crate::resolver::Resolver;

pub struct UnderSettings(Relation, Settings);

/// `relation` in Spark's dialect under `settings`.
pub fn under_settings(relation: Relation, settings: Settings) -> Relation {
    FrameRelation::Table(Opaque(Arc::new(UnderSettings(relation, settings)))).into()
}

impl Resolver<'_> {
    pub(super) fn under_settings(&self, UnderSettings(relation, settings): &UnderSettings) -> Result<Node> {
        let semantics = self.semantics_under(settings, Dialect::Spark);
        Resolver { semantics: &semantics, ..*self }.relation(relation)
    }

    /// Other rules for a part of this statement, which keeps its clock, its database and its supply of seeds.
    pub(super) fn semantics_under(&self, settings: &Settings, dialect: Dialect) -> Semantics {
        Semantics {
            database: self.semantics.database.clone(),
            origin: self.semantics.origin.clone(),
            seeds: Arc::clone(&self.semantics.seeds),
            ..Semantics::new(settings, dialect, self.semantics.now)
        }
    }
}
