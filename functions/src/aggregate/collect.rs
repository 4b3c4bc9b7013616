//! Holds all the rows of each group, for the aggregates that need them together.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, UInt32Array, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, concat, filter, take};
use datafusion::logical_expr::ColumnarValue;
use hashbrown::HashSet;
use headrace_plan::{Error, Result};
use serde::{Deserialize, Serialize};

use super::udaf::{Aggregator, Groups, create, keep_rows};
use crate::errors::OrError;
use crate::kernel::{KernelUdf, Setup};
use crate::keys::comparable_rows;
use crate::types::{item_field, to_arrow};

/// The arguments are the values, then a key for each entry of `order`.
#[derive(Serialize, Deserialize)]
pub(super) struct Collection {
    pub distinct: bool,
    /// Whether to keep the rows whose first value is NULL.
    pub keep_nulls: bool,
    /// Whether each key ascends, and whether its NULLs come first.
    pub order: Vec<(bool, bool)>,
    pub finish: Finish,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Finish {
    /// The array of the first value.
    List,
    /// A kernel over the array of each value.
    Kernel(Setup),
    /// Another aggregator, which so gets its rows in order and without repeats.
    Aggregator(Setup),
}

pub(super) static COLLECT: Aggregator = Aggregator {
    name: "collect",
    create: |setup| {
        let columns = setup.arguments.iter().map(|data_type| vec![new_empty_array(&to_arrow(data_type))]).collect();
        Ok(Box::new(Collected {
            collection: setup.parameters()?,
            columns,
            groups: Vec::new(),
            bytes: 0,
            settled_rows: 0,
        }))
    },
};

struct Collected {
    collection: Collection,
    /// The pieces of each column, in the order that they came.
    columns: Vec<Vec<ArrayRef>>,
    /// The group of each row.
    groups: Vec<u32>,
    bytes: usize,
    /// How many rows were left when repeats were last dropped.
    settled_rows: usize,
}

/// The array without the buffers of text that it shares with rows that are gone.
pub(super) fn own_strings(array: &ArrayRef) -> ArrayRef {
    array.as_string_view_opt().map_or_else(|| Arc::clone(array), |strings| Arc::new(strings.gc()))
}

pub(super) fn bytes_of(array: &ArrayRef) -> usize {
    array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_array_memory_size())
}

impl Collected {
    fn value_count(&self) -> usize {
        self.columns.len() - self.collection.order.len()
    }

    fn append(&mut self, values: &[ArrayRef], groups: impl Iterator<Item = usize>) -> Result<()> {
        self.groups.extend(groups.map(|group| group as u32));
        for (pieces, values) in self.columns.iter_mut().zip(values) {
            let values = own_strings(values);
            self.bytes += bytes_of(&values);
            pieces.push(values);
        }
        if self.groups.len() > 2 * self.settled_rows + 65_536 {
            self.drop_repeats()?;
        }
        if self.groups.len() > i32::MAX as usize {
            return Err(Error::unsupported("An aggregate cannot collect over 2 billion values in one partition."));
        }
        Ok(())
    }

