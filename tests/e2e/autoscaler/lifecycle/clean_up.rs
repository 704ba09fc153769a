use std::time::Duration;

use davit::testing::Fault;
use davit::testing::cloudstack::{NewCluster, NewVm};
use davit::testing::hetzner::NewServer;

use super::*;
use crate::harness::{Pods, cloudstack_group, hetzner_group};
use support::Output;

/// The user has allocated it to the network.
const OWN_ADDRESS: &str = "203.0.113.99";

fn purge(world: &World, flags: &[&str], typed: &str) -> Output {
    let mut command = world.davit_command();
    command.args(["purge", "--config=davit.yaml"]).args(flags);
    let output = run_with_input(&mut command, typed);
    let (said, warned) = (&output.stdout, &output.stderr);
    world.note(format!(
        "purge {flags:?}, typing {typed:?}:\n{said}{warned}"
    ));
    output
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, a control plane and helm"]
async fn a_users_address_outlives_its_machine_and_a_crash_on_both_clouds() {
    let world = World::start("addresses").await;
    let (hetzner, cloudstack) = (&world.hetzner, &world.cloudstack);
    let primary_ip = hetzner.add_primary_ip("egress", "fsn1", &[]);
    hetzner.set_auto_delete(primary_ip, true);
    cloudstack.add_address(OWN_ADDRESS, "zone-1", Some("nodes"));
    let before = cloudstack.inventory();
    let on_cloudstack = json!({"networks": ["nodes"], "publicIPs": [OWN_ADDRESS]});
    let config = world.config(&[
        hetzner_group("server", json!({"hetzner": {"primaryIPs": ["egress"]}})),
        cloudstack_group("vm", json!({"cloudstack": on_cloudstack})),
    ]);
    let (mut davit, _autoscaler) = start(&world, &config).await;
    let pods = ["server", "vm"].map(|pool| Pods::for_pool(pool, 1).request("cpu", "500m"));
    let holder_of_primary_ip =
        || hetzner.primary_ip_json(primary_ip).unwrap()["assignee_id"].take();

    // The first time round, davit dies while the clouds' replies to its deletes are on their way.
    for crashes in [true, false] {
        for pods in &pods {
            world.create(pods).await;
        }
        let server = world.wait_for_size("server", 1).await.remove(0);
        let vm = world.wait_for_size("vm", 1).await.remove(0);
        assert_eq!(holder_of_primary_ip().to_string(), server.id);
        eventually("static NAT to the VM", async || {
            let address = cloudstack.address(OWN_ADDRESS);
            ensure!(address["virtualmachineid"] == vm.id, "{address}");
            Ok(())
        })
        .await;
        world.note("each machine has the user's address");

        if crashes {
            world.note("davit is killed");
            davit.restart(&world).await;
            let late = Fault::LateReply(Duration::from_secs(25));
            hetzner.inject("DELETE /servers/{id}", late.clone());
            cloudstack.inject("destroyVirtualMachine", late);
        }
        for pods in &pods {
            world.delete(pods).await;
        }
        world.wait_for_size("server", 0).await;
        world.wait_for_size("vm", 0).await;
        if crashes {
            world.note("davit is killed");
            davit.restart(&world).await;
        }
        assert_eq!(holder_of_primary_ip(), Value::Null);
        eventually("the static NAT to end", async || {
            let address = cloudstack.address(OWN_ADDRESS);
            assert_eq!(address["state"], "Allocated");
            ensure!(address["isstaticnat"] == false, "{address}");
            Ok(())
        })
        .await;
        assert_eq!(cloudstack.inventory(), before);
        world.note("both addresses are still the user's, and free");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, a control plane and helm"]
async fn after_a_purge_both_clouds_hold_exactly_what_they_held_before() {
    let world = World::start("purge").await;
    let (hetzner, cloudstack) = (&world.hetzner, &world.cloudstack);
    let staging = [("davit/cluster", "staging"), ("davit/node-group", "spread")];
    let in_tree = [("hcloud/node-group", "spread")];
    for (name, labels) in [("staging", &staging[..]), ("old", &in_tree), ("db", &[])] {
        hetzner.add_server(NewServer {
            labels,
            server_type: "cpx22",
            ..NewServer::named(name)
        });
    }
    hetzner.add_primary_ip("egress", "fsn1", &[]);
    hetzner.add_placement_group("theirs", &staging);
    cloudstack.add_vm(NewVm::new("database"));
    cloudstack.add_cluster(NewCluster::new("managed", 2));
    cloudstack.add_address(OWN_ADDRESS, "zone-1", Some("nodes"));
    let inventory = || (hetzner.inventory(), cloudstack.inventory());
    let before = inventory();

    let spread = json!({"minSize": 3, "hetzner": {"spread": true, "adopt": true}});
    let egress = json!({"minSize": 1, "hetzner": {"primaryIPs": ["egress"]}});
    let addresses = [OWN_ADDRESS, "203.0.113.10"];
    let public = json!({"networks": ["nodes"], "publicIPs": addresses});
    let any = json!({"networks": ["nodes"], "anyPublicIP": true});
    let workers = json!({"kubernetesCluster": "managed"});
    let mut groups = vec![
        hetzner_group("spread", spread),
        json!({"name": "cks", "cloud": "cloudstack", "minSize": 2, "maxSize": 2, "cloudstack": workers}),
        cloudstack_group("public", json!({"minSize": 2, "cloudstack": public})),
        hetzner_group("egress", egress),
        cloudstack_group("any", json!({"minSize": 1, "cloudstack": any})),
    ];
    let running = start(&world, &world.config(&groups)).await;
    for (group, size) in [("spread", 2), ("egress", 1), ("public", 2), ("any", 1)] {
        world.wait_for_size(group, size).await;
    }
    eventually("an address for each VM", async || {
        let addresses = cloudstack.addresses();
        ensure!(
            addresses
                .iter()
                .filter(|it| it["isstaticnat"] == true)
                .count()
                == 3
        );
        Ok(())
    })
    .await;
    drop(running);
    world.note("davit and the autoscaler are killed, and three groups leave the config");
    groups.truncate(2);
    configure(&world, &world.config(&groups));

    let built = inventory();
    assert!(purge(&world, &[], "").failure().contains("pass --yes"));
    let listed = purge(&world, &[], "\n").success();
    for expected in ["9 in all", "placement-group", "203.0.113.10", "Dry run"] {
        assert!(listed.contains(expected), "{expected}");
    }
    assert!(!listed.contains(OWN_ADDRESS));
    assert!(
        purge(&world, &[], "yes\n")
            .failure()
            .contains("not the cluster's name")
    );
    purge(&world, &["--dry-run"], "e2e\n").success();
    purge(&world, &["--group=cks", "--include-adopted", "--yes"], "").success();
    assert_eq!(inventory(), built);

    purge(&world, &["--group=egress", "--yes"], "").success();
    assert_eq!(
        ["egress", "spread"].map(|it| world.machines(it).len()),
        [0, 2]
    );
    cloudstack.set_down(true);
    let failure = purge(&world, &["--group=public", "--yes"], "").failure();
    assert!(failure.contains("a listing failed: cloud cloudstack"));
    cloudstack.set_down(false);
    purge(&world, &[], "e2e\r\n").success();
    assert_eq!(inventory(), before);
    assert!(
        purge(&world, &[], "")
            .success()
            .contains("Nothing to remove")
    );
}
