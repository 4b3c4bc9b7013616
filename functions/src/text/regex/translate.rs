//! Rewrites a Java pattern in Rust's syntax. Flags are applied here, and every literal is escaped,
//! so that nothing depends on where the two syntaxes happen to agree.

use headrace_plan::Result;

use super::{check_group, classes, invalid, unsupported};

const LINE_BREAKS: &str = r"\x0A\x0D\x85\x{2028}\x{2029}";
const NOT_INSIDE_CRLF: &str = r"(?!(?<=\x0D)\x0A)";
const NEVER: &str = "[a&&b]";

#[derive(Default)]
pub(super) struct Translation {
    pub pattern: String,
    pub backtracks: bool,
    /// Whether the pattern has a `$` or `\Z`, and so depends on `for_line_end`.
    pub has_line_end: bool,
    pub group_names: Vec<Option<String>>,
    /// The groups inside a repeated part that can be empty. Java ends such a repetition with an empty turn.
    /// Group 0 is among them if that part may choose to be empty where it could go on.
    pub unsure_groups: Vec<usize>,
}

/// Unless `for_line_end`, the translation is right only for texts that do not end in a line break.
pub(super) fn translate(pattern: &str, for_line_end: bool) -> Result<Translation> {
    let mut translator = Translator {
        source: pattern,
        chars: expand_quotes(pattern),
        at: 0,
        flags: Flags::default(),
        for_line_end,
        can_be_empty: false,
        empty_choices: 0,
        result: Translation::default(),
    };
    let pattern = translator.alternatives()?;
    if translator.peek().is_some() {
        return Err(invalid(translator.source, "`)` has no `(` before it"));
    }
    Ok(Translation { pattern, ..translator.result })
}

/// Replaces each `\Q...\E` by escapes.
fn expand_quotes(pattern: &str) -> Vec<char> {
    let mut expanded = Vec::new();
    let mut rest = pattern;
    while let Some(c) = rest.chars().next() {
        if let Some(quoted) = rest.strip_prefix(r"\Q") {
            let (inside, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            expanded.extend(inside.chars().map(hex_escape).collect::<String>().chars());
            rest = after;
        } else {
            let mut chars = rest.chars();
            expanded.extend(chars.by_ref().take(if c == '\\' { 2 } else { 1 }));
            rest = chars.as_str();
        }
    }
    expanded
}

fn hex_escape(c: char) -> String {
    format!(r"\x{{{:X}}}", u32::from(c))
}

#[derive(Clone, Copy, Default)]
struct Flags {
    ignore_case: bool,
    unix_lines: bool,
    multiline: bool,
    dot_all: bool,
    unicode_case: bool,
    comments: bool,
    unicode_classes: bool,
}

/// What an escape that is allowed in a class stands for.
enum Escape {
    /// A code point, which may be a lone surrogate.
    Char(u32),
    Class(String),
}

struct Translator<'a> {
    source: &'a str,
    chars: Vec<char>,
    at: usize,
    flags: Flags,
    for_line_end: bool,
    /// Whether the part that was read last may match no text.
    can_be_empty: bool,
    /// How many parts so far try matching no text before they try more.
    empty_choices: usize,
    result: Translation,
}

