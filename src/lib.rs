//! Node groups on Hetzner Cloud and Apache CloudStack for Kubernetes' cluster-autoscaler.
//!
//! davit is a program, not a library: see `docs/contributing/architecture.md` for a map of the modules.

mod backend;
mod catalogue;
mod check;
mod cli;
mod clock;
mod clouds;
mod config;
mod engine;
mod expander;
mod explain;
mod fleet;
mod grpc;
mod init;
mod kubernetes;
mod migrate;
mod model;
mod prompt;
mod purchase;
mod purge;
mod redact;
mod replace;
mod scheduling;
mod server;
mod settings;
mod setup;
mod status;
mod stdout;
mod telemetry;
mod transport;
mod trial;
mod userdata;

// These modules are not part of the product, so they live outside `src/`. They belong to this crate
// so that an installed binary can run its demo without a second package.
#[cfg(feature = "sim")]
#[path = "../sim/demo/mod.rs"]
mod demo;
#[cfg(feature = "fuzz")]
#[path = "../fuzz/parsers.rs"]
mod fuzz;
#[cfg(feature = "sim")]
#[path = "../sim/clouds/mod.rs"]
mod sim;
#[cfg(all(test, feature = "sim"))]
#[path = "../sim/simulation/mod.rs"]
mod simulation;
#[cfg(feature = "sim")]
#[doc(hidden)]
#[path = "../sim/testing.rs"]
pub mod testing;

// Test code that the unit tests share with the integration tests imports `davit::testing` in both.
#[cfg(all(test, feature = "sim"))]
extern crate self as davit;

pub use cli::main;
