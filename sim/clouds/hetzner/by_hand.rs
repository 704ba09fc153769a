//! Lets a test change the project as an operator would in the console. These changes take effect
//! at once, need no request or action, and ignore the quotas.
//!
//! A method panics if it is asked for something impossible. One that changes a server returns
//! whether the server exists.

use std::sync::Arc;
use std::time::Duration;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::call::Reference;
use super::catalogue::Location;
use super::firewalls::Firewall;
use super::images::Image;
use super::json::merge;
use super::labels::{self, Labels};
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
    /// The image's name or id.
    pub image: Option<&'a str>,
    pub labels: &'a [(&'a str, &'a str)],
    /// The networks to attach it to. Each must have a free address in the location's network zone.
    pub networks: &'a [Id],
    pub age: Duration,
    /// The server stays in this status until something changes it.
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
            "a server named {} exists already",
            new.name
        );

        let location = Location::named(new.location);
        let type_index = project.type_index(new.server_type);
        let mut identity = project.new_identity(new.name, labels::from_pairs(new.labels));
        identity.created -= new.age;
        let id = identity.id;

        let image = new.image.map(|image| {
            let wanted = Reference::Text(image.to_owned());
            project
                .image_for(&wanted, &project.server_types[type_index])
                .expect("the image suits the server")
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
            let interface = network
                .choose_addresses(location, &Attachment::default())
                .expect("the network has a free address in the zone");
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

    /// While a server is locked, the API refuses every change to it with 423 `locked`.
    pub fn lock_server(&self, id: Id, locked: bool) -> bool {
        self.edit_server(id, |server| server.locked = locked)
    }

    /// Replaces all of the server's labels.
    pub fn relabel_server(&self, id: Id, labels: &[(&str, &str)]) -> bool {
        self.edit_server(id, |server| {
            server.identity.labels = labels::from_pairs(labels)
        })
    }

    /// Merges `patch`, such as `{"status": "hibernating"}`, into the server's JSON from now on.
    /// Filters and actions still use the unpatched values.
    pub fn patch_server(&self, id: Id, patch: &Value) -> bool {
        self.edit_server(id, |server| {
            merge(server.patch.get_or_insert_default(), patch)
        })
    }

    /// Gives the server a null image, and a key and enum values that no client knows. Its status and
    /// architecture do not change, since clients act on those.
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

    /// Adds a 20 GB snapshot that was taken just now. `architecture` is `x86` or `arm`.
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
        let mut project = self.project();
        let image = project.images.get_mut(&id).expect("the image exists");
        Arc::make_mut(image).ready = ready;
    }

    /// Gives a system image's name to a new build, as Hetzner does. Existing servers keep showing
    /// the old build.
    pub fn rebuild_image(&self, name: &str) {
        let mut project = self.project();
        let old_builds: Vec<Arc<Image>> = project
            .images
            .values()
            .filter(|image| image.identity.name == name)
            .cloned()
            .collect();

        for old in old_builds {
            let identity = project.new_identity(name, Labels::new());
            let image = Image {
                identity,
                ..Image::clone(&old)
            };
            project.images.insert(image.identity.id, Arc::new(image));
        }
    }

    /// Removes the image. Servers that were created from it show a null image from now on.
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
        let identity = project.new_identity(name, Labels::new());
        let id = identity.id;
        let network = Network::new(identity, parse(range), subnets.collect());
        project.networks.insert(id, network);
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

    /// Removes the firewall even if it is in use.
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
        let ip = ips.get_mut(&primary_ip).expect("the address exists");
        ip.auto_delete = auto_delete;
    }
}
