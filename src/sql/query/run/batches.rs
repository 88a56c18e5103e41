//! Streams of batches on one AMP, and the way to and from DataFusion's operators.

use std::{cell::Cell, fmt, rc::Rc, sync::Arc, task::Poll};

use ampdb_bynet::OnNode;
use ampdb_storage::{order::by_part, take_text};
use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array},
    compute::{self, concat_batches},
    datatypes::SchemaRef,
};
use datafusion::{
    execution::{SendableRecordBatchStream, TaskContext},
    physical_expr::LexOrdering,
    physical_plan::{
        ExecutionPlan,
        stream::RecordBatchStreamAdapter,
        streaming::{PartitionStream, StreamingTableExec},
    },
};
use futures::{
    StreamExt, TryStreamExt,
    stream::{LocalBoxStream, poll_fn},
};
use parking_lot::Mutex;

use crate::query::{
    compile::batch_of,
    error::{Failure, Result},
};

pub const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 1 << 20;

pub type Batches = LocalBoxStream<'static, Result<RecordBatch>>;

/// Where a generator puts its batches.
pub struct Out(Rc<Cell<Option<RecordBatch>>>);

impl Out {
    /// Returns when the next batch is wanted.
    pub async fn emit(&self, batch: RecordBatch) {
        let mut batch = Some(batch);
        std::future::poll_fn(|_| match batch.take() {
            Some(batch) => {
                self.0.set(Some(batch));
                Poll::Pending
            }
            None => Poll::Ready(()),
        })
        .await;
    }

    pub async fn emit_all(&self, mut batches: Batches) -> Result<()> {
        while let Some(batch) = batches.try_next().await? {
            self.emit(batch).await;
        }
        Ok(())
    }
}

/// The stream of what `work` emits, and then of its error if it fails.
pub fn generate<F: Future<Output = Result<()>> + 'static>(work: impl FnOnce(Out) -> F) -> Batches {
    let slot = Rc::new(Cell::new(None));
    let mut work = Some(Box::pin(work(Out(slot.clone()))));
    let batches = poll_fn(move |context| match work.as_mut().map(|work| work.as_mut().poll(context)) {
        Some(Poll::Pending) => slot.take().map_or(Poll::Pending, |batch| Poll::Ready(Some(Ok(batch)))),
        Some(Poll::Ready(result)) => {
            work = None;
            Poll::Ready(result.err().map(Err))
        }
        None => Poll::Ready(None),
    });
    batches.boxed_local()
}

/// The bytes of the batch's own rows, even where it is a slice of something larger.
pub fn bytes_of(batch: &RecordBatch) -> usize {
    let bytes = batch.columns().iter().map(|column| match column.data_type().primitive_width() {
        Some(width) => width * column.len(),
        None => column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_array_memory_size()),
    });
    bytes.sum()
}

/// How many of these rows make a batch.
pub fn rows_per_batch(rows: usize, bytes: usize) -> usize {
    (BATCH_BYTES / (bytes / rows.max(1)).max(1)).clamp(1, BATCH_ROWS)
}

/// Cuts a large batch into ordinary ones.
pub fn in_pieces(batch: RecordBatch) -> Batches {
    let (rows, piece) = (batch.num_rows(), rows_per_batch(batch.num_rows(), bytes_of(&batch)));
    let pieces = (0..rows).step_by(piece).map(move |start| Ok(batch.slice(start, piece.min(rows - start))));
    futures::stream::iter(pieces).boxed_local()
}

/// Some rows of an array. `rows` has no NULL.
pub fn take(array: &ArrayRef, rows: &UInt32Array) -> Result<ArrayRef> {
    match array.as_string_opt().and_then(|text| take_text(text, rows.values())) {
        Some(text) => Ok(Arc::new(text)),
        None => Ok(compute::take(array, rows, None)?),
    }
}

pub fn take_rows(batch: &RecordBatch, rows: Vec<u32>) -> Result<RecordBatch> {
    let rows = UInt32Array::from(rows);
    let columns = batch.columns().iter().map(|column| take(column, &rows));
    batch_of(batch.schema_ref(), columns.collect::<Result<_>>()?, rows.len())
}

/// Splits a batch by the part that each row goes to.
pub fn split(
    batch: &RecordBatch,
    parts: usize,
    part_of_rows: impl Iterator<Item = usize>,
) -> Result<Vec<RecordBatch>> {
    let part_of_rows: Vec<_> = part_of_rows.map(|part| part as u16).collect();
    by_part(&part_of_rows, parts).into_iter().map(|rows| take_rows(batch, rows)).collect()
}

/// Puts small batches together.
#[derive(Default)]
pub struct Collector {
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl Collector {
    /// Returns a batch when it has enough rows for one.
    pub fn push(&mut self, batch: RecordBatch) -> Result<Option<RecordBatch>> {
        self.rows += batch.num_rows();
        self.bytes += bytes_of(&batch);
        self.batches.push(batch);
        if self.rows >= BATCH_ROWS / 4 || self.bytes >= BATCH_BYTES { self.finish() } else { Ok(None) }
    }

    pub fn finish(&mut self) -> Result<Option<RecordBatch>> {
        let Self { mut batches, rows, .. } = std::mem::take(self);
        Ok(match batches.len() {
            _ if rows == 0 => None,
            1 => batches.pop(),
            _ => Some(concat_batches(batches[0].schema_ref(), &batches)?),
        })
    }
}

pub fn coalesce(mut batches: Batches) -> Batches {
    generate(|out| async move {
        let mut collector = Collector::default();
        while let Some(batch) = batches.try_next().await? {
            if let Some(full) = collector.push(batch)? {
                out.emit(full).await;
            }
        }
        if let Some(rest) = collector.finish()? {
            out.emit(rest).await;
        }
        Ok(())
    })
}

/// The same columns under the names of `schema`.
pub fn relabel(batches: Batches, schema: &SchemaRef) -> Batches {
    let schema = schema.clone();
    let relabel = move |batch: RecordBatch| batch_of(&schema, batch.columns().to_vec(), batch.num_rows());
    batches.map(move |batch| relabel(batch?)).boxed_local()
}

/// Makes a stream the input of one of DataFusion's operators.
pub fn feed(
    batches: Batches,
    schema: &SchemaRef,
    order: Option<LexOrdering>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let feed = Feed {
        batches: Mutex::new(Some(OnNode::new(relabel(coalesce(batches), schema)))),
        schema: schema.clone(),
    };
    Ok(Arc::new(StreamingTableExec::try_new(schema.clone(), vec![Arc::new(feed)], None, order, false, None)?))
}

/// The output of one of DataFusion's operators, which has a single partition and so needs no runtime.
pub fn execute(operator: impl ExecutionPlan, schema: &SchemaRef) -> Result<Batches> {
    let batches = operator.execute(0, super::memory::task_context())?.map_err(Failure::from).boxed_local();
    Ok(relabel(batches, schema))
}

struct Feed {
    batches: Mutex<Option<OnNode<Batches>>>,
    schema: SchemaRef,
}

impl PartitionStream for Feed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = self.batches.lock().take().expect("an operator is executed once");
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.map_err(Into::into)))
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Feed")
    }
}
