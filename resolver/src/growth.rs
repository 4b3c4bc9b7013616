//! Refuses a query that grows too large to plan.
//!
//! `BETWEEN`, `nullif` and their like repeat an operand, a SQL function repeats its body, and each reader of a CTE or
//! a view repeats its plan. One inside another, they double at each level, and DataFusion treats all as trees.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};

use datafusion::logical_expr::LogicalPlan;
use headrace_functions::size::{expr_size, operator_size, type_size};
use headrace_plan::{Error, Expr as Syntax, Relation, Result};

use crate::build::Plan;
use crate::expr::Bound;
use crate::node::Node;
use crate::resolver::Resolver;

const MAX_REPEATED_NODES: usize = 500_000;
const MAX_PLAN_DEPTH: usize = 25_000;
const MAX_TYPE_SIZE: usize = 100_000;
/// An operator takes about as long to plan as this many nodes of an expression.
const OPERATOR_NODES: usize = 50;
/// What a call may add, for itself and for each operand, without repeating anything: casts and the like.
const WRAPPING_NODES: usize = 4;

#[derive(Default)]
pub struct Growth {
    repeated: Cell<usize>,
    /// The addresses of the syntax that has been resolved.
    resolved: RefCell<HashSet<usize>>,
    /// The nodes that the operands of the expression being bound account for.
    operands: Cell<usize>,
    /// By the address of each operator, which `plans` keeps in use.
    extents: RefCell<HashMap<usize, Extent>>,
    plans: RefCell<Vec<Plan>>,
    /// The nodes of all operators, each counted once.
    distinct: Cell<usize>,
}

/// Of an operator with all that is beneath it, as a tree.
#[derive(Clone, Copy)]
struct Extent {
    size: usize,
    depth: usize,
}

impl Growth {
    fn repeat(&self, nodes: usize) -> Result<()> {
        self.repeated.update(|repeated| repeated + nodes);
        if self.repeated.get() <= MAX_REPEATED_NODES {
            return Ok(());
        }
        Err(too_complex(format!(
            "Written out, the query repeats more than {MAX_REPEATED_NODES} parts of its expressions, functions and \
             CTEs. Give a repeated operand a name in a subquery."
        )))
    }

    fn visit<T>(&self, syntax: &T, nodes: usize) -> Result<()> {
        let is_new = self.resolved.borrow_mut().insert(std::ptr::from_ref(syntax).addr());
        if is_new { Ok(()) } else { self.repeat(nodes) }
    }

    fn extent(&self, plan: &LogicalPlan) -> Extent {
        let address = std::ptr::from_ref(plan).addr();
        if let Some(known) = self.extents.borrow().get(&address) {
            return *known;
        }
        let own = OPERATOR_NODES + operator_size(plan);
        self.distinct.update(|distinct| distinct + own);
        let extent = plan.inputs().into_iter().fold(Extent { size: own, depth: 1 }, |all, input| {
            let Extent { size, depth } = self.extent(input);
            Extent { size: all.size.saturating_add(size), depth: all.depth.max(depth + 1) }
        });
        self.extents.borrow_mut().insert(address, extent);
        extent
    }

    pub fn check_plan(&self, plan: &Plan) -> Result<()> {
        self.plans.borrow_mut().push(Plan::clone(plan));
        let Extent { size, depth } = self.extent(plan);
        if depth > MAX_PLAN_DEPTH {
            let message =
                format!("The query has more than {MAX_PLAN_DEPTH} steps in a row. Write a part to a table first.");
            return Err(too_complex(message));
        }
        if size.saturating_sub(self.distinct.get()) > MAX_REPEATED_NODES {
            return Err(too_complex(format!(
                "The query reads its CTEs, views or stages so many times that it repeats more than \
                 {MAX_REPEATED_NODES} parts of its plan. Write one that is read often to a table first."
            )));
        }
        Ok(())
    }

    /// Forgets what `work` repeats and the plans that it makes, which must be run and dropped.
    pub fn apart<T>(&self, work: impl FnOnce() -> T) -> T {
        let (repeated, distinct) = (self.repeated.get(), self.distinct.get());
        let (extents, plans) = (self.extents.take(), self.plans.take());
        let result = work();
        self.repeated.set(repeated);
        self.distinct.set(distinct);
        self.extents.replace(extents);
        self.plans.replace(plans);
        result
    }
}

impl Resolver<'_> {
    pub fn bounded_relation(&self, syntax: &Relation, resolve: impl FnOnce() -> Result<Node>) -> Result<Node> {
        self.shared.host.check_wanted()?;
        self.shared.growth.visit(syntax, OPERATOR_NODES)?;
        let node = resolve()?;
        self.shared.growth.check_plan(&node.plan).map(|()| node)
    }

    pub fn bounded_expr(&self, syntax: &Syntax, bind: impl FnOnce() -> Result<Bound>) -> Result<Bound> {
        let growth = &self.shared.growth;
        let operand_count = match syntax {
            Syntax::Call(call) => Some(call.args.len()),
            Syntax::Case { branches, .. } => Some(2 * branches.len()),
            _ => None,
        };
        if let Some(count) = operand_count {
            self.shared.host.check_wanted()?;
            growth.visit(syntax, 1 + count)?;
        }
        let siblings = growth.operands.take();
        let bound = bind()?;
        let size = expr_size(&bound.value.expr);
        let operands = growth.operands.replace(siblings + size + WRAPPING_NODES);
        growth.repeat(size.saturating_sub(operands + WRAPPING_NODES))?;
        if operand_count.is_some() && type_size(&bound.value.data_type) > MAX_TYPE_SIZE {
            return Err(too_complex(format!("This value's type has more than {MAX_TYPE_SIZE} fields, nested or not.")));
        }
        Ok(bound)
    }
}

fn too_complex(message: String) -> Error {
    Error::analysis("QUERY_TOO_COMPLEX", message)
}
