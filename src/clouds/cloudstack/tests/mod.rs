//! The backend against the simulated management server, on a paused clock.

mod addresses;
mod live;
mod machines;
mod node_counts;
mod offers;
mod pools;
mod recordings;
mod settings;
mod wire;

use std::collections::BTreeMap;

use crate::backend::contract::{self, CLUSTER, Fixture, GROUP, SimulatedFixture, Started};
use crate::clock::Clock;
use crate::model::names::{self, CLUSTER_LABEL, GROUP_LABEL};
use crate::model::{Machine, Phase};
use crate::sim::Fault;
use crate::sim::cloudstack::{API_KEY, CloudStack, NewVm, Release, SECRET_KEY, cloud_config};

const ENDPOINT: &str = "http://127.0.0.1:1/client/api";
const DEPLOY: &str = "deployVirtualMachine";
const DESTROY: &str = "destroyVirtualMachine";
const LIST: &str = "listVirtualMachines";

/// 4.22 with its strict checks, and a key that may not expunge.
const PLAIN: u8 = 0;
/// A project, with small pages and a key that may expunge.
const PROJECT: u8 = 1;
/// Each VM gets an address that davit associates.
const ADDRESSED: u8 = 2;

struct Account<const KIND: u8>;

type Rig = contract::Rig<Account<PLAIN>>;

/// A VM with davit's ownership labels.
fn labelled(name: &str, cluster: &str, group: &str) -> NewVm {
    NewVm::new(name)
        .detail(CLUSTER_LABEL, cluster)
        .detail(GROUP_LABEL, group)
        .detail("davit/name", name)
}

/// The name of the `n`th machine of the usual group.
fn name(n: u64) -> String {
    names::machine_name(GROUP, n << 16)
}

async fn launch(backend: &Started, n: u64) -> Machine {
    let machine = backend.launch(&backend.order(&name(n))).await.unwrap();
    assert_eq!(machine.phase, Phase::Running);
    machine
}

fn refusal(code: u16, text: &str) -> Fault {
    let body = serde_json::json!({"errorresponse": {"errorcode": code, "errortext": text}});
    Fault::Refuse(code, body.to_string())
}

fn tags(resource: &serde_json::Value) -> BTreeMap<String, String> {
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    let tags = resource["tags"].as_array().unwrap().iter();
    tags.map(|tag| (text(&tag["key"]), text(&tag["value"])))
        .collect()
}

impl<const KIND: u8> Fixture for Account<KIND> {
    type Cloud = CloudStack;

    const ACCOUNT: &str = "{cloudstack: {}}";
    const CREATE: &str = DEPLOY;
    const DELETE: &str = DESTROY;

    fn group_keys() -> String {
        let keys = match KIND {
            ADDRESSED => {
                "image: ubuntu-capi-image v1.34.1, cloudstack: {networks: [nodes], anyPublicIP: true}"
            }
            _ => "image: ubuntu-capi-image v1.34.1, cloudstack: {networks: [nodes]}",
        };
        keys.to_owned()
    }

    fn pair() -> [&'static str; 2] {
        ["Small Instance", "zone-1"]
    }

    fn cloud(clock: Clock) -> CloudStack {
        let cloud = CloudStack::new(clock);
        cloud.configure(|settings| {
            settings.enforce_post = true;
            settings.page_limit = Self::PAGE_SIZE;
        });

        if KIND == PROJECT {
            cloud.add_project("team");
            cloud.hand_over_to_project("team");
            cloud.configure(|settings| {
                settings.may_expunge = true;
                settings.may_view_destroyed = true;
                settings.release = Release::V4_20;
            });
        }
        cloud
    }

    fn files() -> Vec<(&'static str, String)> {
        let mut text = cloud_config(ENDPOINT);
        if KIND == PROJECT {
            let id = CloudStack::new(Clock::simulated()).add_project("team");
            text += &format!("project-id = {id}\n");
        }
        vec![("cloud-config", text)]
    }

    fn add(cloud: &CloudStack, name: &str, owner: Option<(&str, &str)>) -> String {
        let vm = match owner {
            Some((cluster, group)) => labelled(name, cluster, group),
            None => NewVm::new(name),
        };
        cloud.add_vm(NewVm {
            project: (KIND == PROJECT).then(|| "team".to_owned()),
            age: std::time::Duration::from_secs(86_400),
            ..vm
        })
    }

    fn remove(cloud: &CloudStack, id: &str) {
        cloud.remove_vm(id);
    }

    fn stop(cloud: &CloudStack, id: &str) {
        cloud.stop_vm(id);
    }

    fn protect(cloud: &CloudStack, id: &str) {
        cloud.protect_vm(id, true);
    }

    fn disown(cloud: &CloudStack, id: &str) {
        cloud.edit_details(id, BTreeMap::clear);
        cloud.edit_vm_tags(id, BTreeMap::clear);
    }

    fn inventory(cloud: &CloudStack) -> String {
        Vec::from_iter(cloud.inventory()).join("\n")
    }
}

impl<const KIND: u8> SimulatedFixture for Account<KIND> {
    const PAGE_SIZE: usize = if KIND == PROJECT { 20 } else { 100 };

    fn secrets() -> Vec<String> {
        vec![API_KEY.to_owned(), SECRET_KEY.to_owned()]
    }

    fn remove_between_pages(cloud: &CloudStack, id: &str) {
        cloud.remove_vm_between_pages(id);
    }

    fn sell_out(cloud: &CloudStack) {
        let [machine_type, location] = Self::pair();
        cloud.set_sold_out(machine_type, location, true);
    }

    fn exhaust_quota(cloud: &CloudStack) {
        cloud.configure(|settings| settings.quota.vms = Some(0));
    }

    fn revoke_credentials(cloud: &CloudStack) {
        cloud.rotate_keys("another-key", "another-secret");
    }
}

mod contract_in_an_account {
    super::contract::contract_tests!(super::Account<{ super::PLAIN }>);
}

mod contract_in_a_project {
    super::contract::contract_tests!(super::Account<{ super::PROJECT }>);
}

mod contract_with_addresses {
    super::contract::contract_tests!(super::Account<{ super::ADDRESSED }>);
}

/// The offer's warnings, without the one about expunging, which every group gets by default.
fn own_warnings(offer: &crate::model::Offer) -> Vec<&String> {
    let warnings = offer.warnings.iter();
    warnings
        .filter(|text| *text != super::delete::CANNOT_EXPUNGE)
        .collect()
}
