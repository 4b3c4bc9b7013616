//! Bounds the depth and the size of what the parser builds.

use headrace_plan::Result;

use crate::parser::Parser;
use crate::{MAX_CHAIN, MAX_NESTING, MAX_REPEATED_BYTES};

#[derive(Default)]
pub(crate) struct Usage {
    /// How many rules are waiting for an inner one.
    nesting: usize,
    /// The height of the tallest tree that the innermost waiting rule has built.
    height: usize,
    repeated_bytes: usize,
}

impl Parser<'_> {
    /// Applies a rule that may contain itself.
    pub fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.usage.nesting == MAX_NESTING {
            return self.too_complex(format!("nests more than {MAX_NESTING} levels deep"));
        }
        let siblings = std::mem::take(&mut self.usage.height);
        self.usage.nesting += 1;
        let result = rule(self);
        self.usage.nesting -= 1;
        self.usage.height = siblings.max(self.usage.height + 1);
        result
    }

    /// Counts one more operator, join, `UNION` or CTE on top of what has been read.
    pub fn chain(&mut self) -> Result<()> {
        self.usage.height += 1;
        if self.usage.height > MAX_CHAIN {
            return self.too_complex(format!("chains more than {MAX_CHAIN} operations"));
        }
        Ok(())
    }

    /// The length of what has been read, with its abbreviations written out.
    pub fn length(&self) -> usize {
        self.offset() + self.usage.repeated_bytes
    }

    /// What `rule` reads, and its length.
    pub fn measured<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, usize)> {
        let start = self.length();
        Ok((rule(self)?, self.length().saturating_sub(start)))
    }

    /// Must come before copying something of this length, since copies inside copies grow exponentially.
    pub fn repeat(&mut self, length: usize, times: usize) -> Result<()> {
        self.usage.repeated_bytes = self.usage.repeated_bytes.saturating_add(length.saturating_mul(times));
        if self.usage.repeated_bytes > MAX_REPEATED_BYTES {
            let limit = MAX_REPEATED_BYTES >> 20;
            return self.too_complex(format!("repeats more than {limit} MiB of its text once it is written out"));
        }
        Ok(())
    }

    fn too_complex<T>(&self, how: String) -> Result<T> {
        self.invalid("FAILED_TO_PARSE_TOO_COMPLEX", format!("The statement {how}. Split it into smaller ones."))
    }
}
