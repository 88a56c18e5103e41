//! COPY as text, CSV and binary.

use tokio_postgres::Client;

use crate::support::{Daemon, Raw, copy_in, copy_out, rows, run, value};

pub const EVERY_TYPE: &str = "id INTEGER NOT NULL, a BOOLEAN, b BYTEINT, c SMALLINT, d BIGINT, e REAL, f FLOAT, \
    g DECIMAL(38,5), h CHAR(3), i VARCHAR(20), j TEXT, k BYTE(2), l VARBYTE(9), m DATE, n TIME, o TIMESTAMP, \
    p TIMESTAMP WITH TIME ZONE";
const EVERY_VALUE: &str = "1,t,-128,32767,-9223372036854775808,1.5,-Infinity,-123456789012345678901234567890123.00001,\
    é  ,\"a,\"\"b\"\"\r\n\\N\t\",\\.,\\x00ff,\\x,0001-01-01,23:59:59.999999,9999-12-31 00:00:00,2000-01-01 00:00:00+00\n\
    2,,,,,,,,,\"\",\\N,,,,,,\n";

pub async fn with_table() -> (Daemon, Client) {
    let daemon = Daemon::start();
    let client = connect_with_table(&daemon).await;
    (daemon, client)
}

pub async fn connect_with_table(daemon: &Daemon) -> Client {
    let client = daemon.connect().await;
    run(&client, "CREATE TABLE t (id INTEGER NOT NULL, note VARCHAR(20)) UNIQUE PRIMARY INDEX (id)").await;
    client
}

/// The error's SQLSTATE and message, once it is clear that nothing was stored.
pub async fn refusal(client: &Client, format: &str, data: impl AsRef<[u8]>) -> String {
    let error = copy_in(client, &format!("COPY t FROM STDIN (FORMAT {format})"), data).await.unwrap_err();
    assert_eq!(value(client, "SELECT COUNT(*) FROM t").await, "0");
    let error = error.as_db_error().unwrap();
    format!("{} {}", error.code().code(), error.message())
}

#[tokio::test]
async fn every_type_survives_every_format() {
    let daemon = Daemon::start();
    let client = daemon.connect().await;
    run(&client, &format!("CREATE TABLE t ({EVERY_TYPE}); CREATE TABLE u ({EVERY_TYPE})")).await;
    assert_eq!(copy_in(&client, "COPY t FROM STDIN (FORMAT csv)", EVERY_VALUE).await.unwrap(), 2);
    let csv = copy_out(&client, "COPY (SELECT * FROM t ORDER BY id) TO STDOUT (FORMAT csv)").await.unwrap();
    assert_eq!(String::from_utf8(csv).unwrap(), EVERY_VALUE.replace("\\.", "\"\\.\""));
    let expected = rows(&client, "SELECT * FROM t ORDER BY id").await;
    let odd = [
        "csv, HEADER, DELIMITER '-', QUOTE '''', ESCAPE '\\', NULL '1.5'",
        "text, HEADER, DELIMITER ':', NULL 't'",
    ];
    for format in ["text", "csv", "binary", "arrow"].into_iter().chain(odd) {
        let data = copy_out(&client, &format!("COPY t TO STDOUT (FORMAT {format})")).await.unwrap();
        assert_eq!(copy_in(&client, &format!("COPY u FROM STDIN (FORMAT {format})"), data).await.unwrap(), 2);
        assert_eq!(rows(&client, "SELECT * FROM u ORDER BY id").await, expected, "{format}");
        run(&client, "DELETE FROM u").await;
        let empty = copy_out(&client, &format!("COPY u TO STDOUT (FORMAT {format})")).await.unwrap();
        assert_eq!(
            copy_in(&client, &format!("COPY u FROM STDIN (FORMAT {format})"), empty).await.unwrap(),
            0
        );
    }
}

#[tokio::test]
async fn text_follows_postgresqls_rules() {
    let (_daemon, client) = with_table().await;
    let text = "1\ta\\tb\\\\\\101\\x42\\q\r\n2\t\\N\n3\t\\\\N\n4\ta\\\nb\n5\t\n\\.\n";
    assert_eq!(copy_in(&client, "COPY t FROM STDIN", text).await.unwrap(), 5);
    copy_in(&client, "COPY t (note, id) FROM STDIN (FORMAT csv)", "a\"b,\"c,6\r\n\"\",\"7\"\n,8")
        .await
        .unwrap();
    let expected = ["1|a\tb\\ABq", "2|NULL", "3|\\N", "4|a\nb", "5|", "6|ab,c", "7|", "8|NULL"];
    assert_eq!(rows(&client, "SELECT * FROM t ORDER BY id").await, expected);
}

