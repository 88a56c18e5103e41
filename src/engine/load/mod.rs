//! Changes rows in bulk, as column batches.
//!
//! A writer, on any AMP, only hashes a batch and tells each owner which of its rows are theirs. Owners
//! *stage* their rows as sorted runs with no lock, so a slow sender blocks nobody. Under the lock they
//! *admit* the runs, which only has to look at suspect keys.

mod intake;
mod settle;
mod sightings;
mod writer;

use std::{iter::Sum, sync::Arc};

use ampdb_bynet::{self as bynet, Priority, broadcast, on};
use ampdb_locks::TxnId;
use ampdb_rows::{Code, Error, Result, Table};
pub(crate) use intake::Intake;
pub use writer::LoadWriter;

use crate::{Conflict, Interrupt, Transaction, amp::amp};

/// One statement's changes to one table. What is not admitted is gone when its last clone is.
#[derive(Clone)]
pub struct Load(Arc<Terms>);

struct Terms {
    id: u64,
    txn: TxnId,
    table: Arc<Table>,
    conflict: Conflict,
    interrupt: Interrupt,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LoadCounts {
    /// New rows that met no conflict.
    pub inserted: u64,
    pub skipped: u64,
    /// New rows that replaced or updated a stored one.
    pub replaced: u64,
    pub updated: u64,
    pub deleted: u64,
}

impl Sum for LoadCounts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |a, b| Self {
            inserted: a.inserted + b.inserted,
            skipped: a.skipped + b.skipped,
            replaced: a.replaced + b.replaced,
            updated: a.updated + b.updated,
            deleted: a.deleted + b.deleted,
        })
    }
}

impl Drop for Terms {
    /// Every message of the load holds a clone of it, so none is still on its way.
    fn drop(&mut self) {
        let (id, table) = (self.id, self.table.id);
        for node in 0..bynet::amps() {
            bynet::send(node, move || {
                let amp = amp();
                let intake = amp.intakes.borrow_mut().remove(&id);
                if intake.map(drop).is_some() {
                    amp.keys.drop_if_stale(&amp.store.table(table));
                }
            });
        }
    }
}

impl Transaction {
    /// Inserts need no lock before `admit`. Deletes and updates need theirs before the load begins.
    pub fn load(&mut self, table: &Arc<Table>, conflict: Conflict) -> Load {
        let (id, txn, table_id) = (self.amp.system.next_serial(), self.id, table.id);
        // Large deletes start on the draft before the load ends. A first statement has none to come.
        if !self.holds_nothing() {
            self.touch_all_amps();
            (0..bynet::amps()).for_each(|node| on(node, move || drop(amp().draft(txn, table_id))));
        }
        Load(Arc::new(Terms { id, txn, table: table.clone(), conflict, interrupt: self.interrupt.clone() }))
    }

    /// Makes runs of the rows still in memory. Every writer must have finished.
    pub async fn stage(&mut self, load: &Load) -> Result<()> {
        let load = load.clone();
        broadcast(Priority::Query, async move || Intake::of(&load).stage_all(&load).await)
            .await
            .into_iter()
            .collect()
    }

    /// Makes a staged load part of the transaction, which holds a WRITE lock on its rows.
    pub async fn admit(&mut self, load: Load) -> Result<LoadCounts> {
        if !self.catalog().is_current(&load.0.table) {
            return Err(changed(&load.0.table));
        }
        self.touch_all_amps();
        let txn = self.id;
        let admitted = broadcast(Priority::Latency, move || Intake::of(&load).admit(load, txn)).await;
        for (amp, counts) in admitted.iter().enumerate() {
            if counts.as_ref().is_ok_and(|counts| {
                *counts != LoadCounts { skipped: counts.skipped, ..LoadCounts::default() }
            }) {
                self.wrote(amp);
            }
        }
        admitted.into_iter().sum()
    }
}

fn changed(table: &Table) -> Error {
    Error::new(
        Code::ConcurrentChange,
        format!("{} was changed or dropped by another session during the load", table.name),
    )
}
