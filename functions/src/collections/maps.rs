//! Making maps, and taking them apart.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, MapArray, StringViewBuilder, StructArray, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::util::display::array_value_to_string;
use headrace_plan::settings::MAP_KEY_DEDUP_POLICY;
use headrace_plan::{DataType, Dialect, Error, Result, StructField};

use super::arrays::{end_to_end, side_by_side, unify};
use super::lists::{Lists, Picks, gather};
use super::value_set::ValueSet;
use super::{element_type, entry_types, expect_typed};
use crate::errors::{OrError, mismatch};
use crate::kernel::{Body, BoundLambda, Setup, body};
use crate::keys::normalize_array;
use crate::text::prepared::Prepared;
use crate::text::regexp::Delimiter;
use crate::types::{contains, entries_field, entry_fields, sql_name};
use crate::{Args, Call, Family, Function, Kernel, MANY, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("map", 0, MANY, map),
        Function::scalar("map_from_arrays", 2, 2, |mut call| {
            let (key, value) = (element_type(&mut call, 0)?, element_type(&mut call, 1)?);
            make_map(call, &FROM_ARRAYS, Vec::new(), key, value)
        }),
        Function::scalar("map_from_entries", 1, 1, |mut call| match element_type(&mut call, 0)? {
            DataType::Struct(ref fields) if let [key, value] = fields.as_slice() => {
                make_map(call, &FROM_ENTRIES, Vec::new(), key.data_type.clone(), value.data_type.clone())
            }
            _ => Err(call.wrong_type(0, "an array of structs of two fields")),
        }),
        Function::scalar("map_concat", 0, MANY, map_concat),
        Function::scalar("str_to_map", 1, 3, |mut call| {
            call.default_arg(1, Typed::string(","));
            call.default_arg(2, Typed::string(":"));
            crate::text::expect_strings(&mut call)?;
            make_map(call, &FROM_TEXT, Vec::new(), DataType::String, DataType::String)
        })
        .showing_defaults(&[",", ":"]),
        Function::scalar("map_keys", 1, 1, |mut call| {
            let (key, _) = entry_types(&mut call, 0)?;
            call.run(&KEYS, DataType::array(key))
        }),
        Function::scalar("map_values", 1, 1, |mut call| {
            let (_, value) = entry_types(&mut call, 0)?;
            call.run(&VALUES, DataType::array(value))
        }),
        Function::scalar("map_entries", 1, 1, |mut call| {
            let entry = DataType::Struct(entry_struct(entry_types(&mut call, 0)?));
            call.run(&ENTRIES, DataType::array(entry))
        }),
    ],
    kernels: &[&MAP, &FROM_ARRAYS, &FROM_ENTRIES, &CONCAT, &FROM_TEXT, &KEYS, &VALUES, &ENTRIES],
};

pub(super) fn entry_struct((key, value): (DataType, DataType)) -> Vec<StructField> {
    [("key", key), ("value", value)].map(|(name, data_type)| StructField { name: name.to_owned(), data_type }).into()
}

/// Calls a kernel that [`map_maker`] prepares.
pub(super) fn make_map(
    call: Call,
    kernel: &'static Kernel,
    lambdas: Vec<BoundLambda>,
    key: DataType,
    value: DataType,
) -> Result<Typed> {
    if contains(&key, &|inner| matches!(inner, DataType::Map(..))) {
        return Err(mismatch("INVALID_MAP_KEY_TYPE", format!("A map's keys cannot be of type {}.", sql_name(&key))));
    }
    let semantics = call.semantics;
    let last_wins = semantics.dialect == Dialect::Spark && semantics.settings.is(&MAP_KEY_DEDUP_POLICY, "LAST_WIN");
    kernel.call_with_lambdas(&last_wins, call.args, lambdas, DataType::map(key, value), semantics)
}

/// Entries whose keys are yet to be checked.
pub(super) struct Entries {
    pub offsets: OffsetBuffer<i32>,
    pub nulls: Option<NullBuffer>,
    pub keys: ArrayRef,
    pub values: ArrayRef,
}

