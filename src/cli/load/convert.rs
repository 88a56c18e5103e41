//! Turns cells, or a columnar file's arrays, into arrays of the table's types.

use std::collections::BTreeMap;
use std::ops::Range;

use ampdb_rows::{Code, ColumnBuilder, DataType, Error, Rounding, Value, convert, text};
use anyhow::Result;
use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::util::display::array_value_to_string;

use super::records::{Cell, Fault, Origin, Quoting, Records};
use super::spelling::{self, DATE_ORDERS, DateOrder, MARKS, Mark};

/// Cells converted at a time, one column after another. They and their bytes stay in the nearest caches.
const GROUP_CELLS: usize = 4096;

/// What becomes of one of a file's columns.
pub enum Destination {
    Column(Conversion),
    Ignored,
    /// It has no name, so there is no place for a value in it.
    Empty,
}

impl Destination {
    pub fn column(&self) -> Option<&Conversion> {
        if let Destination::Column(conversion) = self { Some(conversion) } else { None }
    }
}

pub struct Conversion {
    pub name: String,
    pub data_type: DataType,
    pub required: bool,
    /// `None` when the file has not shown which it uses.
    pub mark: Option<Mark>,
    pub order: Option<DateOrder>,
    /// 1.234 is a fraction, with no need to ask.
    pub trusts_point: bool,
}

/// The rows of one chunk that are fit to send, and those that are not.
pub struct Batch {
    pub rows: RecordBatch,
    pub origins: Vec<Origin>,
    /// What the origins point into. It is empty for a columnar file.
    pub text: Vec<u8>,
    /// In order of line.
    pub faults: Vec<Fault>,
    pub empty_rows: u64,
}

/// The first fault in each bad row: its column and reason.
type BadRows<'a> = BTreeMap<usize, (Option<&'a str>, String)>;

/// One column's array in the making.
struct Filling<'a> {
    conversion: &'a Conversion,
    /// Which of the file's columns it is.
    index: usize,
    builder: ColumnBuilder,
    scratch: Vec<u8>,
    respelt: [Vec<u8>; 2],
}

impl<'a> Filling<'a> {
    fn new(conversion: &'a Conversion, index: usize, rows: usize) -> Filling<'a> {
        let builder = ColumnBuilder::new(conversion.data_type, rows);
        Filling { conversion, index, builder, scratch: Vec::new(), respelt: Default::default() }
    }

    fn extend(&mut self, records: &Records, mut rows: Range<usize>, null: &[u8], bad: &mut BadRows<'a>) {
        let Filling { conversion: to, index, builder, scratch, respelt } = self;
        let (bytes, check_points) = (&records.bytes[..], to.data_type.is_number() && !to.trusts_point);
        let is_plain = |cell: &Cell| !(check_points && cell.text(bytes).contains(&b'.'));
        loop {
            let plain = records.column(*index, rows.clone(), null).map_while(|cell| cell.filter(is_plain));
            rows.start += text::parse_usual(bytes, plain.map(Cell::range), builder);
            let (Some(cell), Some(row)) = (records.column(*index, rows.clone(), null).next(), rows.next())
            else {
                return;
            };
            let Some(cell) = cell else {
                builder.push(Value::Null);
                continue;
            };
            if is_plain(&cell)
                && let Ok(value) = text::parse(cell.text(bytes), to.data_type, Rounding::Refuse, scratch)
            {
                builder.push(value);
                continue;
            }
            builder.push(to.unusual(cell.text(bytes), respelt, scratch).unwrap_or_else(|reason| {
                bad.entry(row).or_insert((Some(&to.name), reason));
                Value::Null
            }));
        }
    }
}

impl Conversion {
    /// Reads a value that is not in plain form, or says what is wrong with it.
    fn unusual<'a>(
        &self,
        bytes: &'a [u8],
        respelt: &'a mut [Vec<u8>; 2],
        scratch: &'a mut Vec<u8>,
    ) -> Result<Value<'a>, String> {
        let data_type = self.data_type;
        let shown = || text::show(Value::Bytes(bytes), DataType::Text);
        let Ok(text) = str::from_utf8(bytes) else {
            return Err(format!(
                "'{}' is not valid UTF-8; name the file's encoding with --encoding",
                shown()
            ));
        };
        let (valid, chosen, options) = match data_type {
            _ if data_type.is_text() || data_type.is_binary() => ([false; 2], None, ["", ""]),
            _ if text.trim().is_empty() => return Ok(Value::Null),
            _ if data_type.is_number() => (
                [0, 1].map(|way| spelling::number(text, MARKS[way], &mut respelt[way]).is_some()),
                self.mark.map(|mark| mark as usize),
                ["--decimal point", "--decimal comma"],
            ),
            DataType::Time(_) => {
                respelt[0].clear();
                ([spelling::time(text, &mut respelt[0]).is_some(), false], None, ["", ""])
            }
            _ => (
                [0, 1].map(|way| spelling::date(text, DATE_ORDERS[way], &mut respelt[way]).is_some()),
                self.order.map(|order| order as usize),
                ["--dates day-first", "--dates month-first"],
            ),
        };
        // Where plain numbers have been taken to have points, a decimal comma means that they may not have.
        let chosen =
            chosen.or((self.trusts_point && data_type.is_number() && valid == [false, true]).then_some(0));
        let plain = match (chosen, valid) {
            (_, [false, false]) => bytes,
            (Some(way), _) if valid[way] => &respelt[way],
            (Some(way), _) => {
                let (this, other) = (options[way], options[1 - way]);
                return Err(format!("'{}' needs {other}, but the column is being read with {this}", shown()));
            }
            (None, [true, true]) if respelt[0] != respelt[1] => {
                return Err(format!(
                    "'{}' can be read in two ways; give {} or {}",
                    shown(),
                    options[0],
                    options[1]
                ));
            }
            (None, _) => &respelt[usize::from(!valid[0])],
        };
        text::parse(plain, data_type, Rounding::Refuse, scratch).map_err(|error| error.to_string())
    }
}

