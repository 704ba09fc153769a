//! Public addresses, on an isolated network and in a VPC.

use super::*;
use crate::backend::Unfenced;
use crate::model::Machine;

fn networks() -> impl Iterator<Item = (&'static str, &'static str)> {
    let keys = ["test-network", "test-tier"].into_iter();
    keys.filter_map(|key| Some((key, TARGET.optional(key)?)))
}

fn address_of(rig: &Rig, machine: &Machine) -> Option<Value> {
    let mut addresses = rig.cloud.addresses().into_iter();
    addresses.find(|address| address["virtualmachineid"] == *machine.id)
}

/// Associates an address, as its owner would by hand.
fn associate(rig: &Rig, key: &str) -> Value {
    let id = rig.cloud.id_of("listNetworks", key);
    let network = rig.cloud.list("listNetworks", &[("id", &id)]).remove(0);
    let place = network["vpcid"]
        .as_str()
        .map_or(("networkid", &*id), |vpc| ("vpcid", vpc));
    rig.cloud.call("associateIpAddress", &[place]).unwrap()["ipaddress"].take()
}

fn reserve(rig: &Rig, _: &str) -> Value {
    let zone = rig.cloud.id_of("listZones", "test-zone");
    let params = [
        ("allocatedonly", "false"),
        ("state", "Free"),
        ("zoneid", &zone),
    ];
    let free = text(&rig.cloud.list("listPublicIpAddresses", &params)[0]["id"]);
    rig.cloud
        .call("reserveIpAddress", &[("id", &free)])
        .unwrap()["ipaddress"]
        .take()
}

#[tokio::test]
#[ignore = "needs a cloud in CLOUDSTACK_SUITE"]
async fn a_free_address_is_tagged_and_released() {
    for (_, network) in networks() {
        let rig = Rig::default();
        let before = rig.inventory();
        let section = json!({"networks": [network], "anyPublicIP": true});
        let backend = start_with(&rig, json!({"cloudstack": section})).await;

        let machine = launch(&backend, 1).await;
        assert_eq!(
            tags(&address_of(&rig, &machine).unwrap())[CLUSTER_LABEL],
            CLUSTER
        );
        assert!(backend.list_side_resources().await.unwrap()[0].in_use);

        backend.delete(&machine, &Unfenced).await.unwrap();
        assert_eq!(rig.inventory(), before);
    }
}

#[tokio::test]
#[ignore = "needs a cloud in CLOUDSTACK_SUITE"]
async fn an_allocated_or_reserved_address_is_used_and_stays_the_users() {
    for ((key, network), bring) in itertools::iproduct!(networks(), [associate, reserve]) {
        let rig = Rig::default();
        let ip = bring(&rig, key)["ipaddress"].take();
        let section = json!({"networks": [network], "publicIPs": [ip]});

        let backend = start_with(&rig, json!({"cloudstack": section})).await;
        assert_eq!(warnings(&backend), [""; 0]);

        for n in [1, 2] {
            let machine = launch(&backend, n).await;
            assert_eq!(address_of(&rig, &machine).unwrap()["ipaddress"], ip);
            backend.delete(&machine, &Unfenced).await.unwrap();
        }
        let kept = rig
            .cloud
            .addresses()
            .into_iter()
            .find(|address| address["ipaddress"] == ip)
            .unwrap();
        assert_eq!(
            (&kept["isstaticnat"], tags(&kept).len()),
            (&json!(false), 0)
        );
    }
}

#[tokio::test]
#[ignore = "needs a cloud in CLOUDSTACK_SUITE"]
async fn an_unused_address_with_no_tag_is_reported_and_kept() {
    for (key, network) in networks() {
        let rig = Rig::default();
        let ip = text(&associate(&rig, key)["ipaddress"]);
        let before = rig.inventory();
        let section = json!({"networks": [network], "anyPublicIP": true});
        let backend = start_with(&rig, json!({"cloudstack": section})).await;
        let warnings = &backend.offers[GROUP].warnings;

        let words = format!("{ip} is allocated, unused and untagged");
        assert!(
            warnings.iter().any(|warning| warning.contains(&words)),
            "{warnings:?}"
        );

        backend.tidy().await.unwrap();
        assert_eq!(rig.inventory(), before);
    }
}
