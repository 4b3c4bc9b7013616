//! Expressions.

use headrace_plan::dataframe::{FrameExpr, FrameId};
use headrace_plan::expr::{Frame, FrameBound, FrameUnits, SortKey, Star, WindowSpec};
use headrace_plan::quoting::name_parts;
use headrace_plan::shorthand::long;
use headrace_plan::{Dialect, Error, Expr, Literal, Result};

use super::literal::literal;
use super::{Translator, Unframed, required, unsupported};
use crate::types::{from_wire, parse_type};
use crate::wire;
use crate::wire::expression::cast::{CastToType, EvalMode};
use crate::wire::expression::sort_order::{NullOrdering, SortDirection};
use crate::wire::expression::window::WindowFrame;
use crate::wire::expression::window::window_frame::frame_boundary::Boundary;
use crate::wire::expression::window::window_frame::{FrameBoundary, FrameType};
use crate::wire::expression::{ExprType, SortOrder};
use crate::wire::subquery_expression::SubqueryType;

impl Translator<'_> {
    pub fn exprs(&mut self, exprs: &[wire::Expression]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    pub fn operand(&mut self, expr: &Option<Box<wire::Expression>>) -> Result<Expr> {
        self.expr(required(expr.as_deref())?)
    }

    /// An expression that becomes a column. A cast has the name of what it casts.
    pub fn item(&mut self, expr: &wire::Expression) -> Result<Expr> {
        let item = self.expr(expr)?;
        let mut inner = &item;
        while let Expr::Cast { expr, .. } = inner {
            inner = expr;
        }
        let name = match inner {
            _ if std::ptr::eq(inner, &item) => None,
            Expr::Alias { names: parts, .. } | Expr::Column { parts, .. } => parts.last().cloned(),
            Expr::Frame(own) if let FrameExpr::Column { parts, .. } = &**own => parts.last().cloned(),
            _ => None,
        };
        Ok(match name {
            Some(name) => item.alias(name),
            None => item,
        })
    }

    pub fn items(&mut self, exprs: &[wire::Expression]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.item(expr)).collect()
    }

    pub fn expr(&mut self, expr: &wire::Expression) -> Result<Expr> {
        Ok(match expr.expr_type.as_ref().ok_or_else(|| unsupported("a kind of expression that the client sent"))? {
            ExprType::Literal(value) => literal(value)?,
            ExprType::UnresolvedAttribute(column) => self.column(&column.unparsed_identifier, column.plan_id)?,
            ExprType::UnresolvedFunction(call) => self.call(&call.function_name, &call.arguments, call.is_distinct)?,
            ExprType::CallFunction(call) => self.call(&call.function_name, &call.arguments, false)?,
            ExprType::ExpressionString(text) => {
                self.note_sql(&text.expression);
                headrace_sql::parse_expr(&text.expression, Dialect::Spark)?
            }
            ExprType::UnresolvedStar(star) => {
                let target = star.unparsed_target.as_deref().and_then(|target| target.strip_suffix(".*"));
                let qualifier = target.map(name_parts).transpose()?.unwrap_or_default();
                Expr::Star(Star { frame: star.plan_id.filter(|_| qualifier.is_empty()), qualifier, ..Star::default() })
            }
            ExprType::UnresolvedRegex(regex) if pattern_in(&regex.col_name).is_none() => {
                self.column(&regex.col_name, regex.plan_id)?
            }
            ExprType::UnresolvedRegex(_) => {
                return Err(Error::analysis("INVALID_USAGE_OF_STAR_OR_REGEX", "`colRegex` can only be selected."));
            }
            ExprType::Alias(alias) => {
                Expr::Alias { expr: Box::new(unaliased(self.operand(&alias.expr)?)), names: alias.name.clone() }
            }
            ExprType::Cast(cast) => {
                let to = match required(cast.cast_to_type.as_ref())? {
                    CastToType::Type(data_type) => from_wire(data_type)?,
                    CastToType::TypeStr(text) => parse_type(text)?,
                };
                let is_try = match cast.eval_mode() {
                    EvalMode::Unspecified => false,
                    EvalMode::Try => true,
                    EvalMode::Legacy | EvalMode::Ansi => return Err(unsupported("a cast with a mode of its own")),
                };
                Expr::Cast { expr: Box::new(self.operand(&cast.expr)?), to, is_try }
            }
            ExprType::SortOrder(_) => {
                return Err(Error::invalid("`asc` and `desc` can only be given to `orderBy` and its like."));
            }
            ExprType::LambdaFunction(function) => Expr::Lambda {
                parameters: function.arguments.iter().map(|variable| variable.name_parts.join(".")).collect(),
                body: Box::new(self.operand(&function.function)?),
            },
            ExprType::UnresolvedNamedLambdaVariable(variable) => Expr::column(variable.name_parts.join(".")),
            ExprType::Window(window) => self.window(window)?,
            ExprType::UnresolvedExtractValue(extract) => Expr::Subscript {
                base: Box::new(self.operand(&extract.child)?),
                index: Box::new(self.operand(&extract.extraction)?),
            },
            ExprType::UpdateFields(update) => self.update_fields(update)?,
            ExprType::NamedArgumentExpression(argument) => {
                Expr::NamedArgument { name: argument.key.clone(), value: Box::new(self.operand(&argument.value)?) }
            }
            ExprType::SubqueryExpression(subquery) => self.subquery(subquery)?,
            ExprType::CommonInlineUserDefinedFunction(function) => self.python_call(function)?,
            ExprType::DirectShufflePartitionId(id) => self.operand(&id.child)?,
            ExprType::MergeAction(_) | ExprType::TypedAggregateExpression(_) | ExprType::Extension(_) => {
                return Err(unsupported("expressions of Scala or of extensions"));
            }
        })
    }

    fn column(&self, name: &str, frame: Option<FrameId>) -> Result<Expr> {
        let parts = name_parts(name)?;
        let is_framed = |frame: &FrameId| matches!(&self.unframed, Unframed::Some(plain) if !plain.contains(frame));
        Ok(match frame.filter(|frame| is_framed(frame) && parts[0] != "_metadata") {
            Some(frame) => FrameExpr::Column { frame, parts }.into(),
            None => Expr::Column { parts, position: None },
        })
    }

    fn subquery(&mut self, subquery: &wire::SubqueryExpression) -> Result<Expr> {
        let query = Box::new(required(self.references.get(&subquery.plan_id))?.clone());
        Ok(match subquery.subquery_type() {
            SubqueryType::Scalar => Expr::ScalarSubquery(query),
            SubqueryType::Exists => Expr::Exists(query),
            SubqueryType::In => Expr::InSubquery { values: self.exprs(&subquery.in_subquery_values)?, query },
            SubqueryType::TableArg | SubqueryType::Unknown => {
                return Err(unsupported("a DataFrame as a function's argument"));
            }
        })
    }

    pub fn sort_keys(&mut self, order: &[SortOrder]) -> Result<Vec<SortKey>> {
        let key = |key: &SortOrder| {
            let nulls_first = match key.null_ordering() {
                NullOrdering::SortNullsUnspecified => None,
                given => Some(given == NullOrdering::SortNullsFirst),
            };
            Ok(SortKey {
                expr: self.operand(&key.child)?,
                ascending: key.direction() != SortDirection::Descending,
                nulls_first,
            })
        };
        order.iter().map(key).collect()
    }

    fn window(&mut self, window: &wire::expression::Window) -> Result<Expr> {
        let spec = WindowSpec {
            partition_by: self.exprs(&window.partition_spec)?,
            order_by: self.sort_keys(&window.order_spec)?,
            frame: window.frame_spec.as_deref().map(frame).transpose()?,
        };
        let aggregates = self.aggregates;
        let function = required(window.window_function.as_deref())?;
        let windowed = match &function.expr_type {
            Some(ExprType::UnresolvedFunction(call)) if call.function_name == "product" => {
                super::functions::product(self.exprs(&call.arguments)?, Some(spec))
            }
            _ => over(self.expr(function)?, spec)?,
        };
        self.aggregates = aggregates;
        Ok(windowed)
    }
}

