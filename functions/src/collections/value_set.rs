//! A set of some of an array's values, which costs nothing to clear for the next row.

use std::hash::Hash;

use arrow::array::{Array, ArrayRef, AsArray, MAX_INLINE_VIEW_LEN};
use hashbrown::HashMap;
use headrace_plan::Result;

use super::lists::hash_keys;
use crate::kernel::stored_values;
use crate::keys::normalize_array;

/// Its methods take positions in the array. NULLs equal each other.
pub(super) struct ValueSet {
    /// A small number for each position, which equal values share. That of NULL is 0.
    codes: Vec<u32>,
    /// By code. The members are those that have the present `mark`.
    marks: Vec<usize>,
    mark: usize,
}

impl ValueSet {
    /// An empty set.
    pub fn over(values: &ArrayRef) -> Result<Self> {
        let values = normalize_array(values)?;
        let is_inline = |view: &u128| *view as u32 <= MAX_INLINE_VIEW_LEN;
        let mut set = match (values.data_type().primitive_width(), values.as_string_view_opt()) {
            (Some(4), _) => Self::numbering(stored_values::<i32>(&values).iter().copied()),
            (Some(8), _) => Self::numbering(stored_values::<i64>(&values).iter().copied()),
            (_, Some(texts)) if texts.views().iter().all(is_inline) => Self::numbering(texts.views().iter().copied()),
            (_, Some(texts)) => Self::numbering(texts.iter()),
            _ => Self::numbering(hash_keys(&values)?.iter()),
        };
        if let Some(valid) = values.logical_nulls() {
            (!valid.inner()).set_indices().for_each(|position| set.codes[position] = 0);
        }
        Ok(set)
    }

    fn numbering<K: Hash + Eq>(keys: impl Iterator<Item = K>) -> Self {
        let mut known = HashMap::with_capacity(1024);
        let code = |key| {
            let next = known.len() as u32 + 1;
            *known.entry(key).or_insert(next)
        };
        let codes = keys.map(code).collect();
        Self { codes, marks: vec![0; known.len() + 1], mark: 1 }
    }

    /// Where a table that [`Self::table`] made has this value.
    #[inline]
    pub fn code(&self, position: usize) -> usize {
        self.codes[position] as usize
    }

    /// Room to note something of each distinct value.
    pub fn table<T: Clone + Default>(&self) -> Vec<T> {
        vec![T::default(); self.marks.len()]
    }

    #[inline]
    pub fn clear(&mut self) {
        self.mark += 1;
    }

    #[inline]
    pub fn contains(&self, position: usize) -> bool {
        self.marks[self.code(position)] == self.mark
    }

    /// Whether it is new.
    #[inline]
    pub fn insert(&mut self, position: usize) -> bool {
        let code = self.code(position);
        std::mem::replace(&mut self.marks[code], self.mark) != self.mark
    }

    /// Whether it was there.
    #[inline]
    pub fn remove(&mut self, position: usize) -> bool {
        let code = self.code(position);
        std::mem::take(&mut self.marks[code]) == self.mark
    }
}
