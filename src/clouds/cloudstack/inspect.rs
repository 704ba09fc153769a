//! Reads a VM of the user's, and names what it is attached to.

use ipnet::IpNet;

use super::api::{Nic, Vm};
use super::catalog::Catalog;
use super::cloud::CloudStack;
use super::inventory::DETAILS;
use crate::backend::{Clues, InspectedFirewall, InspectedNetwork, Inspection, Result};
use crate::model::{MachineId, Named};

impl CloudStack {
    pub async fn inspect_vm(&self, clues: &Clues<'_>) -> Result<Option<Inspection>> {
        let Some(mut vm) = self.vm_behind(clues).await? else {
            return Ok(None);
        };

        vm.nic.sort_by_key(|nic| !nic.isdefault);
        let networks = vm.nic.iter().map(|nic| InspectedNetwork {
            id: nic.networkid.clone(),
            name: nic.networkname.clone(),
            range: range_of(nic),
            is_default: nic.isdefault,
            address: nic.ipaddress,
            gateway: None,
        });
        let firewalls = vm.securitygroup.iter().map(|group| InspectedFirewall {
            name: group.name.clone(),
            follows_labels: false,
        });
        let tags = vm
            .tags
            .0
            .iter()
            .filter(|tag| !tag.key.starts_with("davit/"));
        let key_pairs = vm.keypairs.iter().flat_map(|names| names.split(','));

        Ok(Some(Inspection {
            name: vm.name.to_string(),
            cluster: vm.details.cluster.clone(),
            labels: tags
                .map(|tag| (tag.key.clone(), tag.value.clone()))
                .collect(),
            location: Named::new(&*vm.zoneid, &*vm.zonename),
            image: self.template_of(&vm).await?,
            networks: networks.collect(),
            firewalls: firewalls.collect(),
            ssh_keys: Some(
                key_pairs
                    .filter(|name| !name.is_empty())
                    .map(str::to_owned)
                    .collect(),
            ),
            root_disk_gib: vm.details.rootdisksize,
            ..Inspection::default()
        }))
    }

    async fn vm_behind(&self, clues: &Clues<'_>) -> Result<Option<Vm>> {
        if let Some(id) = clues.id {
            let found = self.read_vms(&[MachineId::from(id)]).await?;
            return Ok(found.into_values().next());
        }

        let call = self.vms(DETAILS).with("state", "Present");
        let mut vms: Vec<Vm> = self.client.list_readable(&call).await?;
        let is_named = |vm: &Vm| vm.name.eq_ignore_ascii_case(clues.name);
        if !clues.addresses.is_empty() {
            vms.retain(|vm| {
                let mut own = vm.nic.iter().filter_map(|nic| nic.ipaddress);
                own.any(|address| clues.addresses.contains(&address))
            });
        }

        // Addresses recur in other networks, so without the name only a single match counts.
        if clues.addresses.is_empty() || vms.len() > 1 {
            vms.retain(is_named);
        }
        Ok(vms.pop())
    }

    /// By name where that leads to the same template, and else by id. `None` if it is gone.
    async fn template_of(&self, vm: &Vm) -> Result<Option<String>> {
        let templates = Catalog::new(&self.client).templates(&vm.zoneid).await?;
        let leads_there = |reference: &String| {
            let chosen = templates.choose(std::slice::from_ref(reference), None, "");
            chosen.is_ok_and(|template| vm.templateid.as_ref() == Some(&template.id))
        };

        let mut references = vm.templatename.iter().chain(&vm.templateid).cloned();
        Ok(references.find(leads_there))
    }
}

fn range_of(nic: &Nic) -> Option<IpNet> {
    let range = IpNet::with_netmask(nic.ipaddress?, nic.netmask?).ok()?;
    Some(range.trunc())
}
