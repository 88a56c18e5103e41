//! Counters and sizes, gathered from every node.

use std::sync::Arc;

use ampdb_bynet::{self as bynet, Priority, broadcast};
use ampdb_rows::Table;
use futures::future::join_all;

use crate::{
    amp::amp,
    locking::{lock_nodes, lock_site},
};

pub struct TableSize {
    pub table: Arc<Table>,
    pub amp: usize,
    pub rows: u64,
    pub bytes: u64,
    pub runs: usize,
}

pub struct AmpStatistics {
    /// `amp-0`, `amp-1` and so on, or `gatekeeper`.
    pub node: String,
    pub counters: Vec<(&'static str, u64)>,
}

/// The committed size of every table on every AMP.
pub async fn table_sizes() -> Vec<TableSize> {
    let measure = async || {
        let amp = amp();
        let size = |table: &Arc<Table>| {
            let store = amp.store.table(table.id);
            TableSize {
                table: table.clone(),
                amp: amp.number,
                rows: store.rows(),
                bytes: store.bytes(),
                runs: store.run_count(),
            }
        };
        amp.catalog.borrow().tables().map(size).collect::<Vec<_>>()
    };
    broadcast(Priority::Latency, measure).await.into_iter().flatten().collect()
}

pub async fn statistics() -> Vec<AmpStatistics> {
    join_all(lock_nodes().map(|node| bynet::ask(node, count))).await
}

fn count() -> AmpStatistics {
    let mut counters = lock_site().counters().to_vec();
    counters.push(("ring_depth", bynet::ring_depth() as u64));
    if bynet::here() == bynet::amps() {
        return AmpStatistics { node: "gatekeeper".into(), counters };
    }
    let amp = amp();
    let (store, tables) = (&amp.store, amp.store.tables());
    let (hits, misses) = store.volume.cache_hits_and_misses();
    counters.extend(store.counters());
    counters.extend([
        ("commits", amp.commits.get()),
        ("sessions", amp.sessions.borrow().len() as u64),
        ("rows", tables.iter().map(|table| table.rows()).sum()),
        ("bytes_stored", tables.iter().map(|table| table.bytes()).sum()),
        ("bytes_written", store.volume.directory.bytes_written()),
        ("runs", tables.iter().map(|table| table.run_count() as u64).sum()),
        ("merge_backlog", store.merge_backlog() as u64),
        ("cache_hits", hits),
        ("cache_misses", misses),
    ]);
    if amp.number == 0 {
        let memory = &amp.system.memory;
        counters.extend([
            ("memory_limit", memory.limit()),
            ("memory_reserved", memory.reserved()),
            ("memory_cached", memory.cached()),
        ]);
    }
    AmpStatistics { node: format!("amp-{}", amp.number), counters }
}
