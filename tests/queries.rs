//! Queries across the AMPs: where rows travel, spilling and cancellation.

use std::cmp::Reverse;

use tokio_postgres::{Client, NoTls, error::SqlState};

use crate::support::{Daemon, error, eventually, rows, run, script, value};

async fn explain(client: &Client, sql: &str) -> String {
    rows(client, &format!("EXPLAIN {sql}")).await.join(" ").split_whitespace().collect::<Vec<_>>().join(" ")
}

async fn fill(client: &Client, table: &str, count: usize) {
    let columns = "n AS id, n MOD 100 AS kind, n * 7 MOD 20011 AS other";
    let query = format!("SELECT {columns} FROM generate_series(1, {count}) AS numbers (n)");
    run(client, &format!("CREATE TABLE {table} AS ({query}) WITH DATA UNIQUE PRIMARY INDEX (id)")).await;
}

#[tokio::test]
async fn a_join_moves_as_few_rows_as_it_can() {
    let daemon = Daemon::with_amps(4);
    let client = daemon.connect().await;
    for (table, count) in [("big", 20_010), ("wide", 20_010), ("small", 50)] {
        fill(&client, table, count).await;
    }
    for (from, redistributed, duplicated, count) in [
        ("big JOIN wide ON big.id = wide.id", 0, 0, "20010"),
        ("big JOIN wide ON big.other = wide.id", 1, 0, "20010"),
        ("big JOIN wide ON big.other = wide.other", 2, 0, "20010"),
        ("big JOIN small ON big.kind = small.id", 0, 1, "10010"),
        ("(SELECT id FROM big GROUP BY id) ids", 0, 0, "20010"),
    ] {
        let sql = format!("SELECT COUNT(*) FROM {from}");
        let steps = explain(&client, &sql).await;
        assert_eq!(steps.matches("redistributed by hash").count(), redistributed, "{steps}");
        assert_eq!(steps.matches("duplicated on all AMPs").count(), duplicated, "{steps}");
        assert_eq!(value(&client, &sql).await, count);
    }
    let steps = explain(&client, "SELECT other FROM big WHERE id + 0 > 0").await;
    assert!(steps.contains("estimated to be 20,010 rows"), "{steps}");
    let steps = explain(&client, "ANALYZE SELECT * FROM big WHERE kind = 1").await;
    assert!((0..4).all(|amp| steps.contains(&format!("AMP {amp} had"))), "{steps}");
}

#[tokio::test]
async fn rows_are_numbered_on_all_amps() {
    let daemon = Daemon::with_amps(3);
    let client = daemon.connect().await;
    fill(&client, "big", 20_010).await;
    let numbered =
        "SELECT other, ROW_NUMBER() OVER (ORDER BY other) AS n, CSUM(other, other) AS total FROM big";
    assert!(explain(&client, numbered).await.contains("redistributed by ranges"));
    let right = format!("SELECT COUNT(*) FROM ({numbered}) x WHERE n = other AND total = n * (n + 1) / 2");
    assert_eq!(value(&client, &right).await, "20010");

    let counted = "SELECT CSUM(1, 1) AS n FROM big";
    let steps = explain(&client, counted).await;
    assert!(steps.contains("exchange only their totals") && !steps.contains("redistributed"), "{steps}");
    let dense =
        format!("SELECT COUNT(DISTINCT n) = MAX(n) AND MIN(n) = 1 AND MAX(n) = 20010 FROM ({counted}) x");
    assert_eq!(value(&client, &dense).await, "t");
}

