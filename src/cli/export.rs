//! `ampdb export`: a table or a query, fetched as Arrow and written as a file.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ampdb_client::Connection;
use ampdb_rows::{DataType, Slice, Value};
use anyhow::{Context, Result, ensure};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{FileWriter, StreamWriter};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::compute_leaves;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;
use rustix::fs::{Advice, fadvise};

use crate::connect::{Database, TableArg};
use crate::formats::{Compression, CsvStyle, Extension, Format, LineWriter, parse_delimiter};
use crate::parallel::in_order;

const ROW_GROUP_ROWS: usize = 128 * 1024;
const ROW_GROUP_BYTES: usize = 64 << 20;
const WRITE_BEHIND_BYTES: u64 = 16 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: Database,
    /// A table's name, or a query.
    #[arg(value_name = "TABLE_OR_QUERY")]
    source: String,
    /// The file to write, or - for standard output. CSV and JSON Lines may end in .gz or .zst.
    file: PathBuf,
    /// The kind of file [default: by its name; CSV for standard output].
    #[arg(long)]
    format: Option<Format>,
    /// CSV's delimiter [default: a comma, or a tab for .tsv].
    #[arg(long, value_name = "CHARACTER", value_parser = parse_delimiter)]
    delimiter: Option<u8>,
    /// What CSV has for NULL. The empty string is always "".
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    null: String,
    /// In CSV, put an apostrophe before text that a spreadsheet would run as a formula.
    #[arg(long)]
    for_spreadsheet: bool,
}

type Output = Box<dyn Write + Send>;

pub fn run(args: &Args) -> Result<()> {
    let (extension, path) = (Extension::of(&args.file), args.file.as_path());
    let to_stdout = path == "-";
    let format =
        args.format.or(extension.format).or(to_stdout.then_some(Format::Csv)).with_context(|| {
            format!("{} does not say what kind of file it is; give --format", path.display())
        })?;
    let is_text = matches!(format, Format::Csv | Format::Jsonl);
    ensure!(is_text || extension.compression.is_none(), "only CSV and JSON Lines can end in .gz or .zst");
    let delimiter = args.delimiter.unwrap_or(if extension.tabs { b'\t' } else { b',' });
    let plain = |byte: u8| byte != delimiter && !b"\"\r\n".contains(&byte);
    ensure!(args.null.bytes().all(plain), "--null cannot hold the delimiter, a quote or a line break");
    let style = CsvStyle { delimiter, null: args.null.clone(), for_spreadsheet: args.for_spreadsheet };
    args.database.expect_existing()?;

    let interrupted = crate::interrupt::flag()?;
    let write = |output: Output| {
        let job = Export { format, compression: extension.compression, style, interrupted };
        args.database.with(|connection| job.run(connection, &args.source, output))
    };
    let rows = if to_stdout { write(Box::new(io::stdout()))? } else { write_whole(path, write)? };
    if !to_stdout {
        let plural = if rows == 1 { "" } else { "s" };
        println!("{} row{plural} written to {}", HumanCount(rows), path.display());
    }
    Ok(())
}

/// The file appears under its name only when it is complete and on the disk.
fn write_whole(path: &Path, write: impl FnOnce(Output) -> Result<u64>) -> Result<u64> {
    let cannot = || format!("cannot write {}", path.display());
    let existing = path.metadata().ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return write(Box::new(File::create(path).with_context(cannot)?));
    }
    let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let directory = target.parent().with_context(cannot)?;
    let permissions = existing.map_or(Permissions::from_mode(0o666), |existing| existing.permissions());
    let mut builder = tempfile::Builder::new();
    let file = builder.prefix(".ampdb-export-").permissions(permissions).tempfile_in(directory);
    let file = file.with_context(cannot)?;
    let rows = write(Box::new(WriteBehind { file: file.as_file().try_clone()?, started: 0, written: 0 }))?;
    file.as_file().sync_all().with_context(cannot)?;
    file.persist(&target).with_context(cannot)?;
    Ok(rows)
}

/// Has the disk write while the export goes on, so that little is left for the final flush.
struct WriteBehind {
    file: File,
    started: u64,
    written: u64,
}

