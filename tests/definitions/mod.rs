//! DDL, the dictionary, users and rights.

mod alter;
mod dictionary;
mod partitions;
mod postgres;
mod rights;
mod tables;
mod views;

use tokio_postgres::Client;

use crate::support::{error, rows};

/// Each statement must fail, with its text in the message.
async fn refused(client: &Client, cases: &[(&str, &str)]) {
    for (sql, expected) in cases {
        let error = error(client, sql).await;
        assert!(error.message().contains(expected), "{sql}: {}", error.message());
    }
}

async fn expect(client: &Client, sql: &str, expected: &[&str]) {
    assert_eq!(rows(client, sql).await, expected, "{sql}");
}
