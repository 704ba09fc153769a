//! What davit learns from Nodes, how it labels them, and when it removes them.

use super::*;
use crate::fleet::DriftMetadata;

impl Rig {
    fn capacity(&self, member: &str, resource: &str) -> String {
        let template = self.template(member);
        template.capacity(resource).to_string()
    }

    fn drift_labels(&self, machine: &SimMachine) -> DriftMetadata {
        self.cluster.world().nodes[&machine.name]
            .drift_metadata
            .clone()
    }

    fn has_node(&self, machine: &SimMachine) -> bool {
        self.cluster.world().nodes.contains_key(&machine.name)
    }

    async fn grow(&mut self, member: &str, count: u32) -> Vec<SimMachine> {
        let machines = self.boot(member, count).await;
        for machine in &machines {
            self.join(machine, "3814Mi");
        }
        self.run(10).await;
        machines
    }
}

const ESTIMATE: &str = "3788Mi";

fn drifted(reasons: &str) -> DriftMetadata {
    DriftMetadata {
        drifted: Some("true".to_owned()),
        reasons: Some(reasons.to_owned()),
        fallback: None,
    }
}

#[tokio::test(start_paused = true)]
async fn the_smallest_capacity_is_shared_by_type_and_image_and_outlasts_the_nodes() {
    let mut groups = vec![
        group("a", json!({})),
        group("elsewhere", json!({"location": "nbg1"})),
        group("debian", json!({"image": "debian-12"})),
    ];
    let mut rig = Rig::start(config(&["learnCapacity"], &groups)).await;
    let machines = rig.boot("a", 3).await;

    for (machine, memory) in machines.iter().zip(["3820Mi", "3814Mi", "0"]) {
        rig.join(machine, memory);
    }
    let foreign = SimMachine {
        id: "77".to_owned(),
        name: "foreign".to_owned(),
        ..machines[0].clone()
    };
    rig.join(&foreign, "1Gi");
    rig.run(1900).await;
    assert_eq!(rig.capacity("a", "memory"), "3814Mi");
    assert_eq!(rig.capacity("a", "ephemeral-storage"), "70Gi");
    assert_eq!(rig.capacity("elsewhere", "memory"), "3814Mi");
    assert_eq!(rig.capacity("debian", "memory"), ESTIMATE);

    for machine in &machines {
        rig.delete("a", node_ref(machine));
    }
    rig.cluster.world().nodes.clear();
    groups.push(group("later", json!({})));
    rig.reload(config(&["learnCapacity"], &groups)).await;
    rig.run(1900).await;
    assert_eq!(rig.capacity("a", "memory"), "3814Mi");
    assert_eq!(rig.capacity("later", "memory"), "3814Mi");

    rig.reload(config(&[], &groups)).await;
    assert_eq!(rig.capacity("a", "memory"), ESTIMATE);
}

