//! A restart under another `cluster`.

use super::*;

fn named(cluster: &str) -> Config {
    let groups = [group("a", json!({"hetzner": {"adopt": true}}))];
    parse(&config_file(cluster, &["deleteNodes"], &groups))
}

#[tokio::test(start_paused = true)]
async fn a_davit_that_restarts_under_another_cluster_name_stops_and_says_why() {
    let mut rig = Rig::start(named("prod")).await;
    let machines = rig.boot("a", 2).await;
    rig.join(&machines[0], "3814Mi");
    rig.cloud.add_server(crate::sim::hetzner::NewServer {
        labels: &[("hcloud/node-group", "a")],
        ..crate::sim::hetzner::NewServer::named("adopted")
    });

    let mut rig = rig.crash(named("production")).await;
    let ended = tokio::time::timeout(Duration::from_secs(30), rig.tasks.join_next()).await;
    let why = ended.unwrap().unwrap().unwrap_err().to_string();
    assert!(why.contains("`cluster` has changed from"), "{why}");
    assert_eq!(rig.cloud.server_count(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_name_can_change_once_its_machines_are_gone() {
    let mut rig = Rig::start(named("prod")).await;
    let machine = rig.boot("a", 1).await.remove(0);
    rig.join(&machine, "3814Mi");
    rig.cloud.remove_server(machine.id.parse().unwrap());

    let mut rig = rig.crash(named("production")).await;
    rig.run(300).await;
    assert_eq!(
        rig.boot("a", 1).await[0].labels["davit/cluster"],
        "production"
    );
}
