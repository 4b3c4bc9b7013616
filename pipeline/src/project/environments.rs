//! `plan`, and the environments in `target/environments`, where changes run beside production.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use chrono::{SecondsFormat, Utc};
use headrace_plan::secrets::is_secret_name;
use headrace_plan::{Error, Result};
use serde::{Deserialize, Serialize};

use super::assess::{Databases, Need, Request};
use super::state::{self, Area, Status};
use super::{Arguments, Project};
use crate::document::file_error;
use crate::runner::counted;

const PLAN_FILE: &str = "plan.json";
const REMOVED: &str = "removed";
const METADATA: &str = "metadata";

#[derive(Serialize, Deserialize)]
pub struct Plan {
    created: String,
    /// Stands for the project's files when it was made.
    files: String,
    pub arguments: Arguments,
    /// By node.
    changes: BTreeMap<String, String>,
    /// Of the nodes whose labels alone changed.
    labels: BTreeMap<String, String>,
    /// The last `apply` of this plan left nothing to run.
    is_applied: bool,
}

fn all(root: &Path) -> PathBuf {
    root.join("target/environments")
}

fn folder(root: &Path, name: &str) -> Result<PathBuf> {
    let is_plain =
        name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-') && (1..=64).contains(&name.len());
    if !is_plain {
        return Err(Error::invalid(format!(
            "`{name}` cannot name an environment. Use up to 64 letters, digits, `_` and `-`."
        )));
    }
    Ok(all(root).join(name))
}

fn names(root: &Path) -> Vec<String> {
    let entries = fs::read_dir(all(root)).into_iter().flatten().flatten().filter(|entry| entry.path().is_dir());
    itertools::sorted(entries.map(|entry| entry.file_name().to_string_lossy().into_owned())).collect()
}

fn unplanned(root: &Path, name: &str) -> Error {
    Error::invalid(format!("The environment `{name}` has no plan. Run `headrace plan {name}` first."))
        .suggesting(name, names(root).iter().filter(|other| *other != name))
}

pub(super) fn existing(root: &Path, name: &str) -> Result<PathBuf> {
    Some(folder(root, name)?).filter(|folder| folder.is_dir()).ok_or_else(|| unplanned(root, name))
}

impl Plan {
    pub fn of(root: &Path, name: &str) -> Result<Self> {
        state::load(&folder(root, name)?.join(PLAN_FILE))?.ok_or_else(|| unplanned(root, name))
    }

    fn save(&self, root: &Path, name: &str) -> Result<()> {
        state::save(&folder(root, name)?.join(PLAN_FILE), self)
    }
}

impl Project<'_> {
    /// A line for each node that differs from production's. With an environment, that is saved as its plan.
    pub fn plan(&self, request: &Request) -> Result<String> {
        request.environment.as_ref().map(|name| folder(&self.root, name)).transpose()?;
        let found = self.assess(request, Area::production(&self.root)?, None, Databases::Unchanged)?;
        let columns = self.check(&found)?;
        let (mut changes, mut labels) = (Vec::new(), BTreeMap::new());
        for &number in
            self.graph.order().iter().filter(|node| !matches!(found.needs[**node], Need::Unselected | Need::Blocked(_)))
        {
            let node = &self.nodes[number];
            let Some(old) = found.own.state.nodes.get(&node.id).filter(|entry| !entry.definition.is_empty()) else {
                changes.push((node.id.clone(), "new", String::new()));
                continue;
            };
            let lost = columns[number].iter().flat_map(|new| {
                old.columns.iter().filter_map(move |(name, was)| {
                    match new.iter().find(|(own, _)| own.to_lowercase() == name.to_lowercase()) {
                        None => Some(format!("{name} is removed")),
                        Some((_, now)) => (now != was).then(|| format!("{name} was {was} and is {now}")),
                    }
                })
            });
            let lost: Vec<String> = lost
                .chain((old.contract != node.contract).then(|| "its entity or type of source changed".to_owned()))
                .collect();
            let is_edited = old.definition != node.definition()? || old.destinations != node.destinations()?;
            changes.push(match found.needs[number] {
                _ if is_edited && !lost.is_empty() => (node.id.clone(), "breaking", lost.join("; ")),
                _ if is_edited => (node.id.clone(), "non_breaking", String::new()),
                Need::Run(reason) => (node.id.clone(), "rerun", reason.to_owned()),
                _ if old.labels != node.labels => {
                    labels.insert(node.id.clone(), node.labels.clone());
                    (node.id.clone(), METADATA, String::new())
                }
                _ => continue,
            });
        }
        let gone = found.own.state.nodes.keys().filter(|id| self.nodes.iter().all(|node| node.id != **id));
        changes.extend(gone.map(|id| (id.clone(), REMOVED, String::new())));

        let width = changes.iter().map(|(id, ..)| id.chars().count()).max().unwrap_or(0);
        let lines = changes
            .iter()
            .map(|(id, change, why)| format!("{id:width$}  {change:12}  {why}").trim_end().to_owned() + "\n");
        let text = if changes.is_empty() { "No changes.\n".to_owned() } else { lines.collect() };
        if let Some(name) = &request.environment {
            let _lock = state::lock(&self.root)?;
            let is_public = |(name, _): &(String, _)| !is_secret_name(name);
            let plan = Plan {
                created: Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true),
                files: self.files.clone(),
                arguments: Arguments { params: self.arguments.params.clone().into_iter().filter(is_public).collect() },
                is_applied: changes.iter().all(|(_, change, _)| [METADATA, REMOVED].contains(change))
                    && Area::open(folder(&self.root, name)?)?.state.nodes.is_empty(),
                changes: changes.into_iter().map(|(id, change, _)| (id, change.to_owned())).collect(),
                labels,
            };
            plan.save(&self.root, name)?;
            self.backend.say(&format!("Saved as the plan of `{name}`. Run it with `headrace apply --env {name}`."));
        }
        Ok(text)
    }

    /// Runs `apply`, which runs the plan of the environment `name`.
    pub fn under_plan(&self, name: &str, is_forced: bool, apply: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut plan = Plan::of(&self.root, name)?;
        if plan.files != self.files && !is_forced {
            return Err(Error::invalid(format!(
                "The project's files have changed since the plan of `{name}` was made. Run `headrace plan {name}` again, or pass --force."
            )));
        }
        plan.is_applied = false;
        plan.save(&self.root, name)?;
        apply()?;
        Plan { is_applied: true, ..plan }.save(&self.root, name)
    }
}

