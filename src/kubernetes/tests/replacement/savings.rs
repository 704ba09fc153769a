//! The replacement of machines that are needlessly expensive.

use super::*;
use crate::fleet::{Kind, Record};
use crate::scheduling::{Claim, NodeSelector, NodeTerm, ObjectName, Requirement, Selector, Volume};

impl Rig {
    /// Gives the machine's pod a volume that can be attached anywhere in one location.
    fn bind_volume_in(&self, location: &str, machine: &SimMachine) {
        let term = NodeTerm {
            labels: Selector(vec![Requirement::one_of(
                "topology.kubernetes.io/region",
                [location],
            )]),
            ..NodeTerm::default()
        };
        let volume = Volume {
            name: "disk".into(),
            affinity: Some(NodeSelector(vec![term])),
            ..Volume::default()
        };
        let claim = Claim {
            volume: Some("disk".into()),
            ..Claim::default()
        };

        let mut world = self.cluster.world();
        world.put(
            Kind::PersistentVolumes,
            ObjectName::cluster_wide("disk"),
            Record::Volume(volume),
        );
        world.put(
            Kind::PersistentVolumeClaims,
            ObjectName::new("shop", "data"),
            Record::Claim(claim),
        );
        world.put_pod(Pod {
            claims: ["data".into()].into(),
            ..pod_on(machine, "1500m")
        });
    }
}

#[tokio::test(start_paused = true)]
async fn a_saving_takes_the_cheapest_type_that_fits_and_is_never_a_loss() {
    let types = json!({"machineType": ["cx43", "cx33", "cx23"], "strategy": "cheapest"});
    let cheaper = || replacing(json!({"cheaper": true}), types.clone());

    for (cpu, cx43_cents, expected) in [
        ("1", 1599, Some("cx23")),
        ("3", 1599, Some("cx33")),
        ("5", 1599, None),
        ("3", 900, None),
    ] {
        let mut rig = Rig::start(cheaper()).await;

        for (name, cents) in [("cx23", 549), ("cx33", 849), ("cx43", cx43_cents)] {
            rig.cloud.set_price(name, cents);
        }
        rig.reload(cheaper()).await;
        let old = rig.boot("a-cx43-fsn1", 1).await.remove(0);
        rig.join(&old, "15Gi");
        rig.load(&old, cpu);
        rig.cloud.set_price("cx43", 1599);
        rig.reload(cheaper()).await;
        rig.run(9 * MINUTE).await;
        assert!(rig.successors().is_empty());

        rig.run(3 * MINUTE).await;
        let bought = rig.successors().pop().map(|machine| machine.machine_type);
        assert_eq!(bought.as_deref(), expected, "{cpu} CPUs at {cx43_cents}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_from_before_the_rise_and_a_volume_elsewhere_are_no_saving() {
    let members = json!({"machineType": ["cx23", "cpx22"], "location": ["fsn1", "nbg1"]});
    let mut rig = Rig::start(replacing(json!({"cheaper": true}), members.clone())).await;
    rig.cloud.set_available("cx23", "nbg1", false);
    for (name, days) in [("ancient", 300), ("stateful", 2), ("plain", 1)] {
        rig.cloud.add_server(NewServer {
            server_type: "cpx22",
            location: "nbg1",
            labels: &[("davit/cluster", "prod"), ("davit/node-group", "a")],
            age: std::time::Duration::from_hours(days * 24),
            ..NewServer::named(name)
        });
    }

    for machine in rig.cloud.machines() {
        rig.join(&machine, "3Gi");
        rig.load(&machine, "1500m");
    }
    rig.bind_volume_in("nbg1", &rig.cloud.machines()[1]);
    rig.reload(replacing(json!({"cheaper": true, "budget": 3}), members))
        .await;
    rig.run(13 * MINUTE).await;

    let [new] = rig.successors().try_into().unwrap();
    assert_eq!(
        [
            &new.labels["davit/replaces"],
            &new.machine_type,
            &new.location
        ],
        ["plain", "cx23", "fsn1"]
    );
}

#[tokio::test(start_paused = true)]
async fn an_empty_node_gets_no_cheaper_successor_when_its_paid_hour_ends() {
    let changes =
        json!({"machineType": ["cx43", "cx23"], "strategy": "cheapest", "holdPaidHour": true});
    let mut rig = Rig::start(replacing(json!({"cheaper": true}), changes)).await;
    let old = rig.boot("a-cx43-fsn1", 1).await.remove(0);
    rig.join(&old, "15Gi");

    rig.run(70 * MINUTE).await;
    assert_eq!(rig.successors(), []);
}
