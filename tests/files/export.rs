//! `ampdb export`.

use super::Desk;

const COLUMNS: &str = "(id INTEGER, b BOOLEAN, i1 BYTEINT, i2 SMALLINT, i8 BIGINT, r REAL, f FLOAT, n DECIMAL(38,10), \
    c CHAR(3), v VARCHAR(9), t TEXT, y BYTE(2), vy VARBYTE(4), d DATE, tm TIME, ts TIMESTAMP, tz TIMESTAMP WITH TIME ZONE)";
const ROWS: &str = "\
1,true,-128,-32768,-9223372036854775808,0.1,0.30000000000000004,-9999999999999999999999999999.9999999999,a,\" a \",\
\"é,\"\"\r\n\\\",\\x00ff,\\x0a,0001-01-01,23:59:59.999999,9999-12-31 23:59:59.999999,2024-02-29 12:00:00+00
2,false,127,32767,9223372036854775807,NaN,-Infinity,0.0000000001,\"\",\"\",null,\\x0000,\\x,1970-01-01,00:00:00,\
1969-12-31 23:59:59.5,0001-01-01 00:00:00+00
3,,,,,,,,,,,,,,,,";

#[test]
fn every_type_survives_every_format() {
    let desk = Desk::new();
    desk.sql(&format!("CREATE TABLE source {COLUMNS}; CREATE TABLE target {COLUMNS}"));
    desk.pipe(&["load", "source", "-", "--no-header"], ROWS.as_bytes()).succeeds("3 loaded");
    // The shell shows CHAR with its padding.
    let expected = ROWS.replace(",a,", ",a  ,").replace("1,\"\",", "1,\"   \",");
    for ending in ["csv", "tsv", "csv.gz", "jsonl", "jsonl.zst", "parquet", "arrow", "arrows"] {
        desk.run(&format!("export source out.{ending}")).succeeds("3 rows written");
        let file = std::fs::read(desk.path(&format!("out.{ending}"))).unwrap();
        for (name, input) in [(&*format!("out.{ending}"), &[][..]), ("-", &file)] {
            desk.sql("DELETE FROM target");
            desk.pipe(&["load", "target", name], input).succeeds("3 loaded");
            assert_eq!(desk.sql("SELECT * FROM target ORDER BY id"), expected, "{ending}");
        }
    }
}

#[test]
fn many_batches_keep_their_order() {
    let desk = Desk::new();
    let text = (0..140_000).fold("n\n".to_owned(), |text, n| text + &format!("{n}\n"));
    desk.write("a.csv", &text);
    desk.run("load t a.csv --create").succeeds("140,000 loaded");
    let query = "SELECT n FROM t ORDER BY n; -- all";
    assert!(desk.pipe(&["export", query, "-"], b"").out == text);
    desk.pipe(&["export", query, "a.parquet"], b"").succeeds("140,000 rows");
    desk.run("load u a.parquet --create").succeeds("140,000 loaded");
    desk.sql("CREATE TABLE narrow (n DECIMAL(5,0))");
    desk.run("load narrow a.parquet").fails("a.parquet, row 100001, column n: 2616: 100000 is out of range");
}

#[test]
fn a_failed_export_leaves_the_old_file() {
    let desk = Desk::new();
    desk.sql("CREATE TABLE t (n INTEGER); INSERT INTO t VALUES (1), (0)");
    desk.write("out.csv", "old");
    desk.pipe(&["export", "SELECT 1 / n FROM t", "out.csv"], b"").fails("ampdb: 2618");
    desk.pipe(&["export", "SELECT 1; DROP TABLE t", "out.csv"], b"").fails("found 2 statements");
    desk.run("export t out.xlsx").fails("--format");
    assert_eq!(std::fs::read_to_string(desk.path("out.csv")).unwrap(), "old");
    assert_eq!(std::fs::read_dir(desk.path("")).unwrap().count(), 1);
}

#[test]
fn a_stream_that_is_cut_short_is_refused() {
    let desk = Desk::new();
    desk.pipe(&["export", "SELECT 1 AS n", "a.arrows"], b"").succeeds("1 row ");
    let stream = std::fs::read(desk.path("a.arrows")).unwrap();
    desk.pipe(&["load", "t", "-", "--create"], &stream[..stream.len() - 8]).fails("cut short");
}

#[test]
fn formulas_can_be_kept_as_text() {
    let done =
        Desk::new().pipe(&["export", "SELECT '=1+1' AS \"@a\", -1 AS b", "-", "--for-spreadsheet"], b"");
    assert_eq!(done.out, "'@a,b\n'=1+1,-1\n");
}
