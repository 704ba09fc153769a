//! Writes commands that install kubeadm, the kubelet and containerd on a stock image.

use crate::kubernetes::Worker;

const APT_SYSTEMS: [&str; 2] = ["Debian", "Ubuntu"];
const KEYRING: &str = "/usr/share/keyrings/kubernetes.asc";

/// The commands that install the Kubernetes release of an existing worker. Returns `None` unless the
/// worker runs containerd on Debian or Ubuntu.
pub fn install_commands(worker: &Worker) -> Option<Vec<String>> {
    let os_image = &worker.os_image;
    let has_apt = APT_SYSTEMS.iter().any(|name| os_image.starts_with(name));
    if !has_apt || !worker.runtime.starts_with("containerd") {
        return None;
    }

    // A kubelet can report any text as its version, so only numbers may reach a shell command.
    let parts = worker.kubelet_version.trim_start_matches('v').split('.');
    let numbers: Vec<u32> = parts.map_while(|part| part.parse().ok()).collect();
    let [major, minor, patch] = numbers[..] else {
        return None;
    };

    let repository = format!("https://pkgs.k8s.io/core:/stable:/v{major}.{minor}/deb/");
    let version = format!("{major}.{minor}.{patch}");
    let packages = format!("'kubelet={version}-*' 'kubeadm={version}-*'");

    let mut sysctls = "net.ipv4.ip_forward=1".to_owned();
    if worker.pod_ranges.iter().any(|range| range.addr().is_ipv6()) {
        sysctls += " net.ipv6.conf.all.forwarding=1";
    }

    Some(vec![
        "echo br_netfilter >/etc/modules-load.d/kubernetes.conf".to_owned(),
        "modprobe br_netfilter".to_owned(),
        format!("sysctl {sysctls} >/etc/sysctl.d/90-kubernetes.conf"),
        format!("curl -fsSL -o {KEYRING} {repository}Release.key"),
        format!(
            "echo 'deb [signed-by={KEYRING}] {repository} /' \
             >/etc/apt/sources.list.d/kubernetes.list"
        ),
        "apt-get update".to_owned(),
        format!("DEBIAN_FRONTEND=noninteractive apt-get install --yes containerd {packages}"),
        "apt-mark hold kubelet kubeadm".to_owned(),
        "mkdir -p /etc/containerd".to_owned(),
        "containerd config default | sed '/SystemdCgroup/s/false/true/' \
         >/etc/containerd/config.toml"
            .to_owned(),
        "systemctl restart containerd".to_owned(),
    ])
}
