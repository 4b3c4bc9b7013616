//! Finds a Flow's stages in the plan that they became.
//!
//! The optimiser merges and moves them, but keeps the numbers of their columns. So an operator belongs to the stages
//! whose columns it is the first to name.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use headrace_plan::profile::StageMark;

use super::StageDetail;

pub fn name(stages: &mut [StageDetail], marks: &[StageMark]) {
    if marks.is_empty() {
        return;
    }
    let owner = |column: usize| {
        Some(marks.partition_point(|mark| mark.next_column <= column)).filter(|place| *place < marks.len())
    };
    let mut seen = HashSet::new();
    // For each of the Flow's stages, the last of the plan's in which it is at work.
    let mut homes = BTreeMap::new();
    let mut found: Vec<BTreeSet<usize>> = vec![BTreeSet::new(); stages.len()];
    for (place, stage) in stages.iter_mut().enumerate() {
        for line in stage.operators.iter_mut().rev() {
            let text = &line.operator.text;
            let mut own: Vec<usize> = columns_in(text).filter(|column| seen.insert(*column)).collect();
            // The second half of a grouping, window or join names the same columns as the first.
            if own.is_empty() && text.starts_with("FinishExec") {
                own.extend(columns_in(text).max());
            }
            line.flow_stages = own.into_iter().filter_map(owner).collect::<BTreeSet<_>>().into_iter().collect();
            homes.extend(line.flow_stages.iter().map(|mark| (*mark, place)));
            found[place].extend(&line.flow_stages);
        }
    }
    // One that makes no column, such as a filter, runs right after the one before it.
    let mut home = 0;
    for mark in 0..marks.len() {
        home = homes.get(&mark).copied().unwrap_or(home);
        found[home].insert(mark);
    }
    for (stage, own) in stages.iter_mut().zip(found) {
        stage.flow_stages = own.iter().map(|mark| marks[*mark].label.clone()).collect();
        for mark in stage.operators.iter_mut().flat_map(|line| &mut line.flow_stages) {
            *mark = own.range(..*mark).count();
        }
    }
}

/// A column is written as `name#7`, and a function as `name#` and ten hexadecimal digits.
fn columns_in(text: &str) -> impl Iterator<Item = usize> {
    let words = text.split('#').skip(1).filter_map(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric()).next());
    words.filter(|word| word.len() < 10).filter_map(|word| word.parse().ok())
}
