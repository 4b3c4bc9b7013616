//! The `value` of an input or output of the kind `feature_group`.

use headrace_plan::relation::FeatureGroup;
use headrace_plan::shorthand::{Steps, same_name};
use headrace_plan::{Dialect, Expr, Relation, Result};

use crate::Inspector;
use crate::item::{Fields, Item};

const EVENT_TIME: &str = "event_time";
const KEYS: &[&str] = &["name", "project", "entity", "materialization", "version", "features", "mode"];
const LABELS: &[&str] = &[
    "created_at",
    "description",
    "entity_id",
    "feature_group_id",
    "id",
    "offline_watermarks",
    "online_watermarks",
    "pii_keys",
    "tag",
    "tags",
    "updated_at",
];

pub struct Definition<'a> {
    pub group: FeatureGroup,
    pub version: Option<u64>,
    pub mode: Option<Item<'a>>,
    event_time_column: Option<String>,
    features: Vec<String>,
}

impl<'a> Definition<'a> {
    pub fn read(value: Item<'a>) -> Result<Self> {
        let fields = value.mapping()?;
        let materialization = fields.optional("materialization", Item::mapping)?;
        if let Some(materialization) = materialization {
            check_materialization(materialization)?;
        }
        let fields = fields.only(KEYS, LABELS)?;
        let entity = fields.need("entity")?.mapping()?.only(&["name", "join_keys"], LABELS)?;
        let group = FeatureGroup {
            root: materialization.map(root).transpose()?.flatten(),
            project: fields.name_or("project", "default")?,
            entity: entity.name("name")?,
            name: fields.name("name")?,
            join_keys: entity.list("join_keys", |key| key.name())?,
        };
        let of_materialization = |key| materialization.and_then(|materialization| materialization.get(key));
        Ok(Self {
            group,
            version: fields.optional("version", Item::number)?,
            mode: fields.get("mode").or(of_materialization("mode")),
            event_time_column: of_materialization("event_time_col").map(|name| name.name()).transpose()?,
            features: fields.list("features", name_of)?,
        })
    }

    /// `result` with the columns that the group stores.
    pub async fn stored_form(&self, mut result: Relation, inspector: &dyn Inspector) -> Result<Relation> {
        let columns = inspector.columns(&result).await?;
        let has = |name: &str| columns.iter().any(|column| same_name(&column.name, name));
        // Rows that were read from a group already have the stored name.
        if let Some(name) = self.event_time_column.as_ref().filter(|name| has(name) || !has(EVENT_TIME)) {
            let names = vec![(name.clone(), EVENT_TIME.to_owned())];
            result = Relation::Rename { input: Box::new(result), names, strict: true };
        }
        if !self.features.is_empty() {
            let event_time = (self.event_time_column.is_some() || has(EVENT_TIME)).then_some(EVENT_TIME);
            let mut kept: Vec<&str> = self.group.join_keys.iter().map(String::as_str).chain(event_time).collect();
            for feature in &self.features {
                if !kept.iter().copied().chain(self.event_time_column.as_deref()).any(|name| same_name(name, feature)) {
                    kept.push(feature);
                }
            }
            result = result.select(kept.into_iter().map(Expr::column).collect());
        }
        Ok(result.set("name", Expr::string(&self.group.name)).labelled("the output", Dialect::Spark))
    }
}

/// A name, given alone or as the `name` of a mapping.
pub fn name_of(item: Item<'_>) -> Result<String> {
    if item.is_mapping() { item.mapping()?.name("name") } else { item.name() }
}

fn check_materialization(fields: Fields<'_>) -> Result<()> {
    if let Some(online) = fields.get("online")
        && online.flag()?
    {
        return Err(online.unsupported("Headrace has no online feature store. Set `online` to false."));
    }
    if let Some(offline) = fields.get("offline")
        && !offline.flag()?
    {
        return Err(offline.unsupported("Headrace has only the offline feature store. Set `offline` to true."));
    }
    if let Some(store) = fields.get("offline_materialization") {
        return Err(store.unsupported(
            "`offline_materialization` describes Seeknal's JVM-era store (Avro values in Delta tables named `fg_*`), \
             which Headrace does not support. Give `offline_store_path` for a Parquet store.",
        ));
    }
    let known = ["event_time_col", "offline_store", "offline_store_path", "offline", "online", "mode"];
    fields.only(&known, &["online_store"]).map(drop)
}

fn root(materialization: Fields<'_>) -> Result<Option<String>> {
    let short = materialization.optional("offline_store_path", Item::name)?;
    let Some(store) = materialization.get("offline_store") else { return Ok(short) };
    let fields = store.mapping()?.only(&["value", "kind"], &["name"])?;
    if let Some(kind) = fields.get("kind")
        && !kind.text()?.eq_ignore_ascii_case("parquet")
    {
        let message = format!("Headrace keeps feature groups only in a `parquet` store, not `{}`.", kind.text()?);
        return Err(kind.unsupported(message));
    }
    let path = |value: &Item<'_>| if value.is_mapping() { value.fields(&["path"])?.name("path") } else { value.name() };
    match (fields.optional("value", path)?, short) {
        (Some(long), Some(short)) if long != short => {
            Err(store.invalid("`offline_store` and `offline_store_path` name different folders; give only one."))
        }
        (long, short) => Ok(long.or(short)),
    }
}
