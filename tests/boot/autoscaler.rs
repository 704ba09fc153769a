//! The README's way in: `davit init` beside a worker, then the chart's pod with davit's image and the
//! real autoscaler on that worker.

use std::path::PathBuf;
use std::process::Command;

use anyhow::ensure;
use davit::testing::hetzner::{self, NETWORK_ID, NewServer};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::block_in_place;
use tokio_util::task::AbortOnDropHandle;

use crate::guest::{BOOT_TIME, Boot, Guest};
use crate::image;
use crate::network::{CONTROL_PLANE, Network, SERVICE_ADDRESS};
use crate::site::{Site, TOKEN};
use support::{eventually_within, run, run_with_input};

fn program(variable: &str) -> PathBuf {
    std::env::var_os(variable).expect(variable).into()
}

fn simulator_port(site: &Site) -> u16 {
    let endpoint = url::Url::parse(&site.served.endpoint).unwrap();
    endpoint.port().unwrap()
}

/// Together with a proxy in the guest, it makes the simulator's loopback endpoint work there too.
async fn relay(port: u16) -> AbortOnDropHandle<()> {
    let listener = TcpListener::bind((CONTROL_PLANE, port)).await.unwrap();
    AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut far = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    }))
}

/// A worker that someone has made from a snapshot, with one rule in place of kube-proxy.
async fn boot_first_node(site: &Site) -> Guest {
    let dir = site.plane.dir();
    let mut images = site.images.clone();
    images.push(image::of_davit(&program("DAVIT_BIN"), dir));
    images.push(image::of_static_program(
        "cluster-autoscaler",
        &program("CLUSTER_AUTOSCALER_BIN"),
        dir,
    ));
    let boot = Boot {
        name: "first",
        id: "1",
        networks: &[Network::Public, Network::Private],
        files: &images,
        ..Boot::default()
    };
    let guest = Guest::boot(&boot, &site.dir);
    guest
        .until("cloud-init status --wait || :; systemctl start import-images")
        .await;
    let address = guest
        .until(r"ip route get 10.0.0.2 | grep -Po 'src \K10\S+'")
        .await;

    let (api, port) = (
        format!("{CONTROL_PLANE}:{}", site.api_port()),
        simulator_port(site),
    );
    let flags = format!("--node-ip={address} --system-reserved=memory=200Mi");
    let steps = [
        format!("iptables -t nat -A OUTPUT -d {SERVICE_ADDRESS} -p tcp -j DNAT --to {api}"),
        format!(
            "systemd-run --socket-property=ListenStream=127.0.0.1:{port} \
             /usr/lib/systemd/systemd-socket-proxyd {CONTROL_PLANE}:{port}"
        ),
        format!("sed -i 's/--config=/{flags} &/' /etc/systemd/system/kubelet.service"),
        "systemctl daemon-reload".to_owned(),
        format!("kubeadm join {api} --token {TOKEN} --discovery-token-unsafe-skip-ca-verification"),
    ];
    for step in steps {
        guest.run(&step).await;
    }
    site.ready_node("first").await;

    let snapshot = site.hetzner.add_snapshot("node", "x86", &[]).to_string();
    let server = site.hetzner.add_server(NewServer {
        image: Some(&snapshot),
        networks: &[NETWORK_ID],
        ..NewServer::named("first")
    });
    let mut interfaces = site.hetzner.server_json(server).unwrap()["private_net"].take();
    interfaces[0]["ip"] = address.into();
    site.hetzner
        .patch_server(server, &json!({"private_net": interfaces}));
    guest
}

/// Runs davit with a kubeconfig and a token, and with the simulator in place of Hetzner.
fn davit(site: &Site, args: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_davit"));
    command.env_clear().current_dir(&site.dir);
    command.env("KUBECONFIG", site.plane.kubeconfig());
    command.env("HCLOUD_TOKEN", hetzner::TOKEN);
    command.env("HCLOUD_ENDPOINT", &site.served.endpoint);

    let output = block_in_place(|| run(command.args(args.split(' '))));
    eprintln!("{}{}", output.stderr, output.stdout);
    output.success()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/boot/run"]
async fn what_init_writes_passes_a_trial_and_scales_from_0_to_1_and_back() {
    let site = Site::start("chart").await;
    let kubectl = |line: &str| site.plane.kubectl(&Vec::from_iter(line.split(' ')));
    let _relay = relay(simulator_port(&site)).await;
    let first = boot_first_node(&site).await;

    davit(&site, "init --yes --format=helm");
    let values = std::fs::read_to_string(site.dir.join("values.yaml")).unwrap();
    for line in [&site.served.endpoint, "nodeIP: private", "200Mi"] {
        assert!(values.contains(line), "{values}");
    }
    davit(&site, "check --strict --values=values.yaml");

    // The pod reaches the simulator and the API server through the worker's own network.
    let image = |name: &str| json!({"repository": format!("localhost/{name}"), "tag": "1", "pullPolicy": "Never"});
    let of_this_site = json!({
        "hostNetwork": true,
        "nodeSelector": {"kubernetes.io/hostname": "first"},
        "image": image("davit"),
        "autoscaler": {
            "image": image("cluster-autoscaler"),
            "extraArgs": {"scale-down-unneeded-time": "10s", "scale-down-delay-after-add": "10s"},
        },
    });
    kubectl(&format!(
        "create secret generic davit --from-literal=HCLOUD_TOKEN={}",
        hetzner::TOKEN
    ));
    let mut helm = site.plane.command("helm");
    helm.current_dir(&site.dir).args([
        "install",
        "davit",
        concat!(env!("CARGO_MANIFEST_DIR"), "/charts/davit"),
    ]);
    helm.args([
        "--values=values.yaml",
        "--values=-",
        "--wait",
        "--timeout=15m",
    ]);
    block_in_place(|| run_with_input(&mut helm, &of_this_site.to_string()).success());
    assert!(!first.run("ss -Hltn").await.contains(":8086"));

    let before = site.hetzner.inventory();
    // Every guest has the size of a cx23.
    let report = davit(&site, "trial general-cx23-fsn1 --yes --values=values.yaml");
    assert!(report.contains("A pod on it reached a pod on first"));
    assert_eq!(site.hetzner.inventory(), before);
    eventually_within(BOOT_TIME, "the trial's guest to end", async || {
        ensure!(!site.has_guest(), "it runs");
        Ok(())
    })
    .await;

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

    kubectl("wait pod work --for=condition=Ready --timeout=5m");

    kubectl("delete pod work --force");
    eventually_within(BOOT_TIME, "the server and its Node to go", async || {
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        ensure!(site.hetzner.server_count() == 1, "the server is there");
        ensure!(
            kubectl("get nodes -o name") == "node/first\n",
            "its Node is there"
        );
        Ok(())
    })
    .await;
    assert_eq!(site.hetzner.accepted_create_count(), 2);
    let log = kubectl("logs deployment/davit");
    assert!(log.contains(&format!("removed Node {name}")), "{log}");
}
