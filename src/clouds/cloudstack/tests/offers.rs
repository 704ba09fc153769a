//! The offers that come of looking up the names in the config.

use std::time::Duration;

use tokio::time::sleep;

use super::super::labels;
use super::*;
use crate::model::{Arch, Class, Gpu, Offer};
use crate::sim::cloudstack::{Access, Network, Offering, TEMPLATE, Template};
use crate::sim::{Api, Fault};

async fn start(rig: &Rig, keys: &str) -> Started {
    rig.start_with(&[&format!("name: {GROUP}, {keys}")]).await
}

async fn offer(rig: &Rig, keys: &str) -> Offer {
    start(rig, keys).await.offers[GROUP].clone()
}

async fn image(rig: &Rig, keys: &str) -> String {
    offer(rig, keys).await.image.expect(keys).id.to_string()
}

#[tokio::test(start_paused = true)]
async fn fifty_groups_share_their_look_ups() {
    let rig = Rig::default();
    let group = |n| format!("name: g{n}, cloudstack: {{keyPairs: [ops]}}");
    let groups: Vec<String> = (0..50).map(group).collect();
    let backend = rig.connect_with(&Vec::from_iter(groups.iter().map(String::as_str)));
    let offers = backend.resolve(None).await.unwrap();

    let usable = offers
        .members
        .values()
        .filter(|offer| offer.problem.is_none());
    assert_eq!(usable.count(), 50);
    assert_eq!(rig.cloud.total_calls(), 8, "{:?}", rig.cloud.calls());
}

#[tokio::test(start_paused = true)]
async fn each_problem_names_its_cause() {
    let rig = Rig::default();
    let mut twins = [2, 4].map(|cpus| rig.cloud.add_offering(Offering::new("Twin", cpus, 4096)));
    twins.sort();
    let twins = twins.join(", ");

    for _ in 0..2 {
        rig.cloud.add_template(Template::new("twin"));
    }
    rig.cloud.add_network(Network {
        user_data: false,
        ..Network::new("bare", "zone-1")
    });
    rig.cloud.set_zone_disabled("zone-2", true);
    let constrained = "machineType: Constrained Instance, cloudstack: {cpus: 1, memoryMiB: 2048}";

    for (keys, expected) in [
        ("machineType: Twin", &*twins),
        ("machineType: Smal Instance", "nearest: \"Small Instance\""),
        ("machineType: Custom Instance", "set `cloudstack.cpus`"),
        (constrained, "between 2 and 16"),
        ("location: zone-2", "is disabled"),
        ("location: zone1", "nearest: \"zone-1\""),
        ("image: twin", "more than one template"),
        ("image: ubuntu-capi-image v1.34", "v1.34.1\""),
        ("image: 'a-{version}'", "kubernetesVersion"),
        ("cloudstack: {arch: arm64}", "no ready arm64 template"),
        ("cloudstack: {rootDiskGiB: 5}", "template's 20 GiB"),
        ("cloudstack: {networks: [node]}", "nearest: \"nodes\""),
        ("cloudstack: {networks: [bare]}", "user data"),
        ("cloudstack: {networks: [shared], anyPublicIP: true}", "NAT"),
        ("cloudstack: {keyPairs: [op]}", "no key pair"),
        ("cloudstack: {affinityGroups: [a]}", "no affinity group"),
        ("cloudstack: {securityGroups: [a]}", "no security group"),
    ] {
        let problem = offer(&rig, keys).await.problem.expect(keys);
        assert_eq!(problem.class, Class::Invalid);
        assert!(problem.message.contains(expected), "{problem}");
    }
}

