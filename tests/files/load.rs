//! A load is all or nothing, and accounts for every row.

use std::io::Write;

use rustix::process::{Pid, Signal, kill_process};

use super::{Desk, Done};

const TABLE: &str =
    "CREATE TABLE t (id INTEGER PRIMARY KEY, n BYTEINT NOT NULL CHECK (n <> 13), s VARCHAR(3))";

#[test]
fn the_first_bad_row_stops_it_and_is_named() {
    let desk = Desk::new();
    desk.sql(TABLE);
    desk.write("good.csv", "id,n,s\n1,1,a\n");
    for (row, cause) in [
        ("3,x,c", "line 4, column n: 2620: 'x' is not a valid"),
        ("3,1,long", "line 4, column s: 3996: 'long' is too long for VARCHAR(3)"),
        ("3,1.5,c", "line 4, column n: 2616: 1.5 would lose digits"),
        ("3,200,c", "200 is out of range for BYTEINT"),
        ("1,1,c", "line 4: 2801: duplicate unique primary index value (id)=(1)"),
        ("3,,c", "line 4, column n: 3604"),
    ] {
        desk.write("bad.csv", format!("id,n,s\n2,2,\"b\nb\"\n{row}\n4,4,d\n"));
        desk.run("load t good.csv bad.csv").fails("bad.csv, line 4").fails(cause);
    }
    assert_eq!(desk.sql("SELECT COUNT(*) FROM t"), "0");
}

#[test]
fn bad_rows_go_to_the_error_table_up_to_the_limit() {
    let desk = Desk::new();
    desk.sql(&format!("{TABLE}; INSERT INTO t VALUES (9, 9, 'old')"));
    desk.write("a.csv", "id,n,s\n1,1,a\n2,x,b\n1,3,c\n4,13,d\n5,5\n9,6,f\n7,7,g\n");
    desk.run("load t a.csv --max-errors 4").fails("line 7").fails("--max-errors 4");
    desk.run("export t_errors -").fails("t_errors");
    desk.run("load t a.csv --max-errors 5").ends(3, "7 read, 2 loaded, 0 skipped, 0 replaced, 5 rejected");
    assert_eq!(desk.sql("SELECT * FROM t ORDER BY id"), "1,1,a\n7,7,g\n9,9,old");
    let errors =
        desk.sql("SELECT file, line, column_name, record, reason LIKE '2801%' FROM t_errors ORDER BY line");
    let expected = [
        "a.csv,3,n,\"2,x,b\",false",
        "a.csv,4,,\"1,3,c\",true",
        "a.csv,5,,\"4,13,d\",false",
        "a.csv,6,,\"5,5\",false",
        "a.csv,7,,\"9,6,f\",true",
    ];
    assert_eq!(errors, expected.join("\n"));
}

#[test]
fn duplicates_are_found_across_files_pipes_and_the_table() {
    let desk = Desk::new();
    desk.sql(
        "CREATE TABLE t (code VARCHAR(9) NOT CASESPECIFIC, n INTEGER, s TEXT NOT NULL) \
         UNIQUE PRIMARY INDEX (code, n); INSERT INTO t VALUES ('old', 1, 'stored')",
    );
    let twice = (0..3000).map(|n| format!("k,{},{n}\n", n % 1500)).collect::<String>();
    desk.write("a.csv", format!("code,n,s\nnew,1,\nNEW,1,first\n{twice}"));
    let piped = b"s,n,code\nsecond,1,New\nagain,1,OLD\nlast,2,old\n";
    desk.pipe(&["load", "t", "a.csv", "-", "--max-errors", "1502"], piped)
        .fails("standard input, line 3: 2801");
    desk.pipe(&["load", "t", "a.csv", "-", "--max-errors", "1503"], piped)
        .ends(3, "3,005 read, 1,502 loaded, 0 skipped, 0 replaced, 1,503 rejected");
    assert_eq!(desk.sql("SELECT s FROM t WHERE code <> 'k' ORDER BY 1"), "first\nlast\nstored");
    assert_eq!(desk.sql("SELECT MAX(CAST(s AS INTEGER)) FROM t WHERE code = 'k'"), "1499");
    assert_eq!(
        desk.sql("SELECT reason, record FROM t_errors WHERE file = 'a.csv' AND line = 1504"),
        "\"2801: duplicate unique primary index value (code, n)=(k, 0)\",\"k,0,1500\""
    );
}

