//! Collects a run of rows, then writes it out bucket by bucket.
//!
//! Seeing a whole run first gives each lane's exact span and each bucket's exact size.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryViewArray};
use datafusion::common::{Result, resources_err};

use super::block::{CACHE_LINE, ColumnHeader, Header, PADDING, write_note};
use super::{RANGES, Shape};
use crate::columns::{Domain, Form, Packing, SEED, Scale, Span, StringTable, Strings, Vector, Words, mix};
use crate::memory::prefetch;

/// Enough that a bucket of a hundred million rows fits the cache, and few enough that scattering does.
const BUCKETS: usize = 2048;
const LEAST_BUCKETS_PER_SHARD: usize = 32;
/// Every block repeats its dictionaries, so they must be small, and smaller with more shards.
const DICTIONARY_BYTES: usize = 32 << 10;
const DICTIONARY_BYTES_PER_RUN: usize = 1 << 20;

/// Turns batches into blocks.
pub(crate) struct Scatter {
    shape: Arc<Shape>,
    shards: usize,
    buckets_per_shard: usize,
    run_limit: usize,
    /// For each string column of the shape that has had few values so far.
    dictionaries: Vec<Option<StringTable>>,
    /// For each column of the shape. Keys are exact, since they are hashed and compared as they are.
    scales: Vec<Scale>,
    run: Run,
    hashes: Vec<u64>,
    packed: Vec<u64>,
    chunks: Vec<u8>,
    blocks: VecDeque<(usize, Vec<u8>)>,
}

#[derive(Default)]
struct Run {
    payload: Range<usize>,
    batches: Vec<Batch>,
    /// For each column, as [`Words::spans`].
    spans: Vec<Vec<Span>>,
    /// For each bucket.
    rows: Vec<u32>,
    size: usize,
}

struct Batch {
    buckets: Vec<u32>,
    columns: Vec<Column>,
}

struct Column {
    words: Words,
    /// Strings that go to a heap. `words` has their lengths.
    plain: Option<BinaryViewArray>,
}

impl Scatter {
    /// A run ends when it holds `run_limit` bytes.
    pub fn new(shape: Arc<Shape>, shards: usize, run_limit: usize) -> Self {
        let dictionary = |domain| matches!(domain, Domain::Bytes).then(StringTable::default);
        let mut scales: Vec<_> = shape.forms.iter().map(Form::coarsest_scale).collect();
        scales[..shape.keys].fill(Scale::Exact);
        Self {
            scales,
            dictionaries: shape.forms.iter().map(|form| dictionary(form.domain())).collect(),
            shape,
            shards,
            buckets_per_shard: (BUCKETS / shards).max(LEAST_BUCKETS_PER_SHARD),
            run_limit,
            run: Run::default(),
            hashes: Vec::new(),
            packed: Vec::new(),
            chunks: Vec::new(),
            blocks: VecDeque::new(),
        }
    }

    pub fn size(&self) -> usize {
        let blocks: usize = self.blocks.iter().map(|(_, block)| block.len()).sum();
        self.run.size + self.chunks.len() + self.packed.len() * 8 + blocks
    }

    /// The next finished block, with its shard.
    pub fn pop(&mut self) -> Option<(usize, Vec<u8>)> {
        self.blocks.pop_front()
    }

    /// Sends a copy of a feeder's note along with one shard.
    pub fn push_note(&mut self, shard: usize, note: &[u8]) {
        self.blocks.push_back((shard, write_note(shard, note)));
    }

    /// Adds rows: the keys, then the shape's columns from `payload_start` on.
    pub fn push(&mut self, arrays: &[ArrayRef], payload_start: usize) -> Result<()> {
        let rows = arrays[0].len();
        if rows == 0 {
            return Ok(());
        }
        let payload = payload_start..payload_start + arrays.len() - self.shape.keys;
        if payload != self.run.payload {
            self.flush()?;
            self.run.payload = payload.clone();
        }
        let positions = (0..self.shape.keys).chain(payload);
        let columns: Vec<_> =
            positions.zip(arrays).map(|(position, array)| self.column(position, array)).collect::<Result<_>>()?;
        let buckets = self.buckets(&columns[..self.shape.keys], rows);

        let run = &mut self.run;
        run.rows.resize(self.shards * self.buckets_per_shard, 0);
        let counts = &mut run.rows[..];
        buckets.iter().for_each(|&bucket| counts[bucket as usize] += 1);
        run.spans.resize_with(columns.len(), Vec::new);
        for (column, spans) in columns.iter().zip(&mut run.spans) {
            spans.resize(1 + column.words.lanes.len(), Span::EMPTY);
            spans.iter_mut().zip(column.words.spans()).for_each(|(span, more)| *span = span.union(more));
            run.size += rows * 8 * column.words.lanes.len();
            if column.plain.is_some() {
                run.size += rows * 16 + column.words.lanes[0].iter().sum::<i64>() as usize;
            }
        }
        run.size += rows * 4;
        run.batches.push(Batch { buckets, columns });
        if run.size >= self.run_limit { self.flush() } else { Ok(()) }
    }

