//! Tests of the real binary, through its command line and its socket.

pub mod support;

mod manual;