/// Makes the environment's results and state production's, and says what it did. It can be repeated if it is killed.
pub fn promote(root: &Path, name: &str) -> Result<String> {
    let plan = Plan::of(root, name)?;
    let _lock = state::lock(root)?;
    if !plan.is_applied {
        return Err(Error::invalid(format!(
            "The plan of `{name}` has not been applied to its end. Run `headrace apply --env {name}` first."
        )));
    }
    let (own, mut production) = (Area::open(existing(root, name)?)?, Area::production(root)?);
    let (mut promoted, mut has_targets) = (0, false);
    for (id, entry) in own.state.nodes.keys().filter_map(|id| Some((id, own.stored(id)?))) {
        if production.stored(id).is_some_and(|current| current.result == entry.result) {
            continue;
        }
        production.entry(id).result = None;
        production.save()?;
        let path = production.result_path(id);
        state::remove(&path)?;
        link_folder(&own.result_path(id), &path).map_err(|error| file_error(&path, error))?;
        // Production's own targets have yet to get this result.
        has_targets |= !entry.written.is_empty();
        *production.entry(id) = state::Entry { status: Status::Success, written: Default::default(), ..entry.clone() };
        // It was read from the environment's mark, so production has yet to read from its own.
        if own.state.increments.contains_key(id) {
            production.entry(id).fingerprint.clear();
        }
        production.save()?;
        promoted += 1;
    }
    production.state.nodes.retain(|id, _| plan.changes.get(id).is_none_or(|change| change != REMOVED));
    for (id, entry) in &mut production.state.nodes {
        entry.labels = plan.labels.get(id).unwrap_or(&entry.labels).clone();
    }
    production.save()?;
    let advice = if has_targets { " The next `headrace apply` writes them to production's targets." } else { "" };
    Ok(format!("Promoted {} from `{name}`.{advice}", counted(promoted, "result")))
}

/// No write changes a file in place, so the two folders can share theirs.
fn link_folder(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, copy) = (entry.path(), to.join(entry.file_name()));
        if source.is_file() {
            fs::hard_link(&source, &copy).or_else(|_| fs::copy(&source, &copy).map(drop))?;
        }
    }
    fs::File::open(to)?.sync_all()
}

/// A line for each environment.
pub fn list(root: &Path) -> String {
    let line = |name: String| match Plan::of(root, &name) {
        Ok(plan) => {
            let stage = if plan.is_applied { "applied" } else { "planned" };
            format!("{name}  {stage}  {}  {}\n", counted(plan.changes.len() as u64, "change"), plan.created)
        }
        Err(_) => format!("{name}  no plan\n"),
    };
    names(root).into_iter().map(line).collect()
}

pub fn delete(root: &Path, name: &str) -> Result<()> {
    let folder = existing(root, name)?;
    let _lock = state::lock(root)?;
    state::remove(&folder)
}
