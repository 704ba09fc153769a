//! The part of `deployVirtualMachine` that runs inside the request.

use std::ops::RangeInclusive;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::catalog::{Access, Catalog, NetworkKind, Owner, covers};
use super::error::{ApiError, Result, require};
use super::ids::Kind;
use super::params::{Pairs, Params, parse};
use super::settings::Release;
use super::vm::{DataVolume, Vm, VmState};
use super::world::World;

const DEPLOYS_KEPT: usize = 1_000;
const MAX_USER_DATA_BY_GET: usize = 4096;

/// One deploy request that got past the signature and the throttle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deploy {
    pub at: Timestamp,
    pub name: String,
    /// By name, and empty if the request named none that exists. Likewise `zone`.
    pub offering: String,
    pub zone: String,
    /// The VM's id, if the request was accepted.
    pub vm: Option<String>,
    /// The error of the request or, once it has failed, of its job.
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub at: Timestamp,
    pub code: u16,
    pub text: String,
}

impl World {
    pub fn deploy(&mut self, params: &Params) -> Result<Value> {
        let result = self.accept_deploy(params);
        let offering = self
            .id(params, "serviceofferingid", Kind::Offering)
            .ok()
            .flatten();
        let zone = self.id(params, "zoneid", Kind::Zone).ok().flatten();
        if self.deploys.len() == DEPLOYS_KEPT {
            self.deploys.pop_front();
        }
        self.deploys.push_back(Deploy {
            at: self.now,
            name: params.get("name").unwrap_or_default().into(),
            offering: offering
                .map(|it| self.offerings[it].name.clone())
                .unwrap_or_default(),
            zone: zone
                .map(|it| self.zones[it].name.clone())
                .unwrap_or_default(),
            vm: result.as_ref().ok().map(|(vm, _)| Kind::Vm.uuid(*vm)),
            failure: result.as_ref().err().map(|error| self.failure(error)),
        });
        let (vm, job) = result?;
        Ok(json!({"id": Kind::Vm.uuid(vm), "jobid": self.job_id(job)}))
    }

    pub fn record_failed_deploy(&mut self, vm: usize, error: &ApiError) {
        let (id, failure) = (Some(Kind::Vm.uuid(vm)), self.failure(error));
        if let Some(deploy) = self.deploys.iter_mut().rfind(|it| it.vm == id) {
            deploy.failure = Some(failure);
        }
    }

    fn failure(&self, error: &ApiError) -> Failure {
        Failure {
            at: self.now,
            code: error.code,
            text: error.text.clone(),
        }
    }

    /// Returns the VM and its job.
    fn accept_deploy(&mut self, params: &Params) -> Result<(usize, usize)> {
        let mut vm = self.describe_vm(params)?;
        let networks = self.choose_networks(params, &vm)?;
        vm.security_groups = self.choose_security_groups(params, &vm, &networks)?;
        let data_disk = self.id(params, "diskofferingid", Kind::DiskOffering)?;
        let data_disk_gib = data_disk.map(|it| self.disk_offerings[it].item);
        if !self.settings.quota_in_job {
            self.check_compute_quota(&vm)?;
        }
        self.check_storage_quota(&vm, data_disk_gib)?;
        self.check_name(&vm.name, &networks)?;
        if networks.iter().any(|it| self.networks[*it].item.is_full()) {
            return Err(self.refuse_for_full_network(vm));
        }

        let (owner, now) = (vm.owner, self.now);
        vm.instance_group = params.get("group").map(|name| {
            let groups = &mut self.instance_groups;
            groups
                .owned(name, owner)
                .unwrap_or_else(|| groups.add(name, owner, now, ()))
        });
        let serial = self.store_vm(vm, &networks);
        if let Some(size_gib) = data_disk_gib {
            let volume = DataVolume {
                size_gib,
                vm: Some(serial),
            };
            self.volumes
                .add(&format!("DATA-{serial}"), owner, now, volume);
        }

        // Checked only now, so a repeat leaves a second VM behind.
        let custom_id = params.get("customjobid");
        require(
            custom_id.is_none_or(|id| self.find_job(id).is_none()),
            "UUID already exists so can't create/update with custom id",
        )?;
        let job = self.open_job(params, Some((Kind::Vm, serial)));
        if let Some(job) = self.jobs.get_mut(&job) {
            job.custom_id = custom_id.map(Into::into);
        }
        self.update_vm(serial, |vm| vm.job = Some(job));
        self.run_deploy(serial, job, params.flag("startvm").unwrap_or(true));
        Ok((serial, job))
    }

