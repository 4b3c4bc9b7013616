//! Takes one partition through a worker. Sending and receiving go on side by side, so neither waits for the other.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, new_empty_array};
use arrow::compute::{BatchCoalescer, cast, partition};
use arrow::datatypes::SchemaRef;
use arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::execution::SendableRecordBatchStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use headrace_functions::errors::to_datafusion;
use headrace_functions::types::to_arrow;
use headrace_plan::Error;
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::unix::{ReadHalf, WriteHalf};
use tokio::process::Child;
use tokio::sync::mpsc::Sender;

use crate::frames::{self, BATCH, END, ERROR, PICKLE, WORK};
use crate::pool;
use crate::work::{Invocation, Work};

pub struct Conversation {
    pub work: Arc<Work>,
    pub sent: Vec<usize>,
    pub partition: usize,
    pub scratch: PathBuf,
    pub schema: SchemaRef,
    pub output: Sender<Result<RecordBatch>>,
}

/// The rows whose results are still to come.
type Waiting = Mutex<VecDeque<RecordBatch>>;

enum Ending {
    Finished,
    WorkerGone,
}

impl Conversation {
    pub async fn run(self, input: SendableRecordBatchStream) -> Result<()> {
        let mut batches = Box::pin(in_batches_of(self.work.conversion.batch_rows, input));
        let Some(first) = batches.next().await.transpose()? else { return Ok(()) };
        let mut worker = pool::take(&self.work.environment, &self.scratch).map_err(to_datafusion)?;
        let (waiting, (reader, writer)) = (Waiting::default(), worker.socket.split());
        // Only the worker's side can say how it ended.
        let feeding = async {
            self.feed(writer, stream::iter([Ok(first)]).chain(batches), &waiting).await?;
            std::future::pending::<Result<Ending>>().await
        };
        let ending = tokio::select! {
            ending = feeding => ending?,
            ending = self.listen(reader, &mut worker.process, &waiting) => ending?,
        };
        match ending {
            Ending::Finished => pool::give_back(worker),
            Ending::WorkerGone => return Err(to_datafusion(worker.obituary().await)),
        }
        Ok(())
    }

    /// Stops quietly if the worker has gone.
    async fn feed(
        &self,
        mut socket: WriteHalf<'_>,
        batches: impl Stream<Item = Result<RecordBatch>> + Send,
        waiting: &Waiting,
    ) -> Result<()> {
        let mut is_open = frames::send(&mut socket, WORK, self.description().as_bytes()).await.is_ok();
        let results: Vec<_> = self.work.calls.iter().map(|call| new_empty_array(&to_arrow(&call.result.1))).collect();
        is_open &= frames::send(&mut socket, BATCH, &frames::encode(&results, 0, "UTC")?).await.is_ok();
        for call in &self.work.calls {
            is_open &= frames::send(&mut socket, PICKLE, &call.function.pickle).await.is_ok();
        }
        let mut batches = std::pin::pin!(batches);
        let mut starts = GroupStarts::default();
        while is_open && let Some(batch) = batches.try_next().await? {
            let mut columns: Vec<ArrayRef> = self.sent.iter().map(|index| Arc::clone(batch.column(*index))).collect();
            if let Some(arrangement) = &self.work.arrangement {
                let keys: Vec<ArrayRef> = arrangement.keys.iter().map(|key| Arc::clone(&columns[*key])).collect();
                columns.push(Arc::new(starts.next(&keys, batch.num_rows())?));
            }
            let body = frames::encode(&columns, batch.num_rows(), &self.work.conversion.time_zone)?;
            waiting.lock().extend(self.work.keeps_input().then_some(batch));
            is_open = frames::send(&mut socket, BATCH, &body).await.is_ok();
        }
        let _ = frames::send(&mut socket, END, &[]).await;
        Ok(())
    }

    fn description(&self) -> String {
        let call = |Invocation { function, arguments, names, result: _ }: &Invocation| {
            json!({
                "name": function.name,
                "shape": function.shape,
                "values": function.values,
                "iterates": function.iterates,
                "python_version": function.python_version,
                "arguments": arguments,
                "names": names,
            })
        };
        let Work { calls, arrangement, conversion, environment: _ } = self.work.as_ref();
        json!({
            "calls": calls.iter().map(call).collect::<Vec<_>>(),
            "keys": arrangement.as_ref().map(|arrangement| &arrangement.keys),
            "time_zone": conversion.time_zone,
            "safe_casts": conversion.safe_casts,
            "binary_as_bytes": conversion.binary_as_bytes,
            "partition": self.partition,
        })
        .to_string()
    }

