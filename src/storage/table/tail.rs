//! The newest single rows, found by hash, until there are enough to make a run.

use std::{collections::HashMap, rc::Rc, sync::Arc};

use ampdb_rows::{ColumnBuilder, Row, RowHash, RowId, Table};
use foldhash::fast::FixedState;
use smallvec::SmallVec;

use crate::{Gathered, LiveRun, Part, Volume, order, run::inline_run};

#[derive(Clone, Default)]
pub(super) struct Tail {
    /// The definition whose columns the rows have.
    table: Option<Arc<Table>>,
    rows: HashMap<RowHash, SmallVec<(RowId, Row), 1>, FixedState>,
    pub(super) count: usize,
    pub(super) bytes: usize,
}

impl Tail {
    pub(super) fn table(&self) -> Option<&Arc<Table>> {
        self.table.as_ref().filter(|_| self.count > 0)
    }

    pub(super) fn suits(&self, table: &Arc<Table>) -> bool {
        self.table().filter(|own| !Arc::ptr_eq(own, table)).is_none_or(|own| {
            let [own, other] = [own, table].map(|table| table.columns.iter().map(|column| column.id));
            own.eq(other)
        })
    }

    pub(super) fn is_full(&self, volume: &Volume) -> bool {
        self.count >= volume.tuning.tail_rows || self.bytes >= 2 * volume.tuning.inline_bytes
    }

    /// The tail must suit the table.
    pub(super) fn insert(&mut self, table: &Arc<Table>, id: RowId, row: Row) {
        if self.table.as_ref().is_none_or(|own| !Arc::ptr_eq(own, table)) {
            self.table = Some(table.clone());
        }
        (self.count, self.bytes) = (self.count + 1, self.bytes + row.as_bytes().len());
        self.rows.entry(id.hash()).or_default().push((id, row));
    }

    /// False if it has no such row.
    pub(super) fn remove(&mut self, id: RowId) -> bool {
        let Some(rows) = self.rows.get_mut(&id.hash()) else { return false };
        let Some(place) = rows.iter().position(|row| row.0 == id) else { return false };
        (self.count, self.bytes) = (self.count - 1, self.bytes - rows.remove(place).1.as_bytes().len());
        if rows.is_empty() {
            self.rows.remove(&id.hash());
        }
        true
    }

    pub(super) fn with_hash(&self, hash: RowHash) -> &[(RowId, Row)] {
        self.rows.get(&hash).map_or(&[], |rows| rows)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &(RowId, Row)> {
        self.rows.values().flatten()
    }

    pub(super) fn into_rows(self) -> impl Iterator<Item = (RowId, Row)> {
        self.rows.into_values().flatten()
    }

    /// Empties it into a run in memory.
    pub(super) fn seal(&mut self, volume: &Rc<Volume>) -> Option<LiveRun> {
        let table = self.table()?.clone();
        let mut builders: Vec<_> =
            table.columns.iter().map(|column| ColumnBuilder::new(column.data_type, self.count)).collect();
        let mut ids = Vec::with_capacity(self.count);
        for (id, row) in self.rows.drain().flat_map(|(_, rows)| rows) {
            builders.iter_mut().zip(row.values()).for_each(|(builder, value)| builder.push(value));
            ids.push(id.0);
        }
        (self.count, self.bytes) = (0, 0);
        let (ids, order) = order::by_row_id(&ids);
        let columns = builders.iter_mut().map(ColumnBuilder::finish).collect();
        let parts = [Part { columns, rows: (0..ids.len() as u32).collect() }];
        Some(inline_run(volume, &table, Gathered { parts: &parts, order: &order, ids: &ids }))
    }
}
