//! The keys and names that the reader knows, from its own tables. The JSON Schema of Flow files is made of them.

use std::collections::BTreeMap;

use crate::item::names;
use crate::selection::DateColumn;
use crate::stages::{self, Class};
use crate::{common, input, output, shape, task};

pub type Names = Vec<&'static str>;
/// Each class's parameters.
pub type Classes = BTreeMap<&'static str, Names>;

pub struct Vocabulary {
    pub flow_keys: Names,
    pub input_keys: Names,
    pub input_kinds: Names,
    pub date_column_keys: Names,
    pub output_keys: Names,
    pub output_kinds: Names,
    pub output_modes: Names,
    pub common_keys: Names,
    pub task_keys: Names,
    /// Exports carry these, and they have no effect.
    pub inert_task_keys: Names,
    pub engines: Names,
    pub stage_keys: Names,
    /// The stage's keys of which it needs one.
    pub stage_heads: Names,
    pub new_column_keys: Names,
    /// What `className` and `class_name` may name, in either dialect.
    pub classes: Classes,
    pub inert_params: Names,
    /// What `transformer_class` may name.
    pub classes_2x: Classes,
    pub aggregators: Classes,
    /// The parameters that are lists of mappings, each with its entries' keys.
    pub lists: &'static [(&'static str, &'static [&'static str])],
}

pub fn vocabulary() -> Vocabulary {
    Vocabulary {
        flow_keys: crate::KEYS.to_vec(),
        input_keys: input::KEYS.to_vec(),
        input_kinds: input::kinds(),
        date_column_keys: DateColumn::KEYS.to_vec(),
        output_keys: output::KEYS.to_vec(),
        output_kinds: output::kinds(),
        output_modes: output::modes(),
        common_keys: common::SECTIONS.to_vec(),
        task_keys: task::KEYS.to_vec(),
        inert_task_keys: task::INERT_KEYS.to_vec(),
        engines: names(task::ENGINES),
        stage_keys: [shape::heads().as_slice(), shape::OTHER_KEYS, shape::LABELS].concat(),
        stage_heads: shape::heads(),
        new_column_keys: stages::NEW_COLUMN.to_vec(),
        classes: classes(&[stages::BASIC, stages::SPARK, stages::DUCKDB, stages::EVERYWHERE]),
        inert_params: shape::REPEATED_PARAMS.to_vec(),
        classes_2x: classes(&[stages::SPARK_2X, stages::EVERYWHERE]),
        aggregators: stages::AGGREGATORS.iter().map(|(name, class)| (*name, class.params())).collect(),
        lists: stages::LISTS,
    }
}

/// A name that both dialects have gets the parameters of both.
fn classes(tables: &[&[Class]]) -> Classes {
    let mut classes = Classes::new();
    for class in tables.iter().copied().flatten() {
        classes.entry(class.name).or_default().extend(class.params);
    }
    classes
}
