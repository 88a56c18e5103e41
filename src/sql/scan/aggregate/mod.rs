//! The partial aggregate that is fused with the scan. Its results are always merged afterwards, so it
//! may hand a group over more than once, and does when memory is short.

mod groups;
mod keys;
mod table;
mod totals;

use std::sync::Arc;

use ampdb_rows::Result;
use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::execution::memory_pool::MemoryReservation;

use self::groups::Groups;
use self::keys::KeyCodec;
use self::totals::{Totals, count_rows};
use super::error_of;
use super::expression::{Expression, NodeId, Program};
use super::selection::Selection;
use super::vector::{Class, Data, Integers, Vector, scale};

const BATCH_ROWS: usize = 8192;
/// Keeps one batch of text keys well within Arrow's 32-bit offsets.
const MOST_KEY_BYTES: usize = 1 << 30;
/// Keeps group numbers within 32 bits.
const MOST_GROUPS: usize = 1 << 26;
/// How many groups it takes to judge whether grouping pays.
const TRIAL_GROUPS: usize = 1 << 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Count,
    Sum,
    Min,
    Max,
}

#[derive(Clone, Debug)]
pub struct Aggregate {
    pub function: Function,
    pub argument: Expression,
    pub result: DataType,
}

impl Aggregate {
    fn is_covered(&self, argument: &DataType) -> bool {
        match self.function {
            Function::Count => self.result == DataType::Int64,
            Function::Sum if Class::of(argument) == Class::Float => self.result == DataType::Float64,
            Function::Sum => {
                let exact = matches!(self.result, DataType::Int64 | DataType::Decimal128(..));
                exact && scale(argument).is_some() && scale(argument) == scale(&self.result)
            }
            Function::Min | Function::Max => {
                argument == &self.result
                    && matches!(Class::of(argument), Class::Integer | Class::Float | Class::Boolean)
            }
        }
    }
}

/// What has been gathered since the groups were last handed over.
struct State {
    codecs: Vec<KeyCodec>,
    groups: Groups,
    rows: Vec<i64>,
    totals: Vec<Totals>,
}

pub struct Aggregation {
    keys: Vec<NodeId>,
    arguments: Vec<NodeId>,
    /// Each function, and its argument's place in `arguments`.
    outputs: Vec<(Function, usize)>,
    schema: SchemaRef,
    state: State,
    /// How many groups are out, while they are being handed over.
    handed_over: Option<usize>,
    reservation: MemoryReservation,
    /// The rows that the scan will read, has read, and has given to `state`.
    expected_rows: u64,
    read_rows: u64,
    added_rows: u64,
    grouping_pays: Option<bool>,
    /// Whether the last page needed DataFusion, which makes it likely that the next will.
    interpreted: bool,
}

impl Aggregation {
    /// Returns `None` if a key or aggregate has a type that is not covered.
    pub fn new(
        program: &mut Program,
        keys: &[Expression],
        aggregates: &[Aggregate],
        reservation: MemoryReservation,
    ) -> Option<Self> {
        let keys = keys.iter().map(|key| program.add(key).ok()).collect::<Option<Vec<_>>>()?;
        let mut types: Vec<_> = keys.iter().map(|&key| program.data_type(key).clone()).collect();
        if keys.len() > Groups::MOST_KEYS || types.iter().any(|key| Class::of(key) == Class::Other) {
            return None;
        }
        let codecs = types.iter().cloned().map(KeyCodec::new).collect();

        let (mut arguments, mut totals, mut outputs) = (Vec::new(), Vec::<Totals>::new(), Vec::new());
        for aggregate in aggregates {
            let argument = program.add(&aggregate.argument).ok()?;
            if !aggregate.is_covered(program.data_type(argument)) {
                return None;
            }
            let place = arguments.iter().position(|&known| known == argument).unwrap_or_else(|| {
                arguments.push(argument);
                totals.push(Totals::default());
                arguments.len() - 1
            });
            totals[place].want(aggregate.function);
            outputs.push((aggregate.function, place));
            types.push(aggregate.result.clone());
        }

        let fields =
            types.into_iter().enumerate().map(|(i, data_type)| Field::new(format!("c{i}"), data_type, true));
        Some(Self {
            state: State { codecs, groups: Groups::new(keys.len(), 0), rows: Vec::new(), totals },
            keys,
            arguments,
            outputs,
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            handed_over: None,
            reservation,
            expected_rows: 0,
            read_rows: 0,
            added_rows: 0,
            grouping_pays: None,
            interpreted: false,
        })
    }

    /// Says about how many rows the scan will read, before the first of them.
    pub fn expect(&mut self, rows: u64) {
        self.expected_rows = rows;
        self.state.groups = Groups::new(self.keys.len(), rows);
    }

