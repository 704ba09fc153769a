//! The Nodes that would keep a CKS job from ending.

use super::pools::{CKS, SCALE, grow, remove, resize_in, rig_of, start, workers};
use super::*;
use crate::backend::{ClusterNode, ClusterView};
use crate::model::{Class, CloudError};
use crate::sim::Api;
use crate::sim::cloudstack::KubernetesNode;

/// Changes the Nodes of a healthy cluster, of which the first is a worker's.
type Trouble = fn(&mut Vec<ClusterNode>);

fn nodes(rig: &Rig, trouble: Trouble) -> Vec<ClusterNode> {
    let mut machines = rig.cloud.machines();
    machines.retain(|vm| !vm.name.contains("-etcd-"));
    machines.sort_by_key(|vm| vm.id != workers(rig)[0]);
    let mut nodes = Vec::from_iter(machines.iter().map(|vm| ready(&vm.name)));
    trouble(&mut nodes);
    nodes
}

fn ready(name: &str) -> ClusterNode {
    ClusterNode {
        name: name.to_owned(),
        is_ready: true,
        ..ClusterNode::default()
    }
}

fn view(nodes: Vec<ClusterNode>) -> ClusterView {
    ClusterView {
        nodes: Some(nodes),
        ..ClusterView::default()
    }
}

/// Grows by one worker, while CKS sees the trouble and every new worker joins.
async fn grow_by_one(rig: &Rig, trouble: Trouble, view: &ClusterView) -> Result<(), CloudError> {
    let backend = start(rig, "").await;
    let known = workers(rig);
    let follow = async {
        loop {
            let shown = nodes(rig, trouble).into_iter().map(|node| KubernetesNode {
                name: node.name,
                is_ready: node.is_ready,
                is_cordoned: node.is_cordoned,
            });
            rig.cloud.set_kubernetes_nodes(&Vec::from_iter(shown));
            tokio::time::sleep(std::time::Duration::from_secs(10)).await;
        }
    };
    tokio::select! {
        grown = resize_in(&backend, grow(1, &known), view) => grown.map(drop),
        never = follow => never,
    }
}

#[tokio::test(start_paused = true)]
async fn a_scale_up_is_refused_exactly_when_it_would_end_in_alert() {
    let cordon: Trouble = |nodes| nodes[0].is_cordoned = true;
    let dead_stranger: Trouble = |nodes| nodes.push(ClusterNode::default());
    let cases: [(Release, Trouble, Option<&str>); _] = [
        (Release::V4_22, |_| (), None),
        (
            Release::V4_22,
            |nodes| nodes[0].name += ".cs2cloud.internal",
            None,
        ),
        (
            Release::V4_22,
            |nodes| nodes[0].name = "renamed".into(),
            None,
        ),
        (Release::V4_22, dead_stranger, None),
        (Release::V4_22, cordon, None),
        (Release::V4_20, cordon, Some("is cordoned")),
        (
            Release::V4_22,
            |nodes| nodes.push(ready("gpu")),
            Some("Node gpu is not CKS's own"),
        ),
        (
            Release::V4_22,
            |nodes| nodes[0].is_ready = false,
            Some("is not Ready"),
        ),
        (
            Release::V4_22,
            |nodes| drop(nodes.remove(0)),
            Some("has no Node"),
        ),
    ];

    for (release, trouble, words) in cases {
        let rig = rig_of(release, 2);
        let seen = grow_by_one(&rig, trouble, &view(nodes(&rig, trouble))).await;
        let Some(words) = words else {
            assert_eq!((seen, workers(&rig).len()), (Ok(()), 3));
            continue;
        };

        let error = seen.unwrap_err();
        assert!(error.message.contains(words), "{error}");
        assert_eq!((error.class, rig.cloud.count(SCALE)), (Class::Invalid, 0));

        let blind = grow_by_one(&rig, trouble, &ClusterView::default()).await;
        assert_eq!(blind.unwrap_err().class, Class::Failed, "{words}");
        assert_eq!(rig.cloud.cluster(CKS)["state"], "Alert");
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_of_another_group_is_in_the_way_before_it_has_joined() {
    let rig = rig_of(Release::V4_22, 1);
    let mut view = ClusterView::default();
    view.other_machines.push("batch-1".into());

    let error = grow_by_one(&rig, |_| (), &view).await.unwrap_err();
    assert!(
        error.message.contains("batch-1 is a node of another group"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn growth_waits_for_a_drained_node_which_is_removed_though_it_is_cordoned() {
    let rig = rig_of(Release::V4_20, 2);
    let drain: Trouble = |nodes| {
        nodes[0].is_cordoned = true;
        nodes[0].is_leaving = true;
    };
    let view = view(nodes(&rig, drain));

    let error = grow_by_one(&rig, drain, &view).await.unwrap_err();
    assert_eq!((error.class, rig.cloud.count(SCALE)), (Class::Throttled, 0));

    let backend = start(&rig, "").await;
    let before = workers(&rig);

    let left = resize_in(&backend, remove(&before[..1]), &view).await;
    assert_eq!(left.unwrap(), before[1..]);
    assert_eq!(rig.cloud.cluster(CKS)["state"], "Running");
}

#[tokio::test(start_paused = true)]
async fn a_worker_with_no_node_is_kept_and_holds_up_no_other() {
    let rig = rig_of(Release::V4_22, 3);
    let backend = start(&rig, "").await;
    let before = workers(&rig);
    let view = view(nodes(&rig, |nodes| drop(nodes.remove(0))));

    let left = resize_in(&backend, remove(&before[..2]), &view).await;
    assert_eq!(left.unwrap(), [&*before[0], &*before[2]]);

    let refusal = resize_in(&backend, remove(&before[..1]), &view).await;
    assert!(refusal.unwrap_err().message.contains("has no Node"));
    assert_eq!(rig.cloud.count(SCALE), 1);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_is_stuck_in_scaling_is_reported_with_the_node_in_its_way() {
    let rig = rig_of(Release::V4_22, 1);
    let backend = start(&rig, "").await;
    let pools = backend.pools().unwrap();

    let group = &backend.config.groups[0];
    assert_eq!(
        pools.obstacle(group, &view(nodes(&rig, |_| ()))).await,
        Ok(None)
    );

    rig.cloud.set_cluster_state(CKS, "Scaling");
    let view = view(nodes(&rig, |nodes| nodes.push(ready("gpu"))));

    let text = pools.obstacle(group, &view).await.unwrap().unwrap();
    assert!(
        text.contains("is in Scaling") && text.contains("Node gpu"),
        "{text}"
    );
}

#[test]
fn only_recent_releases_take_a_cordoned_node_for_ready() {
    let versions = [
        "",
        "4.20.3.0",
        "4.22.0.1",
        "4.22.1.0",
        "4.23.0.0-SNAPSHOT",
        "24.0.0",
    ];
    let counts = versions.map(crate::clouds::cloudstack::cks::counts_cordoned);
    assert_eq!(counts, [false, false, false, true, true, true]);
}
