//! What tests can see without making a request.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::Value;

use super::budget::RateBudget;
use super::create::CreateAttempt;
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
        let server = project.servers.get(id)?;
        Some(project.server_json(server).value())
    }

    /// The body of the request that created the server, or `None` if it was added by hand.
    pub fn create_request(&self, server: Id) -> Option<Value> {
        let project = self.project();
        let server = project.servers.get(server)?;
        serde_json::from_slice(&server.request).ok()
    }

    /// Whether a packet from `source` gets through to the server's public interface.
    pub fn admits(&self, server: Id, source: IpAddr, protocol: &str, port: u16) -> bool {
        let project = self.project();
        let server = project.servers.get(server).expect("the server exists");
        let mut firewalls = project
            .firewalls
            .values()
            .filter(|firewall| firewall.applies_to(&server.identity))
            .peekable();

        // A server without a firewall accepts every packet.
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
        latest
            .iter()
            .filter(|attempt| attempt.refusal.is_some() == refused)
            .cloned()
            .collect()
    }

    pub fn rate_remaining(&self, budget: RateBudget) -> u32 {
        let mut project = self.project();
        let now = project.now;
        project.budget(budget).remaining(now)
    }

    /// Everything that the project owns, under keys such as `servers/5000000001`, so that a test can
    /// compare the project before and after. A server's type and image appear as ids, because a
    /// change in the catalogue is not a change to the project.
    pub fn inventory(&self) -> BTreeMap<String, Value> {
        let mut inventory = BTreeMap::new();
        let mut add = |kind: &str, json: Json| {
            let mut value = json.value();
            for key in ["server_type", "image"] {
                if let Some(embedded) = value.get_mut(key) {
                    *embedded = embedded["id"].clone();
                }
            }
            inventory.insert(format!("{kind}/{}", value["id"]), value);
        };

        let project = self.project();
        for server in project.servers.iter() {
            add("servers", project.server_json(server));
        }
        for ip in project.primary_ips.values() {
            add("primary_ips", ip.json());
        }
        for group in project.placement_groups.values() {
            add("placement_groups", placement_group_json(group));
        }
        for network in project.networks.values() {
            add("networks", network.json());
        }
        for firewall in project.firewalls.values() {
            add("firewalls", firewall.json());
        }
        for key in project.ssh_keys.values() {
            add("ssh_keys", ssh_key_json(key));
        }
        for snapshot in project.images.values().filter(|image| image.is_snapshot()) {
            add("images", snapshot.json());
        }

        inventory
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
            labels: server.identity.labels.clone(),
            user_data: server.user_data.to_vec(),
        }
    }
}
