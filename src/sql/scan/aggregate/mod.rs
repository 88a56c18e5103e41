//! COUNT, SUM, MIN, MAX and variances for each group, a page of rows at a time.

mod entries;
mod extremes;
mod grouper;
mod groups;
mod interner;
mod keys;
mod moments;
mod partial;
mod passes;
mod records;
mod slots;
mod table;
mod totals;

use std::ops::Range;
use std::sync::Arc;

use ampdb_rows::Result;
use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};

pub use self::grouper::Grouper;
use self::groups::Groups;
use self::keys::KeyCodec;
pub use self::partial::Partial;
use self::totals::Totals;
use super::error_of;
use super::expression::{Expression, NodeId, Program};
use super::selection::Selection;
use super::vector::{Class, Data, Integers, Vector, scale};

/// Slots for this many groups for each row still beat a hash table.
const SLOTS_PER_ROW: u64 = 10;
/// Slots may take this share of an AMP's memory, and this much at most.
const SLOTS_SHARE: u64 = 16;
const MOST_SLOT_BYTES: u64 = 192 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Count,
    Sum,
    Min,
    Max,
    /// With a count, these two are the state of a variance.
    Mean,
    SquaredDeviations,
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
            Function::Count => matches!(self.result, DataType::Int64 | DataType::UInt64),
            Function::Mean | Function::SquaredDeviations => argument == &DataType::Float64,
            Function::Sum if Class::of(argument) == Class::Float => self.result == DataType::Float64,
            Function::Sum => {
                let exact = matches!(self.result, DataType::Int64 | DataType::Decimal128(..));
                exact && scale(argument).is_some() && scale(argument) == scale(&self.result)
            }
            Function::Min | Function::Max => {
                argument == &self.result && !matches!(Class::of(argument), Class::LongDecimal | Class::Other)
            }
        }
    }
}

pub struct Aggregation {
    keys: Vec<NodeId>,
    arguments: Vec<NodeId>,
    /// Each function, and its argument's place in `arguments`.
    outputs: Vec<(Function, usize)>,
    schema: SchemaRef,
    codecs: Vec<KeyCodec>,
    groups: Groups,
    totals: Vec<Totals>,
    /// The slots that memory allows.
    most_slots: u64,
    /// Whether the last page needed DataFusion, which makes it likely that the next will.
    interpreted: bool,
}

impl Aggregation {
    /// Returns `None` if a key or aggregate has a type that is not covered.
    pub fn new(program: &mut Program, keys: &[Expression], aggregates: &[Aggregate]) -> Option<Self> {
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
        let slot_bytes = ampdb_engine::memory().limit() / ampdb_bynet::amps() as u64 / SLOTS_SHARE;
        let group_bytes = totals.iter().map(Totals::bytes_per_group).sum::<usize>() + size_of::<i64>();
        Some(Self {
            codecs,
            groups: Groups::new(),
            most_slots: slot_bytes.min(MOST_SLOT_BYTES) / group_bytes as u64,
            totals,
            keys,
            arguments,
            outputs,
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            interpreted: false,
        })
    }

    /// `expected_rows` is about how many will be added in all.
    pub fn add(&mut self, program: &Program, selection: &mut Selection, expected_rows: u64) -> Result<()> {
        if selection.count() == 0 {
            return Ok(());
        }
        selection.compact_below(if self.groups.are_few() { 24 } else { 2 });
        let mut vectors = self.evaluate(program, selection)?.into_iter();
        let keys = self.codecs.iter_mut().zip(&mut vectors).map(|(codec, key)| codec.encode(key));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let most_slots = self.most_slots.min(expected_rows.saturating_mul(SLOTS_PER_ROW));
        if let Some(renumbering) = self.groups.make_room(&keys, most_slots) {
            self.totals.iter_mut().for_each(|totals| totals.renumber(&renumbering));
        }
        let assignment = self.groups.assign(&keys, selection);
        for (totals, vector) in self.totals.iter_mut().zip(vectors) {
            totals.add(&vector, &assignment, self.groups.end())?;
        }
        Ok(())
    }

    /// The keys, then the arguments.
    fn evaluate(&mut self, program: &Program, selection: &mut Selection) -> Result<Vec<Vector>> {
        let needless = |id, totals: &Totals| {
            let bounds = || {
                selection.stored(program.as_column(id).filter(|_| self.keys.is_empty())?)?.ordinal_bounds()
            };
            totals.stand_in(bounds)
        };
        let arguments =
            self.arguments.iter().zip(&self.totals).map(|(&id, totals)| (id, needless(id, totals)));
        let nodes: Vec<_> = self.keys.iter().map(|&key| (key, None)).chain(arguments).collect();
        let nodes = nodes.iter().copied();
        let native = |(id, stand_in), selection: &Selection| {
            let Some(value) = stand_in else { return program.evaluate(id, selection) };
            let data = Data::Integers(Integers::constant(selection.len(), value));
            Some(Vector { data, valid: program.validity(id, selection)? })
        };
        if !self.interpreted
            && let Some(vectors) = nodes.clone().map(|node| native(node, selection)).collect()
        {
            return Ok(vectors);
        }
        selection.compact();
        self.interpreted = false;
        let either = |node: (NodeId, Option<i64>)| {
            native(node, selection).map(Ok).unwrap_or_else(|| {
                self.interpreted = true;
                program.interpret(node.0, selection)
            })
        };
        nodes.map(either).collect()
    }

    /// The number of groups.
    pub fn len(&self) -> usize {
        self.groups.len()
    }

    pub fn bytes(&self) -> usize {
        let parts = self.codecs.iter().map(KeyCodec::bytes).chain(self.totals.iter().map(Totals::bytes));
        self.groups.bytes() + parts.sum::<usize>()
    }

    /// The keys of some groups, which count from 0, and then their results.
    pub fn batch(&self, groups: Range<usize>) -> Result<RecordBatch> {
        let (numbers, keys) = self.groups.list(groups);
        let keys = self.codecs.iter().zip(&keys).map(|(codec, key)| codec.decode(key));
        let result = |(&(function, place), field): (&(Function, usize), &FieldRef)| {
            self.totals[place].finish(function, field.data_type(), &self.groups.counts, numbers)
        };
        let results = self.outputs.iter().zip(&self.schema.fields()[self.keys.len()..]).map(result);
        let columns = keys.chain(results).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(numbers.len()));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options).map_err(error_of)
    }

    fn restart(&mut self, groups: Groups) {
        let key_fields = &self.schema.fields()[..self.keys.len()];
        self.codecs = key_fields.iter().map(|field| KeyCodec::new(field.data_type().clone())).collect();
        self.groups = groups;
        self.totals = self.totals.iter().map(Totals::emptied).collect();
    }
}
