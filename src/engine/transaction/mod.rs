//! A transaction, as its coordinator sees it.

mod commit;
mod work;

use std::{cell::RefCell, ops::RangeInclusive, rc::Rc, sync::Arc};

use ampdb_bynet::{self as bynet, Priority, broadcast, on};
use ampdb_locks::{LockSet, Site, TxnId};
use ampdb_rows::{Result, Table, TableId};
use ampdb_storage::{DeletedRange, Draft, Edit};
pub(crate) use commit::to_the_end;
use smallvec::SmallVec;
pub(crate) use work::Work;

use crate::{
    Catalog, Interrupt, Session,
    amp::{Amp, amp},
    locking::lock_site,
    numbers::NUMBERS,
};

/// Dropping it rolls it back. After it ends, it can be used as a new one.
pub struct Transaction {
    pub(crate) id: TxnId,
    pub(crate) amp: Rc<Amp>,
    pub(crate) interrupt: Interrupt,
    /// The tables and databases that it has locked, and how many row hashes.
    pub(crate) held: LockSet,
    pub(crate) row_locks: usize,
    /// Where it may have locks or work, and the AMPs where it has changed rows. Both are sorted.
    sites: SmallVec<Site, 4>,
    writers: SmallVec<usize, 4>,
    edits: Vec<Edit>,
    /// A committed catalog, and the same with the edits.
    edited: RefCell<Option<(Arc<Catalog>, Arc<Catalog>)>>,
    savepoints: u32,
}

/// A moment in a transaction to which it can go back. Its locks stay.
#[derive(Clone, Debug)]
pub struct Savepoint {
    number: u32,
    edits: usize,
}

impl Transaction {
    pub fn begin(session: &Session) -> Self {
        let amp = amp();
        Self {
            id: TxnId { started: amp.system.next_serial(), session: session.id() },
            amp,
            interrupt: session.interrupt().clone(),
            held: LockSet::default(),
            row_locks: 0,
            sites: SmallVec::new(),
            writers: SmallVec::new(),
            edits: Vec::new(),
            edited: RefCell::default(),
            savepoints: 0,
        }
    }

    /// The committed catalog, with this transaction's own changes.
    pub fn catalog(&self) -> Arc<Catalog> {
        let committed = self.amp.catalog.borrow().clone();
        if self.edits.is_empty() {
            return committed;
        }
        let mut edited = self.edited.borrow_mut();
        edited.take_if(|(base, _)| !Arc::ptr_eq(base, &committed));
        edited
            .get_or_insert_with(|| {
                (committed.clone(), committed.edited(&self.edits, self.amp.system.next_version()))
            })
            .1
            .clone()
    }

    /// Changes the catalog at commit. The caller holds an EXCLUSIVE lock on what it changes.
    pub fn edit(&mut self, mut edit: Edit) {
        match &mut edit {
            Edit::PutTable(table) => table.version = self.amp.system.next_version() as u32,
            Edit::DropTable(id) => {
                self.edits.push(Edit::Remove { kind: NUMBERS.into(), key: id.0.to_string() })
            }
            _ => {}
        }
        self.edits.push(edit);
        self.edited.take();
    }

    /// Whether the AMPs' catalogs have yet to learn of a table's definition.
    pub(crate) fn has_edited(&self, id: TableId) -> bool {
        self.edits.iter().any(|edit| matches!(edit, Edit::PutTable(table) if table.id == id))
    }

    /// Deletes every row, in a time that does not depend on their number. It needs a WRITE lock.
    pub async fn truncate(&mut self, table: &Arc<Table>) -> Result<u64> {
        let truncate = |draft: Draft| async move {
            let rows = draft.rows();
            draft.truncate();
            Ok(rows)
        };
        self.delete_on_all_amps(table.id, Priority::Latency, truncate).await
    }

