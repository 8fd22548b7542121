//! Stand-in GPU hardware, and real sshd and controller processes, for tests.

mod wait;

pub use wait::{eventually, skip};
