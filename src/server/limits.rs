//! What a client may send. `docs/protocol.md` states the same figures.

use ampdb_rows::{Code, Error, Result};

use crate::net::Header;

/// Any message before the password has been checked.
pub const LOGIN_MESSAGE_BYTES: usize = 8 << 10;
/// Connections that have yet to log in. One more pushes out the oldest.
pub const PENDING_LOGINS: usize = 1024;
/// Any later message but CopyData, which is never held whole.
pub const MESSAGE_BYTES: usize = 64 << 20;
/// Named prepared statements on one connection.
pub const STATEMENTS: usize = 10_000;
/// Named portals on one connection.
pub const PORTALS: usize = 1_000;
/// One row of a text, CSV or binary COPY.
pub const COPY_ROW_BYTES: usize = 64 << 20;
/// The metadata of one Arrow IPC message.
pub const ARROW_METADATA_BYTES: usize = 4 << 20;
/// The body of one Arrow IPC message.
pub const ARROW_BODY_BYTES: usize = 1 << 30;
pub const ARROW_BATCH_ROWS: usize = 1 << 30;

pub fn exceeded(what: &str, limit: usize) -> Error {
    Error::new(Code::Limit, format!("{what} is over the limit of {limit}"))
}

/// Refuses a message by its header, before any memory is spent on it.
pub fn check_message(header: Header, limit: usize) -> Result<()> {
    if header.body_bytes <= limit {
        return Ok(());
    }
    let message = format!("a message of {} bytes is over the limit of {limit}", header.body_bytes);
    Err(Error::new(Code::BrokenStream, message))
}
