//! A large result on its way out. The query is asked for a batch only once the client has taken
//! the last one, so a slow reader holds back the AMPs instead of filling memory.

use std::ops::Range;

use ampdb_bynet::yield_if_needed;
use ampdb_rows::Result;
use ampdb_sql::Batches;
use arrow::array::RecordBatch;
use futures::TryStreamExt;

use crate::net::{OUTPUT_BYTES, Wire};
use crate::protocol::rows::RowWriter;

pub struct RowStream {
    batches: Batches,
    /// A batch of which these rows have not been sent.
    unsent: Option<(RecordBatch, Range<usize>)>,
}

impl RowStream {
    pub fn new(batches: Batches) -> RowStream {
        RowStream { batches, unsent: None }
    }

    /// Gives the number of rows sent, which is below the limit only at the result's end.
    pub async fn send(
        &mut self,
        wire: &mut Wire,
        writer: &mut impl RowWriter,
        limit: usize,
    ) -> Result<usize> {
        let mut sent = 0;
        while sent < limit {
            let Some((batch, unsent)) = self.unsent.as_mut().filter(|(_, unsent)| !Range::is_empty(unsent))
            else {
                self.unsent = None;
                let Some(batch) = self.batches.try_next().await? else { break };
                let rows = 0..batch.num_rows();
                self.unsent = Some((batch, rows));
                continue;
            };
            let mut rows = unsent.start..unsent.start + unsent.len().min(limit - sent);
            writer.write_batch(batch, &mut rows, &mut wire.output, OUTPUT_BYTES)?;
            sent += rows.start - unsent.start;
            unsent.start = rows.start;
            if wire.output_is_full() {
                wire.flush().await?;
                wire.link.check()?;
            }
            yield_if_needed().await;
        }
        Ok(sent)
    }
}