    pub fn add(&mut self, program: &Program, selection: &mut Selection) -> Result<()> {
        self.read_rows += selection.page_rows() as u64;
        self.added_rows += selection.count() as u64;
        if selection.count() == 0 {
            return Ok(());
        }
        selection.compact_below(if self.state.groups.are_few() { 24 } else { 2 });
        let mut vectors = self.evaluate(program, selection)?.into_iter();
        let State { codecs, groups, rows, totals } = &mut self.state;
        let keys = codecs.iter_mut().zip(&mut vectors).map(|(codec, key)| codec.encode(key));
        let assignment = groups.assign(&keys.collect::<Result<Vec<_>>>()?, selection.mask(), selection.len());
        count_rows(rows, &assignment, groups.len());
        for (totals, vector) in totals.iter_mut().zip(vectors) {
            totals.add(&vector, &assignment, groups.len())?;
        }
        if self.is_full() {
            self.handed_over = Some(0);
        }
        Ok(())
    }

    /// The keys, then the arguments.
    fn evaluate(&mut self, program: &Program, selection: &mut Selection) -> Result<Vec<Vector>> {
        let keys = self.keys.iter().map(|&key| (key, true));
        let arguments =
            self.arguments.iter().zip(&self.state.totals).map(|(&id, totals)| (id, totals.wants_values()));
        let nodes = keys.chain(arguments);
        let native = |(id, wants_values), selection: &Selection| {
            if wants_values {
                return program.evaluate(id, selection);
            }
            let data = Data::Integers(Integers::constant(selection.len(), 0));
            Some(Vector { data, valid: program.validity(id, selection)? })
        };
        if !self.interpreted
            && let Some(vectors) = nodes.clone().map(|node| native(node, selection)).collect()
        {
            return Ok(vectors);
        }
        selection.compact();
        self.interpreted = false;
        let either = |node: (NodeId, bool)| {
            native(node, selection).map(Ok).unwrap_or_else(|| {
                self.interpreted = true;
                program.interpret(node.0, selection)
            })
        };
        nodes.map(either).collect()
    }

    fn is_full(&mut self) -> bool {
        let State { codecs, groups, rows, totals } = &self.state;
        if self.grouping_pays.is_none() && groups.len() >= TRIAL_GROUPS && groups.is_hashed() {
            // Among n rows of g equally likely groups, about n² / 2g repeat an earlier row's group.
            let (seen, repeats) = (self.added_rows as f64, (self.added_rows - groups.len() as u64) as f64);
            let all_rows = seen * self.expected_rows as f64 / self.read_rows as f64;
            self.grouping_pays = Some(seen * seen / (2.0 * repeats) < all_rows / 2.0);
        }
        let key_bytes: usize = codecs.iter().map(KeyCodec::bytes).sum();
        let bytes = key_bytes
            + groups.bytes()
            + size_of_val(&rows[..])
            + totals.iter().map(Totals::bytes).sum::<usize>();
        self.grouping_pays == Some(false)
            || groups.len() > MOST_GROUPS
            || key_bytes > MOST_KEY_BYTES
            || (bytes > self.reservation.size() && self.reservation.try_resize(bytes).is_err())
    }

    /// Starts handing over what is left.
    pub fn finish(&mut self) {
        self.handed_over.get_or_insert(0);
    }

    /// The next batch of groups, while they are being handed over. No page may be added until this
    /// has returned `None`.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let Some(start) = self.handed_over else { return Ok(None) };
        let State { codecs, groups, rows, totals } = &self.state;
        let end = groups.len().min(start + BATCH_ROWS);
        if start == end {
            self.reset();
            return Ok(None);
        }
        self.handed_over = Some(end);
        let keys = codecs.iter().enumerate().map(|(i, codec)| codec.decode(groups.key(i, start..end)));
        let results = self.outputs.iter().zip(&self.schema.fields()[codecs.len()..]).map(
            |(&(function, place), field)| {
                totals[place].finish(function, field.data_type(), rows, start + 1..end + 1)
            },
        );
        let columns = keys.chain(results).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(end - start));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options).map(Some).map_err(error_of)
    }

    fn reset(&mut self) {
        let key_fields = &self.schema.fields()[..self.keys.len()];
        self.state = State {
            codecs: key_fields.iter().map(|field| KeyCodec::new(field.data_type().clone())).collect(),
            // The slots are sized by what fitted, which may be much less than the scan's rows.
            groups: Groups::new(self.keys.len(), self.state.groups.len() as u64),
            rows: Vec::new(),
            totals: self.state.totals.iter().map(Totals::emptied).collect(),
        };
        if self.grouping_pays == Some(false) {
            self.state.groups.stop_grouping();
        }
        (self.handed_over, self.read_rows, self.added_rows) = (None, 0, 0);
        self.reservation.free();
    }
}
