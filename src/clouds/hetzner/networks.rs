//! The networks and the subnet that a group's servers join.

use std::net::SocketAddrV4;

use ipnet::Ipv4Net;

use super::api::{Id, Location, Network, Subnet};
use super::faults::Faults;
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
        let (zone, place) = (&location.network_zone, &location.name);
        let Some(network) = all.iter().find(|it| it.id == self.network) else {
            return Ok(());
        };
        let suits = |subnet: &Subnet| {
            subnet.network_zone == *zone
                && subnet.kind != "vswitch"
                && self.subnet.is_none_or(|range| is_range(subnet, range))
        };
        if network.subnets.iter().any(suits) {
            return Ok(());
        }
        Err(invalid(match self.subnet {
            Some(range) => format!(
                "subnet {range} is not a cloud subnet in {zone}, where {place} is; choose another"
            ),
            None => format!(
                "network {:?} has no cloud subnet in {zone}, where {place} is; add one",
                network.name
            ),
        }))
    }
}

/// The group's networks in order, with the chosen subnet on the first one that has it.
pub fn attachments(settings: &Settings, all: &[Network]) -> Result<Vec<Attachment>> {
    let mut faults = Faults::default();
    let networks = faults.find_among("network", all, &settings.networks);
    if let Some(problem) = faults.into_problem() {
        return Err(problem);
    }
    let mut unplaced = settings.subnet;
    let attach = |network: &&Network| Attachment {
        network: network.id,
        subnet: unplaced.take_if(|range| network.subnets.iter().any(|it| is_range(it, *range))),
    };
    let attachments = networks.iter().map(attach).collect();
    let Some(range) = unplaced else {
        return Ok(attachments);
    };
    let subnets = networks.iter().flat_map(|network| &network.subnets);
    let near = nearest(&range.to_string(), subnets.map(|it| it.ip_range.as_str()));
    Err(invalid(format!(
        "none of the group's networks has the subnet {range}; {near}"
    )))
}

/// Why the group's servers have no way to the control plane's address, if that can be told.
pub fn unreachable_endpoint(settings: &Settings, all: &[Network]) -> Option<String> {
    let needs = settings.group.user_data.join_needs()?;
    let endpoint = needs.endpoint.parse::<SocketAddrV4>().ok();
    let address = *endpoint.filter(|_| !needs.has_route)?.ip();
    let networks = Faults::default().find_among("network", all, &settings.networks);
    let ranges = Vec::from_iter(networks.iter().filter_map(|it| it.ip_range.as_deref()));
    let is_inside = |range: &&str| {
        range
            .parse::<Ipv4Net>()
            .is_ok_and(|it| it.contains(&address))
    };
    let is_public = !address.is_private() && settings.public_ipv4;
    let is_known = ranges.len() == settings.networks.len();
    (is_known && !is_public && !ranges.iter().any(is_inside)).then(|| {
        format!(
            "its servers have no route to {address} in `join.endpoint`, which is in none of their \
             networks [{}]; correct it or `hetzner.networks`, or set `join.gateway`",
            ranges.join(", ")
        )
    })
}

fn is_range(subnet: &Subnet, range: Ipv4Net) -> bool {
    subnet.ip_range.parse() == Ok(range)
}
