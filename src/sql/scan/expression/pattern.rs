//! Text equality and LIKE, on a page's bytes where they lie.

use ampdb_rows::unpadded;
use ampdb_storage::{Strings, Values, prefetch};
use memchr::memmem::Finder;

use super::like::{self, Token};
use crate::scan::selection::Selection;
use crate::scan::vector::Mask;
use crate::scan::vector::kernels::map;
use crate::scan::vector::mask::SET;
use crate::scan::vector::{Buffer, mask::byte};

const PREFETCH_BYTES: usize = 2048;

/// What is done to the text before it is matched. Only pages of ASCII are changed here.
#[derive(Clone, Copy, PartialEq)]
pub enum Case {
    Kept,
    Upper,
    Lower,
    /// Capitals, without trailing blanks.
    Folded,
}

/// Text that starts with `prefix`, ends with `suffix`, and has each of `middle` in order between them.
pub struct Pattern {
    prefix: Literal,
    middle: Vec<Finder<'static>>,
    /// `None` if nothing may follow the prefix.
    suffix: Option<Literal>,
    /// The whole pattern, if it has a `_`. The parts above then only find candidates.
    tokens: Option<Vec<Token>>,
    case: Case,
    negated: bool,
}

/// Bytes whose first eight can be compared at once.
struct Literal {
    bytes: Vec<u8>,
    head: u64,
    head_mask: u64,
}

impl Literal {
    fn new(text: &[u8]) -> Self {
        let head = u64::from_le_bytes(std::array::from_fn(|i| text.get(i).copied().unwrap_or(0)));
        Self { bytes: text.into(), head, head_mask: !u64::MAX.unbounded_shl(8 * text.len().min(8) as u32) }
    }

    /// False only if it is not at `start`.
    #[inline(always)]
    fn may_start(&self, bytes: &[u8], start: usize) -> bool {
        prefetch(bytes.as_ptr().wrapping_add(start + PREFETCH_BYTES));
        let head = bytes.get(start..start + 8).and_then(<[u8]>::first_chunk);
        head.is_none_or(|head| u64::from_le_bytes(*head) & self.head_mask == self.head)
    }

    /// Whether `bytes` start with it.
    #[inline(always)]
    fn starts(&self, bytes: &[u8]) -> bool {
        match bytes.first_chunk() {
            Some(head) if self.bytes.len() <= 8 => u64::from_le_bytes(*head) & self.head_mask == self.head,
            Some(head) => u64::from_le_bytes(*head) == self.head && bytes.starts_with(&self.bytes),
            None => bytes.starts_with(&self.bytes),
        }
    }
}

impl Pattern {
    pub fn equal(text: &str, case: Case, negated: bool) -> Self {
        let (prefix, suffix) =
            (Literal::new(text.as_bytes()), (case == Case::Folded).then(|| Literal::new(&[])));
        Self { prefix, middle: Vec::new(), suffix, tokens: None, case, negated }
    }

    pub fn like(pattern: &str, case: Case, negated: bool) -> Option<Self> {
        let tokens = like::parse(pattern)?;
        let mut pieces = like::pieces(&tokens).into_iter();
        let (prefix, suffix) =
            (Literal::new(&pieces.next()?), pieces.next_back().map(|last| Literal::new(&last)));
        let middle =
            pieces.filter(|piece| !piece.is_empty()).map(|piece| Finder::new(&piece).into_owned()).collect();
        let tokens = tokens.contains(&Token::Character).then_some(tokens);
        Some(Self { prefix, middle, suffix, tokens, case, negated })
    }

    pub fn apply(&self, column: usize, selection: &Selection) -> Option<Mask> {
        let Values::Strings(strings) = selection.stored(column)?.chunk.values() else { return None };
        let changed = match self.case {
            Case::Kept => None,
            _ if !strings.bytes().is_ascii() => return None,
            Case::Lower => Some(map(strings.bytes(), |byte| byte.to_ascii_lowercase())),
            Case::Upper | Case::Folded => Some(map(strings.bytes(), |byte| byte.to_ascii_uppercase())),
        };
        let strings = changed.as_ref().map_or(strings, |bytes| strings.with_bytes(bytes));
        let matches = match selection.rows().chosen {
            Some(rows) if rows.len() * 4 < selection.page_rows() => {
                Mask::collect(rows.iter().map(|&row| self.matches(strings, row as usize)))
            }
            _ => selection.pick(self.match_all(strings, selection.page_rows())),
        };
        Some(if self.negated { matches.not() } else { matches })
    }

