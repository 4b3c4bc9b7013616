//! Cuts a Parquet file into row groups, and gives each column to our writer or to the library's.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::errors::Result;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::writer::SerializedFileWriter;

use super::flat::FlatWriter;
use crate::write::sink::Sink;

const GROUP_ROWS: usize = 1 << 20;
const GROUP_BYTES: usize = 128 << 20;

pub(super) struct GroupWriter {
    file: SerializedFileWriter<Sink>,
    factory: ArrowRowGroupWriterFactory,
    schema: SchemaRef,
    /// Empty between row groups.
    columns: Vec<Column>,
    rows: usize,
    /// For each column, whether a dictionary has proved too small for it.
    outgrown: Vec<bool>,
}

enum Column {
    Flat(Box<FlatWriter>),
    Leaves(Vec<ArrowColumnWriter>),
}

impl GroupWriter {
    pub fn new(sink: Sink, schema: SchemaRef, options: ArrowWriterOptions) -> Result<Self> {
        let writer = ArrowWriter::try_new_with_options(sink, Arc::clone(&schema), options)?;
        let (file, factory) = writer.into_serialized_writer()?;
        Ok(Self { file, factory, outgrown: vec![false; schema.fields().len()], schema, columns: Vec::new(), rows: 0 })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut done = 0;
        while done < batch.num_rows() {
            if self.rows == 0 {
                self.columns = self.start_columns()?;
            }
            let count = (batch.num_rows() - done).min(GROUP_ROWS - self.rows);
            for ((column, field), values) in self.columns.iter_mut().zip(self.schema.fields()).zip(batch.columns()) {
                let values = values.slice(done, count);
                match column {
                    Column::Flat(writer) => writer.write(&values)?,
                    Column::Leaves(writers) => {
                        let leaves = compute_leaves(field, &values)?;
                        writers.iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf))?;
                    }
                }
            }
            (done, self.rows) = (done + count, self.rows + count);
            if self.rows == GROUP_ROWS || self.bytes(ArrowColumnWriter::get_estimated_total_bytes) >= GROUP_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn start_columns(&self) -> Result<Vec<Column>> {
        let (leaves, properties) = (self.file.schema_descr(), self.file.properties());
        let mut columns: Vec<_> = self.schema.fields().iter().map(|_| Column::Leaves(Vec::new())).collect();
        let writers = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
        for (position, writer) in writers.into_iter().enumerate() {
            let (root, leaf) = (leaves.get_column_root_idx(position), leaves.column(position));
            let field = &self.schema.fields()[root];
            if FlatWriter::takes(field, &leaf, properties) {
                let is_coded = properties.dictionary_enabled(leaf.path()) && !self.outgrown[root];
                columns[root] = Column::Flat(Box::new(FlatWriter::new(field, leaf, writer, properties, is_coded)));
            } else if let Column::Leaves(writers) = &mut columns[root] {
                writers.push(writer);
            }
        }
        Ok(columns)
    }

    pub fn memory_size(&self) -> usize {
        self.bytes(ArrowColumnWriter::memory_size)
    }

    fn bytes(&self, of_leaf: fn(&ArrowColumnWriter) -> usize) -> usize {
        let of_column = |column: &Column| match column {
            Column::Flat(writer) => writer.bytes(),
            Column::Leaves(writers) => writers.iter().map(of_leaf).sum(),
        };
        self.columns.iter().map(of_column).sum()
    }

    /// Ends the row group.
    pub fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        let mut group = self.file.next_row_group()?;
        for (column, outgrown) in self.columns.drain(..).zip(&mut self.outgrown) {
            match column {
                Column::Flat(writer) => {
                    *outgrown = !writer.is_coded();
                    let (pages, chunk) = writer.close()?;
                    group.append_column(&pages, chunk)?;
                }
                Column::Leaves(writers) => {
                    writers.into_iter().try_for_each(|writer| writer.close()?.append_to_row_group(&mut group))?;
                }
            }
        }
        group.close().map(drop)
    }

    pub fn close(mut self) -> Result<ParquetMetaData> {
        self.flush()?;
        self.file.close()
    }
}
