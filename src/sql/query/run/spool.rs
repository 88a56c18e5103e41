//! Rows that are kept to be read again: in memory while there is room, and then in a file.
//!
//! Spool files have no name, so they go with their last handle, and a crash leaves none behind.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Write},
    os::unix::fs::FileExt,
    pin::Pin,
    sync::Arc,
};

use arrow::{
    array::RecordBatch,
    ipc::{reader::StreamReader, writer::StreamWriter},
};
use bytes::Bytes;
use datafusion::{
    error::Result as FusionResult,
    execution::{SpillFile, SpillWriter, TempFileFactory, memory_pool::MemoryReservation},
};
use futures::{Stream, TryStreamExt, stream::try_unfold};

use super::{Batches, bytes_of, generate, memory::reservation};
use crate::query::error::Result;

const BUFFER_BYTES: usize = 64 << 10;

/// A handle on a spool file, with a position of its own for reading.
#[derive(Clone)]
struct SpoolFile {
    file: Arc<File>,
    position: u64,
}

impl SpoolFile {
    fn create() -> io::Result<Self> {
        Ok(Self { file: Arc::new(tempfile::tempfile_in(ampdb_engine::spool_directory())?), position: 0 })
    }
}

impl Read for SpoolFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.position).inspect(|&count| self.position += count as u64)
    }
}

impl Write for SpoolFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.as_ref().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Spool {
    batches: Vec<RecordBatch>,
    _memory: Option<MemoryReservation>,
    file: Option<SpoolFile>,
}

pub struct SpoolWriter {
    batches: Vec<RecordBatch>,
    memory: Option<MemoryReservation>,
    file: Option<(SpoolFile, StreamWriter<BufWriter<SpoolFile>>)>,
}

impl SpoolWriter {
    pub fn new() -> Self {
        Self { memory: Some(reservation(true)), ..Self::on_disk() }
    }

    pub fn on_disk() -> Self {
        Self { batches: Vec::new(), memory: None, file: None }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if self.file.is_none()
            && self.memory.as_ref().is_some_and(|memory| memory.try_grow(bytes_of(&batch)).is_ok())
        {
            self.batches.push(batch);
            return Ok(());
        }
        let (_, writer) = match &mut self.file {
            Some(open) => open,
            none => {
                let file = SpoolFile::create()?;
                let writer = StreamWriter::try_new(
                    BufWriter::with_capacity(BUFFER_BYTES, file.clone()),
                    batch.schema_ref(),
                )?;
                none.insert((file, writer))
            }
        };
        Ok(writer.write(&batch)?)
    }

    pub fn finish(mut self) -> Result<Arc<Spool>> {
        if let Some((_, writer)) = &mut self.file {
            writer.finish()?;
            writer.flush()?;
        }
        Ok(Arc::new(Spool {
            batches: self.batches,
            _memory: self.memory,
            file: self.file.map(|(file, _)| file),
        }))
    }
}

impl Spool {
    pub async fn of(mut batches: Batches) -> Result<Arc<Self>> {
        let mut writer = SpoolWriter::new();
        while let Some(batch) = batches.try_next().await? {
            writer.push(batch)?;
        }
        writer.finish()
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty() && self.file.is_none()
    }

    /// The batches as they were written.
    pub fn read(self: &Arc<Self>) -> Batches {
        let spool = self.clone();
        generate(|out| async move {
            let open = |file| StreamReader::try_new(BufReader::with_capacity(BUFFER_BYTES, file), None);
            let spilled = spool.file.clone().map(open).transpose()?.into_iter().flatten();
            for batch in spool.batches.iter().cloned().map(Ok).chain(spilled) {
                out.emit(batch?).await;
                ampdb_bynet::yield_if_needed().await;
            }
            Ok(())
        })
    }
}

/// Gives DataFusion's operators files that need no tokio runtime.
pub struct SpoolFiles;

impl TempFileFactory for SpoolFiles {
    fn create_temp_file(&self, _: &str) -> FusionResult<Arc<dyn SpillFile>> {
        Ok(Arc::new(SpoolFile::create()?))
    }
}

impl SpillFile for SpoolFile {
    fn size(&self) -> Option<u64> {
        self.file.metadata().ok().map(|metadata| metadata.len())
    }

    fn read_stream(&self) -> FusionResult<Pin<Box<dyn Stream<Item = FusionResult<Bytes>> + Send>>> {
        Ok(Box::pin(try_unfold(self.clone(), |mut file| async move {
            ampdb_bynet::yield_if_needed().await;
            let mut bytes = vec![0; BUFFER_BYTES];
            let count = file.read(&mut bytes)?;
            bytes.truncate(count);
            Ok((count > 0).then(|| (Bytes::from(bytes), file)))
        })))
    }

    fn open_writer(&self) -> FusionResult<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl SpillWriter for SpoolFile {
    fn finish(&mut self) -> FusionResult<()> {
        Ok(())
    }
}
