//! One column of the rows of a run, put in the run's order.
//!
//! That order is random, so fetching each value when its turn came would miss the cache every time.
//! The arrays are read straight through instead, and each value goes to its place in a narrow form.

use ampdb_rows::Slice;
use arrow::{
    array::{Array, ArrayRef, AsArray},
    datatypes::UInt16Type,
};

use super::{
    one_nan,
    text::{Dictionary, StringAt},
};

/// Some rows of a batch.
#[derive(Clone)]
pub struct Part {
    /// An array for every column of the table. Text may be a dictionary with 16-bit codes.
    pub columns: Vec<ArrayRef>,
    pub rows: Vec<u32>,
}

pub(crate) struct Source<'a> {
    /// Empty if no value is NULL.
    pub(super) valid: Vec<bool>,
    pub(super) values: Arranged<'a>,
    /// Of its text or byte values, and 0 for other types.
    pub(crate) mean_length: usize,
    pub(crate) longest: usize,
}

pub(super) enum Arranged<'a> {
    Offsets {
        base: i64,
        offsets: Vec<u32>,
    },
    Integers(Vec<i64>),
    Wide(Vec<i128>),
    /// The bits of floats.
    Reals(Vec<u32>),
    Floats(Vec<i64>),
    /// Text with few values.
    Words {
        codes: Vec<u8>,
        words: Vec<StringAt<'a>>,
    },
    /// Each part's bytes, and each row's part, start and end.
    Strings {
        data: Vec<&'a [u8]>,
        spans: Vec<[u32; 3]>,
    },
}

#[derive(Clone, Copy)]
struct Arranger<'a, 'b> {
    parts: &'a [Part],
    column: usize,
    places: &'b [u32],
}

/// An array's values, if they are `Slice::$kind`.
macro_rules! typed {
    ($kind:ident) => {
        |_, array| if let Slice::$kind(values) = Slice::of(array) { values } else { &[] }
    };
}

/// A dictionary's codes and words. Any other array has no codes, and is its own words.
fn coded(array: &ArrayRef) -> (&[u16], &ArrayRef) {
    let dictionary = array.as_dictionary_opt::<UInt16Type>();
    dictionary.map_or((&[], array), |dictionary| (dictionary.keys().values(), dictionary.values()))
}

/// The offsets and the bytes of its words.
fn text(array: &ArrayRef) -> (&[i32], &[u8]) {
    match Slice::of(coded(array).1) {
        Slice::Bytes { offsets, data } => (offsets, data),
        _ => (&[0], &[]),
    }
}

impl<'a> Source<'a> {
    /// `places` says where each row of the parts goes. There is at least one.
    pub(crate) fn new(parts: &'a [Part], column: usize, places: &[u32]) -> Self {
        let arranger = Arranger { parts, column, places };
        let values = match Slice::of(coded(&parts[0].columns[column]).1) {
            Slice::Bits(_) => {
                let is_set = |values: Slice<'_>, row| matches!(values, Slice::Bits(bits) if bits.value(row));
                let offsets =
                    arranger.all(|_, array| Slice::of(array), |values, row| is_set(values, row).into());
                Arranged::Offsets { base: 0, offsets }
            }
            Slice::I8(_) => arranger.integers(typed!(I8)),
            Slice::I16(_) => arranger.integers(typed!(I16)),
            Slice::I32(_) => arranger.integers(typed!(I32)),
            Slice::I64(_) => arranger.integers(typed!(I64)),
            Slice::I128(_) => arranger.integers(typed!(I128)),
            Slice::F32(_) => {
                let bits = |real: f32| if real.is_nan() { f32::NAN } else { real }.to_bits();
                Arranged::Reals(arranger.all(typed!(F32), |reals, row| bits(reals[row])))
            }
            Slice::F64(_) => Arranged::Floats(
                arranger.all(typed!(F64), |floats, row| one_nan(floats[row]).to_bits() as i64),
            ),
            Slice::Bytes { .. } => arranger.words().unwrap_or_else(|| arranger.strings()),
        };
        let valid = match arranger.arrays().any(|array| array.null_count() > 0) {
            true => {
                arranger.all(|_, array| array.nulls(), |nulls, row| nulls.is_none_or(|n| n.is_valid(row)))
            }
            false => Vec::new(),
        };
        let (mut bytes, mut rows, mut longest) = (0, 0, 0);
        for (offsets, _) in arranger.arrays().map(text) {
            bytes += (offsets[offsets.len() - 1] - offsets[0]) as usize;
            rows += offsets.len() - 1;
            longest =
                offsets.iter().zip(&offsets[1..]).map(|(start, end)| end - start).fold(longest, i32::max);
        }
        Self { valid, values, mean_length: bytes / rows.max(1), longest: longest as usize }
    }

