//! Describes the VM behind an existing Node, whoever created it, for `davit init` and `davit check`.

use ipnet::IpNet;

use super::api::{Nic, Tags, Vm};
use super::catalog::Catalog;
use super::cloud::CloudStack;
use super::inventory::DETAILS;
use crate::backend::{InspectedFirewall, InspectedNetwork, Inspection, NodeIdentity, Result};
use crate::model::{MachineId, Named};

impl CloudStack {
    pub async fn inspect_vm(&self, clues: &NodeIdentity<'_>) -> Result<Option<Inspection>> {
        let Some(mut vm) = self.find_node_vm(clues).await? else {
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
        let Tags(tags) = &vm.tags;
        let labels = tags
            .iter()
            .filter(|tag| !tag.key.starts_with("davit/"))
            .map(|tag| (tag.key.clone(), tag.value.clone()));
        let key_pairs = vm.keypairs.as_deref().unwrap_or_default().split(',');
        let key_pairs = key_pairs.filter(|name| !name.is_empty());

        Ok(Some(Inspection {
            name: vm.name.to_string(),
            cluster: vm.details.cluster.clone(),
            labels: labels.collect(),
            location: Named::new(&*vm.zoneid, &*vm.zonename),
            image: self.template_of(&vm).await?,
            networks: networks.collect(),
            firewalls: firewalls.collect(),
            ssh_keys: Some(key_pairs.map(str::to_owned).collect()),
            root_disk_gib: vm.details.rootdisksize,
            ..Inspection::default()
        }))
    }

    async fn find_node_vm(&self, clues: &NodeIdentity<'_>) -> Result<Option<Vm>> {
        if let Some(id) = clues.id {
            let found = self.read_vms(&[MachineId::from(id)]).await?;
            return Ok(found.into_values().next());
        }

        let call = self.list_vms_call(DETAILS).with("state", "Present");
        let mut vms: Vec<Vm> = self.client.list_readable(&call).await?;
        if !clues.addresses.is_empty() {
            vms.retain(|vm| {
                let mut own = vm.nic.iter().filter_map(|nic| nic.ipaddress);
                own.any(|address| clues.addresses.contains(&address))
            });
        }

        // Different networks can use the same address, so an address identifies a VM only if no
        // other VM has it. Otherwise the name must match too.
        if clues.addresses.is_empty() || vms.len() > 1 {
            vms.retain(|vm| vm.name.eq_ignore_ascii_case(clues.name));
        }
        Ok(vms.pop())
    }

    /// A value of `image` that selects the VM's template: the template's name if that selects it, and
    /// otherwise its id. Returns `None` if the template is gone.
    async fn template_of(&self, vm: &Vm) -> Result<Option<String>> {
        let templates = Catalog::new(&self.client).templates(&vm.zoneid).await?;
        let selects_template = |reference: &String| {
            let chosen = templates.choose(std::slice::from_ref(reference), None, "");
            chosen.is_ok_and(|template| vm.templateid.as_ref() == Some(&template.id))
        };

        let mut references = vm.templatename.iter().chain(&vm.templateid).cloned();
        Ok(references.find(selects_template))
    }
}

fn range_of(nic: &Nic) -> Option<IpNet> {
    let range = IpNet::with_netmask(nic.ipaddress?, nic.netmask?).ok()?;
    Some(range.trunc())
}
