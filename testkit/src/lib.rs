//! Stand-in GPU hardware, and real sshd and controller processes, for tests.

mod controller;
mod machine;
mod sshd;
mod wait;

pub use controller::{Answer, Api, Controller};
pub use machine::{AmdCard, AppleGpu, DriverFailure, Machine, NvidiaCapture, NvidiaCard, captures};
pub use sshd::Sshd;
pub use wait::{eventually, skip};
