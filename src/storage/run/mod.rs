//! Runs: immutable pages sorted by Row ID, in a file of their own or, if small, in memory.

mod fetch;
mod file;
mod writer;

use std::{
    cell::RefCell,
    ops::{Range, RangeInclusive},
    rc::Rc,
    sync::Arc,
};

use ampdb_rows::RowId;
pub(crate) use file::RunFile;
use rkyv::{Archive, Deserialize, Serialize, rancor};
pub use writer::{Gathered, encode_run};
pub(crate) use writer::{RunWriter, inline_run};

use crate::{
    FileError, Reservation, Volume,
    cache::Block,
    dead::Dead,
    disk::{IoBuffer, SECTOR},
    page::{Chunk, WeakChunk},
    record::{Extent, StoredHome, StoredRun},
};

/// A page's first two chunks are its row hashes and its uniqueness IDs. Its columns follow.
pub(crate) const ROW_ID_CHUNKS: usize = 2;

/// The last thing in a run.
#[derive(Archive, Serialize, Deserialize, Default)]
pub(crate) struct Directory {
    pub schema_version: u32,
    pub partition: u32,
    pub column_ids: Vec<u32>,
    pub pages: Vec<PageEntry>,
    /// Page by page.
    pub chunks: Vec<ChunkEntry>,
}

#[derive(Archive, Serialize, Deserialize, Clone, Copy)]
pub(crate) struct PageEntry {
    pub first: u64,
    pub last: u64,
    pub rows: u32,
    /// In the file, the chunks that a stripe's pages have for one column lie side by side.
    pub stripe: u32,
}

#[derive(Archive, Serialize, Deserialize, Clone, Copy, Default)]
pub(crate) struct ChunkEntry {
    pub extent: Extent,
    pub bounds: Option<(i64, i64)>,
}

pub(crate) struct Run {
    pub(crate) id: u64,
    pub(crate) directory: Directory,
    pub(crate) rows: u64,
    pub(crate) volume: Rc<Volume>,
    directory_extent: Extent,
    home: Home,
    /// One for each chunk entry.
    loaded: RefCell<Vec<WeakChunk>>,
    _memory: Reservation,
}

enum Home {
    File(Rc<RunFile>),
    Inline(Arc<Block>),
}

/// A run, and which of its rows are deleted for whoever holds this.
#[derive(Clone)]
pub struct LiveRun {
    pub(crate) run: Rc<Run>,
    pub(crate) dead: Dead,
}

impl Run {
    fn new(
        volume: &Rc<Volume>,
        id: u64,
        directory: Directory,
        directory_extent: Extent,
        home: Home,
    ) -> Rc<Self> {
        let mut memory = volume.memory.nothing();
        let inline = if let Home::Inline(block) = &home { block.len() } else { 0 };
        memory.force(
            (inline + directory.chunks.len() * (size_of::<ChunkEntry>() + size_of::<WeakChunk>())) as u64,
        );
        let run = Rc::new(Self {
            id,
            rows: directory.pages.iter().map(|page| u64::from(page.rows)).sum(),
            loaded: RefCell::new(directory.chunks.iter().map(|_| WeakChunk::default()).collect()),
            directory,
            volume: volume.clone(),
            directory_extent,
            home,
            _memory: memory,
        });
        if let Home::Inline(block) = &run.home {
            run.adopt(block, 0, 0..run.directory.chunks.len());
        }
        run
    }

    /// Takes note of chunks that are in memory and need no checksum: just written, or inline.
    fn adopt(&self, block: &Arc<Block>, offset: u64, chunks: Range<usize>) {
        for index in chunks {
            let extent = self.directory.chunks[index].extent;
            let chunk = Chunk::validate(block, (extent.offset - offset) as usize, extent.length as usize);
            self.loaded.borrow_mut()[index] = chunk.expect("it is as it was encoded").downgrade();
        }
    }

