//! The AMP's log, with group commit.
//!
//! Two files take turns, a *generation* each. Both are filled with zeros ahead of use, so a commit
//! changes no file metadata and cannot find the disk full. A spare sector always follows the records,
//! which is how a file that was cut short shows.

mod batch;
pub(crate) mod fuzz;

use std::{
    cell::{Cell, RefCell},
    pin::pin,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use ampdb_bynet::{Priority, halt, reply, sleep, spawn};
pub(crate) use batch::{file_name, read_generation};
use futures::{FutureExt, future::select, lock::Mutex};
use rkyv::{rancor, util::AlignedVec};

use crate::{
    FileError, Signal, Volume,
    disk::{File, IoBuffer, SECTOR},
    record::{Changes, Commit, Shared},
};

/// A file's first sector says whose it is.
const FIRST_OFFSET: u64 = SECTOR as u64;
/// Kept for commits that free space, so that a table can be dropped when the disk is full.
const EMERGENCY_BYTES: u64 = 32 << 10;
/// About what the quickest devices take for a flush.
const LINGER: Duration = Duration::from_micros(100);
const GROWTH_BYTES: std::ops::Range<u64> = 64 << 10..2 << 20;

pub(crate) struct Log {
    volume: Rc<Volume>,
    files: [File; 2],
    lengths: [Cell<u64>; 2],
    growing: Mutex<()>,
    growing_ahead: Cell<bool>,
    pub(crate) generation: Cell<u64>,
    /// Where the next batch goes, and where the generation before ended.
    pub(crate) position: Cell<u64>,
    previous_end: Cell<u64>,
    reserved: Rc<Cell<u64>>,
    pending: RefCell<Pending>,
    switch_wanted: Cell<bool>,
    /// Records below `durable` are on the device, and those from `generation_start` on in this generation.
    pub(crate) next_record: Cell<u64>,
    durable: Cell<u64>,
    pub(crate) generation_start: Cell<u64>,
    /// Counts durable records only.
    pub(crate) marks: RefCell<Vec<u64>>,
    work: Signal,
    progress: Signal,
    pub(crate) flushes: Cell<u64>,
}

#[derive(Default)]
struct Pending {
    records: AlignedVec,
    marks: Vec<(u32, u64)>,
    space: Vec<LogSpace>,
}

/// Room in the log that is set aside for one commit, so that logging it cannot fail on one AMP only.
#[derive(Default)]
pub struct LogSpace {
    bytes: u64,
    total: Option<Rc<Cell<u64>>>,
}

impl LogSpace {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl Drop for LogSpace {
    fn drop(&mut self) {
        self.total.iter().for_each(|total| total.update(|total| total - self.bytes));
    }
}

impl Log {
    /// Makes both files, durably but for their directory entries.
    pub(crate) async fn create(volume: &Volume) -> Result<(), FileError> {
        for parity in 0..2 {
            let file = volume.directory.open(&file_name(parity), true).await?;
            file.write(0, Arc::new(empty_file(volume.stamp, parity)), true).await?;
        }
        Ok(())
    }

    /// `lengths` are how much of each file is known to be written.
    pub(crate) fn start(
        volume: Rc<Volume>,
        files: [File; 2],
        lengths: [u64; 2],
        generation: u64,
        next_record: u64,
        marks: Vec<u64>,
    ) -> Rc<Self> {
        let log = Rc::new(Self {
            volume,
            files,
            lengths: lengths.map(Cell::new),
            growing: Mutex::new(()),
            growing_ahead: Cell::new(false),
            generation: Cell::new(generation),
            position: Cell::new(FIRST_OFFSET),
            previous_end: Cell::new(0),
            reserved: Rc::default(),
            pending: RefCell::default(),
            switch_wanted: Cell::new(false),
            next_record: Cell::new(next_record),
            durable: Cell::new(next_record),
            generation_start: Cell::new(next_record),
            marks: RefCell::new(marks),
            work: Signal::default(),
            progress: Signal::default(),
            flushes: Cell::new(0),
        });
        spawn(Priority::Latency, log.clone().write_batches());
        log
    }

    fn active(&self) -> usize {
        (self.generation.get() % 2) as usize
    }

    /// Room for a record of about `bytes`. One that `frees_space` may use the last of it.
    pub(crate) async fn reserve(
        self: &Rc<Self>,
        bytes: u64,
        frees_space: bool,
    ) -> Result<LogSpace, FileError> {
        let bytes = (bytes + 256).next_multiple_of(SECTOR as u64);
        let needed = || {
            self.position.get() + self.reserved.get() + bytes + if frees_space { 0 } else { EMERGENCY_BYTES }
        };
        while needed() >= self.lengths[self.active()].get() {
            self.grow(self.active(), needed() + 1).await?;
        }
        let (parity, length) = (self.active(), self.lengths[self.active()].get());
        if needed() + growth(length) / 2 > length && !self.growing_ahead.replace(true) {
            let log = self.clone();
            // If this fails, so will the write that really needs the room, and that one has a client to tell.
            spawn(Priority::Query, async move {
                log.grow(parity, length + 1).await.ok();
                log.growing_ahead.set(false);
            });
        }
        self.reserved.update(|total| total + bytes);
        Ok(LogSpace { bytes, total: Some(self.reserved.clone()) })
    }

    /// In a task of its own: if its caller gave up on a write of zeros, that could land on later records.
    async fn grow(self: &Rc<Self>, parity: usize, needed: u64) -> Result<(), FileError> {
        let log = self.clone();
        let grow = async move {
            let _turn = log.growing.lock().await;
            while log.lengths[parity].get() < needed {
                let length = log.lengths[parity].get();
                log.files[parity]
                    .write(length, Arc::new(IoBuffer::zeroed(growth(length) as usize)), true)
                    .await?;
                log.lengths[parity].set(length + growth(length));
            }
            Ok(())
        };
        let (done, outcome) = reply();
        spawn(Priority::Latency, grow.map(|grown| done.send(grown)));
        outcome.await
    }

    /// Queues a record, in the order of these calls, and gives its number.
    pub(crate) fn append(&self, shared: Option<Shared>, changes: Changes, space: LogSpace) -> u64 {
        let number = self.next_record.replace(self.next_record.get() + 1);
        let pending = &mut *self.pending.borrow_mut();
        pending.marks.extend(shared.as_ref().map(|shared| (shared.coordinator, shared.sequence)));
        pending.space.push(space);
        batch::frame(&mut pending.records, |records| {
            rkyv::api::high::to_bytes_in::<_, rancor::Panic>(&Commit { number, shared, changes }, records)
                .expect("it cannot fail");
        });
        self.work.notify();
        number
    }

    pub(crate) async fn until_durable(&self, record: u64) {
        self.progress.until(|| self.durable.get() > record).await;
    }

    /// Starts the next generation in the other file, which the manifest must no longer need.
    pub(crate) async fn switch(self: &Rc<Self>) -> Result<(), FileError> {
        let (other, generation) = (1 - self.active(), self.generation.get());
        while self.generation.get() == generation {
            self.grow(other, FIRST_OFFSET + self.reserved.get() + EMERGENCY_BYTES).await?;
            self.switch_wanted.set(true);
            self.work.notify();
            self.progress.until(|| !self.switch_wanted.get()).await;
        }
        Ok(())
    }

    /// A flush costs far more than a commit, so it waits a moment for as many commits as were under way
    /// during the last. A lone session never waits.
    async fn wait_for_company(&self, commits: u64) {
        let has_enough = || self.next_record.get() - self.durable.get() >= commits;
        if !has_enough() {
            select(pin!(self.work.until(has_enough)), pin!(sleep(LINGER))).await;
        }
    }

    /// One write at a time, each of whole sectors that hold no earlier record. So a torn write can
    /// only be the last, and never harms a commit that was acknowledged.
    async fn write_batches(self: Rc<Self>) {
        let (mut batch, mut company) = (Pending::default(), 0);
        loop {
            self.work.until(|| self.switch_wanted.get() || !self.pending.borrow().records.is_empty()).await;
            if self.switch_wanted.take() {
                if self.lengths[1 - self.active()].get() > FIRST_OFFSET + self.reserved.get() {
                    self.generation.update(|generation| generation + 1);
                    self.previous_end.set(self.position.replace(FIRST_OFFSET));
                    self.generation_start.set(self.durable.get());
                }
                self.progress.notify();
                continue;
            }
            self.wait_for_company(company).await;
            std::mem::swap(&mut batch, &mut self.pending.borrow_mut());
            let (offset, through) = (self.position.get(), self.next_record.get());
            let header =
                batch::Header::new(self.volume.stamp, self.generation.get(), offset, self.previous_end.get());
            let bytes = header.seal(&batch.records);
            self.position.set(offset + bytes.len() as u64);
            batch.space.clear();
            batch.records.clear();
            // Zeros must never land on a batch, so one that outgrew its reservation waits for them.
            let write = async {
                if self.position.get() >= self.lengths[self.active()].get() {
                    self.grow(self.active(), self.position.get() + 1).await?;
                }
                self.files[self.active()].write(offset, Arc::new(bytes), true).await
            };
            if let Err(error) = write.await {
                halt(error).await
            }
            batch
                .marks
                .drain(..)
                .for_each(|(coordinator, sequence)| self.marks.borrow_mut()[coordinator as usize] = sequence);
            self.flushes.update(|flushes| flushes + 1);
            company = self.next_record.get() - self.durable.replace(through);
            self.progress.notify();
        }
    }
}

pub(crate) fn empty_file(stamp: u64, parity: u64) -> IoBuffer {
    let mut file = IoBuffer::zeroed(GROWTH_BYTES.start as usize);
    file[..SECTOR].copy_from_slice(&batch::file_header(stamp, parity));
    file
}

fn growth(length: u64) -> u64 {
    (length / 2).next_multiple_of(SECTOR as u64).clamp(GROWTH_BYTES.start, GROWTH_BYTES.end)
}
