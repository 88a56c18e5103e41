//! Gives each row the number of its group.
//!
//! Every key is first made an integer. While the keys' ranges multiply to a small number, a row's
//! keys are the digits of a slot in a plain array. After that, groups are found by hashing.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::table::Table;
use crate::scan::selection::Selection;
use crate::scan::vector::kernels::{map, zip};
use crate::scan::vector::mask::{SET, count_tag};
use crate::scan::vector::{ANY, Buffer, Integers, Mask};

/// Up to this many slots, a vector pass over the page for each group beats one scalar pass.
const FEW_SLOTS: usize = 16;
const LEAST_SLOT_LIMIT: u64 = 1 << 12;
const GREATEST_SLOT_LIMIT: u64 = 1 << 23;

/// One key of each of a page's rows.
pub struct Key {
    pub values: Integers,
    pub valid: Option<Mask>,
}

/// Which rows are in which group. Groups count from 1.
pub enum Assignment {
    /// A row is in the member whose tag it has. No member's tag is 0.
    Tagged { tags: Buffer<u8>, members: Vec<Member> },
    /// Each row's group. Rejected rows are in group 0.
    Numbered(Buffer<i32>),
}

impl Assignment {
    /// Each row's group, however it is held.
    pub fn numbers(&self) -> Buffer<i32> {
        match self {
            Self::Numbered(numbers) => numbers.clone(),
            Self::Tagged { tags, members } => {
                let mut group_of = [0; 256];
                members.iter().for_each(|member| group_of[usize::from(member.tag)] = member.group as i32);
                map(tags, |tag| group_of[usize::from(tag)])
            }
        }
    }
}

pub struct Member {
    pub tag: u8,
    pub group: usize,
    pub rows: usize,
}

/// One key's part in a slot's number: `values` integers from `low`, then NULL if `nullable`.
#[derive(Clone, Copy)]
struct Digit {
    low: i64,
    values: i64,
    nullable: bool,
}

impl Digit {
    fn radix(self) -> i64 {
        self.values + i64::from(self.nullable)
    }

    fn high(self) -> i64 {
        self.low + (self.values - 1)
    }

    fn covers(self, key: &Key) -> bool {
        self.low <= key.values.min && key.values.max <= self.high() && (self.nullable || key.valid.is_none())
    }

    /// A digit for `key` and all that `old` covers. With `roomy`, it leaves room where it grew.
    fn covering(key: &Key, old: Option<Self>, roomy: bool) -> Option<Self> {
        let (mut low, mut high, mut nullable) = (key.values.min, key.values.max, key.valid.is_some());
        if let Some(old) = old {
            let spare = if roomy { old.values / 4 + 1 } else { 0 };
            low = if low < old.low { low.saturating_sub(spare) } else { old.low };
            high = if high > old.high() { high.saturating_add(spare) } else { old.high() };
            nullable |= old.nullable;
        }
        (high.abs_diff(low) < GREATEST_SLOT_LIMIT).then(|| Self { low, values: high - low + 1, nullable })
    }
}

enum Index {
    /// Slot 0 is for rejected rows. A slot holds its group, or 0 if it has none yet.
    Direct {
        digits: Vec<Digit>,
        slots: Vec<i32>,
    },
    Hashed(Table),
    /// Grouping would hardly shrink the input, so each row is a group.
    None,
}

pub struct Groups {
    /// For each group, its keys (0 for a NULL), then a word with a bit set for each NULL.
    records: Vec<i64>,
    width: usize,
    index: Index,
    slot_limit: u64,
    seed: u64,
}

impl Groups {
    pub const MOST_KEYS: usize = 64;

    pub fn new(keys: usize, expected_rows: u64) -> Self {
        Self {
            records: Vec::new(),
            width: keys + 1,
            index: Index::Direct { digits: Vec::new(), slots: vec![0; 2] },
            slot_limit: expected_rows.saturating_mul(4).clamp(LEAST_SLOT_LIMIT, GREATEST_SLOT_LIMIT),
            seed: RandomState::default().hash_one(keys),
        }
    }

    pub fn len(&self) -> usize {
        self.records.len() / self.width
    }

    pub fn bytes(&self) -> usize {
        self.records.capacity() * size_of::<i64>()
            + match &self.index {
                Index::Direct { slots, .. } => size_of_val(&slots[..]),
                Index::Hashed(table) => table.bytes(),
                Index::None => 0,
            }
    }

