//! An aggregator's call as a DataFusion function. An aggregator is written once, for many groups at
//! a time; the adapters here also run it for one group and over a sliding frame.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::{FilterBuilder, concat};
use arrow::datatypes::{DataType as ArrowType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use headrace_plan::{Error, Result};

use super::AGGREGATORS;
use crate::errors::{OrError, to_datafusion};
use crate::kernel::{Setup, any_arguments, unique_name};
use crate::types::to_arrow;

pub(crate) struct Aggregator {
    pub name: &'static str,
    pub create: fn(&Setup) -> Result<Box<dyn Groups>>,
}

/// The running state of an aggregate, for groups that are numbered from zero.
pub(crate) trait Groups: Send + Sync {
    /// Makes room for this many groups.
    fn grow(&mut self, count: usize);

    /// Adds each row to its group.
    fn update(&mut self, values: &[ArrayRef], groups: &[usize]) -> Result<()>;

    /// Adds each row of states to its group.
    fn merge(&mut self, states: &[ArrayRef], groups: &[usize]) -> Result<()>;

    /// The states of the first `count` groups, which stay as they are.
    fn state(&mut self, count: usize) -> Result<Vec<ArrayRef>>;

    /// The results of the first `count` groups, which stay as they are.
    fn result(&mut self, count: usize) -> Result<ArrayRef>;

    /// Drops the first `count` groups, and renumbers the others.
    fn forget(&mut self, count: usize) -> Result<()>;

    fn bytes(&self) -> usize;

    /// A quicker way over a sliding frame than a new state for each row, if there is one.
    fn into_sliding(self: Box<Self>) -> Option<Box<dyn Accumulator>> {
        None
    }
}

pub(super) fn create(setup: &Setup) -> Result<Box<dyn Groups>> {
    let aggregator = AGGREGATORS.iter().find(|aggregator| aggregator.name == setup.kernel);
    (aggregator.ok_or_else(|| Error::internal(format!("there is no aggregator `{}`.", setup.kernel)))?.create)(setup)
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct AggregatorUdf {
    setup: Arc<Setup>,
    name: String,
    signature: Signature,
}

impl AggregatorUdf {
    pub(crate) fn create(setup: Setup) -> Arc<AggregateUDF> {
        let (name, signature) = (unique_name(&setup.kernel, &setup), any_arguments(Volatility::Immutable));
        Arc::new(AggregateUDF::new_from_impl(Self { setup: Arc::new(setup), name, signature }))
    }

    pub fn of(udaf: &AggregateUDF) -> Option<&Self> {
        udaf.inner().downcast_ref()
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    fn start(&self) -> DataFusionResult<Running> {
        Running::new(&self.setup)
    }
}

impl AggregateUDFImpl for AggregatorUdf {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[ArrowType]) -> DataFusionResult<ArrowType> {
        Ok(to_arrow(&self.setup.result))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> DataFusionResult<Vec<FieldRef>> {
        let field = |(index, state): (usize, &ArrayRef)| {
            Field::new(format!("{}[{index}]", args.name), state.data_type().clone(), true)
        };
        Ok(GroupsAccumulator::state(&mut self.start()?, EmitTo::All)?
            .iter()
            .enumerate()
            .map(field)
            .map(Arc::new)
            .collect())
    }

    fn accumulator(&self, _: AccumulatorArgs) -> DataFusionResult<Box<dyn Accumulator>> {
        Ok(Box::new(self.start()?))
    }

    fn create_sliding_accumulator(&self, _: AccumulatorArgs) -> DataFusionResult<Box<dyn Accumulator>> {
        let afresh = || Box::new(Sliding { setup: Arc::clone(&self.setup), frame: Vec::new() }) as _;
        Ok(self.start()?.groups.into_sliding().unwrap_or_else(afresh))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> DataFusionResult<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.start()?))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn default_value(&self, _: &ArrowType) -> DataFusionResult<ScalarValue> {
        Accumulator::evaluate(&mut self.start()?)
    }
}

struct Running {
    setup: Arc<Setup>,
    groups: Box<dyn Groups>,
    count: usize,
}

impl Running {
    fn new(setup: &Arc<Setup>) -> DataFusionResult<Self> {
        Ok(Self { setup: Arc::clone(setup), groups: create(setup).map_err(to_datafusion)?, count: 0 })
    }

    /// Runs `work` with room for `count` groups.
    fn with<T>(&mut self, count: usize, work: impl FnOnce(&mut dyn Groups) -> Result<T>) -> DataFusionResult<T> {
        self.count = self.count.max(count);
        self.groups.grow(self.count);
        work(self.groups.as_mut()).map_err(|error| to_datafusion(self.setup.place(error)))
    }

    fn emit<T>(&mut self, emit_to: EmitTo, read: fn(&mut dyn Groups, usize) -> Result<T>) -> DataFusionResult<T> {
        let count = if let EmitTo::First(count) = emit_to { count } else { self.count };
        let emitted = self.with(count, |groups| read(groups, count))?;
        if count == self.count {
            *self = Self::new(&self.setup)?;
        } else {
            self.with(count, |groups| groups.forget(count))?;
            self.count -= count;
        }
        Ok(emitted)
    }
}

/// The rows in which `filter` is true, and their groups.
pub(super) fn keep_rows(
    values: &[ArrayRef],
    groups: &[usize],
    filter: &BooleanArray,
) -> Result<(Vec<ArrayRef>, Vec<usize>)> {
    let predicate = FilterBuilder::new(filter).optimize().build();
    let values = values.iter().map(|value| predicate.filter(value).or_error()).collect::<Result<_>>()?;
    Ok((values, filter.values().set_indices().filter(|row| filter.is_valid(*row)).map(|row| groups[row]).collect()))
}

impl GroupsAccumulator for Running {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> DataFusionResult<()> {
        // In a window, the filter is an argument after the aggregator's own.
        let (values, extra) = values.split_at(self.setup.arguments.len());
        self.with(count, |state| match extra.first().map(AsArray::as_boolean).or(filter) {
            Some(filter) => {
                keep_rows(values, groups, filter).and_then(|(values, groups)| state.update(&values, &groups))
            }
            None => state.update(values, groups),
        })
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> DataFusionResult<()> {
        self.with(count, |state| state.merge(states, groups))
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> DataFusionResult<ArrayRef> {
        self.emit(emit_to, |groups, count| groups.result(count))
    }

    fn state(&mut self, emit_to: EmitTo) -> DataFusionResult<Vec<ArrayRef>> {
        self.emit(emit_to, |groups, count| groups.state(count))
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> DataFusionResult<Vec<ArrayRef>> {
        let (mut each_row, rows) = (Self::new(&self.setup)?, values[0].len());
        GroupsAccumulator::update_batch(&mut each_row, values, &(0..rows).collect::<Vec<_>>(), filter, rows)?;
        GroupsAccumulator::state(&mut each_row, EmitTo::All)
    }

    fn size(&self) -> usize {
        self.groups.bytes()
    }
}

impl Accumulator for Running {
    fn update_batch(&mut self, values: &[ArrayRef]) -> DataFusionResult<()> {
        GroupsAccumulator::update_batch(self, values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DataFusionResult<()> {
        GroupsAccumulator::merge_batch(self, states, &vec![0; states[0].len()], 1)
    }

    fn evaluate(&mut self) -> DataFusionResult<ScalarValue> {
        ScalarValue::try_from_array(&self.with(1, |groups| groups.result(1))?, 0)
    }

    fn state(&mut self) -> DataFusionResult<Vec<ScalarValue>> {
        self.with(1, |groups| groups.state(1))?.iter().map(|state| ScalarValue::try_from_array(state, 0)).collect()
    }

    fn size(&self) -> usize {
        self.groups.bytes()
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.setup.kernel)
    }
}

/// Aggregates each frame afresh, as Spark does, so that a row leaves no trace once it is out.
#[derive(Debug)]
struct Sliding {
    setup: Arc<Setup>,
    frame: Vec<ArrayRef>,
}

pub(super) fn no_partial_state<T>() -> DataFusionResult<T> {
    Err(to_datafusion(Error::internal("a sliding frame has no partial state.")))
}

impl Accumulator for Sliding {
    fn update_batch(&mut self, values: &[ArrayRef]) -> DataFusionResult<()> {
        self.frame = match self.frame.is_empty() {
            true => values.to_vec(),
            false => self.frame.iter().zip(values).map(|(held, new)| concat(&[held, new])).collect::<Result<_, _>>()?,
        };
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> DataFusionResult<()> {
        for (held, gone) in self.frame.iter_mut().zip(values) {
            *held = held.slice(gone.len(), held.len() - gone.len());
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> DataFusionResult<ScalarValue> {
        let mut running = Running::new(&self.setup)?;
        if !self.frame.is_empty() {
            Accumulator::update_batch(&mut running, &self.frame)?;
        }
        Accumulator::evaluate(&mut running)
    }

    fn state(&mut self) -> DataFusionResult<Vec<ScalarValue>> {
        no_partial_state()
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> DataFusionResult<()> {
        no_partial_state()
    }

    fn size(&self) -> usize {
        self.frame.iter().map(|column| column.get_array_memory_size()).sum()
    }
}
