//! `spark.sql`, and temporary views.

use std::sync::{Arc, LazyLock};

use arrow::compute::concat_batches;
use headrace_engine::{Rows, Session};
use headrace_plan::pattern;
use headrace_plan::statement::SessionStatement;
use headrace_plan::{Dialect, Relation, Result, Statement};
use headrace_resolver::{TempView, View as Definition};
use headrace_storage::spark_schema;
use regex::Regex;

use crate::batches::{client_schema, encode, for_client};
use crate::cache::Cache;
use crate::operation::Operation;
use crate::run::Run;
use crate::session::View;
use crate::translate::{Sql, required};
use crate::uses::{Query, Uses};
use crate::wire;
use crate::wire::catalog::CatType;
use crate::wire::execute_plan_response::{ResponseType, SqlCommandResult};
use crate::wire::relation::RelType;

/// Statements that mean something only in a session that has caches.
static ABOUT_CACHES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?isx) ^\s* (?: CLEAR \s+ CACHE
        | CACHE \s+ (?: LAZY \s+ )? TABLE \s+ (?<cache> [\w.`]+ ) (?: \s+ (?: AS \s+ )? (?<query> (?: SELECT | WITH | \( ) .* ) )?
        | UNCACHE \s+ TABLE \s+ (?<if_exists> IF \s+ EXISTS \s+ )? (?<uncache> [\w.`]+ )
        | ANALYZE \s+ TABLE \s+ (?<analyze> [\w.`]+ ) \s [^;]* COMPUTE \s+ STATISTICS [^;]* ) [\s;]* $",
    )
});

impl Run {
    pub(super) async fn sql(&self, command: &wire::SqlCommand, operation: &Operation) -> Result<()> {
        let (sql, uses) =
            self.translate(|translator| match command.input.as_ref().and_then(|input| input.rel_type.as_ref()) {
                Some(RelType::Sql(sql)) => translator.sql(sql, &[]),
                Some(RelType::WithRelations(with)) => {
                    match with.root.as_ref().and_then(|root| root.rel_type.as_ref()) {
                        Some(RelType::Sql(sql)) => translator.sql(sql, &with.references),
                        _ => required(None),
                    }
                }
                _ => translator.sql(&of_old_client(command), &[]),
            })?;
        let result = match self.about_caches(&sql, &uses).await? {
            true => self.local_relation(Rows::none()).await?,
            false => self.sql_statement(sql, uses, operation).await?,
        };
        let relation = Some(wire::Relation { common: None, rel_type: Some(result) });
        operation.reply(ResponseType::SqlCommandResult(SqlCommandResult { relation })).await
    }

    /// A query is only checked. Anything else runs now, and once.
    async fn sql_statement(&self, sql: Sql, uses: Uses, operation: &Operation) -> Result<RelType> {
        let rows = match sql.parse()? {
            Statement::Query(query) => {
                let query =
                    Query { relation: self.translate(|translator| Ok(translator.pinned_sql(query, sql)))?.0, uses };
                self.columns(&query).await?;
                return Ok(RelType::CachedRemoteRelation(self.keep_remote(query)));
            }
            Statement::Session(SessionStatement::Set { key: Some(key), value }) => {
                let mut state = self.session.state.lock();
                if value.is_some() {
                    state.set(key.clone(), value)?;
                }
                let shown = state.secrets.redact(state.setting(&key).unwrap_or("<undefined>"));
                Rows::of_text(&["key", "value"], &[vec![&key, &shown]])?
            }
            Statement::Session(SessionStatement::CreateTempView { name, columns, query, replace }) => {
                let follows_views = sql.frames.is_empty();
                let relation =
                    if follows_views { query } else { self.translate(|own| Ok(own.pinned_sql(query, sql)))?.0 };
                self.define_view(
                    name,
                    columns,
                    View { cache: Cache::new(Query { relation, uses }), follows_views },
                    replace,
                )
                .await?
            }
            Statement::Block { text, start } => {
                if !sql.frames.is_empty() {
                    return Err(headrace_plan::Error::unsupported(
                        "A BEGIN block cannot name a DataFrame. Use a view.",
                    ));
                }
                self.job().run_block(&text, start, &mut super::block::SharedSession { run: self, uses }).await?
            }
            statement => {
                self.prepare(&uses).await?;
                self.observe(&uses, operation).await?;
                let snapshot = self.with_frames(sql).await?;
                match statement {
                    Statement::Command(command) => self.change(&snapshot, *command).await?,
                    other => self.statement_in(&snapshot, other).await?,
                }
            }
        };
        self.local_relation(rows).await
    }

    /// The session, with a view for each DataFrame that the statement names.
    async fn with_frames(&self, sql: Sql) -> Result<Arc<Session>> {
        let mut snapshot = self.snapshot();
        for (name, relation) in sql.frames {
            let semantics = headrace_engine::Step::new(self.job(), &snapshot)?.semantics;
            let fields = self.columns(&Query { relation: relation.clone(), uses: Uses::default() }).await?;
            let view = Definition { query: Arc::new(relation), columns: Vec::new(), dialect: Dialect::Spark };
            let columns = fields.into_iter().map(|field| field.name).collect();
            Arc::make_mut(&mut snapshot).scope.temp_views.insert(name, TempView { view, semantics, columns });
        }
        Ok(snapshot)
    }

    async fn local_relation(&self, rows: Rows) -> Result<RelType> {
        let fields = rows.fields.clone();
        let batches =
            self.collect(rows).await?.iter().map(|batch| for_client(batch, &fields)).collect::<Result<Vec<_>>>()?;
        let batch = concat_batches(&client_schema(&fields), &batches).map_err(headrace_plan::Error::internal)?;
        Ok(RelType::LocalRelation(wire::LocalRelation {
            data: Some(encode(&batch)?),
            schema: Some(spark_schema::to_json(&fields)),
        }))
    }

    /// Whether the statement was one of [`ABOUT_CACHES`].
    async fn about_caches(&self, sql: &Sql, uses: &Uses) -> Result<bool> {
        let Some(found) = ABOUT_CACHES.captures(&sql.text) else { return Ok(false) };
        let part = |name| found.name(name).map(|part| part.as_str().to_owned());
        let call = if let Some(table_name) = part("cache") {
            if let Some(query) = part("query") {
                let relation = headrace_sql::parse_query(&query, Dialect::Spark)?;
                let view = View { cache: Cache::new(Query { relation, uses: uses.clone() }), follows_views: true };
                self.define_view(headrace_sql::parse_table_name(&table_name)?.0.join("."), Vec::new(), view, false)
                    .await?;
            }
            CatType::CacheTable(wire::CacheTable { table_name, storage_level: None })
        } else if let Some(table_name) = part("uncache") {
            if part("if_exists").is_some() && !self.table_exists(&headrace_sql::parse_table_name(&table_name)?).await? {
                return Ok(true);
            }
            CatType::UncacheTable(wire::UncacheTable { table_name })
        } else if let Some(table_name) = part("analyze") {
            CatType::AnalyzeTable(wire::AnalyzeTable { table_name, no_scan: true })
        } else {
            CatType::ClearCache(wire::ClearCache {})
        };
        self.catalog(&call).await.map(|_| true)
    }

    pub(super) async fn create_view(&self, view: &wire::CreateDataFrameViewCommand) -> Result<()> {
        let name = match headrace_sql::parse_table_name(&view.name)?.0.as_slice() {
            [name] if view.is_global => format!("global_temp.{name}"),
            [name] => name.clone(),
            _ => {
                let message = format!("A temporary view's name has one part, unlike `{}`.", view.name);
                return Err(headrace_plan::Error::analysis("TEMP_VIEW_NAME_TOO_MANY_NAME_PARTS", message));
            }
        };
        let (cache, _) = self.translate(|translator| translator.cache(required(view.input.as_ref())?))?;
        self.define_view(name, Vec::new(), View { cache, follows_views: false }, view.replace).await.map(drop)
    }

    pub(super) async fn define_view(
        &self,
        name: String,
        columns: Vec<String>,
        view: View,
        replace: bool,
    ) -> Result<Rows> {
        let key = name.to_lowercase();
        self.list_files(view.cache.uses()).await?;
        let query: Relation = view.cache.query().relation;
        let rows = self
            .statement(Statement::Session(SessionStatement::CreateTempView { name, columns, query, replace }))
            .await?;
        let views = &mut self.session.state.lock().views;
        views
            .values()
            .filter(|other| other.follows_views && other.cache.uses().names.contains(&key))
            .for_each(|other| other.cache.empty());
        views.insert(key, view);
        Ok(rows)
    }
}

#[allow(deprecated, reason = "PySpark 3.5 sends these")]
fn of_old_client(command: &wire::SqlCommand) -> wire::Sql {
    let wire::SqlCommand { sql, args, pos_args, named_arguments, pos_arguments, input: _ } = command.clone();
    wire::Sql { query: sql, args, pos_args, named_arguments, pos_arguments }
}
