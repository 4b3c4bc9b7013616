//! Reads the rows of one bucket, column by column.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use datafusion::common::Result;

use super::block::{CACHE_LINE, PADDING};
use super::spill::Extent;
use super::store::{Block, BlockColumn, Content, Shard, split};
use crate::columns::{Domain, INLINE_BYTES, Slot, Vector, Words, views_over};
use crate::memory::prefetch;

/// A bucket that is streamed is read this much at a time, which leaves most of the cache to others.
pub(crate) const PIECE_BYTES: usize = 256 << 10;

/// Further into a chunk, the processor reads ahead by itself.
const PREFETCHED_BYTES: usize = 4096;

/// One block's rows for one bucket.
#[derive(Clone)]
pub(super) struct Chunk {
    pub block: usize,
    pub rows: usize,
    pub extent: Extent,
}

impl Chunk {
    /// Roughly its bytes once read.
    pub fn size(&self, shard: &Shard) -> usize {
        self.rows * shard.blocks[self.block].vector_width + self.extent.len()
    }
}

/// All rows of some keys. A key's rows are in input order.
#[derive(Clone)]
pub(crate) struct Bucket {
    shard: Arc<Shard>,
    chunks: Vec<Chunk>,
}

impl Bucket {
    pub(super) fn new(shard: Arc<Shard>, chunks: Vec<Chunk>) -> Self {
        Self { shard, chunks }
    }

    pub fn rows(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.rows).sum()
    }

    /// Roughly its bytes once read.
    pub fn size(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.size(&self.shard)).sum()
    }

    /// What the key vectors may hold, in this bucket and all of its pieces.
    pub fn key_domains(&self) -> &[Domain] {
        &self.shard.domains[..self.shard.shape.keys]
    }

    /// The rows that came from one of the operator's inputs.
    pub fn input(&self, input: usize) -> Self {
        let chunks = self.chunks.iter().filter(|chunk| self.shard.blocks[chunk.block].source.input == input);
        Self::new(Arc::clone(&self.shard), chunks.cloned().collect())
    }

    /// Cuts the rows, in order, into pieces of about `size` bytes whose rows have the same columns.
    pub fn pieces(self, size: usize) -> Vec<Self> {
        let Self { shard, chunks } = self;
        let mut pieces = Vec::new();
        for alike in chunks.chunk_by(|a, b| shard.blocks[a.block].payload == shard.blocks[b.block].payload) {
            let sizes: Vec<_> = alike.iter().map(|chunk| chunk.size(&shard)).collect();
            pieces.extend(
                split(&sizes, size).into_iter().map(|range| Self::new(Arc::clone(&shard), alike[range].to_vec())),
            );
        }
        pieces
    }

    /// Brings the rows into memory. They must all have the same columns.
    pub fn reader(&self) -> Result<Reader<'_>> {
        let load = |chunk: &Chunk| {
            let bytes = chunk.extent.load()?;
            (0..bytes.len().min(PREFETCHED_BYTES)).step_by(CACHE_LINE).for_each(|index| prefetch(&bytes, index));
            Ok(Loaded { block: &self.shard.blocks[chunk.block], rows: chunk.rows, bytes })
        };
        Ok(Reader {
            shard: &self.shard,
            chunks: self.chunks.iter().map(load).collect::<Result<_>>()?,
            rows: self.rows(),
        })
    }
}

struct Loaded<'a> {
    block: &'a Block,
    rows: usize,
    bytes: Buffer,
}

impl Loaded<'_> {
    /// Appends one lane of the given rows, or of all.
    #[inline]
    fn read(&self, slot: usize, rows: Option<(&[u32], u32)>, values: &mut Vec<i64>) {
        let packing = &self.block.packing;
        let Slot { base, mask, shift, word } = packing.slots[slot];
        if mask == 0 {
            return values.resize(values.len() + rows.map_or(self.rows, |(rows, _)| rows.len()), base);
        }
        let (bytes, width) = (&self.bytes[4 * self.block.heaps + packing.offsets[word]..], packing.width);
        let value = move |word: [u8; 8]| base.wrapping_add((u64::from_le_bytes(word) >> shift & mask) as i64);
        if let Some((rows, first)) = rows {
            let word = |row: &u32| bytes[(row - first) as usize * width..].as_chunks().0[0];
            return values.extend(rows.iter().map(word).map(value));
        }
        let start = bytes[..self.rows.saturating_sub(1) * width + 8].as_ptr();
        // SAFETY: every row's word is within the slice above. Checking each would double the time of this
        // loop, which reads every value of every operator.
        values.extend((0..self.rows).map(move |row| value(unsafe { start.add(row * width).cast::<[u8; 8]>().read() })));
    }

    /// One heap, with its padding.
    fn heap(&self, index: usize) -> &[u8] {
        let size = |index: usize| u32::from_le_bytes(self.bytes.as_chunks().0[index]) as usize;
        let first = 4 * self.block.heaps + self.rows * self.block.packing.width + PADDING;
        &self.bytes[first + (0..index).map(size).sum::<usize>()..][..size(index)]
    }
}

pub(crate) struct Reader<'a> {
    shard: &'a Shard,
    chunks: Vec<Loaded<'a>>,
    rows: usize,
}

