//! Aggregates whose state is a few numbers.

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType as ArrowType;
use headrace_plan::Result;

use super::udaf::Groups;
use crate::kernel::{Native, Output, primitive_array, stored_values};

/// Arguments, states and results all have the type `T`, and a state starts as zeros.
pub(super) trait Fold<T, const N: usize>: Send + Sync + 'static {
    /// With one argument, `second` is `first`. Rows that hold a NULL are skipped.
    fn update(&self, state: &mut [T; N], first: T, second: T);

    fn merge(&self, state: &mut [T; N], other: [T; N]);

    fn result(&self, state: [T; N]) -> Option<T>;
}

struct Folded<F, T, const N: usize> {
    fold: F,
    states: Vec<[T; N]>,
    data_type: ArrowType,
}

pub(super) fn folded<F: Fold<T, N>, T: Native + Output, const N: usize>(
    fold: F,
    data_type: ArrowType,
) -> Box<dyn Groups> {
    Box::new(Folded { fold, states: Vec::new(), data_type })
}

impl<F: Fold<T, N>, T: Native + Output, const N: usize> Groups for Folded<F, T, N> {
    fn grow(&mut self, count: usize) {
        self.states.resize(count, [T::default(); N]);
    }

    fn update(&mut self, values: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let (first, second) = (&values[0], &values[values.len() - 1]);
        let nulls = NullBuffer::union(first.nulls(), second.nulls());
        let (first, second) = (stored_values::<T>(first), stored_values::<T>(second));
        let update = |row: usize| self.fold.update(&mut self.states[groups[row]], first[row], second[row]);
        match nulls {
            Some(nulls) => nulls.valid_indices().for_each(update),
            None => (0..groups.len()).for_each(update),
        }
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let parts: Vec<_> = states.iter().map(stored_values::<T>).collect();
        for (row, group) in groups.iter().enumerate() {
            self.fold.merge(&mut self.states[*group], std::array::from_fn(|part| parts[part][row]));
        }
        Ok(())
    }

    fn state(&mut self, count: usize) -> Result<Vec<ArrayRef>> {
        let part = |part: usize| {
            primitive_array(
                self.states[..count].iter().map(|state: &[T; N]| state[part]).collect(),
                None,
                &self.data_type,
            )
        };
        (0..N).map(part).collect()
    }

    fn result(&mut self, count: usize) -> Result<ArrayRef> {
        let mut builder = T::builder(count);
        self.states[..count].iter().for_each(|state| T::append(&mut builder, self.fold.result(*state)));
        T::finish(builder, &self.data_type)
    }

    fn forget(&mut self, count: usize) -> Result<()> {
        self.states.drain(..count);
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.states.capacity() * size_of::<[T; N]>()
    }
}
