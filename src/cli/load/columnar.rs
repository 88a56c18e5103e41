//! Parquet and Arrow files, as batches.

use std::fs::File;
use std::io::{BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::ipc::reader::{FileReader, StreamReader};
use indicatif::ProgressBar;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::input::{Input, Pass, Reader};

pub const PARQUET_MAGIC: &[u8] = b"PAR1";
pub const ARROW_MAGIC: &[u8] = b"ARROW1";
pub const STREAM_MAGIC: &[u8] = &[0xff; 4];
const BATCH_ROWS: usize = 16 * 1024;
const BATCH_BYTES: u64 = 16 << 20;

pub enum Columnar {
    Parquet(File),
    ArrowFile(File),
    ArrowStream,
}

type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + Send + 'a>;

impl Columnar {
    pub fn open<'a>(
        &self,
        input: &'a Input,
        pass: Pass,
        progress: &ProgressBar,
    ) -> Result<(arrow::datatypes::SchemaRef, Batches<'a>)> {
        // The bar counts bytes, so each batch of a file with an index moves it by its share.
        let paced = |reader: Box<dyn RecordBatchReader + Send>, batches: usize| -> (_, Batches) {
            let (step, progress) = (input.size().unwrap_or(0) / batches.max(1) as u64, progress.clone());
            (reader.schema(), Box::new(reader.inspect(move |_| progress.inc(step)).map(|batch| Ok(batch?))))
        };
        let (schema, batches) = match self {
            Columnar::Parquet(file) => {
                let builder = ParquetRecordBatchReaderBuilder::try_new(file.try_clone()?)?;
                let rows = builder.metadata().file_metadata().num_rows().max(1) as u64;
                let bytes: i64 =
                    builder.metadata().row_groups().iter().map(|group| group.total_byte_size()).sum();
                let batch_rows = (BATCH_BYTES / (bytes as u64 / rows).max(1)).clamp(1, BATCH_ROWS as u64);
                let reader = builder.with_batch_size(batch_rows as usize).build()?;
                paced(Box::new(reader), rows.div_ceil(batch_rows) as usize)
            }
            Columnar::ArrowFile(file) => {
                let reader = FileReader::try_new_buffered(file.try_clone()?, None)?;
                let batches = reader.num_batches();
                paced(Box::new(reader), batches)
            }
            Columnar::ArrowStream => {
                let ran_out = Arc::new(AtomicBool::new(false));
                let watched = Watched { reader: input.read(pass, progress)?, ran_out: ran_out.clone() };
                let reader = StreamReader::try_new(BufReader::new(watched), None)?;
                // Arrow's reader takes a stream that was cut between two batches for a whole one.
                let check_end = std::iter::once_with(move || {
                    ensure!(
                        !ran_out.load(Ordering::Relaxed),
                        "the Arrow stream is cut short: it has no end marker"
                    );
                    Ok(None)
                });
                let schema = reader.schema();
                let batches =
                    reader.map(|batch| Ok(Some(batch?))).chain(check_end).filter_map(Result::transpose);
                (schema, Box::new(batches) as Batches)
            }
        };
        Ok((schema, Box::new(batches.flat_map(cut_up))))
    }
}

fn cut_up(batch: Result<RecordBatch>) -> Vec<Result<RecordBatch>> {
    let Ok(batch) = batch else { return vec![batch] };
    let slice = |start: usize| Ok(batch.slice(start, BATCH_ROWS.min(batch.num_rows() - start)));
    (0..batch.num_rows()).step_by(BATCH_ROWS).map(slice).collect()
}

struct Watched<'a> {
    reader: Reader<'a>,
    ran_out: Arc<AtomicBool>,
}

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.ran_out.fetch_or(count == 0, Ordering::Relaxed);
        Ok(count)
    }
}
