//! `ampdb load`, `export` and `sql`.

mod export;
mod forms;
mod load;
mod shell;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::{Daemon, ampdb, scratch};

/// A daemon, and a directory in which commands run against it.
struct Desk {
    daemon: Daemon,
    directory: TempDir,
}

#[derive(Debug)]
struct Done {
    status: i32,
    out: String,
    err: String,
}

impl Desk {
    fn new() -> Desk {
        Desk { daemon: Daemon::start(), directory: scratch() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = ampdb();
        command.current_dir(&self.directory).env("AMPDB_URL", self.daemon.url()).args(arguments);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn pipe(&self, arguments: &[&str], input: &[u8]) -> Done {
        let mut child = self.command(arguments).spawn().unwrap();
        // A command that fails may not read it all.
        let _ = child.stdin.take().unwrap().write_all(input);
        Done::of(child)
    }

    /// `line` is split at spaces.
    fn run(&self, line: &str) -> Done {
        self.pipe(&line.split_whitespace().collect::<Vec<_>>(), b"")
    }

    /// Runs statements, and returns their rows as CSV without the header.
    #[track_caller]
    fn sql(&self, sql: &str) -> String {
        let out = self.pipe(&["sql", "--format", "csv", "-c", sql], b"").succeeds("").out;
        out.split_once('\n').unwrap_or_default().1.trim_end().to_owned()
    }
}

impl Done {
    fn of(child: std::process::Child) -> Done {
        let output = child.wait_with_output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Done { status: output.status.code().unwrap_or(-1), out, err }
    }

    #[track_caller]
    fn ends(self, status: i32, text: &str) -> Done {
        assert!(
            self.status == status && (self.out.contains(text) || self.err.contains(text)),
            "{text}: {self:?}"
        );
        self
    }

    #[track_caller]
    fn succeeds(self, text: &str) -> Done {
        self.ends(0, text)
    }

    #[track_caller]
    fn fails(self, text: &str) -> Done {
        self.ends(1, text)
    }
}
