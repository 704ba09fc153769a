//! Giving a running VM its address.

use super::intent::Intent;
use super::{Site, Survey};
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
    /// A lasting error fails only a machine that is still new, and so is not yet a node.
    pub async fn attach_new_address(&self, vm: &Vm, machine: &Machine) -> Result<()> {
        let settings = self.settings.groups.get(&machine.group);
        let Some(settings) = settings.filter(|it| it.wants_address()) else {
            return Ok(());
        };
        let is_new = self.is_within(vm.created, settings.group.provision_time());
        match self.attach_address(vm, settings).await {
            Err(error) if !is_new => {
                tracing::warn!(machine = %machine.name, %error, "it has no public address");
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Each step can be repeated, and starts from what the cloud shows.
    pub(super) async fn attach_address(&self, vm: &Vm, settings: &GroupSettings) -> Result<()> {
        let group = &settings.group.name;
        let mut survey = self.survey(true).await?;
        if !has_address(vm, &survey) {
            if self.honour_intents(vm, group, &survey).await? {
                survey = self.survey(true).await?;
            }
            check_none_pending(vm, &survey)?;
            let site = self.site_of(vm).await?;
            let address = self.pick(&vm.name.text(), settings, &site, &survey).await?;
            if address.is_free() {
                self.associate(address, vm, group, &site).await?;
            } else if address.is_reserved() {
                // It is the user's, so it gets no tag and is never released.
                self.client.run(&self.association(address, &site)).await??;
            } else if address.isstaticnat {
                self.disable_static_nat(address).await?;
            }
            self.enable_static_nat(address, vm, &site).await?;
        }
        self.addresses.hand_back(&vm.name);
        Ok(())
    }

    async fn site_of(&self, vm: &Vm) -> Result<Site> {
        let nic = vm.nic.iter().find(|nic| nic.isdefault);
        let no_network = || invalid(format!("VM {} has no network for static NAT", vm.name));
        let network = &nic.ok_or_else(no_network)?.networkid;
        let planned = |plan: &Plan| plan.site.clone().filter(|site| site.network == *network);
        if let Some(site) = self.plans.find_map(planned) {
            return Ok(site);
        }
        let call = self.client.scoped("listNetworks").with("id", network);
        let networks: Vec<Network> = self.client.list(&call).await.map_err(inconclusive)?;
        networks.first().map(Site::of).ok_or_else(no_network)
    }

    fn association(&self, address: &Address, site: &Site) -> Call {
        let call = (self.client.scoped(ASSOCIATE)).with("ipaddress", address.text());
        match &site.vpc {
            Some(vpc) => call.with("vpcid", vpc),
            None => call.with("networkid", &site.network),
        }
    }

    async fn associate(&self, address: &Address, vm: &Vm, group: &str, site: &Site) -> Result<()> {
        let Some(ip) = address.ipaddress else {
            return Err(invalid("static NAT needs an IPv4 address"));
        };
        let at = self.clock.now();
        let intent = Intent { ip, at };
        let record = self.client.run(&intent.call("createTags", &vm.id)).await?;
        record.map_err(inconclusive)?;
        self.check_record(&intent, vm).await?;
        self.addresses.unmarked.remember(intent, group);

        let call = self.association(address, site);
        let refusal = match self.client.send::<Created<Text>>(&call).await {
            Ok(created) => match self.client.follow(ASSOCIATE, &created.jobid).await? {
                Ok(()) => return self.mark_address(&created.id, &intent, group).await,
                Err(refusal) => refusal,
            },
            Err(refusal) if refusal.class() == Class::Unknown => return Err(refusal.into()),
            Err(refusal) => refusal,
        };
        // Whoever has the address now, it is not davit.
        self.addresses.unmarked.forget(&intent);
        let withdrawal = self.client.run(&intent.call("deleteTags", &vm.id)).await?;
        withdrawal.map_err(inconclusive)?;
        Err(self.unless_overtaken(address, refusal).await)
    }

    async fn enable_static_nat(&self, address: &Address, vm: &Vm, site: &Site) -> Result<()> {
        let call = Call::new("enableStaticNat")
            .with("ipaddressid", &address.id)
            .with("virtualmachineid", &vm.id)
            .with("networkid", &site.network);
        match self.client.send::<Success>(&call).await {
            Ok(reply) if reply.success => Ok(()),
            Ok(_) => Err(CloudError::new(Class::Unknown, "enableStaticNat failed")),
            Err(refusal) if refusal.class().is_verdict() => {
                // An address or a VM that has just changed gives these too, and a repeat sees that.
                Err(match self.is_still_attachable(address, vm, site).await? {
                    true => refusal.into(),
                    false => inconclusive(refusal),
                })
            }
            Err(refusal) => Err(refusal.into()),
        }
    }

    async fn is_still_attachable(&self, address: &Address, vm: &Vm, site: &Site) -> Result<bool> {
        let survey = self.survey(false).await?;
        let is_idle = |it: &Address| {
            it.id == address.id && it.state == "Allocated" && !it.isstaticnat && site.can_use(it)
        };
        if has_address(vm, &survey) || !survey.addresses.iter().any(is_idle) {
            return Ok(false);
        }
        let now = self.look(&vm.id, Pace::AtOnce).await?;
        Ok(now.is_some_and(|now| now.state == vm.state))
    }

    /// If someone else took the address first, a repeat picks another.
    async fn unless_overtaken(&self, address: &Address, refusal: Refusal) -> CloudError {
        let is_still_free = |it: &Address| it.ipaddress == address.ipaddress && it.is_free();
        match self.survey(true).await {
            Ok(survey) if survey.addresses.iter().any(is_still_free) => refusal.into(),
            Ok(_) => inconclusive(refusal),
            Err(error) => error,
        }
    }
}

fn has_address(vm: &Vm, survey: &Survey) -> bool {
    (survey.addresses.iter()).any(|it| it.virtualmachineid.as_ref() == Some(&vm.id))
}

/// An association whose reply was lost may still be under way.
fn check_none_pending(vm: &Vm, survey: &Survey) -> Result<()> {
    let mut pending = (survey.addresses.iter()).filter(|it| it.state == "Allocating");
    match pending.find(|it| Intent::all_on(vm).any(|intent| it.ipaddress == Some(intent.ip))) {
        Some(address) => {
            let message = format!("address {} is still being associated", address.text());
            Err(CloudError::new(Class::Throttled, message))
        }
        None => Ok(()),
    }
}
