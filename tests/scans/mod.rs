//! The fused scan against a plain reference. Expressions are computed row by row, over a subquery that
//! the scan cannot see through, and the test itself groups and aggregates them.

mod random;
mod reads;
mod reference;

use std::collections::BTreeMap;
use std::fmt::Debug;

use rand::prelude::*;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, SimpleQueryMessage};

use self::random::Query;
use self::reference::Row;
use crate::support::{Daemon, copy_in, error, rows, run, value};

const FENCED: &str = "(SELECT * FROM t ORDER BY id LIMIT 1000000000) AS t";

/// The rows, or `None` for a numeric overflow.
async fn outcome(client: &Client, sql: &str) -> Option<Vec<Row>> {
    let messages = match client.simple_query(sql).await {
        Err(error) if error.code() == Some(&SqlState::NUMERIC_VALUE_OUT_OF_RANGE) => return None,
        other => other.unwrap_or_else(|error| panic!("{sql}: {error:?}")),
    };
    // The two zeros are equal, so either may stand for both.
    let cell = |text: &str| if text == "-0" { "0" } else { text }.to_owned();
    let row = |message| match message {
        SimpleQueryMessage::Row(row) => {
            Some((0..row.len()).map(|column| row.get(column).map(cell)).collect())
        }
        _ => None,
    };
    Some(messages.into_iter().filter_map(row).collect())
}

/// Checks a query, and returns whether it had an answer.
async fn check(client: &Client, query: Query, seed: u64) -> bool {
    let (sql, mut expected) = match query {
        Query::Top { columns, filter, order } => {
            let sql = |table| format!("SELECT {columns} FROM {table} {filter} {order}");
            (sql("t"), outcome(client, &sql(FENCED)).await)
        }
        Query::Groups { keys, aggregates, filter } => {
            let list = |last: &dyn Fn(&random::Aggregate) -> String| {
                let all = keys.iter().cloned().chain(aggregates.iter().map(last));
                all.enumerate()
                    .map(|(place, item)| format!("{item} AS r{place}"))
                    .collect::<Vec<_>>()
                    .join(", ")
            };
            let places: Vec<_> = (1..=keys.len()).map(|place| place.to_string()).collect();
            let grouping =
                if keys.is_empty() { String::new() } else { format!("GROUP BY {}", places.join(", ")) };
            let calls = list(&|call| format!("{}({})", call.function, call.argument));
            let plain = format!("SELECT {} FROM {FENCED} {filter}", list(&random::Aggregate::printable));
            let expected =
                outcome(client, &plain).await.map(|rows| reference::aggregate(rows, keys.len(), &aggregates));
            if expected == Some(None) {
                return false;
            }
            (format!("SELECT {calls} FROM t {filter} {grouping}"), expected.flatten())
        }
    };
    let mut found = outcome(client, &sql).await;
    assert_eq!(found.is_some(), expected.is_some(), "only one overflows, with seed {seed}: {sql}");
    let Some((found, expected)) = found.as_mut().zip(expected.as_mut()) else { return false };
    found.sort_unstable();
    expected.sort_unstable();
    assert_same(found, expected, &format!("seed {seed}: {sql}"));
    true
}

fn assert_same<T: PartialEq + Debug>(found: &[T], expected: &[T], what: &str) {
    let difference = found.iter().zip(expected).find(|(found, expected)| found != expected);
    assert_eq!((difference, found.len()), (None, expected.len()), "{what}");
}

