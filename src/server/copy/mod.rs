//! COPY FROM STDIN and COPY TO STDOUT.

mod block;
mod frames;
mod from_arrow;
mod from_rows;
pub mod fuzz;
mod parse;
mod split;
#[cfg(test)]
mod tests;
mod to_client;
mod tuples;

use ampdb_bynet::yield_if_needed;
use ampdb_rows::{Code, DataType, Error, Result};
use ampdb_sql::{CopyFormat, CopyIn};
use arrow::array::ArrayRef;
pub use to_client::send;

use self::frames::CopyStream;
use crate::net::Wire;
use crate::protocol::backend::{self, CopyDirection};

/// The most rows given to the load at once. Its work on them keeps the AMP from anything else.
const SLICE_ROWS: usize = 32_768;
/// The most that a slice may grow by when its dictionaries are spelt out and its values padded.
const SLICE_GROWTH_BYTES: usize = 32 << 20;

/// Feeds the client's data to the load, up to its CopyDone. Nothing is committed here.
pub async fn receive(wire: &mut Wire, load: &mut CopyIn) -> Result<()> {
    let format = load.options().format;
    backend::copy_response(&mut wire.output, CopyDirection::In, is_binary(format), load.columns().len());
    wire.flush().await?;
    let mut stream = CopyStream::new(wire);
    match format {
        CopyFormat::Arrow => from_arrow::receive(&mut stream, load).await,
        _ => from_rows::receive(&mut stream, load).await,
    }
}

/// `shared_bytes` is the most that one row can take from values that the arrays hold only once.
async fn push(load: &mut CopyIn, arrays: &[ArrayRef], shared_bytes: usize) -> Result<()> {
    let padding = load.columns().iter().map(|column| match column.data_type {
        DataType::Byte(length) => length as usize,
        _ => size_of::<i128>(),
    });
    let most_rows =
        (SLICE_GROWTH_BYTES / (padding.sum::<usize>() + shared_bytes).max(1)).clamp(1, SLICE_ROWS);
    let rows = arrays.first().map_or(0, |array| array.len());
    let step = rows.div_ceil(rows.div_ceil(most_rows).max(1)).max(1);
    for start in (0..rows).step_by(step) {
        load.push(arrays.iter().map(|array| array.slice(start, step.min(rows - start))).collect()).await?;
        yield_if_needed().await;
    }
    Ok(())
}

fn is_binary(format: CopyFormat) -> bool {
    matches!(format, CopyFormat::Binary | CopyFormat::Arrow)
}

#[cold]
fn malformed(message: impl Into<String>) -> Error {
    Error::new(Code::BadCopyData, message)
}
