//! Reads a fixed set of runs page by page, with read-ahead. It never merges them.

use std::{
    ops::{Range, RangeInclusive},
    rc::Rc,
};

use ampdb_rows::{Column, ColumnBuilder, RowHash, RowId, Table};
use futures::{FutureExt, StreamExt, TryFutureExt, future::LocalBoxFuture, stream::FuturesOrdered};

use crate::{
    Chunk, FileError, LiveRun, PAGE_ROWS, Page, Place,
    cache::Use,
    run::{ROW_ID_CHUNKS, Run},
};

const READ_AHEAD_BYTES: usize = 8 << 20;
const READ_AHEAD_STRIPES: usize = 32;

/// One table's rows on one AMP at one moment. Later changes do not show in it.
#[derive(Clone, Default)]
pub struct View {
    pub runs: Vec<LiveRun>,
}

pub type PageFilter = Box<dyn Fn(&PageBounds<'_>) -> bool>;

pub struct ScanSpec {
    /// Positions in the table.
    pub columns: Vec<usize>,
    pub row_ids: bool,
    /// Rows outside it count as dead.
    pub hashes: RangeInclusive<u32>,
    /// Pages that it refuses are never read.
    pub keep: Option<PageFilter>,
}

impl Default for ScanSpec {
    fn default() -> Self {
        Self { columns: Vec::new(), row_ids: false, hashes: 0..=u32::MAX, keep: None }
    }
}

/// What is known of a page without reading it.
pub struct PageBounds<'a> {
    run: &'a Run,
    page: usize,
    slots: &'a [Option<usize>],
}

impl PageBounds<'_> {
    /// The least and greatest value that is not NULL, by the column's place among those asked for.
    /// Floats give their ordinals.
    pub fn column(&self, index: usize) -> Option<(i64, i64)> {
        self.run.directory.chunks[self.run.chunk_index(self.page, self.slots[index]?)].bounds
    }

    pub fn row_ids(&self) -> RangeInclusive<RowId> {
        let page = self.run.directory.pages[self.page];
        RowId(page.first)..=RowId(page.last)
    }

    /// Whether it may hold one of some sorted Row IDs or fingerprints, going by their hashes.
    pub fn may_hold(&self, sorted: &[u64]) -> bool {
        !self.run.directory.pages[self.page].among(sorted).is_empty()
    }
}

impl crate::run::PageEntry {
    /// Those of some sorted Row IDs or fingerprints whose hashes are within the page's.
    pub(crate) fn among(&self, sorted: &[u64]) -> Range<usize> {
        sorted.partition_point(|key| key >> 32 < self.first >> 32)
            ..sorted.partition_point(|key| key >> 32 <= self.last >> 32)
    }
}

/// Where a run keeps each of the scan's columns, if it has it.
type Slots = Rc<[Option<usize>]>;

/// The wanted pages of one stripe.
struct Stripe {
    run: LiveRun,
    slots: Slots,
    pages: std::vec::IntoIter<usize>,
    chunks: std::vec::IntoIter<Chunk>,
    bytes: usize,
}

/// Safe to drop at any moment.
pub struct Scan {
    columns: Vec<Column>,
    spec: ScanSpec,
    /// Stand in for the columns that a run is too old to have.
    fills: Vec<Option<Chunk>>,
    reason: Option<Use>,
    rows: u64,
    runs: std::vec::IntoIter<LiveRun>,
    /// The run that is being planned, where its columns are, and its pages still to plan.
    planning: Option<(LiveRun, Slots, Range<usize>)>,
    ahead: FuturesOrdered<LocalBoxFuture<'static, Result<Stripe, FileError>>>,
    ahead_bytes: usize,
    /// Starts at one and doubles, so that a scan that stops early has read little.
    depth: usize,
    current: Option<Stripe>,
}

impl View {
    pub fn rows(&self) -> u64 {
        self.runs.iter().map(LiveRun::live_rows).sum()
    }

    pub fn scan(&self, table: &Table, spec: ScanSpec) -> Scan {
        let share =
            (u64::from(spec.hashes.end().saturating_sub(*spec.hashes.start())) + 1) as f64 / 2f64.powi(32);
        Scan {
            columns: spec.columns.iter().map(|&position| table.columns[position].clone()).collect(),
            fills: vec![None; spec.columns.len()],
            reason: Some(Use::Bulk),
            rows: (self.rows() as f64 * (share * ampdb_bynet::amps() as f64).min(1.0)).ceil() as u64,
            runs: self.runs.clone().into_iter(),
            planning: None,
            ahead: FuturesOrdered::new(),
            ahead_bytes: 0,
            depth: 1,
            current: None,
            spec,
        }
    }
}

impl Scan {
    /// About how many rows it gives in all.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// For a scan that reads each page once and has many like it open: no caching and no read-ahead.
    pub(crate) fn frugal(self) -> Self {
        Self { reason: None, ..self }
    }

    pub async fn next(&mut self) -> ampdb_rows::Result<Option<Page>> {
        Ok(self.next_page().await?)
    }

