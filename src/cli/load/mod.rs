//! `ampdb load`: files into a table, all or nothing.
//!
//! Files are parsed here, on every core, and go to the server as Arrow.

mod columnar;
mod convert;
mod copy;
mod delimited;
mod duplicates;
mod header;
mod input;
mod json;
mod plan;
mod profile;
mod records;
mod send;
mod source;
mod spelling;
mod summary;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use ampdb_client::{Connection, Error};
use ampdb_rows::postgres;
use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs::Encoding;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::connect::{Database, TableArg};
use crate::formats::{Format, parse_delimiter};
use convert::Destination;
use duplicates::Duplicates;
use plan::Columns;
use send::{BadRow, Counts, Sender};
use source::Source;
use spelling::{DateOrder, Mark};

/// The exit status of a load that committed without some of its rows.
const SOME_REJECTED: i32 = 3;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: Database,
    #[arg(value_parser = TableArg::parse)]
    table: TableArg,
    /// CSV or other delimited text, JSON Lines, Parquet or Arrow, plain or in gzip or zstd. - is standard input.
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Make the table, with types that hold every value in the files.
    #[arg(long, help_heading = "A new table")]
    create: bool,
    /// The columns that place rows on AMPs [default: none; rows are dealt out evenly].
    #[arg(
        long,
        value_name = "COLUMNS",
        value_delimiter = ',',
        requires = "create",
        help_heading = "A new table"
    )]
    primary_index: Vec<String>,
    /// Make the primary index unique.
    #[arg(long, requires = "primary_index", help_heading = "A new table")]
    unique: bool,
    /// A column's type, in place of the guess, such as zip=TEXT. May be repeated.
    #[arg(long = "type", value_name = "COLUMN=TYPE", value_parser = parse_type, requires = "create")]
    #[arg(help_heading = "A new table")]
    types: Vec<(String, String)>,
    /// Put up to this many bad rows and duplicate keys in the error table, and load the rest.
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Bad rows")]
    max_errors: u64,
    /// The error table, which is made if it is missing [default: TABLE_errors].
    #[arg(long, value_name = "TABLE", value_parser = TableArg::parse, help_heading = "Bad rows")]
    error_table: Option<TableArg>,
    /// What to do with a row whose key is already there.
    #[arg(long, value_name = "ACTION", default_value = "error", help_heading = "Bad rows")]
    on_conflict: OnConflict,
    #[command(flatten, next_help_heading = "Reading the files")]
    reading: Reading,
}

