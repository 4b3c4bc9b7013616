//! Which nodes a run takes, and what each of them needs.

use std::collections::BTreeSet;

use headrace_plan::{Error, Result};
use serde::Serialize;

use super::Project;
use super::compute::{Columns, Computation, Computed};
use super::node::Logic;
use super::source::Source;
use super::state::{Area, Entry};
use super::target::Target;
use crate::Task;
use crate::document::digest;
use crate::runner::ask;

const OTHER_SETTINGS: &str = "a setting such as the time zone changed";

#[derive(Debug, Clone, Default, Serialize)]
pub struct Selection {
    pub is_full: bool,
    /// These run, and all downstream.
    pub nodes: Vec<String>,
    /// These are taken, and all upstream.
    pub tags: Vec<String>,
    pub excluded_tags: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Request {
    pub selection: Selection,
    pub environment: Option<String>,
    pub skips_targets: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Need {
    /// With the reason.
    Run(&'static str),
    /// Its result is current, but a target lacks it.
    Targets,
    Nothing,
    /// In an environment: production's result serves.
    Production,
    Unselected,
    /// This input is left out, and has no result.
    Blocked(usize),
}

/// What is assumed of the sources whose data has no version.
#[derive(Clone, Copy, PartialEq)]
pub enum Databases {
    Changed,
    Unchanged,
}

pub struct Assessment {
    /// Where the run writes.
    pub own: Area,
    /// Set if `own` is an environment.
    pub production: Option<Area>,
    pub needs: Vec<Need>,
    pub fingerprints: Vec<String>,
    /// Stands for those of the run's settings that can change a result.
    pub settings: String,
    /// The results whose SQL itself names files or tables that have changed since.
    outdated: BTreeSet<Option<String>>,
    /// Those that the run may write, each with the key under which the state knows it.
    pub targets: Vec<Vec<(String, Target)>>,
}

impl Assessment {
    /// The area that has, or will have, the result of `node`.
    pub fn home(&self, node: usize, id: &str) -> &Area {
        let is_own = match self.needs[node] {
            Need::Production => false,
            Need::Unselected | Need::Blocked(_) => self.own.stored(id).is_some(),
            _ => true,
        };
        self.production.as_ref().filter(|_| !is_own).unwrap_or(&self.own)
    }

    /// Where the run would write `target`.
    pub fn placed(&self, target: &Target) -> Target {
        if self.production.is_some() { target.within(&self.own.folder) } else { target.clone() }
    }

    /// The result of `node`, as an input.
    pub fn stored(&self, node: usize, id: &str) -> Computed {
        let path = self.home(node, id).result_path(id).display().to_string();
        Computed { id: id.to_owned(), computation: Computation::Stored(path) }
    }

    pub fn result(&self, node: usize, id: &str) -> Option<String> {
        self.home(node, id).stored(id)?.result.clone()
    }
}

impl Project<'_> {
    pub(super) fn assess(
        &self,
        request: &Request,
        own: Area,
        production: Option<Area>,
        databases: Databases,
    ) -> Result<Assessment> {
        let count = self.nodes.len();
        let mut found = Assessment {
            own,
            production,
            needs: vec![Need::Unselected; count],
            fingerprints: vec![String::new(); count],
            settings: String::new(),
            outdated: BTreeSet::new(),
            targets: vec![Vec::new(); count],
        };
        let (selected, forced) = self.select(&request.selection, &found)?;
        let stamps = self.stamps(&selected, &mut found)?;
        let command = digest(&request.selection)?;
        for &number in self.graph.order() {
            let (node, inputs) = (&self.nodes[number], self.graph.inputs(number));
            let is_absent = |input: &&usize| {
                matches!(found.needs[**input], Need::Unselected | Need::Blocked(_))
                    && found.result(**input, self.graph.id(**input)).is_none()
            };
            let absent = inputs.iter().find(is_absent).copied();
            if !selected[number] || absent.is_some() {
                found.needs[number] = absent.filter(|_| selected[number]).map_or(Need::Unselected, Need::Blocked);
                let kept = found.home(number, &node.id).stored(&node.id).map(|entry| entry.fingerprint.clone());
                found.fingerprints[number] = kept.unwrap_or_default();
                continue;
            }
            if let Logic::Refused(error) = &node.logic {
                return Err(error.clone().at(&node.file));
            }
            if !request.skips_targets {
                for target in node.targets.as_ref().map_err(|error| error.clone().at(&node.file))? {
                    self.check_keeps_rows(number, target).map_err(|error| error.at(&node.file))?;
                    let target = found.placed(target);
                    let key = target.key(found.own.stored(&node.id).map(|entry| &entry.written))?;
                    found.targets[number].push((key, target));
                }
            }
            let of_inputs: Vec<&String> = inputs.iter().map(|input| &found.fingerprints[*input]).collect();
            let mut fingerprint = digest(&(node.definition()?, &stamps[number], of_inputs))?;
            let is_resumed = found
                .own
                .state
                .unfinished
                .as_ref()
                .is_some_and(|run| run.command == command && run.stored.contains(&node.id));
            let reason = |area: &Area| match &stamps[number] {
                Some(None) => Some("its data cannot be listed"),
                _ if forced[number] && !is_resumed => Some("it is asked for"),
                _ => self.staleness(number, &fingerprint, area, &found),
            };
            let destinations = node.destinations()?;
            let serves = |area: &Area| {
                reason(area).is_none() && area.stored(&node.id).is_some_and(|entry| entry.destinations == destinations)
            };
            let lacks = |entry: &Entry| found.targets[number].iter().any(|(key, _)| !entry.written.contains(key));
            // The sources of a group are read in step.
            let is_live = node.source().is_some_and(Source::is_live) || self.group_of(number).len() > 1;
            let batch = found.own.state.increments.get(&node.id).and_then(|increment| increment.open.as_ref());
            let held = batch.filter(|batch| batch.is_binding && (is_resumed || !request.selection.is_full));
            let definition = node.definition()?;
            let holder = found.own.stored(&node.id).filter(|entry| {
                held.is_some_and(|batch| batch.result == entry.result) && entry.definition == definition
            });
            let own_reason = match reason(&found.own) {
                _ if holder.is_some() => None,
                None if batch.is_some() => Some("a target lacks its new rows"),
                None if is_live && !is_resumed && databases == Databases::Changed => Some("it reads a database"),
                reason => reason,
            };
            let need = match own_reason {
                _ if found.production.as_ref().is_some_and(serves) => Need::Production,
                Some(reason) => Need::Run(reason),
                None if found.own.stored(&node.id).is_some_and(lacks) => Need::Targets,
                None => Need::Nothing,
            };
            let reads_anew = is_live || node.source().is_some_and(|source| source.time_column().is_some());
            if need == Need::Run(OTHER_SETTINGS) && !reads_anew && databases == Databases::Changed {
                self.check_appends_nothing(number).map_err(|error| error.at(&node.file))?;
            }
            if let Some(entry) = holder.filter(|_| need != Need::Production) {
                fingerprint.clone_from(&entry.fingerprint);
            }
            found.needs[number] = need;
            found.fingerprints[number] = fingerprint;
        }
        Ok(found)
    }

    /// The time zone is the machine's by default, and a move to another machine must not repeat rows unasked.
    fn check_appends_nothing(&self, number: usize) -> Result<()> {
        let below = self.graph.downstream((0..self.nodes.len()).map(|node| node == number).collect());
        let nodes = (0..below.len()).filter(|node| below[*node]);
        let mut targets = nodes.flat_map(|node| self.nodes[node].targets.iter().flatten());
        let Some(target) = targets.find(|target| target.appends()) else { return Ok(()) };
        Err(Error::invalid(format!(
            "Its result was made under another time zone or other settings for reading files, and a new one would \
             append its rows to {} again. Give the earlier settings, as with --conf spark.sql.session.timeZone=ZONE, \
             or run it with --full.",
            target.name()
        )))
    }

    /// Why the result that `area` has of a node does not serve.
    fn staleness(&self, number: usize, fingerprint: &str, area: &Area, found: &Assessment) -> Option<&'static str> {
        let (node, inputs) = (&self.nodes[number], self.graph.inputs(number));
        let Some(entry) = area.state.nodes.get(&node.id) else { return Some("it has not run yet") };
        let results: Vec<Option<String>> =
            inputs.iter().map(|input| found.result(*input, self.graph.id(*input))).collect();
        let reasons = [
            (entry.result.is_none(), "its last run did not succeed"),
            (node.definition().as_ref() != Ok(&entry.definition), "its definition changed"),
            (inputs.iter().any(|input| matches!(found.needs[*input], Need::Run(_))), "an input runs"),
            (entry.inputs != results, "an input has run since"),
            (entry.fingerprint != fingerprint || found.outdated.contains(&entry.result), "its data changed"),
            (area.stored(&node.id).is_none(), "its result is missing"),
            (entry.settings.as_ref().is_some_and(|settings| *settings != found.settings), OTHER_SETTINGS),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }

    /// Which nodes are taken, and which of them run whatever their state.
    fn select(&self, selection: &Selection, found: &Assessment) -> Result<(Vec<bool>, Vec<bool>)> {
        let mut named = vec![false; self.nodes.len()];
        for id in &selection.nodes {
            let by_name: Vec<usize> = (0..named.len())
                .filter(|node| self.graph.id(*node).split_once('.').is_some_and(|(_, name)| name == id.as_str()))
                .collect();
            named[if let [only] = by_name[..] { only } else { self.graph.find(id)? }] = true;
        }
        let known = || self.nodes.iter().flat_map(|node| &node.tags);
        if let Some(tag) = selection.tags.iter().find(|tag| !known().any(|known| known == *tag)) {
            return Err(Error::invalid(format!("No node has the tag `{tag}`.")).suggesting(tag, known()));
        }
        let tagged = |tags: &[String]| {
            self.nodes.iter().map(|node| node.tags.iter().any(|tag| tags.contains(tag))).collect::<Vec<_>>()
        };
        let (named, by_tag, excluded) = (
            self.graph.downstream(named),
            self.graph.upstream(tagged(&selection.tags)),
            tagged(&selection.excluded_tags),
        );
        let takes_all = selection.nodes.is_empty() && selection.tags.is_empty();
        let mut selected: Vec<bool> =
            (0..named.len()).map(|node| (takes_all || named[node] || by_tag[node]) && !excluded[node]).collect();
        let forced = (0..named.len()).map(|node| selected[node] && (selection.is_full || named[node])).collect();
        // An input that has never run must run now.
        for &node in self.graph.order().iter().rev() {
            for &input in self.graph.inputs(node) {
                selected[input] |=
                    selected[node] && !excluded[input] && found.result(input, self.graph.id(input)).is_none();
            }
        }
        Ok((selected, forced))
    }

    /// For each selected source, what stands for its data, if that can be found. Also gives `found` its `settings`
    /// and what is `outdated`.
    fn stamps(&self, selected: &[bool], found: &mut Assessment) -> Result<Vec<Option<Option<String>>>> {
        let source = |(number, node): (usize, &super::Node)| {
            node.source().filter(|_| selected[number]).map(|source| (number, source.clone()))
        };
        let (numbers, mut sources): (Vec<usize>, Vec<Source>) =
            self.nodes.iter().enumerate().filter_map(source).unzip();
        let mut earlier = Vec::new();
        for area in std::iter::once(&found.own).chain(&found.production) {
            let nodes = (0..selected.len()).filter(|node| selected[*node]);
            for entry in nodes.filter_map(|node| area.stored(self.graph.id(node))) {
                for (source, stamp) in &entry.reads {
                    sources.push(source.clone());
                    earlier.push((entry.result.clone(), stamp.clone()));
                }
            }
        }
        let (settings, mut current): (String, Vec<Option<String>>) =
            ask(self.backend, "list sources", &Task::Stamp(sources))?;
        found.settings = settings;
        for ((result, was), now) in earlier.into_iter().zip(current.split_off(numbers.len())) {
            if was != now {
                found.outdated.insert(result);
            }
        }
        let mut stamps = vec![None; self.nodes.len()];
        numbers.into_iter().zip(current).for_each(|(number, stamp)| stamps[number] = Some(stamp));
        Ok(stamps)
    }

    /// Plans the nodes that would run, and gives their columns. A Python node has none until it has run, so
    /// nothing after it is planned.
    pub(super) fn check(&self, found: &Assessment) -> Result<Vec<Option<Columns>>> {
        let (mut numbers, mut nodes) = (Vec::new(), Vec::new());
        for &number in self.graph.order() {
            let node = &self.nodes[number];
            nodes.push(match (&found.needs[number], &node.logic) {
                (Need::Run(_), Logic::Engine(computation)) => {
                    Computed { id: node.id.clone(), computation: computation.clone() }
                }
                (Need::Run(_), _) => continue,
                _ if found.result(number, &node.id).is_none() => continue,
                _ => found.stored(number, &node.id),
            });
            numbers.push(number);
        }
        let verdicts: Vec<Option<Result<Columns>>> = ask(self.backend, "check nodes", &Task::Check(nodes))?;
        let (mut columns, mut faults) = (vec![None; self.nodes.len()], Vec::new());
        for (number, verdict) in numbers.into_iter().zip(verdicts) {
            match verdict.transpose() {
                Ok(own) => columns[number] = own,
                Err(error) => faults.push(error.at(&self.nodes[number].file)),
            }
        }
        let last = faults.pop();
        faults.iter().for_each(|fault| self.backend.say(&format!("Error: {fault}")));
        last.map_or(Ok(columns), Err)
    }
}
