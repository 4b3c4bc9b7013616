//! YAML text to a plain tree: aliases expanded, merges done, Python's tags read as data.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use granit_parser::{Event, Parser, ScalarStyle, StrInput, StructureStyle, Tag};
use headrace_plan::{Error, Result};

use crate::yaml_advice;

const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 100;
/// The most that a document may weigh once its aliases are expanded.
const MAX_EXPANDED_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    /// For a mapping's value, the line of its key.
    pub line: usize,
    pub value: Value,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Null,
    /// As written: whoever reads it knows whether it is a number, a flag or text.
    Scalar(String),
    List(Vec<Node>),
    /// Without null values, since a null means the same as a missing key.
    Map(Vec<(String, Node)>),
}

/// A node as parsed, which its aliases share.
struct Parsed {
    line: usize,
    tag: Option<String>,
    shape: Shape,
}

enum Shape {
    Scalar { text: String, style: ScalarStyle },
    List(Vec<Rc<Parsed>>),
    Map(Vec<(Rc<Parsed>, Rc<Parsed>)>),
}

pub fn parse(text: &str) -> Result<Node> {
    read_document(text, false)
}

/// Keeps the keys that have a null value, for files in which a key alone declares something.
pub fn parse_with_nulls(text: &str) -> Result<Node> {
    read_document(text, true)
}

fn read_document(text: &str, keeps_nulls: bool) -> Result<Node> {
    if text.len() > MAX_FILE_BYTES {
        return Err(Error::invalid(format!("A YAML file may hold at most {} MiB.", MAX_FILE_BYTES >> 20)));
    }
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut reader = Reader { text, parser: Parser::new_from_str(text), anchors: HashMap::new() };
    let mut root = Node { line: 1, value: Value::Null };
    while let Some(document) = reader.next_node(0)? {
        let document = Expansion { budget: MAX_EXPANDED_BYTES, keeps_nulls }.node(&document, 0)?;
        match (&root.value, &document.value) {
            (_, Value::Null) => {}
            (Value::Null, _) => root = document,
            _ => return Err(error_at(document.line, "The file holds a second YAML document; keep one in each file.")),
        }
    }
    Ok(root)
}

pub fn error_at(line: usize, message: impl std::fmt::Display) -> Error {
    Error::invalid(message).at(format!("line {line}"))
}

fn check_depth(depth: usize, line: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(error_at(line, format!("The YAML is nested more than {MAX_DEPTH} levels deep.")));
    }
    Ok(())
}

struct Reader<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Rc<Parsed>>,
}