    fn column(&mut self, position: usize, array: &ArrayRef) -> Result<Column> {
        let bytes = match self.shape.forms[position].vector(array)? {
            Vector::Words(words) => return Ok(Column { words: self.scaled(position, words)?, plain: None }),
            Vector::Bytes(bytes) => bytes,
        };
        if let Some(dictionary) = &mut self.dictionaries[position] {
            // NULL rows keep their own code, since `buckets` looks up its hash.
            let codes = dictionary.intern(&bytes);
            if dictionary.content_size() <= DICTIONARY_BYTES.min(DICTIONARY_BYTES_PER_RUN / self.shards) {
                let nulls = bytes.nulls().filter(|nulls| nulls.null_count() > 0).cloned();
                return Ok(Column { words: Words { lanes: vec![codes.into()], nulls, dictionary: None }, plain: None });
            }
            self.flush()?;
            self.dictionaries[position] = None;
        }
        let lengths: Vec<_> = bytes.lengths().map(i64::from).collect();
        Ok(Column { words: Words::new(vec![lengths.into()], bytes.nulls().cloned()), plain: Some(bytes) })
    }

    /// A run has one scale and one dictionary for a column, so it ends when either changes.
    fn scaled(&mut self, position: usize, mut words: Words) -> Result<Words> {
        loop {
            if let Some(lane) = self.scales[position].shrink(&words.lanes[0]) {
                words.lanes[0] = lane;
                return Ok(words);
            }
            self.flush()?;
            self.scales[position] = self.scales[position].finer();
        }
    }

    /// A string hashes alike whether or not this task has a dictionary for it.
    fn buckets(&mut self, keys: &[Column], rows: usize) -> Vec<u32> {
        fn add<T: Copy>(hashes: &mut [u64], values: &[T], word: impl Fn(T) -> u64) {
            hashes.iter_mut().zip(values).for_each(|(hash, &value)| *hash = mix(*hash, word(value)));
        }
        let buckets = (self.shards * self.buckets_per_shard) as u32;
        if self.shape.is_ranged {
            let bucket = |&range: &i64| (range as usize * buckets as usize / RANGES) as u32;
            return keys[0].words.lanes[0].iter().map(bucket).collect();
        }
        self.hashes.clear();
        self.hashes.resize(rows, SEED);
        for (Column { words, plain }, dictionary) in keys.iter().zip(&self.dictionaries) {
            if let Some(bytes) = plain {
                let strings = Strings::new(bytes);
                add(&mut self.hashes, &strings.views, |view| strings.hash(view));
            } else if let Some(hashes) = dictionary.as_ref().map(StringTable::hashes) {
                add(&mut self.hashes, &words.lanes[0], |code| hashes[code as usize]);
            } else {
                words.lanes.iter().for_each(|lane| add(&mut self.hashes, lane, |value| value as u64));
            }
        }
        self.hashes.iter().map(|&hash| ((u64::from(hash as u32) * u64::from(buckets)) >> 32) as u32).collect()
    }

    /// Ends the run, making a block for each shard that has rows.
    pub fn flush(&mut self) -> Result<()> {
        let next = Run { payload: self.run.payload.clone(), ..Run::default() };
        let run = std::mem::replace(&mut self.run, next);
        let Some(first) = run.batches.first() else { return Ok(()) };
        let packing = Packing::new(run.spans.iter().flatten().copied());
        let plain: Vec<_> = (0..first.columns.len()).filter(|&index| first.columns[index].plain.is_some()).collect();
        let mut cursors = Cursors::lay_out(&run, packing.width, &plain, &mut self.chunks)?;
        for Batch { buckets, columns } in &run.batches {
            packing.pack(columns.iter().map(|column| &column.words), buckets.len(), &mut self.packed);
            let (packed, rows, chunks) = (&self.packed[..], &mut cursors.rows[..], &mut self.chunks[..]);
            // Constant widths unroll the loop over words.
            match packing.offsets[..] {
                [_] => write_rows(&[0], packing.width, packed, buckets, rows, chunks),
                [_, b] => write_rows(&[0, b], packing.width, packed, buckets, rows, chunks),
                [_, b, c] => write_rows(&[0, b, c], packing.width, packed, buckets, rows, chunks),
                [_, b, c, d] => write_rows(&[0, b, c, d], packing.width, packed, buckets, rows, chunks),
                _ => write_rows(&packing.offsets, packing.width, packed, buckets, rows, chunks),
            }
            for (bytes, heaps) in columns.iter().filter_map(|column| column.plain.as_ref()).zip(&mut cursors.heaps) {
                write_strings(&Strings::new(bytes), buckets, heaps, chunks);
            }
        }

        let positions = (0..self.shape.keys).chain(run.payload.clone());
        let columns = positions.zip(&run.spans).zip(&first.columns).map(|((position, spans), column)| {
            let dictionary = self.dictionaries[position].iter().flat_map(StringTable::values);
            let used = dictionary.take((spans[1].max.max(0) as usize).saturating_add(1));
            ColumnHeader::new(
                spans,
                used.map(|value| value.unwrap_or_default().to_vec()).collect(),
                column.plain.is_some(),
                self.scales[position],
            )
        });
        let mut header = Header::new(run.payload.start, columns.collect());
        let mut start = 0;
        let shards = run.rows.chunks(self.buckets_per_shard).zip(cursors.ends.chunks(self.buckets_per_shard));
        for (shard, (rows, ends)) in shards.enumerate() {
            let end = ends[ends.len() - 1];
            if end > start {
                header.shard = shard as u32;
                header.rows = rows.to_vec();
                header.ends = ends.iter().map(|end| end - start).collect();
                self.blocks.push_back((shard, header.write(&self.chunks[start as usize..end as usize])));
            }
            start = end;
        }
        Ok(())
    }
}

