//! `cache`, `persist` and `checkpoint`.
//!
//! The first action that uses a cached DataFrame computes it. A small result stays in the server's memory, and a
//! larger one goes to Parquet files that every task can read.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use headrace_catalog::QueryRunner;
use headrace_engine::{Rows, Step};
use headrace_plan::command::{SaveMode, Write, WriteTarget};
use headrace_plan::dataframe::{FrameRelation, Opaque};
use headrace_plan::relation::{Options, Source};
use headrace_plan::settings::WAREHOUSE_DIR;
use headrace_plan::shorthand::{NULL, Steps, sort_key};
use headrace_plan::{Command, DataType, Error, ErrorKind, Expr, Field, Relation, Result, Settings, Statement};
use headrace_resolver::{Resolved, resolve};
use headrace_storage::Location;
use headrace_storage::write::drop_folder;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use crate::Host;
use crate::batches::{for_client, table};
use crate::config::CHECKPOINT_DIR;
use crate::places::Place;
use crate::run::Run;
use crate::translate::{at, input, limited, shared};
use crate::uses::{Query, Uses};
use crate::wire::StorageLevel;

const MOST_ROWS_IN_MEMORY: usize = 100_000;
/// On a cluster these rows travel with each query that reads them.
const MOST_BYTES_IN_MEMORY: usize = 8 << 20;

pub struct Cache {
    query: Query,
    /// `None` until it is asked for, and after `unpersist`.
    level: Mutex<Option<StorageLevel>>,
    stored: Mutex<Option<Arc<Stored>>>,
    filling: tokio::sync::Mutex<()>,
}

pub struct Stored {
    pub relation: Relation,
    places: Vec<Place>,
    _folder: Option<Folder>,
}

/// Deleted when it is dropped.
struct Folder {
    location: Location,
    host: Arc<dyn Host>,
    tasks: TaskTracker,
}

impl Drop for Folder {
    fn drop(&mut self) {
        let (location, host) = (self.location.clone(), Arc::clone(&self.host));
        let delete = async move {
            if let Err(error) = drop_folder(&host.engine().stores, &location, None, &Settings::default()).await {
                tracing::warn!("A cache was left in {location}: {error}");
            }
        };
        self.tasks.spawn_on(delete, self.host.planners());
    }
}

impl Cache {
    pub fn new(Query { relation, uses }: Query) -> Arc<Self> {
        let query = Query { relation: shared(relation), uses };
        Arc::new(Self { query, level: Mutex::default(), stored: Mutex::default(), filling: Default::default() })
    }

    /// Reads the stored rows whenever there are any.
    pub fn query(self: &Arc<Self>) -> Query {
        let cache = Arc::clone(self);
        let rule = move |_: &dyn headrace_plan::dataframe::Analysis| {
            Ok(cache.stored.lock().as_ref().map_or_else(|| input(0), |stored| stored.relation.clone()))
        };
        let inputs = vec![self.query.relation.clone()];
        let mut uses = self.query.uses.clone();
        uses.caches.push(Arc::clone(self));
        Query {
            relation: FrameRelation::Derived { inputs, rule: Opaque(Arc::new(rule)), keeps_columns: true }.into(),
            uses,
        }
    }

    pub fn uses(&self) -> &Uses {
        &self.query.uses
    }

    pub fn level(&self) -> Option<StorageLevel> {
        *self.level.lock()
    }

    pub fn is_wanted(&self) -> bool {
        self.level().is_some()
    }

    /// As in Spark, the first level stays.
    pub fn persist(&self, level: Option<StorageLevel>) {
        let usual =
            StorageLevel { use_disk: true, use_memory: true, use_off_heap: false, deserialized: true, replication: 1 };
        self.level.lock().get_or_insert(level.unwrap_or(usual));
    }

    pub fn unpersist(&self) {
        *self.level.lock() = None;
        self.empty();
    }

    pub fn has_read(&self, is_meant: impl Fn(&Place) -> bool) -> bool {
        self.stored.lock().as_ref().is_some_and(|stored| stored.places.iter().any(is_meant))
    }

    /// The next use computes it again.
    pub fn empty(&self) {
        *self.stored.lock() = None;
    }
}

impl Run {
    pub async fn fill(&self, cache: &Cache) -> Result<()> {
        let _alone = self.job().unless_cancelled(async { Ok(cache.filling.lock().await) }).await?;
        if cache.is_wanted() && cache.stored.lock().is_none() {
            let stored = self.store(&cache.query.relation).await?;
            *cache.stored.lock() = cache.is_wanted().then_some(stored);
        }
        self.held.lock().extend(cache.stored.lock().clone());
        Ok(())
    }

