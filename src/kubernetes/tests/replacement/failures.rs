//! What gets in the way of a replacement.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_successor_that_never_joins_stops_the_roll_until_the_config_changes() {
    let (mut rig, old) = Rig::with_nodes(3, json!({})).await;

    let broken = || drifting(json!({"drifted": true, "budget": 3}));
    rig.reload(broken()).await;
    rig.run(60 * MINUTE).await;
    let mut rig = rig.crash(broken()).await;
    rig.run(60 * MINUTE).await;
    assert_eq!(rig.successors().len(), 1);
    assert!(
        rig.rows()
            .iter()
            .all(|row| row.waits_for.contains("never became Ready"))
    );
    assert!(
        !old.iter()
            .any(|machine| rig.replacement(machine).is_retiring)
    );

    rig.reload(replacing(
        json!({"drifted": true}),
        json!({"userData": "#!/bin/sh\n# fixed\n"}),
    ))
    .await;
    rig.run(MINUTE).await;
    assert_eq!(rig.successors().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_successor_that_other_pods_fill_is_followed_by_one_more() {
    let (mut rig, old) = Rig::with_nodes(1, json!({})).await;

    rig.reload(drifting(json!({"drifted": true, "drainTimeout": "5m"})))
        .await;
    for count in [1, 2] {
        rig.run(MINUTE).await;
        let new = &rig.successors()[count - 1];
        rig.join(new, "3Gi");
        rig.load(new, "1500m");
        rig.run(3 * MINUTE).await;
    }
    rig.run(56 * MINUTE).await;

    rig.assert_waits("did not drain it", true);
    assert_eq!(rig.successors().len(), 2);
    assert!(!rig.replacement(&old[0]).is_retiring);
    assert!(
        rig.successors()
            .iter()
            .all(|machine| rig.answer(machine).1 == 0)
    );
}

#[tokio::test(start_paused = true)]
async fn an_outage_or_a_changed_mind_leaves_no_hold_and_no_taint() {
    let (mut rig, old) = Rig::with_nodes(1, json!({})).await;
    rig.reload(drifting(json!({"drifted": true}))).await;
    let new = rig.run_until_retiring().await;
    rig.cluster.world().down = true;
    rig.run(50 * MINUTE).await;
    assert_eq!(
        [rig.answer(&old[0]), rig.answer(&new)],
        [0, 0].map(|minimum| ("a".to_owned(), minimum))
    );
    assert!(FleetReport::of(&rig.engine).replacement_problem.is_some());

    rig.cluster.world().down = false;
    rig.reload(config(&[], &[group("a", json!({}))])).await;
    rig.run(2 * MINUTE).await;
    assert_eq!(rig.replacement(&old[0]), ReplacementState::default());
    assert_eq!(rig.successors().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn with_no_remaining_capacity_it_waits_says_why_and_shows_the_autoscaler_no_failure() {
    let (mut rig, _) = Rig::with_nodes(2, json!({})).await;
    let changes = json!({"userData": "#!/bin/sh\n# new\n", "maxHourlyCost": 0.03});
    rig.reload(replacing(json!({"drifted": true}), changes))
        .await;
    rig.run(MINUTE).await;
    rig.assert_waits("the spend cap", true);

    rig.cloud.set_quota(Quota::Servers, Some(2));
    rig.reload(drifting(json!({"drifted": true}))).await;
    rig.run(MINUTE).await;
    rig.assert_waits("capacity for a successor: resource_limit_exceeded", true);
    rig.run(60 * MINUTE).await;
    assert!(rig.cloud.refused_create_count() <= 10);
    assert_eq!(rig.instances("a").len(), 2);
    rig.cloud.set_quota(Quota::Servers, None);
    rig.run(11 * MINUTE).await;
    assert_eq!(rig.successors().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_cannot_be_drained_is_passed_over() {
    let (mut rig, old) = Rig::with_nodes(3, json!({})).await;

    rig.edit(&old[0], |node| node.is_scale_down_disabled = true);
    let mut pod = pod_on(&old[1], "1");
    Arc::make_mut(&mut Arc::make_mut(&mut pod.template).spec).has_local_storage = true;
    rig.cluster.world().put_pod(pod);
    rig.reload(drifting(json!({"drifted": true}))).await;
    let new = rig.run_until_retiring().await;
    assert_eq!(new.labels["davit/replaces"], old[2].name);
}

#[tokio::test(start_paused = true)]
async fn a_successor_that_keeps_a_start_up_taint_stops_the_roll_and_frees_no_old_node() {
    for taint in [
        "node.cloudprovider.kubernetes.io/uninitialized",
        "node.cilium.io/agent-not-ready",
    ] {
        let (mut rig, old) = Rig::with_nodes(3, json!({})).await;

        let changes = json!({"minSize": 3, "userData": "#!/bin/sh\n# new\n"});
        rig.reload(replacing(json!({"drifted": true, "budget": 3}), changes))
            .await;
        rig.run(MINUTE).await;
        let [new] = rig.successors().try_into().unwrap();
        rig.join(&new, "3Gi");
        rig.set_taints(&new, &[taint]);
        rig.run(60 * MINUTE).await;
        assert_eq!(rig.successors().len(), 1, "{taint}");
        rig.assert_waits("never became Ready", true);
        assert_eq!(
            [&old[0], &old[2], &new].map(|machine| rig.answer(machine).1),
            [4, 4, 3]
        );

        rig.set_taints(&new, &[]);
        rig.run(MINUTE).await;
        assert!(rig.successors().len() > 1, "{taint}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_may_not_be_patched_holds_up_no_other() {
    let (mut rig, old) = Rig::with_nodes(3, json!({})).await;
    rig.cluster.world().shielded.insert(old[0].name.clone());
    rig.reload(drifting(json!({"drifted": true}))).await;
    let new = rig.run_until_retiring().await;
    assert_eq!(new.labels["davit/replaces"], old[1].name);
    assert!(rig.replacement(&old[1]).is_retiring);
    rig.assert_waits("accept a change to its Node", true);

    rig.cluster.world().shielded.clear();
    rig.run(2 * MINUTE).await;
    rig.delete("a-retiring", node_ref(&old[1]));
    rig.run(MINUTE).await;
    assert_eq!(rig.successors()[1].labels["davit/replaces"], old[0].name);
}

#[tokio::test(start_paused = true)]
async fn an_unready_successor_of_another_member_takes_no_share_of_the_minimum() {
    let (mut rig, old) = Rig::with_nodes(3, json!({})).await;

    let changes = json!({"minSize": 3, "maxSize": 3, "location": "nbg1"});
    rig.reload(replacing(json!({"drifted": true}), changes))
        .await;
    rig.run(MINUTE).await;
    let [new] = rig.successors().try_into().unwrap();
    rig.join(&new, "3Gi");
    rig.kill(&new);
    rig.run(MINUTE).await;
    assert_eq!(rig.answer(&old[2]).1, 3);

    rig.run(60 * MINUTE).await;
    assert_eq!([&old[2], &new].map(|machine| rig.answer(machine).1), [3, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_machine_with_a_local_volume_is_neither_replaced_nor_repaired_unless_forced() {
    let (mut rig, old) = Rig::with_nodes(1, json!({})).await;
    rig.tie_volume_to(&old[0]);
    rig.reload(drifting(json!({"drifted": true, "unreadyFor": "1m"})))
        .await;
    for is_dead in [false, true] {
        if is_dead {
            rig.kill(&old[0]);
        }
        rig.run(5 * MINUTE).await;
        rig.assert_waits("PersistentVolume db", true);
        assert!(rig.successors().is_empty() && !rig.replacement(&old[0]).is_retiring);
    }

    rig.edit(&old[0], |node| node.is_forced = true);
    rig.run(MINUTE).await;
    assert!(rig.replacement(&old[0]).is_retiring);
}

#[tokio::test(start_paused = true)]
async fn a_volume_that_is_claimed_during_a_replacement_ends_it() {
    let (mut rig, old) = Rig::with_nodes(1, json!({})).await;
    rig.reload(drifting(json!({"drifted": true}))).await;
    rig.run_until_retiring().await;

    rig.tie_volume_to(&old[0]);
    rig.run(15).await;
    assert!(!rig.replacement(&old[0]).is_retiring);
    assert_eq!(rig.answer(&old[0]), ("a".to_owned(), 1_000_000));
}

#[tokio::test(start_paused = true)]
async fn a_failed_look_up_of_the_image_does_not_buy_a_broken_one_again() {
    let (mut rig, _) = Rig::with_nodes(1, json!({})).await;
    let broken = || replacing(json!({"drifted": true}), json!({"image": "debian-13"}));
    rig.reload(broken()).await;
    rig.run(20 * MINUTE).await;
    let [successor] = rig.successors().try_into().unwrap();
    rig.delete("a", crate::kubernetes::tests::unregistered(&successor));
    rig.run(20 * MINUTE).await;

    let unavailable = || crate::sim::Fault::Refuse(503, String::new());
    rig.cloud
        .choose_faults(move |operation| (operation == "GET /images").then(unavailable));
    let mut rig = rig.crash(broken()).await;
    rig.run(2 * MINUTE).await;
    rig.cloud.choose_faults(|_| None);
    rig.run(60 * MINUTE).await;

    assert_eq!(rig.cloud.accepted_create_count(), 2);
}