    pub fn is_hashed(&self) -> bool {
        matches!(self.index, Index::Hashed(_))
    }

    /// Whether rows are handled a vector at a time, so that rejected ones cost little.
    pub fn are_few(&self) -> bool {
        matches!(&self.index, Index::Direct { slots, .. } if slots.len() <= FEW_SLOTS + 1)
    }

    pub fn stop_grouping(&mut self) {
        self.index = Index::None;
    }

    /// One key of the groups in a range, which counts from 0.
    pub fn key(
        &self,
        key: usize,
        groups: std::ops::Range<usize>,
    ) -> impl ExactSizeIterator<Item = Option<i64>> + Clone {
        let records =
            self.records[groups.start * self.width..groups.end * self.width].chunks_exact(self.width);
        records.map(move |record| (record[record.len() - 1] >> key & 1 == 0).then_some(record[key]))
    }

    pub fn assign(&mut self, keys: &[Key], selection: &Selection) -> Assignment {
        let (mask, len) = (selection.mask(), selection.len());
        self.make_room(keys);
        let Self { records, width, index, seed, .. } = self;
        let Index::Direct { digits, slots } = index else {
            let table = if let Index::Hashed(table) = index { Some(table) } else { None };
            return Assignment::Numbered(number(table, records, *seed, keys, mask, len));
        };
        let mut group_in = |slot: usize| {
            if slots[slot] == 0 && slot != 0 {
                push_record(records, digits, slot);
                slots[slot] = (records.len() / *width) as i32;
            }
            slots[slot]
        };
        let numbers = slot_numbers(digits, keys, len);
        if numbers.max > FEW_SLOTS as i64 {
            let numbers = numbers.to_narrow();
            let numbers =
                mask.map_or(numbers.clone(), |mask| zip(&numbers, mask, |n, set| n & i32::from(set as i8)));
            return Assignment::Numbered(Buffer::collect(
                numbers.iter().map(|&slot| group_in(slot as usize)),
            ));
        }

        let tags = match (numbers.as_constant(), mask) {
            (Some(_), Some(mask)) => mask.0.clone(),
            (Some(_), None) => Buffer::filled(len, SET),
            (None, Some(mask)) => zip(&numbers.to_narrow(), mask, |slot, set| slot as u8 & set),
            (None, None) => map(&numbers.to_narrow(), |slot| slot as u8),
        };
        let members = (numbers.min..=numbers.max).filter_map(|slot| {
            let (tag, rows) = match numbers.as_constant() {
                Some(_) => (SET, selection.count()),
                None => (slot as u8, count_tag(&tags, slot as u8)),
            };
            (rows > 0).then(|| Member { tag, group: group_in(slot as usize) as usize, rows })
        });
        Assignment::Tagged { members: members.collect(), tags }
    }

    /// Widens the digits to cover these keys, or changes to hashing.
    fn make_room(&mut self, keys: &[Key]) {
        let Index::Direct { digits, slots } = &self.index else { return };
        if digits.len() == keys.len() && digits.iter().zip(keys).all(|(digit, key)| digit.covers(key)) {
            return;
        }
        let roomy = slots.len() as u64 > LEAST_SLOT_LIMIT;
        let wider =
            keys.iter().enumerate().map(|(i, key)| Digit::covering(key, digits.get(i).copied(), roomy));
        let layout = wider.collect::<Option<Vec<_>>>().and_then(|digits| {
            let slots =
                digits.iter().try_fold(1u64, |slots, digit| slots.checked_mul(digit.radix() as u64))?;
            (slots <= self.slot_limit).then_some((digits, slots as usize + 1))
        });
        let records = self.records.chunks_exact(self.width);
        self.index = match layout {
            Some((digits, slots)) => {
                let mut slots = vec![0; slots];
                for (group, record) in (1..).zip(records) {
                    slots[slot_of(record, &digits)] = group;
                }
                Index::Direct { digits, slots }
            }
            None => {
                let hashes = records
                    .map(|record| finish(record.iter().fold(self.seed, |hash, &word| mix(hash, word))));
                let mut table = Table::default();
                table.number(&hashes.collect::<Vec<_>>(), |_, _| false);
                Index::Hashed(table)
            }
        };
    }
}

