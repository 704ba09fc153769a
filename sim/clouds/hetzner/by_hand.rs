//! What an operator does in the console: no request, no action, no quota and no waiting.
//!
//! Set-up that makes no sense is a panic. A change to a server returns whether the server exists.

use std::sync::Arc;
use std::time::Duration;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::call::Reference;
use super::catalogue::Location;
use super::firewalls::Firewall;
use super::images::Image;
use super::json::merge;
use super::labels;
use super::networks::{Attachment, Network, Subnet};
use super::primary_ips::{Family, PrimaryIp};
use super::resources::PlacementGroup;
use super::servers::{Server, ServerStatus};
use super::{Hetzner, Id};

/// A server to add by hand. It gets a public address of each family.
#[derive(Clone, Copy, Debug)]
pub struct NewServer<'a> {
    pub name: &'a str,
    pub server_type: &'a str,
    pub location: &'a str,
    /// A name or an id.
    pub image: Option<&'a str>,
    pub labels: &'a [(&'a str, &'a str)],
    /// Each needs a free address in the location's zone.
    pub networks: &'a [Id],
    pub age: Duration,
    /// It stays in this status until something changes it.
    pub status: ServerStatus,
}

impl<'a> NewServer<'a> {
    /// A cx23 in fsn1 that has run Ubuntu for a day.
    pub fn named(name: &'a str) -> Self {
        Self {
            name,
            server_type: "cx23",
            location: "fsn1",
            image: Some("ubuntu-24.04"),
            labels: &[],
            networks: &[],
            age: Duration::from_secs(86_400),
            status: ServerStatus::Running,
        }
    }
}

impl Hetzner {
    pub fn add_server(&self, new: NewServer) -> Id {
        let project = &mut *self.project();
        assert!(
            project.servers.id_of(new.name).is_none(),
            "{} exists",
            new.name
        );
        let location = Location::named(new.location);
        let type_index = project.type_index(new.server_type);
        let mut identity = project.new_identity(new.name, labels::from_pairs(new.labels));
        identity.created -= new.age;
        let id = identity.id;
        let image = new.image.map(|image| {
            let image = project.image_for(
                &Reference::Text(image.to_owned()),
                &project.server_types[type_index],
            );
            image.expect("the image suits the server")
        });
        let mut server = Server {
            status: new.status,
            image,
            ipv4: Some(project.assign_primary_ip(id, None, Family::Ipv4, location)),
            ipv6: Some(project.assign_primary_ip(id, None, Family::Ipv6, location)),
            ..Server::new(identity, type_index, location)
        };
        for network in new.networks {
            let network = project
                .networks
                .get_mut(network)
                .expect("the network exists");
            let interface = network.find_room(location, &Attachment::default());
            let interface = interface.expect("the network has a free address in the zone");
            network.join(id, interface.clone());
            server.interfaces.push(interface);
        }
        project.servers.insert(server, project.now);
        id
    }

    /// Removes the server even if it is protected or locked.
    pub fn remove_server(&self, id: Id) -> bool {
        self.project().remove_server(id)
    }

    pub fn stop_server(&self, id: Id) -> bool {
        self.set_server_status(id, ServerStatus::Off)
    }

    pub fn set_server_status(&self, id: Id, status: ServerStatus) -> bool {
        self.edit_server(id, |server| server.status = status)
    }

    pub fn protect_server(&self, id: Id, protected: bool) -> bool {
        self.edit_server(id, |server| server.protected = protected)
    }

    /// Every change through the API gets 423 `locked`.
    pub fn lock_server(&self, id: Id, locked: bool) -> bool {
        self.edit_server(id, |server| server.locked = locked)
    }

    /// Replaces all of the server's labels.
    pub fn relabel_server(&self, id: Id, labels: &[(&str, &str)]) -> bool {
        self.edit_server(id, |server| {
            server.identity.labels = labels::from_pairs(labels)
        })
    }

    /// Lays `patch` over the server's JSON from now on, such as `{"status": "hibernating"}`.
    /// Filters and behaviour still go by the real values.
    pub fn patch_server(&self, id: Id, patch: &Value) -> bool {
        self.edit_server(id, |server| {
            merge(server.patch.get_or_insert_default(), patch)
        })
    }

    /// Gives the server a null image, a key and enum values that no client knows.
    /// Its status and architecture stay, since clients act on those.
    pub fn make_server_odd(&self, id: Id) -> bool {
        let patch = json!({
            "image": null,
            "server_type": {"cpu_type": "burstable", "storage_type": "tiered", "category": "novel"},
            "novelty": {"enabled": true},
        });
        self.patch_server(id, &patch)
    }

