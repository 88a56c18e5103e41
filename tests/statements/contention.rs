//! Statements that meet each other's locks.

use futures::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio_postgres::NoTls;
use tokio_postgres::error::SqlState;

use crate::support::{Daemon, error, eventually, run, value};

#[tokio::test]
async fn lone_statements_that_take_several_trips_never_deadlock() {
    let daemon = Daemon::start();
    let client = daemon.connect().await;
    run(&client, "CREATE TABLE t (id INTEGER PRIMARY KEY, code INTEGER UNIQUE, v INTEGER)").await;
    let session = async |seed| {
        let (client, mut random) = (daemon.connect().await, StdRng::seed_from_u64(seed));
        for _ in 0..150 {
            let (a, b) = (random.random_range(0..4), random.random_range(0..4));
            let sql = match random.random_range(0..9) {
                0 => format!("SELECT * FROM t WHERE code = {a}"),
                1 => format!("UPDATE t SET v = v + 1 WHERE code = {a}"),
                2 => format!("UPDATE t SET code = {b} WHERE id = {a}"),
                3 => format!("UPDATE t SET id = {b} WHERE code = {a}"),
                4 => format!("DELETE FROM t WHERE id = {a}"),
                5 => format!("INSERT INTO t VALUES ({a}, {b}, 0), ({b}, {a}, 0) ON CONFLICT DO NOTHING"),
                6 => format!("UPDATE t SET v = 0 WHERE id = {a} ELSE INSERT INTO t VALUES ({a}, {b}, 0)"),
                7 => "UPDATE t SET code = 3 - code".into(),
                _ => "SELECT COUNT(*) FROM t".into(),
            };
            if let Err(error) = client.simple_query(&sql).await {
                assert_eq!(error.code(), Some(&SqlState::UNIQUE_VIOLATION), "{sql}: {error:?}");
            }
        }
    };
    join_all((0..8).map(session)).await;
    // The index has an entry for each row, and no other.
    for code in 0..4 {
        let scanned = value(&client, &format!("SELECT COUNT(*) FROM t WHERE ABS(code) = {code}")).await;
        let insert = format!("INSERT INTO t VALUES ({}, {code}, 0)", code + 10);
        assert_eq!(scanned, if client.simple_query(&insert).await.is_ok() { "0" } else { "1" });
    }
}

#[tokio::test]
async fn jobs_that_number_from_the_maximum_give_dense_keys() {
    let daemon = Daemon::start();
    let client = daemon.connect().await;
    run(&client, "CREATE TABLE dim (sk BIGINT, n BIGINT)").await;
    run(&client, "CREATE TABLE feed AS (SELECT n FROM generate_series(1, 500) AS numbers (n)) WITH DATA")
        .await;
    let job = async |number: &str| {
        let (client, top) = (daemon.connect().await, "(SELECT COALESCE(MAX(sk), 0) FROM dim)");
        for _ in 0..3 {
            run(&client, &format!("INSERT INTO dim SELECT {top} + {number}, n FROM feed")).await;
        }
    };
    join_all(["ROW_NUMBER() OVER (ORDER BY n)", "CSUM(1, 1)"].repeat(2).into_iter().map(job)).await;
    assert_eq!(value(&client, "SELECT COUNT(DISTINCT sk), MIN(sk), MAX(sk) FROM dim").await, "6000|1|6000");
}

#[tokio::test]
async fn a_waiter_can_be_cancelled_and_a_holder_aborted() {
    let daemon = Daemon::start();
    let (holder, waiter, admin) = (daemon.connect().await, daemon.connect().await, daemon.connect().await);
    run(&holder, "CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER); INSERT INTO t VALUES (1, 1)").await;
    let session = value(&holder, "SELECT SESSION").await;
    run(&holder, "BEGIN; UPDATE t SET v = 2 WHERE id = 1").await;
    for sql in ["SELECT v FROM t WHERE id = 1", "SELECT SUM(v) FROM t"] {
        let cancel = async {
            eventually(&admin, "SELECT COUNT(*) > 0 FROM dbc.LocksV WHERE BlockedBy IS NOT NULL", &["t"])
                .await;
            waiter.cancel_token().cancel_query(NoTls).await.unwrap();
        };
        assert_eq!(*tokio::join!(error(&waiter, sql), cancel).0.code(), SqlState::QUERY_CANCELED);
    }
    run(&admin, &format!("ABORT SESSION {session}")).await;
    assert_eq!(value(&waiter, "SELECT v FROM t WHERE id = 1").await, "1");
    assert!(holder.simple_query("COMMIT").await.is_err());
}
