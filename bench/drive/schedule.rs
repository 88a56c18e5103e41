//! When requests are due.

use std::time::{Duration, Instant};

use super::recorder::Window;

/// How long after the end a request that was due in time may still be sent.
const GRACE: Duration = Duration::from_secs(1);

/// In a closed loop a request is due when a connection is free. In an open loop it is due at a fixed
/// time whatever the server does, so a stall shows in every request that it held up.
pub struct Schedule {
    /// Requests a second. `None` is a closed loop.
    rate: Option<f64>,
    /// Spreads the threads' requests between each other's, as a share of the gap between two.
    phase: f64,
    taken: u64,
}

impl Schedule {
    pub fn new(rate: Option<f64>, thread: u32, threads: u32) -> Schedule {
        let threads = f64::from(threads);
        Schedule { rate: rate.map(|rate| rate / threads), phase: f64::from(thread) / threads, taken: 0 }
    }

    fn due(&self, window: &Window, rate: f64) -> Instant {
        window.opens + Duration::from_secs_f64((self.taken as f64 + self.phase) / rate)
    }

    /// When the next request is due, or `None` if no more will be sent.
    pub fn next(&self, window: &Window, now: Instant) -> Option<Instant> {
        let due = self.rate.map_or(now, |rate| self.due(window, rate));
        (due < window.ends && now < window.ends + GRACE && !window.stopped()).then_some(due)
    }

    /// Takes the next request if it is due.
    pub fn take(&mut self, window: &Window, now: Instant) -> Option<Instant> {
        let due = self.next(window, now).filter(|due| *due <= now)?;
        self.taken += 1;
        Some(due)
    }

    /// Takes what was due and never sent, as due times with counts. A huge backlog comes in groups.
    pub fn take_backlog(&mut self, window: &Window) -> Vec<(Instant, u64)> {
        let Some(rate) = self.rate.filter(|_| !window.stopped()) else { return Vec::new() };
        let total = ((window.ends - window.opens).as_secs_f64() * rate - self.phase).ceil() as u64;
        let group = total.saturating_sub(self.taken).div_ceil(10_000);
        let mut backlog = Vec::new();
        while self.taken < total && self.due(window, rate) < window.ends {
            let count = group.min(total - self.taken);
            backlog.push((self.due(window, rate), count));
            self.taken += count;
        }
        backlog
    }
}
