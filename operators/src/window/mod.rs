//! Window functions with PARTITION BY, and the best rows of each key.
//!
//! A bucket is grouped by a counting sort, and only each partition's own rows are compared. With a [`RankLimit`],
//! rows that cannot pass the filter above are dropped before anything is sorted or their other columns are read.

mod frames;
mod functions;
mod hot_key;
mod nth;
mod order;
mod oversized;
mod picker;
mod prefix;
mod shares;
mod streaming;
mod top;
mod totals;

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{SortOptions, take};
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::windows::WindowAggExec;
pub(crate) use functions::ranking;
use functions::{Function, Sorted};
use futures::{StreamExt, stream};
pub(crate) use hot_key::HotKey;
use itertools::Itertools;
use order::Grouped;
pub(crate) use order::RowOrder;
pub(crate) use shares::Share;
pub(crate) use totals::Totals;

use crate::buckets::{Bucket, Shape};
use crate::columns::{Domain, Grouper, Vector};
use crate::memory;
use crate::operation::{Batches, Carried, Feeder, Operation, Workspace};
use crate::streams::batch_of;

/// Sorting a bucket takes about this many times its size.
const WORKING_COPIES: usize = 2;
/// Positions within a bucket, and within its strings, are 32 bits.
const MOST_BUCKET_BYTES: usize = i32::MAX as usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum Ranking {
    RowNumber = 0,
    Rank = 1,
    DenseRank = 2,
}

/// A promise that rows whose ranking exceeds `most`, which is at least one, are filtered out above.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RankLimit {
    pub ranking: Ranking,
    pub most: usize,
}

#[derive(Debug)]
pub(crate) struct Window {
    template: Arc<WindowAggExec>,
    functions: Vec<Function>,
    limit: Option<RankLimit>,
    carried: Carried,
    /// Where each input column is in `carried`.
    inputs: Vec<usize>,
    /// Where each sort key is in `carried`.
    sort_keys: Vec<(usize, SortOptions)>,
    shape: Arc<Shape>,
}

impl Window {
    /// Returns `None` unless the expressions share a PARTITION BY and an ORDER BY, and we can carry the input.
    pub fn new(exprs: &[Arc<dyn WindowExpr>], input: SchemaRef, limit: Option<RankLimit>) -> Result<Option<Self>> {
        let keys = exprs[0].partition_by();
        let order_by = exprs[0].order_by();
        if exprs.iter().any(|expr| expr.partition_by() != keys || expr.order_by() != order_by) {
            return Ok(None);
        }
        let keys = if keys.is_empty() { vec![lit(true)] } else { keys.to_vec() };
        let mut carried = Carried::new(keys.clone());
        let inputs = carried.add_columns(&input);
        let sort_keys = order_by.iter().map(|key| (carried.add(&key.expr), key.options)).collect();
        let Some(shape) = Shape::new(&carried.types(&input)?, keys.len()) else { return Ok(None) };
        let template = Arc::new(WindowAggExec::try_new(exprs.to_vec(), Arc::new(EmptyExec::new(input)), true)?);
        let functions = exprs.iter().map(|expr| Function::of(expr.as_ref())).collect();
        Ok(Some(Self { template, functions, limit, carried, inputs, sort_keys, shape }))
    }

    /// Orders `rows` rows. `column` gives the carried column at a position.
    fn order(&self, column: impl Fn(usize) -> Result<ArrayRef>, rows: usize) -> Result<(RowOrder, Vec<u64>)> {
        let columns = self.sort_keys.iter().map(|&(position, options)| Ok((column(position)?, options)));
        RowOrder::new(&columns.collect::<Result<Vec<_>>>()?, rows)
    }

    /// Numbers the keys of some carried columns.
    fn group(&self, columns: &[ArrayRef], grouper: &mut Grouper, groups: &mut Vec<usize>) -> Result<()> {
        let keys = self.shape.key_vectors(columns)?;
        grouper.reset(&keys.iter().map(Vector::domain).collect::<Vec<Domain>>());
        grouper.intern(&keys, groups);
        Ok(())
    }

