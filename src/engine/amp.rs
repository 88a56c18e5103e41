//! What lives on one AMP, and the little that all of them share.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    path::PathBuf,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use ampdb_bynet::{self as bynet, Answer, Priority};
use ampdb_locks::{Layout, Object, Placement, TxnId};
use ampdb_rows::{BucketMap, RowHash, TableId, TableName};
use ampdb_storage::{Memory, Store, View};
use futures::{future::Either, lock::Mutex};

use crate::{
    Catalog, keys::KeySlots, load::Intake, session::Registry, snapshot::Publishing, transaction::Work,
};

/// A hash map whose order is the same in every run, so that a simulation can be replayed.
pub(crate) type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

/// Settings, and counters that only hand out numbers.
pub(crate) struct System {
    pub buckets: Arc<BucketMap>,
    pub placement: Placement,
    pub memory: Memory,
    pub spool: PathBuf,
    /// Numbers transactions by age, and also loads and snapshots.
    pub serial: AtomicU64,
    pub sessions: AtomicU64,
    pub table_ids: AtomicU64,
    pub versions: AtomicU64,
}

impl System {
    pub(crate) fn layout(&self) -> Layout<'_> {
        Layout { buckets: &self.buckets, placement: self.placement }
    }

    pub(crate) fn next_serial(&self) -> u64 {
        self.serial.fetch_add(1, Relaxed)
    }

    pub(crate) fn next_version(&self) -> u64 {
        self.versions.fetch_add(1, Relaxed)
    }
}

pub(crate) struct Amp {
    pub number: usize,
    pub system: Arc<System>,
    pub store: Rc<Store>,
    pub catalog: RefCell<Arc<Catalog>>,
    /// The lowest hash of each AMP.
    pub first_hashes: Vec<RowHash>,

    // As the owner of rows.
    pub works: RefCell<Map<TxnId, Work>>,
    pub keys: KeySlots,
    pub intakes: RefCell<Map<u64, Rc<Intake>>>,
    /// Large runs are encoded one at a time. Loads that shared the core would all wait for the device at once.
    pub staging_turn: Mutex<()>,
    pub pins: RefCell<Map<u64, BTreeMap<TableId, View>>>,

    // As a coordinator.
    pub sessions: Registry,
    /// Of its last commit on several AMPs.
    pub sequence: Cell<u64>,
    pub publishing: Publishing,
    /// Deals out the rows of tables with no primary index.
    pub dealer: Cell<usize>,
    pub commits: Cell<u64>,

    /// Used on AMP 0 only.
    pub numbers_turn: Mutex<()>,
}

pub(crate) fn amp() -> Rc<Amp> {
    bynet::local().expect("the engine runs on this thread")
}

/// Runs urgent work on an AMP: inside the caller's own task if that is this one.
pub(crate) fn visit<T, F>(amp: usize, start: impl FnOnce() -> F + Send + 'static) -> Either<F, Answer<T>>
where
    T: Send + 'static,
    F: Future<Output = T> + 'static,
{
    if amp == bynet::here() {
        Either::Left(start())
    } else {
        Either::Right(bynet::call(amp, Priority::Latency, start))
    }
}

impl Amp {
    /// The next AMP in turn.
    pub(crate) fn deal(&self) -> usize {
        self.dealer.replace((self.dealer.get() + 1) % self.first_hashes.len())
    }
}

/// The committed catalog, as this AMP has it now.
pub fn catalog() -> Arc<Catalog> {
    amp().catalog.borrow().clone()
}

pub fn bucket_map() -> Arc<BucketMap> {
    amp().system.buckets.clone()
}

/// The AMP that keeps a table's pseudo table, unless the gatekeeper is a thread of its own.
pub fn gatekeeper_amp(table: &TableName) -> Option<usize> {
    Some(amp().system.layout().gatekeeper(Object::table(table)).node()).filter(|&node| node < bynet::amps())
}

pub fn memory() -> Memory {
    amp().system.memory.clone()
}

/// Where queries put what does not fit in memory. It is emptied at every start.
pub fn spool_directory() -> PathBuf {
    amp().system.spool.clone()
}

pub fn new_table_id() -> TableId {
    TableId(amp().system.table_ids.fetch_add(1, Relaxed))
}
