//! Damages valid texts, and runs a parser on each.

use std::panic::{AssertUnwindSafe, catch_unwind};

use headrace_plan::{ErrorKind, Result};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

/// Characters of each width, those whose case changes their width, and those that end a line or a text.
const AWKWARD: [&str; 10] = ["é", "日", "😀", "İ", "\u{feff}", "\0", "\r", "\n", "\t", " "];
const STACK_BYTES: usize = 256 << 20;

pub struct Corpus {
    pub texts: Vec<String>,
    /// Pieces that mean something in the language.
    pub splinters: Vec<&'static str>,
}

impl Corpus {
    /// `splinters` has a blank between each two.
    pub fn new(texts: impl IntoIterator<Item: Into<String>>, splinters: &'static str) -> Self {
        Self {
            texts: texts.into_iter().map(Into::into).collect(),
            splinters: splinters.split(' ').chain(AWKWARD).collect(),
        }
    }

    fn any(&self, random: &mut StdRng) -> Vec<char> {
        self.texts.choose(random).unwrap().chars().collect()
    }

    pub fn damaged(&self, random: &mut StdRng) -> String {
        let mut text = self.any(random);
        for _ in 0..*[1, 1, 1, 2, 4].choose(random).unwrap() {
            let place = span(&text, random);
            let new: Vec<char> = match random.random_range(0..8) {
                0 => Vec::new(),
                1 => text[place.clone()].repeat(random.random_range(2..4)),
                2 | 3 => {
                    let other = self.any(random);
                    other[span(&other, random)].to_vec()
                }
                4 if random.random_bool(0.3) => {
                    text.truncate(place.end);
                    continue;
                }
                _ => self.splinters.choose(random).unwrap().chars().collect(),
            };
            text.splice(place, new);
        }
        text.into_iter().collect()
    }

    /// Runs `parse` on `count` damaged texts. It must accept some and refuse some, or the test shows nothing.
    pub fn fuzz(&self, count: u64, parse: impl Fn(&str, &mut StdRng) -> Result<()> + Sync) {
        let number = |name| std::env::var(name).map_or(1, |text| text.parse::<u64>().unwrap());
        let count = count * number("HEADRACE_FUZZ_ROUNDS");
        let run = || {
            let mut random = StdRng::seed_from_u64(number("HEADRACE_FUZZ_SEED"));
            let (mut accepted, mut faults) = (0, Vec::new());
            for _ in 0..count {
                let text = self.damaged(&mut random);
                match catch_unwind(AssertUnwindSafe(|| parse(&text, &mut random))) {
                    Ok(Ok(())) => accepted += 1,
                    Ok(Err(error)) if error.kind != ErrorKind::Internal => {}
                    Ok(Err(error)) => faults.push(format!("{text:?}: {error}")),
                    Err(_) => faults.push(format!("{text:?}: panicked")),
                }
            }
            assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults[..faults.len().min(20)].join("\n"));
            assert!(0 < accepted && accepted < count, "{accepted} of {count} were accepted");
        };
        std::thread::scope(|scope| {
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, run).unwrap().join().unwrap();
        });
    }
}

/// A few characters, or one or two whole words.
fn span(text: &[char], random: &mut StdRng) -> std::ops::Range<usize> {
    let mut start = random.random_range(0..=text.len());
    let mut end = (start + random.random_range(0..4)).min(text.len());
    if random.random_bool(0.5) {
        start -= text[..start].iter().rev().take_while(|c| c.is_alphanumeric()).count();
        end += text[end..].iter().take_while(|c| c.is_alphanumeric()).count();
    }
    start..end
}
