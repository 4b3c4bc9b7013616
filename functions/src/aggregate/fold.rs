//! Aggregates whose state is a few numbers.

use std::collections::VecDeque;
use std::fmt;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType as ArrowType;
use datafusion::common::ScalarValue;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::Accumulator;
use headrace_plan::Result;

use super::udaf::{Groups, no_partial_state};
use crate::kernel::{Native, Output, primitive_array, stored_values};

/// Arguments, states and results all have the type `T`, and a state starts as zeros.
pub(super) trait Fold<T, const N: usize>: Send + Sync + 'static {
    /// With one argument, `second` is `first`. Rows that hold a NULL are skipped.
    fn update(&self, state: &mut [T; N], first: T, second: T);

    fn merge(&self, state: &mut [T; N], other: [T; N]);

    fn result(&self, state: [T; N]) -> Option<T>;
}

pub(super) trait Number: Native + Output {
    fn scalar(value: Option<Self>) -> ScalarValue;
}

impl Number for i64 {
    fn scalar(value: Option<Self>) -> ScalarValue {
        ScalarValue::Int64(value)
    }
}

impl Number for f64 {
    fn scalar(value: Option<Self>) -> ScalarValue {
        ScalarValue::Float64(value)
    }
}

struct Folded<F, T, const N: usize> {
    fold: F,
    states: Vec<[T; N]>,
    data_type: ArrowType,
}

pub(super) fn folded<F: Fold<T, N>, T: Number, const N: usize>(fold: F, data_type: ArrowType) -> Box<dyn Groups> {
    Box::new(Folded { fold, states: Vec::new(), data_type })
}

impl<F: Fold<T, N>, T: Number, const N: usize> Groups for Folded<F, T, N> {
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

    fn into_sliding(self: Box<Self>) -> Option<Box<dyn Accumulator>> {
        Some(Box::new(SlidingFold { fold: self.fold, frame: VecDeque::new() }))
    }
}

/// Folds each frame afresh, as Spark does.
struct SlidingFold<F, T, const N: usize> {
    fold: F,
    /// `None` is a row that is skipped.
    frame: VecDeque<Option<(T, T)>>,
}

impl<F: Fold<T, N>, T: Number, const N: usize> Accumulator for SlidingFold<F, T, N> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> DataFusionResult<()> {
        let filter = values[values.len() - 1].as_boolean_opt();
        let (first, second) = (
            stored_values::<T>(&values[0]),
            stored_values::<T>(&values[values.len() - 1 - usize::from(filter.is_some())]),
        );
        let is_kept =
            |row| values.iter().all(|value| value.is_valid(row)) && filter.is_none_or(|filter| filter.value(row));
        self.frame.extend((0..first.len()).map(|row| is_kept(row).then(|| (first[row], second[row]))));
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> DataFusionResult<()> {
        self.frame.drain(..values[0].len());
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> DataFusionResult<ScalarValue> {
        let mut state = [T::default(); N];
        self.frame.iter().flatten().for_each(|(first, second)| self.fold.update(&mut state, *first, *second));
        Ok(T::scalar(self.fold.result(state)))
    }

    fn state(&mut self) -> DataFusionResult<Vec<ScalarValue>> {
        no_partial_state()
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> DataFusionResult<()> {
        no_partial_state()
    }

    fn size(&self) -> usize {
        self.frame.capacity() * size_of::<Option<(T, T)>>()
    }
}

impl<F, T, const N: usize> fmt::Debug for SlidingFold<F, T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a frame of {} rows", self.frame.len())
    }
}
