//! Static NAT and the other rules that use a public address.
//!
//! The behaviour follows CloudStack's `RulesManagerImpl`.

use serde_json::{Value, json};

use super::error::{ApiError, Result, require};
use super::ids::Kind;
use super::jobs::Outcome;
use super::listing::passes;
use super::params::Params;
use super::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleKind {
    PortForwarding,
    LoadBalancer,
    Firewall,
}

pub(super) struct Rule {
    pub kind: RuleKind,
    pub address: usize,
}

impl World {
    /// This command runs inside the request, and not as a job. For a VPC's address, `networkid` must
    /// name the tier.
    pub fn enable_static_nat(&mut self, params: &Params) -> Result<Value> {
        let address = self.required_id(params, "ipaddressid", Kind::Address)?;
        let vm = self.required_id(params, "virtualmachineid", Kind::Vm)?;
        let named_network = self.id(params, "networkid", Kind::Network)?;
        let Some(network) = self.addresses[address].item.network.or(named_network) else {
            return Err(ApiError::invalid(
                "Unable to enable static NAT as IP is not associated with any network and no networkId is passed in",
            ));
        };

        self.check_nat_target(address, vm, network)?;
        self.check_nat_conflicts(address, vm, network)?;

        let address = &mut self.addresses[address].item;
        address.network = Some(network);
        address.static_nat = Some(vm);

        // It is not confirmed whether CloudStack sends this flag as text or as a boolean. Text is
        // the harder case for a client.
        Ok(json!({"success": "true"}))
    }

    /// Checks that the address and the VM have the same network and the same owner.
    fn check_nat_target(&self, address: usize, vm: usize, network: usize) -> Result<()> {
        let Some(vm) = self.vms.get(&vm).filter(|vm| vm.state.is_present()) else {
            return Err(ApiError::invalid("Invalid user vm"));
        };
        require(
            vm.address_in(network).is_some(),
            "Vm doesn't belong to the network with specified id",
        )?;

        let entry = &self.addresses[address];
        let in_vpc = entry.item.vpc.is_some() && entry.item.vpc == self.networks[network].item.vpc;
        require(
            entry.item.network.is_some() || in_vpc,
            "Ip address is not assigned to the network",
        )?;
        require(
            entry.owner == vm.owner,
            "Ip address and vm belong to different accounts",
        )
    }

    /// Checks that the address has no other use, and that the VM has no static NAT yet.
    fn check_nat_conflicts(&self, serial: usize, vm: usize, network: usize) -> Result<()> {
        let address = &self.addresses[serial].item;
        require(
            !address.source_nat,
            "Can't enable static, ip address is a sourceNat ip address",
        )?;

        let is_forwarded = self
            .rules
            .iter()
            .any(|(_, rule)| rule.item.address == serial && rule.item.kind != RuleKind::Firewall);
        if is_forwarded {
            return Err(ApiError::new(
                537,
                "Failed to enable static nat for the ip address as it already has rules assigned",
            ));
        }
        if address.static_nat.is_some_and(|target| target != vm) {
            return Err(ApiError::new(
                537,
                "Failed to enable static for the ip address as it's already assigned to another vm",
            ));
        }

        // This address counts too, so repeating a call that succeeded is an error.
        let vm_has_static_nat = self.addresses.iter().any(|(_, other)| {
            other.item.static_nat == Some(vm) && other.item.network == Some(network)
        });
        require(
            !vm_has_static_nat,
            "Failed to enable static nat on the ip as the vm is already associated with an ip",
        )
    }

    pub fn disable_static_nat(&mut self, params: &Params) -> Result<Value> {
        let serial = self.required_id(params, "ipaddressid", Kind::Address)?;

        let reply = self.submit_step(params, None, move |world| {
            require(
                world.addresses[serial].item.static_nat.is_some(),
                "One to one nat is not enabled for the specified ip id",
            )?;
            world.drop_static_nat(serial);
            Ok(Outcome::success())
        });
        Ok(reply)
    }

    pub fn list_rules(&self, params: &Params, kind: RuleKind) -> Result<Value> {
        let (key, id_field, address_field) = match kind {
            RuleKind::PortForwarding => ("portforwardingrule", "ipaddressid", "ipaddress"),
            RuleKind::LoadBalancer => ("loadbalancerrule", "publicipid", "publicip"),
            RuleKind::Firewall => ("firewallrule", "ipaddressid", "ipaddress"),
        };

        let scope = self.scope(params)?;
        let wanted_address = self.id(params, id_field, Kind::Address)?;
        if let Some(address) = wanted_address {
            self.check_ready_for_rules(address, kind)?;
        }
        let network = self.id(params, "networkid", Kind::Network)?;

        let rules = self.search(params, &self.rules)?.filter(|(_, rule)| {
            let address = &self.addresses[rule.item.address];
            rule.item.kind == kind
                && scope.shows(address.owner)
                && passes(wanted_address, rule.item.address)
                && passes(network.map(Some), address.item.network)
        });

        self.page(params, key, rules, |(serial, rule)| {
            let address = &self.addresses[rule.item.address];
            json!({
                "id": Kind::Rule.uuid(serial),
                id_field: Kind::Address.uuid(rule.item.address),
                address_field: address.name,
                "networkid": address.item.network.map(|network| Kind::Network.uuid(network)),
                "protocol": "tcp",
                "state": "Active",
                "tags": [],
            })
        })
    }

    /// Only load balancer rules can be listed for an address that is not `Allocated`.
    fn check_ready_for_rules(&self, id: usize, kind: RuleKind) -> Result<()> {
        let rules = match kind {
            RuleKind::PortForwarding => "port forwarding",
            RuleKind::Firewall => "firewall",
            RuleKind::LoadBalancer => return Ok(()),
        };
        require(
            self.addresses[id].item.state() == "Allocated",
            &format!("Ip address id={id} not ready for {rules} rules yet"),
        )
    }

    /// The first address that static NAT forwards to the VM.
    pub fn static_nat_to(&self, vm: usize) -> Option<usize> {
        self.addresses
            .entries
            .iter()
            .position(|address| address.item.static_nat == Some(vm))
    }

    pub fn drop_static_nat_to(&mut self, vm: usize) {
        while let Some(address) = self.static_nat_to(vm) {
            self.drop_static_nat(address);
        }
    }

    /// The address stays allocated, but loses its firewall rules and, in a VPC, its tier.
    fn drop_static_nat(&mut self, serial: usize) {
        self.drop_rules(serial);

        let address = &mut self.addresses[serial].item;
        address.static_nat = None;
        if address.vpc.is_some() {
            address.network = None;
        }
    }

    pub fn drop_rules(&mut self, address: usize) {
        for rule in &mut self.rules.entries {
            if rule.item.address == address {
                rule.removed = true;
            }
        }
    }
}
