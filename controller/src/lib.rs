//! The gpuyard controller: server and command line. docs/architecture.md has the map.

pub mod config;
pub mod webhook;
pub mod monitor;
pub mod doctor;
pub mod nodes;
pub mod poll;
pub mod reservations;
pub mod fleet;
pub mod accounts;
pub mod secret;
pub mod admission;
pub mod failure;
pub mod health;
pub mod ingest;
pub mod cli;
pub mod clock;
pub mod data_dir;
pub mod history;
pub mod link;
pub mod model;
mod ssh;
pub mod store;
pub mod view;

pub use gpuyard_helper::wire;
