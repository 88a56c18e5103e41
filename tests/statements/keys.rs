//! Statements by key have their own evaluator. The query engine says what they should do.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, SimpleQueryMessage};

use crate::support::{Daemon, rows, run};

const NUMBERS: [&str; 12] =
    ["small", "n", "money", "0", "1", "-3", "127", "2147483647", "0.5", "1.005", "-2.50", "NULL"];
const WORDS: [&str; 9] = ["exact", "loose", "padded", "'a'", "'A'", "'a '", "'abc  '", "'b'", "NULL"];
const COMPARISONS: [&str; 6] = ["=", "<>", "<", "<=", ">", ">="];

fn any(random: &mut StdRng, choices: &[&'static str]) -> &'static str {
    choices.choose(random).expect("there are choices")
}

fn number(random: &mut StdRng) -> String {
    let (column, other) = (any(random, &NUMBERS[..3]), any(random, &NUMBERS));
    match random.random_range(0..5) {
        0 => other.into(),
        1 => format!("COALESCE({column}, {other})"),
        2 => format!("{other} - {column}"),
        _ => format!("{column} {} {other}", any(random, &["+", "-", "*"])),
    }
}

fn condition(random: &mut StdRng) -> String {
    let comparison = any(random, &COMPARISONS);
    match random.random_range(0..6) {
        0 => "TRUE".into(),
        1 => {
            format!("NOT {} IN ({}, {})", any(random, &WORDS[..3]), any(random, &WORDS), any(random, &WORDS))
        }
        2 | 3 => format!("{} {comparison} {}", any(random, &WORDS[..3]), any(random, &WORDS)),
        _ => format!("{} {comparison} {}", any(random, &NUMBERS[..3]), any(random, &NUMBERS)),
    }
}

/// The sorted rows and the count, or the error's SQLSTATE.
async fn outcome(client: &Client, sql: &str) -> Result<Vec<String>, String> {
    let messages = client.simple_query(sql).await.map_err(|error| format!("{:?}", error.code()))?;
    let line = |message| match message {
        SimpleQueryMessage::Row(row) => {
            Some(format!("{:?}", Vec::from_iter((0..row.len()).map(|at| row.get(at)))))
        }
        SimpleQueryMessage::CommandComplete(count) => Some(count.to_string()),
        _ => None,
    };
    let mut lines: Vec<_> = messages.into_iter().filter_map(line).collect();
    lines.sort();
    Ok(lines)
}

#[tokio::test]
async fn a_statement_by_key_does_what_a_scan_would() {
    let daemon = Daemon::start();
    let client = daemon.connect().await;
    for table in ["keyed", "scanned"] {
        let columns =
            "id INTEGER PRIMARY KEY, code INTEGER UNIQUE, small BYTEINT, n INTEGER, money DECIMAL(6,2),
            exact VARCHAR(3), loose VARCHAR(3) NOT CASESPECIFIC, padded CHAR(3)";
        run(&client, &format!("CREATE TABLE {table} ({columns})")).await;
    }
    let mut random = StdRng::seed_from_u64(1);
    for round in 0..600 {
        if round == 300 {
            run(&client, "SET mode = teradata").await;
        }
        let random = &mut random;
        let (key, value, other) =
            (any(random, &["id", "code"]), random.random_range(0..5), random.random_range(0..6));
        let test =
            if round % 4 == 0 { format!("IN ({value}, {other}, NULL, 2)") } else { format!("= {value}") };
        let chosen = format!("WHERE {{key}} {test} AND {}", condition(random));
        let statement = match random.random_range(0..10) {
            0 | 1 => format!("INSERT INTO {{table}} VALUES ({value}, {other}, 1, 7, 0.5, 'a', 'a', 'a')"),
            2 => format!("DELETE FROM {{table}} {chosen} RETURNING *"),
            3 => format!("UPDATE {{table}} SET {} = {other} {chosen}", any(random, &["id", "code"])),
            4 | 5 => {
                format!("UPDATE {{table}} SET {} = {} {chosen}", any(random, &NUMBERS[..3]), number(random))
            }
            6 => format!(
                "UPDATE {{table}} SET {} = {} {chosen}",
                any(random, &WORDS[..3]),
                any(random, &WORDS)
            ),
            _ => format!("SELECT * FROM {{table}} {chosen}"),
        };
        let by_key = statement.replace("{table}", "keyed").replace("{key}", key);
        let by_scan = statement.replace("{table}", "scanned").replace("{key}", &format!("ABS({key})"));
        assert_eq!(
            outcome(&client, &by_key).await,
            outcome(&client, &by_scan).await,
            "round {round}: {by_key}"
        );
        if round % 50 == 49 {
            let all = async |table| rows(&client, &format!("SELECT * FROM {table} ORDER BY id")).await;
            assert_eq!(all("keyed").await, all("scanned").await, "round {round}");
        }
    }
}

#[tokio::test]
async fn a_prepared_statement_follows_changes_to_its_table() {
    let daemon = Daemon::start();
    let (client, other) = (daemon.connect().await, daemon.connect().await);
    run(&client, "CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER)").await;
    let insert = client.prepare("INSERT INTO t (id, v) VALUES ($1, $2)").await.unwrap();
    let select = client.prepare("SELECT * FROM t WHERE id = $1").await.unwrap();
    client.execute(&insert, &[&1, &10]).await.unwrap();
    run(&other, "ALTER TABLE t ADD w INTEGER DEFAULT 7").await;
    client.execute(&insert, &[&2, &20]).await.unwrap();
    assert_eq!(rows(&client, "SELECT * FROM t WHERE id = 2").await, ["2|20|7"]);
    let refused = client.query(&select, &[&1]).await.unwrap_err();
    assert_eq!(refused.as_db_error().unwrap().message(), "cached plan must not change result type");
}

#[tokio::test]
async fn casts_on_parameters_still_go_by_key() {
    let daemon = Daemon::start();
    let client = daemon.connect().await;
    run(&client, "CREATE TABLE t (id INTEGER, code CHAR(3), v DECIMAL(5,1), PRIMARY KEY (id, code))").await;
    run(&client, "INSERT INTO t VALUES (1, 'a', 0)").await;
    let update = "UPDATE t SET v = $1::DECIMAL(5,1) WHERE id = $2::INTEGER AND code = $3::VARCHAR(3)";
    let params: [(&(dyn ToSql + Sync), Type); 3] =
        [(&7_i64, Type::INT8), (&1_i16, Type::INT2), (&"a ", Type::TEXT)];
    let steps = client.query_typed(&format!("EXPLAIN {update}"), &params).await.unwrap();
    assert!(steps.len() == 1 && steps[0].get::<_, &str>(0).contains("single-AMP UPDATE"));
    client.query_typed(update, &params).await.unwrap();
    assert_eq!(rows(&client, "SELECT v FROM t").await, ["7.0"]);
}
