//! Arrays as sets. Elements keep the order in which they first appear, and NULL counts as a value.

use std::ops::Range;

use arrow::array::ArrayRef;
use headrace_plan::{DataType, Result};

use super::lists::{Lists, Picks, pool};
use super::value_set::ValueSet;
use super::{common_element, element_type, expect_typed};
use crate::coercion::tightest;
use crate::keys::normalize_array;
use crate::{Args, Call, Family, Function, Kernel, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("array_distinct", 1, 1, |call| operation(call, &UNION, None)),
        Function::scalar("array_union", 2, 2, |call| operation(call, &UNION, None)),
        Function::scalar("array_intersect", 2, 2, |call| operation(call, &INTERSECT, None)),
        Function::scalar("array_except", 2, 2, |call| operation(call, &EXCEPT, None)),
        Function::scalar("arrays_overlap", 2, 2, |call| operation(call, &OVERLAP, Some(DataType::Boolean))),
    ],
    kernels: &[&UNION, &INTERSECT, &EXCEPT, &OVERLAP],
};

fn operation(mut call: Call, kernel: &'static Kernel, result: Option<DataType>) -> Result<Typed> {
    expect_typed(&call, "an array")?;
    let elements = (0..call.args.len()).map(|index| element_type(&mut call, index)).collect::<Result<Vec<_>>>()?;
    let element = common_element(&call, &elements[0], &elements[elements.len() - 1], tightest);
    let array = DataType::array(element.ok_or_else(|| call.differing_types())?);
    (0..elements.len()).try_for_each(|index| call.force_arg(index, &array))?;
    call.require_orderable(&array)?;
    call.run(kernel, result.unwrap_or(array))
}

/// The elements of all the arguments, in one array.
struct Operands {
    parts: Vec<Lists>,
    starts: Vec<usize>,
    values: ArrayRef,
}

impl Operands {
    /// With an empty set over its values.
    fn new(args: &Args) -> Result<(Self, ValueSet)> {
        let parts: Vec<Lists> = (0..args.count()).map(|index| Lists::arg(args, index)).collect();
        let (values, starts) = pool(parts.iter().map(|part| &part.values))?;
        Ok((Self { parts, starts, values: normalize_array(&values)? }, ValueSet::over(&values)?))
    }

    #[inline]
    fn elements(&self, index: usize, row: usize) -> Range<usize> {
        let (range, start) = (self.parts[index].range(row), self.starts[index]);
        start + range.start..start + range.end
    }

    /// Makes `set` hold the second argument's elements.
    #[inline]
    fn load_second(&self, row: usize, set: &mut ValueSet) {
        set.clear();
        for position in self.elements(1, row) {
            set.insert(position);
        }
    }
}

static UNION: Kernel = Kernel::new("array_union", |args| {
    let (operands, mut seen) = Operands::new(args)?;
    let picks = Picks::strict(args, |row, picks| {
        seen.clear();
        for index in 0..args.count() {
            picks.extend_where(operands.elements(index, row), |position| seen.insert(position));
        }
        Ok(true)
    })?;
    picks.lists(&operands.values)
})
.strict();

/// The first argument's elements that `keep` accepts, given the set of the second's.
fn first_against_second(args: &Args, keep: impl Fn(&mut ValueSet, usize) -> bool) -> Result<ArrayRef> {
    let (operands, mut second) = Operands::new(args)?;
    let picks = Picks::strict(args, |row, picks| {
        operands.load_second(row, &mut second);
        picks.extend_where(operands.elements(0, row), |position| keep(&mut second, position));
        Ok(true)
    })?;
    picks.lists(&operands.values)
}

static INTERSECT: Kernel = Kernel::new("array_intersect", |args| first_against_second(args, ValueSet::remove)).strict();

static EXCEPT: Kernel = Kernel::new("array_except", |args| first_against_second(args, ValueSet::insert)).strict();

/// Without a common element, a NULL on either side might have been one.
static OVERLAP: Kernel = Kernel::new("arrays_overlap", |args| {
    let (operands, mut second) = Operands::new(args)?;
    let parts = &operands.parts;
    args.map_rows(|row| {
        operands.load_second(row, &mut second);
        let found = parts[0].present(row).any(|position| second.contains(position));
        let is_certain =
            !parts.iter().any(|part| part.has_null_element(row)) || parts.iter().any(|part| part.range(row).is_empty());
        Ok((found || is_certain).then_some(found))
    })
});
