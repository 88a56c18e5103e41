//! A table as a statement writes to it, with its rules compiled.

use std::sync::Arc;

use ampdb_engine::{Action, Conflict, Point, Verdict};
use ampdb_rows::{
    Code, ColumnBuilder, DataType, Error, Name, Result, Rounding, Row, Slice, Table, TableName, Value,
    convert,
};
use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, new_null_array};

use super::identity::Sequence;
use super::pick;
use crate::formula::{Binder, Context, Formula, Values};
use crate::parser;
use crate::query::Scalar;
use crate::schema::{self, ColumnRules, TableRules};
use crate::scope::Scope;

/// Of one row's text and byte strings together.
const MAX_ROW_BYTES: usize = 32 << 20;

pub(crate) struct Target {
    pub table: Arc<Table>,
    pub defaults: Vec<Option<Formula>>,
    pub identity: Option<Sequence>,
    pub keys: Vec<UniqueIndex>,
    constraints: Vec<Constraint>,
}

#[derive(Clone)]
pub(crate) struct UniqueIndex {
    pub name: Name,
    pub columns: Vec<usize>,
    pub subtable: Option<Subtable>,
}

/// The hidden table of a unique secondary index. Its rows are the key, then the row's primary index.
#[derive(Clone)]
pub(crate) struct Subtable {
    pub table: Arc<Table>,
    /// The positions of its columns in the base table.
    pub columns: Vec<usize>,
}

/// A CHECK, or the rule that every row has a partition.
struct Constraint {
    for_row: Formula,
    for_batch: Scalar,
    code: Code,
    message: String,
}

impl UniqueIndex {
    /// `defined` are subtables that the catalog does not have yet.
    pub fn all(
        scope: &Scope,
        table: &Table,
        rules: &TableRules,
        defined: &[Arc<Table>],
    ) -> Result<Vec<Self>> {
        let index = |key: &schema::UniqueKey| {
            let columns = schema::positions(table, &key.columns)?;
            let subtable = |name: &TableName| -> Result<Subtable> {
                let found = defined.iter().find(|subtable| subtable.name == *name).cloned();
                let columns = [&columns[..], &table.primary_index].concat();
                Ok(Subtable { table: found.map_or_else(|| scope.stored(name), Ok)?, columns })
            };
            let subtable = key.subtable.as_ref().map(subtable).transpose()?;
            Ok(UniqueIndex { name: key.label(&table.name.table), columns, subtable })
        };
        rules.keys.iter().map(index).collect()
    }
}

impl Subtable {
    pub fn key_columns(&self) -> &[usize] {
        &self.columns[..self.table.primary_index.len()]
    }

    pub fn insertion(&self, entry: Row) -> Point {
        Point { table: self.table.clone(), action: Action::Insert { row: entry, conflict: Conflict::Error } }
    }

    pub fn removal(&self, key: Row) -> Point {
        Point {
            table: self.table.clone(),
            action: Action::Change { key, rewrite: Arc::new(|_| Ok(Verdict::Delete)) },
        }
    }
}

impl Target {
    pub fn new(scope: &Scope, table: Arc<Table>, defined: &[Arc<Table>]) -> Result<Arc<Target>> {
        let rules = TableRules::of(&table)?;
        let scope = &Scope { teradata: rules.teradata, ..scope.clone() };
        let mut binder = Binder::new(scope, &[], false);
        let (mut defaults, mut identity, mut constraints) = (Vec::new(), None, Vec::new());
        for (position, column) in table.columns.iter().enumerate() {
            let rules = ColumnRules::of(column)?;
            let default = |text: &String| binder.assignment(&parser::expression(text)?, None, column);
            defaults.push(rules.default.as_ref().map(default).transpose()?);
            if let Some(rules) = rules.identity {
                identity = Some(Sequence::new(position, column, rules)?);
            }
        }
        let shown = schema::shown(&table.name);
        let checks = rules.checks.iter().map(|check| {
            let name = check.name.as_ref().map_or(String::new(), |name| format!(" {name}"));
            (
                check.text.clone(),
                Code::CheckFailed,
                format!("check constraint{name} ({}) of {shown} fails", check.text),
            )
        });
        let partitioned = rules.partitioning.iter().map(|partitioning| {
            (partitioning.condition(), Code::NoPartition, format!("{shown} has no partition"))
        });
        for (text, code, message) in checks.chain(partitioned) {
            let (expr, alias) = (parser::expression(&text)?, &table.name.table);
            let for_row = binder.condition(&expr, Some((&table, alias)))?;
            let for_batch =
                scope.scalar(&expr, Some((&table, alias)), &mut binder.params, Some(DataType::Boolean))?;
            constraints.push(Constraint { for_row, for_batch, code, message });
        }
        if !binder.params.is_empty() {
            return Err(Error::new(Code::BadDefinition, "a table's definition cannot have parameters"));
        }
        let keys = UniqueIndex::all(scope, &table, &rules, defined)?;
        Ok(Arc::new(Target { table, defaults, identity, keys, constraints }))
    }

