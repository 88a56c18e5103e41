//! `kill -9` under load, and during the recovery from it.

use std::process::Stdio;
use std::time::Duration;

use futures::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;
use tokio_postgres::{Client, Error};

use super::{check, lines};
use crate::support::{Daemon, ampdb, copy_in, rows, run};

/// The rows in each writer's batches: single rows, rows in the log on all AMPs, and run files.
const SIZES: [u64; 5] = [1, 1, 20, 500, 12_000];
/// A transaction adds a batch, and deletes the one that is this much older.
const KEPT: u64 = 3;

async fn write(client: &Client, writer: usize, batch: u64) -> Result<(), Error> {
    let (size, table) = (SIZES[writer], format!("t{writer}"));
    if size == 1 {
        return client.batch_execute(&format!("INSERT INTO {table} VALUES ({batch}, 0, '')")).await;
    }
    client.batch_execute("BEGIN").await?;
    if size < 100 {
        let rows: Vec<_> = (0..size).map(|n| format!("({batch}, {n}, '')")).collect();
        client.batch_execute(&format!("INSERT INTO {table} VALUES {}", rows.join(", "))).await?;
    } else {
        copy_in(client, &format!("COPY {table} FROM STDIN"), lines(&format!("{batch}\t"), 0..size)).await?;
    }
    client.batch_execute(&format!("DELETE FROM {table} WHERE batch = {batch} - {KEPT}; COMMIT")).await
}

/// The count, sum of batches and sum of numbers of a writer's rows after so many batches.
fn totals(writer: usize, batches: u64) -> String {
    let size = SIZES[writer];
    let kept = if size == 1 { 0 } else { batches.saturating_sub(KEPT) }..batches;
    let count = kept.end - kept.start;
    format!("{}|{}|{}", count * size, kept.sum::<u64>() * size, count * size * (size - 1) / 2)
}

/// `AMPDB_KILLS` says how many.
#[tokio::test]
async fn kills_under_load_lose_nothing_and_tear_nothing() {
    let kills: usize = std::env::var("AMPDB_KILLS").map_or(15, |kills| kills.parse().unwrap());
    let (mut daemon, mut random, mut batches) = (Daemon::start(), StdRng::seed_from_u64(1), [0; SIZES.len()]);
    for writer in 0..SIZES.len() {
        let columns = "(batch BIGINT, n BIGINT, pad TEXT) UNIQUE PRIMARY INDEX (batch, n)";
        run(&daemon.connect().await, &format!("CREATE TABLE t{writer} {columns}")).await;
    }
    for _ in 0..kills {
        let clients = join_all(SIZES.map(|_| daemon.connect())).await;
        let work = async |(writer, (client, batches)): (usize, (&Client, &mut u64))| loop {
            match write(client, writer, *batches).await {
                Ok(()) => *batches += 1,
                Err(error) => break assert!(error.as_db_error().is_none(), "{error:?}"),
            }
        };
        let kill = async {
            sleep(Duration::from_millis(random.random_range(0..300))).await;
            daemon.kill();
        };
        tokio::join!(join_all(clients.iter().zip(&mut batches).enumerate().map(work)), kill);
        if random.random_bool(0.3) {
            let mut serve = ampdb();
            serve.args(["serve", "--listen", "127.0.0.1:0", "--data"]).arg(daemon.data());
            let mut recovering = serve.stdout(Stdio::null()).spawn().unwrap();
            sleep(Duration::from_millis(random.random_range(0..60))).await;
            recovering.kill().and_then(|()| recovering.wait()).unwrap();
        }
        daemon.restart();
        let client = daemon.connect().await;
        for (writer, batches) in batches.iter_mut().enumerate() {
            let query =
                format!("SELECT count(*), coalesce(sum(batch), 0), coalesce(sum(n), 0) FROM t{writer}");
            let found = rows(&client, &query).await;
            // The one that had no answer may be there.
            *batches += u64::from(found == [totals(writer, *batches + 1)]);
            assert_eq!(found, [totals(writer, *batches)], "writer {writer} after {batches} batches");
        }
    }
    daemon.kill();
    println!(
        "{kills} kills, among {batches:?} batches of {SIZES:?} rows: {}",
        check(&daemon.data()).unwrap()
    );
    assert!(batches[0] > 0);
}
