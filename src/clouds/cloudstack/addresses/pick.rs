//! Chooses an address for a machine, and reserves it in memory.

use std::collections::BTreeSet;

use super::{AddressListing, FORWARDING_RULES, NatNetwork};
use crate::backend::Result;
use crate::clouds::cloudstack::api::Address;
use crate::clouds::cloudstack::cloud::CloudStack;
use crate::clouds::cloudstack::settings::GroupSettings;
use crate::model::{Class, CloudError, Text};

impl CloudStack {
    /// Sets an address aside before the VM is deployed. Changes nothing in the cloud.
    pub async fn reserve_address(
        &self,
        name: &Text,
        group: &str,
        network: &NatNetwork,
    ) -> Result<()> {
        let Some(settings) = self.settings.groups.get(group) else {
            return Ok(());
        };

        let listing = self.all_addresses().await?;
        self.pick(name, settings, network, &listing).await.map(drop)
    }

    /// Reserves the best address for `holder`. The address may still have to be associated, or may
    /// still point at a deleted VM.
    pub(super) async fn pick<'a>(
        &self,
        holder: &Text,
        settings: &GroupSettings,
        network: &NatNetwork,
        listing: &'a AddressListing,
    ) -> Result<&'a Address> {
        // The address that the holder has reserved comes first, and those with static NAT come last.
        let held = self.addresses.held_by(holder);
        let mut candidates = self.candidates(settings, network, &listing.addresses);
        candidates.sort_by_key(|address| (address.ipaddress != held, address.isstaticnat));

        // Finding the stranded addresses costs a call, so that waits until one is needed.
        let mut stranded: Option<BTreeSet<Text>> = None;
        for &address in &candidates {
            if address.isstaticnat {
                let stranded = match &stranded {
                    Some(ids) => ids,
                    None => stranded.insert(self.stranded(&candidates).await?),
                };
                if !stranded.contains(&address.id) {
                    continue;
                }
            }

            if self.addresses.reserve(address, holder, listing.began)
                && !self.has_rules(address, FORWARDING_RULES).await?
            {
                return Ok(address);
            }
        }

        self.addresses.unreserve(holder);
        let remedy = if settings.section.any_public_ip {
            "the zone has none left, so release one or ask the cloud's operator"
        } else {
            "add to `cloudstack.publicIPs`, or lower `maxSize`"
        };
        let group = &settings.group.name;
        let message = format!("no public address is free for group {group}; {remedy}");
        Err(CloudError::new(Class::NoAddress, message))
    }

    /// The addresses that the group may use, best first: those in `publicIPs`, in their order, then
    /// those that davit has already associated for the group, then free ones.
    fn candidates<'a>(
        &self,
        settings: &GroupSettings,
        network: &NatNetwork,
        all: &'a [Address],
    ) -> Vec<&'a Address> {
        let usable = || all.iter().filter(|address| network.can_use(address));

        let listed = settings.public_ips.iter();
        let mut candidates: Vec<&Address> = listed
            .filter_map(|ip| usable().find(|address| address.ipaddress == Some(*ip)))
            .collect();

        if settings.section.any_public_ip {
            let others = || usable().filter(|address| !self.is_configured(address));
            let group = Some(&*settings.group.name);
            candidates.extend(others().filter(|address| self.acquired_for(address) == group));
            // CloudStack hands out the lowest first, so the highest are the least contested.
            candidates.extend(others().filter(|address| address.is_free()).rev());
        }
        candidates
    }
}
