//! Runs a Flow of the Python package in the program's session, whose temporary views it can read.

use std::sync::Arc;

use headrace_engine::Step;
use headrace_plan::dataframe::FrameRelation;
use headrace_plan::job::RunArguments;
use headrace_plan::{Error, Relation, Result, Settings, Statement};
use headrace_resolver::under_settings;

use crate::run::Run;
use crate::translate::Sql;
use crate::uses::Query;

impl Run {
    /// Writes the Flow's output, or else keeps its rows as the DataFrame with the id `result`.
    pub(super) async fn flow(&self, text: &str, arguments: &str, result: &str) -> Result<()> {
        let arguments: RunArguments = serde_json::from_str(arguments).map_err(Error::invalid)?;
        let mut snapshot = Arc::unwrap_or_clone(self.snapshot());
        snapshot.settings.default_for_flows();
        // A parameter may name a view too.
        let words = arguments.params.values().fold(text.to_owned(), |words, value| words + " " + value);
        // In JSON, a word may follow the letter of an escape.
        let words = ["\\n", "\\r", "\\t"].iter().fold(words, |words, escape| words.replace(escape, " "));
        let ((), uses) = self.translate(|own| {
            own.note_sql(&words);
            Ok(())
        })?;
        self.prepare(&uses).await?;
        let step = Step::new(self.job(), &snapshot)?;
        let translation = headrace_flow::translate(text, &arguments, None, &snapshot.settings, &step);
        match self.job().unless_cancelled(translation).await?.statement {
            Statement::Query(rows) => {
                let rows = under_settings(rows, snapshot.settings.clone());
                let sql = Sql { text: words, ..Sql::default() };
                let (relation, uses) = self.translate(|own| Ok(own.pinned_sql(rows, sql)))?;
                let query = Query { relation: with_views_under(&self.snapshot().settings, relation), uses };
                self.columns(&query).await?;
                self.session.state.lock().remote.insert(result.to_owned(), query);
                Ok(())
            }
            Statement::Command(command) => self.change(&snapshot, *command).await.map(drop),
            _ => Err(Error::internal("A Flow is neither a query nor a write.")),
        }
    }
}

/// A view is the program's, so it keeps Spark's dialect and the session's ANSI mode inside a Flow.
fn with_views_under(settings: &Settings, mut pinned: Relation) -> Relation {
    if let Relation::Frame(frame) = &mut pinned
        && let FrameRelation::Pinned(own) = frame.as_mut()
        && let Some(own) = Arc::get_mut(own)
    {
        own.views.values_mut().for_each(|view| *view = under_settings(view.clone(), settings.clone()));
    }
    pinned
}
