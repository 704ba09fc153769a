//! Pauses, reservations, schedules, requests, and Nodes that someone deletes.

use std::num::NonZeroU32;

use super::super::unregistered;
use super::*;
use crate::fleet::{Kind, Record};
use crate::model::Controls;
use crate::scheduling::ObjectName;
use crate::status::{AutoscalerReport, MachineReport, PendingPods, PodsReport};

const HELD: u32 = 1_000_000;

fn controlled(changes: Value) -> Config {
    config(&["controls", "countPods"], &[group("a", changes)])
}

impl Rig {
    async fn controlled_with_nodes(count: u32) -> (Self, Vec<SimMachine>) {
        let (mut rig, machines) = Self::with_nodes(count, json!({})).await;
        rig.reload(controlled(json!({}))).await;
        (rig, machines)
    }

    fn set_controls(&self, entries: &[(&str, Value)]) {
        let entries = entries.iter();
        let data = entries.map(|(key, value)| (key.to_string(), value.to_string()));
        let record = Record::Controls(Box::new(Controls::parse(&data.collect())));
        let name = ObjectName::new("scaling", Controls::CONFIG_MAP);
        self.cluster.world().put(Kind::ConfigMaps, name, record);
    }

    /// Each member's minimum and maximum.
    fn bounds(&self) -> Vec<(u32, u32)> {
        let views = self.engine.advertise_groups().into_iter();
        views.map(|view| (view.min_size, view.max_size)).collect()
    }

    fn pending(&self) -> PendingPods {
        self.pending_under(&AutoscalerReport::default())
    }

