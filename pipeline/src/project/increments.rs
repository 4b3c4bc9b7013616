//! Incremental sources: each of their rows reaches each target once.
//!
//! A run opens a [`Batch`] of a source's new rows. The batch keeps its range, whatever runs again, until every target
//! downstream has it, and only then does the source's mark move on. Sources whose rows meet in a node form a group,
//! and their batches close together.
//!
//! Each target also stores the marks that it has. If some are past the state's, because `target/` was lost or is an
//! old copy, the next batch ends where they are, and goes only to the others.

use std::collections::BTreeSet;

use headrace_plan::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Project;
use super::assess::{Assessment, Need, Request};
use super::marks::{Mark, Marks, Range, StoredBatch};
use super::node::Logic;
use super::source::Source;
use super::target::{Receipt, Target};
use crate::Task;
use crate::document::digest;
use crate::runner::ask;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Increment {
    /// What the mark is of.
    origin: String,
    /// Every target has the rows up to it.
    mark: Option<Mark>,
    pub open: Option<Batch>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Batch {
    id: String,
    /// It has its end once it has been read.
    pub range: Range,
    /// The source's result that holds it.
    pub result: Option<String>,
    /// It replaces the rows of its targets.
    replaces: bool,
    /// A target may have it, or has to. Any other batch is given up for a newer one.
    pub is_binding: bool,
    delivered: BTreeSet<String>,
}

/// What a target is owed of a node's result.
pub enum Due {
    /// No incremental source is upstream.
    Result,
    Nothing,
    Batch {
        /// The same for every result that is made of these batches.
        token: String,
        replaces: bool,
        receipt: Receipt,
    },
}

/// A target downstream of an incremental source.
struct Outlet {
    node: usize,
    target: Target,
}

impl Project<'_> {
    fn incremental(&self, node: usize) -> Option<&Source> {
        self.nodes[node].source().filter(|source| source.time_column().is_some())
    }

    fn only(&self, nodes: &[usize]) -> Vec<bool> {
        (0..self.nodes.len()).map(|node| nodes.contains(&node)).collect()
    }

    fn incremental_above(&self, nodes: Vec<bool>) -> Vec<usize> {
        let above = self.graph.upstream(nodes);
        (0..above.len()).filter(|node| above[*node] && self.incremental(*node).is_some()).collect()
    }

    /// Empty unless `source` is incremental.
    pub(super) fn group_of(&self, source: usize) -> Vec<usize> {
        let mut group: Vec<usize> = self.incremental(source).map(|_| source).into_iter().collect();
        while !group.is_empty() {
            let wider = self.incremental_above(self.graph.downstream(self.only(&group)));
            if wider == group {
                break;
            }
            group = wider;
        }
        group
    }

    fn groups(&self) -> BTreeSet<Vec<usize>> {
        (0..self.nodes.len()).map(|node| self.group_of(node)).filter(|group| !group.is_empty()).collect()
    }

    /// What `node`'s mark is of. A target tells sources apart by it, so a second reader of one column adds its id.
    fn origin(&self, node: usize, group: &[usize]) -> String {
        let of = |node: usize| self.incremental(node).map(Source::origin).unwrap_or_default();
        let (id, origin) = (self.graph.id(node), of(node));
        let is_second = group.iter().any(|other| self.graph.id(*other) < id && of(*other) == origin);
        if is_second { format!("{origin} for {id}") } else { origin }
    }

    fn delivery_key(&self, node: usize, target: &Target) -> Result<String> {
        digest(&(self.graph.id(node), target.place()))
    }

    fn receipt_key(&self, node: usize) -> String {
        format!("{}/{}", self.name, self.graph.id(node))
    }

    /// Refuses a target of `node` that would lose the rows of earlier batches.
    pub(super) fn check_keeps_rows(&self, node: usize, target: &Target) -> Result<()> {
        for source in self.incremental_above(self.only(&[node])) {
            let time_column = self.incremental(source).and_then(Source::time_column).unwrap_or_default();
            if let Some(loss) = target.loss(time_column) {
                return Err(Error::invalid(format!(
                    "{} is incremental, so it gives only new rows, and {} would lose earlier ones: {loss}. \
                     Use a mode that adds or upserts rows.",
                    self.graph.id(source),
                    target.name()
                )));
            }
        }
        Ok(())
    }

    /// Gives a batch to each incremental source that is to run. Returns those whose batch may end before their rows do.
    pub(super) fn open_batches(&self, request: &Request, found: &mut Assessment) -> Result<Vec<usize>> {
        // A source that is refused for now, as when its password is not set, keeps its mark.
        let is_refused = |node: usize| matches!(self.nodes[node].logic, Logic::Refused(_));
        let is_own = |node: usize| {
            (self.incremental(node).is_some() || is_refused(node)) && found.needs[node] != Need::Production
        };
        found.own.state.increments.retain(|id, _| self.graph.find(id).is_ok_and(is_own));
        let (mut behind, replaces) = (Vec::new(), request.selection.is_full);
        for group in self.groups() {
            let mut starting = Vec::new();
            for &node in &group {
                let (id, origin) = (self.graph.id(node), self.origin(node, &group));
                if matches!(found.needs[node], Need::Unselected | Need::Production) {
                    continue;
                }
                let increment = found.own.state.increments.entry(id.to_owned()).or_default();
                let is_held = increment.open.as_ref().is_some_and(|batch| batch.is_binding);
                let runs = matches!(found.needs[node], Need::Run(_));
                if runs && (replaces || !is_held && increment.mark.is_none()) {
                    *increment = Increment { origin, ..Increment::default() };
                } else if increment.mark.is_none() && increment.open.iter().all(|batch| batch.result.is_none()) {
                    increment.origin = origin;
                } else if increment.origin != origin {
                    let message = format!(
                        "Its mark is of {}, and it now reads {origin}. Run it with --full or, if the rows are the \
                         same, correct its `origin` in run_state.json.",
                        increment.origin
                    );
                    return Err(Error::invalid(message).at(&self.nodes[node].file));
                }
                match is_held && !replaces {
                    true => behind.push(node),
                    false => starting.extend(runs.then_some(node)),
                }
            }
            let asks_targets = !replaces && !request.skips_targets && !starting.is_empty();
            let ahead = if asks_targets { self.targets_ahead(&starting, found)? } else { Vec::new() };
            for node in starting {
                let increment = found.own.state.increments.entry(self.graph.id(node).to_owned()).or_default();
                let until = ahead.iter().filter_map(|(_, marks)| marks.get(&increment.origin)).min().cloned();
                behind.extend(until.as_ref().map(|_| node));
                increment.open = Some(Batch {
                    id: uuid::Uuid::new_v4().simple().to_string(),
                    range: Range {
                        until: until.map(|until| latest(&increment.mark, until)),
                        after: increment.mark.clone(),
                    },
                    result: None,
                    replaces,
                    is_binding: replaces || !request.skips_targets,
                    delivered: ahead.iter().map(|(key, _)| key.clone()).collect(),
                });
            }
        }
        Ok(behind)
    }

    fn outlets(&self, sources: &[usize], found: &Assessment) -> Vec<Outlet> {
        let below = self.graph.downstream(self.only(sources));
        let targets = |node: usize| {
            self.nodes[node].targets.iter().flatten().map(move |target| Outlet { node, target: found.placed(target) })
        };
        (0..below.len()).filter(|node| below[*node]).flat_map(targets).collect()
    }

    /// The targets whose marks are past the state's, by their delivery keys. If all are, the state catches up first.
    fn targets_ahead(&self, sources: &[usize], found: &mut Assessment) -> Result<Vec<(String, Marks)>> {
        let outlets = self.outlets(sources, found);
        if outlets.is_empty() {
            return Ok(Vec::new());
        }
        let asked = outlets.iter().map(|Outlet { node, target }| (target.clone(), self.receipt_key(*node))).collect();
        let answers: Vec<Result<Option<String>>> = ask(self.backend, "read marks", &Task::Receipts(asked))?;
        let is_starting = |id: &str| sources.iter().any(|source| self.graph.id(*source) == id);
        let increments = found.own.state.increments.iter_mut().filter(|(id, _)| is_starting(id));
        let mut increments: Vec<&mut Increment> = increments.map(|(_, increment)| increment).collect();
        let mut ahead = Vec::new();
        for (Outlet { node, target }, answer) in outlets.iter().zip(answers) {
            let text = match answer {
                // Nothing else tells whether it has these rows. Otherwise it fails when its turn comes.
                Err(error) if increments.iter().any(|increment| increment.mark.is_none()) => {
                    return Err(error.at(format!("the target {}", target.name())).at(&self.nodes[*node].file));
                }
                answer => answer.ok().flatten(),
            };
            let marks: Option<Marks> = text.map(|text| serde_json::from_str(&text)).transpose().map_err(|error| {
                Error::failed(format!("The marks in {} cannot be read: {error}. Run with --full.", target.name()))
            })?;
            let marks = marks.unwrap_or_default();
            let is_behind =
                |own: &&mut Increment| marks.get(&own.origin).is_some_and(|mark| Some(mark) < own.mark.as_ref());
            if increments.iter().any(is_behind) {
                let message = format!(
                    "{} lacks rows that earlier runs read, as after a rollback or while it was not enabled. \
                     Run with --full.",
                    target.name()
                );
                return Err(Error::invalid(message).at(&self.nodes[*node].file));
            }
            ahead.push((self.delivery_key(*node, target)?, marks));
        }
        let is_ahead = |marks: &Marks, increments: &[&mut Increment]| {
            increments.iter().any(|increment| marks.get(&increment.origin) > increment.mark.as_ref())
        };
        if ahead.iter().all(|(_, marks)| is_ahead(marks, &increments)) {
            for increment in &mut increments {
                let least = ahead.iter().filter_map(|(_, marks)| marks.get(&increment.origin)).min().cloned();
                increment.mark = increment.mark.take().max(least);
            }
        }
        ahead.retain(|(_, marks)| is_ahead(marks, &increments));
        Ok(ahead)
    }

    /// The incremental sources above `node` that are read in the run's own area.
    fn feeding(&self, node: usize, found: &Assessment) -> Vec<usize> {
        let above = self.graph.upstream(self.only(&[node]));
        let feeds = |source: &usize| {
            let id = self.graph.id(*source);
            // Of a source that is refused for now, only the state tells.
            let is_incremental = self.incremental(*source).is_some() || found.own.state.increments.contains_key(id);
            above[*source] && is_incremental && std::ptr::eq(found.home(*source, id), &found.own)
        };
        (0..above.len()).filter(feeds).collect()
    }

    pub(super) fn due(&self, node: usize, target: &Target, found: &Assessment) -> Result<Due> {
        let (sources, key) = (self.feeding(node, found), self.delivery_key(node, target)?);
        let owed = |source: &usize| {
            let increment = found.own.state.increments.get(self.graph.id(*source))?;
            let batch = increment.open.as_ref().filter(|batch| !batch.delivered.contains(&key))?;
            Some((*source, &increment.origin, batch))
        };
        let batches: Vec<_> = sources.iter().filter_map(owed).collect();
        let Some((_, _, first)) = batches.first() else {
            return Ok(if sources.is_empty() { Due::Result } else { Due::Nothing });
        };
        let is_in_step = |(source, _, batch): &(usize, &String, &Batch)| {
            let is_read = batch.result == found.result(*source, self.graph.id(*source));
            is_read && batch.is_binding && batch.replaces == first.replaces
        };
        if batches.len() < sources.len() || !batches.iter().all(is_in_step) || !self.is_fresh(node, &sources, found) {
            let names: Vec<&str> = sources.iter().map(|source| self.graph.id(*source)).collect();
            return Err(Error::invalid(format!(
                "The result is not made of just the new rows of {}. Run all that it depends on together, with --full \
                 if any was read with it.",
                names.join(" and ")
            )));
        }
        let end = |(_, origin, batch): &(usize, &String, &Batch)| Some(((*origin).clone(), batch.range.until.clone()?));
        let text =
            serde_json::to_string(&batches.iter().filter_map(end).collect::<Marks>()).map_err(Error::internal)?;
        let ids: Vec<&String> = batches.iter().map(|(_, _, batch)| &batch.id).collect();
        let receipt = Receipt { key: self.receipt_key(node), text };
        Ok(Due::Batch { token: digest(&(ids, key))?, replaces: first.replaces, receipt })
    }

    pub(super) fn stored_batches(&self, node: usize, found: &Assessment) -> Vec<StoredBatch> {
        let stored = |source: usize| {
            let result = found.own.result_path(self.graph.id(source)).display().to_string();
            Some(StoredBatch { result, time_column: self.incremental(source)?.time_column()?.to_owned() })
        };
        self.feeding(node, found).into_iter().filter_map(stored).collect()
    }

    /// Whether each node between `sources` and `node` has run since its inputs did.
    fn is_fresh(&self, node: usize, sources: &[usize], found: &Assessment) -> bool {
        let (above, below) = (self.graph.upstream(self.only(&[node])), self.graph.downstream(self.only(sources)));
        (0..above.len()).filter(|between| above[*between] && below[*between]).all(|between| {
            let Some(entry) = found.own.stored(self.graph.id(between)) else { return false };
            let mut inputs = self.graph.inputs(between).iter().zip(&entry.inputs);
            inputs.all(|(input, used)| !below[*input] || *used == found.result(*input, self.graph.id(*input)))
        })
    }

    pub(super) fn record_delivery(&self, node: usize, target: &Target, found: &mut Assessment) -> Result<()> {
        let key = self.delivery_key(node, target)?;
        for source in self.feeding(node, found) {
            found
                .own
                .batch(self.graph.id(source))
                .into_iter()
                .for_each(|batch| _ = batch.delivered.insert(key.clone()));
        }
        Ok(())
    }

    /// Moves on the marks of each group whose rows have gone everywhere.
    pub(super) fn close_batches(&self, found: &mut Assessment) -> Result<()> {
        for group in self.groups() {
            let mut waits = None;
            for &source in &group {
                let Some(batch) = found.own.batch(self.graph.id(source)).cloned() else { continue };
                let below = self.graph.downstream(self.only(&[source]));
                let is_unfinished = |node: &usize| {
                    let own = &self.nodes[*node];
                    let lacks_targets = own.targets.is_err() && !matches!(own.logic, Logic::Refused(_));
                    below[*node] && (matches!(found.needs[*node], Need::Run(_)) || lacks_targets)
                };
                let mut lacking = (0..below.len()).find(is_unfinished).or(batch.result.is_none().then_some(source));
                for Outlet { node, target } in self.outlets(&[source], found) {
                    let has_it = batch.delivered.contains(&self.delivery_key(node, &target)?);
                    lacking = lacking.or((!has_it).then_some(node));
                }
                waits = waits.or(lacking.map(|node| (source, node, batch.is_binding && batch.result.is_some())));
            }
            if let Some((source, node, is_held)) = waits {
                let (source, node) = (self.graph.id(source), self.graph.id(node));
                if is_held {
                    self.backend.say(&format!("{source} reads no further until {node} and its targets have its rows."));
                }
                continue;
            }
            for source in group {
                let Some(increment) = found.own.state.increments.get_mut(self.graph.id(source)) else { continue };
                increment.mark = increment.open.take().and_then(|batch| batch.range.until).or(increment.mark.take());
            }
        }
        Ok(())
    }

    /// The groups of those of `sources` whose batches have closed with rows left to read.
    pub(super) fn with_more_rows(&self, sources: &[usize], found: &Assessment) -> Result<Vec<usize>> {
        let mut again = Vec::new();
        for &node in sources {
            let id = self.graph.id(node);
            let increment = found.own.state.increments.get(id).filter(|increment| increment.open.is_none());
            let Some((source, increment)) = self.incremental(node).zip(increment) else { continue };
            let range = Range { after: increment.mark.clone(), until: None };
            if ask(self.backend, &format!("look at {id}"), &Task::HasRows(Box::new(source.clone()), range))? {
                again.extend(self.group_of(node));
            }
        }
        Ok(again)
    }
}

pub fn latest(known: &Option<Mark>, mark: Mark) -> Mark {
    known.clone().filter(|known| *known > mark).unwrap_or(mark)
}
