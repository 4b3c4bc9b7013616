//! Shows each statement's output once, however often a scheduler sends it.
//!
//! A query that runs again may give its rows in another order. So output is held back until its statement
//! ends, and dropped if the scheduler is lost before that. Of a larger result, what was shown must come again
//! byte for byte.

use std::collections::HashSet;

use headrace_plan::job::Event;
use headrace_plan::{Error, Result};

const MOST_HELD_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Transcript {
    /// Whether the job outlasts its scheduler.
    pub may_repeat: bool,
    /// The first statement that has not been shown in full.
    wanted: usize,
    /// The statement whose events are arriving.
    current: usize,
    /// Of the output of `wanted`: what has been shown, and what this scheduler has sent.
    shown: Digest,
    sent: Digest,
    held: Vec<Event>,
    /// The notes of `wanted` that have been shown, and those that were before this scheduler.
    notes: HashSet<String>,
    old_notes: HashSet<String>,
}

#[derive(Clone, Default)]
struct Digest {
    bytes: usize,
    sum: crc32fast::Hasher,
}

impl Digest {
    fn add(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len();
        self.sum.update(bytes);
    }
}

impl Transcript {
    pub fn new(may_repeat: bool) -> Self {
        Self { may_repeat, ..Self::default() }
    }

    /// Another scheduler will send the job's events from the start.
    pub fn rewind(&mut self) {
        (self.current, self.sent, self.held) = Default::default();
        self.old_notes.clone_from(&self.notes);
    }

    pub fn hear(&mut self, event: Event, show: &mut impl FnMut(Event) -> Result<()>) -> Result<()> {
        match event {
            Event::Output(_) | Event::Note(_) if self.current < self.wanted => return Ok(()),
            Event::Note(text) if self.old_notes.contains(&text) => return Ok(()),
            Event::Output(mut bytes) => {
                let repeated = self.shown.bytes.saturating_sub(self.sent.bytes).min(bytes.len());
                self.sent.add(&bytes[..repeated]);
                let is_caught_up = repeated > 0 && self.sent.bytes == self.shown.bytes;
                if is_caught_up && self.sent.sum.clone().finalize() != self.shown.sum.clone().finalize() {
                    return Err(differs());
                }
                bytes.drain(..repeated);
                self.sent.add(&bytes);
                self.held.extend((!bytes.is_empty()).then_some(Event::Output(bytes)));
                if self.may_repeat && self.sent.bytes <= MOST_HELD_BYTES {
                    return Ok(());
                }
            }
            Event::Note(_) if !self.held.is_empty() => {
                self.held.push(event);
                return Ok(());
            }
            Event::Note(_) => self.held.push(event),
            Event::Progress(_) => return show(event),
        }
        self.flush(show)
    }

    /// All statements before `index` have ended.
    pub fn move_to(&mut self, index: usize, show: &mut impl FnMut(Event) -> Result<()>) -> Result<()> {
        self.current = index;
        if index <= self.wanted {
            return Ok(());
        }
        if self.sent.bytes < self.shown.bytes {
            return Err(differs());
        }
        self.flush(show)?;
        *self = Self { wanted: index, current: index, ..Self::new(self.may_repeat) };
        Ok(())
    }

    pub fn flush(&mut self, show: &mut impl FnMut(Event) -> Result<()>) -> Result<()> {
        for event in std::mem::take(&mut self.held) {
            if let Event::Note(text) = &event {
                self.notes.insert(text.clone());
            }
            show(event)?;
        }
        if self.sent.bytes > self.shown.bytes {
            self.shown = self.sent.clone();
        }
        Ok(())
    }
}

fn differs() -> Error {
    Error::failed(
        "The scheduler was lost while a large result was being printed, and the query then gave its rows in \
         another order. Run it again. A result that is ordered, or written with --output, survives this.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each inner list is what one scheduler sends of a statement. The last one ends it.
    fn shown(schedulers: &[&[&[u8]]]) -> Result<Vec<u8>> {
        let (mut transcript, mut all) = (Transcript::new(true), Vec::new());
        let mut show = |event| {
            if let Event::Output(bytes) = event {
                all.extend(bytes);
            }
            Ok(())
        };
        for pieces in schedulers {
            transcript.rewind();
            pieces.iter().try_for_each(|piece| transcript.hear(Event::Output(piece.to_vec()), &mut show))?;
        }
        transcript.move_to(1, &mut show)?;
        transcript.rewind();
        transcript.hear(Event::Output(b"once more".to_vec()), &mut show)?;
        transcript.move_to(2, &mut show)?;
        Ok(all)
    }

    #[test]
    fn a_small_result_may_come_again_in_any_order() {
        assert_eq!(shown(&[&[b"a"], &[b"b", b"a"]]).unwrap(), b"ba");
    }

    #[test]
    fn a_large_result_goes_on_only_if_it_begins_alike() {
        let large = vec![7; MOST_HELD_BYTES + 1];
        let whole = [large.as_slice(), b"end"].concat();
        assert!(shown(&[&[&large], &[&whole[..9]], &[&whole[..5], &whole[5..]]]).unwrap() == whole);
        assert!(shown(&[&[&large], &[b"x", &large]]).is_err());
        assert!(shown(&[&[&large], &[&large[1..]]]).is_err());
    }
}
