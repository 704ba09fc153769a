//! Gives a running VM its address: associates one if need be, and points it at the VM.

use super::intent::Intent;
use super::{AddressListing, NatNetwork};
use crate::backend::{Result, inconclusive, invalid};
use crate::clouds::cloudstack::api::{Address, Created, Network, Success, Vm};
use crate::clouds::cloudstack::client::Call;
use crate::clouds::cloudstack::cloud::CloudStack;
use crate::clouds::cloudstack::inventory::Pace;
use crate::clouds::cloudstack::refusal::Refusal;
use crate::clouds::cloudstack::resolve::Plan;
use crate::clouds::cloudstack::settings::GroupSettings;
use crate::model::{Class, CloudError, Machine, Text};

const ASSOCIATE: &str = "associateIpAddress";

impl CloudStack {
    /// Attaches an address at the end of a deploy. An error fails only a machine that is still new.
    /// An older one may be a working Node, which must not be deleted for lack of an address.
    pub async fn attach_new_address(&self, vm: &Vm, machine: &Machine) -> Result<()> {
        let Some(settings) = self.address_group(&machine.group) else {
            return Ok(());
        };

        let is_new = self.is_within(vm.created, settings.group.provision_time());
        match self.attach_address(vm, settings).await {
            Err(error) if !is_new => {
                tracing::warn!(machine = %machine.name, %error, "cannot give the VM a public address; will retry after the next listing");
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Safe to repeat after a failure at any step, since it starts from what the cloud shows.
    pub(super) async fn attach_address(&self, vm: &Vm, settings: &GroupSettings) -> Result<()> {
        let group = &settings.group.name;
        let mut listing = self.all_addresses().await?;
        if has_address(vm, &listing) {
            self.addresses.end_reservation(&vm.name);
            return Ok(());
        }

        if self.tag_acquired_for_vm(vm, group, &listing).await? {
            listing = self.all_addresses().await?;
        }
        check_none_pending(vm, &listing)?;

        let network = self.nat_network_of(vm).await?;
        let address = self
            .pick(&vm.name.text(), settings, &network, &listing)
            .await?;
        if address.is_free() {
            self.associate(address, vm, group, &network).await?;
        } else if address.is_reserved() {
            // A reserved address is the user's, so it gets no tags and is never released.
            self.client
                .run(&self.associate_call(address, &network))
                .await??;
        } else if address.isstaticnat {
            self.disable_static_nat(address).await?;
        }

        self.enable_static_nat(address, vm, &network).await?;
        self.addresses.end_reservation(&vm.name);
        Ok(())
    }

    /// The VM's default network. It is read from the cloud only if no plan has it.
    async fn nat_network_of(&self, vm: &Vm) -> Result<NatNetwork> {
        let no_network = || invalid(format!("VM {} has no network for static NAT", vm.name));
        let nic = vm.nic.iter().find(|nic| nic.isdefault);
        let id = &nic.ok_or_else(no_network)?.networkid;

        let planned = |plan: &Plan| plan.nat_network.clone().filter(|network| network.id == *id);
        if let Some(network) = self.plans.find_map(planned) {
            return Ok(network);
        }

        let call = self.client.scoped("listNetworks").with("id", id);
        let networks: Vec<Network> = self.client.list(&call).await.map_err(inconclusive)?;
        networks.first().map(NatNetwork::of).ok_or_else(no_network)
    }

    fn associate_call(&self, address: &Address, network: &NatNetwork) -> Call {
        let call = self
            .client
            .scoped(ASSOCIATE)
            .with("ipaddress", address.text());
        match &network.vpc {
            Some(vpc) => call.with("vpcid", vpc),
            None => call.with("networkid", &network.id),
        }
    }

    /// Associates a free address, and tags it as davit's.
    async fn associate(
        &self,
        address: &Address,
        vm: &Vm,
        group: &str,
        network: &NatNetwork,
    ) -> Result<()> {
        let Some(ip) = address.ipaddress else {
            return Err(invalid("static NAT needs an IPv4 address"));
        };

        let intent = Intent {
            ip,
            at: self.clock.now(),
        };
        let recorded = self.client.run(&intent.call("createTags", &vm.id)).await?;
        recorded.map_err(inconclusive)?;
        self.check_intent_holds(&intent, vm).await?;
        self.addresses.open_intents.remember(intent, group);

        let call = self.associate_call(address, network);
        let refusal = match self.client.send::<Created<Text>>(&call).await {
            Ok(created) => match self.client.follow(ASSOCIATE, &created.jobid).await? {
                Ok(()) => return self.tag_address(&created.id, &intent, group).await,
                Err(refusal) => refusal,
            },
            Err(refusal) if refusal.class() == Class::Unknown => return Err(refusal.into()),
            Err(refusal) => refusal,
        };

        // The association has failed for certain. The intent is withdrawn, or it would claim the
        // address for davit if someone else associates it now.
        self.addresses.open_intents.forget(&intent);
        let withdrawal = self.client.run(&intent.call("deleteTags", &vm.id)).await?;
        withdrawal.map_err(inconclusive)?;
        Err(self.association_error(address, refusal).await)
    }

    async fn enable_static_nat(
        &self,
        address: &Address,
        vm: &Vm,
        network: &NatNetwork,
    ) -> Result<()> {
        let call = Call::new("enableStaticNat")
            .with("ipaddressid", &address.id)
            .with("virtualmachineid", &vm.id)
            .with("networkid", &network.id);

        match self.client.send::<Success>(&call).await {
            Ok(reply) if reply.success => Ok(()),
            Ok(_) => Err(CloudError::new(Class::Unknown, "enableStaticNat failed")),
            Err(refusal) if refusal.class().is_final() => {
                // A change to the address or the VM causes the same errors, and a retry would adapt.
                if self.is_still_attachable(address, vm, network).await? {
                    Err(refusal.into())
                } else {
                    Err(inconclusive(refusal))
                }
            }
            Err(refusal) => Err(refusal.into()),
        }
    }

    async fn is_still_attachable(
        &self,
        address: &Address,
        vm: &Vm,
        network: &NatNetwork,
    ) -> Result<bool> {
        let listing = self.allocated_addresses().await?;
        let is_unchanged = |current: &Address| {
            current.id == address.id
                && current.state == "Allocated"
                && !current.isstaticnat
                && network.can_use(current)
        };
        if has_address(vm, &listing) || !listing.addresses.iter().any(is_unchanged) {
            return Ok(false);
        }

        let current = self.poll_vm(&vm.id, Pace::AtOnce).await?;
        Ok(current.is_some_and(|current| current.state == vm.state))
    }

    /// The error is transient if someone else took the address first, since a retry picks another.
    async fn association_error(&self, address: &Address, refusal: Refusal) -> CloudError {
        let is_still_free =
            |current: &Address| current.ipaddress == address.ipaddress && current.is_free();
        match self.all_addresses().await {
            Ok(listing) if listing.addresses.iter().any(is_still_free) => refusal.into(),
            Ok(_) => inconclusive(refusal),
            Err(error) => error,
        }
    }
}

fn has_address(vm: &Vm, listing: &AddressListing) -> bool {
    let mut addresses = listing.addresses.iter();
    addresses.any(|address| address.virtualmachineid.as_ref() == Some(&vm.id))
}

/// Fails while an earlier association for the VM, whose reply was lost, is still under way.
fn check_none_pending(vm: &Vm, listing: &AddressListing) -> Result<()> {
    for address in listing.addresses.iter() {
        let is_intended = |intent: Intent| address.ipaddress == Some(intent.ip);
        if address.state == "Allocating" && Intent::all_on(vm).any(is_intended) {
            let message = format!("address {} is still being associated", address.text());
            return Err(CloudError::new(Class::Throttled, message));
        }
    }
    Ok(())
}
