//! Adopting the servers that the in-tree provider created.

use std::time::Duration;

use super::{Rig, server_json};
use crate::backend::{Find, Unfenced};
use crate::model::{Class, Phase};
use crate::sim::hetzner::{Id, NETWORK_ID, NewServer, ServerStatus};

const ADOPTING: &str = "name: pool, hetzner: {adopt: true}";
const LABEL: (&str, &str) = ("hcloud/node-group", "pool");

fn add(rig: &Rig, name: &str, labels: &[(&str, &str)], networks: &[Id]) -> String {
    let server = NewServer {
        labels,
        networks,
        ..NewServer::named(name)
    };
    rig.cloud.add_server(server).to_string()
}

#[tokio::test(start_paused = true)]
async fn only_unclaimed_servers_in_the_network_are_adopted() {
    let rig = Rig::default();
    add(&rig, "in-tree", &[LABEL, ("role", "worker")], &[NETWORK_ID]);
    rig.add("marked");
    let others = [
        add(&rig, "outside", &[LABEL], &[]),
        add(
            &rig,
            "claimed",
            &[LABEL, ("davit/cluster", "staging")],
            &[NETWORK_ID],
        ),
        add(
            &rig,
            "plain",
            &[("hcloud/node-group", "plain")],
            &[NETWORK_ID],
        ),
    ];
    let before = rig.inventory();

    let backend = rig.connect_with(&[ADOPTING, "name: plain"]);
    let listed = backend.listed().await;
    let adopted = listed
        .iter()
        .map(|(name, machine)| (name.as_str(), &*machine.group, machine.adopted));
    assert_eq!(
        Vec::from_iter(adopted),
        [("in-tree", "pool", true), ("marked", "pool", false)]
    );

    for id in others {
        assert_eq!(backend.find(Find::Id(&id)).await, Ok(None));
        let mut mistaken = listed["in-tree"].clone();
        mistaken.id = id.into();
        let refusal = backend.delete(&mistaken, &Unfenced).await.unwrap_err();
        assert_eq!(refusal.class, Class::Invalid);
    }

    backend.tidy().await.unwrap();
    assert_eq!(rig.inventory(), before);

    rig.cloud.reset_calls();
    assert_eq!(backend.changed().await, Ok(false));
    assert_eq!(rig.cloud.total_calls(), 2);

    backend.delete(&listed["in-tree"], &Unfenced).await.unwrap();
    assert_eq!(rig.cloud.server_id("in-tree"), None);
    assert_eq!(backend.changed().await, Ok(false));

    add(&rig, "another", &[LABEL], &[NETWORK_ID]);
    assert_eq!(backend.changed().await, Ok(true));
}

#[tokio::test(start_paused = true)]
async fn the_label_alone_counts_only_for_a_group_without_networks() {
    let rig = Rig::default();
    add(&rig, "in-tree", &[LABEL], &[]);

    for (section, count) in [
        ("adopt: true, networks: []", 1),
        ("adopt: true, networks: absent", 0),
        ("networks: []", 0),
    ] {
        let backend = rig.connect_with(&[&format!("name: pool, hetzner: {{{section}}}")]);
        assert_eq!(backend.listed().await.len(), count, "{section}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_adopted_server_is_never_started() {
    let rig = Rig::default();
    rig.cloud.add_server(NewServer {
        labels: &[LABEL],
        networks: &[NETWORK_ID],
        age: Duration::ZERO,
        status: ServerStatus::Off,
        ..NewServer::named("in-tree")
    });
    let backend = rig.start_with(&[ADOPTING]).await;
    let mut machine = backend.listed().await.remove("in-tree").unwrap();
    machine.phase = Phase::Unfinished;

    let finished = backend.finish(&machine).await.unwrap();

    assert_eq!(finished.phase, Phase::Stopped);
    assert!(rig.cloud.calls().keys().all(|call| call.starts_with("GET")));
}

#[tokio::test(start_paused = true)]
async fn new_servers_keep_the_label_for_the_way_back() {
    let rig = Rig::default();
    let backend = rig.start_with(&[ADOPTING]).await;

    let machine = backend.launch(&backend.order("m-1")).await.unwrap();

    assert_eq!(server_json(&rig, &machine)["labels"][LABEL.0], LABEL.1);
    assert!(!backend.listed().await["m-1"].adopted);
}
