//! The real kubeadm and kubelet, with a token for each machine.

use serde_json::{Value, json};

use crate::network::{API_NAME, GATEWAY, OUTSIDE};
use crate::site::Site;

const JOINED: &str = "davit: this machine has joined";

fn assert_private(node: &Value) {
    let address = &node["status"]["addresses"][0];
    assert_eq!(address["type"], "InternalIP");
    let address = address["address"].as_str().unwrap();
    assert!(address.starts_with("10.0.0."), "{address}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/boot/run"]
async fn a_node_with_both_networks_waits_for_its_private_address() {
    let mut site = Site::without_private_dhcp("both", "").await;
    let mut join = site.kubeadm_join();
    join["postCommands"] = json!(["echo once >>/root/post"]);
    let keys = json!({
        "join": join,
        "labels": {"pool": "general"},
        "taints": [{"key": "pool", "value": "general", "effect": "NoSchedule"}],
        "kubelet": {"maxPods": 60, "kubeReserved": {"cpu": "100m"}},
        "resources": {"hugepages-2Mi": "64Mi"},
    });
    let _davit = site.order(keys).await;
    let (name, guest) = site.guest().await;
    (guest.wait_for_console("cannot find the node's address: no interface")).await;
    site.start_private_dhcp();

    let node = site.ready_node(&name).await;
    assert_private(&node);
    let id = site.hetzner.server_id(&name).unwrap();
    assert_eq!(node["spec"]["providerID"], format!("hcloud://{id}"));
    assert_eq!(node["spec"]["taints"][0]["value"], "general");
    let (labels, allocatable) = (&node["metadata"]["labels"], &node["status"]["allocatable"]);
    assert_eq!(labels["pool"], "general");
    assert_eq!(labels["node.kubernetes.io/instance-type"], "cx23");
    let found = ["cpu", "pods", "hugepages-2Mi"].map(|it| &allocatable[it]);
    assert_eq!(found, ["1900m", "60", "64Mi"]);

    guest.until("test -e /root/post").await;
    guest.reboot().await;
    guest.until("systemctl is-active multi-user.target").await;
    assert_eq!(guest.run("cat /root/post").await, "once");
    assert_eq!(guest.console().matches(JOINED).count(), 1);
    assert_eq!(guest.run("find /etc/davit -name '*.yaml'").await, "");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/boot/run"]
async fn a_private_node_keeps_its_route_and_resolver() {
    let site = Site::start("private").await;
    let mut join = site.kubeadm_join();
    // Only a machine with both can reach this.
    join["endpoint"] = format!("{API_NAME}:{}", site.api_port()).into();
    join["gateway"] = GATEWAY.into();
    join["dns"] = json!([OUTSIDE]);
    join["nodeIP"] = "10.0.0.0/16".into();
    let hetzner = json!({"networks": ["nodes"], "publicIPv4": false, "publicIPv6": false});
    let _davit = site.order(json!({"join": join, "hetzner": hetzner})).await;
    let (name, guest) = site.guest().await;
    assert_private(&site.ready_node(&name).await);
    guest.wait_for_console(JOINED).await;

    let reach = format!(
        "curl -fsSk -m 20 https://{API_NAME}:{}/livez",
        site.api_port()
    );
    // A new lease, after all that the old one brought has been dropped.
    let device = "$(ip -o route show default | cut -d' ' -f5)";
    let renew =
        format!("d={device}; networkctl down $d; networkctl up $d; resolvectl flush-caches");
    guest.run(&renew).await;
    guest.until(&reach).await;

    guest.reboot().await;
    guest.until(&reach).await;
    let boot = guest.run("cat /proc/sys/kernel/random/boot_id").await;
    let reported = format!("--for=jsonpath={{.status.nodeInfo.bootID}}={boot}");
    (site.plane).kubectl(&["wait", "node", &name, &reported, "--timeout=10m"]);
    assert_private(&site.ready_node(&name).await);

    // As on an image without systemd-resolved.
    let plain =
        "systemctl mask --now systemd-resolved; rm -rf /run/systemd/resolve /etc/resolv.conf";
    guest.run(plain).await;
    guest
        .until(&format!("grep {OUTSIDE} /etc/resolv.conf && {reach}"))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/boot/run"]
async fn a_join_that_has_failed_goes_on_after_a_reboot() {
    let site = Site::start("retry").await;
    let mut join = site.kubeadm_join();
    join["preCommands"] = json!(["cat /root/permission"]);
    let _davit = site.order(json!({"join": join})).await;
    let (name, guest) = site.guest().await;
    (guest.wait_for_console("cannot run preCommands: cat: /root/permission")).await;

    // kubeadm now gets as far as starting a kubelet, which cannot run until the next boot.
    let sabotage = "mkdir -p /run/systemd/system/kubelet.service.d; cd $_; \
                    printf '[Service]\\nExecStartPre=false\\n' >broken.conf; \
                    systemctl daemon-reload; touch /root/permission";
    guest.run(sabotage).await;
    guest.until("test -e /etc/kubernetes/pki/ca.crt").await;
    guest.reboot().await;
    site.ready_node(&name).await;
    guest.wait_for_console(JOINED).await;
}
