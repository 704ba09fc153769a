//! The bootstrap token of each machine, from its order until it is deleted.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::SignedDuration;
use rcgen::{CertificateParams, KeyPair, PublicKeyData};
use secrecy::ExposeSecret;

use super::*;
use crate::fleet::InstanceState;
use crate::kubernetes::discovery::ca_cert_hashes;
use crate::model::{Class, CloudError};
use crate::sim::Fault;

fn joining() -> Config {
    let join =
        json!({"distribution": "kubeadm", "endpoint": "10.0.1.2:6443", "perMachineToken": true});
    config(&[], &[group("a", json!({"userData": null, "join": join}))])
}

/// A certificate, and the hash of its key.
pub fn authority() -> (String, String) {
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::default().self_signed(&key).unwrap();
    let hash = ring::digest::digest(&ring::digest::SHA256, &key.subject_public_key_info());
    (certificate.pem(), format!("{hash:?}").to_lowercase())
}

fn cluster_info(bundle: &str) -> String {
    let cluster = json!({"certificate-authority-data": BASE64_STANDARD.encode(bundle)});
    json!({"clusters": [{"name": "", "cluster": cluster}]}).to_string()
}

async fn start() -> Rig {
    let rig = Rig::start(joining()).await;
    rig.cluster.world().cluster_info = Some(cluster_info(&authority().0));
    rig
}

impl Rig {
    fn token_count(&self) -> usize {
        self.cluster.world().tokens.len()
    }

    /// Whether the cluster would accept the token in the machine's user data.
    fn admits(&self, machine: &SimMachine) -> bool {
        let user_data = String::from_utf8_lossy(&machine.user_data);
        self.cluster.world().tokens.values().any(|token| {
            let text = format!("{}.{}", token.id, token.secret.expose_secret());
            self.clock.now() < token.expires && user_data.contains(&text)
        })
    }

    fn failure(&self) -> Option<CloudError> {
        let instances = self.instances("a");
        instances
            .into_iter()
            .find_map(|instance| match instance.state {
                InstanceState::Failed(error) => Some(error),
                _ => None,
            })
    }

    fn cancel(&self) {
        self.engine.decrease("a", NonZeroU32::MIN);
    }
}

