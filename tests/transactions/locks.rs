//! Who waits for whom, and the ways in which a wait ends.

use std::time::Instant;

use super::script::play;
use crate::support::{Daemon, Raw, error, eventually, run, value};

#[tokio::test]
async fn severities_conflict_as_in_teradata_at_every_level() {
    let severities = ["ACCESS", "READ", "WRITE", "EXCLUSIVE"];
    let matrix = ["+++-", "++--", "+---", "----"];
    let levels = [
        "LOCKING DATABASE dbc FOR {} SELECT n FROM t WHERE id = 1",
        "LOCKING TABLE t FOR {} SELECT n FROM t WHERE id = 1",
        "LOCKING ROW FOR {} SELECT n FROM t WHERE id = 1",
    ];
    let mut script = String::new();
    for (holder, asker) in levels.iter().flat_map(|holder| levels.map(|asker| (holder, asker))) {
        for (held, row) in severities.iter().zip(matrix) {
            for (asked, sign) in severities.iter().zip(row.chars()) {
                let outcome = if sign == '+' { "10\nA: COMMIT" } else { "waits\nA: COMMIT\nB: ... => 10" };
                script += &format!("A: BEGIN; {} => 10\n", holder.replace("{}", held));
                script += &format!("B: {} => {outcome}\n", asker.replace("{}", asked));
            }
        }
    }
    play(&script).await;
}

#[tokio::test]
async fn a_request_passes_only_waiters_that_it_is_compatible_with() {
    play(
        "
        A: BEGIN; SELECT count(*) FROM t                  => 2
        B: DELETE FROM t WHERE n = 10                     => waits
        C: SELECT count(*) FROM t                         => waits
        D: LOCKING t FOR ACCESS SELECT count(*) FROM t    => 2
        D: SELECT DISTINCT BlockedBy FROM DBC.LocksV WHERE Waiting AND SessionNo = $C    => $B
        -- An upgrade goes first, since those in the queue wait for its holder.
        A: UPDATE t SET n = 10 WHERE n = 20
        A: COMMIT
        B: ...
        C: ...                                            => 0
    ",
    )
    .await;
}

#[tokio::test]
async fn other_rows_are_free() {
    play(
        "
        A: BEGIN; UPDATE t SET n = 11 WHERE id = 1; INSERT INTO t VALUES (3, 30)
        B: UPDATE t SET n = 21 WHERE id = 2; INSERT INTO t VALUES (4, 40), (5, 50), (6, 60)
        B: SELECT n FROM t WHERE id = 2                   => 21
        B: INSERT INTO t VALUES (3, 31)                   => waits
        A: SELECT n FROM t WHERE id = 3; COMMIT           => 30
        B: ...                                            => error 23505 2801
    ",
    )
    .await;
}

#[tokio::test]
async fn a_wait_can_be_refused_timed_out_cancelled_or_aborted() {
    play(
        "
        A: BEGIN; UPDATE t SET n = 11 WHERE id = 1
        B: LOCKING t FOR READ NOWAIT SELECT * FROM t      => error 55P03 7423 .. table dbc.t
        B: LOCKING ROW FOR WRITE NOWAIT SELECT * FROM t WHERE id = 1    => error 55P03 7423 .. row hash
        B: SET lock_timeout = '20ms'
        B: SELECT * FROM t                                => error 55P03 .. lock_timeout
        B: DELETE FROM t WHERE id = 1                     => error 55P03 .. lock_timeout
        B: RESET lock_timeout
        B: DROP TABLE t                                   => waits
        C: SELECT n FROM t WHERE id = 2                   => waits
        B: cancel                                         => error 57014
        C: ...                                            => 20
        C: SELECT * FROM t                                => waits
        B: ABORT SESSION $C
        C: ...                                            => error 57P01
        B: SELECT * FROM t                                => waits
        D: ABORT SESSION $A
        B: ...                                            => 1|10, 2|20
    ",
    )
    .await;
}

#[tokio::test]
async fn a_closed_connection_releases_everything() {
    play(
        "
        A: BEGIN; DELETE FROM t; INSERT INTO t VALUES (3, 30); CREATE TABLE u (a INTEGER)
        B: SELECT * FROM t                                => waits
        A: disconnect
        B: ...                                            => 1|10, 2|20
        B: CREATE TABLE u (b INTEGER)
    ",
    )
    .await;
}

#[tokio::test]
async fn a_connection_that_closes_while_it_waits_releases_everything() {
    for daemon in super::daemons() {
        let (holder, mut waiter) = (daemon.connect().await, Raw::log_in(&daemon));
        run(&holder, "CREATE TABLE t (id INTEGER); CREATE TABLE u (id INTEGER)").await;
        run(&holder, "BEGIN; DELETE FROM t").await;
        waiter.query("BEGIN; DELETE FROM u; SELECT * FROM t").send();
        let others = "SELECT count(DISTINCT SessionNo) FROM DBC.LocksV WHERE SessionNo <> pg_backend_pid()";
        eventually(&holder, "SELECT DISTINCT TableName FROM DBC.LocksV WHERE Waiting", &["t"]).await;
        drop(waiter);
        eventually(&holder, others, &["0"]).await;
    }
}

