//! Turns a result into the bytes of `--format`.

mod grid;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringViewArray};
use arrow::datatypes::{Field as ArrowField, Schema, SchemaRef};
use arrow::ipc::writer::StreamWriter;
use datafusion::common::DFSchema;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::prelude::ident;
use futures::{StreamExt, TryStreamExt, stream};
use headrace_functions::cast::shown;
use headrace_functions::errors::OrError;
use headrace_functions::typed::compile;
use headrace_functions::types::{to_arrow, to_arrow_schema};
use headrace_functions::{Semantics, Typed};
use headrace_plan::job::{Event, ResultFormat};
use headrace_plan::{DataType, Error, Field, Result};

pub use self::grid::Grid;
use crate::{Batches, Events};

/// Keeps each event far below the limit on a message.
const EVENT_BYTES: usize = 1 << 20;

pub struct Rows {
    /// Empty for a statement that has no result.
    pub fields: Vec<Field>,
    pub batches: Batches,
}

impl Rows {
    pub fn none() -> Self {
        Self::of_batches(Vec::new(), Vec::new())
    }

    pub fn of_batches(fields: Vec<Field>, batches: Vec<RecordBatch>) -> Self {
        Self { fields, batches: stream::iter(batches).map(Ok).boxed() }
    }

    pub fn of_text(names: &[&str], rows: &[Vec<&str>]) -> Result<Self> {
        let fields: Vec<Field> = names.iter().map(|name| Field::nullable(*name, DataType::String)).collect();
        let column = |index| Arc::new(StringViewArray::from_iter_values(rows.iter().map(|row| row[index]))) as ArrayRef;
        let batch =
            RecordBatch::try_new(to_arrow_schema(&fields), (0..names.len()).map(column).collect()).or_error()?;
        Ok(Self::of_batches(fields, vec![batch]))
    }

    /// Runs the query to its end, since it may fail.
    pub async fn discard(self) -> Result<()> {
        self.batches.try_for_each(async |_| Ok(())).await
    }
}

/// Sends the text of an `EXPLAIN` as it is, since a table would put all its lines into one cell.
pub async fn render_plan(mut rows: Rows, events: &Events) -> Result<()> {
    while let Some(batch) = rows.batches.try_next().await? {
        let text: String = batch.column(0).as_string_view().iter().flatten().collect();
        events.send(Event::Output(text.into_bytes())).await?;
    }
    Ok(())
}

/// Sends up to `row_limit` rows as output events, and says how many.
pub async fn render(
    Rows { fields, mut batches }: Rows,
    format: ResultFormat,
    row_limit: Option<usize>,
    semantics: &Semantics,
    events: &Events,
) -> Result<u64> {
    if fields.is_empty() && format != ResultFormat::Arrow {
        return Ok(0);
    }
    let send = async |bytes: Vec<u8>| {
        for piece in bytes.chunks(EVENT_BYTES) {
            events.send(Event::Output(piece.to_vec())).await?;
        }
        Ok::<(), Error>(())
    };
    let mut encoder = Encoder::new(&fields, format, semantics)?;
    let (mut seen, limit) = (0, row_limit.unwrap_or(usize::MAX));
    while let Some(batch) = batches.try_next().await? {
        let wanted = batch.num_rows().min(limit.saturating_sub(seen));
        seen += batch.num_rows();
        if wanted > 0 {
            send(encoder.encode(&batch.slice(0, wanted))?).await?;
        }
    }
    send(encoder.finish()?).await?;
    if seen > limit {
        events.note(format!("Only the first {limit} rows are shown.")).await?;
    }
    Ok(seen.min(limit) as u64)
}

enum Encoder {
    Table(AsText, Grid),
    /// With the header, until it has been sent.
    Csv(AsText, Vec<String>),
    Json(AsText),
    Arrow(SchemaRef, Box<StreamWriter<Vec<u8>>>),
}

