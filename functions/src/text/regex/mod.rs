//! Java's regular expressions.
//!
//! A pattern is translated into Rust's syntax. Most then run in linear time on `regex`; those with
//! look-around, back-references or possessive quantifiers run on `fancy-regex`, which backtracks.

mod classes;
mod linear;
mod translate;

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use headrace_plan::{Error, Result};
use parking_lot::Mutex;
use regex_automata::util::captures::Captures;

use self::linear::Linear;
use self::translate::{Translation, translate};

/// The most steps back that matching one string may take.
const BACKTRACK_LIMIT: usize = 100_000_000;
const COMPILED_SIZE_LIMIT: usize = 256 << 20;
const MAX_SHARED: usize = 1024;

/// By pattern.
type Known = HashMap<String, Arc<JavaRegex>>;

/// A compiled `java.util.regex.Pattern`.
#[derive(Debug, Clone)]
pub struct JavaRegex {
    pattern: String,
    engine: Engine,
    /// `$` also matches before a last line break, which only the slower engine can express. This
    /// serves the texts that end in one.
    for_line_end: Option<Engine>,
    /// The name of each group from 1 on.
    group_names: Vec<Option<String>>,
    unsure_groups: Vec<usize>,
}

#[derive(Debug, Clone)]
enum Engine {
    Linear(Linear),
    Backtracking(fancy_regex::Regex),
}

impl Engine {
    fn new(translation: &Translation, pattern: &str) -> Result<Self> {
        let engine = if translation.backtracks {
            let mut builder = fancy_regex::RegexBuilder::new(&translation.pattern);
            let built = builder.backtrack_limit(BACKTRACK_LIMIT).delegate_size_limit(COMPILED_SIZE_LIMIT).build();
            built.map(Self::Backtracking).map_err(|error| error.to_string())
        } else {
            Linear::new(&translation.pattern, COMPILED_SIZE_LIMIT).map(Self::Linear)
        };
        engine.map_err(|cause| unsupported(pattern, cause.lines().last().unwrap_or_default()))
    }
}

fn invalid(pattern: &str, reason: &str) -> Error {
    Error::runtime("INVALID_PARAMETER_VALUE", format!("The regular expression `{pattern}` is invalid: {reason}."))
}

fn unsupported(pattern: &str, reason: &str) -> Error {
    Error::unsupported(format!("Headrace cannot run the regular expression `{pattern}`: {reason}."))
}

fn check_group(pattern: &str, unsure_groups: &[usize], index: usize) -> Result<()> {
    if !unsure_groups.contains(&index) {
        return Ok(());
    }
    Err(unsupported(pattern, "it repeats a part that can be empty, as in `(a*)*`, and takes its text"))
}

impl JavaRegex {
    pub fn new(pattern: &str) -> Result<Self> {
        let usual = translate(pattern, false)?;
        let for_line_end = usual.has_line_end.then(|| Engine::new(&translate(pattern, true)?, pattern)).transpose()?;
        let engine = Engine::new(&usual, pattern)?;
        let Translation { group_names, unsure_groups, .. } = usual;
        Ok(Self { pattern: pattern.to_owned(), engine, for_line_end, group_names, unsure_groups })
    }