#[tokio::test]
async fn definitions_change_only_between_others_statements() {
    play(
        "
        A: BEGIN; SELECT n FROM t WHERE id = 1            => 10
        B: ALTER TABLE t DROP COLUMN n                    => waits
        C: SELECT * FROM t WHERE id = 1                   => waits
        A: SELECT n FROM t WHERE id = 1; COMMIT           => 10
        B: ...
        C: ...                                            => 1
        A: BEGIN; DROP TABLE t
        B: INSERT INTO t VALUES (3)                       => waits
        C: LOCKING t FOR ACCESS SELECT * FROM t           => waits
        A: COMMIT
        B: ...                                            => error 42P01
        C: ...                                            => error 42P01
    ",
    )
    .await;
}

#[tokio::test]
async fn a_deadlock_across_gatekeeper_and_amps_aborts_the_youngest_and_names_its_locks() {
    play("
        A: CREATE TABLE u (id INTEGER); CREATE TABLE v (id INTEGER)
        A: BT; UPDATE t SET n = 11 WHERE id = 1
        B: BT; DELETE FROM u
        C: BT; DELETE FROM v
        C: SELECT n FROM t WHERE id = 1    => waits
        B: SELECT * FROM v                 => waits
        A: SELECT * FROM u                 => waits
        C: ...    => error 40P01 2631 .. session $C waits for session $A .. of table dbc.t (AMP .. table dbc.u (gatekeeper .. table dbc.v (gatekeeper
        B: ...
        B: ET
        A: ...
        A: ET; SELECT * FROM t             => 1|11, 2|20
    ").await;
}

async fn fill(client: &tokio_postgres::Client, doublings: u32) {
    run(client, "CREATE TABLE t (id BIGINT, pad TEXT) UNIQUE PRIMARY INDEX (id)").await;
    let rows: Vec<_> = (0..10).map(|id| format!("({id}, '{}')", "x".repeat(100))).collect();
    run(client, &format!("INSERT INTO t VALUES {}", rows.join(", "))).await;
    for doubling in 0..doublings {
        run(client, &format!("INSERT INTO t SELECT id + {}, pad FROM t", 10 << doubling)).await;
    }
}

#[tokio::test]
async fn a_client_that_stops_reading_blocks_no_writer() {
    let daemon = Daemon::start();
    let (writer, mut reader) = (daemon.connect().await, Raw::log_in(&daemon));
    // Far more than the socket's buffers hold.
    fill(&writer, 15).await;
    reader.query("SELECT * FROM t");
    assert_eq!([(); 2].map(|()| reader.receive().unwrap().0), *b"TD");
    run(&writer, "SET lock_timeout = '30s'; UPDATE t SET pad = '' WHERE id < 100; DROP TABLE t").await;
    let rest = std::iter::from_fn(|| reader.receive()).take_while(|message| message.0 == b'D');
    assert_eq!(1 + rest.filter(|row| row.1.ends_with(b"xxx")).count(), 10 << 15);
}

#[tokio::test]
async fn savepoints_do_not_each_copy_the_transaction() {
    for release in ["; RELEASE s", ""] {
        let daemon = Daemon::with_amps(1);
        let client = daemon.connect().await;
        fill(&client, 0).await;
        run(&client, "BEGIN").await;
        let peak_kib = || -> u64 {
            let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
            status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
        };
        let before = peak_kib();
        for id in 10..3000 {
            run(&client, &format!("SAVEPOINT s; INSERT INTO t VALUES ({id}, 'row'){release}")).await;
        }
        assert!(peak_kib() - before < 100 << 10, "{} KiB", peak_kib() - before);
        run(&client, "SAVEPOINT s; DELETE FROM t WHERE id > 5; ROLLBACK TO s; COMMIT").await;
        assert_eq!(value(&client, "SELECT count(*) FROM t").await, "3000");
    }
}

/// Prints the figures in `docs/locking.md`.
#[tokio::test]
#[ignore = "scripts/stress.sh runs it"]
async fn deadlocks_and_large_rollbacks_end_within_100_ms() {
    for daemon in super::daemons() {
        let [older, younger] = [daemon.connect().await, daemon.connect().await];
        fill(&older, 20).await;
        let mut times = Vec::new();
        for _ in 0..50 {
            run(&older, "BEGIN; DELETE FROM t WHERE id = 1").await;
            run(&younger, "BEGIN; DELETE FROM t WHERE id = 2").await;
            let start = Instant::now();
            let (_, refusal) = tokio::join!(
                run(&older, "DELETE FROM t WHERE id = 2"),
                error(&younger, "DELETE FROM t WHERE id = 1")
            );
            times.push(start.elapsed());
            assert_eq!(refusal.code().code(), "40P01");
            tokio::join!(run(&older, "ROLLBACK"), run(&younger, "ROLLBACK"));
        }
        run(&older, "BEGIN; INSERT INTO t SELECT -1 - id, pad FROM t").await;
        let start = Instant::now();
        run(&older, "ROLLBACK").await;
        // This needs the lock, and an answer from every AMP.
        assert_eq!(value(&younger, "SELECT count(*) FROM t").await, (10 << 20).to_string());
        let (rollback, deadlock) = (start.elapsed(), times.into_iter().max().unwrap());
        println!(
            "slowest of 50 deadlock errors: {deadlock:.1?}; rollback of 10M rows and a count: {rollback:.1?}"
        );
        assert!(rollback.max(deadlock).as_millis() < 100);
    }
}
