//! The networks and the subnet that a group's servers join.

use std::net::SocketAddrV4;

use ipnet::Ipv4Net;

use super::api::{Id, Location, Network, Subnet};
use super::problems::Problems;
use super::settings::Settings;
use crate::backend::{Result, invalid};
use crate::model::nearest;

#[derive(Clone, Copy)]
pub struct Attachment {
    pub network: Id,
    pub subnet: Option<Ipv4Net>,
}

impl Attachment {
    /// A server can only have an address in a subnet of its own network zone.
    pub fn check_zone(self, all: &[Network], location: &Location) -> Result<()> {
        let Some(network) = all.iter().find(|network| network.id == self.network) else {
            return Ok(());
        };

        let zone = &location.network_zone;
        let is_usable = |subnet: &Subnet| {
            subnet.network_zone == *zone
                && subnet.kind != "vswitch"
                && self.subnet.is_none_or(|range| is_range(subnet, range))
        };
        if network.subnets.iter().any(is_usable) {
            return Ok(());
        }

        let place = format!("{zone}, the network zone of {}", location.name);
        Err(invalid(match self.subnet {
            Some(range) => {
                format!("subnet {range} is not a cloud subnet in {place}; choose another")
            }
            None => format!(
                "network {:?} has no cloud subnet in {place}; add one",
                network.name
            ),
        }))
    }
}

/// The group's networks in order, with the chosen subnet on the first one that has it.
pub fn attachments(settings: &Settings, all: &[Network]) -> Result<Vec<Attachment>> {
    let mut problems = Problems::default();
    let networks = problems.find_among("network", all, &settings.networks);
    if let Some(error) = problems.into_error() {
        return Err(error);
    }

    let mut unplaced_subnet = settings.subnet;
    let mut attachments = Vec::new();
    for network in &networks {
        let has_range = |range| network.subnets.iter().any(|subnet| is_range(subnet, range));
        attachments.push(Attachment {
            network: network.id,
            subnet: unplaced_subnet.take_if(|range| has_range(*range)),
        });
    }

    if let Some(range) = unplaced_subnet {
        let subnets = networks.iter().flat_map(|network| &network.subnets);
        let ranges = subnets.map(|subnet| subnet.ip_range.as_str());
        let suggestions = nearest(&range.to_string(), ranges);
        return Err(invalid(format!(
            "none of the group's networks has the subnet {range}; {suggestions}"
        )));
    }
    Ok(attachments)
}

/// A warning if the group's servers certainly have no route to the control plane's address.
pub fn unreachable_endpoint(settings: &Settings, all: &[Network]) -> Option<String> {
    let needs = settings.group.user_data.join_needs()?;
    let address = *needs.endpoint.parse::<SocketAddrV4>().ok()?.ip();
    let is_reached_publicly = !address.is_private() && settings.public_ipv4;
    if needs.has_route || is_reached_publicly {
        return None;
    }

    let ranges: Vec<&str> = Problems::default()
        .find_among("network", all, &settings.networks)
        .into_iter()
        .filter_map(|network| network.ip_range.as_deref())
        .collect();
    let are_all_ranges_known = ranges.len() == settings.networks.len();
    let is_in_a_network = ranges
        .iter()
        .filter_map(|range| range.parse::<Ipv4Net>().ok())
        .any(|range| range.contains(&address));
    if !are_all_ranges_known || is_in_a_network {
        return None;
    }

    Some(format!(
        "its servers have no route to {address} in `join.endpoint`, which is in none of their \
         networks [{}]; correct `join.endpoint` or `hetzner.networks`, or set `join.gateway`",
        ranges.join(", ")
    ))
}

fn is_range(subnet: &Subnet, range: Ipv4Net) -> bool {
    subnet.ip_range.parse() == Ok(range)
}
