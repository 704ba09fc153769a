//! The default world, and what a test can add to it. Each `add_` method returns the new id.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use super::CloudStack;
use super::addresses::{Address, Rule, RuleKind};
use super::catalog::{GuestNetwork, Network, NetworkKind, Offering, Owner, Template, Zone};
use super::cks::{Cluster, NodeRole};
use super::ids::Kind;
use super::vm::{DataVolume, Vm, VmState};
use super::world::World;

/// The template of VMs and clusters that name no other.
pub const TEMPLATE: &str = "ubuntu-capi-image v1.34.1";

/// A VM that someone made earlier. No rule or quota applies to it.
#[derive(Clone, Debug)]
pub struct NewVm {
    pub name: String,
    pub offering: String,
    pub zone: String,
    pub template: String,
    pub network: String,
    pub details: BTreeMap<String, String>,
    pub tags: BTreeMap<String, String>,
    pub age: Duration,
    pub state: VmState,
    pub project: Option<String>,
}

impl NewVm {
    /// A `Small Instance` that has run in `zone-1` for an hour.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            offering: "Small Instance".into(),
            zone: "zone-1".into(),
            template: TEMPLATE.into(),
            network: "nodes".into(),
            details: BTreeMap::new(),
            tags: BTreeMap::new(),
            age: Duration::from_secs(3600),
            state: VmState::Running,
            project: None,
        }
    }

    pub fn detail(mut self, name: &str, value: &str) -> Self {
        self.details.insert(name.into(), value.into());
        self
    }

    pub fn tag(mut self, key: &str, value: &str) -> Self {
        self.tags.insert(key.into(), value.into());
        self
    }
}

/// A running CKS cluster on the network `nodes` of its zone.
#[derive(Clone, Debug)]
pub struct NewCluster {
    pub name: String,
    pub zone: String,
    pub offering: String,
    /// Shown only by 4.22, as are the flags on etcd and external nodes.
    pub worker_offering: Option<String>,
    pub workers: usize,
    pub control_nodes: usize,
    pub etcd_nodes: usize,
    pub external_nodes: usize,
    pub managed: bool,
    pub project: Option<String>,
}

impl NewCluster {
    /// One control node and `workers`, all `Medium Instance` in `zone-1`.
    pub fn new(name: &str, workers: usize) -> Self {
        Self {
            name: name.into(),
            zone: "zone-1".into(),
            offering: "Medium Instance".into(),
            worker_offering: None,
            workers,
            control_nodes: 1,
            etcd_nodes: 0,
            external_nodes: 0,
            managed: true,
            project: None,
        }
    }
}

impl CloudStack {
    pub(super) fn furnish(&self) {
        let world = &mut *self.world();
        let now = world.now;
        // So that whatever a test adds is newer.
        let installed = world.earlier(Duration::from_secs(30 * 86_400));
        for (name, prefix) in [("zone-1", "203.0.113"), ("zone-2", "198.51.100")] {
            let zone = world.zones.add(name, None, installed, Zone::new(name));
            world.add_network(Network::new("nodes", name));
            for host in 10..15 {
                let address = Address {
                    zone,
                    ..Address::default()
                };
                world
                    .addresses
                    .add(&format!("{prefix}.{host}"), None, installed, address);
            }
        }
        for (name, kind) in [
            ("tier", NetworkKind::Tier("vpc".into())),
            ("shared", NetworkKind::Shared),
        ] {
            world.add_network(Network {
                kind,
                ..Network::new(name, "zone-1")
            });
        }
        for offering in default_offerings() {
            world
                .offerings
                .add(&offering.name.clone(), None, installed, offering);
        }
        for (name, arm) in [
            (TEMPLATE, false),
            ("ubuntu-capi-image v1.34.10", false),
            ("ubuntu-capi-image-arm64 v1.34.1", true),
        ] {
            world.templates.add(
                name,
                None,
                installed,
                Template {
                    arm,
                    ..Template::new(name)
                },
            );
        }
        world.disk_offerings.add("Data Disk", None, now, 20);
        world.key_pairs.add("ops", None, now, ());
        world.affinity_groups.add("spread", None, now, None);
        world.security_groups.add("default", None, now, ());
        world.security_groups.add("nodes", None, now, ());
    }

