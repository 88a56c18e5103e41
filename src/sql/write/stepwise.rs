//! Writes that the engine cannot settle on the row's own AMP: the rows are read first, and then changed
//! together with their entries in the subtables.

use std::sync::Arc;

use ampdb_engine::{Action, Conflict, Point, Verdict};
use ampdb_locks::Severity;
use ampdb_rows::{Result, Row, hash};
use foldhash::{HashMap, HashSet};

use super::trips::whole_rows;
use super::{OnConflict, Target, Trips, UniqueIndex, pick};
use crate::formula::{Context, Values};

/// The most rows whose keys are looked up in one trip.
const WAVE_ROWS: usize = 2048;

fn part(row: &Row, columns: &[usize]) -> Row {
    pick(&row.values().collect::<Values>(), columns)
}

impl Target {
    /// The points that replace or delete stored rows, all of one primary index value. With `moves`, the new
    /// rows may have another.
    pub fn replacement(&self, changes: Vec<(Row, Option<Row>)>, moves: bool, points: &mut Vec<Point>) {
        let Some(key) = changes.first().map(|(old, _)| part(old, &self.table.primary_index)) else { return };
        let (mut verdicts, mut insertions) = (HashMap::default(), Vec::new());
        for (old, new) in changes {
            for subtable in self.subtables() {
                let entry = new.as_ref().map(|new| part(new, &subtable.columns));
                if entry != Some(part(&old, &subtable.columns)) {
                    points.push(subtable.removal(part(&old, subtable.key_columns())));
                    insertions.extend(entry.map(|entry| subtable.insertion(entry)));
                }
            }
            let (moved, in_place) = if moves { (new, None) } else { (None, new) };
            let action = moved.map(|row| Action::Insert { row, conflict: Conflict::Error });
            insertions.extend(action.map(|action| Point { table: self.table.clone(), action }));
            verdicts.insert(old, in_place);
        }
        let rewrite = Arc::new(move |row: &Row| {
            Ok(verdicts
                .get(row)
                .map_or(Verdict::Keep, |new| new.clone().map_or(Verdict::Delete, Verdict::Replace)))
        });
        points.push(Point { table: self.table.clone(), action: Action::Change { key, rewrite } });
        // Every old key goes before any new one comes, so that rows can swap theirs.
        points.append(&mut insertions);
    }

    /// Equal for rows that have one value of the key.
    fn fingerprint(&self, key: &UniqueIndex, row: &Row) -> u64 {
        let columns = key.columns.iter().map(|&column| &self.table.columns[column]);
        hash::fingerprint(part(row, &key.columns).values().zip(columns))
    }
}

impl OnConflict {
    /// Has the effect of inserting the rows one after another. Gives those that were stored, as they now are.
    pub async fn insert(
        &self,
        trips: &mut Trips<'_>,
        target: &Target,
        mut rows: &[Row],
        context: &Context<'_>,
    ) -> Result<Vec<Row>> {
        let (mut stored, mut size) = (Vec::new(), WAVE_ROWS);
        while !rows.is_empty() {
            let wave = &rows[..size.min(rows.len())];
            let mut rivals = vec![None; wave.len()];
            for key in &self.arbiters {
                find(trips, target, key, wave, &mut rivals).await?;
            }
            let (mut points, mut written, mut done) = (Vec::new(), HashSet::default(), 0);
            let prints = |row: &Row| -> Vec<_> {
                self.arbiters.iter().map(|key| target.fingerprint(key, row)).enumerate().collect()
            };
            for (row, rival) in wave.iter().zip(rivals) {
                // What was found for it no longer holds, so it opens the next wave.
                if prints(row).iter().any(|print| written.contains(print)) {
                    break;
                }
                done += 1;
                let new = match (rival, &self.update) {
                    (None, _) => {
                        target.insertion(row.clone(), Conflict::Error, &mut points);
                        row.clone()
                    }
                    (Some(old), Some(update)) if let Some(new) = update.upsert(&old, row, context)? => {
                        written.extend(prints(&old));
                        let index = &target.table.primary_index;
                        let moves = part(&old, index) != part(&new, index);
                        target.replacement(vec![(old, Some(new.clone()))], moves, &mut points);
                        new
                    }
                    _ => continue,
                };
                written.extend(prints(&new));
                stored.push(new);
            }
            trips.send(points).await.map_err(|error| target.explain_duplicate(error))?;
            (rows, size) = (&rows[done..], WAVE_ROWS.min(2 * done));
        }
        Ok(stored)
    }
}

/// For each row that has no rival yet, the stored row with its value of the key. With no primary index to
/// lead to that row, its subtable entry stands for it.
async fn find(
    trips: &mut Trips<'_>,
    target: &Target,
    key: &UniqueIndex,
    rows: &[Row],
    rivals: &mut [Option<Row>],
) -> Result<()> {
    let table = &target.table;
    let open = (0..rows.len()).filter(|&at| rivals[at].is_none());
    let places: Vec<(usize, Row)> = match &key.subtable {
        None => open.map(|at| (at, part(&rows[at], &table.primary_index))).collect(),
        Some(subtable) => {
            let entry =
                |at: usize| whole_rows(&subtable.table, part(&rows[at], &key.columns), Severity::Write);
            let entries = trips.send(open.clone().map(entry).collect()).await?;
            let place = |entry: Row| entry.values().skip(key.columns.len()).collect();
            open.zip(entries).filter_map(|(at, mut found)| Some((at, place(found.rows.pop()?)))).collect()
        }
    };
    if table.primary_index.is_empty() {
        places.into_iter().for_each(|(at, entry)| rivals[at] = Some(entry));
        return Ok(());
    }
    let points = places.iter().map(|(_, place)| whole_rows(table, place.clone(), Severity::Write));
    for (found, &(at, _)) in trips.send(points.collect()).await?.into_iter().zip(&places) {
        let same = |stored: &Row, column: usize| {
            table.columns[column].same_key(stored.get(column), rows[at].get(column))
        };
        rivals[at] =
            found.rows.into_iter().find(|stored| key.columns.iter().all(|&column| same(stored, column)));
    }
    Ok(())
}
