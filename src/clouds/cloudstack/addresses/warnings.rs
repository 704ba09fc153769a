//! Warns of addresses that a group cannot use, or that it may have left behind.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{ALL_RULES, AddressListing, NatNetwork};
use crate::backend::{Offers, Result};
use crate::clouds::cloudstack::api::Address;
use crate::clouds::cloudstack::cloud::CloudStack;
use crate::clouds::cloudstack::resolve::Plan;
use crate::clouds::cloudstack::settings::GroupSettings;
use crate::model::MemberId;

impl CloudStack {
    pub async fn add_address_warnings(
        &self,
        plans: &BTreeMap<MemberId, Result<Arc<Plan>>>,
        offers: &mut Offers,
    ) {
        if !self.uses_addresses() {
            return;
        }

        let listing = self.list_addresses(true).await;
        for settings in self.address_groups() {
            let pairs = offers.pairs_of(&settings.group).iter();
            let members: Vec<MemberId> = pairs.map(|pair| pair.member.clone()).collect();

            let mut networks = Vec::new();
            for member in &members {
                if let Some(Ok(plan)) = plans.get(member) {
                    networks.extend(&plan.nat_network);
                }
            }

            let warnings = match &listing {
                Ok(listing) => Ok(self.address_warnings(settings, &networks, listing).await),
                Err(error) => Err(error),
            };
            for (member, offer) in &mut offers.members {
                if !members.contains(member) || offer.problem.is_some() {
                    continue;
                }
                match &warnings {
                    Ok(warnings) => offer.warnings.extend_from_slice(warnings),
                    Err(error) => offer.problem = Some((*error).clone()),
                }
            }
        }
    }

    async fn address_warnings(
        &self,
        settings: &GroupSettings,
        networks: &[&NatNetwork],
        listing: &AddressListing,
    ) -> Vec<String> {
        let is_usable =
            |address: &&Address| networks.iter().any(|network| network.can_use(address));
        let usable = Vec::from_iter(listing.addresses.iter().filter(is_usable));

        let mut warnings = Vec::new();
        for ip in &settings.public_ips {
            if !usable.iter().any(|address| address.ipaddress == Some(*ip)) {
                warnings.push(format!(
                    "public address {ip} is unknown, a source NAT address, or belongs to another \
                     account or network; correct `cloudstack.publicIPs`"
                ));
            }
        }

        for address in usable {
            if settings.section.any_public_ip && self.may_be_left_over(address).await {
                warnings.push(format!(
                    "public address {} is allocated, unused and untagged, so davit may have \
                     associated it for a VM that someone deleted at that moment; release it, or \
                     tag it to keep it",
                    address.text()
                ));
            }
        }
        warnings
    }

    /// Whether the address looks like one that davit associated and never tagged. There is no proof,
    /// because the intent was deleted with the VM.
    async fn may_be_left_over(&self, address: &Address) -> bool {
        address.state == "Allocated"
            && !address.isstaticnat
            && address.tags.is_empty()
            && !self.is_configured(address)
            && !self.addresses.open_intents.explain(address)
            && self.has_rules(address, ALL_RULES).await == Ok(false)
    }
}
