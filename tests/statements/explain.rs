//! EXPLAIN's steps for each way of reaching rows.

use tokio_postgres::Client;

use crate::support::{Daemon, rows, run, value};

const TABLES: &str = "
    CREATE DATABASE mydb;
    CREATE TABLE mydb.t (pi INTEGER PRIMARY KEY, code TEXT UNIQUE, v INTEGER);
    CREATE TABLE mydb.sale (id INTEGER, day DATE) PRIMARY INDEX (id)
        PARTITION BY RANGE_N(day BETWEEN DATE '2024-01-01' AND DATE '2024-12-31' EACH INTERVAL '1' MONTH);
    INSERT INTO mydb.t VALUES (1, 'a', 1)";

/// Each numbered step must have its phrase, and there must be no other.
async fn check(client: &Client, sql: &str, phrases: &[&str]) {
    let mut steps = rows(client, &format!("Explain {sql}")).await;
    steps.retain(|step| !step.starts_with("->"));
    assert_eq!(steps.len(), phrases.len(), "{sql}: {steps:#?}");
    for (number, (step, phrase)) in steps.iter().zip(phrases).enumerate() {
        assert!(step.starts_with(&format!("{}) ", number + 1)) && step.contains(phrase), "{sql}: {steps:#?}");
    }
}

#[tokio::test]
async fn a_scan_locks_the_pseudo_table_and_then_the_table() {
    for (placement, gatekeeper) in
        [("dedicated", "the dedicated gatekeeper"), ("hashed", "the gatekeeper on AMP")]
    {
        let daemon = Daemon::with_flags(&["--gatekeeper", placement]);
        let client = daemon.connect().await;
        run(&client, TABLES).await;
        let rest = ["lock mydb.t for read", "all-AMPs RETRIEVE step from mydb.t", "END TRANSACTION"];
        for first in ["\"pseudo table\" for read", "to prevent global deadlock for mydb.t", gatekeeper] {
            check(&client, "sel * from mydb.t", &[&[first], &rest[..]].concat()).await;
        }
    }
}

#[tokio::test]
async fn work_by_key_takes_no_table_lock() {
    let daemon = Daemon::start();
    let client = daemon.connect().await;
    run(&client, TABLES).await;
    check(&client, "sel * from mydb.t where pi = 1", &["single-AMP RETRIEVE step from mydb.t"]).await;
    check(&client, "sel * from mydb.t where pi in (1, 2)", &["group-AMPs RETRIEVE"]).await;
    check(&client, "sel v from mydb.t where code = 'a'", &["two-AMP RETRIEVE"]).await;
    check(&client, "upd mydb.t set v = 2 where pi = 1", &["single-AMP UPDATE"]).await;
    check(&client, "upd mydb.t set v = 2 where code = 'a'", &["two-AMP UPDATE"]).await;
    check(&client, "upd mydb.t set pi = 2 where pi = 1", &["single-AMP", "new row hash", "replace the keys"])
        .await;
    check(&client, "del mydb.t where pi = 1", &["single-AMP DELETE", "remove the keys"]).await;
    check(&client, "ins mydb.t (2, 'b', 2)", &["single-AMP INSERT", "add the new keys"]).await;
    for source in ["VALUES (1, 5) AS s (k, n)", "(SELECT 1 AS k, 5 AS n) s"] {
        let clauses =
            "WHEN MATCHED THEN UPDATE SET v = v + n WHEN NOT MATCHED THEN INSERT (pi, v) VALUES (k, s.n)";
        let steps = ["single-AMP UPDATE", "skip the insert", "single-AMP INSERT", "add the new keys"];
        check(&client, &format!("MERGE INTO mydb.t USING {source} ON pi = s.k {clauses}"), &steps).await;
    }
    assert_eq!(value(&client, "SELECT * FROM mydb.t").await, "1|a|1");
}

#[tokio::test]
async fn partitions_are_eliminated_and_deleted_whole() {
    let daemon = Daemon::start();
    let client = daemon.connect().await;
    run(&client, TABLES).await;
    for (sql, step) in [
        ("SELECT * FROM mydb.sale WHERE day BETWEEN DATE '2024-02-10' AND DATE '2024-03-31'", "a scan of 2 "),
        ("DELETE FROM mydb.sale WHERE day < DATE '2024-03-01'", "drops whole pages"),
        ("DELETE FROM mydb.sale", "reads no row"),
    ] {
        check(&client, sql, &["pseudo table", "lock mydb.sale", step, "END TRANSACTION"]).await;
    }
}
