//! Moves rows between AMPs over the BYNET.

use std::{rc::Rc, sync::Arc};

use ampdb_bynet::{Priority, Sender};
use ampdb_rows::{DataType, hash};
use arrow::{
    array::{ArrayRef, RecordBatch},
    compute::{cast, concat_batches},
    datatypes::{DataType as Arrow, SchemaRef},
};
use futures::{StreamExt, TryStreamExt, future::join_all, stream::select_all};

use super::{
    Batches, Links, Pass,
    batches::{BATCH_ROWS, Collector, coalesce, split, take_rows},
    sort::Order,
    spool::SpoolWriter,
};
use crate::query::{
    compile::{Compiled, evaluate_all},
    error::Result,
    steps::{Route, Step},
};

/// The rows of each batch from which the bounds of ranges are chosen.
const SAMPLED_ROWS: usize = 16;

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
        order: Rc<Order>,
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
    ByRange(Rc<Order>, Links),
}

impl Pass {
    pub(super) fn exchange(self: &Arc<Self>, step: &Step, route: &Route) -> Result<Batches> {
        let to_home = matches!(route, Route::Home | Route::Merge(_));
        let Links { senders, receivers } = self.links(step.number, |_, to| !to_home || to == self.run.home);
        let (batches, schema) = (self.open(&step.inputs[0])?, step.schema.inner().clone());
        let order = |keys| Order::new(self.run.bindings.compile_order(keys, &step.schema)?, &schema);
        let merge_order = if let Route::Merge(keys) = route { Some(order(keys)?) } else { None };
        let sending = match route {
            Route::Hash(keys) => Sending::ByHash(self.run.bindings.compile_all(keys, &step.schema)?),
            Route::Range(keys, samples) => Sending::ByRange(order(keys)?, self.links(*samples, |_, _| true)),
            Route::Duplicate | Route::Home | Route::Merge(_) => Sending::Copies,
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
        Ok(match merge_order {
            Some(order) => {
                order.merge(receivers.into_iter().map(|from| from.map(Ok).boxed_local()).collect())
            }
            None => select_all(receivers).map(Ok).boxed_local(),
        })
    }
}
