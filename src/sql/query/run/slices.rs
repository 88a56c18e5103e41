//! Reads two tables side by side in Row ID order, a slice of the row hashes at a time.
//!
//! A table's runs are each in that order. So a scan gives all rows of one slice before any of the next by
//! reading that part of every run, and no row is compared or moved.

use std::{cell::RefCell, ops::RangeInclusive, pin::Pin, rc::Rc, task::Poll};

use ampdb_rows::hash;
use arrow::array::RecordBatch;
use futures::{
    Stream, StreamExt, ready,
    stream::{LocalBoxStream, Peekable, poll_fn},
};

use super::Batches;
use crate::query::{
    compile::{Compiled, evaluate_all},
    error::Result,
};

/// The parts of `hashes` whose leading `bits` are equal, in order.
pub fn of_hashes(hashes: RangeInclusive<u32>, bits: u32) -> impl Iterator<Item = RangeInclusive<u32>> {
    let (start, end, rest) = (*hashes.start(), *hashes.end(), u32::MAX >> bits);
    let slices = (0..1 << bits).map(move |slice: u32| slice.unbounded_shl(32 - bits));
    slices.map(move |first| first.max(start)..=(first | rest).min(end)).filter(|slice| !slice.is_empty())
}

/// Batches that each lie within one slice, in the slices' order.
pub struct Sliced(Rc<RefCell<Peekable<Numbered>>>);

type Numbered = LocalBoxStream<'static, Result<(u32, RecordBatch)>>;

impl Sliced {
    /// `key` has the hash by which the rows are stored. No batch is empty.
    pub fn new(batches: Batches, key: Vec<Compiled>, bits: u32) -> Self {
        let numbered = batches.map(move |batch| {
            let batch = batch?;
            let hash = hash::of_arrays(&evaluate_all(&key, &batch.slice(0, 1))?)[0];
            Ok((hash.0 >> (32 - bits), batch))
        });
        Self(Rc::new(RefCell::new(numbered.boxed_local().peekable())))
    }

    /// The batches of one slice. Those left of earlier slices are dropped.
    pub fn slice(&self, wanted: u32) -> Batches {
        let source = self.0.clone();
        let batches = poll_fn(move |context| {
            let mut source = source.borrow_mut();
            loop {
                if matches!(ready!(Pin::new(&mut *source).poll_peek(context)), Some(Ok((slice, _))) if *slice > wanted)
                {
                    return Poll::Ready(None);
                }
                match ready!(Pin::new(&mut *source).poll_next(context)) {
                    Some(Ok((slice, _))) if slice < wanted => {}
                    next => return Poll::Ready(next.map(|next| Ok(next?.1))),
                }
            }
        });
        batches.boxed_local()
    }
}
