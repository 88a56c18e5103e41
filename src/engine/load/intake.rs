//! One AMP's part of a load: collects its rows, stages them as runs, and admits them.

use std::{
    borrow::Cow,
    cell::{Cell, OnceCell, RefCell},
    collections::BTreeMap,
    rc::Rc,
};

use ampdb_bynet::{Priority, at_priority, yield_if_needed};
use ampdb_locks::TxnId;
use ampdb_rows::{Code, Error, Result};
use ampdb_storage::{Draft, Gathered, LiveRun, Part, Reservation, Signal, encode_run, order};
use futures::lock::Mutex;

use super::{Load, LoadCounts, changed, settle::settle};
use crate::{
    amp::{Amp, amp},
    keys::{Key, Keys, Suspects},
    point::Writer,
};

const STAGE_BYTES: u64 = 32 << 20;
/// One run can be encoded while another is being flushed.
const STAGES_AT_ONCE: usize = 2;
/// Keys numbered between chances to yield.
const STRIDE: usize = 8192;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Insert,
    Update,
    Delete,
}

/// One AMP's rows of one batch.
pub(super) struct Share {
    pub part: Part,
    /// For each row, its fingerprint if it is new and otherwise its Row ID.
    pub keys: Vec<u64>,
    pub bytes: usize,
}

struct Pending {
    shares: Vec<Share>,
    rows: usize,
    memory: Reservation,
}

pub(crate) struct Intake {
    amp: Rc<Amp>,
    pending: [RefCell<Pending>; 3],
    /// By the order of their rows.
    staged: RefCell<BTreeMap<u64, LiveRun>>,
    stages_begun: Cell<u64>,
    staging: Cell<usize>,
    stage_ended: Signal,
    keys: OnceCell<(Rc<Keys>, Rc<Suspects>)>,
    /// The Row IDs to delete, of deleted rows and of updated ones.
    doomed: [RefCell<Vec<u64>>; 2],
    deleting: Mutex<()>,
    counts: RefCell<LoadCounts>,
}

impl Pending {
    fn new(amp: &Amp) -> Self {
        Self { shares: Vec::new(), rows: 0, memory: amp.system.memory.nothing() }
    }
}

impl Intake {
    pub(super) fn of(load: &Load) -> Rc<Self> {
        let amp = amp();
        let new = || {
            let (staged, stages_begun, staging, stage_ended, keys, doomed, deleting, counts) =
                Default::default();
            let pending = [(); 3].map(|()| RefCell::new(Pending::new(&amp)));
            Rc::new(Self {
                amp: amp.clone(),
                pending,
                staged,
                stages_begun,
                staging,
                stage_ended,
                keys,
                doomed,
                deleting,
                counts,
            })
        };
        amp.intakes.borrow_mut().entry(load.0.id).or_insert_with(new).clone()
    }

    /// Takes the rows at once, to keep their order. The answer, which is the sender's credit, waits
    /// for any staging that they bring on.
    pub(super) fn accept(
        self: Rc<Self>,
        load: Load,
        kind: Kind,
        share: Share,
    ) -> impl Future<Output = Result<()>> {
        let taken = {
            let pending = &mut *self.pending[kind as usize].borrow_mut();
            pending.memory.grow(share.bytes as u64).map(|()| {
                pending.rows += share.keys.len();
                pending.shares.push(share);
            })
        };
        async move {
            taken?;
            let volume = &self.amp.store.volume;
            let is_full = || {
                let pending = self.pending[kind as usize].borrow();
                pending.rows >= volume.tuning.stage_rows
                    || pending.memory.bytes() >= STAGE_BYTES.min(volume.memory_share() / 32)
            };
            self.stage_ended.until(|| !is_full() || self.staging.get() < STAGES_AT_ONCE).await;
            if is_full() {
                self.stage(&load, kind).await?;
                // With no draft yet they wait for `admit`. That also covers a transaction that has ended.
                if let Some(draft) =
                    self.amp.existing_draft(load.0.txn, load.0.table.id).filter(|_| kind != Kind::Insert)
                {
                    self.delete_doomed(&load, &draft).await?;
                }
            }
            Ok(())
        }
    }

    pub(super) async fn stage_all(&self, load: &Load) -> Result<()> {
        for kind in [Kind::Update, Kind::Delete, Kind::Insert] {
            self.stage(load, kind).await?;
        }
        Ok(())
    }

    async fn stage(&self, load: &Load, kind: Kind) -> Result<()> {
        let pending = self.pending[kind as usize].replace(Pending::new(&self.amp));
        if kind != Kind::Insert {
            self.doomed[usize::from(kind == Kind::Update)]
                .borrow_mut()
                .extend(pending.shares.iter().flat_map(|share| &share.keys));
        }
        if kind == Kind::Delete || pending.rows == 0 {
            return Ok(());
        }
        let number = self.stages_begun.replace(self.stages_begun.get() + 1);
        self.staging.update(|staging| staging + 1);
        self.stage_ended.notify();
        let run = self.write(load, kind, pending, number == 0).await;
        self.staging.update(|staging| staging - 1);
        self.stage_ended.notify();
        self.staged.borrow_mut().insert(number, run?);
        Ok(())
    }

    async fn keys(&self, load: &Load) -> Result<&Rc<Keys>> {
        if self.keys.get().is_none() {
            let keys = self.amp.keys_of(&load.0.table, load.0.txn).await?;
            self.keys.get_or_init(|| (keys.clone(), keys.watch()));
        }
        Ok(&self.keys.get().expect("it was just set").0)
    }