/// Fills `t` in loads of several sizes, deletes from it, and checks that it holds just what it should.
async fn fill(client: &Client, rng: &mut StdRng, columns: &[random::Column]) {
    let definitions: Vec<_> =
        columns.iter().map(|column| format!("{} {}", column.name, column.sql_type)).collect();
    let index = ["UNIQUE PRIMARY INDEX (id)", "NO PRIMARY INDEX"].choose(rng).expect("a choice");
    run(client, "DROP TABLE IF EXISTS t").await;
    run(client, &format!("CREATE TABLE t (id INTEGER NOT NULL, {}) {index}", definitions.join(", "))).await;

    let mut model = BTreeMap::new();
    for count in [rng.random_range(1..24_000), rng.random_range(1..3000), 3] {
        let mut text = String::new();
        for id in model.len()..model.len() + count {
            let values: Vec<_> = columns.iter().map(|column| column.value(rng)).collect();
            model.insert(id, format!("{id}|{}", values.join("|")));
            text += &format!("{}\n", model[&id]);
        }
        copy_in(client, "COPY t FROM STDIN (DELIMITER '|', NULL 'NULL')", text).await.expect("a load");
    }
    let step = *[0, 0, 2, 10, 5000].choose(rng).expect("a choice");
    if step > 0 {
        run(client, &format!("DELETE FROM t WHERE id % {step} = 1")).await;
        model.retain(|id, _| id % step != 1);
    }
    // A lookup decodes single values, which a scan never does.
    for (id, row) in model.iter().step_by(model.len() / 20 + 1) {
        assert_eq!(&value(client, &format!("SELECT * FROM t WHERE id = {id}")).await, row);
    }
    let expected: Vec<_> = model.into_values().collect();
    assert_same(&rows(client, "SELECT * FROM t ORDER BY id").await, &expected, "the stored rows");
}

/// `AMPDB_TEST_SEEDS` asks for other tables than the usual `0..6`.
#[tokio::test]
async fn random_queries_agree_with_the_reference() {
    let daemon = Daemon::with_amps(2);
    let client = daemon.connect().await;
    let asked = std::env::var("AMPDB_TEST_SEEDS").unwrap_or_else(|_| "0..6".into());
    let (first, end) = asked.split_once("..").expect("a range of seeds");
    let (mut answered, mut overflowed) = (0, 0);
    for seed in first.parse().expect("a seed")..end.parse().expect("a seed") {
        let rng = &mut StdRng::seed_from_u64(seed);
        let columns = random::columns(rng);
        fill(&client, rng, &columns).await;
        for _ in 0..50 {
            let query = random::Writer { rng, columns: &columns }.query();
            *if check(&client, query, seed).await { &mut answered } else { &mut overflowed } += 1;
        }
    }
    assert!(overflowed > 0 && answered > overflowed, "{answered} answers and {overflowed} overflows");
}

async fn numbers(client: &Client, definition: &str, count: i64, line: impl Fn(i64) -> String) {
    run(client, &format!("CREATE TABLE t (id INTEGER NOT NULL, {definition}) UNIQUE PRIMARY INDEX (id)"))
        .await;
    let text: String = (0..count).map(|id| format!("{id},{}\n", line(id))).collect();
    copy_in(client, "COPY t FROM STDIN (FORMAT csv)", text).await.expect("a load");
}

#[tokio::test]
async fn sums_widen_or_fail_and_never_wrap() {
    let daemon = Daemon::start();
    let client = daemon.connect().await;
    numbers(&client, "big BIGINT, huge DECIMAL(38,0)", 1000, |id| {
        format!("{},{}", i64::MAX - id % 2, "9".repeat(38))
    })
    .await;
    let total = i128::from(i64::MAX) * 1000 - 500;
    assert_eq!(value(&client, "SELECT SUM(big) FROM t").await, total.to_string());
    let groups = rows(&client, "SELECT SUM(big) FROM t GROUP BY id % 100 ORDER BY id % 100 LIMIT 1").await;
    assert_eq!(groups, [(i128::from(i64::MAX) * 10).to_string()]);
    for sql in
        ["SELECT SUM(huge) FROM t", "SELECT SUM(huge) FROM t GROUP BY id % 100", "SELECT MAX(big + 1) FROM t"]
    {
        assert_eq!(error(&client, sql).await.code().code(), "22003", "{sql}");
    }
}