#[test]
fn each_authority_of_a_rotation_gets_a_hash() {
    let (old, old_hash) = authority();
    let (new, new_hash) = authority();

    let hashes = ca_cert_hashes(&cluster_info(&(old + &new)));
    assert_eq!(hashes, [old_hash, new_hash]);
    for broken in ["", "[", &cluster_info("no certificate")] {
        assert_eq!(ca_cert_hashes(broken), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn each_machine_has_its_own_token_until_a_while_after_it_has_joined() {
    let mut rig = start().await;

    let latest = rig.clock.now() + SignedDuration::from_mins(31);
    let machines = rig.boot("a", 3).await;
    assert_eq!((rig.token_count(), rig.calls("cluster_info")), (3, 1));

    for token in rig.cluster.world().tokens.values() {
        assert_eq!(
            (token.id.len(), token.secret.expose_secret().len()),
            (6, 16)
        );
        assert!(token.expires < latest);
    }
    rig.join(&machines[0], "1Gi");
    rig.run(20).await;
    assert!(machines.iter().all(|machine| rig.admits(machine)));

    rig.run(20).await;
    let admitted: Vec<bool> = machines.iter().map(|machine| rig.admits(machine)).collect();
    assert_eq!(admitted, [false, true, true]);

    rig.run(1800).await;
    assert_eq!((rig.token_count(), rig.calls("delete_token")), (0, 3));
}

#[tokio::test(start_paused = true)]
async fn a_token_goes_with_a_machine_that_is_deleted_or_vanishes() {
    let mut rig = start().await;
    let machines = rig.boot("a", 2).await;
    rig.delete("a", unregistered(&machines[0]));
    rig.cloud.remove_server(machines[1].id.parse().unwrap());
    rig.run(120).await;
    assert_eq!(rig.token_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_token_goes_with_an_order_that_is_refused_or_cancelled() {
    let mut rig = start().await;
    rig.cloud.set_down(true);
    rig.order("a", 1).await;
    rig.run(60).await;
    assert_eq!((rig.token_count(), rig.calls("create_token")), (1, 1));
    rig.cancel();
    rig.cloud.set_down(false);
    rig.run(150).await;
    assert_eq!((rig.token_count(), rig.cloud.server_count()), (0, 0));

    rig.cloud.set_sold_out("cpx22", "fsn1", true);
    rig.order("a", 5).await;
    rig.run(10).await;
    assert_eq!((rig.token_count(), rig.calls("create_token")), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_appears_after_its_order_was_cancelled_or_dropped_can_join() {
    for is_dropped in [false, true] {
        let mut rig = start().await;

        let delay = Duration::from_secs(100);
        rig.cloud.inject("POST /servers", Fault::LateRequest(delay));
        rig.order("a", 1).await;
        if is_dropped {
            rig.cloud.choose_faults(|_| Some(Fault::Unreachable));
            sleep(Duration::from_secs(70)).await;
            rig.cloud.choose_faults(|_| None);
        } else {
            rig.cancel();
        }
        rig.run(200).await;
        let machine = rig.cloud.machines().remove(0);
        assert!(rig.admits(&machine));

        rig.join(&machine, "1Gi");
        rig.run(45).await;
        assert_eq!(rig.token_count(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_order_waits_for_the_api_server_and_a_lost_reply_makes_no_second_token() {
    let mut rig = start().await;
    rig.cluster.world().down = true;
    rig.order("a", 1).await;
    rig.run(120).await;
    assert_eq!((rig.cloud.server_count(), rig.failure()), (0, None));

    rig.cluster.world().down = false;
    rig.cluster.world().lose_reply.insert("create_token");
    rig.run(40).await;
    assert_eq!((rig.token_count(), rig.calls("create_token")), (1, 2));
    assert!(rig.admits(&rig.cloud.machines()[0]));
}

#[tokio::test(start_paused = true)]
async fn a_missing_permission_fails_the_order_with_the_remedy() {
    let mut rig = start().await;
    rig.cluster.world().forbidden.insert("create_token");
    rig.order("a", 1).await;
    rig.run(30).await;
    let error = rig.failure().unwrap();
    assert_eq!(error.class, Class::Denied);
    assert!(error.message.contains("create secrets in kube-system"));
    assert_eq!(
        (rig.cloud.server_count(), rig.calls("delete_token")),
        (0, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn the_next_process_removes_the_tokens_but_only_once_it_is_active() {
    let mut rig = start().await;
    let machines = rig.boot("a", 2).await;
    rig.join(&machines[0], "1Gi");
    let mut rig = rig.crash(joining()).await;
    sleep(Duration::from_secs(120)).await;
    assert_eq!(rig.token_count(), 2);

    rig.run(45).await;
    assert!(!rig.admits(&machines[0]) && rig.admits(&machines[1]));

    rig.run(1800).await;
    assert_eq!((rig.token_count(), rig.calls("delete_token")), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn k3s_and_rke2_get_a_token_that_pins_the_clusters_authority() {
    let certificate = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    let hash = ring::digest::digest(&ring::digest::SHA256, certificate.as_bytes());

    for (distribution, release) in [("k3s", "v1.34.1+k3s1"), ("rke2", "v1.34.1+rke2r1")] {
        let join = json!({
            "distribution": distribution,
            "endpoint": "10.0.1.2",
            "release": release,
            "perMachineToken": true,
        });
        let groups = [group("a", json!({"userData": null, "join": join}))];
        let mut rig = Rig::start(config(&[], &groups)).await;
        rig.cluster.world().root_ca = Some(certificate.clone());

        let machine = rig.boot("a", 1).await.remove(0);
        let token = rig.cluster.world().tokens.values().next().cloned().unwrap();
        let whole = format!(
            "K10{}::{}.{}",
            hex::encode(hash),
            token.id,
            token.secret.expose_secret()
        );
        assert!(String::from_utf8_lossy(&machine.user_data).contains(&whole));
        assert_eq!(token.distribution.name(), distribution);

        rig.join(&machine, "1Gi");
        rig.run(60).await;
        assert_eq!(rig.token_count(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_lasts_as_long_as_the_autoscaler_waits_for_a_node() {
    let mut rig = start().await;
    let flags = crate::model::Options {
        provision_time: Some(Duration::from_mins(45)),
        ..Default::default()
    };
    rig.engine.note_default_options(AUTOSCALER, flags);

    let machine = rig.boot("a", 1).await.remove(0);
    rig.run(44 * 60).await;
    assert!(rig.admits(&machine));
}
