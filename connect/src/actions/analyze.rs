//! Questions about a DataFrame that do not run it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use headrace_catalog::QueryRunner;
use headrace_engine::Step;
use headrace_functions::errors::OrError;
use headrace_plan::pattern;
use headrace_plan::quoting::quoted_name;
use headrace_plan::{Dialect, Result, Statement};
use headrace_resolver::resolve;
use headrace_storage::FileTable;
use itertools::Itertools;
use regex::Regex;

use crate::run::Run;
use crate::translate::required;
use crate::types::{ddl, fields_to_wire, parse_fields, to_wire, tree};
use crate::uses::Query;
use crate::wire;
use crate::wire::analyze_plan_request::Analyze;
use crate::wire::analyze_plan_request::explain::ExplainMode;
use crate::wire::analyze_plan_response::{self as answer, Result as Answer};
use crate::wire::plan::OpType;
use crate::wire::relation::RelType;

/// The version of Spark that Headrace follows.
const SPARK_VERSION: &str = "4.3.0";

/// The part of a column's id that only makes plans readable.
static ID_HINT: LazyLock<Regex> = LazyLock::new(|| pattern(r#"('[^']*'|\("[^"]*"\))|\w*(#\d+)"#));

fn root(plan: &Option<wire::Plan>) -> Result<&wire::Relation> {
    match plan.as_ref().and_then(|plan| plan.op_type.as_ref()) {
        Some(OpType::Root(relation)) => Ok(relation),
        _ => required(None),
    }
}

impl Run {
    pub async fn analyze(&self, question: Analyze) -> Result<Answer> {
        Ok(match &question {
            Analyze::Schema(own) => {
                let fields = self.columns(&self.query(root(&own.plan)?)?).await?;
                Answer::Schema(answer::Schema { schema: Some(fields_to_wire(&fields)) })
            }
            Analyze::TreeString(own) => {
                let levels = own.level.and_then(|level| usize::try_from(level).ok()).filter(|level| *level > 0);
                let fields = self.columns(&self.query(root(&own.plan)?)?).await?;
                Answer::TreeString(answer::TreeString { tree_string: tree(&fields, levels.unwrap_or(usize::MAX)) })
            }
            Analyze::Explain(own) => {
                let text =
                    self.explain(self.query(root(&own.plan)?)?, own.explain_mode() == ExplainMode::Extended).await?;
                Answer::Explain(answer::Explain { explain_string: self.session.state.lock().secrets.redact(&text) })
            }
            Analyze::IsLocal(own) => {
                self.columns(&self.query(root(&own.plan)?)?).await?;
                Answer::IsLocal(answer::IsLocal {
                    is_local: matches!(root(&own.plan)?.rel_type, Some(RelType::LocalRelation(_))),
                })
            }
            Analyze::IsStreaming(own) => {
                self.query(root(&own.plan)?)?;
                Answer::IsStreaming(answer::IsStreaming { is_streaming: false })
            }
            Analyze::InputFiles(own) => {
                Answer::InputFiles(answer::InputFiles { files: self.input_files(root(&own.plan)?).await? })
            }
            Analyze::SparkVersion(_) => {
                Answer::SparkVersion(answer::SparkVersion { version: SPARK_VERSION.to_owned() })
            }
            Analyze::DdlParse(own) => {
                let of_columns = parse_fields(&own.ddl_string).map(|fields| fields_to_wire(&fields));
                let of_type = |error| {
                    headrace_sql::parse_data_type(&own.ddl_string, Dialect::Spark)
                        .map(|own| to_wire(&own))
                        .map_err(|_| error)
                };
                Answer::DdlParse(answer::DdlParse { parsed: Some(of_columns.or_else(of_type)?) })
            }
            Analyze::JsonToDdl(own) => {
                let column = |field: headrace_plan::Field| {
                    format!(
                        "{} {}{}",
                        quoted_name(&field.name),
                        ddl(&field.data_type),
                        if field.nullable { "" } else { " NOT NULL" }
                    )
                };
                Answer::JsonToDdl(answer::JsonToDdl {
                    ddl_string: parse_fields(&own.json_string)?.into_iter().map(column).join(","),
                })
            }
            Analyze::SameSemantics(own) => {
                let result =
                    self.meaning(root(&own.target_plan)?).await? == self.meaning(root(&own.other_plan)?).await?;
                Answer::SameSemantics(answer::SameSemantics { result })
            }
            Analyze::SemanticHash(own) => {
                Answer::SemanticHash(answer::SemanticHash { result: self.meaning(root(&own.plan)?).await? as i32 })
            }
            Analyze::Persist(own) => {
                let (cache, _) = self.translate(|translator| translator.cache(required(own.relation.as_ref())?))?;
                self.columns(&cache.query()).await?;
                cache.persist(own.storage_level);
                Answer::Persist(answer::Persist {})
            }
            Analyze::Unpersist(own) => {
                self.cache_of(&own.relation)?.iter().for_each(|cache| cache.unpersist());
                Answer::Unpersist(answer::Unpersist {})
            }
            Analyze::GetStorageLevel(own) => {
                let level = self.cache_of(&own.relation)?.and_then(|cache| cache.level());
                let none = wire::StorageLevel { replication: 1, ..Default::default() };
                Answer::GetStorageLevel(answer::GetStorageLevel { storage_level: Some(level.unwrap_or(none)) })
            }
        })
    }

    fn cache_of(&self, relation: &Option<wire::Relation>) -> Result<Option<std::sync::Arc<crate::cache::Cache>>> {
        let relation = required(relation.as_ref())?;
        Ok(self.translate(|translator| Ok(translator.kept(relation).and_then(|kept| kept.cache.clone())))?.0)
    }

    async fn logical_plan(&self, query: &Query) -> Result<LogicalPlan> {
        self.list_files(&query.uses).await?;
        let snapshot = self.snapshot();
        let step = Step::new(self.job(), &snapshot)?;
        Ok(self.job().unless_cancelled(resolve(&query.relation, &step.context())).await?.plan)
    }

    async fn explain(&self, query: Query, is_extended: bool) -> Result<String> {
        let logical = self.logical_plan(&query).await?;
        let logical = if is_extended {
            format!("== Analyzed Logical Plan ==\n{}\n\n", logical.display_indent())
        } else {
            String::new()
        };
        let snapshot = self.snapshot();
        let stages = Step::new(self.job(), &snapshot)?.explain(Statement::Query(query.relation)).await?;
        Ok(format!("{logical}== Physical Plan ==\n{stages}"))
    }

    /// Equal for DataFrames that differ only in the names of their columns.
    async fn meaning(&self, relation: &wire::Relation) -> Result<u64> {
        let query = self.query(relation)?;
        let plan = self.logical_plan(&query).await?;
        let mut hasher = DefaultHasher::new();
        (ID_HINT.replace_all(&plan.display_indent().to_string(), "$1$2"), &query.uses.digests).hash(&mut hasher);
        self.files_in(&plan).await?.hash(&mut hasher);
        Ok(hasher.finish())
    }

    async fn input_files(&self, relation: &wire::Relation) -> Result<Vec<String>> {
        self.files_in(&self.logical_plan(&self.query(relation)?).await?).await
    }

    async fn files_in(&self, plan: &LogicalPlan) -> Result<Vec<String>> {
        let mut tables = Vec::new();
        let note = |node: &LogicalPlan| {
            if let LogicalPlan::TableScan(scan) = node {
                tables.extend(source_as_provider(&scan.source)?.downcast_ref::<FileTable>().cloned());
            }
            Ok(TreeNodeRecursion::Continue)
        };
        plan.apply(note).or_error()?;
        let mut files = Vec::new();
        for table in tables {
            files.extend(table.file_names().await?);
        }
        Ok(files.into_iter().unique().collect())
    }
}
