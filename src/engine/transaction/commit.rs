//! Commits in one round of flushes, however many AMPs take part.
//!
//! Every check is done and log space is set aside before any AMP logs the commit, so logging cannot be
//! refused. Once each has flushed its record, recovery would find it on all of them: it has happened.

use std::sync::Arc;

use ampdb_bynet::{self as bynet, Priority, broadcast, on, spawn};
use ampdb_locks::{Site, TxnId};
use ampdb_rows::Result;
use ampdb_storage::{Edit, Shared};
use futures::{FutureExt, future::join_all};

use super::Transaction;
use crate::amp::{amp, visit};

impl Transaction {
    /// When it succeeds, the changes are on the device. When it fails, they are rolled back.
    pub async fn commit(&mut self) -> Result<()> {
        if self.writers.is_empty() && self.edits.is_empty() {
            if !self.holds_nothing() {
                self.let_go();
            }
            return Ok(());
        }
        if !self.edits.is_empty() {
            self.reserve_for_edits().await.inspect_err(|_| self.rollback())?;
        }
        // From here on it must reach its end, even if the caller goes away.
        let mut committing = Self {
            id: self.id,
            amp: self.amp.clone(),
            interrupt: self.interrupt.clone(),
            held: Default::default(),
            row_locks: 0,
            sites: std::mem::take(&mut self.sites),
            writers: std::mem::take(&mut self.writers),
            edits: std::mem::take(&mut self.edits),
            edited: self.edited.take().into(),
            savepoints: 0,
        };
        self.forget();
        to_the_end(async move { committing.log_and_publish().await }).await;
        Ok(())
    }

    async fn reserve_for_edits(&mut self) -> Result<()> {
        self.touch_all_amps();
        (0..bynet::amps()).for_each(|amp| self.wrote(amp));
        let (txn, edits) = (self.id, Arc::<[Edit]>::from(&self.edits[..]));
        broadcast(Priority::Latency, async move || amp().reserve_log(txn, &edits).await)
            .await
            .into_iter()
            .collect()
    }

    async fn log_and_publish(&mut self) {
        let txn = self.id;
        self.amp.commits.update(|commits| commits + 1);
        if let ([only], []) = (&self.writers[..], &self.edits[..]) {
            self.sites.retain(|site| *site != Site::Amp(*only));
            return visit(*only, async move || amp().commit_alone(txn).await).await;
        }
        self.amp.sequence.update(|sequence| sequence + 1);
        let shared = Shared {
            coordinator: self.amp.number as u32,
            sequence: self.amp.sequence.get(),
            participants: self.writers.iter().map(|&amp| amp as u32).collect(),
        };
        // All sent with no wait between, so that each AMP logs this coordinator's commits in order.
        let prepare = |&node: &usize| {
            let (shared, edits) = (shared.clone(), self.edits.clone());
            visit(node, move || amp().prepare(txn, Some(shared), edits))
        };
        join_all(self.writers.iter().map(prepare)).await;

        self.amp.publishing.wait_for_turn().await;
        self.amp.publishing.sent();
        if self.edits.is_empty() {
            // Dropping `self` releases the locks, in messages that follow these.
            return self.writers.iter().for_each(|&node| on(node, move || amp().publish(txn, &[])));
        }
        publish_edits(txn, std::mem::take(&mut self.edits).into()).await;
    }
}

/// Every AMP has the new catalog before any lock goes, so whoever gets one next sees it from anywhere.
async fn publish_edits(txn: TxnId, edits: Arc<[Edit]>) {
    broadcast(Priority::Latency, async move || amp().publish(txn, &edits)).await;
}

/// Runs a future inside the caller's task, and finishes it in one of its own if the caller is dropped.
pub(crate) async fn to_the_end(future: impl Future<Output = ()> + 'static) {
    struct Unfinished(Option<futures::future::LocalBoxFuture<'static, ()>>);
    impl Drop for Unfinished {
        fn drop(&mut self) {
            self.0.take().into_iter().for_each(|rest| spawn(Priority::Latency, rest));
        }
    }
    let mut unfinished = Unfinished(Some(future.boxed_local()));
    unfinished.0.as_mut().expect("it was just put there").await;
    unfinished.0 = None;
}
