//! `apply` and `dry-run`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use chrono::SecondsFormat;
use headrace_plan::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use super::assess::{Assessment, Databases, Need, Request};
use super::compute::{Computation, Computed, Stored};
use super::increments::{Due, latest};
use super::node::Logic;
use super::state::{self, Area, Entry, SCRATCH, Status, Unfinished};
use super::target::{Publication, Target};
use super::{Project, environments};
use crate::document::{digest, file_error};
use crate::runner::{Ended, Outcome, Run, ask, counted};
use crate::{Policy, Task};

const JOURNALS: &str = "journals";

impl Project<'_> {
    fn assess_request(&self, request: &Request) -> Result<Assessment> {
        let production = Area::production(&self.root)?;
        match &request.environment {
            Some(name) => self.assess(
                request,
                Area::open(environments::existing(&self.root, name)?)?,
                Some(production),
                Databases::Changed,
            ),
            None => self.assess(request, production, None, Databases::Changed),
        }
    }

    /// A line for each node, in order, once all that would run have been planned.
    pub fn dry_run(&self, request: &Request) -> Result<String> {
        let found = self.assess_request(request)?;
        self.check(&found)?;
        let width = self.nodes.iter().map(|node| node.id.chars().count()).max().unwrap_or(0);
        let line = |&node: &usize| {
            let verdict = match &found.needs[node] {
                Need::Run(reason) => format!("to run: {reason}"),
                Need::Targets => "to run: a target lacks its result".to_owned(),
                Need::Nothing => "cached".to_owned(),
                Need::Production => "cached in production".to_owned(),
                Need::Unselected => "not selected".to_owned(),
                Need::Blocked(input) => format!("left out, since {} has no result", self.graph.id(*input)),
            };
            format!("{:width$}  {verdict}\n", self.graph.id(node))
        };
        Ok(self.graph.order().iter().map(line).collect())
    }

    /// Runs what is out of date.
    pub fn apply(&self, request: &Request, policy: Policy) -> Result<()> {
        let _lock = state::lock(&self.root)?;
        while self.round(request, policy)? {
            self.backend.say("The incremental sources have more rows.");
        }
        Ok(())
    }

    /// Returns whether it only finished an earlier batch of an incremental source, which has more rows.
    fn round(&self, request: &Request, policy: Policy) -> Result<bool> {
        let mut found = self.assess_request(request)?;
        let chosen: Vec<usize> = self
            .graph
            .order()
            .iter()
            .copied()
            .filter(|node| matches!(found.needs[*node], Need::Run(_) | Need::Targets))
            .collect();
        let cached = found.needs.iter().filter(|need| matches!(need, Need::Nothing | Need::Production)).count();
        let behind = self.open_batches(request, &mut found)?;
        self.begin(request, &mut found)?;

        let found = Mutex::new(found);
        let run = Run { graph: &self.graph, policy, backend: self.backend };
        let outcome = run.nodes(
            &chosen,
            |node| self.run_node(node, &found),
            |node, ended| self.record(node, ended, &mut found.lock().own),
        );
        let mut found = found.into_inner();
        let mut again = Vec::new();
        if !outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Cancelled) {
            self.close_batches(&mut found)?;
            if outcome.is_ok() {
                again = self.with_more_rows(&behind, &found)?;
            }
            // The next round goes on with the same run.
            let state = &mut found.own.state;
            state.unfinished.take_if(|_| again.is_empty());
            if let Some(run) = &mut state.unfinished {
                run.stored.retain(|id| again.iter().all(|source| self.graph.id(*source) != id));
            }
            found.own.save()?;
        }
        state::remove(&found.own.folder.join(SCRATCH))?;
        outcome?;
        self.backend.say(&format!("Done: {} ran, {cached} cached.", counted(chosen.len() as u64, "node")));
        Ok(!again.is_empty())
    }

    /// Records all that is known before any node runs.
    fn begin(&self, request: &Request, found: &mut Assessment) -> Result<()> {
        let Assessment { own, needs, .. } = found;
        own.state.nodes.retain(|id, _| self.nodes.iter().any(|node| node.id == *id));
        for (node, need) in self.nodes.iter().zip(needs.iter()) {
            match need {
                Need::Nothing => {
                    let entry = own.entry(&node.id);
                    (entry.status, entry.labels, entry.destinations) =
                        (Status::Cached, node.labels.clone(), node.destinations()?);
                }
                Need::Production => {
                    own.state.nodes.remove(&node.id);
                    state::remove(&own.result_path(&node.id))?;
                }
                Need::Blocked(input) => {
                    own.entry(&node.id).status = Status::Skipped;
                    self.backend.say(&format!(
                        "{} is skipped, since {} is left out and has no result.",
                        node.id,
                        self.graph.id(*input)
                    ));
                }
                Need::Run(_) | Need::Targets | Need::Unselected => {}
            }
        }
        let command = digest(&request.selection)?;
        let resumed = own.state.unfinished.take().filter(|run| run.command == command);
        own.state.unfinished = Some(resumed.unwrap_or(Unfinished { command, stored: BTreeSet::new() }));
        own.save()
    }

    /// Takes the steps that the node still needs, so a retry repeats none that succeeded.
    fn run_node(&self, number: usize, found: &Mutex<Assessment>) -> Result<String> {
        let node = &self.nodes[number];
        let must_run = matches!(found.lock().needs[number], Need::Run(_));
        if must_run {
            self.store(number, found).map_err(|error| error.at(&node.file))?;
        }
        let (targets, entry, journals) = {
            let mut found = found.lock();
            let entry = found.own.entry(&node.id).clone();
            (found.targets[number].clone(), entry, self.journals(number, &found.own))
        };
        let (mut written, mut faults) = (Vec::new(), Vec::new());
        for (key, target) in targets.into_iter().filter(|(key, _)| !entry.written.contains(key)) {
            let name = target.name().to_owned();
            match self.publish(number, &target, digest(&(&entry.result, &key))?, found) {
                Ok(was_due) => {
                    let mut found = found.lock();
                    found.own.entry(&node.id).written.extend([key, target.address()?]);
                    self.record_delivery(number, &target, &mut found)?;
                    found.own.save()?;
                    written.extend(was_due.then_some(name));
                }
                Err(error) if self.backend.is_interrupted() => return Err(error),
                Err(error) => faults.push(error.at(format!("the target {name}")).at(&node.file)),
            }
        }
        let last = faults.pop();
        faults.iter().for_each(|fault| self.backend.say(&format!("{}: {fault}", node.id)));
        last.map_or(Ok(()), Err)?;
        let rows = counted(entry.row_count.unwrap_or(0), "row");
        if written.is_empty() {
            return Ok(rows);
        }
        state::remove(&journals).map(|()| format!("{rows}, written to {}", written.join(" and ")))
    }

    /// Returns false if `target` has these rows from another result. `token` stands for the result and the target.
    fn publish(&self, node: usize, target: &Target, token: String, found: &Mutex<Assessment>) -> Result<bool> {
        let id = self.graph.id(node);
        let publication = {
            let found = found.lock();
            let (token, target, receipt) = match self.due(node, target, &found)? {
                Due::Nothing => return Ok(false),
                Due::Result => (token, target.clone(), None),
                Due::Batch { token, replaces, receipt } => {
                    (token, if replaces { target.replacing() } else { target.clone() }, Some(receipt))
                }
            };
            let journal = self.journals(node, &found.own).join(&token).display().to_string();
            let result = found.own.result_path(id).display().to_string();
            Publication { result, target, journal, receipt, batches: self.stored_batches(node, &found) }
        };
        let name = format!("{id} to {}", target.name());
        ask::<()>(self.backend, &name, &Task::Publish(Box::new(publication))).map(|()| true)
    }

    fn journals(&self, node: usize, area: &Area) -> PathBuf {
        area.folder.join(JOURNALS).join(self.graph.id(node))
    }

    fn store(&self, number: usize, found: &Mutex<Assessment>) -> Result<()> {
        let node = &self.nodes[number];
        let (inputs, results, folder, scratch) = {
            let mut found = found.lock();
            // From here on the old result may be gone.
            let entry = found.own.entry(&node.id);
            (entry.status, entry.result) = (Status::Failed, None);
            found.own.save()?;
            let own = self.graph.inputs(number).iter().map(|input| (*input, self.graph.id(*input)));
            let (inputs, results): (Vec<_>, Vec<_>) =
                own.map(|(input, id)| (found.stored(input, id), found.result(input, id))).unzip();
            (inputs, results, found.own.result_path(&node.id).display().to_string(), found.own.folder.join(SCRATCH))
        };
        let (computation, inputs) = match &node.logic {
            Logic::Engine(computation) => (computation.clone(), inputs),
            Logic::Python(function) => {
                std::fs::create_dir_all(&scratch).map_err(|error| file_error(&scratch, error))?;
                let file = scratch.join(format!("{}.parquet", uuid::Uuid::new_v4()));
                self.python.run(node, function, &inputs, &file, self.backend)?;
                (Computation::Stored(file.display().to_string()), Vec::new())
            }
            Logic::Refused(error) => return Err(Error::clone(error)),
        };
        let range = found.lock().own.batch(&node.id).map(|batch| batch.range.clone());
        let is_partial = range.as_ref().is_some_and(|range| range.until.is_some());
        let task = Task::Store { node: Box::new(Computed { id: node.id.clone(), computation }), inputs, folder, range };
        let Stored { rows, columns, notes, mark, reads } = ask(self.backend, &node.id, &task)?;
        notes.iter().for_each(|note| self.backend.say(&format!("{}: {note}", node.id)));

        let mut found = found.lock();
        let entry = Entry {
            row_count: Some(rows),
            // It does not stand for all that the source has now.
            fingerprint: if is_partial { String::new() } else { found.fingerprints[number].clone() },
            result: Some(uuid::Uuid::new_v4().simple().to_string()),
            inputs: results,
            reads,
            settings: Some(found.settings.clone()),
            definition: node.definition()?,
            contract: node.contract.clone(),
            columns,
            ..Entry::default()
        };
        if let Some((batch, mark)) = found.own.batch(&node.id).zip(mark) {
            batch.range.until.get_or_insert(latest(&batch.range.after, mark));
            batch.result.clone_from(&entry.result);
        }
        *found.own.entry(&node.id) = entry;
        found.needs[number] = Need::Targets;
        if let Some(run) = &mut found.own.state.unfinished {
            run.stored.insert(node.id.clone());
        }
        found.own.save()
    }

    fn record(&self, number: usize, ended: &Ended, own: &mut Area) -> Result<()> {
        let node = &self.nodes[number];
        let entry = own.entry(&node.id);
        entry.status = match ended.outcome {
            Outcome::Done(_) => Status::Success,
            Outcome::Failed(_) => Status::Failed,
            Outcome::Skipped(_) => Status::Skipped,
        };
        if entry.status != Status::Skipped {
            entry.last_run = Some(ended.started.to_rfc3339_opts(SecondsFormat::Micros, true));
            entry.duration_ms = Some(ended.took.as_millis() as u64);
        }
        if entry.status == Status::Success {
            (entry.labels, entry.destinations) = (node.labels.clone(), node.destinations()?);
        }
        own.save()
    }
}