impl Reader<'_> {
    /// The next node, or `None` at the end of the enclosing collection or of the text.
    fn next_node(&mut self, depth: usize) -> Result<Option<Rc<Parsed>>> {
        while let Some(event) = self.parser.next_event() {
            let (event, span) = event.map_err(|error| {
                let advice = yaml_advice::advice(&error, self.text);
                error_at(
                    error.marker().line(),
                    format!("This is not valid YAML: {}. {advice}", error.info()).trim_end(),
                )
            })?;
            let line = span.start.line();
            check_depth(depth, line)?;
            let (anchor, tag, shape) = match event {
                Event::StreamEnd { .. } | Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                Event::Alias { anchor_id: anchor, .. } => {
                    let target = self.anchors.get(&anchor).map(Rc::clone);
                    return target.map(Some).ok_or_else(|| error_at(line, "An alias refers to a value that holds it."));
                }
                Event::Scalar { value: text, style, anchor_id: anchor, tag, .. } => {
                    (anchor, tag, Shape::Scalar { text: text.into_owned(), style })
                }
                Event::SequenceStart { anchor_id: anchor, tag, .. } => {
                    (anchor, tag, Shape::List(self.children(depth)?))
                }
                Event::MappingStart { anchor_id: anchor, tag, style, .. } => {
                    let children = self.children(depth)?;
                    let pairs = children.as_chunks::<2>().0.iter();
                    if style == StructureStyle::Flow && tag.is_none() {
                        pairs.clone().try_for_each(|[key, value]| check_has_value(key, value))?;
                    }
                    (anchor, tag, Shape::Map(pairs.map(|[key, value]| (Rc::clone(key), Rc::clone(value))).collect()))
                }
                // The starts and ends of documents.
                _ => continue,
            };
            let node = Rc::new(Parsed { line, tag: tag.as_deref().map(tag_as_written), shape });
            if anchor != 0 {
                self.anchors.insert(anchor, Rc::clone(&node));
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Rc<Parsed>>> {
        std::iter::from_fn(|| self.next_node(depth + 1).transpose()).collect()
    }
}

/// In `{features: a, b}`, `b` is a key without a value. Reading it as null would silently drop part of the text.
fn check_has_value(key: &Parsed, value: &Parsed) -> Result<()> {
    match (key.text(), &value.shape) {
        (Some(name), Shape::Scalar { style: ScalarStyle::Plain { implicit: true, .. }, .. }) => Err(error_at(
            key.line,
            format!(
                "`{name}` is read as a key with no value. Put quotes around text that starts with `{{`, or that holds a comma inside braces."
            ),
        )),
        _ => Ok(()),
    }
}

fn tag_as_written(tag: &Tag) -> String {
    format!("{}{}", tag.handle(), tag.suffix()).replacen("tag:yaml.org,2002:", "!!", 1)
}

struct Expansion {
    budget: usize,
    keeps_nulls: bool,
}

impl Expansion {
    fn spend(&mut self, text_bytes: usize, line: usize) -> Result<()> {
        self.budget = self.budget.checked_sub(size_of::<Node>() + text_bytes).ok_or_else(|| {
            error_at(line, format!("With its aliases expanded, the YAML is over {} MiB.", MAX_EXPANDED_BYTES >> 20))
        })?;
        Ok(())
    }

    /// Works from the outside in, so that a refusal names the outermost tag.
    fn node(&mut self, parsed: &Parsed, depth: usize) -> Result<Node> {
        let line = parsed.line;
        check_depth(depth, line)?;
        self.spend(0, line)?;
        let value = match (parsed.tag.as_deref(), &parsed.shape) {
            (Some("!!null"), Shape::Scalar { .. }) => Value::Null,
            (None, Shape::Scalar { text, style: ScalarStyle::Plain { .. } })
                if matches!(&**text, "" | "~" | "null" | "Null" | "NULL") =>
            {
                Value::Null
            }
            (
                None | Some("!" | "!!str" | "!!int" | "!!float" | "!!bool" | "!!timestamp"),
                Shape::Scalar { text, .. },
            ) => {
                self.spend(text.len(), line)?;
                Value::Scalar(text.clone())
            }
            (None | Some("!!seq" | "!!python/tuple"), Shape::List(items)) => {
                Value::List(items.iter().map(|item| self.node(item, depth + 1)).collect::<Result<_>>()?)
            }
            (None | Some("!!map"), Shape::Map(pairs)) => self.map(pairs, depth)?,
            (Some(tag), Shape::List(items))
                if tag.starts_with("!!python/object/apply:seeknal.") && is_one_scalar(items) =>
            {
                self.node(&items[0], depth + 1)?.value
            }
            (Some(tag), Shape::Map(pairs)) if tag.starts_with("!!python/object:seeknal.") => {
                // A pydantic model keeps its attributes under `__dict__`; a dataclass has them directly.
                match pairs.iter().find(|(key, _)| key.text() == Some("__dict__")) {
                    Some((_, attributes)) => self.node(attributes, depth + 1)?.value,
                    None => self.map(pairs, depth)?,
                }
            }
            (Some(tag), _) => {
                let message = format!(
                    "The tag `{tag}` stands for an object that Headrace does not load. Replace it with plain YAML; \
                     save a table held in memory as a file, and name the file."
                );
                return Err(Error::unsupported(message).at(format!("line {line}")));
            }
        };
        Ok(Node { line, value })
    }

    fn map(&mut self, pairs: &[(Rc<Parsed>, Rc<Parsed>)], depth: usize) -> Result<Value> {
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        let mut seen = HashSet::new();
        for (key, value) in pairs {
            let line = key.line;
            let Some(name) = key.text() else {
                return Err(error_at(line, "A key must be text. Put quotes around a value that starts with `{`."));
            };
            self.spend(name.len(), line)?;
            match (name, self.node(value, depth + 1)?.value) {
                ("<<", Value::List(sources)) => merged.extend(sources),
                ("<<", value) => merged.push(Node { line, value }),
                _ if !seen.insert(name.to_owned()) => {
                    return Err(error_at(line, format!("The key `{name}` is given twice.")));
                }
                (_, Value::Null) if !self.keeps_nulls => {}
                (_, value) => entries.push((name.to_owned(), Node { line, value })),
            }
        }
        for source in merged {
            let Value::Map(defaults) = source.value else {
                return Err(error_at(source.line, "`<<` merges only mappings."));
            };
            entries.extend(defaults.into_iter().filter(|(name, _)| seen.insert(name.clone())));
        }
        Ok(Value::Map(entries))
    }
}

impl Parsed {
    fn text(&self) -> Option<&str> {
        match &self.shape {
            Shape::Scalar { text, .. } => Some(text),
            Shape::List(_) | Shape::Map(_) => None,
        }
    }
}

fn is_one_scalar(items: &[Rc<Parsed>]) -> bool {
    matches!(items, [only] if only.text().is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn show(node: &Node) -> String {
        match &node.value {
            Value::Null => "null".to_owned(),
            Value::Scalar(text) => format!("'{text}'"),
            Value::List(items) => format!("[{}]", items.iter().map(show).collect::<Vec<_>>().join(" ")),
            Value::Map(entries) => {
                let entries: Vec<String> = entries.iter().map(|(key, node)| format!("{key}={}", show(node))).collect();
                format!("{{{}}}", entries.join(" "))
            }
        }
    }

    fn read(text: &str) -> String {
        parse(text).map_or_else(|error| error.to_string(), |node| show(&node))
    }

    #[test]
    fn scalars_keep_their_text_and_nulls_vanish() {
        assert_eq!(read("a: 1.50\nb: null\nc: 'null'\nd:\ne: [~, '']"), "{a='1.50' c='null' e=[null '']}");
    }

    #[test]
    fn text_is_not_lost_at_a_comma() {
        assert!(read("rule: {features: amount, qty}").contains("`qty` is read as a key with no value"));
        assert_eq!(read("{a: null, b: ~}"), "{}");
    }

    #[test]
    fn aliases_and_merges() {
        assert_eq!(
            read("a: &x {p: 1, q: 2, r: 3}\nb: {<<: *x, q: 4, r: null}"),
            "{a={p='1' q='2' r='3'} b={q='4' p='1'}}"
        );
    }

    #[test]
    fn json_as_python_writes_it() {
        assert_eq!(read("\u{feff}{\r\n\t\"a\":\t[1,\"\\ud83d\\ude00\\/\"],\r\n\t\"b\":null\r\n}"), "{a=['1' '😀/']}");
    }

    #[test]
    fn python_tags_are_data() {
        assert_eq!(read("!!python/object/apply:seeknal.x.Time [past]"), "'past'");
        assert_eq!(read("!!python/tuple [a, b]"), "['a' 'b']");
        assert_eq!(
            read("!!python/object:seeknal.x.Y {__dict__: {a: 1}, __pydantic_fields_set__: !!set {a}}"),
            "{a='1'}"
        );
        assert!(
            read("a: !!python/object/apply:os.outer [!!python/name:inner x]")
                .contains("`!!python/object/apply:os.outer`")
        );
    }

    #[test]
    fn limits() {
        let levels = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 10].join(",")));
        assert!(read(&format!("a0: &a0 x\n{}", levels.collect::<String>())).contains("aliases expanded"));
        assert!(read(&format!("{}{}", "[".repeat(150), "]".repeat(150))).contains("100 levels"));
        assert!(read("&a [*a]").contains("holds it"));
        assert!(read("a: 1\na: 2").contains("given twice.\n  in line 2"));
        assert!(read("a: 1\n---\na: 2").contains("second YAML document"));
    }
}
