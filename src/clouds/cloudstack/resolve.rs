//! Turns the names in the config into an offer and a prepared deploy call for each member.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::addresses::NatNetwork;
use super::api::{Capabilities, Network, Template, Vm, Zone};
use super::catalog::{Catalog, choose};
use super::client::Call;
use super::cloud::CloudStack;
use super::delete::CANNOT_EXPUNGE;
use super::deploys::HIDDEN_DETAILS;
use super::settings::{GroupSection, GroupSettings};
use super::{cks, labels, selection, sizing};
use crate::backend::{Offers, Result, invalid};
use crate::model::{
    Attachment, Class, CloudError, Drift, Image, Machine, Named, Offer, Pair, Text,
};

/// How to deploy a VM of one member.
pub struct Plan {
    /// The deploy call, which still lacks the name, the ownership labels and the user data.
    pub call: Call,
    pub machine_type: Arc<Named>,
    pub location: Arc<Named>,
    pub image: Text,
    /// The network for the VM's public address, if the VM gets one.
    pub nat_network: Option<NatNetwork>,
    networks: Vec<String>,
}

impl Plan {
    /// Says in the error which network is full, if the plan has only one network.
    pub fn name_full_network(&self, error: CloudError) -> CloudError {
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
        let mut offers = Offers::default();
        let mut plans = BTreeMap::new();
        let mut clusters = BTreeSet::new();

        for settings in self.settings.groups.values() {
            let selection = selection::select(settings, &mut catalog).await;
            let pairs = match &selection {
                Some(selection) => &selection.pairs,
                None => &settings.group.pairs,
            };

            for pair in pairs {
                let mut offer = Offer {
                    machine_type: Named::new("", &*pair.machine_type),
                    location: Named::new("", &*pair.location),
                    ..Offer::default()
                };
                let plan = if settings.group.pool {
                    let described =
                        self.offer_pool(settings, &mut catalog, &mut clusters, &mut offer);
                    offer.problem = described.await.err();
                    Err(invalid(
                        "davit cannot deploy a worker of a CKS cluster itself",
                    ))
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

        if let Some(error) = cloud_wide_error(&offers) {
            return Err(error.clone());
        }

        self.add_address_warnings(&plans, &mut offers).await;
        self.plans.replace(plans);
        Ok(offers)
    }

    /// Reads the cloud's rate limit, whether it lets users expunge, and its version.
    async fn read_capabilities(&self) -> Result<()> {
        let call = Call::new("listCapabilities");
        let capability = match self.client.send::<Capabilities>(&call).await {
            Ok(reply) => reply.capability,
            Err(refusal) if refusal.class() == Class::Denied => {
                // The key's role may just omit this command. A call that every role needs tells that
                // apart from keys that do not work at all.
                self.client
                    .page::<Vm>(&self.list_vms_call("min"), 1, 1)
                    .await?;
                return Ok(());
            }
            Err(refusal) => return Err(refusal.into()),
        };

        let throttle = &self.client.throttle;
        throttle.set_limit(capability.apilimitmax, capability.apilimitinterval);

        let may_expunge = capability.allowuserexpungerecovervm.unwrap_or(true);
        self.allows_expunge.store(may_expunge, Ordering::Relaxed);

        let counts_cordoned = cks::counts_cordoned(&capability.cloudstackversion);
        self.cks_counts_cordoned
            .store(counts_cordoned, Ordering::Relaxed);
        Ok(())
    }

    /// Plans the deploy of one member. Even if it fails, `offer` gets whatever could be looked up.
    async fn plan(
        &self,
        settings: &GroupSettings,
        pair: &Pair,
        version: Option<&str>,
        catalog: &mut Catalog<'_>,
        offer: &mut Offer,
    ) -> Result<Plan> {
        let GroupSettings { group, section, .. } = settings;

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
        let arch = settings.arch();
        let references = group.image.references(arch, &offer.location, version);
        let template =
            references.and_then(|references| templates.choose(&references, arch, &place));

        // The offer gets its shape even if there is no template.
        let found_template = template.as_ref().ok().copied();
        offer.image = found_template.map(image_of);
        let size_params = sizing::size(offering, found_template, settings, offer);
        let template = template?;
        let size_params = size_params?;
        check_enabled(&zone)?;

        let (networks, nat_network) = resolve_networks(settings, &zone, &place, catalog).await?;
        offer
            .draws
            .extend(networks.iter().map(|id| (network_limit(id), 1)));
        offer.attachments = Attachment::all(Drift::Network, &networks).collect();
        if section.any_public_ip && settings.public_ips.is_empty() {
            offer.draws.insert("public_ip".to_owned(), 1);
        }
        self.add_account_warnings(offer);

        let mut call = self
            .client
            .scoped("deployVirtualMachine")
            .with("zoneid", &zone.id)
            .with("serviceofferingid", &offering.id)
            .with("templateid", &template.id)
            .with_list("networkids", &networks);
        for (name, value) in size_params {
            call = call.with(name, value);
        }

        Ok(Plan {
            call: with_keys_and_groups(call, section, catalog, offer).await?,
            machine_type: Arc::new(offer.machine_type.clone()),
            location: Arc::new(offer.location.clone()),
            image: template.id.as_str().into(),
            nat_network,
            networks,
        })
    }

    fn add_account_warnings(&self, offer: &mut Offer) {
        if !self.may_expunge() {
            offer.warnings.push(CANNOT_EXPUNGE.to_owned());
        }
        if self.deploys.are_details_hidden() {
            offer.warnings.push(HIDDEN_DETAILS.to_owned());
        }
    }

    pub fn plan_of(&self, machine: &Machine) -> Option<Arc<Plan>> {
        let group = &self.settings.groups.get(&machine.group)?.group;
        self.plans.of_machine(group, machine)
    }
}

/// If every look-up has failed with a transient error, the problem is the cloud's and not a group's.
/// Reporting it as such has `resolve` retried sooner.
fn cloud_wide_error(offers: &Offers) -> Option<&CloudError> {
    let mut errors = Vec::new();
    for offer in offers.members.values() {
        errors.push(offer.problem.as_ref()?);
    }
    for selection in offers.selections.values() {
        errors.extend(&selection.errors);
    }

    if errors.iter().all(|error| error.class.is_transient()) {
        errors.pop()
    } else {
        None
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

/// Returns the ids of the group's networks, and the network for public addresses if it uses any.
async fn resolve_networks(
    settings: &GroupSettings,
    zone: &Zone,
    place: &str,
    catalog: &mut Catalog<'_>,
) -> Result<(Vec<String>, Option<NatNetwork>)> {
    let wanted = &settings.section.networks;
    if wanted.is_empty() {
        return Ok((Vec::new(), None));
    }

    let all = catalog.networks(&zone.id).await?;
    let mut networks = Vec::new();
    for name in wanted {
        networks.push(choose("network", place, name, &all)?);
    }

    let mut nat_network = None;
    if let Some(default) = networks.first() {
        check_default_network(default, settings)?;
        if settings.wants_address() {
            nat_network = Some(NatNetwork::of(default));
        }
    }

    let ids = networks.iter().map(|network| network.id.clone()).collect();
    Ok((ids, nat_network))
}

fn check_default_network(network: &Network, settings: &GroupSettings) -> Result<()> {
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
    Ok(())
}

/// Adds the group's key pairs, affinity groups and security groups to the deploy call.
async fn with_keys_and_groups(
    call: Call,
    section: &GroupSection,
    catalog: &mut Catalog<'_>,
    offer: &mut Offer,
) -> Result<Call> {
    let keys = catalog.key_pair_names(&section.key_pairs).await?;
    let affinity = catalog.affinity_group_ids(&section.affinity_groups).await?;
    let security = catalog.security_group_ids(&section.security_groups).await?;

    let attachments = &mut offer.attachments;
    attachments.extend(Attachment::all(Drift::Placement, &affinity));
    attachments.extend(Attachment::all(Drift::Firewall, &security));

    Ok(call
        .with_list("keypairs", &keys)
        .with_list("affinitygroupids", &affinity)
        .with_list("securitygroupids", &security))
}
