//! Resolved expressions, literals and constant folding.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{IntervalMonthDayNano, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{ColumnarValue, Expr};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use headrace_plan::{DataType, Error, Literal, Result};

use crate::Semantics;
use crate::cast::typed_literal;
use crate::errors::OrError;
use crate::types::to_arrow;

/// A DataFusion expression, whose Arrow type is `to_arrow(data_type)`.
#[derive(Debug, Clone, PartialEq)]
pub struct Typed {
    pub expr: Expr,
    pub data_type: DataType,
    /// False promises that no value is NULL.
    pub nullable: bool,
}

impl Typed {
    pub fn new(expr: Expr, data_type: DataType, nullable: bool) -> Self {
        Self { expr, data_type, nullable }
    }

    pub fn scalar(value: ScalarValue, data_type: DataType) -> Self {
        let nullable = value.is_null();
        Self::new(Expr::Literal(value, None), data_type, nullable)
    }

    pub fn null(data_type: DataType) -> Self {
        Self::scalar(ScalarValue::try_new_null(&to_arrow(&data_type)).unwrap_or(ScalarValue::Null), data_type)
    }

    pub fn boolean(value: bool) -> Self {
        Self::scalar(value.into(), DataType::Boolean)
    }

    pub fn int(value: i32) -> Self {
        Self::scalar(value.into(), DataType::Int)
    }

    pub fn long(value: i64) -> Self {
        Self::scalar(value.into(), DataType::Long)
    }

    pub fn double(value: f64) -> Self {
        Self::scalar(value.into(), DataType::Double)
    }

    pub fn string(value: impl Into<String>) -> Self {
        Self::scalar(ScalarValue::Utf8View(Some(value.into())), DataType::String)
    }

    pub fn as_literal(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }

    /// Whether the value is the same for every row, and known without running a query.
    pub fn is_foldable(&self) -> bool {
        !self.expr.exists(|node| Ok(needs_a_plan(node) || node.is_volatile_node())).unwrap_or(true)
    }

    /// The value, if it is foldable. Fails as evaluating it fails.
    pub fn constant(&self) -> Result<Option<ScalarValue>> {
        if let Some(value) = self.as_literal() {
            return Ok(Some(value.clone()));
        }
        if !self.is_foldable() {
            return Ok(None);
        }
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        let one_row = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &one_row).or_error()?;
        match compile(self.expr.clone(), DFSchema::empty())?.evaluate(&one_row).or_error()? {
            ColumnarValue::Scalar(value) => Ok(Some(value)),
            ColumnarValue::Array(array) => ScalarValue::try_from_array(&array, 0).map(Some).or_error(),
        }
    }

    /// A literal, if the value is foldable and evaluates. A failure is left for the rows that reach it.
    #[must_use]
    pub fn folded(self) -> Self {
        match self.constant() {
            Ok(Some(value)) => Self::scalar(value, self.data_type),
            _ => self,
        }
    }

    /// The value of a foldable string that is not NULL.
    pub fn constant_string(&self) -> Option<String> {
        self.constant().ok()??.try_as_str()?.map(str::to_owned)
    }

    /// The value of a foldable integer, of any width, that is not NULL.
    pub fn constant_integer(&self) -> Option<i64> {
        match self.constant().ok()?? {
            ScalarValue::Int8(value) => value.map(i64::from),
            ScalarValue::Int16(value) => value.map(i64::from),
            ScalarValue::Int32(value) => value.map(i64::from),
            ScalarValue::Int64(value) => value,
            _ => None,
        }
    }

    /// The value of a foldable boolean that is not NULL.
    pub fn constant_boolean(&self) -> Option<bool> {
        match self.constant().ok()?? {
            ScalarValue::Boolean(value) => value,
            _ => None,
        }
    }
}

/// Whether only a plan can supply the node's value.
pub(crate) fn needs_a_plan(node: &Expr) -> bool {
    matches!(
        node,
        Expr::Column(_)
            | Expr::OuterReferenceColumn(..)
            | Expr::AggregateFunction(_)
            | Expr::WindowFunction(_)
            | Expr::ScalarSubquery(_)
            | Expr::Exists(_)
            | Expr::InSubquery(_)
            | Expr::SetComparison(_)
            | Expr::Placeholder(_)
            | Expr::Unnest(_)
    )
}

/// Makes `expr` runnable on batches of `schema`, outside any plan.
pub fn compile(expr: Expr, schema: DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
    let schema = Arc::new(schema);
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(Arc::clone(&schema)).build());
    // Some of DataFusion's functions run only once they are coerced and simplified.
    let expr = simplifier.simplify(simplifier.coerce(expr, &schema).or_error()?).or_error()?;
    create_physical_expr(&expr, &schema, &ExecutionProps::new(), &PhysicalPlanningContext::default()).or_error()
}

pub fn literal(literal: &Literal, semantics: &Semantics) -> Result<Typed> {
    let (value, data_type) = match literal {
        Literal::Null => (ScalarValue::Null, DataType::Null),
        Literal::Boolean(value) => ((*value).into(), DataType::Boolean),
        Literal::Byte(value) => ((*value).into(), DataType::Byte),
        Literal::Short(value) => ((*value).into(), DataType::Short),
        Literal::Int(value) => ((*value).into(), DataType::Int),
        Literal::Long(value) => ((*value).into(), DataType::Long),
        Literal::Float(value) => ((*value).into(), DataType::Float),
        Literal::Double(value) => ((*value).into(), DataType::Double),
        Literal::Decimal { unscaled, precision, scale } => {
            (ScalarValue::Decimal128(Some(*unscaled), *precision, *scale as i8), DataType::Decimal(*precision, *scale))
        }
        Literal::String(text) => return Ok(Typed::string(text)),
        Literal::Binary(bytes) => (ScalarValue::Binary(Some(bytes.clone())), DataType::Binary),
        Literal::Typed { text, data_type } => return typed_literal(text, data_type, semantics),
        Literal::YearMonthInterval { months, first, last } => {
            (ScalarValue::IntervalYearMonth(Some(*months)), DataType::YearMonthInterval(*first, *last))
        }
        Literal::DayTimeInterval { micros, first, last } => {
            (ScalarValue::DurationMicrosecond(Some(*micros)), DataType::DayTimeInterval(*first, *last))
        }
        Literal::CalendarInterval { months, days, micros } => {
            let nanos = micros
                .checked_mul(1000)
                .ok_or_else(|| Error::unsupported("The time part of an interval must be under 292 years."))?;
            let interval = IntervalMonthDayNano::new(*months, *days, nanos);
            (ScalarValue::IntervalMonthDayNano(Some(interval)), DataType::CalendarInterval)
        }
    };
    Ok(Typed::scalar(value, data_type))
}
