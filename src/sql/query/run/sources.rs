//! The steps that have no input: scans, spools, series and constants.

use std::sync::Arc;

use ampdb_rows::{Code, ColumnBuilder, RowHash, Value, hash};
use arrow::{
    array::{Array, ArrayRef, Int64Array},
    compute::concat,
};
use datafusion::logical_expr::Expr;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, future::LocalBoxFuture, stream};

use super::{
    Batches, Pass,
    batches::{BATCH_ROWS, relabel},
    generate,
    key_filter::{self, KeyFilter},
    listed_keys, slices,
};
use crate::{
    query::{
        compile::{Bindings, batch_of, compile_bound, sort_options},
        error::{Failure, Result, fail},
        logical::Origin,
        steps::{Place, Scan, Step},
    },
    scan,
};

/// More of a join's keys than this would leave out few pages of any table.
const MOST_LISTED_KEYS: usize = 8192;

pub fn hash_of(key: &[Expr], bindings: &Bindings) -> Result<RowHash> {
    let values = key.iter().map(|value| bindings.constant(value)).collect::<Result<Vec<_>>>()?;
    Ok(hash::of_arrays(&values)[0])
}

/// The first number of a series, its step and its length.
pub fn series_length(bounds: &[Box<Expr>; 3], bindings: &Bindings) -> Result<(i128, i128, i128)> {
    let values = bounds.iter().map(|bound| bindings.constant(bound)).collect::<Result<Vec<_>>>()?;
    match [0, 1, 2].map(|at| Value::at(&values[at], 0)) {
        [_, _, Value::Int(0)] => fail(Code::BadParameter, "the step of GENERATE_SERIES cannot be zero"),
        [Value::Int(first), Value::Int(last), Value::Int(step)] => {
            Ok((first, step, ((last - first + step) / step).max(0)))
        }
        _ => Ok((0, 1, 0)),
    }
}

pub(super) fn from_scan(batches: scan::Batches) -> Batches {
    batches.map_err(Failure).boxed_local()
}

