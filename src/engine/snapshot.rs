//! Pins tables' rows on the AMPs, so that a reader needs its locks only for a moment.

use std::{
    cell::{Cell, RefCell},
    ops::Range,
    sync::Arc,
};

use ampdb_bynet::{self as bynet, Priority, broadcast, on};
use ampdb_locks::TxnId;
use ampdb_rows::{Table, TableId};
use ampdb_storage::{Scan, ScanSpec, Signal, View};
use futures::{future::join_all, lock::Mutex};

use crate::{Transaction, amp::amp};

/// The same rows for as long as any clone of it lives.
#[derive(Clone, Debug)]
pub struct Snapshot(Arc<Pin>);

#[derive(Debug)]
struct Pin {
    id: u64,
    home: usize,
    only_amp: Option<usize>,
}

/// Puts the publishing of commits, and the pins of ACCESS readers and backups, into one order.
///
/// The reader has every AMP stop publishing and see its last messages through. Then no commit shows on
/// some of its AMPs only, or without an earlier one. Commits pay nothing while there is no such reader.
#[derive(Default)]
pub(crate) struct Publishing {
    paused: Cell<bool>,
    /// Commits that a pause held up go before the next pause.
    waiting: Cell<usize>,
    unsettled: Cell<bool>,
    changed: Signal,
    /// Used on AMP 0 only.
    turn: Mutex<()>,
}

impl Publishing {
    pub(crate) async fn wait_for_turn(&self) {
        if self.paused.get() {
            self.waiting.update(|waiting| waiting + 1);
            self.changed.until(|| !self.paused.get()).await;
            self.waiting.update(|waiting| waiting - 1);
            self.changed.notify();
        }
    }

    /// Takes note of messages that change what a pin would see, and that nobody waits for.
    pub(crate) fn sent(&self) {
        self.unsettled.set(true);
    }

    async fn pause(&self) {
        self.changed.until(|| self.waiting.get() == 0).await;
        self.paused.set(true);
        if self.unsettled.take() {
            broadcast(Priority::Latency, async || ()).await;
        }
    }

    fn resume(&self) {
        self.paused.set(false);
        self.changed.notify();
    }
}

impl Transaction {
    /// Pins tables as this transaction sees them, on all AMPs or on one. It must hold READ locks or
    /// stronger, unless `access` is given.
    pub async fn pin(&self, tables: &[Arc<Table>], only_amp: Option<usize>, access: bool) -> Snapshot {
        let snapshot =
            Snapshot(Arc::new(Pin { id: self.amp.system.next_serial(), home: self.amp.number, only_amp }));
        let (txn, id, tables) =
            (self.id, snapshot.0.id, tables.iter().map(|table| table.id).collect::<Arc<[_]>>());
        let pin = move || pin_here(txn, id, &tables);
        if !access || snapshot.0.amps().len() == 1 {
            // What this coordinator asks of the AMPs next comes behind these.
            snapshot.0.amps().for_each(|amp| on(amp, pin.clone()));
            return snapshot;
        }
        let keep_and_pin = |amp| {
            let (kept, pin) = (snapshot.clone(), pin.clone());
            (amp, move || {
                pin();
                drop(kept)
            })
        };
        at_one_moment(snapshot.0.amps().map(keep_and_pin).collect()).await;
        snapshot
    }
}

/// Runs something quick on some AMPs, while no commit is published on any.
pub(crate) async fn at_one_moment(actions: Vec<(usize, impl FnOnce() + Send + 'static)>) {
    let in_a_pause = async move || {
        let sequencer = amp();
        let _turn = sequencer.publishing.turn.lock().await;
        broadcast(Priority::Latency, async || amp().publishing.pause().await).await;
        join_all(actions.into_iter().map(|(amp, action)| bynet::ask(amp, action))).await;
        (0..bynet::amps()).for_each(|node| on(node, || amp().publishing.resume()));
    };
    bynet::call(0, Priority::Latency, in_a_pause).await;
}

fn pin_here(txn: TxnId, id: u64, tables: &[TableId]) {
    let amp = amp();
    let view = |&table: &TableId| {
        let (store, runs) = (amp.store.table(table), amp.store.table(table).run_count());
        let view = amp.existing_draft(txn, table).map_or_else(|| store.view(), |draft| draft.view());
        if store.run_count() > runs {
            amp.store.touch(&store);
        }
        (table, view)
    };
    amp.pins.borrow_mut().insert(id, tables.iter().map(view).collect());
}

impl Pin {
    fn amps(&self) -> Range<usize> {
        self.only_amp.map_or(0..bynet::amps(), |amp| amp..amp + 1)
    }
}

impl Drop for Pin {
    /// By way of its coordinator, so that it cannot overtake the pinning.
    fn drop(&mut self) {
        let (id, amps) = (self.id, self.amps());
        on(self.home, move || {
            amps.for_each(|node| on(node, move || drop(RefCell::borrow_mut(&amp().pins).remove(&id))))
        });
    }
}

impl Snapshot {
    pub fn only_amp(&self) -> Option<usize> {
        self.0.only_amp
    }

    fn with_view<T>(&self, table: &Table, read: impl FnOnce(&View) -> T) -> T {
        if !self.0.amps().contains(&bynet::here()) {
            return read(&View::default());
        }
        read(
            amp()
                .pins
                .borrow()
                .get(&self.0.id)
                .and_then(|views| views.get(&table.id))
                .expect("the table is pinned on this AMP"),
        )
    }

    /// How many rows this AMP has.
    pub fn rows(&self, table: &Table) -> u64 {
        self.with_view(table, View::rows)
    }

    /// Reads this AMP's rows.
    pub fn scan(&self, table: &Table, spec: ScanSpec) -> Scan {
        self.with_view(table, |view| view.scan(table, spec))
    }
}
