//! Statements that reach their rows by a key: one message to each row's AMP, and no query plan.

mod change;
mod insert;
mod key;
mod lookup;

use std::sync::Arc;

use ampdb_engine::{Point, PointResult};
use ampdb_rows::{Error, Result, Row};
use parking_lot::Mutex;

use crate::write::Trips;
use crate::{Outcome, Tag};
pub(crate) use change::ChangeByKey;
pub(crate) use insert::InsertValues;
pub(crate) use key::{KeyValue, column_of, conjuncts};
pub(crate) use lookup::{Lookup, plain_select};

pub(crate) enum PointPlan {
    Lookup(Box<Lookup>),
    Change(Arc<ChangeByKey>),
    Insert(InsertValues),
}

/// RETURNING's rows, which are worked out before the commit so that an error in them undoes the statement.
pub(crate) type Returned = Option<Arc<Mutex<Vec<Row>>>>;

impl PointPlan {
    /// Whether one call to the engine does all of it, with nothing that could fail afterwards.
    pub fn is_one_trip(&self, tuples: usize) -> bool {
        match self {
            PointPlan::Lookup(lookup) => lookup.key.subtable.is_none() && lookup.filter.is_none(),
            PointPlan::Change(change) => change.is_one_trip(),
            PointPlan::Insert(insert) => !insert.is_stepwise() && !insert.is_bulk(tuples),
        }
    }

    /// Whether its points may share a call with other statements'. One that meets too many rows may not.
    pub fn is_batchable(&self, tuples: usize) -> bool {
        self.is_one_trip(tuples)
            && match self {
                PointPlan::Lookup(lookup) => lookup.table.unique,
                PointPlan::Change(change) => change.target.table.unique,
                PointPlan::Insert(_) => true,
            }
    }

    /// Appends the points of a one-trip statement.
    pub async fn points(&self, arguments: &[Row], points: &mut Vec<Point>) -> Result<Returned> {
        match self {
            PointPlan::Lookup(lookup) => lookup.points(&arguments[0], points).map(|()| None),
            PointPlan::Change(change) => change.points(&arguments[0], points),
            PointPlan::Insert(insert) => insert.points(arguments, points).await,
        }
    }

    pub fn outcome(
        &self,
        arguments: &[Row],
        results: &mut [PointResult],
        returned: Returned,
    ) -> Result<Outcome> {
        let returned = returned.map(|rows| std::mem::take(&mut *rows.lock()));
        let count = |step| results.iter().step_by(step).map(|result| result.count).sum();
        Ok(match self {
            PointPlan::Lookup(lookup) => lookup.outcome(results, &arguments[0])?,
            PointPlan::Change(change) => Outcome::written(change.verb(), count(1), returned),
            PointPlan::Insert(insert) => {
                Outcome::written(Tag::INSERT, count(insert.target.tables().count()), returned)
            }
        })
    }

    /// Whether it goes as a load, and not as points.
    pub fn is_bulk(&self, tuples: usize) -> bool {
        matches!(self, PointPlan::Insert(insert) if insert.is_bulk(tuples))
    }

    /// Runs any but a bulk one, in as many trips as it takes.
    pub async fn run(&self, trips: &mut Trips<'_>, arguments: &[Row]) -> Result<Outcome> {
        match self {
            PointPlan::Lookup(lookup) => lookup.run(trips, &arguments[0]).await,
            PointPlan::Change(change) if !change.is_one_trip() => change.run(trips, &arguments[0]).await,
            PointPlan::Insert(insert) if insert.is_stepwise() => insert.run_stepwise(trips, arguments).await,
            _ => {
                let mut points = Vec::new();
                let returned = self.points(arguments, &mut points).await?;
                let mut results = trips.send(points).await.map_err(|error| self.explain_error(error))?;
                self.outcome(arguments, &mut results, returned)
            }
        }
    }

    pub fn explain_error(&self, error: Error) -> Error {
        match self {
            PointPlan::Insert(insert) => insert.target.explain_duplicate(error),
            _ => error,
        }
    }
}
