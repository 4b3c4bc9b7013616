//! Spark's `window(time, ...)` and `session_window(time, gap)`.
//!
//! Each adds a column of its own name to the input of the query that calls it, and the call is that column.

use headrace_functions::time::{interval_micros, time_windows};
use headrace_plan::expr::{Call, Frame, FrameBound, FrameUnits, SortKey, WindowSpec};
use headrace_plan::types::IntervalField;
use headrace_plan::{DataType, Error, Expr as Syntax, Literal, Result};

use super::Generator;
use crate::expr::{Clause, located};
use crate::node::{Column, Node};
use crate::resolver::Resolver;

pub fn is_time_window(call: &Call) -> bool {
    matches!(call.name.as_str(), "window" | "session_window")
}

fn find_calls<'s>(syntax: &'s Syntax, found: &mut Vec<&'s Call>) {
    match syntax {
        Syntax::Call(call) if is_time_window(call) => found.push(call),
        Syntax::Call(call) => call.args.iter().for_each(|argument| find_calls(argument, found)),
        Syntax::Alias { expr, .. } | Syntax::Cast { expr, .. } => find_calls(expr, found),
        Syntax::Field { base, .. } | Syntax::Subscript { base, .. } => find_calls(base, found),
        _ => {}
    }
}

impl Resolver<'_> {
    /// Adds the column for the time window that `keys` or `items` call, if they call one.
    pub(super) fn with_time_window(&self, input: Node, keys: &[Syntax], items: &[Syntax]) -> Result<Node> {
        let mut calls = Vec::new();
        keys.iter().chain(items).for_each(|syntax| find_calls(syntax, &mut calls));
        let Some(call) = calls.first().filter(|_| !self.is_duckdb()) else { return Ok(input) };
        let arguments = |call: &Call| {
            call.args.iter().map(|argument| self.scope(&input.columns).value(argument)).collect::<Result<Vec<_>>>()
        };
        let values = arguments(call)?;
        values.iter().try_for_each(|value| Clause::Other("a time window").check(&value.expr))?;
        for other in &calls[1..] {
            if other.name != call.name || arguments(other)? != values {
                return Err(Error::invalid("A query can have only one time window."));
            }
        }
        let mut columns = input.columns.clone();
        let (plan, window) = if call.name == "window" {
            let rows =
                located(time_windows(headrace_functions::Call::new("window", values, self.semantics)), call.position)?;
            let generator = Generator { id: self.new_id("window"), rows, outer: false };
            let window = self.new_column("window", &generator.row()?);
            let window = Column { id: generator.id.clone(), nullable: false, ..window };
            (self.unnest(input.plan, vec![generator])?, window)
        } else {
            let others: Vec<Syntax> =
                keys.iter().filter(|key| !matches!(key, Syntax::Call(key) if is_time_window(key))).cloned().collect();
            let mut node = located(self.sessions(input, call, others), call.position)?;
            let window = node.columns.pop().ok_or_else(|| Error::internal("A session has no column."))?;
            (node.plan, window)
        };
        columns.push(Column { name: call.name.clone(), hidden: true, ..window });
        Ok(Node::new(plan, columns))
    }

    /// Adds each row's session last. A row starts a session if it comes after the end of all before it.
    fn sessions(&self, input: Node, call: &Call, keys: Vec<Syntax>) -> Result<Node> {
        let [time, gap] = call.args.as_slice() else {
            return Err(Error::analysis("WRONG_NUM_ARGS.WITHOUT_SUGGESTION", "`session_window` takes 2 arguments."));
        };
        let scope = self.scope(&input.columns);
        let micros = interval_micros(&scope.value(gap)?)?;
        let time = if scope.value(time)?.data_type.is_timestamp() {
            time.clone()
        } else {
            time.clone().cast(DataType::Timestamp)
        };
        let gap = Literal::DayTimeInterval { micros, first: IntervalField::Day, last: IntervalField::Second };
        let end = Syntax::call("+", [time.clone(), Syntax::Literal(gap)]);
        let has_session = scope.condition(&Syntax::call("<", [time.clone(), end.clone()]), Clause::Where)?;
        let input = Node { plan: self.filter(input.plan, has_session)?, ..input };

        let over = |name: &str, argument: Syntax, window: WindowSpec| Syntax::Window {
            call: Box::new(Call::new(name, [argument])),
            window: Box::new(window),
        };
        let up_to = |end: FrameBound| WindowSpec {
            partition_by: keys.clone(),
            order_by: vec![SortKey { expr: time.clone(), ascending: true, nulls_first: None }],
            frame: Some(Frame { units: FrameUnits::Rows, start: FrameBound::UnboundedPreceding, end }),
        };
        let earlier_end = over("max", end.clone(), up_to(FrameBound::Preceding(Syntax::int(1))));
        let start = Syntax::Case {
            operand: None,
            branches: vec![(Syntax::call("<=", [time.clone(), earlier_end]), Syntax::Literal(Literal::Null))],
            otherwise: Some(Box::new(time.clone())),
        };
        let start = over("max", start, WindowSpec { frame: None, ..up_to(FrameBound::CurrentRow) });
        let session = WindowSpec {
            partition_by: [keys.as_slice(), std::slice::from_ref(&start)].concat(),
            ..WindowSpec::default()
        };
        let bounds = Syntax::call("struct", [start.alias("start"), over("max", end, session).alias("end")]);
        self.with_columns(input, &[(self.new_id("session"), bounds)])
    }
}
