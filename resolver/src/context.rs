//! What the resolver needs from its surroundings.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use headrace_functions::{Semantics, Typed};
use headrace_plan::profile::StageMark;
use headrace_plan::relation::Source;
use headrace_plan::statement::SqlFunction;
use headrace_plan::{DataType, Dialect, Expr, Field, Relation, Result};
use headrace_sql::Constants;

use crate::LocalScope;

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub catalog: &'a dyn Catalog,
    pub evaluator: &'a dyn Evaluator,
    pub scope: &'a SessionScope,
    /// The rules outside any `Relation::Stage` or view.
    pub semantics: &'a Semantics,
}

/// Opens tables and files. A query asks once for each distinct source.
#[async_trait]
pub trait Catalog: Send + Sync {
    /// A missing table is an error of class `TABLE_OR_VIEW_NOT_FOUND`.
    async fn open(&self, source: &Source) -> Result<Table>;
}

#[derive(Debug, Clone)]
pub enum Table {
    Data {
        /// Its schema has one column for each of `fields`, in that order and in our Arrow types, and perhaps more.
        provider: Arc<dyn TableProvider>,
        fields: Vec<Field>,
        /// Such as `spark_catalog`, `db`, `t`; any tail of it qualifies a column. Empty for files.
        qualifier: Vec<String>,
    },
    View {
        view: View,
        /// As for data. One-part table names in the view are looked for in `database`, if given.
        qualifier: Vec<String>,
        database: Option<String>,
    },
}

#[derive(Debug, Clone)]
pub struct View {
    pub query: Arc<Relation>,
    /// New names for the query's columns; empty keeps its own.
    pub columns: Vec<String>,
    pub dialect: Dialect,
}

/// A view of the session, which keeps the settings it was made under.
#[derive(Debug, Clone)]
pub struct TempView {
    pub view: View,
    pub semantics: Semantics,
    /// The columns that it had then, whatever a `*` in it has come to mean.
    pub columns: Vec<String>,
}

/// Runs the queries that planning itself needs: pivot values and the steps of a recursive CTE.
#[async_trait]
pub trait Evaluator: Send + Sync {
    async fn collect(&self, plan: LogicalPlan) -> Result<Vec<RecordBatch>>;

    /// Hears which columns each stage of a Flow made, in the query that has just been resolved.
    fn mark_stages(&self, _marks: Vec<StageMark>) {}
}

/// The value of a variable or a parameter.
#[derive(Debug, Clone, PartialEq)]
pub struct Constant {
    pub value: ScalarValue,
    pub data_type: DataType,
}

impl Constant {
    pub(crate) fn typed(&self) -> Typed {
        Typed::scalar(self.value.clone(), self.data_type.clone())
    }
}

/// The names that a session has defined.
#[derive(Debug, Clone, Default)]
pub struct SessionScope {
    /// By name in lower case.
    pub temp_views: BTreeMap<String, TempView>,
    /// By name in lower case.
    pub variables: BTreeMap<String, Constant>,
    /// What each variable was declared with.
    pub defaults: BTreeMap<String, Expr>,
    /// The blocks that are running, outermost first.
    pub blocks: Vec<LocalScope>,
    /// The text of an `EXECUTE IMMEDIATE` cannot name their variables.
    pub hides_blocks: bool,
    /// By name in lower case.
    pub functions: BTreeMap<String, Arc<SqlFunction>>,
    /// By exact name, without the colon.
    pub parameters: BTreeMap<String, Constant>,
}

impl SessionScope {
    /// What a statement's text may be put together from.
    pub fn constants(&self) -> Constants {
        let texts = |constants: &BTreeMap<String, Constant>| -> BTreeMap<String, String> {
            let has_text = |Constant { value, data_type }: &Constant| {
                !value.is_null() && (*data_type == DataType::String || data_type.is_integral())
            };
            let usable = constants.iter().filter(|(_, constant)| has_text(constant));
            usable.map(|(name, constant)| (name.clone(), constant.value.to_string())).collect()
        };
        let mut variables: BTreeMap<String, String> = BTreeMap::new();
        let blocks = self.blocks.iter().map(|block| (block.label.as_deref(), &block.variables));
        for (label, own) in [(Some("session"), &self.variables)].into_iter().chain(blocks) {
            variables.retain(|name, _| !own.contains_key(name));
            for (name, text) in texts(own) {
                variables.extend(label.map(|label| (format!("{label}.{name}"), text.clone())));
                variables.insert(name, text);
            }
        }
        Constants { variables, parameters: texts(&self.parameters) }
    }
}
