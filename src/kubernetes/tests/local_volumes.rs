//! Machines that hold the data of a claimed PersistentVolume.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};

use super::*;
use crate::fleet::Kind;
use crate::kubernetes::stream::Watched;
use crate::scheduling::ObjectName;
use crate::status::FleetReport;

const HELD: u32 = 1_000_000;
const HOSTNAME: &str = "kubernetes.io/hostname";

/// A volume as k3s's default storage class makes it, with `changes` laid over its spec.
fn volume(key: &str, value: &str, changes: Value) -> Value {
    let expression = json!({"key": key, "operator": "In", "values": [value]});
    let mut spec = json!({
        "hostPath": {"path": "/var/lib/rancher/k3s/storage/db"},
        "claimRef": {"namespace": "shop", "name": "data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}},
    });
    let keys = spec.as_object_mut().unwrap();
    keys.extend(changes.as_object().unwrap().clone());
    json!({"metadata": {"name": "db"}, "spec": spec})
}

impl Rig {
    fn put_volume(&self, volume: Value) {
        let volume: PersistentVolume = serde_json::from_value(volume).unwrap();
        let name = ObjectName::cluster_wide("db");
        let mut world = self.cluster.world();
        world.put(Kind::PersistentVolumes, name, volume.into_record());
    }

    pub fn tie_volume_to(&self, machine: &SimMachine) {
        self.put_volume(volume(HOSTNAME, &machine.name, json!({})));
    }

    fn minimum_for(&self, machine: &SimMachine) -> u32 {
        let answer = self.engine.observe_node(AUTOSCALER, &node_ref(machine));
        answer.unwrap().min_size
    }

    async fn with_one_node(changes: Value) -> (Self, SimMachine) {
        let mut rig = Self::start(config(&[], &[group("a", changes)])).await;
        let machine = rig.boot("a", 1).await.remove(0);
        rig.join(&machine, "3Gi");
        rig.run(10).await;
        (rig, machine)
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_claimed_volume_on_the_machine_itself_holds_it() {
    let (mut rig, machine) = Rig::with_one_node(json!({})).await;

    let labels = [
        ("zone", "fsn1"),
        ("disk", "ssd"),
        ("openebs.io/nodeid", "7"),
    ];
    rig.cluster.world().edit_node(&machine.name, |node| {
        node.labels = labels.into_iter().collect()
    });

    let csi = || json!({"hostPath": null, "csi": {"driver": "d", "volumeHandle": "1"}});
    let mut released = volume(HOSTNAME, &machine.name, json!({}));
    released["status"] = json!({"phase": "Released"});
    for (volume, is_held) in [
        (volume(HOSTNAME, &machine.name, json!({})), true),
        (volume(HOSTNAME, "another", json!({})), false),
        (
            volume("topology.topolvm.io/node", &machine.name, csi()),
            true,
        ),
        (volume("openebs.io/nodeid", "7", csi()), true),
        (volume("zone", "fsn1", csi()), false),
        (volume("disk", "ssd", json!({})), true),
        (volume("disk", "hdd", json!({})), false),
        (
            volume(HOSTNAME, &machine.name, json!({"claimRef": null})),
            false,
        ),
        (released, false),
    ] {
        rig.put_volume(volume.clone());
        rig.run(5).await;
        assert_eq!(rig.minimum_for(&machine) == HELD, is_held, "{volume}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_volume_that_selects_a_label_still_holds_its_machine_long_after_the_node_is_deleted() {
    let (mut rig, machine) = Rig::with_one_node(json!({})).await;
    rig.cluster.world().edit_node(&machine.name, |node| {
        node.labels = [("disk", "ssd")].into_iter().collect()
    });
    rig.put_volume(volume("disk", "ssd", json!({})));
    rig.run(5).await;

    rig.cluster.world().nodes.clear();
    rig.run(3600).await;

    let nodes = [unregistered(&machine)];
    let refusal = rig.engine.delete_nodes(AUTOSCALER, "a", &nodes);
    assert!(
        refusal
            .unwrap_err()
            .to_string()
            .contains("PersistentVolume db")
    );
}

#[tokio::test(start_paused = true)]
async fn a_volume_that_matches_no_node_holds_a_machine_that_lost_its_node_before_a_restart() {
    let (rig, machine) = Rig::with_one_node(json!({})).await;
    rig.put_volume(volume("disk", "ssd", json!({})));
    rig.cluster.world().nodes.clear();
    let mut rig = rig.crash(config(&[], &[group("a", json!({}))])).await;
    rig.run(60).await;

    let nodes = [unregistered(&machine)];
    let refusal = rig.engine.delete_nodes(AUTOSCALER, "a", &nodes);
    assert!(
        refusal
            .unwrap_err()
            .to_string()
            .contains("PersistentVolume db")
    );

    rig.cluster.world().put_node("other", "");
    rig.cluster.world().edit_node("other", |node| {
        node.labels = [("disk", "ssd")].into_iter().collect()
    });
    rig.run(5).await;
    rig.engine.delete_nodes(AUTOSCALER, "a", &nodes).unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_volume_of_an_ephemeral_claim_holds_nothing() {
    let (mut rig, machine) = Rig::with_one_node(json!({})).await;
    let owner =
        json!({"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1", "controller": true});
    let claim = json!({"metadata": {"ownerReferences": [owner]}});
    let claim: PersistentVolumeClaim = serde_json::from_value(claim).unwrap();
    let name = ObjectName::new("shop", "data");
    rig.cluster
        .world()
        .put(Kind::PersistentVolumeClaims, name, claim.into_record());

    rig.tie_volume_to(&machine);
    rig.run(5).await;
    assert_eq!(rig.minimum_for(&machine), 0);
}

#[tokio::test(start_paused = true)]
async fn a_delete_is_refused_even_without_a_node_or_an_api_server_until_the_volume_goes() {
    let (mut rig, machine) = Rig::with_one_node(json!({})).await;
    rig.tie_volume_to(&machine);
    rig.run(5).await;
    let [report] = FleetReport::of(&rig.engine).protected.try_into().unwrap();
    assert_eq!((&*report.volume, &*report.claim), ("db", "shop/data"));

    rig.cluster.world().nodes.clear();
    rig.run(30).await;
    rig.cluster.world().down = true;
    rig.run(120).await;
    for node in [unregistered(&machine), node_ref(&machine)] {
        let refusal = rig.engine.delete_nodes(AUTOSCALER, "a", &[node]);
        assert!(format!("{refusal:?}").contains("PersistentVolume db"));
    }

    rig.cluster.world().down = false;
    rig.cluster
        .world()
        .remove(Kind::PersistentVolumes, &ObjectName::cluster_wide("db"));
    rig.run(70).await;
    rig.delete("a", unregistered(&machine));
    rig.run(10).await;
    assert_eq!(rig.cloud.server_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_delete_that_comes_before_the_volumes_are_known_waits_for_them() {
    for after_outage in [false, true] {
        let (rig, machine) = Rig::with_one_node(json!({})).await;
        rig.tie_volume_to(&machine);
        rig.cluster.world().down = after_outage;
        let mut rig = rig.crash(config(&[], &[group("a", json!({}))])).await;
        if after_outage {
            rig.run(130).await;
            rig.cluster.world().down = false;
        }

        rig.engine.refresh(AUTOSCALER).await.unwrap();
        rig.delete("a", node_ref(&machine));
        rig.run(120).await;
        assert_eq!(rig.cloud.server_count(), 1);
        assert_eq!(rig.minimum_for(&machine), HELD);
    }
}

#[tokio::test(start_paused = true)]
async fn the_key_and_the_annotation_each_give_up_the_data() {
    for protects in [false, true] {
        let (mut rig, machine) = Rig::with_one_node(json!({"protectLocalVolumes": protects})).await;
        rig.tie_volume_to(&machine);
        let node = node_ref(&machine);
        rig.cluster
            .world()
            .put_node(&node.name, &node.provider_id)
            .is_forced = protects;
        rig.run(5).await;

        rig.delete("a", node);
        rig.run(10).await;
        assert_eq!(rig.cloud.server_count(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn without_the_permission_groups_shrink_and_the_status_says_what_is_off() {
    let (rig, machine) = Rig::with_one_node(json!({})).await;
    rig.cluster.world().forbidden.insert("persistentvolumes");
    let mut rig = rig.crash(config(&[], &[group("a", json!({}))])).await;
    rig.run(15).await;

    rig.delete("a", node_ref(&machine));
    rig.run(10).await;
    assert_eq!(rig.cloud.server_count(), 0);
    let problem = FleetReport::of(&rig.engine).protection_problem.unwrap();
    assert!(problem.denied && problem.message.contains("list persistentvolumes"));
}
