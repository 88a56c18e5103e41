//! Puts rows that are in memory in order, in pieces so short that other work runs between them.
//!
//! A key is read as a sequence of 64-bit *words* that compare as it does. Rows are sorted by their first
//! word, and only those that tie are sorted by the next.

use std::ops::Range;

use ampdb_bynet::yield_if_needed;
use ampdb_rows::Slice;
use arrow::{
    array::{Array, ArrayRef},
    buffer::NullBuffer,
    compute::SortOptions,
};

/// What a row costs here: its entry, twice while entries are dealt out.
pub const ROW_BYTES: usize = 2 * size_of::<Entry>();
/// This many entries are sorted at once. More are first dealt out by their words' leading bits.
const PIECE: usize = 1 << 14;
const DIGIT_BITS: u32 = 11;
/// A word of text ends with the count of bytes left, where one more than this means that it goes on.
const TEXT_BYTES: usize = 7;
const SIGN: u64 = 1 << 63;

#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
pub struct Entry {
    word: u64,
    pub row: u32,
}

/// One word of each key, or for text one word for each 7 bytes.
enum Part<'a> {
    Validity(&'a NullBuffer),
    Value(Slice<'a>),
    /// The halves of decimals that need more than 64 bits.
    High(&'a [i128]),
    Low(&'a [i128]),
}

struct Level<'a> {
    part: Part<'a>,
    nulls: Option<&'a NullBuffer>,
    reversed: bool,
}

/// Entries that are equal before a level, or before an offset in its text.
struct Tie {
    entries: Range<usize>,
    level: usize,
    offset: usize,
    has_words: bool,
}

fn levels<'a>(array: &'a ArrayRef, options: SortOptions) -> Vec<Level<'a>> {
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
    let validity =
        nulls.map(|nulls| Level { part: Part::Validity(nulls), nulls: None, reversed: !options.nulls_first });
    let parts = match Slice::of(array) {
        Slice::I128(values) if values.iter().any(|&value| i64::try_from(value).is_err()) => {
            vec![Part::High(values), Part::Low(values)]
        }
        values => vec![Part::Value(values)],
    };
    let values = parts.into_iter().map(|part| Level { part, nulls, reversed: options.descending });
    validity.into_iter().chain(values).collect()
}

fn float_word(value: f64) -> u64 {
    let bits = value.to_bits();
    if bits & SIGN == 0 { bits | SIGN } else { !bits }
}

fn text_word(rest: &[u8]) -> u64 {
    let (mut word, count) = ([0; 8], rest.len().min(TEXT_BYTES));
    word[..count].copy_from_slice(&rest[..count]);
    u64::from_be_bytes(word) | rest.len().min(TEXT_BYTES + 1) as u64
}

impl Level<'_> {
    fn flip(&self) -> u64 {
        if self.reversed { u64::MAX } else { 0 }
    }

    fn read_words(&self, entries: &mut [Entry], offset: usize) {
        match self.part {
            Part::Validity(nulls) => self.set(entries, |row| nulls.is_valid(row).into()),
            Part::High(values) => self.set(entries, |row| (values[row] >> 64) as u64 ^ SIGN),
            Part::Low(values) => self.set(entries, |row| values[row] as u64),
            Part::Value(Slice::Bits(values)) => self.set(entries, |row| values.value(row).into()),
            Part::Value(Slice::I8(values)) => self.set(entries, |row| values[row] as u64 ^ SIGN),
            Part::Value(Slice::I16(values)) => self.set(entries, |row| values[row] as u64 ^ SIGN),
            Part::Value(Slice::I32(values)) => self.set(entries, |row| values[row] as u64 ^ SIGN),
            Part::Value(Slice::I64(values)) => self.set(entries, |row| values[row] as u64 ^ SIGN),
            Part::Value(Slice::I128(values)) => self.set(entries, |row| values[row] as u64 ^ SIGN),
            Part::Value(Slice::F32(values)) => self.set(entries, |row| float_word(values[row].into())),
            Part::Value(Slice::F64(values)) => self.set(entries, |row| float_word(values[row])),
            Part::Value(Slice::Bytes { offsets, data }) => self.set(entries, |row| {
                text_word(&data[offsets[row] as usize + offset..offsets[row + 1] as usize])
            }),
        }
    }

    #[inline(always)]
    fn set(&self, entries: &mut [Entry], word: impl Fn(usize) -> u64) {
        for entry in entries {
            let row = entry.row as usize;
            let is_null = self.nulls.is_some_and(|nulls| nulls.is_null(row));
            entry.word = if is_null { 0 } else { word(row) } ^ self.flip();
        }
    }

    /// What is left to compare of `entries`, which all have this word of `tie`.
    fn after(&self, tie: &Tie, word: u64, entries: Range<usize>) -> Tie {
        let goes_on = matches!(self.part, Part::Value(Slice::Bytes { .. }))
            && usize::from((word ^ self.flip()) as u8) > TEXT_BYTES;
        let (level, offset) = if goes_on { (tie.level, tie.offset + TEXT_BYTES) } else { (tie.level + 1, 0) };
        Tie { entries, level, offset, has_words: false }
    }
}

