//! Releases the addresses that davit has associated, and detaches the user's own from deleted VMs.

use tokio::time::Instant;

use super::intent::Intent;
use super::{ALL_RULES, Addresses, LIST};
use crate::backend::{Result, SideResource, inconclusive, invalid};
use crate::clouds::cloudstack::api::{Address, Vm};
use crate::clouds::cloudstack::client::Call;
use crate::clouds::cloudstack::cloud::CloudStack;
use crate::clouds::cloudstack::inventory::Pace;
use crate::model::names::CLUSTER_LABEL;
use crate::model::{Class, Machine, Text};

/// Ends the reservation of an address that is being released, even if the task is cancelled.
struct ReservationGuard<'a> {
    addresses: &'a Addresses,
    holder: &'a Text,
}

impl Drop for ReservationGuard<'_> {
    fn drop(&mut self) {
        self.addresses.end_reservation(self.holder);
    }
}

impl CloudStack {
    /// Frees the addresses of a deleted machine. `vm` is its last state, unless it was gone already.
    pub async fn free_addresses_of(&self, machine: &Machine, vm: Option<&Vm>) -> Result<()> {
        self.addresses.unreserve(&machine.name);

        let mut former_ips = Vec::new();
        if let Some(vm) = vm {
            former_ips.extend(Intent::all_on(vm).map(|intent| intent.ip));
            former_ips.extend(vm.publicip);
        }
        if former_ips.is_empty() && self.address_group(&machine.group).is_none() {
            return Ok(());
        }

        let listing = self.allocated_addresses().await?;
        for address in listing.addresses.iter() {
            let acquired_for = self.acquired_for(address);
            let belonged_to_vm = match &address.virtualmachineid {
                // It does not matter who set up this static NAT, as an expunge would end it too.
                Some(target) => *target == machine.id,
                // An expunge has ended the static NAT, and nothing shows which address the VM had.
                None if vm.is_none() => acquired_for == Some(&machine.group),
                None => {
                    let is_managed = acquired_for.is_some() || self.is_configured(address);
                    is_managed && address.ipaddress.is_some_and(|ip| former_ips.contains(&ip))
                }
            };

            if belonged_to_vm {
                self.release_if_unused(&address.id).await?;
            }
        }
        Ok(())
    }

    /// Releases an unused address if davit associated it, and otherwise only ends its static NAT to
    /// a deleted VM. Returns false if the address is in use.
    pub(super) async fn release_if_unused(&self, id: &Text) -> Result<bool> {
        let began = Instant::now();
        let Some(address) = self.read_address(id).await? else {
            return Ok(true);
        };

        let _guard = ReservationGuard {
            addresses: &self.addresses,
            holder: id,
        };
        if address.issourcenat || !self.addresses.reserve(&address, id, began) {
            return Ok(false);
        }
        if let Some(vm) = &address.virtualmachineid
            && self.poll_vm(vm, Pace::AtOnce).await?.is_some()
        {
            return Ok(false);
        }

        if self.acquired_for(&address).is_none() {
            if address.isstaticnat {
                self.disable_static_nat(&address).await?;
            }
            return Ok(true);
        }
        if self.has_rules(&address, ALL_RULES).await? {
            return Ok(false);
        }

        let call = Call::new("disassociateIpAddress").with("id", id);
        if let Err(refusal) = self.client.run(&call).await?
            && self.read_address(id).await?.is_some()
        {
            return Err(refusal.into());
        }
        Ok(true)
    }

    /// Returns `None` unless the address is allocated to this account or project.
    async fn read_address(&self, id: &str) -> Result<Option<Address>> {
        let call = self.client.scoped(LIST).with("id", id);
        let found: Vec<Address> = self.client.list(&call).await.map_err(inconclusive)?;
        Ok(found
            .into_iter()
            .find(|address| &*address.id == id && !address.is_free()))
    }

    pub(super) async fn disable_static_nat(&self, address: &Address) -> Result<()> {
        let call = Call::new("disableStaticNat").with("ipaddressid", &address.id);
        match self.client.run(&call).await? {
            Err(refusal) if !refusal.says("not enabled") => Err(refusal.into()),
            _ => Ok(()),
        }
    }

    /// Lists the addresses that davit has associated for this cluster.
    pub async fn own_addresses(&self) -> Result<Vec<SideResource>> {
        let call = self.client.scoped(LIST);
        let call = call.with_tags([(CLUSTER_LABEL, &*self.cluster)]);
        let addresses: Vec<Address> = match self.client.list(&call).await {
            // The key's role need not allow this command until a group uses addresses.
            Err(error) if error.class == Class::Denied && !self.uses_addresses() => Vec::new(),
            addresses => addresses?,
        };
        let stranded = self.stranded(&Vec::from_iter(&addresses)).await?;

        let mut resources = Vec::new();
        for address in &addresses {
            let Some(group) = self.acquired_for(address) else {
                continue;
            };
            resources.push(SideResource {
                kind: "address",
                id: address.id.clone(),
                name: address.text(),
                group: group.into(),
                in_use: address.isstaticnat && !stranded.contains(&address.id),
                is_kept: false,
                hourly: None,
            });
        }
        Ok(resources)
    }

    pub async fn release_side_resource(&self, resource: &SideResource) -> Result<()> {
        let Some(address) = self.read_address(&resource.id).await? else {
            return Ok(());
        };

        let reason = if self.acquired_for(&address).is_none() {
            "davit did not associate it"
        } else if !self.release_if_unused(&resource.id).await? {
            "a VM or a rule uses it"
        } else {
            return Ok(());
        };

        let address = address.text();
        Err(invalid(format!("address {address} is kept: {reason}")))
    }
}
