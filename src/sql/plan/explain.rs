//! EXPLAIN: numbered English, made from the lock set and the steps that execution would use.

use ampdb_engine::{Edit, gatekeeper_amp};
use ampdb_locks::{Lock, Object, Severity, Target};
use ampdb_rows::{Row, Table, Value};

use super::Locks;
use crate::ddl::Step;
use crate::parser::statement::CopyConflict;
use crate::point::{KeyValue, PointPlan};
use crate::schema::shown;
use crate::write::{self, DeleteRange, Effect, Layout, OnConflict};
use crate::{compose, scope::Scope};

/// Each step is a sentence that begins with "We".
#[derive(Default)]
pub(crate) struct Explanation {
    steps: Vec<String>,
    pub ending: Option<String>,
}

fn severity(severity: Severity) -> String {
    severity.to_string().to_lowercase()
}

/// The AMPs that a key's rows are found on, and its index.
fn way(key: &KeyValue, table: &Table) -> (&'static str, &'static str) {
    match key.subtable {
        Some(_) => ("two-AMP", "unique secondary index"),
        None if key.count() > 1 => ("group-AMPs", "unique primary index"),
        None => ("single-AMP", if table.unique { "unique primary index" } else { "primary index" }),
    }
}

fn on_conflict(on_conflict: Option<&OnConflict>) -> String {
    on_conflict.map_or(String::new(), |on_conflict| {
        let lookup = if on_conflict.stepwise { " Each row's keys are looked up first." } else { "" };
        let result = if on_conflict.update.is_some() { "updates the stored row" } else { "is skipped" };
        format!("{lookup} A row whose key is taken {result}.")
    })
}

impl Explanation {
    pub fn push(&mut self, step: String) {
        self.steps.push(step);
    }

    /// In the order in which the engine takes them.
    pub fn locks(&mut self, locks: &Locks) {
        let mut set: Vec<&Lock> = locks.set.iter().collect();
        set.sort_by_key(|lock| Object::from(&lock.target));
        let refusal = if locks.nowait { ", and give up if it is not free" } else { "" };
        for lock in set {
            let severity = severity(lock.severity);
            let gatekeeper = match &lock.target {
                Target::Table(name) => gatekeeper_amp(name)
                    .map_or("the dedicated gatekeeper".into(), |amp| format!("the gatekeeper on AMP {amp}")),
                _ => "its gatekeeper".into(),
            };
            let pseudo = |object: &str| {
                format!(
                    "We lock a distinct \"pseudo table\" for {severity} on a RowHash at {gatekeeper} to prevent \
                     global deadlock for {object}{refusal}."
                )
            };
            match &lock.target {
                Target::Database(name) => {
                    self.push(pseudo(&format!("database {name}")));
                    self.push(format!("We lock database {name} for {severity} on all AMPs."));
                }
                Target::Table(name) => {
                    self.push(pseudo(&shown(name)));
                    self.push(format!("We lock {} for {severity} on all AMPs.", shown(name)));
                }
                Target::RowHash(name, _) => {
                    self.push(format!(
                        "We lock one RowHash of {} for {severity} on its own AMP{refusal}.",
                        shown(name)
                    ));
                }
            }
        }
    }

    pub fn point(&mut self, point: &PointPlan) {
        let residual = |residual: &Option<_>| match residual {
            Some(condition) => format!("with a residual condition of {condition}"),
            None => "with no residual conditions".to_string(),
        };
        match point {
            PointPlan::Lookup(lookup) => {
                let (amps, index) = way(&lookup.key, &lookup.table);
                self.push(format!(
                    "We do a {amps} RETRIEVE step from {} by way of the {index} \"{}\" {}, locking the row hash for {}.",
                    shown(&lookup.table.name),
                    lookup.key.text,
                    residual(&lookup.key.residual),
                    severity(lookup.severity),
                ));
                self.ending = Some("The rows are sent directly back to the user.".into());
            }
            PointPlan::Change(change) => {
                let table = &change.target.table;
                let (amps, index) = way(&change.key, table);
                self.push(format!(
                    "We do a {amps} {} step on {} by way of the {index} \"{}\" {}, locking the row hash for write.",
                    change.verb(),
                    shown(&table.name),
                    change.key.text,
                    residual(&change.key.residual),
                ));
                if change.moves {
                    self.push(
                        "We move each row to the AMP of its new row hash, locking that for write.".into(),
                    );
                }
                if change.rekeys {
                    self.subtables(
                        &change.target,
                        if change.deletes { "remove the keys from" } else { "replace the keys in" },
                    );
                }
            }
            PointPlan::Insert(insert) => {
                let (table, rows) = (shown(&insert.target.table.name), insert.tuples.len());
                let conflict = on_conflict(insert.on_conflict.as_ref());
                self.push(match rows {
                    _ if insert.is_bulk(1) => {
                        format!("We do an all-AMPs MERGE step of {rows} rows into {table}, sorted by row hash.{conflict}")
                    }
                    1 => format!("We do a single-AMP INSERT step into {table}, locking the row hash for write.{conflict}"),
                    _ => format!(
                        "We do an INSERT step of {rows} rows into {table}, each on its own AMP, locking their row \
                         hashes for write.{conflict}"
                    ),
                });
                self.subtables(&insert.target, "add the new keys to");
            }
        }
    }

