//! Cutting a table's files into equal shares.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::deletions::DeletionVector;
use crate::format::FileFormat;
use crate::formats;
use crate::index::DataFile;
use crate::location::Location;

/// What opening a file costs, in bytes read. It is also the least work that gets a share of its own.
const OPEN_COST: u64 = 128 << 10;
const SMALLEST_PIECE: u64 = 512 << 10;

/// A part of a file. It holds the row groups whose middle is in `range`, or the stripes or lines that start there.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Split {
    pub location: Location,
    pub size: u64,
    pub range: Range<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<FileFormat>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletions: Option<DeletionVector>,
}

/// Between one and `target` shares, which keep the files' order. Each split comes with its file's position.
pub(crate) fn balance(files: &[DataFile], format: &FileFormat, target: usize) -> Vec<Vec<(usize, Split)>> {
    let total: u64 = files.iter().map(|file| file.size + OPEN_COST).sum();
    let count = (total / OPEN_COST).clamp(1, target.max(1) as u64);
    let quota = total.div_ceil(count).max(1);
    let mut shares = vec![Vec::new(); count as usize];
    let mut before = 0;
    for (position, file) in files.iter().enumerate() {
        let start_of_bytes = before + OPEN_COST / 2;
        let can_split = formats::is_splittable(file.format.as_ref().unwrap_or(format), &file.location);
        let mut start = 0;
        while start < file.size {
            let boundary = (start_of_bytes + start + SMALLEST_PIECE).next_multiple_of(quota) - start_of_bytes;
            let end = if can_split && boundary + SMALLEST_PIECE <= file.size { boundary } else { file.size };
            let split = Split {
                location: file.location.clone(),
                size: file.size,
                range: start..end,
                format: file.format.clone(),
                deletions: file.deletions.clone(),
            };
            shares[((start_of_bytes + start.midpoint(end)) / quota) as usize].push((position, split));
            start = end;
        }
        before += file.size + OPEN_COST;
    }
    shares.retain(|share| !share.is_empty());
    if shares.is_empty() { vec![Vec::new()] } else { shares }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::format::Format;

    #[test]
    fn shares_cover_each_byte_once_and_weigh_alike() {
        let mut random = rand::rngs::StdRng::seed_from_u64(1);
        let location = Location::try_from("/t".to_owned()).unwrap();
        for _ in 0..300 {
            let largest = 1 << random.random_range(4..32);
            let file = |_| DataFile::new(location.clone(), random.random_range(1..largest), Vec::new());
            let files: Vec<DataFile> = (0..40).map(file).collect();
            let (files, target) = (&files[..random.random_range(1..40)], random.random_range(1..20));
            let shares = balance(files, &Format::Parquet.into(), target);
            assert!(shares.len() <= target);

            let mut covered = vec![0; files.len()];
            for (file, split) in shares.iter().flatten() {
                assert_eq!(std::mem::replace(&mut covered[*file], split.range.end), split.range.start);
            }
            assert!(covered.iter().zip(files).all(|(end, file)| *end == file.size));

            let fair = files.iter().map(|file| file.size + OPEN_COST).sum::<u64>() / target as u64;
            let bytes = |share: &Vec<(usize, Split)>| {
                share.iter().map(|(_, split)| split.range.end - split.range.start).sum::<u64>()
            };
            assert!(shares.iter().all(|share| bytes(share) <= fair + 4 * SMALLEST_PIECE));
        }
    }
}
