//! Merges the sorted streams of several AMPs into one.

use std::{cmp::Ordering, sync::Arc};

use futures::{Stream, TryStreamExt, stream::try_unfold};

/// A batch of rows in order.
pub trait Sorted {
    fn rows(&self) -> usize;
    fn compare(&self, row: usize, other: &Self, other_row: usize) -> Ordering;
}

/// The next rows in order, each as a place in `batches` and a row of that batch.
pub struct Merged<B> {
    pub batches: Vec<Arc<B>>,
    pub rows: Vec<(usize, usize)>,
}

struct Cursor<S, B> {
    input: S,
    /// Breaks ties, so that equal rows always come in the same order.
    rank: usize,
    batch: Arc<B>,
    place: usize,
    row: usize,
}

/// Gives up to `batch_rows` rows at a time. Each input has its own credit, so waiting for one never
/// keeps another's sender from making room.
pub fn merge<B, E, S>(inputs: Vec<S>, batch_rows: usize) -> impl Stream<Item = Result<Merged<B>, E>>
where
    B: Sorted,
    S: Stream<Item = Result<B, E>> + Unpin,
{
    try_unfold((inputs, Vec::new()), move |(unopened, mut heap)| async move {
        for (rank, mut input) in unopened.into_iter().enumerate() {
            if let Some(batch) = next_batch(&mut input).await? {
                heap.push(Cursor { input, rank, batch, place: 0, row: 0 });
            }
        }
        (0..heap.len()).rev().for_each(|at| sift_down(&mut heap, at));
        let mut merged = Merged { batches: Vec::new(), rows: Vec::new() };
        for cursor in &mut heap {
            cursor.place = merged.batches.len();
            merged.batches.push(cursor.batch.clone());
        }
        while let Some(least) = heap.first_mut().filter(|_| merged.rows.len() < batch_rows) {
            merged.rows.push((least.place, least.row));
            least.row += 1;
            if least.row == least.batch.rows() {
                match next_batch(&mut least.input).await? {
                    Some(batch) => {
                        (least.batch, least.place, least.row) = (batch.clone(), merged.batches.len(), 0);
                        merged.batches.push(batch);
                    }
                    None => drop(heap.swap_remove(0)),
                }
            }
            sift_down(&mut heap, 0);
        }
        Ok((!merged.rows.is_empty()).then_some((merged, (Vec::new(), heap))))
    })
}

async fn next_batch<B: Sorted, E>(
    input: &mut (impl Stream<Item = Result<B, E>> + Unpin),
) -> Result<Option<Arc<B>>, E> {
    while let Some(batch) = input.try_next().await? {
        if batch.rows() > 0 {
            return Ok(Some(Arc::new(batch)));
        }
    }
    Ok(None)
}

fn sift_down<S, B: Sorted>(heap: &mut [Cursor<S, B>], mut at: usize) {
    let before = |a: &Cursor<S, B>, b: &Cursor<S, B>| {
        a.batch.compare(a.row, &b.batch, b.row).then(a.rank.cmp(&b.rank)).is_lt()
    };
    loop {
        let children = 2 * at + 1..(2 * at + 3).min(heap.len());
        let least =
            children.fold(at, |least, child| if before(&heap[child], &heap[least]) { child } else { least });
        if least == at {
            return;
        }
        heap.swap(at, least);
        at = least;
    }
}
