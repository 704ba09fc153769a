//! Finds the server that a Node runs on, and describes its image, networks and firewalls.

use std::net::IpAddr;

use ipnet::IpNet;

use super::api::{self, Network, Resource, Server};
use super::client::Call;
use super::ownership::ADOPTION_LABEL;
use super::project::Project;
use crate::backend::{InspectedFirewall, InspectedNetwork, Inspection, NodeIdentity, Result};
use crate::model::names::CLUSTER_LABEL;

/// The prefixes of labels that say who manages a server, and that new servers must not copy.
const RESERVED_LABELS: [&str; 4] = ["davit/", "hetzner.cloud/", "karpenter.sh/", ADOPTION_LABEL];

impl Project {
    pub async fn inspect_server(&self, clues: &NodeIdentity<'_>) -> Result<Option<Inspection>> {
        let Some(server) = self.server_behind(clues).await? else {
            return Ok(None);
        };

        let mut labels = server.labels.clone();
        labels.retain(|key, _| !RESERVED_LABELS.iter().any(|prefix| key.starts_with(prefix)));

        let mut firewalls = Vec::new();
        for firewall in self.firewalls.read_all().await? {
            let is_attached = server
                .public_net
                .firewalls
                .iter()
                .any(|own| own.id == firewall.id);
            let applies = is_attached || firewall.selects(&server.labels);
            if applies && !firewall.labels.contains_key(CLUSTER_LABEL) {
                firewalls.push(InspectedFirewall {
                    follows_labels: firewall.selects(&labels),
                    name: firewall.name,
                });
            }
        }

        let all_networks = self.networks().await?;
        let mut networks = Vec::new();
        for interface in &server.private_net {
            if let Some(network) = all_networks
                .iter()
                .find(|network| network.id == interface.network)
            {
                networks.push(describe_network(network, interface.ip.as_deref()));
            }
        }

        let image = server.image.as_ref();
        Ok(Some(Inspection {
            name: server.name.clone(),
            cluster: server.labels.get(CLUSTER_LABEL).cloned(),
            labels,
            location: server.location.named(),
            image: image.map(|image| image.name.clone().unwrap_or(image.id.to_string())),
            is_stock_image: image.is_some_and(|image| image.name.is_some()),
            networks,
            lacks_public_ipv4: server.public_net.ipv4.is_none(),
            lacks_public_ipv6: server.public_net.ipv6.is_none(),
            firewalls,
            ssh_keys: None,
            root_disk_gib: None,
        }))
    }

    async fn server_behind(&self, clues: &NodeIdentity<'_>) -> Result<Option<Server>> {
        if let Some(id) = clues.id.and_then(api::parse_id) {
            return self.server(id).await;
        }

        // Names such as worker-1 recur in other projects, so a known address has to agree.
        let is_at = |server: &Server| {
            clues
                .addresses
                .iter()
                .any(|address| server.has_address(*address))
        };
        let named = self.server_named(clues.name).await?;
        if clues.addresses.is_empty() || named.as_ref().is_some_and(is_at) {
            return Ok(named);
        }

        // Private addresses recur in other networks, so only a single match counts.
        let call = Call::new("GET /servers").oldest_first();
        let mut matching: Vec<Server> = self.client.all(call).await?;
        matching.retain(is_at);
        if matching.len() > 1 {
            return Ok(None);
        }
        Ok(matching.pop())
    }
}

impl Server {
    fn has_address(&self, address: IpAddr) -> bool {
        let public = self.public_net.ipv4.iter().chain(&self.public_net.ipv6);
        let public = public.filter_map(|own| own.ip.as_deref());
        let private = self.private_net.iter().filter_map(|own| own.ip.as_deref());

        public.chain(private).any(|text| {
            let is_in_range = text
                .parse::<IpNet>()
                .is_ok_and(|range| range.contains(&address));
            is_in_range || text.parse() == Ok(address)
        })
    }
}

fn describe_network(network: &Network, address: Option<&str>) -> InspectedNetwork {
    let range = network
        .ip_range
        .as_deref()
        .and_then(|text| text.parse::<IpNet>().ok());
    let has_default_route = network
        .routes
        .iter()
        .any(|route| route.destination == "0.0.0.0/0");
    // Hetzner's router has a network's first address, and hands packets on to the NAT gateway.
    let router = range.and_then(|range| range.hosts().next());

    InspectedNetwork {
        id: network.id.to_string(),
        name: network.name.clone(),
        range,
        is_default: false,
        address: address.and_then(|text| text.parse().ok()),
        gateway: if has_default_route { router } else { None },
    }
}
