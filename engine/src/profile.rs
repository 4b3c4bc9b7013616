//! Measures each operator of a plan as it runs.

mod timed;

use std::fmt::{self, Write};
use std::sync::Arc;

use datafusion::common::{Result, human_readable_size};
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan, replace_children_if_necessary};
use headrace_plan::profile::Operator;

use self::timed::{Meter, TimedExec};

/// An operator's description is cut here, since it may list thousands of columns or values.
const LONGEST_TEXT: usize = 400;

/// A plan whose operators are timed, and give way to other work every few milliseconds.
pub struct Profiled {
    pub plan: Arc<dyn ExecutionPlan>,
    /// Each before its inputs.
    nodes: Vec<(u32, Arc<dyn ExecutionPlan>, Arc<Meter>)>,
}

impl Profiled {
    pub fn new(plan: Arc<dyn ExecutionPlan>) -> Result<Self> {
        let mut profiled = Self { plan: Arc::clone(&plan), nodes: Vec::new() };
        profiled.plan = profiled.wrap(plan, 0)?;
        Ok(profiled)
    }

    fn wrap(&mut self, mut node: Arc<dyn ExecutionPlan>, depth: u32) -> Result<Arc<dyn ExecutionPlan>> {
        let (place, meter) = (self.nodes.len(), Arc::<Meter>::default());
        self.nodes.push((depth, Arc::clone(&node), Arc::clone(&meter)));
        let inputs = node.children().into_iter().map(|input| self.wrap(Arc::clone(input), depth + 1));
        let inputs = inputs.collect::<Result<_>>()?;
        node = replace_children_if_necessary(node, inputs)?;
        self.nodes[place].1 = Arc::clone(&node);
        Ok(Arc::new(TimedExec { inner: node, meter }))
    }

    /// What each operator has done so far. Texts are left empty unless `with_text`.
    pub fn operators(&self, with_text: bool) -> Vec<Operator> {
        let measure = |(depth, node, meter): &(u32, Arc<dyn ExecutionPlan>, Arc<Meter>)| {
            let metrics = node.metrics().unwrap_or_default();
            // An operator's own clock also covers the work that it hands to other threads.
            let nanos = meter.nanos().max(metrics.elapsed_compute().unwrap_or(0) as u64);
            Operator {
                depth: *depth,
                text: if with_text { text_of(node.as_ref()) } else { String::new() },
                rows: (!carries_blocks(node.as_ref())).then(|| meter.rows()),
                seconds: nanos as f64 / 1e9,
                spilled_bytes: metrics.spilled_bytes().unwrap_or(0) as u64,
            }
        };
        self.nodes.iter().map(measure).collect()
    }
}

/// The operators of a plan that has not run.
pub fn outline(plan: &dyn ExecutionPlan) -> Vec<Operator> {
    let (mut operators, mut unvisited) = (Vec::new(), vec![(0, plan)]);
    while let Some((depth, node)) = unvisited.pop() {
        operators.push(Operator { depth, text: text_of(node), ..Operator::default() });
        unvisited.extend(node.children().into_iter().rev().map(|input| (depth + 1, input.as_ref())));
    }
    operators
}

/// The table that `EXPLAIN ANALYZE` shows for one stage.
pub fn describe_operators(operators: &[Operator]) -> String {
    let line = |Operator { depth, text, rows, seconds, spilled_bytes }: &Operator| {
        let rows = rows.map(|rows| rows.to_string()).unwrap_or_default();
        let spilled = if *spilled_bytes == 0 { String::new() } else { human_readable_size(*spilled_bytes as usize) };
        format!("{seconds:>9.3} {rows:>13} {spilled:>10}  {}{text}\n", "  ".repeat(*depth as usize))
    };
    let header = format!("{:>9} {:>13} {:>10}  operator\n", "seconds", "rows", "spilled");
    std::iter::once(header).chain(operators.iter().map(line)).collect()
}

/// Between a scatter and its finish, each row of a batch is a whole block of rows.
fn carries_blocks(node: &dyn ExecutionPlan) -> bool {
    let schema = node.schema();
    ["route", "block"].iter().all(|name| schema.fields().find(name).is_some())
}

fn text_of(node: &dyn ExecutionPlan) -> String {
    let mut text = Bounded(String::new());
    if write!(text, "{}", fmt::from_fn(|f| node.fmt_as(DisplayFormatType::Default, f))).is_err() {
        // At a space, since half of a secret would not be recognised as one.
        text.0.truncate(text.0.rfind(' ').unwrap_or(0));
        text.0.push_str(" …");
    }
    text.0
}

/// Fails once it is full, which ends the formatting early.
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let fits = piece.floor_char_boundary(LONGEST_TEXT.saturating_sub(self.0.len()));
        self.0.push_str(&piece[..fits]);
        if fits == piece.len() { Ok(()) } else { Err(fmt::Error) }
    }
}
