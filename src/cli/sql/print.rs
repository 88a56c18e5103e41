//! Prints one result as its rows arrive.

use std::io::{self, Write};

use ampdb_client::{DataRowBody, Field, fields};
use ampdb_rows::{DataType, Value, postgres};
use anyhow::Result;
use unicode_width::UnicodeWidthStr;

use crate::formats::{CsvStyle, LineWriter};

/// A table's widths come from this many rows. After them it is printed as it comes, and columns only grow.
const MEASURED_ROWS: usize = 1000;
/// A long text wraps in the terminal, and the rule above it need not.
const WIDEST_RULE: usize = 80;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Output {
    /// Aligned columns.
    Table,
    Csv,
    /// One object a line.
    Json,
}

pub enum Printer {
    Table(Table),
    Lines { writer: LineWriter, buffer: Vec<u8> },
}

impl Printer {
    pub fn new(output: Output, fields: Vec<Field>) -> Result<Printer> {
        let column = |field: Field| {
            let data_type = postgres::Type::with_oid(field.oid).map(|found| found.data_type);
            // Byte strings arrive already written as hex.
            (field.name, data_type.filter(|data_type| !data_type.is_binary()).unwrap_or(DataType::Text))
        };
        let columns = fields.into_iter().map(column).collect();
        let style = CsvStyle { delimiter: b',', null: String::new(), for_spreadsheet: false };
        let writer = match output {
            Output::Table => return Ok(Printer::Table(Table::new(columns))),
            Output::Csv => LineWriter::csv(columns, style),
            Output::Json => LineWriter::json(columns)?,
        };
        let mut buffer = Vec::new();
        writer.header(&mut buffer);
        Ok(Printer::Lines { writer, buffer })
    }

    pub fn row(&mut self, row: &DataRowBody, out: &mut impl Write) -> io::Result<()> {
        match self {
            Printer::Table(table) => {
                table.row(fields(row).map(|field| field.map_or("NULL".into(), visible)), out)
            }
            Printer::Lines { writer, buffer } => {
                writer.row(fields(row).map(|field| field.map_or(Value::Null, Value::Bytes)), buffer);
                out.write_all(buffer).map(|()| buffer.clear())
            }
        }
    }

    pub fn finish(self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Printer::Table(mut table) => {
                table.flush(out)?;
                writeln!(out, "({} row{})", table.count, if table.count == 1 { "" } else { "s" })
            }
            Printer::Lines { buffer, .. } => out.write_all(&buffer),
        }
    }
}

/// Control characters are spelt out, so that stored text cannot drive the terminal.
pub fn visible(text: &[u8]) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in String::from_utf8_lossy(text).chars() {
        if letter.is_control() && letter != '\n' {
            shown.extend(letter.escape_default())
        } else {
            shown.push(letter)
        }
    }
    shown
}

pub struct Table {
    /// The heading, until it has been printed.
    names: Option<Vec<String>>,
    right_aligned: Vec<bool>,
    widths: Vec<usize>,
    waiting: Vec<Vec<String>>,
    count: u64,
}

impl Table {
    fn new(columns: Vec<(String, DataType)>) -> Table {
        let names: Vec<String> = columns.iter().map(|(name, _)| visible(name.as_bytes())).collect();
        Table {
            right_aligned: columns.iter().map(|(_, kind)| kind.is_number()).collect(),
            widths: names.iter().map(|name| width(name)).collect(),
            names: Some(names),
            waiting: Vec::new(),
            count: 0,
        }
    }

    fn row(&mut self, cells: impl Iterator<Item = String>, out: &mut impl Write) -> io::Result<()> {
        let cells: Vec<String> = cells.collect();
        self.widths.iter_mut().zip(&cells).for_each(|(most, cell)| *most = width(cell).max(*most));
        self.waiting.push(cells);
        self.count += 1;
        if self.waiting.len() == MEASURED_ROWS { self.flush(out) } else { Ok(()) }
    }

    fn flush(&mut self, out: &mut impl Write) -> io::Result<()> {
        if let Some(names) = self.names.take() {
            self.print(&names, out)?;
            writeln!(
                out,
                "{}",
                self.widths
                    .iter()
                    .map(|width| "-".repeat(WIDEST_RULE.min(*width)))
                    .collect::<Vec<_>>()
                    .join("  ")
            )?;
        }
        std::mem::take(&mut self.waiting).iter().try_for_each(|cells| self.print(cells, out))
    }

    /// A value with line breaks takes several lines.
    fn print(&self, cells: &[String], out: &mut impl Write) -> io::Result<()> {
        let mut cells: Vec<_> = cells.iter().map(|cell| cell.split('\n').peekable()).collect();
        while cells.iter_mut().any(|lines| lines.peek().is_some()) {
            let mut line = String::new();
            for ((lines, width), right) in cells.iter_mut().zip(&self.widths).zip(&self.right_aligned) {
                let text = lines.next().unwrap_or("");
                let padding = " ".repeat(width - text.width());
                line.extend(if *right { [&padding, text, "  "] } else { [text, &padding, "  "] });
            }
            writeln!(out, "{}", line.trim_end_matches(' '))?;
        }
        Ok(())
    }
}

fn width(cell: &str) -> usize {
    cell.split('\n').map(UnicodeWidthStr::width).max().unwrap_or(0)
}
