//! Holds the blocks that an exchange delivered, in memory or on disk, and hands out their buckets.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::BinaryViewArray;
use arrow::buffer::Buffer;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::metrics::SpillMetrics;
use parking_lot::Mutex;

use super::block::{Header, read_note};
use super::spill::{Extent, Spill};
use super::{Bucket, Chunk, Shape};
use crate::columns::{Domain, Packing, Scale, Span, StringTable};
use crate::memory;

/// Neighbouring buckets are finished together until they reach this size as vectors.
const LEAST_BUCKET_BYTES: usize = 512 << 10;

/// Where a block came from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Source {
    pub input: usize,
    pub partition: usize,
}

/// A block, ready to be read.
pub(super) struct Block {
    pub source: Source,
    /// The bytes that a row takes as vectors, without long strings' own.
    pub vector_width: usize,
    /// The shape's columns that follow the keys.
    pub payload: Range<usize>,
    pub packing: Packing,
    pub columns: Vec<BlockColumn>,
    pub heaps: usize,
    rows: Vec<u32>,
    ends: Vec<u32>,
    chunks: Extent,
}

pub(super) struct BlockColumn {
    /// The slot of the NULL flag. The lanes' slots follow.
    pub first_slot: usize,
    pub content: Content,
}

pub(super) enum Content {
    Lanes(Scale),
    /// Each code's position in the shard's dictionary.
    Codes(Vec<i64>),
    /// Which of a chunk's heaps has the strings.
    Heap(usize),
}

impl Block {
    fn bytes(&self, buckets: Range<usize>) -> Range<usize> {
        let start = |bucket: usize| bucket.checked_sub(1).map_or(0, |before| self.ends[before] as usize);
        start(buckets.start)..start(buckets.end)
    }
}

/// All blocks of one range of buckets.
pub(super) struct Shard {
    pub shape: Arc<Shape>,
    pub blocks: Vec<Block>,
    /// For each column. A string column is `Words` if every block has a dictionary for it.
    pub domains: Vec<Domain>,
    pub dictionaries: Vec<BinaryViewArray>,
    _reservation: MemoryReservation,
}

/// A shard whose blocks are still arriving.
struct OpenShard {
    blocks: Vec<Block>,
    domains: Vec<Domain>,
    dictionaries: Vec<StringTable>,
    reserved: usize,
}

impl OpenShard {
    fn new(columns: usize) -> Self {
        let dictionaries = std::iter::repeat_with(StringTable::default).take(columns).collect();
        Self { blocks: Vec::new(), domains: vec![Domain::Words(Vec::new()); columns], dictionaries, reserved: 0 }
    }

    /// Returns the memory that describing the block takes.
    fn add(&mut self, shape: &Shape, source: Source, header: Header, chunks: Extent) -> usize {
        let keys = shape.keys;
        let payload = header.payload_start as usize..header.payload_start as usize + header.columns.len() - keys;
        let packing = Packing::new(header.columns.iter().flat_map(|column| column.spans()));
        let mut size = header.rows.len() * 8 + packing.slots.len() * 64;
        let (mut columns, mut first_slot, mut heaps) = (Vec::new(), 0, 0);
        for (column, position) in header.columns.iter().zip((0..keys).chain(payload.clone())) {
            let mut spans: Vec<_> = column.spans().collect();
            let content = if column.has_heap {
                self.domains[position] = Domain::Bytes;
                heaps += 1;
                Content::Heap(heaps - 1)
            } else if column.dictionary.is_empty() {
                Content::Lanes(column.scale())
            } else {
                let dictionary = &mut self.dictionaries[position];
                let before = dictionary.size();
                let codes = dictionary.intern(&BinaryViewArray::from_iter_values(&column.dictionary));
                size += codes.len() * 8 + dictionary.size() - before;
                spans[1] = Span::of(&codes);
                Content::Codes(codes)
            };
            if let Domain::Words(all) = &mut self.domains[position] {
                all.resize(spans.len(), Span::EMPTY);
                all.iter_mut().zip(&spans).for_each(|(all, &span)| *all = all.union(span));
            }
            columns.push(BlockColumn { first_slot, content });
            first_slot += spans.len();
        }
        let Header { rows, ends, .. } = header;
        let vector_width = (0..keys).chain(payload.clone()).map(|position| shape.forms[position].width()).sum();
        self.blocks.push(Block { source, vector_width, payload, packing, columns, heaps, rows, ends, chunks });
        size
    }

    fn close(mut self, shape: &Arc<Shape>, reservation: &MemoryReservation) -> Shard {
        // Rows keep the order of the input partitions, whichever was quicker.
        self.blocks.sort_by_key(|block| block.source);
        Shard {
            shape: Arc::clone(shape),
            blocks: self.blocks,
            domains: self.domains,
            dictionaries: self.dictionaries.iter().map(|table| table.values().collect()).collect(),
            _reservation: reservation.split(self.reserved),
        }
    }
}

/// Receives blocks, and writes to disk those that the memory pool has no room for.
pub(crate) struct Gatherer {
    shape: Arc<Shape>,
    context: Arc<TaskContext>,
    shards: BTreeMap<u32, OpenShard>,
    reservation: MemoryReservation,
    /// A copy of each note goes to every destination. These came with the first shard that brought any.
    notes: Option<(u32, Vec<Buffer>)>,
    spill: Option<Spill>,
    metrics: SpillMetrics,
}

impl Gatherer {
    pub fn new(shape: Arc<Shape>, context: Arc<TaskContext>, metrics: SpillMetrics) -> Self {
        let reservation = MemoryConsumer::new("Buckets").with_can_spill(true).register(context.memory_pool());
        Self { shape, context, shards: BTreeMap::new(), reservation, notes: None, spill: None, metrics }
    }

