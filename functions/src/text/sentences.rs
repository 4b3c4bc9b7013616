//! `sentences`, by the rules of Java's `BreakIterator`.

use std::sync::Arc;

use arrow::array::{ListBuilder, StringViewBuilder};
use headrace_plan::{DataType, Error, Result};
use regex::Regex;

use super::STRING;
use crate::kernel::body;
use crate::{Family, Function, Kernel};

pub(super) static FAMILY: Family = Family {
    functions: &[Function::scalar("sentences", 1, 3, |mut call| {
        call.cast_args(&[STRING])?;
        call.run(&SENTENCES, DataType::array(DataType::array(STRING)))
    })
    .showing_defaults(&["", ""])
    .differing("Chinese, Japanese, Thai and Indic text is refused, as is stray punctuation after a full stop.")],
    kernels: &[&SENTENCES],
};

struct Rules {
    /// Matches the end of a sentence.
    sentence_end: Regex,
    token: Regex,
    /// The scripts that have rules of their own, and punctuation on which Java's rules are erratic.
    refused: Regex,
}

impl Rules {
    fn new() -> Result<Self> {
        let (space, closing) = (r"[\t\r\f\n\u2028\p{Zs}]", r#"\p{Pe}\p{Pf}"'"#);
        let opening = format!(r#"[["'][^\p{{L}}\p{{N}}{space}{closing}!?.,\u2029]]"#);
        let sentence_end = format!(
            r"[!?][!?.{closing}]*{space}*\u2029?|\.[.{closing}]*(?:{space}[\p{{L}}--\p{{Ll}}]|{space}{{2,}}\p{{L}}|{space}*{opening}+\p{{L}})|\u2029"
        );
        let word = r#"(?:(?:\p{L}\p{M}*)+(?:[\p{Pd}\p{Pc}\u2027"'.](?:\p{L}\p{M}*)+)*)"#;
        let number = r#"(?:\p{N}+(?:["',\u066B.]\p{N}+)*)"#;
        let tail = format!(r"(?:{number}{word})*(?:{number}[%&¢\u066A‰‱]?)?");
        let stray = format!(r#"\s+["']|\s\s[^\s\p{{L}}]|\s*[{opening}--["']]["']*(?:\P{{L}}|$)"#);
        let compile = |pattern: &str| Regex::new(pattern).map_err(Error::internal);
        Ok(Self {
            sentence_end: compile(&sentence_end)?,
            token: compile(&format!(r"[[\p{{Sc}}#.]--¢]{tail}|{word}?{tail}"))?,
            refused: compile(&format!(
                r"[\u0900-\u0EFF\u3000-\u9FFF\uF900-\uFFEF\p{{Cf}}]|\.[.{closing}]*(?:{stray})"
            ))?,
        })
    }

    /// The bytes of the first sentence.
    fn first_length(&self, text: &str) -> usize {
        let Some(end) = self.sentence_end.find(text) else { return text.len() };
        if !end.as_str().starts_with('.') {
            return end.end();
        }
        // After a full stop, the match has looked ahead at the start of the next sentence.
        let closed = end.as_str().trim_start_matches(['.', ')', ']', '}', '"', '\'', '’', '”', '»']);
        end.end() - closed.trim_start().len()
    }
}

static SENTENCES: Kernel = Kernel::prepared("sentences", |_| {
    let rules = Rules::new()?;
    body(move |args| {
        let (texts, mut lists) =
            (args.column::<&str>(0)?, ListBuilder::new(ListBuilder::new(StringViewBuilder::new())));
        for row in 0..args.rows() {
            let mut rest = texts.get(row).unwrap_or_default();
            if rules.refused.is_match(rest) {
                return Err(Error::unsupported(
                    "Headrace's `sentences` does not split Chinese, Japanese, Thai or Indic text, or stray punctuation after a full stop.",
                ));
            }
            while !rest.is_empty() {
                let (sentence, after) = rest.split_at(rules.first_length(rest));
                let tokens = rules.token.find_iter(sentence).map(|token| token.as_str());
                lists.values().append_value(tokens.filter(|token| token.starts_with(char::is_alphanumeric)).map(Some));
                rest = after;
            }
            lists.append(texts.get(row).is_some());
        }
        Ok(Arc::new(lists.finish()))
    })
});