    async fn listen(&self, mut socket: ReadHalf<'_>, process: &mut Child, waiting: &Waiting) -> Result<Ending> {
        loop {
            // A process that the worker forked may hold the socket open.
            let frame = tokio::select! {
                biased;
                frame = frames::receive(&mut socket) => frame.ok(),
                _ = process.wait() => None,
            };
            match frame {
                Some((BATCH, body)) => {
                    for batch in self.rows_with(&frames::decode(body)?, waiting)? {
                        self.output.send(Ok(batch)).await.map_err(|_| to_datafusion(Error::cancelled()))?;
                    }
                }
                Some((END, _)) if waiting.lock().is_empty() => return Ok(Ending::Finished),
                Some((ERROR, traceback)) => {
                    let traceback = String::from_utf8_lossy(&traceback);
                    let message = format!("A Python function failed.\n{}", traceback.trim_end());
                    return Err(to_datafusion(Error::runtime("PYTHON_EXCEPTION", message)));
                }
                Some(_) => return internal_err!("a Python worker answered out of turn"),
                None => return Ok(Ending::WorkerGone),
            }
        }
    }

    /// The output for a batch of results, whose ends need not be those of the input's batches.
    fn rows_with(&self, results: &RecordBatch, waiting: &Waiting) -> Result<Vec<RecordBatch>> {
        let fields = self.schema.fields().iter().skip(self.schema.fields().len() - self.work.calls.len());
        let columns = results.columns().iter().zip(fields).map(|(column, field)| cast(column, field.data_type()));
        let columns: Vec<ArrayRef> = columns.collect::<Result<_, _>>()?;
        if !self.work.keeps_input() {
            return Ok(vec![RecordBatch::try_new(Arc::clone(&self.schema), columns)?]);
        }
        let (mut waiting, mut done, mut output) = (waiting.lock(), 0, Vec::new());
        while done < results.num_rows() {
            let rows =
                waiting.pop_front().ok_or_else(|| internal_datafusion_err!("a Python worker made extra rows"))?;
            let count = rows.num_rows().min(results.num_rows() - done);
            if count < rows.num_rows() {
                waiting.push_front(rows.slice(count, rows.num_rows() - count));
            }
            let kept = rows.columns().iter().map(|column| column.slice(0, count));
            let all = kept.chain(columns.iter().map(|column| column.slice(done, count))).collect();
            output.push(RecordBatch::try_new(Arc::clone(&self.schema), all)?);
            done += count;
        }
        Ok(output)
    }
}

/// Batches of exactly `rows` rows, apart from the last and those of large rows.
fn in_batches_of(rows: usize, input: SendableRecordBatchStream) -> impl Stream<Item = Result<RecordBatch>> + Send {
    const MOST_BYTES: usize = 64 << 20;
    let coalescer = BatchCoalescer::new(input.schema(), rows);
    stream::try_unfold((input.fuse(), coalescer), |(mut input, mut coalescer)| async move {
        while !coalescer.has_completed_batch() {
            let batch = input.try_next().await?;
            let is_last = batch.is_none();
            batch.map(|batch| coalescer.push_batch(batch)).transpose()?;
            if is_last || coalescer.size() > MOST_BYTES {
                coalescer.finish_buffered_batch()?;
            }
            if is_last {
                break;
            }
        }
        Ok(coalescer.next_completed_batch().map(|batch| (batch, (input, coalescer))))
    })
}

/// Marks the first row of each group, in rows that are sorted by their keys.
#[derive(Default)]
struct GroupStarts {
    has_begun: bool,
    last_key: Option<(RowConverter, OwnedRow)>,
}

impl GroupStarts {
    fn next(&mut self, keys: &[ArrayRef], rows: usize) -> Result<BooleanArray> {
        let mut starts = vec![false; rows];
        starts[0] = !std::mem::replace(&mut self.has_begun, true);
        if keys.is_empty() {
            return Ok(starts.into());
        }
        partition(keys)?.ranges().iter().skip(1).for_each(|group| starts[group.start] = true);
        let (converter, before) = match self.last_key.take() {
            Some((converter, before)) => (converter, Some(before)),
            None => {
                (RowConverter::new(keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?, None)
            }
        };
        let key_at = |row: usize| -> Result<OwnedRow> {
            let key: Vec<ArrayRef> = keys.iter().map(|key| key.slice(row, 1)).collect();
            Ok(converter.convert_columns(&key)?.row(0).owned())
        };
        starts[0] = before != Some(key_at(0)?);
        let last = key_at(rows - 1)?;
        self.last_key = Some((converter, last));
        Ok(starts.into())
    }
}
