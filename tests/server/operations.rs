//! Starting, settings and stopping.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};

use crate::support::{Daemon, PASSWORD, Raw, ampdb, run, scratch, value};

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn the_first_password_is_generated_once_into_a_private_file() {
    let mut daemon = Daemon::with_command(|command| command.env_remove("AMPDB_PASSWORD"));
    let file = daemon.data().join("password");
    assert_eq!((mode(&daemon.data()), mode(&file)), (0o700, 0o600));
    let password = std::fs::read_to_string(file).unwrap();
    daemon.restart();
    assert!(daemon.connect_as("dbc", PASSWORD).await.is_err());
    assert_eq!(value(&daemon.connect_as("dbc", password.trim()).await.unwrap(), "SELECT 1").await, "1");
}

#[tokio::test]
async fn a_second_daemon_on_the_directory_is_refused() {
    let daemon = Daemon::start();
    let second =
        ampdb().args(["serve", "--listen", "127.0.0.1:0", "--data"]).arg(daemon.data()).output().unwrap();
    assert!(!second.status.success());
    assert!(String::from_utf8_lossy(&second.stderr).contains("already using"), "{second:?}");
    assert_eq!(value(&daemon.connect().await, "SELECT 1").await, "1");
}

#[tokio::test]
async fn flags_win_over_the_environment_and_that_over_the_file() {
    let directory = scratch();
    let file = directory.path().join("ampdb.toml");
    std::fs::write(
        &file,
        "listen = 'not an address'\nmax-connections = 1\nlogin-timeout = 0\nmemory = '256M'",
    )
    .unwrap();
    let daemon = Daemon::with_command(|command| {
        command.env("AMPDB_CONFIG", &file).env("AMPDB_LOGIN_TIMEOUT", "60").env("AMPDB_LISTEN", "nor this")
    });
    let _first = daemon.connect().await;
    assert_eq!(daemon.connect_as("dbc", PASSWORD).await.unwrap_err().code().unwrap().code(), "53300");

    std::fs::write(&file, "max_conections = 1").unwrap();
    let output = ampdb().args(["serve", "--config"]).arg(&file).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("there is no setting \"max_conections\""));
}

#[tokio::test]
async fn sigterm_lets_transactions_finish() {
    let mut daemon = Daemon::with_flags(&["--drain-timeout", "600"]);
    run(&daemon.connect().await, "CREATE TABLE t (id INTEGER)").await;
    let (mut idle, mut busy, _silent) = (Raw::log_in(&daemon), Raw::log_in(&daemon), Raw::open(&daemon));
    busy.query("BEGIN; INSERT INTO t VALUES (1)").replies();
    std::thread::scope(|scope| {
        let stop = scope.spawn(|| daemon.stop());
        assert_eq!(idle.replies(), "E 57P01, closed");
        assert_eq!(busy.query("COMMIT").replies(), "C COMMIT, Z I");
        assert_eq!(busy.replies(), "E 57P01, closed");
        assert!(stop.join().unwrap().success());
    });
    daemon.restart();
    assert_eq!(value(&daemon.connect().await, "SELECT id FROM t").await, "1");
}

#[tokio::test]
async fn sigterm_rolls_back_what_outlasts_the_drain() {
    let mut daemon = Daemon::with_flags(&["--drain-timeout", "0"]);
    run(&daemon.connect().await, "CREATE TABLE t (id INTEGER)").await;
    let mut busy = Raw::log_in(&daemon);
    busy.query("BEGIN; INSERT INTO t VALUES (1)").replies();
    assert!(daemon.stop().success());
    assert_eq!(busy.replies(), "E 57P01, closed");
    daemon.restart();
    assert_eq!(value(&daemon.connect().await, "SELECT COUNT(*) FROM t").await, "0");
}

#[test]
fn a_daemon_that_keeps_losing_its_cores_goes_on_answering() {
    let daemon = Daemon::start();
    let (mut raw, pid) = (Raw::log_in(&daemon), Pid::from_raw(daemon.pid() as i32).unwrap());
    std::thread::scope(|scope| {
        let pauses = scope.spawn(|| {
            for signal in [Signal::STOP, Signal::CONT].repeat(250) {
                kill_process(pid, signal).unwrap();
                std::thread::sleep(Duration::from_millis(3));
            }
        });
        while !pauses.is_finished() {
            assert_eq!(raw.query("").replies(), "I, Z I");
        }
    });
}

#[test]
fn systemd_is_told_of_readiness_and_of_the_stop() {
    // A socket's path must be short.
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("notify");
    let socket = UnixDatagram::bind(&path).unwrap();
    let mut daemon = Daemon::with_command(|command| command.env("NOTIFY_SOCKET", &path));
    assert!(daemon.stop().success());
    for expected in ["READY=1\n", "STOPPING=1\n"] {
        let mut message = [0; 64];
        let length = socket.recv(&mut message).unwrap();
        assert_eq!(&message[..length], expected.as_bytes());
    }
}

#[tokio::test]
async fn metrics_count_rows_and_requests() {
    let mut daemon = Daemon::with_flags(&["--amps", "1", "--metrics", "127.0.0.1:0"]);
    let address = daemon.read_line().trim().replace("metrics on ", "");
    let get = |path: &str| {
        let (mut socket, mut response) = (TcpStream::connect(&address).unwrap(), String::new());
        write!(socket, "GET {path} HTTP/1.1\r\nHost: x\r\n\r\n").unwrap();
        socket.read_to_string(&mut response).unwrap();
        response
    };
    let (_silent, client) = (TcpStream::connect(&address).unwrap(), daemon.connect().await);
    for sql in [
        "CREATE TABLE t (id INTEGER)",
        "INSERT INTO t VALUES (1)",
        "INSERT INTO t VALUES (2)",
        "SELECT * FROM t",
    ] {
        run(&client, sql).await;
    }
    let metrics = get("/metrics");
    for line in [
        "ampdb_rows{node=\"amp-0\"} 2",
        "ampdb_request_seconds_count 4",
        "ampdb_commit_seconds_bucket{le=\"+Inf\"} 3",
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} is not in {metrics}");
    }
    assert!(get("/health").starts_with("HTTP/1.1 200 "));
    assert!(get("/").starts_with("HTTP/1.1 404 "));
}

/// What a daemon prints when it cannot start under a restriction, which is put on it between fork and exec.
fn complaint(restrict: fn() -> std::io::Result<()>) -> String {
    let (directory, mut command) = (scratch(), ampdb());
    command.args(["serve", "--listen", "127.0.0.1:0", "--data"]).arg(directory.path().join("data"));
    // SAFETY: the restrictions only make system calls.
    let output = unsafe { command.pre_exec(restrict) }.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn too_little_memlock_is_explained() {
    let low = || Ok(setrlimit(Resource::Memlock, Rlimit { current: Some(65_536), maximum: Some(65_536) })?);
    assert!(complaint(low).contains("ulimit -l"));
}

#[test]
fn blocked_io_uring_is_explained() {
    // A seccomp filter like a container's: io_uring_setup fails, and all else is allowed.
    let block = || {
        let step = |code: u32, k: u32, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
        let mut steps = [
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_io_uring_setup as u32, 1),
            step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
            step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        ];
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        rustix::thread::set_no_new_privs(true)?;
        // SAFETY: the program outlives the call, which copies it.
        match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        }
    };
    assert!(complaint(block).contains("seccomp profile"));
}