#[tokio::test]
async fn many_chunks_load_whole_and_errors_name_their_line() {
    let (_daemon, client) = with_table().await;
    let csv: String = (0..120_000).map(|id| format!("{id},\"a\"\"\n{id:012}\"\n")).collect();
    let bad = csv.replace("\n100000,", "\n1x,").replace("\n110000,", "\n2x,");
    assert_eq!(
        refusal(&client, "csv", bad).await,
        "22P02 2620: line 200001: column id: '1x' is not a valid INTEGER"
    );
    assert!(refusal(&client, "csv", csv.clone() + "7,again\n").await.starts_with("23505 2801: "));
    copy_in(&client, "COPY t FROM STDIN (FORMAT csv)", csv).await.unwrap();
    for format in ["text", "binary", "arrow"] {
        let data = copy_out(&client, &format!("COPY t TO STDOUT (FORMAT {format})")).await.unwrap();
        run(&client, "DELETE FROM t").await;
        assert_eq!(
            copy_in(&client, &format!("COPY t FROM STDIN (FORMAT {format})"), data).await.unwrap(),
            120_000
        );
    }
    let check = "SELECT COUNT(*) FROM t WHERE note = 'a\"\n' || LPAD(CAST(id AS TEXT), 12, '0')";
    assert_eq!(value(&client, check).await, "120000");
}

#[tokio::test]
async fn a_row_may_be_longer_than_a_chunk() {
    let (_daemon, client) = with_table().await;
    run(&client, "CREATE TABLE long (id INTEGER, body TEXT)").await;
    let csv = format!("1,a\n2,\"{}\"\n3,b\n", "x\n".repeat(1_200_000));
    copy_in(&client, "COPY long FROM STDIN (FORMAT csv)", csv).await.unwrap();
    assert_eq!(rows(&client, "SELECT LENGTH(body) FROM long ORDER BY id").await, ["1", "2400000", "1"]);
}

#[tokio::test]
async fn bad_rows_change_nothing() {
    let (_daemon, client) = with_table().await;
    let header = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0\0\x02\0\0\0\x04\0\0\0\x01\xff\xff\xff\xff";
    let binary = |rest: &[u8]| [header, rest].concat();
    let cases: [(&str, &[u8], &str); 14] = [
        ("csv", b"1,a\n2\n", "22P04 line 2: the row has 1 of its 2 fields"),
        ("csv", b"1,a,b\n", "22P04 line 1: the row has more than its 2 fields"),
        ("csv", b"1,a\n2,\"b\n3,c\n", "22P04 line 2: a quoted field is never closed"),
        ("csv", b"1,a\r2,b\r", "22P04 line 1: a carriage return is neither quoted nor escaped"),
        ("csv, HEADER", b"id,note\n,a\n", "23502 3604: line 2: column id: "),
        ("csv", b"1,a\n2,this is too long for the column\nx,b\n", "22001 3996: line 2: column note: "),
        ("csv", b"2147483648,a\n", "22003 2616: line 1: column id: "),
        ("csv", b"1,\xff\n", "22021 6706: line 1: column note: "),
        ("text", b"1\ta\n\\.\n2\tb\n", "22P04 line 2: data follows the end marker"),
        ("binary", b"1\ta\n2\tb\n3\tc\n4\td\n5\te\n", "22P04 the data does not start with"),
        ("binary", &binary(b"\0\x02\0\0\0\x04\0\0"), "22P04 line 2: the data ends in the middle of a row"),
        ("binary", &binary(b"\0\x01\0\0\0\0"), "22P04 line 2: the row has 1 fields"),
        ("binary", &binary(b"\0\x02\0\0\0\x01\x07\0\0\0\0"), "22P03 line 2: column id: "),
        ("binary", &binary(b"\xff\xff\0"), "22P04 line 2: data follows the end marker"),
    ];
    for (format, data, expected) in cases {
        let found = refusal(&client, format, data).await;
        assert!(found.starts_with(expected), "{found}");
    }
}

#[tokio::test]
async fn a_copy_that_is_given_up_changes_nothing() {
    let (daemon, client) = with_table().await;
    let data: String = (0..300_000).map(|id| format!("{id}\tnote\n")).collect();
    let started = || {
        let mut raw = Raw::log_in(&daemon);
        assert_eq!(raw.query("COPY t FROM STDIN").replies_until(b'G'), "G");
        raw.message(b'd', data.as_bytes()).send();
        raw
    };
    assert_eq!(started().message(b'f', b"no more\0").replies(), "E 57014, Z I");
    assert_eq!(started().query("COMMIT").replies(), "E 08P01, closed");
    drop(started());

    // A sender that is slow holds no lock.
    let mut slow = started();
    assert_eq!(value(&client, "SELECT COUNT(*) FROM t").await, "0");
    assert_eq!(slow.message(b'c', b"").replies(), "C COPY 300000, Z I");
}

#[tokio::test]
async fn the_connection_goes_on_after_an_error_inside_a_message() {
    let (daemon, _client) = with_table().await;
    let mut raw = Raw::log_in(&daemon);
    raw.query("COPY t FROM STDIN (FORMAT arrow)").message(b'd', &[7; 300_000]).message(b'd', b"more");
    assert_eq!(raw.message(b'c', b"").query("SELECT 1").replies(), "G, E 22P04, Z I");
    assert_eq!(raw.replies(), "T, D 1, C SELECT 1, Z I");
}
