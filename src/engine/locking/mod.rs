//! Carries out the lock protocol of `ampdb_locks` over the BYNET.

mod acquire;
mod detector;
mod site;

use std::{ops::Range, time::Duration};

pub(crate) use acquire::Watch;
use ampdb_bynet as bynet;
use ampdb_locks::{Entry, Object, Placement, Site};
use futures::future::join_all;
pub(crate) use site::{LockSite, lock_site, refusal};

use crate::{amp::amp, catalog};

/// How long a statement is willing to wait for a lock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wait {
    pub nowait: bool,
    pub timeout: Option<Duration>,
}

/// One lock that is held or waited for, at one site.
#[derive(Clone, Debug)]
pub struct LockInfo {
    pub session: u32,
    /// `gatekeeper`, `gatekeeper on AMP 1` or `AMP 1`.
    pub site: String,
    /// `database`, `table` or `row hash`.
    pub level: &'static str,
    /// None for what its transaction is still creating.
    pub database: Option<String>,
    pub table: Option<String>,
    pub row_hash: Option<u32>,
    /// As `READ` or `INTENTION WRITE`.
    pub mode: String,
    pub granted: bool,
    /// The sessions in a waiter's way.
    pub blockers: Vec<u32>,
}

/// Every node with a lock table.
pub(crate) fn lock_nodes() -> Range<usize> {
    0..bynet::amps() + usize::from(amp().system.placement == Placement::Dedicated)
}

async fn entries(holders: bool) -> Vec<(Site, Entry)> {
    join_all(lock_nodes().map(|node| bynet::ask(node, move || lock_site().entries(holders)))).await.concat()
}

/// Who holds and who waits for what, at every site.
pub async fn locks() -> Vec<LockInfo> {
    let describe = |(site, entry): (Site, Entry)| {
        let (database, table) = names(entry.object);
        LockInfo {
            session: entry.txn.session,
            site: site_name(site),
            level: level(entry.object),
            database,
            table,
            row_hash: entry.object.row_hash().map(|hash| hash.0),
            mode: entry.mode.to_string(),
            granted: entry.waits.is_none(),
            blockers: entry
                .waits
                .into_iter()
                .flat_map(|(_, blockers)| blockers)
                .map(|txn| txn.session)
                .collect(),
        }
    };
    entries(true).await.into_iter().map(describe).collect()
}

fn site_name(site: Site) -> String {
    match site {
        Site::Gatekeeper(node) if node == bynet::amps() => "gatekeeper".into(),
        Site::Gatekeeper(amp) => format!("gatekeeper on AMP {amp}"),
        Site::Amp(amp) => format!("AMP {amp}"),
    }
}

fn level(object: Object) -> &'static str {
    match (object.row_hash(), object.parent()) {
        (Some(_), _) => "row hash",
        (_, Some(_)) => "table",
        _ => "database",
    }
}

/// Locks know only digests, so names come from the catalog.
fn names(object: Object) -> (Option<String>, Option<String>) {
    let (catalog, is_within) = (catalog(), |outer: Object| object.lineage().any(|own| own == outer));
    let database = catalog.databases().find(|name| is_within(Object::database(name)));
    let table = catalog.tables().find(|table| is_within(Object::table(&table.name)));
    (database.map(String::from), table.map(|table| table.name.table.to_string()))
}

/// As in `row hash 0A1B2C3D of table shop.orders`.
pub(crate) fn describe(object: Object) -> String {
    let (database, table) = names(object);
    let [database, table] = [database, table].map(|name| name.unwrap_or_else(|| "(new)".into()));
    match (object.row_hash(), object.parent()) {
        (Some(hash), _) => format!("row hash {:08X} of table {database}.{table}", hash.0),
        (_, Some(_)) => format!("table {database}.{table}"),
        _ => format!("database {database}"),
    }
}
