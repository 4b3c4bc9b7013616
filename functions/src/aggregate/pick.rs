//! Aggregates that keep one row of each group: `first`, `last`, `min_by` and their like.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, new_null_array};
use arrow::compute::interleave;
use arrow::row::Rows;
use headrace_plan::{DataType, Dialect, Result};
use serde::{Deserialize, Serialize};

use super::collect::own_strings;
use super::udaf::{Aggregator, Groups, keep_rows};
use crate::errors::OrError;
use crate::keys::comparable_rows;
use crate::types::to_arrow;
use crate::{Call, Family, Function, Naming, Typed, window};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::aggregate("first first_value any_value", 1, 2, |call| by_position(call, Choice::First))
            .with_null_treatment()
            .named(position_name),
        Function::aggregate("last last_value", 1, 2, |call| by_position(call, Choice::Last))
            .with_null_treatment()
            .named(position_name),
        Function::aggregate("min_by", 2, 3, |call| by_key(call, Choice::Least)),
        Function::aggregate("max_by", 2, 3, |call| by_key(call, Choice::Greatest)),
    ],
    kernels: &[],
};

/// `Least` and `Greatest` go by the last argument, and take the later row in a tie.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Choice {
    First,
    Last,
    Least,
    Greatest,
}

fn position_name(call: &Naming) -> String {
    Naming { args: &call.args[..1], ..*call }.as_call(call.name, &[])
}

fn by_position(mut call: Call, choice: Choice) -> Result<Typed> {
    let mut skips_nulls = call.ignore_nulls == Some(true);
    if call.args.len() == 2 {
        skips_nulls |= call.args[1].constant_boolean().ok_or_else(|| call.wrong_type(1, "a constant BOOLEAN"))?;
        call.args.pop();
    }
    if call.over.is_some() && call.filter.is_none() && call.order_by.is_empty() {
        return window::nth_in_frame(&call, if choice == Choice::First { 1 } else { -1 }, skips_nulls);
    }
    pick(&call, choice, skips_nulls)
}

fn by_key(mut call: Call, choice: Choice) -> Result<Typed> {
    if call.semantics.dialect == Dialect::Spark {
        call.require_orderable(call.type_of(1))?;
    }
    if call.args.len() == 2 {
        return pick(&call, choice, true);
    }
    let count = call.constant_arg_within(2, 1..=100_000)?;
    super::lists::first_by_key(call, count as usize, choice == Choice::Least)
}

/// The first argument in the chosen row. With `skips_nulls`, no row is chosen whose last argument is NULL.
pub(super) fn pick(call: &Call, choice: Choice, skips_nulls: bool) -> Result<Typed> {
    call.run_aggregator(&PICK, &(choice, skips_nulls), call.args.clone(), call.type_of(0).clone())
}

pub(super) static PICK: Aggregator = Aggregator {
    name: "pick",
    create: |setup| {
        let (choice, skips_nulls) = setup.parameters()?;
        let mut picks = Picks { choice, skips_nulls, batches: Vec::new(), rows: 0, bytes: 0, chosen: Vec::new() };
        picks.hold(
            setup.arguments.iter().map(|data_type: &DataType| new_null_array(&to_arrow(data_type), 1)).collect(),
        )?;
        Ok(Box::new(picks))
    },
};

/// The place of a group that has no row yet. The first batch is one row of NULLs.
const NO_ROW: (usize, usize) = (0, 0);

/// Holds whole batches, and now and then copies the chosen rows out of them.
struct Picks {
    choice: Choice,
    skips_nulls: bool,
    batches: Vec<Batch>,
    rows: usize,
    bytes: usize,
    /// The batch and row of each group.
    chosen: Vec<(usize, usize)>,
}

struct Batch {
    columns: Vec<ArrayRef>,
    keys: Option<Rows>,
}

impl Picks {
    fn hold(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        let is_ordered = matches!(self.choice, Choice::Least | Choice::Greatest);
        let keys = is_ordered.then(|| comparable_rows(&columns[columns.len() - 1..], &[])).transpose()?;
        self.rows += columns[0].len();
        self.bytes += keys.as_ref().map_or(0, Rows::size) + columns.iter().map(super::collect::bytes_of).sum::<usize>();
        self.batches.push(Batch { columns, keys });
        Ok(())
    }

    fn column(&self, index: usize, count: usize) -> Result<ArrayRef> {
        let parts: Vec<&dyn Array> = self.batches.iter().map(|batch| batch.columns[index].as_ref()).collect();
        Ok(own_strings(&interleave(&parts, &self.chosen[..count]).or_error()?))
    }

    fn columns(&self, count: usize) -> Result<Vec<ArrayRef>> {
        (0..self.batches[0].columns.len()).map(|index| self.column(index, count)).collect()
    }

    fn compact(&mut self) -> Result<()> {
        let columns = self.columns(self.chosen.len())?;
        self.batches.truncate(1);
        (self.rows, self.bytes) = (0, 0);
        self.chosen
            .iter_mut()
            .enumerate()
            .filter(|(_, place)| **place != NO_ROW)
            .for_each(|(row, place)| *place = (1, row));
        self.hold(columns)
    }
}

impl Groups for Picks {
    fn grow(&mut self, count: usize) {
        self.chosen.resize(count, NO_ROW);
    }

    fn update(&mut self, values: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let skipped = values[values.len() - 1].logical_nulls().filter(|_| self.skips_nulls);
        let batch = self.batches.len();
        self.hold(values.to_vec())?;
        let key = |(batch, row): (usize, usize)| self.batches[batch].keys.as_ref().map(|keys| keys.row(row).data());
        for (row, group) in
            groups.iter().enumerate().filter(|(row, _)| skipped.as_ref().is_none_or(|nulls| nulls.is_valid(*row)))
        {
            let held = &mut self.chosen[*group];
            let is_better = match self.choice {
                Choice::First => false,
                Choice::Last => true,
                Choice::Least => key((batch, row)) <= key(*held),
                Choice::Greatest => key((batch, row)) >= key(*held),
            };
            if is_better || *held == NO_ROW {
                *held = (batch, row);
            }
        }
        let is_wasteful = self.rows > 3 * self.chosen.len() + 32_768 || self.batches.len() > self.chosen.len() + 8;
        if is_wasteful { self.compact() } else { Ok(()) }
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let (values, groups) = keep_rows(&states[1..], groups, states[0].as_boolean())?;
        self.update(&values, &groups)
    }

    fn state(&mut self, count: usize) -> Result<Vec<ArrayRef>> {
        let has_row: BooleanArray = self.chosen[..count].iter().map(|place| *place != NO_ROW).collect();
        Ok([Arc::new(has_row) as ArrayRef].into_iter().chain(self.columns(count)?).collect())
    }

    fn result(&mut self, count: usize) -> Result<ArrayRef> {
        self.column(0, count)
    }

    fn forget(&mut self, count: usize) -> Result<()> {
        self.chosen.drain(..count);
        self.compact()
    }

    fn bytes(&self) -> usize {
        self.bytes + self.chosen.capacity() * size_of_val(&NO_ROW)
    }
}
