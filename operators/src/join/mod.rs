//! Equi-joins. A small left side is broadcast. Otherwise both sides are scattered, so that each bucket's table is
//! small and either side may spill.

mod broadcast;
mod bucket;
mod index;
pub(crate) mod kept;
mod key_filter;
mod table;

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{FieldRef, SchemaRef};
pub(crate) use broadcast::{Broadcast, Collected, can_broadcast};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use futures::{StreamExt, stream};
use itertools::Itertools;
pub(crate) use key_filter::{KeyFilter, KeySet, KeySlot};

use crate::buckets::{Bucket, Reader, Scatter, Shape};
use crate::columns::Vector;
use crate::operation::{Batches, Carried, Feeder, Operation, Workspace};
use crate::streams::batch_of;

const LEFT: usize = 0;
const RIGHT: usize = 1;

#[derive(Debug)]
pub(crate) struct Join {
    template: Arc<HashJoinExec>,
    sides: [Side; 2],
    /// Where each output column comes from.
    outputs: Vec<ColumnIndex>,
    /// The keys, the rest of the left side, then the rest of the right.
    shape: Arc<Shape>,
}

#[derive(Debug)]
struct Side {
    carried: Carried,
    /// Where each input column is in `carried`.
    inputs: Vec<usize>,
    payload_start: usize,
}

/// Some rows of one side.
#[derive(Clone, Copy)]
enum Rows<'a> {
    Nulls,
    All(&'a [ArrayRef]),
    Chosen(&'a [ArrayRef], &'a UInt32Array),
}

impl Join {
    /// Returns `None` if this is not a join that we run.
    pub fn new(plan: &HashJoinExec) -> Result<Option<Self>> {
        // NOT IN depends on whether any bucket has a NULL.
        if plan.null_aware || plan.fetch().is_some() {
            return Ok(None);
        }
        let schemas = [plan.left().schema(), plan.right().schema()];
        let (left_keys, right_keys): (Vec<_>, Vec<_>) = plan.on().iter().cloned().unzip();
        let keys = left_keys.len();
        let (mut left, mut right) = (Carried::new(left_keys), Carried::new(right_keys));
        let (left_inputs, right_inputs) = (left.add_columns(&schemas[LEFT]), right.add_columns(&schemas[RIGHT]));
        let (left_types, right_types) = (left.types(&schemas[LEFT])?, right.types(&schemas[RIGHT])?);
        let shape = Shape::new(&[&left_types[..], &right_types[keys..]].concat(), keys);
        let Some(shape) = shape.filter(|_| left_types[..keys] == right_types[..keys]) else { return Ok(None) };
        let sides = [
            Side { carried: left, inputs: left_inputs, payload_start: keys },
            Side { carried: right, inputs: right_inputs, payload_start: left_types.len() },
        ];
        let (_, mut outputs) = build_join_schema(&schemas[LEFT], &schemas[RIGHT], plan.join_type());
        if let Some(projection) = &plan.projection {
            outputs = projection.iter().map(|&index| outputs[index].clone()).collect();
        }
        let empty = schemas.map(|schema| Arc::new(EmptyExec::new(schema)) as _);
        let template = plan.builder().reset_state().with_partition_mode(PartitionMode::Partitioned);
        let template = Arc::new(template.with_new_children(empty.into())?.recompute_properties().build()?);
        Ok(Some(Self { template, sides, outputs, shape }))
    }

    /// The join, over empty inputs.
    pub fn plan(&self) -> &HashJoinExec {
        &self.template
    }

    fn schema(&self) -> SchemaRef {
        self.template.schema()
    }

    /// The input columns of one side's rows.
    fn read(&self, side: usize, reader: &Reader, keys: &[Vector]) -> Result<Vec<ArrayRef>> {
        let Side { inputs, payload_start, .. } = &self.sides[side];
        let column = |&position: &usize| match keys.get(position) {
            Some(key) => self.shape.forms[position].array(key.clone()),
            None => reader.array(position - keys.len() + payload_start, None),
        };
        inputs.iter().map(column).collect()
    }

    /// Whether the result has a row for each pair that matches.
    fn has_pairs(&self) -> bool {
        matches!(self.template.join_type(), JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full)
    }

