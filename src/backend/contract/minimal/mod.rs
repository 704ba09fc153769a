//! A third cloud, as small as the contract allows. It shows that the core trait is enough, and is
//! the example to start a real one from.

mod backend;
mod cloud;

use std::sync::Arc;

use super::{Fixture, SimulatedFixture, contract_tests};
use crate::backend::{Backend, Context};
use crate::clock::Clock;
use crate::config::Config;
use cloud::{Cloud, Refusal, Server};

contract_tests!(Minimal);

struct Minimal;

fn edit(cloud: &Cloud, id: &str, change: fn(&mut Server)) {
    change(cloud.0.lock().servers.get_mut(id).unwrap());
}

impl Fixture for Minimal {
    type Cloud = Cloud;

    /// This cloud has no section in the config, so it borrows one to have its groups read.
    const ACCOUNT: &str = "{hetzner: {tokenFile: token, endpoint: 'http://127.0.0.1:1/v1'}}";
    const CREATE: &str = "Create";
    const DELETE: &str = "Delete";

    fn group_keys() -> String {
        "image: linux".to_owned()
    }

    fn pair() -> [&'static str; 2] {
        ["small", "north"]
    }

    fn cloud(_: Clock) -> Cloud {
        Cloud::default()
    }

    fn connect(config: &Config, context: Context) -> Arc<dyn Backend> {
        Arc::new(backend::Minimal {
            context,
            groups: config.groups.clone(),
            plans: Default::default(),
            known: Default::default(),
        })
    }

    fn files() -> Vec<(&'static str, String)> {
        vec![("token", "t".repeat(64))]
    }

    fn add(cloud: &Cloud, name: &str, owner: Option<(&str, &str)>) -> String {
        let server = Server {
            name: name.into(),
            owner: owner.map(|(cluster, group)| (cluster.into(), group.into())),
            ..Server::default()
        };
        cloud.0.lock().add(server).id
    }

    fn remove(cloud: &Cloud, id: &str) {
        cloud.0.lock().servers.remove(id);
    }

    fn stop(cloud: &Cloud, id: &str) {
        edit(cloud, id, |server| server.is_stopped = true);
    }

    fn protect(cloud: &Cloud, id: &str) {
        edit(cloud, id, |server| server.is_protected = true);
    }

    fn disown(cloud: &Cloud, id: &str) {
        edit(cloud, id, |server| server.owner = None);
    }

    fn inventory(cloud: &Cloud) -> String {
        format!("{:?}", cloud.0.lock().servers)
    }
}

impl SimulatedFixture for Minimal {
    const PAGE_SIZE: usize = cloud::PAGE_SIZE;

    fn secrets() -> Vec<String> {
        Vec::new()
    }

    fn remove_between_pages(cloud: &Cloud, id: &str) {
        cloud.0.lock().goes_between_pages = Some(id.into());
    }

    fn sell_out(cloud: &Cloud) {
        cloud.0.lock().refusal = Some(Refusal::SoldOut);
    }

    fn exhaust_quota(cloud: &Cloud) {
        cloud.0.lock().refusal = Some(Refusal::Quota);
    }

    fn revoke_credentials(cloud: &Cloud) {
        cloud.0.lock().refusal = Some(Refusal::BadKey);
    }
}
