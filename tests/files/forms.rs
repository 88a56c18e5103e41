//! Files as people save them.

use std::io::Write;

use super::Desk;

const CLEAN: &str = "id,full_name,joined,amount,active\n\
                     1,Zoë Müller,2024-01-31,1234.50,true\n\
                     2,\"two\nlines\",2024-02-03,-7.25,false\n\
                     3,\"say \"\"é\"\"\",2023-12-05,,true\n";
const TABLE: &str =
    "(id INTEGER PRIMARY KEY, full_name VARCHAR(20), joined DATE, amount DECIMAL(9,2), active BOOLEAN)";

fn forms() -> Vec<(&'static str, Vec<u8>)> {
    let dates = |a, b, c| CLEAN.replace("2024-01-31", a).replace("2024-02-03", b).replace("2023-12-05", c);
    let semicolons = CLEAN.replace(',', ";");
    let texts = [
        ("clean", CLEAN.to_owned()),
        ("byte order mark", format!("\u{feff}{CLEAN}")),
        ("CRLF", CLEAN.replace("e\n", "e\r\n")),
        ("CR", CLEAN.replace("e\n", "e\r")),
        ("no final newline", CLEAN.trim_end().to_owned()),
        ("semicolons", semicolons.clone()),
        ("tabs", CLEAN.replace(',', "\t")),
        ("pipes", CLEAN.replace(',', "|")),
        ("declared delimiter", format!("sep=;\n{semicolons}")),
        ("spaces after commas", CLEAN.replace(',', ", ")),
        ("delimiter at the end", CLEAN.replace("e\n", "e,\n")),
        ("decimal commas", semicolons.replace("1234.50", "1.234,50").replace("7.25", "7,25")),
        ("accountant's numbers", CLEAN.replace("1234.50", "\"1,234.50\"").replace("-7.25", "(7.25)")),
        ("header's case and spaces", CLEAN.replace("id,full_name,joined", " ID ,FULL_NAME, Joined")),
        ("title", format!("Members, all of them\n\n{CLEAN}")),
        ("padded title", format!("Members,,,,\nExported by,Jo,,,\n,,,,\n{CLEAN}")),
        ("empty rows", CLEAN.replace("true\n", "true\n\n  \n,,,,\n")),
        ("day first", dates("31/01/2024", "03/02/2024", "5/12/2023")),
        ("month first", dates("1/31/2024", "2/3/2024", "12/5/2023")),
        ("dots", dates("31.01.2024", "03.02.2024", "05.12.2023")),
        ("month names", dates("31 Jan 2024", "\"February 3, 2024\"", "05-DEC-2023")),
        ("booleans", CLEAN.replace("true", "Yes").replace("false", "NO")),
    ];
    let json = r#"{"id":1,"full_name":"Zo\u00eb Müller","joined":"2024-01-31","amount":1234.50,"active":true}
        {"active": false, "id": 2, "full_name": "two\nlines", "joined": "2024-02-03", "amount": -7.25}

        {"id":3,"full_name":"say \"é\"","joined":"2023-12-05","active":true}"#;
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(CLEAN.as_bytes()).unwrap();
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{CLEAN}").encode_utf16().flat_map(bytes).collect();
    let others = [
        ("UTF-16LE", utf16(u16::to_le_bytes)),
        ("UTF-16BE", utf16(u16::to_be_bytes)),
        ("Windows-1252", encoding_rs::WINDOWS_1252.encode(CLEAN).0.into_owned()),
        ("gzip", gzip.finish().unwrap()),
        ("zstd", zstd::encode_all(CLEAN.as_bytes(), 0).unwrap()),
        ("JSON Lines", json.into()),
    ];
    texts.into_iter().map(|(name, text)| (name, text.into_bytes())).chain(others).collect()
}

#[test]
fn every_form_loads_the_same_into_a_table_and_as_a_new_one() {
    let (desk, expected) = (Desk::new(), CLEAN.split_once('\n').unwrap().1.trim_end());
    for (index, (name, contents)) in forms().into_iter().enumerate() {
        desk.sql(&format!("CREATE TABLE old{index} {TABLE}"));
        desk.write("form", &contents);
        desk.run(&format!("load old{index} form")).succeeds("3 read, 3 loaded");
        desk.pipe(&["load", &format!("new{index}"), "-", "--create"], &contents).succeeds("DECIMAL(18,2)");
        for table in ["old", "new"] {
            assert_eq!(desk.sql(&format!("SELECT * FROM {table}{index} ORDER BY id")), expected, "{name}");
        }
    }
}

#[test]
fn columns_are_matched_by_name() {
    let desk = Desk::new();
    desk.sql("CREATE TABLE t (id INTEGER, full_name TEXT, n INTEGER DEFAULT 7)");
    desk.write("a.csv", "Full Name,ID\nJo,1\n");
    desk.run("load t a.csv").succeeds("get their defaults: n");
    desk.write("b.csv", "id,note\n2,x\n");
    desk.run("load t b.csv").fails("no column note; --ignore-extra");
    desk.run("load t b.csv --ignore-extra").succeeds("1 loaded");
    desk.write("c.csv", "3,NA,9\n");
    desk.run("load t c.csv").fails("--no-header");
    desk.run("load u c.csv --create").fails("--no-header");
    desk.run("load t c.csv --no-header --null NA").succeeds("1 loaded");
    assert_eq!(desk.sql("SELECT * FROM t ORDER BY id"), "1,Jo,7\n2,,7\n3,,9");
}

