//! `listVirtualMachines`, and a VM's JSON.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::catalog::Catalog;
use super::error::{Result, require};
use super::ids::Kind;
use super::listing::{extend, passes, time};
use super::params::{Params, contains_like};
use super::settings::Release;
use super::tags::{matches_any, tag_filter};
use super::vm::Vm;
use super::world::World;

const DETAIL_LEVELS: [&str; 13] = [
    "all", "min", "group", "nics", "stats", "secgrp", "tmpl", "servoff", "diskoff", "backoff",
    "iso", "volume", "affgrp",
];

impl World {
    pub fn list_vms(&mut self, params: &Params) -> Result<Value> {
        let is_later_page = params.number::<i32>("page")?.is_some_and(|page| page > 1);
        if is_later_page && let Some(vm) = self.removals_between_pages.pop_front() {
            self.expunge(vm);
        }

        let mut levels = params.list("details");
        require(
            levels.iter().all(|level| DETAIL_LEVELS.contains(level)),
            "The details parameter contains a non permitted value",
        )?;
        if levels.is_empty() {
            levels.push("all");
        }

        let mut ids = self.ids(params, "ids", Kind::Vm)?;
        if let Some(id) = self.id(params, "id", Kind::Vm)? {
            require(
                ids.is_empty(),
                "Specify either id or ids but not both parameters",
            )?;
            ids.push(id);
        }

        let is_wanted = self.vm_filter(params)?;
        let vms = self.visible_vms(&ids).filter(|(_, vm)| is_wanted(vm));
        self.page(params, "virtualmachine", vms, |(serial, vm)| {
            self.vm_json(serial, vm, &levels)
        })
    }

    /// The VMs that a listing can show, oldest first. A listing by `ids` shows them as they are now,
    /// and any other listing lags by `listing_lag`.
    fn visible_vms(&self, ids: &[usize]) -> Box<dyn Iterator<Item = (usize, &Vm)> + '_> {
        let current = self.vms.iter().map(|(serial, vm)| (*serial, vm.as_ref()));
        if ids.is_empty() && self.history.is_empty() {
            return Box::new(current);
        }

