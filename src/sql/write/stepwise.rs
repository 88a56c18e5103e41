//! ON CONFLICT one row at a time, for the cases that the engine cannot settle on the row's own AMP.

use std::sync::Arc;

use ampdb_engine::{Action, Conflict, Point, PointResult, Transaction, Verdict, Wait};
use ampdb_locks::Severity;
use ampdb_rows::{Result, Row, Table};

use super::{OnConflict, Target, UniqueIndex, pick};
use crate::formula::{Context, Values};

/// Gives the row as it is now stored, unless nothing was done.
pub(crate) async fn insert_stepwise(
    txn: &mut Transaction,
    wait: Wait,
    target: &Target,
    on_conflict: &OnConflict,
    mut row: Row,
    context: &Context<'_>,
) -> Result<Option<Row>> {
    let mut steps = Steps { txn, wait, target };
    let mut points = Vec::new();
    for key in &on_conflict.arbiters {
        let Some(stored) = steps.find(key, &row).await? else { continue };
        let Some(rewrite) = &on_conflict.update else { return Ok(None) };
        let Some(updated) = rewrite.upsert(&stored, &row, context)? else { return Ok(None) };
        let values: Values = stored.values().collect();
        points.extend(
            target.subtables().map(|subtable| subtable.removal(pick(&values, subtable.key_columns()))),
        );
        let key = pick(&values, &target.table.primary_index);
        drop(values);
        let rewrite =
            Arc::new(move |row: &Row| Ok(if *row == stored { Verdict::Delete } else { Verdict::Keep }));
        steps
            .send(vec![Point { table: target.table.clone(), action: Action::Change { key, rewrite } }])
            .await?;
        row = updated;
        break;
    }
    target.insertion(row.clone(), Conflict::Error, &mut points);
    steps.send(points).await?;
    Ok(Some(row))
}

struct Steps<'a> {
    txn: &'a mut Transaction,
    wait: Wait,
    target: &'a Target,
}

impl Steps<'_> {
    async fn send(&mut self, points: Vec<Point>) -> Result<Vec<PointResult>> {
        let results = self.txn.points(points, self.wait, false).await;
        results.map_err(|failure| self.target.explain_duplicate(failure.error))
    }

    async fn select(&mut self, table: &Arc<Table>, key: Row) -> Result<Vec<Row>> {
        let action =
            Action::Select { key, columns: (0..table.columns.len()).collect(), severity: Severity::Write };
        Ok(self.send(vec![Point { table: table.clone(), action }]).await?.remove(0).rows)
    }

    /// The stored row that has the new row's value of a key. With no primary index, its subtable entry.
    async fn find(&mut self, key: &UniqueIndex, row: &Row) -> Result<Option<Row>> {
        let (table, values) = (&self.target.table, row.values().collect::<Values>());
        let primary_index = match &key.subtable {
            None => pick(&values, &table.primary_index),
            Some(subtable) => match self.select(&subtable.table, pick(&values, &key.columns)).await?.pop() {
                Some(entry) if !table.primary_index.is_empty() => {
                    entry.values().skip(key.columns.len()).collect()
                }
                entry => return Ok(entry),
            },
        };
        let same_key = |stored: &Row| {
            key.columns
                .iter()
                .all(|&column| table.columns[column].same_key(stored.get(column), values[column]))
        };
        Ok(self.select(table, primary_index).await?.into_iter().find(same_key))
    }
}
