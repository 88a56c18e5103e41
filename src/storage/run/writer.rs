//! Makes a run from rows in Row ID order, writing each stripe while it encodes the next.

use std::{collections::VecDeque, ops::Range, rc::Rc, sync::Arc};

use ampdb_bynet::{Priority, spawn, yield_if_needed};
use ampdb_rows::Table;
use futures::{
    FutureExt,
    future::{LocalBoxFuture, RemoteHandle},
};
use rkyv::rancor;

use super::{ChunkEntry, Directory, Home, LiveRun, PageEntry, ROW_ID_CHUNKS, Run, RunFile};
use crate::{
    BLOCK, FileError, PAGE_ROWS, Part, Volume,
    cache::{Block, Use},
    disk::{File, IoBuffer},
    page::{Encoder, Source},
    record::Extent,
};

/// What a page aims for. A cold lookup reads all of its columns, so smaller is better there.
const PAGE_BYTES: usize = 256 << 10;
/// A scan pays for each page, so pages are this long at least, unless their text is huge.
const LEAST_PAGE_ROWS: usize = 2048;
const MOST_PAGE_TEXT: usize = 4 << 20;
/// Long stripes give a cold scan long reads, and short ones let a small run's writes start early.
const STRIPE_BYTES: Range<usize> = 512 << 10..4 << 20;
const WRITES_IN_FLIGHT: usize = 3;

/// Rows to store.
#[derive(Clone, Copy)]
pub struct Gathered<'a> {
    pub parts: &'a [Part],
    /// Which row comes at each place, counting through the parts.
    pub order: &'a [u32],
    /// In order.
    pub ids: &'a [u64],
}

pub(crate) struct RunWriter {
    volume: Rc<Volume>,
    directory: Directory,
    /// Holds the stripe that is not yet written.
    encoder: Encoder,
    /// Where that stripe will start, in the file and among the chunk entries.
    offset: u64,
    first_chunk: usize,
    output: Option<Output>,
    /// Whether other tasks may run in the middle.
    yields: bool,
}

type Write = LocalBoxFuture<'static, Result<(), FileError>>;

struct Output {
    run_file: Rc<RunFile>,
    file: File,
    directory_synced: RemoteHandle<()>,
    writes: VecDeque<(Stripe<Arc<IoBuffer>>, Write)>,
    /// The stripes that start the run off in the cache, and the room left for more.
    kept: Vec<Stripe<Arc<Block>>>,
    room: crate::Reservation,
}

struct Stripe<B> {
    bytes: B,
    offset: u64,
    chunks: Range<usize>,
}

/// Encodes one batch of rows as a run. Only waits for the device are left to the future that it gives,
/// at whose end the run is durable unless it is inline.
pub async fn encode_run(
    volume: &Rc<Volume>,
    table: &Table,
    rows: Gathered<'_>,
    may_be_inline: bool,
) -> Result<impl Future<Output = Result<LiveRun, FileError>> + use<>, FileError> {
    let mut writer = RunWriter::new(volume, Some(table));
    writer.append(rows).await?;
    if !may_be_inline && writer.output.is_none() {
        writer.output = Some(Output::create(volume).await?);
    }
    Ok(writer.finish())
}

/// Makes a run in memory at once, whatever its size.
pub(crate) fn inline_run(volume: &Rc<Volume>, table: &Table, rows: Gathered<'_>) -> LiveRun {
    let mut writer = RunWriter { yields: false, ..RunWriter::new(volume, Some(table)) };
    let columns = writer.arrange(rows).now_or_never().expect("it does not yield");
    let (pages, _) = cut_pages(&columns, rows.ids.len());
    writer.encode_stripe(&columns, rows.ids, &pages).now_or_never().expect("it does not yield");
    let extent = writer.encode_directory();
    writer.into_inline(extent)
}

