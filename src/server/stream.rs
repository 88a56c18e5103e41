//! A large result on its way out. The query is asked for rows only as the client takes them, so a
//! slow reader holds back the AMPs instead of filling memory.

use std::ops::Range;

use ampdb_bynet::{Priority, amps, call, here, yield_if_needed};
use ampdb_rows::Result;
use ampdb_sql::Batches;
use arrow::array::RecordBatch;
use futures::stream::{Fuse, FuturesOrdered};
use futures::{StreamExt, TryStreamExt};

use crate::net::{OUTPUT_BYTES, Wire};
use crate::protocol::rows::RowWriter;

/// What an AMP makes into messages at a time. If the bytes run out first, the connection does the rest.
const PIECE_ROWS: usize = 2048;
const PIECE_BYTES: usize = 1 << 20;
const MOST_PIECES_AHEAD: usize = 8;

pub struct RowStream {
    batches: Fuse<Batches>,
    /// A batch of which these rows have not been sent.
    unsent: Option<(RecordBatch, Range<usize>)>,
}

impl RowStream {
    pub fn new(batches: Batches) -> RowStream {
        RowStream { batches: batches.fuse(), unsent: None }
    }

    /// Gives the number of rows sent, which is below the limit only at the result's end. `when_large` runs
    /// once the result turns out to be.
    pub async fn send(
        &mut self,
        wire: &mut Wire,
        writer: &mut impl RowWriter,
        limit: usize,
        when_large: impl Future<Output = ()>,
    ) -> Result<usize> {
        // A small result never leaves the connection's AMP.
        let (mut sent, near) = (0, limit.min(PIECE_ROWS));
        while let Some((batch, rows)) = self.take(near - sent).await? {
            sent += rows.len();
            write(wire, writer, &batch, rows).await?;
        }
        if sent < PIECE_ROWS {
            return Ok(sent);
        }
        when_large.await;
        let (mut ahead, mut amp) = (FuturesOrdered::new(), here());
        loop {
            while ahead.len() < MOST_PIECES_AHEAD.min(2 * amps())
                && let Some((batch, mut rows)) = self.take(PIECE_ROWS.min(limit - sent)).await?
            {
                (sent, amp) = (sent + rows.len(), (amp + 1) % amps());
                let mut writer = writer.clone();
                ahead.push_back(call(amp, Priority::Query, async move || {
                    let mut bytes = Vec::with_capacity(64 * rows.len());
                    writer
                        .write_batch(&batch, &mut rows, &mut bytes, PIECE_BYTES)
                        .map(|()| (bytes, batch, rows))
                }));
            }
            let Some((bytes, batch, rest)) = ahead.try_next().await? else { return Ok(sent) };
            wire.send(&bytes).await?;
            write(wire, writer, &batch, rest).await?;
        }
    }

    /// The next rows, from one to `most`.
    async fn take(&mut self, most: usize) -> Result<Option<(RecordBatch, Range<usize>)>> {
        if most == 0 {
            return Ok(None);
        }
        loop {
            if let Some((batch, rows)) = self.unsent.take().filter(|(_, rows)| !rows.is_empty()) {
                let end = rows.start + rows.len().min(most);
                self.unsent = (end < rows.end).then(|| (batch.clone(), end..rows.end));
                return Ok(Some((batch, rows.start..end)));
            }
            let Some(batch) = self.batches.try_next().await? else { return Ok(None) };
            let rows = 0..batch.num_rows();
            self.unsent = Some((batch, rows));
        }
    }
}

async fn write(
    wire: &mut Wire,
    writer: &mut impl RowWriter,
    batch: &RecordBatch,
    mut rows: Range<usize>,
) -> Result<()> {
    loop {
        if wire.output_is_full() {
            wire.flush().await?;
        }
        wire.link.check()?;
        yield_if_needed().await;
        if rows.is_empty() {
            return Ok(());
        }
        writer.write_batch(batch, &mut rows, &mut wire.output, OUTPUT_BYTES)?;
    }
}
