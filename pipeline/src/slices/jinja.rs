//! Jinja expressions in paths, options and DDL.

use std::collections::BTreeMap;

use headrace_flow::item::Item;
use headrace_plan::{Error, Result};
use minijinja::{Environment, UndefinedBehavior, Value};

#[derive(Debug, Clone, Default)]
pub struct Variables(pub BTreeMap<String, String>);

impl Variables {
    #[must_use]
    pub fn with<'a>(&self, more: impl IntoIterator<Item = (&'a str, String)>) -> Self {
        Self(self.0.clone().into_iter().chain(more.into_iter().map(|(name, value)| (name.to_owned(), value))).collect())
    }

    pub fn item(&self, item: &Item<'_>) -> Result<String> {
        self.render(&item.text()?).map_err(|error| item.locate(error))
    }

    pub fn render(&self, text: &str) -> Result<String> {
        // Jinja would drop the last line end, which may be all of an option.
        if !text.contains("{{") && !text.contains("{%") {
            return Ok(text.to_owned());
        }
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        // Python's string methods, which are filters here.
        environment.set_unknown_method_callback(|state, value, method, arguments| {
            let arguments: Vec<Value> = std::iter::once(value).chain(arguments).cloned().collect();
            state.apply_filter(if method == "strip" { "trim" } else { method }, &arguments)
        });
        let unusable = |error: minijinja::Error| {
            let cause = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
            Error::invalid(format!("The template `{text}` cannot be filled: {cause}."))
        };
        let template = environment.template_from_str(text).map_err(unusable)?;
        template.render(self.0.clone()).map_err(|error| {
            match template.undeclared_variables(false).into_iter().filter(|name| !self.0.contains_key(name)).min() {
                Some(name) => {
                    let known = itertools::join(self.0.keys(), ", ");
                    Error::invalid(format!("The variable `{name}` is not known. Here the variables are {known}."))
                        .suggesting(&name, self.0.keys())
                }
                None => unusable(error),
            }
        })
    }
}
