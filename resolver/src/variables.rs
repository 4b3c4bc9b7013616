//! Variables: those of the session, and those of the blocks that are running.

use std::collections::BTreeMap;

use headrace_plan::{Error, Expr, Result};
use headrace_sql::ANY_VARIABLE;

use crate::{Constant, SessionScope};

/// The variables of a block, or the columns of a `FOR` loop's row. All names are in lower case.
#[derive(Debug, Clone, Default)]
pub struct LocalScope {
    pub label: Option<String>,
    pub variables: BTreeMap<String, Constant>,
    pub defaults: BTreeMap<String, Expr>,
}

impl LocalScope {
    pub fn declare(&mut self, name: &str, value: Constant, default: Option<Expr>) -> Result<()> {
        if self.variables.insert(name.to_lowercase(), value).is_some() {
            return Err(Error::analysis(
                "VARIABLE_ALREADY_EXISTS",
                format!("The variable `{name}` is declared twice."),
            ));
        }
        self.defaults.extend(default.map(|default| (name.to_lowercase(), default)));
        Ok(())
    }
}

pub struct Variable<'a> {
    /// Its place among the running blocks, unless it is the session's.
    pub block: Option<usize>,
    pub name: &'a String,
    pub value: &'a Constant,
    pub default: Option<&'a Expr>,
    /// How many parts of the dotted name led to it.
    pub parts: usize,
}

impl SessionScope {
    /// The variable that a dotted name starts with, from the innermost block outwards.
    pub fn variable(&self, parts: &[String]) -> Option<Variable<'_>> {
        let skipped = usize::from(parts.first().is_some_and(|first| first == ANY_VARIABLE));
        let find = |block: Option<usize>, qualifier: &[&str]| {
            let (variables, defaults) = block.map_or((&self.variables, &self.defaults), |block| {
                (&self.blocks[block].variables, &self.blocks[block].defaults)
            });
            let (name, value) = variables.get_key_value(&parts.get(skipped + qualifier.len())?.to_lowercase())?;
            let is_match = qualifier.iter().zip(&parts[skipped..]).all(|(own, part)| *own == part.to_lowercase());
            let parts = skipped + qualifier.len() + 1;
            is_match.then(|| Variable { block, name, value, default: defaults.get(name), parts })
        };
        let visible = if self.hides_blocks && skipped == 0 { 0 } else { self.blocks.len() };
        let mut blocks = (0..visible).rev();
        let labelled = blocks.clone().find_map(|block| find(Some(block), &[self.blocks[block].label.as_deref()?]));
        labelled
            .or_else(|| find(None, &["system", "session"]).or_else(|| find(None, &["session"])))
            .or_else(|| blocks.find_map(|block| find(Some(block), &[])))
            .or_else(|| find(None, &[]))
    }
}