    pub(crate) fn file(&self) -> Option<&Rc<RunFile>> {
        if let Home::File(file) = &self.home { Some(file) } else { None }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.directory_extent.offset + u64::from(self.directory_extent.length)
    }

    /// Which of a page's chunks holds a column, unless the run is older than the column.
    pub(crate) fn slot_of(&self, column_id: u32, likely: usize) -> Option<usize> {
        let ids = &self.directory.column_ids;
        let place = if ids.get(likely) == Some(&column_id) {
            Some(likely)
        } else {
            ids.iter().position(|&id| id == column_id)
        };
        place.map(|place| ROW_ID_CHUNKS + place)
    }

    #[inline]
    pub(crate) fn chunk_index(&self, page: usize, slot: usize) -> usize {
        page * (ROW_ID_CHUNKS + self.directory.column_ids.len()) + slot
    }

    /// The pages that may hold some of these Row IDs.
    #[inline]
    pub(crate) fn pages_of(&self, ids: RangeInclusive<RowId>) -> Range<usize> {
        let pages = &self.directory.pages;
        let start = pages.partition_point(|page| page.last < ids.start().0);
        start..start + pages[start..].iter().take_while(|page| page.first <= ids.end().0).count()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if self.file().is_some() {
            self.volume.cache.sweep();
        }
    }
}

impl LiveRun {
    pub(crate) fn new(run: Rc<Run>) -> Self {
        Self { run, dead: Dead::default() }
    }

    pub fn id(&self) -> u64 {
        self.run.id
    }

    pub fn live_rows(&self) -> u64 {
        self.run.rows - self.dead.count()
    }

    /// Deletes some rows of one page.
    pub fn delete_rows(&mut self, page: u32, rows: impl Iterator<Item = u16>) {
        let mut insert = self.dead.inserter(page);
        rows.for_each(|row| _ = insert(row.into()));
    }

    /// Its file, as errors name it.
    pub fn path(&self) -> String {
        self.run.path()
    }

    /// The form that the log and the manifest hold. From now on its file outlives the run.
    pub(crate) fn store(&self) -> StoredRun {
        let home = match &self.run.home {
            Home::File(file) => StoredHome::File(file.name_durably()),
            Home::Inline(block) => StoredHome::Inline(block[..self.run.bytes() as usize].to_vec()),
        };
        let trimmed = |bitmap: &[u64]| {
            bitmap[..bitmap.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1)].to_vec()
        };
        let dead = self.dead.pages().map(|(page, bitmap)| (page, trimmed(&bitmap[..]))).collect();
        StoredRun { home, directory: self.run.directory_extent, dead }
    }

    pub(crate) async fn open(volume: &Rc<Volume>, stored: StoredRun) -> Result<Self, FileError> {
        let extent = stored.directory;
        let (id, home, block, start) = match stored.home {
            StoredHome::Inline(bytes) => {
                let block = Block::new(IoBuffer::concat(&[&bytes]));
                (volume.new_run_id(), Home::Inline(block.clone()), block, extent.offset as usize)
            }
            StoredHome::File(id) => {
                let (file, start) = (RunFile::existing(volume, id), extent.offset as usize % SECTOR);
                let bytes = file
                    .open()
                    .await?
                    .read(extent.offset - start as u64, start + extent.length as usize)
                    .await?;
                (id, Home::File(file), Block::new(bytes), start)
            }
        };
        let directory = block
            .get(start..start + extent.length as usize)
            .filter(|bytes| crc32fast::hash(bytes) == extent.checksum);
        let directory = directory
            .and_then(|bytes| rkyv::from_bytes::<_, rancor::Failure>(bytes).ok())
            .ok_or_else(|| {
                FileError::damaged(
                    &volume.directory.path_of(&RunFile::name(id)),
                    "its page directory's checksum is wrong",
                )
            })?;
        let mut run = Self::new(Run::new(volume, id, directory, extent, home));
        stored.dead.iter().for_each(|(page, bitmap)| run.dead.insert_page(*page, bitmap));
        Ok(run)
    }
}