impl Pass {
    /// What to ask of the scan, which is known once the joins that wait for it have sent their keys.
    pub(super) fn request(&self, scan: &Scan) -> Result<LocalBoxFuture<'static, Result<scan::Request>>> {
        let bindings = &self.run.bindings;
        // If the key cannot be computed, the filter fails too, as soon as there is a row.
        let hash = scan.key.as_ref().and_then(|key| hash_of(key, bindings).ok());
        let filters = scan.filters.iter().map(|test| bindings.bind(test)).collect::<Result<Vec<_>>>()?;
        let mut request = scan::Request {
            snapshot: self.run.snapshot.clone(),
            table: scan.table.clone(),
            interrupt: self.stop.clone(),
            columns: scan.columns.clone(),
            schema: scan.schema.inner().clone(),
            filters: filters.iter().map(|test| compile_bound(test, &scan.schema)).collect::<Result<_>>()?,
            listed: listed_keys::hashes(&scan.table, &filters).map(Arc::from),
            hashes: hash.map_or(0..=u32::MAX, |hash| hash.0..=hash.0),
        };
        let expected: Vec<_> =
            scan.key_filters.iter().map(|&(column, link)| (column, link, self.key_receivers(link))).collect();
        let request = async move {
            let mut filters = Vec::new();
            for (column, link, receivers) in expected {
                let Some(keys) = key_filter::receive(receivers, link).await else { continue };
                filters.extend(KeyFilter::if_useful(&keys, link).map(|filter| (column, filter)));
                if keys.len() <= MOST_LISTED_KEYS && request.table.primary_index == [request.columns[column]]
                {
                    let keys: ArrayRef = Arc::new(Int64Array::from(keys));
                    request.listed = Some(listed_keys::sorted_hashes([keys]).into());
                }
            }
            filters.sort_by(|a, b| a.1.share.total_cmp(&b.1.share));
            request.filters.extend(
                filters.into_iter().map(|(column, filter)| filter.into_test(column, &request.schema)),
            );
            Ok(request)
        };
        Ok(request.boxed_local())
    }

    pub(super) fn scan(&self, step: &Step, scan: &Scan) -> Result<Batches> {
        let (outputs, bits) = (scan.positions_of(&step.schema)?, scan.slice_bits);
        let mut top = None;
        if let Some((key, bounds)) = &scan.top
            && let Some(count) = self.top_rows(bounds)?
        {
            top = Some(scan::Top {
                key: self.run.bindings.compile(&key.expr, &scan.schema)?,
                options: sort_options(key),
                count,
            });
        }
        let batches = self.request(scan)?.map_ok(move |request| {
            stream::iter(slices::of_hashes(request.hashes.clone(), bits)).flat_map(move |hashes| {
                from_scan(scan::rows(
                    scan::Request { hashes, ..request.clone() },
                    outputs.clone(),
                    top.clone(),
                ))
            })
        });
        Ok(relabel(stream::once(batches).try_flatten().boxed_local(), step.schema.inner()))
    }

    pub(super) fn read(&self, step: &Step, origin: &Origin, columns: &[usize]) -> Result<Batches> {
        let (schema, columns) = (step.schema.inner().clone(), columns.to_vec());
        match origin {
            Origin::Spool(number) | Origin::AllRounds(number) | Origin::LastRound(number) => {
                let rounds = &self.run.spools.lock()[number];
                let first = if matches!(origin, Origin::LastRound(_)) { rounds.len() - 1 } else { 0 };
                let spools: Vec<_> =
                    rounds[first..].iter().map(|round| round[self.position()].clone()).collect();
                let batches = stream::iter(spools).flat_map(|spool| spool.read());
                Ok(relabel(batches.map(move |batch| Ok(batch?.project(&columns)?)).boxed_local(), &schema))
            }
            Origin::Series(bounds) => {
                let (first, by, length) = series_length(bounds, &self.run.bindings)?;
                let (position, amps) =
                    if step.place == Place::Home { (0, 1) } else { (self.position(), self.run.amps.len()) };
                let batches =
                    ((position * BATCH_ROWS) as i128..length).step_by(amps * BATCH_ROWS).map(move |start| {
                        let rows = (length - start).min(BATCH_ROWS as i128) as i64;
                        let start = (first + start * by) as i64;
                        let numbers = || {
                            Int64Array::from_iter_values(
                                (0..rows).map(|row| start.wrapping_add(row.wrapping_mul(by as i64))),
                            )
                        };
                        batch_of(
                            &schema,
                            columns.iter().map(|_| Arc::new(numbers()) as ArrayRef).collect(),
                            rows as usize,
                        )
                    });
                Ok(stream::iter(batches).boxed_local())
            }
            Origin::Virtual { columns: all, rows, .. } if self.holds(step) => {
                let (all, rows) = (all.clone(), rows.clone());
                Ok(generate(|out| async move {
                    for rows in rows().await?.chunks(BATCH_ROWS) {
                        let arrays = columns.iter().map(|&position| {
                            let mut column = ColumnBuilder::new(all[position].1, rows.len());
                            rows.iter().for_each(|row| column.push(row.get(position)));
                            column.finish()
                        });
                        out.emit(batch_of(&schema, arrays.collect(), rows.len())?).await;
                    }
                    Ok(())
                }))
            }
            _ => Ok(stream::empty().boxed_local()),
        }
    }

    pub(super) fn values(&self, step: &Step, rows: &[Vec<Expr>]) -> Result<Batches> {
        let batches = rows.chunks(BATCH_ROWS).filter(|_| self.holds(step)).map(|rows| {
            let columns = (0..step.schema.fields().len()).map(|position| {
                let cells = rows
                    .iter()
                    .map(|row| self.run.bindings.constant(&row[position]))
                    .collect::<Result<Vec<_>>>()?;
                Ok(concat(&cells.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
            });
            batch_of(step.schema.inner(), columns.collect::<Result<_>>()?, rows.len())
        });
        Ok(stream::iter(batches.collect::<Vec<_>>()).boxed_local())
    }
}
