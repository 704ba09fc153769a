//! The chart's pod, with davit's image and the real autoscaler, on a guest.

use std::path::PathBuf;

use anyhow::ensure;
use davit::testing::hetzner;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::guest::{BOOT_TIME, Boot, Guest, built};
use crate::image;
use crate::network::{CONTROL_PLANE, Network};
use crate::site::{SERVICE_ADDRESS, Site, TOKEN};
use support::{eventually_within, run_with_input};

/// The simulator's port on the guest's loopback, and on the way there.
const CLOUD_PORT: u16 = 8443;

fn program(variable: &str) -> PathBuf {
    std::env::var_os(variable).expect(variable).into()
}

async fn relay(to: String) -> AbortOnDropHandle<()> {
    let listener = TcpListener::bind((CONTROL_PLANE, CLOUD_PORT))
        .await
        .unwrap();
    AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut far = TcpStream::connect(&to).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    }))
}

/// A node that no group owns, with the images, and with one rule in place of kube-proxy.
async fn boot_first_node(site: &Site) -> Guest {
    let dir = site.plane.dir();
    let images = [
        image::of_davit(&program("DAVIT_BIN"), dir),
        image::of_static_program(
            "cluster-autoscaler",
            &program("CLUSTER_AUTOSCALER_BIN"),
            dir,
        ),
        image::of_static_program("pause", &built("pause"), dir),
    ];
    let boot = Boot {
        name: "first",
        id: "1",
        networks: &[Network::Public, Network::Private],
        files: &images,
        ..Boot::default()
    };
    let guest = Guest::boot(&boot, &site.dir);
    guest
        .until("cloud-init status --wait || :; ip route get 10.0.0.2 | grep 'src 10'")
        .await;
    let api = format!("{CONTROL_PLANE}:{}", site.api_port());
    let steps = [
        "mount LABEL=cidata /mnt".to_owned(),
        "for image in /mnt/*.tar; do ctr -n k8s.io images import $image; done".to_owned(),
        format!("iptables -t nat -A OUTPUT -d {SERVICE_ADDRESS} -p tcp -j DNAT --to {api}"),
        format!(
            "systemd-run --socket-property=ListenStream=127.0.0.1:{CLOUD_PORT} \
             /usr/lib/systemd/systemd-socket-proxyd {CONTROL_PLANE}:{CLOUD_PORT}"
        ),
        format!("kubeadm join {api} --token {TOKEN} --discovery-token-unsafe-skip-ca-verification"),
    ];
    for step in steps {
        guest.run(&step).await;
    }
    site.ready_node("first").await;
    guest
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/boot/run"]
async fn the_charts_pod_scales_a_group_from_0_to_1_and_back() {
    let site = Site::start("chart").await;
    let kubectl = |line: &str| site.plane.kubectl(&Vec::from_iter(line.split(' ')));
    let simulator = site.served.endpoint.split('/').nth(2).unwrap();
    let _relay = relay(simulator.to_owned()).await;
    let _first = boot_first_node(&site).await;
    kubectl("label node first node-role.kubernetes.io/control-plane=");
    kubectl(&format!(
        "create secret generic cloud --from-literal=token={}",
        hetzner::TOKEN
    ));

    let keys = json!({"join": site.kubeadm_join(), "labels": {"pool": "general"}});
    let mut config = site.config(&format!("http://127.0.0.1:{CLOUD_PORT}/v1"), keys);
    config["kubernetes"] = json!({"deleteNodes": true});
    let image = |name: &str| json!({"repository": format!("localhost/{name}"), "tag": "1", "pullPolicy": "Never"});
    let values = json!({
        "config": config,
        "credentials": {"existingSecret": "cloud"},
        "hostNetwork": true,
        "image": image("davit"),
        "autoscaler": {
            "image": image("cluster-autoscaler"),
            "extraArgs": {"scale-down-unneeded-time": "10s", "scale-down-delay-after-add": "10s"},
        },
    });
    let mut helm = site.plane.command("helm");
    helm.args([
        "install",
        "davit",
        concat!(env!("CARGO_MANIFEST_DIR"), "/charts/davit"),
    ]);
    helm.args(["--values=-", "--wait", "--timeout=15m"]);
    tokio::task::block_in_place(|| run_with_input(&mut helm, &values.to_string()).success());

    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "work"},
        "spec": {
            "nodeSelector": {"pool": "general"},
            "containers": [{"name": "work", "image": "localhost/pause:1", "imagePullPolicy": "Never"}],
        },
    });
    site.plane.apply(&pod.to_string());
    let name = site.guest().await.0;
    site.ready_node(&name).await;
    kubectl(&format!(
        "wait pod work --for=jsonpath={{.spec.nodeName}}={name} --timeout=5m"
    ));

    kubectl("delete pod work --force");
    eventually_within(BOOT_TIME, "the server and its Node to go", async || {
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        ensure!(site.hetzner.server_count() == 0, "the server is there");
        ensure!(
            kubectl("get nodes -o name") == "node/first\n",
            "its Node is there"
        );
        Ok(())
    })
    .await;
    assert_eq!(site.hetzner.accepted_create_count(), 1);
    let log = kubectl("logs deployment/davit");
    assert!(log.contains(&format!("removed Node {name}")), "{log}");
}
