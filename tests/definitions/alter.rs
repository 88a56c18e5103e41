//! ALTER TABLE, RENAME and COMMENT.

use super::{expect, refused};
use crate::support::{Daemon, copy_in, rows, run, value};

#[tokio::test]
async fn columns_come_and_go_with_no_rewrite() {
    let mut daemon = Daemon::start();
    let db = daemon.connect().await;
    run(&db, "CREATE TABLE t (old INT CHECK (old > 0), id INT PRIMARY KEY, code INT UNIQUE)").await;
    run(&db, "INSERT INTO t SELECT n, n, -n FROM generate_series(1, 20000) s(n)").await;
    run(&db, "INSERT INTO t VALUES (1, 0, 0)").await;
    let stored =
        "SELECT SUM(Value) FROM dbc.StatisticsV WHERE Name = 'rows'; SELECT ROWID FROM t WHERE id = 7";
    let before = rows(&db, stored).await;
    run(&db, "ALTER TABLE t DROP old; ALTER TABLE t ADD old TEXT DEFAULT 'x' NOT NULL, ADD spare DATE").await;
    assert_eq!(rows(&db, stored).await, before);
    run(&db, "ALTER TABLE t ALTER old SET DEFAULT 'y'; INSERT INTO t (id, code) VALUES (-1, 1)").await;
    run(&db, "UPDATE t SET spare = DATE '2024-01-01' WHERE id = 5").await;
    daemon.restart();
    let db = daemon.connect().await;
    expect(&db, "SELECT old, COUNT(*), COUNT(spare) FROM t GROUP BY 1 ORDER BY 1", &["x|20001|1", "y|1|0"])
        .await;
    expect(&db, "SELECT * FROM t WHERE id = 0", &["0|0|x|NULL"]).await;
    expect(&db, "SELECT * FROM t WHERE code = -5", &["5|-5|x|2024-01-01"]).await;
    refused(
        &db,
        &[
            ("INSERT INTO t (id, code) VALUES (9, 9)", "2801"),
            ("ALTER TABLE t DROP id", "unique key"),
            ("ALTER TABLE t DROP absent", "5628"),
            ("ALTER TABLE t ADD old INT", "already exists"),
            ("ALTER TABLE t ADD n INT NOT NULL", "3604"),
            ("ALTER TABLE t ADD n INT DEFAULT NULL NOT NULL", "3604"),
            ("ALTER TABLE t ALTER spare SET NOT NULL", "3604"),
            ("ALTER TABLE t ALTER id DROP NOT NULL", "primary key"),
            ("ALTER TABLE t ADD CHECK (id >= 0)", "5317"),
        ],
    )
    .await;
}

#[tokio::test]
async fn a_new_key_is_checked_against_the_stored_rows() {
    let daemon = Daemon::start();
    let db = daemon.connect().await;
    run(&db, "CREATE TABLE t (grp INT, id INT, code INT) PRIMARY INDEX (grp)").await;
    run(&db, "INSERT INTO t SELECT n MOD 7, n, n MOD 100 FROM generate_series(1, 300) s(n)").await;
    refused(&db, &[("CREATE UNIQUE INDEX (code) ON t", "2803"), ("ALTER TABLE t ADD UNIQUE (grp)", "2801")])
        .await;
    run(&db, "CREATE UNIQUE INDEX by_id ON t (id); ALTER TABLE t ADD CONSTRAINT pair UNIQUE (code, grp)")
        .await;
    run(&db, "ALTER TABLE t ADD sk BIGINT GENERATED ALWAYS AS IDENTITY").await;
    expect(&db, "SELECT COUNT(DISTINCT sk), SUM(id) FROM t", &["300|45150"]).await;
    refused(
        &db,
        &[("INSERT INTO t VALUES (9, 1, 9, 0)", "2803"), ("INSERT INTO t VALUES (1, 0, 1, 0)", "2803")],
    )
    .await;
    run(&db, "DROP INDEX by_id; ALTER TABLE t DROP CONSTRAINT pair; INSERT INTO t VALUES (1, 1, 1, 0)").await;
    // No number is given twice, although the table is built again.
    run(&db, "ALTER TABLE t ADD UNIQUE (sk); INSERT INTO t SELECT * FROM t").await;
    expect(&db, "SELECT COUNT(DISTINCT sk) FROM t", &["602"]).await;
    run(&db, "CREATE INDEX by_code ON t (code DESC); DROP INDEX by_code ON t").await;
    refused(&db, &[("ALTER TABLE t DROP CONSTRAINT pair", "no constraint or unique index")]).await;
}

