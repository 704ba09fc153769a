//! The replacement of unready Nodes.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_repair_needs_no_room_and_spares_stopped_machines_and_wide_faults() {
    let (mut rig, old) = Rig::with_nodes(3, json!({})).await;
    let replace = json!({"unreadyFor": "10m", "windows": [{"days": "Mon"}]});
    rig.reload(replacing(replace, json!({"minSize": 3}))).await;
    rig.kill(&old[0]);
    rig.kill(&old[1]);
    rig.run(12 * MINUTE).await;
    rig.assert_waits("2 of the group's 3", true);

    rig.edit(&old[1], |it| it.unready_since = None);
    assert!(rig.cloud.stop_server(old[0].id.parse().unwrap()));
    rig.run(5 * MINUTE).await;
    assert!(rig.rows().is_empty() && rig.successors().is_empty());

    rig.cloud.set_quota(Quota::Servers, Some(3));
    rig.kill(&old[2]);
    rig.run(9 * MINUTE).await;
    assert_eq!(rig.answer(&old[2]).0, "a");
    rig.run(2 * MINUTE).await;
    assert_eq!(rig.answer(&old[2]).0, "a-retiring");
    rig.delete("a-retiring", node_ref(&old[2]));
    rig.run(10).await;
    assert_eq!(rig.cloud.machines().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_still_starting_has_its_provision_time() {
    let changes = json!({"autoscaler": {"maxNodeProvisionTime": "30m"}});
    let mut rig = Rig::start(replacing(json!({"unreadyFor": "1m"}), changes)).await;
    let machines = rig.boot("a", 3).await;
    for machine in &machines {
        rig.join(machine, "3Gi");
        rig.edit(machine, |it| it.created = rig.clock.now());
        rig.kill(machine);
    }
    rig.run(29 * MINUTE).await;
    assert!(rig.rows().is_empty());
    rig.run(2 * MINUTE).await;
    rig.assert_waits("3 of the group's 3", true);
    for machine in &machines[1..] {
        rig.edit(machine, |it| it.unready_since = None);
    }
    rig.run(MINUTE).await;
    assert_eq!(rig.answer(&machines[0]).0, "a-retiring");
}