impl Encoder {
    fn new(fields: &[Field], format: ResultFormat, semantics: &Semantics) -> Result<Self> {
        let names: Vec<String> = fields.iter().map(|field| field.name.clone()).collect();
        let each_column = |columns: Vec<Typed>| columns.into_iter().map(|c| shown(c, semantics)).collect();
        Ok(match format {
            ResultFormat::Table => Self::Table(AsText::new(fields, each_column)?, Grid::new(names)),
            ResultFormat::Csv => Self::Csv(AsText::new(fields, each_column)?, names),
            ResultFormat::Json => Self::Json(AsText::new(fields, |columns| {
                let spark = semantics.spark(false);
                let entries = names.iter().zip(columns).flat_map(|(name, value)| [Typed::string(name), value]);
                let options = spark.call("map", vec![Typed::string("ignoreNullFields"), Typed::string("false")])?;
                Ok(vec![spark.call("to_json", vec![spark.call("named_struct", entries.collect())?, options])?])
            })?),
            ResultFormat::Arrow => {
                let schema = nullable_schema(fields, |index| names[index].clone());
                let writer = StreamWriter::try_new(Vec::new(), &schema).or_error()?;
                Self::Arrow(schema, Box::new(writer))
            }
        })
    }

    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        match self {
            Self::Table(text, table) => Ok(table.push(&text.columns(batch)?).into_bytes()),
            Self::Csv(text, header) => csv_lines(&std::mem::take(header), &text.columns(batch)?),
            Self::Json(text) => {
                let objects = text.columns(batch)?;
                let lines = objects.iter().flat_map(|column| column.iter().flatten()).flat_map(|line| [line, "\n"]);
                Ok(lines.collect::<String>().into_bytes())
            }
            Self::Arrow(schema, writer) => {
                writer.write(&with_schema(batch, schema)?).or_error()?;
                Ok(std::mem::take(writer.get_mut()))
            }
        }
    }

    fn finish(self) -> Result<Vec<u8>> {
        match self {
            Self::Table(_, table) => Ok(table.finish().into_bytes()),
            Self::Csv(_, header) => csv_lines(&header, &[]),
            Self::Json(_) => Ok(Vec::new()),
            Self::Arrow(_, writer) => writer.into_inner().or_error(),
        }
    }
}

/// Computes text from a result's columns, with the dialect's own casts.
struct AsText {
    schema: SchemaRef,
    exprs: Vec<Arc<dyn PhysicalExpr>>,
}

impl AsText {
    fn new(fields: &[Field], build: impl FnOnce(Vec<Typed>) -> Result<Vec<Typed>>) -> Result<Self> {
        let schema = nullable_schema(fields, |index| format!("c{index}"));
        let columns = schema.fields().iter().zip(fields);
        let columns = columns.map(|(own, field)| Typed::new(ident(own.name()), field.data_type.clone(), true));
        let compile = |text: Typed| compile(text.expr, DFSchema::try_from(Arc::clone(&schema)).or_error()?);
        let exprs = build(columns.collect())?.into_iter().map(compile).collect::<Result<_>>()?;
        Ok(Self { schema, exprs })
    }

    fn columns(&self, batch: &RecordBatch) -> Result<Vec<StringViewArray>> {
        let batch = with_schema(batch, &self.schema)?;
        let evaluate = |expr: &Arc<dyn PhysicalExpr>| expr.evaluate(&batch)?.into_array(batch.num_rows());
        self.exprs.iter().map(|expr| Ok(evaluate(expr).or_error()?.as_string_view().clone())).collect()
    }
}

fn nullable_schema(fields: &[Field], name: impl Fn(usize) -> String) -> SchemaRef {
    let field = |(index, field): (usize, &Field)| ArrowField::new(name(index), to_arrow(&field.data_type), true);
    Arc::new(Schema::new(fields.iter().enumerate().map(field).collect::<Vec<_>>()))
}

fn with_schema(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(Arc::clone(schema), batch.columns().to_vec(), &options).map_err(Error::internal)
}

fn csv_lines(header: &[String], columns: &[StringViewArray]) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    if !header.is_empty() {
        writer.write_record(header).map_err(Error::internal)?;
    }
    for row in text_rows(columns) {
        writer.write_record(row.map(Option::unwrap_or_default)).map_err(Error::internal)?;
    }
    writer.into_inner().map_err(Error::internal)
}

fn text_rows(columns: &[StringViewArray]) -> impl Iterator<Item = impl Iterator<Item = Option<&str>>> {
    use arrow::array::Array;
    let rows = columns.first().map_or(0, Array::len);
    (0..rows).map(move |row| columns.iter().map(move |column| column.is_valid(row).then(|| column.value(row))))
}
