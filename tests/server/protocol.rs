//! The order of messages in simple and extended queries.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::support::{Daemon, Raw};

fn with_table() -> (Daemon, Raw) {
    let daemon = Daemon::start();
    let mut raw = Raw::log_in(&daemon);
    let create = "CREATE TABLE t (id INTEGER NOT NULL, note VARCHAR(5)) UNIQUE PRIMARY INDEX (id)";
    assert_eq!(raw.query(create).replies(), "C CREATE TABLE, Z I");
    raw.parse("put", "INSERT INTO t VALUES ($1, $2)").parse("get", "SELECT note FROM t WHERE id = $1");
    assert_eq!(raw.sync().replies(), "1, 1, Z I");
    (daemon, raw)
}

fn count(raw: &mut Raw) -> String {
    raw.query("SELECT COUNT(*) FROM t").replies().split(", ").nth(1).unwrap().replace("D ", "")
}

#[test]
fn a_simple_query_is_one_transaction() {
    let (_daemon, mut raw) = with_table();
    assert_eq!(raw.query(" ; ").replies(), "I, Z I");
    raw.query("INSERT INTO t VALUES (1, 'a'); SELECT note FROM t WHERE id = 1; SELECT id, NULL FROM t");
    assert_eq!(raw.replies(), "C INSERT 0 1, T, D a, C SELECT 1, T, D 1|NULL, C SELECT 1, Z I");
    raw.query("INSERT INTO t VALUES (2, 'b'); INSERT INTO t VALUES (1, 'c'); SELECT 1");
    assert_eq!(raw.replies(), "C INSERT 0 1, E 23505, Z I");
    assert_eq!(
        raw.query("INSERT INTO t VALUES (3, 'b'); SELECT * FROM nowhere").replies(),
        "C INSERT 0 1, E 42P01, Z I"
    );
    assert_eq!(count(&mut raw), "1");
}

#[test]
fn ready_for_query_tells_the_transactions_state() {
    let (_daemon, mut raw) = with_table();
    assert_eq!(raw.query("BEGIN").replies(), "C BEGIN, Z T");
    assert_eq!(raw.call("missing", &[]).sync().replies(), "E 26000, Z E");
    assert_eq!(raw.query("SELECT 1").replies().replace("T, ", ""), "E 25P02, Z E");
    assert_eq!(raw.query("ROLLBACK").replies(), "C ROLLBACK, Z I");
}

#[test]
fn a_pipelines_replies_keep_their_order() {
    let (_daemon, mut raw) = with_table();
    raw.call("put", &["1", "a"]).bind("", "get", &["1"]).message(b'D', b"P\0").execute("", 0);
    raw.parse("", "SELECT COUNT(*) FROM t").call("", &[]).call("put", &["2", "b"]).call("get", &["3"]).sync();
    let expected =
        "2, C INSERT 0 1, 2, T, D a, C SELECT 1, 1, 2, D 1, C SELECT 1, 2, C INSERT 0 1, 2, C SELECT 0, Z I";
    assert_eq!(raw.replies(), expected);
}

#[test]
fn an_error_undoes_its_pipeline_and_skips_to_sync() {
    let (_daemon, mut raw) = with_table();
    raw.parse("", "SELECT 'before'")
        .call("put", &["1", "a"])
        .call("put", &["1", "b"])
        .call("put", &["2", "c"]);
    raw.parse("", "SELECT 'after'").parse("later", "SELECT 1").query("SELECT 1").sync();
    assert_eq!(raw.replies(), "1, 2, C INSERT 0 1, 2, E 23505, Z I");
    assert_eq!(raw.call("", &[]).sync().replies(), "2, D before, C SELECT 1, Z I");
    assert_eq!(raw.call("later", &[]).sync().replies(), "E 26000, Z I");
    raw.call("put", &["1", "a"]).call("put", &["x", "b"]).call("put", &["2", "c"]).sync();
    assert_eq!(raw.replies(), "2, C INSERT 0 1, E 22P02, Z I");
    assert_eq!(count(&mut raw), "0");
}

#[test]
fn a_long_pipeline_is_still_one_transaction() {
    let (_daemon, mut raw) = with_table();
    for (last, ending, rows) in [("0", "E 23505, Z I", "0"), ("-1", "C INSERT 0 1, Z I", "3001")] {
        for id in 0..3000 {
            raw.call("put", &[&id.to_string(), "a"]);
        }
        let replies = raw.call("put", &[last, "z"]).sync().replies();
        assert_eq!(replies, "2, C INSERT 0 1, ".repeat(3000) + "2, " + ending);
        assert_eq!(count(&mut raw), rows);
    }
}

#[test]
fn flush_sends_replies_and_commits_nothing() {
    let (daemon, mut raw) = with_table();
    assert_eq!(raw.call("put", &["1", "a"]).message(b'H', b"").replies_until(b'C'), "2, C INSERT 0 1");
    drop(raw);
    assert_eq!(count(&mut Raw::log_in(&daemon)), "0");
}

#[test]
fn a_portal_gives_its_rows_in_parts() {
    let (_daemon, mut raw) = with_table();
    raw.query("INSERT INTO t (id) VALUES (1), (2), (3), (4), (5); BEGIN").replies();
    raw.parse("", "SELECT id FROM t ORDER BY id").bind("p", "", &[]).execute("p", 2).sync();
    assert_eq!(raw.replies(), "1, 2, D 1, D 2, s, Z T");
    assert_eq!(
        raw.call("get", &["1"]).execute("p", 2).sync().replies(),
        "2, D NULL, C SELECT 1, D 3, D 4, s, Z T"
    );
    assert_eq!(raw.execute("p", 2).execute("p", 2).sync().replies(), "D 5, C SELECT 1, C SELECT 0, Z T");
    assert_eq!(raw.bind("q", "", &[]).bind("q", "", &[]).sync().replies(), "2, E 42P03, Z E");
    raw.query("ROLLBACK").replies();
    assert_eq!(raw.execute("q", 0).sync().replies(), "E 34000, Z I");
}

