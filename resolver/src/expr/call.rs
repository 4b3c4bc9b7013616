//! Calls of functions and operators.

use std::cell::RefCell;

use arrow::datatypes::DataType as ArrowType;
use datafusion::logical_expr::{Expr, cast, lit};
use headrace_functions::{Function, Kind, Lambda, Naming, Ordering, Over, Typed, is_raising, lookup};
use headrace_plan::expr::Call;
use headrace_plan::python::Shape;
use headrace_plan::{DataType, Error, Expr as Syntax, Literal, Result};

use super::names::Locals;
use super::{Aliases, Bound, Clause, Pending, Scope, located};
use crate::build;
use crate::relation::{Generator, follows_order, is_time_window};
use crate::rewrite::{any, has_aggregate, is_random, replace, uses};

/// How any parameter of a lambda reads in a generated name.
pub(super) const LAMBDA_VARIABLE: &str = "namedlambdavariable()";

impl Scope<'_> {
    pub(super) fn call(&self, call: &Call) -> Result<Bound> {
        let is_duckdb = self.resolver.is_duckdb();
        match self.python_call(call) {
            Some((function, _)) if function.shape == Shape::Table => return self.nested_generator(call),
            Some(python) => return self.python(python, call, None),
            None => {}
        }
        match call.name.as_str() {
            "grouping" | "grouping_id" => return self.grouping(call),
            "input_file_name" if call.args.is_empty() && !is_duckdb => {
                return Ok(Bound::new(crate::source_file::value(), "input_file_name()".to_owned()));
            }
            "identifier" if !is_duckdb => return self.identifier(call),
            "columns" if is_duckdb => return self.current_column(call),
            "monotonically_increasing_id" if !self.input_order.is_empty() && !is_duckdb => {
                return self.place_in_input();
            }
            _ if is_time_window(call) && !is_duckdb => return self.time_window(call),
            _ => {}
        }
        let function = match self.resolver.shared.session.functions.get(&call.name) {
            Some(function) => return self.sql_function(call, function),
            None => lookup(&call.name, self.resolver.semantics.dialect)?,
        };
        match function.kind {
            Kind::Generator { .. } => self.nested_generator(call),
            Kind::Aggregate => self.aggregate(function, call),
            _ => self.build(function, call, None),
        }
    }

    /// The rows that a call generates, or `None` if it is not a generator's.
    pub fn generator(&self, call: &Call) -> Result<Option<Generator>> {
        if let Some(python) = self.python_call(call) {
            let rows = (python.0.shape == Shape::Table).then(|| self.python(python, call, None)).transpose()?;
            return Ok(rows.map(|rows| Generator {
                id: self.resolver.new_id("python"),
                rows: rows.value,
                outer: false,
            }));
        }
        let function = headrace_functions::find(&call.name, self.resolver.semantics.dialect);
        let Some(function @ Function { kind: Kind::Generator { outer }, .. }) = function else { return Ok(None) };
        let rows = located(self.build(function, call, None), call.position)?.value;
        Ok(Some(Generator { id: self.resolver.new_id(&call.name), rows, outer: *outer }))
    }

    fn nested_generator(&self, call: &Call) -> Result<Bound> {
        let generator = self.generators.filter(|_| !self.in_lambda).zip(self.generator(call)?);
        if let Some((generators, generator)) = generator
            && let [column] = generator.columns(self)?.as_slice()
        {
            let bound = Bound::new(column.value.clone(), call.name.clone());
            generators.borrow_mut().push(generator);
            return Ok(bound);
        }
        let message = format!("`{}` must be a whole item of the select list, or be in a LATERAL VIEW.", call.name);
        Err(Error::analysis("UNSUPPORTED_GENERATOR.NESTED_IN_EXPRESSIONS", message))
    }

    fn aggregate(&self, function: &Function, call: &Call) -> Result<Bound> {
        let aliases = match self.aliases {
            Aliases::BeforeColumns(items) => Aliases::AfterColumns(items),
            other => other,
        };
        let mut bound = Self { aliases, generators: None, ..*self }
            .without_lateral_aliases("LATERAL_COLUMN_ALIAS_IN_AGGREGATE_FUNC")
            .build(function, call, None)?;
        if !self.resolver.is_duckdb() && is_random(&bound.value.expr) {
            let message = format!("`{}` cannot aggregate a random value. Compute it in a subquery first.", call.name);
            return Err(Error::analysis("AGGREGATE_FUNCTION_WITH_NONDETERMINISTIC_EXPRESSION", message));
        }
        // An aggregate of nothing but the outer query's columns is the outer query's.
        let is_outer = |node: &Expr| matches!(node, Expr::OuterReferenceColumn(..));
        if let Some(outer) = self.resolver.outer
            && any(&bound.value.expr, is_outer)
            && !uses(&bound.value.expr, |_| true)
        {
            bound.value.expr = replace(bound.value.expr, |node| {
                let Expr::OuterReferenceColumn(_, reference) = node else { return Ok(None) };
                let parameters = outer.parameters.borrow();
                Ok(parameters.iter().find(|parameter| parameter.id == reference.name).map(|found| found.value.clone()))
            })?;
            bound.value = outer.capture(bound.value, &call.name);
        }
        Ok(bound)
    }

    pub(super) fn build(&self, function: &Function, call: &Call, over: Option<Over>) -> Result<Bound> {
        let Call { name, args, distinct, filter, ignore_nulls, order_by, position: _ } = call;
        let semantics = self.resolver.semantics;
        // Spark's optimiser moves each NOT down to an IN, whatever is above it.
        let polarity = self.polarity.or((!self.resolver.is_duckdb()).then_some(true));
        let polarity = match name.as_str() {
            "and" | "or" => polarity,
            "not" => polarity.map(|positive| !positive),
            "=" if args.contains(&Syntax::Literal(Literal::Boolean(false))) => polarity.map(|positive| !positive),
            _ => None,
        };
        let scope = Self { polarity, is_term: self.is_term && name == "and", ..*self };
        let texts = RefCell::new(Vec::new());
        let mut resolved = headrace_functions::Call::new(name, Vec::with_capacity(args.len()), semantics);
        let counts_rows = name == "count" && !distinct && *args == [Syntax::star()];
        if name == "count" && !self.resolver.is_duckdb() {
            check_count(args)?;
        }
        for argument in args.iter().filter(|_| !counts_rows) {
            let bounds = match argument {
                Syntax::Star(star) => scope.star(star)?,
                Syntax::NamedArgument { name, value } => {
                    let bound = scope.bind(value)?;
                    texts.borrow_mut().push(bound.text);
                    resolved.named.push((name.clone(), bound.value));
                    continue;
                }
                Syntax::Lambda { parameters, body } => {
                    resolved.lambdas.push(scope.lambda(parameters, body, &texts)?);
                    continue;
                }
                _ => vec![scope.bind(argument)?],
            };
            for Bound { value, text, label, .. } in bounds {
                resolved.args.push(value);
                resolved.labels.push(label.or(self.extracted_name(name, argument)?));
                texts.borrow_mut().push(text);
            }
        }
        let filter = filter.as_ref().map(|filter| scope.aggregate_filter(filter)).transpose()?;
        let mut order_texts = Vec::new();
        for key in order_by {
            let bound = scope.bind(&key.expr)?;
            let ordering: Ordering = self.resolver.ordering(bound.value, key)?;
            order_texts.push((bound.text, key.ascending));
            resolved.order_by.push(ordering);
        }
        if function.kind == Kind::Aggregate
            && over.is_none()
            && resolved.args.iter().any(|arg| has_aggregate(&arg.expr))
        {
            return Err(nested_aggregate());
        }
        if over.is_none() && !distinct && follows_order(name) {
            resolved.input_order = self.input_order.to_vec();
        }
        let types: Vec<DataType> =
            resolved.args.iter().filter(|_| self.naming).map(|arg| arg.data_type.clone()).collect();
        // `a + b` must match the grouping key `b + a`.
        if let ("+" | "*", [left, right]) = (name.as_str(), resolved.args.as_mut_slice())
            && [&left, &right]
                .iter()
                .all(|side| side.data_type.is_numeric() && !side.is_foldable() && !is_raising(&side.expr))
            && left.expr > right.expr
        {
            std::mem::swap(left, right);
        }
        resolved.is_value = !self.is_term;
        resolved.distinct = *distinct;
        resolved.ignore_nulls = *ignore_nulls;
        resolved.filter = filter.as_ref().map(|filter| filter.value.clone());
        resolved.over = over;
        let has_seed = matches!(
            (name.as_str(), args.len()),
            ("rand" | "randn" | "random" | "uuid", 1) | ("shuffle" | "randstr", 2)
        );
        let is_plain = function.kind == Kind::Scalar
            && resolved.lambdas.is_empty()
            && resolved.over.is_none()
            && !(*distinct || filter.is_some() || ignore_nulls.is_some() || !order_by.is_empty());
        let value = if is_plain && self.has_random(resolved.args.iter()) {
            let headrace_functions::Call { args, labels, named, is_value, .. } = resolved;
            self.drawing_once(args, &|args, _| {
                let (labels, named, call) =
                    (labels.clone(), named.clone(), headrace_functions::Call::new(name, args, semantics));
                function.build(headrace_functions::Call { labels, named, is_value, ..call })
            })?
        } else {
            function.build(resolved)?
        };
        if value.expr.is_volatile_node() && is_random(&value.expr) {
            self.resolver.shared.has_drawn.set(true);
            if !has_seed {
                self.resolver.note_random_value();
            }
        }
        let text = self.text(|| {
            let texts = texts.borrow();
            let naming = Naming {
                distinct: *distinct,
                ignore_nulls: *ignore_nulls == Some(true),
                respects_nulls: *ignore_nulls == Some(false),
                types: &types,
                order_by: &order_texts,
                ..Naming::new(name, &texts, semantics)
            };
            function.column_name(&naming)
                + &filter.map_or_else(String::new, |filter| format!(" FILTER (WHERE {})", filter.text))
        });
        Ok(Bound::new(value, text))
    }

    /// What a function that makes structs calls the field for `value.name` or `value['name']`.
    fn extracted_name(&self, function: &str, argument: &Syntax) -> Result<Option<String>> {
        Ok(match argument {
            _ if self.resolver.is_duckdb() || !matches!(function, "struct" | "arrays_zip") => None,
            Syntax::Field { name, .. } => Some(name.clone()),
            Syntax::Subscript { index, .. } if let Syntax::Literal(Literal::String(name)) = &**index => {
                Some(name.clone())
            }
            Syntax::Subscript { base, .. }
                if function == "arrays_zip" && matches!(self.value(base)?.data_type, DataType::Map(..)) =>
            {
                let message =
                    "`arrays_zip` names a field after a map's key, which must be a string literal. Use `element_at`.";
                return Err(Error::analysis("UNSUPPORTED_FEATURE.LITERAL_TYPE", message));
            }
            _ => None,
        })
    }

    fn aggregate_filter(&self, syntax: &Syntax) -> Result<Bound> {
        let mut bound = self.bind(syntax)?;
        Clause::Other("an aggregate's FILTER")
            .check(&bound.value.expr)
            .map_err(|error| error.with_class("INVALID_AGGREGATE_FILTER"))?;
        if bound.value.data_type != DataType::Boolean && !self.resolver.is_duckdb() {
            return Err(Error::analysis(
                "INVALID_AGGREGATE_FILTER.NOT_BOOLEAN",
                "An aggregate's FILTER must be a BOOLEAN.",
            ));
        }
        bound.value = self.resolver.semantics.cast(bound.value, &DataType::Boolean)?;
        Ok(bound)
    }

    /// Takes the next place in `texts`, and fills it when the function binds the body.
    fn lambda<'l>(
        &'l self,
        parameters: &'l [String],
        body: &'l Syntax,
        texts: &'l RefCell<Vec<String>>,
    ) -> Result<Lambda<'l>> {
        if let Some(name) = self.resolver.first_repeated(parameters) {
            let message = format!("This lambda has two parameters named `{name}`.");
            return Err(Error::analysis("INVALID_LAMBDA_FUNCTION_CALL.DUPLICATE_ARG_NAMES", message));
        }
        let place = texts.borrow().len();
        texts.borrow_mut().push(String::new());
        let resolve = move |values: Vec<Typed>| {
            let local = |(name, value): (&'l String, Typed)| {
                (name.as_str(), Bound { text: LAMBDA_VARIABLE.to_owned(), ..Bound::labelled(value, name) })
            };
            let locals = Locals {
                values: parameters.iter().zip(values).map(local).collect(),
                function: None,
                parent: self.locals,
            };
            let body = Scope { locals: Some(&locals), in_lambda: true, ..*self }.bind(body)?;
            texts.borrow_mut()[place] = self.text(|| {
                format!("lambdafunction({}, {})", body.text, vec![LAMBDA_VARIABLE; parameters.len()].join(", "))
            });
            Ok(body.value)
        };
        Ok(Lambda { parameter_count: parameters.len(), resolve: Box::new(resolve) })
    }

    /// Ids that rise in the order of a sorted input.
    fn place_in_input(&self) -> Result<Bound> {
        let number = cast(build::row_number(Vec::new(), self.resolver.sort_keys(self.input_order)?), ArrowType::Int64);
        Ok(Bound::new(
            Typed::new(number - lit(1_i64), DataType::Long, false),
            "monotonically_increasing_id()".to_owned(),
        ))
    }

    /// The query has added it to its input.
    fn time_window(&self, call: &Call) -> Result<Bound> {
        match self.columns.iter().find(|column| column.hidden && column.name == call.name) {
            Some(column) => Ok(Bound::labelled(column.value(), &call.name)),
            None => Err(Error::unsupported(format!("`{}` can only be in GROUP BY or the select list.", call.name))),
        }
    }

    fn grouping(&self, call: &Call) -> Result<Bound> {
        let keys = call.args.iter().map(|key| self.bind(key)).collect::<Result<Vec<_>>>()?;
        let (pending, data_type) = match call.name.as_str() {
            _ if self.resolver.is_duckdb() => (Pending::Grouping, DataType::Long),
            "grouping_id" => (Pending::GroupingId, DataType::Long),
            _ if keys.len() == 1 => (Pending::Grouping, DataType::Byte),
            _ => return Err(Error::analysis("WRONG_NUM_ARGS.WITHOUT_SUGGESTION", "`grouping` takes 1 argument.")),
        };
        let (keys, texts): (Vec<Expr>, Vec<String>) = keys.into_iter().map(|key| (key.value.expr, key.text)).unzip();
        let bits = self.resolver.semantics.cast(pending.call(keys, DataType::Long, false), &data_type)?;
        Ok(Bound::new(bits, format!("{}({})", call.name, texts.join(", "))))
    }

    /// `IDENTIFIER(text)`: the column whose name is the value of a constant.
    fn identifier(&self, call: &Call) -> Result<Bound> {
        let text = match call.args.as_slice() {
            [text] => self.value(text)?.constant_string(),
            _ => None,
        };
        let text =
            text.ok_or_else(|| Error::analysis("NOT_A_CONSTANT_STRING", "IDENTIFIER takes one constant string."))?;
        self.name(&headrace_sql::parse_table_name(&text)?.0)
    }
}

pub fn nested_aggregate() -> Error {
    let message = "An aggregate cannot be the argument of another. Compute the inner one in a subquery.";
    Error::analysis("NESTED_AGGREGATE_FUNCTION", message)
}

fn check_count(arguments: &[Syntax]) -> Result<()> {
    match arguments {
        [] => Err(Error::analysis("WRONG_NUM_ARGS.WITHOUT_SUGGESTION", "`count` needs an argument, or `*`.")),
        [Syntax::Star(star)] if let [table] = star.qualifier.as_slice() => {
            let message = format!("`count({table}.*)` is not allowed. Write `count(*)`, or name the columns.");
            Err(Error::analysis("INVALID_USAGE_OF_STAR_WITH_TABLE_IDENTIFIER_IN_COUNT", message))
        }
        _ => Ok(()),
    }
}