    /// As [`Self::new`], but a process compiles each pattern in frequent use only once.
    pub fn shared(pattern: &str) -> Result<Arc<Self>> {
        static COMPILED: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);
        // A copy shares the compiled pattern, but not the scratch space that threads would take turns with.
        thread_local!(static COPIES: RefCell<Known> = RefCell::default());
        COPIES.with_borrow_mut(|copies| {
            if let Some(copy) = copies.get(pattern) {
                return Ok(Arc::clone(copy));
            }
            let known = COMPILED.lock().get(pattern).cloned();
            let regex = match known {
                Some(regex) => regex,
                None => Self::new(pattern).map(|regex| regex.keep_in(&mut COMPILED.lock()))?,
            };
            Ok(Self::clone(&regex).keep_in(copies))
        })
    }

    fn keep_in(self, known: &mut Known) -> Arc<Self> {
        if known.len() >= MAX_SHARED {
            known.clear();
        }
        let regex = Arc::new(self);
        known.insert(regex.pattern.clone(), Arc::clone(&regex));
        regex
    }

    /// The number of capturing groups, not counting the whole match.
    pub fn group_count(&self) -> usize {
        self.group_names.len()
    }

    /// Refuses a group whose text could differ from Java's.
    #[inline]
    pub fn check_group(&self, index: usize) -> Result<()> {
        check_group(&self.pattern, &self.unsure_groups, index)
    }

    /// Whether the pattern is found anywhere in `text`.
    #[inline]
    pub fn is_match(&self, text: &str) -> Result<bool> {
        match self.engine_for(text) {
            Engine::Linear(regex) => Ok(regex.is_match(text)),
            Engine::Backtracking(regex) => regex.is_match(text).map_err(|_| self.too_costly()),
        }
    }

    /// Make one for many texts. Groups other than 0 are known only `with_groups`, which is slower.
    pub fn matcher(self: Arc<Self>, with_groups: bool) -> Matcher {
        let locations = match &self.engine {
            Engine::Linear(regex) if with_groups => Some(regex.create_captures()),
            _ => None,
        };
        Matcher { locations, groups: vec![None; if with_groups { self.group_count() + 1 } else { 1 }], regex: self }
    }

    #[inline]
    fn engine_for(&self, text: &str) -> &Engine {
        match &self.for_line_end {
            Some(engine) if text.ends_with(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}']) => engine,
            _ => &self.engine,
        }
    }

    fn too_costly(&self) -> Error {
        Error::failed(format!("The regular expression `{}` backtracks too much. Simplify it.", self.pattern))
    }
}

/// Finds matches, and remembers the groups of the last.
pub struct Matcher {
    regex: Arc<JavaRegex>,
    locations: Option<Captures>,
    groups: Vec<Option<Range<usize>>>,
}

impl Matcher {
    pub fn regex(&self) -> &JavaRegex {
        &self.regex
    }

    /// The bytes of the first match from byte `*from` on. Moves `from` to where Java looks next.
    #[inline]
    pub fn find(&mut self, text: &str, from: &mut usize) -> Result<Option<Range<usize>>> {
        // After an empty match Java moves on by one UTF-16 unit, which can be half a character.
        let was_empty = self.groups[0].as_ref().is_some_and(|last| last.is_empty() && last.end + 4 == *from);
        if was_empty && self.find_whole("\u{e000}\u{e000}", &mut 3)?.is_some_and(|found| found.start == 3) {
            return Err(unsupported(
                &self.regex.pattern,
                "Java would match it in the middle of a character such as an emoji",
            ));
        }
        self.find_whole(text, from)
    }

    fn find_whole(&mut self, text: &str, from: &mut usize) -> Result<Option<Range<usize>>> {
        self.regex.check_group(0)?;
        if *from > text.len() {
            return Ok(None);
        }
        let found = match (self.regex.engine_for(text), &mut self.locations) {
            (Engine::Linear(regex), None) => regex.find(text, *from, None),
            (Engine::Linear(regex), Some(locations)) => {
                let found = regex.find(text, *from, Some(locations));
                for (index, group) in self.groups.iter_mut().enumerate() {
                    *group = found.as_ref().and(locations.get_group(index)).map(|span| span.range());
                }
                found
            }
            (Engine::Backtracking(regex), _) => {
                let captures = regex.captures_from_pos(text, *from).map_err(|_| self.regex.too_costly())?;
                for (index, group) in self.groups.iter_mut().enumerate() {
                    *group = captures.as_ref().and_then(|captures| captures.get(index)).map(|found| found.range());
                }
                self.groups[0].clone()
            }
        };
        if let Some(found) = &found {
            let step = if found.is_empty() { text[found.end..].chars().next().map_or(1, char::len_utf8) } else { 0 };
            *from = found.end + step;
        }
        self.groups[0].clone_from(&found);
        Ok(found)
    }

    /// The bytes of a group in the last match; `None` if it took no part.
    pub fn group(&self, index: usize) -> Option<Range<usize>> {
        self.groups.get(index).cloned().flatten()
    }