pub fn over(function: Expr, window: WindowSpec) -> Result<Expr> {
    match function {
        Expr::Call(call) => Ok(Expr::Window { call, window: Box::new(window) }),
        Expr::Alias { expr, names } => Ok(Expr::Alias { expr: Box::new(over(*expr, window)?), names }),
        _ => {
            Err(Error::analysis("UNSUPPORTED_EXPR_FOR_WINDOW", "Only an aggregate or a window function takes `over`."))
        }
    }
}

pub fn unaliased(expr: Expr) -> Expr {
    match expr {
        Expr::Alias { expr, names } if names.len() == 1 => unaliased(*expr),
        other => other,
    }
}

/// SQL reads a bare number among keys as a position. Clients put the columns in place themselves.
pub fn as_key(expr: Expr) -> Expr {
    match unaliased(expr) {
        number @ Expr::Literal(Literal::Int(_)) => number.cast(headrace_plan::DataType::Int),
        other => other,
    }
}

/// The regular expression in the argument of `colRegex`, if it is not just a name.
pub fn pattern_in(text: &str) -> Option<&str> {
    text.strip_prefix('`')?.strip_suffix('`')
}

fn frame(frame: &WindowFrame) -> Result<Frame> {
    let bound = |boundary: &Option<Box<FrameBoundary>>, unbounded: FrameBound| {
        Ok::<_, Error>(match required(boundary.as_ref().and_then(|boundary| boundary.boundary.as_ref()))? {
            Boundary::CurrentRow(_) => FrameBound::CurrentRow,
            Boundary::Unbounded(_) => unbounded,
            Boundary::Value(offset) => {
                let Some(ExprType::Literal(offset)) = &offset.expr_type else {
                    return Err(unsupported("a window frame whose bound is not a number"));
                };
                let offset = match literal(offset)? {
                    Expr::Literal(Literal::Int(offset)) => offset.into(),
                    Expr::Literal(Literal::Long(offset)) => offset,
                    _ => return Err(unsupported("a window frame whose bound is not a whole number")),
                };
                // An INT is also a number of days.
                let size = offset.saturating_abs();
                let size = i32::try_from(size).map_or(long(size), Expr::int);
                if offset < 0 { FrameBound::Preceding(size) } else { FrameBound::Following(size) }
            }
        })
    };
    Ok(Frame {
        units: if frame.frame_type() == FrameType::Range { FrameUnits::Range } else { FrameUnits::Rows },
        start: bound(&frame.lower, FrameBound::UnboundedPreceding)?,
        end: bound(&frame.upper, FrameBound::UnboundedFollowing)?,
    })
}
