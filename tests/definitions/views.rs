//! CREATE, REPLACE and DROP VIEW.

use super::{expect, refused};
use crate::support::{Daemon, run, value};

#[tokio::test]
async fn a_view_keeps_its_database_and_its_columns() {
    let daemon = Daemon::start();
    let db = daemon.connect().await;
    run(
        &db,
        "CREATE DATABASE shop; DATABASE shop; CREATE TABLE t (a INT, b INT); INSERT INTO t VALUES (1, 2)",
    )
    .await;
    run(&db, "CREATE VIEW whole AS SELECT * FROM t; CV dbc.v (total) AS LOCKING ROW FOR ACCESS SEL a + b FROM whole").await;
    run(&db, "ALTER TABLE t ADD secret INT DEFAULT 3; DATABASE dbc").await;
    expect(&db, "SELECT * FROM shop.whole", &["1|2"]).await;
    expect(&db, "SELECT total FROM v", &["3"]).await;
    run(&db, "REPLACE VIEW shop.whole AS SELECT 10 AS a, b FROM shop.t; RENAME VIEW v TO w").await;
    expect(&db, "SELECT total FROM w", &["12"]).await;
    let shown = value(&db, "SHOW VIEW w").await;
    assert_eq!(shown, "REPLACE VIEW dbc.w (total) AS\nLOCKING ROW FOR ACCESS SEL a + b FROM whole");
    refused(
        &db,
        &[
            ("CREATE VIEW w AS SELECT 1 AS a", "3803"),
            ("REPLACE VIEW shop.t AS SELECT 1 AS a", "3803"),
            ("REPLACE VIEW shop.whole AS SELECT total FROM dbc.w", "refer to itself"),
            ("CREATE VIEW x AS SELECT a, a FROM shop.t", "more than one column"),
            ("CREATE VIEW x (a) AS SELECT 1, 2", "3813"),
            ("CREATE VIEW x AS SELECT * FROM absent", "3807"),
            ("INSERT INTO w VALUES (1)", "is a view"),
        ],
    )
    .await;
    run(&db, "DROP VIEW shop.whole").await;
    refused(&db, &[("SELECT * FROM w", "3807")]).await;
    expect(&db, "SELECT DISTINCT TableName FROM dbc.ColumnsV", &["t"]).await;
}
