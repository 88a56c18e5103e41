//! CREATE and DROP of databases and tables.

use super::{expect, refused};
use crate::support::{Daemon, ampdb, eventually, rows, run, value};

#[tokio::test]
async fn a_database_is_dropped_only_when_empty_or_by_cascade() {
    let mut daemon = Daemon::start();
    let db = daemon.connect().await;
    run(&db, "CREATE DATABASE Shop FROM dbc AS PERM = 1e6; CREATE DATABASE IF NOT EXISTS shop").await;
    run(&db, "CREATE TABLE shop.t (a INT, b INT UNIQUE) PRIMARY INDEX (a); INSERT INTO shop.t VALUES (1, 2)")
        .await;
    run(&db, "CREATE VIEW shop.v AS SELECT a FROM shop.t; CREATE TABLE IF NOT EXISTS shop.t (z INT)").await;
    refused(
        &db,
        &[
            ("CREATE DATABASE SHOP", "5612"),
            ("CREATE DATABASE pg_catalog", "reserved"),
            ("CREATE DATABASE \"#indexes\"", "reserved"),
            ("DROP DATABASE shop", "3552"),
            ("DROP DATABASE dbc CASCADE", "cannot be dropped"),
            ("CREATE TABLE nowhere.t (a INT)", "3802"),
            ("CREATE TABLE shop.T (a INT)", "3803"),
            ("CREATE TABLE shop.v (a INT)", "3803"),
            ("CREATE TABLE dbc.TablesV (a INT)", "dictionary"),
            ("DROP TABLE shop.v", "a view"),
            ("DROP VIEW shop.t", "a table"),
            ("DROP TABLE shop.t, shop.absent", "3807"),
        ],
    )
    .await;
    daemon.restart();
    let db = daemon.connect().await;
    expect(&db, "SELECT * FROM shop.v", &["1"]).await;
    run(&db, "DROP DATABASE shop CASCADE; DROP DATABASE IF EXISTS shop; CREATE DATABASE shop").await;
    expect(&db, "HELP DATABASE shop", &[]).await;
    run(
        &db,
        "CREATE TABLE shop.t (a INT); DROP TABLE shop.t, shop.t; DELETE DATABASE shop; DROP DATABASE shop",
    )
    .await;
    expect(&db, "SELECT * FROM dbc.DatabasesV", &["dbc"]).await;
}

#[tokio::test]
async fn ddl_is_part_of_its_transaction() {
    let daemon = Daemon::start();
    let (db, other) = (daemon.connect().await, daemon.connect().await);
    run(&db, "CREATE TABLE kept (a INT PRIMARY KEY); INSERT INTO kept VALUES (1)").await;
    run(&db, "BEGIN; DROP TABLE kept; CREATE TABLE kept (b TEXT); INSERT INTO kept VALUES ('x')").await;
    run(&db, "CREATE TABLE new AS kept WITH DATA; ALTER TABLE new ADD c INT DEFAULT 5").await;
    expect(&db, "SELECT * FROM new", &["x|5"]).await;
    refused(&other, &[("SELECT * FROM new", "3807")]).await;
    run(&db, "ROLLBACK").await;
    expect(&other, "SELECT * FROM kept", &["1"]).await;

    run(&db, "BEGIN; CREATE TABLE raced (a INT)").await;
    let second = refused(&other, &[("CREATE TABLE raced (b INT)", "3803")]);
    let first = async {
        eventually(&db, "SELECT COUNT(*) > 0 FROM dbc.LocksV WHERE Waiting", &["t"]).await;
        run(&db, "COMMIT").await;
    };
    tokio::join!(second, first);
}