    fn describe_vm(&self, params: &Params) -> Result<Vm> {
        let zone = self.required_id(params, "zoneid", Kind::Zone)?;
        let offering = self.required_id(params, "serviceofferingid", Kind::Offering)?;
        let template = self.required_id(params, "templateid", Kind::Template)?;
        let owner = self.id(params, "projectid", Kind::Project)?;
        if params.get("customid").is_some() {
            return Err(ApiError::denied(
                "Please check your permissions, you are not allowed to create/update custom id",
            ));
        }
        self.check_usable(zone, offering, template, owner)?;

        let name = match params.get("name") {
            Some(name) => name.into(),
            None => format!("VM-{}", Kind::Vm.uuid(self.vms_made)),
        };
        require(
            is_host_name(&name),
            "Invalid name. Vm name can contain ASCII letters 'a' through 'z', the digits '0' through '9', and the hyphen ('-'), must be between 1 and 63 characters long, and can't start or end with \"-\" and can't start with digit",
        )?;
        let sent_details: Pairs = params.rows("details").flat_map(Pairs::clone).collect();
        require(
            !sent_details
                .keys()
                .any(|name| name.starts_with("extraconfig")),
            "'extraconfig' should not be included in details as key",
        )?;
        let spec = &self.offerings[offering].item;
        let size = |name, fixed, range| match fixed {
            // A fixed offering takes no notice of the details.
            Some(value) if !spec.is_custom() => Ok(value),
            _ => custom_size(&sent_details, name, fixed, range),
        };
        let (cpu_range, memory_range) =
            spec.limits.clone().unwrap_or((1..=u32::MAX, 32..=u32::MAX));
        let mut vm = Vm {
            name,
            display_name: params.get("displayname").map(Into::into),
            cpus: size("cpuNumber", spec.cpus, cpu_range)?,
            cpu_mhz: size("cpuSpeed", spec.cpu_mhz, 1..=u32::MAX)?,
            memory_mib: size("memory", spec.memory_mib, memory_range)?,
            key_pairs: self.choose_key_pairs(params, owner)?,
            affinity_groups: self.choose_groups(
                params,
                "affinitygroup",
                &self.affinity_groups,
                owner,
            )?,
            user_data: self.read_user_data(params)?.into(),
            deployed_with: Some(Arc::new(params.sent.clone())),
            ..self.plain_vm(zone, offering, template, owner)
        };
        vm.details.extend(sent_details);
        if let Some(size) = params.number::<u32>("rootdisksize")?
            && spec.root_disk_gib.is_none()
        {
            let fits = u64::from(size) >= vm.root_disk_gib;
            require(
                fits,
                "Unsupported: rootdisksize override is smaller than template size",
            )?;
            vm.root_disk_gib = size.into();
            vm.details.insert("rootdisksize".into(), size.to_string());
        }
        Ok(vm)
    }

    /// A nameless VM with all that follows from its offering and template.
    pub fn plain_vm(&self, zone: usize, offering: usize, template: usize, owner: Owner) -> Vm {
        let (size, image) = (
            &self.offerings[offering].item,
            &self.templates[template].item,
        );
        Vm {
            created: self.now,
            owner,
            zone,
            offering,
            template,
            cpus: size.cpus.unwrap_or(2),
            cpu_mhz: size.cpu_mhz.unwrap_or(2000),
            memory_mib: size.memory_mib.unwrap_or(4096),
            root_disk_gib: size.root_disk_gib.unwrap_or(image.size_gib),
            details: image.details.clone(),
            ..Vm::default()
        }
    }

    fn check_usable(
        &self,
        zone: usize,
        offering: usize,
        template: usize,
        owner: Owner,
    ) -> Result<()> {
        let (zone, offering, template) = (
            &self.zones[zone],
            &self.offerings[offering],
            &self.templates[template],
        );
        require(!offering.removed, "Unable to find service offering")?;
        require(!template.removed, "Unable to use template")?;
        if zone.item.disabled {
            return Err(ApiError::denied(
                "Cannot perform this operation, Zone is currently disabled",
            ));
        }
        if !covers(&offering.item.zones, &zone.name) {
            return Err(ApiError::denied(
                "There's no way to confirm the account has access to the service offering",
            ));
        }
        if template.item.access != Access::Public && template.owner != owner {
            return Err(ApiError::denied(
                "The owner does not have permission to launch instances from the template",
            ));
        }
        let available = template.item.ready && covers(&template.item.zones, &zone.name);
        require(
            available,
            "The template is not available for use in the zone",
        )
    }

    fn choose_key_pairs(&self, params: &Params, owner: Owner) -> Result<Vec<usize>> {
        let names = params
            .list("keypairs")
            .into_iter()
            .chain(params.get("keypair"));
        let find = |name| {
            let missing =
                || ApiError::invalid(format!("A key pair with name '{name}' was not found."));
            self.key_pairs.owned(name, owner).ok_or_else(missing)
        };
        names.map(find).collect()
    }