impl Reader<'_> {
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The shape's columns that follow the keys in these rows.
    pub fn payload(&self) -> Range<usize> {
        self.chunks[0].block.payload.clone()
    }

    pub fn keys(&self) -> Vec<Vector> {
        (0..self.shard.shape.keys).map(|position| self.vector(position, None)).collect()
    }

    /// Reads the shape's column at `position`: the given rows, which ascend, or all.
    pub fn array(&self, position: usize, rows: Option<&[u32]>) -> Result<ArrayRef> {
        self.shard.shape.forms[position].array(self.vector(position, rows))
    }

    /// Reads every column of the shape.
    pub fn arrays(&self, rows: Option<&[u32]>) -> Result<Vec<ArrayRef>> {
        (0..self.shard.shape.forms.len()).map(|position| self.array(position, rows)).collect()
    }

    fn vector(&self, position: usize, rows: Option<&[u32]>) -> Vector {
        let keys = self.shard.shape.keys;
        let index = if position < keys { position } else { position - self.payload().start + keys };
        let Domain::Words(spans) = &self.shard.domains[position] else {
            let all = Vector::Bytes(self.strings(index, &self.shard.dictionaries[position]));
            return rows.map(|rows| all.take(rows)).unwrap_or(all);
        };
        let lanes = (1..spans.len()).map(|lane| self.lane(index, lane, rows).into()).collect();
        let mut words = Words::new(lanes, self.nulls(index, rows));
        if let Content::Codes(_) = self.chunks[0].block.columns[index].content {
            words.dictionary = Some(self.shard.dictionaries[position].clone());
        }
        Vector::Words(words)
    }

    /// Lane zero is the NULL flag.
    fn lane(&self, index: usize, lane: usize, mut rows: Option<&[u32]>) -> Vec<i64> {
        let mut values = Vec::with_capacity(rows.map_or(self.rows, <[u32]>::len));
        let mut first = 0;
        for chunk in &self.chunks {
            let end = first + chunk.rows as u32;
            let chosen =
                rows.as_mut().and_then(|rows| rows.split_off(..rows.iter().take_while(|&&row| row < end).count()));
            let (BlockColumn { first_slot, content }, start) = (&chunk.block.columns[index], values.len());
            chunk.read(first_slot + lane, chosen.map(|rows| (rows, first)), &mut values);
            match (content, lane) {
                (Content::Lanes(scale), 1) => scale.restore(&mut values[start..]),
                (Content::Codes(codes), 1) => {
                    // A NULL row's code may be any number.
                    values[start..].iter_mut().for_each(|code| *code = codes[(*code as usize).min(codes.len() - 1)]);
                }
                _ => {}
            }
            first = end;
        }
        values
    }

    fn nulls(&self, index: usize, rows: Option<&[u32]>) -> Option<NullBuffer> {
        let has_flag = |chunk: &Loaded| chunk.block.packing.slots[chunk.block.columns[index].first_slot].mask != 0;
        self.chunks.iter().any(has_flag).then(|| {
            let flags = self.lane(index, 0, rows);
            let valid =
                |flags: &[i64]| flags.iter().enumerate().fold(0, |word, (bit, &flag)| word | (flag as u64 ^ 1) << bit);
            let (whole, rest) = flags.as_chunks::<64>();
            let words: Vec<u64> = whole.iter().map(|flags| valid(flags)).chain([valid(rest)]).collect();
            NullBuffer::new(BooleanBuffer::new(Buffer::from_vec(words), 0, flags.len()))
        })
    }

    /// Reads a column that some blocks hold as plain strings.
    fn strings(&self, index: usize, dictionary: &BinaryViewArray) -> BinaryViewArray {
        let nulls = self.nulls(index, None);
        let Words { lanes, nulls, .. } = Words::new(vec![self.lane(index, 1, None).into()], nulls);
        let (mut views, mut heap) = (Vec::with_capacity(self.rows), Vec::new());
        for chunk in &self.chunks {
            let (values, mut start) = (&lanes[0][views.len()..][..chunk.rows], heap.len());
            if let Content::Heap(which) = chunk.block.columns[index].content {
                heap.extend_from_slice(chunk.heap(which));
                views.extend(values.iter().map(|&length| view(&heap, &mut start, length as usize)));
            } else {
                let strings = values.iter().map(|&code| dictionary.value(code as usize));
                strings.clone().for_each(|string| heap.extend_from_slice(string));
                heap.extend([0; PADDING]);
                views.extend(strings.map(|string| view(&heap, &mut start, string.len())));
            }
        }
        views_over(views.into(), vec![Buffer::from_vec(heap)], nulls)
    }
}

/// Arrow's view of the next string in a padded heap.
#[inline(always)]
fn view(heap: &[u8], start: &mut usize, length: usize) -> u128 {
    let head = heap[*start..].first_chunk().map_or(0, |head| u128::from_le_bytes(*head));
    let content = if length <= INLINE_BYTES {
        head & ((1 << (8 * length)) - 1)
    } else {
        u128::from(head as u32) | (*start as u128) << 64
    };
    *start += length;
    content << 32 | length as u128
}
