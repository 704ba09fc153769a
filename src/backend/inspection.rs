//! Describes an existing machine, so that `init` can copy its settings and `check` can compare
//! them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::model::Named;

/// The fields of a Node that identify the machine that it runs on.
pub struct NodeIdentity<'a> {
    /// The id in its providerID.
    pub id: Option<&'a str>,
    pub name: &'a str,
    pub addresses: &'a [IpAddr],
}

/// An existing machine. Everything is named as the config would name it.
#[derive(Clone, Debug, Default)]
pub struct Inspection {
    pub name: String,
    /// The `cluster` of the davit that made it.
    pub cluster: Option<String>,
    /// Its labels or tags, without the ownership labels.
    pub labels: BTreeMap<String, String>,
    pub location: Named,
    /// `None` if the image has been deleted.
    pub image: Option<String>,
    /// The cloud publishes that image, so it has no Kubernetes in it.
    pub is_stock_image: bool,
    pub networks: Vec<InspectedNetwork>,
    pub lacks_public_ipv4: bool,
    pub lacks_public_ipv6: bool,
    /// Firewalls or security groups. davit's own are left out.
    pub firewalls: Vec<InspectedFirewall>,
    /// `None` if the cloud does not report them.
    pub ssh_keys: Option<Vec<String>>,
    pub root_disk_gib: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct InspectedNetwork {
    pub id: String,
    pub name: String,
    pub range: Option<IpNet>,
    /// The default route leads through it, though the machine may have a public address.
    pub is_default: bool,
    /// The machine's address in this network.
    pub address: Option<IpAddr>,
    /// The next hop, if the network has a route to the internet.
    pub gateway: Option<IpAddr>,
}

#[derive(Clone, Debug)]
pub struct InspectedFirewall {
    pub name: String,
    /// The firewall applies to any machine with the same labels.
    pub follows_labels: bool,
}
