//! Tests of a purge against the simulated Hetzner.

use std::cell::RefCell;

use serde_json::json;

use super::*;
use crate::clock::Clock;
use crate::settings::{ConfigEnvironment, Inputs};
use crate::sim::hetzner::{Hetzner, Id, NewServer, TOKEN};
use crate::sim::{Api, Fault, Simulator};

struct Rig {
    cloud: Simulator<Hetzner>,
    config: Config,
    wiring: Wiring,
}

struct Run {
    /// Everything that the user would see, including an error.
    output: String,
    succeeded: bool,
}

impl Rig {
    /// Configures two clouds that are the same project. The project has the servers `ours`, `orphan`
    /// and `adopted`, and two that do not belong to the cluster.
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
        let surroundings = ConfigEnvironment {
            variables: [("HCLOUD_TOKEN".to_owned(), TOKEN.to_owned())].into(),
            ..ConfigEnvironment::default()
        };
        let config = Config::parse(&file.to_string(), &surroundings, &Inputs::default());

        let clock = Clock::simulated();
        let cloud = Simulator::new(Hetzner::new(clock));
        add_server(&cloud, "ours", &ownership_labels("prod", "a"));
        add_server(&cloud, "orphan", &ownership_labels("prod", "removed"));
        add_server(&cloud, "adopted", &[("hcloud/node-group", "a")]);
        add_server(&cloud, "staging", &ownership_labels("staging", "a"));
        add_server(&cloud, "database", &[]);

        let wiring = Wiring::simulated(clock, cloud.clone());
        Self {
            cloud,
            config: config.unwrap_or_else(|errors| panic!("{errors}")),
            wiring,
        }
    }

    async fn purge(&self, scope: Scope) -> Run {
        let purge = Purge::new(&self.config, &self.wiring, scope).unwrap();
        let survey = purge.first_survey().await;

        let output = RefCell::new(purge.describe(&survey));
        let print = |line: String| output.borrow_mut().push_str(&(line + "\n"));
        let result = purge.remove(survey, &print, &|_| ()).await;
        if let Err(error) = &result {
            print(error.to_string());
        }

        Run {
            output: output.into_inner(),
            succeeded: result.is_ok(),
        }
    }

    fn server_names(&self) -> Vec<String> {
        let machines = self.cloud.machines().into_iter();
        machines.map(|machine| machine.name).collect()
    }
}

fn ownership_labels<'a>(cluster: &'a str, group: &'a str) -> [(&'a str, &'a str); 2] {
    [("davit/cluster", cluster), ("davit/node-group", group)]
}

fn add_server(cloud: &Simulator<Hetzner>, name: &str, labels: &[(&str, &str)]) -> Id {
    cloud.add_server(NewServer {
        labels,
        ..NewServer::named(name)
    })
}

#[track_caller]
fn assert_printed(run: &Run, expected: &str) {
    assert!(run.output.contains(expected), "{}", run.output);
}

#[tokio::test(start_paused = true)]
async fn it_lists_with_cost_and_removes_only_what_davit_made() {
    let rig = Rig::new();
    let labels = ownership_labels("prod", "a");
    rig.cloud.add_placement_group("a-1", &labels);

    let run = rig.purge(Scope::default()).await;

    insta::assert_snapshot!(run.output);
    assert!(run.succeeded);
    assert_eq!(rig.server_names(), ["adopted", "staging", "database"]);
}

#[tokio::test(start_paused = true)]
async fn a_group_narrows_it_and_a_flag_widens_it_to_adopted_servers() {
    let rig = Rig::new();
    let scope = |group: &str, includes_adopted| Scope {
        group: Some(group.to_owned()),
        includes_adopted,
    };

    let run = rig.purge(scope("b", true)).await;
    assert_printed(&run, "The configured groups are: a.");

    assert!(rig.purge(scope("a", true)).await.succeeded);
    assert_eq!(rig.server_names(), ["orphan", "staging", "database"]);

    assert!(rig.purge(scope("removed", false)).await.succeeded);
    assert_eq!(rig.server_names(), ["staging", "database"]);
}

#[tokio::test(start_paused = true)]
async fn it_survives_lost_replies_throttling_and_a_lagging_listing() {
    let rig = Rig::new();
    rig.cloud.set_listing_lag(Duration::from_secs(10));
    rig.cloud.inject("GET /servers", Fault::Unreachable);
    let busy = Hetzner::refusal(503, "unavailable");
    for fault in [busy, Fault::LostReply, Fault::Unreachable] {
        rig.cloud.inject("DELETE /servers/{id}", fault);
    }

    let run = rig.purge(Scope::default()).await;

    assert!(run.succeeded, "{}", run.output);
    assert_eq!(rig.server_names(), ["adopted", "staging", "database"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_listing_is_never_nothing_to_remove() {
    for (operation, after_a_delete) in [
        ("GET /servers", false),
        ("GET /placement_groups", false),
        ("GET /servers", true),
    ] {
        let rig = Rig::new();
        let mut is_failing = !after_a_delete;
        rig.cloud.choose_faults(move |call| {
            is_failing |= call.starts_with("DELETE");
            (is_failing && call == operation).then_some(Fault::Unreachable)
        });

        let run = rig.purge(Scope::default()).await;

        assert!(!run.succeeded, "{}", run.output);
        assert!(!run.output.contains("Nothing"), "{}", run.output);
        assert_printed(&run, "a listing failed: cloud main");
    }
}

#[tokio::test(start_paused = true)]
async fn a_protected_server_fails_it_but_does_not_stop_the_rest() {
    let rig = Rig::new();
    let ours = rig.cloud.server_id("ours").unwrap();
    rig.cloud.protect_server(ours, true);

    let run = rig.purge(Scope::default()).await;

    assert!(!run.succeeded);
    assert_printed(
        &run,
        "still there: machine ours in main: the server is protected",
    );
    assert_eq!(
        rig.server_names(),
        ["ours", "adopted", "staging", "database"]
    );
}

#[tokio::test(start_paused = true)]
async fn it_gives_up_on_an_autoscaler_that_keeps_ordering() {
    let rig = Rig::new();
    let orders = async {
        let labels = ownership_labels("prod", "a");
        for index in 0.. {
            sleep(Duration::from_millis(700)).await;
            add_server(&rig.cloud, &format!("new-{index}"), &labels);
        }
    };

    let run = tokio::select! {
        biased;
        run = rig.purge(Scope::default()) => run,
        () = orders => unreachable!(),
    };

    assert!(!run.succeeded);
    assert_printed(&run, "removed machine new-0");
    assert_printed(&run, "an autoscaler running?");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_no_group_adopts_any_more_is_named_and_kept() {
    let rig = Rig::new();
    add_server(&rig.cloud, "left", &[("hcloud/node-group", "former")]);
    let scope = Scope {
        group: None,
        includes_adopted: true,
    };

    let run = rig.purge(scope).await;

    assert_printed(&run, "Keeping 1 in group former: \"left\" is");
    assert_eq!(rig.server_names(), ["staging", "database", "left"]);
}
