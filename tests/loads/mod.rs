//! Tests of loads.