#[test]
fn conflicts_are_skipped_or_replaced() {
    let desk = Desk::new();
    desk.sql(&format!("{TABLE}; INSERT INTO t VALUES (1, 1, 'old')"));
    desk.write("a.csv", "id,n,s\n1,1,new\n2,2,b\n");
    desk.run("load t a.csv --on-conflict skip").succeeds("2 read, 1 loaded, 1 skipped, 0 replaced");
    assert_eq!(desk.sql("SELECT s FROM t WHERE id = 1"), "old");
    desk.run("load t a.csv --on-conflict replace").succeeds("2 read, 0 loaded, 0 skipped, 2 replaced");
    assert_eq!(desk.sql("SELECT s FROM t WHERE id = 1"), "new");
}

#[test]
fn a_new_table_holds_every_file_and_goes_if_the_load_fails() {
    let desk = Desk::new();
    desk.write("a.csv", "id,\"odd\"\"; name\",zip\n1,2,10115\n");
    desk.write("b.jsonl", "{\"id\":2,\"odd\\\"; name\":0.125,\"tags\":[1, {}]}\n");
    desk.run("load t a.csv a.csv --create --primary-index id --unique").fails("a.csv, line 2: 2801");
    desk.run("load t a.csv").fails("there is no table t; --create");
    desk.run("load t a.csv --create --primary-index key").fails("--primary-index names key");
    desk.run("load t a.csv b.jsonl --create --primary-index ID --unique --type zip=TEXT")
        .succeeds("2 loaded");
    desk.run("load t a.csv --create").fails("table t exists");
    assert_eq!(
        desk.sql("SELECT t.*, zip || '!' FROM t ORDER BY id"),
        "1,2.000,10115,,10115!\n2,0.125,,\"[1, {}]\","
    );
}

#[test]
fn a_skewed_primary_index_gets_a_warning() {
    let desk = Desk::new();
    desk.write("a.csv", (0..4000).fold("id,land\n".to_owned(), |text, id| text + &format!("{id},de\n")));
    let even = desk.run("load even a.csv --create --primary-index id").succeeds("AMP 0");
    let skewed = desk.run("load skewed a.csv --create --primary-index land").succeeds("4,000 rows  ####");
    assert!(!even.err.contains("skewed") && !even.err.contains('\r'), "{even:?}");
    assert_eq!(skewed.err.contains("is skewed"), crate::support::default_amps() > 1);
}

#[test]
fn an_interrupted_load_leaves_no_row_and_no_lock() {
    let desk = Desk::new();
    desk.sql("CREATE TABLE t (id INTEGER, s TEXT)");
    let rows = format!("1,{}\n", "x".repeat(1000)).repeat(30_000);
    for (signal, errors) in [(Signal::INT, "0"), (Signal::INT, "1"), (Signal::KILL, "1")] {
        let mut load =
            desk.command(&["load", "t", "-", "--no-header", "--max-errors", errors]).spawn().unwrap();
        // This is more than the loader holds, so rows have reached the server when the write returns.
        let mut pipe = load.stdin.take().unwrap();
        pipe.write_all(rows.as_bytes()).unwrap();
        kill_process(Pid::from_child(&load), signal).unwrap();
        drop(pipe);
        let done = Done::of(load);
        assert!(done.status == -1 || done.fails("interrupted\nNothing was loaded").out.is_empty());
        assert_eq!(desk.sql("LOCKING TABLE t FOR EXCLUSIVE SELECT COUNT(*) FROM t"), "0");
    }
}

#[test]
fn a_data_directory_needs_no_daemon() {
    let desk = Desk::new();
    desk.write("a.csv", "id,s\n1,a\n");
    desk.run("export --data db t -").fails("db holds no database");
    desk.run("load --data db t a.csv --create").succeeds("1 loaded");
    assert_eq!(desk.run("export --data db t -").succeeds("").out, "id,s\n1,a\n");
    desk.run(&format!("sql --data {}", desk.daemon.data().display())).fails("already using");
}
