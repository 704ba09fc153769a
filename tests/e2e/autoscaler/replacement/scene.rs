//! The cluster that most of these tests start from.

use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::{Value, json};

use super::{PATIENCE, start_world};
use crate::harness::{Autoscaler, Davit, Pods, World, names, user_data};
use support::eventually;

/// Three full Nodes in a group whose minimum and maximum are 3.
pub struct Scene {
    pub autoscaler: Autoscaler,
    pub davit: Davit,
    pub world: World,
    pub group: Value,
    pub pods: Pods,
    pub old: Vec<String>,
}

impl Scene {
    pub async fn start(
        name: &str,
        group_of: fn(&str, Value) -> Value,
        replace: Value,
        flags: &[&str],
    ) -> Self {
        let world = start_world(name).await;
        let mut group = group_of(
            "web",
            json!({"minSize": 3, "maxSize": 3, "replace": replace}),
        );
        group["replace"]["minAge"] = 0.into();
        let config = world.config(std::slice::from_ref(&group));
        let davit = world.davit_in_cluster(&config).await;
        let autoscaler = world.spawn_autoscaler_for(&davit.grpc, &config, flags);
        let machines = world.wait_for_size("web", 3).await;
        world.age_nodes("web").await;
        let cpu = format!("{}m", machines[0].cpus * 950);
        let pods = Pods::for_pool("web", 3)
            .request("cpu", &cpu)
            .request("memory", "100Mi");
        world.deploy(&pods);
        world.wait_until_running(&pods).await;
        let old = names(&machines);
        Self {
            autoscaler,
            davit,
            world,
            group,
            pods,
            old,
        }
    }

    pub fn change_user_data(&mut self, comment: &str) {
        self.group["userData"] = format!("{}# {comment}\n", user_data("web")).into();
        let config = self.world.config(std::slice::from_ref(&self.group));
        self.world.write("davit.yaml", format!("{config:#}"));
        self.world.note("the user data changes");
    }

    /// Follows the roll to its end, and kills davit once in each of these steps.
    pub async fn follow_roll(&mut self, mut kill_in: Vec<&str>) {
        let (world, began) = (&self.world, Instant::now());
        loop {
            let machines = names(&world.machines("web"));
            assert!(machines.len() <= 4, "{machines:?}");
            let ready = world.ready_count(&self.pods).await.unwrap();
            assert!(ready >= 2, "only {ready} pods are ready");
            let status = self.davit.status().await;
            if ready == 3 && !machines.iter().any(|it| self.old.contains(it)) {
                break;
            }
            assert!(began.elapsed() < PATIENCE, "{:#}", status["replacements"]);
            if kill_in
                .first()
                .is_some_and(|it| status["replacements"][0]["step"] == *it)
            {
                world.note(format!("davit is killed while {}", kill_in.remove(0)));
                self.davit.restart(world).await;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        world.note(format!(
            "RESULT the roll took {} s",
            began.elapsed().as_secs()
        ));
        assert_eq!(kill_in, [""; 0]);
        self.autoscaler.wait_for_loops(2).await;
        world.wait_for_size("web", 3).await;
        assert_eq!(names(&world.kubelets.deleted_machines()), self.old);
        self.assert_no_taint("davit-");
    }

    pub fn assert_no_taint(&self, part: &str) {
        let taints = ["get", "nodes", "--output=jsonpath={..taints}"];
        let taints = self.world.plane.kubectl(&taints);
        assert!(!taints.contains(part), "{taints}");
    }

    pub async fn wait_for_failure(&self, words: &str) {
        eventually("the replacement to be given up", async || {
            let status = self.davit.status().await;
            let first = &status["replacements"][0];
            let waits_for = first["waitsFor"].as_str().unwrap_or_default();
            ensure!(
                first["stuck"] == true && waits_for.contains(words),
                "{first}"
            );
            Ok(())
        })
        .await;
    }
}
