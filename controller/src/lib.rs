//! The gpuyard controller: server and command line. docs/architecture.md has the map.

pub mod accounts;
pub mod admission;
pub mod api;
pub mod app;
pub mod cli;
pub mod clock;
pub mod config;
pub mod container;
pub mod data_dir;
pub mod demo;
pub mod doctor;
pub mod failure;
pub mod fleet;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
pub mod health;
pub mod history;
pub mod ingest;
pub mod inventory;
pub mod link;
pub mod metrics;
pub mod model;
pub mod monitor;
pub mod nodes;
pub mod pages;
pub mod poll;
pub mod ray;
pub mod reservations;
pub mod secret;
pub mod server;
pub mod service;
mod ssh;
pub mod store;
#[cfg(test)]
mod testing;
pub mod view;
mod weak_map;
pub mod webhook;

pub use gpuyard_helper::wire;
