//! Users, GRANT and REVOKE.

use tokio_postgres::Client;

use super::{expect, refused};
use crate::support::{Daemon, copy_in, copy_out, error, eventually, rows, run, value};

/// `dbc`, and `ann`, who has no rights on the table `shop.t`.
async fn two_users(daemon: &Daemon) -> (Client, Client) {
    let dbc = daemon.connect().await;
    run(
        &dbc,
        "CREATE USER Ann PASSWORD 'first'; CREATE DATABASE shop; \
         CREATE TABLE shop.t (id INT PRIMARY KEY, n INT UNIQUE); INSERT INTO shop.t VALUES (1, 1)",
    )
    .await;
    (dbc, daemon.connect_as("ann", "first").await.unwrap())
}

const READS: [&str; 9] = [
    "SELECT * FROM shop.t WHERE id = 1",
    "SELECT * FROM shop.t WHERE n = 1",
    "SELECT (SELECT COUNT(*) FROM shop.t)",
    "EXPLAIN SELECT * FROM shop.t",
    "CREATE VOLATILE TABLE mine AS shop.t WITH DATA; DROP TABLE mine",
    "LOCKING TABLE shop.t FOR READ",
    "SHOW TABLE shop.t",
    "HELP TABLE shop.t",
    "COLLECT STATISTICS ON shop.t",
];
const WRITES: [&str; 11] = [
    "INSERT INTO shop.t VALUES (2, 2)",
    "INSERT INTO shop.t SELECT 3, 3",
    "UPDATE shop.t SET n = 9 WHERE id = 1",
    "UPDATE shop.t SET n = n + 100",
    "MERGE INTO shop.t USING (SELECT 1 AS k) s ON id = k WHEN MATCHED THEN DELETE",
    "DELETE FROM shop.t WHERE id = 2",
    "TRUNCATE shop.t",
    "LOCKING TABLE shop.t FOR EXCLUSIVE",
    "LOCKING DATABASE shop FOR WRITE",
    "LOCKING ROW FOR WRITE SELECT * FROM shop.t WHERE id = 1",
    "SELECT * FROM shop.t FOR UPDATE",
];
const DEFINITIONS: [&str; 7] = [
    "CREATE TABLE shop.u (a INT)",
    "CREATE VIEW shop.v AS SELECT 1 AS a",
    "ALTER TABLE shop.t ADD c INT",
    "COMMENT ON TABLE shop.t IS 'x'",
    "RENAME TABLE shop.t TO shop.w",
    "DROP TABLE shop.t",
    "DELETE DATABASE shop",
];
const ONLY_DBC: [&str; 8] = [
    "CREATE DATABASE other",
    "DROP DATABASE shop CASCADE",
    "CREATE TABLE dbc.t (a INT)",
    "CREATE USER bob PASSWORD 'x'",
    "ALTER USER dbc PASSWORD 'x'",
    "DROP USER ann",
    "GRANT ALL ON shop TO PUBLIC",
    "REVOKE ALL ON shop FROM ann",
];

#[tokio::test]
async fn each_right_allows_its_own_statements_and_no_others() {
    let daemon = Daemon::start();
    let (dbc, ann) = two_users(&daemon).await;
    for (change, level) in [
        ("SELECT 1", 0),
        ("GRANT SELECT ON shop.t TO ann", 1),
        ("GRANT SELECT, INSERT, UPDATE, DELETE ON shop TO ann", 2),
        ("GRANT ALL PRIVILEGES ON DATABASE shop TO ann", 3),
        ("REVOKE WRITE ON shop FROM ann", 1),
        ("REVOKE ALL ON shop, shop.t FROM ann", 0),
        ("GRANT READ ON TABLE shop.t TO PUBLIC", 1),
    ] {
        run(&dbc, change).await;
        for (needed, statements) in (1..).zip([&READS[..], &WRITES, &DEFINITIONS, &ONLY_DBC]) {
            for sql in statements {
                let result = ann.batch_execute(&format!("BEGIN; {sql}")).await;
                let state = result.err().map(|error| error.code().unwrap().code().to_owned());
                assert_eq!(state.as_deref(), (level < needed).then_some("42501"), "after {change}: {sql}");
                run(&ann, "ROLLBACK").await;
            }
        }
        assert_eq!(copy_out(&ann, "COPY shop.t TO STDOUT").await.is_ok(), level >= 1);
        assert_eq!(copy_in(&ann, "COPY shop.t FROM STDIN", "").await.is_ok(), level >= 2);
        for view in ["dbc.TablesV", "dbc.ColumnsV", "dbc.IndicesV", "dbc.TableSizeV"] {
            assert_eq!(rows(&ann, &format!("SELECT * FROM {view}")).await.is_empty(), level == 0, "{view}");
        }
    }
}

