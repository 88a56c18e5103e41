//! Sorts an AMP's rows, through spool if they do not fit in memory, and merges sorted streams.

use std::{cmp::Ordering, collections::VecDeque, rc::Rc};

use ampdb_bynet::{Sorted, yield_if_needed};
use arrow::{
    array::{ArrayRef, RecordBatch},
    compute::{SortOptions, interleave_record_batch},
    datatypes::SchemaRef,
    row::{RowConverter, Rows, SortField},
};
use datafusion::{common::float_semantics::normalize_floats, physical_expr::PhysicalSortExpr};
use futures::StreamExt;

use super::{
    Batches,
    batches::{coalesce, rows_per_batch, take_rows},
    bytes_of, generate,
    hold::{fill, unite},
    memory::reservation,
    order,
    spool::{Spool, SpoolWriter},
};
use crate::query::{compile::evaluate, error::Result};

/// Each run that is being merged holds a batch in memory.
const RUNS_AT_ONCE: usize = 16;
/// And each that waits holds a file open.
const MOST_RUNS: usize = 64;
const MERGED_ROWS: usize = 2048;

/// The keys of a sort.
pub struct Order {
    keys: Vec<PhysicalSortExpr>,
    converter: RowConverter,
    schema: SchemaRef,
}

impl Order {
    pub fn new(keys: Vec<PhysicalSortExpr>, schema: &SchemaRef) -> Result<Rc<Self>> {
        let types = keys.iter().map(|key| key.expr.data_type(schema)).collect::<Result<Vec<_>, _>>()?;
        let sorted =
            types.iter().zip(&keys).map(|(of, key)| SortField::new_with_options(of.clone(), key.options));
        let converter = RowConverter::new(sorted.collect())?;
        Ok(Rc::new(Self { keys, converter, schema: schema.clone() }))
    }

    fn arrays(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.keys.iter().map(|key| Ok(normalize_floats(&evaluate(&key.expr, batch)?))).collect()
    }

    /// The keys as bytes that compare as they do.
    pub fn keys_of(&self, batch: &RecordBatch) -> Result<Rows> {
        Ok(self.converter.convert_columns(&self.arrays(batch)?)?)
    }

    fn in_memory(self: Rc<Self>, batches: Vec<RecordBatch>) -> Batches {
        generate(|out| async move {
            let rows = unite(&self.schema, batches).await?;
            let options = self.keys.iter().map(|key| key.options);
            let keys: Vec<(_, SortOptions)> = self.arrays(&rows)?.into_iter().zip(options).collect();
            let entries = order::sorted(&keys, rows.num_rows()).await;
            for entries in entries.chunks(rows_per_batch(rows.num_rows(), bytes_of(&rows))) {
                out.emit(take_rows(&rows, entries.iter().map(|entry| entry.row).collect())?).await;
                yield_if_needed().await;
            }
            Ok(())
        })
    }

    pub fn sort(self: Rc<Self>, batches: Batches) -> Batches {
        generate(|out| async move {
            let (mut batches, memory, mut runs) = (coalesce(batches), reservation(true), VecDeque::new());
            loop {
                let (held, more) = fill(&mut batches, &memory, order::ROW_BYTES).await?;
                let run = self.clone().in_memory(held);
                if !more && runs.is_empty() {
                    return out.emit_all(run).await;
                }
                runs.push_back(SpoolWriter::on_disk().write_all(run).await?);
                memory.free();
                while runs.len() > if more { MOST_RUNS } else { RUNS_AT_ONCE } {
                    let oldest = self.merge(runs.drain(..RUNS_AT_ONCE).map(|run| run.read()).collect());
                    runs.push_back(SpoolWriter::on_disk().write_all(oldest).await?);
                }
                if !more {
                    return out.emit_all(self.merge(runs.iter().map(Spool::read).collect())).await;
                }
            }
        })
    }

    pub fn merge(self: &Rc<Self>, inputs: Vec<Batches>) -> Batches {
        let keyed = inputs.into_iter().map(|input| {
            let order = self.clone();
            input.map(move |batch| batch.and_then(|batch| Ok(Keyed(order.keys_of(&batch)?, batch))))
        });
        let merged = ampdb_bynet::merge(keyed.collect(), MERGED_ROWS).map(|merged| {
            let merged = merged?;
            let batches: Vec<_> = merged.batches.iter().map(|keyed| &keyed.1).collect();
            Ok(interleave_record_batch(&batches, &merged.rows)?)
        });
        merged.boxed_local()
    }
}

struct Keyed(Rows, RecordBatch);

impl Sorted for Keyed {
    fn rows(&self) -> usize {
        self.1.num_rows()
    }

    fn compare(&self, row: usize, other: &Self, other_row: usize) -> Ordering {
        self.0.row(row).cmp(&other.0.row(other_row))
    }
}
