//! Lists the networks, firewalls and placement group of a plan and of a server in one form, so that
//! comparing the two shows drift.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use itertools::chain;

use super::api::Server;
use super::offer::Plan;
use super::ownership::owning_group;
use super::settings::Settings;
use crate::model::{Attachment, Drift};

/// Stands for any of the placement groups that davit makes.
const SPREAD: &str = "spread";

pub fn of_plan(plan: &Plan) -> Vec<Attachment> {
    let settings = &plan.settings;
    // The managed firewall is left out, so that turning it on does not make existing servers drift.
    Vec::from_iter(chain!(
        Attachment::all(Drift::Network, &plan.networks),
        Attachment::all(Drift::Network, settings.subnet),
        Attachment::all(Drift::Firewall, &plan.firewalls),
        Attachment::all(Drift::Placement, plan.placement_group),
        Attachment::all(Drift::Placement, settings.spread.then_some(SPREAD)),
    ))
}

pub fn of_server(
    server: &Server,
    settings: Option<&Settings>,
    cluster: &str,
) -> impl Iterator<Item = Attachment> {
    let networks = server.private_net.iter().map(|interface| interface.network);
    let firewalls = server
        .public_net
        .firewalls
        .iter()
        .map(|firewall| firewall.id);

    let configured_subnet = settings.and_then(|settings| settings.subnet);
    let subnet = configured_subnet.filter(|subnet| has_address_in(server, *subnet));

    let placement_group = server.placement_group.as_ref();
    let is_spread =
        placement_group.is_some_and(|group| owning_group(&group.labels, cluster).is_some());

    chain!(
        Attachment::all(Drift::Network, networks),
        Attachment::all(Drift::Network, subnet),
        Attachment::all(Drift::Firewall, firewalls),
        Attachment::all(Drift::Placement, placement_group.map(|group| group.id)),
        Attachment::all(Drift::Placement, is_spread.then_some(SPREAD)),
    )
}

fn has_address_in(server: &Server, subnet: Ipv4Net) -> bool {
    server
        .private_net
        .iter()
        .filter_map(|interface| interface.ip.as_ref()?.parse::<Ipv4Addr>().ok())
        .any(|address| subnet.contains(&address))
}
