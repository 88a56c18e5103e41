//! The page cache, and the open run files.
//!
//! A run only points weakly at the blocks that hold its chunks. The cache is what keeps them alive.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    ops::Deref,
    rc::{Rc, Weak},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use ampdb_bynet::{Priority, spawn};

use crate::{
    Memory,
    disk::{File, IoBuffer, SECTOR},
    run::Run,
};

const OPEN_FILES: usize = 160;

/// The bytes of one read or write: some chunks that lie side by side in a run.
pub(crate) struct Block {
    bytes: IoBuffer,
    used: AtomicBool,
}

impl Block {
    pub(crate) fn new(bytes: IoBuffer) -> Arc<Self> {
        Arc::new(Self { bytes, used: AtomicBool::new(false) })
    }

    /// The memory that it really takes: the allocator rounds its size up, and adds room to align it.
    fn weight(&self) -> u64 {
        (self.len() + self.len() / 8 + SECTOR) as u64
    }

    #[inline]
    pub(crate) fn touch(&self) {
        self.used.store(true, Relaxed);
    }
}

impl Deref for Block {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Why a block is in memory. Bulk work can push out lookups' blocks only while they fill over half.
#[derive(Clone, Copy)]
pub(crate) enum Use {
    Lookup,
    Bulk,
}

#[derive(Default)]
struct Queue {
    blocks: VecDeque<(Arc<Block>, Weak<Run>)>,
    bytes: u64,
}

pub(crate) struct Cache {
    memory: Memory,
    amps: u64,
    queues: RefCell<[Queue; 2]>,
    sweep_due: Cell<bool>,
    /// The most recently used is last.
    files: RefCell<Vec<(u64, File)>>,
    pub(crate) hits: Cell<u64>,
    pub(crate) misses: Cell<u64>,
}

impl Cache {
    pub(crate) fn new(memory: Memory, amps: usize) -> Self {
        let (queues, sweep_due, files, hits, misses) = Default::default();
        Self { memory, amps: amps as u64, queues, sweep_due, files, hits, misses }
    }

    pub(crate) fn keep(&self, block: Arc<Block>, run: Weak<Run>, reason: Use) {
        self.memory.count_cached(block.weight() as i64);
        let mut queues = self.queues.borrow_mut();
        queues[reason as usize].bytes += block.weight();
        queues[reason as usize].blocks.push_back((block, run));
        drop(queues);
        self.trim();
    }

    /// Evicts by the clock: a block that was used since its last turn gets another.
    pub(crate) fn trim(&self) {
        let capacity = self.memory.cache_room() / self.amps;
        let [lookups, bulk] = &mut *self.queues.borrow_mut();
        while lookups.bytes + bulk.bytes > capacity {
            let queue = if lookups.bytes > capacity / 2 { &mut *lookups } else { &mut *bulk };
            let (block, run) = queue.blocks.pop_front().expect("it holds some bytes");
            if block.used.swap(false, Relaxed) {
                queue.blocks.push_back((block, run));
            } else {
                queue.bytes -= block.weight();
                self.memory.count_cached(-(block.weight() as i64));
            }
        }
    }

    /// Soon lets go of the blocks of runs that are gone. Runs go in crowds, so one sweep serves many.
    pub(crate) fn sweep(self: &Rc<Self>) {
        if self.sweep_due.replace(true) {
            return;
        }
        let cache = self.clone();
        spawn(Priority::Query, async move {
            cache.sweep_due.set(false);
            for queue in cache.queues.borrow_mut().iter_mut() {
                queue.blocks.retain(|(_, run)| run.strong_count() > 0);
                let before = std::mem::replace(
                    &mut queue.bytes,
                    queue.blocks.iter().map(|(block, _)| block.weight()).sum(),
                );
                cache.memory.count_cached(queue.bytes as i64 - before as i64);
            }
        });
    }

    pub(crate) fn take_file(&self, run: u64) -> Option<File> {
        let mut files = self.files.borrow_mut();
        files.iter().rposition(|open| open.0 == run).map(|place| files.remove(place).1)
    }

    pub(crate) fn keep_file(&self, run: u64, file: File) {
        self.take_file(run);
        let mut files = self.files.borrow_mut();
        if files.len() == OPEN_FILES {
            files.remove(0);
        }
        files.push((run, file));
    }
}