#[tokio::test]
async fn the_primary_index_is_chosen_as_teradata_chooses_it() {
    let daemon = Daemon::start();
    let db = daemon.connect().await;
    for (definition, indexes) in [
        ("(a INT, b INT)", &["P|N|a"][..]),
        ("(a INT UNIQUE, b INT PRIMARY KEY)", &["K|Y|b", "U|Y|a"]),
        ("(a INT, b INT UNIQUE)", &["U|Y|b"]),
        ("(a INT, b INT) UNIQUE PRIMARY INDEX (b, a)", &["P|Y|b", "P|Y|a"]),
        ("(a INT, b INT PRIMARY KEY) PRIMARY INDEX (a)", &["P|N|a", "K|Y|b"]),
        ("(a INT, b INT) NO PRIMARY INDEX UNIQUE INDEX (b) INDEX (a)", &["S|Y|b"]),
    ] {
        run(&db, &format!("DROP TABLE IF EXISTS t; CREATE TABLE t {definition}")).await;
        let listed =
            "SELECT IndexType, UniqueFlag, ColumnName FROM dbc.IndicesV ORDER BY IndexNumber, ColumnPosition";
        expect(&db, listed, indexes).await;
    }
}

#[tokio::test]
async fn every_kind_of_rule_is_enforced_after_a_restart() {
    let mut daemon = Daemon::start();
    run(
        &daemon.connect().await,
        "CREATE TABLE t (id INT NOT NULL, part INT DEFAULT 7, code VARCHAR(5) NOT CASESPECIFIC, \
           note TEXT DEFAULT '''''', CONSTRAINT small CHECK (t.part < 100), UNIQUE (id, part)) \
         PRIMARY INDEX (id) UNIQUE INDEX (code); \
         CREATE SET TABLE s (a INT, b INT); \
         INSERT INTO t (id, code) VALUES (1, 'abc'); INSERT INTO s VALUES (1, NULL)",
    )
    .await;
    daemon.restart();
    let db = daemon.connect().await;
    expect(&db, "SELECT * FROM t", &["1|7|abc|''"]).await;
    refused(
        &db,
        &[
            ("INSERT INTO t (id, code) VALUES (1, 'x')", "2803"),
            ("INSERT INTO t (id, code) VALUES (2, 'ABC')", "2803"),
            ("INSERT INTO t (id, code) SELECT id + 1, code FROM t", "2803"),
            ("INSERT INTO t (id, part) VALUES (2, 100)", "5317: check constraint small"),
            ("INSERT INTO t (part) VALUES (2)", "3604"),
            ("INSERT INTO s VALUES (1, NULL)", "2802"),
        ],
    )
    .await;
    run(&db, "INSERT INTO t (id, part, code) VALUES (1, 8, 'x')").await;
}

#[tokio::test]
async fn a_wrong_definition_is_refused_with_its_cause() {
    let daemon = Daemon::start();
    let db = daemon.connect().await;
    let columns = |count| Vec::from_iter((0..count).map(|number| format!("c{number} INT"))).join(", ");
    refused(
        &db,
        &[
            ("CREATE TABLE t", "at least one column"),
            ("CREATE TABLE t (a)", "needs a type"),
            ("CREATE TABLE t (a INT, A INT)", "more than one column named A"),
            ("CREATE TABLE t (rowid INT)", "hidden column"),
            ("CREATE TABLE t (a INT) PRIMARY INDEX (b)", "5628"),
            ("CREATE TABLE t (a INT) PRIMARY INDEX (a, a)", "more than once"),
            ("CREATE TABLE t (a INT PRIMARY KEY, b INT PRIMARY KEY)", "one primary key"),
            ("CREATE SET TABLE t (a INT) NO PRIMARY INDEX", "cannot be a SET table"),
            ("CREATE TABLE t (a INT DEFAULT 'x')", "2620"),
            ("CREATE TABLE t (a CHAR(2) DEFAULT 'abc')", "3996"),
            ("CREATE TABLE t (a INT CHECK (b > 0))", "5628"),
            ("CREATE TABLE t (a INT CHECK (a > (SELECT 1)))", "subquery"),
            ("CREATE TABLE t (a TEXT GENERATED ALWAYS AS IDENTITY)", "whole numbers"),
            ("CREATE TABLE t (a SERIAL, b SERIAL)", "one identity"),
            ("CREATE TABLE t (a INT REFERENCES u)", "foreign keys"),
            ("CREATE TABLE t (a CHAR(9000000), b BYTE(9000000))", "add up to at most"),
            (&format!("CREATE TABLE t ({})", columns(2049)), "at most 2048 columns"),
            (&format!("CREATE TABLE {} (a INT)", "n".repeat(129)), "at most 128 characters"),
        ],
    )
    .await;
    run(&db, &format!("CREATE TABLE t ({}); INSERT INTO t (c2047) VALUES (9)", columns(2048))).await;
    expect(&db, "SELECT c0, c2047 FROM t", &["NULL|9"]).await;
}

