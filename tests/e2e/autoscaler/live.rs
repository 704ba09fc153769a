//! Runs davit under the real autoscaler against the CloudStack in `CLOUDSTACK_SUITE`. Its VMs run
//! nothing, so the stand-in for the kubelets registers a Node for each.

use anyhow::ensure;
use davit::testing::{Served, Simulator};
use serde_json::{Value, json};

use crate::harness::{Pods, World, cloudstack_group, names};
use crate::live_cloud::{LiveCloud, TARGET};
use support::{eventually, run};

struct Scene {
    world: World,
    config: Value,
    _endpoint: Served,
    cloud: Simulator<LiveCloud>,
}

impl Scene {
    async fn start(name: &str, has_addresses: bool) -> Self {
        let cloud = Simulator::new(LiveCloud::open());
        let world = World::start(name).await;
        let endpoint = cloud.serve().await.unwrap();
        world.write("cloud-config", TARGET.cloud_config(&endpoint.endpoint));
        world.kubelets.follow(&cloud);

        let changes = json!({
            "machineType": TARGET.require("test-offering"),
            "location": TARGET.require("test-zone"),
            "image": TARGET.require("test-template"),
            "cloudstack": {"networks": [TARGET.require("test-network")], "anyPublicIP": has_addresses},
        });
        let mut config = world.config(&[cloudstack_group("batch", changes)]);
        config["cluster"] = "davit-test".into();
        config["kubernetes"] = json!({"deleteNodes": true});
        world.write("davit.yaml", config.to_string());

        Self {
            world,
            config,
            _endpoint: endpoint,
            cloud,
        }
    }

    fn run(&self, args: &[&str]) -> String {
        let mut command = self.world.davit_command();
        run(command.args(args).arg("--config=davit.yaml")).success()
    }

    /// Three pods that need a Node each.
    fn pods(&self) -> Pods {
        let report: Value = serde_json::from_str(&self.run(&["check", "-ojson"])).unwrap();
        assert_eq!(report["warnings"], json!([]));

        let cpu = &report["groups"][0]["members"][0]["resources"]["cpu"]["allocatable"];
        let pods = Pods::for_pool("batch", 3).request("memory", "10Mi");
        pods.request("cpu", cpu.as_str().unwrap())
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a cloud in CLOUDSTACK_SUITE, the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_checked_group_grows_to_three_and_returns_to_zero() {
    let scene = Scene::start("live", false).await;
    let world = &scene.world;
    let before = scene.cloud.inventory();
    let pods = scene.pods();

    // Apache's controller manager leaves the Nodes of deleted VMs, so davit has to remove them.
    world.kubelets.keep_nodes(true);
    let davit = world.davit_in_cluster(&scene.config).await;
    let _autoscaler = world.autoscaler(&davit, &[]).await;

    world.create(&pods).await;
    let nodes = world.wait_until_scheduled(&pods).await;
    assert_eq!(nodes, names(&world.wait_for_size("batch", 3).await));

    world.delete(&pods).await;
    world.wait_for_size("batch", 0).await;
    assert_eq!(scene.cloud.count("deployVirtualMachine"), 3);
    assert_eq!(scene.cloud.inventory(), before);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a cloud in CLOUDSTACK_SUITE, the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn a_scale_up_outlasts_davits_death_and_purge_leaves_the_account_as_it_was() {
    let scene = Scene::start("live-killed", true).await;
    let Scene { world, cloud, .. } = &scene;
    let before = cloud.inventory();
    let addresses = cloud.addresses().len();
    let pods = scene.pods();
    let mut davit = world.davit_in_cluster(&scene.config).await;
    let autoscaler = world.autoscaler(&davit, &[]).await;

    world.create(&pods).await;
    for (command, count) in [("deployVirtualMachine", 3), ("associateIpAddress", 1)] {
        eventually(command, async || {
            ensure!(cloud.count(command) >= count, "it has not been sent");
            Ok(())
        })
        .await;
        davit.restart(world).await;
    }

    world.wait_until_scheduled(&pods).await;
    world.wait_for_size("batch", 3).await;
    eventually("each VM to have one address", async || {
        let all = cloud.addresses();
        let ours = all
            .iter()
            .filter(|address| address["isstaticnat"] == true && address["tags"] != json!([]));
        ensure!(
            (all.len(), ours.count()) == (addresses + 3, 3),
            "{}",
            cloud.inventory()
        );
        Ok(())
    })
    .await;

    drop((autoscaler, davit));
    scene.run(&["purge", "--yes"]);
    assert_eq!(cloud.inventory(), before);
}