    fn subtables(&mut self, target: &write::Target, doing: &str) {
        for subtable in target.subtables() {
            let key = compose::listed(
                subtable.key_columns().iter().map(|&column| &target.table.columns[column].name),
            );
            self.push(format!(
                "We {doing} the subtable of the unique secondary index ({key}), on the keys' own AMPs."
            ));
        }
    }

    pub fn copy_in(&mut self, target: &write::Target, conflict: CopyConflict, locks: &Locks) {
        let table = shown(&target.table.name);
        self.push(format!(
            "We send the client's rows to their AMPs by row hash, which stage them for {table} with no lock."
        ));
        self.locks(locks);
        let taken = match conflict {
            CopyConflict::Error => "fails the statement",
            CopyConflict::Skip => "is skipped",
            CopyConflict::Replace => "replaces the stored row",
        };
        self.push(format!(
            "We do an all-AMPs MERGE step of the staged rows into {table}. A row whose key is taken {taken}."
        ));
        self.subtables(target, "add the new keys to");
    }

    /// What follows the steps of its query.
    pub fn modify(&mut self, layout: &Layout) {
        let target = &layout.target;
        let table = shown(&target.table.name);
        for clause in &layout.clauses {
            let rekeyed = target.is_indexed(clause.values.iter().map(|&(column, _)| column));
            let (step, doing) = match clause.effect {
                Effect::Insert | Effect::Copy => {
                    let spread = match target.table.primary_index.is_empty() {
                        true => "which is spread over the AMPs",
                        false => "which is redistributed by hash of the primary index",
                    };
                    let skipped =
                        if layout.skip_duplicate_rows { " Duplicate rows are skipped." } else { "" };
                    let conflict = on_conflict(layout.on_conflict.as_ref());
                    (
                        format!("MERGE step into {table} from Spool 1, {spread}.{skipped}{conflict}"),
                        Some("add the new keys to"),
                    )
                }
                Effect::Verify => (format!("check of Spool 1 against the new definition of {table}."), None),
                Effect::Update if layout.moves_rows(clause) => (
                    format!(
                        "UPDATE step on {table} from Spool 1: each row is deleted by its Row ID and inserted under its new hash."
                    ),
                    Some("replace the keys in"),
                ),
                Effect::Update => (
                    format!("UPDATE step on {table} from Spool 1 by way of the Row ID."),
                    rekeyed.then_some("replace the keys in"),
                ),
                Effect::Delete => (
                    format!("DELETE step on {table} from Spool 1 by way of the Row ID."),
                    Some("remove the keys from"),
                ),
            };
            self.push(format!("We do an all-AMPs {step}"));
            doing.into_iter().for_each(|doing| self.subtables(target, doing));
        }
    }

    pub fn delete_range(&mut self, deletion: &DeleteRange) {
        self.push(format!(
            "We do an all-AMPs DELETE step on the partitions of {} with \"{}\", which drops whole pages and \
             logs only the range.",
            shown(&deletion.target.table.name),
            deletion.text
        ));
    }

    pub fn empty(&mut self, target: &write::Target) {
        for table in target.tables() {
            self.push(format!(
                "We do an all-AMPs DELETE step on {} that drops its runs whole and reads no row.",
                shown(&table.name)
            ));
        }
    }

    pub fn definition(&mut self, scope: &Scope, step: &Step) {
        match step {
            Step::Edit(Edit::PutTable(table)) => {
                self.push(format!("We store the definition of {}.", shown(&table.name)))
            }
            Step::Edit(Edit::DropTable(id)) => {
                let table = scope.catalog.tables().find(|table| table.id == *id);
                self.steps.extend(
                    table.map(|table| format!("We drop {} and its rows on all AMPs.", shown(&table.name))),
                );
            }
            Step::Edit(Edit::Put { kind, .. }) => self.push(format!("We store the {kind} in the catalog.")),
            Step::Edit(Edit::Remove { kind, .. }) => {
                self.push(format!("We remove the {kind} from the catalog."))
            }
            Step::Modify(modify) => self.modify(&modify.layout),
            Step::DeleteRange(table, _) => self.push(format!(
                "We drop the pages of a range of partitions of {} on all AMPs.",
                shown(&table.name)
            )),
            Step::EndSessions(user) => self.push(format!("We end the sessions of {user}.")),
            Step::Resample(table) => {
                self.push(format!("We discard the estimates for {}.", shown(&table.name)))
            }
        }
    }

    /// One row for each step. `ends` says whether the transaction ends on all AMPs in a step of its own.
    pub fn rows(mut self, ends: bool) -> Vec<Row> {
        if ends {
            self.push(
                "We send out an END TRANSACTION step to all AMPs involved in processing the request.".into(),
            );
        }
        let last = self.steps.len().saturating_sub(1);
        let line = |(number, step): (usize, &String)| {
            let opening = match number {
                0 => "First, we ",
                1 if last > 1 || !ends => "Next, we ",
                _ if number == last => "Finally, we ",
                _ => "We ",
            };
            let step =
                step.strip_prefix("We ").map_or_else(|| step.clone(), |rest| format!("{opening}{rest}"));
            format!("{}) {step}", number + 1)
        };
        let lines = self
            .steps
            .iter()
            .enumerate()
            .map(line)
            .chain(self.ending.iter().map(|ending| format!("-> {ending}")));
        lines.map(|line| [Value::Bytes(line.as_bytes())].into_iter().collect()).collect()
    }
}
