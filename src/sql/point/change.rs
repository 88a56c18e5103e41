//! UPDATE and DELETE by a key. The row's own AMP does all of it, unless an index changes too.

use std::sync::Arc;

use ampdb_engine::{Action, Point, Verdict};
use ampdb_locks::Severity;
use ampdb_rows::{Result, Row};

use super::Returned;
use super::key::KeyValue;
use crate::Outcome;
use crate::formula::{self, Binder, Context, Formula, Values};
use crate::parser::statement::Change;
use crate::write::{Rewrite, Target, Trips};

pub(crate) struct ChangeByKey {
    pub target: Arc<Target>,
    pub key: KeyValue,
    rewrite: Rewrite,
    pub deletes: bool,
    /// Whether it assigns to the primary index, and whether it changes entries in subtables.
    pub moves: bool,
    pub rekeys: bool,
    pub returning: Vec<Formula>,
}

impl ChangeByKey {
    /// `None` if the rows are not found by a key.
    pub fn bind(binder: &mut Binder, change: &Change, target: &Arc<Target>) -> Option<ChangeByKey> {
        let (table, assignments) = (&target.table, change.assignments.as_deref().unwrap_or_default());
        let condition = change.condition.as_ref().filter(|_| change.reads_one_table())?;
        let key = KeyValue::find(binder, condition, table, &change.alias)?;
        let input = Some((table, &change.alias));
        let rewrite = Rewrite::bind(binder, target, input, assignments, key.test(condition)).ok()?;
        let (assigned, deletes) = (target.assigned(assignments).ok()?, change.assignments.is_none());
        let moves = assigned.iter().any(|column| table.primary_index.contains(column));
        let rekeys =
            target.subtables().next().is_some() && (deletes || target.is_indexed(assigned.into_iter()));
        if key.count() > 1 && (moves || rekeys) {
            return None;
        }
        Some(ChangeByKey {
            target: target.clone(),
            key,
            rewrite,
            deletes,
            moves,
            rekeys,
            returning: Vec::new(),
        })
    }

    pub fn verb(&self) -> &'static str {
        if self.deletes { "DELETE" } else { "UPDATE" }
    }

    pub(super) fn is_one_trip(&self) -> bool {
        !self.moves && !self.rekeys && self.key.subtable.is_none()
    }

    fn returned(&self) -> Returned {
        (!self.returning.is_empty()).then(Arc::default)
    }

    pub(super) fn points(self: &Arc<Self>, params: &Row, points: &mut Vec<Point>) -> Result<Returned> {
        let (now, returned) = (formula::now(), self.returned());
        for key in self.key.evaluate(&Context::new(params, now))? {
            let (change, params, returned) = (self.clone(), params.clone(), returned.clone());
            let rewrite =
                Arc::new(move |row: &Row| change.judge(row, &Context::new(&params, now), &returned));
            points.push(Point { table: self.target.table.clone(), action: Action::Change { key, rewrite } });
        }
        Ok(returned)
    }

    pub(super) async fn run(&self, trips: &mut Trips<'_>, params: &Row) -> Result<Outcome> {
        let (context, returned) = (Context::new(params, formula::now()), self.returned());
        let (mut changes, mut points) = (Vec::new(), Vec::new());
        if let Some(key) = self.key.locate(trips, &context, Severity::Write).await?.pop() {
            for row in trips.rows(&self.target.table, key, Severity::Write).await? {
                match self.judge(&row, &context, &returned)? {
                    Verdict::Keep => {}
                    Verdict::Delete => changes.push((row, None)),
                    Verdict::Replace(new) => changes.push((row, Some(new))),
                }
            }
        }
        let count = changes.len() as u64;
        self.target.replacement(changes, self.moves, &mut points);
        trips.send(points).await.map_err(|error| self.target.explain_duplicate(error))?;
        Ok(Outcome::written(self.verb(), count, returned.map(|rows| std::mem::take(&mut *rows.lock()))))
    }

    fn judge(&self, row: &Row, context: &Context, returned: &Returned) -> Result<Verdict> {
        let values: Values = row.values().collect();
        if !self.rewrite.applies(&values, context)? {
            return Ok(Verdict::Keep);
        }
        let new = (!self.deletes).then(|| self.rewrite.apply(&values, context)).transpose()?;
        if let Some(returned) = returned {
            let shown: Values = new.as_ref().unwrap_or(row).values().collect();
            returned.lock().push(formula::project(&self.returning, &shown, context)?);
        }
        Ok(new.map_or(Verdict::Delete, Verdict::Replace))
    }
}
