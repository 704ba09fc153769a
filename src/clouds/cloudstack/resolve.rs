//! From the names in the config to an offer and a ready deploy call for each member.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::addresses::Site;
use super::api::{Capabilities, Network, Template, Vm, Zone};
use super::catalog::{Catalog, choose};
use super::client::Call;
use super::cloud::CloudStack;
use super::delete::CANNOT_EXPUNGE;
use super::ownership::HIDDEN_DETAILS;
use super::settings::{GroupSection, GroupSettings};
use super::{cks, labels, selection, sizing};
use crate::backend::{Offers, Result, invalid};
use crate::model::{
    Attachment, Class, CloudError, Drift, Image, Machine, Named, Offer, Pair, Text,
};

/// How to deploy a VM of one member.
pub struct Plan {
    /// All but the name, the marks and the user data.
    pub call: Call,
    pub machine_type: Arc<Named>,
    pub location: Arc<Named>,
    pub image: Text,
    /// Where its public address goes, if it gets one.
    pub site: Option<Site>,
    networks: Vec<String>,
}

impl Plan {
    /// Names the network that is full, where there is only one that it can be.
    pub fn blame(&self, error: CloudError) -> CloudError {
        match (error.class, self.networks.as_slice()) {
            (Class::NetworkFull, [network]) => error.on_limit(network_limit(network)),
            _ => error,
        }
    }
}

fn network_limit(id: &str) -> String {
    format!("network/{id}")
}

impl CloudStack {
    pub async fn resolve_groups(&self, version: Option<&str>) -> Result<Offers> {
        self.read_capabilities().await?;
        let mut catalog = Catalog::new(&self.client);
        let (mut offers, mut plans) = (Offers::default(), BTreeMap::new());
        let mut clusters = BTreeSet::new();
        for settings in self.settings.groups.values() {
            let selection = selection::select(settings, &mut catalog).await;
            for pair in selection
                .as_ref()
                .map_or(&settings.group.pairs, |it| &it.pairs)
            {
                let mut offer = Offer {
                    machine_type: Named::new("", &*pair.machine_type),
                    location: Named::new("", &*pair.location),
                    ..Offer::default()
                };
                let plan = if settings.group.pool {
                    let described =
                        self.offer_pool(settings, &mut catalog, &mut clusters, &mut offer);
                    offer.problem = described.await.err();
                    Err(invalid("a CKS cluster makes its own workers"))
                } else {
                    let plan = self.plan(settings, pair, version, &mut catalog, &mut offer);
                    let plan = plan.await.map(Arc::new);
                    offer.problem = plan.as_ref().err().cloned();
                    plan
                };
                plans.insert(pair.member.clone(), plan);
                offers.members.insert(pair.member.clone(), offer);
            }
            if let Some(selection) = selection {
                offers.add_selection(&settings.group.name, selection);
            }
        }
        // A failure that every member has met is the cloud's, and is retried sooner as such.
        let faults = offers.selections.values().flat_map(|it| &it.faults);
        let problems = offers.members.values().map(|it| it.problem.as_ref());
        let failure = |it: Option<&CloudError>| it.filter(|it| it.class.is_transient()).cloned();
        let failures: Option<Vec<_>> = problems.chain(faults.map(Some)).map(failure).collect();
        if let Some(failure) = failures.and_then(|mut all| all.pop()) {
            return Err(failure);
        }
        self.warn_of_addresses(&plans, &mut offers).await;
        self.plans.replace(plans);
        Ok(offers)
    }

    /// Also tells keys that do not work at all from a role that leaves a command out.
    async fn read_capabilities(&self) -> Result<()> {
        let call = Call::new("listCapabilities");
        let capability = match self.client.send::<Capabilities>(&call).await {
            Ok(reply) => reply.capability,
            Err(refusal) if refusal.class() == Class::Denied => {
                let call = self.client.scoped("listVirtualMachines");
                let call = call.with("details", "min");
                self.client.page::<Vm>(&call, 1, 1).await?;
                return Ok(());
            }
            Err(refusal) => return Err(refusal.into()),
        };
        let limit = capability.apilimitmax.zip(capability.apilimitinterval);
        self.client.throttle.announce(limit);
        let may_expunge = capability.allowuserexpungerecovervm.unwrap_or(true);
        self.allows_expunge.store(may_expunge, Ordering::Relaxed);
        let counts_cordoned = cks::counts_cordoned(&capability.cloudstackversion);
        (self.cks_counts_cordoned).store(counts_cordoned, Ordering::Relaxed);
        Ok(())
    }

