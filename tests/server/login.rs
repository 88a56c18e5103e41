//! Passwords and the limits on connections. `tests/clients` has TLS, which needs openssl.

use std::io::Read;

use crate::support::{Daemon, PASSWORD, Raw, ampdb, scratch, value};

async fn refusal(daemon: &Daemon, user: &str, password: &str) -> String {
    let error = daemon.connect_as(user, password).await.expect_err("a refusal");
    error.code().expect("a SQLSTATE").code().to_owned()
}

#[tokio::test]
async fn a_login_needs_the_password() {
    let daemon = Daemon::start();
    assert_eq!(refusal(&daemon, "dbc", "wrong").await, "28P01");
    assert_eq!(refusal(&daemon, "nobody", PASSWORD).await, "28P01");
    assert_eq!(value(&daemon.connect_as("DBC", PASSWORD).await.unwrap(), "SELECT 1").await, "1");
    let mut raw = Raw::open(&daemon);
    assert_eq!(raw.untagged(b"\0\x03\0\0user\0dbc\0\0").query("SELECT 1").replies(), "R, E 08P01, closed");
}

#[test]
fn the_startup_message_is_checked() {
    let daemon = Daemon::start();
    assert_eq!(Raw::open(&daemon).bytes(b"GET / HTTP/1.1\r\n\r\n").replies(), "E 08P01, closed");
    assert_eq!(Raw::open(&daemon).bytes(&[0; 4]).replies(), "E 08P01, closed");
    assert_eq!(Raw::open(&daemon).untagged(b"\0\x02\0\0").replies(), "E 0A000, closed");
    assert_eq!(Raw::open(&daemon).untagged(b"\0\x03\0\0\0").replies(), "E 08P01, closed");
    assert_eq!(
        Raw::open(&daemon).untagged(b"\0\x03\0\x02user\0dbc\0_pq_.x\0y\0\0").replies_until(b'R'),
        "v, R"
    );
    let mut raw = Raw::open(&daemon);
    raw.untagged(&80_877_103u32.to_be_bytes()).send();
    let mut answer = [0];
    raw.socket.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"N");
}

#[tokio::test]
async fn settings_may_come_with_the_login() {
    let daemon = Daemon::start();
    let url = format!("{}?options=-c%20mode%3Dteradata%20--application-name%3Da%5C%20b", daemon.url());
    let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    assert_eq!(value(&client, "SHOW mode").await, "teradata");
    assert_eq!(value(&client, "SHOW application_name").await, "a b");
}

#[tokio::test]
async fn connections_past_the_limit_are_refused() {
    let daemon = Daemon::with_flags(&["--max-connections", "2", "--login-timeout", "2"]);
    let mut silent: Vec<_> = (0..10).map(|_| Raw::open(&daemon)).collect();
    let (first, _second) = (daemon.connect().await, daemon.connect().await);
    assert_eq!(refusal(&daemon, "dbc", PASSWORD).await, "53300");
    assert_eq!(silent[0].replies(), "E 28000, closed");
    assert_eq!(value(&first, "SELECT 1").await, "1");
}

#[tokio::test]
async fn a_thousand_connections_work_beside_silent_ones() {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let raised = rustix::process::Rlimit { current: limit.maximum, ..limit };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, raised).unwrap();
    let daemon = Daemon::with_flags(&["--login-timeout", "600"]);
    let mut silent: Vec<_> = (0..1030).map(|_| Raw::open(&daemon)).collect();
    assert_eq!(silent[0].replies(), "E 28000, closed");
    let admin = daemon.connect().await;
    let mut clients = Vec::new();
    for _ in 0..1000 {
        clients.push(daemon.connect().await);
    }
    crate::support::run(&admin, "CREATE TABLE t (id INTEGER)").await;
    let inserts = clients
        .iter()
        .zip(0..)
        .map(async |(client, id)| client.execute("INSERT INTO t VALUES ($1)", &[&id]).await);
    futures::future::try_join_all(inserts).await.unwrap();
    assert_eq!(value(&admin, "SELECT COUNT(*), SUM(id) FROM t").await, "1000|499500");
}

#[test]
fn another_address_than_loopback_needs_tls() {
    let directory = scratch();
    let data = directory.path().join("data");
    let output = ampdb().args(["serve", "--listen", "0.0.0.0:0", "--data"]).arg(&data).output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("needs TLS"));
    assert!(!data.exists());
}
