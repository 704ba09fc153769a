//! What tests can see without making a request.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::Value;

use super::budget::RateBudget;
use super::create::CreateAttempt;
use super::firewalls::Firewall;
use super::json::Json;
use super::project::Project;
use super::resources::{placement_group_json, ssh_key_json};
use super::servers::{Server, ServerStatus};
use super::{Hetzner, Id};
use crate::sim::SimMachine;

impl Hetzner {
    pub fn server_id(&self, name: &str) -> Option<Id> {
        self.project().servers.id_of(name)
    }

    pub fn server_count(&self) -> usize {
        self.project().servers.iter().len()
    }

    pub fn server_json(&self, id: Id) -> Option<Value> {
        let project = self.project();
        Some(project.server_json(project.servers.get(id)?).value())
    }

    /// The body of the request that made the server; `None` for one that was added by hand.
    pub fn create_request(&self, server: Id) -> Option<Value> {
        serde_json::from_slice(&self.project().servers.get(server)?.request).ok()
    }

    /// Whether a packet from `source` gets through to the server's public interface.
    pub fn admits(&self, server: Id, source: IpAddr, protocol: &str, port: u16) -> bool {
        let project = self.project();
        let server = &project
            .servers
            .get(server)
            .expect("the server exists")
            .identity;
        let mut firewalls = project
            .firewalls
            .values()
            .filter(|firewall| firewall.applies_to(server))
            .peekable();
        firewalls.peek().is_none()
            || firewalls.any(|firewall| firewall.admits(source, protocol, port))
    }

    pub fn primary_ip_json(&self, id: Id) -> Option<Value> {
        Some(self.project().primary_ips.get(&id)?.json().value())
    }

    /// The accepted ones among the latest 1,000 creates, oldest first.
    pub fn accepted_creates(&self) -> Vec<CreateAttempt> {
        self.creates(false)
    }

    /// The refused ones among the latest 1,000 creates, oldest first.
    pub fn refused_creates(&self) -> Vec<CreateAttempt> {
        self.creates(true)
    }

    pub fn accepted_create_count(&self) -> u64 {
        self.project().creates.accepted
    }

    pub fn refused_create_count(&self) -> u64 {
        self.project().creates.refused
    }

    fn creates(&self, refused: bool) -> Vec<CreateAttempt> {
        let latest = &self.project().creates.latest;
        let wanted = latest
            .iter()
            .filter(|attempt| attempt.refusal.is_some() == refused);
        wanted.cloned().collect()
    }

    pub fn rate_remaining(&self, budget: RateBudget) -> u32 {
        let mut project = self.project();
        let now = project.now;
        project.budget(budget).remaining(now)
    }

    /// Everything that the project owns, under keys such as `servers/5000000001`, to compare before
    /// and after. A server's type and image are given by id, since the catalogue is not the project's.
    pub fn inventory(&self) -> BTreeMap<String, Value> {
        fn entries(
            kind: &str,
            all: impl Iterator<Item = Json>,
        ) -> impl Iterator<Item = (String, Value)> {
            all.map(move |json| {
                let mut value = json.value();
                for key in ["server_type", "image"] {
                    if let Some(embedded) = value.get_mut(key) {
                        *embedded = embedded["id"].clone();
                    }
                }
                (format!("{kind}/{}", value["id"]), value)
            })
        }
        let project = self.project();
        let snapshots = project.images.values().filter(|image| image.is_snapshot());
        entries(
            "servers",
            project
                .servers
                .iter()
                .map(|server| project.server_json(server)),
        )
        .chain(entries(
            "primary_ips",
            project.primary_ips.values().map(|ip| ip.json()),
        ))
        .chain(entries(
            "placement_groups",
            project.placement_groups.values().map(placement_group_json),
        ))
        .chain(entries(
            "networks",
            project.networks.values().map(|network| network.json()),
        ))
        .chain(entries(
            "firewalls",
            project.firewalls.values().map(Firewall::json),
        ))
        .chain(entries(
            "ssh_keys",
            project.ssh_keys.values().map(ssh_key_json),
        ))
        .chain(entries("images", snapshots.map(|image| image.json())))
        .collect()
    }
}

impl Project {
    pub fn machines(&self) -> Vec<SimMachine> {
        self.servers
            .iter()
            .map(|server| self.machine(server))
            .collect()
    }

    fn machine(&self, server: &Server) -> SimMachine {
        let server_type = &self.server_types[server.type_index];
        let image = server.image.map(|id| match self.images.get(&id) {
            Some(image) if !image.is_snapshot() => image.identity.name.clone(),
            _ => id.to_string(),
        });
        SimMachine {
            id: server.identity.id.to_string(),
            name: server.identity.name.clone(),
            machine_type: server_type.identity.name.clone(),
            location: server.location.name().to_owned(),
            location_id: server.location.identity.id.to_string(),
            image: image.unwrap_or_default(),
            running: server.status == ServerStatus::Running,
            arm: server_type.architecture() == "arm",
            cpus: server_type.cores,
            memory_mib: server_type.memory_gb * 1024,
            disk_gb: server_type.disk_gb,
            marks: server.identity.labels.clone(),
            user_data: server.user_data.to_vec(),
        }
    }
}