    /// Whether the result has a side's rows on their own: those without a match, and those with one.
    fn has_singles(&self, side: usize) -> [bool; 2] {
        match if side == LEFT { *self.template.join_type() } else { self.template.join_type().swap() } {
            JoinType::Left | JoinType::Full | JoinType::LeftAnti => [true, false],
            JoinType::LeftSemi => [false, true],
            JoinType::LeftMark => [true, true],
            JoinType::Inner | JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => {
                [false; 2]
            }
        }
    }

    /// Whether each row has had a match. There are no flags where the result does not depend on them.
    fn flags(&self, side: usize, rows: usize) -> Vec<bool> {
        vec![false; if self.has_singles(side).contains(&true) { rows } else { 0 }]
    }

    /// The result's rows for one side, once it is known which have a match.
    fn singles(&self, side: usize, columns: &[ArrayRef], matched: &[bool]) -> Result<RecordBatch> {
        let wanted = self.has_singles(side);
        let chosen = matched.iter().zip(0..).filter(|(matched, _)| wanted[usize::from(**matched)]).map(|(_, row)| row);
        let chosen = UInt32Array::from(chosen.collect::<Vec<u32>>());
        let mut sides = [Rows::Nulls; 2];
        sides[side] = Rows::Chosen(columns, &chosen);
        assemble(self.schema(), &self.outputs, sides, matched, chosen.len())
    }

    /// Which of some pairs pass the rest of the join's condition.
    fn passing(filter: &JoinFilter, sides: [Rows; 2], pairs: usize) -> Result<BooleanArray> {
        let batch = assemble(Arc::clone(filter.schema()), filter.column_indices(), sides, &[], pairs)?;
        Ok(as_boolean_array(&filter.expression().evaluate(&batch)?.into_array(pairs)?)?.clone())
    }
}

/// `marks` is the column that a mark join adds.
fn assemble(
    schema: SchemaRef,
    columns: &[ColumnIndex],
    sides: [Rows; 2],
    marks: &[bool],
    rows: usize,
) -> Result<RecordBatch> {
    let column = |(ColumnIndex { index, side }, field): (&ColumnIndex, &FieldRef)| {
        let source = match side {
            JoinSide::Left => sides[LEFT],
            JoinSide::Right => sides[RIGHT],
            JoinSide::None => return Ok(Arc::new(BooleanArray::from(marks.to_vec())) as ArrayRef),
        };
        match source {
            Rows::Nulls => Ok(new_null_array(field.data_type(), rows)),
            Rows::All(arrays) => Ok(Arc::clone(&arrays[*index])),
            Rows::Chosen(arrays, chosen) => match arrays[*index].as_any_dictionary_opt() {
                Some(coded) => take(coded.values(), &take(coded.keys(), chosen, None)?, None),
                None => take(&arrays[*index], chosen, None),
            },
        }
    };
    let arrays = columns.iter().zip(schema.fields()).map(column).collect::<Result<_, _>>()?;
    batch_of(&schema, arrays, rows)
}

impl fmt::Display for Join {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let on = self.template.on().iter().format_with(", ", |(left, right), f| f(&format_args!("{left} = {right}")));
        write!(f, "join, type={}, on=[{on}]", self.template.join_type())?;
        self.template.filter().map_or(Ok(()), |filter| write!(f, ", filter={}", filter.expression()))
    }
}

impl Operation for Join {
    fn template(&self) -> Arc<dyn ExecutionPlan> {
        Arc::clone(&self.template) as _
    }

    fn shape(&self) -> &Arc<Shape> {
        &self.shape
    }

    fn feeder(self: Arc<Self>, input: usize, _limit: usize) -> Result<Box<dyn Feeder>> {
        Ok(Box::new(SideFeeder { join: self, side: input }))
    }

    fn finish(self: Arc<Self>, bucket: Bucket, workspace: &mut Workspace) -> Result<Batches> {
        let mut joining = bucket::BucketJoin::new(self, &bucket, workspace);
        Ok(stream::iter(std::iter::from_fn(move || joining.next_batch().transpose())).boxed())
    }
}

struct SideFeeder {
    join: Arc<Join>,
    side: usize,
}

impl Feeder for SideFeeder {
    fn push(&mut self, batch: RecordBatch, scatter: &mut Scatter) -> Result<()> {
        let Side { carried, payload_start, .. } = &self.join.sides[self.side];
        scatter.push(&carried.evaluate(&batch)?, *payload_start)
    }

    fn size(&self) -> usize {
        0
    }
}