    fn pending_under(&self, autoscaler: &AutoscalerReport) -> PendingPods {
        let report = PodsReport::of(&self.engine, &FleetReport::of(&self.engine), autoscaler);
        report.pending.unwrap()
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_stops_orders_and_deletes_from_the_first_call_after_a_restart_until_it_ends() {
    let (mut rig, machines) = Rig::controlled_with_nodes(1).await;
    let never_joined = rig.boot("a", 1).await.remove(0);
    let until = rig.clock.now() + jiff::SignedDuration::from_mins(30);
    rig.set_controls(&[("pause.a", json!({"by": "ops", "until": until}))]);

    let with_minimum = || controlled(json!({"minSize": 3}));
    let mut rig = rig.crash(with_minimum()).await;
    rig.engine.refresh(AUTOSCALER).await.unwrap();
    for _ in 0..2 {
        assert_eq!(rig.bounds(), [(2, 2)]);
        assert_eq!(rig.answer(&machines[0]).1, HELD);
        assert!(
            rig.engine
                .increase(AUTOSCALER, "a", NonZeroU32::MIN)
                .await
                .is_err()
        );

        for node in [node_ref(&machines[0]), unregistered(&never_joined)] {
            let refusal = rig
                .engine
                .delete_nodes(AUTOSCALER, "a", &[node])
                .unwrap_err();
            assert!(refusal.to_string().contains("paused"), "{refusal}");
        }
        rig.run(10 * MINUTE).await;
    }
    assert_eq!(rig.cloud.server_count(), 2);

    rig.run(11 * MINUTE).await;
    assert_eq!(rig.bounds(), [(3, 500)]);
}

#[tokio::test(start_paused = true)]
async fn without_the_permission_to_read_the_controls_groups_scale_and_the_status_says_so() {
    let rig = Rig::start(controlled(json!({}))).await;
    rig.cluster.world().forbidden.insert("configmaps");
    let mut rig = rig.crash(controlled(json!({}))).await;

    rig.run(5).await;
    rig.boot("a", 1).await;

    let problem = FleetReport::of(&rig.engine).controls.problem.unwrap();
    assert!(problem.denied && problem.message.contains("davit-controls"));
}

#[tokio::test(start_paused = true)]
async fn a_reservation_is_spread_over_locations_within_the_caps_and_expires() {
    let locations = json!(["fsn1", "nbg1", "hel1"]);
    for (changes, expected) in [
        (json!({"location": locations}), [2, 2, 1]),
        (json!({"location": locations, "maxSize": 3}), [1, 1, 1]),
        (
            json!({"location": locations, "price": 1, "maxHourlyCost": 2}),
            [1, 1, 0],
        ),
    ] {
        let mut rig = Rig::start(controlled(changes)).await;
        let until = rig.clock.now() + jiff::SignedDuration::from_mins(3);
        let minimums = |rig: &Rig| Vec::from_iter(rig.bounds().into_iter().map(|(min, _)| min));

        rig.set_controls(&[("reserve.a", json!({"minSize": 5, "until": until}))]);
        rig.run(10).await;
        assert_eq!(minimums(&rig), expected);

        rig.run(3 * MINUTE).await;
        assert_eq!(minimums(&rig), [0; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_schedule_raises_the_minimum_in_its_windows_and_keeps_the_machines() {
    // The clock begins on a Friday at 01:00 in Berlin.
    let schedule = json!([
        {"days": "Thu", "from": "23:00", "to": "01:10", "timeZone": "Europe/Berlin", "minSize": 2},
        {"days": "Fri", "from": "00:05", "to": "00:20", "minSize": 1},
    ]);
    let mut rig = Rig::start(controlled(json!({"schedule": schedule}))).await;
    let machines = rig.boot("a", 2).await;
    rig.join(&machines[0], "3Gi");
    rig.run(6 * MINUTE).await;

    assert_eq!(rig.bounds(), [(2, 500)]);
    let refusal = rig
        .engine
        .delete_nodes(AUTOSCALER, "a", &[node_ref(&machines[0])]);
    assert!(refusal.unwrap_err().to_string().contains("minimum of 2"));

    for minimum in [1, 0] {
        rig.run(8 * MINUTE).await;
        assert_eq!(rig.bounds(), [(minimum, 500)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_with_no_section_replaces_the_node_that_is_asked_for() {
    let (mut rig, old) = Rig::controlled_with_nodes(2).await;
    assert_eq!(rig.calls("poddisruptionbudgets"), 0);

    rig.edit(&old[1], |node| node.is_requested = true);
    rig.run_until_retiring().await;

    assert_eq!(rig.answer(&old[1]), ("a-retiring".to_owned(), 0));
    assert_eq!(rig.replacement(&old[0]), ReplacementState::default());
}

#[tokio::test(start_paused = true)]
async fn the_machine_of_a_deleted_node_goes_soon_unless_the_node_registers_again() {
    let (mut rig, machines) = Rig::controlled_with_nodes(2).await;
    rig.run(10 * MINUTE).await;

    rig.cluster.world().nodes.clear();
    rig.run(30).await;
    rig.join(&machines[1], "3Gi");
    assert_eq!(rig.target_size("a-retiring"), 0);
    rig.run(30).await;

    assert_eq!(rig.target_size("a-retiring"), 1);
    let provision_time = rig.options("a-retiring").provision_time;
    assert_eq!(provision_time.map(|time| time.as_secs()), Some(15));
    let reports = MachineReport::all(&rig.engine);
    let states = reports
        .iter()
        .map(|report| (report.node_deleted, report.unjoined));
    assert_eq!(Vec::from_iter(states), [(true, false), (false, false)]);

    rig.delete("a-retiring", unregistered(&machines[0]));
    rig.run(MINUTE).await;
    assert_eq!(rig.cloud.machines()[..], machines[1..]);
}

#[tokio::test(start_paused = true)]
async fn deleted_nodes_get_the_provision_time_if_they_are_many_or_may_hold_data() {
    type Prepare = fn(&Rig, &SimMachine);
    let shield: Prepare =
        |rig, machine| rig.edit(machine, |node| node.is_scale_down_disabled = true);
    let hide_volumes: Prepare = |rig, _| {
        rig.cluster.world().forbidden.insert("persistentvolumes");
    };

    for (prepare, deleted, retiring) in [
        ((|_, _| {}) as Prepare, 2, 2),
        (|_, _| {}, 3, 0),
        (shield, 1, 0),
        (hide_volumes, 1, 0),
    ] {
        let (rig, machines) = Rig::controlled_with_nodes(6).await;
        prepare(&rig, &machines[0]);
        let mut rig = rig.crash(controlled(json!({}))).await;
        rig.run(10 * MINUTE).await;

        for machine in &machines[..deleted] {
            rig.cluster.world().nodes.remove(&machine.name);
        }
        rig.run(2 * MINUTE).await;

        assert_eq!(rig.target_size("a-retiring"), retiring);
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_at_the_start_lifts_no_pause_and_a_long_one_is_reported() {
    let rig = Rig::start(controlled(json!({}))).await;
    rig.cluster.world().down = true;
    let mut rig = rig.crash(controlled(json!({}))).await;

    rig.run(20).await;
    assert_eq!(rig.bounds(), [(0, 0)]);

    rig.run(30).await;
    assert_eq!(rig.bounds(), [(0, 500)]);
    assert!(
        FleetReport::of(&rig.engine)
            .controls
            .problem
            .unwrap()
            .expected
    );
}

#[tokio::test(start_paused = true)]
async fn without_controls_a_request_counts_only_in_a_group_with_a_section() {
    let (mut rig, old) = Rig::with_nodes(1, json!({})).await;
    let groups = [group("a", json!({})), group("b", json!({"replace": {}}))];
    rig.reload(config(&[], &groups)).await;

    rig.edit(&old[0], |node| node.is_requested = true);
    rig.run(5 * MINUTE).await;

    assert_eq!(rig.cloud.server_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn pending_pods_are_counted_by_whether_a_group_can_take_them() {
    let (mut rig, machines) = Rig::controlled_with_nodes(1).await;

    for (name, cpu) in [("small", "1"), ("large", "64"), ("large-too", "64")] {
        let mut pod = pod_on(&machines[0], cpu);
        Arc::make_mut(&mut pod.template).is_unschedulable = true;
        pod.name = name.into();
        pod.node = "".into();
        rig.cluster.world().put_pod(pod);
    }
    rig.run(5).await;
    let counts = |rig: &Rig| {
        let pending = rig.pending();
        [pending.waiting, pending.held_back, pending.unfit]
    };
    assert_eq!(counts(&rig), [1, 0, 2]);

    let halted = AutoscalerReport {
        cluster_unhealthy: true,
        ..AutoscalerReport::default()
    };
    assert_eq!(rig.pending_under(&halted).held_back, 1);

    rig.reload(controlled(json!({"maxSize": 2}))).await;
    let last = rig.boot("a", 1).await.remove(0);
    assert_eq!(counts(&rig), [1, 0, 2]);

    rig.join(&last, "3Gi");
    rig.run(10).await;
    assert_eq!(counts(&rig), [0, 1, 2]);
}