    fn choose_groups<T>(
        &self,
        params: &Params,
        stem: &str,
        groups: &Catalog<T>,
        owner: Owner,
    ) -> Result<Vec<usize>> {
        let mut chosen = self.ids(params, &format!("{stem}ids"), groups.kind)?;
        let names = params.list(&format!("{stem}names"));
        if !chosen.is_empty() && !names.is_empty() {
            return Err(ApiError::invalid(format!(
                "{stem}ids parameter is mutually exclusive with {stem}names parameter"
            )));
        }
        if chosen.iter().any(|it| groups[*it].owner != owner) {
            return Err(ApiError::denied(format!(
                "The {stem} does not belong to the VM's account"
            )));
        }
        for name in names {
            let missing = || ApiError::invalid(format!("Unable to find group by name {name}"));
            chosen.push(groups.owned(name, owner).ok_or_else(missing)?);
        }
        Ok(chosen)
    }

    fn choose_security_groups(
        &self,
        params: &Params,
        vm: &Vm,
        networks: &[usize],
    ) -> Result<Vec<usize>> {
        let mut groups =
            self.choose_groups(params, "securitygroup", &self.security_groups, vm.owner)?;
        let apply = networks
            .iter()
            .any(|it| self.networks[*it].item.is_shared());
        require(
            apply || groups.is_empty(),
            "Can't create vm with security groups; security group feature is not enabled per zone",
        )?;
        if apply && groups.is_empty() {
            groups.extend(self.security_groups.owned("default", vm.owner));
        }
        Ok(groups)
    }

    fn choose_networks(&self, params: &Params, vm: &Vm) -> Result<Vec<usize>> {
        let mut networks = self.ids(params, "networkids", Kind::Network)?;
        if networks.is_empty() {
            let own = self.networks.iter().filter(|(_, it)| {
                it.owner == vm.owner
                    && it.item.zone == vm.zone
                    && it.item.spec.kind == NetworkKind::Isolated
            });
            networks.extend(own.map(|(serial, _)| serial));
            require(
                networks.len() == 1,
                "The account has not exactly one default Isolated network in the zone; please specify networkIds",
            )?;
        }
        for (position, serial) in networks.iter().enumerate() {
            let network = &self.networks[*serial];
            require(!network.removed, "Unable to find network by id")?;
            require(
                network.item.zone == vm.zone,
                "Network doesn't belong to zone",
            )?;
            if network.owner != vm.owner && !network.item.is_shared() {
                return Err(ApiError::denied("Unable to use network, permission denied"));
            }
            let needs_metadata = !vm.user_data.is_empty() || !vm.key_pairs.is_empty();
            require(
                position > 0 || network.item.spec.user_data || !needs_metadata,
                "Unable to deploy VM as UserData or an SSH key pair is provided, but there is no support for UserData service in the default network",
            )?;
        }
        Ok(networks)
    }

    fn check_name(&self, name: &str, networks: &[usize]) -> Result<()> {
        if networks.iter().any(|it| self.is_name_taken(*it, name)) {
            let text = format!(
                "The vm with hostName {name} already exists in the network domain: cs2cloud.internal"
            );
            return Err(ApiError::invalid(text));
        }
        Ok(())
    }

    /// From 4.18.1 the VM stays, with its details and no NIC, and only an admin is told the cause.
    fn refuse_for_full_network(&mut self, vm: Vm) -> ApiError {
        if self.settings.release == Release::V4_17 {
            return ApiError::new(533, "Unable to acquire Guest IP address for network");
        }
        let serial = self.store_vm(vm, &[]);
        self.set_state(serial, VmState::Error);
        ApiError::internal(
            "Internal error executing command, please contact your system administrator",
        )
    }

    fn read_user_data(&self, params: &Params) -> Result<Vec<u8>> {
        let encoded = params.get("userdata").unwrap_or_default();
        require(
            params.post || encoded.len() <= MAX_USER_DATA_BY_GET,
            "User data is too long for an http GET request",
        )?;
        require(
            encoded.len() <= self.settings.user_data_limit,
            "User data has exceeded configurable max length",
        )?;
        let decoded = BASE64_STANDARD.decode(encoded);
        decoded.map_err(|_| ApiError::invalid("User data is not base64 encoded"))
    }
}

fn custom_size(
    details: &Pairs,
    name: &str,
    fixed: Option<u32>,
    range: RangeInclusive<u32>,
) -> Result<u32> {
    let sent = details.get(name).map(|it| parse(name, it)).transpose()?;
    match (fixed, sent) {
        (Some(value), None) => Ok(value),
        (Some(_), Some(_)) => Err(ApiError::invalid(format!(
            "The {name} of this offering is not customizable. This is predefined in the template."
        ))),
        (None, Some(value)) if range.contains(&value) => Ok(value),
        (None, _) => Err(ApiError::invalid(format!(
            "Invalid {name} value, specify a value between {} and {}",
            range.start(),
            range.end()
        ))),
    }
}

pub(super) fn is_host_name(name: &str) -> bool {
    name.len() <= 63
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && !name.ends_with('-')
        && name
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || it == b'-')
}