    /// The input rows that some carried columns stand for.
    fn input_columns(&self, columns: &[ArrayRef]) -> Vec<ArrayRef> {
        self.inputs.iter().map(|&position| Arc::clone(&columns[position])).collect()
    }

    /// Reads a bucket, and leaves each row's group in the workspace.
    fn read_grouped(&self, bucket: &Bucket, workspace: &mut Workspace) -> Result<Vec<ArrayRef>> {
        let reader = bucket.reader()?;
        let keys = reader.keys();
        workspace.grouper.reset(bucket.key_domains());
        workspace.grouper.intern(&keys, &mut workspace.groups);
        let keys = keys.into_iter().zip(&self.shape.forms).map(|(key, form)| form.array(key));
        keys.chain(reader.payload().map(|position| reader.array(position, None))).collect()
    }

    /// Computes the functions over carried columns. `groups` has each row's group, below `total`.
    fn evaluate(&self, columns: Vec<ArrayRef>, groups: &[usize], total: usize) -> Result<RecordBatch> {
        let (order, entries) = self.order(|position| Ok(Arc::clone(&columns[position])), groups.len())?;
        let mut grouped = Grouped::new(&entries, groups, total);
        drop(entries);
        order.sort_groups(&mut grouped);
        let positions: Vec<u32> = grouped.entries.iter().map(|&entry| order.position(entry)).collect();
        let (positions, inputs) = (UInt32Array::from(positions), self.input_columns(&columns));
        // Each column is freed once it has been sorted.
        drop(columns);
        let mut outputs: Vec<_> = inputs.into_iter().map(|column| take(&column, &positions, None)).try_collect()?;
        let batch = batch_of(&self.template.input().schema(), outputs.clone(), positions.len())?;
        let sorted = Sorted { batch, grouped, order };
        for (function, expr) in self.functions.iter().zip(self.template.window_expr()) {
            outputs.push(function.evaluate(expr.as_ref(), &sorted)?);
        }
        Ok(RecordBatch::try_new(self.template.schema(), outputs)?)
    }
}

/// Reserves the memory for sorting `size` bytes of rows, if the pool has it.
pub(crate) fn reserve(workspace: &Workspace, size: usize) -> bool {
    size <= MOST_BUCKET_BYTES && memory::require(&workspace.reservation, size * WORKING_COPIES).is_ok()
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let exprs = self.template.window_expr();
        let (keys, order) = (exprs[0].partition_by().iter().format(", "), exprs[0].order_by().iter().format(", "));
        let functions = exprs.iter().map(|expr| expr.name()).format(", ");
        write!(f, "window, keys=[{keys}], order=[{order}], functions=[{functions}]")?;
        self.limit.map_or(Ok(()), |limit| write!(f, ", top={}", limit.most))
    }
}

impl Operation for Window {
    fn template(&self) -> Arc<dyn ExecutionPlan> {
        Arc::clone(&self.template) as _
    }

    fn rank_limit(&self) -> Option<RankLimit> {
        self.limit
    }

    fn shape(&self) -> &Arc<Shape> {
        &self.shape
    }

    fn feeder(self: Arc<Self>, _input: usize, limit: usize) -> Result<Box<dyn Feeder>> {
        Ok(Box::new(top::WindowFeeder::new(self, limit)))
    }

    fn finish(self: Arc<Self>, bucket: Bucket, workspace: &mut Workspace) -> Result<Batches> {
        let columns = match self.limit {
            Some(limit) => self.read_best(bucket.clone(), limit, workspace)?,
            None => reserve(workspace, bucket.size()).then(|| self.read_grouped(&bucket, workspace)).transpose()?,
        };
        match columns {
            Some(columns) => {
                Ok(stream::iter([self.evaluate(columns, &workspace.groups, workspace.grouper.groups())]).boxed())
            }
            None => oversized::evaluate(self, bucket, workspace),
        }
    }
}
