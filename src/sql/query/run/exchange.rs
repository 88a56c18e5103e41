//! Moves rows between AMPs over the BYNET.

use std::{cmp::Ordering, sync::Arc};

use ampdb_bynet::{Priority, Sender, Sorted};
use ampdb_rows::{DataType, hash};
use arrow::{
    array::{ArrayRef, RecordBatch, UInt32Array},
    compute::{cast, concat_batches, interleave_record_batch, take_arrays},
    datatypes::{DataType as Arrow, SchemaRef},
    row::{RowConverter, Rows, SortField},
};
use datafusion::physical_expr::PhysicalSortExpr;
use futures::{StreamExt, TryStreamExt, future::join_all, stream::select_all};

use super::{
    Batches, Links, Pass,
    batches::{BATCH_ROWS, Collector, coalesce},
    spool::SpoolWriter,
};
use crate::query::{
    compile::{Compiled, batch_of, evaluate_all},
    error::{Failure, Result},
    steps::{Route, Step},
};

/// The rows of each batch from which the bounds of ranges are chosen.
const SAMPLED_ROWS: usize = 16;

/// Turns sort keys into bytes that compare as they do.
struct Order {
    keys: Vec<Compiled>,
    converter: RowConverter,
}

impl Order {
    fn new(keys: Vec<PhysicalSortExpr>, schema: &SchemaRef) -> Result<Self> {
        let fields =
            keys.iter().map(|key| Ok(SortField::new_with_options(key.expr.data_type(schema)?, key.options)));
        let converter = RowConverter::new(fields.collect::<Result<_>>()?)?;
        Ok(Self { keys: keys.into_iter().map(|key| key.expr).collect(), converter })
    }

    fn keys_of(&self, batch: &RecordBatch) -> Result<Rows> {
        Ok(self.converter.convert_columns(&evaluate_all(&self.keys, batch)?)?)
    }
}

struct Keyed(RecordBatch, Rows);

impl Sorted for Keyed {
    fn rows(&self) -> usize {
        self.0.num_rows()
    }

    fn compare(&self, row: usize, other: &Self, other_row: usize) -> Ordering {
        self.1.row(row).cmp(&other.1.row(other_row))
    }
}

pub(super) fn take_rows(batch: &RecordBatch, rows: Vec<u32>) -> Result<RecordBatch> {
    let rows = UInt32Array::from(rows);
    batch_of(batch.schema_ref(), take_arrays(batch.columns(), &rows, None)?, rows.len())
}

/// Splits a batch by the part that each row goes to.
pub(super) fn split(
    batch: &RecordBatch,
    parts: usize,
    part_of_rows: impl Iterator<Item = usize>,
) -> Result<Vec<RecordBatch>> {
    let mut rows: Vec<_> = (0..parts).map(|_| Vec::with_capacity(batch.num_rows() / parts * 9 / 8)).collect();
    part_of_rows.enumerate().for_each(|(row, part)| rows[part].push(row as u32));
    rows.into_iter().map(|rows| take_rows(batch, rows)).collect()
}

impl Links {
    /// Gives every AMP this one's batch, and returns all of theirs. An AMP that has gone gives none.
    pub(super) async fn share(mut self, own: RecordBatch) -> Vec<Option<RecordBatch>> {
        join_all(self.senders.iter_mut().map(|sender| sender.send(own.clone()))).await;
        join_all(self.receivers.iter_mut().map(StreamExt::next)).await
    }
}

/// The receivers that still want rows.
struct Outlets(Vec<Option<Sender<RecordBatch>>>);

impl Outlets {
    fn are_open(&self) -> bool {
        self.0.iter().any(Option::is_some)
    }

    async fn send(&mut self, to: usize, batch: Option<RecordBatch>) {
        if let Some((sender, batch)) = self.0[to].as_mut().zip(batch)
            && sender.send(batch).await.is_err()
        {
            self.0[to] = None;
        }
    }

    async fn send_to_all(&mut self, batches: Batches) -> Result<()> {
        let mut batches = coalesce(batches);
        while self.are_open()
            && let Some(batch) = batches.try_next().await?
        {
            for to in 0..self.0.len() {
                self.send(to, Some(batch.clone())).await;
            }
        }
        Ok(())
    }

    /// `route` gives the receiver of each row of a batch.
    async fn deal(
        &mut self,
        batches: Batches,
        route: impl Fn(&RecordBatch) -> Result<Vec<usize>>,
    ) -> Result<()> {
        let (mut batches, mut collectors) =
            (coalesce(batches), self.0.iter().map(|_| Collector::default()).collect::<Vec<_>>());
        while self.are_open()
            && let Some(batch) = batches.try_next().await?
        {
            for (to, part) in split(&batch, self.0.len(), route(&batch)?.into_iter())?.into_iter().enumerate()
            {
                self.send(to, collectors[to].push(part)?).await;
            }
        }
        for (to, collector) in collectors.iter_mut().enumerate() {
            self.send(to, collector.finish()?).await;
        }
        Ok(())
    }

