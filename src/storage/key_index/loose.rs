//! A segment's newer tags, in cache lines that the hash picks.

use foldhash::HashMap;

use super::{Tags, prefetch};

const SLOTS: usize = 16;
/// With this many lines, a line stands for 9 bits of a hash and a slot needs only the last 15.
const BLOCK_LINES: usize = 512;
/// Set in every slot that is in use.
const USED: u16 = 1 << 15;
/// Until it has this many tags it has no lines, as they would be nearly empty.
const MOST_WITHOUT_LINES: usize = 512;

/// Its slots fill from the first on.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Line {
    keys: [u16; SLOTS],
    tags: [u16; SLOTS],
}

/// All are of one size, so that growing reuses the memory that it frees: a first touch is slow.
type Block = Box<[Line; BLOCK_LINES]>;

fn empty_block() -> Block {
    vec![Line::default(); BLOCK_LINES].try_into().ok().expect("it has that length")
}

#[derive(Default)]
pub(super) struct Loose {
    /// None, or a power of two.
    blocks: Box<[Block]>,
    /// What found its line full.
    overflow: HashMap<u32, Tags>,
    len: usize,
    room: usize,
}

#[inline(always)]
fn key(hash: u32) -> u16 {
    hash as u16 | USED
}

/// Segments fill at one pace. Their limits range from 6 to 12 tags a line, so that they grow in turn.
fn block_room(hash: u32) -> usize {
    6 * BLOCK_LINES + 6 * BLOCK_LINES * usize::from(((hash >> 24) as u8).reverse_bits()) / 256
}

impl Line {
    // Both are folds with no early end, which become a few vector instructions.
    #[inline(always)]
    fn has(&self, hash: u32) -> bool {
        self.keys.iter().fold(false, |any, &other| any | (other == key(hash)))
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.keys.iter().map(|key| key >> 15).sum::<u16>().into()
    }

    #[inline(always)]
    fn push(&mut self, hash: u32, tag: u16) -> bool {
        let slot = self.len();
        if slot < SLOTS {
            (self.keys[slot], self.tags[slot]) = (key(hash), tag);
        }
        slot < SLOTS
    }
}

impl Loose {
    /// `hash` is any of the segment's.
    pub(super) fn with_room(tags: usize, hash: u32) -> Self {
        let blocks = (0..(tags / block_room(hash) + 1).next_power_of_two()).map(|_| empty_block()).collect();
        Self::of_blocks(blocks, hash)
    }