    /// Fills in as much of `offer` as can be looked up, also when it fails.
    async fn plan(
        &self,
        settings: &GroupSettings,
        pair: &Pair,
        version: Option<&str>,
        catalog: &mut Catalog<'_>,
        offer: &mut Offer,
    ) -> Result<Plan> {
        let (group, section) = (&settings.group, &settings.section);
        let zone = catalog.zone(&pair.location).await?;
        let place = format!(" in zone {:?}", zone.name);
        offer.location = Named::new(&*zone.id, &*zone.name);
        labels::add_csi_label(offer);

        let offerings = catalog.offerings(&zone.id).await?;
        let offering = choose("service offering", &place, &pair.machine_type, &offerings)?;
        offer.machine_type = Named::new(&*offering.id, &*offering.name);
        labels::add_controller_labels(offer, &self.settings);

        let templates = catalog.templates(&zone.id).await?;
        let version = group.kubernetes_version.as_deref().or(version);
        let references = (group.image).references(settings.arch(), &offer.location, version);
        let template = references.and_then(|it| templates.choose(&it, settings.arch(), &place));
        offer.image = template.as_ref().ok().map(|it| image_of(it));
        let sized = sizing::size(offering, template.as_ref().ok().copied(), settings, offer);
        let (template, sized) = (template?, sized?);
        check_enabled(&zone)?;

        let all_networks = match section.networks.as_slice() {
            [] => Arc::default(),
            _ => catalog.networks(&zone.id).await?,
        };
        let find = |name: &String| choose("network", &place, name, &all_networks);
        let networks: Vec<&Network> = section.networks.iter().map(find).collect::<Result<_>>()?;
        let site = match networks.first() {
            Some(network) => check_default_network(network, settings)?,
            None => None,
        };
        let networks: Vec<String> = networks.iter().map(|it| it.id.clone()).collect();
        (offer.draws).extend(networks.iter().map(|id| (network_limit(id), 1)));
        offer.attachments = Attachment::all(Drift::Network, &networks).collect();
        if section.any_public_ip && settings.public_ips.is_empty() {
            offer.draws.insert("public_ip".to_owned(), 1);
        }
        if !self.may_expunge() {
            offer.warnings.push(CANNOT_EXPUNGE.to_owned());
        }
        if self.deploys.are_details_hidden() {
            offer.warnings.push(HIDDEN_DETAILS.to_owned());
        }

        let call = (self.client.scoped("deployVirtualMachine"))
            .with("zoneid", &zone.id)
            .with("serviceofferingid", &offering.id)
            .with("templateid", &template.id)
            .with_list("networkids", &networks);
        let call = (sized.into_iter()).fold(call, |call, (name, value)| call.with(name, value));
        Ok(Plan {
            call: with_memberships(call, section, catalog, offer).await?,
            machine_type: Arc::new(offer.machine_type.clone()),
            location: Arc::new(offer.location.clone()),
            image: template.id.as_str().into(),
            site,
            networks,
        })
    }

    pub fn plan_of(&self, machine: &Machine) -> Option<Arc<Plan>> {
        let group = &self.settings.groups.get(&machine.group)?.group;
        self.plans.of_machine(group, machine)
    }
}

fn image_of(template: &Template) -> Image {
    Image {
        id: template.id.as_str().into(),
        name: template.name.clone(),
        gets_rebuilt: false,
    }
}

fn check_enabled(zone: &Zone) -> Result<()> {
    match zone.allocationstate.as_deref() {
        None | Some("Enabled") => Ok(()),
        Some(_) => Err(invalid(format!(
            "zone {:?} is disabled; choose another, or ask the cloud's operator",
            zone.name
        ))),
    }
}

fn check_default_network(network: &Network, settings: &GroupSettings) -> Result<Option<Site>> {
    let name = &network.name;
    if network.lacks("UserData") {
        return Err(invalid(format!(
            "network {name:?} does not serve user data; put one that does first in `networks`"
        )));
    }
    if settings.wants_address() && network.lacks("StaticNat") {
        return Err(invalid(format!(
            "network {name:?} has no static NAT, which public addresses need; put an isolated \
             network or a VPC tier first in `networks`"
        )));
    }
    Ok(settings.wants_address().then(|| Site::of(network)))
}

async fn with_memberships(
    call: Call,
    section: &GroupSection,
    catalog: &mut Catalog<'_>,
    offer: &mut Offer,
) -> Result<Call> {
    let kind = ("listSSHKeyPairs", "key pair");
    let keys = (catalog.entities(kind, &section.key_pairs, |it| &it.name)).await?;
    let kind = ("listAffinityGroups", "affinity group");
    let affinity = (catalog.entities(kind, &section.affinity_groups, |it| &it.id)).await?;
    let kind = ("listSecurityGroups", "security group");
    let security = (catalog.entities(kind, &section.security_groups, |it| &it.id)).await?;
    (offer.attachments).extend(Attachment::all(Drift::Placement, &affinity));
    (offer.attachments).extend(Attachment::all(Drift::Firewall, &security));
    Ok(call
        .with_list("keypairs", &keys)
        .with_list("affinitygroupids", &affinity)
        .with_list("securitygroupids", &security))
}
