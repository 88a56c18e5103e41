//! Finds a delimited file's delimiter and header, from its first lines.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};

use super::Reading;
use super::delimited::{Dialect, Layout, Scanner};
use super::profile::looks_like_data;
use super::records::{Cell, MAX_COLUMNS, Quoting};

const DELIMITERS: &[u8] = b",;\t|";
const SAMPLE_ROWS: usize = 200;

struct Row {
    line: u64,
    next_line: u64,
    cells: Vec<String>,
    /// A space follows each delimiter.
    spaced: bool,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

/// Names match whatever their case, and whatever stands between their words.
fn loose(name: &str) -> String {
    let words = name.split([' ', '_', '-', '\u{a0}', '\n', '\r']).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

/// The column that a file's name for it stands for: the same name if there is one, or else a like one.
pub fn position(columns: &[String], name: &str) -> Option<usize> {
    let find = |form: fn(&str) -> String| columns.iter().position(|column| form(column) == form(name));
    find(str::to_lowercase).or_else(|| find(loose))
}

fn sample(start: &[u8], dialect: Dialect, skip: u64) -> Vec<Row> {
    let (mut scanner, mut cells, mut rows) = (Scanner::new(dialect, start, 1), Vec::new(), Vec::new());
    // A fault is for the load itself to report, with the right delimiter.
    while rows.len() < SAMPLE_ROWS
        && let Ok(Some((origin, _))) = scanner.record(&mut cells)
    {
        let text = |cell: &Cell| match (cell.start as usize).checked_sub(start.len()) {
            Some(offset) if cell.end > cell.start => {
                &scanner.unescaped[offset..cell.end as usize - start.len()]
            }
            _ => cell.text(start),
        };
        let after_space = |cell: &Cell| {
            let opening = cell.start as usize - usize::from(cell.quoting == Quoting::Csv);
            start.get(opening) == Some(&b' ') || start.get(opening - 1) == Some(&b' ')
        };
        let spaced = dialect.delimiter != b' ' && cells.len() > 1 && cells[1..].iter().all(after_space);
        let cells =
            cells.drain(..).map(|cell| String::from_utf8_lossy(text(&cell)).trim().to_owned()).collect();
        let row = Row { line: origin.line, next_line: scanner.line(), cells, spaced };
        rows.extend((origin.line > skip).then_some(row));
    }
    rows
}

/// The commonest number of fields, and how many rows have it.
fn usual_width(rows: &[Row]) -> (usize, usize) {
    let mut counts = HashMap::new();
    rows.iter()
        .filter(|row| row.filled() > 0)
        .for_each(|row| *counts.entry(row.cells.len()).or_insert(0) += 1);
    counts.into_iter().max_by_key(|&(width, count)| (count, width)).unwrap_or((0, 0))
}

/// `columns` are the table's, or `None` if it is to be created.
pub fn find(
    start: &[u8],
    reading: &Reading,
    columns: Option<&[String]>,
    notes: &mut Vec<String>,
) -> Result<Layout> {
    ensure!(
        !start.iter().take(4).any(|byte| *byte == 0),
        "it is not text, or is UTF-16 with no byte order mark; for that, give --encoding utf-16le"
    );
    // Excel's way of naming the delimiter.
    let declared = match start {
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => Some(*delimiter),
        _ => None,
    };
    let skip = reading.skip.unwrap_or(declared.is_some().into());
    let given = reading.delimiter.or(declared);
    let known: Vec<String> = columns.unwrap_or_default().iter().map(|name| loose(name)).collect();
    let matches = |row: &Row| row.cells.iter().filter(|cell| known.contains(&loose(cell))).count();

    let try_delimiter =
        |&delimiter: &u8| (delimiter, sample(start, Dialect { delimiter, spaced: delimiter != b' ' }, skip));
    let score = |(_, rows): &(u8, Vec<Row>)| {
        let (width, count) = usual_width(rows);
        (rows.iter().map(matches).max(), if width > 1 { count } else { 0 }, width)
    };
    // The last of equals wins, so the comma is tried last.
    let candidates = if given.is_some() { given.as_slice() } else { DELIMITERS };
    let (delimiter, rows) =
        candidates.iter().rev().map(try_delimiter).max_by_key(score).expect("there is one");
    let Some(first) = rows.iter().position(|row| row.filled() > 0) else {
        // The sample stops short at a quote that is never closed.
        Scanner::new(Dialect { delimiter, spaced: false }, start, 1).record(&mut Vec::new())?;
        bail!("it is empty");
    };

    let (index, names) = if reading.no_header {
        let numbered = || (1..=usual_width(&rows).0).map(|number| format!("column{number}")).collect();
        (first, columns.map_or_else(numbered, <[String]>::to_vec))
    } else {
        let index = match (reading.skip, columns) {
            (Some(_), _) => first,
            (None, Some(_)) => {
                (0..rows.len()).rev().max_by_key(|index| matches(&rows[*index])).unwrap_or(first)
            }
            (None, None) => header_by_shape(&rows).unwrap_or(first),
        };
        let Row { line, cells, .. } = &rows[index];
        if let Some(columns) = columns.filter(|_| matches(&rows[index]) == 0) {
            bail!(
                "no line names any of the columns {}; if there is no header, give --no-header",
                columns.join(", ")
            );
        }
        if let Some(value) = cells.iter().find(|cell| looks_like_data(cell))
            && columns.is_none()
            && reading.skip.is_none()
        {
            bail!(
                "line {line} should be the header, but has the value {value}; give --no-header if there is none, \
                 or --skip N if it follows N lines (--skip {} takes this one)",
                line - 1
            );
        }
        notes.extend(
            (index > first).then(|| format!("the header is on line {line}; the lines above it are left out")),
        );
        (index, cells.clone())
    };
    ensure!(names.len() <= MAX_COLUMNS, "it has {} columns, and the limit is {MAX_COLUMNS}", names.len());
    let first_data_line = if reading.no_header { skip + 1 } else { rows[index].next_line };
    let spaced = rows[index].spaced && !reading.no_header;
    Ok(Layout { dialect: Dialect { delimiter, spaced }, names, first_data_line })
}

/// The first row that is as full as any, unless the one just above it is nearly so.
fn header_by_shape(rows: &[Row]) -> Option<usize> {
    let width = usual_width(rows).0;
    // A header may have a delimiter at its end that the rows lack, or the other way round.
    let fits = |row: &Row| row.cells.len() == width || row.filled().abs_diff(width) <= usize::from(width > 3);
    let fullest = rows.iter().filter(|row| fits(row)).map(Row::filled).max()?;
    let mut index = rows.iter().position(|row| row.filled() >= fullest)?;
    while index > 0 && rows[index - 1].filled() * 2 > fullest {
        index -= 1;
    }
    Some(index)
}
