//! A simulated Apache CloudStack management server, as an ordinary user sees it.
//!
//! Tests add to it with the methods in `setup`, disturb it with those in `controls`, and read it
//! with those in `inspect`. These methods accept either a name or an id, and panic if the simulator
//! has no such object.
//!
//! Inside the simulator, objects refer to each other by serial number. `ids` turns serial numbers
//! into the UUIDs that the API shows.

mod addresses;
mod catalog;
mod cks;
mod cks_scaling;
mod console;
mod controls;
mod defaults;
mod deploy;
mod deploy_params;
mod error;
mod ids;
mod inspect;
mod jobs;
mod kubectl;
mod lifecycle;
mod listing;
mod lookups;
pub mod params;
mod quota;
mod rules;
mod server;
mod settings;
mod setup;
pub mod signature;
mod tags;
#[cfg(test)]
mod tests;
mod vm;
mod vm_list;
mod world;

use bytes::Bytes;
use http::{Request, Response};
use parking_lot::{Mutex, MutexGuard};

use super::{Api, SimMachine};
use crate::clock::Clock;
use world::World;

pub use catalog::{Access, Network, NetworkKind, Offering, Template, Zone};
pub use cks::NodeRole;
pub use defaults::TEMPLATE;
pub use deploy::{Deploy, Failure};
pub use inspect::Volume;
pub use kubectl::KubernetesNode;
pub use rules::RuleKind;
pub use settings::{CKS_ROLE, NoCapacity, Quota, Release, Settings, Throttle};
pub use setup::{NewCluster, NewVm};
pub use vm::VmState;

pub const API_KEY: &str = "Simulated-ApiKey_0123";
pub const SECRET_KEY: &str = "Simulated-SecretKey_4567";

/// The `cloud-config` file for a simulator served at `endpoint`.
pub fn cloud_config(endpoint: &str) -> String {
    format!("[Global]\napi-url = {endpoint}\napi-key = {API_KEY}\nsecret-key = {SECRET_KEY}\n")
}

pub struct CloudStack {
    clock: Clock,
    world: Mutex<World>,
}

impl CloudStack {
    /// A cloud with two zones, a catalog and no VMs.
    pub fn new(clock: Clock) -> Self {
        let world = Mutex::new(World::empty(clock.now()));
        let cloud = Self { clock, world };
        cloud.world().add_defaults();
        cloud
    }

    /// Locks the world, and brings it up to the present.
    fn world(&self) -> MutexGuard<'_, World> {
        let mut world = self.world.lock();
        world.advance(self.clock.now());
        world
    }
}

impl Api for CloudStack {
    const BASE_PATH: &'static str = server::PATH;

    fn operation(&self, request: &Request<Bytes>) -> String {
        params::command(request)
    }

    fn answer(&self, request: &Request<Bytes>) -> Response<Bytes> {
        self.world().answer(request)
    }

    fn machines(&self) -> Vec<SimMachine> {
        self.world().machines()
    }
}