#[tokio::test]
async fn a_table_is_made_from_a_table_or_a_query() {
    let daemon = Daemon::start();
    let db = daemon.connect().await;
    run(&db, "CREATE TABLE t (id INT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n INT UNIQUE CHECK (n > 0))")
        .await;
    run(&db, "INSERT INTO t (n) SELECT * FROM generate_series(1, 500)").await;
    run(&db, "CREATE TABLE twin AS t WITH DATA; CREATE TABLE bare (n, id) AS t WITH NO DATA").await;
    expect(&db, "SELECT * FROM t EXCEPT SELECT * FROM twin", &[]).await;
    run(
        &db,
        "INSERT INTO twin (n) SELECT * FROM generate_series(501, 1000); INSERT INTO bare (id) VALUES (4)",
    )
    .await;
    expect(&db, "SELECT * FROM bare", &["1|4"]).await;
    refused(
        &db,
        &[
            ("INSERT INTO twin (n) VALUES (3)", "2803"),
            ("INSERT INTO bare (id) VALUES (0)", "5317"),
            ("CREATE TABLE q AS (SELECT n / 2 AS half FROM t) WITH DATA UNIQUE PRIMARY INDEX (half)", "2801"),
            ("CREATE TABLE q (a) AS (SELECT 1, 2) WITH DATA", "3813"),
        ],
    )
    .await;
    assert_eq!(db.execute("CREATE TABLE q AS SELECT n * 1.5 AS x FROM t WHERE n < 3", &[]).await.unwrap(), 2);
    expect(&db, "SELECT * FROM q ORDER BY 1", &["1.5", "3.0"]).await;
    run(&db, "SET mode = teradata; CREATE TABLE odd AS (SELECT n MOD 2 AS m FROM t) WITH DATA").await;
    expect(&db, "SELECT * FROM odd ORDER BY 1", &["0", "1"]).await;
}

#[tokio::test]
async fn a_volatile_table_belongs_to_its_session() {
    let daemon = Daemon::start();
    let (db, other) = (daemon.connect().await, daemon.connect().await);
    run(&db, "CREATE VOLATILE TABLE t (a INT, b INT UNIQUE) PRIMARY INDEX (a) ON COMMIT PRESERVE ROWS").await;
    run(
        &db,
        "CREATE VOLATILE TABLE brief (a INT); INSERT INTO t VALUES (1, 2); INSERT INTO brief VALUES (1)",
    )
    .await;
    run(&db, "CREATE TABLE t (z INT); ALTER TABLE t ADD c INT DEFAULT 3 UNIQUE").await;
    expect(&db, "SELECT * FROM t", &["1|2|3"]).await;
    expect(&db, "SELECT * FROM brief", &[]).await;
    expect(&other, "SELECT z FROM t", &[]).await;
    refused(&other, &[("SELECT * FROM brief", "3807")]).await;
    refused(&db, &[("CREATE VIEW v AS SELECT * FROM brief", "3807")]).await;
    drop(db);
    eventually(&other, "SELECT SUM(Value) FROM dbc.StatisticsV WHERE Name = 'rows'", &["0"]).await;
}