impl Entries {
    /// With a key and a value for each of the picks.
    pub fn new(shape: Picks, keys: ArrayRef, values: ArrayRef) -> Self {
        Self { offsets: shape.offsets, nulls: shape.nulls, keys, values }
    }

    /// Picked from structs of a key and a value.
    pub fn picked(picks: Picks, structs: &ArrayRef) -> Result<Self> {
        let (keys, values) = (picks.take(structs.as_struct().column(0))?, picks.take(structs.as_struct().column(1))?);
        Ok(Self::new(picks, keys, values))
    }

    /// The maps, given that no key repeats or is NULL.
    pub fn into_maps(self) -> Result<ArrayRef> {
        let (key, value) = (self.keys.data_type().clone(), self.values.data_type().clone());
        let entries =
            StructArray::try_new(entry_fields(key.clone(), value.clone()), vec![self.keys, self.values], None)
                .or_error()?;
        Ok(Arc::new(MapArray::try_new(entries_field(key, value), self.offsets, entries, self.nulls, false).or_error()?))
    }

    /// A repeated key stays in its first place, with its last value.
    fn checked(self, last_wins: bool) -> Result<Self> {
        if self.keys.logical_null_count() > 0 {
            return Err(Error::runtime("NULL_MAP_KEY", "A map's key cannot be NULL."));
        }
        let (keys, mut seen) = (normalize_array(&self.keys)?, ValueSet::over(&self.keys)?);
        let (mut places, mut kept, mut lengths) = (seen.table(), Vec::<u32>::with_capacity(keys.len()), Vec::new());
        for bounds in self.offsets.windows(2) {
            let start = kept.len();
            seen.clear();
            for position in bounds[0] as usize..bounds[1] as usize {
                if seen.insert(position) {
                    places[seen.code(position)] = kept.len();
                    kept.push(position as u32);
                } else if last_wins {
                    kept[places[seen.code(position)]] = position as u32;
                } else {
                    return Err(duplicate_key(&array_value_to_string(&keys, position).or_error()?));
                }
            }
            lengths.push(kept.len() - start);
        }
        if kept.len() == keys.len() {
            return Ok(Self { keys, ..self });
        }
        let (kept, offsets) = (UInt32Array::from(kept), OffsetBuffer::from_lengths(lengths));
        Ok(Self { offsets, nulls: self.nulls, keys: gather(&keys, &kept)?, values: gather(&self.values, &kept)? })
    }
}

fn duplicate_key(key: &str) -> Error {
    let policy = MAP_KEY_DEDUP_POLICY.name;
    let message =
        format!("The map has the key `{key}` twice. Spark's dialect keeps the later value if `{policy}` is LAST_WIN.");
    Error::runtime("DUPLICATED_MAP_KEY", message)
}

/// Prepares a kernel that makes maps of what `entries` gives.
pub(super) fn map_maker(setup: &Setup, entries: fn(&Args) -> Result<Entries>) -> Result<Body> {
    let last_wins: bool = setup.parameters()?;
    body(move |args| entries(args)?.checked(last_wins)?.into_maps())
}

fn map(mut call: Call) -> Result<Typed> {
    let count = call.args.len();
    if !count.is_multiple_of(2) {
        return Err(call.wrong_count("an even number of"));
    }
    let (key, value) = (unify(&mut call, (0..count).step_by(2))?, unify(&mut call, (1..count).step_by(2))?);
    Ok(Typed { nullable: false, ..make_map(call, &MAP, Vec::new(), key, value)? })
}

static MAP: Kernel = Kernel::prepared("map", |setup| {
    map_maker(setup, |args| {
        let column = |first| side_by_side(args, (first..args.count()).step_by(2));
        let ((key_picks, keys), (value_picks, values)) = (column(0)?, column(1)?);
        let (keys, values) = (key_picks.take(&keys)?, value_picks.take(&values)?);
        Ok(Entries::new(key_picks, keys, values))
    })
})
.raising();

