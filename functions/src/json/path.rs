//! The paths of `get_json_object`, with the quirks that Spark keeps from Hive.

use super::tape::{Kind, Position, Tape};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Step {
    Member(String),
    Index(usize),
    /// `[*]`.
    Each,
    /// `.*`, which Spark reads but which never matches.
    EachMember,
}

/// `None` if `path` is not a path.
pub(super) fn parse(path: &str) -> Option<Vec<Step>> {
    let mut rest = path.strip_prefix('$')?;
    let mut steps = Vec::new();
    while !rest.trim_start().is_empty() {
        let (step, after) = if let Some(after) = rest.strip_prefix(".*").or(rest.strip_prefix("['*']")) {
            (Step::EachMember, after)
        } else if let Some(name) = rest.strip_prefix('.').map(str::trim_start) {
            let (name, after) = name.split_at(name.find(['.', '[']).unwrap_or(name.len()));
            ((!name.is_empty()).then(|| Step::Member(name.to_owned()))?, after)
        } else if let Some(quoted) = rest.strip_prefix("['") {
            let (name, after) = quoted.trim_start().split_once('\'').filter(|(name, _)| !name.is_empty())?;
            (Step::Member(name.to_owned()), after.strip_prefix(']')?)
        } else {
            let (index, after) = rest.strip_prefix('[')?.split_once(']').filter(|(index, _)| !index.contains('+'))?;
            (if index == "*" { Step::Each } else { Step::Index(index.trim_start().parse().ok()?) }, after)
        };
        steps.push(step);
        rest = after;
    }
    Some(steps)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    /// A string is written bare.
    Raw,
    Quoted,
    /// Arrays are replaced by their elements.
    Flattened,
}

/// Writes what the path selects to the empty `out`; false if that is nothing.
pub(super) fn select(tape: &Tape, root: Position, steps: &[Step], out: &mut String) -> bool {
    Selection { tape, out, needs_comma: false, is_buffered: false }.walk(root, Style::Raw, steps)
}

struct Selection<'a> {
    tape: &'a Tape,
    out: &'a mut String,
    needs_comma: bool,
    /// Spark collects what it may unwrap as characters, not bytes, which changes the escapes.
    is_buffered: bool,
}

impl Selection<'_> {
    fn walk(&mut self, at: Position, style: Style, steps: &[Step]) -> bool {
        let tape = self.tape;
        match (tape.kind(at), steps) {
            (Kind::Array, []) if style == Style::Flattened => self.each(at, style, steps) > 0,
            (_, []) => {
                self.separate();
                if self.is_buffered {
                    tape.write(at, self.out)
                } else {
                    tape.copy(at, style == Style::Raw, self.out)
                }
                true
            }
            (Kind::Object, [Step::Member(wanted), rest @ ..]) => tape
                .members(at)
                .any(|(name, value)| name == wanted && tape.kind(value) != Kind::Null && self.walk(value, style, rest)),
            (Kind::Array, [Step::Each, Step::Each, rest @ ..]) => self.bracketed(at, Style::Flattened, rest, false),
            (Kind::Array, [Step::Each, rest @ ..]) if style == Style::Raw => {
                self.bracketed(at, Style::Quoted, rest, true)
            }
            (Kind::Array, [Step::Each, rest @ ..]) => self.bracketed(at, style, rest, style == Style::Flattened),
            (Kind::Array, [Step::Index(index), rest @ ..]) => {
                let style = if rest.first() == Some(&Step::Each) { Style::Quoted } else { style };
                tape.children(at).nth(*index).is_some_and(|item| self.walk(item, style, rest))
            }
            _ => false,
        }
    }

    fn separate(&mut self) {
        self.out.extend(std::mem::replace(&mut self.needs_comma, true).then_some(','));
    }

    /// The number of elements in which the path matches.
    fn each(&mut self, array: Position, style: Style, steps: &[Step]) -> usize {
        let tape = self.tape;
        tape.children(array).filter(|item| self.walk(*item, style, steps)).count()
    }

    /// Writes the matches as an array. If `unwraps`, one match stands alone, and none leaves nothing.
    fn bracketed(&mut self, array: Position, style: Style, steps: &[Step], unwraps: bool) -> bool {
        let (start, needed_comma) = (self.out.len(), self.needs_comma);
        self.separate();
        let bracket = self.out.len();
        self.out.push('[');
        self.needs_comma = false;
        let was_buffered = self.is_buffered;
        self.is_buffered |= unwraps;
        let matches = self.each(array, style, steps);
        self.is_buffered = was_buffered;
        self.needs_comma = true;
        match matches {
            0 if unwraps => {
                self.out.truncate(start);
                self.needs_comma = needed_comma;
            }
            1 if unwraps => drop(self.out.remove(bracket)),
            _ => self.out.push(']'),
        }
        matches > 0
    }
}
