//! Stand-in GPU hardware, and real sshd and controller processes, for tests.

mod sshd;
mod wait;

pub use sshd::Sshd;
pub use wait::{eventually, skip};
