//! Tests of the real binary, through its command line and its socket.

pub mod support;

mod bench;
mod definitions;
mod files;
mod loads;
mod manual;
mod queries;
mod reliability;
mod scans;
mod server;
mod statements;
mod transactions;