    pub fn add_zone(&self, zone: Zone) -> String {
        let world = &mut *self.world();
        Kind::Zone.uuid(world.zones.add(&zone.name.clone(), None, world.now, zone))
    }

    pub fn add_offering(&self, offering: Offering) -> String {
        let world = &mut *self.world();
        Kind::Offering.uuid(
            world
                .offerings
                .add(&offering.name.clone(), None, world.now, offering),
        )
    }

    pub fn add_template(&self, template: Template) -> String {
        let world = &mut *self.world();
        let owner = world.owner(template.project.as_deref());
        Kind::Template.uuid(
            world
                .templates
                .add(&template.name.clone(), owner, world.now, template),
        )
    }

    /// An isolated network, and a new VPC, come with a source NAT address in 192.0.2.0/24.
    pub fn add_network(&self, network: Network) -> String {
        Kind::Network.uuid(self.world().add_network(network))
    }

    /// A project that owns nothing yet.
    pub fn add_project(&self, name: &str) -> String {
        let world = &mut *self.world();
        Kind::Project.uuid(world.projects.add(name, None, world.now, ()))
    }

    /// Gives the project all networks, addresses, key pairs and groups that exist so far.
    pub fn hand_over_to_project(&self, project: &str) {
        let world = &mut *self.world();
        let owner = world.owner(Some(project));
        world.networks.hand_over(owner);
        world.vpcs.hand_over(owner);
        world.addresses.hand_over(owner);
        world.key_pairs.hand_over(owner);
        world.affinity_groups.hand_over(owner);
        world.security_groups.hand_over(owner);
    }

    pub fn add_key_pair(&self, name: &str) -> String {
        let world = &mut *self.world();
        Kind::KeyPair.uuid(world.key_pairs.add(name, None, world.now, ()))
    }

    /// An anti-affinity group that finds no host for more than `hosts` VMs.
    pub fn add_affinity_group(&self, name: &str, hosts: Option<usize>) -> String {
        let world = &mut *self.world();
        Kind::AffinityGroup.uuid(world.affinity_groups.add(name, None, world.now, hosts))
    }

    pub fn add_security_group(&self, name: &str) -> String {
        let world = &mut *self.world();
        Kind::SecurityGroup.uuid(world.security_groups.add(name, None, world.now, ()))
    }

    /// A public address: free, or allocated to `network` or, if that is a tier, to its VPC.
    pub fn add_address(&self, address: &str, zone: &str, network: Option<&str>) -> String {
        let world = &mut *self.world();
        let zone = world.zones.find(zone);
        let network = network.map(|name| world.find_network(name, zone));
        Kind::Address.uuid(world.add_address(address, zone, network))
    }

    pub fn add_rule(&self, address: &str, kind: RuleKind) -> String {
        let world = &mut *self.world();
        let address = world.addresses.find(address);
        Kind::Rule.uuid(world.rules.add("", None, world.now, Rule { kind, address }))
    }

    pub fn add_vm(&self, new: NewVm) -> String {
        let world = &mut *self.world();
        let zone = world.zones.find(&new.zone);
        let offering = world.offerings.find(&new.offering);
        let template = world.templates.find(&new.template);
        let vm = Vm {
            name: new.name,
            state: new.state,
            created: world.earlier(new.age),
            details: new.details,
            tags: new.tags,
            ..world.plain_vm(
                zone,
                offering,
                template,
                world.owner(new.project.as_deref()),
            )
        };
        let serial = world.store_vm(vm, &[world.find_network(&new.network, zone)]);
        if new.state == VmState::Error || !new.state.is_present() {
            world.await_sweep(serial);
        }
        Kind::Vm.uuid(serial)
    }

