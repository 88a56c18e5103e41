//! Rows that are kept to be read again: in memory while there is room, and then in a file.
//!
//! Spool files have no name, so they go with their last handle, and a crash leaves none behind.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Write},
    os::unix::fs::FileExt,
    sync::Arc,
};

use arrow::{
    array::RecordBatch,
    ipc::{reader::StreamReader, writer::StreamWriter},
};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;

use super::{
    Batches,
    batches::{Collector, split},
    bytes_of, generate,
    memory::{reservation, spill_at},
};
use crate::query::error::Result;

const PARTS: usize = 16;
/// Parts that are split this often hold keys that no hash will part.
pub const DEEPEST_SPLIT: u32 = 8;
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
    pub rows: usize,
    pub bytes: usize,
    batches: Vec<RecordBatch>,
    _memory: MemoryReservation,
    file: Option<SpoolFile>,
}

pub struct SpoolWriter {
    rows: usize,
    bytes: usize,
    batches: Vec<RecordBatch>,
    memory: MemoryReservation,
    /// The most that it keeps in memory.
    room: usize,
    file: Option<(SpoolFile, StreamWriter<BufWriter<SpoolFile>>)>,
}

impl SpoolWriter {
    pub fn new() -> Self {
        Self::with_room(spill_at())
    }

    pub fn on_disk() -> Self {
        Self::with_room(0)
    }

    fn with_room(room: usize) -> Self {
        Self { rows: 0, bytes: 0, batches: Vec::new(), memory: reservation(true), room, file: None }
    }

    pub async fn write_all(mut self, mut batches: Batches) -> Result<Arc<Spool>> {
        while let Some(batch) = batches.try_next().await? {
            self.push(batch)?;
            ampdb_bynet::yield_if_needed().await;
        }
        self.finish()
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let bytes = bytes_of(&batch);
        (self.rows, self.bytes) = (self.rows + batch.num_rows(), self.bytes + bytes);
        if self.file.is_none()
            && self.memory.size() + bytes <= self.room
            && self.memory.try_grow(bytes).is_ok()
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
            rows: self.rows,
            bytes: self.bytes,
            batches: self.batches,
            _memory: self.memory,
            file: self.file.map(|(file, _)| file),
        }))
    }
}

impl Spool {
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

/// Splits rows into spools by their `codes`, so that equal codes stay together. Each `depth` splits another way.
pub async fn split_by_hash(
    mut batches: Batches,
    depth: u32,
    codes: impl Fn(&RecordBatch) -> Result<Vec<u64>>,
) -> Result<Vec<Arc<Spool>>> {
    let part = |_| (Collector::default(), SpoolWriter::with_room(spill_at() / PARTS / 2));
    let mut parts: Vec<_> = (0..PARTS).map(part).collect();
    // Other bits than a hash table's, or each part would use few of its buckets.
    let part_of = |code: u64| {
        ((code ^ code >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93) << (depth * PARTS.ilog2())
            >> (64 - PARTS.ilog2())) as usize
    };
    while let Some(batch) = batches.try_next().await? {
        let pieces = split(&batch, PARTS, codes(&batch)?.into_iter().map(part_of))?;
        for (piece, (collector, spool)) in pieces.into_iter().zip(&mut parts) {
            collector.push(piece)?.map_or(Ok(()), |full| spool.push(full))?;
        }
        ampdb_bynet::yield_if_needed().await;
    }
    let finished = parts.into_iter().map(|(mut collector, mut spool)| {
        collector.finish()?.map_or(Ok(()), |rest| spool.push(rest))?;
        spool.finish()
    });
    finished.collect()
}
