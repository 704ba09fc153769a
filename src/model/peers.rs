//! What a firewall has to let through for a cluster's Nodes to reach one another.

use std::collections::BTreeSet;
use std::net::IpAddr;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peers {
    /// The public addresses that the Nodes use among themselves.
    pub addresses: BTreeSet<IpAddr>,
    /// The cluster's CNI sends IP-in-IP between those addresses.
    pub use_ip_in_ip: bool,
}
