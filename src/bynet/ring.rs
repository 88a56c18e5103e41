//! A bounded lock-free ring with one producer and one consumer.

use crossbeam_utils::CachePadded;

use crate::sync::{Arc, AtomicUsize, Ordering, UnsafeCell};

/// The counts only grow. Slots `popped..pushed` belong to the consumer, and the rest to the producer.
struct Ring<T> {
    slots: Box<[UnsafeCell<Option<T>>]>,
    pushed: CachePadded<AtomicUsize>,
    popped: CachePadded<AtomicUsize>,
}

// SAFETY: a slot belongs to one side at a time, and passes over by a release store of a count.
unsafe impl<T: Send> Sync for Ring<T> {}

impl<T> Ring<T> {
    fn slot(&self, count: usize) -> &UnsafeCell<Option<T>> {
        &self.slots[count & (self.slots.len() - 1)]
    }
}

/// Each side keeps a copy of the other's count, and so seldom touches the other's cache line.
pub(crate) struct Producer<T> {
    ring: Arc<Ring<T>>,
    pushed: usize,
    popped: usize,
}

pub(crate) struct Consumer<T> {
    ring: Arc<Ring<T>>,
    pushed: usize,
    popped: usize,
}

pub(crate) fn ring<T>(capacity: usize) -> (Producer<T>, Consumer<T>) {
    assert!(capacity.is_power_of_two());
    let ring = Arc::new(Ring {
        slots: (0..capacity).map(|_| UnsafeCell::new(None)).collect(),
        pushed: CachePadded::new(AtomicUsize::new(0)),
        popped: CachePadded::new(AtomicUsize::new(0)),
    });
    (Producer { ring: ring.clone(), pushed: 0, popped: 0 }, Consumer { ring, pushed: 0, popped: 0 })
}

impl<T> Producer<T> {
    pub(crate) fn has_room(&mut self, slots: usize) -> bool {
        if self.pushed - self.popped + slots > self.ring.slots.len() {
            self.popped = self.ring.popped.load(Ordering::Acquire);
        }
        self.pushed - self.popped + slots <= self.ring.slots.len()
    }

    /// Gives the item back if the ring is full.
    pub(crate) fn push(&mut self, item: T) -> Result<(), T> {
        if !self.has_room(1) {
            return Err(item);
        }
        // SAFETY: there is room, so the consumer has finished with this slot.
        self.ring.slot(self.pushed).with_mut(|slot| unsafe { *slot = Some(item) });
        self.pushed += 1;
        self.ring.pushed.store(self.pushed, Ordering::Release);
        Ok(())
    }
}

impl<T> Consumer<T> {
    pub(crate) fn len(&mut self) -> usize {
        self.pushed = self.ring.pushed.load(Ordering::Acquire);
        self.pushed - self.popped
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        if self.popped == self.pushed && self.len() == 0 {
            return None;
        }
        // SAFETY: this slot has been pushed, and the producer leaves it alone until it is popped.
        let item = self.ring.slot(self.popped).with_mut(|slot| unsafe { (*slot).take() });
        self.popped += 1;
        self.ring.popped.store(self.popped, Ordering::Release);
        item
    }
}
