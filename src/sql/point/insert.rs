//! INSERT ... VALUES. A few rows go as points, and many as a load.

use std::sync::Arc;

use ampdb_bynet::yield_if_needed;
use ampdb_engine::{Conflict, Point, Transaction};
use ampdb_rows::{ColumnBuilder, Result, Row};
use arrow::array::RecordBatch;
use datafusion::sql::sqlparser::ast::Expr;
use parking_lot::Mutex;

use super::Returned;
use crate::formula::{self, Binder, Context, Formula, Values, is_default};
use crate::plan::Locks;
use crate::write::{OnConflict, Sink, Target, Trips};
use crate::{Outcome, Tag};

/// From this many rows on, one table lock and a sorted batch cost less than a lock and a probe for each.
const BULK_ROWS: usize = 256;
const BATCH_ROWS: usize = 8192;

pub(crate) struct InsertValues {
    pub target: Arc<Target>,
    /// For each of the table's columns, its place in a tuple.
    places: Vec<Option<usize>>,
    /// A value that is `None` is the default.
    pub tuples: Vec<Vec<Option<Formula>>>,
    pub on_conflict: Option<OnConflict>,
    pub returning: Vec<Formula>,
}

impl InsertValues {
    /// Every tuple has a value for each of `columns`.
    pub fn bind(
        binder: &mut Binder,
        target: &Arc<Target>,
        columns: &[usize],
        tuples: &[Vec<Expr>],
    ) -> Result<Self> {
        let mut places = vec![None; target.table.columns.len()];
        columns.iter().enumerate().for_each(|(place, &column)| places[column] = Some(place));
        let mut value = |(expr, &column): (&Expr, &usize)| {
            (!is_default(expr))
                .then(|| binder.assignment(expr, None, &target.table.columns[column]))
                .transpose()
        };
        let tuples = tuples.iter().map(|tuple| tuple.iter().zip(columns).map(&mut value).collect());
        let tuples = tuples.collect::<Result<_>>()?;
        Ok(InsertValues { target: target.clone(), places, tuples, on_conflict: None, returning: Vec::new() })
    }

    pub fn is_stepwise(&self) -> bool {
        self.on_conflict.as_ref().is_some_and(|on_conflict| on_conflict.stepwise)
    }

    /// `repeats` is the number of rows of arguments.
    pub fn is_bulk(&self, repeats: usize) -> bool {
        self.tuples.len() * repeats >= BULK_ROWS && !self.is_stepwise()
    }

    /// The statement's locks, with the table's added if there are many rows.
    pub fn locks(&self, locks: &Locks, repeats: usize) -> Locks {
        let mut locks = locks.clone();
        if self.tuples.len() * repeats >= BULK_ROWS {
            locks.write(&self.target);
        }
        locks
    }

    /// Whole rows, numbered and checked.
    async fn rows(&self, tuples: &[Vec<Option<Formula>>], arguments: &[Row], now: i64) -> Result<Vec<Row>> {
        let mut rows = Vec::with_capacity(tuples.len() * arguments.len());
        for params in arguments {
            let context = Context::new(params, now);
            for tuple in tuples {
                let mut row = Row::new();
                for (position, (place, column)) in
                    self.places.iter().zip(&self.target.table.columns).enumerate()
                {
                    match place.and_then(|place| tuple[place].as_ref()) {
                        Some(value) => value.assign(&[], &context, column, &mut row)?,
                        None => self.target.push_default(position, &context, &mut row)?,
                    }
                }
                rows.push(row);
            }
        }
        if self.target.identity.is_some() {
            Box::pin(self.target.number_rows(&mut rows)).await?;
        }
        let context = Context::at(now);
        rows.iter().try_for_each(|row| self.target.check_row(row, &context))?;
        Ok(rows)
    }

    fn conflict(&self, params: &Row, now: i64) -> Conflict {
        self.on_conflict.as_ref().map_or(Conflict::Error, |on_conflict| on_conflict.for_engine(params, now))
    }

    fn returned(&self, rows: &[Row], params: &Row, now: i64) -> Result<Option<Vec<Row>>> {
        if self.returning.is_empty() {
            return Ok(None);
        }
        let context = Context::new(params, now);
        let project =
            |row: &Row| formula::project(&self.returning, &row.values().collect::<Values>(), &context);
        rows.iter().map(project).collect::<Result<_>>().map(Some)
    }

    pub(super) async fn points(&self, arguments: &[Row], points: &mut Vec<Point>) -> Result<Returned> {
        let now = formula::now();
        let rows = self.rows(&self.tuples, arguments, now).await?;
        let returned = self.returned(&rows, &arguments[0], now)?;
        let conflict = self.conflict(&arguments[0], now);
        rows.into_iter().for_each(|row| self.target.insertion(row, conflict.clone(), points));
        Ok(returned.map(|rows| Arc::new(Mutex::new(rows))))
    }

    pub(super) async fn run_stepwise(&self, trips: &mut Trips<'_>, arguments: &[Row]) -> Result<Outcome> {
        let (now, on_conflict) = (formula::now(), self.on_conflict.as_ref().expect("it is stepwise"));
        let rows = self.rows(&self.tuples, arguments, now).await?;
        let stored =
            on_conflict.insert(trips, &self.target, &rows, &Context::new(&arguments[0], now)).await?;
        Ok(Outcome::written(Tag::INSERT, stored.len() as u64, self.returned(&stored, &arguments[0], now)?))
    }

    /// Sends the rows to a load, which is left to be admitted. Also gives RETURNING's rows.
    pub async fn load(&self, txn: &mut Transaction, arguments: &[Row]) -> Result<(Sink, Option<Vec<Row>>)> {
        let now = formula::now();
        let sink = Sink::new(txn, &self.target, self.conflict(&arguments[0], now));
        let (mut writer, mut returned) = (sink.writer(), None::<Vec<Row>>);
        for some_arguments in arguments.chunks(BATCH_ROWS) {
            for tuples in self.tuples.chunks(BATCH_ROWS) {
                let rows = self.rows(tuples, some_arguments, now).await?;
                if let Some(more) = self.returned(&rows, &arguments[0], now)? {
                    returned.get_or_insert_default().extend(more);
                }
                writer.insert(self.batch(&rows)).await?;
                yield_if_needed().await;
            }
        }
        writer.finish().await?;
        Ok((sink, returned))
    }

    fn batch(&self, rows: &[Row]) -> RecordBatch {
        let table = &self.target.table;
        let mut builders: Vec<_> =
            table.columns.iter().map(|column| ColumnBuilder::new(column.data_type, rows.len())).collect();
        for row in rows {
            builders.iter_mut().zip(row.values()).for_each(|(builder, value)| builder.push(value));
        }
        let arrays = builders.iter_mut().map(ColumnBuilder::finish).collect();
        RecordBatch::try_new(table.arrow_schema(), arrays).expect("the rows were checked")
    }
}
