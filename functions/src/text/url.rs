//! URLs, as `java.net.URI`, `URLEncoder` and `URLDecoder` treat them. Nothing is normalised.

use std::net::Ipv6Addr;
use std::ops::Range;

use headrace_plan::Error;

use super::STRING;
use super::characters::rewrite;
use super::encodings::{UPPER_HEX, read_hex, write_hex};
use super::prepared::Prepared;
use super::regex::JavaRegex;
use super::views::part_of_each;
use crate::{Family, Function, Kernel};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("parse_url try_parse_url", 2, 3, |mut call| {
            super::expect_strings(&mut call)?;
            PARSE.call(call.args, STRING, &call.semantics.spark(call.semantics.ansi && call.name == "parse_url"))
        }),
        Function::simple("url_encode", &[STRING], &STRING, &ENCODE),
        Function::scalar("url_decode try_url_decode", 1, 1, |mut call| {
            call.cast_args(&[STRING])?;
            DECODE.call(call.args, STRING, &call.semantics.spark(call.name == "url_decode"))
        }),
    ],
    kernels: &[&PARSE, &ENCODE, &DECODE],
};

static ENCODE: Kernel = Kernel::new("url_encode", |args| {
    rewrite(args, |text, out| {
        for byte in text.bytes() {
            match byte {
                b' ' => out.push('+'),
                b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'.' | b'-' | b'*' | b'_' => out.push(char::from(byte)),
                _ => {
                    out.push('%');
                    write_hex(&[byte], UPPER_HEX, out);
                }
            }
        }
    })
})
.strict();

static DECODE: Kernel = Kernel::new("url_decode", |args| {
    let (texts, mut bytes) = (args.column::<&str>(0)?, Vec::new());
    args.write_strings(|row, out| {
        bytes.clear();
        let is_valid = texts.value(row).split('%').enumerate().all(|(index, piece)| {
            let escape_and_rest = piece.as_bytes().split_at_checked(if index == 0 { 0 } else { 2 });
            let rest = escape_and_rest.and_then(|(escape, rest)| read_hex(escape, &mut bytes).map(|()| rest));
            rest.map(|rest| bytes.extend(rest.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }))).is_some()
        });
        if !is_valid && args.ansi() {
            let message = format!(
                "In `{}`, a `%` lacks its two hexadecimal digits. Use `try_url_decode` to get NULL instead.",
                texts.value(row)
            );
            return Err(Error::runtime("CANNOT_DECODE_URL", message));
        }
        out.push_str(&String::from_utf8_lossy(&bytes));
        Ok(is_valid)
    })
})
.raising();

static PARSE: Kernel = Kernel::new("parse_url", |args| {
    let names = args.column::<&str>(1)?;
    // Spark puts the key into a regular expression as it is.
    let key_matcher = |key| Ok(JavaRegex::shared(&format!("(&|^){key}=([^&]*)"))?.matcher(true));
    let mut keys = (args.count() == 3).then(|| Prepared::new(args, 2, key_matcher)).transpose()?;
    part_of_each(args, |row, text| {
        if keys.is_some() && names.value(row) != "QUERY" {
            return Ok(None);
        }
        let url = Url::parse(text);
        if url.is_none() && args.ansi() {
            return Err(Error::runtime(
                "INVALID_URL",
                format!("`{text}` is not a URL. Use `try_parse_url` to get NULL instead."),
            ));
        }
        let Some(part) = url.and_then(|url| url.part(text, names.value(row))) else { return Ok(None) };
        let Some(keys) = &mut keys else { return Ok(Some(part)) };
        let matcher = keys.get(row)?;
        let value = matcher.find(&text[part.clone()], &mut 0)?.and_then(|_| matcher.group(2));
        Ok(value.map(|value| part.start + value.start..part.start + value.end))
    })
})
.raising();

#[derive(Default)]
struct Url<'a> {
    scheme: Option<&'a str>,
    authority: Option<&'a str>,
    user: Option<&'a str>,
    host: Option<&'a str>,
    path: Option<&'a str>,
    query: Option<&'a str>,
    fragment: Option<&'a str>,
}

const RESERVED: &[u8] = b";/?:@&=+$,[]";

