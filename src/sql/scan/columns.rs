//! Reads a scan's columns from a page, as vectors or as Arrow arrays.

use std::cell::RefCell;
use std::sync::Arc;

use ampdb_rows::Slice;
use ampdb_storage::{Chunk, Page, Strings, Values};
use arrow::array::{ArrayRef, UInt64Array};
use arrow::datatypes::{DataType, SchemaRef};

use super::unpack::Rows;
use super::vector::{Data, Limits, Mask};

/// What is known of a scan's columns from one page to the next.
pub struct Columns {
    schema: SchemaRef,
    /// Each column's place among a page's chunks, or `None` for ROWID.
    places: Vec<Option<usize>>,
    /// Each column's last dictionary. Equal ones stay one array, so that work on it can be reused.
    dictionaries: RefCell<Vec<Option<ArrayRef>>>,
}

/// One column of one page.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub chunk: &'a Chunk,
    /// Of its integers, or of its floats' ordinals.
    bounds: Option<(i64, i64)>,
    data_type: &'a DataType,
    dictionary: (&'a Columns, usize),
}

impl Columns {
    pub fn new(schema: SchemaRef, places: Vec<Option<usize>>) -> Self {
        Self { schema, dictionaries: RefCell::new(vec![None; places.len()]), places }
    }

    /// `None` for ROWID.
    pub fn of<'a>(&'a self, page: &'a Page, column: usize) -> Option<Stored<'a>> {
        let (place, data_type) = (self.places[column]?, self.schema.field(column).data_type());
        Some(Stored {
            chunk: page.column(place),
            bounds: page.bounds(place),
            data_type,
            dictionary: (self, column),
        })
    }

    pub fn array(&self, page: &Page, column: usize, rows: Rows) -> ArrayRef {
        match (self.of(page, column), rows.chosen) {
            (Some(stored), _) => stored.chunk.to_arrow(stored.data_type, rows.selection()),
            (None, None) => Arc::new(UInt64Array::from(page.row_ids())),
            (None, Some(rows)) => {
                Arc::new(UInt64Array::from_iter_values(rows.iter().map(|&row| page.row_id(row as usize).0)))
            }
        }
    }
}

impl Stored<'_> {
    /// Bounds on an integer column's lanes, if they fit 64 bits.
    pub fn bounds(self) -> Option<(i64, i64)> {
        let Values::Integers(packed) = self.chunk.values() else { return None };
        // A NULL's lane holds the base, which is the least value if there is any.
        self.bounds.or_else(|| {
            let span = 1i128.checked_shl(packed.width()).filter(|&span| span > 0)? - 1;
            Some((packed.base().try_into().ok()?, packed.base().checked_add(span)?.try_into().ok()?))
        })
    }

    pub fn ordinal_bounds(self) -> Option<(i64, i64)> {
        self.bounds.or_else(|| self.bounds())
    }

    /// The lanes whose ordinals are in a range, if the encoded values can tell.
    pub fn within(self, range: &Limits, rows: Rows) -> Option<Mask> {
        let (min, max) = self.ordinal_bounds()?;
        let (low, high) = (min.max(*range.start()), max.min(*range.end()));
        match self.chunk.values() {
            _ if low > high || (low, high) == (min, max) => Some(Mask::filled(rows.len(), low <= high)),
            Values::Integers(packed) => Some(rows.integers_within(packed, low..=high)),
            Values::Scaled(floats) => Some(rows.scaled_within(floats, range)),
            _ => None,
        }
    }

    /// Its lanes, unless they are better had as an Arrow array.
    pub fn data(self, rows: Rows) -> Option<Data> {
        Some(match self.chunk.values() {
            Values::Integers(_) if self.data_type == &DataType::Boolean => {
                Data::Booleans(self.within(&(1..=1), rows)?)
            }
            Values::Integers(packed) => Data::Integers(rows.integers(packed, self.bounds()?)),
            Values::Floats(bits) => Data::Floats(rows.wide(bits).cast()),
            Values::Scaled(floats) => Data::Floats(rows.scaled(floats)),
            Values::Reals(bits) => Data::Floats(rows.reals(bits)),
            Values::Dictionary { codes, words } if words.count() <= rows.len().max(256) => Data::Coded {
                codes: rows.integers(codes, (0, words.count() as i64 - 1)),
                words: self.words(words),
            },
            Values::Strings(_) if rows.chosen.is_none() => {
                Data::uncoded(self.chunk.strings_in_place(rows.in_page))
            }
            Values::Dictionary { .. } | Values::Strings(_) => return None,
        })
    }

    fn words(self, words: Strings) -> ArrayRef {
        let last = &mut self.dictionary.0.dictionaries.borrow_mut()[self.dictionary.1];
        last.take_if(|last| {
            let wanted = (bytemuck::cast_slice(words.offsets()), words.bytes());
            !matches!(Slice::of(last), Slice::Bytes { offsets, data } if (offsets, data) == wanted)
        });
        last.get_or_insert_with(|| words.to_arrow(self.data_type)).clone()
    }
}
