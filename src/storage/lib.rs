//! One AMP's disk: log, pages, runs, merging and cache.
