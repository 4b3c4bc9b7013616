//! Scatters rows into buckets by key, holds or spills them, and reads one bucket back.

mod block;
mod bucket;
mod scatter;
mod spill;
mod store;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use bucket::Chunk;
pub(crate) use bucket::{Bucket, PIECE_BYTES, Reader};
use datafusion::common::Result;
pub(crate) use scatter::Scatter;
pub(crate) use spill::{Extent, Spill};
pub(crate) use store::{Gatherer, Source, Store, split};

use crate::columns::{Domain, Form, Vector};

/// How many ranges of keys a sort has.
pub(crate) const RANGES: usize = 4096;

/// The columns that may cross the exchange. Every row has the keys, which come first, and one range of the rest.
#[derive(Debug)]
pub(crate) struct Shape {
    pub forms: Vec<Form>,
    pub keys: usize,
    /// Whether the one key is a range, below [`RANGES`]. Buckets, shards and partitions are then in its order.
    pub is_ranged: bool,
}

impl Shape {
    /// Returns `None` if we cannot carry one of the types.
    pub fn new(types: &[DataType], keys: usize) -> Option<Arc<Self>> {
        Some(Arc::new(Self { forms: types.iter().map(Form::of).collect::<Option<_>>()?, keys, is_ranged: false }))
    }

    pub fn ranged(types: &[DataType]) -> Option<Arc<Self>> {
        Some(Arc::new(Self { is_ranged: true, ..Arc::into_inner(Self::new(types, 1)?)? }))
    }

    /// The keys among some carried columns.
    pub fn key_vectors(&self, columns: &[ArrayRef]) -> Result<Vec<Vector>> {
        self.forms.iter().zip(&columns[..self.keys]).map(|(form, key)| form.vector(key)).collect()
    }

    /// All that the keys' types could hold.
    pub fn key_domains(&self) -> Vec<Domain> {
        self.forms[..self.keys].iter().map(Form::domain).collect()
    }
}
