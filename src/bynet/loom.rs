//! Checks the ring and the doorbell under every interleaving that the memory model allows.

mod doorbell;
mod ring;

mod sync {
    pub(crate) use loom::{
        cell::UnsafeCell,
        sync::{
            Arc,
            atomic::{AtomicBool, AtomicUsize, Ordering, fence},
        },
    };
}

use loom::{sync::Notify, thread};

#[test]
fn a_ring_keeps_order_as_it_wraps() {
    loom::model(|| {
        let (mut producer, mut consumer) = ring::ring(2);
        let sender =
            thread::spawn(move || (0..3).filter(|&item| producer.push(item).is_ok()).collect::<Vec<_>>());
        let mut received: Vec<_> = (0..2).filter_map(|_| consumer.pop()).collect();
        let sent = sender.join().unwrap();
        received.extend(std::iter::from_fn(|| consumer.pop()));
        assert!(sent.len() >= 2);
        assert_eq!(received, sent);
    });
}

/// A lost wake-up would leave the receiver waiting, which loom reports as a deadlock.
#[test]
fn a_sleeping_receiver_is_always_woken() {
    loom::model(|| {
        let (mut producer, mut consumer) = ring::ring(2);
        let shared = sync::Arc::new((doorbell::Doorbell::default(), Notify::new()));
        let theirs = shared.clone();
        thread::spawn(move || {
            for item in 0..2 {
                producer.push(item).unwrap();
                if theirs.0.ring() {
                    theirs.1.notify();
                }
            }
        });
        let mut received = Vec::new();
        while received.len() < 2 {
            match consumer.pop() {
                Some(item) => received.push(item),
                None if shared.0.may_sleep(|| consumer.len() == 0) => {
                    shared.1.wait();
                    shared.0.wake_up();
                }
                None => {}
            }
        }
        assert_eq!(received, [0, 1]);
    });
}