    /// The length of a text or byte value, and 0 for others.
    #[inline]
    pub(crate) fn length(&self, row: usize) -> usize {
        match &self.values {
            Arranged::Words { codes, words } => words[usize::from(codes[row])].bytes().len(),
            Arranged::Strings { spans, .. } => (spans[row][2] - spans[row][1]) as usize,
            _ => 0,
        }
    }
}

impl<'a> Arranger<'a, '_> {
    fn arrays(self) -> impl Iterator<Item = &'a ArrayRef> {
        self.parts.iter().map(move |part| &part.columns[self.column])
    }

    /// Each part's array, with its rows and their places.
    #[inline(always)]
    fn rows(self) -> impl Iterator<Item = (&'a ArrayRef, impl Iterator<Item = (usize, usize)>)> {
        let mut places = self.places;
        self.parts.iter().map(move |part| {
            let places = places.split_off(..part.rows.len()).expect("every row has a place");
            let rows = part.rows.iter().zip(places).map(|(&row, &place)| (row as usize, place as usize));
            (&part.columns[self.column], rows)
        })
    }

    /// Reads every row from a view of its part's array, and gives up at the first that has no value.
    #[inline(always)]
    fn attempt<V: Copy, T: Copy + Default>(
        self,
        view: impl Fn(usize, &'a ArrayRef) -> V,
        mut read: impl FnMut(V, usize) -> Option<T>,
    ) -> Option<Vec<T>> {
        let mut arranged = vec![T::default(); self.places.len()];
        for (number, (array, rows)) in self.rows().enumerate() {
            let values = view(number, array);
            for (row, place) in rows {
                arranged[place] = read(values, row)?;
            }
        }
        Some(arranged)
    }

    #[inline(always)]
    fn all<V: Copy, T: Copy + Default>(
        self,
        view: impl Fn(usize, &'a ArrayRef) -> V,
        read: impl Fn(V, usize) -> T,
    ) -> Vec<T> {
        self.attempt(view, |values, row| Some(read(values, row))).expect("it never gives up")
    }

    #[inline(never)]
    fn integers<T: Copy + Into<i128> + 'a>(
        self,
        view: impl Fn(usize, &'a ArrayRef) -> &'a [T],
    ) -> Arranged<'a> {
        let narrow = |values: &[T], row: usize| i64::try_from(values[row].into()).ok();
        let first = self.arrays().find_map(|array| view(0, array).first()).map_or(0, |&first| first.into());
        let base = if size_of::<T>() <= 4 { 0 } else { first as i64 }.wrapping_sub(1 << 31);
        let offset = |values, row| u32::try_from(narrow(values, row)?.wrapping_sub(base)).ok();
        (self.attempt(&view, offset).map(|offsets| Arranged::Offsets { base, offsets }))
            .or_else(|| self.attempt(&view, narrow).map(Arranged::Integers))
            .unwrap_or_else(|| Arranged::Wide(self.all(&view, |values, row| values[row].into())))
    }

    #[inline(never)]
    fn words(self) -> Option<Arranged<'a>> {
        let (mut dictionary, mut words) = (Dictionary::default(), Vec::new());
        dictionary.reset(self.arrays().map(|array| array.len()).sum::<usize>().min(1024));
        let mut code = |(offsets, data): (&[i32], &'a [u8]), row: usize| {
            let string = StringAt::new(data, offsets[row] as usize, offsets[row + 1] as usize);
            u8::try_from(dictionary.code(string, &mut words)).ok()
        };
        let mut codes = vec![0; self.places.len()];
        for (array, rows) in self.rows() {
            let (strings, own) = (text(array), coded(array).0);
            if own.is_empty() {
                for (row, place) in rows {
                    codes[place] = code(strings, row)?;
                }
            } else {
                let renamed: Vec<_> =
                    (0..strings.0.len() - 1).map(|word| code(strings, word)).collect::<Option<_>>()?;
                rows.for_each(|(row, place)| codes[place] = renamed[usize::from(own[row])]);
            }
        }
        Some(Arranged::Words { codes, words })
    }

    fn strings(self) -> Arranged<'a> {
        let span = |(part, codes, offsets): (u32, &[u16], &[i32]), row: usize| {
            let word = codes.get(row).map_or(row, |&code| code.into());
            [part, offsets[word] as u32, offsets[word + 1] as u32]
        };
        let spans = self.all(|part, array| (part as u32, coded(array).0, text(array).0), span);
        Arranged::Strings { data: self.arrays().map(|array| text(array).1).collect(), spans }
    }
}
