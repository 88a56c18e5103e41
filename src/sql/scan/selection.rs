//! The rows of a page that are still wanted, and their values.
//!
//! Vectors have a *lane* for each of the page's rows at first, and a mask says which lanes count.
//! Compacting leaves lanes for those rows only, so that the rest are never decoded.

use std::cell::RefCell;
use std::sync::Arc;

use ampdb_rows::Slice;
use ampdb_storage::{Chunk, Page, Strings, Values};
use arrow::array::{ArrayRef, UInt64Array};
use arrow::datatypes::{DataType, SchemaRef};

use super::expression::NodeId;
use super::unpack;
use super::vector::kernels::map;
use super::vector::{Buffer, Data, Integers, Mask, Vector};

/// What is known of a scan's columns from one page to the next.
pub struct Columns {
    schema: SchemaRef,
    /// Each column's place among a page's chunks, or `None` for ROWID.
    places: Vec<Option<usize>>,
    /// Each column's last dictionary. Equal ones stay one array, so that work on it can be reused.
    dictionaries: RefCell<Vec<Option<ArrayRef>>>,
}

impl Columns {
    pub fn new(schema: SchemaRef, places: Vec<Option<usize>>) -> Self {
        Self { schema, dictionaries: RefCell::new(vec![None; places.len()]), places }
    }

    fn dictionary(&self, column: usize, words: Strings) -> ArrayRef {
        let last = &mut self.dictionaries.borrow_mut()[column];
        last.take_if(|last| {
            let wanted = (bytemuck::cast_slice(words.offsets()), words.bytes());
            !matches!(Slice::of(last), Slice::Bytes { offsets, data } if (offsets, data) == wanted)
        });
        last.get_or_insert_with(|| words.to_arrow(self.schema.field(column).data_type())).clone()
    }
}

pub struct Selection<'a> {
    columns: &'a Columns,
    page: &'a Page,
    /// The row in each lane, once compacted.
    rows: Option<Buffer<u32>>,
    mask: Option<Mask>,
    count: usize,
    remembered: RefCell<Vec<(NodeId, Option<Vector>)>>,
}

impl<'a> Selection<'a> {
    /// The page's live rows.
    pub fn new(columns: &'a Columns, page: &'a Page) -> Self {
        let count = page.rows();
        let mut selection =
            Self { columns, page, rows: None, mask: None, count, remembered: RefCell::default() };
        if let Some(dead) = page.dead() {
            selection.keep(Mask::from_bits(bytemuck::cast_slice(dead), count).not());
        }
        selection
    }

    pub fn page_rows(&self) -> usize {
        self.page.rows()
    }

    /// The number of lanes.
    pub fn len(&self) -> usize {
        self.rows.as_ref().map_or(self.page.rows(), |rows| rows.len())
    }

    /// The number of selected rows.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The selected lanes, unless all are.
    pub fn mask(&self) -> Option<&Mask> {
        self.mask.as_ref()
    }

    /// The row in each lane, unless every row has one.
    pub fn rows(&self) -> Option<&[u32]> {
        self.rows.as_deref()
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

    pub fn chunk(&self, column: usize) -> Option<&'a Chunk> {
        Some(self.page.column(self.columns.places[column]?))
    }

    /// Bounds on an integer column's values in this page, if they fit 64 bits.
    pub fn bounds(&self, column: usize) -> Option<(i64, i64)> {
        let Values::Integers(packed) = self.chunk(column)?.values() else { return None };
        let (min, max) = self.page.bounds(self.columns.places[column]?).or_else(|| {
            let span = 1i128.checked_shl(packed.width()).filter(|&span| span > 0)? - 1;
            Some((packed.base(), packed.base().checked_add(span)?))
        })?;
        // A NULL's lane holds the base.
        Some((min.min(packed.base()).try_into().ok()?, max.max(packed.base()).try_into().ok()?))
    }

    pub fn validity(&self, column: usize) -> Option<Mask> {
        let valid = Mask::from_bits(bytemuck::cast_slice(self.chunk(column)?.validity()?), self.page.rows());
        Some(self.pick(valid))
    }

    /// The lanes' part of a mask over all the page's rows.
    pub fn pick(&self, mask: Mask) -> Mask {
        self.rows().map_or(mask.clone(), |rows| mask.gather(bytemuck::cast_slice(rows)))
    }

    /// A column's values, unless they are better had as an Arrow array.
    pub fn vector(&self, column: usize) -> Option<Vector> {
        let (len, rows) = (self.page.rows(), self.rows());
        let integers = |packed, (min, max)| unpack::integers(packed, min, max, len, rows);
        let data = match self.chunk(column)?.values() {
            Values::Integers(packed) => {
                let values: Integers = integers(packed, self.bounds(column)?);
                match self.columns.schema.field(column).data_type() {
                    DataType::Boolean => Data::Booleans(values.within(&(1..=1))),
                    _ => Data::Integers(values),
                }
            }
            Values::Floats(bits) => Data::Floats(unpack::wide(bits, len, rows).cast()),
            Values::Reals(bits) => {
                Data::Floats(map(&unpack::narrow(bits, len, rows), |bits| f32::from_bits(bits as u32).into()))
            }
            Values::Dictionary { codes, words } => {
                let count = words.offsets().len() - 1;
                if count > self.len().max(64) {
                    return None;
                }
                Data::Coded {
                    codes: integers(codes, (0, count as i64 - 1)),
                    words: self.columns.dictionary(column, words),
                }
            }
            Values::Strings(_) => return None,
        };
        Some(Vector { data, valid: self.validity(column) })
    }

    /// A column's value in each lane.
    pub fn array(&self, column: usize) -> ArrayRef {
        let Some(chunk) = self.chunk(column) else {
            return Arc::new(match self.rows() {
                Some(rows) => {
                    UInt64Array::from_iter_values(rows.iter().map(|&row| self.page.row_id(row as usize).0))
                }
                None => self.page.row_ids().into(),
            });
        };
        let rows = self
            .rows()
            .map_or(ampdb_storage::Selection::Range(0..self.page.rows()), ampdb_storage::Selection::Rows);
        chunk.to_arrow(self.columns.schema.field(column).data_type(), rows)
    }
}
