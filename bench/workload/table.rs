//! A generated table: its definition, its rows, and what it should add up to.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use arrow::array::RecordBatch;
use arrow::ipc::writer::StreamWriter;
use serde::Deserialize;

use super::values::{Cents, Values, mix};

#[derive(Deserialize, Clone, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Table {
    pub name: String,
    /// The rows that it is filled with before the run.
    pub rows: u64,
    pub columns: Vec<Column>,
}

#[derive(Deserialize, Clone, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Column {
    pub name: String,
    pub values: Values,
}

impl Table {
    pub fn validate(&self) -> Result<()> {
        ensure!(!self.columns.is_empty(), "table {} has no columns", self.name);
        // PostgreSQL cuts names at 63 bytes, and the run's prefix takes 21.
        for name in self.columns.iter().map(|column| &column.name).chain([&self.name]) {
            let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            ensure!(plain && (1..=40).contains(&name.len()), "{name:?} is not 1 to 40 letters, digits or _");
        }
        self.columns.iter().try_for_each(|column| {
            column.values.validate().with_context(|| format!("column {} of table {}", column.name, self.name))
        })
    }

    /// What goes between the parentheses of CREATE TABLE.
    pub fn definition(&self) -> String {
        let mut parts: Vec<String> =
            self.columns.iter().map(|c| format!("{} {} NOT NULL", c.name, c.values.sql_type())).collect();
        let key = self.columns.iter().find(|column| column.values.is_unique());
        parts.extend(key.map(|column| format!("PRIMARY KEY ({})", column.name)));
        parts.join(", ")
    }
}

/// A table that exists on the server. It holds the rows numbered `0..len()`.
pub struct LiveTable {
    pub table: Table,
    pub sql_name: String,
    pub seed: u64,
    rows: AtomicU64,
    /// An insert failed, so some numbered rows may be missing.
    pub has_gaps: AtomicBool,
}

impl LiveTable {
    pub fn new(table: Table, sql_name: String, seed: u64) -> LiveTable {
        LiveTable { table, sql_name, seed, rows: AtomicU64::new(0), has_gaps: AtomicBool::new(false) }
    }

    pub fn len(&self) -> u64 {
        self.rows.load(Ordering::Relaxed)
    }

    /// Numbers for up to `count` new rows, none of them at or past `limit`.
    pub fn claim(&self, count: u64, limit: u64) -> Range<u64> {
        let end = |start: u64| start.saturating_add(count).min(limit).max(start);
        let (Ok(start) | Err(start)) =
            self.rows.try_update(Ordering::Relaxed, Ordering::Relaxed, |start| Some(end(start)));
        start..end(start)
    }

    /// Each column with the seed of its values.
    pub fn columns(&self) -> impl Iterator<Item = (&Column, u64)> {
        self.table.columns.iter().zip(0..).map(|(column, index)| (column, mix(mix(self.seed) ^ index)))
    }

    /// Rows as a whole Arrow IPC stream.
    pub fn write_arrow(&self, rows: Range<u64>, out: &mut Vec<u8>) -> Result<()> {
        let arrays = self.columns().map(|(c, seed)| Ok((&c.name, c.values.array(seed, rows.clone())?)));
        let batch = RecordBatch::try_from_iter(arrays.collect::<Result<Vec<_>>>()?)?;
        out.reserve(batch.get_array_memory_size());
        let mut writer = StreamWriter::try_new(out, &batch.schema())?;
        writer.write(&batch)?;
        Ok(writer.finish()?)
    }

    pub fn write_csv(&self, rows: Range<u64>, out: &mut Vec<u8>) -> Result<()> {
        // Quotes keep an empty choice from being read as NULL.
        let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(out);
        let (columns, mut field) = (self.columns().collect::<Vec<_>>(), Vec::new());
        for row in rows {
            for (column, seed) in &columns {
                field.clear();
                column.values.write(column.values.number(*seed, row), &mut field);
                writer.write_field(&field)?;
            }
            writer.write_record(None::<&[u8]>)?;
        }
        Ok(writer.flush()?)
    }

    /// A query for the row count and the sum of each numeric column, and its right answer.
    pub fn totals(&self) -> (String, Vec<Option<String>>) {
        let rows = self.len();
        let (mut sql, mut answer) = ("SELECT COUNT(*)".to_owned(), vec![Some(rows.to_string())]);
        for (Column { name, values }, seed) in self.columns() {
            let sum = || (0..rows).map(|row| i128::from(values.number(seed, row))).sum::<i128>();
            let sum = match values {
                Values::Key | Values::Serial | Values::Integer(_) => sum().to_string(),
                Values::Cents(_) => Cents(sum()).to_string(),
                Values::Time | Values::Text(_) | Values::Choice(_) => continue,
            };
            sql += &format!(", SUM({name})");
            answer.push((rows > 0).then_some(sum));
        }
        (format!("{sql} FROM {}", self.sql_name), answer)
    }
}
