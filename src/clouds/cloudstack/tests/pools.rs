//! Listing, growing and shrinking the workers of a CKS cluster.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::*;
use crate::backend::contract::{A_WHILE, persist};
use crate::backend::{ClusterView, Find, Resize, Result, Unfenced};
use crate::model::Class;
use crate::sim::Fault;
use crate::sim::cloudstack::{CKS_ROLE, NewCluster, NodeRole};

pub(super) const SCALE: &str = "scaleKubernetesCluster";
/// The cluster's name contains the words by which the roles of its VMs are told apart.
pub(super) const CKS: &str = "a-control-node";

fn rig(workers: usize) -> Rig {
    rig_of(Release::V4_22, workers)
}

pub(super) fn rig_of(release: Release, workers: usize) -> Rig {
    let rig = Rig::default();
    rig.cloud.configure(|settings| settings.release = release);
    // Etcd and external nodes came with 4.21.
    let newer_nodes = usize::from(release == Release::V4_22);
    rig.cloud.add_cluster(NewCluster {
        worker_offering: Some("Large Instance".to_owned()),
        control_nodes: 2,
        etcd_nodes: newer_nodes,
        external_nodes: newer_nodes,
        ..NewCluster::new(CKS, workers)
    });
    rig
}

pub(super) async fn start(rig: &Rig, keys: &str) -> Started {
    let pool = format!("name: cks, cloudstack: {{kubernetesCluster: {CKS}, {keys}}}");
    rig.start_with(&[&pool]).await
}

async fn resize(backend: &Started, change: Resize) -> Result<Vec<String>> {
    resize_in(backend, change, &ClusterView::default()).await
}

pub(super) async fn resize_in(
    backend: &Started,
    change: Resize,
    view: &ClusterView,
) -> Result<Vec<String>> {
    let pools = backend.pools().unwrap();
    let group = &backend.config.groups[0];
    let machines = pools.resize(group, &change, view, &Unfenced).await?;
    Ok(machines
        .iter()
        .map(|machine| machine.id.to_string())
        .collect())
}

pub(super) fn grow(by: usize, known: &[String]) -> Resize {
    let known = known.iter().map(|id| id.as_str().into()).collect();
    Resize::Grow { by, known }
}

pub(super) fn remove(ids: &[String]) -> Resize {
    Resize::Remove(ids.iter().map(|id| id.as_str().into()).collect())
}

pub(super) fn workers(rig: &Rig) -> Vec<String> {
    rig.cloud.cluster_nodes(CKS, NodeRole::Worker)
}

