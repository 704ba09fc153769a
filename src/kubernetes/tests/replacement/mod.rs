//! The rules of replacement. The tests play the autoscaler's part of the drain themselves.

mod bills;
mod controls;
mod failures;
mod repair;
mod savings;

use std::sync::Arc;

use serde_json::{Value, json};

use super::{AUTOSCALER, Rig, config, group, node_ref};
use crate::config::Config;
use crate::model::{Effect, Taint};
use crate::replace::{NodeState, ReplacementState};
use crate::scheduling::{Pod, PodSpec, PodTemplate, Resources, Toleration};
use crate::sim::hetzner::{NewServer, Quota};
use crate::sim::{Api, SimMachine};
use crate::status::{FleetReport, ReplacementReport};

const MINUTE: u64 = 60;

fn replacing(mut replace: Value, mut changes: Value) -> Config {
    if replace.get("minAge").is_none() {
        replace["minAge"] = 0.into();
    }
    changes["replace"] = replace;
    config(&[], &[group("a", changes)])
}

fn drifting(replace: Value) -> Config {
    replacing(replace, json!({"userData": "#!/bin/sh\n# new\n"}))
}

/// It tolerates the taint `dedicated`.
fn pod_on(machine: &SimMachine, cpu: &str) -> Pod {
    let toleration = Toleration {
        key: Some("dedicated".into()),
        ..Toleration::default()
    };
    let spec = PodSpec {
        requests: Resources::from_iter([("cpu", cpu.parse().unwrap())]),
        tolerations: vec![toleration],
        ..PodSpec::default()
    };
    let template = PodTemplate {
        namespace: "shop".into(),
        spec: Arc::new(spec),
        ..PodTemplate::default()
    };
    Pod {
        name: format!("on-{}", machine.name).into(),
        node: machine.name.as_str().into(),
        template: Arc::new(template),
        ..Pod::default()
    }
}

impl Rig {
    /// Machines with busy Nodes, from a config that replaces nothing.
    async fn with_nodes(count: u32, changes: Value) -> (Self, Vec<SimMachine>) {
        let mut rig = Self::start(config(&[], &[group("a", changes)])).await;
        let member = rig.engine.advertise_groups().remove(0).id;
        let machines = rig.boot(&member, count).await;
        for machine in &machines {
            rig.join(machine, "3Gi");
            rig.load(machine, "1");
        }
        rig.run(2 * MINUTE).await;
        (rig, machines)
    }

    fn load(&self, machine: &SimMachine, cpu: &str) {
        self.cluster.world().put_pod(pod_on(machine, cpu));
    }

    fn set_taints(&self, machine: &SimMachine, keys: &[&str]) {
        let taints = keys.iter().map(|key| Taint {
            key: (*key).to_owned(),
            value: String::new(),
            effect: Effect::NoSchedule,
        });
        let mut world = self.cluster.world();
        world.edit_node(&machine.name, |node| node.taints = taints.collect());
    }

    fn edit(&self, machine: &SimMachine, change: impl FnOnce(&mut NodeState)) {
        let node = node_ref(machine);
        change(self.cluster.world().put_node(&node.name, &node.provider_id));
    }

    fn kill(&self, machine: &SimMachine) {
        self.edit(machine, |node| node.unready_since = Some(self.clock.now()));
    }

    fn replacement(&self, machine: &SimMachine) -> ReplacementState {
        self.cluster.world().nodes[&machine.name]
            .state
            .replacement
            .clone()
    }

    fn successors(&self) -> Vec<SimMachine> {
        let mut machines = self.cloud.machines();
        machines.retain(|machine| machine.labels.contains_key("davit/replaces"));
        machines
    }

    /// The id and the minimum in the answer about a machine's Node.
    fn answer(&self, machine: &SimMachine) -> (String, u32) {
        let view = self
            .engine
            .observe_node(AUTOSCALER, &node_ref(machine))
            .unwrap();
        (view.id.to_string(), view.min_size)
    }

    fn rows(&self) -> Vec<ReplacementReport> {
        FleetReport::of(&self.engine).replacements
    }

    #[track_caller]
    fn assert_waits(&self, words: &str, stuck: bool) {
        let rows = self.rows();
        let is_match =
            |row: &ReplacementReport| row.waits_for.contains(words) && row.stuck == stuck;
        assert!(rows.iter().any(is_match), "{rows:#?}");
    }