    /// A data disk, such as the CSI driver attaches.
    pub fn attach_volume(&self, vm: &str, name: &str, size_gib: u64) -> String {
        let world = &mut *self.world();
        let vm = world.find_vm(vm);
        let owner = world.vms.get(&vm).and_then(|vm| vm.owner);
        let volume = DataVolume {
            size_gib,
            vm: Some(vm),
        };
        Kind::Volume.uuid(world.volumes.add(name, owner, world.now, volume))
    }

    pub fn add_cluster(&self, new: NewCluster) -> String {
        let world = &mut *self.world();
        let zone = world.zones.find(&new.zone);
        let cluster = Cluster {
            state: "Running",
            managed: new.managed,
            zone,
            network: world.find_network("nodes", zone),
            template: world.templates.find(TEMPLATE),
            offering: world.offerings.find(&new.offering),
            worker_offering: new.worker_offering.map(|it| world.offerings.find(&it)),
            size: new.workers + new.external_nodes,
            members: BTreeMap::new(),
            autoscaling: None,
            last_stamp: 0,
            kubernetes: None,
        };
        let owner = world.owner(new.project.as_deref());
        let serial = world.clusters.add(&new.name, owner, world.now, cluster);
        for (role, count) in [
            (NodeRole::Etcd, new.etcd_nodes),
            (NodeRole::Control, new.control_nodes),
            (NodeRole::Worker, new.workers),
            (NodeRole::External, new.external_nodes),
        ] {
            for _ in 0..count {
                let mut node = world.describe_node(serial, role);
                node.state = VmState::Running;
                world.store_node(serial, node, role);
            }
        }
        Kind::Cluster.uuid(serial)
    }
}

impl World {
    fn owner(&self, project: Option<&str>) -> Owner {
        project.map(|it| self.projects.find(it))
    }

    /// Networks in different zones may share a name.
    pub fn find_network(&self, name_or_id: &str, zone: usize) -> usize {
        let mut networks = self.networks.iter();
        let here = networks.find(|(_, it)| it.name == name_or_id && it.item.zone == zone);
        here.map_or_else(|| self.networks.find(name_or_id), |(serial, _)| serial)
    }

    fn add_network(&mut self, spec: Network) -> usize {
        let (zone, owner) = (
            self.zones.find(&spec.zone),
            self.owner(spec.project.as_deref()),
        );
        let mut needs_source_nat = spec.kind == NetworkKind::Isolated;
        let vpc = match &spec.kind {
            NetworkKind::Tier(name) => Some(self.vpcs.owned(name, owner).unwrap_or_else(|| {
                needs_source_nat = true;
                self.vpcs.add(name, owner, self.now, zone)
            })),
            _ => None,
        };
        let number = (self.networks.entries.len() + 1) as u8;
        let name = spec.name.clone();
        let network = GuestNetwork {
            spec,
            zone,
            vpc,
            gateway: Ipv4Addr::new(10, number, 0, 1),
            issued: 0,
            returned: BTreeSet::new(),
        };
        let serial = self.networks.add(&name, owner, self.now, network);
        if needs_source_nat {
            let address = self.add_address(&format!("192.0.2.{number}"), zone, Some(serial));
            self.addresses[address].item.source_nat = true;
        }
        serial
    }

    fn add_address(&mut self, name: &str, zone: usize, network: Option<usize>) -> usize {
        let vpc = network.and_then(|it| self.networks[it].item.vpc);
        let address = Address {
            zone,
            vpc,
            network: network.filter(|_| vpc.is_none()),
            ..Address::default()
        };
        let serial = self.addresses.add(name, None, self.now, address);
        if let Some(network) = network {
            self.allocate(serial, self.networks[network].owner);
        }
        serial
    }
}

fn default_offerings() -> [Offering; 7] {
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
