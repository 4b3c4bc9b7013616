//! Arrays as sets. Elements keep the order in which they first appear, and NULL counts as a value.

use arrow::array::ArrayRef;
use arrow::row::{Row, Rows};
use hashbrown::HashSet;
use headrace_plan::{DataType, Result};

use super::lists::{Lists, Picks, hash_keys, pool};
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
    keys: Rows,
}

impl Operands {
    fn new(args: &Args) -> Result<Self> {
        let parts: Vec<Lists> = (0..args.count()).map(|index| Lists::arg(args, index)).collect();
        let (values, starts) = pool(parts.iter().map(|part| &part.values))?;
        Ok(Self { keys: hash_keys(&values)?, parts, starts, values: normalize_array(&values)? })
    }

    fn elements(&self, index: usize, row: usize) -> impl Iterator<Item = (usize, Row<'_>)> {
        let positions = self.parts[index].range(row).map(move |position| self.starts[index] + position);
        positions.map(|position| (position, self.keys.row(position)))
    }

    /// Makes `set` hold the second argument's elements.
    fn load_second<'a>(&'a self, row: usize, set: &mut HashSet<Row<'a>>) {
        reset(set);
        set.extend(self.elements(1, row).map(|(_, key)| key));
    }
}

/// Clearing costs as much as the table is large, so one long array must not slow all the rows after it.
pub(super) fn reset(set: &mut HashSet<Row<'_>>) {
    let used = set.len();
    set.clear();
    set.shrink_to(used.max(256));
}

static UNION: Kernel = Kernel::new("array_union", |args| {
    let (operands, mut seen) = (Operands::new(args)?, HashSet::new());
    let picks = Picks::strict(args, |row, picks| {
        reset(&mut seen);
        let elements = (0..args.count()).flat_map(|index| operands.elements(index, row));
        picks.extend(elements.filter(|(_, key)| seen.insert(*key)).map(|(position, _)| position));
        Ok(true)
    })?;
    picks.lists(&operands.values)
})
.strict();

/// The first argument's elements that `keep` accepts, given the set of the second's.
fn first_against_second(
    args: &Args,
    keep: impl for<'a> Fn(&mut HashSet<Row<'a>>, Row<'a>) -> bool,
) -> Result<ArrayRef> {
    let (operands, mut second) = (Operands::new(args)?, HashSet::new());
    let picks = Picks::strict(args, |row, picks| {
        operands.load_second(row, &mut second);
        picks
            .extend(operands.elements(0, row).filter(|(_, key)| keep(&mut second, *key)).map(|(position, _)| position));
        Ok(true)
    })?;
    picks.lists(&operands.values)
}

static INTERSECT: Kernel =
    Kernel::new("array_intersect", |args| first_against_second(args, |set, key| set.remove(&key))).strict();

static EXCEPT: Kernel =
    Kernel::new("array_except", |args| first_against_second(args, |set, key| set.insert(key))).strict();

/// Without a common element, a NULL on either side might have been one.
static OVERLAP: Kernel = Kernel::new("arrays_overlap", |args| {
    let (operands, mut second) = (Operands::new(args)?, HashSet::new());
    let parts = &operands.parts;
    args.map_rows(|row| {
        operands.load_second(row, &mut second);
        let found = parts[0].present(row).any(|position| second.contains(&operands.keys.row(position)));
        let is_certain =
            parts.iter().any(|part| part.range(row).is_empty()) || !parts.iter().any(|part| part.has_null_element(row));
        Ok((found || is_certain).then_some(found))
    })
});
