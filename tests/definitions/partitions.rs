//! RANGE_N and CASE_N.

use tokio_postgres::Client;

use super::{expect, refused};
use crate::support::{Daemon, run, value};

/// Which of the values can be inserted, one row at a time and in bulk alike.
async fn accepted(db: &Client, values: &[&str]) -> String {
    let mut verdicts = String::new();
    for value in values {
        let single = db.batch_execute(&format!("INSERT INTO t VALUES ({value})")).await;
        let bulk = db.batch_execute(&format!("INSERT INTO t SELECT {value}")).await;
        assert_eq!(single.is_ok(), bulk.is_ok(), "{value}");
        verdicts.push(match single {
            Ok(()) => 'y',
            Err(error) if error.as_db_error().unwrap().message().starts_with("5728") => 'n',
            Err(error) => panic!("{value}: {error:?}"),
        });
    }
    verdicts
}

#[tokio::test]
async fn a_row_needs_a_partition() {
    let daemon = Daemon::start();
    let db = daemon.connect().await;
    for (partitioning, verdicts) in [
        ("RANGE_N(a BETWEEN 1 AND 10 EACH 3)", "nyynnn"),
        ("RANGE_N(a BETWEEN 1 AND 9, 20 AND *, UNKNOWN)", "nynnyy"),
        ("RANGE_N(a BETWEEN *, 5, 10 AND 11)", "yyyynn"),
        ("RANGE_N(a BETWEEN 1 AND 2, NO RANGE)", "yyyyyn"),
        ("RANGE_N(a MOD 10 BETWEEN 0 AND 0)", "ynynyn"),
        ("RANGE_N(a * 0.5 BETWEEN 0.5, 3 AND 5.0)", "nyynnn"),
        ("(COLUMN, RANGE_N(a BETWEEN 1 AND 11) ADD 5, CASE_N(a <> 10))", "nynynn"),
        ("CASE_N(a < 1, a = 11)", "ynnynn"),
        ("CASE_N(a < 1, NO CASE)", "yyyyyn"),
        ("CASE_N(a < 1, a IS NULL, UNKNOWN)", "ynnnny"),
    ] {
        run(&db, &format!("DROP TABLE IF EXISTS t; CREATE TABLE t (a INT) PARTITION BY {partitioning}"))
            .await;
        assert_eq!(accepted(&db, &["0", "1", "10", "11", "20", "NULL"]).await, verdicts, "{partitioning}");
    }
    for (partitioning, cause) in [
        ("RANGE_N(a BETWEEN 5 AND 1)", "must ascend"),
        ("RANGE_N(a BETWEEN 1 AND 5, 5 AND 9)", "must not overlap"),
        ("RANGE_N(a BETWEEN 1 AND 5 EACH 0)", "above 0"),
        ("RANGE_N(a BETWEEN 1 AND * EACH 1)", "both its bounds"),
        ("RANGE_N(a BETWEEN 1 AND 2000000000 EACH 1)", "at most 65535 partitions"),
        ("RANGE_N(b BETWEEN 1 AND 5)", "5628"),
        ("a MOD 4", "RANGE_N or CASE_N"),
    ] {
        refused(&db, &[(&format!("CREATE TABLE u (a INT) PARTITION BY {partitioning}"), cause)]).await;
    }
}

#[tokio::test]
async fn ranges_are_added_and_dropped() {
    let mut daemon = Daemon::start();
    let db = daemon.connect().await;
    run(
        &db,
        "CREATE TABLE t (d DATE) PARTITION BY \
         RANGE_N(d BETWEEN DATE '2024-01-01' AND DATE '2024-06-30' EACH INTERVAL '1' MONTH); \
         INSERT INTO t SELECT DATE '2024-01-01' + n FROM generate_series(0, 181) s(n)",
    )
    .await;
    refused(
        &db,
        &[
            ("ALTER TABLE t MODIFY PRIMARY INDEX DROP RANGE BETWEEN '2024-02-01' AND '2024-02-29'", "5728"),
            (
                "ALTER TABLE t MODIFY DROP RANGE BETWEEN '2024-02-01' AND '2024-02-28' WITH DELETE",
                "where one ends",
            ),
            ("ALTER TABLE t MODIFY ADD RANGE BETWEEN '2024-06-30' AND '2024-07-31'", "overlap"),
            ("ALTER TABLE t ADD n INT, DROP d", "partitioning"),
        ],
    )
    .await;
    run(
        &db,
        "ALTER TABLE t MODIFY PRIMARY INDEX \
         DROP RANGE BETWEEN DATE '2024-02-01' AND DATE '2024-03-31' EACH INTERVAL '1' MONTH \
         ADD RANGE BETWEEN DATE '2024-07-01' AND DATE '2024-07-31' WITH DELETE",
    )
    .await;
    daemon.restart();
    let db = daemon.connect().await;
    expect(
        &db,
        "SELECT EXTRACT(MONTH FROM d), COUNT(*) FROM t GROUP BY 1 ORDER BY 1",
        &["1|31", "4|30", "5|31", "6|30"],
    )
    .await;
    assert_eq!(
        accepted(&db, &["'2024-01-31'", "'2024-02-01'", "'2024-03-31'", "'2024-07-31'"]).await,
        "ynny"
    );
    let shown = value(&db, "SHOW TABLE t").await;
    assert!(shown.contains("DATE '2024-04-01' AND DATE '2024-06-30' EACH INTERVAL '1' MONTH"), "{shown}");
}

#[tokio::test]
async fn under_no_range_a_dropped_range_keeps_its_rows() {
    let daemon = Daemon::start();
    let db = daemon.connect().await;
    run(&db, "CREATE TABLE t (a INT) PARTITION BY RANGE_N(a BETWEEN 1 AND 4 EACH 2, NO RANGE)").await;
    run(&db, "INSERT INTO t VALUES (1), (3); ALTER TABLE t MODIFY DROP RANGE BETWEEN 1 AND 2 WITH DELETE")
        .await;
    expect(&db, "SELECT * FROM t ORDER BY 1", &["1", "3"]).await;
}

#[tokio::test]
async fn with_delete_spares_the_rows_that_a_new_range_takes() {
    let daemon = Daemon::start();
    let db = daemon.connect().await;
    for index in ["", "UNIQUE INDEX (n)"] {
        run(&db, &format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (at TIMESTAMP(0), n INT) PRIMARY INDEX (at) PARTITION BY RANGE_N(at \
             BETWEEN '2024-01-01 00:00:00' AND '2024-01-03 23:59:59' EACH INTERVAL '1' DAY) {index}; \
             INSERT INTO t SELECT TIMESTAMP '2024-01-01 00:00:00' + n * INTERVAL '1' HOUR, n \
             FROM generate_series(0, 71) s(n)"
        )).await;
        run(&db,
            "ALTER TABLE t MODIFY PRIMARY INDEX (at) \
             DROP RANGE BETWEEN '2024-01-01 00:00:00' AND '2024-01-02 23:59:59' \
             ADD RANGE BETWEEN '2024-01-02 12:00:00' AND '2024-01-02 23:59:59' EACH INTERVAL '6' HOUR WITH DELETE",
        ).await;
        expect(&db, "SELECT COUNT(*), MIN(n) FROM t", &["36|36"]).await;
        run(&db, "INSERT INTO t VALUES ('2024-01-03 23:59:59', 0)").await;
        refused(&db, &[("INSERT INTO t VALUES ('2024-01-02 11:59:59', 1)", "5728")]).await;
    }
}