#[tokio::test]
async fn a_prepared_statement_loses_a_revoked_right() {
    let daemon = Daemon::start();
    let (dbc, ann) = two_users(&daemon).await;
    run(&dbc, "GRANT WRITE ON shop.t TO ann").await;
    let update = ann.prepare("UPDATE shop.t SET n = n WHERE id = $1").await.unwrap();
    assert_eq!(ann.execute(&update, &[&1]).await.unwrap(), 1);
    run(&dbc, "REVOKE UPDATE ON shop.t FROM ann").await;
    assert_eq!(ann.execute(&update, &[&1]).await.unwrap_err().code().unwrap().code(), "42501");
    refused(
        &dbc,
        &[
            ("GRANT INSERT ON shop.t TO ann", "only some of"),
            ("GRANT READ ON shop.t TO nobody", "user nobody does not exist"),
            ("GRANT READ ON shop.absent TO ann", "3807"),
        ],
    )
    .await;
}

#[tokio::test]
async fn a_view_is_read_with_its_owners_rights() {
    let daemon = Daemon::start();
    let (dbc, ann) = two_users(&daemon).await;
    run(&dbc, "CREATE VIEW shop.ids AS SELECT id FROM shop.t; GRANT READ ON shop.ids TO ann").await;
    run(&dbc, "CREATE DATABASE home; GRANT ALL ON home TO ann").await;
    expect(&ann, "SELECT * FROM shop.ids", &["1"]).await;
    refused(
        &ann,
        &[("SELECT * FROM shop.ids, shop.t", "3523"), ("CREATE VIEW home.v AS SELECT * FROM shop.t", "3523")],
    )
    .await;
    run(&ann, "CREATE VIEW home.v AS SELECT * FROM shop.ids").await;
    run(&dbc, "REVOKE READ ON shop.ids FROM ann").await;
    refused(&ann, &[("SELECT * FROM home.v", "3523")]).await;
}

#[tokio::test]
async fn rights_follow_a_rename_and_end_with_their_object_or_user() {
    let daemon = Daemon::start();
    let (dbc, ann) = two_users(&daemon).await;
    let granted = "SELECT * FROM dbc.AllRightsV";
    run(&dbc, "GRANT READ ON shop.t TO ann; RENAME TABLE shop.t TO shop.u; CREATE TABLE shop.t (a INT)")
        .await;
    expect(&ann, granted, &["ann|shop|u|READ"]).await;
    run(&dbc, "DROP TABLE shop.u; GRANT ALL ON shop TO ann; DROP DATABASE shop CASCADE").await;
    expect(&dbc, granted, &[]).await;
    run(&dbc, "GRANT ALL ON DATABASE dbc TO ann; DROP USER ann; CREATE USER ann PASSWORD 'other'").await;
    expect(&dbc, granted, &[]).await;
    eventually(&dbc, "SELECT UserName FROM dbc.SessionInfoV", &["dbc"]).await;
}

#[tokio::test]
async fn a_user_sees_and_aborts_only_its_own_sessions() {
    let daemon = Daemon::start();
    let (dbc, ann) = two_users(&daemon).await;
    let second = daemon.connect_as("ANN", "first").await.unwrap();
    run(&dbc, "BEGIN; LOCKING TABLE shop.t FOR WRITE").await;
    expect(&ann, "SELECT COUNT(*) FROM dbc.SessionInfoV", &["2"]).await;
    expect(&ann, "SELECT * FROM dbc.LocksV", &[]).await;
    refused(&ann, &[(&format!("ABORT SESSION {}", value(&dbc, "SELECT SESSION").await), "3523")]).await;
    run(&ann, &format!("ABORT SESSION {}", value(&second, "SELECT SESSION").await)).await;
    eventually(&ann, "SELECT COUNT(*) FROM dbc.SessionInfoV", &["1"]).await;
}

#[tokio::test]
async fn a_password_is_never_stored_or_shown() {
    const SECRET: &str = "marzipan";
    let mut daemon = Daemon::start();
    let (dbc, ann) = two_users(&daemon).await;
    run(&dbc, "BEGIN; GRANT READ ON shop TO ann").await;
    let watch = async {
        let statement = "SELECT Statement FROM dbc.SessionInfoV WHERE UserName = 'ann'";
        eventually(&dbc, statement, &["(a password for ann)"]).await;
        run(&dbc, "COMMIT").await;
    };
    let change = format!("MODIFY USER ann AS PASSWORD = {SECRET}");
    tokio::join!(run(&ann, &change), watch);
    for wrong in ["CREATE USER bob '{}'", "ALTER USER ann PASSWORD 'a' {}", "CREATE USER ann PASSWORD '{}'"] {
        assert!(
            !format!("{:?}", error(&dbc, &wrong.replace("{}", SECRET)).await).contains(SECRET),
            "{wrong}"
        );
    }
    refused(&dbc, &[("CREATE USER bob", "PASSWORD"), ("CREATE USER bob PASSWORD ''", "1 to 1024 bytes")])
        .await;
    daemon.restart();
    assert!(
        daemon.connect_as("ann", "first").await.is_err() && daemon.connect_as("ann", SECRET).await.is_ok()
    );
    let search =
        std::process::Command::new("grep").args(["-rq", SECRET]).arg(daemon.data()).status().unwrap();
    assert_eq!(search.code(), Some(1));
}