#[derive(clap::Args)]
struct Reading {
    /// The kind of file [default: by its contents and name].
    #[arg(long)]
    format: Option<Format>,
    /// Such as windows-1252 or shift_jis [default: UTF-8, what a byte order mark says, or else detected].
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
    /// One character, or `tab` [default: whichever of , ; tab and | fits].
    #[arg(long, value_name = "CHARACTER", value_parser = parse_delimiter)]
    delimiter: Option<u8>,
    /// There is no header: the fields are the table's columns, in order.
    #[arg(long)]
    no_header: bool,
    /// The number of lines above the header [default: found].
    #[arg(long, value_name = "LINES")]
    skip: Option<u64>,
    /// Unquoted text that means NULL, as an empty field does, such as NA.
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    null: String,
    /// How to read 03/04/2024 [default: as the column's other values show].
    #[arg(long, value_name = "ORDER")]
    dates: Option<DateOrder>,
    /// How to read 1,234 [default: as the file's other numbers show].
    #[arg(long, value_name = "MARK")]
    decimal: Option<Mark>,
    /// Leave out columns that the table does not have.
    #[arg(long)]
    ignore_extra: bool,
    /// Load a row of empty fields as NULLs, instead of leaving it out.
    #[arg(long)]
    keep_empty_rows: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum OnConflict {
    /// It is a bad row.
    Error,
    /// Keep the stored row.
    Skip,
    /// Keep the new row.
    Replace,
}

fn parse_type(text: &str) -> Result<(String, String)> {
    let (column, data_type) = text.rsplit_once('=').context("write it as COLUMN=TYPE")?;
    Ok((column.trim().to_owned(), data_type.to_owned()))
}

fn parse_encoding(name: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(name.as_bytes()).context("there is no such encoding")
}

impl Args {
    fn error_table(&self) -> TableArg {
        let beside = || TableArg { table: format!("{}_errors", self.table.table), ..self.table.clone() };
        self.error_table.clone().unwrap_or_else(beside)
    }
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(
        args.files.iter().filter(|path| *path == "-").count() <= 1,
        "standard input can be read only once"
    );
    // Any number of files may be open at once.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let (started, interrupted) = (Instant::now(), crate::interrupt::flag()?);
    let rejected = args.database.with(|connection| {
        connection.cancel_on(Some(interrupted.clone()));
        let mut load = Load { args, connection, interrupted: &interrupted };
        let (counts, created) = load.stage().map_err(|error| {
            let cause =
                if interrupted.load(Ordering::Relaxed) { "interrupted".into() } else { format!("{error:#}") };
            anyhow!("{}\nNothing was loaded.", crate::sql::visible(cause.as_bytes()))
        })?;
        // From here Ctrl-C changes nothing, so that the outcome is always known.
        connection.cancel_on(None);
        connection.query("COMMIT").map_err(|error| {
            // A session that is ended from outside hears of it even if its commit went through.
            if matches!(error, Error::Lost(_)) || error.sqlstate() == Some("57P01") {
                anyhow!("{error} during the commit, so either every row was loaded or none was")
            } else {
                anyhow!("{error}\nNothing was loaded.")
            }
        })?;
        let time = started.elapsed();
        // The rows are in, so nothing that fails now may make the load look as if it had.
        if let Some(statement) = created {
            let _ = writeln!(std::io::stderr(), "{};", crate::sql::visible(statement.as_bytes()));
        }
        let rows_per_amp = summary::rows_per_amp(connection, &args.table).unwrap_or_default();
        let _ = summary::print(args, &counts, time, &rows_per_amp);
        Ok(counts.rejected)
    })?;
    if rejected > 0 {
        std::process::exit(SOME_REJECTED);
    }
    Ok(())
}

struct Load<'a> {
    args: &'a Args,
    connection: &'a mut Connection,
    interrupted: &'a Arc<AtomicBool>,
}

impl<'a> Load<'a> {
    /// Does all but commit. Returns the CREATE TABLE too, if there was one.
    fn stage(&mut self) -> Result<(Counts, Option<String>)> {
        let Args { reading, table, create, .. } = self.args;
        let existing = match (self.describe(), create) {
            (Ok(_), true) => bail!("table {table} exists; leave out --create to add to it"),
            (Ok(columns), false) => Some(columns),
            (Err(error), _) if error.downcast_ref().and_then(Error::sqlstate) != Some("42P01") => {
                return Err(error);
            }
            (Err(_), false) => bail!("there is no table {table}; --create makes it from the file"),
            (Err(_), true) => None,
        };
        let mut sources = self.survey(existing.as_ref())?;
        let created = create.then(|| plan::create_statement(&mut sources, self.args)).transpose()?;
        self.begin(&created)?;
        let columns = existing.map_or_else(|| self.describe(), Ok)?;
        let mut files = Vec::new();
        for mut source in sources {
            let destinations =
                plan::destinations(&columns, &mut source, reading).context(source.name.clone())?;
            for note in &source.notes {
                eprintln!("{}: {}", source.name, crate::sql::visible(note.as_bytes()));
            }
            files.push((source, destinations));
        }
        let counts = self.send_all(&files, &created)?;
        // Ctrl-C also ends the program that feeds a pipe, which then looks like a whole file.
        ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted");
        Ok((counts, created))
    }