    pub fn push(&mut self, source: Source, block: Buffer) -> Result<()> {
        if let Some((shard, note)) = read_note(&block) {
            let (first, notes) = self.notes.get_or_insert((shard, Vec::new()));
            notes.extend((*first == shard).then_some(note));
            return Ok(());
        }
        let (header, start) = Header::read(&block)?;
        let before = self.reservation.size();
        let chunks = if memory::has_room(&self.context, block.len()) && self.reservation.try_grow(block.len()).is_ok() {
            Extent::Memory(block.slice(start))
        } else {
            self.metrics.spilled_rows.add(header.rows.iter().map(|&rows| rows as usize).sum());
            self.spill(&block[start..])?
        };
        let shard = self.shards.entry(header.shard).or_insert_with(|| OpenShard::new(self.shape.forms.len()));
        self.reservation.grow(shard.add(&self.shape, source, header, chunks));
        shard.reserved += self.reservation.size() - before;
        Ok(())
    }

    fn spill(&mut self, bytes: &[u8]) -> Result<Extent> {
        let spill = match &mut self.spill {
            Some(spill) => spill,
            none => {
                self.metrics.spill_file_count.add(1);
                none.insert(Spill::create(&self.context)?)
            }
        };
        self.metrics.spilled_bytes.add(bytes.len());
        spill.append(bytes)
    }

    /// Call after the last block. `readers` is how many streams run at once.
    pub fn finish(&mut self, readers: usize) -> Result<Store> {
        self.spill.take().map_or(Ok(()), Spill::finish)?;
        let limit = memory::working_limit(&self.context, readers);
        let mut portions = VecDeque::new();
        for (number, shard) in std::mem::take(&mut self.shards) {
            let shard = Arc::new(shard.close(&self.shape, &self.reservation));
            let size = |bucket| shard.blocks.iter().map(|block| block.bytes(bucket..bucket + 1).len()).sum();
            let sizes: Vec<usize> = (0..shard.blocks[0].rows.len()).map(size).collect();
            for buckets in split(&sizes, limit) {
                let size = sizes[buckets.clone()].iter().sum();
                portions.push_back(Portion { number, shard: Arc::clone(&shard), buckets, size });
            }
        }
        // One key's rows cannot be shared out, so the largest start first.
        if !self.shape.is_ranged {
            portions.make_contiguous().sort_by_key(|portion| std::cmp::Reverse(portion.size / (limit + 1)));
        }
        let mut notes = self.notes.take().unwrap_or_default().1;
        notes.sort_unstable_by(|a, b| a.as_slice().cmp(b));
        Ok(Store { portions: Mutex::new(portions), notes, limit })
    }
}

/// Cuts a sequence into ranges whose sizes add up to at most `limit`, or that have one member.
pub(crate) fn split(sizes: &[usize], limit: usize) -> Vec<Range<usize>> {
    let (mut ranges, mut start, mut total) = (Vec::new(), 0, 0);
    for (index, &size) in sizes.iter().enumerate() {
        if total > 0 && total + size > limit {
            ranges.push(start..index);
            (start, total) = (index, 0);
        }
        total += size;
    }
    if total > 0 {
        ranges.push(start..sizes.len());
    }
    ranges
}

/// Neighbouring buckets, which are read from disk together.
struct Portion {
    /// The shard's.
    number: u32,
    shard: Arc<Shard>,
    buckets: Range<usize>,
    size: usize,
}

/// The buckets that nobody has begun. A shard's memory is released with its last bucket.
pub(crate) struct Store {
    portions: Mutex<VecDeque<Portion>>,
    pub notes: Vec<Buffer>,
    limit: usize,
}

impl Store {
    /// Takes the next buckets of the given shards, and sizes `reservation` to what it read from disk for them.
    pub fn take(&self, shards: &Range<u32>, reservation: &MemoryReservation) -> Result<Option<Vec<Bucket>>> {
        reservation.free();
        let mut portions = self.portions.lock();
        let next = portions.iter().position(|portion| shards.contains(&portion.number));
        let Some(Portion { shard, buckets, size, .. }) = next.and_then(|next| portions.remove(next)) else {
            return Ok(None);
        };
        drop(portions);
        let mut chunks = vec![Vec::new(); buckets.len()];
        for (index, block) in shard.blocks.iter().enumerate() {
            let range = block.bytes(buckets.clone());
            let mut extent = block.chunks.slice(range.clone());
            // An oversized bucket stays on disk, to be read a few chunks at a time.
            if matches!(extent, Extent::Disk { .. }) && size <= self.limit {
                reservation.grow(extent.len());
                extent = Extent::Memory(extent.load()?);
            }
            for (bucket, chunks) in buckets.clone().zip(&mut chunks).filter(|(bucket, _)| block.rows[*bucket] > 0) {
                let bytes = block.bytes(bucket..bucket + 1);
                let extent = extent.slice(bytes.start - range.start..bytes.end - range.start);
                chunks.push(Chunk { block: index, rows: block.rows[bucket] as usize, extent });
            }
        }
        let sizes: Vec<usize> =
            chunks.iter().map(|chunks| chunks.iter().map(|chunk| chunk.size(&shard)).sum()).collect();
        let merged = split(&sizes, LEAST_BUCKET_BYTES.min(self.limit))
            .into_iter()
            .map(|range| Bucket::new(Arc::clone(&shard), chunks[range].iter_mut().flat_map(std::mem::take).collect()));
        Ok(Some(merged.collect()))
    }
}
