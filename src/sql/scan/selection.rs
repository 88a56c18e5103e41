//! The rows of a page that are still wanted, and their values.
//!
//! Vectors have a *lane* for each of the page's rows at first, and a mask says which lanes count.
//! Compacting leaves lanes for those rows only, so that the rest are never decoded.

use std::cell::RefCell;

use ampdb_storage::{Page, Values};
use arrow::array::{ArrayRef, RecordBatch};

use super::columns::{Columns, Stored};
use super::expression::NodeId;
use super::unpack::Rows;
use super::vector::{Buffer, Mask, Vector};

#[derive(Clone, Copy)]
enum Source<'a> {
    Page(&'a Columns, &'a Page),
    /// Stands in for a page, and is never filtered.
    Batch(&'a RecordBatch),
}

pub struct Selection<'a> {
    source: Source<'a>,
    page_rows: usize,
    /// The row in each lane, once compacted.
    rows: Option<Buffer<u32>>,
    mask: Option<Mask>,
    count: usize,
    remembered: RefCell<Vec<(NodeId, Option<Vector>)>>,
}

impl<'a> Selection<'a> {
    fn all(source: Source<'a>, count: usize) -> Self {
        Self { source, page_rows: count, rows: None, mask: None, count, remembered: RefCell::default() }
    }

    /// The page's live rows.
    pub fn of_page(columns: &'a Columns, page: &'a Page) -> Self {
        let mut selection = Self::all(Source::Page(columns, page), page.rows());
        if let Some(dead) = page.dead() {
            selection.keep(Mask::from_bits(bytemuck::cast_slice(dead), page.rows()).not());
        }
        selection
    }

    pub fn of_batch(batch: &'a RecordBatch) -> Self {
        Self::all(Source::Batch(batch), batch.num_rows())
    }

    pub fn page_rows(&self) -> usize {
        self.page_rows
    }

    /// The number of lanes.
    pub fn len(&self) -> usize {
        self.rows().len()
    }

    /// The number of selected rows.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The selected lanes, unless all are.
    pub fn mask(&self) -> Option<&Mask> {
        self.mask.as_ref()
    }

    pub fn rows(&self) -> Rows<'_> {
        Rows { in_page: self.page_rows, chosen: self.rows.as_deref() }
    }

    pub fn keep(&mut self, lanes: Mask) {
        let mask = self.mask.take().map_or(lanes.clone(), |mask| mask.and(&lanes));
        self.count = mask.count();
        self.mask = (self.count < mask.len()).then_some(mask);
    }

    /// Leaves no lane that is not selected.
    pub fn compact(&mut self) {
        let Some(mask) = self.mask.take() else { return };
        let lanes = mask.positions();
        self.rows = Some(match &self.rows {
            Some(rows) => Buffer::collect(lanes.iter().map(|&lane| rows[lane as usize])),
            None => lanes,
        });
        self.remembered.get_mut().clear();
    }

    /// Compacts if fewer than one lane in `share` is selected.
    pub fn compact_below(&mut self, share: usize) {
        if self.count * share < self.len() {
            self.compact();
        }
    }

    /// Computes a node's vector at most once while the lanes stay the same.
    pub fn remember(&self, id: NodeId, compute: impl FnOnce() -> Option<Vector>) -> Option<Vector> {
        if let Some((_, vector)) = self.remembered.borrow().iter().find(|(known, _)| *known == id) {
            return vector.clone();
        }
        let vector = compute();
        self.remembered.borrow_mut().push((id, vector.clone()));
        vector
    }

    pub fn stored(&self, column: usize) -> Option<Stored<'a>> {
        let Source::Page(columns, page) = self.source else { return None };
        columns.of(page, column)
    }

    pub fn has_dictionary(&self, column: usize) -> bool {
        self.stored(column).is_some_and(|stored| matches!(stored.chunk.values(), Values::Dictionary { .. }))
    }

    pub fn validity(&self, column: usize) -> Option<Mask> {
        if let Source::Batch(batch) = self.source {
            return Mask::validity(batch.column(column));
        }
        let bits = bytemuck::cast_slice(self.stored(column)?.chunk.validity()?);
        Some(self.pick(Mask::from_bits(bits, self.page_rows)))
    }

    /// The lanes' part of a mask over all the page's rows.
    pub fn pick(&self, mask: Mask) -> Mask {
        self.rows.as_ref().map_or(mask.clone(), |rows| mask.gather(bytemuck::cast_slice(rows)))
    }

    /// A column's values, unless they are better had as an Arrow array.
    pub fn vector(&self, column: usize) -> Option<Vector> {
        Some(match self.source {
            Source::Batch(batch) => Vector::from_array(batch.column(column)),
            Source::Page(..) => {
                Vector { data: self.stored(column)?.data(self.rows())?, valid: self.validity(column) }
            }
        })
    }

    /// A column's value in each lane.
    pub fn array(&self, column: usize) -> ArrayRef {
        match self.source {
            Source::Batch(batch) => batch.column(column).clone(),
            Source::Page(columns, page) => columns.array(page, column, self.rows()),
        }
    }
}
