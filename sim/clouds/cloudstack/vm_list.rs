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
        if params.number::<i32>("page")?.is_some_and(|page| page > 1)
            && let Some(vm) = self.removals_between_pages.pop_front()
        {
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
        let wanted = self.vm_filter(params)?;
        let vms = self.visible_vms(&ids).filter(|(_, vm)| wanted(vm));
        self.page(params, "virtualmachine", vms, |(serial, vm)| {
            self.vm_json(serial, vm, &levels)
        })
    }

    fn visible_vms(&self, ids: &[usize]) -> Box<dyn Iterator<Item = (usize, &Vm)> + '_> {
        let current = self.vms.iter().map(|(serial, vm)| (*serial, &**vm));
        let view: BTreeMap<_, _> = if !ids.is_empty() {
            (ids.iter().map(|id| (*id, self.vms.get(id).map(|vm| &**vm)))).collect()
        } else if self.history.is_empty() {
            return Box::new(current);
        } else {
            let mut view: BTreeMap<_, _> = current.map(|(serial, vm)| (serial, Some(vm))).collect();
            for (_, serial, before) in self.history.iter().rev() {
                view.insert(*serial, before.as_deref());
            }
            view
        };
        Box::new(
            view.into_iter()
                .filter_map(|(serial, vm)| Some((serial, vm?))),
        )
    }

    fn vm_filter(&self, params: &Params) -> Result<impl Fn(&Vm) -> bool> {
        let scope = self.scope(params)?;
        let zone = self.id(params, "zoneid", Kind::Zone)?;
        let offering = self.id(params, "serviceofferingid", Kind::Offering)?;
        let template = self.id(params, "templateid", Kind::Template)?;
        let network = self.id(params, "networkid", Kind::Network)?;
        let group = self.id(params, "groupid", Kind::InstanceGroup)?;
        let affinity = self.id(params, "affinitygroupid", Kind::AffinityGroup)?;
        let tags = tag_filter(params)?;
        let (name, keyword, state) = (
            params.get("name"),
            params.get("keyword"),
            params.get("state"),
        );
        let recent = self.settings.release >= Release::V4_20;
        let may_view_destroyed = self.settings.may_view_destroyed;
        Ok(move |vm: &Vm| {
            let is_state = |state: &str| state.eq_ignore_ascii_case(vm.state.name());
            let has_keyword = |word: &str| {
                contains_like(&vm.name, word)
                    || vm
                        .display_name
                        .as_ref()
                        .is_some_and(|it| contains_like(it, word))
                    || is_state(word)
                    || recent
                        && vm
                            .nics
                            .iter()
                            .any(|(_, ip)| contains_like(&ip.to_string(), word))
            };
            scope.shows(vm.owner)
                && (may_view_destroyed || vm.state.is_present())
                && passes(zone, vm.zone)
                && passes(offering, vm.offering)
                && passes(template, vm.template)
                && passes(group.map(Some), vm.instance_group)
                && network.is_none_or(|wanted| vm.nics.iter().any(|(it, _)| *it == wanted))
                && affinity.is_none_or(|it| vm.affinity_groups.contains(&it))
                && state.is_none_or(|it| {
                    is_state(it) || it.eq_ignore_ascii_case("Present") && vm.state.is_present()
                })
                && name.is_none_or(|it| {
                    it.eq_ignore_ascii_case(&vm.name) || !recent && contains_like(&vm.name, it)
                })
                && keyword.is_none_or(has_keyword)
                && matches_any(&tags, &vm.tags)
        })
    }

    pub fn vm_json(&self, serial: usize, vm: &Vm, levels: &[&str]) -> Value {
        let shows = |level| levels.contains(&level) || levels.contains(&"all");
        let id = Kind::Vm.uuid(serial);
        let template = &self.templates[vm.template];
        let details: Value = (vm.details.iter())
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
                .map(|it| &*self.key_pairs[*it].name)
                .collect();
            object["keypairs"] = names.join(",").into();
        }
        if self.settings.release >= Release::V4_20 {
            object["deleteprotection"] = vm.protected.into();
            object["arch"] = template.item.arch().into();
        }
        if let Some(job) = vm.job {
            extend(
                &mut object,
                json!({"jobid": self.job_id(job), "jobstatus": 0}),
            );
        }
        if shows("tmpl") {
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
            object["ipaddress"] =
                json!(self.since(Release::V4_20, vm.nics.first().map(|nic| nic.1)));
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
        if let Some(group) = vm.instance_group.filter(|_| shows("group")) {
            object["groupid"] = Kind::InstanceGroup.uuid(group).into();
            object["group"] = self.instance_groups[group].name.as_str().into();
        }
        if shows("volume") {
            extend(
                &mut object,
                json!({"rootdeviceid": 0, "rootdevicetype": "ROOT"}),
            );
        }
        if shows("stats") {
            extend(
                &mut object,
                json!({"cpuused": "3%", "networkkbsread": 0, "networkkbswrite": 0}),
            );
        }
        object
    }

    fn nics_json(&self, serial: usize, vm: &Vm) -> Value {
        let nics = vm
            .nics
            .iter()
            .enumerate()
            .map(|(device, (network, address))| {
                let entry = &self.networks[*network];
                json!({
                    "id": Kind::Nic.uuid(serial * 16 + device),
                    "networkid": Kind::Network.uuid(*network),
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
                })
            });
        nics.collect()
    }
}

fn references<T>(catalog: &Catalog<T>, serials: &[usize]) -> Value {
    let reference = |it: &usize| json!({"id": catalog.kind.uuid(*it), "name": catalog[*it].name});
    serials.iter().map(reference).collect()
}
