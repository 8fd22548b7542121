//! Reads a machine's GPUs without privilege. It reports facts and judges nothing.

pub mod wire;
