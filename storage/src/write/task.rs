//! One task's share of a write: rows to partitions, and partitions to files.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, partition, take, take_record_batch};
use arrow::datatypes::{Field as ArrowField, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use chrono::DateTime;
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::metrics::Count;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};
use headrace_functions::cast::{CastMode, cast_array};
use headrace_functions::errors::{OrError, to_datafusion};
use headrace_functions::time::zone::Zone;
use headrace_functions::types::to_arrow;
use headrace_operators::{sort_on_disk, writer_limit};
use headrace_plan::{DataType, Field};
use uuid::Uuid;

use super::exec::{Destination, Layout, WrittenFile};
use super::format::{Encoder, SAMPLE_ROWS};
use super::sink::Output;
use crate::partition as hive;

/// With more partitions than this, the rest of the input is sorted, so that one file is open at a time.
const MAX_OPEN_FILES: usize = 64;
/// A file ends with the row group that takes it past this size.
const FILE_BYTES: u64 = 512 << 20;
/// The most that a task holds of row groups and uploads together, however large the pool.
const MAX_BUFFERED_BYTES: usize = 256 << 20;
const PLACEHOLDER_MARK: &str = "-empty";

pub(super) struct Task {
    layout: Arc<Layout>,
    destination: Destination,
    /// Unique to this attempt, as a retried task may have its predecessor's number.
    file_stem: String,
    schema: SchemaRef,
    keys: RowConverter,
    zone: Zone,
    context: Arc<TaskContext>,
    memory: MemoryReservation,
    rows_written: Count,
    /// By partition key.
    open: HashMap<Box<[u8]>, OpenFile>,
    files_started: usize,
    finished: Vec<WrittenFile>,
}

struct OpenFile {
    entry: WrittenFile,
    output: Output,
    /// The first rows, held until there are enough to choose encodings by.
    sample: Vec<RecordBatch>,
    encoder: Option<Box<dyn Encoder>>,
}

/// The rows of one batch that belong to one partition.
struct Group {
    key: Box<[u8]>,
    first_row: usize,
    rows: RecordBatch,
}

impl Task {
    pub(super) fn new(
        layout: Arc<Layout>,
        destination: Destination,
        number: usize,
        context: Arc<TaskContext>,
        rows_written: Count,
    ) -> Result<Self> {
        let attempt = Uuid::new_v4().as_u64_pair().1;
        let key_types = layout.partitions.iter().map(|field| SortField::new(to_arrow(&field.data_type)));
        Ok(Self {
            file_stem: format!("part-{number:05}-{}-{attempt:016x}", destination.write_id),
            schema: file_schema(&layout.data),
            keys: RowConverter::new(key_types.collect())?,
            zone: Zone::parse(&layout.encoding.time_zone).map_err(to_datafusion)?,
            memory: MemoryConsumer::new("WriteExec").register(context.memory_pool()),
            layout,
            destination,
            context,
            rows_written,
            open: HashMap::new(),
            files_started: 0,
            finished: Vec::new(),
        })
    }

    pub(super) async fn run(mut self, mut input: SendableRecordBatchStream) -> Result<Vec<WrittenFile>> {
        let mut is_sorted = false;
        while let Some(batch) = input.try_next().await? {
            self.check(&batch)?;
            let groups = self.split(&batch)?;
            let unopened = groups.iter().filter(|group| !self.open.contains_key(&group.key)).count();
            if !is_sorted && self.open.len() + unopened > MAX_OPEN_FILES {
                self.finish_open_files().await?;
                input = self.sort(batch, input)?;
                is_sorted = true;
                continue;
            }
            for group in groups {
                if is_sorted && !self.open.contains_key(&group.key) {
                    self.finish_open_files().await?;
                }
                self.write(group, &batch).await?;
            }
            self.rows_written.add(batch.num_rows());
            self.limit_memory().await?;
        }
        self.finish_open_files().await?;
        Ok(self.finished)
    }

