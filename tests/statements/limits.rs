//! Statements at and past the limits on length and nesting.

use tokio_postgres::error::SqlState;

use crate::support::{Daemon, error, run, value};

/// Makes a statement of a given size.
type Form = fn(usize) -> String;

fn nested(open: &str, inside: &str, close: &str, depth: usize) -> String {
    format!("{}{inside}{}", open.repeat(depth), close.repeat(depth))
}

#[tokio::test]
async fn a_statement_past_a_limit_is_refused_and_one_within_it_runs() {
    let daemon = Daemon::start();
    let client = daemon.connect().await;
    run(&client, "CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER, note TEXT)").await;
    run(&client, "INSERT INTO t VALUES (1, 1, NULL)").await;
    let forms: [(Form, usize); 6] = [
        (|n| format!("SELECT {} FROM t", nested("(", "v", ")", n)), 90),
        (|n| format!("SELECT {} FROM t", nested("CASE WHEN v = 1 THEN ", "v", " END", n)), 90),
        (|n| nested("SELECT v FROM (", "SELECT v FROM t", ") x", n), 90),
        (|n| format!("SELECT v{} FROM t", " * v".repeat(n)), 100),
        (|n| format!("SELECT v FROM t WHERE id = 1{}", " AND v > 0".repeat(n)), 300),
        (|n| format!("SELECT v FROM t WHERE v IN (1{})", ", 1234567".repeat(n)), 5000),
    ];
    for (form, size) in forms {
        assert_eq!(value(&client, &form(size)).await, "1");
        let refused = error(&client, &form(100 * size)).await;
        assert_eq!(*refused.code(), SqlState::PROGRAM_LIMIT_EXCEEDED, "{}: {refused}", form(1));
    }
    // Strings do not count toward the length.
    run(&client, &format!("UPDATE t SET note = '{}'", "x".repeat(5 << 20))).await;
    assert_eq!(value(&client, "SELECT CHARS(note) FROM t").await, (5 << 20).to_string());
}

#[tokio::test]
async fn returning_more_than_fits_in_memory_changes_nothing() {
    let daemon = Daemon::with_flags(&["--memory", "64M"]);
    let client = daemon.connect().await;
    run(&client, "CREATE TABLE t (n BIGINT, pad TEXT)").await;
    let insert =
        "INSERT INTO t SELECT n, REPEAT('x', 500) FROM generate_series(1, 100000) AS numbers (n) RETURNING *";
    assert_eq!(*error(&client, insert).await.code(), SqlState::OUT_OF_MEMORY);
    assert_eq!(value(&client, "SELECT COUNT(*) FROM t").await, "0");
}