    pub(crate) async fn next_page(&mut self) -> Result<Option<Page>, FileError> {
        loop {
            if let Some(page) = self.take_page() {
                return Ok(Some(page));
            }
            while self.ahead.len() < self.depth && self.ahead_bytes < READ_AHEAD_BYTES && self.plan_stripe() {
            }
            let Some(stripe) = self.ahead.next().await.transpose()? else { return Ok(None) };
            self.ahead_bytes -= stripe.bytes;
            self.depth = if self.reason.is_some() { (self.depth * 2).min(READ_AHEAD_STRIPES) } else { 1 };
            self.current = Some(stripe);
        }
    }

    fn wanted_ids(&self) -> RangeInclusive<RowId> {
        RowId::new(RowHash(*self.spec.hashes.start()), 0)
            ..=RowId::new(RowHash(*self.spec.hashes.end()), u32::MAX)
    }

    /// Whether only part of a page is within the scan's hashes.
    fn straddles(&self, run: &Run, page: usize) -> bool {
        let (page, wanted) = (run.directory.pages[page], self.wanted_ids());
        page.first < wanted.start().0 || page.last > wanted.end().0
    }

    /// False when no run is left.
    fn plan_stripe(&mut self) -> bool {
        let Some((live, slots, mut rest)) =
            self.planning.take().filter(|planning| !planning.2.is_empty()).or_else(|| {
                let live = self.runs.find(|run| run.live_rows() > 0)?;
                let slot = |(column, &position): (&Column, &usize)| live.run.slot_of(column.id, position);
                let (slots, pages) = (
                    self.columns.iter().zip(&self.spec.columns).map(slot).collect(),
                    live.run.pages_of(self.wanted_ids()),
                );
                Some((live, slots, pages))
            })
        else {
            return false;
        };
        let run = &live.run;
        let entries = &run.directory.pages[rest.clone()];
        let most = if self.reason.is_some() { usize::MAX } else { 1 };
        let count = entries.iter().take_while(|entry| entry.stripe == entries[0].stripe).take(most).count();
        let keep = |&page: &usize| {
            self.spec.keep.as_ref().is_none_or(|keep| keep(&PageBounds { run, page, slots: &slots }))
        };
        let pages: Vec<_> = rest.by_ref().take(count).filter(keep).collect();
        let mut indexes = Vec::with_capacity(pages.len() * (ROW_ID_CHUNKS + slots.len()));
        for &page in &pages {
            let id_slots = (0..ROW_ID_CHUNKS).filter(|_| self.spec.row_ids || self.straddles(run, page));
            indexes.extend(
                id_slots.chain(slots.iter().flatten().copied()).map(|slot| run.chunk_index(page, slot)),
            );
        }
        if !pages.is_empty() {
            let bytes = indexes.iter().map(|&index| run.directory.chunks[index].extent.length as usize).sum();
            let (run, slots, pages) = (live.clone(), slots.clone(), pages.into_iter());
            let fetch = run.run.clone().fetch(indexes, self.reason);
            self.ahead.push_back(
                fetch
                    .map_ok(move |chunks| Stripe { run, slots, pages, chunks: chunks.into_iter(), bytes })
                    .boxed_local(),
            );
            self.ahead_bytes += bytes;
        }
        self.planning = Some((live, slots, rest));
        true
    }

    fn take_page(&mut self) -> Option<Page> {
        let mut stripe = self.current.take()?;
        let (number, run) = (stripe.pages.next()?, &stripe.run.run);
        let straddles = self.straddles(run, number);
        let mut next_chunk = || stripe.chunks.next().expect("the stripe's chunks were fetched in this order");
        let row_ids = (self.spec.row_ids || straddles).then(|| [next_chunk(), next_chunk()]);
        let chunk = |(index, slot): (usize, &Option<usize>)| match slot {
            Some(_) => next_chunk(),
            None => self.fills[index].get_or_insert_with(|| fill(&self.columns[index])).clone(),
        };
        let bounds = PageBounds { run, page: number, slots: &stripe.slots };
        let mut page = Page {
            entry: run.directory.pages[number],
            dead: stripe.run.dead.page(number as u32).cloned(),
            row_ids,
            columns: stripe.slots.iter().enumerate().map(chunk).collect(),
            bounds: (0..stripe.slots.len()).map(|index| bounds.column(index)).collect(),
            first: Place { run: run.id, page: number as u32, row: 0 },
        };
        if straddles {
            let (start, end) = (
                page.rows_with(RowHash(*self.spec.hashes.start())).start,
                page.rows_with(RowHash(*self.spec.hashes.end())).end,
            );
            let outside = (0..start).chain(end..page.rows());
            let dead = Rc::make_mut(page.dead.get_or_insert_with(|| Rc::new([0; _])));
            outside.for_each(|row| dead[row / 64] |= 1 << (row % 64));
        }
        stripe.chunks.as_slice().iter().take(page.columns.len()).for_each(Chunk::prefetch);
        self.current = Some(stripe);
        Some(page)
    }
}

fn fill(column: &Column) -> Chunk {
    Chunk::of_array(&ColumnBuilder::repeat(column.fill_value(), column.data_type, PAGE_ROWS))
}
