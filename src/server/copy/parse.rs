//! A chunk of whole rows to arrays. A few hundred rows at a time are split into fields, and then
//! parsed one column after another, so that each inner loop sees one type.

use std::ops::Range;

use ampdb_bynet::yield_if_needed;
use ampdb_rows::{Code, Column, ColumnBuilder, DataType, Error, Result, Rounding, Value, text};
use ampdb_sql::{CopyFormat, CopyOptions};
use arrow::array::ArrayRef;

use super::split::{self, Lines};
use super::tuples::{self, Tuples};
use crate::protocol::binary;

/// Fields split at a time. They and their bytes stay in the nearest caches.
const GROUP_FIELDS: usize = 4096;

/// Where a value lies in the chunk.
#[derive(Clone, Copy, PartialEq)]
pub struct Field {
    start: u32,
    end: u32,
}

impl Field {
    pub const NULL: Field = Field { start: u32::MAX, end: 0 };

    pub fn new(start: usize, end: usize) -> Field {
        Field { start: start as u32, end: end as u32 }
    }

    /// `None` for NULL.
    #[inline]
    fn range(self) -> Option<Range<usize>> {
        (self.start <= self.end).then_some(self.start as usize..self.end as usize)
    }
}

/// Finds the fields of a chunk's rows.
pub trait Splitter {
    /// Appends exactly `width` fields, or gives false at the chunk's end.
    fn next_row(&mut self, width: usize, fields: &mut Vec<Field>) -> Result<bool>;

    /// The lines that it has gone past.
    fn lines(&self) -> u64;

    fn bytes(&self) -> &[u8];
}

pub struct Parsed {
    /// The chunk's lines, or those before the row in error.
    pub lines: u64,
    pub arrays: Result<Vec<ArrayRef>>,
}

pub struct Parser {
    options: CopyOptions,
    columns: Vec<Column>,
}

impl Parser {
    pub fn new(options: &CopyOptions, columns: &[Column]) -> Parser {
        let mut columns = columns.to_vec();
        for column in &mut columns {
            // Padding is left to the load, which takes slices of a bounded size.
            if let DataType::Byte(length) = column.data_type {
                column.data_type = DataType::Varbyte(length);
            }
        }
        Parser { options: options.clone(), columns }
    }

    /// Where to cut bytes that start with a row, if they hold a whole one.
    pub fn last_row_end(&self, bytes: &[u8]) -> Option<usize> {
        match self.options.format {
            CopyFormat::Binary => tuples::last_row_end(bytes, self.columns.len()),
            _ => split::last_row_end(bytes, &self.options),
        }
    }

    /// Escapes are undone in place.
    pub async fn parse(&self, chunk: &mut [u8], first: bool, last: bool) -> Parsed {
        if self.options.format == CopyFormat::Binary {
            return self.parse_rows(Tuples::new(chunk, last)).await;
        }
        let mut lines = Lines::new(chunk, &self.options, last);
        if first
            && self.options.header
            && let Err(error) = lines.skip_row()
        {
            return Parsed { lines: 0, arrays: Err(error) };
        }
        self.parse_rows(lines).await
    }

    async fn parse_rows(&self, mut splitter: impl Splitter) -> Parsed {
        let width = self.columns.len();
        let mut builders = Vec::new();
        let (mut fields, mut first_lines, mut scratch) = (Vec::new(), Vec::new(), Vec::new());
        let mut more = true;
        while more {
            fields.clear();
            first_lines.clear();
            let (mut rows, mut fault) = (0, None);
            while more && fields.len() < GROUP_FIELDS {
                first_lines.push(splitter.lines());
                more = splitter.next_row(width, &mut fields).map_err(|error| fault = Some(error)) == Ok(true);
                rows += usize::from(more);
            }
            if builders.is_empty() {
                let used = fields.iter().map(|field| field.end as usize).max().unwrap_or(0) + fields.len();
                let capacity = if more { rows * splitter.bytes().len() / used * 5 / 4 } else { 0 } + rows;
                builders
                    .extend(self.columns.iter().map(|column| ColumnBuilder::new(column.data_type, capacity)));
            }
            for (index, (column, builder)) in self.columns.iter().zip(&mut builders).enumerate() {
                let fields = &fields[..rows * width];
                if let Err((row, error)) =
                    self.parse_column(fields, index, splitter.bytes(), builder, &mut scratch)
                {
                    // Later columns are still tried on the rows before it, to find the first error.
                    (rows, fault) = (row, Some(error.with_context(format_args!("column {}", column.name))));
                }
            }
            if let Some(error) = fault {
                return Parsed { lines: first_lines[rows], arrays: Err(error) };
            }
            yield_if_needed().await;
        }
        Parsed {
            lines: splitter.lines(),
            arrays: Ok(builders.iter_mut().map(ColumnBuilder::finish).collect()),
        }
    }

    /// An error comes with its row.
    fn parse_column(
        &self,
        rows: &[Field],
        index: usize,
        bytes: &[u8],
        builder: &mut ColumnBuilder,
        scratch: &mut Vec<u8>,
    ) -> Result<(), (usize, Error)> {
        let (column, width) = (&self.columns[index], self.columns.len());
        let in_binary = self.options.format == CopyFormat::Binary;
        let mut row = 0;
        loop {
            let fields =
                rows[row * width..].iter().skip(index).step_by(width).map_while(|field| field.range());
            row += match in_binary {
                true => binary::read_usual(bytes, fields, builder),
                false => text::parse_usual(bytes, fields, builder),
            };
            let Some(field) = rows.get(row * width + index) else { return Ok(()) };
            let value = match field.range().map(|field| &bytes[field]) {
                Some(bytes) if in_binary => binary::read(bytes, column.data_type, Rounding::Refuse, scratch),
                Some(bytes) => text::parse(bytes, column.data_type, Rounding::Refuse, scratch),
                None if column.nullable => Ok(Value::Null),
                None => Err(Error::new(Code::NotNull, "cannot place a NULL in a NOT NULL column")),
            };
            builder.push(value.map_err(|error| (row, error))?);
            row += 1;
        }
    }
}
