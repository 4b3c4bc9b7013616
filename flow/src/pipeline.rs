//! Folds the stages of each task over the input.

use std::sync::atomic::{AtomicUsize, Ordering};

use headrace_plan::shorthand::{Steps, same_name};
use headrace_plan::{Dialect, Error, Relation, Result};

use crate::Inspector;
use crate::advice::{INPUT, TASK};
use crate::common::Common;
use crate::item::Item;
use crate::placeholders::Bindings;
use crate::scope::{Named, Scope, THIS, has_word};
use crate::shape::Shape;
use crate::stages::{Build, Stage};
use crate::task::Task;
use crate::yaml::Value;

/// The most stages in a plan, counting a stage once for each time that a later one reads its result.
const MAX_PLANNED_STAGES: usize = 5_000;

/// What is the same for every stage of a Flow.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub common: &'a Common,
    pub bindings: &'a Bindings,
    pub date_column: &'a str,
    pub inspector: &'a dyn Inspector,
}

pub struct Pipeline {
    result: Named,
    /// What `CreateTemporaryTable` has named so far.
    temporary_tables: Vec<Named>,
}

impl Pipeline {
    pub fn new(input: Relation) -> Self {
        Self { result: Named { name: THIS.to_owned(), relation: input, stages: 0 }, temporary_tables: Vec::new() }
    }

    pub fn into_result(self) -> Relation {
        self.result.relation
    }

    pub async fn run(mut self, task: &Task<'_>, context: Context<'_>) -> Result<Self> {
        for (stage, number) in task.stages.iter().zip(1..) {
            let id = stage.mapping().ok().and_then(|fields| fields.get("stage_id").or(fields.get("id"))?.text().ok());
            let place =
                format!("{}, stage {number}{}", task.label, id.map(|id| format!(" `{id}`")).unwrap_or_default());
            let shape = Shape::read(*stage, task.dialect, context.common).map_err(|error| error.at(&place))?;
            let label = format!("{place} ({} on line {})", shape.class.name, stage.line);
            self = self.apply(shape, task.dialect, &label, context).await.map_err(|error| {
                // An inspection can fail in an earlier stage, which the error then names already.
                let names_a_stage = error.places.iter().any(|place| place.starts_with(TASK) || place == INPUT);
                if names_a_stage { error } else { error.at(&label) }
            })?;
        }
        Ok(self)
    }

    async fn apply(self, shape: Shape<'_>, dialect: Dialect, label: &str, context: Context<'_>) -> Result<Self> {
        let Self { result: input, mut temporary_tables } = self;
        let Shape { class, params, inert, aggregators } = shape;
        let mentions_this = [Some(params), aggregators].into_iter().flatten().any(mentions_this);
        let this = (mentions_this && !class.build.is_query()).then(|| input.clone());
        let visible = if dialect == Dialect::Spark { &temporary_tables[..] } else { &[] };
        let stage = Stage {
            params: params.filled_from(context.bindings).mapping()?.only(class.params, inert)?,
            aggregators: aggregators.map(|list| list.filled_from(context.bindings)),
            dialect,
            label,
            context,
            scope: Scope {
                tables: visible.iter().chain(&this).collect(),
                input_stages: input.stages,
                extra_stages: AtomicUsize::new(0),
            },
        };
        let finish = |name: String, body: Relation| {
            let stages = input.stages + stage.scope.extra_stages.load(Ordering::Relaxed) + 1;
            check_size(stages).map(|()| Named { name, relation: body.labelled(label, dialect), stages })
        };
        // As in DuckDB's `SELECT ... FROM __THIS__`, an expression may say `__THIS__.column`.
        let named =
            |input: Relation| if this.is_some() && dialect == Dialect::DuckDb { input.alias(THIS) } else { input };
        let body = match class.build {
            Build::Plain(build) => build(named(input.relation), &stage)?,
            Build::Inspecting(build) => build(named(input.relation), &stage).await?,
            Build::Query(build) => build(input.relation, &stage)?,
            Build::TemporaryTable(build) => {
                let (name, body) = build(input.relation.clone(), &stage)?;
                let table = finish(name, body)?;
                // Its mistakes are errors even if no later stage reads it.
                context.inspector.columns(&table.relation).await?;
                temporary_tables.retain(|earlier| !same_name(&earlier.name, &table.name));
                temporary_tables.push(table);
                return Ok(Self { result: input, temporary_tables });
            }
        };
        Ok(Self { result: finish(input.name, body)?, temporary_tables })
    }
}

pub fn check_size(stages: usize) -> Result<()> {
    if stages > MAX_PLANNED_STAGES {
        return Err(Error::unsupported(format!(
            "The Flow has grown past {MAX_PLANNED_STAGES} stages, counting each stage once for every time that a later \
             one reads its result. Split it into Flows that write and read a table."
        )));
    }
    Ok(())
}

fn mentions_this(item: Item<'_>) -> bool {
    fn search(value: &Value) -> bool {
        match value {
            Value::Null => false,
            Value::Scalar(text) => has_word(text, THIS),
            Value::List(items) => items.iter().any(|item| search(&item.value)),
            // A generated `statement` always mentions it, and is skipped.
            Value::Map(entries) => entries.iter().any(|(key, item)| key != "statement" && search(&item.value)),
        }
    }
    search(item.value)
}
