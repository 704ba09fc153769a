//! The replacement of unready Nodes.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_repair_needs_no_remaining_capacity_and_spares_stopped_machines_and_outages() {
    let (mut rig, old) = Rig::with_nodes(3, json!({})).await;
    let replace = json!({"unreadyFor": "10m", "windows": [{"days": "Mon"}]});
    rig.reload(replacing(replace, json!({"minSize": 3}))).await;
    rig.kill(&old[0]);
    rig.kill(&old[1]);
    rig.run(12 * MINUTE).await;
    rig.assert_waits("2 of the group's 3", true);

    rig.edit(&old[1], |node| node.unready_since = None);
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
        rig.edit(machine, |node| node.created = rig.clock.now());
        rig.kill(machine);
    }
    rig.run(29 * MINUTE).await;
    assert!(rig.rows().is_empty());

    rig.run(2 * MINUTE).await;
    rig.assert_waits("3 of the group's 3", true);

    for machine in &machines[1..] {
        rig.edit(machine, |node| node.unready_since = None);
    }
    rig.run(MINUTE).await;
    assert_eq!(rig.answer(&machines[0]).0, "a-retiring");
}

#[tokio::test(start_paused = true)]
async fn nodes_that_never_become_ready_are_not_bought_over_and_over() {
    let replace = || json!({"unreadyFor": "1m"});
    let new_user_data = json!({"minSize": 1, "userData": "#!/bin/sh\n# fixed\n"});

    for remedy in ["time", "a new config", "a machine that joins"] {
        let mut rig = Rig::start(replacing(replace(), json!({"minSize": 1}))).await;

        let boot_in_vain = async |rig: &mut Rig| {
            let machine = rig.boot("a", 1).await.remove(0);
            rig.join(&machine, "3Gi");
            rig.kill(&machine);
            rig.run(20 * MINUTE).await;
            machine
        };
        let first = boot_in_vain(&mut rig).await;
        assert_eq!(rig.answer(&first).0, "a-retiring");

        rig.delete("a-retiring", node_ref(&first));
        rig.run(MINUTE).await;
        rig.cluster.world().nodes.remove(&first.name);

        let second = boot_in_vain(&mut rig).await;
        rig.run(5 * 60 * MINUTE).await;
        assert_eq!(rig.answer(&second).0, "a");
        rig.assert_waits("never became Ready either", true);

        match remedy {
            "time" => rig.run(40 * MINUTE).await,
            "a new config" => {
                rig.reload(replacing(replace(), new_user_data.clone()))
                    .await
            }
            _ => {
                let third = rig.boot("a", 1).await.remove(0);
                rig.join(&third, "3Gi");
            }
        }
        rig.run(MINUTE).await;
        assert_eq!(rig.answer(&second).0, "a-retiring", "{remedy}");
    }
}
