//! The davit program between a real control plane and simulated clouds: see `docs/contributing/testing.md`.

#![cfg(feature = "sim")]

mod autoscaler;
mod controller_managers;
pub mod harness;
#[path = "../cloudstack/live_cloud/mod.rs"]
pub mod live_cloud;
mod scheduler;
