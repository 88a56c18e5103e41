//! Many connections on the same rows.

use std::time::Duration;

use futures::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use super::daemons;
use crate::support::{Daemon, copy_in, rows, run, value};

async fn connections(daemon: &Daemon, count: u64) -> Vec<(Client, StdRng)> {
    join_all((0..count).map(async |seed| (daemon.connect().await, StdRng::seed_from_u64(seed)))).await
}

/// A scan, delete or write of several rows, of one or two of the tables.
fn mixed_statement(random: &mut StdRng) -> String {
    let (t, u) = [("a", "b"), ("b", "a"), ("a", "c"), ("c", "b")][random.random_range(0..4)];
    let [i, j, k] = [(); 3].map(|()| random.random_range(0..40));
    match random.random_range(0..12) {
        0 => format!("SELECT count(*), sum(n) FROM {t}"),
        1 => format!("SELECT count(*) FROM {t} JOIN {u} ON {t}.n = {u}.id"),
        2 => format!("DELETE FROM {t} WHERE n = {i}"),
        3 => format!("DELETE FROM {t} WHERE id IN ({i}, {j}, {k})"),
        4 => format!("UPDATE {t} SET n = {i} WHERE id = {j}"),
        5 => format!("UPDATE {t} SET n = {i} WHERE code = {j}"),
        6 => format!("INSERT INTO {t} SELECT * FROM {u} WHERE n = {i} ON CONFLICT DO NOTHING"),
        7 => format!("DELETE FROM {t} WHERE code = {i}"),
        8 => format!("SELECT n FROM {t} WHERE code = {i}"),
        9 => format!("INSERT INTO {t} VALUES ({i}, {j}, {i}), ({k}, {j}, {k}) ON CONFLICT DO NOTHING"),
        _ => format!("INSERT INTO {t} VALUES ({i}, {j}, {i}), ({j}, {k}, {j}), ({k}, {i}, {k})"),
    }
}

/// `AMPDB_STATEMENTS` says how many to run under each placement.
#[tokio::test]
async fn one_statement_transactions_never_deadlock() {
    let count: u64 = std::env::var("AMPDB_STATEMENTS").map_or(6400, |count| count.parse().unwrap());
    for daemon in daemons() {
        let observer = daemon.connect().await;
        // The last has a second index, whose rows are on other AMPs than their own.
        for (table, index) in [("a", ""), ("b", ""), ("c", "UNIQUE INDEX (code)")] {
            let columns = "(id INTEGER, n INTEGER, code INTEGER) UNIQUE PRIMARY INDEX (id)";
            run(&observer, &format!("CREATE TABLE {table} {columns} {index}")).await;
        }
        let work = async |(client, mut random): (Client, StdRng)| {
            for _ in 0..count / 32 {
                let sql = mixed_statement(&mut random);
                let outcome = tokio::time::timeout(Duration::from_secs(60), client.simple_query(&sql)).await;
                if let Err(error) = outcome.unwrap_or_else(|_| panic!("{sql} hangs")) {
                    assert_eq!(error.code(), Some(&SqlState::UNIQUE_VIOLATION), "{sql}: {error:?}");
                }
            }
        };
        join_all(connections(&daemon, 32).await.into_iter().map(work)).await;
        let counter = |name| format!("SELECT sum(\"Value\") FROM DBC.StatisticsV WHERE Name = '{name}'");
        // The detector would have hidden a deadlock, by having its victim try again.
        assert_eq!(value(&observer, &counter("lock_deadlocks")).await, "0");
        assert_ne!(value(&observer, &counter("lock_waits")).await, "0");
    }
}