    /// Deletes the rows whose stored value in the partitioning column is within a range, whole pages at
    /// a time. It needs a WRITE lock.
    pub async fn delete_range(&mut self, table: &Arc<Table>, values: RangeInclusive<i64>) -> Result<u64> {
        let column = table.partitioning.as_ref().expect("the table is partitioned").column;
        let (id, table) = (table.id, table.clone());
        let range = DeletedRange { column, least: *values.start(), greatest: *values.end() };
        let delete = move |draft: Draft| async move { Ok(draft.delete_range(&table, range).await?) };
        self.delete_on_all_amps(id, Priority::Query, delete).await
    }

    async fn delete_on_all_amps<F: Future<Output = Result<u64>> + 'static>(
        &mut self,
        table: TableId,
        priority: Priority,
        delete: impl FnOnce(Draft) -> F + Clone + Send + 'static,
    ) -> Result<u64> {
        let txn = self.id;
        self.touch_all_amps();
        (0..bynet::amps()).for_each(|amp| self.wrote(amp));
        let delete = move || {
            // Made as the message arrives, so that a rollback sent after it finds the draft.
            let deleting = delete(amp().draft(txn, table));
            async move {
                let rows = deleting.await?;
                amp().reserve_log(txn, &[]).await.map(|()| rows)
            }
        };
        broadcast(priority, delete).await.into_iter().sum()
    }

    pub fn savepoint(&mut self) -> Savepoint {
        self.savepoints += 1;
        let (txn, number) = (self.id, self.savepoints);
        self.amps().for_each(|node| on(node, move || amp().with_work(txn, |work| work.save(number))));
        Savepoint { number, edits: self.edits.len() }
    }

    /// Frees a savepoint and the later ones.
    pub fn release(&mut self, savepoint: &Savepoint) {
        let (txn, number) = (self.id, savepoint.number);
        self.amps().for_each(|node| on(node, move || amp().with_work(txn, |work| work.forget_from(number))));
    }

    /// Undoes what came after a savepoint, which can then be used again.
    pub fn rollback_to(&mut self, savepoint: &Savepoint) {
        let (txn, number) = (self.id, savepoint.number);
        self.amps().for_each(|node| on(node, move || amp().with_work(txn, |work| work.restore(number))));
        self.amp.publishing.sent();
        self.edits.truncate(savepoint.edits);
        self.edited.take();
    }

    /// Drops its work and its locks. It waits for nothing.
    pub fn rollback(&mut self) {
        self.let_go();
        self.edits.clear();
        self.edited.take();
    }

    /// Whether it could let go of everything and lose nothing.
    pub(crate) fn holds_nothing(&self) -> bool {
        self.sites.is_empty()
    }

    /// Lets go at every site and goes on under a new number, since a request under the old one could
    /// overtake its release.
    pub(crate) fn let_go(&mut self) {
        let txn = self.id;
        for site in std::mem::take(&mut self.sites) {
            on(site.node(), move || {
                if let Site::Amp(_) = site {
                    amp().discard(txn);
                }
                lock_site().release(site, txn);
            });
        }
        self.forget();
    }

    /// For when every site has let go.
    pub(crate) fn forget(&mut self) {
        self.id.started = self.amp.system.next_serial();
        (self.held, self.row_locks) = Default::default();
        self.sites.clear();
        self.writers.clear();
    }

    pub(crate) fn touch(&mut self, site: Site) {
        if let Err(place) = self.sites.binary_search(&site) {
            self.sites.insert(place, site);
        }
    }

    pub(crate) fn touch_all_amps(&mut self) {
        (0..bynet::amps()).for_each(|amp| self.touch(Site::Amp(amp)));
    }

    pub(crate) fn wrote(&mut self, amp: usize) {
        if let Err(place) = self.writers.binary_search(&amp) {
            self.writers.insert(place, amp);
        }
    }

    fn amps(&self) -> impl Iterator<Item = usize> {
        self.sites.iter().filter_map(|site| if let Site::Amp(amp) = site { Some(*amp) } else { None })
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if !self.sites.is_empty() {
            self.let_go();
        }
    }
}
