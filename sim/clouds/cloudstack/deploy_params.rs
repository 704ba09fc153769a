//! Reads and checks the parameters of `deployVirtualMachine`. Nothing here changes the world.

use std::ops::RangeInclusive;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::catalog::{Access, Catalog, NetworkKind, Owner, covers};
use super::error::{ApiError, Result, require};
use super::ids::Kind;
use super::params::{Pairs, Params, parse};
use super::vm::Vm;
use super::world::World;

const MAX_USER_DATA_BY_GET: usize = 4096;

impl World {
    /// The VM that the request asks for, still without its networks and security groups.
    pub fn requested_vm(&self, params: &Params) -> Result<Vm> {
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

        let mut vm = self.base_vm(zone, offering, template, owner);
        vm.name = self.read_name(params)?;
        vm.display_name = params.get("displayname").map(Into::into);

        let details = read_details(params)?;
        self.apply_custom_size(&details, &mut vm)?;
        vm.details.extend(details);

        vm.key_pairs = self.choose_key_pairs(params, owner)?;
        vm.affinity_groups =
            self.choose_groups(params, "affinitygroup", &self.affinity_groups, owner)?;
        vm.user_data = self.read_user_data(params)?.into();
        self.apply_root_disk_size(params, &mut vm)?;

        vm.deployed_with = Some(Arc::new(params.sent.clone()));
        Ok(vm)
    }

    /// Checks that the owner may use this offering and this template in the zone.
    fn check_usable(
        &self,
        zone: usize,
        offering: usize,
        template: usize,
        owner: Owner,
    ) -> Result<()> {
        let zone = &self.zones[zone];
        let offering = &self.offerings[offering];
        let template = &self.templates[template];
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

        require(
            template.item.ready && covers(&template.item.zones, &zone.name),
            "The template is not available for use in the zone",
        )
    }

    fn read_name(&self, params: &Params) -> Result<String> {
        let name = match params.get("name") {
            Some(name) => name.into(),
            None => format!("VM-{}", Kind::Vm.uuid(self.vms_created)),
        };
        require(
            is_host_name(&name),
            "Invalid name. Vm name can contain ASCII letters 'a' through 'z', the digits '0' through '9', and the hyphen ('-'), must be between 1 and 63 characters long, and can't start or end with \"-\" and can't start with digit",
        )?;
        Ok(name)
    }

    /// Takes the size of a custom offering from the details. A fixed offering ignores them.
    fn apply_custom_size(&self, details: &Pairs, vm: &mut Vm) -> Result<()> {
        let offering = &self.offerings[vm.offering].item;
        if !offering.is_custom() {
            return Ok(());
        }

        let unconstrained = (1..=u32::MAX, 32..=u32::MAX);
        let (cpu_range, memory_range) = offering.limits.clone().unwrap_or(unconstrained);
        vm.cpus = custom_size(details, "cpuNumber", offering.cpus, cpu_range)?;
        vm.cpu_mhz = custom_size(details, "cpuSpeed", offering.cpu_mhz, 1..=u32::MAX)?;
        vm.memory_mib = custom_size(details, "memory", offering.memory_mib, memory_range)?;
        Ok(())
    }

    /// Applies `rootdisksize`, unless the offering has a root disk size of its own.
    fn apply_root_disk_size(&self, params: &Params, vm: &mut Vm) -> Result<()> {
        let Some(size) = params.number::<u32>("rootdisksize")? else {
            return Ok(());
        };
        if self.offerings[vm.offering].item.root_disk_gib.is_some() {
            return Ok(());
        }

        require(
            u64::from(size) >= vm.root_disk_gib,
            "Unsupported: rootdisksize override is smaller than template size",
        )?;
        vm.root_disk_gib = size.into();
        vm.details.insert("rootdisksize".into(), size.to_string());
        Ok(())
    }

