//! What all of one AMP's runs share: its directory, cache, memory and limits.

use std::{cell::Cell, rc::Rc};

use crate::{Memory, cache::Cache, disk::Directory};

/// The sizes at which things happen. Tests make them small, to reach every path with a few rows.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// A tail becomes a run at this many rows.
    pub tail_rows: usize,
    /// A run up to this size stays in memory, and is saved inside the log and the manifest.
    pub inline_bytes: usize,
    /// A load writes a run when an AMP has this many of its rows.
    pub stage_rows: usize,
    /// Up to this many deleted Row IDs go into a log record. More go to a file.
    pub logged_deletes: usize,
    /// A checkpoint starts when the log is this long.
    pub checkpoint_bytes: u64,
    /// Merging starts at this many run files, if the table is being loaded and few keys are looked up.
    pub busy_runs: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            tail_rows: 4096,
            inline_bytes: 256 << 10,
            stage_rows: 256 << 10,
            logged_deletes: 64 << 10,
            checkpoint_bytes: 32 << 20,
            busy_runs: 1024,
        }
    }
}

pub struct Volume {
    pub directory: Directory,
    pub memory: Memory,
    pub tuning: Tuning,
    /// Differs for every AMP of every database, so that no file passes for another's.
    pub(crate) stamp: u64,
    pub(crate) cache: Rc<Cache>,
    pub(crate) last_run: Cell<u64>,
}

impl Volume {
    /// For the calling AMP.
    pub fn new(directory: Directory, stamp: u64, memory: Memory, tuning: Tuning) -> Rc<Self> {
        let cache = Rc::new(Cache::new(memory.clone(), ampdb_bynet::amps()));
        ampdb_bynet::install(cache.clone());
        Rc::new(Self { directory, memory, tuning, stamp, cache, last_run: Cell::new(0) })
    }

    pub(crate) fn new_run_id(&self) -> u64 {
        self.last_run.update(|last| last + 1);
        self.last_run.get()
    }

    /// One AMP's part of the memory limit.
    pub fn memory_share(&self) -> u64 {
        self.memory.limit() / ampdb_bynet::amps() as u64
    }

    /// How many chunks were found in memory, and how many had to be read.
    pub fn cache_hits_and_misses(&self) -> (u64, u64) {
        (self.cache.hits.get(), self.cache.misses.get())
    }
}