/// The pages for some rows, and a guess at an encoded row's size.
fn cut_pages(columns: &[Source<'_>], count: usize) -> (Vec<Range<usize>>, usize) {
    let (text, most_text) =
        columns.iter().fold((0, 0), |sums, column| (sums.0 + column.mean_length, sums.1 + column.longest));
    let row_bytes = 4 + 3 * columns.len() + text;
    let page_rows = (PAGE_BYTES / row_bytes).clamp(LEAST_PAGE_ROWS, PAGE_ROWS) / BLOCK * BLOCK;
    let page_rows = count.div_ceil(count.div_ceil(page_rows).max(1)).next_multiple_of(BLOCK);
    let (mut pages, mut start) = (Vec::new(), 0);
    while start < count {
        let mut end = (start + page_rows).min(count);
        if most_text * page_rows > MOST_PAGE_TEXT {
            let mut bytes = 0;
            let full = |&row: &usize| {
                bytes += columns.iter().map(|column| column.length(row)).sum::<usize>();
                bytes >= MOST_PAGE_TEXT
            };
            end = (start..end).find(full).map_or(end, |last| last + 1);
        }
        pages.push(start..end);
        start = end;
    }
    (pages, row_bytes)
}

impl RunWriter {
    /// With no table, the run holds only Row IDs.
    pub(crate) fn new(volume: &Rc<Volume>, table: Option<&Table>) -> Self {
        let directory = Directory {
            schema_version: table.map_or(0, |table| table.version),
            column_ids: table.iter().flat_map(|table| &table.columns).map(|column| column.id).collect(),
            ..Directory::default()
        };
        Self {
            volume: volume.clone(),
            directory,
            encoder: Encoder::default(),
            offset: 0,
            first_chunk: 0,
            output: None,
            yields: true,
        }
    }

    /// Adds rows that come after all the earlier ones.
    pub(crate) async fn append(&mut self, rows: Gathered<'_>) -> Result<(), FileError> {
        if rows.ids.is_empty() {
            return Ok(());
        }
        let columns = self.arrange(rows).await;
        let (pages, row_bytes) = cut_pages(&columns, rows.ids.len());
        let stripe_bytes = (self.offset as usize + rows.ids.len() * row_bytes / 3)
            .clamp(STRIPE_BYTES.start, STRIPE_BYTES.end);
        let stripe_pages = stripe_bytes.div_ceil(pages[0].len() * row_bytes);
        for stripe in pages.chunks(stripe_pages) {
            if self.encoder.out.len() > self.volume.tuning.inline_bytes / 2 {
                self.write_stripe().await?;
            }
            self.encode_stripe(&columns, rows.ids, stripe).await;
        }
        Ok(())
    }

    async fn arrange<'a>(&self, rows: Gathered<'a>) -> Vec<Source<'a>> {
        let (mut places, mut columns) = (vec![0; rows.order.len()], Vec::new());
        (0..).zip(rows.order).for_each(|(place, &row)| places[row as usize] = place);
        for column in 0..self.directory.column_ids.len() {
            if self.yields {
                yield_if_needed().await;
            }
            columns.push(Source::new(rows.parts, column, &places));
        }
        columns
    }

    async fn encode_stripe(&mut self, columns: &[Source<'_>], ids: &[u64], pages: &[Range<usize>]) {
        let Directory { pages: entries, chunks, .. } = &mut self.directory;
        // A lookup bisects the pages and their rows, so disorder would hide rows.
        let own = &ids[pages[0].start..pages[pages.len() - 1].end];
        assert!(own.is_sorted() && entries.last().is_none_or(|last| last.last <= own[0]));
        let stripe = entries.last().map_or(0, |last| last.stripe + 1);
        entries.extend(pages.iter().map(|page| PageEntry {
            first: ids[page.start],
            last: ids[page.end - 1],
            rows: page.len() as u32,
            stripe,
        }));
        let (first, slots) = (chunks.len(), ROW_ID_CHUNKS + columns.len());
        chunks.resize(first + pages.len() * slots, ChunkEntry::default());
        for slot in 0..slots {
            for (number, page) in pages.iter().enumerate() {
                let ids = ids[page.clone()].iter();
                let encoded = match slot {
                    0 => self.encoder.integers(ids.map(|id| (id >> 32) as i64)),
                    1 => self.encoder.integers(ids.map(|&id| i64::from(id as u32))),
                    _ => self.encoder.column(&columns[slot - ROW_ID_CHUNKS], page.clone()),
                };
                let extent = extent_from(&self.encoder, self.offset, encoded.start);
                chunks[first + number * slots + slot] = ChunkEntry { extent, bounds: encoded.bounds };
                if self.yields {
                    yield_if_needed().await;
                }
            }
        }
    }

    fn encode_directory(&mut self) -> Extent {
        let start = self.encoder.align();
        rkyv::api::high::to_bytes_in::<_, rancor::Panic>(&self.directory, &mut self.encoder.out)
            .expect("it cannot fail");
        extent_from(&self.encoder, self.offset, start)
    }

    async fn write_stripe(&mut self) -> Result<(), FileError> {
        if self.output.is_none() {
            self.output = Some(Output::create(&self.volume).await?);
        }
        let output = self.output.as_mut().expect("it was just made");
        output.wait_until(WRITES_IN_FLIGHT - 1).await?;
        let bytes = Arc::new(IoBuffer::concat(&[&self.encoder.out]));
        let write = output.file.write(self.offset, bytes.clone(), false).boxed_local();
        let stripe =
            Stripe { offset: self.offset, chunks: self.first_chunk..self.directory.chunks.len(), bytes };
        (self.offset, self.first_chunk) = (self.offset + stripe.bytes.len() as u64, stripe.chunks.end);
        output.writes.push_back((stripe, write));
        self.encoder.out.clear();
        Ok(())
    }

    fn into_inline(self, directory: Extent) -> LiveRun {
        let home = Home::Inline(Block::new(IoBuffer::concat(&[&self.encoder.out])));
        LiveRun::new(Run::new(&self.volume, self.volume.new_run_id(), self.directory, directory, home))
    }

    /// A run in a file is durable, directory entry and all, before a log record can name it.
    pub(crate) async fn finish(mut self) -> Result<LiveRun, FileError> {
        let extent = self.encode_directory();
        if self.output.is_none() && self.encoder.out.len() <= self.volume.tuning.inline_bytes {
            return Ok(self.into_inline(extent));
        }
        self.write_stripe().await?;
        let mut output = self.output.expect("a stripe was written");
        output.wait_until(0).await?;
        output.file.sync().await;
        output.directory_synced.await;
        drop(output.room);
        let run =
            Run::new(&self.volume, output.run_file.id, self.directory, extent, Home::File(output.run_file));
        for stripe in output.kept {
            run.adopt(&stripe.bytes, stripe.offset, stripe.chunks);
            self.volume.cache.keep(stripe.bytes, Rc::downgrade(&run), Use::Bulk);
        }
        Ok(LiveRun::new(run))
    }
}

