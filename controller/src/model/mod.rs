//! The things that gpuyard knows about. No I/O and no clock.

mod link;
mod time;

pub use link::*;
pub use time::*;

/// A node's row. Never used again after the node is removed.
pub type NodeId = i64;