impl<'a> Url<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (mut rest, fragment) = split_off(text, '#');
        let mut url = Self { fragment, ..Self::default() };
        if let Some(colon) = rest.find([':', '/', '?']).filter(|at| rest.as_bytes()[*at] == b':') {
            let scheme = &rest[..colon];
            let is_valid = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
                && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
            (url.scheme, rest) = (Some(is_valid.then_some(scheme)?), &rest[colon + 1..]);
            if !rest.starts_with('/') {
                return (!rest.is_empty()
                    && is_made_of(rest, RESERVED)
                    && fragment.is_none_or(|text| is_made_of(text, RESERVED)))
                .then_some(url);
            }
        }
        (rest, url.query) = split_off(rest, '?');
        if let Some(after) = rest.strip_prefix("//") {
            let (authority, path) = after.split_at(after.find('/').unwrap_or(after.len()));
            if authority.is_empty() && text.ends_with("//") && path.is_empty() && url.query.or(fragment).is_none() {
                return None;
            }
            (url.user, url.host) =
                server(authority).or_else(|| is_made_of(authority, b"$,;:@&=+").then_some((None, None)))?;
            (url.authority, rest) = (Some(authority).filter(|text| !text.is_empty()), path);
        }
        url.path = Some(rest);
        let is_valid = is_made_of(rest, b":@&=+$,;/")
            && [url.query, fragment].into_iter().flatten().all(|text| is_made_of(text, RESERVED));
        is_valid.then_some(url)
    }

    /// The bytes of a part, in the `text` that was parsed.
    fn part(&self, text: &str, name: &str) -> Option<Range<usize>> {
        let range = |part: &str| {
            let start = part.as_ptr().addr() - text.as_ptr().addr();
            start..start + part.len()
        };
        match name {
            "PROTOCOL" => self.scheme.map(range),
            "AUTHORITY" => self.authority.map(range),
            "USERINFO" => self.user.map(range),
            "HOST" => self.host.map(range),
            "PATH" => self.path.map(range),
            "QUERY" => self.query.map(range),
            "REF" => self.fragment.map(range),
            "FILE" => self.path.map(|path| range(path).start..range(self.query.unwrap_or(path)).end),
            _ => None,
        }
    }
}

fn split_off(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(before, after)| (before, Some(after)))
}

/// Whether the text has only unreserved characters, escapes and those of `extra`.
fn is_made_of(text: &str, extra: &[u8]) -> bool {
    text.char_indices().all(|(at, c)| match c {
        'a'..='z' | 'A'..='Z' | '0'..='9' | '_' | '-' | '!' | '.' | '~' | '\'' | '(' | ')' | '*' => true,
        '%' => text.as_bytes().get(at + 1..at + 3).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)),
        '\0'..='\x7f' => extra.contains(&(c as u8)),
        _ => !c.is_control() && !c.is_whitespace(),
    })
}

/// The user and the host, if the authority is `user@host:port`.
fn server(authority: &str) -> Option<(Option<&str>, Option<&str>)> {
    let (user, rest) = authority.split_once('@').map_or((None, authority), |(user, rest)| (Some(user), rest));
    let host_length = if rest.starts_with('[') { rest.find(']')? + 1 } else { rest.find(':').unwrap_or(rest.len()) };
    let (host, port) = rest.split_at(host_length);
    let is_port =
        |digits: &str| digits.is_empty() || (!digits.starts_with(['+', '-']) && digits.parse::<i32>().is_ok());
    let is_valid = user.is_none_or(|user| is_made_of(user, b";:&=+$,"))
        && (port.is_empty() || port.strip_prefix(':').is_some_and(is_port))
        && is_host(host);
    is_valid.then_some((user, Some(host)))
}

fn is_host(host: &str) -> bool {
    if let Some(address) = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        return split_off(address, '%').0.parse::<Ipv6Addr>().is_ok();
    }
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let name = host.strip_suffix('.').unwrap_or(host);
    let is_ipv4 = || host.split('.').count() == 4 && host.split('.').all(|part| part.parse::<u8>().is_ok());
    let ends_in_word =
        name.rsplit_once('.').is_none_or(|(_, last)| last.starts_with(|c: char| c.is_ascii_alphabetic()));
    name.split('.').all(is_label) && (ends_in_word || is_ipv4())
}
