//! A table's rules on the bulk paths: COPY, and long lists of VALUES.

use std::ops::Range;

use crate::support::{Daemon, copy_in, error, rows, run, value};

fn lines(ids: Range<u32>, v: u32) -> String {
    ids.map(|id| format!("{id}\t{v}\n")).collect()
}

#[tokio::test]
async fn copy_skips_or_replaces_rows_whose_keys_are_taken() {
    let daemon = Daemon::start();
    let client = daemon.connect().await;
    run(&client, "CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER CHECK (v < 9))").await;
    let copy = async |rule, data: String| {
        let copied = copy_in(&client, &format!("COPY t FROM STDIN (ON_CONFLICT {rule})"), data).await;
        copied.map_err(|error| error.as_db_error().unwrap().message()[..4].to_owned())
    };
    assert_eq!(copy("error", lines(0..1000, 1)).await, Ok(1000));
    assert_eq!(copy("error", lines(999..2000, 2)).await, Err("2801".into()));
    assert_eq!(copy("skip", lines(500..1500, 3)).await, Ok(500));
    assert_eq!(copy("replace", lines(0..10, 9)).await, Err("5317".into()));
    // Of two rows with one key, the later one stays.
    assert_eq!(copy("replace", lines(900..1600, 4) + &lines(1590..1600, 5)).await, Ok(710));
    let counts = rows(&client, "SELECT v, COUNT(*) FROM t GROUP BY 1 ORDER BY 1").await;
    assert_eq!(counts, ["1|900", "4|690", "5|10"]);
}

#[tokio::test]
async fn an_identity_number_is_never_given_twice() {
    let mut daemon = Daemon::start();
    let table = "CREATE TABLE t (id BIGINT GENERATED ALWAYS AS IDENTITY, n INTEGER, v INTEGER)";
    run(&daemon.connect().await, table).await;
    let mut given = Vec::new();
    for _ in 0..3 {
        for client in [daemon.connect().await, daemon.connect().await] {
            copy_in(&client, "COPY t (n, v) FROM STDIN", lines(0..1000, 0)).await.unwrap();
            given.extend(rows(&client, "DELETE FROM t RETURNING id").await);
            given.extend(rows(&client, "BEGIN; INSERT INTO t (n) VALUES (1) RETURNING id; ROLLBACK").await);
        }
        daemon.restart();
    }
    given.sort();
    given.dedup();
    assert_eq!(given.len(), 6 * 1001);
}

#[tokio::test]
async fn a_long_list_of_values_is_all_or_nothing() {
    let daemon = Daemon::start();
    let client = daemon.connect().await;
    run(&client, "CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT UNIQUE, day DATE, v BYTEINT DEFAULT 3)")
        .await;
    let day = |id| if id % 2 == 0 { "DATE '2024-01-05'" } else { "NULL" };
    let tuples: Vec<_> = (0..2000).map(|id| format!("({id}, 'it''s {id}', {}, -1)", day(id))).collect();
    let insert = |last| format!("INSERT INTO t VALUES {}, {last}", tuples.join(", "));
    for (last, number) in [
        ("(5, 'x', NULL, 1)", "2801"),
        ("(-1, 'it''s 5', NULL, 1)", "2803"),
        ("(-1, 'x', NULL, 128)", "2616"),
    ] {
        assert_eq!(&error(&client, &insert(last)).await.message()[..4], number);
    }
    run(&client, &insert("(-1, 'x', NULL, DEFAULT)")).await;
    assert_eq!(value(&client, "SELECT COUNT(*), COUNT(day), SUM(v) FROM t").await, "2001|1000|-1997");
    assert_eq!(value(&client, "SELECT id FROM t WHERE name = 'it''s 77'").await, "77");
}