    fn partition_columns<'a>(&self, batch: &'a RecordBatch) -> &'a [ArrayRef] {
        &batch.columns()[self.layout.data.len()..][..self.layout.partitions.len()]
    }

    fn check(&self, batch: &RecordBatch) -> Result<()> {
        let verdicts = &batch.columns()[self.layout.data.len() + self.layout.partitions.len()..];
        let mut checks = self.layout.checks.iter().zip(verdicts);
        match checks.find(|(_, verdict)| verdict.as_boolean().true_count() < batch.num_rows()) {
            Some((failure, _)) => Err(to_datafusion(failure.clone())),
            None => Ok(()),
        }
    }

    /// The groups come in the order of their first rows.
    fn split(&self, batch: &RecordBatch) -> Result<Vec<Group>> {
        let data = RecordBatch::try_new(Arc::clone(&self.schema), batch.columns()[..self.layout.data.len()].to_vec())?;
        let columns = self.partition_columns(batch);
        if columns.is_empty() {
            return Ok(vec![Group { key: Box::default(), first_row: 0, rows: data }]);
        }
        // Rows mostly arrive in runs of one partition, so only the first of each run is looked up.
        let runs = partition(columns)?.ranges();
        let starts = UInt32Array::from_iter_values(runs.iter().map(|run| run.start as u32));
        let firsts: Vec<ArrayRef> =
            columns.iter().map(|column| take(column, &starts, None)).collect::<Result<_, _>>()?;
        let keys = self.keys.convert_columns(&firsts)?;
        let mut members = hashbrown::HashMap::<&[u8], Vec<u32>>::new();
        for (key, run) in keys.iter().zip(runs) {
            members.entry(key.data()).or_default().extend(run.start as u32..run.end as u32);
        }
        let mut groups = Vec::with_capacity(members.len());
        for (key, rows) in members {
            let (first_row, count) = (rows[0] as usize, rows.len());
            let is_one_run = rows[count - 1] as usize == first_row + count - 1;
            let rows = if is_one_run {
                data.slice(first_row, count)
            } else {
                take_record_batch(&data, &UInt32Array::from(rows))?
            };
            groups.push(Group { key: key.into(), first_row, rows });
        }
        groups.sort_unstable_by_key(|group| group.first_row);
        Ok(groups)
    }

    async fn write(&mut self, group: Group, batch: &RecordBatch) -> Result<()> {
        let Group { key, first_row, mut rows } = group;
        let max_rows = self.layout.encoding.max_rows.unwrap_or(u64::MAX);
        while rows.num_rows() > 0 {
            let mut file = match self.open.remove(&key) {
                Some(file) => file,
                None => self.start_file(batch, first_row)?,
            };
            let count = (max_rows - file.entry.rows).min(rows.num_rows() as u64) as usize;
            file.write(rows.slice(0, count), &self.layout).await.map_err(|error| self.explain(error))?;
            rows = rows.slice(count, rows.num_rows() - count);
            if file.entry.rows == max_rows || file.output.size() >= FILE_BYTES {
                self.finished.push(file.finish(&self.layout).await.map_err(|error| self.explain(error))?);
            } else {
                self.open.insert(key.clone(), file);
            }
        }
        Ok(())
    }

    fn start_file(&mut self, batch: &RecordBatch, row: usize) -> Result<OpenFile> {
        let mut path = self.destination.prefix.clone();
        let mut values = Vec::new();
        for (field, column) in self.layout.partitions.iter().zip(self.partition_columns(batch)) {
            let value = ScalarValue::try_from_array(column, row)?;
            // Iceberg tells the empty string from NULL.
            let empty = (!value.is_null() && !self.layout.encoding.field_ids.is_empty()).then(String::new);
            let for_delta = self.layout.encoding.delta_statistics.is_some();
            let text = partition_text(value, &field.data_type, for_delta, self.zone).map_err(to_datafusion)?;
            path += &(hive::segment(&field.name, text.as_deref()) + "/");
            values.push(text.or(empty));
        }
        path += &format!("{}-c{:03}{}", self.file_stem, self.files_started, self.layout.encoding.extension());
        self.files_started += 1;
        OpenFile::create(&self.destination, path, values, &self.layout, &self.context.runtime_env())
            .map_err(|e| self.explain(e))
    }

    async fn finish_open_files(&mut self) -> Result<()> {
        let open: Vec<OpenFile> = self.open.drain().map(|(_, file)| file).collect();
        let finished = futures::future::try_join_all(open.into_iter().map(|file| file.finish(&self.layout))).await;
        self.finished.extend(finished.map_err(|error| self.explain(error))?);
        self.memory.free();
        Ok(())
    }

    /// Ends row groups early, largest first, until the pool grants what is still held.
    async fn limit_memory(&mut self) -> Result<()> {
        loop {
            let encoding: usize = self.open.values().map(OpenFile::encoder_bytes).sum();
            let held = encoding + self.open.values().map(|file| file.output.buffered_bytes()).sum::<usize>();
            let is_modest = encoding <= writer_limit(&self.context) && held <= MAX_BUFFERED_BYTES;
            if is_modest && self.memory.try_resize(held).is_ok() {
                return Ok(());
            }
            let largest = self.open.values_mut().max_by_key(|file| file.encoder_bytes());
            match largest.filter(|file| file.encoder_bytes() > 0) {
                Some(file) => file.flush(&self.layout).await.map_err(|error| self.explain(error))?,
                None => return self.finish_open_files().await,
            }
        }
    }

    fn sort(&self, first: RecordBatch, rest: SendableRecordBatchStream) -> Result<SendableRecordBatchStream> {
        let schema = rest.schema();
        let keys = self.layout.partitions.iter().zip(self.layout.data.len()..);
        let keys =
            keys.map(|(_, at)| PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(at).name(), at))));
        let ordering = LexOrdering::new(keys).ok_or_else(|| internal_datafusion_err!("no partition columns"))?;
        let rows = RecordBatchStreamAdapter::new(schema, stream::iter([Ok(first)]).chain(rest));
        Ok(sort_on_disk(Box::pin(rows), ordering, Arc::clone(&self.context)))
    }

    /// Names the folder in a failure of the disk or the store, which stays one that is retried.
    fn explain(&self, error: DataFusionError) -> DataFusionError {
        let mut causes = std::iter::successors(Some::<&dyn std::error::Error>(&error), |cause| cause.source());
        match causes.find(|cause| cause.is::<std::io::Error>() || cause.is::<object_store::Error>()) {
            Some(cause) => {
                std::io::Error::other(format!("Cannot write to `{}`: {cause}", self.destination.folder)).into()
            }
            None => error,
        }
    }
}

