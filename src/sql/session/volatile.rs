//! Volatile tables are ordinary tables in a hidden database of the session's own.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use ampdb_bynet::{Priority, spawn};
use ampdb_engine::catalog;
use ampdb_rows::{Name, Result};

use super::Session;
use crate::dictionary::DBC;
use crate::formula;
use crate::parser::statement::Definition;
use crate::plan::Locks;
use crate::schema::{Lifetime, TableRules};
use crate::write::Target;

const PREFIX: &str = "#volatile-";
/// Tells this process's databases from those that an earlier one left behind.
static OWN_PREFIX: LazyLock<String> = LazyLock::new(|| format!("{PREFIX}{}-", formula::now()));

pub(super) struct Volatile {
    pub database: Name,
    pub used: bool,
    /// Whether some table is ON COMMIT DELETE ROWS.
    pub empties_at_commit: bool,
}

impl Volatile {
    pub fn new() -> Volatile {
        static SESSIONS: AtomicU64 = AtomicU64::new(0);
        let database = format!("{}{}", *OWN_PREFIX, SESSIONS.fetch_add(1, Ordering::Relaxed)).into();
        Volatile { database, used: false, empties_at_commit: false }
    }
}

impl Drop for Volatile {
    fn drop(&mut self) {
        if self.used {
            drop_database(self.database.clone());
        }
    }
}

/// Drops the tables of sessions that a crash or a stop cut short.
pub(super) fn sweep_once() {
    thread_local!(static SWEPT: Cell<bool> = const { Cell::new(false) });
    if !SWEPT.replace(true) {
        let left =
            |database: &Name| database.key().starts_with(PREFIX) && !database.key().starts_with(&*OWN_PREFIX);
        let databases: BTreeSet<_> =
            catalog().tables().map(|table| table.name.database.clone()).filter(left).collect();
        databases.into_iter().for_each(drop_database);
    }
}

fn drop_database(database: Name) {
    spawn(Priority::Background, async move {
        let mut session = Session::on(Name::new(DBC), "dropping volatile tables".into());
        // If this fails the tables stay hidden, and the next start tries again.
        if session.define(&Definition::DropVolatile(database), &Locks::default()).await.is_ok() {
            let _ = session.commit().await;
        }
    });
}

impl Session {
    pub(super) async fn empty_volatile_tables(&mut self) -> Result<()> {
        let (scope, mut locks) = (self.scope(), Locks::default());
        for table in scope.catalog.tables().filter(|table| table.name.database == scope.volatile) {
            if TableRules::of(table)?.lifetime == Lifetime::Transaction {
                locks.write(&*Target::new(&scope, table.clone(), &[])?);
            }
        }
        self.lock(&locks).await?;
        for table in &locks.tables {
            self.txn().truncate(table).await?;
        }
        Ok(())
    }
}
