//! Remembers the columns of each DataFrame in a query, since `df.a` means a column of `df` wherever it is used.
//!
//! Each use of a DataFrame is resolved afresh, and so has columns with ids of its own. A column of a use can be
//! named wherever its id is still in scope.

use std::cell::{Cell, Ref, RefCell};
use std::sync::Arc;

use headrace_plan::dataframe::{FrameId, Pinned};

use crate::node::{Column, Node};

#[derive(Default)]
pub struct Lineage {
    /// A DataFrame comes after its inputs.
    uses: RefCell<Vec<Use>>,
    /// How many DataFrames enclose what is being resolved.
    pub depth: Cell<usize>,
    /// The inputs of each rule that is being applied, innermost last.
    pub inputs: RefCell<Vec<Vec<Node>>>,
    /// Whose views the names mean, as long as no more stored views than these are being expanded.
    pub pinned: RefCell<Option<(Arc<Pinned>, usize)>>,
    /// Counts the DataFrames' columns that were out of scope, and so were looked for by name.
    pub lost_columns: Cell<usize>,
    /// Set when the query names one side's key of a `USING` join, further up than that key goes.
    pub misses_keys: Cell<bool>,
    /// Such keys go as far up as they can.
    pub carries_keys: Cell<bool>,
}

pub struct Use {
    pub frame: FrameId,
    /// The depth of the DataFrame that has this one as an input.
    pub depth: usize,
    pub columns: Vec<Column>,
}

impl Lineage {
    pub fn uses(&self) -> Ref<'_, Vec<Use>> {
        self.uses.borrow()
    }

    pub fn record(&self, frame: FrameId, columns: &[Column]) {
        self.uses.borrow_mut().push(Use { frame, depth: self.depth.get(), columns: columns.to_vec() });
    }

    pub fn deeper<T>(&self, levels: usize, work: impl FnOnce() -> T) -> T {
        let depth = self.depth.replace(self.depth.get() + levels);
        let outcome = work();
        self.depth.set(depth);
        outcome
    }

    pub fn with_inputs<T>(&self, inputs: Vec<Node>, work: impl FnOnce() -> T) -> T {
        self.inputs.borrow_mut().push(inputs);
        let outcome = work();
        self.inputs.borrow_mut().pop();
        outcome
    }
}