    fn edit_server(&self, id: Id, change: impl FnOnce(&mut Server)) -> bool {
        let project = &mut *self.project();
        project.servers.edit(id, project.now, change)
    }

    /// Adds a 20 GB snapshot, made now, for `x86` or `arm`.
    pub fn add_snapshot(
        &self,
        description: &str,
        architecture: &str,
        labels: &[(&str, &str)],
    ) -> Id {
        let mut project = self.project();
        let identity = project.new_identity("", labels::from_pairs(labels));
        let id = identity.id;
        let image = Image {
            identity,
            description: description.to_owned(),
            architecture: architecture.to_owned(),
            disk_gb: 20,
            ready: true,
            deprecation: None,
        };
        project.images.insert(id, Arc::new(image));
        id
    }

    /// A snapshot that is not ready has the status `creating`, and no server can be made from it.
    pub fn set_snapshot_ready(&self, id: Id, ready: bool) {
        let images = &mut self.project().images;
        Arc::make_mut(images.get_mut(&id).expect("the image exists")).ready = ready;
    }

    /// Gives a system image's name to a new build, as Hetzner does. Servers keep showing the old one.
    pub fn rebuild_image(&self, name: &str) {
        let mut project = self.project();
        let builds = project
            .images
            .values()
            .filter(|it| it.identity.name == name);
        for old in Vec::from_iter(builds.cloned()) {
            let identity = project.new_identity(name, Default::default());
            let image = Image {
                identity,
                ..Image::clone(&old)
            };
            project.images.insert(image.identity.id, Arc::new(image));
        }
    }

    /// Servers that were made from it show a null image from now on.
    pub fn remove_image(&self, id: Id) -> bool {
        self.project().images.remove(&id).is_some()
    }

    /// Each subnet is a range and a network zone, such as `("10.1.0.0/17", "eu-central")`.
    pub fn add_network(&self, name: &str, range: &str, subnets: &[(&str, &str)]) -> Id {
        let parse = |range: &str| range.parse::<Ipv4Net>().expect("the range is in CIDR form");
        let subnets = subnets
            .iter()
            .map(|(range, zone)| Subnet::new(parse(range), zone));
        let mut project = self.project();
        let identity = project.new_identity(name, labels::from_pairs(&[]));
        let id = identity.id;
        project
            .networks
            .insert(id, Network::new(identity, parse(range), subnets.collect()));
        id
    }

    pub fn add_firewall(&self, name: &str, labels: &[(&str, &str)]) -> Id {
        let mut project = self.project();
        let identity = project.new_identity(name, labels::from_pairs(labels));
        let id = identity.id;
        project.firewalls.insert(id, Firewall::new(identity));
        id
    }

    pub fn attach_firewall(&self, firewall: Id, server: Id) {
        let firewalls = &mut self.project().firewalls;
        let firewall = firewalls.get_mut(&firewall).expect("the firewall exists");
        firewall.servers.insert(server);
    }

    pub fn apply_firewall_by_labels(&self, firewall: Id, selector: &str) {
        let firewalls = &mut self.project().firewalls;
        let firewall = firewalls.get_mut(&firewall).expect("the firewall exists");
        firewall.selector = Some(selector.to_owned());
    }

    /// Removes it even if it is in use.
    pub fn remove_firewall(&self, id: Id) -> bool {
        self.project().firewalls.remove(&id).is_some()
    }

    pub fn add_ssh_key(&self, name: &str, labels: &[(&str, &str)]) -> Id {
        let mut project = self.project();
        let identity = project.new_identity(name, labels::from_pairs(labels));
        let id = identity.id;
        project.ssh_keys.insert(id, identity);
        id
    }

    pub fn add_placement_group(&self, name: &str, labels: &[(&str, &str)]) -> Id {
        let mut project = self.project();
        let identity = project.new_identity(name, labels::from_pairs(labels));
        let id = identity.id;
        project
            .placement_groups
            .insert(id, PlacementGroup::new(identity));
        id
    }

    /// Adds an unassigned IPv4 address that outlives the servers that use it.
    pub fn add_primary_ip(&self, name: &str, location: &str, labels: &[(&str, &str)]) -> Id {
        let mut project = self.project();
        let identity = project.new_identity(name, labels::from_pairs(labels));
        let id = identity.id;
        let ip = PrimaryIp::new(identity, Family::Ipv4, Location::named(location));
        project.primary_ips.insert(id, ip);
        id
    }

    /// With `auto_delete`, the address is deleted with its server.
    pub fn set_auto_delete(&self, primary_ip: Id, auto_delete: bool) {
        let ips = &mut self.project().primary_ips;
        ips.get_mut(&primary_ip)
            .expect("the address exists")
            .auto_delete = auto_delete;
    }
}
