//! The values of one expression for the rows of one page.

mod buffer;
mod convert;
mod integers;
pub mod kernels;
pub mod mask;

pub use ampdb_storage::{float_order, float_ordinal};
use arrow::array::ArrayRef;

pub use self::buffer::Buffer;
pub use self::convert::{Class, limits, scale, text_array, to_array};
pub(crate) use self::integers::for_lanes;
pub use self::integers::{ANY, Integers, Lanes, Limits, fits_narrow, widen};
use self::kernels::{gather, map, select};
pub use self::mask::Mask;

#[derive(Clone)]
pub enum Data {
    Integers(Integers),
    Floats(Buffer<f64>),
    Booleans(Mask),
    /// Values that fit no lane, such as text: each row's is `words[code]`.
    Coded {
        codes: Integers,
        words: ArrayRef,
    },
}

#[derive(Clone)]
pub struct Vector {
    pub data: Data,
    /// The rows that are not NULL, or `None` for all.
    pub valid: Option<Mask>,
}

impl Vector {
    pub fn booleans(values: Mask, valid: Option<Mask>) -> Self {
        Self { data: Data::Booleans(values), valid }
    }

    pub fn integers(&self) -> Option<&Integers> {
        match &self.data {
            Data::Integers(integers) => Some(integers),
            _ => None,
        }
    }

    pub fn floats(&self) -> Option<&Buffer<f64>> {
        match &self.data {
            Data::Floats(floats) => Some(floats),
            _ => None,
        }
    }

    /// The rows where a boolean is `wanted`, which a NULL never is.
    pub fn is(&self, wanted: bool) -> Option<Mask> {
        let Data::Booleans(values) = &self.data else { return None };
        Mask::both(Some(&if wanted { values.clone() } else { values.not() }), self.valid.as_ref())
    }

    /// Integers that compare as the values do.
    pub fn ordinals(&self) -> Option<Integers> {
        match &self.data {
            Data::Integers(integers) => Some(integers.clone()),
            Data::Floats(floats) => Some(Integers::wide(map(floats, float_ordinal), i64::MIN, i64::MAX)),
            Data::Booleans(mask) => Some(Integers::narrow(map(mask, |set| i32::from(set & 1)), 0, 1)),
            Data::Coded { .. } => None,
        }
    }

    pub fn gather(&self, indexes: &[i32]) -> Self {
        let data = match &self.data {
            Data::Integers(table) => Data::Integers(table.gather(indexes)),
            Data::Floats(table) => Data::Floats(gather(table, indexes)),
            Data::Booleans(table) => Data::Booleans(table.gather(indexes)),
            Data::Coded { codes, words } => {
                Data::Coded { codes: codes.gather(indexes), words: words.clone() }
            }
        };
        Self { data, valid: self.valid.as_ref().map(|valid| valid.gather(indexes)) }
    }

    /// The first value, `len` times.
    pub fn repeat(&self, len: usize) -> Self {
        let data = match &self.data {
            Data::Integers(value) => Data::Integers(Integers::constant(len, value.min)),
            Data::Floats(value) => Data::Floats(Buffer::filled(len, value[0])),
            Data::Booleans(value) => Data::Booleans(Mask::filled(len, value[0] != 0)),
            Data::Coded { words, .. } => {
                Data::Coded { codes: Integers::constant(len, 0), words: words.clone() }
            }
        };
        Self { data, valid: self.valid.as_ref().map(|valid| Mask::filled(len, valid[0] != 0)) }
    }

    /// `self` where the mask is set, and `other` elsewhere.
    pub fn select(&self, mask: &Mask, other: &Self) -> Option<Self> {
        let data = match (&self.data, &other.data) {
            (Data::Integers(a), Data::Integers(b)) => Data::Integers(a.select(mask, b)),
            (Data::Floats(a), Data::Floats(b)) => {
                Data::Floats(select::<i64>(mask, &a.clone().cast(), &b.clone().cast()).cast())
            }
            (Data::Booleans(a), Data::Booleans(b)) => Data::Booleans(a.select(mask, b)),
            // Copying a lookup's large table for every page would cost more than the rows do.
            (Data::Coded { codes: a, words: first }, Data::Coded { codes: b, words: second })
                if first.len() + second.len() <= 4 * ampdb_storage::PAGE_ROWS =>
            {
                Data::Coded {
                    codes: a.select(mask, &b.linear(1, first.len() as i64, &ANY)?),
                    words: arrow::compute::concat(&[first, second]).ok()?,
                }
            }
            _ => return None,
        };
        let valid = (self.valid.is_some() || other.valid.is_some()).then(|| {
            let [a, b] = [self, other]
                .map(|side| side.valid.clone().unwrap_or_else(|| Mask::filled(mask.len(), true)));
            a.select(mask, &b)
        });
        Some(Self { data, valid })
    }
}
