//! Commands that give a stock image the kubeadm, kubelet and containerd of an existing worker.

use crate::kubernetes::Worker;

/// `None` unless the worker runs containerd on Debian or Ubuntu.
pub fn install_commands(worker: &Worker) -> Option<Vec<String>> {
    let has_apt = ["Debian", "Ubuntu"]
        .iter()
        .any(|name| worker.os_image.starts_with(name));
    if !has_apt || !worker.runtime.starts_with("containerd") {
        return None;
    }

    // A kubelet can report any text, and only numbers may reach a command.
    let numbers = worker.kubelet_version.trim_start_matches('v').split('.');
    let numbers: Vec<u32> = numbers.map_while(|number| number.parse().ok()).collect();
    let [major, minor, patch] = numbers[..] else {
        return None;
    };

    let repository = format!("https://pkgs.k8s.io/core:/stable:/v{major}.{minor}/deb/");
    let packages =
        format!("'kubelet={major}.{minor}.{patch}-*' 'kubeadm={major}.{minor}.{patch}-*'");
    let key = "/usr/share/keyrings/kubernetes.asc";
    let mut settings = "net.ipv4.ip_forward=1".to_owned();
    if worker.pod_ranges.iter().any(|range| range.addr().is_ipv6()) {
        settings += " net.ipv6.conf.all.forwarding=1";
    }

    Some(vec![
        "echo br_netfilter >/etc/modules-load.d/kubernetes.conf".to_owned(),
        "modprobe br_netfilter".to_owned(),
        format!("sysctl {settings} >/etc/sysctl.d/90-kubernetes.conf"),
        format!("curl -fsSL -o {key} {repository}Release.key"),
        format!("echo 'deb [signed-by={key}] {repository} /' >/etc/apt/sources.list.d/kubernetes.list"),
        "apt-get update".to_owned(),
        format!("DEBIAN_FRONTEND=noninteractive apt-get install --yes containerd {packages}"),
        "apt-mark hold kubelet kubeadm".to_owned(),
        "mkdir -p /etc/containerd".to_owned(),
        "containerd config default | sed '/SystemdCgroup/s/false/true/' >/etc/containerd/config.toml".to_owned(),
        "systemctl restart containerd".to_owned(),
    ])
}
