//! `ampdb sql`.

use rustix::process::{Pid, Signal, kill_process};

use super::{Desk, Done};
use crate::support::{eventually, run};

#[test]
fn results_come_as_a_table_csv_or_json() {
    let desk = Desk::new();
    desk.sql("CREATE TABLE t (n DECIMAL(5,2), name TEXT, ok BOOLEAN)");
    desk.sql("INSERT INTO t VALUES (1.5, '日本\nx\u{1b}[2J', true), (100, '', NULL)");
    let print = |format| desk.pipe(&["sql", "--format", format], b"sel * from t order by n").succeeds("").out;
    let table = [
        "     n  name        ok",
        "------  ----------  ----",
        "  1.50  日本        t",
        "        x\\u{1b}[2J",
        "100.00              NULL",
        "(2 rows)\n",
    ];
    assert_eq!(print("table"), table.join("\n"));
    assert_eq!(print("csv"), "n,name,ok\n1.50,\"日本\nx\u{1b}[2J\",true\n100.00,\"\",\n");
    let json =
        [r#"{"n":1.50,"name":"日本\nx\u001b[2J","ok":true}"#, r#"{"n":100.00,"name":"","ok":null}"#, ""];
    assert_eq!(print("json"), json.join("\n"));
}

#[test]
fn a_script_stops_at_its_first_error_and_names_the_line() {
    let desk = Desk::new();
    let script = "\u{feff}CREATE TABLE t (s TEXT);\r\n-- a comment;\r\nINSERT INTO t\r\nVALUES (';');\r\n\r\n\
                  SELECT * FROM missing;\r\nDROP TABLE t;";
    desk.write("a.sql", script);
    desk.run("sql -f a.sql").fails("a.sql, line 6: 3807");
    desk.pipe(&["sql"], b"BEGIN; DELETE FROM t").fails("ended inside a transaction");
    desk.pipe(&["sql"], b"COPY t FROM STDIN").fails("use `ampdb load`");
    assert_eq!(desk.sql("SELECT s FROM t"), ";");
}

#[tokio::test]
async fn ctrl_c_cancels_a_statement() {
    let desk = Desk::new();
    let (holder, watcher) = (desk.daemon.connect().await, desk.daemon.connect().await);
    run(&holder, "CREATE TABLE t (n INTEGER)").await;
    run(&holder, "BEGIN; DELETE FROM t").await;
    let shell = desk.command(&["sql", "-c", "SELECT * FROM t"]).spawn().unwrap();
    eventually(&watcher, "SELECT COUNT(*) FROM DBC.SessionInfoV WHERE Statement = 'SELECT * FROM t'", &["1"])
        .await;
    kill_process(Pid::from_child(&shell), Signal::INT).unwrap();
    Done::of(shell).fails("cancel");
}
