//! API commands that davit never sends. Tests use them to set the cloud up, as its owner or an
//! admin would.

use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use serde_json::{Value, json};

use super::error::{ApiError, Result, require};
use super::ids::Kind;
use super::jobs::Outcome;
use super::params::Params;
use super::vm::VmState;
use super::world::World;

const DENIED_DETAILS: &str = "user.vm.denied.details";

impl World {
    pub fn stop_vm(&mut self, params: &Params) -> Result<Value> {
        let serial = self.required_id(params, "id", Kind::Vm)?;

        let reply = self.submit_step(params, Some((Kind::Vm, serial)), move |world| {
            world.set_state(serial, VmState::Stopped);
            Ok(Outcome::success())
        });
        Ok(reply)
    }

    pub fn edit_vm(&mut self, params: &Params) -> Result<Value> {
        let serial = self.required_id(params, "id", Kind::Vm)?;

        self.update_vm(serial, |vm| {
            if let Some(name) = params.get("name") {
                vm.name = name.to_owned();
            }
            if params.flag("cleanupdetails") == Some(true) {
                vm.details.clear();
            }
            vm.protected = params.flag("deleteprotection").unwrap_or(vm.protected);
        });

        let vm = self.vms.get(&serial);
        Ok(json!({"virtualmachine": vm.map(|vm| self.vm_json(serial, vm, &["all"]))}))
    }

    pub fn user_data(&mut self, params: &Params) -> Result<Value> {
        let serial = self.required_id(params, "virtualmachineid", Kind::Vm)?;
        let vm = self.vms.get(&serial);
        let encoded = vm.map(|vm| BASE64_STANDARD.encode(&vm.user_data));
        Ok(json!({"virtualmachineuserdata": {"userdata": encoded}}))
    }

    pub fn reserve_address(&mut self, params: &Params) -> Result<Value> {
        let serial = self.required_id(params, "id", Kind::Address)?;
        let owner = self.id(params, "projectid", Kind::Project)?;

        let is_free = self.addresses[serial].item.allocated.is_none();
        require(is_free, "Unable to reserve a IP in Allocated state")?;
        self.check_address_quota(owner)?;

        self.allocate(serial, owner);
        self.addresses[serial].item.reserved = true;
        Ok(json!({"ipaddress": self.address_json(serial)}))
    }

    pub fn release_reserved_address(&mut self, params: &Params) -> Result<Value> {
        let serial = self.required_id(params, "id", Kind::Address)?;
        require(self.addresses[serial].item.reserved, "IP is not reserved")?;
        self.release(serial);
        Ok(json!({"success": true}))
    }

    pub fn list_limits(&mut self, params: &Params) -> Result<Value> {
        let max = self.limit(params)?.map_or(-1, |max| max as i64);
        Ok(json!({"count": 1, "resourcelimit": [{"max": max}]}))
    }

    pub fn update_limit(&mut self, params: &Params) -> Result<Value> {
        let max = params.number::<i64>("max")?.unwrap_or(-1);
        *self.limit(params)? = max.try_into().ok();
        Ok(json!({"resourcelimit": {"max": max}}))
    }

    /// The limit that `resourcetype` names by CloudStack's number for it. On the wire, -1 means none.
    fn limit(&mut self, params: &Params) -> Result<&mut Option<u64>> {
        let quota = &mut self.settings.quota;
        match params.required("resourcetype")? {
            "0" => Ok(&mut quota.vms),
            "1" => Ok(&mut quota.public_addresses),
            "8" => Ok(&mut quota.cpus),
            _ => Err(ApiError::invalid("Please specify valid resource type")),
        }
    }

    pub fn list_settings(&mut self, params: &Params) -> Result<Value> {
        require(
            params.passes_filter("name", DENIED_DETAILS),
            "It is not simulated",
        )?;
        let value = self.settings.hidden_details.iter().join(",");
        Ok(json!({"count": 1, "configuration": [{"name": DENIED_DETAILS, "value": value}]}))
    }

    pub fn update_setting(&mut self, params: &Params) -> Result<Value> {
        require(
            params.passes_filter("name", DENIED_DETAILS),
            "It is not simulated",
        )?;
        let names = params.list("value").into_iter();
        self.settings.hidden_details = names.map(|name| name.trim().to_owned()).collect();
        Ok(json!({"configuration": {"name": DENIED_DETAILS}}))
    }
}