/// For what the encoder holds from `start` on.
fn extent_from(encoder: &Encoder, stripe_offset: u64, start: usize) -> Extent {
    let bytes = &encoder.out[start..];
    Extent {
        offset: stripe_offset + start as u64,
        length: bytes.len() as u32,
        checksum: crc32fast::hash(bytes),
    }
}

impl Output {
    async fn create(volume: &Rc<Volume>) -> Result<Self, FileError> {
        let (run_file, file) = RunFile::create(volume).await?;
        let directory = volume.directory.clone();
        let (sync, directory_synced) = async move { directory.sync().await }.remote_handle();
        spawn(Priority::Latency, sync);
        Ok(Self {
            run_file,
            file,
            directory_synced,
            writes: VecDeque::new(),
            kept: Vec::new(),
            room: volume.memory.nothing(),
        })
    }

    async fn wait_until(&mut self, in_flight: usize) -> Result<(), FileError> {
        while self.writes.len() > in_flight {
            let (Stripe { bytes, offset, chunks }, write) = self.writes.pop_front().expect("there are some");
            write.await?;
            if let Some(bytes) =
                Arc::into_inner(bytes).filter(|bytes| self.room.grow_if_spare(bytes.len() as u64))
            {
                self.kept.push(Stripe { bytes: Block::new(bytes), offset, chunks });
            }
        }
        Ok(())
    }
}
