//! The backend against the CloudStack in `CLOUDSTACK_SUITE`, in real time.

mod addresses;
#[path = "../../../../../tests/cloudstack/live_cloud/mod.rs"]
mod live_cloud;
mod machines;
mod refusals;

use serde_json::{Value, json};

use super::{DEPLOY, DESTROY, ENDPOINT, launch, name, tags};
use crate::backend::contract::{self, CLUSTER, Fixture, GROUP, Started};
use crate::clock::Clock;
use crate::model::names::{CLUSTER_LABEL, GROUP_LABEL};
use live_cloud::{LiveCloud, TARGET, text};

struct Live;

type Rig = contract::Rig<Live>;

macro_rules! live_tests {
    ($($module:ident::$name:ident,)*) => {$(
        #[tokio::test]
        #[ignore = "needs a cloud in CLOUDSTACK_SUITE"]
        async fn $name() {
            contract::$module::$name::<Live>().await;
        }
    )*};
}

// The rest of the contract needs hours to pass, or faults that only a simulator has.
live_tests!(
    reads::every_member_gets_an_offer,
    reads::an_error_of_one_group_stays_in_its_offers,
    reads::only_our_machines_are_visible,
    reads::changes_by_others_are_noticed_cheaply,
    reads::reads_change_nothing,
    reads::tidying_nothing_costs_nothing,
    orders::a_machine_is_created_labelled_and_deleted,
    orders::repeats_are_harmless,
    orders::a_renamed_group_keeps_its_machines,
    orders::a_foreign_machine_of_the_same_name_is_not_taken,
    orders::a_vanished_machine_is_gone,
    orders::a_machine_that_is_no_longer_ours_is_not_deleted,
    orders::a_protected_machine_stays,
    orders::a_delete_asks_its_fence_last,
);

/// A backend whose one group has these keys over the usual ones.
async fn start_with(rig: &Rig, mut group: Value) -> Started {
    group["name"] = GROUP.into();
    let text = group.to_string();
    rig.start_with(&[&text[1..text.len() - 1]]).await
}

/// The group's warnings, except those about the names that the cloud's operator has chosen.
fn warnings(backend: &Started) -> Vec<String> {
    let all = backend.offers[GROUP]
        .warnings
        .iter()
        .map(ToString::to_string);
    all.filter(|warning| !warning.contains("is not a valid label value"))
        .collect()
}

/// Sends a deploy, and returns the reply without waiting for its job.
fn deploy(cloud: &LiveCloud, usual: &[(&str, String)], more: &[(&str, &str)]) -> Value {
    let usual = usual.iter().map(|(key, value)| (*key, &**value));
    let params = Vec::from_iter(usual.chain(more.iter().copied()));
    cloud.send(DEPLOY, &params).unwrap()
}

/// The deploy parameters for a VM with davit's ownership labels.
fn ownership_params<'a>(
    name: &'a str,
    cluster: &'a str,
    group: &'a str,
) -> [(&'a str, &'a str); 4] {
    [
        ("name", name),
        ("details[0].davit/name", name),
        ("details[0].davit/cluster", cluster),
        ("details[0].davit/node-group", group),
    ]
}

fn update(cloud: &LiveCloud, id: &str, change: (&str, &str)) {
    cloud
        .call("updateVirtualMachine", &[("id", id), change])
        .unwrap();
}

fn vm(cloud: &LiveCloud, id: &str) -> Value {
    cloud.list("listVirtualMachines", &[("id", id)]).remove(0)
}

impl Fixture for Live {
    type Cloud = LiveCloud;

    const ACCOUNT: &str = "{cloudstack: {}}";
    const CREATE: &str = DEPLOY;
    const DELETE: &str = DESTROY;

    fn group_keys() -> String {
        let section = json!({"networks": [TARGET.require("test-network")]});
        let image = TARGET.require("test-template");
        format!("image: {image:?}, cloudstack: {section}")
    }

    fn pair() -> [&'static str; 2] {
        ["test-offering", "test-zone"].map(|key| TARGET.require(key))
    }

    fn clock() -> Clock {
        Clock::System
    }

    fn cloud(_: Clock) -> LiveCloud {
        LiveCloud::open()
    }

    fn files() -> Vec<(&'static str, String)> {
        vec![("cloud-config", TARGET.cloud_config(ENDPOINT))]
    }

    fn add(cloud: &LiveCloud, name: &str, owner: Option<(&str, &str)>) -> String {
        let params = match owner {
            Some((cluster, group)) => ownership_params(name, cluster, group).to_vec(),
            None => vec![("name", name)],
        };
        let accepted = deploy(cloud, &cloud.usual_vm(), &params);
        cloud.outcome(accepted.clone()).unwrap();
        text(&accepted["id"])
    }

    fn remove(cloud: &LiveCloud, id: &str) {
        while vm(cloud, id)["state"] != "Running" {
            std::thread::sleep(std::time::Duration::from_millis(250));
        }
        cloud
            .call(DESTROY, &[("id", id), ("expunge", "true")])
            .unwrap();
    }

    fn stop(cloud: &LiveCloud, id: &str) {
        cloud.call("stopVirtualMachine", &[("id", id)]).unwrap();
    }

    fn protect(cloud: &LiveCloud, id: &str) {
        update(cloud, id, ("deleteprotection", "true"));
    }

    fn disown(cloud: &LiveCloud, id: &str) {
        update(cloud, id, ("cleanupdetails", "true"));
    }

    fn inventory(cloud: &LiveCloud) -> String {
        cloud.inventory()
    }
}
