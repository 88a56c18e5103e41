//! Counts the operators' memory against the daemon's limit.

use std::{cell::OnceCell, fmt, sync::Arc};

use ampdb_engine::Reservation;
use datafusion::{
    error::{DataFusionError, Result},
    execution::{
        TaskContext,
        config::SessionConfig,
        disk_manager::{DiskManagerBuilder, DiskManagerMode},
        memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation},
        runtime_env::RuntimeEnvBuilder,
    },
};
use parking_lot::Mutex;

use crate::query::compile::OPTIONS;

/// An operator that can spill does so at this fraction of an AMP's share, because a query has several.
const OPERATORS_AT_ONCE: u64 = 6;
/// The daemon's count is shared by all AMPs, so it is changed only in steps of this size.
const STEP_BYTES: usize = 256 << 10;

/// What a step may hold even when the daemon has nothing to give, so that it still gets on.
const LEAST_BYTES: usize = 2 << 20;

thread_local! {
    static CONTEXT: OnceCell<Arc<TaskContext>> = const { OnceCell::new() };
}

/// What DataFusion's operators need on this AMP.
pub fn task_context() -> Arc<TaskContext> {
    CONTEXT.with(|context| context.get_or_init(new_context).clone())
}

fn new_context() -> Arc<TaskContext> {
    let held = Mutex::new(Held { used: 0, reservation: ampdb_engine::memory().nothing() });
    let disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let pool = Arc::new(Pool { spill_at: spill_at(), held });
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool).with_disk_manager_builder(disk).build_arc();
    let config = SessionConfig::from(OPTIONS.as_ref().clone());
    Arc::new(
        TaskContext::default()
            .with_session_config(config)
            .with_runtime(runtime.expect("these settings are valid")),
    )
}

/// An empty reservation for one of our own operators.
pub fn reservation(can_spill: bool) -> MemoryReservation {
    MemoryConsumer::new("step").with_can_spill(can_spill).register(task_context().memory_pool())
}

/// The most that a step holds before it spills.
pub fn spill_at() -> usize {
    (ampdb_engine::memory().limit() / ampdb_bynet::amps() as u64 / OPERATORS_AT_ONCE) as usize
}

/// Sets what a step holds, and says whether it may go on without spilling.
pub fn has_room(memory: &MemoryReservation, bytes: usize) -> bool {
    if bytes <= LEAST_BYTES {
        memory.resize(bytes);
    }
    memory.try_resize(bytes).is_ok()
}

struct Pool {
    spill_at: usize,
    held: Mutex<Held>,
}

struct Held {
    used: usize,
    reservation: Reservation,
}

fn in_steps(bytes: usize) -> u64 {
    bytes.next_multiple_of(STEP_BYTES) as u64
}

impl Held {
    fn set(&mut self, used: usize) {
        self.used = used;
        if in_steps(used) != self.reservation.bytes() {
            self.reservation.force(in_steps(used));
        }
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "AMP"
    }

    fn grow(&self, _: &MemoryReservation, bytes: usize) {
        let mut held = self.held.lock();
        let used = held.used + bytes;
        held.set(used);
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        let mut held = self.held.lock();
        let used = held.used - bytes;
        held.set(used);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        if !reservation.consumer().can_spill() || reservation.size() + bytes <= self.spill_at {
            let mut held = self.held.lock();
            let missing = in_steps(held.used + bytes) - held.reservation.bytes();
            if missing == 0 || held.reservation.grow(missing).is_ok() {
                held.used += bytes;
                return Ok(());
            }
        }
        Err(DataFusionError::ResourcesExhausted(format!("no room for {bytes} more bytes")))
    }

    fn reserved(&self) -> usize {
        self.held.lock().used
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes in use", self.reserved())
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
