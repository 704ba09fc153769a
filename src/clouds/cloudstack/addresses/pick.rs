//! Choosing an address for a machine.

use super::{FORWARDING_RULES, Site, Survey};
use crate::backend::Result;
use crate::clouds::cloudstack::api::Address;
use crate::clouds::cloudstack::cloud::CloudStack;
use crate::clouds::cloudstack::settings::GroupSettings;
use crate::model::{Class, CloudError, Text};

impl CloudStack {
    /// Sets an address aside before the VM is bought. Changes nothing in the cloud.
    pub async fn reserve_address(&self, name: &Text, group: &str, site: &Site) -> Result<()> {
        let Some(settings) = self.settings.groups.get(group) else {
            return Ok(());
        };
        let survey = self.survey(true).await?;
        self.pick(name, settings, site, &survey).await.map(drop)
    }

    /// Reserves the best address for `holder`. It may be free, or point at a deleted VM.
    pub(super) async fn pick<'a>(
        &self,
        holder: &Text,
        settings: &GroupSettings,
        site: &Site,
        survey: &'a Survey,
    ) -> Result<&'a Address> {
        let held = self.addresses.held_by(holder);
        let mut candidates = self.candidates(settings, site, &survey.addresses);
        candidates.sort_by_key(|it| (it.ipaddress != held, it.isstaticnat));
        let mut stranded = None;
        for &address in &candidates {
            if address.isstaticnat {
                if stranded.is_none() {
                    stranded = Some(self.stranded(&candidates).await?);
                }
                if !stranded.iter().any(|ids| ids.contains(&address.id)) {
                    continue;
                }
            }
            let reserve = |ip| self.addresses.reserve(ip, holder, survey.began);
            if address.ipaddress.is_some_and(reserve)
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

    /// The group's own list in order, then davit's leftovers, then free addresses.
    fn candidates<'a>(
        &self,
        settings: &GroupSettings,
        site: &Site,
        all: &'a [Address],
    ) -> Vec<&'a Address> {
        let usable = || all.iter().filter(|address| site.can_use(address));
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