    #[inline(always)]
    fn matches(&self, strings: Strings, row: usize) -> bool {
        let text = strings.get(row);
        match (&self.tokens, self.case) {
            (Some(tokens), _) => like::matches(tokens, text),
            (None, Case::Folded) => *unpadded(text) == self.prefix.bytes,
            (None, _) => self.has_parts(strings, row),
        }
    }

    #[inline(always)]
    fn has_parts(&self, strings: Strings, row: usize) -> bool {
        let (bytes, offsets) = (strings.bytes(), strings.offsets());
        let (start, end) = (offsets[row] as usize, offsets[row + 1] as usize);
        let after_prefix = start + self.prefix.bytes.len();
        let Some(suffix) = &self.suffix else {
            return (after_prefix == end) & self.prefix.starts(&bytes[start..]);
        };
        let before_suffix = end.saturating_sub(suffix.bytes.len());
        let ends_match = (after_prefix + suffix.bytes.len() <= end)
            & self.prefix.starts(&bytes[start..])
            & suffix.starts(&bytes[before_suffix..]);
        if self.middle.is_empty() || !ends_match {
            return ends_match;
        }
        let after = |rest: &'_ [u8], piece: &Finder| piece.find(rest).map(|at| at + piece.needle().len());
        self.middle
            .iter()
            .try_fold(after_prefix, |at, piece| Some(at + after(&bytes[at..before_suffix], piece)?))
            .is_some()
    }

    fn match_all(&self, strings: Strings, rows: usize) -> Mask {
        let offsets = &strings.offsets()[..=rows];
        let longest = self.middle.iter().max_by_key(|piece| piece.needle().len());
        let Some(longest) = longest.filter(|piece| piece.needle().len() > self.prefix.bytes.len()) else {
            return self.match_ends(strings, offsets);
        };

        // One search through the whole page is far quicker than one for each short value.
        let bytes = &strings.bytes()[..offsets[rows] as usize];
        let settles = self.tokens.is_none()
            && self.middle.len() == 1
            && self.prefix.bytes.is_empty()
            && self.suffix.iter().all(|s| s.bytes.is_empty());
        Self::marking(rows, |marks| {
            let mut row = 0;
            while let Some(found) = longest.find(&bytes[offsets[row] as usize..]) {
                let at = offsets[row] + found as u32;
                row += row_holding(&offsets[row + 1..], at);
                let inside = at as usize + longest.needle().len() <= offsets[row + 1] as usize;
                if inside && (settles || self.matches(strings, row)) {
                    marks[row] = SET;
                }
                row += 1;
            }
        })
    }

    /// Goes by the prefix or the suffix. One pass without branches leaves few rows to look at closely.
    fn match_ends(&self, strings: Strings, offsets: &[u32]) -> Mask {
        let (bytes, rows) = (strings.bytes(), offsets.len() - 1);
        let (prefix, suffix) = (&self.prefix, self.suffix.as_ref().map_or(0, |suffix| suffix.bytes.len()));
        let least = (prefix.bytes.len() + suffix) as u32;
        let spare = if self.suffix.is_some() { u32::MAX - least } else { 0 };
        let ends = offsets.iter().zip(&offsets[1..]);
        let fits = move |start: u32, end: u32| end.wrapping_sub(start).wrapping_sub(least) <= spare;
        let candidates = match &self.suffix {
            Some(last) if suffix > prefix.bytes.len() => Mask::collect(ends.map(|(&start, &end)| {
                fits(start, end) & last.may_start(bytes, (end as usize).saturating_sub(suffix))
            })),
            _ => Mask::collect(
                ends.map(|(&start, &end)| fits(start, end) & prefix.may_start(bytes, start as usize)),
            ),
        };
        Self::marking(rows, |marks| {
            for &row in candidates.positions().iter() {
                marks[row as usize] = byte(self.matches(strings, row as usize));
            }
        })
    }

    fn marking(rows: usize, mark: impl FnOnce(&mut [u8])) -> Mask {
        Mask(Buffer::build(rows, |marks| {
            marks.fill(0);
            mark(marks);
        }))
    }
}

/// How many of the rising `ends` are at or before `at`.
#[inline(always)]
fn row_holding(ends: &[u32], at: u32) -> usize {
    let mut passed = 0;
    for ends in ends.as_chunks::<16>().0 {
        let count = ends.iter().map(|&end| u32::from(end <= at)).sum::<u32>() as usize;
        passed += count;
        if count < ends.len() {
            return passed;
        }
    }
    passed + ends[passed..].partition_point(|&end| end <= at)
}
