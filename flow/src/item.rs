//! Typed reading of the YAML tree, with errors that name the key and its line.

use std::fmt::Display;
use std::str::FromStr;

use headrace_plan::relation::Options;
use headrace_plan::{Dialect, Error, Result};

use crate::placeholders::Bindings;
use crate::yaml::{Node, Value};

const A_LIST: &str = "a list";

/// A value, with the key that it or its list stands under.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub key: &'a str,
    pub line: usize,
    pub value: &'a Value,
    /// What fills `{name}` in this value and all below it, where placeholders apply.
    bindings: Option<&'a Bindings>,
}

/// A mapping.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    whole: Item<'a>,
    entries: &'a [(String, Node)],
}

pub fn names<'n, T>(choices: &[(&'n str, T)]) -> Vec<&'n str> {
    choices.iter().map(|(name, _)| *name).collect()
}

impl<'a> Item<'a> {
    pub fn new(key: &'a str, node: &'a Node) -> Self {
        Self { key, line: node.line, value: &node.value, bindings: None }
    }

    pub fn filled_from(self, bindings: &'a Bindings) -> Self {
        Self { bindings: Some(bindings), ..self }
    }

    pub fn locate(&self, error: Error) -> Error {
        error.at(format!("`{}` on line {}", self.key, self.line))
    }

    pub fn invalid(&self, message: impl Display) -> Error {
        self.locate(Error::invalid(message))
    }

    pub fn unsupported(&self, message: impl Display) -> Error {
        self.locate(Error::unsupported(message))
    }

    fn is_not(&self, wanted: &str) -> Error {
        let found = match self.value {
            Value::Null => "null".to_owned(),
            Value::Scalar(text) if text.contains(":\u{a0}") => {
                "text (a colon is followed by a no-break space; type an ordinary one)".to_owned()
            }
            Value::Scalar(text) if text.len() <= 60 => format!("`{text}`"),
            Value::Scalar(_) => "text".to_owned(),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) if wanted == A_LIST => "a mapping (start each entry with `- `)".to_owned(),
            Value::Map(_) => "a mapping (put quotes around text that holds `: `)".to_owned(),
        };
        self.invalid(format!("`{}` must be {wanted}, not {found}.", self.key))
    }

    pub fn is_mapping(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    /// Whether this is null, blank text, or a collection with nothing in it.
    pub fn is_empty(&self) -> bool {
        match self.value {
            Value::Null => true,
            Value::Scalar(text) => text.trim().is_empty(),
            Value::List(items) => items.is_empty(),
            Value::Map(entries) => entries.is_empty(),
        }
    }

    fn filled(&self, dialect: Option<Dialect>) -> Result<String> {
        let Value::Scalar(text) = self.value else { return Err(self.is_not("text")) };
        let filled = match (self.bindings, dialect) {
            (None, _) => Ok(text.clone()),
            (Some(bindings), None) => bindings.fill_text(text),
            (Some(bindings), Some(dialect)) => bindings.fill_sql(text, dialect),
        };
        filled.map_err(|error| self.locate(error))
    }

    pub fn text(&self) -> Result<String> {
        self.filled(None)
    }

    /// Text that will be parsed as SQL.
    pub fn sql(&self, dialect: Dialect) -> Result<String> {
        self.filled(Some(dialect))
    }

    /// Text that may not be blank.
    pub fn name(&self) -> Result<String> {
        let text = self.text()?;
        if text.is_empty() { Err(self.invalid(format!("`{}` is empty.", self.key))) } else { Ok(text) }
    }

    /// Python's YAML also writes flags as `yes`, `no`, `on` and `off`.
    pub fn flag(&self) -> Result<bool> {
        match self.text()?.to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(self.is_not("true or false")),
        }
    }

    pub fn number<T: FromStr>(&self) -> Result<T> {
        self.text()?.trim().parse().map_err(|_| self.is_not("a whole number in its range"))
    }

    /// What the text names among `choices`, in any case.
    pub fn choice<T: Clone>(&self, choices: &[(&str, T)]) -> Result<T> {
        self.choose(self.text()?.trim(), choices)
    }

    /// What `name`, a part of this value, names among `choices`.
    pub fn choose<T: Clone>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        if let Some((_, chosen)) = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(name)) {
            return Ok(chosen.clone());
        }
        let known = names(choices);
        let message = format!("`{name}` is not a known `{}`. The choices are {}.", self.key, known.join(", "));
        Err(self.invalid(message).suggesting(name, known))
    }

    /// The last segment of a dotted class name.
    pub fn class_name(&self) -> Result<String> {
        Ok(self.text()?.rsplit('.').next().unwrap_or_default().trim().to_owned())
    }

    /// The items of a list, each made into a `T`.
    pub fn list<T>(&self, read: impl FnMut(Item<'a>) -> Result<T>) -> Result<Vec<T>> {
        match self.value {
            Value::List(nodes) => {
                nodes.iter().map(|node| Item { line: node.line, value: &node.value, ..*self }).map(read).collect()
            }
            _ => Err(self.is_not(A_LIST)),
        }
    }

    /// As [`Self::list`], but a scalar counts as a list of one.
    pub fn scalars<T>(&self, mut read: impl FnMut(Item<'a>) -> Result<T>) -> Result<Vec<T>> {
        match self.value {
            Value::Scalar(_) => Ok(vec![read(*self)?]),
            _ => self.list(read),
        }
    }

    pub fn names(&self) -> Result<Vec<String>> {
        self.scalars(|item| item.name())
    }

    /// A mapping with any keys. Null counts as an empty one.
    pub fn mapping(&self) -> Result<Fields<'a>> {
        match self.value {
            Value::Map(entries) => Ok(Fields { whole: *self, entries }),
            Value::Null => Ok(Fields { whole: *self, entries: &[] }),
            _ => Err(self.is_not("a mapping")),
        }
    }

    /// A mapping with no other keys than `known`.
    pub fn fields(&self, known: &[&str]) -> Result<Fields<'a>> {
        self.mapping()?.only(known, &[])
    }

    /// Adds this mapping's entries to `options`, as Spark's reader or writer takes them.
    pub fn add_to(&self, options: &mut Options) -> Result<()> {
        self.mapping()?.iter().try_for_each(|item| item.text().map(|value| options.set(item.key, value)))
    }
}