#[tokio::test]
async fn transfers_keep_their_total_for_every_reader() {
    const READS: [&str; 7] = [
        "SELECT sum(balance) FROM accounts",
        "LOCKING accounts FOR ACCESS SELECT sum(balance) FROM accounts",
        "LOCKING ROW FOR ACCESS SELECT sum(balance) FROM accounts WHERE id IN (0, 1, 2, 3, 4, 5)",
        "LOCKING DATABASE dbc FOR READ SELECT sum(balance) FROM accounts",
        "LOCKING DATABASE dbc FOR ACCESS SELECT sum(balance) FROM accounts",
        "SELECT sum(balance) FROM accounts WHERE id IN (0, 1, 2, 3, 4, 5)",
        "LOCKING ROW FOR ACCESS SELECT (SELECT sum(balance) FROM accounts WHERE id < 3) + sum(balance) FROM accounts WHERE id >= 3",
    ];
    for daemon in daemons() {
        let client = daemon.connect().await;
        run(&client, "CREATE TABLE accounts (id INTEGER, balance INTEGER) UNIQUE PRIMARY INDEX (id)").await;
        copy_in(&client, "COPY accounts FROM STDIN", "0\t100\n1\t100\n2\t100\n3\t100\n4\t100\n5\t100\n")
            .await
            .unwrap();
        let transfer = async |(client, mut random): (Client, StdRng)| {
            let mut moved = [0; 6];
            for _ in 0..100 {
                let ([from, to], amount) =
                    ([(); 2].map(|()| random.random_range(0..6)), random.random_range(1..50));
                // One is found by its key, and the other now and then by a scan.
                let other = if random.random_bool(0.8) { "id" } else { "id + 0" };
                let sql = format!(
                    "BEGIN; UPDATE accounts SET balance = balance - {amount} WHERE id = {from};
                     UPDATE accounts SET balance = balance + {amount} WHERE {other} = {to}; COMMIT"
                );
                if let Err(error) = client.simple_query(&sql).await {
                    assert_eq!(error.code(), Some(&SqlState::T_R_DEADLOCK_DETECTED), "{error:?}");
                    run(&client, "ROLLBACK").await;
                    continue;
                }
                moved[from] -= amount;
                moved[to] += amount;
            }
            moved
        };
        let read = async |sql| {
            let reader = daemon.connect().await;
            loop {
                assert_eq!(value(&reader, sql).await, "600", "{sql}");
            }
        };
        let moved = tokio::select! {
            moved = join_all(connections(&daemon, 4).await.into_iter().map(transfer)) => moved,
            _ = join_all(READS.map(read)) => unreachable!("the readers never end"),
        };
        let balance = |id: usize| (100 + moved.iter().map(|moved| moved[id]).sum::<i32>()).to_string();
        assert_eq!(
            rows(&client, "SELECT balance FROM accounts ORDER BY id").await,
            [0, 1, 2, 3, 4, 5].map(balance)
        );
    }
}

#[tokio::test]
async fn racing_inserts_of_one_key_leave_exactly_one_row() {
    let definitions = ["UNIQUE PRIMARY INDEX (id)", "PRIMARY INDEX (racer) UNIQUE INDEX (id)"];
    for (daemon, index) in
        definitions.into_iter().flat_map(|index| daemons().map(move |daemon| (daemon, index)))
    {
        let racers = connections(&daemon, 6).await;
        run(&racers[0].0, &format!("CREATE TABLE t (id INTEGER, racer INTEGER) {index}")).await;
        let mut winners = Vec::new();
        for id in 0..50 {
            let race = async |(racer, (client, _)): (usize, &(Client, StdRng))| {
                let outcome = match racer % 3 {
                    0 => client.execute(&format!("INSERT INTO t VALUES ({id}, {racer})"), &[]).await,
                    1 => client.execute(&format!("INSERT INTO t SELECT {id}, {racer}"), &[]).await,
                    _ => copy_in(client, "COPY t FROM STDIN", format!("{id}\t{racer}\n")).await,
                };
                let lost = |error: &tokio_postgres::Error| {
                    assert_eq!(error.code(), Some(&SqlState::UNIQUE_VIOLATION), "{error:?}")
                };
                outcome.inspect_err(lost).ok().map(|_| format!("{id}|{racer}"))
            };
            let starting_order = racers.iter().enumerate().cycle().skip(id).take(racers.len());
            winners.extend(join_all(starting_order.map(race)).await.into_iter().flatten());
            assert_eq!(winners.len(), id + 1);
        }
        assert_eq!(rows(&racers[0].0, "SELECT * FROM t ORDER BY id").await, winners);
    }
}