    pub fn subtables(&self) -> impl Iterator<Item = &Subtable> {
        self.keys.iter().filter_map(|key| key.subtable.as_ref())
    }

    /// The table and its subtables, which are locked and checked together.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        std::iter::once(&self.table).chain(self.subtables().map(|subtable| &subtable.table))
    }

    /// Whether changing these columns would move a row, or its entry in a subtable.
    pub fn is_indexed(&self, mut columns: impl Iterator<Item = usize>) -> bool {
        columns.any(|column| {
            self.table.primary_index.contains(&column)
                || self.subtables().any(|sub| sub.columns.contains(&column))
        })
    }

    /// Appends a column's default, or NULL.
    pub fn push_default(&self, position: usize, context: &Context, row: &mut Row) -> Result<()> {
        match &self.defaults[position] {
            Some(default) => default.assign(&[], context, &self.table.columns[position], row)?,
            None => row.push(Value::Null),
        }
        Ok(())
    }

    /// Puts identity numbers into the rows that need them.
    pub async fn number_rows(&self, rows: &mut [Row]) -> Result<()> {
        let Some(sequence) = &self.identity else { return Ok(()) };
        let lacks = |row: &&mut Row| sequence.always || row.get(sequence.position).is_null();
        let lacking: Vec<_> = rows.iter_mut().filter(lacks).collect();
        for (number, row) in sequence.take(&self.table, lacking.len()).await?.into_iter().zip(lacking) {
            let value = |(position, value)| {
                if position == sequence.position { Value::Int(number.into()) } else { value }
            };
            *row = row.values().enumerate().map(value).collect();
        }
        Ok(())
    }

    pub fn check_row(&self, row: &Row, context: &Context) -> Result<()> {
        let mut pairs = row.values().zip(&self.table.columns);
        if let Some((_, column)) = pairs.find(|(value, column)| value.is_null() && !column.nullable) {
            return Err(self.table.null_error(column));
        }
        if row.as_bytes().len() > MAX_ROW_BYTES {
            self.check_size(row.values())?;
        }
        if self.constraints.is_empty() {
            return Ok(());
        }
        let values: Values = row.values().collect();
        for constraint in &self.constraints {
            if constraint.for_row.test(&values, context)? == Some(false) {
                return Err(self.violation(constraint, values.iter().copied()));
            }
        }
        Ok(())
    }

    fn check_size<'a>(&self, row: impl Iterator<Item = Value<'a>>) -> Result<()> {
        let bytes: usize =
            row.map(|value| if let Value::Bytes(bytes) = value { bytes.len() } else { 0 }).sum();
        if bytes <= MAX_ROW_BYTES {
            return Ok(());
        }
        let table = schema::shown(&self.table.name);
        Err(Error::new(
            Code::Limit,
            format!("a row of {table} has {bytes} bytes, and the limit is {MAX_ROW_BYTES}"),
        ))
    }

    fn violation<'a>(&self, constraint: &Constraint, row: impl Iterator<Item = Value<'a>>) -> Error {
        const SHOWN_COLUMNS: usize = 16;
        let columns: Vec<_> = (0..self.table.columns.len().min(SHOWN_COLUMNS)).collect();
        Error::new(
            constraint.code,
            format!("{} for the row {}", constraint.message, self.table.show_key(&columns, row)),
        )
    }

    /// The points that insert a row: its own, then one for each subtable.
    pub fn insertion(&self, row: Row, conflict: Conflict, points: &mut Vec<Point>) {
        let own = points.len();
        for subtable in self.subtables() {
            points.push(subtable.insertion(pick(&row.values().collect::<Values>(), &subtable.columns)));
        }
        points.insert(own, Point { table: self.table.clone(), action: Action::Insert { row, conflict } });
    }

    /// The engine knows a secondary key only as a subtable's primary index.
    pub fn explain_duplicate(&self, error: Error) -> Error {
        let key = self.subtables().find_map(|subtable| {
            let before = error.message().strip_suffix(&format!(" in {}", subtable.table.name))?;
            Some(&before[before.find('(')?..])
        });
        match key {
            Some(key) if matches!(error.code(), Code::DuplicateKey | Code::DuplicateRow) => {
                self.duplicate(key)
            }
            _ => error,
        }
    }

    pub fn duplicate(&self, key: &str) -> Error {
        let table = schema::shown(&self.table.name);
        Error::new(
            Code::DuplicateSecondaryKey,
            format!("duplicate unique secondary index value {key} in {table}"),
        )
    }

    /// Makes whole rows from the columns that are given, and checks them. `numbered` is false for rows that
    /// already have their identity.
    pub async fn complete(
        &self,
        mut given: Vec<Option<ArrayRef>>,
        rows: usize,
        rounding: Rounding,
        numbered: bool,
        now: i64,
    ) -> Result<RecordBatch> {
        if let Some(sequence) = &self.identity {
            let own = given[sequence.position].take().filter(|_| !(numbered && sequence.always));
            given[sequence.position] = Some(match own {
                Some(own) if !numbered || own.logical_null_count() == 0 => own,
                own => self.number_array(sequence, own, rows, rounding).await?,
            });
        }
        let array = |(position, array): (usize, Option<ArrayRef>)| {
            array.map_or_else(|| self.default_array(position, rows, now), Ok)
        };
        let arrays: Vec<_> = given.into_iter().enumerate().map(array).collect::<Result<_>>()?;
        let batch = self.table.conform(&arrays, rounding)?;
        let span = |array: &ArrayRef| match Slice::of(array) {
            Slice::Bytes { offsets, .. } => (offsets[rows] - offsets[0]) as usize,
            _ => 0,
        };
        if batch.columns().iter().map(span).sum::<usize>() > MAX_ROW_BYTES {
            let long: Vec<_> = batch.columns().iter().filter(|array| span(array) > 0).collect();
            (0..rows).try_for_each(|row| self.check_size(long.iter().map(|array| Value::at(array, row))))?;
        }
        for constraint in &self.constraints {
            let verdicts = constraint.for_batch.evaluate(&batch, &Row::new())?;
            if verdicts.as_boolean().false_count() > 0 {
                let row =
                    verdicts.as_boolean().iter().position(|verdict| verdict == Some(false)).unwrap_or(0);
                return Err(
                    self.violation(constraint, batch.columns().iter().map(|array| Value::at(array, row)))
                );
            }
        }
        Ok(batch)
    }

    async fn number_array(
        &self,
        sequence: &Sequence,
        own: Option<ArrayRef>,
        rows: usize,
        rounding: Rounding,
    ) -> Result<ArrayRef> {
        let data_type = self.table.columns[sequence.position].data_type;
        let Some(own) = own else {
            return Ok(Arc::new(Int64Array::from(sequence.take(&self.table, rows).await?)));
        };
        let own = convert::array(&own, data_type, rounding)?;
        let mut numbers = sequence.take(&self.table, own.null_count()).await?.into_iter();
        let mut builder = ColumnBuilder::new(data_type, rows);
        for row in 0..rows {
            builder.push(match Value::at(&own, row) {
                Value::Null => Value::Int(numbers.next().expect("each NULL has one").into()),
                given => given,
            });
        }
        Ok(builder.finish())
    }

    fn default_array(&self, position: usize, rows: usize, now: i64) -> Result<ArrayRef> {
        let data_type = self.table.columns[position].data_type;
        let Some(default) = &self.defaults[position] else {
            return Ok(new_null_array(&data_type.arrow(), rows));
        };
        default.repeat(rows, &Context::at(now), &self.table.columns[position])
    }
}
