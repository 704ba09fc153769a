//! A translated config at work on a simulated project that the in-tree provider has filled.

use std::sync::Arc;

use super::*;
use crate::backend::{Context, Order};
use crate::clock::Clock;
use crate::model::Rendered;
use crate::sim::Simulator;
use crate::sim::hetzner::{self, Hetzner, NETWORK_ID, NewServer};

#[tokio::test(start_paused = true)]
async fn old_servers_are_adopted_and_new_ones_suit_the_way_back() {
    let clock = Clock::simulated();
    let cloud = Simulator::new(Hetzner::new(clock));

    for (name, group) in [("pool-1a2b", "pool"), ("other-3c4d", "other")] {
        cloud.add_server(NewServer {
            labels: &[("hcloud/node-group", group)],
            networks: &[NETWORK_ID],
            ..NewServer::named(name)
        });
    }
    let entry = json!({"cloudInit": KOPS_SCRIPT, "serverLabels": {"kops.k8s.io/cluster": "demo"}});
    let json = json!({"imagesForArch": {"amd64": "ubuntu-24.04"}, "nodeConfigs": {"pool": entry}});
    let variables = [
        ("HCLOUD_TOKEN", hetzner::TOKEN),
        ("HCLOUD_CLUSTER_CONFIG", &base64(json.to_string())),
        ("HCLOUD_NETWORK", &NETWORK_ID.to_string()),
        ("HCLOUD_FIREWALL", "nodes"),
        ("HCLOUD_SSH_KEY", "ops"),
    ];
    let config = drop_in(&["--nodes=0:3:CX23:FSN1:pool"], &variables).unwrap();
    let backend = config.clouds["main"].account.connect(Context {
        cluster: config.cluster.clone(),
        transport: Arc::new(cloud.clone()),
        clock,
    });

    backend.resolve(None).await.unwrap();
    let machines = backend.list().await.unwrap().machines;

    let names: Vec<&str> = machines.iter().map(|machine| &*machine.name).collect();
    assert_eq!(names, ["pool-1a2b"]);
    assert_eq!(cloud.server_count(), 2);

    let group = &config.groups[0];
    let order = Order {
        name: "pool-5e6f".into(),
        group: Arc::clone(group),
        member: group.name.text().into(),
        replaces: None,
        user_data: Rendered {
            bytes: group.user_data.sample(group),
            ..Rendered::default()
        },
    };
    backend.create(&order).await.unwrap();

    let request = cloud
        .create_request(cloud.server_id("pool-5e6f").unwrap())
        .unwrap();
    assert_eq!(request["user_data"], KOPS_SCRIPT);
    assert_eq!(request["labels"]["hcloud/node-group"], "pool");
    assert_eq!(request["labels"]["kops.k8s.io/cluster"], "demo");
    assert_eq!(request["networks"], json!([NETWORK_ID]));
    assert_eq!(
        request["firewalls"],
        json!([{"firewall": hetzner::FIREWALL_ID}])
    );
}
