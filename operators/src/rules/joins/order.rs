//! Finds the cheapest tree of a graph's joins that needs no cross join.

use std::rc::Rc;

use datafusion::common::JoinType;
use datafusion::common::config::ConfigOptions;
use itertools::Itertools;

use super::graph::{Graph, Set, Test};
use super::{fits, weight};
use crate::rules::estimate::{Meeting, PASS_RATE, joined_rows, matches};

/// Every tree of this many parts is tried. While there are more, the two with the smallest result are joined.
const MOST_SEARCHED: usize = 9;
/// A table of more rows than this no longer fits the cache.
const CACHED_ROWS: f64 = 2e5;

pub(super) struct Tree {
    pub set: Set,
    /// For a semi or anti join, the tested rows and then the input that tests them.
    pub sides: Option<[Rc<Tree>; 2]>,
    rows: f64,
    width: f64,
    /// In about nanoseconds.
    cost: f64,
}

struct Search<'a> {
    graph: &'a Graph,
    config: &'a ConfigOptions,
    /// The inputs that each class is in.
    homes: Vec<Set>,
}

pub(super) fn cheapest(graph: &Graph, config: &ConfigOptions) -> Option<Rc<Tree>> {
    let homes = graph.classes.iter().map(|class| class.iter().fold(0, |set, &column| set | graph.home(column)));
    let search = Search { graph, config, homes: homes.collect() };
    let mut parts: Vec<Rc<Tree>> = (0..graph.inputs.len()).map(|input| Rc::new(search.leaf(input))).collect();
    while parts.len() > MOST_SEARCHED {
        let joins = parts.iter().tuple_combinations().filter_map(|(a, b)| search.join(a, b));
        let smallest = joins.min_by(|a, b| a.rows.total_cmp(&b.rows))?;
        parts.retain(|part| part.set & smallest.set == 0);
        parts.push(Rc::new(smallest));
    }
    let mut best: Vec<Option<Rc<Tree>>> = vec![None; 1 << parts.len()];
    for subset in 1..best.len() {
        if subset.is_power_of_two() {
            best[subset] = Some(Rc::clone(&parts[subset.trailing_zeros() as usize]));
            continue;
        }
        let halves = std::iter::successors(Some(subset), |half| Some((half - 1) & subset).filter(|&next| next > 0));
        let joins = halves.filter(|&half| half < subset ^ half);
        let joins = joins.filter_map(|half| search.join(best[half].as_ref()?, best[subset ^ half].as_ref()?));
        best[subset] = joins.min_by(|a, b| a.cost.total_cmp(&b.cost)).map(Rc::new);
    }
    best.pop()?
}

impl Tree {
    /// The test that this is, if it is only the right side of a semi or anti join.
    pub fn test<'a>(&self, graph: &'a Graph) -> Option<&'a Test> {
        graph.inputs[self.set.trailing_zeros() as usize].test.as_ref().filter(|_| self.sides.is_none())
    }
}

impl Search<'_> {
    fn leaf(&self, input: usize) -> Tree {
        let is_used = |column: &usize| self.graph.columns[*column].input == input;
        let used = self.graph.outputs.iter().chain(self.graph.conditions.iter().flat_map(|it| &it.columns));
        let width = used.copied().filter(is_used).unique().map(|column| self.graph.columns[column].values.width).sum();
        Tree { set: 1 << input, sides: None, rows: self.graph.inputs[input].rows, width, cost: 0.0 }
    }

    fn join(&self, a: &Rc<Tree>, b: &Rc<Tree>) -> Option<Tree> {
        let (a, b) = if a.test(self.graph).is_some() { (b, a) } else { (a, b) };
        let (set, rows) = (a.set | b.set, [a.rows, b.rows]);
        let meet = |left: usize, right: usize| {
            let [mut left, mut right] = [left, right].map(|column| self.graph.columns[column].values);
            (left.present, right.present) = (left.present.min(a.rows), right.present.min(b.rows));
            left.meet(right)
        };
        let (kind, meetings, has_filter): (_, Vec<Meeting>, _) = match b.test(self.graph) {
            Some(test) if test.needs & !a.set != 0 || a.test(self.graph).is_some() => return None,
            Some(test) => {
                (test.kind, test.keys.iter().map(|&[left, right]| meet(left, right)).collect(), test.filter.is_some())
            }
            None => {
                let shared = self
                    .graph
                    .classes
                    .iter()
                    .zip(&self.homes)
                    .filter(|(_, homes)| *homes & a.set != 0 && *homes & b.set != 0);
                let meetings = shared.filter_map(|(class, _)| {
                    let within = |set: Set| class.iter().filter(move |&&column| self.graph.home(column) & set != 0);
                    let all = within(a.set).cartesian_product(within(b.set)).map(|(&left, &right)| meet(left, right));
                    all.min_by(|one, other| one.keys.total_cmp(&other.keys))
                });
                let is_new = |needs: Set| needs & !set == 0 && needs & !a.set != 0 && needs & !b.set != 0;
                (JoinType::Inner, meetings.collect(), self.graph.conditions.iter().any(|it| is_new(it.needs)))
            }
        };
        if meetings.is_empty() {
            return None;
        }
        let (pairs, matched) = matches(rows, meetings.iter().copied());
        let result = joined_rows(kind, rows, (pairs, matched), if has_filter { PASS_RATE } else { 1.0 });
        let open_keys = self.homes.iter().filter(|&homes| homes & set != 0 && homes & !set != 0).count();
        let (width, keys_width) = (a.width + b.width, 8.0 * meetings.len() as f64);

        let held_side = usize::from(weight(a.rows, a.width) > weight(b.rows, b.width));
        let (held, probe) = if held_side == 0 { (a, b) } else { (b, a) };
        // The held side's keys drop most rows that have no match while they are read.
        let arriving = probe.rows * matched[1 - held_side];
        let is_broadcast = (kind == JoinType::Inner || held_side == 1)
            && fits(held.rows, held.width + keys_width, meetings.len() == 1, self.config);
        let probing = match is_broadcast {
            true => arriving * if held.rows > CACHED_ROWS { 8.0 } else { 3.0 } * meetings.len() as f64,
            false => weight(arriving, probe.width + keys_width),
        };
        let making = if kind == JoinType::Inner { pairs } else { result } * (2.0 + width / 8.0 + open_keys as f64);
        let cost = a.cost + b.cost + weight(held.rows, held.width + keys_width) + probe.rows + probing + making;
        Some(Tree { set, sides: Some([Rc::clone(a), Rc::clone(b)]), rows: result, width, cost })
    }
}
