//! The AMPs' executors and the rings between them.
//!
//! A *node* is a thread with a mailbox: nodes `0..amps()` are the AMPs, and a dedicated gatekeeper is
//! the next one. A message is a closure, which runs on the node that it is sent to. Messages from one
//! node to another arrive in order. Receivers always drain their rings, so sending never waits: data
//! is held back by a stream's credit instead.

mod call;
mod doorbell;
mod executor;
mod merge;
mod node;
mod on_node;
mod probe;
mod reactor;
mod ring;
mod scheduler;
mod simulation;
mod stream;
mod sync;
mod threads;

pub use call::{Answer, Reply, ask, broadcast, call, reply};
pub use executor::{Priority, at_priority, halt, sleep, spawn, yield_if_needed};
pub use merge::{Merged, Sorted, merge};
pub use node::{amps, here, install, local, on, ring_depth, send};
pub use on_node::OnNode;
pub use probe::StartError;
pub use reactor::{Readiness, submit};
pub use simulation::{Halted, Simulation};
pub use stream::{Closed, Receiver, Sender, stream};
pub use threads::{Bynet, available_cores};
