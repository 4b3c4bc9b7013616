//! Finds a stage's class and parameters, in whichever shape the stage is written.

use headrace_plan::{Dialect, Result};

use crate::advice::{advising, like};
use crate::common::Common;
use crate::item::Item;
use crate::stages::{self, Class};

pub const LABELS: &[&str] = &["id", "tags", "description"];
/// DuckDB exports repeat the stage under these keys of its `params`.
pub const REPEATED_PARAMS: &[&str] = &["kind", "class_name", "description", "params"];
const CLASS_KEYS: &[&str] = &["className", "class_name", "transformer_class"];
/// Each stands beside one of the `CLASS_KEYS`.
pub const OTHER_KEYS: &[&str] = &["params", "type", "stage_id", "aggregators"];

pub struct Shape<'a> {
    pub class: &'static Class,
    pub params: Item<'a>,
    /// The keys of `params` that have no effect.
    pub inert: &'static [&'static str],
    pub aggregators: Option<Item<'a>>,
}

impl<'a> Shape<'a> {
    pub fn read(stage: Item<'a>, dialect: Dialect, common: &'a Common) -> Result<Self> {
        let fields = stage.mapping().map_err(like("- filter: amount > 0"))?;
        if let Some(shape) = Self::spelt_out(stage, dialect)? {
            return Ok(shape);
        }
        let Some(id) = fields.get("id") else {
            let known = heads();
            fields.only(&known, &[OTHER_KEYS, LABELS].concat())?;
            return Err(stage.invalid(format!("A stage needs a value for one of the keys {}.", known.join(", "))));
        };
        fields.only(&["id", "type", "params"], LABELS)?;
        fields.optional("type", |kind| kind.choice(&[("id", ())]))?;
        let (entry, place) = (common.need("transformations", id)?, format!("the transformation `{}`", id.name()?));
        let shape =
            Self::spelt_out(entry, dialect).and_then(|shape| shape.ok_or(entry.mapping()?.missing("className")));
        let shape = shape.map_err(|error| error.at(place))?;
        Ok(Self { params: fields.filled("params").unwrap_or(shape.params), ..shape })
    }

    /// The shape of a stage that is more than a reference to `common`.
    fn spelt_out(stage: Item<'a>, dialect: Dialect) -> Result<Option<Self>> {
        let fields = stage.mapping()?;
        if let Some(class) = stages::SHORT_FORMS.iter().find(|class| fields.get(class.name).is_some()) {
            fields
                .only(class.params, LABELS)
                .map_err(|error| advising(error, "Separate stages each start with `- `."))?;
            return Ok(Some(Self { class, params: stage, inert: LABELS, aggregators: None }));
        }
        let Some(name) = CLASS_KEYS.iter().find_map(|key| fields.get(key)) else { return Ok(None) };
        let (beside, inert) = match name.key {
            "className" => ("aggregators", &["description"][..]),
            "class_name" => ("type", REPEATED_PARAMS),
            _ => ("stage_id", &[][..]),
        };
        let known = fields.only(&[name.key, "params", beside], LABELS);
        known.map_err(|error| advising(error, "Indent a class's parameters under `params`."))?;
        fields.optional("type", |kind| kind.choice(&[("transformer", ())]))?;

        let class = find_class(name, dialect)?;
        let aggregators = fields.get("aggregators");
        if let Some(aggregators) = aggregators.filter(|list| !list.is_empty() && class.name != "GroupByColumns") {
            return Err(aggregators.invalid("Only `GroupByColumns` takes `aggregators`."));
        }
        Ok(Some(Self { class, params: fields.or_empty("params"), inert, aggregators }))
    }
}

/// The keys that say what a stage is.
pub fn heads() -> Vec<&'static str> {
    stages::SHORT_FORMS.iter().map(|class| class.name).chain(CLASS_KEYS.iter().copied()).chain(["id"]).collect()
}

fn find_class(name: Item<'_>, dialect: Dialect) -> Result<&'static Class> {
    let (classes, whose) = match (dialect, name.key) {
        (Dialect::Spark, "transformer_class") => ([stages::SPARK_2X, &[]], "a Spark task's `transformer_class`"),
        (Dialect::Spark, _) => ([stages::BASIC, stages::SPARK], "a Spark task"),
        (Dialect::DuckDb, _) => ([stages::BASIC, stages::DUCKDB], "a DuckDB task"),
    };
    let wanted = name.class_name()?;
    let mut classes = classes.into_iter().flatten().chain(stages::EVERYWHERE);
    let known: Vec<&str> = classes.clone().map(|class| class.name).collect();
    classes.find(|class| class.name == wanted).ok_or_else(|| {
        let message = format!("`{wanted}` is not a stage class of {whose}. The classes are {}.", known.join(", "));
        name.invalid(message).suggesting(&wanted, known)
    })
}
