//! The engine for patterns that need no backtracking.

use std::ops::Range;

use regex_automata::meta::Regex;
use regex_automata::util::captures::Captures;
use regex_automata::util::prefilter::Prefilter;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, MatchKind};

#[derive(Debug, Clone)]
pub struct Linear {
    regex: Regex,
    /// Finds where a match could start.
    starts: Option<Prefilter>,
}

impl Linear {
    pub fn new(pattern: &str, size_limit: usize) -> Result<Self, String> {
        let tree = syntax::parse(pattern).map_err(|error| error.to_string())?;
        let regex = Regex::builder().configure(Regex::config().nfa_size_limit(Some(size_limit))).build_from_hir(&tree);
        let regex =
            regex.map_err(|error| error.size_limit().map_or(error.to_string(), |_| "it is too large".into()))?;
        let starts = Prefilter::from_hir_prefix(MatchKind::LeftmostFirst, &tree).filter(|starts| {
            tree.properties().look_set_prefix().is_empty() && (starts.is_fast() || starts.max_needle_len() == 1)
        });
        Ok(Self { regex, starts })
    }

    #[inline]
    pub fn is_match(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }

    pub fn create_captures(&self) -> Captures {
        self.regex.create_captures()
    }

    /// The bytes of the first match from byte `from` on. Also fills `groups`.
    #[inline]
    pub fn find(&self, text: &str, from: usize, mut groups: Option<&mut Captures>) -> Option<Range<usize>> {
        let mut search = |input: &Input| match &mut groups {
            Some(groups) => {
                self.regex.search_captures(input, groups);
                groups.get_match()
            }
            None => self.regex.search(input),
        };
        let mut input = Input::new(text).range(from..);
        // The first place that could start a match mostly does, and a search from a known start takes one pass, not
        // two or three. Trying only that place keeps the time linear.
        if let Some(starts) = &self.starts {
            input.set_start(starts.find(text.as_bytes(), input.get_span())?.start);
            if let Some(found) = search(&input.clone().anchored(Anchored::Yes)) {
                return Some(found.range());
            }
        }
        search(&input).map(|found| found.range())
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn finds_what_a_plain_search_finds() {
        let mut random = StdRng::seed_from_u64(7);
        let mut text_of = |parts: &[&str]| {
            (0..random.random_range(0..7)).map(|_| *parts.choose(&mut random).unwrap()).collect::<String>()
        };
        for _ in 0..300 {
            let pattern = text_of(&["a", "é", "(ab|a)", "(b)?", "[ab]+", "é*", r"\b", "^", "|"]);
            let (plain, linear) = (regex::Regex::new(&pattern).unwrap(), Linear::new(&pattern, 1 << 20).unwrap());
            let mut groups = linear.create_captures();
            for text in (0..20).map(|_| text_of(&["a", "b", "é", " "])) {
                let from = text.char_indices().nth(1).map_or(0, |(at, _)| at);
                let wanted = plain.captures_at(&text, from);
                let group = |index| wanted.as_ref().and_then(|groups| groups.get(index)).map(|found| found.range());
                assert_eq!(linear.find(&text, from, None), group(0), "{pattern} in {text}");
                if linear.find(&text, from, Some(&mut groups)).is_some() {
                    assert_eq!(groups.get_group(1).map(|span| span.range()), group(1), "{pattern} in {text}");
                }
            }
        }
    }
}