#[tokio::test]
async fn rows_that_are_ruled_out_cause_no_error() {
    let daemon = Daemon::with_amps(1);
    let client = daemon.connect().await;
    numbers(&client, "n INTEGER, word VARCHAR(5)", 3000, |id| {
        ["0,x", "2,20", "2147483647,y"][id as usize % 3].into()
    })
    .await;
    for (sql, expected) in [
        ("SELECT SUM(10 / n) FROM t WHERE n <> 0", "5000"),
        ("SELECT SUM(n + 1) FROM t WHERE n < 5", "4000"),
        ("SELECT SUM(CASE WHEN n = 2 THEN n * n END) FROM t", "4000"),
        ("SELECT SUM(CAST(word AS INTEGER)) FROM t WHERE n = 2", "20000"),
    ] {
        assert_eq!(value(&client, sql).await, expected, "{sql}");
    }
    run(&client, "DELETE FROM t WHERE n <> 2").await;
    assert_eq!(value(&client, "SELECT SUM(n * n + 10 / n + CAST(word AS INTEGER)) FROM t").await, "29000");
}

#[tokio::test]
async fn distinct_text_is_compared_without_case_or_trailing_blanks() {
    let daemon = Daemon::with_amps(1);
    let client = daemon.connect().await;
    let word = |id| {
        format!("{}{}{}", ["Word", "wORD"][id as usize % 2], id / 4, ["", "", "  ", " x"][id as usize % 4])
    };
    numbers(&client, "word VARCHAR(20) NOT CASESPECIFIC", 4000, word).await;
    run(&client, "SET mode = teradata").await;
    for (test, expected) in
        [("= 'word7'", "3"), ("<> 'word7 '", "3997"), ("LIKE 'word7_'", "20"), ("= 'wörd7'", "0")]
    {
        assert_eq!(
            value(&client, &format!("SELECT COUNT(*) FROM t WHERE word {test}")).await,
            expected,
            "{test}"
        );
    }
}

#[tokio::test]
async fn variances_keep_their_digits_far_from_zero() {
    let daemon = Daemon::start();
    let client = daemon.connect().await;
    let line = |id| {
        if id % 3 == 2 {
            format!("{},", id % 3)
        } else {
            format!("{},{}", id % 3, 1_000_000_000 + id % 2 * 6)
        }
    };
    numbers(&client, "k INTEGER, x FLOAT", 6000, line).await;
    let results = "CAST(VAR_POP(x) AS DECIMAL(9,3)), CAST(STDDEV_SAMP(x) AS DECIMAL(9,3)), COUNT(x)";
    let groups = rows(&client, &format!("SELECT {results} FROM t GROUP BY k ORDER BY k")).await;
    assert_eq!(groups, ["9.000|3.001|2000", "9.000|3.001|2000", "NULL|NULL|0"]);
    assert_eq!(value(&client, &format!("SELECT {results} FROM t WHERE k > 0")).await, groups[1]);
}

#[tokio::test]
async fn groups_are_right_when_nearly_every_row_has_its_own() {
    let daemon = Daemon::with_amps(1);
    let client = daemon.connect().await;
    numbers(&client, "k BIGINT", 200_000, |id| (id % 190_000 * 1_000_003).to_string()).await;
    let sql =
        "SELECT n, COUNT(*) FROM (SELECT k, COUNT(*) AS n FROM t GROUP BY k) AS g GROUP BY n ORDER BY n";
    assert_eq!(rows(&client, sql).await, ["1|180000", "2|10000"]);
}

#[tokio::test]
async fn a_range_of_hash_buckets_has_just_its_rows() {
    let daemon = Daemon::start();
    let client = daemon.connect().await;
    numbers(&client, "n INTEGER", 40_000, |id| (id + 1).to_string()).await;
    for test in ["< 700", "BETWEEN 20000 AND 45000", "> 65000", "> 70000", ">= -5"] {
        for column in ["id", "n"] {
            let sql = |table| {
                format!("SELECT COUNT(*), SUM(n) FROM {table} WHERE HASHBUCKET(HASHROW({column})) {test}")
            };
            assert_eq!(
                value(&client, &sql("t")).await,
                value(&client, &sql(FENCED)).await,
                "{column} {test}"
            );
        }
    }
}
