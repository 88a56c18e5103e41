//! What a variance is made from.

/// Kept by Welford's method, because a plain sum of squares loses the digits that matter.
#[derive(Clone, Copy, Default)]
pub struct Moments {
    count: f64,
    pub mean: f64,
    pub squared_deviations: f64,
}

impl Moments {
    #[inline(always)]
    pub fn add(&mut self, value: f64) {
        self.count += 1.0;
        let deviation = value - self.mean;
        // This division does not wait for the previous row's mean.
        self.mean += deviation * (1.0 / self.count);
        self.squared_deviations += deviation * (value - self.mean);
    }
}