impl Write for WriteBehind {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.written += count as u64;
        if self.written - self.started >= WRITE_BEHIND_BYTES {
            // This starts the dirty pages on their way, and frees the earlier ones for reuse.
            fadvise(&self.file, 0, None, Advice::DontNeed)?;
            self.started = self.written;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Export {
    format: Format,
    compression: Option<Compression>,
    style: CsvStyle,
    interrupted: Arc<AtomicBool>,
}

impl Export {
    fn run(self, connection: &mut Connection, source: &str, output: Output) -> Result<u64> {
        let query = match TableArg::parse(source) {
            Ok(table) => format!("SELECT * FROM {}", table.sql()),
            Err(_) => crate::sql::only_statement(source)?.to_owned(),
        };
        connection.cancel_on(Some(self.interrupted.clone()));
        // The line break ends a comment at the end of the query.
        let mut data = connection.copy_out(&format!("COPY ({query}\n) TO STDOUT (FORMAT arrow)"))?;
        let reader = StreamReader::try_new(&mut data, None).map_err(read_error)?;
        let schema = reader.schema();
        let template = ProgressStyle::with_template("{spinner} {human_pos} rows, {per_sec:.0}, {elapsed}")?;
        let progress = ProgressBar::no_length().with_style(template);
        let batches = reader.map(|batch| {
            ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted");
            let batch = batch.map_err(read_error)?;
            progress.inc(batch.num_rows() as u64);
            Ok(batch)
        });
        let written = self.write(schema, batches, BufWriter::with_capacity(1 << 18, output));
        progress.finish_and_clear();
        written?;
        Ok(data.finish()?)
    }

    fn write(
        &self,
        schema: SchemaRef,
        mut batches: impl Iterator<Item = Result<RecordBatch>> + Send,
        mut output: BufWriter<Output>,
    ) -> Result<()> {
        let column = |field: &arrow::datatypes::FieldRef| {
            Ok((field.name().clone(), DataType::from_arrow(field.data_type()).context("an unknown type")?))
        };
        let columns = schema.fields().iter().map(column).collect::<Result<Vec<_>>>()?;
        match self.format {
            Format::Csv => {
                self.write_lines(LineWriter::csv(columns, self.style.clone()), batches, &mut output)?
            }
            Format::Jsonl => self.write_lines(LineWriter::json(columns)?, batches, &mut output)?,
            Format::Parquet => write_parquet(schema, batches, &mut output)?,
            Format::Arrow => {
                let mut writer = FileWriter::try_new(&mut output, &schema)?;
                batches.try_for_each(|batch| anyhow::Ok(writer.write(&batch?)?))?;
                writer.finish()?;
            }
            Format::Arrows => {
                let mut writer = StreamWriter::try_new(&mut output, &schema)?;
                batches.try_for_each(|batch| anyhow::Ok(writer.write(&batch?)?))?;
                writer.finish()?;
            }
        }
        Ok(output.flush()?)
    }

    fn write_lines(
        &self,
        writer: LineWriter,
        batches: impl Iterator<Item = Result<RecordBatch>> + Send,
        output: &mut impl Write,
    ) -> Result<()> {
        let mut header = Vec::new();
        writer.header(&mut header);
        output.write_all(&self.compress(header)?)?;
        let encode = |batch: RecordBatch| {
            let columns: Vec<_> =
                batch.columns().iter().map(|array| (Slice::of(array), array.nulls())).collect();
            let mut lines = Vec::with_capacity(batch.num_rows() * batch.num_columns() * 12);
            for row in 0..batch.num_rows() {
                let values = columns.iter().map(|(values, nulls)| match nulls {
                    Some(nulls) if nulls.is_null(row) => Value::Null,
                    _ => values.get(row),
                });
                writer.row(values, &mut lines);
            }
            self.compress(lines)
        };
        in_order(batches, encode, |lines| Ok(ControlFlow::Continue(output.write_all(&lines)?)))
    }

    /// Both formats allow pieces to be joined, so each piece is compressed on its own core.
    fn compress(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        Ok(match self.compression {
            None => bytes,
            Some(Compression::Zstd) => zstd::bulk::compress(&bytes, 0)?,
            Some(Compression::Gzip) => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(&bytes)?;
                encoder.finish()?
            }
        })
    }
}

/// The server's own error, from under the reader's wrapping.
fn read_error(error: ArrowError) -> anyhow::Error {
    match error {
        ArrowError::IoError(_, cause) => cause.into(),
        other => other.into(),
    }
}

/// Encodes each row group on a core of its own.
fn write_parquet(
    schema: SchemaRef,
    mut batches: impl Iterator<Item = Result<RecordBatch>> + Send,
    output: impl Write + Send,
) -> Result<()> {
    let mut properties = WriterProperties::builder()
        .set_compression(parquet::basic::Compression::SNAPPY)
        // A column with many distinct values then gives up on its dictionary early.
        .set_dictionary_page_size_limit(64 << 10)
        .set_data_page_row_count_limit(ROW_GROUP_ROWS)
        .set_write_batch_size(8192);
    // Comparing every text costs a tenth of the time, and its bounds seldom let a reader skip anything.
    for field in schema.fields().iter().filter(|field| !field.data_type().is_primitive()) {
        let column = ColumnPath::new(vec![field.name().clone()]);
        properties = properties.set_column_statistics_enabled(column, EnabledStatistics::None);
    }
    let writer = ArrowWriter::try_new(output, schema.clone(), Some(properties.build()))?;
    let (mut file, factory) = writer.into_serialized_writer()?;
    let groups = std::iter::from_fn(|| {
        let (mut group, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while rows < ROW_GROUP_ROWS && bytes < ROW_GROUP_BYTES {
            match batches.next() {
                Some(Ok(batch)) => {
                    rows += batch.num_rows();
                    let size = |array: &arrow::array::ArrayRef| array.to_data().get_slice_memory_size().ok();
                    bytes += batch.columns().iter().filter_map(size).sum::<usize>();
                    group.push(batch);
                }
                Some(Err(error)) => return Some(Err(error)),
                None => break,
            }
        }
        (rows > 0).then_some(Ok(group))
    });
    let encode = |group: Vec<RecordBatch>| {
        let mut chunks = Vec::new();
        // The index matters only to encryption.
        for (column, mut writer) in factory.create_column_writers(0)?.into_iter().enumerate() {
            for batch in &group {
                let leaves = compute_leaves(schema.field(column), batch.column(column))?;
                leaves.iter().try_for_each(|leaf| writer.write(leaf))?;
            }
            chunks.push(writer.close()?);
        }
        Ok(chunks)
    };
    in_order(groups.fuse(), encode, |chunks| {
        let mut group = file.next_row_group()?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
        group.close()?;
        Ok(ControlFlow::Continue(()))
    })?;
    file.close()?;
    Ok(())
}
