//! Locks and transactions, under both placements of the gatekeeper.

mod anomalies;
mod contention;
mod locks;
mod script;

use crate::support::Daemon;

fn daemons() -> impl Iterator<Item = Daemon> {
    ["dedicated", "hashed"].into_iter().map(|placement| Daemon::with_flags(&["--gatekeeper", placement]))
}
