//! Where secrets stand in text. Patterns serve where a parser cannot: the text may be malformed, or a log line.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::settings::{Setting, ValueKind};

/// How the name of a secret ends, in lower case and without separators.
const ENDINGS: [&str; 14] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "credential",
    "credentials",
    "secretkey",
    "accesskey",
    "accountkey",
    "apikey",
    "privatekey",
    "connectionstring",
    "authorization",
];
/// Also the names of columns, which are keys in a Flow.
const COMMON_WORDS: [&str; 4] = ["token", "credential", "credentials", "authorization"];

const NAME: &str = r#"["'`]?(?<name>[0-9A-Za-z_.-]+)["'`]?"#;
/// An unclosed quote runs to the end.
const QUOTED: &str = r#"'(?<single>(?:[^'\\]|\\.|'')*)'?|"(?<double>(?:[^"\\]|\\.)*)"?"#;

struct Patterns {
    url_password: Regex,
    url_parameter: Regex,
    set: Regex,
    option_list: Regex,
    option: Regex,
    key: Regex,
    scalar: Regex,
    flow_scalar: Regex,
    placeholder: Regex,
    column_type: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let compile = |text: &str| crate::pattern(&format!("(?s){text}"));
    Patterns {
        // Hadoop's URLs hold keys with slashes. After a port, a slash starts the path.
        url_password: compile(r#"://[^\s/:@'"\[]*:(?<bare>[^\s/'"]+|[0-9]*[^\s0-9/'"][^\s'"@]*)@"#),
        url_parameter: compile(r#"[?&;](?<name>[0-9A-Za-z_.-]+)=(?<bare>(?:[^\s&;'"`\\]|\\[^"])+)"#),
        set: compile(&format!(
            r"(?:\A|;)(?:\s|--(?:\\\n|[^\n])*\n|/\*(?:[^*]|\*+[^*/])*\*+/)*(?i-u:SET\s+(?:VAR\s+|VARIABLE\s+)?)(?:\w+:)?{NAME}\s*=\s*(?:{QUOTED}|(?<bare>[^;]*[^;\s]))"
        )),
        option_list: compile(&format!(r#"(?i-u:OPTIONS|PROPERTIES)\s*\((?<list>(?:{QUOTED}|[^'")])*)"#)),
        option: compile(&format!(r#"{NAME}\s*=?\s*(?:{QUOTED}|(?<bare>[^\s,'"]+))"#)),
        key: compile(&format!(r#"(?:(?m:^)(?<indent>[ \t-]*)|[{{,]\s*){NAME}[ \t]*:[ \t]*"#)),
        scalar: compile(&format!(r"\A(?:{QUOTED}|(?<bare>[^\s{{\[#]\S*(?:[ \t]+[^\s#]\S*)*))")),
        flow_scalar: compile(&format!(r"\A(?:{QUOTED}|(?<bare>\$\{{[^}}]*\}}|[^\s,{{}}\[][^\n,}}]*))")),
        placeholder: compile(r"\A\$?\{+\s*(?:\w+:)?(?<name>[^\s{}]+)\s*\}+\z"),
        column_type: compile(r"\A(?i-u:string|binary|(?:var)?char\(\d+\)|null)(?:\z|[\s>,])"),
    }
});

/// Whether a setting, parameter, option or variable of this name holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    if let Some(setting) = Setting::named(name) {
        return setting.kind == ValueKind::Secret;
    }
    let letters = name.replace(['.', '_', '-'], "").to_lowercase();
    ENDINGS.iter().any(|ending| letters.ends_with(ending))
}

/// Where the secrets in `text` are, by their starts. They may overlap.
pub(super) fn values(text: &str) -> Vec<Range<usize>> {
    let mut found = places(text);
    found.retain(|place| !place.is_empty() && !PATTERNS.placeholder.is_match(&text[place.clone()]));
    found.sort_by_key(|place| place.start);
    found
}

/// The names of the parameters that stand in for secrets, as in `password: ${name}`.
pub(super) fn placeholders(text: &str) -> impl Iterator<Item = &str> {
    places(text)
        .into_iter()
        .filter_map(|place| Some(PATTERNS.placeholder.captures(&text[place])?.name("name")?.as_str()))
}

fn places(text: &str) -> Vec<Range<usize>> {
    let patterns = &*PATTERNS;
    let is_secret = |found: &Captures| is_secret_name(&found["name"]);
    let is_signature = |found: &Captures| {
        ["sig", "pwd", "x-amz-signature"].iter().any(|name| found["name"].eq_ignore_ascii_case(name))
    };
    let in_urls = patterns.url_parameter.captures_iter(text).filter(|found| is_secret(found) || is_signature(found));
    let mut places: Vec<_> = (patterns.url_password.captures_iter(text).chain(in_urls))
        .chain(patterns.set.captures_iter(text).filter(is_secret))
        .filter_map(|found| value(&found, 0))
        .collect();
    for list in patterns.option_list.captures_iter(text).filter_map(|found| found.name("list")) {
        let options = patterns.option.captures_iter(list.as_str()).filter(is_secret);
        places.extend(options.filter_map(|found| value(&found, list.start())));
    }
    let is_common = |found: &Captures| COMMON_WORDS.iter().any(|word| found["name"].eq_ignore_ascii_case(word));
    let keys = patterns.key.captures_iter(text).filter(|found| is_secret(found) && !is_common(found));
    // A column called `password` may be given a type, or be masked, as in `sha2(password)`.
    let is_column = |key: &Captures, value: &str| {
        patterns.column_type.is_match(value) || value.contains(&format!("({}", &key["name"]))
    };
    places.extend(keys.filter_map(|key| yaml_value(text, &key).filter(|place| !is_column(&key, &text[place.clone()]))));
    places
}

fn value(found: &Captures, offset: usize) -> Option<Range<usize>> {
    let value = ["single", "double", "bare"].into_iter().find_map(|group| found.name(group))?;
    Some(offset + value.start()..offset + value.end())
}

fn yaml_value(text: &str, key: &Captures) -> Option<Range<usize>> {
    let start = key.get_match().end();
    let rest = &text[start..];
    let Some(indent) = key.name("indent") else { return value(&PATTERNS.flow_scalar.captures(rest)?, start) };
    if !rest.starts_with(['|', '>']) {
        return value(&PATTERNS.scalar.captures(rest)?, start);
    }
    let (header, below) = rest.split_once('\n')?;
    let is_inside = |line: &&str| line.trim().is_empty() || line.len() - line.trim_start().len() > indent.len();
    let block = &below[..below.split_inclusive('\n').take_while(is_inside).map(str::len).sum::<usize>()];
    let first = start + header.len() + 1 + block.len() - block.trim_start().len();
    Some(first..first + block.trim().len())
}
