//! Aggregation in bounded memory.
//!
//! The first phase hands its groups on whenever its table is full. The last splits its input by hash
//! instead, and does a part at a time.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::{execution::memory_pool::MemoryReservation, logical_expr::Expr};
use futures::{StreamExt, TryStreamExt};

use super::{
    Batches, Pass,
    batches::{coalesce, relabel},
    generate,
    groups::{Aggregation, Groups},
    hash_table::hashes,
    memory::{has_room, reservation, task_context},
    sources::from_scan,
    spool::{DEEPEST_SPLIT, split_by_hash},
};
use crate::{
    query::{
        compile::evaluate_all,
        error::{Result, out_of_spool},
        logical::contains,
        steps::{Action, Phase, Scan, Step},
    },
    scan,
};

/// A larger table would hold up the AMP's other work while it grows.
const MOST_GROUPS: usize = 1 << 20;
/// Keeps text keys within Arrow's offsets.
const MOST_BYTES: usize = 1 << 30;
/// How many groups it takes to judge whether a first phase pays.
const TRIAL_GROUPS: usize = 1 << 13;

fn is_full(groups: &Groups, memory: &MemoryReservation) -> bool {
    !has_room(memory, groups.bytes()) || groups.count() > MOST_GROUPS || memory.size() > MOST_BYTES
}

/// The states of groups, each of which may come more than once. `expected` is the estimate of the input's rows.
fn first_phase(aggregation: Arc<Aggregation>, batches: Batches, expected: f64) -> Batches {
    generate(|out| async move {
        let (mut batches, memory) = (coalesce(batches), reservation(true));
        let (mut groups, mut rows, mut pays) = (Groups::new(&aggregation, expected)?, 0, None);
        while pays != Some(false)
            && let Some(batch) = batches.try_next().await?
        {
            groups.add(&batch)?;
            rows += batch.num_rows();
            if pays.is_none() && groups.count() >= TRIAL_GROUPS {
                // Among n rows of g equally likely groups, about n² / 2g repeat an earlier row's group.
                let (seen, repeats) = (rows as f64, (rows - groups.count()) as f64);
                pays = Some(seen * seen / (2.0 * repeats) < expected.max(4.0 * seen) / 2.0);
            }
            if is_full(&groups, &memory) {
                let empty = Groups::new(&aggregation, groups.count() as f64)?;
                out.emit_all(std::mem::replace(&mut groups, empty).finish(None)?).await?;
                rows = 0;
            }
        }
        if rows > 0 {
            out.emit_all(groups.finish(None)?).await?;
        }
        memory.free();
        out.emit_all(batches.map(move |batch| aggregation.states_of(&batch?)).boxed_local()).await
    })
}

/// Each group once, with its results. `depth` is how often the input has been split.
fn last_phase(
    aggregation: Arc<Aggregation>,
    batches: Batches,
    expected: f64,
    results: SchemaRef,
    depth: u32,
) -> Batches {
    generate(|out| async move {
        let (mut batches, mut groups) = (coalesce(batches), Groups::new(&aggregation, expected)?);
        let (memory, unbounded) = (reservation(true), reservation(false));
        loop {
            let Some(batch) = batches.try_next().await? else {
                return out.emit_all(groups.finish(Some(&results))?).await;
            };
            groups.add(&batch)?;
            if is_full(&groups, &memory) {
                if groups.count() > 1 && depth < DEEPEST_SPLIT {
                    break;
                }
                unbounded
                    .try_resize(groups.bytes().saturating_sub(memory.size()))
                    .map_err(|_| out_of_spool())?;
            }
        }
        let merging = aggregation.merging()?;
        let rest = if aggregation.merges { batches } else { first_phase(aggregation, batches, expected) };
        let states = groups.finish(None)?.chain(rest).boxed_local();
        let parts =
            split_by_hash(states, depth, |batch| hashes(&evaluate_all(&merging.keys, batch)?)).await?;
        drop((memory, unbounded));
        for part in parts {
            out.emit_all(last_phase(
                merging.clone(),
                part.read(),
                part.rows as f64,
                results.clone(),
                depth + 1,
            ))
            .await?;
        }
        Ok(())
    })
}

impl Pass {
    pub(super) fn aggregate(
        self: &Arc<Self>,
        step: &Step,
        keys: &[Expr],
        calls: &[Expr],
        phase: &Phase,
    ) -> Result<Batches> {
        let input = &step.inputs[0];
        let over = |schema| Aggregation::new(keys, calls, schema, &self.run.bindings);
        let has_placeholder = |expr| contains(expr, |part| matches!(part, Expr::Placeholder(_)));
        let kept = |compile: &dyn Fn() -> Result<Arc<Aggregation>>| match step.aggregation.get() {
            Some(kept) => Ok(kept.clone()),
            None if keys.iter().chain(calls).any(has_placeholder) => compile(),
            None => compile().map(|compiled| step.aggregation.get_or_init(|| compiled).clone()),
        };
        if let (Phase::Partial, Action::Scan(scan)) = (phase, &input.action) {
            return self.aggregate_scan(scan, input, keys, calls, kept(&|| over(&scan.schema))?);
        }
        let batches = self.open(input)?;
        if !self.holds(step) {
            // The input is empty here, and yet an aggregation without keys would make a row of it.
            return Ok(batches);
        }
        let (results, expected) = (step.schema.inner().clone(), self.share_of(input));
        Ok(match phase {
            Phase::Partial => first_phase(kept(&|| over(&input.schema))?, batches, expected),
            Phase::Whole => last_phase(kept(&|| over(&input.schema))?, batches, expected, results, 0),
            Phase::Final(schema) => {
                last_phase(kept(&|| over(schema)?.merging())?, batches, expected, results, 0)
            }
        })
    }

    /// The estimate of a step's rows on one AMP.
    fn share_of(&self, step: &Step) -> f64 {
        step.rows / self.run.amps.len() as f64
    }

    /// The scan does the first phase itself, on the encoded pages, if it knows the functions and the types.
    fn aggregate_scan(
        self: &Arc<Self>,
        scan: &Scan,
        input: &Step,
        keys: &[Expr],
        calls: &[Expr],
        aggregation: Arc<Aggregation>,
    ) -> Result<Batches> {
        let (request, expected) = (self.request(scan)?, self.share_of(input));
        let (keys, calls, pass) = (keys.to_vec(), calls.to_vec(), self.clone());
        let (schema, outputs) = (input.schema.clone(), scan.positions_of(&input.schema)?);
        Ok(generate(|out| async move {
            let (request, pool) = (request.await?, task_context().memory_pool().clone());
            let fused = aggregation
                .for_scan()
                .and_then(|calls| scan::aggregate(&request, &aggregation.keys, &calls, pool));
            let batches = match fused {
                Some(batches) => relabel(from_scan(batches), &aggregation.states),
                None => {
                    let rows = from_scan(scan::rows(request, outputs, None));
                    first_phase(Aggregation::new(&keys, &calls, &schema, &pass.run.bindings)?, rows, expected)
                }
            };
            out.emit_all(batches).await
        }))
    }
}
