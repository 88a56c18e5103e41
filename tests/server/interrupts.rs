//! Cancel requests, and clients that go away.

use crate::support::{Daemon, Raw, copy_in, eventually, run, value};

const WAITERS: &str = "SELECT COUNT(*) > 0 FROM dbc.LocksV WHERE Waiting";
const ENDLESS: &str = "SELECT COUNT(*) FROM t a, t b, t c WHERE a.id + b.id + c.id < 0";

async fn with_rows(rows: usize) -> (Daemon, tokio_postgres::Client) {
    let daemon = Daemon::start();
    let client = daemon.connect().await;
    run(&client, "CREATE TABLE t (id INTEGER); CREATE TABLE u (id INTEGER)").await;
    copy_in(&client, "COPY t FROM STDIN", (0..rows).map(|id| format!("{id}\n")).collect::<String>())
        .await
        .unwrap();
    (daemon, client)
}

fn cancel(daemon: &Daemon, key: &[u8]) {
    let request = [&80_877_102u32.to_be_bytes(), key].concat();
    assert_eq!(Raw::open(daemon).untagged(&request).replies(), "closed");
}

#[tokio::test]
async fn a_cancel_request_ends_a_wait_for_a_lock() {
    let (daemon, holder) = with_rows(1).await;
    run(&holder, "BEGIN; DELETE FROM t").await;
    let (mut waiter, watcher) = (Raw::log_in(&daemon), daemon.connect().await);
    waiter.query("DELETE FROM t").send();
    eventually(&watcher, WAITERS, &["t"]).await;
    cancel(&daemon, &waiter.key);
    assert_eq!(waiter.replies(), "E 57014, Z I");

    // One that comes between statements, or with the wrong secret, does nothing.
    cancel(&daemon, &waiter.key);
    waiter.query("DELETE FROM t").send();
    eventually(&watcher, WAITERS, &["t"]).await;
    waiter.key[7] ^= 1;
    cancel(&daemon, &waiter.key);
    run(&holder, "ROLLBACK").await;
    assert_eq!(waiter.replies(), "C DELETE 1, Z I");
}

#[tokio::test]
async fn a_cancel_request_ends_a_query_and_a_copy() {
    let (daemon, watcher) = with_rows(20_000).await;
    let mut raw = Raw::log_in(&daemon);
    raw.query(&format!("INSERT INTO u VALUES (1); {ENDLESS}")).send();
    eventually(&watcher, "SELECT COUNT(*) > 0 FROM dbc.LocksV WHERE TableName = 't'", &["t"]).await;
    cancel(&daemon, &raw.key);
    assert_eq!(raw.replies(), "C INSERT 0 1, T, E 57014, Z I");
    assert_eq!(raw.query("COPY u FROM STDIN").message(b'd', b"1\n").replies_until(b'G'), "G");
    cancel(&daemon, &raw.key);
    assert_eq!(raw.replies(), "E 57014, Z I");
    assert_eq!(raw.message(b'c', b"").query("SELECT COUNT(*) FROM u").replies(), "T, D 0, C SELECT 1, Z I");
}

#[tokio::test]
async fn a_client_that_goes_away_while_waiting_releases_its_locks() {
    let (daemon, holder) = with_rows(1).await;
    run(&holder, "BEGIN; DELETE FROM t").await;
    let (mut waiter, watcher) = (Raw::log_in(&daemon), daemon.connect().await);
    // Further requests wait unread in the socket.
    waiter.query("BEGIN; INSERT INTO u VALUES (1); DELETE FROM t").send();
    eventually(&watcher, WAITERS, &["t"]).await;
    waiter.query("COMMIT").send();
    drop(waiter);
    assert_eq!(value(&watcher, "SELECT COUNT(*) FROM u").await, "0");
    eventually(&watcher, WAITERS, &["f"]).await;
}

#[tokio::test]
async fn a_client_that_goes_away_in_a_query_releases_its_locks() {
    let (daemon, watcher) = with_rows(20_000).await;
    let mut raw = Raw::log_in(&daemon);
    raw.query("BEGIN; INSERT INTO u VALUES (1)").replies();
    raw.query(ENDLESS).send();
    eventually(&watcher, "SELECT COUNT(*) > 0 FROM dbc.LocksV WHERE TableName = 't'", &["t"]).await;
    drop(raw);
    assert_eq!(value(&watcher, "DELETE FROM t; SELECT COUNT(*) FROM u").await, "0");
}

#[tokio::test]
async fn a_client_that_stops_reading_blocks_no_writer() {
    let (daemon, writer) = with_rows(20_000).await;
    let mut reader = Raw::log_in(&daemon);
    assert_eq!(reader.query("SELECT id, REPEAT('x', 2000) FROM t").replies_until(b'T'), "T");
    run(&writer, "DELETE FROM t").await;
    assert!(reader.replies().ends_with("C SELECT 20000, Z I"));
}

#[tokio::test]
async fn abort_session_closes_an_idle_transaction() {
    let (daemon, admin) = with_rows(1).await;
    let mut raw = Raw::log_in(&daemon);
    raw.query("BEGIN; DELETE FROM t").replies();
    run(&admin, &format!("ABORT SESSION {}", u32::from_be_bytes(raw.key[..4].try_into().unwrap()))).await;
    assert_eq!(raw.replies(), "E 57P01, closed");
    assert_eq!(value(&admin, "SELECT COUNT(*) FROM t").await, "1");
}
