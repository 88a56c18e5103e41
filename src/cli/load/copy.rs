//! One COPY of Arrow batches.

use ampdb_client::Connection;
use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::ipc::writer::StreamEncoder;

#[derive(Default)]
pub struct Copy {
    encoder: Option<StreamEncoder>,
    /// Sent so far.
    pub rows: u64,
}

impl Copy {
    pub fn whole(connection: &mut Connection, sql: &str, rows: &RecordBatch) -> Result<u64> {
        let mut copy = Copy::default();
        copy.send(connection, sql, rows)?;
        copy.finish(connection)
    }

    /// The first batch starts the statement.
    pub fn send(&mut self, connection: &mut Connection, sql: &str, rows: &RecordBatch) -> Result<()> {
        let mut encoder = match self.encoder.take() {
            Some(encoder) => encoder,
            None => connection.copy_in(sql).map(|()| StreamEncoder::try_new(&rows.schema()))??,
        };
        encoder.encode(rows)?.iter().try_for_each(|piece| connection.copy_data(piece))?;
        self.encoder = Some(encoder);
        self.rows += rows.num_rows() as u64;
        Ok(())
    }

    /// Returns the server's count of rows.
    pub fn finish(self, connection: &mut Connection) -> Result<u64> {
        let Some(encoder) = self.encoder else { return Ok(0) };
        encoder.finish()?.iter().try_for_each(|piece| connection.copy_data(piece))?;
        Ok(connection.copy_done()?)
    }
}
