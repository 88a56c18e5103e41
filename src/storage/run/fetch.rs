//! Brings a run's chunks into memory. This is the one place where their bytes are checked.

use std::rc::Rc;

use futures::future::try_join_all;

use super::{ROW_ID_CHUNKS, Run, RunFile};
use crate::{
    FileError,
    cache::{Block, Use},
    disk::{File, SECTOR},
    page::Chunk,
};

/// Reading through a gap this small costs less than another read.
const GAP_BYTES: u64 = 8 << 10;
const READ_BYTES: u64 = 1 << 20;

impl Run {
    /// The chunk, if it is in memory.
    #[inline]
    pub(crate) fn loaded(&self, index: usize) -> Option<Chunk> {
        let chunk = self.loaded.borrow()[index].upgrade()?;
        chunk.block().touch();
        self.volume.cache.hits.update(|hits| hits + 1);
        Some(chunk)
    }

    pub(crate) fn path(&self) -> String {
        self.volume
            .directory
            .path_of(&self.file().map_or_else(|| "manifest".into(), |file| RunFile::name(file.id)))
    }

    /// The chunks, in the order asked for. What has to be read is cached if there is a `reason` to.
    pub(crate) async fn fetch(
        self: Rc<Self>,
        indexes: Vec<usize>,
        reason: Option<Use>,
    ) -> Result<Vec<Chunk>, FileError> {
        let mut chunks: Vec<_> = indexes.iter().map(|&index| self.loaded(index)).collect();
        let mut missing: Vec<_> = (0..indexes.len()).filter(|&place| chunks[place].is_none()).collect();
        if !missing.is_empty() {
            self.volume.cache.misses.update(|misses| misses + missing.len() as u64);
            let extent = |place: usize| self.directory.chunks[indexes[place]].extent;
            missing.sort_unstable_by_key(|&place| extent(place).offset);
            let mut read_start = extent(missing[0]).offset;
            let reads = missing.chunk_by(|&a, &b| {
                let (a, b) = (extent(a), extent(b));
                let joined = b.offset <= a.offset + u64::from(a.length) + GAP_BYTES
                    && b.offset < read_start + READ_BYTES;
                read_start = if joined { read_start } else { b.offset };
                joined
            });
            let file = self.file().expect("an inline run is always in memory").open().await?;
            let read = |places: &[usize]| {
                self.read(&file, places.iter().map(|&place| indexes[place]).collect(), reason)
            };
            let fetched = try_join_all(reads.map(read)).await?;
            missing
                .iter()
                .zip(fetched.into_iter().flatten())
                .for_each(|(&place, chunk)| chunks[place] = Some(chunk));
        }
        Ok(chunks.into_iter().flatten().collect())
    }

    /// One read, for chunks that are in file order.
    async fn read(
        self: &Rc<Self>,
        file: &File,
        indexes: Vec<usize>,
        reason: Option<Use>,
    ) -> Result<Vec<Chunk>, FileError> {
        let extent = |index: usize| self.directory.chunks[index].extent;
        let (first, last) = (extent(indexes[0]), extent(indexes[indexes.len() - 1]));
        let offset = first.offset - first.offset % SECTOR as u64;
        let block =
            Block::new(file.read(offset, (last.offset - offset) as usize + last.length as usize).await?);
        let check = |index: usize| {
            let (start, length) = ((extent(index).offset - offset) as usize, extent(index).length as usize);
            let intact = crc32fast::hash(&block[start..start + length]) == extent(index).checksum;
            let chunk =
                intact.then(|| Chunk::validate(&block, start, length)).flatten().ok_or_else(|| {
                    let page = index / (ROW_ID_CHUNKS + self.directory.column_ids.len());
                    FileError::damaged(file.path(), format_args!("a checksum in page {page} is wrong"))
                })?;
            self.loaded.borrow_mut()[index] = chunk.downgrade();
            Ok(chunk)
        };
        let chunks = indexes.iter().copied().map(check).collect::<Result<_, _>>()?;
        if let Some(reason) = reason {
            self.volume.cache.keep(block, Rc::downgrade(self), reason);
        }
        Ok(chunks)
    }
}
