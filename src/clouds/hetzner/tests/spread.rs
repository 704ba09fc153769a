//! The placement groups that davit creates for `spread`.

use futures::TryStreamExt;
use futures::future::try_join_all;

use super::{Rig, create_many, id};
use crate::backend::Unfenced;
use crate::backend::contract::persist;
use crate::model::Machine;
use crate::sim::Fault;

const SPREAD: &str = "name: pool, maxSize: 100, hetzner: {spread: true}";

/// The name of each placement group and how many servers it has.
fn placement_groups(rig: &Rig) -> Vec<String> {
    let all = rig.cloud.inventory().into_iter();
    let groups = all.filter(|(key, _)| key.starts_with("placement_groups/"));
    let describe = |(_, group): (_, serde_json::Value)| {
        let name = group["name"].as_str().unwrap();
        let servers = group["servers"].as_array().unwrap();
        format!("{name}: {}", servers.len())
    };
    groups.map(describe).collect()
}

#[tokio::test(start_paused = true)]
async fn concurrent_orders_fill_as_few_groups_as_possible() {
    let rig = Rig::default();
    rig.cloud.add_placement_group("davit-test-pool-2", &[]);
    let backend = rig.start_with(&[SPREAD]).await;

    let machines: Vec<Machine> = create_many(&backend, 25).try_collect().await.unwrap();
    assert_eq!(
        placement_groups(&rig),
        [
            "davit-test-pool-2: 0",
            "davit-test-pool-1: 10",
            "davit-test-pool-3: 10",
            "davit-test-pool-4: 5"
        ]
    );
    assert_eq!(rig.cloud.refused_create_count(), 0);

    let new = rig.connect_with(&[SPREAD]);
    try_join_all(
        machines
            .iter()
            .map(|machine| new.delete(machine, &Unfenced)),
    )
    .await
    .unwrap();
    assert_eq!(placement_groups(&rig), ["davit-test-pool-2: 0"]);
}

#[tokio::test(start_paused = true)]
async fn a_backend_with_a_stale_view_corrects_it() {
    let rig = Rig::default();
    let stale = rig.start_with(&[SPREAD]).await;
    let first = stale.create(&stale.order("first")).await.unwrap();
    let other = rig.start_with(&[SPREAD]).await;
    other.delete(&first, &Unfenced).await.unwrap();
    let order = stale.order("removed-meanwhile");
    persist(|| stale.create(&order)).await.unwrap();

    let _: Vec<Machine> = create_many(&other, 9).try_collect().await.unwrap();
    let order = stale.order("filled-meanwhile");
    persist(|| stale.create(&order)).await.unwrap();
    assert_eq!(
        placement_groups(&rig),
        ["davit-test-pool-1: 10", "davit-test-pool-2: 1"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_renamed_group_fills_the_placement_group_of_its_former_name() {
    let rig = Rig::default();
    let labels = [("davit/cluster", "davit-test"), ("davit/node-group", "old")];
    rig.cloud.add_placement_group("davit-test-old-1", &labels);
    let renamed = format!("{SPREAD}, formerNames: old");
    let backend = rig.start_with(&[&renamed]).await;
    backend.create(&backend.order("m-1")).await.unwrap();

    assert_eq!(placement_groups(&rig), ["davit-test-old-1: 1"]);
    let resources = backend.list_side_resources().await.unwrap();
    assert_eq!(&*resources[0].group, "pool");
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_makes_one_group() {
    let rig = Rig::default();
    let backend = rig.start_with(&[SPREAD]).await;
    rig.cloud.inject("POST /placement_groups", Fault::LostReply);

    let order = backend.order("m-1");
    persist(|| backend.create(&order)).await.unwrap();

    assert_eq!(placement_groups(&rig), ["davit-test-pool-1: 1"]);
}

#[tokio::test(start_paused = true)]
async fn a_group_emptied_by_hand_is_tidied_away() {
    for restarts in [false, true] {
        let rig = Rig::default();
        let mut backend = rig.start_with(&[SPREAD]).await;
        let machine = backend.create(&backend.order("m-1")).await.unwrap();
        rig.cloud.remove_server(id(&machine.id));
        if restarts {
            backend = rig.start_with(&[SPREAD]).await;
        }

        backend.list().await.unwrap();
        backend.tidy().await.unwrap();

        assert_eq!(placement_groups(&rig), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn only_our_unused_groups_are_released() {
    let rig = Rig::default();
    let add = |name, cluster| {
        let labels = [("davit/cluster", cluster), ("davit/node-group", "removed")];
        rig.cloud.add_placement_group(name, &labels)
    };
    add("left", "davit-test");
    let foreign = add("foreign", "staging");
    let backend = rig.start_with(&[SPREAD]).await;
    backend.create(&backend.order("m-1")).await.unwrap();

    rig.cloud.reset_calls();
    let resources = backend.list_side_resources().await.unwrap();

    assert_eq!(rig.cloud.count("GET /placement_groups"), 1);
    assert_eq!(rig.cloud.total_calls(), 2, "the other lists the firewalls");
    let shown = resources
        .iter()
        .map(|resource| (&*resource.name, &*resource.group, resource.in_use));
    assert_eq!(
        Vec::from_iter(shown),
        [
            ("left", "removed", false),
            ("davit-test-pool-1", "pool", true)
        ]
    );

    let mut mistaken = resources[0].clone();
    mistaken.id = foreign.to_string().into();
    assert!(backend.release(&mistaken).await.is_err());
    assert!(backend.release(&resources[1]).await.is_err());

    for _ in 0..2 {
        backend.release(&resources[0]).await.unwrap();
    }
    assert_eq!(
        placement_groups(&rig),
        ["foreign: 0", "davit-test-pool-1: 1"]
    );
}