/// For each bucket: where its next row goes, where each plain column's next string goes, and where it ends.
struct Cursors {
    rows: Vec<u32>,
    heaps: Vec<Vec<u32>>,
    ends: Vec<u32>,
}

impl Cursors {
    /// Makes room in `chunks` for the run, and writes the size of each heap.
    fn lay_out(run: &Run, width: usize, plain: &[usize], chunks: &mut Vec<u8>) -> Result<Self> {
        let buckets = run.rows.len();
        let heap_sizes = |&index: &usize| {
            let mut sizes = vec![PADDING; buckets];
            for batch in &run.batches {
                let lengths = batch.columns[index].words.lanes[0].iter();
                batch
                    .buckets
                    .iter()
                    .zip(lengths)
                    .for_each(|(&bucket, &length)| sizes[bucket as usize] += length as usize);
            }
            sizes
        };
        let heap_sizes: Vec<_> = plain.iter().map(heap_sizes).collect();
        let mut cursors = Self { rows: vec![0; buckets], heaps: vec![vec![0; buckets]; plain.len()], ends: Vec::new() };
        let mut end = 0;
        for (bucket, &rows) in run.rows.iter().enumerate() {
            if rows > 0 {
                let start = end;
                cursors.rows[bucket] = (start + 4 * plain.len()) as u32;
                end += 4 * plain.len() + rows as usize * width + PADDING;
                for (sizes, heaps) in heap_sizes.iter().zip(&mut cursors.heaps) {
                    heaps[bucket] = end as u32;
                    end += sizes[bucket];
                }
                if end > i32::MAX as usize {
                    return resources_err!("One batch of rows holds more than 2 GiB. Select fewer or shorter columns");
                }
                chunks.resize(chunks.len().max(end), 0);
                for (sizes, field) in heap_sizes.iter().zip(chunks[start..].as_chunks_mut().0) {
                    *field = (sizes[bucket] as u32).to_le_bytes();
                }
            }
            cursors.ends.push(end as u32);
        }
        Ok(cursors)
    }
}

/// A word's unused bytes land on the next word or row, which is written later, or on the padding.
#[inline(always)]
fn write_rows(
    offsets: &[usize],
    width: usize,
    packed: &[u64],
    buckets: &[u32],
    cursors: &mut [u32],
    chunks: &mut [u8],
) {
    for (row, &bucket) in buckets.iter().enumerate() {
        let start = cursors[bucket as usize] as usize;
        cursors[bucket as usize] = (start + width) as u32;
        prefetch(chunks, start + CACHE_LINE + width);
        for (word, offset) in offsets.iter().enumerate() {
            let at = start + offset;
            chunks[at..at + 8].copy_from_slice(&packed[word * buckets.len() + row].to_le_bytes());
        }
    }
}

fn write_strings(strings: &Strings, buckets: &[u32], cursors: &mut [u32], chunks: &mut [u8]) {
    for (&view, &bucket) in strings.views.iter().zip(buckets) {
        let start = cursors[bucket as usize] as usize;
        cursors[bucket as usize] += view as u32;
        prefetch(chunks, start + CACHE_LINE + view as u32 as usize);
        match strings.long(view) {
            Some(bytes) => chunks[start..start + bytes.len()].copy_from_slice(bytes),
            None => chunks[start..start + 16].copy_from_slice(&(view >> 32).to_le_bytes()),
        }
    }
}
