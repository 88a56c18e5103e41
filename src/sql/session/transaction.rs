//! Where transactions begin and end. Outside BEGIN or BT, one lasts until the client's next Sync.

use ampdb_engine::{Savepoint, Transaction, Wait};
use ampdb_rows::{Code, Error, Name, Result};

use super::Session;
use crate::plan::Locks;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Idle,
    InTransaction,
    Failed,
}

/// What BEGIN or BT has opened.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Block {
    None,
    /// Only the outermost of nested BT and ET pairs counts.
    Open {
        depth: u32,
    },
    Failed,
}

/// The engine's transaction, which begins with the first statement that needs one.
pub(super) struct Open {
    pub txn: Transaction,
    pub written: bool,
    pub savepoints: Vec<(Name, Savepoint)>,
}

impl Session {
    pub fn status(&self) -> Status {
        match self.block {
            Block::None => Status::Idle,
            Block::Open { .. } => Status::InTransaction,
            Block::Failed => Status::Failed,
        }
    }

    /// Ends a request: commits, unless BEGIN or BT is in force.
    pub async fn sync(&mut self) -> Result<()> {
        self.link.set_statement(None);
        match (self.block, &self.open) {
            (Block::None, Some(_)) => Box::pin(self.commit()).await?,
            (Block::None, None) => self.end_transaction(true),
            _ => {}
        }
        Ok(())
    }

    /// What any error does to the transaction. Locks are let go at once unless a savepoint could revive it.
    pub fn fail(&mut self) {
        self.link.set_statement(None);
        if self.block == Block::None || self.settings.teradata {
            return self.rollback();
        }
        self.block = Block::Failed;
        self.open.take_if(|open| open.savepoints.is_empty());
    }

    /// `fail`, for an error that is known.
    pub(super) fn failed(&mut self, error: Error) -> Error {
        // The others in the cycle are waiting for these locks.
        if error.code() == Code::Deadlock {
            self.open = None;
        }
        self.fail();
        error
    }

    pub(super) fn check_not_failed(&self) -> Result<()> {
        if self.block != Block::Failed {
            return Ok(());
        }
        Err(Error::new(
            Code::FailedTransaction,
            "the transaction has failed, and statements are ignored until ROLLBACK",
        ))
    }

    pub(super) fn begun(&mut self) -> &mut Open {
        let link = &self.link;
        self.open.get_or_insert_with(|| Open {
            txn: Transaction::begin(link),
            written: false,
            savepoints: Vec::new(),
        })
    }

    pub(super) fn txn(&mut self) -> &mut Transaction {
        &mut self.begun().txn
    }

    pub(super) fn begin_writing(&mut self) -> Result<()> {
        if self.settings.read_only {
            return Err(Error::new(Code::ReadOnly, "a read-only transaction cannot write"));
        }
        self.begun().written = true;
        Ok(())
    }

    pub(super) fn wait(&self, locks: &Locks) -> Wait {
        Wait { nowait: locks.nowait, timeout: self.settings.lock_timeout }
    }

    /// Fails with `Code::Stale` if a table's definition changed before the locks were granted.
    pub(super) async fn lock(&mut self, locks: &Locks) -> Result<()> {
        if locks.set.is_empty() {
            return Ok(());
        }
        let wait = self.wait(locks);
        self.txn().lock(locks.set.clone(), wait).await?;
        let catalog = self.catalog();
        match locks.tables.iter().find(|table| !catalog.is_current(table)) {
            Some(table) => {
                Err(Error::new(Code::Stale, format!("the definition of {} has changed", table.name)))
            }
            None => Ok(()),
        }
    }

    /// Whether the request's last statement may commit as part of its own work.
    pub(super) fn may_commit(&self, last: bool) -> bool {
        last && self.block == Block::None && !self.volatile.empties_at_commit
    }

    pub(super) async fn commit(&mut self) -> Result<()> {
        let (mut result, wrote) = (Ok(()), self.has_written());
        if self.volatile.empties_at_commit && wrote {
            result = self.empty_volatile_tables().await;
        }
        if let Some(mut open) = self.open.take().filter(|_| result.is_ok()) {
            result = open.txn.commit().await;
        }
        self.committed |= wrote && result.is_ok();
        self.end_transaction(result.is_ok());
        result
    }

    /// Clears away a transaction that the engine committed along with its last points.
    pub(super) fn close_committed(&mut self) {
        self.committed |= self.has_written();
        self.end_transaction(true);
    }

    pub(super) fn has_written(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.written)
    }

    /// True once after a transaction that wrote has committed.
    pub fn take_committed(&mut self) -> bool {
        std::mem::take(&mut self.committed)
    }

    pub(super) fn rollback(&mut self) {
        self.end_transaction(false);
    }

    fn end_transaction(&mut self, committed: bool) {
        self.cursors.end_transaction(committed);
        self.open = None;
        self.block = Block::None;
        self.settings.end_transaction(committed);
    }
}
