//! Row counts, distinct values and selectivities, with no manual step.
//!
//! Rows are stored in the order of their hash, so a small range of hashes is a random sample that costs
//! about one page of each run to read. Conditions are simply tried on it.

use std::{
    collections::{HashMap, VecDeque},
    ops::RangeInclusive,
    sync::{Arc, OnceLock},
};

use ampdb_bynet::{Priority, ask, call};
use ampdb_rows::{Table, TableId};
use arrow::{
    array::{Array, ArrayRef, RecordBatch, new_null_array},
    compute::concat_batches,
    datatypes::{Field, Schema},
};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use futures::{
    TryStreamExt,
    future::{join_all, try_join_all},
};
use parking_lot::Mutex;

use super::{Domain, Scan, planner::GUESSED_SELECTIVITY};
use crate::{
    query::{
        compile::{Bindings, batch_of, passing},
        error::{Failure, Result},
        run::{Run, bytes_of},
    },
    scan,
};

const SAMPLE_ROWS: usize = 8192;
const SAMPLE_BYTES: usize = 2 << 20;
const KEPT_SAMPLES: usize = 32;

/// The most recently taken are last.
static SAMPLES: Mutex<VecDeque<Arc<Sample>>> = Mutex::new(VecDeque::new());

/// Has the next query that needs them take the table's statistics anew.
pub fn forget_statistics(table: &Table) {
    SAMPLES.lock().retain(|sample| sample.table.0 != table.id);
}

/// Whether what was learnt of a table at one size still holds at another.
pub(super) fn alike(then: u64, now: u64) -> bool {
    then.abs_diff(now) <= then.min(now) / 2
}

pub async fn sizes(run: &Run, tables: &[Arc<Table>]) -> Vec<u64> {
    let on_each = run.amps.iter().map(|&amp| {
        let (snapshot, tables) = (run.snapshot.clone(), tables.to_vec());
        ask(amp, move || tables.iter().map(|table| snapshot.rows(table)).collect::<Vec<_>>())
    });
    let counts = join_all(on_each).await;
    (0..tables.len()).map(|table| counts.iter().map(|counts| counts[table]).sum()).collect()
}

pub struct Statistics {
    pub(super) sizes: Vec<u64>,
    samples: Vec<Arc<Sample>>,
}

impl Statistics {
    /// Takes statistics for as many of `tables` as `sizes` covers.
    pub async fn gather(run: &Run, tables: &[Arc<Table>], sizes: Vec<u64>) -> Result<Self> {
        let mut samples = Vec::new();
        for (table, &size) in tables.iter().zip(&sizes) {
            let fits =
                |sample: &&Arc<Sample>| sample.table == (table.id, table.version) && alike(sample.size, size);
            let kept = SAMPLES.lock().iter().find(fits).cloned();
            let sample = match kept {
                Some(sample) => sample,
                None => Arc::new(Sample::take(run, table, size).await?),
            };
            if run.amps.len() == ampdb_bynet::amps() {
                let mut all = SAMPLES.lock();
                all.retain(|old| old.table.0 != table.id);
                if all.len() == KEPT_SAMPLES {
                    all.pop_front();
                }
                all.push_back(sample.clone());
            }
            samples.push(sample);
        }
        Ok(Self { sizes, samples })
    }

    pub(super) fn of(&self, table: &Table) -> Option<Sampled<'_>> {
        let position = self.samples.iter().position(|sample| sample.table.0 == table.id)?;
        Some(Sampled { sample: &self.samples[position], size: (self.sizes[position] as f64).max(1.0) })
    }
}

struct Sample {
    table: (TableId, u32),
    size: u64,
    rows: RecordBatch,
    /// The column whose hash chose the rows, and the share of all hashes that they come from.
    chosen_by: Option<(usize, f64)>,
    distinct: Vec<OnceLock<f64>>,
}

impl Sample {
    async fn take(run: &Run, table: &Arc<Table>, size: u64) -> Result<Self> {
        let share = SAMPLE_ROWS as f64 / size as f64;
        let (mut rows, mut chosen_by) = (None, None);
        if share < 1.0 && !table.primary_index.is_empty() {
            let hashed = read(run, table, 1..=(share * f64::from(u32::MAX)) as u32, 1).await?;
            // With few distinct keys, a range of hashes holds far more or far fewer rows than its share.
            if (SAMPLE_ROWS / 2..SAMPLE_ROWS * 2).contains(&hashed.num_rows()) {
                chosen_by = if let [only] = table.primary_index[..] { Some((only, share)) } else { None };
                rows = Some(hashed);
            }
        }
        let rows = match rows {
            Some(rows) => rows,
            None => read(run, table, 0..=u32::MAX, run.amps.len()).await?,
        };
        Ok(Self {
            table: (table.id, table.version),
            size,
            distinct: vec![OnceLock::new(); rows.num_columns()],
            rows,
            chosen_by,
        })
    }