static FROM_ARRAYS: Kernel = Kernel::prepared("map_from_arrays", |setup| {
    map_maker(setup, |args| {
        let (keys, values) = (Lists::arg(args, 0), Lists::arg(args, 1));
        let picks = |lists: &Lists| {
            Picks::strict(args, |row, picks| {
                let (key_count, value_count) = (keys.range(row).len(), values.range(row).len());
                if key_count != value_count {
                    let message =
                        format!("A map needs a value for each key, and has {key_count} keys and {value_count} values.");
                    return Err(Error::runtime("_LEGACY_ERROR_TEMP_2128", message));
                }
                picks.extend(lists.range(row));
                Ok(true)
            })
        };
        let shape = picks(&keys)?;
        let (keys, values) = (shape.take(&keys.values)?, picks(&values)?.take(&values.values)?);
        Ok(Entries::new(shape, keys, values))
    })
})
.strict()
.raising();

static FROM_ENTRIES: Kernel = Kernel::prepared("map_from_entries", |setup| {
    map_maker(setup, |args| {
        let lists = Lists::arg(args, 0);
        let picks = Picks::strict(args, |row, picks| {
            let is_whole = !lists.has_null_element(row);
            picks.extend(if is_whole { lists.range(row) } else { 0..0 });
            Ok(is_whole)
        })?;
        Entries::picked(picks, &lists.values)
    })
})
.raising();

fn map_concat(mut call: Call) -> Result<Typed> {
    let count = call.args.len();
    if count == 0 {
        return call.semantics.cast(
            map(Call::new(call.name, Vec::new(), call.semantics))?,
            &DataType::map(DataType::String, DataType::String),
        );
    }
    expect_typed(&call, "a map")?;
    (0..count).try_for_each(|index| entry_types(&mut call, index).map(drop))?;
    unify(&mut call, 0..count)?;
    let (key, value) = entry_types(&mut call, 0)?;
    make_map(call, &CONCAT, Vec::new(), key, value)
}

static CONCAT: Kernel = Kernel::prepared("map_concat", |setup| {
    map_maker(setup, |args| end_to_end(args).and_then(|(picks, entries)| Entries::picked(picks, &entries)))
})
.strict()
.raising();

static KEYS: Kernel = Kernel::new("map_keys", |args| entry_column(args, 0)).strict();

static VALUES: Kernel = Kernel::new("map_values", |args| entry_column(args, 1)).strict();

fn entry_column(args: &Args, index: usize) -> Result<ArrayRef> {
    let maps = Lists::of(&args.array(0)?);
    maps.with_values(Arc::clone(maps.entry_column(index)))
}

static ENTRIES: Kernel = Kernel::new("map_entries", |args| {
    let maps = Lists::of(&args.array(0)?);
    maps.with_values(super::arrays::row_structs(args, maps.values.as_struct().columns().to_vec(), maps.values.len())?)
})
.strict();

/// Both delimiters are regular expressions. A pair without the second has a NULL value.
static FROM_TEXT: Kernel = Kernel::prepared("str_to_map", |setup| {
    map_maker(setup, |args| {
        let texts = args.column::<&str>(0)?;
        let (mut between, mut within) =
            (Prepared::new(args, 1, Delimiter::new)?, Prepared::new(args, 2, Delimiter::new)?);
        let (mut keys, mut values) = (StringViewBuilder::new(), StringViewBuilder::new());
        let shape = Picks::strict(args, |row, picks| {
            let (between, within) = (between.get(row)?, within.get(row)?);
            let mut rest = Some(texts.value(row));
            while let Some(text) = rest {
                let (pair, after) = between.cut(text)?;
                let (key, value) = within.cut(pair)?;
                keys.append_value(key);
                values.append_option(value);
                picks.push(0);
                rest = after;
            }
            Ok(true)
        })?;
        Ok(Entries::new(shape, Arc::new(keys.finish()), Arc::new(values.finish())))
    })
})
.strict()
.raising();
