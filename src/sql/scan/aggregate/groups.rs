//! Gives each row the number of its group, and counts each group's rows.

use std::cell::OnceCell;
use std::ops::Range;

use ampdb_storage::PAGE_ROWS;

use super::entries::{Counts, Renumbering};
use super::keys::Key;
use super::records::Records;
use super::slots::{self, Layout};
use crate::scan::selection::Selection;
use crate::scan::vector::kernels::{map, zip};
use crate::scan::vector::mask::{SET, count_tag};
use crate::scan::vector::{Buffer, Integers};

/// Up to this many slots, a vector pass over the page for each group beats one scalar pass.
const FEW_SLOTS: u64 = 16;

/// Which rows are in which group. Groups count from 1.
pub enum Assignment {
    /// A row is in the member whose tag it has. No member's tag is 0.
    Tagged { tags: Buffer<u8>, members: Vec<Member> },
    /// Each row's group. Rejected rows are in group 0.
    Numbered(Buffer<i32>),
}

pub struct Member {
    pub tag: u8,
    pub group: usize,
    pub rows: usize,
}

impl Assignment {
    fn of_slots(slots: &Integers, selection: &Selection, few: bool) -> Self {
        let lanes = || slots.to_narrow();
        if let Some(slot) = slots.as_constant() {
            let tags =
                selection.mask().map_or_else(|| Buffer::filled(selection.len(), SET), |mask| mask.0.clone());
            return Self::Tagged {
                tags,
                members: vec![Member { tag: SET, group: slot as usize, rows: selection.count() }],
            };
        }
        let tags = match (few, selection.mask()) {
            (false, None) => return Self::Numbered(lanes()),
            (false, Some(mask)) => {
                return Self::Numbered(zip(&lanes(), mask, |slot, set| slot & i32::from(set as i8)));
            }
            (true, None) => map(&lanes(), |slot| slot as u8),
            (true, Some(mask)) => zip(&lanes(), mask, |slot, set| slot as u8 & set),
        };
        let member =
            |slot| Member { tag: slot as u8, group: slot as usize, rows: count_tag(&tags, slot as u8) };
        Self::Tagged {
            members: (slots.min..=slots.max).map(member).filter(|member| member.rows > 0).collect(),
            tags,
        }
    }

    /// Each row's group, however it is held.
    pub fn numbers(&self) -> Buffer<i32> {
        match self {
            Self::Numbered(numbers) => numbers.clone(),
            Self::Tagged { tags, members } => match &members[..] {
                &[Member { tag, group, .. }] => map(tags, move |t| if t == tag { group as i32 } else { 0 }),
                _ => map(tags, i32::from),
            },
        }
    }
}

enum Index {
    Slots(Layout),
    Records(Records),
}

impl Index {
    fn keys(&self, numbers: &[u32]) -> Vec<Key> {
        match self {
            Self::Slots(layout) => layout.keys(numbers),
            Self::Records(records) => records.keys(numbers),
        }
    }
}

pub struct Groups {
    index: Index,
    pub counts: Counts,
    /// The numbers of the groups that have rows, once they are asked for.
    used: OnceCell<Vec<u32>>,
}

impl Groups {
    pub const MOST_KEYS: usize = 64;

    pub fn new() -> Self {
        Self { index: Index::Slots(Layout::default()), counts: Counts::default(), used: OnceCell::new() }
    }

    /// For input that grouping would hardly shrink: each row is a group.
    pub fn of_single_rows(keys: usize) -> Self {
        Self { index: Index::Records(Records::new(keys, false)), ..Self::new() }
    }

    pub fn len(&self) -> usize {
        self.counts.used()
    }

    /// One more than the greatest number that a group can have so far.
    pub fn end(&self) -> usize {
        1 + match &self.index {
            Index::Slots(layout) => layout.slots() as usize,
            Index::Records(records) => records.len(),
        }
    }

    pub fn bytes(&self) -> usize {
        let records = if let Index::Records(records) = &self.index { records.bytes() } else { 0 };
        records + self.counts.bytes() + self.len() * size_of::<u32>()
    }

    pub fn is_hashed(&self) -> bool {
        matches!(self.index, Index::Records(_))
    }

    /// Whether rows are handled a vector at a time, so that rejected ones cost little.
    pub fn are_few(&self) -> bool {
        matches!(&self.index, Index::Slots(layout) if layout.slots() <= FEW_SLOTS)
    }

    /// The numbers and the keys of some groups, which count from 0 in no particular order.
    pub fn list(&self, groups: Range<usize>) -> (&[u32], Vec<Key>) {
        let numbers = &self.used.get_or_init(|| self.counts.used_numbers())[groups];
        (numbers, self.index.keys(numbers))
    }

    /// Widens the slots to cover these keys, or changes to hashing if that would take over `most_slots`.
    pub fn make_room(&mut self, keys: &[Key], most_slots: u64) -> Option<Renumbering> {
        let layout = match &self.index {
            Index::Slots(layout) if !layout.covers(keys) => layout,
            _ => return None,
        };
        let mut index = match layout.widened(keys, most_slots.max(slots::SMALL)) {
            Some(wider) => Index::Slots(wider),
            None => Index::Records(Records::new(keys.len(), true)),
        };
        let (old, mut new) = (self.counts.used_numbers(), Vec::with_capacity(self.len()));
        for slots in old.chunks(PAGE_ROWS) {
            let keys = layout.keys(slots);
            new.extend_from_slice(&match &mut index {
                Index::Slots(wider) => wider.numbers(&keys, slots.len()).to_narrow(),
                Index::Records(records) => records.numbers(&keys, None),
            });
        }
        self.index = index;
        let renumbering = Renumbering { old, new, end: self.end() };
        self.counts.renumber(&renumbering);
        Some(renumbering)
    }

    /// There must be room for the keys.
    pub fn assign(&mut self, keys: &[Key], selection: &Selection) -> Assignment {
        let few = self.are_few();
        let assignment = match &mut self.index {
            Index::Slots(layout) => {
                Assignment::of_slots(&layout.numbers(keys, selection.len()), selection, few)
            }
            Index::Records(records) => Assignment::Numbered(records.numbers(keys, selection.mask())),
        };
        self.counts.add(&assignment, self.end());
        self.used.take();
        assignment
    }
}
