//! Breaks deadlocks among transactions of several statements. It runs on AMP 0, when there are waits.

use std::{cell::Cell, collections::HashSet, time::Duration};

use ampdb_bynet::{self as bynet, Priority, sleep, spawn};
use ampdb_locks::{Wait, deadlocks};
use ampdb_rows::{Code, Error};

use super::{describe, entries, lock_site, site_name};

/// Most waits end by themselves within this.
const PATIENCE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Detector {
    due: Cell<bool>,
    running: Cell<bool>,
    pub(super) deadlocks: Cell<u64>,
}

pub(super) fn wake() {
    let site = lock_site();
    site.detector.due.set(true);
    if site.detector.running.replace(true) {
        return;
    }
    spawn(Priority::Latency, async move {
        while site.detector.due.get() {
            sleep(PATIENCE).await;
            site.detector.due.set(false);
            // After any cycle it looks again, in case the victims did not end them all.
            let found = detect().await;
            site.detector.due.update(|due| due || found);
        }
        site.detector.running.set(false);
    });
}

async fn waits() -> Vec<Wait> {
    let edges = entries(false).await.into_iter().flat_map(|(site, entry)| {
        let (ticket, blockers) = entry.waits.unwrap_or_default();
        // The search takes the last first. Holders come first here, and make the shortest cycles.
        blockers.into_iter().rev().map(move |blocker| Wait {
            waiter: entry.txn,
            blocker,
            site,
            ticket,
            object: entry.object,
            mode: entry.mode,
        })
    });
    edges.collect()
}

async fn detect() -> bool {
    let first = waits().await;
    if deadlocks(&first).is_empty() {
        return false;
    }
    // Sites answer at different moments. Waits that two looks both saw were all there at once.
    let first: HashSet<_> = first.into_iter().collect();
    let lasting: Vec<_> = waits().await.into_iter().filter(|wait| first.contains(wait)).collect();
    for cycle in deadlocks(&lasting) {
        let (Wait { waiter, site, ticket, .. }, error) = (cycle[0], explain(&cycle));
        lock_site().detector.deadlocks.update(|deadlocks| deadlocks + 1);
        bynet::send(site.node(), move || {
            if lock_site().is_waiting(site, waiter, ticket) {
                lock_site().withdraw(site, waiter, error);
            }
        });
    }
    true
}

fn explain(cycle: &[Wait]) -> Error {
    let link = |wait: &Wait| {
        let (waiter, blocker) = (wait.waiter.session, wait.blocker.session);
        format!(
            "session {waiter} waits for session {blocker}, for a {} lock on {} ({})",
            wait.mode,
            describe(wait.object),
            site_name(wait.site)
        )
    };
    let links: Vec<_> = cycle.iter().map(link).collect();
    Error::new(Code::Deadlock, format!("transaction aborted due to deadlock: {}", links.join("; ")))
        .with_hint("Run the transaction again.")
}