/// The `rows` rows in the order of their keys.
pub async fn sorted(keys: &[(ArrayRef, SortOptions)], rows: usize) -> Vec<Entry> {
    let levels: Vec<_> = keys.iter().flat_map(|(array, options)| levels(array, *options)).collect();
    let (mut all, mut spare) = (Vec::with_capacity(rows), Vec::new());
    for start in (0..rows).step_by(PIECE) {
        all.extend((start..rows.min(start + PIECE)).map(|row| Entry { word: 0, row: row as u32 }));
        yield_if_needed().await;
    }
    let (mut ties, mut done) = (vec![Tie { entries: 0..rows, level: 0, offset: 0, has_words: false }], 0);
    while let Some(tie) = ties.pop() {
        let (level, entries, mut start) =
            (&levels[tie.level], &mut all[tie.entries.clone()], tie.entries.start);
        let (mut least, mut greatest) = (u64::MAX, 0);
        for piece in entries.chunks_mut(PIECE) {
            if !tie.has_words {
                level.read_words(piece, tie.offset);
            }
            piece
                .iter()
                .for_each(|entry| (least, greatest) = (least.min(entry.word), greatest.max(entry.word)));
            done += piece.len();
            if done >= PIECE {
                done = 0;
                yield_if_needed().await;
            }
        }
        let mut next = |count| {
            start += count;
            start - count..start
        };
        let is_open = |tie: &Tie| tie.entries.len() > 1 && tie.level < levels.len();
        if least >= greatest {
            ties.extend(Some(level.after(&tie, least, next(entries.len()))).filter(is_open));
        } else if entries.len() <= PIECE {
            entries.sort_unstable_by_key(|entry| entry.word);
            let runs = entries.chunk_by(|a, b| { a.word } == { b.word });
            ties.extend(runs.map(|run| level.after(&tie, run[0].word, next(run.len()))).filter(is_open));
        } else {
            let counts = deal(entries, &mut spare, least, greatest).await;
            let digits = counts.into_iter().map(|count| Tie { entries: next(count), has_words: true, ..tie });
            ties.extend(digits.filter(is_open));
        }
    }
    all
}

/// Orders entries by the leading bits in which their words differ, and returns the count for each value of those.
async fn deal(entries: &mut [Entry], spare: &mut Vec<Entry>, least: u64, greatest: u64) -> Vec<usize> {
    let shift = ((greatest - least).ilog2() + 1).saturating_sub(DIGIT_BITS);
    let digit = |entry: &Entry| ((entry.word - least) >> shift) as usize;
    let mut counts = vec![0; 1 << DIGIT_BITS];
    spare.clear();
    spare.reserve(entries.len());
    for piece in entries.chunks(PIECE) {
        piece.iter().for_each(|entry| counts[digit(entry)] += 1);
        spare.extend_from_slice(piece);
        yield_if_needed().await;
    }
    let starts = counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count)));
    let mut places: Vec<_> = starts.collect();
    for piece in spare.chunks(PIECE) {
        for entry in piece {
            let place = &mut places[digit(entry)];
            entries[*place] = *entry;
            *place += 1;
        }
        yield_if_needed().await;
    }
    counts
}
