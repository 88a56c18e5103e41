//! A batch of log records as it lies in a file, and how recovery tells a torn one from damage.

use bytemuck::{Pod, Zeroable};
use rkyv::{rancor, util::AlignedVec};

use super::FIRST_OFFSET;
use crate::{
    FileError,
    disk::{IoBuffer, SECTOR},
    record::Commit,
};

/// Records are aligned for rkyv, and each follows its length.
const ALIGNMENT: usize = 16;

/// A batch is valid only in its own AMP's file, generation and place, so nothing stale passes for new.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    stamp: u64,
    generation: u64,
    offset: u64,
    /// Where the generation before ended, or 0 if it is not to be replayed.
    previous_end: u64,
    length: u64,
    checksum: u64,
}

impl Header {
    pub(super) fn new(stamp: u64, generation: u64, offset: u64, previous_end: u64) -> Self {
        Self { stamp, generation, offset, previous_end, length: 0, checksum: 0 }
    }

    fn checksum_with(self, records: &[u8]) -> u64 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(bytemuck::bytes_of(&Self { checksum: 0, ..self }));
        hasher.update(records);
        hasher.finalize().into()
    }

    pub(super) fn seal(mut self, records: &[u8]) -> IoBuffer {
        self.length = records.len() as u64;
        self.checksum = self.checksum_with(records);
        IoBuffer::concat(&[bytemuck::bytes_of(&self), records])
    }

    /// The header at an offset, of any generation, whether or not its batch is intact.
    fn at(file: &[u8], stamp: u64, offset: usize) -> Option<Self> {
        let header: Self = bytemuck::pod_read_unaligned(file.get(offset..)?.get(..size_of::<Self>())?);
        (header.stamp == stamp && header.offset == offset as u64).then_some(header)
    }

    /// The same, with its records, if they are intact.
    fn intact_at(file: &[u8], stamp: u64, offset: usize) -> Option<(Self, &[u8])> {
        let header = Self::at(file, stamp, offset)?;
        let records = file[offset + size_of::<Self>()..].get(..header.length as usize)?;
        (header.checksum_with(records) == header.checksum).then_some((header, records))
    }
}

pub(crate) fn file_name(parity: u64) -> String {
    format!("log-{parity}")
}

pub(super) fn file_header(stamp: u64, parity: u64) -> IoBuffer {
    Header::new(stamp, parity, 0, 0).seal(&[])
}

/// Appends the record that `serialize` writes.
pub(super) fn frame(records: &mut AlignedVec, serialize: impl FnOnce(&mut AlignedVec)) {
    let start = records.len() + ALIGNMENT;
    records.resize(start, 0);
    serialize(records);
    let length = (records.len() - start) as u64;
    records[start - ALIGNMENT..][..8].copy_from_slice(&length.to_le_bytes());
    records.resize(records.len().next_multiple_of(ALIGNMENT), 0);
}

fn unframe(records: &mut &[u8]) -> Option<Commit> {
    let length = u64::from_le_bytes(*records.split_off(..ALIGNMENT)?.first_chunk()?) as usize;
    rkyv::from_bytes::<_, rancor::Failure>(
        &records.split_off(..length.next_multiple_of(ALIGNMENT))?[..length],
    )
    .ok()
}

pub(crate) struct Generation {
    pub commits: Vec<Commit>,
    pub end: u64,
    /// None if it has no batch.
    pub previous_end: Option<u64>,
}

/// Reads one generation from the whole of its file. Only its last write can be torn, so an intact
/// batch beyond a broken one means damage.
pub(crate) fn read_generation(
    file: &[u8],
    path: &str,
    stamp: u64,
    generation: u64,
) -> Result<Generation, FileError> {
    let damaged = |fault: String| FileError::damaged(path, fault);
    if Header::intact_at(file, stamp, 0).is_none_or(|(header, _)| header.generation != generation % 2) {
        return Err(damaged("its first sector is not that of this log file".into()));
    }
    let mut read = Generation { commits: Vec::new(), end: FIRST_OFFSET, previous_end: None };
    while let Some((header, mut records)) =
        Header::intact_at(file, stamp, read.end as usize).filter(|batch| batch.0.generation == generation)
    {
        while !records.is_empty() {
            read.commits.push(
                unframe(&mut records)
                    .ok_or_else(|| damaged(format!("a record at byte {} is malformed", read.end)))?,
            );
        }
        read.previous_end = Some(header.previous_end);
        read.end += (size_of::<Header>() as u64 + header.length).next_multiple_of(SECTOR as u64);
    }
    let torn = Header::at(file, stamp, read.end as usize).filter(|header| header.generation == generation);
    if read.end.saturating_add(torn.map_or(0, |header| header.length))
        > file.len().saturating_sub(SECTOR) as u64
    {
        return Err(damaged("it ends too soon".into()));
    }
    let mut beyond = (read.end as usize..file.len())
        .step_by(SECTOR)
        .filter_map(|offset| Header::intact_at(file, stamp, offset));
    match beyond.find(|(header, _)| header.generation >= generation) {
        Some((header, _)) if header.generation > generation => {
            Err(damaged("it is newer than the manifest beside it".into()))
        }
        Some(_) => {
            Err(damaged(format!("the records at byte {} are unreadable, and later ones follow", read.end)))
        }
        None => Ok(read),
    }
}
