//! The `common` block: connectors, connections, rules and stages that a Flow refers to by id.

use std::collections::BTreeMap;

use headrace_plan::Result;

use crate::item::Item;
use crate::placeholders::{Binding, Bindings};
use crate::yaml::{self, Node, Value};

pub const SECTIONS: [&str; 4] = ["sources", "connection", "rules", "transformations"];

/// Each section's entries by id. An entry is checked only when it is used, since an export carries a whole project's.
#[derive(Default)]
pub struct Common(BTreeMap<(&'static str, String), Node>);

impl Common {
    /// Adds a block, given as a mapping or as YAML text. Its entries replace earlier ones of the same id.
    pub fn add(&mut self, block: Item<'_>) -> Result<()> {
        let Value::Scalar(text) = block.value else { return self.add_mapping(block) };
        yaml::parse(text).and_then(|node| self.add_mapping(Item::new("common", &node))).map_err(|e| block.locate(e))
    }

    fn add_mapping(&mut self, block: Item<'_>) -> Result<()> {
        let block = block.fields(&SECTIONS)?;
        for section in SECTIONS {
            for entry in block.list(section, Ok)? {
                let fields = entry.mapping()?;
                let id = fields.get("id").or(fields.get("connId").filter(|_| section == "connection"));
                self.0.insert(
                    (section, id.ok_or_else(|| fields.missing("id"))?.name()?),
                    Node { line: entry.line, value: entry.value.clone() },
                );
            }
        }
        Ok(())
    }

    pub fn get(&self, section: &'static str, id: &str) -> Option<Item<'_>> {
        self.0.get(&(section, id.to_owned())).map(|node| Item::new(section, node))
    }

    /// The entry that the value `id` names.
    pub fn need(&self, section: &'static str, id: Item<'_>) -> Result<Item<'_>> {
        let name = id.name()?;
        self.get(section, &name).ok_or_else(|| {
            let known = self.entries(section).map(|(id, _)| id);
            id.invalid(format!("`common.{section}` has no entry with the id `{name}`.")).suggesting(&name, known)
        })
    }

    fn entries(&self, section: &'static str) -> impl Iterator<Item = (&str, Item<'_>)> {
        let entries = self.0.iter().filter(move |((of, _), _)| *of == section);
        entries.map(move |((_, id), node)| (id.as_str(), Item::new(section, node)))
    }

    pub fn rules(&self) -> Result<Bindings> {
        let mut bindings = Bindings::default();
        for (id, entry) in self.entries("rules") {
            bindings.bind(id, rule(entry).map_err(|error| error.at(format!("the rule `{id}`")))?);
        }
        Ok(bindings)
    }
}

fn rule(entry: Item<'_>) -> Result<Binding> {
    let entry = entry.mapping()?.only(&["id", "rule"], &["description"])?;
    let value = entry.need("rule")?.mapping()?.only(&["value"], &["description"])?.need("value")?;
    match value.value {
        Value::List(_) => value.list(|item| item.text()).map(Binding::List),
        _ => value.text().map(Binding::Rule),
    }
}
