//! What one transaction has on one AMP.

use std::{rc::Rc, sync::Arc};

use ampdb_locks::{Site, TxnId};
use ampdb_rows::{Result, RowId, TableId};
use ampdb_storage::{Draft, Edit, LogSpace, Prepared, Shared};
use smallvec::SmallVec;

use crate::{amp::Amp, keys::Keys, locking::lock_site};

/// A rollback gives back this many uniqueness IDs at most. The rest stay as gaps.
const RETURNABLE_IDS: usize = 4096;

#[derive(Default)]
pub(crate) struct Work {
    drafts: Vec<Draft>,
    /// The key indexes that know of its rows, which therefore must not be dropped.
    keys: SmallVec<Rc<Keys>, 1>,
    numbered: Vec<(usize, RowId)>,
    savepoints: Vec<(u32, Vec<Draft>)>,
    space: LogSpace,
    prepared: Option<Prepared>,
}

impl Work {
    pub(crate) fn save(&mut self, number: u32) {
        self.savepoints.push((number, self.drafts.iter().map(Draft::fork).collect()));
    }

    pub(crate) fn forget_from(&mut self, number: u32) {
        self.savepoints.truncate(self.savepoints.partition_point(|saved| saved.0 < number));
    }

    /// An AMP that the transaction reached only later has no such savepoint, and had nothing then.
    pub(crate) fn restore(&mut self, number: u32) {
        self.savepoints.retain(|saved| saved.0 <= number);
        let saved = self.savepoints.last().filter(|saved| saved.0 == number);
        self.drafts = saved.into_iter().flat_map(|saved| &saved.1).map(Draft::fork).collect();
    }

    /// Keeps an index alive. `counted` is a Row ID that a rollback should give back to it.
    pub(crate) fn rely_on(&mut self, keys: &Rc<Keys>, counted: Option<RowId>) {
        let place = self.keys.iter().position(|known| Rc::ptr_eq(known, keys)).unwrap_or_else(|| {
            self.keys.push(keys.clone());
            self.keys.len() - 1
        });
        if self.numbered.len() < RETURNABLE_IDS {
            self.numbered.extend(counted.map(|id| (place, id)));
        }
    }
}

impl Amp {
    pub(crate) fn with_work<T>(&self, txn: TxnId, action: impl FnOnce(&mut Work) -> T) -> T {
        action(self.works.borrow_mut().entry(txn).or_default())
    }

    pub(crate) fn existing_draft(&self, txn: TxnId, table: TableId) -> Option<Draft> {
        self.works.borrow().get(&txn)?.drafts.iter().find(|draft| draft.table.id == table).cloned()
    }

    pub(crate) fn draft(&self, txn: TxnId, table: TableId) -> Draft {
        self.existing_draft(txn, table).unwrap_or_else(|| {
            let draft = Draft::new(self.store.table(table));
            self.with_work(txn, |work| work.drafts.push(draft.clone()));
            draft
        })
    }

    /// Sets aside log space for the transaction's commit as it now stands.
    pub(crate) async fn reserve_log(&self, txn: TxnId, edits: &[Edit]) -> Result<()> {
        // A transaction that was rolled back meanwhile has no work, and must not be given any.
        let drafts: SmallVec<Draft, 4> = match self.works.borrow().get(&txn) {
            Some(work) => work.drafts.iter().cloned().collect(),
            None => SmallVec::new(),
        };
        if !edits.is_empty() {
            self.with_work(txn, |_| {});
        }
        let space = self.store.reserve(edits, &drafts).await?;
        // Going back to a savepoint can bring back changes that needed the larger space.
        if let Some(work) = self.works.borrow_mut().get_mut(&txn)
            && (work.savepoints.is_empty() || space.bytes() > work.space.bytes())
        {
            work.space = space;
        }
        Ok(())
    }

    /// Logs the transaction's changes at once. The future ends when they are on the device.
    pub(crate) fn prepare(
        &self,
        txn: TxnId,
        shared: Option<Shared>,
        edits: Vec<Edit>,
    ) -> impl Future<Output = ()> + use<> {
        self.with_work(txn, |work| {
            let drafts = work.drafts.iter().filter(|draft| !draft.is_empty()).cloned().collect();
            work.savepoints.clear();
            work.prepared = Some(self.store.prepare(shared, edits, drafts, std::mem::take(&mut work.space)));
        });
        self.store.flushed()
    }

    /// Shows a prepared commit to readers.
    pub(crate) fn publish(&self, txn: TxnId, edits: &[Edit]) {
        let mut work = self.works.borrow_mut().remove(&txn).expect("it was prepared");
        self.store.publish(work.prepared.take().expect("it was prepared"));
        if !edits.is_empty() {
            self.catalog
                .replace_with(|catalog| Arc::clone(catalog).edited(edits, self.system.next_version()));
            self.keys.retain(&self.catalog.borrow());
        }
        work.keys.drain(..).for_each(|keys| self.keys.check_current(&keys));
        work.drafts.iter().for_each(|draft| self.keys.drop_if_stale(&draft.table));
    }

    /// The whole commit of a transaction that changed rows on this AMP only.
    pub(crate) async fn commit_alone(&self, txn: TxnId) {
        self.prepare(txn, None, Vec::new()).await;
        self.publishing.wait_for_turn().await;
        self.publish(txn, &[]);
        lock_site().release(Site::Amp(self.number), txn);
    }

    /// Rolls back.
    pub(crate) fn discard(&self, txn: TxnId) {
        let Some(mut work) = self.works.borrow_mut().remove(&txn) else { return };
        work.numbered.iter().rev().for_each(|&(keys, id)| work.keys[keys].give_back(id));
        work.keys.clear();
        work.drafts.iter().for_each(|draft| self.keys.drop_if_stale(&draft.table));
    }
}