#[tokio::test]
async fn large_steps_spill_and_one_that_cannot_is_refused() {
    let daemon = Daemon::with_flags(&["--amps", "2", "--memory", "128M"]);
    let client = daemon.connect().await;
    let view =
        "SELECT n, LPAD(CAST(n AS TEXT), 500, '0') AS pad FROM generate_series(1, 150000) AS numbers (n)";
    run(&client, &format!("CREATE VIEW heavy AS {view}")).await;
    run(&client, "CREATE TABLE anchor AS (SELECT 1 AS one) WITH DATA").await;
    for (query, expected) in [
        ("SELECT COUNT(*) FROM (SELECT DISTINCT pad FROM heavy) x", "150000"),
        ("SELECT n FROM heavy ORDER BY pad DESC OFFSET 149999", "1"),
        ("SELECT COUNT(*) FROM heavy a FULL JOIN heavy b ON a.n = b.n + 10 AND a.pad > b.pad", "150010"),
        // One key holds every row of the side that is hashed.
        (
            "SELECT COUNT(*) FROM heavy a WHERE EXISTS (SELECT 1 FROM heavy b WHERE b.n * 0 = a.n * 0 AND b.pad <> a.pad)",
            "150000",
        ),
        ("SELECT MIN(pad) = MAX(top) FROM (SELECT pad, MIN(pad) OVER () AS top FROM heavy) x", "t"),
        (
            "SELECT SUM(t) + 0 * LENGTH(MAX(pad)) FROM (SELECT pad, NTILE(2) OVER (ORDER BY n) AS t FROM heavy) x",
            "225000",
        ),
        // Every row is a peer of every other.
        (
            "SELECT MIN(c) + 0 * LENGTH(MAX(pad)) FROM (SELECT pad, COUNT(*) OVER (ORDER BY n * 0) AS c FROM heavy) x",
            "150000",
        ),
    ] {
        // A query that reads no table would run on one AMP.
        let sql = format!("SELECT ({query}) FROM anchor");
        assert_eq!(value(&client, &sql).await, expected, "{query}");
    }
    let reversed = "MIN(pad) OVER (ORDER BY n ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)";
    let refused =
        error(&client, &format!("SELECT MAX(least) FROM (SELECT {reversed} AS least FROM heavy) x")).await;
    assert!(refused.message().starts_with("2646:"), "{refused}");
    assert_eq!(value(&client, "SELECT COUNT(*) FROM heavy").await, "150000");
}

#[tokio::test]
async fn an_endless_query_can_be_stopped_and_lets_others_run() {
    const ENDLESS: &str = "SELECT COUNT(*) FROM big a, big b, big c WHERE a.id + b.id < c.id";
    let daemon = Daemon::with_amps(2);
    let (client, other) = (daemon.connect().await, daemon.connect().await);
    fill(&client, "big", 20_000).await;
    let cancel = async {
        eventually(&other, "SELECT COUNT(*) FROM dbc.SessionInfoV WHERE Statement LIKE '%big a, big b, big c WHERE%' AND Statement NOT LIKE '%dbc%'", &["1"]).await;
        assert_eq!(value(&other, "SELECT kind FROM big WHERE id = 107").await, "7");
        client.cancel_token().cancel_query(NoTls).await.unwrap();
    };
    assert_eq!(*tokio::join!(error(&client, ENDLESS), cancel).0.code(), SqlState::QUERY_CANCELED);
    run(&client, "SET statement_timeout = 50").await;
    assert_eq!(*error(&client, ENDLESS).await.code(), SqlState::QUERY_CANCELED);
    run(&client, "SET statement_timeout = 0").await;
    assert_eq!(rows(&client, "SELECT a.id FROM big a, big b, big c LIMIT 3").await.len(), 3);
}

#[tokio::test]
async fn a_prepared_query_takes_new_parameters_and_keeps_spellings() {
    let daemon = Daemon::start();
    let client = daemon.connect().await;
    fill(&client, "big", 1000).await;
    let sql =
        "SELECT KIND, COUNT(*) AS HowMany FROM big WHERE id <= $1 GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT $2";
    let statement = client.prepare(sql).await.unwrap();
    assert_eq!(
        statement.columns().iter().map(|column| column.name()).collect::<Vec<_>>(),
        ["KIND", "HowMany"]
    );
    for (most, limit, expected) in [(101_i64, 1_i64, vec![(1, 2)]), (300, 2, vec![(0, 3), (1, 3)])] {
        let found = client.query(&statement, &[&most, &limit]).await.unwrap();
        assert_eq!(found.iter().map(|row| (row.get(0), row.get(1))).collect::<Vec<(i64, i64)>>(), expected);
    }
}