    /// The server does not know which line a row came from, so slower passes find the rows that it refuses.
    fn send_all(&mut self, files: &[(Source, Vec<Destination>)], created: &Option<String>) -> Result<Counts> {
        let error = match self.send(files, Some(Duplicates::default())) {
            Err(error) if files.iter().all(|(source, _)| source.can_be_read_again()) => error,
            result => return result,
        };
        let Some(refusal) = send::refusal(&error) else { return Err(error) };
        if let (Some(mut duplicates), OnConflict::Error) =
            (Duplicates::of(refusal, files), self.args.on_conflict)
        {
            self.begin(created)?;
            duplicates.find(
                self.connection,
                self.args,
                files,
                &progress_bar("finding duplicates", size(files))?,
            )?;
            match self.send(files, Some(duplicates)) {
                Err(error) if send::refusal(&error).is_some() => {}
                result => return result,
            }
        }
        self.begin(created)?;
        self.send(files, None)
    }

    /// Starts the transaction, or starts it again.
    fn begin(&mut self, create: &Option<String>) -> Result<()> {
        (self.connection.in_transaction().then_some("ROLLBACK").into_iter())
            .chain(["BEGIN"])
            .chain(create.as_deref())
            .try_for_each(|sql| Ok(self.connection.query(sql).map(drop)?))
    }

    fn describe(&mut self) -> Result<Columns> {
        let fields = self.connection.describe(&format!("SELECT * FROM {}", self.args.table.sql()))?;
        let data_type = |field: &ampdb_client::Field| {
            postgres::data_type(field.oid, field.modifier)
                .with_context(|| format!("column {} has an unknown type", field.name))
        };
        let types = fields.iter().map(data_type).collect::<Result<_>>()?;
        // Its fourth column is Nullable, and its last is set for an identity column, which fills a NULL in.
        let help = self.connection.query(&format!("HELP TABLE {}", self.args.table.sql()))?;
        let required = help.iter().map(|row| row[3].as_deref() == Some("N") && row.last() == Some(&None));
        let names = fields.into_iter().map(|field| field.name).collect();
        Ok(Columns { names, types, required: required.collect() })
    }

    fn survey(&self, table: Option<&Columns>) -> Result<Vec<Source<'a>>> {
        let reading = &self.args.reading;
        let survey = |path| {
            let mut source =
                Source::open(path, reading, table.map(|table| &table.names[..]), self.interrupted)?;
            source.input.keeps_all = self.args.max_errors > 0;
            let progress = progress_bar("looking", source.input.size())?;
            match table {
                Some(table) => plan::survey_for(table, &mut source, reading, &progress)?,
                None => source.survey(false, |_| true, |_| false, &progress)?,
            }
            anyhow::Ok(source)
        };
        self.args.files.iter().map(|path| survey(path).with_context(|| source::name_of(path))).collect()
    }

    /// Streams the files if their `duplicates` are known, and otherwise sifts them.
    fn send(
        &mut self,
        files: &[(Source, Vec<Destination>)],
        mut duplicates: Option<Duplicates>,
    ) -> Result<Counts> {
        let progress = progress_bar("loading", size(files))?;
        let (connection, args, interrupted) = (&mut *self.connection, self.args, &**self.interrupted);
        let mut sender =
            Sender { connection, args, progress: &progress, interrupted, counts: Counts::default() };
        for (source, destinations) in files {
            let sent = match &mut duplicates {
                Some(duplicates) => sender.stream(source, destinations, duplicates),
                None => sender.sift(source, destinations),
            };
            sent.map_err(
                |error| if error.is::<BadRow>() { error } else { error.context(source.name.clone()) },
            )?;
        }
        Ok(sender.counts)
    }
}

fn size(files: &[(Source, Vec<Destination>)]) -> Option<u64> {
    files.iter().map(|(source, _)| source.input.size()).sum()
}

/// It draws only on a terminal, and is cleared when dropped.
fn progress_bar(stage: &'static str, bytes: Option<u64>) -> Result<ProgressBar> {
    let (bar, template) = match bytes {
        Some(bytes) => (
            ProgressBar::new(bytes),
            "{prefix} {wide_bar} {percent}%  {decimal_bytes_per_sec}  {eta} left  {msg}",
        ),
        None => (ProgressBar::no_length(), "{prefix} {decimal_bytes}  {decimal_bytes_per_sec}  {msg}"),
    };
    Ok(bar
        .with_style(ProgressStyle::with_template(template)?)
        .with_prefix(stage)
        .with_finish(ProgressFinish::AndClear))
}
