//! What a scan reads from the device, by the kernel's count.

use crate::support::{Daemon, copy_in, run, value};

const ROWS: i64 = 200_000;

fn bytes_read(daemon: &Daemon) -> u64 {
    let counters =
        std::fs::read_to_string(format!("/proc/{}/io", daemon.pid())).expect("the daemon's counters");
    let count = counters.lines().find_map(|line| line.strip_prefix("read_bytes: "));
    count.expect("a count of bytes read").parse().expect("a number")
}

/// A query's only row, and the bytes that it takes to find with nothing in memory.
async fn cold(daemon: &mut Daemon, sql: &str) -> (String, u64) {
    daemon.stop();
    daemon.restart();
    let client = daemon.connect().await;
    let before = bytes_read(daemon);
    (value(&client, sql).await, bytes_read(daemon) - before)
}

async fn loaded(index: &str) -> Daemon {
    let daemon = Daemon::with_amps(1);
    let client = daemon.connect().await;
    run(
        &client,
        &format!("CREATE TABLE t (id INTEGER NOT NULL, small INTEGER, large BIGINT, x FLOAT) {index}"),
    )
    .await;
    let line = |id: i64| format!("{id},{},{},{id}.5\n", id % 100, id.wrapping_mul(0x1E37_79B9_7F4A_7C15));
    copy_in(&client, "COPY t FROM STDIN (FORMAT csv)", (0..ROWS).map(line).collect::<String>())
        .await
        .expect("a load");
    daemon
}

#[tokio::test]
async fn a_scan_reads_only_its_columns_and_its_hashes() {
    let daemon = &mut loaded("UNIQUE PRIMARY INDEX (id)").await;
    let (count, whole) = cold(daemon, "SELECT COUNT(*) FROM t WHERE large <> id + 1").await;
    assert!(count == ROWS.to_string() && whole > 8 * ROWS as u64, "{count} rows in {whole} bytes");
    let buckets = "(SELECT HASHBUCKET(HASHROW(id)) AS b, large FROM t) AS s";
    for sql in [
        "SELECT SUM(small) FROM t".into(),
        "SELECT MAX(large) FROM t WHERE HASHBUCKET(HASHROW(id)) BETWEEN 30000 AND 31000".into(),
        format!("SELECT MAX(large) FROM {buckets} WHERE b < 1000 OR b IS NULL"),
        "SELECT MAX(large) FROM t WHERE id IN (5, 70000)".into(),
        "SELECT MAX(large) FROM t WHERE id = ANY('{5,6,70000,NULL}')".into(),
    ] {
        let (_, part) = cold(daemon, &sql).await;
        assert!(part < whole / 3, "{sql} read {part} of {whole} bytes");
    }
}

#[tokio::test]
async fn bounds_and_limits_spare_pages() {
    let daemon = &mut loaded("NO PRIMARY INDEX").await;
    let (_, whole) = cold(daemon, "SELECT MAX(large), MAX(id), MAX(x) FROM t").await;
    for (sql, expected) in [
        ("SELECT COUNT(large) FROM t WHERE id BETWEEN 100000 AND 100099", "100"),
        ("SELECT COUNT(large) FROM t WHERE x > 199990", "10"),
        ("SELECT large <> id + 1 AND x > 0 FROM t LIMIT 1", "t"),
    ] {
        let (found, part) = cold(daemon, sql).await;
        assert!(found == expected && part < whole / 2, "{sql} gave {found} and read {part} of {whole} bytes");
    }
}
