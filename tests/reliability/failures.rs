//! A full disk, a failed write of the log and a panic. A limit on file sizes stands in for the disk.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use ampdb_engine::{Engine, Options, Placement};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tokio_postgres::error::SqlState;

use super::{lines, run_files};
use crate::support::{Daemon, copy_in, run, scratch, value};

const TABLE: &str = "CREATE TABLE t (id BIGINT, pad TEXT) UNIQUE PRIMARY INDEX (id)";

/// So that a write past the limit fails, as on a full disk, and does not kill the process.
fn ignoring_sigxfsz(command: &mut Command) -> &mut Command {
    // SAFETY: `signal` is safe to call between fork and exec, and no handler is installed.
    unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGXFSZ, libc::SIG_IGN))) }
}

fn limit_files(daemon: &Daemon, bytes: Option<u64>) {
    prlimit(Pid::from_raw(daemon.pid() as i32), Resource::Fsize, Rlimit { current: bytes, maximum: None })
        .unwrap();
}

async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "it never came about that {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test]
async fn a_full_disk_fails_writes_keeps_reads_and_passes() {
    let mut daemon = Daemon::with_command(ignoring_sigxfsz);
    let client = daemon.connect().await;
    run(&client, TABLE).await;
    limit_files(&daemon, Some(200 << 10));
    let refusal = copy_in(&client, "COPY t FROM STDIN", lines("", 0..100_000)).await.unwrap_err();
    assert!(refusal.as_db_error().unwrap().message().starts_with("2644: the disk is full"), "{refusal:?}");
    let mut count = 0;
    let refusal = loop {
        match client.batch_execute(&format!("INSERT INTO t VALUES (-1 - {count}, '')")).await {
            Ok(()) => count += 1,
            Err(refusal) => break refusal,
        }
    };
    assert_eq!(refusal.code(), Some(&SqlState::DISK_FULL));
    assert_eq!(value(&client, "SELECT count(*) FROM t").await, count.to_string());
    limit_files(&daemon, None);
    copy_in(&client, "COPY t FROM STDIN", lines("", 0..100_000)).await.unwrap();
    daemon.restart();
    assert_eq!(value(&daemon.connect().await, "SELECT count(*) FROM t").await, (count + 100_000).to_string());
}

#[tokio::test]
async fn a_failed_write_of_the_log_stops_the_daemon_with_its_cause() {
    let directory = scratch();
    let log = directory.path().join("stderr");
    let mut daemon =
        Daemon::with_command(|command| ignoring_sigxfsz(command).stderr(File::create(&log).unwrap()));
    let client = daemon.connect().await;
    run(&client, &format!("{TABLE}; INSERT INTO t VALUES (1, '')")).await;
    // Below the room that the log has set aside.
    limit_files(&daemon, Some(4096));
    assert!(client.batch_execute("INSERT INTO t VALUES (2, '')").await.unwrap_err().as_db_error().is_none());
    assert_eq!(daemon.stop().code(), Some(1));
    let said = fs::read_to_string(&log).unwrap();
    assert!(
        said.contains("stopping: could not write amp-") && said.contains("/log-0: File too large"),
        "{said}"
    );
    daemon.restart();
    assert_eq!(value(&daemon.connect().await, "SELECT id FROM t").await, "1");
}

/// No input makes an AMP panic, so the test runs itself as a process with an engine in it.
#[test]
fn a_panic_on_an_amp_stops_the_process() {
    const DATA: &str = "AMPDB_TEST_PANIC_IN";
    if let Some(data) = std::env::var_os(DATA) {
        let options =
            Options { data: data.into(), amps: Some(2), memory: None, gatekeeper: Placement::Dedicated };
        let engine = Engine::start(options).unwrap();
        // On a thread of its own, since the caller panics too when its task is lost.
        std::thread::scope(|threads| {
            drop(threads.spawn(|| engine.run_on(1, async || panic!("on purpose"))).join())
        });
        std::thread::sleep(Duration::from_secs(60));
        return;
    }
    let (directory, mut itself) = (scratch(), Command::new(std::env::current_exe().unwrap()));
    itself.args(["a_panic_on_an_amp_stops_the_process", "--no-capture"]).env(DATA, directory.path());
    let output = itself.output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(said.contains("on purpose") && said.contains("ampdb: stopping: amp-1 panicked"), "{said}");
    assert_eq!(output.status.code(), Some(1));
}

#[tokio::test]
async fn the_space_of_deleted_rows_dropped_tables_and_aborted_loads_comes_back() {
    let daemon = Daemon::with_amps(2);
    let client = daemon.connect().await;
    let bytes = || -> u64 {
        run_files(&daemon.data()).iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
    };
    let load = async || copy_in(&client, "COPY t FROM STDIN", lines("", 0..100_000)).await.unwrap();
    run(&client, TABLE).await;
    for (before, after) in [("BEGIN", "ROLLBACK"), ("", "DELETE FROM t WHERE id >= 0"), ("", "DELETE FROM t")]
    {
        run(&client, before).await;
        load().await;
        assert!(bytes() > 1 << 20);
        run(&client, after).await;
        until(&format!("{after} freed everything"), || bytes() == 0).await;
    }
    load().await;
    let full = bytes();
    run(&client, "DELETE FROM t WHERE id % 3 > 0").await;
    until("two thirds were freed", || bytes() < full / 2).await;
    run(&client, "DROP TABLE t").await;
    until("the table's files were removed", || bytes() == 0).await;
}
