//! One file of a load: what kind it is, what its columns hold, and its rows as batches.

use std::io::Read;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ampdb_rows::DataType;
use anyhow::{Result, bail, ensure};
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::ProgressBar;

use super::columnar::{ARROW_MAGIC, Columnar, PARQUET_MAGIC, STREAM_MAGIC};
use super::convert::{self, Batch, Destination};
use super::delimited::Layout;
use super::input::{Input, Pass, Reader, peek};
use super::profile::{Profile, Shape};
use super::records::{self, CHUNK_BYTES, Chunk, Records, count_lines};
use super::{Reading, header, json};
use crate::formats::{Extension, Format};
use crate::parallel::in_order;

pub struct Source<'a> {
    pub name: String,
    pub input: Input,
    pub kind: Kind,
    pub columns: Vec<FileColumn>,
    /// What was worked out about the file, for the user to see.
    pub notes: Vec<String>,
    reading: &'a Reading,
    encoding: &'static Encoding,
}

pub enum Kind {
    Delimited(Layout),
    Json,
    Columnar(Columnar),
}

pub struct FileColumn {
    /// Empty if the header leaves it unnamed.
    pub name: String,
    pub profile: Profile,
}

impl<'a> Source<'a> {
    /// `table` is the table's columns, or `None` if it is to be created.
    pub fn open(
        path: &Path,
        reading: &'a Reading,
        table: Option<&[String]>,
        interrupted: &Arc<AtomicBool>,
    ) -> Result<Source<'a>> {
        let input = Input::open(path, interrupted)?;
        let hidden = ProgressBar::hidden();
        let start = peek(input.read(Pass::Early, &hidden)?, CHUNK_BYTES)?.0;
        ensure!(!start.is_empty(), "it is empty");
        ensure!(
            !start.starts_with(b"PK\x03\x04"),
            "it is a spreadsheet or a ZIP archive; save or unpack it as CSV"
        );
        let magics =
            [(PARQUET_MAGIC, Format::Parquet), (ARROW_MAGIC, Format::Arrow), (STREAM_MAGIC, Format::Arrows)];
        // Text can start with the same letters, but has no control character right after them.
        let is_binary =
            start.iter().take(12).any(|byte| *byte < 9 || (14..32).contains(byte) || *byte == 0xff);
        let by_magic =
            magics.iter().find(|(magic, _)| is_binary && start.starts_with(magic)).map(|found| found.1);
        let format = reading.format.or(by_magic).or(Extension::of(path).format);

