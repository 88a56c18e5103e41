//! One AMP's disk: log, pages, runs, merging and cache.
//!
//! A table's rows on an AMP are immutable sorted runs, each with a bitmap of deleted rows, and a small
//! tail of single rows. A transaction changes a private `Draft`. Its commit is one log record, and a
//! checkpoint writes the manifest that lets the log start again.

mod cache;
mod checkpoint;
mod dead;
pub mod disk;
mod error;
mod image;
mod key_index;
mod log;
mod memory;
mod merging;
mod offline;
pub mod order;
mod page;
mod record;
mod recovery;
mod replay;
mod run;
mod scan;
pub mod sealed;
mod signal;
mod store;
mod table;
mod volume;

pub use dead::Place;
pub use error::{FORMAT_VERSION, FileError};
pub use image::Image;
pub use key_index::{KeyIndex, prefetch};
pub use log::LogSpace;
pub use memory::{Memory, Reservation};
pub use offline::Holdings;
pub use page::{
    BLOCK, Chunk, PAGE_ROWS, Packed, Page, Part, Scaled, Selection, StringAt, Strings, Values, float_order,
    float_ordinal, one_nan, take_text,
};
pub use record::{DeletedRange, Edit, Shared};
pub use recovery::Recovery;
pub use run::{Gathered, LiveRun, encode_run};
pub use scan::{PageBounds, PageFilter, Scan, ScanSpec, View};
pub use signal::Signal;
pub use store::{Prepared, Store};
pub use table::{Draft, Found, Hold, Lookup, TableStore};
pub use volume::{Tuning, Volume};
#[doc(hidden)]
pub use {log::fuzz::fuzz_log, page::fuzz::fuzz_page};
