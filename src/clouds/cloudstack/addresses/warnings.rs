//! Addresses that a group cannot use, or may have left behind.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{ALL_RULES, Site, Survey};
use crate::backend::{Offers, Result};
use crate::clouds::cloudstack::api::Address;
use crate::clouds::cloudstack::cloud::CloudStack;
use crate::clouds::cloudstack::resolve::Plan;
use crate::clouds::cloudstack::settings::GroupSettings;
use crate::model::MemberId;

impl CloudStack {
    pub async fn warn_of_addresses(
        &self,
        plans: &BTreeMap<MemberId, Result<Arc<Plan>>>,
        offers: &mut Offers,
    ) {
        if self.address_groups().next().is_none() {
            return;
        }
        let survey = self.ask_for_survey(true).await;
        for settings in self.address_groups() {
            let pairs = offers.pairs_of(&settings.group).iter();
            let members: Vec<MemberId> = pairs.map(|pair| pair.member.clone()).collect();
            let sites: Vec<&Site> = (members.iter())
                .filter_map(|member| plans.get(member)?.as_ref().ok()?.site.as_ref())
                .collect();
            let warnings = match &survey {
                Ok(survey) => Ok(self.warnings(settings, &sites, survey).await),
                Err(error) => Err(error),
            };
            let own = (offers.members.iter_mut()).filter(|(id, _)| members.contains(id));
            for (_, offer) in own.filter(|(_, offer)| offer.problem.is_none()) {
                match &warnings {
                    Ok(warnings) => offer.warnings.extend_from_slice(warnings),
                    Err(error) => offer.problem = Some((*error).clone()),
                }
            }
        }
    }

    async fn warnings(
        &self,
        group: &GroupSettings,
        sites: &[&Site],
        survey: &Survey,
    ) -> Vec<String> {
        let is_usable = |address: &&Address| sites.iter().any(|site| site.can_use(address));
        let usable = Vec::from_iter(survey.addresses.iter().filter(is_usable));
        let mut warnings = Vec::new();
        for ip in &group.public_ips {
            if !usable.iter().any(|it| it.ipaddress == Some(*ip)) {
                warnings.push(format!(
                    "public address {ip} is unknown, a source NAT address, or belongs to another \
                     account or network; correct `cloudstack.publicIPs`"
                ));
            }
        }
        for address in usable {
            if group.section.any_public_ip && self.may_be_left_over(address).await {
                warnings.push(format!(
                    "public address {} is allocated, unused and untagged, as is one that davit took \
                     for a VM that was removed by hand just then; release it, or tag it to keep it",
                    address.text()
                ));
            }
        }
        warnings
    }

    /// The note that would prove it went with the VM.
    async fn may_be_left_over(&self, address: &Address) -> bool {
        address.state == "Allocated"
            && !address.isstaticnat
            && address.tags.0.is_empty()
            && !self.is_configured(address)
            && !self.addresses.unmarked.has(address)
            && self.has_rules(address, ALL_RULES).await == Ok(false)
    }
}