        let (name, notes) = (name_of(path), Vec::new());
        let mut source =
            Source { name, input, kind: Kind::Json, columns: Vec::new(), notes, reading, encoding: UTF_8 };
        let columnar = match format {
            Some(Format::Parquet) => Columnar::Parquet(source.input.seekable(PARQUET_MAGIC)?),
            Some(Format::Arrow) => Columnar::ArrowFile(source.input.seekable(ARROW_MAGIC)?),
            Some(Format::Arrows) => Columnar::ArrowStream,
            Some(Format::Csv | Format::Jsonl) | None => return source.open_text(&start, format, table),
        };
        for field in columnar.open(&source.input, Pass::Early, &hidden)?.0.fields() {
            let shape = match DataType::from_arrow(field.data_type()) {
                _ if field.data_type().is_null() => Shape::Empty,
                Some(data_type) => Shape::Typed(data_type),
                None if table.is_some_and(|columns| header::position(columns, field.name()).is_none()) => {
                    Shape::Empty
                }
                None => bail!(
                    "column {} has the type {}, which ampdb cannot store",
                    field.name(),
                    field.data_type()
                ),
            };
            source.columns.push(FileColumn { name: field.name().clone(), profile: Profile::declared(shape) });
        }
        source.kind = Kind::Columnar(columnar);
        Ok(source)
    }

    fn open_text(
        mut self,
        start: &[u8],
        format: Option<Format>,
        table: Option<&[String]>,
    ) -> Result<Source<'a>> {
        self.encoding =
            Encoding::for_bom(start).map(|bom| bom.0).or(self.reading.encoding).unwrap_or_else(|| {
                let guessed = guess_encoding(start);
                let note = format!(
                    "it is not UTF-8, and is being read as {}; --encoding names another",
                    guessed.name()
                );
                self.notes.extend((guessed != UTF_8).then_some(note));
                guessed
            });
        let start = peek(self.text(Pass::Early, &ProgressBar::hidden())?, CHUNK_BYTES)?.0;
        let is_object = start.trim_ascii_start().starts_with(b"{");
        if format.map_or(!is_object, |format| format == Format::Csv) {
            let layout = header::find(&start, self.reading, table, &mut self.notes)?;
            let column = |name: &String| FileColumn { name: name.clone(), profile: Profile::default() };
            self.columns = layout.names.iter().map(column).collect();
            self.kind = Kind::Delimited(layout);
        }
        Ok(self)
    }

    pub fn can_be_read_again(&self) -> bool {
        let is_copied = matches!(self.kind, Kind::Columnar(Columnar::Parquet(_) | Columnar::ArrowFile(_)));
        is_copied || self.input.can_be_read_again()
    }

    /// The file as UTF-8, without a byte order mark.
    fn text(&self, pass: Pass, progress: &ProgressBar) -> Result<Reader<'_>> {
        let (start, mut reader) = peek(self.input.read(pass, progress)?, 3)?;
        if let Some((_, length)) = Encoding::for_bom(&start) {
            reader.read_exact(&mut vec![0; length])?;
        }
        if self.encoding != UTF_8 {
            reader = Box::new(DecodeReaderBytesBuilder::new().encoding(Some(self.encoding)).build(reader));
        }
        Ok(reader)
    }

    fn chunks(
        &self,
        pass: Pass,
        progress: &ProgressBar,
    ) -> Result<impl Iterator<Item = Result<Chunk>> + Send> {
        let dialect = if let Kind::Delimited(layout) = &self.kind { Some(layout.dialect) } else { None };
        let last_end =
            move |bytes: &[u8]| dialect.map_or_else(|| json::last_end(bytes), |it| it.last_end(bytes));
        Ok(records::chunks(self.text(pass, progress)?, last_end))
    }

    fn records(&self, chunk: Chunk) -> Result<Records> {
        // The decoder puts this character in the place of bytes that it cannot read.
        if self.encoding != UTF_8
            && let Some(at) = memchr::memmem::find(&chunk.bytes, "\u{fffd}".as_bytes())
        {
            let (line, encoding) = (chunk.first_line + count_lines(&chunk.bytes[..at]), self.encoding.name());
            bail!("line {line} is not valid {encoding}; name the file's encoding with --encoding");
        }
        match &self.kind {
            Kind::Delimited(layout) => layout.records(chunk, self.reading.keep_empty_rows),
            _ => json::records(
                chunk,
                &self.columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>(),
            ),
        }
    }

    fn null(&self) -> &[u8] {
        if let Kind::Json = self.kind { b"" } else { self.reading.null.as_bytes() }
    }

    /// Profiles the columns that `wanted` names, until `is_enough` or the end.
    pub fn survey(
        &mut self,
        typed: bool,
        wanted: impl Fn(&str) -> bool + Sync,
        is_enough: impl Fn(&[FileColumn]) -> bool,
        progress: &ProgressBar,
    ) -> Result<()> {
        if let Kind::Columnar(_) = self.kind {
            return Ok(());
        }
        let is_json = matches!(self.kind, Kind::Json);
        let look = |chunk| {
            let records = self.records(chunk)?;
            let column = |(index, name): (usize, &String)| {
                let cells = records.column(index, records.rows(), self.null()).flatten();
                let values = cells.map(|cell| (cell.text(&records.bytes), cell.quoting));
                FileColumn {
                    name: name.clone(),
                    profile: Profile::of(values.take(if wanted(name) { usize::MAX } else { 0 }), typed),
                }
            };
            let columns: Vec<_> = records.names.iter().enumerate().map(column).collect();
            Ok((columns, records.faults.into_iter().next()))
        };
        let (mut columns, mut first_fault) = (Vec::<FileColumn>::new(), None);
        in_order(self.chunks(Pass::Early, progress)?, look, |(seen, fault)| {
            first_fault = first_fault.take().or(fault);
            for (index, column) in seen.into_iter().enumerate() {
                let index = if is_json {
                    columns.iter().position(|known| known.name == column.name)
                } else {
                    Some(index)
                };
                match index.and_then(|index| columns.get_mut(index)) {
                    Some(known) => known.profile.merge(&column.profile),
                    None => columns.push(column),
                }
            }
            ensure!(
                columns.len() <= records::MAX_COLUMNS,
                "there are over {} different keys",
                records::MAX_COLUMNS
            );
            Ok(if is_enough(&columns) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        match first_fault {
            _ if !columns.is_empty() => self.columns = columns,
            Some(fault) => bail!("line {}: {}", fault.line, fault.reason),
            None => bail!("it is empty"),
        }
        Ok(())
    }

    pub fn batches(
        &self,
        destinations: &[Destination],
        progress: &ProgressBar,
        mut sink: impl FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let sink = |batch| sink(batch).map(ControlFlow::Continue);
        let Kind::Columnar(columnar) = &self.kind else {
            let convert = |chunk| {
                let records = self.records(chunk)?;
                if let Some(key) = records.names.get(destinations.len()) {
                    bail!("the table has no column {key}; --ignore-extra leaves it out");
                }
                convert::text_batch(records, destinations, self.null())
            };
            return in_order(self.chunks(Pass::Last, progress)?, convert, sink);
        };
        let mut next_row = 1;
        let numbered = columnar.open(&self.input, Pass::Last, progress)?.1.map(|batch| {
            let (batch, first_row) = (batch?, next_row);
            next_row += batch.num_rows() as u64;
            Ok((batch, first_row))
        });
        in_order(
            numbered,
            |(batch, first_row)| convert::columnar_batch(&batch, first_row, destinations),
            sink,
        )
    }
}

pub fn name_of(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

fn guess_encoding(start: &[u8]) -> &'static Encoding {
    // UTF-8 with a damaged byte here and there is still UTF-8, and the damaged rows are refused.
    let (valid, invalid) = start.utf8_chunks().fold((0, 0), |(valid, invalid), chunk| {
        (valid + chunk.valid().bytes().filter(|byte| *byte >= 0xc0).count(), invalid + chunk.invalid().len())
    });
    if invalid <= valid / 2 {
        return UTF_8;
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(start, start.len() < CHUNK_BYTES);
    detector.guess(None, Utf8Detection::Allow)
}
