//! One `ampdb serve` process.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

use super::{PASSWORD, ampdb, default_amps, scratch};

/// A daemon on a free loopback port. Dropping it kills the process and deletes its data.
pub struct Daemon {
    process: Child,
    address: SocketAddr,
    flags: Vec<String>,
    directory: TempDir,
}

impl Daemon {
    pub fn start() -> Daemon {
        Daemon::with_flags(&[])
    }

    pub fn with_amps(amps: usize) -> Daemon {
        Daemon::with_flags(&["--amps", &amps.to_string()])
    }

    /// Passes further flags to `ampdb serve`.
    pub fn with_flags(flags: &[&str]) -> Daemon {
        Daemon::new(flags, ampdb())
    }

    /// Changes the environment of the first start.
    pub fn with_command(change: impl FnOnce(&mut Command) -> &mut Command) -> Daemon {
        let mut command = ampdb();
        change(&mut command);
        Daemon::new(&[], command)
    }

    fn new(flags: &[&str], command: Command) -> Daemon {
        let mut flags: Vec<String> = flags.iter().map(|flag| flag.to_string()).collect();
        if !flags.iter().any(|flag| flag == "--amps") {
            flags.extend(["--amps".into(), default_amps().to_string()]);
        }
        let directory = scratch();
        let (process, address) = launch(command, directory.path().join("data"), &flags);
        Daemon { process, address, flags, directory }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("postgres://dbc:{PASSWORD}@{}/dbc", self.address)
    }

    /// The data directory.
    pub fn data(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    /// The next line that it prints.
    pub fn read_line(&mut self) -> String {
        read_line(&mut self.process)
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Logs in as `dbc`. Dropping the client closes the connection once it is idle.
    pub async fn connect(&self) -> Client {
        self.connect_as("dbc", PASSWORD).await.expect("a login as dbc")
    }

    pub async fn connect_as(&self, user: &str, password: &str) -> Result<Client, tokio_postgres::Error> {
        let (client, connection) = tokio_postgres::Config::new()
            .hostaddr(self.address.ip())
            .port(self.address.port())
            .user(user)
            .password(password)
            .dbname("dbc")
            .connect(NoTls)
            .await?;
        tokio::spawn(connection);
        Ok(client)
    }

    /// `kill -9`. Does nothing to a daemon that has already ended.
    pub fn kill(&mut self) {
        self.process.kill().expect("SIGKILL");
        self.process.wait().expect("the daemon's end");
    }

    /// Sends SIGTERM and waits for the daemon to end.
    pub fn stop(&mut self) -> ExitStatus {
        kill_process(Pid::from_child(&self.process), Signal::TERM).expect("SIGTERM");
        self.process.wait().expect("the daemon's end")
    }

    /// `kill -9` if it still runs, then a start on the same data and a new port.
    pub fn restart(&mut self) {
        self.kill();
        (self.process, self.address) = launch(ampdb(), self.data(), &self.flags);
    }

    /// Like `restart`, with these flags in place of all the earlier ones.
    pub fn restart_with_flags(&mut self, flags: &[&str]) {
        self.flags = flags.iter().map(|flag| flag.to_string()).collect();
        self.restart();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}

fn read_line(process: &mut Child) -> String {
    // One byte at a time, so that the next line stays in the pipe.
    let mut line = String::new();
    BufReader::with_capacity(1, process.stdout.as_mut().expect("a pipe"))
        .read_line(&mut line)
        .expect("a line");
    line
}

fn launch(mut command: Command, data: PathBuf, flags: &[String]) -> (Child, SocketAddr) {
    command.arg("serve");
    if !flags.iter().any(|flag| flag == "--listen") {
        command.args(["--listen", "127.0.0.1:0"]);
    }
    let mut process =
        command.arg("--data").arg(data).args(flags).stdout(Stdio::piped()).spawn().expect("the binary runs");
    let line = read_line(&mut process);
    match line.trim_end().strip_prefix("listening on ") {
        Some(address) => {
            let port = address.parse::<SocketAddr>().expect("a socket address").port();
            (process, (Ipv4Addr::LOCALHOST, port).into())
        }
        None => panic!("the daemon did not start: {line:?}, {:?}", process.wait()),
    }
}
