//! The backend against the simulated API, on a paused clock.

mod addresses;
mod adoption;
mod budgets;
mod config;
mod errors;
mod images;
mod offers;
mod servers;
mod spread;

use futures::{StreamExt, stream};
use serde_json::Value;

use crate::backend::Result;
use crate::backend::contract::{self, Fixture, SimulatedFixture, Started};
use crate::clock::Clock;
use crate::model::Machine;
use crate::model::names::{CLUSTER_LABEL, GROUP_LABEL};
use crate::sim::hetzner::{Hetzner, Id, NETWORK_ID, NewServer, Quota, ROOT_PASSWORD, TOKEN};

/// The fixture for the contract suite. With `IN_STEPS`, each server needs every step that there is:
/// a placement group, a create, an attachment and a start. Otherwise it needs one call.
struct Project<const IN_STEPS: bool>;

type Rig = contract::Rig<Project<false>>;

fn id(text: &str) -> Id {
    text.parse().unwrap()
}

/// Orders servers of the first member as the reconciler does: one alone, then 16 at a time.
fn create_many(backend: &Started, count: usize) -> impl futures::Stream<Item = Result<Machine>> {
    let create = move |n| async move { backend.create(&backend.order(&format!("m-{n}"))).await };
    let rest = stream::iter(1..count).map(create).buffer_unordered(16);
    stream::once(create(0)).chain(rest)
}

fn server_json(rig: &Rig, machine: &Machine) -> Value {
    rig.cloud.server_json(id(&machine.id)).unwrap()
}

/// The message of the member's problem.
fn problem<'a>(backend: &'a Started, member: &str) -> &'a str {
    let problem = backend.offers[member].problem.as_ref();
    &problem.expect(member).message
}

impl<const IN_STEPS: bool> Fixture for Project<IN_STEPS> {
    type Cloud = Hetzner;

    const ACCOUNT: &str = "{hetzner: {tokenFile: token, endpoint: 'http://127.0.0.1:1/v1'}}";
    const CREATE: &str = "POST /servers";
    const DELETE: &str = "DELETE /servers/{id}";

    fn group_keys() -> String {
        let keys = if IN_STEPS {
            "image: debian-13, hetzner: {networks: [nodes], subnet: 10.0.1.0/24, spread: true}"
        } else {
            "image: ubuntu-24.04, hetzner: {networks: [nodes]}"
        };
        keys.to_owned()
    }

    fn pair() -> [&'static str; 2] {
        ["cx23", "fsn1"]
    }

    fn cloud(clock: Clock) -> Hetzner {
        Hetzner::new(clock)
    }

    fn files() -> Vec<(&'static str, String)> {
        vec![("token", format!("{TOKEN}\n"))]
    }

    fn add(cloud: &Hetzner, name: &str, owner: Option<(&str, &str)>) -> String {
        let labels = owner.map(|(cluster, group)| [(CLUSTER_LABEL, cluster), (GROUP_LABEL, group)]);
        let server = NewServer {
            labels: labels.as_slice().as_flattened(),
            networks: &[NETWORK_ID],
            ..NewServer::named(name)
        };
        cloud.add_server(server).to_string()
    }

    fn remove(cloud: &Hetzner, server: &str) {
        assert!(cloud.remove_server(id(server)));
    }

    fn stop(cloud: &Hetzner, server: &str) {
        assert!(cloud.stop_server(id(server)));
    }

    fn protect(cloud: &Hetzner, server: &str) {
        assert!(cloud.protect_server(id(server), true));
    }

    fn disown(cloud: &Hetzner, server: &str) {
        assert!(cloud.relabel_server(id(server), &[]));
    }

    fn inventory(cloud: &Hetzner) -> String {
        format!("{:#?}", cloud.inventory())
    }
}

impl<const IN_STEPS: bool> SimulatedFixture for Project<IN_STEPS> {
    const PAGE_SIZE: usize = 50;

    fn secrets() -> Vec<String> {
        vec![TOKEN.to_owned(), ROOT_PASSWORD.to_owned()]
    }

    fn remove_between_pages(cloud: &Hetzner, server: &str) {
        cloud.remove_between_pages(id(server));
    }

    fn sell_out(cloud: &Hetzner) {
        let [machine_type, location] = Self::pair();
        cloud.set_sold_out(machine_type, location, true);
    }

    fn exhaust_quota(cloud: &Hetzner) {
        cloud.set_quota(Quota::Servers, Some(0));
    }

    fn revoke_credentials(cloud: &Hetzner) {
        cloud.set_token("another");
    }
}

mod contract_in_one_call {
    super::contract::contract_tests!(super::Project<false>);
}

mod contract_in_steps {
    super::contract::contract_tests!(super::Project<true>);
}
