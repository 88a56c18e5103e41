use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio_postgres::{Client, Error};

use super::lines;
use crate::support::{Daemon, copy_in, rows, run, value};

/// These share their row hash and the 16 further bits that the key index keeps.
const TWINS: [i64; 3] = [8108095224623300213, -88422965935505575, -6524233658378012668];

async fn load(client: &Client, conflict: &str, pairs: &[(i64, i64)]) -> Result<u64, Error> {
    let sql = format!("COPY t FROM STDIN (FORMAT csv, ON_CONFLICT {conflict})");
    copy_in(client, &sql, lines(pairs.iter().map(|(key, value)| format!("{key},{value}")))).await
}

fn is_duplicate(error: &Error) -> bool {
    error.as_db_error().is_some_and(|error| error.message().starts_with("2801"))
}

#[tokio::test]
async fn random_loads_agree_with_a_map_across_restarts() {
    let (mut daemon, mut random) = (Daemon::start(), StdRng::seed_from_u64(1));
    let (mut client, mut model) = (daemon.connect().await, BTreeMap::new());
    run(&client, "CREATE TABLE t (k BIGINT, v BIGINT) UNIQUE PRIMARY INDEX (k)").await;
    for round in 0..36 {
        let count = [1, 5, 300, 20_000][random.random_range(0..4)];
        let mut pair = |row: i64| match random.random_range(0..20_000.min(count * 3)) {
            0 => (TWINS[random.random_range(0..3)], row),
            _ => (random.random_range(0..200_000), round * 100_000 + row),
        };
        let pairs: Vec<_> = (0..count).map(&mut pair).collect();
        let (conflict, mut after) = (["skip", "replace", "error"][round as usize % 3], model.clone());
        for &(key, value) in &pairs {
            let stored = after.entry(key).or_insert(value);
            *stored = if conflict == "replace" { value } else { *stored };
        }
        let outcome = load(&client, conflict, &pairs).await;
        if conflict == "error" && after.len() < model.len() + pairs.len() {
            assert!(is_duplicate(&outcome.unwrap_err()), "round {round}");
        } else {
            outcome.unwrap();
            model = after;
        }
        if round % 5 == 4 {
            run(&client, &format!("DELETE FROM t WHERE k % 7 = {}", round % 7)).await;
            model.retain(|key, _| key % 7 != round % 7);
        }
        if round % 8 == 7 {
            daemon.restart();
            client = daemon.connect().await;
        }
        let totals =
            value(&client, "SELECT COUNT(*), COUNT(DISTINCT ROWID), COALESCE(SUM(v), 0) FROM t").await;
        assert_eq!(totals, format!("{0}|{0}|{1}", model.len(), model.values().sum::<i64>()), "round {round}");
    }
    let expected: Vec<_> = model.iter().map(|(key, value)| format!("{key}|{value}")).collect();
    assert!(rows(&client, "SELECT k, v FROM t ORDER BY k").await == expected);
}

#[tokio::test]
async fn keys_that_the_index_cannot_tell_apart_are_all_stored_and_found() {
    let daemon = Daemon::start();
    let client = daemon.connect().await;
    run(&client, "CREATE TABLE t (k BIGINT, v BIGINT) UNIQUE PRIMARY INDEX (k)").await;
    assert_eq!(load(&client, "error", &[(TWINS[0], 0), (TWINS[1], 1)]).await.unwrap(), 2);
    assert_eq!(load(&client, "error", &[(TWINS[2], 2)]).await.unwrap(), 1);
    assert_eq!(
        value(&client, "SELECT COUNT(DISTINCT HASHROW(k)), COUNT(DISTINCT ROWID) FROM t").await,
        "1|3"
    );
    for (place, key) in TWINS.into_iter().enumerate() {
        assert_eq!(value(&client, &format!("SELECT v FROM t WHERE k = {key}")).await, place.to_string());
        assert!(is_duplicate(&load(&client, "error", &[(key, 9)]).await.unwrap_err()));
    }
}

#[tokio::test]
async fn of_racing_loads_that_share_one_key_exactly_one_commits() {
    let daemon = Daemon::start();
    let clients = futures::future::join_all((0..4).map(|_| daemon.connect())).await;
    run(&clients[0], "CREATE TABLE t (k BIGINT, v BIGINT) UNIQUE PRIMARY INDEX (k)").await;
    for round in 0..5 {
        let race = clients.iter().zip(0..).map(|(client, number)| async move {
            let first = (round * 4 + number) * 10_000;
            let pairs: Vec<_> = (first..first + 5000).chain([-1 - round]).map(|key| (key, number)).collect();
            load(client, "error", &pairs).await
        });
        let outcomes = futures::future::join_all(race).await;
        assert_eq!(outcomes.iter().filter(|outcome| outcome.as_ref().is_err_and(is_duplicate)).count(), 3);
        assert_eq!(value(&clients[0], "SELECT COUNT(*) FROM t").await, (5001 * (round + 1)).to_string());
    }
}

#[tokio::test]
async fn a_set_table_finds_a_duplicate_among_many_rows_with_one_hash() {
    let mut daemon = Daemon::start();
    let client = daemon.connect().await;
    run(&client, "CREATE SET TABLE t (k BIGINT, v BIGINT) PRIMARY INDEX (k)").await;
    let pairs: Vec<_> = (0..140_000).map(|value| (7, value)).collect();
    for half in pairs.chunks(70_000) {
        load(&client, "error", half).await.unwrap();
    }
    daemon.restart();
    let client = daemon.connect().await;
    let error = load(&client, "error", &[(7, -1), (7, 99_999)]).await.unwrap_err();
    assert!(error.as_db_error().unwrap().message().starts_with("2802"), "{error:?}");
    load(&client, "error", &[(7, -1)]).await.unwrap();
    assert_eq!(value(&client, "SELECT COUNT(*), COUNT(DISTINCT ROWID) FROM t").await, "140001|140001");
}
