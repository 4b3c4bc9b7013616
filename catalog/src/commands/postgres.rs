//! Writing to PostgreSQL: through the `jdbc` format, through a table or a view of it, and for projects.

use std::pin::pin;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{Either, select};
use headrace_plan::command::{Insert, SaveMode};
use headrace_plan::job::Written;
use headrace_plan::relation::{Options, Source};
use headrace_plan::{Error, Relation, Result};
use headrace_postgres::{Load, PostgresTable, Transaction, jdbc};
use headrace_resolver::Resolved;

use super::Run;
use super::partitions::Selection;
use crate::entry::Entry;
use crate::journal::{Intent, Write};
use crate::runner::{Outcome, RESULT_LOST};

/// How often a load starts, if executors are lost with its rows.
const MOST_RUNS: usize = 4;

impl Run<'_> {
    pub(super) async fn save_jdbc(&self, rows: &Resolved, options: &Options, mode: SaveMode) -> Result<Outcome> {
        self.load(rows, &jdbc::load(options, mode, &self.catalog.working_dir)?).await
    }

    pub(crate) async fn load_query(&self, query: &Relation, load: &Load) -> Result<Outcome> {
        self.load(&self.resolve(query).await?, load).await
    }

    async fn load(&self, rows: &Resolved, load: &Load) -> Result<Outcome> {
        if self.is_dry {
            return Ok(self.explain_as(self.runner.physical_plan(rows.plan.clone()).await?));
        }
        let target = format!("{} at {}", load.table, load.connection);
        let written = |rows| Outcome::Written(Written { target: target.clone(), rows, files: 0, bytes: 0 });
        let prepare = async {
            // Only the command has the password, so its intent could not be settled before it ran again.
            let interrupted = self.catalog.journal.as_ref().and_then(|journal| journal.interrupted());
            if let Some(Intent { write: Some(Write::Postgres(earlier)), .. }) = interrupted
                && let Some(rows) = load.settle(&earlier).await?
            {
                return Ok((None, written(rows)));
            }
            let mut runs = 1;
            loop {
                match self.fill(rows, load).boxed().await {
                    Ok(Some((transaction, rows))) => return Ok((Some(transaction), written(rows))),
                    Ok(None) => return Ok((None, Outcome::Skipped { target: target.clone() })),
                    Err(error) if error.class.as_deref() == Some(RESULT_LOST) && runs < MOST_RUNS => runs += 1,
                    Err(error) => return Err(error),
                }
            }
        };
        let (transaction, outcome) = match select(pin!(prepare), self.runner.cancelled()).await {
            Either::Left((prepared, _)) => prepared?,
            Either::Right(_) => return Err(Error::cancelled()),
        };
        if let Some(transaction) = transaction {
            self.note(Some(Write::Postgres(transaction.attempt().clone())), Some(&outcome)).await?;
            transaction.commit().await?;
        }
        Ok(outcome)
    }

    /// The transaction, with only its commit left, and its number of rows. `None` if the mode skips the table.
    async fn fill<'l>(&self, rows: &Resolved, load: &'l Load) -> Result<Option<(Transaction<'l>, u64)>> {
        let plan = self.runner.physical_plan(rows.plan.clone()).await?;
        let mut transaction = Transaction::begin(load).await?;
        // If this driver freezes, its successor has to know whose locks are in the way.
        self.note(Some(Write::Postgres(transaction.attempt().clone())), None).await?;
        if !transaction.claim().await? {
            return Ok(None);
        }
        let batches = self.runner.execute(Arc::clone(&plan)).await?;
        let count = transaction.write(&rows.fields, batches, PostgresTable::is_in(plan.as_ref())).await?;
        Ok(Some((transaction, count)))
    }

    /// As in Spark, a query's rows replace those of a table that the database already has.
    pub(super) async fn create_jdbc(
        &self,
        mut entry: Entry,
        options: &Options,
        rows: Option<Resolved>,
    ) -> Result<Outcome> {
        if self.catalog.registry_address()?.metastore.is_some() {
            return Err(crate::metastore::no_jdbc());
        }
        if rows.is_none() {
            let schema = Some(entry.definition.fields.as_slice()).filter(|fields| !fields.is_empty());
            entry.definition.fields = self.catalog.open_jdbc(options, schema).await?.fields();
        }
        let outcome = match rows {
            Some(rows) => self.save_jdbc(&rows, options, SaveMode::Overwrite).await?,
            None => Outcome::Done,
        };
        if !self.is_dry {
            // A cluster would store a step, and a password may be too short to be recognised there.
            self.catalog.registry()?.create_table(&Entry { external: true, ..entry }).await?;
        }
        Ok(outcome)
    }

    /// The options of the temporary view that `insert` names, if that is of the format `jdbc`.
    pub(super) fn jdbc_view(&self, insert: &Insert) -> Option<Options> {
        let view = match insert.table.0.as_slice() {
            [name] => self.context().scope.temp_views.get(&name.to_lowercase()),
            _ => None,
        };
        match view.map(|view| view.view.query.as_ref()) {
            Some(Relation::Read(Source::Files { format, options, .. })) if jdbc::is_format(format) => {
                Some(options.clone())
            }
            _ => None,
        }
    }

    pub(super) async fn insert_jdbc(&self, insert: &Insert, options: &Options) -> Result<Outcome> {
        if !insert.partition.is_empty() || insert.replace_where.is_some() {
            return Err(Error::invalid("A `jdbc` table takes neither PARTITION nor REPLACE WHERE."));
        }
        let fields = self.catalog.open_jdbc(options, None).await?.fields();
        let rows =
            self.name_columns(self.resolve(&insert.query).await?, insert, &fields, &Selection::default(), &[])?;
        let mut rows = self.fit_inserted(&rows, insert, &fields).await?;
        rows.fields = fields;
        self.save_jdbc(&rows, options, if insert.overwrite { SaveMode::Overwrite } else { SaveMode::Append }).await
    }
}
