//! Letting go of addresses.

use tokio::time::Instant;

use super::intent::Intent;
use super::{ALL_RULES, LIST};
use crate::backend::{Result, SideResource};
use crate::clouds::cloudstack::api::{Address, Vm};
use crate::clouds::cloudstack::client::Call;
use crate::clouds::cloudstack::cloud::CloudStack;
use crate::clouds::cloudstack::inventory::Pace;
use crate::clouds::cloudstack::refusal::{inconclusive, invalid};
use crate::model::names::CLUSTER_MARK;
use crate::model::{Class, Machine, Text};

/// Holds an address while it is being released. Dropping it ends the hold, also on a cancel.
struct Hold<'a>(&'a CloudStack, Text);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.addresses.hand_back(&self.1);
    }
}

impl CloudStack {
    /// After a delete. `vm` is how it last looked, unless it was gone already.
    pub async fn free_addresses_of(&self, machine: &Machine, vm: Option<&Vm>) -> Result<()> {
        self.addresses.unreserve(&machine.name);
        let intended = vm.into_iter().flat_map(Intent::all_on).map(|it| it.ip);
        let had: Vec<_> = intended.chain(vm.and_then(|vm| vm.publicip)).collect();
        let settings = self.settings.groups.get(&machine.group);
        if had.is_empty() && !settings.is_some_and(|it| it.wants_address()) {
            return Ok(());
        }
        for address in self.survey(false).await?.addresses.iter() {
            let is_ours = self.acquired_for(address).is_some() || self.is_configured(address);
            let was_its = match &address.virtualmachineid {
                // An expunge would end this static NAT too, whoever made it.
                Some(target) => *target == machine.id,
                // An expunge has ended the static NAT.
                None if vm.is_none() => self.acquired_for(address) == Some(&machine.group),
                None => is_ours && address.ipaddress.is_some_and(|ip| had.contains(&ip)),
            };
            if was_its {
                self.let_go(&address.id).await?;
            }
        }
        Ok(())
    }

    /// Releases an unused address if davit associated it, and otherwise only ends its static NAT to
    /// a deleted VM. Returns false if it is in use.
    pub(super) async fn let_go(&self, id: &Text) -> Result<bool> {
        let began = Instant::now();
        let Some(address) = self.read_address(id).await? else {
            return Ok(true);
        };
        let hold = Hold(self, id.clone());
        let reserve = |ip| self.addresses.reserve(ip, &hold.1, began);
        if address.issourcenat || !address.ipaddress.is_some_and(reserve) {
            return Ok(false);
        }
        if let Some(vm) = &address.virtualmachineid
            && self.look(vm, Pace::AtOnce).await?.is_some()
        {
            return Ok(false);
        }
        if self.acquired_for(&address).is_none() {
            if address.isstaticnat {
                self.disable_static_nat(&address).await?;
            }
        } else if self.has_rules(&address, ALL_RULES).await? {
            return Ok(false);
        } else {
            let call = Call::new("disassociateIpAddress").with("id", id);
            if let Err(refusal) = self.client.run(&call).await?
                && self.read_address(id).await?.is_some()
            {
                return Err(refusal.into());
            }
        }
        Ok(true)
    }

    /// `None` unless it is allocated to this account or project.
    async fn read_address(&self, id: &str) -> Result<Option<Address>> {
        let call = self.client.scoped(LIST).with("id", id);
        let found: Vec<Address> = self.client.list(&call).await.map_err(inconclusive)?;
        Ok(found.into_iter().find(|it| &*it.id == id && !it.is_free()))
    }

    pub(super) async fn disable_static_nat(&self, address: &Address) -> Result<()> {
        let call = Call::new("disableStaticNat").with("ipaddressid", &address.id);
        match self.client.run(&call).await? {
            Err(refusal) if !refusal.says("not enabled") => Err(refusal.into()),
            _ => Ok(()),
        }
    }

    pub async fn own_addresses(&self) -> Result<Vec<SideResource>> {
        let call = self.client.scoped(LIST);
        let call = call.with_tags([(CLUSTER_MARK, &*self.cluster)]);
        let is_needed = self.address_groups().next().is_some();
        let addresses: Vec<Address> = match self.client.list(&call).await {
            // A key needs no right to addresses until a group uses them.
            Err(error) if error.class == Class::Denied && !is_needed => Vec::new(),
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
        } else if !self.let_go(&resource.id).await? {
            "a VM or a rule uses it"
        } else {
            return Ok(());
        };
        let address = address.text();
        Err(invalid(format!("address {address} is kept: {reason}")))
    }
}
