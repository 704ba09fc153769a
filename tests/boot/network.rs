//! Two networks and a stand-in for the internet, in a namespace that has no way out.

use std::path::Path;
use std::process::Command;
use std::sync::Once;

use support::{Process, run};

pub const CONTROL_PLANE: &str = "10.0.0.2";
pub const GATEWAY: &str = "10.0.0.1";
/// On neither network, so that only a default route leads there. It is also the resolver.
pub const OUTSIDE: &str = "198.51.100.1";
/// The API server by way of [`OUTSIDE`].
pub const API_NAME: &str = "api.cluster.test";
/// The addresses of the cluster's Services for its API and its DNS.
pub const SERVICE_ADDRESS: &str = "10.96.0.1";
const CLUSTER_DNS: &str = "10.96.0.10";
pub const INSTALLER_NAMES: [&str; 2] = ["get.k3s.io", "get.rke2.io"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Network {
    Public,
    Private,
}

pub fn ip(args: &str) -> String {
    run(Command::new("ip").args(args.split(' '))).success()
}

pub fn set_up() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let links = ip("-o link show up");
        assert!(
            links.is_empty(),
            "this is no fresh network namespace, so a guest could get out; use tests/boot/run"
        );
        ip("link set lo up");
        ip(&format!("address add {OUTSIDE}/32 dev lo"));
        for bridge in ["public", "private"] {
            ip(&format!("link add {bridge} up type bridge"));
        }
        ip("address add 203.0.113.1/24 dev public");
        for address in [GATEWAY, CONTROL_PLANE] {
            ip(&format!("address add {address}/24 dev private"));
        }

        // The gateway's half of the pod network. A guest's half is in `disk/pod-network.sh`.
        ip(&format!("address add {CLUSTER_DNS}/32 dev lo"));
        std::fs::write("/proc/sys/net/ipv4/conf/private/forwarding", "1").unwrap();
        for host in 10..=99 {
            ip(&format!("route add 10.244.{host}.0/24 via 10.0.0.{host}"));
        }
    });
}

impl Network {
    pub fn bridge(self) -> &'static str {
        match self {
            Self::Public => "public",
            Self::Private => "private",
        }
    }

    /// As on Hetzner, the private network gives a single address and a route to the rest of it, and
    /// neither a default route nor a resolver.
    pub fn start_dhcp(self, dir: &Path) -> Process {
        let mut flags = match self {
            Self::Public => {
                let names = [&INSTALLER_NAMES[..], &[API_NAME]].concat().join("/");
                vec![
                    "--dhcp-range=203.0.113.10,203.0.113.99,1h".to_owned(),
                    format!("--dhcp-option=option:dns-server,{OUTSIDE}"),
                    format!("--listen-address={OUTSIDE},{CLUSTER_DNS}"),
                    format!("--address=/kubernetes.default.svc.cluster.local/{SERVICE_ADDRESS}"),
                    format!("--address=/{names}/{OUTSIDE}"),
                ]
            }
            Self::Private => vec![
                "--port=0".to_owned(),
                "--dhcp-range=10.0.0.10,10.0.0.99,2m".to_owned(),
                "--dhcp-option=option:netmask,255.255.255.255".to_owned(),
                "--dhcp-option=option:router".to_owned(),
                format!("--dhcp-option=121,{GATEWAY}/32,0.0.0.0,10.0.0.0/16,{GATEWAY}"),
            ],
        };
        flags.push(format!("--interface={}", self.bridge()));
        let common = "--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --no-ping \
                      --leasefile-ro --bind-interfaces";
        let mut dnsmasq = Command::new("dnsmasq");
        dnsmasq.args(common.split(' ')).args(flags);
        Process::spawn(&format!("dhcp-{}", self.bridge()), dir, &mut dnsmasq)
    }
}
