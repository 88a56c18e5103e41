//! Parameters and results, as text and in binary form.

use std::time::{Duration, SystemTime};

use tokio_postgres::types::{ToSql, Type};

use crate::support::{Daemon, Raw, run, value};

#[tokio::test]
async fn binary_values_go_in_and_come_back() {
    let daemon = Daemon::start();
    let client = daemon.connect().await;
    let columns = "a BIGINT, b BOOLEAN, c BYTEINT, d INTEGER, e REAL, f FLOAT, g CHAR(3), h VARBYTE(4), i TIMESTAMP, j TEXT";
    run(&client, &format!("CREATE TABLE t ({columns})")).await;
    let time = SystemTime::UNIX_EPOCH + Duration::from_micros(86_400_000_001);
    let insert = "INSERT INTO t VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)";
    let bytes = &[0u8, 255][..];
    let inserted = client
        .execute(insert, &[&i64::MIN, &true, &-128i16, &7, &0.1f32, &0.1, &"é", &bytes, &time, &None::<&str>])
        .await;
    assert_eq!(inserted.unwrap(), 1);
    let text = "-9223372036854775808|t|-128|7|0.1|0.1|é  |\\x00ff|1970-01-02 00:00:00.000001|NULL";
    // By key and by scan, which hold their results in different ways.
    for query in ["SELECT * FROM t WHERE a = -9223372036854775808", "SELECT * FROM t"] {
        assert_eq!(value(&client, query).await, text);
        let row = client.query_one(query, &[]).await.unwrap();
        assert_eq!((row.get(0), row.get(1), row.get(2), row.get(3)), (i64::MIN, true, -128i16, 7));
        assert_eq!((row.get(4), row.get(5), row.get(6), row.get(7)), (0.1f32, 0.1, "é  ", bytes));
        assert_eq!((row.get(8), row.get(9)), (time, None::<&str>));
    }
}

#[tokio::test]
async fn the_clients_parameter_types_are_kept() {
    let daemon = Daemon::start();
    let client = daemon.connect().await;
    run(&client, "CREATE TABLE t (id BIGINT, note TEXT)").await;
    let insert =
        client.prepare_typed("INSERT INTO t VALUES ($1, $2)", &[Type::INT2, Type::VARCHAR]).await.unwrap();
    assert_eq!(insert.params(), [Type::INT2, Type::VARCHAR]);
    client.execute(&insert, &[&5i16, &"five"]).await.unwrap();
    assert_eq!(value(&client, "SELECT * FROM t").await, "5|five");
    let refused = client.prepare_typed("SELECT $1", &[Type::POINT]).await.unwrap_err();
    assert_eq!(refused.code().unwrap().code(), "0A000");
}

#[tokio::test]
async fn a_parameter_can_be_an_array() {
    let daemon = Daemon::start();
    let client = daemon.connect().await;
    run(&client, "CREATE TABLE t (id INTEGER PRIMARY KEY, note VARCHAR(9))").await;
    run(&client, "INSERT INTO t SELECT n, 'n \"' || n FROM generate_series(1, 50000) AS g (n)").await;
    let count = async |condition: &str, array: &(dyn ToSql + Sync)| -> i64 {
        let sql = format!("SELECT COUNT(*) FROM t WHERE {condition}");
        client.query_one(&sql, &[array]).await.unwrap().get(0)
    };
    let many: Vec<i32> = (0..100_000).step_by(5).collect();
    assert_eq!(count("id = ANY($1)", &many).await, 10_000);
    assert_eq!(count("id <> ALL($1::bigint[])", &vec![7i64, 8, 1 << 40]).await, 49_998);
    assert_eq!(count("id <> ALL($1)", &vec![Some(7), None]).await, 0);
    assert_eq!(count("id = ANY($1)", &Vec::<i32>::new()).await, 0);
    assert_eq!(count("note = ANY($1)", &vec!["n \"7", "n \"8,n \"9", "NULL"]).await, 1);
    assert_eq!(count("id = ANY($1::text::int[])", &"{1,2,0}").await, 2);
    for too_many in [250_001, 3_000_000] {
        let refused = client.query("SELECT 1 FROM t WHERE id = ANY($1)", &[&vec![1; too_many]]).await;
        assert_eq!(refused.unwrap_err().code().unwrap().code(), "54000");
    }
    assert_eq!(client.execute("DELETE FROM t WHERE id = ANY($1)", &[&many]).await.unwrap(), 10_000);
}

#[test]
fn a_parameter_is_compared_as_it_was_sent() {
    let daemon = Daemon::start();
    let mut raw = Raw::log_in(&daemon);
    raw.query("CREATE TABLE t (price DECIMAL(4,2), note VARCHAR(2)); INSERT INTO t VALUES (1.01, 'ab')")
        .replies();
    let mut found = |condition: &str, given: &str| {
        raw.parse("", &format!("SELECT note FROM t WHERE {condition}")).call("", &[given]).sync().replies()
    };
    let (one, none) = ("1, 2, D ab, C SELECT 1, Z I", "1, 2, C SELECT 0, Z I");
    assert_eq!(found("price = $1", "1.010"), one);
    assert_eq!(found("price = $1", "1.005"), none);
    assert_eq!(found("price > $1", "1.005"), one);
    assert_eq!(found("price < $1", "1000000"), one);
    assert_eq!(found("note = $1", "abc"), none);
    raw.parse("put", "INSERT INTO t VALUES ($1, $2)").call("put", &["2.005", "c"]).sync().replies();
    assert_eq!(raw.call("put", &["3", "long"]).sync().replies(), "2, E 22001, Z I");
    assert_eq!(raw.query("SELECT price FROM t WHERE note = 'c'").replies(), "T, D 2.01, C SELECT 1, Z I");
}