    /// Each column in one piece.
    fn whole_columns(&mut self) -> Result<Vec<ArrayRef>> {
        let join = |pieces: &mut Vec<ArrayRef>| {
            let whole = concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>()).or_error()?;
            *pieces = vec![Arc::clone(&whole)];
            Ok(whole)
        };
        self.columns.iter_mut().map(join).collect()
    }

    fn retain(&mut self, kept: &BooleanArray) -> Result<()> {
        let keep = |column: &ArrayRef| Ok(vec![own_strings(&filter(column, kept).or_error()?)]);
        self.columns = self.whole_columns()?.iter().map(keep).collect::<Result<_>>()?;
        self.groups = kept.values().set_indices().map(|row| self.groups[row]).collect();
        self.bytes = self.columns.iter().flatten().map(bytes_of).sum();
        Ok(())
    }

    fn drop_repeats(&mut self) -> Result<()> {
        if self.collection.distinct && self.groups.len() > self.settled_rows {
            let rows = comparable_rows(&self.whole_columns()?[..self.value_count()], &[])?;
            let mut seen = HashSet::with_capacity(self.settled_rows);
            let is_new: BooleanArray =
                self.groups.iter().zip(&rows).map(|(group, row)| seen.insert((*group, row.data()))).collect();
            self.retain(&is_new)?;
            self.settled_rows = self.groups.len();
        }
        Ok(())
    }

    /// The rows of the first `count` groups, group after group, and where each group starts.
    fn by_group(&mut self, count: usize, sorts: bool) -> Result<(Vec<ArrayRef>, OffsetBuffer<i32>)> {
        self.drop_repeats()?;
        let columns = self.whole_columns()?;
        let wanted = || self.groups.iter().map(|group| *group as usize).enumerate().filter(|(_, group)| *group < count);
        let mut sizes = vec![0; count];
        wanted().for_each(|(_, group)| sizes[group] += 1);
        let offsets = OffsetBuffer::<i32>::from_lengths(sizes);
        let (mut next, mut rows) = (offsets.to_vec(), vec![0_u32; offsets[count] as usize]);
        for (row, group) in wanted() {
            rows[next[group] as usize] = row as u32;
            next[group] += 1;
        }
        if sorts && !self.collection.order.is_empty() {
            let order = self
                .collection
                .order
                .iter()
                .map(|&(ascending, nulls_first)| SortOptions { descending: !ascending, nulls_first });
            let keys = comparable_rows(&columns[self.value_count()..], &order.collect::<Vec<_>>())?;
            for ends in offsets.windows(2) {
                rows[ends[0] as usize..ends[1] as usize].sort_by_key(|row| keys.row(*row as usize));
            }
        }
        let rows = UInt32Array::from(rows);
        let width = if sorts { self.value_count() } else { columns.len() };
        Ok((
            columns[..width].iter().map(|column| take(column, &rows, None).or_error()).collect::<Result<_>>()?,
            offsets,
        ))
    }
}

fn as_lists(columns: Vec<ArrayRef>, offsets: &OffsetBuffer<i32>) -> Vec<ArrayRef> {
    let list = |values: ArrayRef| {
        Arc::new(ListArray::new(item_field(values.data_type().clone()), offsets.clone(), values, None)) as _
    };
    columns.into_iter().map(list).collect()
}

/// Each group's number, once for each of its values.
fn spread(offsets: &OffsetBuffer<i32>, groups: impl Iterator<Item = usize>) -> impl Iterator<Item = usize> {
    groups.zip(offsets.lengths()).flat_map(|(group, length)| std::iter::repeat_n(group, length))
}

impl Groups for Collected {
    fn grow(&mut self, _: usize) {}

    fn update(&mut self, values: &[ArrayRef], groups: &[usize]) -> Result<()> {
        match values[0].logical_nulls().filter(|nulls| nulls.null_count() > 0 && !self.collection.keep_nulls) {
            Some(nulls) => {
                let (values, groups) = keep_rows(values, groups, &BooleanArray::new(nulls.into_inner(), None))?;
                self.append(&values, groups.into_iter())
            }
            None => self.append(values, groups.iter().copied()),
        }
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let elements = |state: &ArrayRef| {
            let list = state.as_list::<i32>();
            let (start, end) = (list.offsets()[0] as usize, list.offsets()[list.len()] as usize);
            list.values().slice(start, end - start)
        };
        let values: Vec<ArrayRef> = states.iter().map(elements).collect();
        self.append(&values, spread(states[0].as_list::<i32>().offsets(), groups.iter().copied()))
    }

    fn state(&mut self, count: usize) -> Result<Vec<ArrayRef>> {
        let (columns, offsets) = self.by_group(count, false)?;
        Ok(as_lists(columns, &offsets))
    }

    fn result(&mut self, count: usize) -> Result<ArrayRef> {
        let (columns, offsets) = self.by_group(count, true)?;
        match &self.collection.finish {
            Finish::List => Ok(as_lists(columns, &offsets).swap_remove(0)),
            Finish::Kernel(setup) => {
                let lists = as_lists(columns, &offsets).into_iter().map(ColumnarValue::Array).collect();
                KernelUdf::new(setup.clone(), Vec::new())?.run(lists, count)
            }
            Finish::Aggregator(setup) => {
                let mut inner = create(setup)?;
                inner.grow(count);
                inner.update(&columns, &spread(&offsets, 0..count).collect::<Vec<_>>())?;
                inner.result(count)
            }
        }
    }

    fn forget(&mut self, count: usize) -> Result<()> {
        self.retain(&self.groups.iter().map(|group| *group as usize >= count).collect())?;
        self.groups.iter_mut().for_each(|group| *group -= count as u32);
        self.settled_rows = 0;
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.bytes + self.groups.capacity() * size_of::<u32>()
    }
}
