//! The daemon's memory budget. Work reserves from it, and the page caches get what is left.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use ampdb_bynet as bynet;
use ampdb_rows::{Code, Error, Result};

use crate::cache::Cache;

#[derive(Clone, Debug)]
pub struct Memory(Arc<Budget>);

#[derive(Debug, Default)]
struct Budget {
    limit: u64,
    reserved: AtomicU64,
    cached: AtomicU64,
    trimming: AtomicBool,
}

/// Given back when it is dropped.
#[derive(Debug)]
pub struct Reservation {
    memory: Memory,
    bytes: u64,
}

impl Memory {
    pub fn new(limit: u64) -> Self {
        Self(Arc::new(Budget { limit, ..Budget::default() }))
    }

    pub fn limit(&self) -> u64 {
        self.0.limit
    }

    pub fn reserved(&self) -> u64 {
        self.0.reserved.load(Relaxed)
    }

    pub fn cached(&self) -> u64 {
        self.0.cached.load(Relaxed)
    }

    pub fn reserve(&self, bytes: u64) -> Result<Reservation> {
        let mut reservation = self.nothing();
        reservation.grow(bytes).map(|()| reservation)
    }

    /// An empty reservation, to grow later.
    pub fn nothing(&self) -> Reservation {
        Reservation { memory: self.clone(), bytes: 0 }
    }

    /// What all caches together may hold. An eighth stays free for the allocator's slack, and up to
    /// another for what nobody counts: each AMP's buffers in flight, and plans.
    pub(crate) fn cache_room(&self) -> u64 {
        let (eighth, buffers) = (self.0.limit / 8, (64 << 20) * bynet::amps() as u64);
        (self.0.limit - eighth - buffers.min(eighth)).saturating_sub(self.reserved())
    }

    pub(crate) fn count_cached(&self, change: i64) {
        self.0.cached.fetch_add(change as u64, Relaxed);
    }

    fn trim_caches(&self) {
        if self.cached() > 0 && self.cached() > self.cache_room() && !self.0.trimming.swap(true, Relaxed) {
            for amp in 0..bynet::amps() {
                let memory = self.clone();
                bynet::send(amp, move || {
                    bynet::local::<Cache>().inspect(|cache| cache.trim());
                    memory.0.trimming.store(false, Relaxed);
                });
            }
        }
    }
}

impl Reservation {
    /// What it is a part of.
    pub fn budget(&self) -> &Memory {
        &self.memory
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn grow(&mut self, bytes: u64) -> Result<()> {
        let budget = &self.memory.0;
        if self.memory.reserved().saturating_add(bytes) > budget.limit {
            let (needed, limit) = (bytes.div_ceil(1 << 20), budget.limit >> 20);
            let message = format!("out of memory: {needed} MiB more would pass the limit of {limit} MiB");
            return Err(
                Error::new(Code::OutOfMemory, message).with_hint("Start the daemon with a larger --memory.")
            );
        }
        self.force(self.bytes + bytes);
        Ok(())
    }

    /// Grows only while most of the budget is free, for memory that is merely nice to have.
    pub(crate) fn grow_if_spare(&mut self, bytes: u64) -> bool {
        self.memory.reserved() + bytes <= self.memory.limit() / 4 && self.grow(bytes).is_ok()
    }

    /// Sets its size whatever the limit, for memory that is already in use.
    pub fn force(&mut self, bytes: u64) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes != before {
            self.memory.0.reserved.fetch_add(bytes.wrapping_sub(before), Relaxed);
        }
        if bytes > before {
            self.memory.trim_caches();
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.force(0);
    }
}
