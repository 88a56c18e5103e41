//! A lean client of the PostgreSQL protocol, for the command line and the load harness.
//!
//! The usual drivers send a Sync after each statement, copy COPY data through a channel and need a
//! runtime. The harness shares its cores with the daemon, so it can afford none of that.

mod address;
mod connection;
mod copy;
mod error;
mod startup;

pub use address::Address;
pub use connection::{Connection, Field, Rows, fields};
pub use copy::CopyOut;
pub use error::{Error, Notice, Result};
pub use postgres_protocol::message::backend::{DataRowBody, Message};
pub use postgres_protocol::message::frontend;

/// The number that ends a command tag such as `INSERT 0 3`.
pub fn tag_count(tag: &str) -> Option<u64> {
    tag.rsplit_once(' ')?.1.parse().ok()
}