#[tokio::test(start_paused = true)]
async fn templates_go_by_whole_name_id_zone_or_tags() {
    let rig = Rig::default();
    let usual = rig.cloud.template_id(TEMPLATE);
    let versioned = "image: ['ubuntu-capi-image-v{version}', 'ubuntu-capi-image v{version}']";

    let keys = format!("{versioned}, kubernetesVersion: 1.34.1");
    assert_eq!(image(&rig, &keys).await, usual);
    assert_eq!(image(&rig, &format!("image: {usual}")).await, usual);

    for zone in ["zone-1", "zone-2"] {
        let id = rig.cloud.add_template(Template {
            zones: vec![zone.to_owned()],
            access: Access::Shared,
            ..Template::new("local")
        });
        assert_eq!(
            image(&rig, &format!("image: local, location: {zone}")).await,
            id
        );
    }

    let mut ids = Vec::new();
    for (os, ready) in [("a", true), ("a", true), ("a", false), ("b", true)] {
        sleep(Duration::from_secs(60)).await;
        ids.push(
            rig.cloud.add_template(Template {
                tags: [("os", os), ("k8s", "yes")]
                    .map(|(key, value)| (key.into(), value.into()))
                    .into(),
                ready,
                ..Template::new("nightly")
            }),
        );
    }
    assert_eq!(image(&rig, "image: 'k8s=yes, os=a'").await, ids[1]);
}