    /// Sorts the rows, numbers them and writes them as one run. Only a load's first run may stay in memory:
    /// with little of that, every run is small.
    async fn write(&self, load: &Load, kind: Kind, mut pending: Pending, is_first: bool) -> Result<LiveRun> {
        let (table, store) = (&load.0.table, &self.amp.store);
        load.0.interrupt.check()?;
        store.wait_for_merges(&store.table(table.id)).await;
        if kind == Kind::Insert || Key::any_secondary(table) {
            // Building the index can take long, so it must not hold the turn.
            self.keys(load).await?;
        }
        let is_large = pending.rows > STRIDE;
        let turn = if is_large { Some(self.amp.staging_turn.lock().await) } else { None };
        // For the sort, and the columns in its order.
        pending.memory.grow((32 + 8 * table.columns.len() as u64) * pending.rows as u64)?;
        let (mut ids, mut order) =
            sort(&pending.shares, kind == Kind::Update || !table.primary_index.is_empty());
        if Key::any_secondary(table) {
            let keys = self.keys(load).await?;
            for share in &pending.shares {
                keys.make_room(share.keys.len())?;
                keys.offer_batch(table, &share.part.columns, &share.part.rows, &share.keys);
                yield_if_needed().await;
            }
        }
        if kind == Kind::Insert {
            let keys = self.keys(load).await?;
            for stride in ids.chunks_mut(STRIDE) {
                keys.make_room(stride.len())?;
                keys.number(stride)?;
                yield_if_needed().await;
            }
            self.counts.borrow_mut().inserted += ids.len() as u64;
        }
        order::within_hashes(&mut ids, &mut order);
        let parts: Vec<_> = pending.shares.drain(..).map(|share| share.part).collect();
        let writing =
            encode_run(&store.volume, table, Gathered { parts: &parts, order: &order, ids: &ids }, is_first)
                .await?;
        drop((turn, parts, order, ids));
        // Otherwise each of its steps would wait for a time slice of the next run.
        Ok(if is_large { at_priority(Priority::Latency, writing).await? } else { writing.await? })
    }

    async fn delete_doomed(&self, load: &Load, draft: &Draft) -> Result<()> {
        let (_turn, table) = (self.deleting.lock().await, &load.0.table);
        let [deleted, updated] = self.doomed.each_ref().map(RefCell::take);
        if draft.delete_ids(table, &updated).await? < updated.len() as u64 {
            return Err(Error::new(
                Code::SeveralSources,
                format!("a row of {} would be changed more than once", table.name),
            ));
        }
        let deleted = draft.delete_ids(table, &deleted).await?;
        self.counts.replace_with(|counts| {
            [*counts, LoadCounts { deleted, updated: updated.len() as u64, ..LoadCounts::default() }]
                .into_iter()
                .sum()
        });
        Ok(draft.spill(table).await?)
    }

    /// The table is locked meanwhile, so an intake that only has runs to add goes before other loads' work.
    pub(super) async fn admit(self: Rc<Self>, load: Load, txn: TxnId) -> Result<LoadCounts> {
        let is_quick = self.pending.iter().all(|pending| pending.borrow().rows == 0)
            && self.doomed.iter().all(|doomed| doomed.borrow().is_empty())
            && self.keys.get().is_none_or(|(_, suspects)| suspects.is_empty());
        let admission = async move { self.add_to_draft(&load, txn).await };
        if is_quick { admission.await } else { at_priority(Priority::Query, admission).await }
    }

    /// Deletes come first, so that a new row may take a deleted one's key.
    async fn add_to_draft(&self, load: &Load, txn: TxnId) -> Result<LoadCounts> {
        self.stage_all(load).await?;
        if self.staged.borrow().is_empty()
            && self.doomed[0].borrow().is_empty()
            && *self.counts.borrow() == LoadCounts::default()
        {
            return Ok(LoadCounts::default());
        }
        let writer = Writer::new(&self.amp, txn, &load.0.table);
        self.delete_doomed(load, &writer.draft).await?;
        let (staged, mut counts): (Vec<_>, _) =
            (self.staged.take().into_values().collect(), self.counts.take());
        match self.keys.get() {
            None => staged.into_iter().for_each(|run| writer.draft.add_run(run)),
            Some((keys, _)) if !self.amp.keys.is_current(keys) => return Err(changed(&load.0.table)),
            Some((keys, suspects)) => {
                self.amp.with_work(txn, |work| work.rely_on(keys, None));
                settle(load, &writer, keys, staged, suspects.take()?, &mut counts).await?;
            }
        }
        writer.finish().await?;
        self.amp.reserve_log(txn, &[]).await.map(|()| counts)
    }
}

/// The shares' keys, in hash order if `by_hash`, and the row that each belongs to.
fn sort(shares: &[Share], by_hash: bool) -> (Vec<u64>, Vec<u32>) {
    let keys = match shares {
        [only] => Cow::from(&only.keys),
        _ => shares.iter().map(|share| &share.keys[..]).collect::<Vec<_>>().concat().into(),
    };
    let order = if by_hash { order::by_hash(&keys) } else { (0..keys.len() as u32).collect() };
    (order.iter().map(|&index| keys[index as usize]).collect(), order)
}