    fn of_blocks(blocks: Box<[Block]>, hash: u32) -> Self {
        Self { room: blocks.len() * block_room(hash), blocks, ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn bytes(&self) -> usize {
        self.blocks.len() * BLOCK_LINES * size_of::<Line>()
            + self.overflow.capacity() * size_of::<(u32, Tags)>() * 6 / 5
    }

    pub(super) fn is_full(&self) -> bool {
        self.len >= self.room.max(MOST_WITHOUT_LINES)
    }

    #[inline(always)]
    fn place_of(&self, hash: u32) -> (usize, usize) {
        let line = (hash as usize % (1 << 24) * self.blocks.len() * BLOCK_LINES) >> 24;
        (line / BLOCK_LINES, line % BLOCK_LINES)
    }

    #[inline(always)]
    fn line(&self, hash: u32) -> Option<&Line> {
        let (block, line) = self.place_of(hash);
        Some(&self.blocks.get(block)?[line])
    }

    #[inline(always)]
    fn line_mut(&mut self, hash: u32) -> Option<&mut Line> {
        let (block, line) = self.place_of(hash);
        Some(&mut self.blocks.get_mut(block)?[line])
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, hash: u32) {
        self.line(hash).inspect(|&line| prefetch(line));
    }

    #[inline(always)]
    pub(super) fn add_tags(&self, hash: u32, tags: &mut Tags) {
        let line = self.line(hash);
        if let Some(line) = line.filter(|line| line.has(hash)) {
            let mut slots =
                (0..SLOTS).fold(0u16, |slots, slot| slots | u16::from(line.keys[slot] == key(hash)) << slot);
            while slots != 0 {
                tags.push(line.tags[slots.trailing_zeros() as usize]);
                slots &= slots - 1;
            }
        }
        if line.is_none_or(|line| line.len() == SLOTS) {
            self.overflow.get(&(hash % (1 << 24))).inspect(|more| tags.extend(*more));
        }
    }

    pub(super) fn tags_mut(&mut self, hash: u32) -> impl Iterator<Item = &mut u16> {
        let (block, line) = self.place_of(hash);
        (self.blocks.get_mut(block).map(|block| &mut block[line]).into_iter())
            .flat_map(|line| line.keys.iter().zip(&mut line.tags))
            .filter_map(move |(&other, tag)| (other == key(hash)).then_some(tag))
            .chain(self.overflow.get_mut(&(hash % (1 << 24))).into_iter().flatten())
    }

    /// Only if it is plain that the hash has no tag, and there is room.
    #[inline(always)]
    pub(super) fn push_first(&mut self, hash: u32, tag: u16) -> bool {
        let pushed = self.len < self.room
            && self.line_mut(hash).is_some_and(|line| !line.has(hash) && line.push(hash, tag));
        self.len += usize::from(pushed);
        pushed
    }

    pub(super) fn push(&mut self, hash: u32, tag: u16) {
        if !self.line_mut(hash).is_some_and(|line| line.push(hash, tag)) {
            self.overflow.entry(hash % (1 << 24)).or_default().push(tag);
        }
        self.len += 1;
    }

    /// Each tag with the last three bytes of its hash. A hash's tags come in their order.
    pub(super) fn entries(&self) -> impl Iterator<Item = (u32, u16)> + Clone {
        let in_line = |(number, line): (usize, &Line)| {
            let high = (number / self.blocks.len()) as u32 * u32::from(USED);
            let slots = line.keys.into_iter().zip(line.tags).take(line.len());
            slots.map(move |(key, tag)| (high | u32::from(key ^ USED), tag))
        };
        self.blocks
            .iter()
            .flat_map(|block| block.iter())
            .enumerate()
            .flat_map(in_line)
            .chain(self.overflowed())
    }

    fn overflowed(&self) -> impl Iterator<Item = (u32, u16)> + Clone {
        self.overflow.iter().flat_map(|(&hash, tags)| tags.iter().map(move |&tag| (hash, tag)))
    }

    /// Splits each line in two, by the next bit of the hashes.
    pub(super) fn grow(&mut self, hash: u32) {
        let (old, mut blocks) = (std::mem::take(&mut self.blocks), Vec::new());
        match old.len().checked_ilog2() {
            None => blocks.push(empty_block()),
            Some(doublings) => old.into_iter().for_each(|block| {
                blocks.extend(block.chunks(BLOCK_LINES / 2).map(|lines| split(lines, 14 - doublings)));
            }),
        }
        let mut grown = Self::of_blocks(blocks.into(), hash);
        self.overflowed().for_each(|(hash, tag)| grown.push(hash, tag));
        *self = Self { len: self.len, ..grown };
    }
}

/// A block from half as many lines, whose keys go by one of their bits.
fn split(lines: &[Line], bit: u32) -> Block {
    let mut block = empty_block();
    for (line, halves) in lines.iter().zip(block.as_chunks_mut::<2>().0) {
        let (mut low, mut high) = (0, 0);
        // An unused slot moves too, as zeros, so that nothing here branches.
        for (&key, &tag) in line.keys.iter().zip(&line.tags) {
            let half = usize::from(key >> bit & 1);
            let slot = if half == 1 { high } else { low } % SLOTS;
            (halves[half].keys[slot], halves[half].tags[slot]) = (key, tag);
            (low, high) = (low + 1 - half, high + half);
        }
    }
    block
}