#[tokio::test(start_paused = true)]
async fn a_community_template_is_taken_only_by_id() {
    const COMMUNITY: &str = "11111111-2222-4333-8444-555555555555";
    let rig = Rig::default();
    let own = rig.cloud.add_template(Template {
        access: Access::Own,
        tags: [("os".into(), "a".into())].into(),
        ..Template::new("mine")
    });
    for (name, image, expected) in [
        ("theirs", "'os=a'", Some(&*own)),
        ("theirs", "'k8s=yes'", None),
        ("os=b", "'os=b'", None),
        ("mine", "mine", Some(&*own)),
        ("theirs", "[theirs, mine]", Some(&*own)),
        ("theirs", "theirs", None),
        ("theirs", &format!("[{COMMUNITY}, mine]"), Some(COMMUNITY)),
    ] {
        let public = serde_json::json!({"listtemplatesresponse": {"count": 1, "template": [{
            "id": COMMUNITY, "name": name, "isready": true, "ispublic": true, "isfeatured": false,
            "created": "2099-01-01T00:00:00+0000", "size": 20_u64 << 30,
            "tags": [{"key": "os", "value": "a"}, {"key": "k8s", "value": "yes"}],
        }]}});
        rig.cloud
            .inject("listTemplates", Fault::Refuse(200, public.to_string()));

        let offer = offer(&rig, &format!("image: {image}")).await;
        assert_eq!(
            offer.image.as_ref().map(|image| &*image.id),
            expected,
            "{image}"
        );
        assert_eq!(offer.problem.is_some(), expected.is_none(), "{image}");
        assert!(
            offer
                .problem
                .iter()
                .all(|problem| problem.message.contains(COMMUNITY)),
            "{image}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_machine_is_what_the_offer_promised() {
    let size = "cloudstack: {cpus: 3, cpuSpeedMHz: 1500, memoryMiB: 6144, rootDiskGiB: 40}";
    for release in [Release::V4_17, Release::V4_22] {
        for (offering, expected) in [
            ("Custom Instance", (3, 6144, 40)),
            ("Constrained Instance", (3, 6144, 40)),
            ("Medium Instance", (4, 8192, 40)),
            ("Fixed Disk Instance", (4, 8192, 100)),
        ] {
            let rig = Rig::default();
            rig.cloud.configure(|settings| settings.release = release);
            let backend = start(&rig, &format!("machineType: {offering}, {size}")).await;
            launch(&backend, 1).await;
            let offer = &backend.offers[GROUP];
            let made = rig.cloud.machines().remove(0);
            let shape = offer.shape.as_ref().unwrap();

            let promised = (shape.cpus, shape.memory_bytes >> 20, shape.disk_bytes >> 30);
            assert_eq!(promised, expected, "{offering}");
            assert_eq!((made.cpus, made.memory_mib, made.disk_gb), expected);

            let draws = ["cpu", "memory", "primary_storage"].map(|limit| offer.draws[limit]);
            assert_eq!(draws, [expected.0.into(), expected.1, expected.2]);
            assert_eq!(own_warnings(offer).len(), usize::from(expected.2 == 100));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn gpus_and_arm_show_in_the_shape() {
    for (release, arch) in [(Release::V4_17, "arch: arm64"), (Release::V4_22, "")] {
        let rig = Rig::default();
        rig.cloud.configure(|settings| settings.release = release);
        let keys = format!(
            "machineType: GPU Instance, image: ubuntu-capi-image-arm64 v1.34.1, \
             cloudstack: {{{arch}}}"
        );
        let shape = offer(&rig, &keys).await.shape.unwrap();

        let model = "Tesla_T4".to_owned();
        assert_eq!(shape.gpu, Some(Gpu { model, count: 1 }));
        assert_eq!(shape.arch, Arch::Arm64);
    }
}

#[tokio::test(start_paused = true)]
async fn keys_and_groups_reach_the_vm() {
    let rig = Rig::default();
    let key = rig.cloud.add_key_pair("second");
    let keys = format!(
        "cloudstack: {{networks: [shared, nodes], keyPairs: [ops, {key}], \
         affinityGroups: [spread], securityGroups: [nodes]}}"
    );
    let machine = launch(&start(&rig, &keys).await, 1).await;

    let vm = rig.cloud.vm(&machine.id).unwrap();
    assert_eq!(vm["keypairs"], "ops,second");
    assert_eq!(vm["affinitygroup"][0]["name"], "spread");
    assert_eq!(vm["securitygroup"][0]["name"], "nodes");
    assert_eq!(vm["nic"][0]["networkname"], "shared");
    assert_eq!(vm["nic"][1]["networkname"], "nodes");
}

#[tokio::test(start_paused = true)]
async fn labels_are_spelt_as_each_controller_manager_spells_them() {
    for (style, line, expected) in [
        ("apache", "", vec!["4vCPU8GB", "zone-1", "zone-1"]),
        ("apache", "region = eu", vec!["4vCPU8GB", "eu", "zone-1"]),
        ("leaseweb", "region = eu", vec!["4_vCPU__8GB", "zone-1"]),
        ("none", "", vec![]),
    ] {
        let rig = Rig::default();
        rig.cloud
            .add_offering(Offering::new("4 vCPU, 8GB", 4, 8192));
        let text = Rig::config_text(&["name: a, machineType: '4 vCPU, 8GB'"]);
        let account = format!("{{cloudstack: {{instanceTypeLabel: {style}}}}}");
        let text = text.replace("{cloudstack: {}}", &account);
        let config = super::settings::parse_with(&text, &(cloud_config(ENDPOINT) + line)).unwrap();
        let backend = config.clouds["main"]
            .account
            .connect(crate::backend::Context {
                cluster: config.cluster.clone(),
                transport: std::sync::Arc::new(rig.cloud.clone()),
                clock: Clock::simulated(),
            });

        let mut offers = backend.resolve(None).await.unwrap();
        let (_, Offer { mut labels, .. }) = offers.members.pop_first().unwrap();

        let csi = labels.remove("topology.csi.cloudstack.apache.org/zone");
        assert_eq!(csi, Some(rig.cloud.zone_id("zone-1")));
        assert_eq!(Vec::from_iter(labels.values()), expected, "{labels:?}");
    }
    assert_eq!(labels::sanitize(" c2.large-4_GB."), "c2.large-4_GB");
    assert_eq!(
        labels::sanitize(&format!("{} ü", "a".repeat(62))),
        "a".repeat(62)
    );
}

#[tokio::test(start_paused = true)]
async fn an_account_that_may_not_expunge_is_told_what_that_costs() {
    for may_expunge in [false, true] {
        let rig = Rig::default();
        rig.cloud
            .configure(|settings| settings.may_expunge = may_expunge);
        let warnings = offer(&rig, "").await.warnings;

        let is_warned = warnings
            .iter()
            .any(|text| text.contains("holds its disk and its address"));
        assert_eq!(is_warned, !may_expunge);
    }
}
