//! Lets a test add objects to the cloud. Each `add_` method returns the new object's id.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use super::CloudStack;
use super::addresses::Address;
use super::catalog::{GuestNetwork, Network, NetworkKind, Offering, Owner, Template};
use super::cks::{Cluster, NodeRole};
use super::defaults::TEMPLATE;
use super::ids::Kind;
use super::rules::{Rule, RuleKind};
use super::vm::{DataVolume, Vm, VmState};
use super::world::World;

/// A VM that someone created earlier. The checks and quotas of a deploy do not apply to it.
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
    /// Only 4.22 shows this offering, and which nodes are etcd or external nodes.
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
    pub fn add_offering(&self, offering: Offering) -> String {
        let world = &mut *self.world();
        let name = offering.name.clone();
        let serial = world.offerings.add(&name, None, world.now, offering);
        Kind::Offering.uuid(serial)
    }

    pub fn add_template(&self, template: Template) -> String {
        let world = &mut *self.world();
        let name = template.name.clone();
        let owner = world.owner(template.project.as_deref());
        let serial = world.templates.add(&name, owner, world.now, template);
        Kind::Template.uuid(serial)
    }

    /// Adds a network. An isolated network or a new VPC also gets a source NAT address in
    /// 192.0.2.0/24.
    pub fn add_network(&self, network: Network) -> String {
        Kind::Network.uuid(self.world().add_network(network))
    }

    /// Adds a project that owns nothing yet.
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

    /// Adds an anti-affinity group that has hosts for at most `hosts` VMs.
    pub fn add_affinity_group(&self, name: &str, hosts: Option<usize>) -> String {
        let world = &mut *self.world();
        Kind::AffinityGroup.uuid(world.affinity_groups.add(name, None, world.now, hosts))
    }

    /// Adds a public address. It is free if `network` is `None`. Otherwise it is allocated to that
    /// network or, if the network is a tier, to its VPC.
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
        let owner = world.owner(new.project.as_deref());
        let network = world.find_network(&new.network, zone);

        let vm = Vm {
            name: new.name,
            state: new.state,
            created: world.earlier(new.age),
            details: new.details,
            tags: new.tags,
            ..world.base_vm(zone, offering, template, owner)
        };
        let serial = world.store_vm(vm, &[network]);

        if new.state.awaits_expunge() {
            world.schedule_expunge(serial);
        }
        Kind::Vm.uuid(serial)
    }

    /// Attaches a new data disk to the VM, as the CSI driver does.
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
            worker_offering: new.worker_offering.map(|name| world.offerings.find(&name)),
            size: new.workers + new.external_nodes,
            members: BTreeMap::new(),
            autoscaling: None,
            last_name_millis: 0,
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
                let mut node = world.new_node(serial, role);
                node.state = VmState::Running;
                world.store_node(serial, node, role);
            }
        }
        Kind::Cluster.uuid(serial)
    }
}

impl World {
    fn owner(&self, project: Option<&str>) -> Owner {
        project.map(|name| self.projects.find(name))
    }

    /// Finds a network, preferring one in `zone`, since networks in different zones may share a name.
    pub fn find_network(&self, name_or_id: &str, zone: usize) -> usize {
        let in_zone = self
            .networks
            .iter()
            .find(|(_, network)| network.name == name_or_id && network.item.zone == zone);

        match in_zone {
            Some((serial, _)) => serial,
            None => self.networks.find(name_or_id),
        }
    }

    pub fn add_network(&mut self, spec: Network) -> usize {
        let zone = self.zones.find(&spec.zone);
        let owner = self.owner(spec.project.as_deref());

        let mut needs_source_nat = spec.kind == NetworkKind::Isolated;
        let mut vpc = None;
        if let NetworkKind::Tier(vpc_name) = &spec.kind {
            vpc = self.vpcs.find_owned(vpc_name, owner);
            if vpc.is_none() {
                vpc = Some(self.vpcs.add(vpc_name, owner, self.now, zone));
                needs_source_nat = true;
            }
        }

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
        let vpc = network.and_then(|network| self.networks[network].item.vpc);
        let address = Address {
            zone,
            vpc,
            network: if vpc.is_some() { None } else { network },
            ..Address::default()
        };

        let serial = self.addresses.add(name, None, self.now, address);
        if let Some(network) = network {
            self.allocate(serial, self.networks[network].owner);
        }
        serial
    }
}
