//! `range` and the generators, in `FROM`.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::functions_table::generate_series::{GenSeriesArgs, GenerateSeriesTable};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use headrace_functions::types::to_arrow_schema;
use headrace_functions::{Kind, Typed, find, function_names};
use headrace_plan::expr::Call;
use headrace_plan::statement::FunctionBody;
use headrace_plan::{DataType, Error, Expr as Syntax, Field, Result};

use crate::build;
use crate::expr::located;
use crate::node::{Column, Node};
use crate::resolver::Resolver;

impl Resolver<'_> {
    pub(super) fn table_function(&self, call: &Call) -> Result<Node> {
        let node = match call.name.as_str() {
            name if let Some(function) = self.shared.session.functions.get(name)
                && !matches!(function.body, FunctionBody::Scalar { value: Syntax::Python(_), .. }) =>
            {
                self.scope(&[]).sql_table_function(call, function)
            }
            "range" => self.range(call),
            "generate_series" if self.is_duckdb() => self.range(call),
            _ => self.generated_table(call, &call.name),
        };
        let node = located(node, call.position)?;
        Ok(if self.is_duckdb() { node.qualified(std::slice::from_ref(&call.name)) } else { node })
    }

    /// In DuckDB's dialect a single column is named `name`.
    fn generated_table(&self, call: &Call, name: &str) -> Result<Node> {
        let Some(generator) = self.scope(&[]).generator(call)? else {
            let dialect = self.semantics.dialect;
            let is_generator = |name: &&str| {
                find(name, dialect).is_some_and(|function| matches!(function.kind, Kind::Generator { .. }))
            };
            let message = format!("There is no table function named `{}`.", call.name);
            let known = function_names(dialect).into_iter().filter(is_generator).chain(["range"]);
            return Err(Error::analysis("UNRESOLVABLE_TABLE_VALUED_FUNCTION", message).suggesting(&call.name, known));
        };
        let mut node = self.generate(Node::new(build::one_row(), Vec::new()), generator)?;
        if let ([only], true) = (node.columns.as_mut_slice(), self.is_duckdb()) {
            name.clone_into(&mut only.name);
        }
        Ok(node)
    }

    fn range(&self, call: &Call) -> Result<Node> {
        let name = &call.name;
        let arguments = call.args.iter().map(|argument| self.scope(&[]).value(argument)).collect::<Result<Vec<_>>>()?;
        if self.is_duckdb() && !arguments.iter().all(|argument| argument.constant_integer().is_some()) {
            return self.generated_table(&Call::new("unnest", [Syntax::Call(Box::new(call.clone()))]), name);
        }
        let number = |argument: Typed| {
            let class = if argument.is_foldable() { "UNEXPECTED_INPUT_TYPE" } else { "NON_FOLDABLE_ARGUMENT" };
            self.semantics.cast(argument, &DataType::Long)?.constant_integer().ok_or_else(|| {
                Error::analysis(class, format!("The arguments of `{name}` must be constant whole numbers."))
            })
        };
        let (start, end, step) = match arguments.into_iter().map(number).collect::<Result<Vec<_>>>()?[..] {
            [end] => (0, end, 1),
            [start, end] => (start, end, 1),
            // Spark's fourth is a number of partitions.
            [start, end, step] | [start, end, step, _] => (start, end, step),
            _ => {
                return Err(Error::analysis(
                    "WRONG_NUM_ARGS.WITHOUT_SUGGESTION",
                    format!("`{name}` takes 1 to 4 arguments."),
                ));
            }
        };
        if step == 0 {
            return Err(Error::analysis("FAILED_FUNCTION_CALL", format!("The step of `{name}` cannot be 0.")));
        }
        let field = Field {
            name: if self.is_duckdb() { name.clone() } else { "id".to_owned() },
            data_type: DataType::Long,
            nullable: false,
        };
        let include_end = name == "generate_series";
        let series = GenSeriesArgs::Int64Args { start, end, step, include_end, name: "range" };
        let table = GenerateSeriesTable::new(to_arrow_schema(std::slice::from_ref(&field)), series);
        let column = Column::new(self.new_id(&field.name), field);
        Ok(Node::new(build::scan("range", Arc::new(Series(table)), [column.id.clone()])?, vec![column]))
    }
}

/// DataFusion's encoding loses the projection of a series, so a scan of no columns has one of its own.
#[derive(Debug)]
struct Series(GenerateSeriesTable);

#[async_trait]
impl TableProvider for Series {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        self.0.table_type()
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let series = self.0.scan(state, None, filters, limit).await?;
        if projection.is_some_and(Vec::is_empty) {
            return Ok(Arc::new(ProjectionExec::try_new(Vec::<ProjectionExpr>::new(), series)?));
        }
        Ok(series)
    }
}
