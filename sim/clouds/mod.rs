//! Simulated clouds for the tests, the benchmarks and `davit demo`.
//!
//! They are written from the clouds' documented behaviour and share no type with the backends,
//! so that a mistake in a backend is not mirrored here.

pub mod cloudstack;
pub mod hetzner;
mod wire;

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{Request, Response};

pub use wire::{Fault, Served, Simulator};

/// A cloud's API as a state machine. It runs no task of its own: on each call it catches up with
/// [`crate::clock::Clock`].
pub trait Api: Send + Sync + 'static {
    /// The path of the API's base URL, such as `/v1`.
    const BASE_PATH: &'static str;

    /// The name under which the request is counted and faults are injected into it, such as
    /// `POST /servers`, `GET /servers/{id}` or `listZones`.
    fn operation(&self, request: &Request<Bytes>) -> String;

    fn answer(&self, request: &Request<Bytes>) -> Response<Bytes>;

    /// Every machine that exists now, in order of creation.
    fn machines(&self) -> Vec<SimMachine>;
}

/// A machine as a test sees it, whichever cloud it is in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SimMachine {
    pub id: String,
    pub name: String,
    pub machine_type: String,
    pub location: String,
    pub location_id: String,
    pub image: String,
    pub running: bool,
    pub arm: bool,
    pub cpus: u32,
    pub memory_mib: u64,
    pub disk_gb: u64,
    /// Hetzner labels or CloudStack details.
    pub labels: BTreeMap<String, String>,
    pub user_data: Vec<u8>,
}
