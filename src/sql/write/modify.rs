//! INSERT ... SELECT, UPDATE, DELETE and MERGE on the bulk path. Each is a query whose output, on the AMP
//! where it arises, is turned into inserts, updates and deletes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ampdb_engine::{Conflict, Interrupt, Snapshot, Transaction, Wait};
use ampdb_rows::{Code, DataType, Error, Result, Rounding, Row, Value, convert};
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use futures::stream::LocalBoxStream;
use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;

use super::{OnConflict, Sink, SinkWriter, Target, Trips};
use crate::formula::{self, Context, Formula, Values};
use crate::query::QueryPlan;

pub(crate) struct Modify {
    pub query: QueryPlan,
    pub layout: Arc<Layout>,
}

/// What the query's output means. With a clause that updates or deletes, its first column is the Row ID.
pub(crate) struct Layout {
    pub target: Arc<Target>,
    /// How many columns of the stored row follow the Row ID: all or none.
    pub old_columns: usize,
    /// The output column that holds the number of each row's clause, if there is a choice.
    pub selector: Option<usize>,
    pub clauses: Vec<Clause>,
    pub on_conflict: Option<OnConflict>,
    pub skip_duplicate_rows: bool,
    pub returning: Vec<Formula>,
}

pub(crate) struct Clause {
    pub effect: Effect,
    /// Each assigned column, and the output column with its value unless that is the default.
    pub values: Vec<(usize, Option<usize>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effect {
    Insert,
    /// Rows that keep their identity numbers, for a table that is rebuilt or copied.
    Copy,
    /// Rows that are only checked against a new definition.
    Verify,
    Update,
    Delete,
}

impl Layout {
    pub fn new(target: Arc<Target>, clauses: Vec<Clause>) -> Layout {
        let (selector, on_conflict, returning) = Default::default();
        Layout {
            target,
            old_columns: 0,
            selector,
            clauses,
            on_conflict,
            skip_duplicate_rows: false,
            returning,
        }
    }

    /// Whether an update gives its rows a new hash.
    pub fn moves_rows(&self, clause: &Clause) -> bool {
        clause.values.iter().any(|(column, _)| self.target.table.primary_index.contains(column))
    }

    pub fn stepwise(&self) -> Option<&OnConflict> {
        self.on_conflict.as_ref().filter(|on_conflict| on_conflict.stepwise)
    }
}

/// One execution, shared by the AMPs.
struct Run {
    layout: Arc<Layout>,
    sink: Sink,
    now: i64,
    moved: AtomicU64,
    deleted: AtomicU64,
    /// Rows for RETURNING, or for a stepwise ON CONFLICT.
    kept: Mutex<Vec<Row>>,
}

impl Modify {
    /// Gives the number of rows affected, and RETURNING's rows. The caller holds the locks.
    pub async fn run(
        &self,
        txn: &mut Transaction,
        snapshot: Snapshot,
        params: &Row,
        interrupt: &Interrupt,
        wait: Wait,
    ) -> Result<(u64, Vec<Row>)> {
        let (layout, now) = (&self.layout, formula::now());
        let conflict = match &layout.on_conflict {
            Some(on_conflict) if !on_conflict.stepwise => on_conflict.for_engine(params, now),
            _ if layout.skip_duplicate_rows => Conflict::SkipDuplicateRows,
            _ => Conflict::Error,
        };
        let sink = Sink::new(txn, &layout.target, conflict);
        let (moved, deleted, kept) = Default::default();
        let run = Arc::new(Run { layout: layout.clone(), sink: sink.clone(), now, moved, deleted, kept });
        let shared = run.clone();
        let drain = Arc::new(move |batches| shared.clone().drain(batches).boxed_local());
        self.query.run_into(snapshot, params, interrupt.clone(), drain).await?;
        sink.stage(txn).await?;
        let counts = sink.admit(txn, wait).await?;
        let moved = run.moved.load(Relaxed);
        if counts.deleted < run.deleted.load(Relaxed) {
            return Err(Error::new(Code::SeveralSources, "several source rows change one row of the target"));
        }
        let mut count = counts.inserted + counts.replaced + counts.updated + counts.deleted - moved;
        let (mut rows, context) = (std::mem::take(&mut *run.kept.lock()), Context::new(params, now));
        if let Some(on_conflict) = layout.stepwise() {
            let mut trips = Trips::new(txn, interrupt.clone(), wait, false);
            rows = on_conflict.insert(&mut trips, &layout.target, &rows, &context).await?;
            count = rows.len() as u64;
        }
        let returned =
            |row: &Row| formula::project(&layout.returning, &row.values().collect::<Values>(), &context);
        let returned = rows.iter().filter(|_| !layout.returning.is_empty()).map(returned);
        Ok((count, returned.collect::<Result<_>>()?))
    }
}

impl Run {
    async fn drain(self: Arc<Self>, mut batches: LocalBoxStream<'static, Result<RecordBatch>>) -> Result<()> {
        let mut writer = self.sink.writer();
        while let Some(batch) = batches.try_next().await? {
            for (number, clause) in self.layout.clauses.iter().enumerate() {
                let rows = match self.layout.selector {
                    Some(selector) => rows_of_clause(&batch, selector, number)?,
                    None => batch.clone(),
                };
                if rows.num_rows() > 0 {
                    self.apply(clause, rows, &mut writer).await?;
                }
            }
        }
        writer.finish().await
    }

    async fn apply(&self, clause: &Clause, output: RecordBatch, writer: &mut SinkWriter) -> Result<()> {
        let (target, rows) = (&self.layout.target, output.num_rows());
        let changes = matches!(clause.effect, Effect::Update | Effect::Delete);
        let old = if changes { &output.columns()[1..=self.layout.old_columns] } else { &[] };
        let row_ids = if changes { row_ids(output.column(0)) } else { Vec::new() };
        if clause.effect == Effect::Delete {
            self.keep(old, rows)?;
            self.deleted.fetch_add(rows as u64, Relaxed);
            return writer.delete(&row_ids, old).await;
        }
        let mut given: Vec<_> =
            (0..target.table.columns.len()).map(|column| old.get(column).cloned()).collect();
        for &(column, source) in &clause.values {
            given[column] = source.map(|source| output.column(source).clone());
        }
        let new = target
            .complete(given, rows, Rounding::Nearest, clause.effect == Effect::Insert, self.now)
            .await?;
        self.keep(new.columns(), rows)?;
        match clause.effect {
            Effect::Update if self.layout.moves_rows(clause) => {
                self.moved.fetch_add(rows as u64, Relaxed);
                self.deleted.fetch_add(rows as u64, Relaxed);
                writer.delete(&row_ids, old).await?;
                writer.insert(new).await
            }
            Effect::Update => {
                let rekeyed = target.is_indexed(clause.values.iter().map(|&(column, _)| column));
                writer.update(&row_ids, rekeyed.then_some(old), new).await
            }
            Effect::Insert | Effect::Copy if self.layout.stepwise().is_none() => writer.insert(new).await,
            _ => Ok(()),
        }
    }

    fn keep(&self, arrays: &[ArrayRef], rows: usize) -> Result<()> {
        if !self.layout.returning.is_empty() || self.layout.stepwise().is_some() {
            let rows: Vec<Row> =
                (0..rows).map(|row| arrays.iter().map(|array| Value::at(array, row)).collect()).collect();
            // Each is there twice for a while: as it is, and as it is stored or returned.
            self.sink
                .hold(rows.iter().map(|row| 2 * (size_of::<Row>() + row.as_bytes().len().max(64))).sum())?;
            self.kept.lock().extend(rows);
        }
        Ok(())
    }
}

fn rows_of_clause(batch: &RecordBatch, selector: usize, clause: usize) -> Result<RecordBatch> {
    let numbers = convert::array(batch.column(selector), DataType::BigInt, Rounding::Refuse)?;
    let chosen =
        BooleanArray::from_unary(numbers.as_primitive::<Int64Type>(), |number| number == clause as i64);
    Ok(filter_record_batch(batch, &chosen).expect("the lengths agree"))
}

fn row_ids(array: &ArrayRef) -> Vec<u64> {
    let row_id = |bytes: &[u8]| u64::from_be_bytes(*bytes.last_chunk().expect("a Row ID has 8 bytes"));
    (0..array.len()).map(|row| row_id(array.as_binary::<i32>().value(row))).collect()
}
