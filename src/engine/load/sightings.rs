//! Finds the stored and staged rows that have suspect keys.

use std::rc::Rc;

use ampdb_bynet::yield_if_needed;
use ampdb_rows::{Result, Row, RowHash, RowId, Slice, Table, Value};
use ampdb_storage::{LiveRun, PageBounds, Place, Reservation, ScanSpec, Selection, View};
use arrow::array::ArrayRef;

use super::Load;
use crate::keys::{Key, Keys};

/// What a sighting costs while it is being ruled on, apart from its values.
const ROW_BYTES: usize = 128;

/// A row that has a suspect key.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    pub id: RowId,
    /// Its page, among the `Sightings`' own.
    pub page: u32,
    /// Its place in that page, and among the page's sightings.
    pub row: u16,
    at: u16,
}

impl Sighting {
    pub(super) fn hash(&self) -> RowHash {
        self.id.hash()
    }
}

struct SightedPage {
    staged: Option<usize>,
    first: Place,
    /// The columns that are needed, for the rows that were sighted.
    columns: Vec<Option<ArrayRef>>,
}

/// Holds the values and the places of the rows that it has found.
pub(super) struct Sightings<'a> {
    load: &'a Load,
    keys: &'a [Key],
    /// The positions of the columns that rulings need.
    needed: Vec<usize>,
    pages: Vec<SightedPage>,
    pub memory: Reservation,
}

impl<'a> Sightings<'a> {
    pub(super) fn new(load: &'a Load, keys: &'a [Key]) -> Self {
        let is_needed = |position: &usize| {
            load.0.conflict.needs_whole_rows() || keys.iter().any(|key| key.columns.contains(position))
        };
        let needed = (0..load.0.table.columns.len()).filter(is_needed).collect();
        Self { load, keys, needed, pages: Vec::new(), memory: crate::memory().nothing() }
    }

    fn table(&self) -> &Table {
        &self.load.0.table
    }

    pub(super) fn has_one_key(&self) -> bool {
        self.table().unique && self.keys.len() == 1
    }

    /// Adds a run's rows, in hash order. `staged` is its number, unless it is a stored run.
    pub(super) async fn search(
        &mut self,
        run: LiveRun,
        staged: Option<usize>,
        suspects: &Rc<[u64]>,
        into: &mut Vec<Sighting>,
    ) -> Result<()> {
        let (table, filter) = (&self.load.0.table, suspects.clone());
        let keep = Box::new(move |page: &PageBounds<'_>| page.may_hold(&filter));
        let columns = self.needed.clone();
        let spec = ScanSpec { columns, row_ids: true, keep: Some(keep), ..ScanSpec::default() };
        let mut scan = View { runs: vec![run] }.scan(table, spec);
        while let Some(page) = scan.next().await? {
            self.load.0.interrupt.check()?;
            yield_if_needed().await;
            let (rows, ids) = page.rows_among(suspects);
            if rows.is_empty() {
                continue;
            }
            let mut columns = vec![None; self.needed[self.needed.len() - 1] + 1];
            for (index, &position) in self.needed.iter().enumerate() {
                let data_type = table.columns[position].data_type.arrow();
                columns[position] = Some(page.column(index).to_arrow(&data_type, Selection::Rows(&rows)));
            }
            // Each value may be copied into a row, and that row kept.
            let values: usize = columns.iter().flatten().map(|array| array.get_array_memory_size()).sum();
            self.memory.grow((2 * values + rows.len() * ROW_BYTES) as u64)?;
            let number = self.pages.len() as u32;
            self.pages.push(SightedPage { staged, first: page.place(0), columns });
            let sight = |(at, (&row, id))| Sighting { id, page: number, row: row as u16, at: at as u16 };
            let sightings = rows.iter().zip(ids).enumerate().map(sight);
            match self.has_one_key() {
                true => into.extend(sightings),
                false => into.extend(sightings.filter(|&seen| self.is_among(seen, suspects))),
            }
        }
        Ok(())
    }

    fn is_among(&self, seen: Sighting, suspects: &[u64]) -> bool {
        let row = self.row(seen);
        let mark = |(index, key): (usize, &Key)| {
            Keys::suspect(seen.hash(), index, key.fingerprint(self.table(), &row))
        };
        self.keys.iter().enumerate().any(|key| suspects.binary_search(&mark(key)).is_ok())
    }

    /// Which of the staged runs it is in. Those come after all stored rows, in the order they were sent.
    pub(super) fn staged_run(&self, seen: Sighting) -> Option<usize> {
        self.pages[seen.page as usize].staged
    }

    pub(super) fn place(&self, seen: Sighting) -> Place {
        Place { row: seen.row, ..self.pages[seen.page as usize].first }
    }

    /// NULL in the columns that nobody needs.
    pub(super) fn row(&self, seen: Sighting) -> Row {
        let columns = self.pages[seen.page as usize].columns.iter();
        columns
            .map(|array| array.as_ref().map_or(Value::Null, |array| Value::at(array, seen.at.into())))
            .collect()
    }

    /// For each pair, whether its rows have the same primary index.
    pub(super) fn have_same_index(&self, pairs: &[[Sighting; 2]]) -> Vec<bool> {
        let mut same = vec![true; pairs.len()];
        for &position in &self.table().primary_index {
            let (column, mut same) = (&self.table().columns[position], same.iter_mut());
            for pairs in pairs.chunk_by(|a, b| a[0].page == b[0].page && a[1].page == b[1].page) {
                let [old, new] = pairs[0].map(|seen| {
                    let array = self.pages[seen.page as usize].columns[position].as_ref();
                    let array = array.expect("a key's columns are needed");
                    let (values, nulls) = (Slice::of(array), array.nulls());
                    move |seen: Sighting| match nulls {
                        Some(nulls) if nulls.is_null(seen.at.into()) => Value::Null,
                        _ => values.get(seen.at.into()),
                    }
                });
                for (pair, same) in pairs.iter().zip(&mut same) {
                    *same &= column.same_key(old(pair[0]), new(pair[1]));
                }
            }
        }
        same
    }

    /// Forgets all that it has found.
    pub(super) fn clear(&mut self) {
        self.pages.clear();
    }
}
