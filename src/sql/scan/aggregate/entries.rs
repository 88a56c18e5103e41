//! Arrays with an entry for each group number. Number 0 is for rejected rows.

use super::groups::Assignment;
use crate::scan::vector::Mask;

/// How groups' numbers change.
pub struct Renumbering {
    pub old: Vec<u32>,
    pub new: Vec<i32>,
    /// One more than the greatest new number.
    pub end: usize,
}

impl Renumbering {
    pub fn apply<T: Clone>(&self, entries: &mut Vec<T>, initial: T) {
        if entries.is_empty() {
            return;
        }
        let mut moved = vec![initial; self.end];
        for (&old, &new) in self.old.iter().zip(&self.new) {
            if let Some(entry) = entries.get_mut(old as usize) {
                std::mem::swap(entry, &mut moved[new as usize]);
            }
        }
        *entries = moved;
    }
}

/// An array stays empty until it is needed.
pub fn sized<T: Clone>(entries: &mut Vec<T>, end: usize, initial: T) -> &mut [T] {
    entries.resize(end, initial);
    entries
}

pub fn picked<T: Copy>(
    entries: &[T],
    numbers: &[u32],
    initial: T,
) -> impl ExactSizeIterator<Item = T> + Clone {
    numbers.iter().map(move |&number| entries.get(number as usize).copied().unwrap_or(initial))
}

#[inline(never)]
pub fn scatter<T, V: Copy>(entries: &mut [T], numbers: &[i32], values: &[V], add: impl Fn(&mut T, V)) {
    for (&number, &value) in numbers.iter().zip(values) {
        add(&mut entries[number as u32 as usize], value);
    }
}

/// Each group's count of rows. A row changes only a byte, so a million groups stay in the CPU's cache.
#[derive(Default)]
pub struct Counts {
    /// Not 0 once the group has a row.
    recent: Vec<u8>,
    carried: Vec<i64>,
    /// How many groups have a row.
    used: usize,
}

impl Counts {
    pub fn used(&self) -> usize {
        self.used
    }

    pub fn bytes(&self) -> usize {
        self.recent.capacity() + self.carried.capacity() * size_of::<i64>()
    }

    pub fn add(&mut self, assignment: &Assignment, end: usize) {
        let recent = sized(&mut self.recent, end, 0);
        recent[0] = 1;
        let mut fresh = 0;
        match assignment {
            Assignment::Tagged { members, .. } => {
                for member in members {
                    let is_fresh = recent[member.group] == 0;
                    recent[member.group] += u8::from(is_fresh);
                    sized(&mut self.carried, end, 0)[member.group] +=
                        member.rows as i64 - i64::from(is_fresh);
                    fresh += usize::from(is_fresh);
                }
            }
            Assignment::Numbered(numbers) => {
                for &number in numbers.iter() {
                    let count = &mut recent[number as u32 as usize];
                    fresh += usize::from(*count == 0);
                    *count = count.checked_add(1).unwrap_or_else(|| carry(&mut self.carried, number, end));
                }
            }
        }
        self.used += fresh;
    }

    pub fn of(&self, numbers: &[u32]) -> impl ExactSizeIterator<Item = i64> + Clone {
        let parts = picked(&self.recent, numbers, 0).zip(picked(&self.carried, numbers, 0));
        parts.map(|(recent, carried)| i64::from(recent) + carried)
    }

    /// The groups that have a row, in rising order.
    pub fn used_numbers(&self) -> Vec<u32> {
        const STEP: usize = 4096;
        let mut numbers = Vec::with_capacity(self.used);
        for (first, counts) in (1..).step_by(STEP).zip(self.recent.get(1..).unwrap_or_default().chunks(STEP))
        {
            numbers
                .extend(Mask::test(counts, |count| count != 0).positions().iter().map(|place| first + place));
        }
        numbers
    }

    pub fn renumber(&mut self, renumbering: &Renumbering) {
        renumbering.apply(&mut self.recent, 0);
        renumbering.apply(&mut self.carried, 0);
    }
}

/// Carries a full byte, and returns the byte for the row that did not fit.
#[cold]
fn carry(carried: &mut Vec<i64>, number: i32, end: usize) -> u8 {
    sized(carried, end, 0)[number as usize] += i64::from(u8::MAX);
    1
}