    pub async fn store(&self, relation: &Relation) -> Result<Arc<Stored>> {
        let (rows, places) = self.rows_and_places(limited(relation.clone(), MOST_ROWS_IN_MEMORY + 1)).await?;
        let (relation, folder) = match self.job().unless_cancelled(in_memory(rows)).await? {
            Some(relation) => (relation, None),
            None => self.in_files(relation).await.map(|(relation, folder)| (relation, Some(folder)))?,
        };
        Ok(Arc::new(Stored { relation, places, _folder: folder }))
    }

    async fn in_files(&self, relation: &Relation) -> Result<(Relation, Folder)> {
        let snapshot = self.snapshot();
        let Resolved { plan, fields } = resolve(relation, &Step::new(self.job(), &snapshot)?.context()).await?;
        let name = |position: usize| format!("c{position}");
        // Parquet has no type for a column of untyped NULLs.
        let storable = |data_type: &DataType| {
            data_type.map_leaves(&|leaf| if *leaf == DataType::Null { DataType::Boolean } else { leaf.clone() })
        };
        let mut schema: Vec<Field> = fields
            .iter()
            .enumerate()
            .map(|(index, field)| Field::nullable(name(index), storable(&field.data_type)))
            .collect();
        let stored = |(index, field): (usize, &Field)| at(index).cast(field.data_type.clone()).alias(&field.name);
        let mut items: Vec<Expr> = schema.iter().enumerate().map(stored).collect();
        let is_sorted = is_sorted(&plan);
        if is_sorted {
            items.push(Expr::call("monotonically_increasing_id", []).alias("place"));
            schema.push(Field::nullable("place", DataType::Long));
        }

        let location = self.cache_root(&snapshot.settings)?.join(&uuid::Uuid::new_v4().to_string())?;
        let path = location.to_string();
        let folder = Folder { location, host: Arc::clone(&self.host), tasks: self.session.tasks.clone() };
        let write = Write {
            query: relation.clone().select(items),
            target: WriteTarget::Path(path.clone()),
            format: Some("parquet".to_owned()),
            mode: SaveMode::Error,
            partition_by: Vec::new(),
            options: Options::default(),
        };
        self.statement(Statement::Command(Box::new(Command::Write(write)))).await.map_err(|error| {
            match error.kind {
                ErrorKind::Cancelled => error,
                _ => error.at(format!("storing a cache, in the folder that `{CHECKPOINT_DIR}` can change")),
            }
        })?;

        let (format, options) = ("parquet".to_owned(), Options::default());
        let mut rows = Relation::Read(Source::Files { format, paths: vec![path], schema: Some(schema), options });
        if is_sorted {
            rows = rows.sort(vec![sort_key(Expr::column("place"), true)]);
        }
        let restored = |(index, field): (usize, Field)| {
            let value = if field.data_type == DataType::Null { NULL } else { at(index) };
            value.cast(field.data_type).alias(field.name)
        };
        Ok((rows.select(fields.into_iter().enumerate().map(restored).collect()), folder))
    }

    fn cache_root(&self, settings: &Settings) -> Result<Location> {
        let chosen = self.session.state.lock().setting(CHECKPOINT_DIR).map(str::to_owned);
        match chosen {
            Some(folder) => Location::parse(&folder, &self.spec.working_dir),
            None if self.host.is_private() => Location::local(self.host.engine().scratch_dir()),
            None => {
                let warehouse = settings.text(&WAREHOUSE_DIR).ok_or_else(|| Error::internal("no warehouse"))?;
                Location::parse(warehouse, &self.spec.working_dir)?.join("_cache")
            }
        }
    }
}

/// `None` if the rows are too many.
async fn in_memory(Rows { fields, mut batches }: Rows) -> Result<Option<Relation>> {
    let (mut kept, mut rows, mut bytes) = (Vec::new(), 0, 0);
    while let Some(batch) = batches.try_next().await? {
        // This copies the strings out of buffers that may be far larger.
        let batch = for_client(&batch, &fields)?;
        rows += batch.num_rows();
        bytes += batch.get_array_memory_size();
        if rows > MOST_ROWS_IN_MEMORY || bytes > MOST_BYTES_IN_MEMORY {
            return Ok(None);
        }
        kept.push(batch);
    }
    table(fields, &kept).map(Some)
}

fn is_sorted(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Sort(_) => true,
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Limit(_) => {
            plan.inputs().into_iter().any(is_sorted)
        }
        _ => false,
    }
}