fn slot_numbers(digits: &[Digit], keys: &[Key], len: usize) -> Integers {
    let mut slots = Integers::constant(len, 1);
    let mut weight = 1;
    for (digit, Key { values, valid }) in digits.iter().zip(keys) {
        let (low, null, step) = (digit.low as i32, digit.values as i32, weight as i32);
        let min = (values.min - digit.low) * weight;
        let part = match valid {
            None if values.min == values.max => Integers::constant(len, min),
            None if (low, step) == (0, 1) => {
                Integers::narrow(values.to_narrow(), min, values.max - digit.low)
            }
            None => {
                let lanes = map(&values.to_narrow(), move |value| value.wrapping_sub(low).wrapping_mul(step));
                Integers::narrow(lanes, min, (values.max - digit.low) * weight)
            }
            Some(valid) => {
                let part = move |value: i32, set| {
                    if set != 0 { value.wrapping_sub(low) } else { null }.wrapping_mul(step)
                };
                Integers::narrow(zip(&values.to_narrow(), valid, part), min, digit.values * weight)
            }
        };
        slots = slots.add(&part, &ANY).expect("slots are few");
        weight *= digit.radix();
    }
    slots
}

fn slot_of(record: &[i64], digits: &[Digit]) -> usize {
    let nulls = record[digits.len()];
    let place = |slot, (i, digit): (usize, &Digit)| {
        slot * digit.radix() + if nulls >> i & 1 == 0 { record[i] - digit.low } else { digit.values }
    };
    digits.iter().enumerate().rfold(0, place) as usize + 1
}

#[inline(never)]
fn push_record(records: &mut Vec<i64>, digits: &[Digit], slot: usize) {
    let (mut rest, mut nulls) = (slot as u32 - 1, 0);
    for (i, digit) in digits.iter().enumerate() {
        let place = i64::from(rest % digit.radix() as u32);
        rest /= digit.radix() as u32;
        records.push(if place < digit.values { digit.low + place } else { 0 });
        nulls |= i64::from(place == digit.values) << i;
    }
    records.push(nulls);
}

#[inline(always)]
fn mix(hash: u64, word: i64) -> u64 {
    let product = (hash ^ word as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    product ^ product >> 32
}

#[inline(always)]
fn finish(hash: u64) -> u32 {
    (hash.wrapping_mul(0xD6E8_FEB8_6659_FD93) >> 32) as u32
}

/// Numbers the rows' groups through `table`, or makes each row a group if there is none.
fn number(
    table: Option<&mut Table>,
    records: &mut Vec<i64>,
    seed: u64,
    keys: &[Key],
    mask: Option<&Mask>,
    len: usize,
) -> Buffer<i32> {
    let mut nulls = Buffer::filled(len, 0i64);
    let mut words = Vec::with_capacity(keys.len() + 1);
    for (i, key) in keys.iter().enumerate() {
        let mut values = key.values.to_wide();
        if let Some(valid) = &key.valid {
            values = zip(&values, valid, |value, set| value & i64::from(set as i8));
            nulls = zip(&nulls, valid, move |nulls, set| nulls | i64::from(set == 0) << i);
        }
        words.push(values);
    }
    words.push(nulls);
    let positions = mask.map(Mask::positions);
    if let Some(positions) = &positions {
        for values in &mut words {
            *values = Buffer::collect(positions.iter().map(|&row| values[row as usize]));
        }
    }

    let words: Vec<&[i64]> = words.iter().map(|values| &values[..]).collect();
    let (width, rows) = (words.len(), words[0].len());
    let numbers = if let Some(table) = table {
        let hashes =
            words.iter().fold(Buffer::filled(rows, seed), |hashes, values| zip(&hashes, values, mix));
        let numbers = table.number(&map(&hashes, finish), |row, number| match (number, &words[..]) {
            (Some(number), [key, nulls]) => records[number * 2..][..2] == [key[row], nulls[row]],
            (Some(number), _) => {
                records[number * width..].iter().zip(&words).all(|(&word, values)| word == values[row])
            }
            (None, _) => {
                records.extend(words.iter().map(|values| values[row]));
                true
            }
        });
        map(&numbers, |number| number + 1)
    } else {
        let first = (records.len() / width) as i32 + 1;
        (0..rows).for_each(|row| records.extend(words.iter().map(|values| values[row])));
        Buffer::collect(first..first + rows as i32)
    };

    let Some(positions) = positions else { return numbers };
    Buffer::build(len, |spread| {
        spread.fill(0);
        positions.iter().zip(&*numbers).for_each(|(&row, &number)| spread[row as usize] = number);
    })
}