#[test]
fn what_is_ambiguous_is_asked_about() {
    let desk = Desk::new();
    desk.write("a.csv", "day;price\n03/04/2024;1.234\n05/06/2024;17\n");
    desk.run("load t a.csv --create").fails("column day: every date, such as 03/04/2024").fails("--dates");
    desk.run("load t a.csv --create --dates day-first").fails("column price: 1.234").fails("--decimal");
    desk.run("load t a.csv --create --dates day-first --decimal comma").succeeds("2 loaded");
    desk.run("load t a.csv --decimal comma").fails("--dates");
    desk.run("load t a.csv --dates month-first").fails("--decimal");
    assert_eq!(desk.sql("SELECT * FROM t ORDER BY 1"), "2024-04-03,1234\n2024-06-05,17");
}

#[test]
fn a_late_row_counts_as_much_as_the_first() {
    let desk = Desk::new();
    let padding = "x".repeat(1000);
    let early = format!("12,03/04/2024,{padding}\n").repeat(2500);
    desk.write("a.csv", format!("code,day,pad\n{early}007,04/13/2024,y\n"));
    desk.run("load t a.csv --create").succeeds("\"code\" TEXT").succeeds("column day has the month first");
    desk.run("load t a.csv").succeeds("2,501 loaded");
    let groups = desk.sql("SELECT code, \"day\", COUNT(*) FROM t GROUP BY 1, 2 ORDER BY 1");
    assert_eq!(groups, "007,2024-04-13,2\n12,2024-03-04,5000");

    // Here the start of the file says nothing about the order, so the late value cannot be guessed at.
    desk.write(
        "b.csv",
        format!("code,day,pad\n{}1,03/04/2024,y\n", early.replace("03/04/2024", "2024-01-01")),
    );
    desk.run("load t b.csv").fails("line 2502, column day: '03/04/2024' can be read in two ways");
}

#[test]
fn the_value_that_makes_a_column_text_is_named() {
    let desk = Desk::new();
    desk.write("a.csv", "price,name\nn/a,x\n1.50,7\n2.25,y\n");
    let done = desk.run("load t a.csv --create").succeeds("price is TEXT because of values such as 'n/a'");
    assert!(!done.err.contains("name is TEXT"), "{done:?}");
    desk.run("load u a.csv --create --null n/a").succeeds("\"price\" DECIMAL(18,2)");
}

#[test]
fn a_late_json_key_is_loaded_or_refused() {
    let desk = Desk::new();
    let early = format!("{{\"a\":\"{}\"}}\n", "x".repeat(1000)).repeat(1100);
    desk.write("a.jsonl", early + "{\"b\":7}\n");
    desk.sql("CREATE TABLE narrow (a TEXT); CREATE TABLE wide (a TEXT, b INTEGER)");
    desk.run("load narrow a.jsonl").fails("no column b; --ignore-extra");
    desk.run("load narrow a.jsonl --ignore-extra").succeeds("1,101 loaded");
    desk.run("load wide a.jsonl").succeeds("1,101 loaded");
    assert_eq!(desk.sql("SELECT SUM(b) FROM wide"), "7");
}

#[test]
fn json_may_have_numbers_that_are_not_finite() {
    let desk = Desk::new();
    desk.write("a.jsonl", "{\"x\": 1.5}\n{\"x\": NaN}\n{\"x\":-Infinity}\n");
    desk.run("load t a.jsonl --create").succeeds("FLOAT");
    assert_eq!(desk.sql("SELECT x FROM t ORDER BY x"), "-Infinity\n1.5\nNaN");
}

#[test]
fn damaged_files_are_refused_with_the_cause() {
    let desk = Desk::new();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all("a\n1\n".repeat(1000).as_bytes()).unwrap();
    let gzip = gzip.finish().unwrap();
    for (contents, cause) in [
        (&b""[..], "it is empty"),
        (b"a,b\n1,\"x\n2,y\n", "line 2: a quote is opened and never closed"),
        (b"a,b\n1,\"x\"y\n", "line 2: text follows a closing quote"),
        (b"a,b\n1,2\n1,2,3\n3,4\n", "line 3: the row has 3 fields, and should have 2"),
        (b"a,A\nx,y\n", "two columns are named A"),
        (b"a\n\xc3\xa9\xc3\xa9\xc3\xa9\nx\xff\n", "line 3, column a: 'x\u{fffd}' is not valid UTF-8"),
        (b"a\0,\0b\0", "--encoding utf-16le"),
        (b"{\"a\":1}\n{\"a\":1,\"a\":2}\n", "line 2: the key a comes twice"),
        (b"{\"a\":1}\n{\"a\":1,}\n", "line 2: the line is not valid JSON: trailing comma"),
        (b"PK\x03\x04", "spreadsheet"),
        (b"PAR1\x15\x04 cut short", "Parquet"),
        (&gzip[..gzip.len() - 9], "standard input"),
    ] {
        desk.pipe(&["load", "t", "-", "--create", "--max-errors", "0"], contents)
            .fails(cause)
            .fails("Nothing was loaded");
    }
}