impl Translator<'_> {
    fn peek(&mut self) -> Option<char> {
        while self.flags.comments {
            match self.chars.get(self.at)? {
                ' ' | '\t'..='\r' => self.at += 1,
                '#' => self.at += self.chars[self.at..].iter().take_while(|c| !matches!(c, '\n' | '\r')).count(),
                _ => break,
            }
        }
        self.chars.get(self.at).copied()
    }

    fn next_if(&mut self, accepts: impl Fn(char) -> bool) -> Option<char> {
        self.peek().filter(|c| accepts(*c)).inspect(|_| self.at += 1)
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.next_if(|c| c == wanted).is_some()
    }

    fn take_while(&mut self, most: usize, accepts: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.next_if(&accepts)).take(most).collect()
    }

    fn expect(&mut self, wanted: char) -> Result<()> {
        if self.eat(wanted) { Ok(()) } else { Err(invalid(self.source, &format!("`{wanted}` is missing"))) }
    }

    /// The next character, even if it is white space among comments.
    fn next_raw(&mut self) -> Result<char> {
        self.at += 1;
        self.chars.get(self.at - 1).copied().ok_or_else(|| invalid(self.source, "it ends too soon"))
    }

    fn backtracking(&mut self, piece: impl Into<String>) -> String {
        self.result.backtracks = true;
        piece.into()
    }

    fn alternatives(&mut self) -> Result<String> {
        let mut out = String::new();
        let (mut any_is_empty, mut last_is_empty) = (false, true);
        while let Some(c) = self.next_if(|c| c != ')') {
            let (first_group, empty_choices) = (self.result.group_names.len() + 1, self.empty_choices);
            let is_assertion = |next: &char| "AzZbBk123456789".contains(*next);
            self.can_be_empty =
                matches!(c, '^' | '$') || (c == '\\' && self.chars.get(self.at).is_some_and(is_assertion));
            if c == '|' {
                out.push('|');
                self.empty_choices += usize::from(last_is_empty);
                any_is_empty |= std::mem::replace(&mut last_is_empty, true);
            } else if let Some(atom) = self.atom(c)? {
                out += &self.quantified(atom, first_group, self.empty_choices > empty_choices)?;
                last_is_empty &= self.can_be_empty;
            }
        }
        self.can_be_empty = any_is_empty || last_is_empty;
        Ok(out)
    }

    /// `None` for a group that only sets flags.
    fn atom(&mut self, first: char) -> Result<Option<String>> {
        let breaks = self.line_breaks();
        Ok(Some(match first {
            '(' => return self.group(),
            '[' => self.class().map(|class| self.case_folded(class))?,
            '.' if self.flags.dot_all => "(?s:.)".to_owned(),
            '.' => format!("[^{breaks}]"),
            '^' if self.flags.multiline => {
                let guard = self.crlf_guard();
                self.backtracking(format!(r"(?:(?<![^{breaks}]){guard}(?!\z))"))
            }
            '^' => r"\A".to_owned(),
            '$' if self.flags.multiline => {
                let guard = self.crlf_guard();
                self.backtracking(format!("(?:(?![^{breaks}]){guard})"))
            }
            '$' => self.end_of_last_line(),
            '\\' => self.escape_outside_class()?,
            '*' | '+' | '?' => return Err(invalid(self.source, &format!("`{first}` has nothing to repeat"))),
            // Java repeats the empty string here.
            '{' => return self.counts().map(|_| self.next_if(|c| matches!(c, '?' | '+'))).map(|_| None),
            literal => self.literal(literal.into()),
        }))
    }

    fn line_breaks(&self) -> &'static str {
        if self.flags.unix_lines { r"\x0A" } else { LINE_BREAKS }
    }

    fn crlf_guard(&self) -> &'static str {
        if self.flags.unix_lines { "" } else { NOT_INSIDE_CRLF }
    }

    fn end_of_last_line(&mut self) -> String {
        self.result.has_line_end = true;
        if !self.for_line_end {
            return r"\z".to_owned();
        }
        let crlf = if self.flags.unix_lines { "" } else { r"\x0D\x0A|" };
        self.backtracking(format!(r"(?:(?=(?:{crlf}[{}])?\z){})", self.line_breaks(), self.crlf_guard()))
    }

    fn literal(&self, code: u32) -> String {
        match char::from_u32(code) {
            Some(c) if self.flags.ignore_case && c.is_alphabetic() => {
                self.case_folded(format!("[{}]", self.range(code, code)))
            }
            Some(c) if c.is_ascii_alphanumeric() => c.to_string(),
            Some(c) => hex_escape(c),
            None => NEVER.to_owned(),
        }
    }

    fn case_folded(&self, class: String) -> String {
        if self.flags.ignore_case && self.flags.unicode_case { format!("(?i:{class})") } else { class }
    }

    /// A range inside a class, with the other case of its ASCII letters if case is ignored.
    fn range(&self, first: u32, last: u32) -> String {
        let part = |low: u32, high: u32, flip: u32| {
            let (low, high) = (first.max(low), last.min(high));
            if low <= high { format!(r"\x{{{:X}}}-\x{{{:X}}}", low ^ flip, high ^ flip) } else { String::new() }
        };
        let mut range = part(0, 0xD7FF, 0) + &part(0xE000, char::MAX.into(), 0);
        if self.flags.ignore_case {
            range = range + &part('a'.into(), 'z'.into(), 0x20) + &part('A'.into(), 'Z'.into(), 0x20);
        }
        if range.is_empty() { NEVER.to_owned() } else { range }
    }

    fn quantified(&mut self, atom: String, first_group: usize, prefers_empty: bool) -> Result<String> {
        let quantifier = match self.next_if(|c| matches!(c, '*' | '+' | '?' | '{')) {
            None => return Ok(atom),
            Some('{') => self.counts()?,
            Some(symbol) => symbol.to_string(),
        };
        if self.can_be_empty && quantifier != "?" {
            self.result.unsure_groups.extend(first_group..=self.result.group_names.len());
            self.result.unsure_groups.extend(prefers_empty.then_some(0));
        }
        self.can_be_empty |= quantifier.starts_with(['*', '?']) || quantifier.starts_with("{0");
        Ok(match self.next_if(|c| matches!(c, '?' | '+')) {
            Some('+') => self.backtracking(format!("(?>{atom}{quantifier})")),
            Some(_) => {
                self.empty_choices += usize::from(self.can_be_empty);
                format!("{atom}{quantifier}?")
            }
            None => atom + &quantifier,
        })
    }

    /// The rest of `{n}`, `{n,}` or `{n,m}`.
    fn counts(&mut self) -> Result<String> {
        let least = self.take_while(usize::MAX, |c| c.is_ascii_digit());
        let most = if self.eat(',') { self.take_while(usize::MAX, |c| c.is_ascii_digit()) } else { least.clone() };
        let is_valid =
            least.parse::<i32>().is_ok_and(|least| most.is_empty() || most.parse().is_ok_and(|most| least <= most));
        if !is_valid || !self.eat('}') {
            return Err(invalid(self.source, "`{` must start a count such as `{2,5}`, or be escaped"));
        }
        Ok(format!("{{{least},{most}}}"))
    }

    fn group(&mut self) -> Result<Option<String>> {
        let outer_flags = self.flags;
        let opening = if !self.eat('?') {
            self.result.group_names.push(None);
            "(".to_owned()
        } else if let Some(kind) = self.next_if(|c| matches!(c, '=' | '!' | '>')) {
            self.backtracking(format!("(?{kind}"))
        } else if !self.eat('<') {
            self.read_flags();
            if self.eat(')') {
                return Ok(None);
            }
            self.expect(':').map(|()| "(?:".to_owned())?
        } else if let Some(kind) = self.next_if(|c| matches!(c, '=' | '!')) {
            self.backtracking(format!("(?<{kind}"))
        } else {
            let name = Some(self.group_name()?);
            if self.result.group_names.contains(&name) {
                return Err(invalid(self.source, "two groups have one name"));
            }
            self.result.group_names.push(name);
            "(".to_owned()
        };
        let body = self.alternatives()?;
        self.expect(')')?;
        self.flags = outer_flags;
        self.can_be_empty |= opening.ends_with(['=', '!']);
        Ok(Some(format!("{opening}{body})")))
    }

    fn group_name(&mut self) -> Result<String> {
        let name = self.take_while(usize::MAX, |c| c.is_ascii_alphanumeric());
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || !self.eat('>') {
            return Err(invalid(self.source, "a group's name is a letter, then letters and digits"));
        }
        Ok(name)
    }

    fn read_flags(&mut self) {
        let mut on = true;
        while let Some(flag) = self.next_if(|c| "idmsuxU-".contains(c)) {
            let flags = &mut self.flags;
            match flag {
                'i' => flags.ignore_case = on,
                'd' => flags.unix_lines = on,
                'm' => flags.multiline = on,
                's' => flags.dot_all = on,
                'u' => flags.unicode_case = on,
                'x' => flags.comments = on,
                'U' => (flags.unicode_classes, flags.unicode_case) = (on, on),
                _ => on = false,
            }
        }
    }

    fn escape_outside_class(&mut self) -> Result<String> {
        Ok(match self.next_raw()? {
            anchor @ ('A' | 'z' | 'b' | 'B') => format!(r"\{anchor}"),
            'Z' => self.end_of_last_line(),
            'R' => r"(?:\x0D\x0A|[\x0A-\x0D\x85\x{2028}\x{2029}])".to_owned(),
            letter @ ('G' | 'X' | 'N') => return Err(unsupported(self.source, &format!(r"it uses `\{letter}`"))),
            'k' => {
                self.expect('<')?;
                let name = Some(self.group_name()?);
                let index = self.result.group_names.iter().position(|known| *known == name);
                self.back_reference(1 + index.ok_or_else(|| invalid(self.source, r"`\k` names no group"))?)?
            }
            digit @ '1'..='9' => {
                let (mut index, groups) = (digit as usize - '0' as usize, self.result.group_names.len());
                let extended = |index: usize, c: char| c.to_digit(10).map(|digit| index * 10 + digit as usize);
                while let Some(longer) = self.peek().and_then(|c| extended(index, c)).filter(|index| *index <= groups) {
                    index = longer;
                    self.at += 1;
                }
                if index > groups { NEVER.to_owned() } else { self.back_reference(index)? }
            }
            other => match self.escape(other)? {
                Escape::Char(code) => self.literal(code),
                Escape::Class(class) => class,
            },
        })
    }

    fn back_reference(&mut self, index: usize) -> Result<String> {
        check_group(self.source, &self.result.unsure_groups, index)?;
        Ok(self.backtracking(format!(r"(?{}:\{index})", if self.flags.ignore_case { "i" } else { "" })))
    }

    fn escape(&mut self, letter: char) -> Result<Escape> {
        let class = |inside: &str| Escape::Class(format!("[{}{inside}]", if letter.is_uppercase() { "^" } else { "" }));
        if let Some(inside) = classes::shorthand(letter.to_ascii_lowercase(), self.flags.unicode_classes) {
            return Ok(class(inside));
        }
        let code = match letter {
            'p' | 'P' => return self.property().map(|inside| class(&inside)),
            't' => Some(9),
            'n' => Some(10),
            'f' => Some(12),
            'r' => Some(13),
            'a' => Some(7),
            'e' => Some(27),
            'c' => Some(u32::from(self.next_raw()?) ^ 64),
            '0' => {
                let most = if matches!(self.peek(), Some('0'..='3')) { 3 } else { 2 };
                u32::from_str_radix(&self.take_while(most, |c| c.is_digit(8)), 8).ok()
            }
            'x' if self.eat('{') => {
                let code = u32::from_str_radix(&self.take_while(8, |c| c.is_ascii_hexdigit()), 16).ok();
                code.filter(|code| *code <= char::MAX.into() && self.eat('}'))
            }
            'x' => self.hex(2),
            'u' => self.hex(4).map(|unit| self.with_low_surrogate(unit)),
            other => (!other.is_ascii_alphanumeric()).then_some(other.into()),
        };
        code.map(Escape::Char).ok_or_else(|| invalid(self.source, &format!(r"the escape `\{letter}` is wrong")))
    }

    fn hex(&mut self, digits: usize) -> Option<u32> {
        let text = self.take_while(digits, |c| c.is_ascii_hexdigit());
        u32::from_str_radix(&text, 16).ok().filter(|_| text.len() == digits)
    }

    fn with_low_surrogate(&mut self, high: u32) -> u32 {
        let start = self.at;
        let is_pair = (0xD800..0xDC00).contains(&high) && self.eat('\\') && self.eat('u');
        if let Some(low @ 0xDC00..0xE000) = is_pair.then(|| self.hex(4)).flatten() {
            return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
        }
        self.at = start;
        high
    }

    fn property(&mut self) -> Result<String> {
        let name = if self.eat('{') {
            let name = self.take_while(usize::MAX, |c| c != '}');
            self.expect('}').map(|()| name)?
        } else {
            self.next_raw()?.to_string()
        };
        classes::property(&name, self.flags.unicode_classes, self.flags.ignore_case).ok_or_else(|| {
            let reason = format!("the property `{name}` is unknown");
            let may_be_javas = classes::block_name(&name).is_some() || name.starts_with("java");
            if may_be_javas { unsupported(self.source, &reason) } else { invalid(self.source, &reason) }
        })
    }

    /// The rest of a class, after its `[`.
    fn class(&mut self) -> Result<String> {
        let negation = if self.eat('^') { "^" } else { "" };
        // The class is the intersection of these and `union`.
        let mut operands = Vec::new();
        let mut union = String::new();
        loop {
            match self.next_if(|_| true).ok_or_else(|| invalid(self.source, "`]` is missing"))? {
                ']' if !(union.is_empty() && operands.is_empty()) => break,
                '[' => union += &self.class()?,
                '&' if self.eat('&') => operands.push(std::mem::take(&mut union)),
                first => union += &self.class_member(first)?,
            }
        }
        operands.push(union);
        operands.retain(|operand| !operand.is_empty());
        Ok(format!("[{negation}{}]", operands.join("&&")))
    }

    fn class_member(&mut self, first: char) -> Result<String> {
        let first = match self.class_char(first)? {
            Escape::Char(code) => code,
            Escape::Class(class) => return Ok(class),
        };
        if self.peek() != Some('-') || matches!(self.chars.get(self.at + 1), Some('[' | ']')) {
            return Ok(self.range(first, first));
        }
        self.at += 1;
        let last = self.next_raw()?;
        match self.class_char(last)? {
            Escape::Char(last) if first <= last => Ok(self.range(first, last)),
            _ => Err(invalid(self.source, "a range of characters is wrong")),
        }
    }

    fn class_char(&mut self, first: char) -> Result<Escape> {
        if first == '\\' {
            self.next_raw().and_then(|letter| self.escape(letter))
        } else {
            Ok(Escape::Char(first.into()))
        }
    }
}
