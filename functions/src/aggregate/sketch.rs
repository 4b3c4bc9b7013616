//! Aggregates whose state is a summary of bounded size, which travels as bytes.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryBuilder};
use arrow::buffer::NullBuffer;
use headrace_plan::Result;

use super::udaf::Groups;

/// What is common to the summaries of all groups.
pub(super) trait Sketch: Send + Sync + 'static {
    /// A batch of arguments.
    type Input;
    type Summary: Default + Send + Sync;

    fn input(values: &[ArrayRef]) -> Self::Input;

    /// Rows that hold a NULL are skipped.
    fn add(&self, summary: &mut Self::Summary, input: &Self::Input, row: usize) -> Result<()>;

    fn write(&self, summary: &Self::Summary, out: &mut Vec<u8>);

    /// Adds a summary that `write` wrote.
    fn merge(&self, summary: &mut Self::Summary, bytes: &[u8]) -> Result<()>;

    fn results(&self, summaries: &[Self::Summary]) -> Result<ArrayRef>;

    fn heap_bytes(summary: &Self::Summary) -> usize;
}

struct Sketched<S: Sketch> {
    sketch: S,
    summaries: Vec<S::Summary>,
    heap_bytes: usize,
}

pub(super) fn sketched(sketch: impl Sketch) -> Box<dyn Groups> {
    Box::new(Sketched { sketch, summaries: Vec::new(), heap_bytes: 0 })
}

impl<S: Sketch> Sketched<S> {
    #[inline]
    fn change(&mut self, group: usize, change: impl FnOnce(&S, &mut S::Summary) -> Result<()>) -> Result<()> {
        let summary = &mut self.summaries[group];
        self.heap_bytes -= S::heap_bytes(summary);
        let outcome = change(&self.sketch, summary);
        self.heap_bytes += S::heap_bytes(summary);
        outcome
    }
}

impl<S: Sketch> Groups for Sketched<S> {
    fn grow(&mut self, count: usize) {
        self.summaries.resize_with(count, S::Summary::default);
    }

    fn update(&mut self, values: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let (input, nulls) = (S::input(values), NullBuffer::union(values[0].nulls(), values[values.len() - 1].nulls()));
        for (row, group) in groups.iter().enumerate() {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                self.change(*group, |sketch, summary| sketch.add(summary, &input, row))?;
            }
        }
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize]) -> Result<()> {
        for (bytes, group) in states[0].as_binary::<i32>().iter().zip(groups) {
            self.change(*group, |sketch, summary| sketch.merge(summary, bytes.unwrap_or_default()))?;
        }
        Ok(())
    }

    fn state(&mut self, count: usize) -> Result<Vec<ArrayRef>> {
        let (mut builder, mut bytes) = (BinaryBuilder::new(), Vec::new());
        for summary in &self.summaries[..count] {
            bytes.clear();
            self.sketch.write(summary, &mut bytes);
            builder.append_value(&bytes);
        }
        Ok(vec![Arc::new(builder.finish())])
    }

    fn result(&mut self, count: usize) -> Result<ArrayRef> {
        self.sketch.results(&self.summaries[..count])
    }

    fn forget(&mut self, count: usize) -> Result<()> {
        self.heap_bytes -= self.summaries.drain(..count).map(|summary| S::heap_bytes(&summary)).sum::<usize>();
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.heap_bytes + self.summaries.capacity() * size_of::<S::Summary>()
    }
}