#[tokio::test(start_paused = true)]
async fn drifted_nodes_teach_nothing() {
    for change in [json!({"image": "debian-12"}), json!({"userData": "new"})] {
        let mut rig = Rig::start(config(&[], &[group("a", json!({}))])).await;
        rig.grow("a", 1).await;
        let groups = [group("a", change)];
        rig.reload(config(&[], &groups)).await;
        rig.reload(config(&["learnCapacity"], &groups)).await;
        assert_eq!(rig.calls("nodes"), 1);
        assert_eq!(rig.capacity("a", "memory"), ESTIMATE);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_image_returns_to_the_estimate_and_no_observed_capacity_passes_the_nominal_size() {
    let mut rig = Rig::start(config(&["learnCapacity"], &[group("a", json!({}))])).await;
    rig.grow("a", 1).await;
    assert_eq!(rig.capacity("a", "memory"), "3814Mi");
    let groups = [group("a", json!({"image": "debian-12"}))];
    rig.reload(config(&["learnCapacity"], &groups)).await;
    assert_eq!(rig.capacity("a", "memory"), ESTIMATE);

    let machines = rig.boot("a", 1).await;
    rig.join(&machines[0], "64Gi");
    rig.run(10).await;
    assert_eq!(rig.capacity("a", "memory"), "4Gi");
}

#[tokio::test(start_paused = true)]
async fn labels_come_and_go_with_drift_and_fallback() {
    let with = |changes| config(&["labelDrift"], &[group("a", changes)]);
    let locations = json!(["fsn1", "nbg1"]);
    let mut rig = Rig::start(with(json!({"location": locations}))).await;
    let first = rig.grow("a-cpx22-fsn1", 1).await.remove(0);
    let second = rig.grow("a-cpx22-nbg1", 1).await.remove(0);
    assert_eq!(rig.drift_labels(&first), DriftMetadata::default());
    assert_eq!(rig.drift_labels(&second).fallback.as_deref(), Some("true"));
    assert_eq!(rig.calls("set_drift_labels"), 1);

    let changes = json!({"image": "debian-12", "userData": "new"});
    rig.reload(with(changes)).await;
    assert_eq!(rig.drift_labels(&first), drifted("image,user-data"));
    assert_eq!(rig.drift_labels(&second), drifted("location,user-data"));

    rig.reload(with(json!({"location": ["nbg1", "fsn1"]})))
        .await;
    assert_eq!(rig.drift_labels(&first).drifted, None);
    assert_eq!(rig.drift_labels(&second), DriftMetadata::default());
}

#[tokio::test(start_paused = true)]
async fn labels_stay_while_the_image_cannot_be_looked_up() {
    let with = |image: &str| config(&["labelDrift"], &[group("a", json!({"image": image}))]);
    let mut rig = Rig::start(with("ubuntu-24.04")).await;
    let machine = rig.grow("a", 1).await.remove(0);
    rig.reload(with("debian-12")).await;
    let mut rig = rig.crash(with("misspelt")).await;
    rig.run(60).await;

    assert_eq!(rig.drift_labels(&machine), drifted("image"));
}

#[tokio::test(start_paused = true)]
async fn a_cluster_is_listed_once_and_then_watched_even_when_patches_are_forbidden() {
    let features = ["labelDrift", "learnCapacity"];
    let mut rig = Rig::start(config(&features, &[group("a", json!({}))])).await;
    let machines = rig.grow("a", 250).await;
    rig.run(60).await;
    rig.cluster.world().calls.clear();
    rig.run(3600).await;
    assert_eq!(rig.cluster.world().calls, [""; 0]);

    rig.cluster.world().calls.clear();
    rig.cluster.world().forbidden.insert("set_drift_labels");
    let groups = [group("a", json!({"image": "debian-12"}))];
    rig.reload(config(&features, &groups)).await;
    rig.run(600).await;
    assert_eq!((rig.calls("nodes"), rig.calls("node")), (0, 0));
    assert!(rig.calls("set_drift_labels") < 15);

    rig.cluster.world().forbidden.clear();
    rig.run(60).await;
    assert!(
        machines
            .iter()
            .all(|machine| rig.drift_labels(machine) == drifted("image"))
    );
}

#[tokio::test(start_paused = true)]
async fn without_the_permission_to_watch_nodes_are_listed_once_a_minute() {
    let with = |changes| config(&["labelDrift", "learnCapacity"], &[group("a", changes)]);
    let rig = Rig::start(config(&[], &[group("a", json!({}))])).await;
    rig.cluster.world().forbidden.insert("watch");
    let mut rig = rig.crash(with(json!({}))).await;
    rig.run(5).await;
    let machine = rig.grow("a", 1).await.remove(0);
    rig.run(120).await;
    assert_eq!(rig.capacity("a", "memory"), "3814Mi");

    rig.reload(with(json!({"userData": "new"}))).await;
    assert_eq!(rig.drift_labels(&machine), drifted("user-data"));

    rig.cluster.world().calls.clear();
    rig.run(600).await;
    assert_eq!((rig.calls("nodes"), rig.calls("set_drift_labels")), (10, 0));
}

#[tokio::test(start_paused = true)]
async fn only_the_node_of_a_machine_that_davit_deleted_is_removed() {
    let mut rig = Rig::start(config(&["deleteNodes"], &[group("a", json!({}))])).await;
    let machines = rig.grow("a", 3).await;
    rig.delete("a", node_ref(&machines[0]));
    rig.cloud.remove_server(machines[1].id.parse().unwrap());
    rig.run(1200).await;
    assert_eq!(
        crate::status::FleetReport::of(&rig.engine).groups[0].size,
        1
    );

    let remain: Vec<bool> = machines
        .iter()
        .map(|machine| rig.has_node(machine))
        .collect();
    assert_eq!(remain, [false, true, true]);
}

#[tokio::test(start_paused = true)]
async fn an_unready_node_whose_machine_is_gone_is_removed_after_a_restart_too() {
    let config = || config(&["deleteNodes"], &[group("a", json!({}))]);
    let mut rig = Rig::start(config()).await;
    let machines = rig.grow("a", 5).await;
    let id = |index: usize| machines[index].id.parse().unwrap();
    rig.cluster.world().down = true;
    rig.delete("a", node_ref(&machines[0]));
    rig.run(60).await;
    assert_eq!(rig.cloud.machines().len(), 4);

    rig.cloud.relabel_server(id(1), &[]);
    let mut rig = rig.crash(config()).await;
    rig.cluster.world().down = false;
    rig.run(60).await;
    assert!(machines.iter().all(|machine| rig.has_node(machine)));

    rig.cloud.remove_server(id(2));
    rig.cloud.remove_server(id(3));
    for index in [0, 1, 2, 4] {
        let nodes = &mut rig.cluster.world().nodes;
        let node = nodes.get_mut(&machines[index].name).unwrap();
        node.state.unready_since = Some(rig.clock.now());
    }
    rig.run(1200).await;
    let remain: Vec<bool> = machines
        .iter()
        .map(|machine| rig.has_node(machine))
        .collect();
    assert_eq!(remain, [false, true, false, true, true]);
}

#[tokio::test(start_paused = true)]
async fn a_removal_outlasts_an_outage_and_spares_another_node_of_that_name() {
    let mut rig = Rig::start(config(&["deleteNodes"], &[group("a", json!({}))])).await;
    let machines = rig.grow("a", 4).await;
    let edit = |rig: &Rig, index: usize, provider_id: &str| {
        let nodes = &mut rig.cluster.world().nodes;
        let node = nodes.get_mut(&machines[index].name).unwrap();
        node.reference.provider_id = provider_id.to_owned();
    };

    edit(&rig, 1, "");
    rig.cluster.world().down = true;
    for machine in &machines {
        rig.delete("a", node_ref(machine));
    }
    rig.run(3600).await;

    edit(&rig, 2, "hcloud://77");
    rig.join(&machines[3], "1Gi");
    edit(&rig, 3, "");
    rig.cluster.world().down = false;
    rig.run(60).await;
    let remain: Vec<bool> = machines
        .iter()
        .map(|machine| rig.has_node(machine))
        .collect();
    assert_eq!(remain, [false, false, true, true]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_a_policy_protects_does_not_hold_up_the_others() {
    let with = |changes| config(&["deleteNodes", "labelDrift"], &[group("a", changes)]);
    let mut rig = Rig::start(with(json!({}))).await;
    let mut machines = rig.grow("a", 2).await;
    machines.sort_by_key(|machine| machine.name.clone());
    let shielded = machines[0].name.clone();
    rig.cluster.world().shielded.insert(shielded);
    rig.reload(with(json!({"userData": "new"}))).await;
    rig.run(30).await;
    assert_eq!(rig.drift_labels(&machines[1]), drifted("user-data"));

    for machine in &machines {
        rig.delete("a", node_ref(machine));
        rig.run(30).await;
    }
    rig.run(120).await;
    assert!(rig.has_node(&machines[0]) && !rig.has_node(&machines[1]));
}

#[tokio::test(start_paused = true)]
async fn a_standby_makes_no_call() {
    let features = ["deleteNodes", "labelDrift", "learnCapacity", "learnVersion"];
    let mut rig = Rig::start(config(&features, &[group("a", json!({}))])).await;
    let machines = rig.grow("a", 2).await;
    rig.cluster.world().down = true;
    rig.delete("a", node_ref(&machines[0]));
    rig.engine.hang_up(AUTOSCALER);
    sleep(Duration::from_secs(70)).await;
    rig.cluster.world().down = false;
    rig.cluster.world().calls.clear();
    let groups = [group("a", json!({"userData": "new"}))];
    rig.engine.reload(config(&features, &groups)).unwrap();
    sleep(Duration::from_secs(3600)).await;
    assert_eq!(rig.cloud.server_count(), 1);
    assert_eq!(rig.cluster.world().calls, [""; 0]);

    rig.run(10).await;
    assert!(!rig.has_node(&machines[0]));
    assert_eq!(rig.drift_labels(&machines[1]), drifted("user-data"));
}

#[tokio::test(start_paused = true)]
async fn a_template_follows_the_reserves_and_the_pod_limit_of_real_nodes() {
    let mut rig = Rig::start(config(&["learnCapacity"], &[group("a", json!({}))])).await;
    let machine = rig.boot("a", 1).await.remove(0);
    rig.join(&machine, "3814Mi");
    {
        let nodes = &mut rig.cluster.world().nodes;
        let node = nodes.get_mut(&machine.name).unwrap();
        let sizes = |list: [(&'static str, &str); 4]| {
            Resources::from_iter(list.map(|(name, size)| (name, size.parse().unwrap())))
        };
        node.capacity = sizes([
            ("cpu", "2"),
            ("memory", "3814Mi"),
            ("ephemeral-storage", "70Gi"),
            ("pods", "250"),
        ]);
        Arc::make_mut(&mut node.spec).allocatable = sizes([
            ("cpu", "1700m"),
            ("memory", "2800Mi"),
            ("ephemeral-storage", "60Gi"),
            ("pods", "250"),
        ]);
    }
    rig.run(15).await;

    let template = rig.template("a");
    let allocatable =
        ["cpu", "memory", "pods"].map(|name| template.resources[name].allocatable().to_string());
    assert_eq!(allocatable, ["1700m", "2800Mi", "250"]);
}

#[tokio::test(start_paused = true)]
async fn a_node_gets_its_groups_role_labels_once_it_has_joined() {
    const ROLE: &str = "node-role.kubernetes.io/worker";
    let groups = [
        group("a", json!({"labels": {ROLE: ""}})),
        group("b", json!({})),
    ];
    let mut rig = Rig::start(config(&[], &groups)).await;
    let with_role = rig.grow("a", 1).await.remove(0);
    let without = rig.grow("b", 1).await.remove(0);
    rig.run(600).await;

    let has_role = |machine: &SimMachine| {
        rig.cluster.world().nodes[&machine.name]
            .spec
            .labels
            .get(ROLE)
            .is_some()
    };
    assert!(has_role(&with_role) && !has_role(&without));
    assert_eq!(rig.calls("label_node"), 1);
    assert_eq!(rig.template("a").labels[ROLE], "");
}

#[tokio::test(start_paused = true)]
async fn no_node_is_removed_if_the_project_began_with_no_machine() {
    let config = || config(&["deleteNodes"], &[group("a", json!({}))]);
    let mut rig = Rig::start(config()).await;
    let machine = rig.grow("a", 1).await.remove(0);
    rig.cluster
        .world()
        .nodes
        .get_mut(&machine.name)
        .unwrap()
        .state
        .unready_since = Some(rig.clock.now());

    rig.cloud = Simulator::new(Hetzner::new(rig.clock));
    let mut rig = rig.crash(config()).await;
    rig.run(3600).await;
    assert!(rig.has_node(&machine));

    // A machine that is bought there proves nothing, but its own Node goes with it.
    rig.cloud
        .add_server(crate::sim::hetzner::NewServer::named("takes-its-id"));
    rig.cloud.remove_server(machine.id.parse().unwrap());
    let bought = rig.grow("a", 1).await.remove(0);
    rig.cloud.remove_server(bought.id.parse().unwrap());
    rig.cluster
        .world()
        .nodes
        .get_mut(&bought.name)
        .unwrap()
        .state
        .unready_since = Some(rig.clock.now());
    rig.run(1200).await;
    assert!(rig.has_node(&machine) && !rig.has_node(&bought));
}
