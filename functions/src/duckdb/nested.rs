//! Structs, maps, subscripts and slices.

use headrace_plan::DataType::{self, Array, Long, Map, Null, Struct};
use headrace_plan::{Error, Result};

use super::coercion::{expect_arg, wrong_type};
use super::strings::{SLICE as SLICE_TEXT, slice_range};
use super::{as_long, as_spark, constant_text, spark};
use crate::collections::arrays::choose;
use crate::collections::lists::{Lists, Matcher, Picks, pick_one};
use crate::collections::structs::make_struct;
use crate::collections::{element_type, entry_types};
use crate::{Call, Family, Function, Kernel, MANY, Typed, field, field_at, lookup};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("[] list_extract list_element array_extract", 2, 2, subscript),
        Function::scalar("array_slice list_slice", 3, 3, slice),
        Function::scalar("row", 1, MANY, |call| {
            make_struct(call.args.into_iter().map(|value| (String::new(), value)), call.semantics)
        }),
        Function::scalar("struct_pack", 1, MANY, |call| pack(Vec::new(), call)).with_named_arguments(),
        Function::scalar("struct_insert", 2, MANY, struct_insert).with_named_arguments(),
        Function::scalar("struct_extract", 2, 2, subscript),
        Function::scalar("map", 0, 2, |call| {
            let name = if call.args.is_empty() { "map" } else { "map_from_arrays" };
            lookup(name, headrace_plan::Dialect::Spark)?.build(call)
        }),
        Function::scalar("map_extract_value", 2, 2, subscript),
        Function::scalar("map_extract element_at", 2, 2, |mut call| {
            let value = expect_key(&mut call)?;
            call.run(&MAP_EXTRACT, DataType::array(value))
        }),
        Function::scalar("map_contains", 2, 2, |mut call| {
            call.args[0] = call.semantics.call("map_keys", vec![call.take(0)])?;
            call.semantics.call("list_contains", call.args)
        }),
        Function::scalar("cardinality", 1, 1, |mut call| {
            entry_types(&mut call, 0)?;
            as_long(spark(call.semantics, "size", [call.take(0)])?, call.semantics)
        }),
    ],
    kernels: &[&ELEMENT, &SLICE, &MAP_EXTRACT],
};

/// Casts the second argument to the type of a map's keys, and gives the type of its values.
fn expect_key(call: &mut Call) -> Result<DataType> {
    let (key, value) = entry_types(call, 0)?;
    call.force_arg(1, &key)?;
    Ok(value)
}

/// Past either end, a list gives NULL and a string gives nothing.
fn subscript(mut call: Call) -> Result<Typed> {
    match call.type_of(0) {
        Map(..) => {
            expect_key(&mut call)?;
            as_spark(call, "[]")
        }
        Struct(fields) => match call.args[1].constant_integer() {
            Some(place) if (1..=fields.len() as i64).contains(&place) => {
                field_at(call.take(0), place as usize - 1, call.semantics)
            }
            _ => field(call.args[0].clone(), &constant_text(&call, 1)?, call.semantics),
        },
        DataType::String => {
            call.args.push(call.args[1].clone());
            slice(call)
        }
        _ => {
            let element = element_type(&mut call, 0)?;
            expect_arg(&mut call, 1, &Long)?;
            call.run(&ELEMENT, element)
        }
    }
}

static ELEMENT: Kernel = Kernel::new("duckdb_list_extract", |args| {
    let (lists, indices) = (Lists::arg(args, 0), args.column::<i64>(1)?);
    pick_one(args, &lists.values, |row| {
        let (mut range, index) = (lists.range(row), indices.value(row));
        let skipped = (index.unsigned_abs() as usize).wrapping_sub(1);
        Ok(if index < 0 { range.nth_back(skipped) } else { range.nth(skipped) })
    })
});

fn slice(mut call: Call) -> Result<Typed> {
    (1..3).try_for_each(|index| call.force_arg(index, &Long))?;
    match call.type_of(0).clone() {
        Null => Ok(call.take(0)),
        DataType::String => call.run(&SLICE_TEXT, DataType::String),
        list @ Array(_) => call.run(&SLICE, list),
        _ => Err(wrong_type(&call, 0, "a list or a string")),
    }
}

static SLICE: Kernel = Kernel::new("duckdb_list_slice", |args| {
    let (lists, from, to) = (Lists::arg(args, 0), args.column::<i64>(1)?, args.column::<i64>(2)?);
    choose(args, &lists, |row| {
        let range = lists.range(row);
        let kept = slice_range(from.value(row), to.value(row), range.len() as i64);
        Ok(range.start + kept.start as usize..range.start + kept.end as usize)
    })
})
.strict();

/// A list of the key's value, or an empty one.
static MAP_EXTRACT: Kernel = Kernel::new("duckdb_map_extract", |args| {
    let maps = Lists::arg(args, 0);
    let matcher = Matcher::new(maps.entry_column(0), args, 1)?;
    let picks = Picks::by_row(args, |row, picks| {
        picks.extend(matcher.find(&maps, row).into_iter());
        Ok(!maps.is_null(row))
    })?;
    picks.lists(maps.entry_column(1))
});

/// Adds the call's arguments to `members`: columns under their own names, and `name := value`.
fn pack(mut members: Vec<(String, Typed)>, call: Call) -> Result<Typed> {
    if !call.args.is_empty() && !call.named.is_empty() {
        return Err(Error::unsupported(format!(
            "In Headrace, `{}` takes either columns or `name := value`, not both.",
            call.name
        )));
    }
    for (index, value) in call.args.into_iter().enumerate() {
        let name = call.labels.get(index).cloned().flatten();
        members.push((
            name.ok_or_else(|| Error::invalid("Each field of a struct needs a name, as in `name := value`."))?,
            value,
        ));
    }
    members.extend(call.named);
    let mut names = std::collections::HashSet::new();
    if let Some((name, _)) = members.iter().find(|(name, _)| !names.insert(name.to_lowercase())) {
        return Err(Error::invalid(format!("The struct has two fields named `{name}`.")));
    }
    make_struct(members, call.semantics)
}

fn struct_insert(mut call: Call) -> Result<Typed> {
    let Some(base @ Typed { data_type: Struct(fields), .. }) = call.args.first() else {
        return Err(Error::invalid("The first argument of `struct_insert` must be a struct."));
    };
    let member = |(index, field): (usize, &headrace_plan::StructField)| {
        Ok((field.name.clone(), field_at(base.clone(), index, call.semantics)?))
    };
    let members = fields.iter().enumerate().map(member).collect::<Result<_>>()?;
    call.args.remove(0);
    call.labels = call.labels.into_iter().skip(1).collect();
    pack(members, call)
}
