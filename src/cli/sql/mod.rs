//! `ampdb sql`: the shell, and a runner of scripts.

mod editor;
mod print;
mod split;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use ampdb_client::{Connection, Error, Field, Message, frontend};
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;

use crate::connect::{Database, TableArg};
pub use print::visible;
use print::{Output, Printer};

const HELP: &str = "\
\\d              list the tables
\\d TABLE        show a table's definition
\\format NAME    print results as table, csv or json
\\timing         turn timing off or on
\\q              quit, as does Ctrl-D
Tab completes names, Ctrl-R searches the history, and Ctrl-C cancels a statement.";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: Database,
    /// Statements to run instead of starting the shell.
    #[arg(short, long, value_name = "SQL", conflicts_with = "file", allow_hyphen_values = true)]
    command: Option<String>,
    /// A script to run instead of starting the shell, or - for standard input.
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// How results are printed.
    #[arg(long, default_value = "table")]
    format: Output,
    /// Print each statement's time on standard error, as the shell does.
    #[arg(long)]
    timing: bool,
}

struct Shell<'a> {
    connection: &'a mut Connection,
    interrupted: Arc<AtomicBool>,
    output: Output,
    timing: bool,
    quit: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let piped = (!io::stdin().is_terminal()).then_some(Path::new("-"));
    let script = match (&args.command, args.file.as_deref().or(piped)) {
        (Some(sql), _) => Some((sql.clone(), String::new())),
        (None, Some(path)) if path == "-" => Some((read_script(io::stdin())?, String::new())),
        (None, Some(path)) => {
            let text = std::fs::File::open(path).and_then(read_script);
            Some((
                text.with_context(|| format!("cannot read {}", path.display()))?,
                format!("{}, ", path.display()),
            ))
        }
        (None, None) => None,
    };
    let interrupted = crate::interrupt::flag()?;
    args.database.with(|connection| {
        connection.cancel_on(Some(interrupted.clone()));
        let timing = args.timing || script.is_none();
        let mut shell = Shell { connection, interrupted, output: args.format, timing, quit: false };
        match &script {
            Some((text, place)) => shell.run_script(text, place),
            None => editor::run(&mut shell),
        }
    })
}

/// A byte order mark selects UTF-16 or is dropped.
fn read_script(source: impl io::Read) -> io::Result<String> {
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    io::read_to_string(decoder.utf8_passthru(true).strip_bom(true).build(source))
}

/// The one statement in `sql`, without its semicolon.
pub fn only_statement(sql: &str) -> Result<&str> {
    match &split::statements(sql)[..] {
        [statement] => Ok(statement.text),
        statements => bail!("expected a table or one query, and found {} statements", statements.len()),
    }
}

impl Shell<'_> {
    fn run_script(&mut self, script: &str, place: &str) -> Result<()> {
        for statement in split::statements(script) {
            self.execute(statement.text).map_err(|error| {
                let position = match error.downcast_ref() {
                    Some(Error::Server(notice)) => notice.position.unwrap_or(0),
                    _ => 0,
                };
                let further = statement.text.chars().take(position).filter(|letter| *letter == '\n').count();
                error.context(format!("{place}line {}", statement.line + further))
            })?;
        }
        ensure!(
            !self.connection.in_transaction(),
            "the script ended inside a transaction, which is rolled back"
        );
        Ok(())
    }

    fn execute(&mut self, text: &str) -> Result<()> {
        ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted");
        match text.strip_prefix('\\') {
            _ if self.quit => Ok(()),
            Some(command) => self.command(command.trim_end_matches(';')),
            None => self.statement(text),
        }
    }

    fn command(&mut self, command: &str) -> Result<()> {
        let (name, argument) = command.split_once(' ').unwrap_or((command, ""));
        match (name, argument.trim()) {
            ("q", "") => self.quit = true,
            ("?", "") => println!("{HELP}"),
            ("timing", "") => self.timing = !self.timing,
            ("format", name) => {
                self.output = Output::from_str(name, true)
                    .map_err(|_| anyhow!("the formats are table, csv and json"))?;
            }
            ("d", "") => {
                self.statement("SELECT DatabaseName, TableName, TableKind FROM DBC.TablesV ORDER BY 1, 2")?
            }
            ("d", table) => self.statement(&format!("SHOW TABLE {}", TableArg::parse(table)?.sql()))?,
            _ => bail!("there is no command \\{command}; \\? lists them"),
        }
        Ok(())
    }

    fn statement(&mut self, sql: &str) -> Result<()> {
        let started = Instant::now();
        frontend::query(sql, &mut self.connection.output).context("a statement cannot hold a NUL")?;
        let mut out = BufWriter::new(io::stdout().lock());
        let result = self.print_results(&mut out);
        let flushed = out.flush();
        for notice in self.connection.take_notices() {
            eprintln!("notice: {}", print::visible(notice.to_string().as_bytes()));
        }
        result.and(flushed.map_err(Into::into))?;
        if self.timing {
            eprintln!("{:.3} ms", started.elapsed().as_secs_f64() * 1000.0);
        }
        Ok(())
    }

    fn print_results(&mut self, out: &mut impl Write) -> Result<()> {
        let (mut printer, mut is_copy) = (None, false);
        loop {
            let message = self.connection.receive().map_err(|error| self.connection.recover(error))?;
            let printed = match message {
                Message::ReadyForQuery(_) => return Ok(()),
                Message::CopyInResponse(_) => {
                    self.connection.copy_fail()?;
                    bail!("the shell has no data to send to COPY; use `ampdb load`");
                }
                message => self.print(message, &mut printer, &mut is_copy, out),
            };
            if printed.is_err() {
                // The statement's own error would only say that it was cancelled.
                self.connection.cancel()?;
                let _ = self.connection.finish(drop);
                return printed;
            }
        }
    }

    fn print(
        &self,
        message: Message,
        printer: &mut Option<Printer>,
        is_copy: &mut bool,
        out: &mut impl Write,
    ) -> Result<()> {
        match (message, printer.as_mut()) {
            (Message::DataRow(_) | Message::CopyData(_), _) if self.interrupted.load(Ordering::Relaxed) => {
                bail!("interrupted");
            }
            (Message::RowDescription(body), _) => {
                *printer = Some(Printer::new(self.output, Field::list(&body)?)?)
            }
            (Message::DataRow(row), Some(printer)) => printer.row(&row, out)?,
            (Message::CopyOutResponse(_), _) => *is_copy = true,
            (Message::CopyData(data), _) => out.write_all(data.data())?,
            (Message::CommandComplete(done), _) => match printer.take() {
                Some(printer) => printer.finish(out)?,
                None if self.output == Output::Table && !*is_copy => writeln!(out, "{}", done.tag()?)?,
                None => {}
            },
            _ => {}
        }
        Ok(())
    }
}