impl<'a> Fields<'a> {
    /// Refuses any key that is neither `known` nor one of the `inert` ones that exports carry.
    pub fn only(self, known: &[&str], inert: &[&str]) -> Result<Self> {
        match self.iter().find(|item| !known.contains(&item.key) && !inert.contains(&item.key)) {
            None => Ok(self),
            Some(Item { key, line, .. }) => {
                let message = format!("The key `{key}` is not known here. The keys are {}.", known.join(", "));
                Err(crate::yaml::error_at(line, message).suggesting(key, known))
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Item<'a>> + use<'a> {
        let whole = self.whole;
        self.entries.iter().map(move |(key, node)| Item { bindings: whole.bindings, ..Item::new(key, node) })
    }

    pub fn get(&self, key: &str) -> Option<Item<'a>> {
        self.iter().find(|item| item.key == key)
    }

    /// The value of `key`, or a null that stands where this mapping does.
    pub fn or_empty(&self, key: &'static str) -> Item<'a> {
        self.get(key).unwrap_or(Item { key, value: &Value::Null, ..self.whole })
    }

    /// As [`Self::get`], for keys that exports leave blank or empty when they are unset.
    pub fn filled(&self, key: &str) -> Option<Item<'a>> {
        self.get(key).filter(|item| !item.is_empty())
    }

    /// The value of a key that has two spellings.
    pub fn either(&self, key: &str, synonym: &str) -> Result<Option<Item<'a>>> {
        match (self.get(key), self.get(synonym)) {
            (Some(first), Some(second)) if !first.is_empty() && !second.is_empty() => {
                Err(second.invalid(format!("`{key}` and `{synonym}` mean the same; give only one.")))
            }
            (Some(first), second) if first.is_empty() => Ok(second.or(Some(first))),
            (first, second) => Ok(first.or(second)),
        }
    }

    pub fn missing(&self, key: &str) -> Error {
        crate::yaml::error_at(self.whole.line, format!("The required key `{key}` is missing."))
    }

    pub fn need(&self, key: &str) -> Result<Item<'a>> {
        self.get(key).ok_or_else(|| self.missing(key))
    }

    pub fn name(&self, key: &str) -> Result<String> {
        self.need(key)?.name()
    }

    pub fn optional<T>(&self, key: &str, read: impl FnOnce(&Item<'a>) -> Result<T>) -> Result<Option<T>> {
        self.get(key).as_ref().map(read).transpose()
    }

    pub fn name_or(&self, key: &str, default: &str) -> Result<String> {
        Ok(self.optional(key, Item::name)?.unwrap_or_else(|| default.to_owned()))
    }

    pub fn flag_or(&self, key: &str, default: bool) -> Result<bool> {
        Ok(self.optional(key, Item::flag)?.unwrap_or(default))
    }

    pub fn number_or<T: FromStr>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.optional(key, Item::number)?.unwrap_or(default))
    }

    /// The items of a list that may be left out.
    pub fn list<T>(&self, key: &str, read: impl FnMut(Item<'a>) -> Result<T>) -> Result<Vec<T>> {
        self.get(key).map_or(Ok(Vec::new()), |item| item.scalars(read))
    }
}
