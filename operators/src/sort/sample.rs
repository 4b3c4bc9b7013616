//! Cuts the sort keys into ranges of about equal rows, from a sample.
//!
//! A task that runs again must give the same sample, in whatever order its rows now come, or its readers would
//! disagree about the ranges. So the sample is the keys with the least hashes, each with its count.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::buffer::Buffer;
use arrow::compute::take_arrays;
use arrow::row::RowConverter;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{HashMap, Result, internal_datafusion_err};
use itertools::Itertools;
use prost::Message;

use crate::buckets::RANGES;

/// Over all tasks, if they are as many as the destinations.
const SAMPLED_KEYS: usize = 8 * RANGES;
const LEAST_KEYS_PER_TASK: usize = 64;
/// The start of a key splits ranges as well as the whole.
const MOST_KEY_BYTES: usize = 200;
/// Fewer rows stay in one range, and so in one file.
const LEAST_ROWS_TO_SPLIT: u64 = if cfg!(test) { 100 } else { 100_000 };

#[derive(Clone, PartialEq, Message)]
struct Sample {
    #[prost(message, repeated, tag = "1")]
    keys: Vec<Key>,
}

#[derive(Clone, PartialEq, Message)]
struct Key {
    #[prost(bytes = "vec", tag = "1")]
    bytes: Vec<u8>,
    /// The rows that it stands for.
    #[prost(uint64, tag = "2")]
    rows: u64,
}

pub(super) struct Sampler {
    converter: Arc<RowConverter>,
    /// By hash.
    keys: HashMap<u64, Key>,
    /// No greater hash can be in the sample.
    greatest: u64,
    rows: u64,
}

impl Sampler {
    pub fn new(converter: Arc<RowConverter>) -> Self {
        Self { converter, keys: HashMap::new(), greatest: u64::MAX, rows: 0 }
    }

    pub fn size(&self) -> usize {
        self.keys.len() * 100
    }

    pub fn add(&mut self, keys: &[ArrayRef]) -> Result<()> {
        let mut hashes = vec![0; keys[0].len()];
        create_hashes(keys, &RandomState::with_seed(0), &mut hashes)?;
        self.rows += hashes.len() as u64;
        let mut new = Vec::new();
        for (&hash, row) in hashes.iter().zip(0..).filter(|(hash, _)| **hash <= self.greatest) {
            let key = self.keys.entry(hash).or_default();
            if key.rows == 0 {
                new.push(row);
            }
            key.rows += 1;
        }
        let new = UInt32Array::from(new);
        let converted = self.converter.convert_columns(&take_arrays(keys, &new, None)?)?;
        for (&row, bytes) in new.values().iter().zip(converted.iter()) {
            let bytes = bytes.data();
            self.keys.entry(hashes[row as usize]).or_default().bytes = bytes[..bytes.len().min(MOST_KEY_BYTES)].into();
        }
        if self.keys.len() > SAMPLED_KEYS {
            self.keep(SAMPLED_KEYS / 2);
        }
        Ok(())
    }

    fn keep(&mut self, count: usize) {
        if self.keys.len() > count {
            self.greatest = *self.keys.keys().copied().collect_vec().select_nth_unstable(count - 1).1;
            self.keys.retain(|hash, _| *hash <= self.greatest);
        }
    }

    pub fn finish(&mut self, destinations: usize) -> Vec<u8> {
        self.keep((SAMPLED_KEYS / destinations).clamp(LEAST_KEYS_PER_TASK, SAMPLED_KEYS / 2));
        let mut keys: Vec<_> = self.keys.drain().sorted_by_key(|(hash, _)| *hash).map(|(_, key)| key).collect();
        // A key also stands for its neighbours, which are as frequent as it is unless it is a rare, hot one.
        let usual = keys.iter().map(|key| key.rows).sorted().nth(keys.len() * 9 / 10).unwrap_or(1);
        let unsampled = self.rows - keys.iter().map(|key| key.rows).sum::<u64>();
        let shares: u64 = keys.iter().map(|key| key.rows.min(usual)).sum();
        for key in &mut keys {
            key.rows += (u128::from(unsampled) * u128::from(key.rows.min(usual))).div_ceil(shares.into()) as u64;
        }
        Sample { keys }.encode_to_vec()
    }
}

/// The least key of each range but the first, ascending.
#[derive(Debug, Clone, Default)]
pub(super) struct Splitters {
    /// What they all start with.
    prefix: Vec<u8>,
    /// What follows it in each.
    rests: Vec<Vec<u8>>,
    heads: Vec<u128>,
    ranges: Vec<u32>,
}

impl Splitters {
    pub fn new(samples: &[Buffer]) -> Result<Self> {
        let mut keys = Vec::new();
        for sample in samples {
            keys.extend(Sample::decode(sample.as_slice()).map_err(|error| internal_datafusion_err!("{error}"))?.keys);
        }
        let total: u64 = keys.iter().map(|key| key.rows).sum();
        if total < LEAST_ROWS_TO_SPLIT {
            return Ok(Self::default());
        }
        keys.sort_unstable_by(|a, b| a.bytes.cmp(&b.bytes));
        let (mut chosen, mut ranges, mut before) = (Vec::new(), Vec::new(), 0);
        for equal in keys.chunk_by(|a, b| a.bytes == b.bytes) {
            let range = (u128::from(before) * RANGES as u128 / u128::from(total)) as u32;
            if range > ranges.last().copied().unwrap_or(0) {
                chosen.push(equal[0].bytes.as_slice());
                ranges.push(range);
            }
            before += equal.iter().map(|key| key.rows).sum::<u64>();
        }
        let (Some(first), Some(last)) = (chosen.first(), chosen.last()) else { return Ok(Self::default()) };
        let prefix = first[..first.iter().zip(*last).take_while(|(a, b)| a == b).count()].to_vec();
        let rests: Vec<_> = chosen.iter().map(|key| key[prefix.len()..].to_vec()).collect();
        Ok(Self { heads: rests.iter().map(|rest| head(rest)).collect(), prefix, rests, ranges })
    }

    pub fn range(&self, key: &[u8]) -> u32 {
        let (start, rest) = key.split_at(key.len().min(self.prefix.len()));
        let passed = match start.iter().cmp(&self.prefix) {
            Ordering::Less => 0,
            Ordering::Greater => self.ranges.len(),
            Ordering::Equal => {
                let head = head(rest);
                let end = self.heads.partition_point(|&other| other <= head);
                if end > 0 && self.heads[end - 1] == head && self.rests[end - 1].as_slice() > rest {
                    self.rests[..end].partition_point(|other| other.as_slice() <= rest)
                } else {
                    end
                }
            }
        };
        passed.checked_sub(1).map_or(0, |last| self.ranges[last])
    }
}

/// The first bytes, as a number that orders as they do.
fn head(bytes: &[u8]) -> u128 {
    let mut head = [0; 16];
    let length = bytes.len().min(head.len());
    head[..length].copy_from_slice(&bytes[..length]);
    u128::from_be_bytes(head)
}