#[test]
fn a_large_result_keeps_its_order_in_any_parts() {
    let (_daemon, mut raw) = with_table();
    // The later rows are so long that an AMP leaves some of each piece to the connection.
    let long = "SELECT n, REPEAT('x', n / 6000 * 700) FROM GENERATE_SERIES(0, 9999) AS g(n) ORDER BY n";
    raw.parse("", long).bind("", "", &[]).execute("", 1).execute("", 5000).execute("", 0).sync();
    let rows = |rows: std::ops::Range<usize>| -> String {
        rows.map(|n| format!("D {n}|{}, ", "x".repeat(n / 6000 * 700))).collect()
    };
    let expected =
        format!("1, 2, {}s, {}s, {}C SELECT 4999, Z I", rows(0..1), rows(1..5001), rows(5001..10_000));
    assert!(raw.replies() == expected);
}

#[test]
fn a_portal_ends_with_its_transaction() {
    let (_daemon, mut raw) = with_table();
    raw.query("BEGIN; INSERT INTO t (id) VALUES (1), (2)").replies();
    raw.parse("", "SELECT id FROM t ORDER BY id").bind("p", "", &[]).execute("p", 1).sync().replies();
    assert_eq!(raw.query("ROLLBACK; BEGIN").replies(), "C ROLLBACK, C BEGIN, Z T");
    assert_eq!(raw.execute("p", 1).sync().replies(), "E 34000, Z E");
    raw.query("ROLLBACK").replies();
    assert_eq!(raw.call("put", &["1", "a"]).execute("", 0).sync().replies(), "2, C INSERT 0 1, E 55000, Z I");
}

#[test]
fn statements_are_described_closed_and_deallocated() {
    let (_daemon, mut raw) = with_table();
    assert_eq!(raw.message(b'D', b"Sput\0").message(b'D', b"Sget\0").sync().replies(), "t, n, t, T, Z I");
    assert_eq!(raw.parse("put", "SELECT 1").sync().replies(), "E 42P05, Z I");
    assert_eq!(raw.parse("", "SELECT 1; SELECT 2").sync().replies(), "E 42601, Z I");
    assert_eq!(raw.parse("", "").call("", &[]).sync().replies(), "1, 2, I, Z I");
    assert_eq!(raw.call("get", &[]).sync().replies(), "E 08P01, Z I");
    assert_eq!(raw.message(b'C', b"Sput\0").call("put", &["1", "a"]).sync().replies(), "3, E 26000, Z I");
    assert_eq!(raw.query("DEALLOCATE get").replies(), "C DEALLOCATE, Z I");
    assert_eq!(raw.call("get", &["1"]).sync().replies(), "E 26000, Z I");
}

#[test]
fn a_message_may_come_in_any_pieces() {
    let (_daemon, mut raw) = with_table();
    for byte in b"Q\0\0\0\x0dSELECT 7\0" {
        raw.bytes(&[*byte]).send();
    }
    assert_eq!(raw.replies(), "T, D 7, C SELECT 1, Z I");
    let long = "x".repeat(600_000);
    raw.parse("", "SELECT CAST($1 AS TEXT)").call("", &[&long]).sync();
    assert_eq!(raw.replies(), format!("1, 2, D {long}, C SELECT 1, Z I"));
}

#[test]
fn broken_framing_closes_only_that_connection() {
    let (daemon, mut other) = with_table();
    for bytes in [&b"Q\0\0\0\x03"[..], b"Q\x7f\xff\xff\xff", b"Q\xff\xff\xff\xff", b"?\0\0\0\x04"] {
        assert_eq!(Raw::log_in(&daemon).bytes(bytes).replies(), "E 08P01, closed");
    }
    assert_eq!(other.message(b'Q', b"SELECT 1").replies(), "E 08P01, Z I");
    assert_eq!(other.message(b'Q', b"SELECT '\xff'\0").replies(), "E 22021, Z I");
    assert_eq!(other.message(b'F', b"").replies(), "E 0A000, Z I");
}

#[test]
fn mutated_messages_get_an_answer() {
    let (_daemon, mut raw) = with_table();
    let samples: [(u8, &[u8]); 7] = [
        (b'P', b"\0SELECT note FROM t WHERE id = $1\0\0\x01\0\0\x06\xa4"),
        (b'B', b"\0\0\0\x01\0\x01\0\x01\0\0\0\x0a\0\x01\0\0\0\0\0\0\0\x07\0\x01\0\x01"),
        (b'B', b"p\0put\0\0\x02\0\x01\0\0\0\x02\0\0\0\x04\0\0\0\x09\0\0\0\x01a\0\0"),
        (b'D', b"P\0"),
        (b'E', b"\0\0\0\0\x01"),
        (b'E', b"p\0\0\0\0\0"),
        (b'C', b"Sx\0"),
    ];
    let mut random = StdRng::seed_from_u64(10);
    for _ in 0..2000 {
        for (tag, body) in samples {
            let mut body = body.to_vec();
            let at = random.random_range(0..body.len());
            match random.random_range(0..16) {
                0 => body.truncate(at),
                1 => body[at] = random.random(),
                2 => body[at] = *[0, 1, 0x7f, 0x80, 0xff].choose(&mut random).unwrap(),
                _ => {}
            }
            raw.message(tag, &body);
        }
        let replies = raw.sync().replies();
        assert!(replies.ends_with("Z I") && !replies.contains("XX000"), "{replies}");
    }
}
