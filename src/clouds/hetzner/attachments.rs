//! The networks, firewalls and placement of a plan and of a server, in terms that can be compared.

use std::net::Ipv4Addr;

use itertools::chain;

use super::api::Server;
use super::offer::Plan;
use super::ownership::marked_group;
use super::settings::Settings;
use crate::model::{Attachment, Drift};

/// Stands for any of the placement groups that davit makes.
const SPREAD: &str = "spread";

pub fn of_plan(plan: &Plan) -> Vec<Attachment> {
    let settings = &plan.settings;
    // The managed firewall is left out, so that servers from before it have not drifted.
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
    let interfaces = server.private_net.iter();
    let mut addresses = interfaces.filter_map(|it| it.ip.as_ref()?.parse::<Ipv4Addr>().ok());
    let subnet = settings.and_then(|it| it.subnet);
    let subnet = subnet.filter(|subnet| addresses.any(|it| subnet.contains(&it)));
    let placement = server.placement_group.as_ref();
    let spread = placement.and_then(|it| marked_group(&it.labels, cluster).and(Some(SPREAD)));
    let firewalls = server.public_net.firewalls.iter();
    chain!(
        Attachment::all(
            Drift::Network,
            server.private_net.iter().map(|it| it.network)
        ),
        Attachment::all(Drift::Network, subnet),
        Attachment::all(Drift::Firewall, firewalls.map(|it| it.id)),
        Attachment::all(Drift::Placement, placement.map(|it| it.id)),
        Attachment::all(Drift::Placement, spread),
    )
}
