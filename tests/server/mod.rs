//! The protocol, COPY, and the daemon's life from start to stop.

mod copy;
mod copy_arrow;
mod example;
mod interrupts;
mod login;
mod operations;
mod protocol;
mod values;