    /// Lets the one successor join.
    async fn run_until_retiring(&mut self) -> SimMachine {
        self.run(MINUTE).await;
        let [successor] = self.successors().try_into().unwrap();
        self.join(&successor, "3Gi");
        self.run(20).await;
        successor
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_machine_retires_only_once_its_successor_takes_pods() {
    let (mut rig, old) = Rig::with_nodes(2, json!({})).await;

    let changes = json!({"minSize": 2, "maxSize": 2, "userData": "#!/bin/sh\n# new\n"});
    rig.reload(replacing(json!({"drifted": true}), changes))
        .await;
    rig.run(MINUTE).await;
    let [new] = rig.successors().try_into().unwrap();
    assert_eq!(new.labels["davit/replaces"], old[0].name);
    assert!(
        old.iter()
            .all(|machine| rig.replacement(machine).is_outdated)
    );
    assert_eq!(rig.answer(&old[1]), ("a".to_owned(), 3));
    assert_eq!(rig.engine.advertise_groups()[0].min_size, 2);

    rig.join(&new, "3Gi");
    rig.set_taints(&new, &["node.cilium.io/agent-not-ready"]);
    rig.run(MINUTE).await;
    assert!(!rig.replacement(&old[0]).is_retiring);

    rig.set_taints(&new, &[]);
    rig.run(15).await;
    assert!(rig.replacement(&old[0]).is_retiring);

    let answers = [&old[0], &old[1], &new].map(|machine| rig.answer(machine));
    let expected = [("a-retiring", 0), ("a", 1_000_000), ("a", 1_000_000)];
    assert_eq!(answers, expected.map(|(id, min)| (id.to_owned(), min)));
    assert_eq!(
        ["a", "a-retiring"].map(|member| rig.target_size(member)),
        [2, 1]
    );
    assert_eq!(rig.options("a-retiring").utilization_threshold, Some(2.0));

    // A drain that began before a restart names the member that the machine was then in.
    let mut rig = rig.crash(drifting(json!({"drifted": true}))).await;
    rig.run(5).await;
    assert_eq!(rig.answer(&new).1, 1_000_000);

    rig.delete("a-retiring", node_ref(&old[0]));
    rig.run(MINUTE).await;
    assert!(rig.answer(&new).1 < 2);
    assert_eq!(rig.successors()[1].labels["davit/replaces"], old[1].name);
}

#[tokio::test(start_paused = true)]
async fn age_waits_for_the_minimum_age_and_a_window() {
    let (mut rig, _) = Rig::with_nodes(1, json!({})).await;

    // The clock starts at midnight UTC on a Friday.
    let window =
        json!({"days": "thu", "from": "19:40", "to": "20:00", "timeZone": "America/New_York"});
    let replace = json!({"olderThan": "10m", "minAge": "20m", "windows": [window]});
    rig.reload(replacing(replace, json!({}))).await;
    assert!(rig.rows().is_empty());

    rig.run(10 * MINUTE).await;
    rig.assert_waits("`minAge`", false);

    rig.run(20 * MINUTE).await;
    rig.assert_waits("a window", false);

    rig.run(8 * MINUTE).await;
    assert_eq!(rig.successors().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_budget_opens_after_the_first_successor_and_unready_nodes_use_it() {
    let (mut rig, old) = Rig::with_nodes(8, json!({})).await;
    assert!(rig.cloud.stop_server(old[7].id.parse().unwrap()));

    rig.kill(&old[7]);
    rig.reload(drifting(json!({"drifted": true, "budget": "50%"})))
        .await;
    rig.run_until_retiring().await;
    assert_eq!(rig.successors().len(), 3);
    rig.assert_waits("`replace.budget` allows 4", false);
}

#[tokio::test(start_paused = true)]
async fn a_share_of_a_full_group_buys_its_whole_budget() {
    for (size, budget, expected) in [(11, "10%", 2), (3, "100%", 3)] {
        let (mut rig, _) = Rig::with_nodes(size, json!({})).await;

        let changes = json!({"maxSize": size, "userData": "#!/bin/sh\n# new\n"});
        rig.reload(replacing(
            json!({"drifted": true, "budget": budget}),
            changes,
        ))
        .await;
        rig.run_until_retiring().await;
        rig.run(MINUTE).await;
        assert_eq!(rig.successors().len(), expected, "{budget} of {size}");
        assert!(!rig.rows().iter().any(|row| row.stuck));
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_of_a_withdrawn_type_rolls_for_new_user_data_and_vouches_for_no_config() {
    let by_requirements = |user_data: &str| {
        let requirements = json!({"include": ["cpx22", "cpx32"]});
        let changes =
            json!({"machineType": null, "requirements": requirements, "userData": user_data});
        replacing(
            json!({"drifted": true, "cheaper": false, "budget": 3}),
            changes,
        )
    };
    let (rig, old) = Rig::with_nodes(3, json!({})).await;
    rig.cloud.set_listed("cpx22", false);
    let mut rig = rig.crash(by_requirements("#!/bin/sh\n")).await;
    rig.run(5 * MINUTE).await;
    assert!(rig.rows().is_empty());

    for machine in &old[..2] {
        rig.edit(machine, |node| node.is_requested = true);
    }
    rig.run(MINUTE).await;
    rig.assert_waits("the first successor", false);

    rig.reload(by_requirements("#!/bin/sh\n# new\n")).await;
    assert!(rig.replacement(&old[2]).is_outdated);
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_drift_is_a_reason_and_a_rebuilt_image_only_if_asked() {
    let hetzner = |section| json!({"hetzner": section});

    for (changes, rebuilt_images, is_candidate) in [
        (json!({}), false, false),
        (json!({}), true, true),
        (json!({"image": "debian-13"}), false, true),
        (json!({"machineType": "cx23"}), false, true),
        (json!({"location": "nbg1"}), false, true),
        (hetzner(json!({"networks": "nodes"})), false, true),
        (
            hetzner(json!({"networks": "nodes", "subnet": "10.0.1.0/24"})),
            false,
            true,
        ),
        (hetzner(json!({"firewalls": "nodes"})), false, true),
        (hetzner(json!({"spread": true})), false, true),
    ] {
        let (mut rig, old) = Rig::with_nodes(1, json!({})).await;

        rig.cloud.rebuild_image("ubuntu-24.04");
        let replace = json!({"drifted": true, "rebuiltImages": rebuilt_images});
        rig.reload(replacing(replace, changes.clone())).await;
        if is_candidate {
            rig.run_until_retiring().await;
        }
        rig.run(MINUTE).await;
        assert_eq!(
            rig.replacement(&old[0]).is_retiring,
            is_candidate,
            "{changes}"
        );
        assert_eq!(rig.rows().len(), usize::from(is_candidate), "{changes}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_delete_waits_two_minutes_at_most_for_volumes() {
    let (mut rig, old) = Rig::with_nodes(3, json!({})).await;

    rig.kill(&old[2]);
    for machine in &old {
        rig.edit(machine, |node| node.has_volumes = true);
        rig.delete("a", node_ref(machine));
    }
    rig.run(30).await;
    assert_eq!(rig.cloud.machines().len(), 2);

    rig.edit(&old[0], |node| node.has_volumes = false);
    rig.run(5).await;
    assert_eq!(rig.cloud.machines().len(), 1);

    rig.run(80).await;
    assert_eq!(rig.cloud.machines().len(), 1);

    rig.run(10).await;
    assert_eq!(rig.cloud.machines().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_failed_read_of_the_node_does_not_end_the_wait_for_volumes() {
    let (mut rig, old) = Rig::with_nodes(1, json!({})).await;

    rig.edit(&old[0], |node| node.has_volumes = true);
    rig.delete("a", node_ref(&old[0]));
    rig.run(10).await;
    rig.cluster.world().down = true;
    rig.run(100).await;
    assert_eq!(rig.cloud.machines().len(), 1);

    rig.run(30).await;
    assert_eq!(rig.cloud.machines().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_renamed_group_keeps_its_nodes_and_buys_none() {
    let (mut rig, old) = Rig::with_nodes(2, json!({})).await;
    rig.reload(config(&[], &[group("b", json!({}))])).await;
    let leftovers = FleetReport::of(&rig.engine).leftovers;
    assert_eq!(
        leftovers
            .iter()
            .filter(|leftover| leftover.node.is_some())
            .count(),
        2
    );

    let renamed =
        json!({"formerNames": ["a"], "minSize": 2, "replace": {"drifted": true, "minAge": 0}});
    rig.reload(config(&[], &[group("b", renamed)])).await;
    rig.run(MINUTE).await;
    assert_eq!(rig.answer(&old[0]), ("b".to_owned(), 2));
    assert_eq!((rig.target_size("b"), rig.cloud.machines().len()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_taint_that_the_old_nodes_have_too_does_not_slow_a_roll() {
    let (mut rig, old) = Rig::with_nodes(3, json!({})).await;

    for machine in &old {
        rig.set_taints(machine, &["dedicated"]);
    }
    rig.reload(drifting(json!({"drifted": true, "budget": 3})))
        .await;
    rig.run(MINUTE).await;
    let [new] = rig.successors().try_into().unwrap();
    rig.join(&new, "3Gi");
    rig.set_taints(&new, &["dedicated"]);
    rig.run(MINUTE).await;

    assert_eq!(rig.successors().len(), 3);
}
