//! The real engine on a simulated disk, clock and BYNET, against a model in memory.
//!
//! A seed decides everything, and a failure prints it. `docs/reliability.md` says how to run more.

mod client;
mod crashes;
mod damage;
mod log;
mod machine;
mod maintenance;
mod model;
mod readers;
mod space;
mod statements;