        let mut view: BTreeMap<usize, &Vm> = BTreeMap::new();
        if ids.is_empty() {
            // The changes are undone from the newest to the oldest.
            view = current.collect();
            for (_, serial, before) in self.history.iter().rev() {
                match before {
                    Some(vm) => view.insert(*serial, vm),
                    None => view.remove(serial),
                };
            }
        } else {
            for serial in ids {
                if let Some(vm) = self.vms.get(serial) {
                    view.insert(*serial, vm);
                }
            }
        }
        Box::new(view.into_iter())
    }

    fn vm_filter(&self, params: &Params) -> Result<impl Fn(&Vm) -> bool> {
        let scope = self.scope(params)?;
        let zone = self.id(params, "zoneid", Kind::Zone)?;
        let offering = self.id(params, "serviceofferingid", Kind::Offering)?;
        let template = self.id(params, "templateid", Kind::Template)?;
        let network = self.id(params, "networkid", Kind::Network)?;
        let group = self.id(params, "groupid", Kind::InstanceGroup)?;
        let affinity_group = self.id(params, "affinitygroupid", Kind::AffinityGroup)?;
        let tags = tag_filter(params)?;

        let name = params.get("name");
        let keyword = params.get("keyword");
        let state = params.get("state");
        let release = self.settings.release;
        let may_view_destroyed = self.settings.may_view_destroyed;

        Ok(move |vm: &Vm| {
            scope.shows(vm.owner)
                && (may_view_destroyed || vm.state.is_present())
                && passes(zone, vm.zone)
                && passes(offering, vm.offering)
                && passes(template, vm.template)
                && passes(group.map(Some), vm.instance_group)
                && network.is_none_or(|network| vm.address_in(network).is_some())
                && affinity_group.is_none_or(|group| vm.affinity_groups.contains(&group))
                && state.is_none_or(|state| matches_state(vm, state))
                && name.is_none_or(|name| matches_name(vm, name, release))
                && keyword.is_none_or(|keyword| matches_keyword(vm, keyword, release))
                && matches_any(&tags, &vm.tags)
        })
    }

    /// The fields that a VM has at every level of detail.
    fn basic_vm_json(&self, serial: usize, vm: &Vm) -> Value {
        let id = Kind::Vm.uuid(serial);
        let details: Value = vm
            .details
            .iter()
            .filter(|(name, _)| !self.settings.hidden_details.contains(*name))
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .collect();

        let object = json!({
            "id": id,
            "name": vm.name,
            "displayname": vm.display_name.as_ref().unwrap_or(&vm.name),
            "created": time(vm.created),
            "state": vm.state.name(),
            "haenable": false,
            "zoneid": Kind::Zone.uuid(vm.zone),
            "zonename": self.zones[vm.zone].name,
            "hypervisor": "KVM",
            "details": details,
            "tags": self.tags_json(Kind::Vm, &id, vm.owner, &vm.tags),
            "nic": [],
            "securitygroup": [],
            "affinitygroup": [],
        });
        let mut object = self.with_owner(vm.owner, object);

        if !vm.key_pairs.is_empty() {
            let names: Vec<_> = vm
                .key_pairs
                .iter()
                .map(|&key_pair| self.key_pairs[key_pair].name.as_str())
                .collect();
            object["keypairs"] = names.join(",").into();
        }
        if self.settings.release >= Release::V4_20 {
            object["deleteprotection"] = vm.protected.into();
            object["arch"] = self.templates[vm.template].item.arch().into();
        }
        if let Some(job) = vm.job {
            object["jobid"] = self.job_id(job).into();
            object["jobstatus"] = 0.into();
        }
        object
    }

    /// The VM with the fields of these `levels`, which are values of the `details` parameter.
    pub fn vm_json(&self, serial: usize, vm: &Vm, levels: &[&str]) -> Value {
        let shows = |level| levels.contains(&level) || levels.contains(&"all");
        let mut object = self.basic_vm_json(serial, vm);

        if shows("tmpl") {
            let template = &self.templates[vm.template];
            object["templateid"] = Kind::Template.uuid(vm.template).into();
            object["templatename"] = template.name.as_str().into();
            object["templatedisplaytext"] = template.name.as_str().into();
        }
        if shows("servoff") {
            let offering = json!({
                "serviceofferingid": Kind::Offering.uuid(vm.offering),
                "serviceofferingname": self.offerings[vm.offering].name,
                "cpunumber": vm.cpus,
                "cpuspeed": vm.cpu_mhz,
                "memory": vm.memory_mib,
            });
            extend(&mut object, offering);
        }

        if shows("nics") {
            object["nic"] = self.nics_json(serial, vm);
            let default_address = vm.nics.first().map(|(_, address)| address);
            object["ipaddress"] = json!(self.since(Release::V4_20, default_address));
            if let Some(address) = self.static_nat_to(serial) {
                object["publicipid"] = Kind::Address.uuid(address).into();
                object["publicip"] = self.addresses[address].name.as_str().into();
            }
        }

        if shows("secgrp") {
            object["securitygroup"] = references(&self.security_groups, &vm.security_groups);
        }
        if shows("affgrp") {
            object["affinitygroup"] = references(&self.affinity_groups, &vm.affinity_groups);
        }
        if shows("group")
            && let Some(group) = vm.instance_group
        {
            object["groupid"] = Kind::InstanceGroup.uuid(group).into();
            object["group"] = self.instance_groups[group].name.as_str().into();
        }

        if shows("volume") {
            object["rootdeviceid"] = 0.into();
            object["rootdevicetype"] = "ROOT".into();
        }
        if shows("stats") {
            object["cpuused"] = "3%".into();
            object["networkkbsread"] = 0.into();
            object["networkkbswrite"] = 0.into();
        }
        object
    }

    fn nics_json(&self, serial: usize, vm: &Vm) -> Value {
        let mut nics = Vec::new();

        for (device, &(network, address)) in vm.nics.iter().enumerate() {
            let entry = &self.networks[network];
            nics.push(json!({
                "id": Kind::Nic.uuid(serial * 16 + device),
                "networkid": Kind::Network.uuid(network),
                "networkname": entry.name,
                "netmask": "255.255.0.0",
                "gateway": entry.item.gateway,
                "ipaddress": address,
                "traffictype": "Guest",
                "type": entry.item.type_name(),
                "isdefault": device == 0,
                "deviceid": device.to_string(),
                "vpcid": entry.item.vpc.map(|vpc| Kind::Vpc.uuid(vpc)),
                "secondaryip": [],
            }));
        }
        nics.into()
    }
}

fn references<T>(catalog: &Catalog<T>, serials: &[usize]) -> Value {
    serials
        .iter()
        .map(|&serial| json!({"id": catalog.kind.uuid(serial), "name": catalog[serial].name}))
        .collect()
}

fn matches_state(vm: &Vm, state: &str) -> bool {
    state.eq_ignore_ascii_case(vm.state.name())
        || (state.eq_ignore_ascii_case("Present") && vm.state.is_present())
}

/// Before 4.20, the filter `name` also matches a part of the name.
fn matches_name(vm: &Vm, name: &str, release: Release) -> bool {
    name.eq_ignore_ascii_case(&vm.name)
        || (release < Release::V4_20 && contains_like(&vm.name, name))
}

/// A keyword matches a part of either name, or the whole state. From 4.20 it also matches a part of
/// an address.
fn matches_keyword(vm: &Vm, keyword: &str, release: Release) -> bool {
    let has_keyword = |text: &str| contains_like(text, keyword);
    if has_keyword(&vm.name)
        || vm.display_name.as_deref().is_some_and(has_keyword)
        || keyword.eq_ignore_ascii_case(vm.state.name())
    {
        return true;
    }

    release >= Release::V4_20 && vm.nics.iter().any(|(_, ip)| has_keyword(&ip.to_string()))
}
