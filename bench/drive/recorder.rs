//! One thread's measurements.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Serializer, V2Serializer};

use crate::report::Failure;

/// The times of one measurement, and what its threads share.
pub struct Window<'a> {
    /// When the warm-up starts.
    pub opens: Instant,
    pub starts: Instant,
    pub ends: Instant,
    /// When answers that are still missing are given up on.
    pub deadline: Instant,
    pub interval: Duration,
    pub stop: &'a AtomicBool,
    /// For the progress line.
    pub done: AtomicU64,
}

impl<'a> Window<'a> {
    pub fn new(warm_up: Duration, duration: Duration, timeout: Duration, stop: &'a AtomicBool) -> Window<'a> {
        let opens = Instant::now();
        let (starts, ends) = (opens + warm_up, opens + warm_up + duration);
        let interval = (duration / 200).max(Duration::from_millis(200));
        Window { opens, starts, ends, deadline: ends + timeout, interval, stop, done: AtomicU64::new(0) }
    }

    pub fn stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}

/// Nanoseconds to three digits. It grows to fit any latency.
pub fn histogram() -> Histogram<u64> {
    Histogram::new(3).expect("three digits are allowed")
}

/// What one thread saw of one operation.
pub struct Tally {
    pub name: String,
    /// Successes, those of the warm-up included.
    pub acknowledged: u64,
    /// Requests that fell due and were never sent, because the server had not caught up.
    pub unsent: u64,
    pub errors: BTreeMap<String, Failure>,
    pub intervals: Vec<Interval>,
    open: Interval,
    latencies: Histogram<u64>,
}

#[derive(Default)]
pub struct Interval {
    pub index: u32,
    pub count: u64,
    pub rows: u64,
    /// Serialized, as a whole histogram takes 200 KB.
    pub latencies: Vec<u8>,
}

impl Tally {
    pub fn new(name: &str) -> Tally {
        Tally {
            name: name.to_owned(),
            acknowledged: 0,
            unsent: 0,
            errors: BTreeMap::new(),
            intervals: Vec::new(),
            open: Interval::default(),
            latencies: histogram(),
        }
    }

    /// `rows` is what a bulk load stored.
    pub fn succeed(&mut self, window: &Window, due: Instant, now: Instant, rows: u64) {
        self.acknowledged += 1;
        if now >= window.starts {
            self.record(window, due, now, 1);
            self.open.count += 1;
            self.open.rows += rows;
        }
    }

    /// Records requests that are still waiting to be sent, with the time that they have waited so far.
    pub fn abandon(&mut self, window: &Window, due: Instant, now: Instant, count: u64) {
        self.unsent += count;
        self.record(window, due, now, count);
    }

    pub fn fail(&mut self, kind: &str, example: &str) {
        let new = || Failure { count: 0, example: example.chars().take(300).collect() };
        self.errors.entry(kind.to_owned()).or_insert_with(new).count += 1;
    }

    fn record(&mut self, window: &Window, due: Instant, now: Instant, count: u64) {
        let index = ((now - window.starts).as_nanos() as u64 / window.interval.as_nanos() as u64) as u32;
        if index != self.open.index {
            self.close_interval();
            self.open.index = index;
        }
        self.latencies.record_n((now - due).as_nanos() as u64, count).expect("the histogram grows");
    }

    pub fn close_interval(&mut self) {
        if !self.latencies.is_empty() {
            V2Serializer::new().serialize(&self.latencies, &mut self.open.latencies).expect("a Vec takes it");
            self.intervals.push(std::mem::take(&mut self.open));
            self.latencies.reset();
        }
    }
}
