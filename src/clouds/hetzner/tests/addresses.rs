//! Servers that borrow the user's Primary IPs.

use std::collections::BTreeSet;

use futures::future::join_all;

use super::{Rig, problem, server_json};
use crate::backend::Unfenced;
use crate::model::{Class, Machine};
use crate::sim::Fault;
use crate::sim::hetzner::{Id, NewServer};

const POOL: &str = "name: pool, hetzner: {primaryIPs: [egress]}";

fn address_of(rig: &Rig, machine: &Machine) -> Id {
    let server = server_json(rig, machine);
    server["public_net"]["ipv4"]["id"].as_u64().unwrap()
}

#[tokio::test(start_paused = true)]
async fn concurrent_orders_each_get_an_address_of_their_location() {
    // The second time, the pool is past the first page of the project's addresses.
    for other_servers in [0, 30] {
        let rig = Rig::default();
        for n in 0..other_servers {
            rig.cloud
                .add_server(NewServer::named(&format!("other-{n}")));
        }
        let pool = ["a", "b", "c"].map(|name| rig.cloud.add_primary_ip(name, "fsn1", &[]));
        rig.cloud.add_primary_ip("far", "nbg1", &[]);
        let ip = &rig.cloud.primary_ip_json(pool[2]).unwrap()["ip"];
        let group = format!(
            "name: g, location: [fsn1, nbg1, hel1], hetzner: {{primaryIPs: [a, {}, {ip}, far]}}",
            pool[1]
        );
        let backend = rig.start_with(&[&group]).await;
        assert!(problem(&backend, "g-cx23-hel1").contains("none of `primaryIPs` is in hel1"));

        let orders = ["m-1", "m-2", "m-3", "m-4"].map(|name| backend.order(name));
        let mut results = join_all(orders.iter().map(|order| backend.create(order))).await;
        let error = results.pop().unwrap().unwrap_err();
        let machines: Vec<Machine> = results.into_iter().map(Result::unwrap).collect();

        let used = machines.iter().map(|machine| address_of(&rig, machine));
        assert_eq!(BTreeSet::from_iter(used), pool.into());
        assert_eq!(error.class, Class::NoAddress);
        assert_eq!(rig.cloud.count("POST /servers"), 3);
        let draws = |member: &str| {
            backend.offers[member]
                .draws
                .contains_key(error.limit.as_ref().unwrap())
        };
        assert!(draws("g-cx23-fsn1") && !draws("g-cx23-nbg1"));

        let freed = address_of(&rig, &machines[1]);
        backend.delete(&machines[1], &Unfenced).await.unwrap();
        assert_eq!(
            address_of(&rig, &backend.create(&orders[3]).await.unwrap()),
            freed
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_outlives_its_server_whoever_deletes_that() {
    let rig = Rig::default();
    let address = rig.cloud.add_primary_ip("egress", "fsn1", &[]);
    let backend = rig.start_with(&[POOL]).await;
    rig.cloud.set_auto_delete(address, true);
    let machine = backend.create(&backend.order("m-1")).await.unwrap();
    rig.cloud.remove_server(super::id(&machine.id));
    assert!(rig.cloud.primary_ip_json(address).is_some());

    // A new backend whose config has lost the pool, after someone turned auto-delete back on.
    let machine = backend.create(&backend.order("m-2")).await.unwrap();
    rig.cloud.set_auto_delete(address, true);
    let other = rig.connect_with(&["name: other"]);
    rig.cloud
        .inject("PUT /primary_ips/{id}", Fault::Unreachable);

    assert!(other.delete(&machine, &Unfenced).await.is_err());
    assert_eq!(rig.cloud.server_count(), 1);

    other.delete(&machine, &Unfenced).await.unwrap();
    assert!(rig.cloud.primary_ip_json(address).is_some());
    assert_eq!(backend.list_side_resources().await, Ok(Vec::new()));
}

#[tokio::test(start_paused = true)]
async fn of_the_addresses_that_servers_came_with_only_listed_ones_are_kept() {
    let rig = Rig::default();
    rig.add("listed");
    rig.add("unlisted");
    let machines = Vec::from_iter(rig.connect().listed().await.into_values());
    let [listed, unlisted] = [0, 1].map(|index| address_of(&rig, &machines[index]));
    let backend = rig.connect_with(&[&format!("name: pool, hetzner: {{primaryIPs: {listed}}}")]);

    for machine in &machines {
        backend.delete(machine, &Unfenced).await.unwrap();
    }

    assert!(rig.cloud.primary_ip_json(listed).is_some());
    assert_eq!(rig.cloud.primary_ip_json(unlisted), None);
}

#[tokio::test(start_paused = true)]
async fn a_repeat_finds_the_server_that_took_the_last_address() {
    let rig = Rig::default();
    rig.cloud.add_primary_ip("egress", "fsn1", &[]);
    let backend = rig.start_with(&[POOL]).await;
    rig.cloud.inject("POST /servers", Fault::LostReply);
    let order = backend.order("m-1");

    backend.create(&order).await.unwrap_err();

    assert_eq!(&*backend.create(&order).await.unwrap().name, "m-1");
}

#[tokio::test(start_paused = true)]
async fn a_misspelt_address_is_named() {
    let rig = Rig::default();
    rig.cloud.add_primary_ip("egress-1", "fsn1", &[]);

    let expected = r#"there is no Primary IP "egress"; the nearest: "egress-1""#;
    assert_eq!(problem(&rig.start_with(&[POOL]).await, "pool"), expected);
}