    /// The AMPs agree on ranges of equal size by sharing samples of their rows.
    async fn deal_by_range(
        &mut self,
        mut batches: Batches,
        order: Order,
        schema: SchemaRef,
        samples: Links,
    ) -> Result<()> {
        let (mut spool, mut sample) = (SpoolWriter::new(), Vec::new());
        while let Some(batch) = batches.try_next().await? {
            sample.push(take_rows(
                &batch,
                (0..batch.num_rows() as u32).step_by(BATCH_ROWS / SAMPLED_ROWS).collect(),
            )?);
            spool.push(batch)?;
        }
        let samples: Vec<_> =
            samples.share(concat_batches(&schema, &sample)?).await.into_iter().flatten().collect();
        let keys = order.keys_of(&concat_batches(&schema, &samples)?)?;
        let mut sorted: Vec<_> = keys.iter().collect();
        sorted.sort_unstable();
        let bounds: Vec<_> =
            (1..self.0.len()).filter_map(|part| sorted.get(part * sorted.len() / self.0.len())).collect();
        let route = |batch: &RecordBatch| {
            Ok(order
                .keys_of(batch)?
                .iter()
                .map(|key| bounds.partition_point(|bound| **bound <= key))
                .collect())
        };
        self.deal(spool.finish()?.read(), route).await
    }
}

/// The AMP that each row's key hashes to, as it would in a table with that primary index.
fn owners(keys: &[Compiled], batch: &RecordBatch) -> Result<Vec<usize>> {
    let mut arrays: Vec<ArrayRef> = Vec::new();
    for array in evaluate_all(keys, batch)? {
        match array.data_type() {
            Arrow::UInt64 => arrays.push(cast(&array, &Arrow::Decimal128(20, 0))?),
            other if DataType::from_arrow(other).is_some_and(|ours| ours.arrow() == *other) => {
                arrays.push(array)
            }
            // Rows that are equal in all keys are still equal in the rest.
            _ => {}
        }
    }
    let map = ampdb_engine::bucket_map();
    let mut owners: Vec<_> = hash::of_arrays(&arrays).into_iter().map(|hash| map.amp_of(hash)).collect();
    owners.resize(batch.num_rows(), 0);
    Ok(owners)
}

enum Sending {
    Copies,
    ByHash(Vec<Compiled>),
    ByRange(Order, Links),
}

impl Pass {
    pub(super) fn exchange(self: &Arc<Self>, step: &Step, route: &Route) -> Result<Batches> {
        let Links { mut senders, receivers } = self.links(step.number, true);
        let (batches, schema) = (self.open(&step.inputs[0])?, step.schema.inner().clone());
        let order = |keys| Order::new(self.run.bindings.compile_order(keys, &step.schema)?, &schema);
        let merge_order = if let Route::Merge(keys) = route { Some(order(keys)?) } else { None };
        let sending = match route {
            Route::Hash(keys) => Sending::ByHash(self.run.bindings.compile_all(keys, &step.schema)?),
            Route::Range(keys, samples) => Sending::ByRange(order(keys)?, self.links(*samples, true)),
            Route::Duplicate => Sending::Copies,
            Route::Home | Route::Merge(_) => {
                senders = vec![senders.swap_remove(self.run.home)];
                Sending::Copies
            }
        };
        let (pass, mut outlets) = (self.clone(), Outlets(senders.into_iter().map(Some).collect()));
        ampdb_bynet::spawn(Priority::Query, async move {
            let send = async {
                match sending {
                    Sending::Copies => outlets.send_to_all(batches).await,
                    Sending::ByHash(keys) => outlets.deal(batches, |batch| owners(&keys, batch)).await,
                    Sending::ByRange(order, samples) => {
                        outlets.deal_by_range(batches, order, schema, samples).await
                    }
                }
            };
            // A failure has stopped the pass, whose result reports it.
            let _ = pass.until_stopped(send).await;
        });
        let Some(order) = merge_order.map(Arc::new) else {
            return Ok(select_all(receivers).map(Ok).boxed_local());
        };
        let keyed = receivers.into_iter().map(|receiver| {
            let order = order.clone();
            receiver.map(move |batch| order.keys_of(&batch).map(|keys| Keyed(batch, keys)))
        });
        let merged = ampdb_bynet::merge(keyed.collect(), BATCH_ROWS).map(|merged| {
            let merged = merged?;
            let batches: Vec<_> = merged.batches.iter().map(|keyed| &keyed.0).collect();
            Ok::<_, Failure>(interleave_record_batch(&batches, &merged.rows)?)
        });
        Ok(merged.boxed_local())
    }
}
