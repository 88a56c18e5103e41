//! AMPs at work: catalog, transactions, insert, lookup and scan.
//!
//! The AMP that has a session's connection *coordinates* its transactions. Each AMP that a transaction
//! touches keeps that transaction's *work* until it ends. Everything here but `Engine` runs on an AMP.

mod amp;
mod boot;
mod catalog;
mod daemon;
mod keys;
mod layout;
mod load;
mod locking;
mod maintenance;
mod numbers;
mod point;
mod session;
mod snapshot;
mod statistics;
mod transaction;

pub use amp::{bucket_map, catalog, gatekeeper_amp, memory, new_table_id, spool_directory};
pub use ampdb_locks::{Lock, Placement, Severity, Target};
pub use ampdb_storage::{
    BLOCK, Chunk, Edit, Memory, PAGE_ROWS, Packed, Page, PageBounds, PageFilter, Reservation, Scan, ScanSpec,
    Selection, Strings, Values,
};
pub use boot::{Setup, boot};
pub use catalog::{Catalog, DATABASE};
pub use daemon::{Engine, Options, checkpoint, expect_database, lock_database};
pub use keys::{Conflict, Resolve};
pub use layout::{SYSTEM, is_amp_directory};
pub use load::{Load, LoadCounts, LoadWriter};
pub use locking::{LockInfo, Wait, locks};
pub use maintenance::{Report, backup, check, reconfig};
pub use numbers::reserve_numbers;
pub use point::{Action, Point, PointError, PointResult, Rewrite, Verdict};
pub use session::{Interrupt, Session, SessionInfo, interrupt_session, sessions};
pub use snapshot::Snapshot;
pub use statistics::{AmpStatistics, TableSize, statistics, table_sizes};
pub use transaction::{Savepoint, Transaction};
