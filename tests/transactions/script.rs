//! Plays a script of several sessions, a line at a time.
//!
//! A line is `A: statement`, and may end in `=> outcome`. The outcome is the rows, `nothing`,
//! `error` with its SQLSTATE and parts of its message between `..`, or `waits`, which the lock view must confirm.
//! `A: ...` stands for the statement that waited, and `A: cancel` cancels it. In a statement or an
//! outcome, `$A` is that session's number.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use crate::support::{Daemon, eventually, run, value};

/// With two or more AMPs, these rows are on different ones.
const SETUP: &str = "
    CREATE TABLE t (id INTEGER, n INTEGER) UNIQUE PRIMARY INDEX (id);
    INSERT INTO t VALUES (1, 10), (2, 20)";

struct Session {
    client: Arc<Client>,
    number: String,
    running: Option<JoinHandle<String>>,
}

impl Session {
    async fn open(daemon: &Daemon) -> Session {
        let client = Arc::new(daemon.connect().await);
        Session { number: value(&client, "SELECT pg_backend_pid()").await, client, running: None }
    }
}

async fn outcome(client: Arc<Client>, sql: String) -> String {
    let line = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => {
            Some((0..row.len()).map(|column| row.get(column).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
        }
        _ => None,
    };
    match client.simple_query(&sql).await {
        Ok(messages) => {
            let mut rows: Vec<_> = messages.iter().filter_map(line).collect();
            rows.sort();
            if rows.is_empty() { "nothing".into() } else { rows.join(", ") }
        }
        Err(error) => match error.as_db_error() {
            Some(error) => format!("error {} {}", error.code().code(), error.message()),
            None => format!("error {error}"),
        },
    }
}

pub async fn play(script: &str) {
    for daemon in super::daemons() {
        let (observer, mut sessions) = (daemon.connect().await, BTreeMap::new());
        run(&observer, SETUP).await;
        let lines = script.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("--"));
        for line in lines {
            let name = &line[..1];
            if !sessions.contains_key(name) {
                sessions.insert(name, Session::open(&daemon).await);
            }
            let numbered = |text: String, (name, session): (&&str, &Session)| {
                text.replace(&format!("${name}"), &session.number)
            };
            let text = sessions.iter().fold(line[3..].to_owned(), numbered);
            let (sql, expected) = text
                .split_once(" => ")
                .map_or((&*text, None), |(sql, expected)| (sql.trim(), Some(expected)));
            let session = sessions.get_mut(name).unwrap();
            match sql {
                "..." => {}
                "cancel" => session.client.cancel_token().cancel_query(NoTls).await.unwrap(),
                "disconnect" => {
                    sessions.remove(name);
                    continue;
                }
                _ => {
                    let earlier =
                        session.running.replace(tokio::spawn(outcome(session.client.clone(), sql.into())));
                    assert!(earlier.is_none(), "{line}: the session is still waiting");
                }
            }
            if expected == Some("waits") {
                let waiting = format!(
                    "SELECT DISTINCT Waiting FROM DBC.LocksV WHERE Waiting AND SessionNo = {}",
                    session.number
                );
                tokio::select! {
                    () = eventually(&observer, &waiting, &["t"]) => continue,
                    found = session.running.as_mut().unwrap() => panic!("{line}: it gave {found:?}"),
                }
            }
            let running =
                tokio::time::timeout(std::time::Duration::from_secs(60), session.running.take().unwrap());
            let found = running.await.unwrap_or_else(|_| panic!("{line}: it hangs")).unwrap();
            let is_right = match expected {
                None => !found.starts_with("error"),
                Some(expected) if expected.starts_with("error") => {
                    expected.split(" .. ").all(|words| found.contains(words))
                }
                Some(expected) => found == expected,
            };
            assert!(is_right, "{line}: it gave {found}");
        }
    }
}
