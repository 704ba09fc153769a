//! No successor is bought for a Node with a pod that the successor would not take.

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::{
    QUIET_LOOPS, change_user_data, reconfigure, row_of, start_autoscaler, start_world, waits_for,
};
use crate::harness::{Davit, Pods, SHORT_TIMERS, World, hetzner_group, names};
use support::eventually;

const HOST_LABEL: &str = "kubernetes.io/hostname";
const HAND_LABEL: &str = "example.com/licence";

/// A group whose pods cannot move to a new machine.
struct Case {
    group: &'static str,
    nodes: Vec<String>,
    pods: Pods,
    /// What the status has to say beside the pod's name.
    constraint: &'static str,
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_pod_that_no_successor_would_take_is_named_and_nothing_is_bought() {
    let world = start_world("no-fit").await;
    let sizes = [
        ("pinned", 1),
        ("labelled", 1),
        ("disk", 1),
        ("tainted", 1),
        ("spread", 2),
    ];
    let mut groups = sizes.map(|(name, size)| fixed_group(name, size));
    group_named(&mut groups, "disk")["machineType"] = "cpx32".into();
    let davit = world.davit_in_cluster(&world.config(&groups)).await;
    davit.order(&sizes).await;

    let mut cases = Vec::new();
    for (group, size) in sizes {
        let nodes = names(&world.wait_for_size(group, size as usize).await);
        cases.push(deploy_case(&world, group, nodes));
    }
    for case in &cases {
        world.wait_until_running(&case.pods).await;
    }
    let autoscaler = start_autoscaler(&world, &davit, &groups, SHORT_TIMERS).await;

    groups.iter_mut().for_each(change_user_data);
    // It has the CPUs and memory of a cpx32, and half of its 160 GB of disk.
    group_named(&mut groups, "disk")["machineType"] = "cx33".into();
    let tainted = group_named(&mut groups, "tainted");
    tainted["taints"] = json!(["dedicated=batch:NoSchedule"]);
    tainted["userData"] = "#!/bin/sh\nkubelet --node-labels=pool=tainted \
        --register-with-taints=dedicated=batch:NoSchedule\n"
        .into();
    reconfigure(&world, &groups);

    // Each case is followed to its outcome, so that one run shows all that fail.
    eventually("a verdict on each case", async || {
        let status = davit.status().await;
        for case in &cases {
            let is_stuck = |node: &String| row_of(&status, node)["stuck"] == true;
            if !has_bought(&world, case) && !case.nodes.iter().all(is_stuck) {
                is_explained(&world, &davit, case).await?;
            }
        }
        Ok(())
    })
    .await;

    let check = async || {
        let mut failures = Vec::new();
        for case in &cases {
            if has_bought(&world, case) {
                failures.push(format!("a successor was bought in {}", case.group));
            } else if let Err(error) = is_explained(&world, &davit, case).await {
                failures.push(error.to_string());
            }
        }
        assert!(failures.is_empty(), "{failures:?}");
    };
    autoscaler.check_during_loops(QUIET_LOOPS, check).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_cheaper_type_with_too_little_disk_is_no_successor() {
    let world = start_world("disk-choice").await;
    let mut groups = [fixed_group("web", 1)];
    groups[0]["machineType"] = json!(["cpx32", "cx33"]);
    groups[0]["strategy"] = "cheapest".into();
    let davit = world.davit_in_cluster(&world.config(&groups)).await;
    davit.order(&[("web-cpx32-fsn1", 1)]).await;
    world.wait_for_size("web", 1).await;

    let pods = Pods::for_pool("web", 1).request("ephemeral-storage", "100Gi");
    world.deploy(&pods);
    world.wait_until_running(&pods).await;
    let _autoscaler = start_autoscaler(&world, &davit, &groups, SHORT_TIMERS).await;

    change_user_data(&mut groups[0]);
    reconfigure(&world, &groups);
    let successor = eventually("a successor", async || {
        let creates = world.hetzner.accepted_creates();
        creates.get(1).cloned().context("there is none")
    })
    .await;
    assert_eq!(successor.server_type, "cpx32");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_strict_host_spread_that_honours_taints_is_rolled() {
    let world = start_world("spread-honoured").await;
    let mut groups = [fixed_group("web", 2)];
    let davit = world.davit_in_cluster(&world.config(&groups)).await;
    davit.order(&[("web", 2)]).await;
    let old = names(&world.wait_for_size("web", 2).await);

    let mut pods = spread_by_host("web").max_unavailable(2);
    pods.spec["topologySpreadConstraints"][0]["nodeTaintsPolicy"] = "Honor".into();
    world.deploy(&pods);
    world.wait_until_running(&pods).await;
    let _autoscaler = start_autoscaler(&world, &davit, &groups, SHORT_TIMERS).await;

    change_user_data(&mut groups[0]);
    reconfigure(&world, &groups);
    eventually("the roll to end", async || {
        let mut left = names(&world.machines("web"));
        left.retain(|machine| old.contains(machine));
        let status = davit.status().await;
        ensure!(
            left.is_empty(),
            "{left:?} remain: {}",
            status["replacements"]
        );
        Ok(())
    })
    .await;

    world.wait_until_running(&pods).await;
    assert_eq!(world.hetzner.accepted_create_count(), 4);
}

fn fixed_group(name: &str, size: i32) -> Value {
    let replace = json!({"drifted": true, "minAge": 0});
    hetzner_group(
        name,
        json!({"minSize": size, "maxSize": size, "replace": replace}),
    )
}

fn group_named<'a>(groups: &'a mut [Value], name: &str) -> &'a mut Value {
    let found = groups.iter_mut().find(|group| group["name"] == name);
    found.unwrap()
}

fn deploy_case(world: &World, group: &'static str, nodes: Vec<String>) -> Case {
    let pod = Pods::for_pool(group, 1);
    let (pods, constraint) = match group {
        "pinned" => (pod.select(HOST_LABEL, &nodes[0]), HOST_LABEL),
        "labelled" => {
            let label = format!("{HAND_LABEL}=yes");
            world.plane.kubectl(&["label", "node", &nodes[0], &label]);
            (pod.select(HAND_LABEL, "yes"), HAND_LABEL)
        }
        "disk" => (
            pod.request("ephemeral-storage", "100Gi"),
            "ephemeral-storage",
        ),
        "tainted" => (pod, "dedicated"),
        "spread" => (spread_by_host(group), "nodeTaintsPolicy: Honor"),
        other => panic!("there is no case {other}"),
    };

    world.deploy(&pods);
    Case {
        group,
        nodes,
        pods,
        constraint,
    }
}

/// Four pods, for two Nodes. By default a spread counts a tainted Node as a host without pods.
fn spread_by_host(group: &str) -> Pods {
    let mut pods = Pods::for_pool(group, 4)
        .request("cpu", "250m")
        .request("memory", "100Mi");
    pods.spec["topologySpreadConstraints"] = json!([{
        "maxSkew": 1,
        "topologyKey": HOST_LABEL,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": group}},
    }]);
    pods
}

fn has_bought(world: &World, case: &Case) -> bool {
    let prefix = format!("{}-", case.group);
    let mut creates = world.hetzner.accepted_creates();
    creates.retain(|create| create.name.starts_with(&prefix));
    creates.len() > case.nodes.len()
}

/// Succeeds once the row of each of the case's Nodes names one of its pods and the constraint.
async fn is_explained(world: &World, davit: &Davit, case: &Case) -> anyhow::Result<()> {
    let pods = world.pod_names(&case.pods).await;
    let status = davit.status().await;

    for node in &case.nodes {
        let text = waits_for(row_of(&status, node));
        let names_pod = pods
            .iter()
            .any(|pod| text.contains(&format!("default/{pod}")));
        ensure!(
            names_pod && text.contains(case.constraint),
            "{node} waits for {text:?}"
        );
    }
    Ok(())
}
