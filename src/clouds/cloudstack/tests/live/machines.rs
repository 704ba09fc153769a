//! Ownership labels, sizes, user data and listings.

use std::io::Read;

use super::*;
use crate::backend::{ClusterNode, ClusterView, Find, Resize, Unfenced};
use crate::model::Phase;
use crate::sim::Api;

#[tokio::test]
#[ignore = "needs a cloud in CLOUDSTACK_SUITE"]
async fn tags_stand_in_for_details_that_were_removed() {
    let rig = Rig::default();
    let machine = launch(&rig.start().await, 1).await;

    let tagged = tags(&vm(&rig.cloud, &machine.id));
    assert_eq!(
        [&tagged[CLUSTER_LABEL], &tagged[GROUP_LABEL]],
        [CLUSTER, GROUP]
    );

    update(&rig.cloud, &machine.id, ("cleanupdetails", "true"));
    assert!(!rig.cloud.machines()[0].labels.contains_key(CLUSTER_LABEL));

    let backend = rig.start().await;
    let found = backend.listed().await.remove(&name(1)).unwrap();
    backend.delete(&found, &Unfenced).await.unwrap();

    assert_eq!(rig.machines(), []);
}

#[tokio::test]
#[ignore = "needs a cloud in CLOUDSTACK_SUITE"]
async fn hidden_details_are_noticed_and_tags_stand_in() {
    let Some(_) = TARGET.optional("test-admin-api-key") else {
        return;
    };
    let rig = Rig::default();
    let hidden = "davit/cluster,davit/node-group,davit/name";
    rig.cloud.extend_setting("user.vm.denied.details", hidden);
    // The server keeps a setting in a cache for a while.
    let probe = rig.add("probe");
    while vm(&rig.cloud, &probe)["details"]
        .get(CLUSTER_LABEL)
        .is_some()
    {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
    let mut backend = rig.start().await;
    launch(&backend, 1).await;
    backend.refresh().await;

    assert!(warnings(&backend)[0].contains("hides davit's VM details"));
    assert_eq!(
        Vec::from_iter(rig.start().await.listed().await.into_keys()),
        [name(1)]
    );
}

#[tokio::test]
#[ignore = "needs a cloud in CLOUDSTACK_SUITE"]
async fn a_stopped_vm_stays_stopped_and_a_renamed_one_is_left_alone() {
    let rig = Rig::default();
    let machine = launch(&rig.start().await, 1).await;
    Live::stop(&rig.cloud, &machine.id);

    let backend = rig.start().await;
    assert_eq!(backend.listed().await[&name(1)].phase, Phase::Stopped);
    assert_eq!(
        backend.finish_in_time(&machine).await.unwrap().phase,
        Phase::Stopped
    );

    update(&rig.cloud, &machine.id, ("name", "renamed"));
    let listing = backend.list().await.unwrap();
    assert_eq!(
        (listing.machines.len(), &*listing.disowned[0].name),
        (0, "renamed")
    );

    let error = backend.delete(&machine, &Unfenced).await.unwrap_err();
    assert!(!error.class.is_transient());
    assert_eq!(rig.machines(), [("renamed".to_owned(), false)]);
}

#[tokio::test]
#[ignore = "needs a cloud in CLOUDSTACK_SUITE"]
async fn a_vm_has_the_size_of_its_offer_on_fixed_and_custom_offerings() {
    let network = TARGET.require("test-network");
    let section = json!({"networks": [network], "cpus": 2, "cpuSpeedMHz": 500, "memoryMiB": 1024});
    let custom = TARGET.optional("test-custom-offering");
    let custom = custom.map(|offering| json!({"machineType": offering, "cloudstack": section}));

    for group in [json!({})].into_iter().chain(custom) {
        let rig = Rig::default();
        let backend = start_with(&rig, group).await;
        launch(&backend, 1).await;
        let shape = backend.offers[GROUP].shape.clone().unwrap();

        let made = rig.cloud.machines().remove(0);
        assert_eq!(
            (made.cpus, made.memory_mib << 20),
            (shape.cpus, shape.memory_bytes)
        );
    }
}

#[tokio::test]
#[ignore = "needs a cloud in CLOUDSTACK_SUITE"]
async fn large_user_data_arrives_whole() {
    // The first fills the default limit of 32,768 characters, and the second has to be gzipped.
    for (size, is_gzipped) in [(24_576, false), (200_000, true)] {
        let rig = Rig::default();
        let user_data = format!("#cloud-config\n#{}", "+".repeat(size - 15));
        launch(&start_with(&rig, json!({"userData": user_data})).await, 1).await;
        let mut arrived = rig.cloud.machines().remove(0).user_data;
        if is_gzipped {
            let packed = std::mem::take(&mut arrived);
            flate2::read::GzDecoder::new(&*packed)
                .read_to_end(&mut arrived)
                .unwrap();
        }

        assert!(
            arrived == user_data.as_bytes(),
            "{} bytes arrived",
            arrived.len()
        );
    }
}

#[tokio::test]
#[ignore = "needs a cloud in CLOUDSTACK_SUITE"]
async fn a_listing_of_many_pages_is_whole() {
    let Some(count) = TARGET.optional("test-many-vms") else {
        return;
    };
    let rig = Rig::default();
    let usual = rig.cloud.usual_vm();
    let names = Vec::from_iter((0..count.parse().unwrap()).map(name));
    let jobs = names.iter().map(|name| {
        let params = [
            &ownership_params(name, CLUSTER, GROUP)[..],
            &[("startvm", "false")],
        ]
        .concat();
        deploy(&rig.cloud, &usual, &params)
    });
    rig.cloud
        .outcome(Vec::from_iter(jobs).pop().unwrap())
        .unwrap();

    let backend = rig.connect();
    assert_eq!(Vec::from_iter(backend.listed().await.into_keys()), names);
    assert_eq!(backend.changed().await, Ok(false));
}

#[tokio::test]
#[ignore = "needs a cloud in CLOUDSTACK_SUITE"]
async fn a_cks_cluster_is_read_and_not_grown_beside_another_node() {
    let Some(cluster) = TARGET.optional("test-cks-cluster") else {
        return;
    };
    let rig = Rig::default();
    let row = rig
        .cloud
        .list("listKubernetesClusters", &[("name", cluster)])
        .remove(0);
    let backend = start_with(&rig, json!({"cloudstack": {"kubernetesCluster": cluster}})).await;

    let offer = &backend.offers[GROUP];
    assert_eq!((&offer.problem, offer.shape.is_some()), (&None, true));

    let workers = backend.list().await.unwrap().machines;
    assert_eq!(workers.len(), row["size"]);

    let found = backend.find(Find::Id(&workers[0].id)).await.unwrap();
    assert_eq!(found.as_ref(), workers.first());

    let members = row["virtualmachines"].as_array().unwrap().iter();
    let names = members
        .map(|vm| text(&vm["name"]))
        .chain(["extra".to_owned()]);
    let nodes = names.map(|name| ClusterNode {
        name,
        is_ready: true,
        ..ClusterNode::default()
    });
    let view = ClusterView {
        nodes: Some(nodes.collect()),
        ..ClusterView::default()
    };
    // Should the rule fail, the call must still not reach a real cluster.
    rig.cloud
        .inject("scaleKubernetesCluster", crate::sim::Fault::Unreachable);
    let grow = Resize::Grow {
        by: 1,
        known: workers.iter().map(|worker| worker.id.clone()).collect(),
    };
    let pools = backend.pools().unwrap();
    let group = &backend.config.groups[0];

    let error = pools
        .resize(group, &grow, &view, &Unfenced)
        .await
        .unwrap_err();
    assert!(
        error.message.contains("Node extra is not CKS's own"),
        "{error}"
    );
}
