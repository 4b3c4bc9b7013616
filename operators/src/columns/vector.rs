//! The two representations to which every column is reduced.

use arrow::array::{Array, BinaryViewArray, Int64Array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::{max, min};

use super::{Domain, Span};

/// One integer for each row.
pub(crate) type Lane = ScalarBuffer<i64>;

#[derive(Debug, Clone)]
pub(crate) enum Vector {
    Words(Words),
    Bytes(BinaryViewArray),
}

/// A column of fixed width. Lanes hold zero in NULL rows, so equal values have equal lanes.
#[derive(Debug, Clone)]
pub(crate) struct Words {
    pub lanes: Vec<Lane>,
    pub nulls: Option<NullBuffer>,
    /// When present, the only lane holds positions in it.
    pub dictionary: Option<BinaryViewArray>,
}

impl Words {
    /// Takes lanes that hold anything in NULL rows.
    pub fn new(mut lanes: Vec<Lane>, nulls: Option<NullBuffer>) -> Self {
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        if let Some(nulls) = &nulls {
            let rows = null_rows(nulls);
            let zeroed = |lane: Lane| {
                let mut values = Vec::from(lane);
                rows.set_indices().for_each(|row| values[row] = 0);
                Lane::from(values)
            };
            lanes = lanes.into_iter().map(zeroed).collect();
        }
        Self { lanes, nulls, dictionary: None }
    }

    /// The span of the NULL flag, then that of each lane's other values.
    pub fn spans(&self) -> impl Iterator<Item = Span> {
        let flag = Span { min: 0, max: i64::from(self.nulls.is_some()) };
        std::iter::once(flag).chain(self.lanes.iter().map(|lane| {
            let span = Span::of(lane);
            if self.nulls.is_none() || (span.min != 0 && span.max != 0) {
                return span;
            }
            let values = Int64Array::new(lane.clone(), self.nulls.clone());
            let least = if span.min == 0 { min(&values) } else { Some(span.min) };
            let most = if span.max == 0 { max(&values) } else { Some(span.max) };
            least.zip(most).map_or(Span::EMPTY, |(min, max)| Span { min, max })
        }))
    }
}

impl Vector {
    pub fn len(&self) -> usize {
        match self {
            Self::Words(words) => words.lanes[0].len(),
            Self::Bytes(bytes) => bytes.len(),
        }
    }

    pub fn nulls(&self) -> Option<&NullBuffer> {
        match self {
            Self::Words(words) => words.nulls.as_ref(),
            Self::Bytes(bytes) => bytes.nulls(),
        }
    }

    /// What it holds.
    pub fn domain(&self) -> Domain {
        match self {
            Self::Words(words) => Domain::Words(words.spans().collect()),
            Self::Bytes(_) => Domain::Bytes,
        }
    }

    /// The size of the buffers that hold its long strings.
    pub fn heap_size(&self) -> usize {
        match self {
            Self::Words(_) => 0,
            Self::Bytes(bytes) => bytes.data_buffers().iter().map(Buffer::len).sum(),
        }
    }

    /// Copies some rows. The result keeps none of the other rows' bytes alive.
    pub fn take(&self, rows: &[u32]) -> Self {
        let take_nulls = |nulls: &NullBuffer| {
            NullBuffer::new(BooleanBuffer::collect_bool(rows.len(), |index| nulls.is_valid(rows[index] as usize)))
        };
        match self {
            Self::Words(Words { lanes, nulls, dictionary }) => Self::Words(Words {
                lanes: lanes.iter().map(|lane| gather(lane, rows)).collect(),
                nulls: nulls.as_ref().map(take_nulls),
                dictionary: dictionary.clone(),
            }),
            Self::Bytes(bytes) => {
                let views = gather(bytes.views(), rows);
                Self::Bytes(views_over(views, bytes.data_buffers().to_vec(), bytes.nulls().map(take_nulls)).gc())
            }
        }
    }
}

fn gather<T: arrow::datatypes::ArrowNativeType>(values: &[T], rows: &[u32]) -> ScalarBuffer<T> {
    rows.iter().map(|&row| values[row as usize]).collect::<Vec<_>>().into()
}

/// A bit for each row, set where it is NULL.
pub(crate) fn null_rows(nulls: &NullBuffer) -> BooleanBuffer {
    !nulls.inner()
}

/// Builds an array from views that were made for, or copied from an array over, these buffers.
pub(crate) fn views_over(
    views: ScalarBuffer<u128>,
    buffers: Vec<Buffer>,
    nulls: Option<NullBuffer>,
) -> BinaryViewArray {
    if cfg!(test) {
        return BinaryViewArray::new(views, buffers, nulls);
    }
    // SAFETY: each view describes bytes within `buffers`, which the tests check. Validating them
    // again would cost as much as making them.
    unsafe { BinaryViewArray::new_unchecked(views, buffers, nulls) }
}
