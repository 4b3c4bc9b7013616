//! Seeknal projects. `docs/projects.md` is the reference.
//!
//! `node` reads each file, with `template`, `source` and `target`. `assess` compares the nodes with the `state` of
//! earlier runs, and `apply` runs those that are out of date. `environments` does the same beside production.
//! `increments` and `marks` keep track of sources that are read a part at a time.
//!
//! A new kind of source is a variant of [`Source`], and a new kind of target one of `Target`. Each is read, and
//! then stamped, opened or written, in its own file.

mod apply;
mod assess;
mod compute;
mod copy;
pub mod environments;
mod iceberg;
mod increments;
mod marks;
mod node;
mod postgres;
mod profile;
mod python;
mod source;
mod state;
mod target;
mod template;

use std::path::{Path, PathBuf};

use headrace_flow::item::Item;
use headrace_flow::yaml;
use headrace_plan::{Error, Result};

pub use self::assess::{Request, Selection};
pub use self::compute::Computed;
pub use self::marks::Range;
use self::node::{Node, Reader};
use self::python::Python;
pub use self::source::Source;
pub use self::state::result_views;
pub use self::target::{Publication, Target};
pub use self::template::Arguments;
use self::template::Templates;
use crate::Backend;
use crate::document::{digest, file_error, read_text, read_yaml};
use crate::graph::{Declared, Graph};

const ROOT_FILES: [&str; 4] = ["seeknal.yml", "seeknal_project.yml", "seeknal.yaml", "seeknal_project.yaml"];
const FOLDERS_WITHOUT_NODES: [&str; 5] = ["common", "templates", "tests", "sql_pairs", "skills"];
/// It ends a loop of links.
const MOST_DEPTH: usize = 32;

pub struct Project<'a> {
    name: String,
    root: PathBuf,
    nodes: Vec<Node>,
    graph: Graph,
    /// Stands for the text of all its files.
    files: String,
    arguments: Arguments,
    python: Python,
    backend: &'a dyn Backend,
}

/// The nearest folder, from `start` upwards, that holds a project.
pub fn find_root(start: &Path) -> Result<PathBuf> {
    let found = start.ancestors().find(|folder| root_file(folder).is_some());
    found.map(Path::to_owned).ok_or_else(|| {
        Error::invalid(format!(
            "There is no project here: neither {} nor a folder above it has a seeknal.yml.",
            start.display()
        ))
    })
}

fn root_file(folder: &Path) -> Option<PathBuf> {
    ROOT_FILES.iter().map(|name| folder.join(name)).find(|file| file.is_file())
}

impl<'a> Project<'a> {
    /// Reads and checks every file. `python` is the interpreter for Python nodes.
    pub fn open(
        root: &Path,
        arguments: Arguments,
        profile: Option<&Path>,
        python: &str,
        backend: &'a dyn Backend,
    ) -> Result<Self> {
        let file = root_file(root).unwrap_or_else(|| root.join(ROOT_FILES[0]));
        let inert = ["version", "description", "profile", "config-version", "state_backend"];
        let document = read_yaml(&file)?;
        let name =
            Item::new("project", &document).mapping().and_then(|keys| keys.only(&["name"], &inert)?.name("name"));
        let name = name.map_err(|error| error.at(file.display()))?;

        let templates = Templates::read(&root.join("seeknal/common"), &arguments)?;
        let profile = profile::Profile::read(root, profile)?;
        let python = Python::new(python, root);
        let (mut nodes, mut texts) = (Vec::new(), Vec::new());
        for path in node_files(&root.join("seeknal"), 0)? {
            let file = path.strip_prefix(root).unwrap_or(&path).to_string_lossy().into_owned();
            let text = read_text(&path)?;
            let reader = Reader { project: &name, file: &file, templates: &templates, profile: &profile };
            let found = match is_python(&path) {
                // Without that word it cannot import the decorators, and importing it might do harm.
                true if !text.contains("pipeline") => Ok(Vec::new()),
                true => python.nodes(&reader, &text, backend),
                false => yaml::parse(&text).and_then(|document| reader.node(&document, None)).map(|node| vec![node]),
            };
            nodes.extend(found.map_err(|error| error.at(&file))?);
            texts.push((file, text));
        }
        if nodes.is_empty() {
            return Err(Error::invalid(format!("There are no nodes under {}.", root.join("seeknal").display())));
        }
        let declared: Vec<_> = nodes
            .iter()
            .map(|node| Declared { id: &node.id, inputs: &node.inputs, place: node.file.clone() })
            .collect();
        let graph = Graph::new(&declared)?;
        let files = digest(&(&texts, &templates.shared))?;
        Ok(Self { name, root: root.to_owned(), nodes, graph, files, arguments, python, backend })
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn is_python(path: &Path) -> bool {
    extension(path) == "py"
}

/// In the order of their paths.
fn node_files(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    if depth > MOST_DEPTH {
        return Err(Error::invalid(format!("{} is more than {MOST_DEPTH} folders deep.", folder.display())));
    }
    let entries = std::fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.map_err(|error| file_error(folder, error))?;
    entries.sort();
    let mut files = Vec::new();
    for path in entries {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if name.starts_with('.') || depth == 0 && FOLDERS_WITHOUT_NODES.contains(&name.as_str()) {
            continue;
        }
        if path.is_dir() {
            files.extend(node_files(&path, depth + 1)?);
        } else if ["yml", "yaml"].contains(&extension(&path).as_str()) || is_python(&path) && !name.starts_with('_') {
            files.push(path);
        }
    }
    Ok(files)
}
