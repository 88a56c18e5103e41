//! Lock table, gatekeeper and deadlock detection as pure state machines.

mod deadlock;
mod gatekeeper;
#[cfg(test)]
mod interleavings;
mod mode;
mod object;
mod table;

pub use deadlock::{Wait, deadlocks};
pub use gatekeeper::{Layout, LockSet, Placement, Site, Step};
pub use mode::{Mode, Severity};
pub use object::{Lock, Object, Target};
pub use table::{Entry, LockTable, Request};

/// A transaction. The higher the number, the younger it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TxnId {
    pub started: u64,
    pub session: u32,
}
