//! The values of a page, as they are or as codes of the chunk's dictionary.

use std::hash::Hash;

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{ArrowNativeType, DataType, ToByteSlice};
use hashbrown::HashMap;
use headrace_functions::kernel::stored_values;
use parquet::basic::Type;

/// A view holds text up to this long itself, and so can stand for it.
const INLINE_BYTES: u32 = 12;

#[derive(Default)]
pub(super) struct Values {
    pub is_coded: bool,
    finds_extremes: bool,
    pub plain: Vec<u8>,
    pub codes: Vec<u32>,
    /// In the plain encoding.
    pub dictionary: Vec<u8>,
    numbers: HashMap<u64, u32>,
    short_texts: HashMap<u128, u32>,
    long_texts: HashMap<Box<[u8]>, u32>,
}

impl Values {
    pub fn new(is_coded: bool, finds_extremes: bool) -> Self {
        Self { is_coded, finds_extremes, ..Self::default() }
    }

    pub fn entries(&self) -> u32 {
        (self.numbers.len() + self.short_texts.len() + self.long_texts.len()) as u32
    }

    pub fn bytes(&self) -> usize {
        let tables = self.numbers.allocation_size() + self.short_texts.allocation_size();
        let long_texts =
            self.long_texts.allocation_size() + self.dictionary.len() * usize::from(!self.long_texts.is_empty());
        self.plain.capacity() + self.codes.capacity() * size_of::<u32>() + self.dictionary.len() + tables + long_texts
    }

    /// `array` has no NULLs. Returns the rows that may hold the chunk's least and greatest value, if those are wanted.
    pub fn append(&mut self, array: &ArrayRef, stored: Type) -> Vec<u32> {
        fn narrowed<T: ArrowNativeType>(array: &ArrayRef, narrow: impl Fn(i128) -> T) -> ScalarBuffer<T> {
            stored_values::<i128>(array).iter().map(|value| narrow(*value)).collect()
        }
        let is_decimal = matches!(array.data_type(), DataType::Decimal128(..));
        match stored {
            Type::INT32 => {
                let values = if is_decimal { narrowed(array, |value| value as i32) } else { stored_values(array) };
                self.append_numbers(&values, |value| value as u64)
            }
            Type::INT64 => {
                let values = if is_decimal { narrowed(array, |value| value as i64) } else { stored_values(array) };
                self.append_numbers(&values, |value| value as u64)
            }
            Type::FLOAT => self.append_numbers(&stored_values::<f32>(array), |value| value.to_bits().into()),
            Type::DOUBLE => self.append_numbers(&stored_values::<f64>(array), f64::to_bits),
            _ => self.append_texts(array.as_string_view()),
        }
    }

    fn append_numbers<T: ArrowNativeType>(&mut self, values: &[T], bits: impl Fn(T) -> u64) -> Vec<u32> {
        if self.is_coded {
            let Self { numbers, dictionary, .. } = self;
            self.codes.extend(values.iter().map(|value| {
                let next = numbers.len() as u32;
                code_of(numbers, bits(*value), next, || dictionary.extend_from_slice(value.to_byte_slice()))
            }));
        } else {
            self.plain.extend_from_slice(values.to_byte_slice());
        }
        // Bounds leave out NaN, which has no order.
        let ordered = (0..).zip(values.iter().copied()).filter(|(_, value)| value.partial_cmp(value).is_some());
        if self.finds_extremes { extremes(ordered) } else { Vec::new() }
    }

    fn append_texts(&mut self, texts: &StringViewArray) -> Vec<u32> {
        if !self.is_coded {
            texts.bytes_iter().for_each(|text| put_text(&mut self.plain, text));
            return if self.finds_extremes { extremes((0..).zip(texts.bytes_iter())) } else { Vec::new() };
        }
        let (mut new, known) = (Vec::new(), self.entries());
        let Self { short_texts, long_texts, dictionary, .. } = self;
        self.codes.extend(texts.views().iter().enumerate().map(|(row, &view)| {
            let (next, text) = (known + new.len() as u32, || texts.value(row).as_bytes());
            let add = || {
                put_text(dictionary, text());
                new.push((row as u32, text()));
            };
            if view as u32 <= INLINE_BYTES {
                return code_of(short_texts, view, next, add);
            }
            long_texts.get(text()).copied().unwrap_or_else(|| code_of(long_texts, text().into(), next, add))
        }));
        extremes(new.into_iter())
    }
}

/// Calls `add` if the key is new, and so gets the code `next`.
#[inline]
fn code_of<K: Hash + Eq>(codes: &mut HashMap<K, u32>, key: K, next: u32, add: impl FnOnce()) -> u32 {
    if let Some(code) = codes.get(&key) {
        return *code;
    }
    add();
    codes.insert(key, next);
    next
}

fn put_text(out: &mut Vec<u8>, text: &[u8]) {
    out.extend_from_slice(&(text.len() as u32).to_le_bytes());
    out.extend_from_slice(text);
}

/// The rows of the least and the greatest value.
fn extremes<T: Copy + PartialOrd>(mut values: impl Iterator<Item = (u32, T)>) -> Vec<u32> {
    let Some(first) = values.next() else { return Vec::new() };
    let (least, greatest) = values.fold((first, first), |(least, greatest), next| {
        (if next.1 < least.1 { next } else { least }, if next.1 > greatest.1 { next } else { greatest })
    });
    vec![least.0, greatest.0]
}
