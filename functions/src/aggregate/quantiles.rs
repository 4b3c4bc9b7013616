//! Greenwald and Khanna's summary of quantiles, with Spark's batch sizes, so that one partition
//! gives Spark's answer.

use arrow::array::ArrayRef;
use arrow::buffer::ScalarBuffer;
use headrace_plan::Result;

use super::percentile::Fractions;
use super::sketch::{Sketch, sketched};
use super::udaf::Aggregator;
use crate::kernel::stored_values;

const MOST_PENDING: usize = 50_000;
const SAMPLES_BEFORE_COMPRESSION: usize = 10_000;

pub(super) static QUANTILES: Aggregator = Aggregator {
    name: "quantiles",
    create: |setup| {
        let (fractions, accuracy): (Fractions, f64) = setup.parameters()?;
        Ok(sketched(Quantiles { fractions, error: 1.0 / accuracy }))
    },
};

struct Quantiles {
    fractions: Fractions,
    /// The most by which a rank may be off, as a fraction of the count.
    error: f64,
}

#[derive(Default, Clone)]
struct Summary {
    pending: Vec<f64>,
    samples: Vec<Sample>,
}

#[derive(Clone, Copy)]
struct Sample {
    value: f64,
    /// Its least rank, less that of the sample before.
    gap: i64,
    /// Its greatest rank, less its least.
    doubt: i64,
}

fn count(samples: &[Sample]) -> i64 {
    samples.iter().map(|sample| sample.gap).sum()
}

impl Quantiles {
    fn tolerance(&self, count: i64) -> f64 {
        2.0 * self.error * count as f64
    }

    /// The samples, with the pending values among them.
    fn inserted(&self, summary: &Summary) -> Vec<Sample> {
        let mut pending = summary.pending.clone();
        pending.sort_unstable_by(f64::total_cmp);
        let (before, mut old) = (count(&summary.samples), summary.samples.iter().copied().peekable());
        let mut samples = Vec::with_capacity(summary.samples.len() + pending.len());
        for (index, &value) in pending.iter().enumerate() {
            samples.extend(std::iter::from_fn(|| old.next_if(|sample| sample.value <= value)));
            let is_extreme = samples.is_empty() || (old.peek().is_none() && index + 1 == pending.len());
            samples.push(Sample {
                value,
                gap: 1,
                doubt: if is_extreme { 0 } else { self.tolerance(before + index as i64 + 1) as i64 },
            });
        }
        samples.extend(old);
        samples
    }

    /// Folds each sample into the next where the error allows, but keeps the least.
    fn compressed(&self, samples: Vec<Sample>) -> Vec<Sample> {
        let tolerance = self.tolerance(count(&samples));
        let mut kept: Vec<Sample> = Vec::new();
        for (index, sample) in samples.into_iter().enumerate().rev() {
            match kept.last_mut() {
                Some(next) if index > 0 && ((sample.gap + next.gap + next.doubt) as f64) < tolerance => {
                    next.gap += sample.gap
                }
                _ => kept.push(sample),
            }
        }
        kept.reverse();
        kept
    }

    fn settled(&self, summary: &Summary) -> Vec<Sample> {
        if summary.pending.is_empty() { summary.samples.clone() } else { self.compressed(self.inserted(summary)) }
    }

    fn quantile(&self, samples: &[Sample], fraction: f64) -> Option<f64> {
        let (first, last) = (samples.first()?, samples.last()?);
        if fraction <= self.error || fraction >= 1.0 - self.error {
            return Some(if fraction <= self.error { first.value } else { last.value });
        }
        let slack = samples.iter().map(|sample| sample.gap + sample.doubt).max()? / 2;
        let (rank, mut least) = ((fraction * count(samples) as f64).ceil() as i64, 0);
        let found = samples.iter().find(|sample| {
            least += sample.gap;
            (least + sample.doubt - slack..=least + slack).contains(&rank)
        });
        Some(found.unwrap_or(last).value)
    }
}

impl Sketch for Quantiles {
    type Input = ScalarBuffer<f64>;
    type Summary = Summary;

    fn input(values: &[ArrayRef]) -> Self::Input {
        stored_values(&values[0])
    }

    fn add(&self, summary: &mut Summary, values: &Self::Input, row: usize) -> Result<()> {
        let value = values[row];
        summary.pending.push(if value.is_nan() { f64::NAN } else { value });
        if summary.pending.len() >= MOST_PENDING {
            let samples = self.inserted(summary);
            summary.samples =
                if samples.len() >= SAMPLES_BEFORE_COMPRESSION { self.compressed(samples) } else { samples };
            summary.pending.clear();
        }
        Ok(())
    }

    fn write(&self, summary: &Summary, out: &mut Vec<u8>) {
        for Sample { value, gap, doubt } in self.settled(summary) {
            out.extend([value.to_le_bytes(), gap.to_le_bytes(), doubt.to_le_bytes()].as_flattened());
        }
    }

    fn merge(&self, summary: &mut Summary, bytes: &[u8]) -> Result<()> {
        let read = |&[value, gap, doubt]: &[[u8; 8]; 3]| Sample {
            value: f64::from_le_bytes(value),
            gap: i64::from_le_bytes(gap),
            doubt: i64::from_le_bytes(doubt),
        };
        let (ours, theirs): (_, Vec<Sample>) =
            (self.settled(summary), bytes.as_chunks().0.as_chunks().0.iter().map(read).collect());
        summary.pending.clear();
        if ours.is_empty() || theirs.is_empty() {
            summary.samples = [ours, theirs].concat();
            return Ok(());
        }
        // A sample that falls among the other side's takes on that side's doubt.
        let (sides, mut taken) = ([&ours, &theirs], [0, 0]);
        let doubts = sides.map(|side| self.tolerance(count(side)) as i64);
        let mut merged = Vec::with_capacity(ours.len() + theirs.len());
        while taken[0] < ours.len() && taken[1] < theirs.len() {
            let side = if ours[taken[0]].value < theirs[taken[1]].value { 0 } else { 1 };
            let sample = sides[side][taken[side]];
            merged.push(Sample {
                doubt: sample.doubt + if taken[1 - side] > 0 { doubts[1 - side] } else { 0 },
                ..sample
            });
            taken[side] += 1;
        }
        merged.extend(ours[taken[0]..].iter().chain(&theirs[taken[1]..]));
        summary.samples = self.compressed(merged);
        Ok(())
    }

    fn results(&self, summaries: &[Summary]) -> Result<ArrayRef> {
        self.fractions.results(summaries.len(), |group, out| {
            let samples = self.settled(&summaries[group]);
            out.extend(self.fractions.fractions.iter().filter_map(|fraction| self.quantile(&samples, *fraction)));
            Ok(())
        })
    }

    fn heap_bytes(summary: &Summary) -> usize {
        summary.pending.capacity() * size_of::<f64>() + summary.samples.capacity() * size_of::<Sample>()
    }
}
