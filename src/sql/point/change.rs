//! UPDATE and DELETE by the primary index, done on the row's own AMP.

use std::sync::Arc;

use ampdb_engine::{Action, Point, Verdict};
use ampdb_rows::{Result, Row};

use super::Returned;
use super::key::KeyValue;
use crate::formula::{self, Binder, Context, Formula, Values};
use crate::parser::statement::Change;
use crate::write::{Rewrite, Target};

pub(crate) struct ChangeByKey {
    pub target: Arc<Target>,
    pub key: KeyValue,
    rewrite: Rewrite,
    deletes: bool,
    pub returning: Vec<Formula>,
}

impl ChangeByKey {
    /// `None` if the rows are not found by the primary index, or if other AMPs would have to follow suit.
    pub fn bind(binder: &mut Binder, change: &Change, target: &Arc<Target>) -> Option<ChangeByKey> {
        let (table, assignments) = (&target.table, change.assignments.as_deref());
        let elsewhere = match assignments {
            Some(assignments) => target.is_indexed(target.assigned(assignments).ok()?.into_iter()),
            None => target.subtables().next().is_some(),
        };
        if elsewhere || !change.reads_one_table() {
            return None;
        }
        let key =
            KeyValue::find(binder, change.condition.as_ref()?, table, &change.alias, &table.primary_index)?;
        let input = Some((table, &change.alias));
        let rewrite =
            Rewrite::bind(binder, target, input, assignments.unwrap_or_default(), key.residual.as_ref())
                .ok()?;
        Some(ChangeByKey {
            target: target.clone(),
            key,
            rewrite,
            deletes: assignments.is_none(),
            returning: Vec::new(),
        })
    }

    pub fn verb(&self) -> &'static str {
        if self.deletes { "DELETE" } else { "UPDATE" }
    }

    pub(super) fn point(self: &Arc<Self>, params: &Row, points: &mut Vec<Point>) -> Result<Returned> {
        let (now, returned): (_, Returned) =
            (formula::now(), (!self.returning.is_empty()).then(Arc::default));
        if let Some(key) = self.key.evaluate(&Context::new(params, now))? {
            let (change, params, returned) = (self.clone(), params.clone(), returned.clone());
            let rewrite =
                Arc::new(move |row: &Row| change.judge(row, &Context::new(&params, now), &returned));
            points.push(Point { table: self.target.table.clone(), action: Action::Change { key, rewrite } });
        }
        Ok(returned)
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
