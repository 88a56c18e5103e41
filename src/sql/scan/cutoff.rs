//! For ORDER BY with LIMIT: drops the rows that can no longer be among the first, before their other
//! columns are decoded. The sort that follows still decides.

use std::collections::BinaryHeap;

use ampdb_rows::{Result, Slice};
use ampdb_storage::StringAt;
use arrow::compute::SortOptions;

use super::expression::{Expression, NodeId, Program};
use super::selection::Selection;
use super::vector::kernels::{map, zip};
use super::vector::{Buffer, Class, Data, Mask, Vector};

/// Beyond this, too few rows are dropped to pay for the heap.
const MOST_ROWS: usize = 1 << 18;

/// Only the first `count` rows in the order of `key`, and those that tie with the last, are wanted.
#[derive(Clone, Debug)]
pub struct Top {
    pub key: Expression,
    pub options: SortOptions,
    pub count: usize,
}

pub struct Cutoff {
    key: NodeId,
    options: SortOptions,
    count: usize,
    /// The least ranks so far.
    best: BinaryHeap<i64>,
}

impl Cutoff {
    pub fn new(program: &mut Program, top: &Top) -> Option<Self> {
        let key = program.add(&top.key).ok()?;
        let usable = Class::of(program.data_type(key)) != Class::Other
            && (1..=MOST_ROWS).contains(&top.count)
            && !datafusion::physical_expr_common::physical_expr::is_volatile(&top.key);
        usable.then(|| Self { key, options: top.options, count: top.count, best: BinaryHeap::new() })
    }

    pub fn apply(&mut self, program: &Program, selection: &mut Selection) -> Result<()> {
        if let Some(contenders) = self.stored_contenders(program, selection) {
            selection.keep(contenders);
            if selection.count() == 0 {
                return Ok(());
            }
        }
        selection.compact_below(32);
        let keys = match program.evaluate(self.key, selection) {
            Some(keys) => keys,
            None => {
                selection.compact();
                program.interpret(self.key, selection)?
            }
        };
        let ranks = self.ranks(&keys);
        let contenders = |limit| Mask::test(&ranks, move |rank| rank <= limit);
        let limit = self.limit();
        selection.keep(contenders(limit));
        if selection.count() == 0 {
            return Ok(());
        }
        let mut offer = |rank: i64| {
            if self.best.len() < self.count {
                self.best.push(rank);
            } else if let Some(mut worst) = self.best.peek_mut().filter(|worst| rank < **worst) {
                *worst = rank;
            }
        };
        match selection.mask() {
            Some(mask) => mask.positions().iter().for_each(|&row| offer(ranks[row as usize])),
            None => ranks.iter().copied().for_each(offer),
        }
        if self.limit() < limit {
            selection.keep(contenders(self.limit()));
        }
        Ok(())
    }

    /// Rules rows out by their page's bounds or encoded values, if the key is a column.
    fn stored_contenders(&self, program: &Program, selection: &Selection) -> Option<Mask> {
        let (column, limit) = (program.as_column(self.key)?, self.limit());
        let range = if self.options.descending { !limit..=i64::MAX } else { i64::MIN..=limit };
        let within = selection.stored(column)?.within(&range, selection.rows())?;
        // NULLs are left for the ranks to judge.
        Some(selection.validity(column).map_or(within.clone(), |valid| within.or(&valid.not())))
    }

    fn limit(&self) -> i64 {
        self.best.peek().copied().filter(|_| self.best.len() == self.count).unwrap_or(i64::MAX)
    }

    /// A row that sorts before another never has a greater rank. Unequal rows may tie.
    fn ranks(&self, keys: &Vector) -> Buffer<i64> {
        let ascending = match (&keys.data, keys.ordinals()) {
            (Data::Coded { codes, words }, _) => word_ranks(Slice::of(words), &codes.to_narrow()),
            (_, ordinals) => ordinals.expect("all but coded values have ordinals").to_wide(),
        };
        let ranks = if self.options.descending { map(&ascending, |rank| !rank) } else { ascending };
        let null = if self.options.nulls_first { i64::MIN } else { i64::MAX };
        match &keys.valid {
            Some(valid) => zip(&ranks, valid, move |rank, set| if set != 0 { rank } else { null }),
            None => ranks,
        }
    }
}

/// By row, since a lookup's table can have far more words than a page has rows.
fn word_ranks(words: Slice, codes: &[i32]) -> Buffer<i64> {
    let codes = codes.iter().map(|&code| code as usize);
    match words {
        Slice::Bytes { offsets, data } => Buffer::collect(codes.map(|code| {
            let head = StringAt::new(data, offsets[code] as usize, offsets[code + 1] as usize).head();
            (head as i64).swap_bytes() ^ i64::MIN
        })),
        Slice::I128(values) => {
            Buffer::collect(codes.map(|code| values[code].clamp(i64::MIN.into(), i64::MAX.into()) as i64))
        }
        _ => unreachable!("only bytes and long decimals are coded"),
    }
}