    /// Appends `text` with every match replaced.
    pub fn replace_all(&mut self, text: &str, replacement: &Replacement, out: &mut String) -> Result<()> {
        let (mut from, mut copied) = (0, 0);
        // With nothing put between them, the halves of a character join again.
        let find = if replacement.parts.as_ref().is_ok_and(Vec::is_empty) { Self::find_whole } else { Self::find };
        while let Some(found) = find(self, text, &mut from)? {
            out.push_str(&text[copied..found.start]);
            for part in replacement.parts.as_ref().map_err(Clone::clone)? {
                match part {
                    Part::Text(literal) => out.push_str(literal),
                    Part::Group(index) => out.push_str(&text[self.group(*index).unwrap_or_default()]),
                }
            }
            copied = found.end;
        }
        out.push_str(&text[copied..]);
        Ok(())
    }
}

/// Java's replacement text, with `$1`, `${name}` and backslash escapes.
#[derive(Debug)]
pub struct Replacement {
    /// As in Java, a fault shows only once something matches.
    parts: Result<Vec<Part>>,
}

#[derive(Debug)]
enum Part {
    Text(String),
    Group(usize),
}

impl Replacement {
    pub fn new(text: &str, regex: &JavaRegex) -> Self {
        let parts = replacement_parts(text, regex).ok_or_else(|| {
            let message = format!(
                "The replacement `{text}` is invalid for the pattern `{}`: each `$` must name a group, and each \
                 backslash must escape a character.",
                regex.pattern
            );
            Error::runtime("INVALID_REGEXP_REPLACE", message)
        });
        let check = |part: &Part| if let Part::Group(index) = part { regex.check_group(*index) } else { Ok(()) };
        Self { parts: parts.and_then(|parts| parts.iter().try_for_each(check).map(|()| parts)) }
    }
}

fn replacement_parts(text: &str, regex: &JavaRegex) -> Option<Vec<Part>> {
    let mut parts = Vec::new();
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        if c != '$' {
            let literal = if c == '\\' { chars.next()? } else { c };
            match parts.last_mut() {
                Some(Part::Text(text)) => text.push(literal),
                _ => parts.push(Part::Text(literal.to_string())),
            }
        } else if chars.next_if_eq(&'{').is_some() {
            let name: String = std::iter::from_fn(|| chars.next_if(char::is_ascii_alphanumeric)).collect();
            chars.next_if_eq(&'}')?;
            parts.push(Part::Group(1 + regex.group_names.iter().position(|known| known.as_ref() == Some(&name))?));
        } else {
            let extended = |index: usize, c: char| {
                Some(index * 10 + c.to_digit(10)? as usize).filter(|index| *index <= regex.group_count())
            };
            let mut index = extended(0, chars.next()?)?;
            while let Some(longer) = chars.peek().and_then(|c| extended(index, *c)) {
                index = longer;
                chars.next();
            }
            parts.push(Part::Group(index));
        }
    }
    Some(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replaced(text: &str, pattern: &str, replacement: &str) -> String {
        let regex = JavaRegex::shared(pattern).unwrap();
        let mut out = String::new();
        Arc::clone(&regex).matcher(true).replace_all(text, &Replacement::new(replacement, &regex), &mut out).unwrap();
        out
    }

    #[test]
    fn follows_java_where_rust_differs() {
        assert_eq!(replaced("café", r"\w", "#"), "###é");
        assert_eq!(replaced("éÉaA", "(?i)[éa]", "#"), "#É##");
        assert_eq!(replaced("ab\n", "b$", "#"), "a#\n");
        assert_eq!(replaced("a\rb", "a.b", "#"), "a\rb");
        assert_eq!(replaced("hello", "l*", "-"), "-h-e--o-");
        assert_eq!(replaced("pal:x", "[[:alpha:]]", "#"), "####x");
        assert_eq!(replaced("a.b", r"\Q.\E+", r"\$"), "a$b");
        assert_eq!(replaced("aab", r"(?<x>a)\k<x>", "${x}$10"), "aa0b");
    }

    #[test]
    fn rejects_what_java_rejects() {
        for pattern in ["(", ")", "*a", "a{", "a{2,1}", "[a", "[z-a]", r"\y", r"\p{Nope}", "\\"] {
            assert_eq!(
                JavaRegex::new(pattern).unwrap_err().class.as_deref(),
                Some("INVALID_PARAMETER_VALUE"),
                "{pattern}"
            );
        }
    }
}
