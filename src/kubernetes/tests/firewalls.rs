//! Hetzner's managed firewalls, which have to admit the Nodes and nobody else.

use std::net::IpAddr;

use super::*;
use crate::sim::hetzner::FIREWALL_ID;

const STRANGER: &str = "192.0.2.77";
const VXLAN: (&str, u16) = ("udp", 8472);
const KUBELET: (&str, u16) = ("tcp", 10250);

/// A group whose user data davit writes, with cluster traffic on the private network.
fn private(mut section: Value) -> Config {
    section["networks"] = json!(["nodes"]);
    let join = json!({
        "distribution": "k3s",
        "endpoint": "10.0.1.2",
        "release": "v1.34.1+k3s1",
        "perMachineToken": true,
        "nodeIP": "private",
    });
    let changes = json!({"userData": null, "join": join, "hetzner": section});
    config(&[], &[group("a", changes)])
}

impl Rig {
    async fn with_authority(config: Config) -> Self {
        let rig = Self::start(config).await;
        rig.cluster.world().root_ca = Some(super::tokens::authority().0);
        rig
    }

    fn lets_in(&self, machine: &SimMachine, source: &str, (protocol, port): (&str, u16)) -> bool {
        let source = source.parse().unwrap();
        self.cloud
            .admits(machine.id.parse().unwrap(), source, protocol, port)
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_the_internet_reaches_neither_vxlan_nor_the_kubelet() {
    let mut rig = Rig::with_authority(private(json!({}))).await;
    let machines = rig.boot("a", 20).await;
    assert_eq!(rig.cloud.count("POST /firewalls"), 1);

    for machine in &machines {
        assert!(!rig.lets_in(machine, STRANGER, VXLAN));
        assert!(!rig.lets_in(machine, STRANGER, KUBELET));
        for port in [22, 80, 443, 30000, 32767] {
            assert!(rig.lets_in(machine, STRANGER, ("tcp", port)));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_users_own_choice_of_firewalls_stands() {
    for section in [json!({"firewalls": []}), json!({"firewalls": ["nodes"]})] {
        let mut rig = Rig::with_authority(private(section)).await;
        rig.boot("a", 1).await;
        assert_eq!(rig.cloud.count("POST /firewalls"), 0);
    }

    let rig = Rig::with_authority(private(json!({}))).await;
    rig.cloud
        .apply_firewall_by_labels(FIREWALL_ID, "davit/cluster=prod");
    let mut rig = rig.crash(private(json!({}))).await;
    rig.run(5).await;
    rig.boot("a", 1).await;
    assert_eq!(rig.cloud.count("POST /firewalls"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_server_from_before_the_firewall_does_not_drift() {
    let mut rig = Rig::with_authority(private(json!({"firewalls": []}))).await;
    rig.boot("a", 1).await;

    let mut rig = rig.crash(private(json!({}))).await;
    rig.run(30).await;
    rig.boot("a", 1).await;
    assert_eq!(rig.cloud.count("POST /firewalls"), 1);
    assert_eq!(
        crate::status::FleetReport::of(&rig.engine).groups[0].drifted,
        [].into()
    );
}

#[tokio::test(start_paused = true)]
async fn a_nodes_public_address_is_admitted_for_as_long_as_the_node_exists() {
    let mut rig = Rig::with_authority(private(json!({"managedFirewall": true}))).await;
    let machines = rig.boot("a", 2).await;
    rig.join(&machines[0], "3814Mi");
    let address: IpAddr = "198.51.100.9".parse().unwrap();
    rig.cluster
        .world()
        .nodes
        .get_mut(&machines[0].name)
        .unwrap()
        .public_addresses = [address].into();

    rig.run(15).await;
    assert!(rig.lets_in(&machines[1], "198.51.100.9", VXLAN));
    assert!(!rig.lets_in(&machines[1], STRANGER, VXLAN));

    rig.cluster.world().down = true;
    rig.run(600).await;
    assert!(rig.lets_in(&machines[1], "198.51.100.9", VXLAN));

    rig.cluster.world().down = false;
    rig.cluster.world().nodes.clear();
    rig.run(120).await;
    assert!(!rig.lets_in(&machines[1], "198.51.100.9", VXLAN));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_firewall_is_made_again_and_an_unwanted_one_is_removed() {
    let mut rig = Rig::with_authority(private(json!({}))).await;
    let before = rig.cloud.inventory();
    let first = rig.boot("a", 1).await.remove(0);
    let request = rig.cloud.create_request(first.id.parse().unwrap()).unwrap();
    assert!(
        rig.cloud
            .remove_firewall(request["firewalls"][0]["firewall"].as_u64().unwrap())
    );

    rig.order("a", 1).await;
    rig.run(120).await;
    let second = rig.cloud.machines().remove(1);
    assert!(!rig.lets_in(&second, STRANGER, KUBELET));

    rig.delete("a", unregistered(&first));
    rig.delete("a", unregistered(&second));
    rig.reload(private(json!({"firewalls": []}))).await;
    rig.run(3600).await;
    assert_eq!(rig.cloud.inventory(), before);
}

fn node_with(addresses: Value, annotations: Value) -> Node {
    let node = json!({
        "metadata": {"name": "worker", "annotations": annotations},
        "status": {"addresses": addresses},
    });
    Node::from(serde_json::from_value::<k8s_openapi::api::core::v1::Node>(node).unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_node_with_only_an_external_address_is_admitted_even_if_davit_may_not_watch() {
    let rig = Rig::with_authority(private(json!({}))).await;
    let node = node_with(
        json!([{"type": "ExternalIP", "address": "198.51.100.9"}]),
        json!({}),
    );
    rig.cluster.world().nodes.insert("worker".to_owned(), node);
    rig.cluster.world().forbidden.insert("watch");

    let mut rig = rig.crash(private(json!({}))).await;
    rig.run(15).await;
    let machine = rig.boot("a", 1).await.remove(0);
    assert!(rig.lets_in(&machine, "198.51.100.9", VXLAN));
    assert!(!rig.lets_in(&machine, STRANGER, VXLAN));
}

#[tokio::test(start_paused = true)]
async fn ip_in_ip_between_public_addresses_gets_no_default_firewall_even_in_the_first_loop() {
    let rig = Rig::with_authority(private(json!({}))).await;
    let calico = json!({
        "projectcalico.org/IPv4Address": "198.51.100.9/32",
        "projectcalico.org/IPv4IPIPTunnelAddr": "10.244.1.0",
    });
    let node = node_with(
        json!([{"type": "InternalIP", "address": "10.0.1.9"}]),
        calico,
    );
    rig.cluster.world().nodes.insert("worker".to_owned(), node);

    let mut rig = rig.crash(private(json!({}))).await;
    rig.engine.refresh(AUTOSCALER).await.unwrap();
    rig.boot("a", 1).await;
    assert_eq!(rig.cloud.count("POST /firewalls"), 0);
}
