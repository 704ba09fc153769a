//! The zones, networks, offerings and templates with which every simulated cloud starts.

use std::time::Duration;

use jiff::Timestamp;

use super::addresses::Address;
use super::catalog::{Network, NetworkKind, Offering, Template, Zone};
use super::world::World;

/// The template of VMs and clusters that name no other.
pub const TEMPLATE: &str = "ubuntu-capi-image v1.34.1";

impl World {
    pub fn add_defaults(&mut self) {
        // The catalog is a month old, so that whatever a test adds to it is newer.
        let installed = self.earlier(Duration::from_secs(30 * 86_400));

        self.add_default_zone("zone-1", "203.0.113", installed);
        self.add_default_zone("zone-2", "198.51.100", installed);
        self.add_network(Network {
            kind: NetworkKind::Tier("vpc".into()),
            ..Network::new("tier", "zone-1")
        });
        self.add_network(Network {
            kind: NetworkKind::Shared,
            ..Network::new("shared", "zone-1")
        });

        for offering in offerings() {
            let name = offering.name.clone();
            self.offerings.add(&name, None, installed, offering);
        }
        for template in templates() {
            let name = template.name.clone();
            self.templates.add(&name, None, installed, template);
        }

        self.disk_offerings.add("Data Disk", None, self.now, 20);
        self.key_pairs.add("ops", None, self.now, ());
        self.affinity_groups.add("spread", None, self.now, None);
        self.security_groups.add("default", None, self.now, ());
        self.security_groups.add("nodes", None, self.now, ());
    }

    /// Adds a zone with the network `nodes` and five free public addresses that begin with `prefix`.
    fn add_default_zone(&mut self, name: &str, prefix: &str, installed: Timestamp) {
        let zone = self.zones.add(name, None, installed, Zone::new(name));
        self.add_network(Network::new("nodes", name));

        for host in 10..15 {
            let ip = format!("{prefix}.{host}");
            let address = Address {
                zone,
                ..Address::default()
            };
            self.addresses.add(&ip, None, installed, address);
        }
    }
}

fn offerings() -> [Offering; 7] {
    [
        Offering::new("Small Instance", 2, 4096),
        Offering::new("Medium Instance", 4, 8192),
        Offering::new("Large Instance", 8, 16_384),
        Offering::custom("Custom Instance"),
        Offering {
            cpu_mhz: Some(2000),
            limits: Some((2..=16, 2048..=65_536)),
            ..Offering::custom("Constrained Instance")
        },
        Offering {
            root_disk_gib: Some(100),
            ..Offering::new("Fixed Disk Instance", 4, 8192)
        },
        Offering {
            gpu: Some(("Tesla T4".into(), 1)),
            ..Offering::new("GPU Instance", 8, 32_768)
        },
    ]
}

fn templates() -> [Template; 3] {
    [
        Template::new(TEMPLATE),
        Template::new("ubuntu-capi-image v1.34.10"),
        Template {
            arm: true,
            ..Template::new("ubuntu-capi-image-arm64 v1.34.1")
        },
    ]
}
