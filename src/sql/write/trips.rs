//! Work by key that takes several trips to the AMPs, because each tells which rows the next one needs.
//!
//! A statement that is a whole transaction must not deadlock, so it never waits while it holds a lock. When a
//! later trip would wait, it lets go, takes every lock that it has met in the global order, and starts again.

use std::sync::Arc;

use ampdb_engine::{Action, Interrupt, Point, PointResult, Transaction, Wait};
use ampdb_locks::{Lock, Severity, Target};
use ampdb_rows::{Code, Result, Row, Table, hash};

use super::pick;
use crate::formula::Values;

pub(crate) struct Trips<'a> {
    txn: &'a mut Transaction,
    interrupt: Interrupt,
    wait: Wait,
    /// The locks of its trips so far, if the transaction has done nothing else and so can let go.
    met: Option<Vec<Lock>>,
    held_up: bool,
}

fn lock_of(Point { table, action }: &Point) -> Lock {
    let (key, severity) = match action {
        Action::Select { key, severity, .. } => (key, *severity),
        Action::Change { key, .. } => (key, Severity::Write),
        Action::Insert { row, .. } => {
            (&pick(&row.values().collect::<Values>(), &table.primary_index), Severity::Write)
        }
    };
    let types = table.primary_index.iter().map(|&column| table.columns[column].data_type);
    let target = match table.primary_index[..] {
        [] => Target::Table(table.name.clone()),
        _ => Target::RowHash(table.name.clone(), hash::of_values(key.values().zip(types))),
    };
    Lock { target, severity }
}

impl<'a> Trips<'a> {
    /// `first` says that the transaction holds no lock and has changed nothing.
    pub fn new(txn: &'a mut Transaction, interrupt: Interrupt, wait: Wait, first: bool) -> Trips<'a> {
        Trips { txn, interrupt, wait, met: (first && !wait.nowait).then(Vec::new), held_up: false }
    }

    pub async fn send(&mut self, points: Vec<Point>) -> Result<Vec<PointResult>> {
        if points.is_empty() {
            return Ok(Vec::new());
        }
        self.interrupt.check()?;
        let holds_locks = self.met.as_ref().is_some_and(|met| !met.is_empty());
        if let Some(met) = &mut self.met {
            met.extend(points.iter().map(lock_of));
        }
        let wait = Wait { nowait: self.wait.nowait || holds_locks, ..self.wait };
        let results = self.txn.points(points, wait, false).await.map_err(|failure| failure.error);
        self.held_up = holds_locks && results.as_ref().is_err_and(|error| error.code() == Code::LockRefused);
        results
    }

    /// The whole rows under one value of the primary index.
    pub async fn rows(&mut self, table: &Arc<Table>, key: Row, severity: Severity) -> Result<Vec<Row>> {
        Ok(self.send(vec![whole_rows(table, key, severity)]).await?.remove(0).rows)
    }

    /// After an error. If a trip was only held up, this waits for its locks and says to start again.
    pub async fn recover(&mut self) -> Result<bool> {
        let Some(met) = self.met.as_ref().filter(|_| std::mem::take(&mut self.held_up)) else {
            return Ok(false);
        };
        self.txn.rollback();
        self.txn.lock(met.clone(), self.wait).await.map(|()| true)
    }
}

pub(super) fn whole_rows(table: &Arc<Table>, key: Row, severity: Severity) -> Point {
    let columns = (0..table.columns.len()).collect();
    Point { table: table.clone(), action: Action::Select { key, columns, severity } }
}