pub fn text_batch(records: Records, destinations: &[Destination], null: &[u8]) -> Result<Batch> {
    let (mut bad, mut columns) = (BadRows::new(), Vec::new());
    for (index, destination) in destinations.iter().enumerate() {
        match destination {
            Destination::Column(to) => columns.push(Filling::new(to, index, records.origins.len())),
            Destination::Ignored => {}
            Destination::Empty => {
                for (row, cell) in records.column(index, records.rows(), null).enumerate() {
                    if cell.is_some_and(|cell| !cell.text(&records.bytes).trim_ascii().is_empty()) {
                        let reason = format!("field {} has a value, but no name in the header", index + 1);
                        bad.entry(row).or_insert((None, reason + "; --ignore-extra leaves it out"));
                    }
                }
            }
        }
    }
    let group = (GROUP_CELLS / destinations.len()).max(64);
    for start in records.rows().step_by(group) {
        let rows = start..records.origins.len().min(start + group);
        columns.iter_mut().for_each(|column| column.extend(&records, rows.clone(), null, &mut bad));
    }
    let Records { bytes, origins, mut faults, empty_rows, .. } = records;
    let columns = columns.iter_mut().map(|column| (&column.conversion.name, column.builder.finish(), true));
    let rows = RecordBatch::try_from_iter_with_nullable(columns)?;
    find_nulls(&rows, destinations, &mut bad);
    let fault = |(row, (column, reason)): (&usize, &(Option<&str>, String))| {
        origins[*row].fault(&bytes, *column, reason.clone())
    };
    faults.extend(bad.iter().map(fault));
    faults.sort_by_key(|fault| fault.line);
    Batch { rows, origins, text: bytes, faults, empty_rows }.without(&bad)
}

/// `first_row` counts from 1.
pub fn columnar_batch(given: &RecordBatch, first_row: u64, destinations: &[Destination]) -> Result<Batch> {
    let (mut bad, mut columns) = (BadRows::new(), Vec::new());
    for (array, destination) in given.columns().iter().zip(destinations) {
        let Destination::Column(Conversion { name, data_type, .. }) = destination else { continue };
        let converted = convert::array(array, *data_type, Rounding::Refuse).unwrap_or_else(|_| {
            let mut builder = ColumnBuilder::new(*data_type, array.len());
            for row in 0..array.len() {
                let one = convert::array(&array.slice(row, 1), *data_type, Rounding::Refuse);
                builder.push(one.as_ref().map_or(Value::Null, |one| Value::at(one, 0)));
                if let Err(error) = one {
                    bad.entry(row).or_insert((Some(name), error.to_string()));
                }
            }
            builder.finish()
        });
        columns.push((name, converted, true));
    }
    let rows = RecordBatch::try_from_iter_with_nullable(columns)?;
    find_nulls(&rows, destinations, &mut bad);
    let origin = |row: usize| Origin { line: first_row + row as u64, record: Cell::new(0, 0, Quoting::None) };
    let fault = |(row, (column, reason)): (&usize, &(Option<&str>, String))| Fault {
        record: show_row(given, *row),
        ..origin(*row).fault(&[], *column, reason.clone())
    };
    let (origins, faults) = ((0..given.num_rows()).map(origin).collect(), bad.iter().map(fault).collect());
    Batch { rows, origins, text: Vec::new(), faults, empty_rows: 0 }.without(&bad)
}

/// The server would refuse them too, but without saying which rows they are.
fn find_nulls<'a>(rows: &RecordBatch, destinations: &'a [Destination], bad: &mut BadRows<'a>) {
    for (array, to) in rows.columns().iter().zip(destinations.iter().filter_map(Destination::column)) {
        let Some(nulls) = array.nulls().filter(|_| to.required) else { continue };
        let reason = Error::new(Code::NotNull, "cannot place a NULL in a NOT NULL column").to_string();
        for row in (!nulls.inner()).set_indices() {
            bad.entry(row).or_insert_with(|| (Some(&to.name), reason.clone()));
        }
    }
}

fn show_row(batch: &RecordBatch, row: usize) -> String {
    let show = |array: &ArrayRef| array_value_to_string(array, row).unwrap_or_else(|error| error.to_string());
    batch.columns().iter().map(show).collect::<Vec<_>>().join(",")
}

impl Batch {
    fn without(mut self, bad: &BadRows) -> Result<Batch> {
        if !bad.is_empty() {
            let good: BooleanArray =
                (0..self.origins.len()).map(|row| Some(!bad.contains_key(&row))).collect();
            self.rows = arrow::compute::filter_record_batch(&self.rows, &good)?;
            self.origins = good.values().set_indices().map(|row| self.origins[row]).collect();
        }
        Ok(self)
    }

    /// Makes faults of some more rows, each with its reason.
    pub fn refuse(mut self, rows: Vec<(usize, String)>) -> Result<Batch> {
        let faults: Vec<_> = rows.iter().map(|(row, reason)| self.fault(*row, reason.clone())).collect();
        self.faults.extend(faults);
        self.faults.sort_by_key(|fault| fault.line);
        self.without(&rows.into_iter().map(|(row, reason)| (row, (None, reason))).collect())
    }

    /// For a row that only the server could refuse.
    pub fn fault(&self, row: usize, reason: String) -> Fault {
        let fault = self.origins[row].fault(&self.text, None, reason);
        if self.text.is_empty() { Fault { record: show_row(&self.rows, row), ..fault } } else { fault }
    }
}