    fn choose_key_pairs(&self, params: &Params, owner: Owner) -> Result<Vec<usize>> {
        let mut names = params.list("keypairs");
        names.extend(params.get("keypair"));

        let mut key_pairs = Vec::new();
        for name in names {
            let Some(key_pair) = self.key_pairs.find_owned(name, owner) else {
                let text = format!("A key pair with name '{name}' was not found.");
                return Err(ApiError::invalid(text));
            };
            key_pairs.push(key_pair);
        }
        Ok(key_pairs)
    }

    /// Reads the groups that the request gives, either as `{stem}ids` or as `{stem}names`.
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
        if chosen.iter().any(|&group| groups[group].owner != owner) {
            return Err(ApiError::denied(format!(
                "The {stem} does not belong to the VM's account"
            )));
        }

        for name in names {
            let Some(group) = groups.find_owned(name, owner) else {
                let text = format!("Unable to find group by name {name}");
                return Err(ApiError::invalid(text));
            };
            chosen.push(group);
        }
        Ok(chosen)
    }

    /// Only shared networks have security groups. A VM on one gets `default` if it names no other.
    pub fn choose_security_groups(
        &self,
        params: &Params,
        vm: &Vm,
        networks: &[usize],
    ) -> Result<Vec<usize>> {
        let mut groups =
            self.choose_groups(params, "securitygroup", &self.security_groups, vm.owner)?;
        let on_shared_network = networks
            .iter()
            .any(|&network| self.networks[network].item.is_shared());
        require(
            on_shared_network || groups.is_empty(),
            "Can't create vm with security groups; security group feature is not enabled per zone",
        )?;

        if on_shared_network && groups.is_empty() {
            groups.extend(self.security_groups.find_owned("default", vm.owner));
        }
        Ok(groups)
    }

    /// The VM's networks, of which the first is its default network.
    pub fn choose_networks(&self, params: &Params, vm: &Vm) -> Result<Vec<usize>> {
        let mut networks = self.ids(params, "networkids", Kind::Network)?;
        if networks.is_empty() {
            networks.push(self.only_isolated_network(vm)?);
        }

        let needs_metadata = !vm.user_data.is_empty() || !vm.key_pairs.is_empty();
        for (position, &serial) in networks.iter().enumerate() {
            let network = &self.networks[serial];
            require(!network.removed, "Unable to find network by id")?;
            require(
                network.item.zone == vm.zone,
                "Network doesn't belong to zone",
            )?;
            if network.owner != vm.owner && !network.item.is_shared() {
                return Err(ApiError::denied("Unable to use network, permission denied"));
            }

            if position == 0 && needs_metadata {
                require(
                    network.item.spec.user_data,
                    "Unable to deploy VM as UserData or an SSH key pair is provided, but there is no support for UserData service in the default network",
                )?;
            }
        }
        Ok(networks)
    }

    fn only_isolated_network(&self, vm: &Vm) -> Result<usize> {
        let mut isolated = self.networks.iter().filter(|(_, network)| {
            network.owner == vm.owner
                && network.item.zone == vm.zone
                && network.item.spec.kind == NetworkKind::Isolated
        });

        match (isolated.next(), isolated.next()) {
            (Some((serial, _)), None) => Ok(serial),
            _ => Err(ApiError::invalid(
                "The account has not exactly one default Isolated network in the zone; please specify networkIds",
            )),
        }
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

        BASE64_STANDARD
            .decode(encoded)
            .map_err(|_| ApiError::invalid("User data is not base64 encoded"))
    }
}

fn read_details(params: &Params) -> Result<Pairs> {
    let details: Pairs = params.rows("details").flat_map(Pairs::clone).collect();
    require(
        !details.keys().any(|name| name.starts_with("extraconfig")),
        "'extraconfig' should not be included in details as key",
    )?;
    Ok(details)
}

/// One dimension of a custom offering. The detail `name` must give it, unless the offering fixes it.
fn custom_size(
    details: &Pairs,
    name: &str,
    fixed: Option<u32>,
    range: RangeInclusive<u32>,
) -> Result<u32> {
    let sent = details
        .get(name)
        .map(|value| parse(name, value))
        .transpose()?;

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
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}
