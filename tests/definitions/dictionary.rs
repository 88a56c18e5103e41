//! The DBC views and HELP.

use super::expect;
use crate::support::{Daemon, eventually, run, value};

#[tokio::test]
async fn columns_are_described_in_teradatas_codes() {
    let daemon = Daemon::start();
    let db = daemon.connect().await;
    run(&db,
        "CREATE TABLE t (id BIGINT GENERATED ALWAYS AS IDENTITY NOT NULL, price DECIMAL(9,2) DEFAULT 0.5, \
           code CHAR(3) NOT CASESPECIFIC, day DATE FORMAT 'YYYYMMDD'); \
         CREATE VIEW v AS SELECT code FROM t; CREATE SET TABLE s (a INT); CREATE TABLE o (a INT) NO PRIMARY INDEX",
    ).await;
    expect(
        &db,
        "HELP TABLE t",
        &[
            "id|I8|NULL|N|NULL|NULL|8|NULL|NULL|NULL|NULL|GA",
            "price|D|NULL|Y|NULL|NULL|4|9|2|0.5|NULL|NULL",
            "code|CF|NULL|Y|NULL|NULL|3|NULL|NULL|NULL|N|NULL",
            "day|DA|NULL|Y|YYYYMMDD|NULL|4|NULL|NULL|NULL|NULL|NULL",
        ],
    )
    .await;
    expect(
        &db,
        "SELECT ColumnId, ColumnName, ColumnType FROM dbc.ColumnsV WHERE TableName = 'v'",
        &["1025|code|CF"],
    )
    .await;
    assert!(crate::support::rows(&db, "HELP VIEW dbc.LocksV").await[0].starts_with("SessionNo|I|"));
    let kinds = "SELECT TableName, TableKind, CheckOpt FROM dbc.TablesV ORDER BY 1";
    expect(&db, kinds, &["o|O|Y", "s|T|N", "t|T|Y", "v|V|NULL"]).await;
}

#[tokio::test]
async fn sizes_are_given_for_each_amp() {
    let daemon = Daemon::with_amps(3);
    let db = daemon.connect().await;
    run(&db, "CREATE TABLE t (a INT PRIMARY KEY, b INT UNIQUE)").await;
    run(&db, "INSERT INTO t SELECT n, n FROM generate_series(1, 3000) s(n)").await;
    let differences = "SELECT Vproc, RowCount - n, CurrentPerm > 0 FROM dbc.TableSizeV LEFT JOIN \
        (SELECT HASHAMP(HASHBUCKET(HASHROW(a))) AS amp, COUNT(*) AS n FROM t GROUP BY 1) c ON amp = Vproc ORDER BY 1";
    expect(&db, differences, &["0|0|t", "1|0|t", "2|0|t"]).await;
}

#[tokio::test]
async fn a_waiter_is_shown_with_its_blocker_and_its_statement() {
    let daemon = Daemon::start();
    let (holder, waiter) = (daemon.connect().await, daemon.connect().await);
    run(&holder, "CREATE TABLE t (a INT)").await;
    run(&holder, "BEGIN; LOCKING TABLE t FOR WRITE").await;
    let expected = format!("dbc|t|READ|{}|SELECT * FROM t", value(&holder, "SELECT SESSION").await);
    let watch = async {
        let waiting = "SELECT DatabaseName, TableName, Severity, BlockedBy, Statement \
            FROM dbc.LocksV JOIN dbc.SessionInfoV USING (SessionNo) WHERE Waiting";
        eventually(&holder, waiting, &[&expected]).await;
        run(&holder, "COMMIT").await;
    };
    tokio::join!(run(&waiter, "SELECT * FROM t"), watch);
    eventually(&holder, "SELECT * FROM dbc.LocksV", &[]).await;
}
