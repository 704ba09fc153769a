//! Public addresses, static NAT and the rules that use an address.
//!
//! The behaviour follows CloudStack's `ManagementServerImpl`, `NetworkServiceImpl` and
//! `RulesManagerImpl`.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::catalog::Owner;
use super::error::{ApiError, Result, require};
use super::ids::Kind;
use super::jobs::Outcome;
use super::listing::{passes, time};
use super::params::{Pairs, Params};
use super::tags::{matches_any, tag_filter};
use super::world::World;

/// Its catalog entry is named after the address itself.
#[derive(Default)]
pub(super) struct Address {
    pub zone: usize,
    pub allocated: Option<Timestamp>,
    /// A VPC's address has no network until a rule or static NAT ties it to a tier.
    pub network: Option<usize>,
    pub vpc: Option<usize>,
    pub source_nat: bool,
    /// Its owner keeps it, and it is in no network.
    pub reserved: bool,
    pub static_nat: Option<usize>,
    pub tags: Pairs,
}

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
    /// With `allocatedonly=false` any user also sees the free addresses, but never another
    /// account's. A filter on a network or a VPC leaves the free ones out again.
    pub fn list_addresses(&self, params: &Params) -> Result<Value> {
        let scope = self.scope(params)?;
        let zone = self.id(params, "zoneid", Kind::Zone)?;
        let network = self.id(params, "associatednetworkid", Kind::Network)?;
        let vpc = self.id(params, "vpcid", Kind::Vpc)?;
        let tags = tag_filter(params)?;
        let wants_free = params
            .get("state")
            .is_some_and(|it| it.eq_ignore_ascii_case("Free"));
        let allocated_only = params.flag("allocatedonly").unwrap_or(!wants_free);
        require(
            !(wants_free && allocated_only),
            "Conflict: allocatedonly is true but state is Free",
        )?;
        let found = self.search(params, &self.addresses)?.filter(|(_, entry)| {
            let address = &entry.item;
            let visible = match address.allocated {
                Some(_) => {
                    scope.shows(entry.owner)
                        && passes(network.map(Some), address.network)
                        && passes(vpc.map(Some), address.vpc)
                }
                None => !allocated_only && network.or(vpc).is_none(),
            };
            visible
                && passes(zone, address.zone)
                && params.admits("ipaddress", &entry.name)
                && params.admits("state", address.state())
                && passes(params.flag("issourcenat"), address.source_nat)
                && passes(params.flag("isstaticnat"), address.static_nat.is_some())
                && matches_any(&tags, &address.tags)
        });
        let mut found: Vec<_> = found.collect();
        found.sort_by_key(|(_, entry)| &entry.name);
        self.page(
            params,
            "publicipaddress",
            found.into_iter(),
            |(serial, _)| self.address_json(serial),
        )
    }

    pub fn address_json(&self, serial: usize) -> Value {
        let entry = &self.addresses[serial];
        let (id, address) = (Kind::Address.uuid(serial), &entry.item);
        let vm = address.static_nat.and_then(|vm| self.vms.get(&vm));
        let nic = vm.and_then(|vm| vm.nics.iter().find(|(it, _)| Some(*it) == address.network));
        let object = json!({
            "id": id,
            "ipaddress": entry.name,
            "state": address.state(),
            "allocated": address.allocated.map(time),
            "zoneid": Kind::Zone.uuid(address.zone),
            "zonename": self.zones[address.zone].name,
            "forvirtualnetwork": true,
            "issourcenat": address.source_nat,
            "isstaticnat": address.static_nat.is_some(),
            "issystem": false,
            "isportable": false,
            "associatednetworkid": address.network.map(|it| Kind::Network.uuid(it)),
            "associatednetworkname": address.network.map(|it| &self.networks[it].name),
            "vpcid": address.vpc.map(|it| Kind::Vpc.uuid(it)),
            "virtualmachineid": address.static_nat.map(|it| Kind::Vm.uuid(it)),
            "virtualmachinename": vm.map(|vm| &vm.name),
            "vmipaddress": nic.map(|(_, guest)| guest),
            "tags": self.tags_json(Kind::Address, &id, entry.owner, &address.tags),
        });
        match address.allocated {
            Some(_) => self.with_owner(entry.owner, object),
            None => object,
        }
    }

    /// The request takes the address, so its id is in the reply; the job then ties it to the
    /// network or VPC. It cannot be tagged in the same call.
    pub fn associate_address(&mut self, params: &Params) -> Result<Value> {
        let vpc = self.id(params, "vpcid", Kind::Vpc)?;
        let network = self
            .id(params, "networkid", Kind::Network)?
            .filter(|_| vpc.is_none());
        let (zone, owner) = match (vpc, network) {
            (Some(vpc), _) => (self.vpcs[vpc].item, self.vpcs[vpc].owner),
            (None, Some(network)) => {
                let network = &self.networks[network];
                require(
                    !network.item.is_shared(),
                    "Associate IP address can only be called on isolated networks",
                )?;
                (network.item.zone, network.owner)
            }
            (None, None) => {
                return Err(ApiError::invalid(
                    "Please specify either networkId or vpcId in the call",
                ));
            }
        };
        if !passes(
            self.id(params, "projectid", Kind::Project)?.map(Some),
            owner,
        ) {
            return Err(ApiError::denied(
                "The owner of the network is not the same as owner of the IP",
            ));
        }
        let is_named = |name: &str| params.get("ipaddress") == Some(name);
        let reserved = (self.addresses.iter())
            .find(|(_, it)| it.item.reserved && it.owner == owner && is_named(&it.name));
        if reserved.is_none() {
            self.check_address_quota(owner)?;
        }
        // That an `ipaddress` which is taken gives the same error as an empty pool is unconfirmed.
        let free = self.addresses.iter().find(|(_, it)| {
            it.item.zone == zone
                && it.item.allocated.is_none()
                && params.admits("ipaddress", &it.name)
        });
        let (serial, _) = (reserved.or(free))
            .ok_or_else(|| ApiError::new(533, "Insufficient address capacity"))?;
        self.allocate(serial, owner);

        let job = self.open_job(params, Some((Kind::Address, serial)));
        self.after(self.settings.job_delay, move |world| {
            let result = world.end_association(serial, job, network, vpc);
            if result.is_err() {
                world.release(serial);
            }
            world.finish(job, result);
        });
        Ok(json!({"id": Kind::Address.uuid(serial), "jobid": self.job_id(job)}))
    }

    fn end_association(
        &mut self,
        serial: usize,
        job: usize,
        network: Option<usize>,
        vpc: Option<usize>,
    ) -> Result<Outcome> {
        self.doom(job).map_or(Ok(()), Err)?;
        require(
            network.is_none_or(|it| self.networks[it].item.vpc.is_none()),
            "Can't assign ip to the network directly when network belongs to VPC.Specify vpcId to associate ip address to VPC",
        )?;
        let address = &mut self.addresses[serial].item;
        require(
            address.allocated.is_some(),
            "Unable to find ip address by id",
        )?;
        (address.network, address.vpc) = (network, vpc);
        Ok(Outcome::Json(
            json!({"ipaddress": self.address_json(serial)}),
        ))
    }

    /// Takes static NAT, every rule and the tags with it, and asks no questions.
    pub fn disassociate_address(&mut self, params: &Params) -> Result<Value> {
        let serial = self.required_id(params, "id", Kind::Address)?;
        Ok(
            self.submit_step(params, Some((Kind::Address, serial)), move |world| {
                if world.addresses[serial].item.source_nat {
                    return Err(ApiError::internal(
                        "IP address is used for source nat purposes and can not be disassociated.",
                    ));
                }
                world.release(serial);
                Ok(Outcome::success())
            }),
        )
    }

    /// Not a job. A VPC's address needs `networkid` to name the tier.
    pub fn enable_static_nat(&mut self, params: &Params) -> Result<Value> {
        let serial = self.required_id(params, "ipaddressid", Kind::Address)?;
        let vm_serial = self.required_id(params, "virtualmachineid", Kind::Vm)?;
        let (owner, address) = (self.addresses[serial].owner, &self.addresses[serial].item);
        let network = address
            .network
            .or(self.id(params, "networkid", Kind::Network)?);
        let network = network.ok_or_else(|| {
            ApiError::invalid("Unable to enable static NAT as IP is not associated with any network and no networkId is passed in")
        })?;
        let vm = self.vms.get(&vm_serial).filter(|vm| vm.state.is_present());
        let vm = vm.ok_or_else(|| ApiError::invalid("Invalid user vm"))?;
        require(
            vm.nics.iter().any(|(it, _)| *it == network),
            "Vm doesn't belong to the network with specified id",
        )?;
        let in_vpc = address.vpc.is_some() && address.vpc == self.networks[network].item.vpc;
        require(
            address.network.is_some() || in_vpc,
            "Ip address is not assigned to the network",
        )?;
        require(
            owner == vm.owner,
            "Ip address and vm belong to different accounts",
        )?;
        require(
            !address.source_nat,
            "Can't enable static, ip address is a sourceNat ip address",
        )?;
        let forwards = |rule: &Rule| rule.address == serial && rule.kind != RuleKind::Firewall;
        if self.rules.iter().any(|(_, it)| forwards(&it.item)) {
            return Err(ApiError::new(
                537,
                "Failed to enable static nat for the ip address as it already has rules assigned",
            ));
        }
        if address.static_nat.is_some_and(|it| it != vm_serial) {
            return Err(ApiError::new(
                537,
                "Failed to enable static for the ip address as it's already assigned to another vm",
            ));
        }
        // So a repeat of a call that worked is an error too.
        let taken = |it: &Address| it.static_nat == Some(vm_serial) && it.network == Some(network);
        require(
            !self.addresses.iter().any(|(_, it)| taken(&it.item)),
            "Failed to enable static nat on the ip as the vm is already associated with an ip",
        )?;
        let address = &mut self.addresses[serial].item;
        (address.network, address.static_nat) = (Some(network), Some(vm_serial));
        // Whether this flag is text or a boolean is unconfirmed, so it is the harder of the two.
        Ok(json!({"success": "true"}))
    }

    pub fn disable_static_nat(&mut self, params: &Params) -> Result<Value> {
        let serial = self.required_id(params, "ipaddressid", Kind::Address)?;
        Ok(self.submit_step(params, None, move |world| {
            let enabled = world.addresses[serial].item.static_nat.is_some();
            require(
                enabled,
                "One to one nat is not enabled for the specified ip id",
            )?;
            world.drop_static_nat(serial);
            Ok(Outcome::success())
        }))
    }

    pub fn list_rules(&self, params: &Params, kind: RuleKind) -> Result<Value> {
        let (key, id_field, address_field) = match kind {
            RuleKind::PortForwarding => ("portforwardingrule", "ipaddressid", "ipaddress"),
            RuleKind::LoadBalancer => ("loadbalancerrule", "publicipid", "publicip"),
            RuleKind::Firewall => ("firewallrule", "ipaddressid", "ipaddress"),
        };
        let scope = self.scope(params)?;
        let address = self.id(params, id_field, Kind::Address)?;
        let rules = match kind {
            RuleKind::PortForwarding => Some("port forwarding"),
            RuleKind::Firewall => Some("firewall"),
            RuleKind::LoadBalancer => None,
        };
        if let Some((id, rules)) = address.zip(rules) {
            let text = format!("Ip address id={id} not ready for {rules} rules yet");
            require(self.addresses[id].item.state() == "Allocated", &text)?;
        }
        let network = self.id(params, "networkid", Kind::Network)?;
        let rules = self.search(params, &self.rules)?.filter(|(_, it)| {
            let on = &self.addresses[it.item.address];
            it.item.kind == kind
                && scope.shows(on.owner)
                && passes(address, it.item.address)
                && passes(network.map(Some), on.item.network)
        });
        self.page(params, key, rules, |(serial, rule)| {
            let on = &self.addresses[rule.item.address];
            json!({
                "id": Kind::Rule.uuid(serial),
                id_field: Kind::Address.uuid(rule.item.address),
                address_field: on.name,
                "networkid": on.item.network.map(|it| Kind::Network.uuid(it)),
                "protocol": "tcp",
                "state": "Active",
                "tags": [],
            })
        })
    }

    pub fn static_nat_to(&self, vm: usize) -> Option<usize> {
        (self.addresses.entries.iter()).position(|it| it.item.static_nat == Some(vm))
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

    fn drop_rules(&mut self, address: usize) {
        for rule in &mut self.rules.entries {
            rule.removed |= rule.item.address == address;
        }
    }

    pub fn allocate(&mut self, serial: usize, owner: Owner) {
        self.addresses[serial].owner = owner;
        let address = &mut self.addresses[serial].item;
        (address.allocated, address.reserved) = (Some(self.now), false);
    }

    pub fn release(&mut self, serial: usize) {
        self.drop_rules(serial);
        let entry = &mut self.addresses[serial];
        entry.owner = None;
        entry.item = Address {
            zone: entry.item.zone,
            ..Address::default()
        };
    }
}

impl Address {
    fn state(&self) -> &'static str {
        match (self.allocated, self.network.or(self.vpc)) {
            (None, _) => "Free",
            _ if self.reserved => "Reserved",
            (Some(_), None) => "Allocating",
            (Some(_), Some(_)) => "Allocated",
        }
    }
}