#[tokio::test]
async fn what_show_table_prints_makes_the_same_table() {
    let daemon = Daemon::start();
    let db = daemon.connect().await;
    let definitions = [
        "CREATE SET TABLE t ,FALLBACK , NO BEFORE JOURNAL, NO AFTER JOURNAL, CHECKSUM = DEFAULT,
           DEFAULT MERGEBLOCKRATIO, MAP = TD_MAP1 (
           id DECIMAL(18,0) GENERATED BY DEFAULT AS IDENTITY (START WITH -5 INCREMENT BY 2 MAXVALUE 99 CYCLE),
           \"Order\" CHAR(4) CHARACTER SET LATIN NOT CASESPECIFIC DEFAULT 'a''''b' COMPRESS ('a', 'b'),
           \"a \"\"b\" DATE FORMAT 'YYYY-MM-DD' TITLE 'Day''s' NOT NULL DEFAULT DATE,
           at TIMESTAMP(3) WITH TIME ZONE DEFAULT CURRENT_TIMESTAMP, raw VARBYTE(9), tiny BYTEINT DEFAULT -1,
           CONSTRAINT odd CHECK (tiny MOD 2 <> 0 AND \"Order\" LIKE ANY ('a%', 'b%')))
         UNIQUE PRIMARY INDEX pi (id) PARTITION BY RANGE_N(\"a \"\"b\" BETWEEN '2020-01-01' AND '2020-12-31'
           EACH INTERVAL '1' MONTH, '2022-01-01' AND *, NO RANGE OR UNKNOWN) UNIQUE INDEX by_raw (raw)",
        "CREATE TABLE t (\"interval\" INT WITH DEFAULT CHECK (\"interval\" >= 0), b BLOB(2M), c CLOB(2097088000),
           d BYTE(2) DEFAULT '00FF'XB COMPRESS '0000'XB, e TIMESTAMP(0) DEFAULT CURRENT_TIMESTAMP(0), f DECIMAL(5,2) DEFAULT 0.)
         PARTITION BY (RANGE_N(f BETWEEN 0 AND 9.99 EACH 0.5), CASE_N(c IS NULL, NO CASE))",
"CREATE TABLE t (a INT UNIQUE, b TEXT, c NUMBER(*,2), d REAL, CONSTRAINT pk PRIMARY KEY (b, a))",
        "CREATE TABLE t (a INT, b BYTEA) NO PRIMARY INDEX PARTITION BY CASE_N(a < 5, a < 9, UNKNOWN)",
        "CREATE VOLATILE TABLE t (a VARCHAR(4)) PARTITION BY RANGE_N(a BETWEEN *, 'h', 'p' AND 'z')",
    ];
    let described = "SELECT * FROM dbc.IndicesV ORDER BY 3, 8; HELP TABLE t; SHOW TABLE t";
    for definition in definitions {
        run(&db, &format!("SET mode = standard; {definition}")).await;
        let (before, shown) = (rows(&db, described).await, value(&db, "SHOW TABLE t").await);
        run(&db, &format!("DROP TABLE t; SET mode = teradata; {shown}")).await;
        assert_eq!(rows(&db, described).await, before);
        assert!(shown.contains(", NO FALLBACK"), "{shown}");
        run(&db, "DROP TABLE t").await;
    }
}

#[test]
fn what_is_accepted_and_not_in_force_gets_a_notice() {
    let daemon = Daemon::start();

    let create = "CREATE TABLE t, FALLBACK (a INT, b INT) PRIMARY INDEX (a) INDEX (b)";
    let output = ampdb().args(["sql", "--url", &daemon.url(), "-c", create]).output().unwrap();
    let notices = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.success() && notices.contains("one copy") && notices.contains("not built"),
        "{notices}"
    );
}

#[tokio::test]
async fn a_row_has_at_most_32_mib() {
    let daemon = Daemon::start();
    let db = daemon.connect().await;
    run(&db, "CREATE TABLE t (id INT PRIMARY KEY, a TEXT, b TEXT, c TEXT)").await;
    run(&db, "INSERT INTO t (id, a) VALUES (1, REPEAT('x', 16777216)); UPDATE t SET b = a WHERE id = 1")
        .await;
    refused(
        &db,
        &[
            ("UPDATE t SET c = 'x' WHERE id = 1", "the limit is 33554432"),
            ("INSERT INTO t SELECT 2, a, b, 'x' FROM t", "the limit is 33554432"),
        ],
    )
    .await;
    expect(&db, "SELECT LENGTH(a) + LENGTH(b), c FROM t", &["33554432|NULL"]).await;
}
