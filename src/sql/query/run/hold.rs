//! Rows that a join or a sort holds in memory, as one batch.

use ampdb_bynet::yield_if_needed;
use arrow::{
    array::{Array, ArrayRef, Capacities, MutableArrayData, RecordBatch, make_array, new_empty_array},
    datatypes::{DataType as Arrow, SchemaRef},
};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;

use super::{Batches, bytes_of, memory::has_room};
use crate::query::{compile::batch_of, error::Result};

/// Arrow's offsets have 31 bits, and the last batch may be large.
const MOST_HELD_BYTES: usize = (2 << 30) - (256 << 20);

/// Takes batches until memory runs out, and at least one. Says whether there may be more.
/// `row_bytes` is what the holder needs for each row beside its values.
pub async fn fill(
    batches: &mut Batches,
    memory: &MemoryReservation,
    row_bytes: usize,
) -> Result<(Vec<RecordBatch>, bool)> {
    let mut held = Vec::new();
    while let Some(batch) = batches.try_next().await? {
        let bytes = memory.size() + bytes_of(&batch) + batch.num_rows() * row_bytes;
        held.push(batch);
        if !has_room(memory, bytes) || bytes > MOST_HELD_BYTES {
            return Ok((held, true));
        }
    }
    Ok((held, false))
}

/// Makes one batch of many, a column at a time, so that only one column is ever held twice.
pub async fn unite(schema: &SchemaRef, batches: Vec<RecordBatch>) -> Result<RecordBatch> {
    let rows = batches.iter().map(RecordBatch::num_rows).sum();
    let mut pieces: Vec<_> = batches.into_iter().map(|batch| batch.into_parts().1.into_iter()).collect();
    let mut columns = Vec::new();
    for field in schema.fields() {
        let mut column: Vec<_> = pieces.iter_mut().filter_map(Iterator::next).collect();
        columns.push(match column.len() {
            0 => new_empty_array(field.data_type()),
            1 => column.remove(0),
            _ => concatenate(column, rows).await?,
        });
    }
    batch_of(schema, columns, rows)
}

/// As Arrow's `concat`, but lets other work run meanwhile.
pub async fn concatenate(pieces: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
    let pieces: Vec<_> = pieces.iter().map(|piece| piece.to_data()).collect();
    let capacities = match pieces[0].data_type() {
        Arrow::Utf8 | Arrow::Binary => {
            let bytes = pieces.iter().map(|piece| {
                let offsets = piece.buffer::<i32>(0);
                (offsets[piece.len()] - offsets[0]) as usize
            });
            Capacities::Binary(rows, Some(bytes.sum()))
        }
        _ => Capacities::Array(rows),
    };
    let mut whole = MutableArrayData::with_capacities(pieces.iter().collect(), false, capacities);
    for (position, piece) in pieces.iter().enumerate() {
        whole.try_extend(position, 0, piece.len())?;
        yield_if_needed().await;
    }
    Ok(make_array(whole.freeze()))
}