#[tokio::test]
async fn a_late_primary_key_becomes_the_primary_index() {
    let daemon = Daemon::start();
    let db = daemon.connect().await;
    // In the order of `pgbench -i`.
    run(&db, "drop table if exists a, b; create table a(bid int, aid int not null, f char(84)) with (fillfactor=100)").await;
    run(&db, "begin; truncate table a").await;
    copy_in(&db, "copy a from stdin with (freeze on)", "1\t1\t\n1\t2\t\n").await.unwrap();
    run(&db, "commit; vacuum analyze a; alter table a add primary key (aid)").await;
    expect(&db, "SELECT IndexType, ColumnName FROM dbc.IndicesV", &["K|aid"]).await;
    expect(&db, "SELECT bid FROM a WHERE aid = 2", &["1"]).await;
}

#[tokio::test]
async fn a_set_table_stays_a_set_when_its_columns_change() {
    let daemon = Daemon::start();
    let db = daemon.connect().await;
    run(&db, "CREATE SET TABLE t (a INT, b INT, c INT); INSERT INTO t VALUES (1, 1, 1), (1, 2, 1)").await;
    refused(&db, &[("ALTER TABLE t DROP b", "2802")]).await;
    run(&db, "ALTER TABLE t DROP c; INSERT INTO t VALUES (2, 2)").await;
    run(&db, "ALTER TABLE t ADD d INT DEFAULT 4").await;
    refused(&db, &[("INSERT INTO t VALUES (1, 2, 4)", "2802")]).await;
    run(&db, "INSERT INTO t VALUES (1, 2, 5)").await;
}

#[tokio::test]
async fn rules_follow_a_renamed_table_and_column() {
    let daemon = Daemon::start();
    let db = daemon.connect().await;
    run(
        &db,
        "CREATE DATABASE shop; CREATE TABLE shop.t (a INT, b INT UNIQUE, CHECK (t.a < b)) PRIMARY INDEX (a)",
    )
    .await;
    run(&db, "INSERT INTO shop.t VALUES (1, 2); COMMENT ON TABLE shop.t IS 'pairs'; COMMENT ON COLUMN shop.t.b 'top'").await;
    run(
        &db,
        "RENAME TABLE shop.t TO u; ALTER TABLE shop.u RENAME b TO \"select\"; RENAME TABLE shop.u AS dbc.w",
    )
    .await;
    refused(
        &db,
        &[
            ("INSERT INTO w VALUES (5, 4)", "5317"),
            ("INSERT INTO w VALUES (0, 2)", "2803"),
            ("SELECT * FROM shop.t", "3807"),
            ("ALTER TABLE w RENAME a TO \"select\"", "more than one column"),
        ],
    )
    .await;
    assert_eq!(value(&db, "SELECT CommentString FROM dbc.TablesV").await, "pairs");
    expect(
        &db,
        "SELECT ColumnName, CommentString FROM dbc.ColumnsV ORDER BY ColumnId",
        &["a|NULL", "select|top"],
    )
    .await;
}

#[tokio::test]
async fn a_type_or_the_primary_index_changes_if_every_row_fits() {
    let mut daemon = Daemon::start();
    let db = daemon.connect().await;
    run(&db, "CREATE TABLE t (id INT, code VARCHAR(3), n INT) UNIQUE PRIMARY INDEX (id)").await;
    run(&db, "INSERT INTO t SELECT n, 'abc', n FROM generate_series(1, 20000) s(n)").await;
    refused(
        &db,
        &[("ALTER TABLE t ALTER code TYPE CHAR(2)", "3996"), ("ALTER TABLE t ALTER n TYPE BYTEINT", "2616")],
    )
    .await;
    run(&db, "SET mode = teradata; ALTER TABLE t ADD code VARCHAR(9) DEFAULT 'longer', ADD n NOT NULL").await;
    run(&db, "INSERT INTO t (id, n) VALUES (0, 0)").await;
    daemon.restart();
    let db = daemon.connect().await;
    expect(&db, "SELECT code, COUNT(*) FROM t GROUP BY 1 ORDER BY 1", &["abc|20000", "longer|1"]).await;
    run(&db, "ALTER TABLE t ALTER n TYPE DECIMAL(9,1); ALTER TABLE t MODIFY PRIMARY INDEX (n)").await;
    expect(&db, "SELECT * FROM t WHERE n = 7", &["7|abc|7.0"]).await;
    refused(
        &db,
        &[("INSERT INTO t VALUES (7, '', 0.5)", "2803"), ("INSERT INTO t (id) VALUES (-1)", "3604")],
    )
    .await;
}
