//! Finds all the rows that have a duplicate key, which the server reports only one at a time.
//!
//! The files' keys go into a volatile table, each with its row's number, and one query picks those that
//! the table or an earlier row has. That is right as long as the server refuses no row for another reason.

use std::collections::VecDeque;
use std::sync::Arc;

use ampdb_client::{Connection, Notice};
use ampdb_rows::{DataType, Value, text};
use anyhow::Result;
use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use indicatif::ProgressBar;

use super::Args;
use super::convert::{Batch, Destination};
use super::copy::Copy;
use super::source::Source;
use crate::connect::identifier;

const KEYS: &str = "ampdb_load_keys";

/// The default has none.
#[derive(Default)]
pub struct Duplicates {
    /// The server's message, up to the key's values.
    reason: String,
    key: Vec<(String, DataType)>,
    /// The rows still to come, in order. Only rows that are fit to send are numbered, across all the files.
    numbers: VecDeque<u64>,
    next_number: u64,
}

impl Duplicates {
    /// For the key that `refusal` names, as in `duplicate ... (a, b)=(1, 2)`, if every file has its columns.
    pub fn of(refusal: &Notice, files: &[(Source, Vec<Destination>)]) -> Option<Duplicates> {
        let (reason, _) = refusal.message.split_once(")=(").filter(|_| refusal.sqlstate == "23505")?;
        let column = |name: &str| {
            let types = files.iter().map(|(_, destinations)| {
                Some(
                    destinations.iter().filter_map(Destination::column).find(|to| to.name == name)?.data_type,
                )
            });
            Some((name.to_owned(), types.collect::<Option<Vec<_>>>()?[0]))
        };
        let key = reason.split_once('(')?.1.split(", ").map(column).collect::<Option<_>>()?;
        Some(Duplicates { reason: reason.to_owned(), key, ..Duplicates::default() })
    }

    pub fn find(
        &mut self,
        connection: &mut Connection,
        args: &Args,
        files: &[(Source, Vec<Destination>)],
        progress: &ProgressBar,
    ) -> Result<()> {
        let each = |separator, spell: &dyn Fn(usize, String) -> String| {
            let parts = self.key.iter().enumerate().map(|(index, (name, _))| spell(index, identifier(name)));
            parts.collect::<Vec<_>>().join(separator)
        };
        let (table, key) = (args.table.sql(), each(", ", &|index, _| format!("k{index}")));
        // Made from the table's own columns, so that they compare as those do.
        let columns = each(", ", &|index, name| format!("{name} AS k{index}"));
        connection.query(&format!(
            "CREATE MULTISET VOLATILE TABLE {KEYS} AS (SELECT {columns}, CAST(0 AS BIGINT) AS n FROM {table}) \
             WITH NO DATA PRIMARY INDEX ({key})"
        ))?;

        let (sql, mut copy) = (format!("COPY {KEYS} FROM STDIN (FORMAT arrow)"), Copy::default());
        for (source, destinations) in files {
            source.batches(destinations, progress, |batch| {
                let numbers = (copy.rows as i64..).take(batch.rows.num_rows());
                let numbers = Arc::new(Int64Array::from_iter_values(numbers)) as ArrayRef;
                let arrays = self.arrays(&batch).map(|(array, _)| ("", array.clone(), true));
                let rows = RecordBatch::try_from_iter_with_nullable(arrays.chain([("", numbers, false)]))?;
                copy.send(connection, &sql, &rows)
            })?;
        }
        copy.finish(connection)?;

        let same = each(" AND ", &|index, name| format!("t.{name} = k.k{index}"));
        let numbers = connection.query(&format!(
            "LOCKING TABLE {table} FOR WRITE SELECT n FROM (\
             SELECT n FROM {KEYS} QUALIFY ROW_NUMBER() OVER (PARTITION BY {key} ORDER BY n) > 1 \
             UNION SELECT k.n FROM {KEYS} k JOIN {table} t ON {same}) AS found ORDER BY n LIMIT {}",
            args.max_errors.min(1 << 62) + 1
        ))?;
        self.numbers = numbers.iter().flatten().flatten().map(|n| n.parse()).collect::<Result<_, _>>()?;
        connection.query(&format!("DROP TABLE {KEYS}"))?;
        Ok(())
    }

    fn arrays<'a>(&'a self, batch: &'a Batch) -> impl Iterator<Item = (&'a ArrayRef, DataType)> {
        self.key.iter().map(|(name, data_type)| (&batch.rows[name.as_str()], *data_type))
    }

    /// Makes faults of the duplicates in the next batch.
    pub fn take_from(&mut self, batch: Batch) -> Result<Batch> {
        let (first, mut refused) = (self.next_number, Vec::new());
        self.next_number += batch.rows.num_rows() as u64;
        while let Some(number) = self.numbers.pop_front_if(|number| *number < self.next_number) {
            let row = (number - first) as usize;
            let values = self.arrays(&batch).map(|(array, kind)| text::show(Value::at(array, row), kind));
            refused.push((row, format!("{})=({})", self.reason, values.collect::<Vec<_>>().join(", "))));
        }
        batch.refuse(refused)
    }
}
