//! The logical node that runs Python, and the planner that knows it.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::Field;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result, internal_datafusion_err};
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, Projection, UserDefinedLogicalNode, UserDefinedLogicalNodeCore,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use headrace_functions::types::to_arrow;

use crate::exec::PythonExec;
use crate::work::{Arrangement, Invocation, Work};
use crate::{Callee, extract};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PythonNode {
    input: Arc<LogicalPlan>,
    /// The input's columns that go to the worker.
    sent: Vec<Column>,
    work: Arc<Work>,
    schema: DFSchemaRef,
}

impl PythonNode {
    /// Each call is a function, its arguments and a new name for its result. They share the first one's environment.
    pub fn plan(
        input: Arc<LogicalPlan>,
        calls: Vec<(Callee, Vec<Expr>, String)>,
        arrangement: Option<Arrangement<Expr>>,
    ) -> Result<LogicalPlan> {
        let (first, _, prefix) = calls.first().cloned().ok_or_else(|| internal_datafusion_err!("no Python call"))?;
        let mut values: Vec<Expr> = Vec::new();
        let mut place = |value: Expr| {
            values.iter().position(|known| *known == value).unwrap_or_else(|| {
                values.push(value);
                values.len() - 1
            })
        };
        let calls = calls.into_iter().map(|(callee, args, name)| Invocation {
            arguments: args.into_iter().map(&mut place).collect(),
            result: (name, callee.result()),
            function: callee.function,
            names: callee.names,
        });
        let calls = calls.collect();
        let arrangement = arrangement.map(|Arrangement { keys, order }| Arrangement {
            keys: keys.into_iter().map(&mut place).collect(),
            order: order.into_iter().map(|(key, ascends, nulls_first)| (place(key), ascends, nulls_first)).collect(),
        });
        let work = Work { calls, arrangement, environment: first.environment, conversion: first.conversion };

        let mut projected: Vec<Expr> = input.schema().columns().into_iter().map(Expr::Column).collect();
        let as_column = |(index, value): (usize, Expr)| match value {
            Expr::Column(column) => column,
            computed => {
                let name = format!("{prefix}[{index}]");
                projected.push(computed.alias(&name));
                Column::new_unqualified(name)
            }
        };
        let sent = values.into_iter().enumerate().map(as_column).collect();
        let input = match projected.len() > input.schema().fields().len() {
            true => Arc::new(LogicalPlan::Projection(Projection::try_new(projected, input)?)),
            false => input,
        };
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(Self::new(input, sent, Arc::new(work))?) }))
    }

    fn new(input: Arc<LogicalPlan>, sent: Vec<Column>, work: Arc<Work>) -> Result<Self> {
        let kept = input.schema().iter().filter(|_| work.keeps_input());
        let made = work.calls.iter().map(|call| Field::new(&call.result.0, to_arrow(&call.result.1), true));
        let fields = kept
            .map(|(qualifier, field)| (qualifier.cloned(), Arc::clone(field)))
            .chain(made.map(|field| (None, Arc::new(field))));
        let schema = Arc::new(DFSchema::new_with_metadata(fields.collect(), input.schema().metadata().clone())?);
        Ok(Self { input, sent, work, schema })
    }
}

impl Hash for PythonNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.input, &self.sent).hash(state);
    }
}

impl PartialOrd for PythonNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for PythonNode {
    fn name(&self) -> &str {
        "Python"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.sent.iter().cloned().map(Expr::Column).collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Python: {:?}", self.work)
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let sent: Option<Vec<Column>> = exprs.iter().map(|expr| expr.try_as_col().cloned()).collect();
        let (sent, input) = sent.zip(inputs.pop()).ok_or_else(|| internal_datafusion_err!("Python takes columns"))?;
        Self::new(Arc::new(input), sent, Arc::clone(&self.work))
    }

    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        (!self.work.keeps_input()).then(|| vec![Vec::new()])
    }
}

/// DataFusion's planner, with Python's calls and nodes added.
#[derive(Debug)]
pub struct PythonPlanner;

#[async_trait]
impl QueryPlanner for PythonPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(Self)]);
        planner.create_physical_plan(extract::calls(plan)?.as_ref(), session).await
    }
}

#[async_trait]
impl ExtensionPlanner for PythonPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let (Some(node), [input]) = (node.as_any().downcast_ref::<PythonNode>(), inputs) else { return Ok(None) };
        let sent = node.sent.iter().map(|column| node.input.schema().index_of_column(column)).collect::<Result<_>>()?;
        Ok(Some(Arc::new(PythonExec::new(Arc::clone(input), sent, Arc::clone(&node.work))?)))
    }
}
