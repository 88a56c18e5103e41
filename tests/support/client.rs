//! Short forms of what tests ask of a connection. Those without a `Result` panic on an error.

use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{SinkExt, TryStreamExt};
use tokio_postgres::error::DbError;
use tokio_postgres::{Client, Error, SimpleQueryMessage};

/// Runs statements for their effect.
pub async fn run(client: &Client, sql: &str) {
    rows(client, sql).await;
}

/// The result's rows in text form, each like `1|Ada|NULL`.
pub async fn rows(client: &Client, sql: &str) -> Vec<String> {
    let messages = client.simple_query(sql).await.unwrap_or_else(|error| panic!("{sql}: {error:?}"));
    let line = |message| match message {
        SimpleQueryMessage::Row(row) => {
            Some((0..row.len()).map(|column| row.get(column).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
        }
        _ => None,
    };
    messages.into_iter().filter_map(line).collect()
}

/// The result's only row.
pub async fn value(client: &Client, sql: &str) -> String {
    let mut rows = rows(client, sql).await;
    assert_eq!(rows.len(), 1, "{sql} gave {rows:?}");
    rows.remove(0)
}

/// The error that the statements must end in.
pub async fn error(client: &Client, sql: &str) -> DbError {
    let Err(error) = client.simple_query(sql).await else { panic!("{sql} did not fail") };
    error.as_db_error().unwrap_or_else(|| panic!("{sql}: {error:?}")).clone()
}

/// Repeats a query until its rows are the expected ones, for a state that another connection brings about.
pub async fn eventually(client: &Client, sql: &str, expected: &[&str]) {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let found = rows(client, sql).await;
        if found == expected {
            return;
        }
        assert!(Instant::now() < deadline, "{sql} stays at {found:?}, not {expected:?}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Runs a `COPY ... FROM STDIN` and gives the number of rows.
pub async fn copy_in(client: &Client, sql: &str, data: impl AsRef<[u8]>) -> Result<u64, Error> {
    let mut sink = pin!(client.copy_in(sql).await?);
    for chunk in data.as_ref().chunks(1 << 20) {
        sink.send(Bytes::copy_from_slice(chunk)).await?;
    }
    sink.finish().await
}

/// Runs a `COPY ... TO STDOUT` and gives its bytes.
pub async fn copy_out(client: &Client, sql: &str) -> Result<Vec<u8>, Error> {
    client.copy_out(sql).await?.map_ok(Vec::from).try_concat().await
}
