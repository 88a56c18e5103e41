//! Pages: a range of Row IDs, held column by column as rkyv-archived chunks that are read in place.

mod chunk;
mod decode;
mod encode;
mod floats;
pub(crate) mod fuzz;
mod matching;
mod packed;
mod source;
mod text;

use std::ops::Range;

use ampdb_rows::{RowHash, RowId};
pub(crate) use chunk::WeakChunk;
pub use chunk::{Chunk, Strings, Values};
pub use decode::{Selection, take_text};
pub(crate) use encode::Encoder;
pub use floats::{Scaled, float_order, float_ordinal, one_nan};
pub use packed::{BLOCK, Packed};
pub use source::Part;
pub(crate) use source::Source;
pub use text::StringAt;

/// The most rows in a page. A row's place in its page takes 13 bits.
pub const PAGE_ROWS: usize = 8192;

/// The chunks of one page that a reader asked for.
pub struct Page {
    pub(crate) entry: crate::run::PageEntry,
    pub(crate) dead: Option<std::rc::Rc<crate::dead::Bitmap>>,
    /// The row hashes and the uniqueness IDs.
    pub(crate) row_ids: Option<[Chunk; 2]>,
    pub(crate) columns: Vec<Chunk>,
    pub(crate) bounds: Vec<Option<(i64, i64)>>,
    pub(crate) first: crate::Place,
}

impl Page {
    /// Dead rows included.
    pub fn rows(&self) -> usize {
        self.entry.rows as usize
    }

    /// A bit for each row that is deleted, or outside the scan's hashes.
    pub fn dead(&self) -> Option<&[u64]> {
        self.dead.as_ref().map(|bitmap| &bitmap[..self.rows().div_ceil(64)])
    }

    pub fn is_live(&self, row: usize) -> bool {
        self.dead.as_ref().is_none_or(|bitmap| !crate::dead::is_set(&bitmap[..], row))
    }

    /// By its place among the columns asked for. It may hold more rows than the page.
    pub fn column(&self, index: usize) -> &Chunk {
        &self.columns[index]
    }

    /// The least and greatest value that is not NULL, where they are known. Floats give their ordinals.
    pub fn bounds(&self, index: usize) -> Option<(i64, i64)> {
        self.bounds[index]
    }

    fn id_parts(&self) -> [Packed<'_>; 2] {
        self.row_ids.as_ref().expect("the scan asked for Row IDs").each_ref().map(Chunk::packed)
    }

    pub fn row_id(&self, row: usize) -> RowId {
        let [hash, uniqueness] = self.id_parts().map(|part| part.get(row) as u32);
        RowId::new(RowHash(hash), uniqueness)
    }

    pub fn row_ids(&self) -> Vec<u64> {
        self.row_ids_in(0..self.rows())
    }

    pub fn row_ids_in(&self, rows: Range<usize>) -> Vec<u64> {
        let [hashes, uniquenesses] =
            self.id_parts().map(|part| part.decode(Selection::Range(rows.clone()), |value| value as u32));
        hashes
            .iter()
            .zip(uniquenesses)
            .map(|(&hash, uniqueness)| RowId::new(RowHash(hash), uniqueness).0)
            .collect()
    }

    /// The rows with one hash, dead ones included.
    pub fn rows_with(&self, hash: RowHash) -> Range<usize> {
        self.id_parts()[0].equal_range(self.rows(), hash.0)
    }

    /// How many rows have Row IDs up to and including `id`.
    pub(crate) fn rows_up_to(&self, id: u64) -> usize {
        if id >= self.entry.last {
            return self.rows();
        }
        let (same_hash, uniquenesses) = (self.rows_with(RowId(id).hash()), self.id_parts()[1]);
        let within = |index| uniquenesses.get(same_hash.start + index) as u32 <= id as u32;
        same_hash.start + packed::gallop(same_hash.len(), 0, within)
    }

    /// Where a row is stored.
    pub fn place(&self, row: usize) -> crate::Place {
        crate::Place { row: row as u16, ..self.first }
    }
}
