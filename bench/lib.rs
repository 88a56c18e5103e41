//! The load harness and its reports.
