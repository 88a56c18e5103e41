//! Every kind of join, by hashing. With no keys all rows share one chain, which makes it a product join.
//!
//! If the side to hold does not fit in memory, both sides are split into spools by hash. A part that still
//! does not fit, as with one very common key, is held a piece at a time.

use std::sync::Arc;

use ampdb_bynet::{Sender, yield_if_needed};
use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, new_null_array},
    buffer::BooleanBuffer,
    compute::{filter, kernels::cmp::not_distinct},
    datatypes::{DataType as Arrow, Field, Metadata, Schema, SchemaRef, UInt32Type},
};
use datafusion::{
    common::{DFSchema, JoinType},
    execution::memory_pool::MemoryReservation,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::{
    Batches, Pass,
    batches::{BATCH_ROWS, Out, coalesce, take},
    generate,
    hash_table::{HashTable, Keys, ROW_BYTES},
    hold::{fill, unite},
    key_filter,
    memory::{reservation, spill_at},
    slices::Sliced,
    spool::{DEEPEST_SPLIT, Spool, split_by_hash},
};
use crate::query::{
    compile::{Compiled, batch_of, passing},
    error::Result,
    steps::{Join, KeyLink, Step},
};

const HELD: usize = 0;
const STREAMED: usize = 1;

/// Which rows of a side come out on their own.
#[derive(Clone, Copy, PartialEq)]
enum Alone {
    None,
    Unmatched,
    Matched,
    /// All, with whether they matched.
    Marked,
}

/// A side and a position in it. The mark has none.
type Source = Option<(usize, usize)>;

/// Each array has the held side first.
struct Joiner {
    keys: [Vec<Compiled>; 2],
    nulls_match: Vec<bool>,
    held_schema: SchemaRef,
    /// Tests of a batch of these columns and then the pairs' positions.
    residual: (Vec<Compiled>, Vec<(usize, usize)>, SchemaRef),
    gives_pairs: bool,
    alone: [Alone; 2],
    outputs: Vec<Source>,
    schema: SchemaRef,
    out: Out,
}

impl Pass {
    pub(super) fn join(self: &Arc<Self>, step: &Step, join: &Join) -> Result<Batches> {
        let (bindings, inputs) = (&self.run.bindings, [join.build, 1 - join.build]);
        let sides = inputs.map(|input| &step.inputs[input]);
        let source = |name: &_| {
            [HELD, STREAMED]
                .into_iter()
                .find_map(|side| Some((side, sides[side].schema.maybe_index_of_column(name)?)))
        };
        let keys = |side: usize| {
            bindings.compile_all(join.keys.iter().map(|key| &key.sides[inputs[side]]), &sides[side].schema)
        };
        let (gives_pairs, alone) = match join.kind {
            JoinType::Inner => (true, [Alone::None; 2]),
            JoinType::Left => (true, [Alone::Unmatched, Alone::None]),
            JoinType::Full => (true, [Alone::Unmatched; 2]),
            JoinType::LeftSemi => (false, [Alone::Matched, Alone::None]),
            JoinType::LeftAnti => (false, [Alone::Unmatched, Alone::None]),
            _ => (false, [Alone::Marked, Alone::None]),
        };
        let mut tested: Vec<_> =
            join.residual.iter().flat_map(|test| test.column_refs()).filter_map(source).collect();
        tested.sort_unstable();
        tested.dedup();
        let fields = tested
            .iter()
            .map(|&(side, at)| sides[side].schema.qualified_field(at))
            .map(|(table, field)| (table.cloned(), field.clone()));
        let position = (None, Arc::new(Field::new("position", Arrow::UInt32, false)));
        let tested_schema = DFSchema::new_with_metadata(fields.chain([position]).collect(), Metadata::new())?;
        let residual = (
            bindings.compile_all(&join.residual, &tested_schema)?,
            tested,
            Arc::new(Schema::clone(tested_schema.as_arrow())),
        );
        let (keys, nulls_match) =
            ([keys(HELD)?, keys(STREAMED)?], join.keys.iter().map(|key| key.nulls_match).collect());
        let (outputs, alone) =
            (step.schema.columns().iter().map(source).collect(), inputs.map(|input| alone[input]));
        let (held_schema, schema) = (sides[HELD].schema.inner().clone(), step.schema.inner().clone());
        let links = join.key_links.iter().map(|&(key, link)| (key, link, self.key_senders(link))).collect();
        let (held, streamed) = (self.open(sides[HELD])?, self.open(sides[STREAMED])?);
        let merge = join.merge.as_ref().map(|merge| (merge.key.clone(), merge.bits));
        Ok(generate(|out| async move {
            let joiner =
                Joiner { keys, nulls_match, held_schema, residual, gives_pairs, alone, outputs, schema, out };
            let Some((key, bits)) = merge else {
                return joiner.run(coalesce(held), coalesce(streamed), links).await;
            };
            let [held, streamed] = [(HELD, held), (STREAMED, streamed)].map(|(side, batches)| {
                Sliced::new(batches, key.iter().map(|&part| joiner.keys[side][part].clone()).collect(), bits)
            });
            for slice in 0..1 << bits {
                joiner.run(coalesce(held.slice(slice)), coalesce(streamed.slice(slice)), Vec::new()).await?;
            }
            Ok(())
        }))
    }
}

impl Joiner {
    async fn run(
        &self,
        mut held: Batches,
        mut streamed: Batches,
        links: Vec<(usize, KeyLink, Vec<Sender<RecordBatch>>)>,
    ) -> Result<()> {
        let memory = reservation(true);
        let (batches, overflowed) = fill(&mut held, &memory, ROW_BYTES).await?;
        if overflowed {
            drop(links);
            let held = stream::iter(batches).map(Ok).chain(held).boxed_local();
            return self.run_split(held, streamed, &memory, 0).await;
        }
        let (rows, keys) = self.gather(batches).await?;
        for (key, link, senders) in links {
            if rows.num_rows() <= link.most_keys() {
                key_filter::send(senders, &keys.arrays[key]).await?;
            }
        }
        if rows.num_rows() == 0 && matches!(self.alone[STREAMED], Alone::None | Alone::Matched) {
            return Ok(());
        }
        let (mut marks, table) = (vec![false; rows.num_rows()], HashTable::new(rows, keys).await);
        while let Some(batch) = streamed.try_next().await? {
            let matched = self.probe(&table, &mut marks, &batch).await?;
            self.emit_alone(STREAMED, &batch, &matched).await?;
        }
        self.emit_alone(HELD, &table.rows, &marks.into()).await
    }

    async fn gather(&self, batches: Vec<RecordBatch>) -> Result<(RecordBatch, Keys)> {
        let rows = unite(&self.held_schema, batches).await?;
        let keys = Keys::of_many(&self.keys[HELD], &self.nulls_match, &rows).await?;
        Ok((rows, keys))
    }

    async fn spill(&self, side: usize, batches: Batches, depth: u32) -> Result<Vec<Arc<Spool>>> {
        split_by_hash(
            batches,
            depth,
            |batch| Ok(Keys::new(&self.keys[side], &self.nulls_match, batch)?.codes),
        )
        .await
    }

    /// Splits both sides, and again those parts that are still too large, as long as that makes them smaller.
    async fn run_split(
        &self,
        held: Batches,
        streamed: Batches,
        memory: &MemoryReservation,
        depth: u32,
    ) -> Result<()> {
        let held = self.spill(HELD, held, depth).await?;
        memory.free();
        let all: usize = held.iter().map(|part| part.bytes).sum();
        for (held, streamed) in held.into_iter().zip(self.spill(STREAMED, streamed, depth).await?) {
            if held.bytes > 2 * spill_at() && held.bytes < all / 2 && depth < DEEPEST_SPLIT {
                Box::pin(self.run_split(held.read(), streamed.read(), memory, depth + 1)).await?;
            } else {
                self.run_spooled(&held, &streamed, memory).await?;
            }
        }
        Ok(())
    }

    async fn run_spooled(
        &self,
        held: &Arc<Spool>,
        streamed: &Arc<Spool>,
        memory: &MemoryReservation,
    ) -> Result<()> {
        let (mut held, mut more) = (held.read(), true);
        // For each streamed batch, its rows that have matched in any piece.
        let mut matched: Vec<BooleanBuffer> = Vec::new();
        while more {
            let batches;
            (batches, more) = fill(&mut held, memory, ROW_BYTES).await?;
            let (rows, keys) = self.gather(batches).await?;
            let (mut marks, table) = (vec![false; rows.num_rows()], HashTable::new(rows, keys).await);
            let mut batches = streamed.read().enumerate();
            while let Some((position, batch)) = batches.next().await {
                let batch = batch?;
                let now = self.probe(&table, &mut marks, &batch).await?;
                match matched.get_mut(position) {
                    Some(before) => *before = &*before | &now,
                    None => matched.push(now),
                }
                if !more {
                    self.emit_alone(STREAMED, &batch, &matched[position]).await?;
                }
            }
            self.emit_alone(HELD, &table.rows, &marks.into()).await?;
            memory.free();
        }
        Ok(())
    }

    /// Emits the pairs that a batch makes, marks the held rows among them, and returns the batch's own marks.
    /// Marks are set only for a side that needs them.
    async fn probe(
        &self,
        table: &HashTable,
        marks: &mut [bool],
        batch: &RecordBatch,
    ) -> Result<BooleanBuffer> {
        let keys = Keys::new(&self.keys[STREAMED], &self.nulls_match, batch)?;
        let wants_marks = self.alone[STREAMED] != Alone::None;
        let (mut cursors, mut matched) = (
            table.start(&keys),
            vec![false; if wants_marks || !self.gives_pairs { batch.num_rows() } else { 0 }],
        );
        while !cursors.is_empty() {
            let mut pairs = [Vec::new(), Vec::new()];
            // Where one match settles a row, short rounds find that out before many pairs are made.
            let enough = if self.gives_pairs { BATCH_ROWS } else { BATCH_ROWS / 8 };
            while !cursors.is_empty() && pairs[0].len() < enough {
                table.advance(&mut cursors, &keys, &mut pairs);
            }
            let pairs =
                self.confirm(pairs.map(UInt32Array::from), [&table.keys, &keys], [&table.rows, batch])?;
            let both = pairs[HELD]
                .values()
                .iter()
                .zip(pairs[STREAMED].values())
                .map(|(&held, &row)| (held as usize, row as usize));
            if wants_marks {
                both.clone().for_each(|(_, row)| matched[row] = true);
            }
            if self.alone[HELD] != Alone::None && (self.gives_pairs || !self.residual.0.is_empty()) {
                both.for_each(|(held, _)| marks[held] = true);
            } else if self.alone[HELD] != Alone::None {
                // A row that meets a marked one is following another row with its key, and can stop.
                both.for_each(|(held, row)| matched[row] |= std::mem::replace(&mut marks[held], true));
            }
            if !self.gives_pairs {
                cursors.retain(|cursor| !matched[cursor.row as usize]);
            } else if !pairs[HELD].is_empty() {
                // Where each streamed row finds one match, its columns pass as they are.
                let rows = pairs[STREAMED].values();
                let whole = rows.len() == batch.num_rows() && rows.iter().copied().eq(0..rows.len() as u32);
                let column = |&(side, at): &(usize, usize)| match side {
                    STREAMED if whole => Ok(batch.column(at).clone()),
                    _ => take([&table.rows, batch][side].column(at), &pairs[side]),
                };
                let columns = self.outputs.iter().flatten().map(column).collect::<Result<_>>()?;
                self.out.emit(batch_of(&self.schema, columns, pairs[HELD].len())?).await;
            }
            yield_if_needed().await;
        }
        Ok(matched.into())
    }

    /// Keeps the pairs whose keys are really equal and which pass the residual condition.
    fn confirm(
        &self,
        mut pairs: [UInt32Array; 2],
        keys: [&Keys; 2],
        sides: [&RecordBatch; 2],
    ) -> Result<[UInt32Array; 2]> {
        for key in (0..self.nulls_match.len()).filter(|_| !keys[HELD].exact) {
            let [held, streamed] = [HELD, STREAMED].map(|side| take(&keys[side].arrays[key], &pairs[side]));
            let equal = not_distinct(&held?, &streamed?)?;
            for rows in pairs.iter_mut().filter(|_| equal.false_count() > 0) {
                *rows = filter(rows, &equal)?.as_primitive().clone();
            }
        }
        let (tests, sources, schema) = &self.residual;
        if tests.is_empty() {
            return Ok(pairs);
        }
        let count = pairs[HELD].len();
        let mut columns = sources
            .iter()
            .map(|&(side, at)| take(sides[side].column(at), &pairs[side]))
            .collect::<Result<Vec<_>>>()?;
        columns.push(Arc::new(UInt32Array::from_iter_values(0..count as u32)));
        let passed = passing(tests, batch_of(schema, columns, count)?)?;
        let positions = passed.column(sources.len()).as_primitive::<UInt32Type>();
        Ok(pairs.map(|rows| positions.unary(|position| rows.value(position as usize))))
    }

    async fn emit_alone(&self, side: usize, rows: &RecordBatch, matched: &BooleanBuffer) -> Result<()> {
        for start in (0..rows.num_rows()).step_by(BATCH_ROWS).filter(|_| self.alone[side] != Alone::None) {
            let length = BATCH_ROWS.min(rows.num_rows() - start);
            let matched = matched.slice(start, length);
            let chosen = BooleanArray::from(match self.alone[side] {
                Alone::Matched => matched.clone(),
                Alone::Unmatched => !&matched,
                _ => BooleanBuffer::new_set(length),
            });
            let count = chosen.true_count();
            let columns =
                self.outputs.iter().zip(self.schema.fields()).map(|(source, field)| -> Result<ArrayRef> {
                    Ok(match *source {
                        Some((from, at)) if from == side => {
                            filter(&rows.column(at).slice(start, length), &chosen)?
                        }
                        Some(_) => new_null_array(field.data_type(), count),
                        None => Arc::new(BooleanArray::from(matched.clone())),
                    })
                });
            self.out.emit(batch_of(&self.schema, columns.collect::<Result<_>>()?, count)?).await;
        }
        Ok(())
    }
}
