//! Arguments that must be compiled before use, such as patterns and zones.

use std::collections::HashMap;

use headrace_plan::Result;

use crate::Args;
use crate::kernel::Column;

/// The most compiled values that one batch keeps.
const CAPACITY: usize = 256;

/// Compiles each distinct value of a string argument once in a batch, when a row first needs it.
pub struct Prepared<'a, T, F> {
    column: Column<'a, &'a str>,
    is_constant: bool,
    compile: F,
    values: Vec<T>,
    indices: HashMap<&'a str, usize>,
}

impl<'a, T, F: FnMut(&'a str) -> Result<T>> Prepared<'a, T, F> {
    pub fn new(args: &'a Args, index: usize, compile: F) -> Result<Self> {
        let (column, is_constant) = (args.column(index)?, args.is_constant(index));
        Ok(Self { column, is_constant, compile, values: Vec::new(), indices: HashMap::new() })
    }

    /// The argument must not be NULL in `row`.
    #[inline]
    pub fn get(&mut self, row: usize) -> Result<&mut T> {
        let index = if self.is_constant && !self.values.is_empty() { 0 } else { self.index_of(row)? };
        Ok(&mut self.values[index])
    }

    fn index_of(&mut self, row: usize) -> Result<usize> {
        let text = self.column.value(row);
        if let Some(index) = self.indices.get(text) {
            return Ok(*index);
        }
        if self.values.len() == CAPACITY {
            self.values.clear();
            self.indices.clear();
        }
        self.values.push((self.compile)(text)?);
        self.indices.insert(text, self.values.len() - 1);
        Ok(self.values.len() - 1)
    }
}
