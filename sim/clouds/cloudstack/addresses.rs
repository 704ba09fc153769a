//! Public IP addresses: listing them, associating them with a network, and releasing them.
//!
//! The behaviour follows CloudStack's `ManagementServerImpl` and `NetworkServiceImpl`.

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

/// A public address. The IP address itself is the name of its catalog entry.
#[derive(Default)]
pub(super) struct Address {
    pub zone: usize,
    pub allocated: Option<Timestamp>,
    /// A VPC's address has no network until a rule or static NAT ties it to a tier.
    pub network: Option<usize>,
    pub vpc: Option<usize>,
    pub source_nat: bool,
    /// A reserved address belongs to its owner, but is in no network.
    pub reserved: bool,
    /// The VM to which static NAT forwards the address.
    pub static_nat: Option<usize>,
    pub tags: Pairs,
}

impl Address {
    pub fn state(&self) -> &'static str {
        if self.allocated.is_none() {
            "Free"
        } else if self.reserved {
            "Reserved"
        } else if self.network.is_none() && self.vpc.is_none() {
            "Allocating"
        } else {
            "Allocated"
        }
    }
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
            .is_some_and(|state| state.eq_ignore_ascii_case("Free"));
        let allocated_only = params.flag("allocatedonly").unwrap_or(!wants_free);
        require(
            !(wants_free && allocated_only),
            "Conflict: allocatedonly is true but state is Free",
        )?;

        let found = self.search(params, &self.addresses)?.filter(|(_, entry)| {
            let address = &entry.item;
            let is_visible = if address.allocated.is_some() {
                scope.shows(entry.owner)
                    && passes(network.map(Some), address.network)
                    && passes(vpc.map(Some), address.vpc)
            } else {
                !allocated_only && network.is_none() && vpc.is_none()
            };

            is_visible
                && passes(zone, address.zone)
                && params.passes_filter("ipaddress", &entry.name)
                && params.passes_filter("state", address.state())
                && passes(params.flag("issourcenat"), address.source_nat)
                && passes(params.flag("isstaticnat"), address.static_nat.is_some())
                && matches_any(&tags, &address.tags)
        });

        let mut found: Vec<_> = found.collect();
        found.sort_by_key(|(_, entry)| &entry.name);
        let serials = found.into_iter().map(|(serial, _)| serial);
        self.page(params, "publicipaddress", serials, |serial| {
            self.address_json(serial)
        })
    }

    pub fn address_json(&self, serial: usize) -> Value {
        let id = Kind::Address.uuid(serial);
        let entry = &self.addresses[serial];
        let address = &entry.item;
        let vm = address.static_nat.and_then(|vm| self.vms.get(&vm));
        let guest_address = vm.and_then(|vm| vm.address_in(address.network?));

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
            "associatednetworkid": address.network.map(|network| Kind::Network.uuid(network)),
            "associatednetworkname": address.network.map(|network| &self.networks[network].name),
            "vpcid": address.vpc.map(|vpc| Kind::Vpc.uuid(vpc)),
            "virtualmachineid": address.static_nat.map(|vm| Kind::Vm.uuid(vm)),
            "virtualmachinename": vm.map(|vm| &vm.name),
            "vmipaddress": guest_address,
            "tags": self.tags_json(Kind::Address, &id, entry.owner, &address.tags),
        });

        if address.allocated.is_some() {
            self.with_owner(entry.owner, object)
        } else {
            object
        }
    }

    /// The request itself allocates the address, so the reply has its id. The job then ties it to
    /// the network or VPC. The same call cannot tag the address.
    pub fn associate_address(&mut self, params: &Params) -> Result<Value> {
        let vpc = self.id(params, "vpcid", Kind::Vpc)?;
        let mut network = self.id(params, "networkid", Kind::Network)?;
        if vpc.is_some() {
            network = None;
        }

        let (zone, owner) = self.zone_and_owner(network, vpc)?;
        let project = self.id(params, "projectid", Kind::Project)?;
        if project.is_some() && project != owner {
            return Err(ApiError::denied(
                "The owner of the network is not the same as owner of the IP",
            ));
        }

        let serial = self.choose_address(params, zone, owner)?;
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

    /// The zone and the owner of the network or VPC that is to get an address.
    fn zone_and_owner(&self, network: Option<usize>, vpc: Option<usize>) -> Result<(usize, Owner)> {
        if let Some(vpc) = vpc {
            let vpc = &self.vpcs[vpc];
            return Ok((vpc.item, vpc.owner));
        }

        let Some(network) = network else {
            return Err(ApiError::invalid(
                "Please specify either networkId or vpcId in the call",
            ));
        };
        let network = &self.networks[network];
        require(
            !network.item.is_shared(),
            "Associate IP address can only be called on isolated networks",
        )?;
        Ok((network.item.zone, network.owner))
    }

    /// Picks the reserved address that the request names, or else a free one. A reserved address
    /// already counts against the owner's quota.
    fn choose_address(&self, params: &Params, zone: usize, owner: Owner) -> Result<usize> {
        let wanted = params.get("ipaddress");
        let reserved = self.addresses.iter().find(|(_, address)| {
            address.item.reserved && address.owner == owner && wanted == Some(address.name.as_str())
        });
        if let Some((serial, _)) = reserved {
            return Ok(serial);
        }

        self.check_address_quota(owner)?;
        let free = self.addresses.iter().find(|(_, address)| {
            address.item.zone == zone
                && address.item.allocated.is_none()
                && params.passes_filter("ipaddress", &address.name)
        });

        match free {
            Some((serial, _)) => Ok(serial),
            // This is the error for an empty pool. It is not confirmed that CloudStack also gives
            // it for an `ipaddress` that is taken.
            None => Err(ApiError::new(533, "Insufficient address capacity")),
        }
    }

    fn end_association(
        &mut self,
        serial: usize,
        job: usize,
        network: Option<usize>,
        vpc: Option<usize>,
    ) -> Result<Outcome> {
        if let Some(error) = self.injected_failure(job) {
            return Err(error);
        }
        require(
            network.is_none_or(|network| self.networks[network].item.vpc.is_none()),
            "Can't assign ip to the network directly when network belongs to VPC.Specify vpcId to associate ip address to VPC",
        )?;

        let address = &mut self.addresses[serial].item;
        require(
            address.allocated.is_some(),
            "Unable to find ip address by id",
        )?;
        address.network = network;
        address.vpc = vpc;

        let result = json!({"ipaddress": self.address_json(serial)});
        Ok(Outcome::Json(result))
    }

    /// Releases the address even if it is in use. Its static NAT, rules and tags go with it.
    pub fn disassociate_address(&mut self, params: &Params) -> Result<Value> {
        let serial = self.required_id(params, "id", Kind::Address)?;

        let reply = self.submit_step(params, Some((Kind::Address, serial)), move |world| {
            if world.addresses[serial].item.source_nat {
                return Err(ApiError::internal(
                    "IP address is used for source nat purposes and can not be disassociated.",
                ));
            }
            world.release(serial);
            Ok(Outcome::success())
        });
        Ok(reply)
    }

    pub fn allocate(&mut self, serial: usize, owner: Owner) {
        let entry = &mut self.addresses[serial];
        entry.owner = owner;
        entry.item.allocated = Some(self.now);
        entry.item.reserved = false;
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
