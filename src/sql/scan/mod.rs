//! Scans one AMP's rows of a table, with filters and aggregates run on the encoded pages.
//! `docs/scans.md` describes the pipeline.

mod aggregate;
mod buckets;
mod columns;
mod cutoff;
mod expression;
mod filter;
mod selection;
mod unpack;
mod vector;

use std::ops::RangeInclusive;
use std::sync::Arc;

use ampdb_engine::{Interrupt, PageBounds, Scan, ScanSpec, Snapshot};
use ampdb_rows::{Error, Result, Table};
use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool};
use futures::stream::{self, LocalBoxStream, StreamExt};

pub use self::aggregate::{Aggregate, Function, Grouper};
use self::aggregate::{Aggregation, Partial};
use self::columns::Columns;
use self::cutoff::Cutoff;
pub use self::cutoff::Top;
use self::expression::{Expression, Program};
use self::filter::Filter;
use self::selection::Selection;

pub type Batches = LocalBoxStream<'static, Result<RecordBatch>>;

#[derive(Clone)]
pub struct Request {
    pub snapshot: Snapshot,
    pub table: Arc<Table>,
    pub interrupt: Interrupt,
    /// Positions in the table, where the one after the last is ROWID. Expressions index this list.
    pub columns: Vec<usize>,
    /// The fields of `columns`.
    pub schema: SchemaRef,
    /// Conditions that a row must all meet. Those that can fail are tried in this order.
    pub filters: Vec<Expression>,
    pub hashes: RangeInclusive<u32>,
    /// If the filters allow only some primary index values: their hashes, sorted, in the high halves.
    pub listed: Option<Arc<[u64]>>,
}

/// Some of the request's columns, for the rows that pass its filters. With `top`, rows that cannot be
/// among the first may be left out. Pages are read only as the batches are taken.
pub fn rows(request: Request, output: Vec<usize>, top: Option<Top>) -> Batches {
    let mut program = Program::new(request.schema.clone());
    let cutoff = top.and_then(|top| Cutoff::new(&mut program, &top));
    let start = request.schema.project(&output).map_err(error_of).and_then(|schema| {
        Ok(Projection { pages: Pages::open(&request, program)?, cutoff, output, schema: Arc::new(schema) })
    });
    batches(start, Projection::next)
}

/// Partial results: the group keys, then a column for each aggregate. A group may come more than once,
/// and without input there is no row. Returns `None` if a key's or an aggregate's type is not covered.
pub fn aggregate(
    request: &Request,
    keys: &[Expression],
    aggregates: &[Aggregate],
    pool: Arc<dyn MemoryPool>,
) -> Option<Batches> {
    let mut program = Program::new(request.schema.clone());
    let rows = request.snapshot.rows(&request.table);
    let reservation = MemoryConsumer::new("scan aggregate").with_can_spill(true).register(&pool);
    let partial = Partial::new(Aggregation::new(&mut program, keys, aggregates)?, rows, reservation);
    Some(batches(Pages::open(request, program).map(|pages| Grouping { pages, partial }), Grouping::next))
}

/// The range that `filters` confine a column to, and outside which a scan skips its pages.
pub fn column_range(
    schema: &SchemaRef,
    filters: &[Expression],
    column: usize,
) -> Option<RangeInclusive<i64>> {
    let mut program = Program::new(schema.clone());
    let ranges = Filter::new(&mut program, filters).ok()?.column_ranges(&program);
    ranges.into_iter().find_map(|(ranged, range)| (ranged == column).then_some(range))
}

fn batches<S: 'static>(
    start: Result<S>,
    next: impl AsyncFn(&mut S) -> Result<Option<RecordBatch>> + Copy + 'static,
) -> Batches {
    let step = move |state: Result<S>| async move {
        let mut state = state?;
        Ok(next(&mut state).await?.map(|batch| (batch, Ok(state))))
    };
    stream::try_unfold(start, step).boxed_local()
}

struct Pages {
    /// `None` once there is nothing more to read.
    scan: Option<Scan>,
    interrupt: Interrupt,
    columns: Columns,
    program: Program,
    filter: Filter,
}

impl Pages {
    fn open(request: &Request, mut program: Program) -> Result<Self> {
        let Request { snapshot, table, columns, .. } = request;
        let (hashes, filters) = buckets::narrow(request)?;
        let filter = Filter::new(&mut program, &filters)?;
        let stored: Vec<_> = columns.iter().copied().filter(|&column| column < table.columns.len()).collect();
        let places: Vec<_> =
            columns.iter().map(|column| stored.iter().position(|other| other == column)).collect();

        let ranges = filter.column_ranges(&program).into_iter();
        let ranges: Vec<_> = ranges.filter_map(|(column, range)| Some((places[column]?, range))).collect();
        let listed = request.listed.clone();
        let keep = move |page: &PageBounds| {
            ranges.iter().all(|(place, range)| {
                page.column(*place).is_none_or(|(min, max)| min <= *range.end() && max >= *range.start())
            }) && listed.as_ref().is_none_or(|listed| page.may_hold(listed))
        };
        let scan = hashes.map(|hashes| {
            let row_ids = places.contains(&None);
            snapshot.scan(table, ScanSpec { columns: stored, row_ids, hashes, keep: Some(Box::new(keep)) })
        });
        let columns = Columns::new(request.schema.clone(), places);
        Ok(Self { scan, interrupt: request.interrupt.clone(), columns, program, filter })
    }

    /// Filters the next page and gives it to `consume`. Returns `None` after the last page.
    async fn next<T>(
        &mut self,
        consume: impl FnOnce(&Program, &mut Selection) -> Result<T>,
    ) -> Result<Option<T>> {
        ampdb_bynet::yield_if_needed().await;
        self.interrupt.check()?;
        let Some(scan) = &mut self.scan else { return Ok(None) };
        let Some(page) = scan.next().await? else {
            self.scan = None;
            return Ok(None);
        };
        let mut selection = Selection::of_page(&self.columns, &page);
        self.filter.apply(&self.program, &mut selection)?;
        consume(&self.program, &mut selection).map(Some)
    }
}

struct Projection {
    pages: Pages,
    cutoff: Option<Cutoff>,
    output: Vec<usize>,
    schema: SchemaRef,
}

impl Projection {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let mut project = |program: &Program, selection: &mut Selection| {
            if let Some(cutoff) = self.cutoff.as_mut().filter(|_| selection.count() > 0) {
                cutoff.apply(program, selection)?;
            }
            if selection.count() == 0 {
                return Ok(None);
            }
            selection.compact();
            let arrays = self.output.iter().map(|&column| selection.array(column)).collect();
            let options = RecordBatchOptions::new().with_row_count(Some(selection.count()));
            RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)
                .map(Some)
                .map_err(error_of)
        };
        while let Some(batch) = self.pages.next(&mut project).await? {
            if batch.is_some() {
                return Ok(batch);
            }
        }
        Ok(None)
    }
}

struct Grouping {
    pages: Pages,
    partial: Partial,
}

impl Grouping {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.partial.next_batch()? {
                ampdb_bynet::yield_if_needed().await;
                return Ok(Some(batch));
            }
            if self.pages.next(|program, selection| self.partial.add(program, selection)).await?.is_none() {
                self.partial.finish();
                return self.partial.next_batch();
            }
        }
    }
}

fn error_of(error: impl Into<DataFusionError>) -> Error {
    crate::query::error_of(error.into())
}
