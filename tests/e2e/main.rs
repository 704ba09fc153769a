//! The davit program between a real control plane and simulated clouds: see `docs/testing.md`.

#![cfg(feature = "sim")]

mod autoscaler;
mod controller_managers;
pub mod harness;
mod scheduler;
