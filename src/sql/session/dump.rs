//! DUMP, which sends `ampdb backup` a copy of the data directory as rows.

use std::sync::Arc;

use ampdb_engine::backup;
use ampdb_rows::{DataType, MAX_VALUE_BYTES, Result};
use arrow::array::{ArrayRef, BinaryArray, RecordBatch, StringArray};
use futures::{StreamExt, TryStreamExt};

use super::Session;
use crate::{CopyOptions, Outcome, ResultColumn};

impl Session {
    pub(super) async fn dump(&self, options: &CopyOptions) -> Result<Outcome> {
        self.scope().require_dbc("back up the database")?;
        let columns = vec![
            ResultColumn::new("file", DataType::Text),
            ResultColumn::new("bytes", DataType::Varbyte(MAX_VALUE_BYTES)),
        ];
        let row = |(file, bytes): (String, Vec<u8>)| {
            let file: ArrayRef = Arc::new(StringArray::from(vec![file]));
            let bytes: ArrayRef = Arc::new(BinaryArray::from_vec(vec![&bytes]));
            RecordBatch::try_from_iter([("file", file), ("bytes", bytes)]).expect("each has one row")
        };
        let batches = backup().await.map_ok(row).boxed_local();
        Ok(Outcome::CopyOut { options: options.clone(), columns, batches })
    }
}
