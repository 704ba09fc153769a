//! The facts about Kubernetes distributions and node addresses that joining a cluster depends on.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Amount, Kubelet};

const PRIVATE_RANGES: [&str; 3] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Distribution {
    Kubeadm,
    K3s,
    Rke2,
}

/// Which of a machine's addresses of one family its Node advertises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum NodeIp {
    #[display("private")]
    Private,
    Within(IpNet),
}

impl Distribution {
    pub const ALL: [Self; 3] = [Self::K3s, Self::Rke2, Self::Kubeadm];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kubeadm => "kubeadm",
            Self::K3s => "k3s",
            Self::Rke2 => "rke2",
        }
    }

    /// The port on which new nodes register. RKE2 uses a different port from its API server's.
    pub fn join_port(self) -> u16 {
        match self {
            Self::Kubeadm | Self::K3s => 6443,
            Self::Rke2 => 9345,
        }
    }

    /// The kubelet settings that the distribution applies by default.
    pub fn kubelet(self) -> Kubelet {
        let mut kubelet = Kubelet::default();
        if self != Self::Kubeadm {
            for signal in ["imagefs.available", "nodefs.available"] {
                let threshold = Amount::permille(50);
                kubelet.eviction_hard.insert(signal.to_owned(), threshold);
            }
        }
        kubelet
    }
}

impl NodeIp {
    pub fn ranges(self) -> Vec<String> {
        match self {
            Self::Private => PRIVATE_RANGES.map(String::from).into(),
            Self::Within(range) => vec![range.to_string()],
        }
    }

    pub fn is_ipv6(self) -> bool {
        matches!(self, Self::Within(IpNet::V6(_)))
    }

    pub fn is_private(self) -> bool {
        match self {
            Self::Private => true,
            Self::Within(range) => !is_public(range.network()) && !is_public(range.broadcast()),
        }
    }
}

impl FromStr for NodeIp {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "private" {
            return Ok(Self::Private);
        }

        match text.parse::<IpNet>() {
            Ok(range) => Ok(Self::Within(range.trunc())),
            Err(_) => Err(format!(
                "{text:?} is not an IP range; write `private`, or a CIDR such as 10.0.0.0/16"
            )),
        }
    }
}

/// Whether traffic to this address goes through a machine's public interface.
pub fn is_public(address: IpAddr) -> bool {
    let is_private = match address {
        IpAddr::V4(address) => {
            // Mesh VPNs use 100.64.0.0/10.
            let is_shared = matches!(address.octets(), [100, 64..=127, ..]);
            address.is_private() || address.is_link_local() || is_shared
        }
        IpAddr::V6(address) => address.is_unique_local() || address.is_unicast_link_local(),
    };
    !is_private && !address.is_loopback()
}