impl OpenFile {
    fn create(
        to: &Destination,
        path: String,
        values: Vec<Option<String>>,
        layout: &Layout,
        runtime: &RuntimeEnv,
    ) -> Result<Self> {
        let output = Output::create(&to.folder, &path, layout.encoding.syncs, runtime)?;
        let entry = WrittenFile { path, size: 0, rows: 0, partition_values: values, statistics: None };
        Ok(Self { entry, output, sample: Vec::new(), encoder: None })
    }

    async fn write(&mut self, rows: RecordBatch, layout: &Layout) -> Result<()> {
        self.entry.rows += rows.num_rows() as u64;
        match &mut self.encoder {
            Some(encoder) => encoder.write(&rows)?,
            None => self.sample.push(rows),
        }
        if self.encoder.is_none() && self.entry.rows >= SAMPLE_ROWS as u64 {
            self.encoder = Some(self.take_encoder(layout)?);
        }
        self.output.advance().await
    }

    /// The encoder, once it has every row so far.
    fn take_encoder(&mut self, layout: &Layout) -> Result<Box<dyn Encoder>> {
        if let Some(encoder) = self.encoder.take() {
            return Ok(encoder);
        }
        let sample = concat_batches(&file_schema(&layout.data), &std::mem::take(&mut self.sample))?;
        let mut encoder = layout.encoding.open(self.output.sink(), &layout.data, &sample)?;
        encoder.write(&sample)?;
        Ok(encoder)
    }

    fn encoder_bytes(&self) -> usize {
        let columns = self.sample.iter().flat_map(RecordBatch::columns);
        let sample: usize = columns.map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum();
        sample + self.encoder.as_ref().map_or(0, |encoder| encoder.buffered_bytes())
    }

    async fn flush(&mut self, layout: &Layout) -> Result<()> {
        let encoder = self.take_encoder(layout)?;
        self.encoder.insert(encoder).flush()?;
        self.output.advance().await
    }

    async fn finish(mut self, layout: &Layout) -> Result<WrittenFile> {
        let statistics = self.take_encoder(layout)?.finish()?;
        Ok(WrittenFile { size: self.output.finish().await?, statistics, ..self.entry })
    }
}

/// Spark makes every column of a file nullable.
fn file_schema(fields: &[Field]) -> SchemaRef {
    let fields = fields.iter().map(|field| ArrowField::new(&field.name, to_arrow(&field.data_type), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// A partition value as a folder's name or a Delta log has it. The empty string counts as NULL.
pub fn partition_text(
    value: ScalarValue,
    data_type: &DataType,
    for_delta: bool,
    zone: Zone,
) -> headrace_plan::Result<Option<String>> {
    if let (true, ScalarValue::TimestampMicrosecond(Some(micros), Some(_))) = (for_delta, &value)
        && let Some(instant) = DateTime::from_timestamp_micros(*micros)
    {
        return Ok(Some(instant.format("%Y-%m-%dT%H:%M:%S%.6fZ").to_string()));
    }
    let text = cast_array(&value.to_array().or_error()?, data_type, &DataType::String, CastMode::Legacy, zone)?;
    Ok(text.as_string_view().iter().flatten().find(|text| !text.is_empty()).map(str::to_owned))
}

/// Writes a file without rows, which gives an empty result its schema. It has the partition columns too.
pub async fn write_placeholder(
    layout: &Layout,
    to: &Destination,
    runtime: &RuntimeEnv,
) -> headrace_plan::Result<WrittenFile> {
    let layout = Layout { data: [layout.data.as_slice(), &layout.partitions].concat(), ..layout.clone() };
    let path = format!("{}part-00000-{}{PLACEHOLDER_MARK}{}", to.prefix, to.write_id, layout.encoding.extension());
    OpenFile::create(to, path, Vec::new(), &layout, runtime).or_error()?.finish(&layout).await.or_error()
}

/// Whether a file of this name was made by [`write_placeholder`].
pub fn is_placeholder(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or_default();
    let id = stem.strip_prefix("part-00000-").and_then(|rest| rest.strip_suffix(PLACEHOLDER_MARK));
    id.is_some_and(|id| Uuid::try_parse(id).is_ok())
}