#[tokio::test(start_paused = true)]
async fn only_workers_are_listed_and_removed() {
    for (release, cpus) in [(Release::V4_17, 4), (Release::V4_22, 8)] {
        let rig = rig_of(release, 3);
        rig.cloud.add_cluster(NewCluster::new("other", 1));

        let backend = start(&rig, "").await;
        assert_eq!(backend.offers["cks"].shape.as_ref().unwrap().cpus, cpus);

        let listed = backend.list().await.unwrap().machines;
        let before = workers(&rig);
        assert_eq!(
            Vec::from_iter(listed.iter().map(|machine| &*machine.id)),
            before
        );
        assert!(
            listed
                .iter()
                .all(|machine| machine.adopted && machine.undeletable.is_none())
        );

        let found = backend.find(Find::Id(&before[0])).await.unwrap();
        assert_eq!(found.as_ref(), listed.first());

        let error = backend.delete(&listed[0], &Unfenced).await.unwrap_err();
        assert_eq!(error.class, Class::Invalid);

        let roles = [NodeRole::Control, NodeRole::Etcd, NodeRole::External];
        let mut ids = roles
            .map(|role| rig.cloud.cluster_nodes(CKS, role))
            .concat();
        ids.extend(rig.cloud.cluster_nodes("other", NodeRole::Worker));

        for id in &ids {
            assert_eq!(backend.find(Find::Id(id)).await, Ok(None));
        }
        ids.extend_from_slice(&before[..2]);
        let count = rig.machines().len();

        for _ in 0..2 {
            assert_eq!(resize(&backend, remove(&ids)).await.unwrap(), before[2..]);
        }
        let last = resize(&backend, remove(&before)).await.unwrap_err();
        assert!(last.message.contains("must keep one worker"), "{last}");
        assert_eq!(
            (rig.machines().len(), rig.cloud.count(SCALE)),
            (count - 2, 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn growing_never_shrinks_and_survives_a_lost_reply() {
    let rig = rig(2);
    let backend = start(&rig, "").await;
    assert_eq!(resize(&backend, grow(1, &[])).await.unwrap().len(), 2);

    rig.cloud.inject(SCALE, Fault::LostReply);
    let grown = persist(|| resize(&backend, grow(4, &[]))).await.unwrap();
    assert_eq!((grown.len(), rig.cloud.count(SCALE)), (4, 1));
    assert_eq!(grown, workers(&rig));

    let error = resize(&backend, grow(9, &[])).await.unwrap_err();
    assert_eq!(error.class, Class::Quota, "{error}");
    assert_eq!(error.limit.as_deref(), Some("cluster-size"));
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_has_gone_unnoticed_is_not_bought_again() {
    let rig = rig(2);
    let backend = start(&rig, "").await;
    let known = workers(&rig);
    resize(&backend, remove(&known[..1])).await.unwrap();

    for _ in 0..2 {
        assert_eq!(resize(&backend, grow(1, &known)).await.unwrap().len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_whose_size_is_not_its_count_of_workers_is_not_grown() {
    let rig = rig(1);
    let backend = start(&rig, "").await;
    rig.cloud.set_kubernetes_nodes(&[]);

    let error = resize(&backend, grow(2, &[])).await.unwrap_err();
    assert_eq!(error.class, Class::Failed, "{error}");

    sleep(A_WHILE).await;
    rig.cloud.set_cluster_state(CKS, "Running");

    let error = resize(&backend, grow(3, &[])).await.unwrap_err();
    assert!(
        error.message.contains("a size of 2, and davit counts 3"),
        "{error}"
    );
    assert_eq!(rig.cloud.count(SCALE), 1);
    assert_eq!(start(&rig, "").await.offers["cks"].problem, Some(error));
}

#[tokio::test(start_paused = true)]
async fn the_numbered_workers_of_an_old_cluster_count() {
    let rig = Rig::default();
    rig.cloud.add_cluster(NewCluster::new(CKS, 3));
    let control = rig.cloud.cluster_nodes(CKS, NodeRole::Control);
    let names = [
        "shop-master",
        "shop-node-1",
        "shop-node-2",
        "shop-node-19a00000002",
    ];

    for (id, name) in control.iter().chain(&workers(&rig)).zip(names) {
        rig.cloud.rename_vm(id, name);
    }
    let backend = start(&rig, "").await;
    assert_eq!(backend.offers["cks"].problem, None);

    let listed = backend.listed().await.into_keys();
    assert_eq!(Vec::from_iter(listed), [names[1], names[3], names[2]]);
}

#[tokio::test(start_paused = true)]
async fn a_change_under_way_shows_after_a_restart() {
    let rig = rig(1);
    let old = start(&rig, "").await;
    assert_eq!(old.changed().await, Ok(false));
    assert_eq!(rig.cloud.total_calls(), 2);

    let cut_short = timeout(Duration::from_secs(2), resize(&old, grow(2, &[])));
    cut_short.await.unwrap_err();

    let new = start(&rig, "").await;
    let listing = new.list().await.unwrap();
    assert_eq!((listing.busy, listing.machines.len()), (true, 2));
    assert_eq!(new.offers["cks"].problem, None);

    let error = resize(&new, grow(3, &[])).await.unwrap_err();
    assert_eq!((error.class, rig.cloud.count(SCALE)), (Class::Throttled, 0));
    assert_eq!(new.changed().await, Ok(false));

    sleep(A_WHILE).await;
    assert_eq!(new.changed().await, Ok(true));
    assert!(!new.list().await.unwrap().busy);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_in_alert_is_reported_and_left_alone() {
    let rig = rig(2);
    let ids = workers(&rig);
    rig.cloud.stop_vm(&ids[0]);
    sleep(A_WHILE).await;
    let backend = start(&rig, "").await;

    let problem = backend.offers["cks"].problem.clone().unwrap();
    assert!(problem.message.contains("is in Alert"), "{problem}");

    let stopped = backend.list().await.unwrap().machines.remove(0);
    assert_eq!(stopped.phase, Phase::Stopped);
    assert_eq!(stopped.undeletable.as_deref(), Some(&*problem.message));

    for change in [grow(3, &[]), remove(&ids[..1])] {
        assert_eq!(resize(&backend, change).await, Err(problem.clone()));
    }
    assert_eq!(rig.cloud.count(SCALE), 0);
}

#[tokio::test(start_paused = true)]
async fn the_restricted_key_of_a_project_is_enough() {
    for denied_as_unavailable in [false, true] {
        let rig = contract::Rig::<Account<PROJECT>>::default();
        let id = rig.cloud.add_cluster(NewCluster {
            project: Some("team".to_owned()),
            ..NewCluster::new(CKS, 1)
        });
        rig.cloud.configure(|settings| {
            settings.role = Some(CKS_ROLE);
            settings.denied_as_unavailable = denied_as_unavailable;
        });
        let pool = |keys| format!("name: cks, cloudstack: {{kubernetesCluster: {id}, {keys}}}");
        let backend = rig.start_with(&[&pool(""), "name: plain"]).await;

        let offer = &backend.offers["cks"];
        assert_eq!((&offer.shape, &offer.problem), (&None, &None));
        assert!(offer.warnings[0].contains("cloudstack.cpus"));

        let denied = backend.offers["plain"].problem.as_ref().unwrap();
        assert_eq!(denied.class, Class::Denied);

        let backend = rig.start_with(&[&pool("cpus: 4, memoryMiB: 8192")]).await;
        assert_eq!(backend.offers["cks"].shape.as_ref().unwrap().cpus, 4);

        let grown = resize(&backend, grow(2, &[])).await.unwrap();
        assert_eq!(
            resize(&backend, remove(&grown[..1])).await.unwrap(),
            grown[1..]
        );

        backend.tidy().await.unwrap();
        assert_eq!(backend.list_side_resources().await, Ok(Vec::new()));
    }
}

#[tokio::test(start_paused = true)]
async fn the_clusters_own_bounds_count_only_when_asked_for() {
    let rig = rig(2);
    assert_eq!(
        start(&rig, "useClusterBounds: true").await.offers["cks"].bounds,
        None
    );

    rig.cloud.set_cluster_autoscaling(CKS, Some((2, 5)));
    assert_eq!(start(&rig, "").await.offers["cks"].bounds, None);

    let backend = start(&rig, "useClusterBounds: true").await;
    assert_eq!(backend.offers["cks"].bounds, Some((2, 5)));
    assert!(backend.offers["cks"].warnings[0].contains("deletes the Deployment"));
}

#[tokio::test(start_paused = true)]
async fn an_unusable_cluster_does_not_hold_up_plain_groups() {
    let rig = rig(1);
    rig.cloud.add_cluster(NewCluster {
        managed: false,
        ..NewCluster::new("outside", 0)
    });

    for _ in 0..2 {
        rig.cloud.add_cluster(NewCluster::new("twin", 1));
    }
    rig.add("m-1");
    for (cluster, expected) in [
        ("a-control-nod", "nearest: \"a-control-node\""),
        ("11111111-2222-4333-8444-555555555555", "there is no"),
        ("twin", "more than one"),
        ("outside", "managed from outside"),
    ] {
        let pool = format!("name: cks, cloudstack: {{kubernetesCluster: {cluster}}}");
        let backend = rig.start_with(&[&pool, "name: pool"]).await;

        let problem = backend.offers["cks"].problem.as_ref().unwrap();
        assert!(problem.message.contains(expected), "{problem}");
        assert_eq!(Vec::from_iter(backend.listed().await.keys()), ["m-1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_pool_stops_no_other_group_and_loses_no_worker() {
    for code in [401, 431, 432] {
        let rig = rig(1);
        rig.add("m-1");
        let refuse =
            move |command: &str| (command == "listKubernetesClusters").then(|| refusal(code, "no"));
        rig.cloud.choose_faults(refuse);
        let pool = format!("name: cks, cloudstack: {{kubernetesCluster: {CKS}}}");
        let backend = rig.start_with(&[&pool, "name: pool"]).await;

        let problem = backend.offers["cks"].problem.as_ref().unwrap();
        assert!(
            problem.message.contains(&format!("error {code}")),
            "{problem}"
        );
        assert_eq!(backend.offers["pool"].problem, None);
        assert_eq!(Vec::from_iter(backend.listed().await.keys()), ["m-1"]);
        assert_eq!(backend.changed().await, Ok(false));

        let error = backend.find(Find::Id(&workers(&rig)[0])).await.unwrap_err();
        assert!(!error.class.is_final(), "{error}");

        rig.cloud.choose_faults(|_| None);
        assert_eq!(backend.changed().await, Ok(true));

        rig.cloud
            .inject("listKubernetesClusters", Fault::Unreachable);
        assert_eq!(backend.list().await.unwrap_err().class, Class::Unknown);
    }
}