    /// Chao's estimate: values seen once, against those seen twice, tell how many were not seen.
    fn count_distinct(&self, position: usize) -> f64 {
        let column = self.rows.column(position);
        let (mut hashes, mut counts) = (vec![0; column.len()], HashMap::<u64, u32>::new());
        create_hashes([column], &RandomState::default(), &mut hashes)
            .expect("every column's type can be hashed");
        (0..column.len())
            .filter(|&row| column.is_valid(row))
            .for_each(|row| *counts.entry(hashes[row]).or_default() += 1);
        let seen = |times| counts.values().filter(|&&count| count == times).count() as f64;
        match self.chosen_by {
            _ if column.len() as u64 >= self.size => counts.len() as f64,
            Some((key, share)) if key == position => counts.len() as f64 / share,
            _ if seen(2) == 0.0 && seen(1) > counts.len() as f64 / 2.0 => self.size as f64,
            _ => counts.len() as f64 + seen(1) * (seen(1) - 1.0) / (2.0 * (seen(2) + 1.0)),
        }
    }
}

/// The first rows in a range of hashes, of which `parts` AMPs are expected to have some.
async fn read(
    run: &Run,
    table: &Arc<Table>,
    hashes: RangeInclusive<u32>,
    parts: usize,
) -> Result<RecordBatch> {
    let fields =
        table.columns.iter().map(|column| Field::new(column.name.as_str(), column.data_type.arrow(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let on_each = run.amps.iter().map(|&amp| {
        let columns: Vec<_> = (0..table.columns.len()).collect();
        let (snapshot, interrupt, hashes) = (run.snapshot.clone(), run.interrupt.clone(), hashes.clone());
        let request = scan::Request {
            snapshot,
            table: table.clone(),
            interrupt,
            columns: columns.clone(),
            schema: schema.clone(),
            filters: Vec::new(),
            hashes,
            listed: None,
        };
        call(amp, Priority::Query, move || async move {
            let (mut batches, mut kept) = (scan::rows(request, columns, None), Vec::new());
            let (mut rows_left, mut bytes_left) = ((2 * SAMPLE_ROWS).div_ceil(parts), SAMPLE_BYTES / parts);
            while rows_left > 0
                && let Some(batch) = batches.try_next().await?
            {
                let row_bytes = bytes_of(&batch) / batch.num_rows().max(1) + 1;
                rows_left = rows_left.min(bytes_left / row_bytes);
                let rows = batch.num_rows().min(rows_left);
                (rows_left, bytes_left) = (rows_left - rows, bytes_left - rows * row_bytes);
                kept.push(batch.slice(0, rows));
            }
            Ok::<_, Failure>(kept)
        })
    });
    // With a second batch, even an empty one, the rows are copied and stop holding on to whole pages.
    let batches =
        [try_join_all(on_each).await?.concat(), vec![RecordBatch::new_empty(schema.clone())]].concat();
    Ok(concat_batches(&schema, &batches)?)
}

/// A sample, and its table's size now.
pub(super) struct Sampled<'s> {
    sample: &'s Sample,
    size: f64,
}

impl Sampled<'_> {
    pub fn domain(&self, position: usize) -> Domain {
        let known = self
            .sample
            .distinct
            .get(position)
            .map(|count| *count.get_or_init(|| self.sample.count_distinct(position)));
        Domain { distinct: known.unwrap_or(self.size).clamp(1.0, self.size), table_rows: self.size }
    }

    pub fn rows_passing(&self, scan: &Scan, bindings: &Bindings) -> f64 {
        let sampled = self.sample.rows.num_rows();
        let columns = scan.columns.iter().zip(scan.schema.fields()).map(|(&position, field)| -> ArrayRef {
            self.sample
                .rows
                .columns()
                .get(position)
                .cloned()
                .unwrap_or_else(|| new_null_array(field.data_type(), sampled))
        });
        let Ok(mut rows) = batch_of(scan.schema.inner(), columns.collect(), sampled) else {
            return self.size;
        };
        let mut untried = 1.0;
        for test in &scan.filters {
            // It may need a subquery's value, or fail on a row that the query will never reach.
            match bindings.compile(test, &scan.schema).and_then(|test| passing(&[test], rows.clone())) {
                Ok(passed) => rows = passed,
                Err(_) => untried *= GUESSED_SELECTIVITY,
            }
        }
        let estimate = self.size * untried * ((rows.num_rows() as f64).max(0.5) / (sampled as f64).max(0.5));
        let for_each_key = match scan.table.primary_index[..] {
            _ if scan.key.is_none() => self.size,
            _ if scan.table.unique => 1.0,
            [only] if rows.num_rows() == 0 => self.size / self.domain(only).distinct,
            _ => self.size,
        };
        estimate.min(for_each_key).max(1.0)
    }
}
