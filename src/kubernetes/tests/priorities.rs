//! The ranking in the ConfigMap, as prices, stock and the catalogue change.

use super::*;
use crate::sim::hetzner::Quota;

fn general() -> Config {
    let requirements = json!({"include": ["cx*", "ccx*"], "maxCpu": 8});
    let changes = json!({"machineType": null, "requirements": requirements});
    config(&[], &[group("a", changes)])
}

/// The types in the ConfigMap's best tier.
fn best(rig: &Rig) -> Vec<String> {
    let text = rig.cluster.world().priorities.clone().unwrap();
    let lines = text
        .lines()
        .skip(1)
        .take_while(|line| line.starts_with(' '));
    Vec::from_iter(lines.map(|line| line.split('-').nth(2).unwrap().to_owned()))
}

#[tokio::test(start_paused = true)]
async fn it_is_written_once_and_restored_when_someone_changes_it() {
    let mut rig = Rig::start(general()).await;

    rig.run(600).await;
    assert_eq!(best(&rig), ["cx23", "cx33", "cx43"]);
    assert_eq!(rig.calls("set_priorities"), 1);

    rig.cluster.world().priorities = Some("1: ['.*']".to_owned());
    rig.run(20).await;
    assert_eq!(best(&rig).len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_standby_fills_a_gap_and_overwrites_nothing() {
    let rig = Rig::start(general()).await;
    rig.cluster.world().priorities = None;
    let rig = rig.crash(general()).await;
    sleep(Duration::from_secs(1)).await;
    assert_eq!(best(&rig).len(), 3);

    rig.cluster.world().priorities = Some("the leader's".to_owned());
    sleep(Duration::from_secs(60)).await;
    assert_eq!(
        rig.cluster.world().priorities.as_deref(),
        Some("the leader's")
    );
}

#[tokio::test(start_paused = true)]
async fn the_refresh_after_a_refusal_waits_for_the_stock() {
    let rig = Rig::start(general()).await;
    rig.cloud.set_latency(Duration::from_millis(700));
    for name in ["cx23", "cx33", "cx43"] {
        rig.cloud.set_sold_out(name, "fsn1", true);
        rig.cloud.set_available(name, "fsn1", false);
    }
    rig.order("a-cx33-fsn1", 1).await;
    rig.engine.refresh(AUTOSCALER).await.unwrap();
    sleep(Duration::from_millis(1)).await;

    assert_eq!(best(&rig), ["ccx13", "ccx23", "ccx33"]);
}

#[tokio::test(start_paused = true)]
async fn types_appear_and_go_with_no_reload_and_within_the_idle_budget() {
    let mut rig = Rig::start(general()).await;
    rig.cloud.set_listed("cx43", false);
    rig.cloud.retire_type("cx23", None, Duration::from_secs(60));
    rig.run(6 * 60).await;
    assert_eq!(best(&rig), ["cx33"]);
    rig.cloud.set_listed("cx43", true);
    rig.run(6 * 60).await;
    assert_eq!(best(&rig), ["cx33", "cx43"]);
    rig.boot("a-cx43-fsn1", 1).await;

    rig.cloud.reset_calls();
    rig.run(3600).await;
    assert!(rig.cloud.total_calls() <= 80, "{:?}", rig.cloud.calls());
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_dedicated_cores_makes_the_family_unavailable_and_the_smaller_types_return_first()
 {
    let mut rig = Rig::start(general()).await;
    rig.cloud.set_quota(Quota::DedicatedCores, Some(4));
    rig.order("a-ccx33-fsn1", 1).await;
    let unavailable = |rig: &Rig| {
        let members = rig.engine.advertise_groups().into_iter();
        let unavailable = members.filter(|member| member.max_size == 0);
        Vec::from_iter(unavailable.map(|member| member.id.to_string()))
    };

    assert_eq!(
        unavailable(&rig),
        ["a-ccx13-fsn1", "a-ccx23-fsn1", "a-ccx33-fsn1"]
    );
    rig.run(65).await;
    assert_eq!(unavailable(&rig), ["a-ccx33-fsn1"]);
}

#[tokio::test(start_paused = true)]
async fn a_missing_permission_stops_no_order() {
    let mut rig = Rig::start(general()).await;
    rig.cluster.world().forbidden.insert("priorities");
    rig.boot("a-cx23-fsn1", 3).await;
}

#[tokio::test(start_paused = true)]
async fn groups_with_requirements_stay_within_the_limit_on_all_members() {
    let changes =
        json!({"machineType": null, "requirements": {}, "location": ["fsn1", "nbg1", "hel1"]});
    let groups = Vec::from_iter((0..120).map(|index| group(&format!("g{index}"), changes.clone())));
    let rig = Rig::start(config(&[], &groups)).await;

    let members = rig.engine.advertise_groups().len();
    assert!((4000..=5000).contains(&members), "{members}");
}
