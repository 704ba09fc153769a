use std::cell::RefCell;

use serde_json::json;

use super::*;
use crate::clock::Clock;
use crate::settings::{Inputs, Surroundings};
use crate::sim::hetzner::{Hetzner, Id, NewServer, TOKEN};
use crate::sim::{Api, Fault, Simulator};

struct Rig {
    cloud: Simulator<Hetzner>,
    config: Config,
    wiring: Wiring,
}

impl Rig {
    /// Two clouds that are one project. It holds `ours`, `orphan`, `adopted` and two of others.
    fn new() -> Self {
        let hetzner = json!({"hetzner": {"endpoint": "http://127.0.0.1:1/v1"}});
        let file = json!({
            "version": 1,
            "cluster": "prod",
            "clouds": {"main": hetzner, "same": hetzner},
            "nodeGroups": [{
                "name": "a", "cloud": "main", "maxSize": 5, "machineType": "cx23", "price": 0.5,
                "location": "fsn1", "image": "ubuntu-24.04", "userData": "x",
                "hetzner": {"adopt": true},
            }],
        });
        let surroundings = Surroundings {
            variables: [("HCLOUD_TOKEN".to_owned(), TOKEN.to_owned())].into(),
            ..Surroundings::default()
        };
        let config = Config::parse(&file.to_string(), &surroundings, &Inputs::default());
        let clock = Clock::simulated();
        let cloud = Simulator::new(Hetzner::new(clock));
        add(&cloud, "ours", &marks("prod", "a"));
        add(&cloud, "orphan", &marks("prod", "removed"));
        add(&cloud, "adopted", &[("hcloud/node-group", "a")]);
        add(&cloud, "staging", &marks("staging", "a"));
        add(&cloud, "database", &[]);
        let wiring = Wiring::simulated(clock, cloud.clone());
        Self {
            cloud,
            config: config.unwrap_or_else(|faults| panic!("{faults}")),
            wiring,
        }
    }

    /// Returns all that was said, an error included, and whether it succeeded.
    async fn purge(&self, scope: Scope) -> (String, bool) {
        let purge = Purge::new(&self.config, &self.wiring, scope).unwrap();
        let found = purge.first_survey().await;
        let said = RefCell::new(purge.describe(&found));
        let say = |line: String| said.borrow_mut().push_str(&(line + "\n"));
        let failure = purge.remove(found, &say, &|_| ()).await.err();
        if let Some(error) = &failure {
            say(error.to_string());
        }
        (said.into_inner(), failure.is_none())
    }

    fn names(&self) -> Vec<String> {
        let machines = self.cloud.machines().into_iter();
        machines.map(|machine| machine.name).collect()
    }
}

fn marks<'a>(cluster: &'a str, group: &'a str) -> [(&'a str, &'a str); 2] {
    [("davit/cluster", cluster), ("davit/node-group", group)]
}

fn add(cloud: &Simulator<Hetzner>, name: &str, labels: &[(&str, &str)]) -> Id {
    cloud.add_server(NewServer {
        labels,
        ..NewServer::named(name)
    })
}

#[tokio::test(start_paused = true)]
async fn it_lists_with_cost_and_removes_only_what_davit_made() {
    let rig = Rig::new();
    (rig.cloud).add_placement_group("a-1", &marks("prod", "a"));
    let (said, succeeded) = rig.purge(Scope::default()).await;
    insta::assert_snapshot!(said);
    assert!(succeeded);
    assert_eq!(rig.names(), ["adopted", "staging", "database"]);
}

#[tokio::test(start_paused = true)]
async fn a_group_narrows_it_and_a_flag_widens_it_to_adopted_servers() {
    let rig = Rig::new();
    let scope = |group: &str, adopted| Scope {
        group: Some(group.to_owned()),
        adopted,
    };
    let (said, _) = rig.purge(scope("b", true)).await;
    assert!(said.contains("The configured groups are: a."), "{said}");
    assert!(rig.purge(scope("a", true)).await.1);
    assert_eq!(rig.names(), ["orphan", "staging", "database"]);
    assert!(rig.purge(scope("removed", false)).await.1);
    assert_eq!(rig.names(), ["staging", "database"]);
}

#[tokio::test(start_paused = true)]
async fn it_outlasts_lost_replies_throttling_and_a_lagging_listing() {
    let rig = Rig::new();
    rig.cloud.set_listing_lag(Duration::from_secs(10));
    rig.cloud.inject("GET /servers", Fault::Unreachable);
    let busy = Hetzner::refusal(503, "unavailable");
    for fault in [busy, Fault::LostReply, Fault::Unreachable] {
        rig.cloud.inject("DELETE /servers/{id}", fault);
    }
    let (said, succeeded) = rig.purge(Scope::default()).await;
    assert!(succeeded, "{said}");
    assert_eq!(rig.names(), ["adopted", "staging", "database"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_listing_is_never_nothing_to_remove() {
    for (operation, after_a_delete) in [
        ("GET /servers", false),
        ("GET /placement_groups", false),
        ("GET /servers", true),
    ] {
        let (rig, mut failing) = (Rig::new(), !after_a_delete);
        rig.cloud.choose_faults(move |call| {
            failing |= call.starts_with("DELETE");
            (failing && call == operation).then_some(Fault::Unreachable)
        });
        let (said, succeeded) = rig.purge(Scope::default()).await;
        assert!(!succeeded && !said.contains("Nothing"), "{said}");
        assert!(said.contains("a listing failed: cloud main"), "{said}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_protected_server_fails_it_but_does_not_stop_the_rest() {
    let rig = Rig::new();
    let ours = rig.cloud.server_id("ours").unwrap();
    rig.cloud.protect_server(ours, true);
    let (said, succeeded) = rig.purge(Scope::default()).await;
    assert!(!succeeded);
    let line = "still there: machine ours in main: the server is protected";
    assert!(said.contains(line), "{said}");
    assert_eq!(rig.names(), ["ours", "adopted", "staging", "database"]);
}

#[tokio::test(start_paused = true)]
async fn it_gives_up_on_an_autoscaler_that_keeps_ordering() {
    let rig = Rig::new();
    let orders = async {
        for index in 0.. {
            sleep(Duration::from_millis(700)).await;
            add(&rig.cloud, &format!("new-{index}"), &marks("prod", "a"));
        }
    };
    let (said, succeeded) = tokio::select! {
        biased;
        ended = rig.purge(Scope::default()) => ended,
        () = orders => unreachable!(),
    };
    assert!(said.contains("removed machine new-0"), "{said}");
    assert!(!succeeded && said.contains("an autoscaler running?"));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_no_group_adopts_any_more_is_named_and_kept() {
    let rig = Rig::new();
    add(&rig.cloud, "left", &[("hcloud/node-group", "former")]);
    let scope = Scope {
        group: None,
        adopted: true,
    };
    let (said, _) = rig.purge(scope).await;
    assert!(
        said.contains("Keeping 1 in group former: \"left\" is"),
        "{said}"
    );
    assert_eq!(rig.names(), ["staging", "database", "left"]);
}
