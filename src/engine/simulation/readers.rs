//! Readers that look as often as they can, while commits on all AMPs are published.

use std::sync::Arc;

use ampdb_bynet::{self as bynet, Priority, broadcast, call};
use ampdb_engine::{Conflict, Lock, Session, Severity, Target, Transaction, Wait, catalog};
use ampdb_rows::{Result, Table};
use futures::future::try_join_all;

use crate::{
    machine::{Machine, seeds},
    model::{self, CLIENTS, Item},
};

const COMMITS: u64 = 50;
const ROWS: u64 = 16;

fn table() -> Arc<Table> {
    catalog().table(&model::name("multiset")).unwrap().clone()
}

async fn write() -> Result<()> {
    let session = Session::open("dbc", "simulation");
    let items: Vec<_> =
        (100..).take(ROWS as usize).map(|key| Item { key, owner: CLIENTS, value: 0 }).collect();
    for _ in 0..COMMITS {
        let mut txn = Transaction::begin(&session);
        let load = txn.load(&table(), Conflict::Error);
        let mut writer = load.writer();
        writer.insert(model::batch(&items, &table())).await?;
        writer.finish().await?;
        let lock = Lock { target: Target::Table(table().name.clone()), severity: Severity::Write };
        txn.lock(vec![lock], Wait::default()).await?;
        txn.admit(load).await?;
        txn.commit().await?;
    }
    Ok(())
}

async fn read(lock: Lock) -> Result<()> {
    let (session, mut seen) = (Session::open("dbc", "simulation"), 0);
    while seen < COMMITS * ROWS {
        let mut txn = Transaction::begin(&session);
        txn.lock(vec![lock.clone()], Wait::default()).await?;
        let snapshot = txn.pin(&[table()], None, lock.severity == Severity::Access).await;
        txn.commit().await?;
        let rows: u64 =
            broadcast(Priority::Latency, async move || snapshot.rows(&table())).await.into_iter().sum();
        assert!(rows.is_multiple_of(ROWS) && rows >= seen, "{lock:?} saw {rows} rows after {seen}");
        seen = rows;
    }
    Ok(())
}

#[test]
fn no_reader_sees_part_of_a_commit() {
    let (table, database) = (Target::Table(model::name("multiset")), Target::Database("dbc".into()));
    let locks = [(table.clone(), Severity::Access), (table, Severity::Read), (database, Severity::Read)];
    for seed in seeds(24) {
        let (target, severity) = locks[seed as usize % locks.len()].clone();
        let mut machine = Machine::new(seed);
        machine.tuning = Default::default();
        machine.start().unwrap();
        let race = async move {
            let reader = |amp| {
                let lock = Lock { target: target.clone(), severity };
                call(amp, Priority::Latency, || read(lock))
            };
            let writer = call(bynet::amps() - 1, Priority::Latency, write);
            try_join_all((0..bynet::amps()).map(reader).chain([writer])).await
        };
        machine.run(race).unwrap();
    }
}
