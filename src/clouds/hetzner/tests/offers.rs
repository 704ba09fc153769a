//! What `resolve` offers for each member, and the problems that it reports.

use std::time::Duration;

use super::{Rig, problem};
use crate::model::{Arch, Shape};
use crate::sim::Fault;

const MONTH: Duration = Duration::from_secs(30 * 86_400);

#[tokio::test(start_paused = true)]
async fn an_offer_describes_the_server_and_its_node() {
    let rig = Rig::default();
    let groups = [
        "name: a, machineType: CPX22, location: NBG1",
        "name: arm, machineType: cax11, location: 3, hetzner: {zoneLabel: false}",
    ];
    let backend = rig.start_with(&groups).await;

    let offer = &backend.offers["a"];
    let shape = Shape {
        arch: Arch::Amd64,
        cpus: 2,
        memory_bytes: 4096 << 20,
        disk_bytes: 80_000_000_000,
        gpu: None,
    };
    assert_eq!(offer.shape, Some(shape));

    let labels = offer
        .labels
        .iter()
        .map(|(key, value)| format!("{key}={value}"));
    assert_eq!(
        Vec::from_iter(labels),
        [
            "beta.kubernetes.io/instance-type=cpx22",
            "csi.hetzner.cloud/location=nbg1",
            "failure-domain.beta.kubernetes.io/region=nbg1",
            "failure-domain.beta.kubernetes.io/zone=nbg1-dc3",
            "instance.hetzner.cloud/provided-by=cloud",
            "node.kubernetes.io/instance-type=cpx22",
            "topology.kubernetes.io/region=nbg1",
            "topology.kubernetes.io/zone=nbg1-dc3",
        ]
    );

    let arm = &backend.offers["arm"];
    assert_eq!(arm.shape.as_ref().unwrap().arch, Arch::Arm64);
    assert_eq!(arm.labels["topology.kubernetes.io/region"], "hel1");
    assert!(!arm.labels.keys().any(|key| key.ends_with("/zone")));
}

#[tokio::test(start_paused = true)]
async fn the_price_is_the_net_one_with_the_ipv4_charge() {
    let rig = Rig::default();
    let groups = ["name: with", "name: without, hetzner: {publicIPv4: false}"];
    let mut backend = rig.start_with(&groups).await;

    let mut machines = Vec::new();
    for member in ["with", "without"] {
        let machine = backend
            .create(&backend.order_of(member, member))
            .await
            .unwrap();
        assert_eq!(machine.hourly, backend.offers[member].hourly);
        machines.push(machine);
    }

    let json = super::server_json(&rig, &machines[1]);
    let listed = json["server_type"]["prices"][0]["price_hourly"]["net"].as_str();
    assert_eq!(machines[1].hourly, listed.unwrap().parse().ok());
    assert!(machines[0].hourly > machines[1].hourly);
    assert_eq!(backend.offers["with"].currency.as_deref(), Some("EUR"));

    // Without the price list, orders still go through.
    let offers = backend.offers.clone();
    rig.cloud
        .choose_faults(|call| (call == "GET /pricing").then_some(Fault::Unreachable));
    backend.refresh().await;
    assert_eq!(backend.offers, offers);

    let offer = &rig.start_with(&groups).await.offers["with"];
    assert!(offer.problem.is_none() && offer.warnings[0].contains("IPv4 charge"));
}

#[tokio::test(start_paused = true)]
async fn the_availability_hint_blocks_no_order() {
    let rig = Rig::default();
    rig.cloud.set_available("cx23", "fsn1", false);
    let backend = rig.start().await;

    assert_eq!(backend.offers["pool"].available, Some(false));
    backend.launch(&backend.order("m-1")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_retirement_is_announced_and_then_makes_the_member_unavailable() {
    let rig = Rig::default();
    rig.cloud.retire_type("cx23", Some("fsn1"), MONTH);
    rig.cloud.retire_image("ubuntu-24.04", MONTH * 2);
    let mut backend = rig.start_with(&["name: a, location: [fsn1, nbg1]"]).await;

    let announced = |member: &str| {
        let retirements = backend.offers[member].retirements.iter();
        Vec::from_iter(
            retirements
                .map(|retirement| format!("{} {}", retirement.name, retirement.on.strftime("%F"))),
        )
    };
    assert_eq!(
        announced("a-cx23-fsn1"),
        ["cx23 2027-01-31", "ubuntu-24.04 2027-03-02"]
    );
    assert_eq!(announced("a-cx23-nbg1"), ["ubuntu-24.04 2027-03-02"]);
    assert_eq!(backend.offers["a-cx23-fsn1"].problem, None);

    tokio::time::advance(MONTH).await;
    backend.refresh().await;
    assert!(problem(&backend, "a-cx23-fsn1").contains("was retired in fsn1"));
    assert_eq!(backend.offers["a-cx23-nbg1"].problem, None);

    // A withdrawn image is no longer listed, and can only be read by id.
    let image = backend.offers["a-cx23-nbg1"].image.clone().unwrap().id;
    tokio::time::advance(MONTH).await;
    let backend = rig
        .start_with(&["name: name", &format!("name: id, image: {image}")])
        .await;
    assert!(problem(&backend, "name").contains("no image has the name"));
    assert!(problem(&backend, "id").contains("was withdrawn on 2027-03-02"));
}

#[tokio::test(start_paused = true)]
async fn a_type_that_is_no_longer_listed_keeps_its_shape() {
    let rig = Rig::default();
    rig.add("old");
    let mut running = rig.start().await;
    let shape = running.offers["pool"].shape.clone();

    rig.cloud.retire_type("cx23", None, Duration::ZERO);
    running.refresh().await;

    for backend in [&running, &rig.start().await] {
        assert_eq!(backend.offers["pool"].shape, shape);
        assert!(problem(backend, "pool").contains("retired"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_miss_says_what_there_is() {
    let rig = Rig::default();
    for (keys, expected) in [
        (
            "machineType: cx32",
            r#"there is no server type "cx32"; the nearest: "#,
        ),
        (
            "location: fsn",
            r#"there is no location "fsn"; the nearest: "fsn1""#,
        ),
        (
            "location: ash, hetzner: {networks: []}",
            "cx23 is not sold in ash, only in fsn1, nbg1, hel1",
        ),
        (
            "hetzner: {networks: node}",
            r#"no network "node"; the nearest: "nodes""#,
        ),
        (
            "hetzner: {sshKeys: op, firewalls: 12}",
            r#"no firewall "12"; the nearest: "nodes". there is no SSH key "op""#,
        ),
        (
            "hetzner: {placementGroup: a}",
            r#"no placement group "a"; there are none"#,
        ),
        (
            "hetzner: {subnet: 10.0.3.0/24}",
            r#"the nearest: "10.0.1.0/24", "10.0.2.0/24""#,
        ),
        (
            "machineType: ccx13, location: ash",
            r#""nodes" has no cloud subnet in us-east"#,
        ),
        (
            "machineType: ccx13, location: ash, hetzner: {subnet: 10.0.1.0/24}",
            "10.0.1.0/24 is not a cloud subnet in us-east",
        ),
    ] {
        let backend = rig.start_with(&[&format!("name: a, {keys}")]).await;

        let problem = problem(&backend, "a");
        assert!(problem.contains(expected), "{keys}: {problem}");
    }
}
