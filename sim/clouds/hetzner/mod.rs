//! A simulated Hetzner Cloud project.
//!
//! It starts with the public catalogue, the network `nodes` (10.0.0.0/16, with the subnets
//! 10.0.1.0/24 and 10.0.2.0/24 in `eu-central`), the firewall `nodes` and the SSH key `ops`.
//! Servers boot in 15 s, and there is no quota. Where Hetzner does not document what happens, a
//! comment says so beside the choice made here.

mod actions;
mod budget;
mod by_hand;
mod call;
mod catalogue;
mod create;
mod firewalls;
mod images;
mod inspect;
mod json;
mod labels;
mod listing;
mod networks;
mod primary_ips;
mod project;
mod quota;
mod resources;
mod routes;
mod servers;
mod switches;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use http::{Request, Response};
use parking_lot::{Mutex, MutexGuard};

use super::{Api, SimMachine};
use crate::clock::Clock;
use project::Project;

pub use budget::RateBudget;
pub use by_hand::NewServer;
pub use create::CreateAttempt;
pub use quota::Quota;
pub use servers::ServerStatus;

pub type Id = u64;

/// The token that a new project accepts.
pub const TOKEN: &str = "simulated0hetzner0token00000000000000000000000000000000000000000";
/// A token that may only read.
pub const READ_ONLY_TOKEN: &str =
    "simulated0hetzner0reader0000000000000000000000000000000000000000";
/// The password of every server that is created without an SSH key.
pub const ROOT_PASSWORD: &str = "simulated-root-password";
/// The id of the network `nodes`.
pub const NETWORK_ID: Id = 9;
/// The id of the firewall `nodes`.
pub const FIREWALL_ID: Id = 11;
/// The id of the SSH key `ops`.
pub const SSH_KEY_ID: Id = 13;

pub struct Hetzner {
    clock: Clock,
    project: Mutex<Project>,
}

impl Hetzner {
    pub const TOKEN: &str = TOKEN;

    pub fn new(clock: Clock) -> Self {
        let project = Mutex::new(Project::new(clock.now()));
        Self { clock, project }
    }

    /// Locks the project, and brings it up to the present.
    fn project(&self) -> MutexGuard<'_, Project> {
        let mut project = self.project.lock();
        project.advance(self.clock.now());
        project
    }
}

impl Api for Hetzner {
    const BASE_PATH: &'static str = "/v1";

    fn operation(&self, request: &Request<Bytes>) -> String {
        let (pattern, _) = call::route(request);
        format!("{} {pattern}", request.method())
    }

    fn answer(&self, request: &Request<Bytes>) -> Response<Bytes> {
        self.project().answer(request)
    }

    fn machines(&self) -> Vec<SimMachine> {
        self.project().machines()
    }
}