#[tokio::test]
async fn a_large_join_on_both_primary_indexes_follows_row_id_order() {
    let daemon = Daemon::with_amps(2);
    let client = daemon.connect().await;
    fill(&client, "big", 300_000).await;
    run(&client, "CREATE TABLE lines (id INTEGER, n INTEGER) PRIMARY INDEX (id)").await;
    // Two rows for each of 200,001 to 350,000, and one with no key, from several loads.
    let half = "INSERT INTO lines SELECT n, 1 FROM generate_series(200001, 350000) AS numbers (n)";
    run(&client, &format!("{half}; {half}; INSERT INTO lines VALUES (NULL, 1)")).await;
    for (from, count) in [
        ("big JOIN lines ON big.id = lines.id", "200000"),
        ("big FULL JOIN lines ON big.id = lines.id", "500001"),
        ("big a JOIN big b ON a.id = b.id LEFT JOIN lines ON a.id = lines.id AND a.kind = 0", "301000"),
        ("lines WHERE NOT EXISTS (SELECT 1 FROM big WHERE big.id = lines.id)", "100001"),
    ] {
        let sql = format!("SELECT COUNT(*) FROM {from}");
        let steps = explain(&client, &sql).await;
        assert!(steps.contains("merge join") && !steps.contains("redistributed"), "{steps}");
        assert_eq!(value(&client, &sql).await, count, "{from}");
    }
    let bucketed = "SELECT id, HASHBUCKET(HASHROW(id)) AS bucket FROM lines";
    let steps =
        explain(&client, &format!("SELECT id FROM ({bucketed}) x WHERE bucket < 99 OR bucket IS NULL")).await;
    assert!(steps.contains("a range of hash buckets"), "{steps}");
}

#[tokio::test]
async fn sorts_and_windows_carry_across_batches() {
    const ROWS: i64 = 40_000;
    let daemon = Daemon::with_amps(2);
    let client = daemon.connect().await;
    let columns = "n, NULLIF(n MOD 3, 0) AS few, 'a long shared start ' || n * 7 MOD 1009 AS word, (n * 13 MOD 101 - 50) * 10000000000000000000000 AS wide";
    run(
        &client,
        &format!("CREATE VIEW mixed AS SELECT {columns} FROM generate_series(1, {ROWS}) AS numbers (n)"),
    )
    .await;
    let mut expected: Vec<_> = (1..=ROWS).collect();
    expected.sort_by_key(|n| (n % 3 == 0, n % 3, Reverse((n * 7 % 1009).to_string()), n * 13 % 101, -n));
    let sorted = rows(&client, "SELECT n FROM mixed ORDER BY few, word DESC, wide, n DESC").await;
    assert!(sorted.iter().map(|n| n.parse::<i64>().unwrap()).eq(expected));

    fill(&client, "big", ROWS as usize).await;
    for (call, right) in [
        ("LAG(id, 2, 0) OVER (PARTITION BY id MOD 2 ORDER BY id)", "GREATEST(id - 4, 0)"),
        ("LEAD(id, 5000) OVER (ORDER BY id)", "CASE WHEN id <= 35000 THEN id + 5000 END"),
        ("SUM(id) OVER (ORDER BY id ROWS 2 PRECEDING)", "GREATEST(3 * id - 3, 1)"),
        ("COUNT(*) OVER (ORDER BY (id - 1) / 10000)", "(id + 9999) / 10000 * 10000"),
        ("MAX(id) OVER (ORDER BY (id - 1) / 8)", "(id + 7) / 8 * 8"),
        (
            "LAST_VALUE(CASE WHEN id MOD 9000 = 1 THEN id END IGNORE NULLS) OVER (ORDER BY id)",
            "id - (id - 1) MOD 9000",
        ),
        (
            "LAST_VALUE(id) OVER (PARTITION BY id MOD 2 ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)",
            "40000 - id MOD 2",
        ),
        ("NTILE(3) OVER (ORDER BY id)", "1 + GREATEST(id - 2, 0) / 13333"),
    ] {
        let sql = format!(
            "SELECT COUNT(*) FROM (SELECT id, {call} AS found FROM big) x WHERE found IS NOT DISTINCT FROM {right}"
        );
        assert_eq!(value(&client, &sql).await, ROWS.to_string(), "{call}");
    }
}

#[test]
fn collation() {
    script("tests/slt/collation.slt");
}

#[test]
fn expressions() {
    script("tests/slt/expressions.slt");
}

#[test]
fn listed_keys() {
    script("tests/slt/listed_keys.slt");
}

#[test]
fn subqueries() {
    script("tests/slt/subqueries.slt");
}

#[test]
fn teradata() {
    script("tests/slt/teradata.slt");
}
