//! Releases on a real API server. Pods are admitted and scheduled, but no kubelet runs them.

use std::sync::Arc;

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use davit::testing::hetzner::{Hetzner, NewServer, TOKEN};
use davit::testing::{Clock, Simulator};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde_json::{Value, json};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::helm::{ALONE, EVERYTHING, NAMESPACE, items, strings, with_values, yaml};
use support::{ControlPlane, Options, Process, eventually, run};

/// The workers are larger, so the scheduler would choose them if it could.
const CLUSTER: &str = "
apiVersion: v1
kind: Namespace
metadata:
  name: scaling
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: Node
metadata:
  name: control
  labels: {node-role.kubernetes.io/control-plane: ''}
spec:
  taints: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
status:
  capacity: {cpu: 1, memory: 2Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata: {name: worker}
status:
  capacity: {cpu: 64, memory: 256Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: system
  labels: {pool: system}
status:
  capacity: {cpu: 64, memory: 256Gi, pods: 110}
";

struct Cluster(ControlPlane);

impl Cluster {
    async fn start() -> Self {
        let plane = ControlPlane::start_with(Options {
            controllers: &["deployment", "replicaset"],
            ..Options::default()
        })
        .await;
        plane.apply(CLUSTER);
        Self(plane)
    }

    /// Installs or upgrades the release, and returns what helm printed.
    #[track_caller]
    fn deploy(&self, values: &str) -> String {
        let args = ["upgrade", "--install", "--reset-values", "davit"];
        with_values(self.0.command("helm").args(args), values).success()
    }

    #[track_caller]
    fn get(&self, what: &str) -> Value {
        let json = self.0.kubectl(&["get", what, "-n", NAMESPACE, "-ojson"]);
        serde_json::from_str(&json).unwrap()
    }

    async fn wait_for_pod_on(&self, node: &str) {
        eventually("a pod to be admitted and scheduled", async || {
            let pods = self.get("pods");
            let placed = items(&pods["items"]).any(|pod| pod["spec"]["nodeName"] == node);
            ensure!(placed, "{}", self.get("deployment/davit")["status"]);
            Ok(())
        })
        .await;
    }

    /// Asks the API server's authorizer about the release's ServiceAccount.
    fn allows(&self, request: &str) -> bool {
        let account = format!("--as=system:serviceaccount:{NAMESPACE}:davit");
        let mut kubectl = self.0.command("kubectl");
        kubectl.args(["auth", "can-i", &account]);
        let answer = run(kubectl.args(request.split(' ')));
        assert!(!answer.stdout.is_empty(), "{}", answer.stderr);
        answer.status.success()
    }

    async fn expect_permissions(&self, allowed: &[&str], denied: &[&str]) {
        eventually("the authorizer", async || {
            for request in allowed {
                ensure!(self.allows(request), "{request} is denied");
            }
            for request in denied {
                ensure!(!self.allows(request), "{request} is allowed");
            }
            Ok(())
        })
        .await;
    }

    fn as_davit(&self, program: &str) -> std::process::Command {
        let mut command = self.0.command(program);
        command.env(
            "KUBECONFIG",
            self.0.service_account_kubeconfig(NAMESPACE, "davit"),
        );
        command
    }

    /// Runs the pod's init container, and returns the server's and the client's Secret.
    fn certificates(&self) -> [Value; 2] {
        let pod = self.get("deployment/davit")["spec"]["template"]["spec"].take();
        let mut args = strings(&pod["initContainers"][0]["args"]);
        assert_eq!(args.pop(), Some("--output=/etc/davit-tls"));
        let mut davit = self.as_davit(env!("CARGO_BIN_EXE_davit"));
        let output = tempfile::tempdir().unwrap();
        run(davit.args(args).arg("--output").arg(output.path())).success();

        let server = self.get("secret/davit-server-tls");
        for name in ["ca.crt", "tls.crt", "tls.key"] {
            let file = std::fs::read(output.path().join(name)).unwrap();
            assert_eq!(server["data"][name], BASE64_STANDARD.encode(file));
        }
        ["server", "client"]
            .map(|side| self.get(&format!("secret/davit-{side}-tls"))["data"].take())
    }
}

#[tokio::test]
#[ignore = "needs helm, etcd, kubectl and the Kubernetes servers"]
async fn a_release_installs_upgrades_and_uninstalls_in_a_restricted_namespace() {
    let cluster = Cluster::start().await;
    cluster.deploy("");
    cluster.wait_for_pod_on("control").await;
    let davits_own = [
        "patch deployments",
        "create secrets -n kube-system",
        "get configmaps/cluster-info -n kube-public",
    ];
    let autoscalers = [
        "update nodes",
        "update leases/cluster-autoscaler -n scaling",
    ];
    cluster.expect_permissions(&autoscalers, &davits_own).await;

    let controls = "configmaps/davit-controls -n scaling";
    let (watch, patch) = (format!("watch {controls}"), format!("patch {controls}"));
    cluster.expect_permissions(&[&watch], &[&patch]).await;

    let pod = cluster.get("deployment/davit")["spec"]["template"].take();
    cluster.deploy("config: {defaults: {minSize: 1}}");
    let config = cluster.get("configmap/davit");
    let config = yaml(config["data"]["davit.yaml"].as_str().unwrap());
    assert_eq!(config["defaults"]["minSize"], 1);
    assert_eq!(cluster.get("deployment/davit")["spec"]["template"], pod);

    cluster.deploy(EVERYTHING);
    cluster.wait_for_pod_on("system").await;
    let never = [
        "get secrets -n kube-system",
        "create secrets -n scaling",
        "delete pods",
        "update configmaps/davit -n scaling",
        "update leases/kube-scheduler -n kube-system",
    ];
    cluster.expect_permissions(&davits_own, &never).await;

    // Both ways between the two modes, whose update strategies differ.
    cluster.deploy(ALONE);
    cluster.expect_permissions(&[], &autoscalers).await;
    cluster.deploy("");

    let uninstall = ["uninstall", "davit", "-n", NAMESPACE];
    run(cluster.0.command("helm").args(uninstall)).success();
    let kinds = "deployments,services,configmaps,secrets,serviceaccounts,networkpolicies,\
        poddisruptionbudgets,roles,rolebindings,clusterroles,clusterrolebindings";
    let ours = "--selector=app.kubernetes.io/name=davit";
    assert_eq!(cluster.0.kubectl(&["get", kinds, "-A", ours, "-oname"]), "");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs helm, etcd, kubectl and the Kubernetes servers"]
async fn davit_writes_the_ranking_and_no_upgrade_touches_it() {
    const NAME: &str = "cluster-autoscaler-priority-expander";
    let cluster = Cluster::start().await;
    let home = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(home.path().join(name), text).unwrap();
    let ranking = || cluster.get(&format!("configmap/{NAME}"))["data"]["priorities"].take();

    cluster.deploy("");
    assert_eq!(ranking(), Value::Null);

    let cloud = Simulator::new(Hetzner::new(Clock::System));
    let cloud = cloud.serve().await.unwrap();
    write("token", TOKEN);
    let config = json!({
        "version": 1,
        "cluster": "prod",
        "clouds": {"main": {"hetzner": {"endpoint": cloud.endpoint, "tokenFile": "token"}}},
        "defaults": {"location": "fsn1", "image": "ubuntu-24.04", "userData": "#cloud-config"},
        "nodeGroups": [{"name": "a", "maxSize": 1, "requirements": {}}],
    });
    write("davit.yaml", &config.to_string());

    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_davit"));
    let kubeconfig = cluster.0.service_account_kubeconfig(NAMESPACE, "davit");
    command
        .env_clear()
        .env("KUBECONFIG", kubeconfig)
        .current_dir(&home)
        .args(["serve", "--config=davit.yaml", "--http-listen=127.0.0.1:0"])
        .args(["--listen=127.0.0.1:0", "--keep-priorities", NAMESPACE]);
    let mut davit = Process::spawn("davit", home.path(), &mut command);
    let written = eventually("davit's ranking", async || {
        davit.assert_running();
        ensure!(
            ranking().to_string().contains("^a-cx23-fsn1$"),
            "{}",
            davit.log()
        );
        Ok(ranking())
    })
    .await;
    davit.kill();

    for values in ["log: {level: debug}", ""] {
        cluster.deploy(values);
        assert_eq!(ranking(), written);
    }
}

#[tokio::test]
#[ignore = "needs helm, etcd, kubectl and the Kubernetes servers"]
async fn generated_certificates_work_and_outlive_upgrades() {
    let cluster = Cluster::start().await;
    let notes = cluster.deploy(ALONE);
    cluster.wait_for_pod_on("control").await;

    // Follow the notes as the official chart would: to its volume, and from there to the address.
    let official = yaml(notes.split("with these values:").nth(1).unwrap());
    let sources = &official["extraVolumes"][0]["projected"]["sources"];
    let source = |index: usize, kind: &str| {
        let name = sources[index][kind]["name"].as_str().unwrap();
        cluster.get(&format!("{}/{name}", kind.to_lowercase()))["data"].take()
    };
    let cloud_config = yaml(
        source(0, "configMap")["cloud-config.yaml"]
            .as_str()
            .unwrap(),
    );
    assert_eq!(cloud_config["address"], "davit.scaling.svc:8086");
    let first = cluster.certificates();
    handshake(&first[0], &source(1, "secret")).await.unwrap();

    cluster.deploy(&format!("{ALONE}log: {{level: debug}}"));
    assert_eq!(source(1, "secret"), first[1]);
    assert_eq!(cluster.certificates(), first);

    let delete = ["delete", "secret/davit-client-tls", "-n", NAMESPACE];
    cluster.0.kubectl(&delete);
    cluster.deploy(ALONE);
    let renewed = cluster.certificates();
    handshake(&renewed[0], &renewed[1]).await.unwrap();
    handshake(&renewed[0], &first[1]).await.unwrap_err();
}

#[tokio::test]
#[ignore = "needs helm, etcd, kubectl and the Kubernetes servers"]
async fn certificates_that_the_chart_once_made_itself_are_kept() {
    let (cluster, chart) = (Cluster::start().await, tempfile::tempdir().unwrap());
    let authority = support::Authority::new("davit");
    let mut secrets = String::new();
    for side in ["server", "client"] {
        let pair = authority.issue(side, &[]);
        let [ca, certificate, key] = [authority.certificate(), pair.certificate, pair.key]
            .map(|pem| BASE64_STANDARD.encode(pem));
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": format!("davit-{side}-tls")},
            "type": "kubernetes.io/tls",
            "data": {"ca.crt": ca, "tls.crt": certificate, "tls.key": key},
        });
        secrets += &format!("---\n{secret}\n");
    }
    std::fs::create_dir(chart.path().join("templates")).unwrap();
    std::fs::write(
        chart.path().join("Chart.yaml"),
        "{apiVersion: v2, name: davit, version: 0.2.0}",
    )
    .unwrap();
    std::fs::write(chart.path().join("templates/tls.yaml"), secrets).unwrap();
    let install = ["install", "davit", "-n", NAMESPACE];
    run(cluster.0.command("helm").args(install).arg(chart.path())).success();
    let before = cluster.get("secret/davit-client-tls")["data"].take();

    for _ in 0..2 {
        cluster.deploy(ALONE);
        assert_eq!(cluster.certificates()[1], before);
    }
}

#[tokio::test]
#[ignore = "needs helm, etcd, kubectl and the Kubernetes servers"]
async fn davit_can_make_and_remove_no_secret_but_its_own_join_tokens() {
    let cluster = Cluster::start().await;
    cluster.deploy("config: {nodeGroups: [{name: a, join: {perMachineToken: true}}]}");
    let kubectl = |args: &str| {
        let mut kubectl = cluster.as_davit("kubectl");
        kubectl.arg("--namespace=kube-system").args(args.split(' '));
        kubectl
    };
    let create = |secret: &Value| {
        support::run_with_input(
            &mut kubectl("create --validate=false -f-"),
            &secret.to_string(),
        )
    };
    let token = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "bootstrap-token-abcdef", "labels": {"app.kubernetes.io/managed-by": "davit"}},
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {
            "expiration": "2099-01-01T00:00:00Z",
            "auth-extra-groups": "system:bootstrappers:k3s:default-node-token",
        },
    });

    cluster.0.kubectl(&[
        "create",
        "secret",
        "generic",
        "other",
        "--namespace=kube-system",
    ]);
    eventually("the policy", async || {
        let answer = run(&mut kubectl("delete secret other --dry-run=server"));
        ensure!(
            answer.stderr.contains("only its own bootstrap tokens"),
            "{}",
            answer.stderr
        );
        Ok(())
    })
    .await;

    for (pointer, value, refusal) in [
        ("/type", json!("Opaque"), "only its own"),
        ("/metadata/labels", json!({}), "only its own"),
        (
            "/stringData/auth-extra-groups",
            json!("system:bootstrappers:other"),
            "only let a node join",
        ),
        ("/stringData", json!({}), "must expire"),
    ] {
        let mut secret = token.clone();
        *secret.pointer_mut(pointer).unwrap() = value;
        let said = create(&secret).failure();
        assert!(said.contains(refusal), "{said}");
    }

    create(&token).success();
    run(&mut kubectl(
        "delete secret bootstrap-token-abcdef --wait=false",
    ))
    .success();
}

/// Mutual TLS, in memory, between the holders of two Secrets.
#[expect(deprecated, reason = "ring is the only provider in the build")]
async fn handshake(server: &Value, client: &Value) -> std::io::Result<()> {
    let pem =
        |data: &Value, key: &str| BASE64_STANDARD.decode(data[key].as_str().unwrap()).unwrap();
    let certificate = |data, key| CertificateDer::from_pem_slice(&pem(data, key)).unwrap();
    let key = |data| PrivateKeyDer::from_pem_slice(&pem(data, "tls.key")).unwrap();
    let roots = |data| {
        let mut roots = RootCertStore::empty();
        roots.add(certificate(data, "ca.crt")).unwrap();
        Arc::new(roots)
    };

    let verifier = WebPkiClientVerifier::builder(roots(server)).build();
    let server = ServerConfig::builder()
        .with_client_cert_verifier(verifier.unwrap())
        .with_single_cert(vec![certificate(server, "tls.crt")], key(server));
    let client = ClientConfig::builder()
        .with_root_certificates(roots(client))
        .with_client_auth_cert(vec![certificate(client, "tls.crt")], key(client));

    let (near, far) = tokio::io::duplex(1 << 16);
    let host = ServerName::try_from("davit.scaling.svc").unwrap();
    tokio::try_join!(
        TlsAcceptor::from(Arc::new(server.unwrap())).accept(far),
        TlsConnector::from(Arc::new(client.unwrap())).connect(host, near),
    )
    .map(drop)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs helm, etcd, kubectl and the Kubernetes servers"]
async fn the_readmes_commands_install_a_release_whose_config_loads() {
    let readme = include_str!("../../README.md");
    let (_, section) = readme.split_once("## Install").unwrap();
    let blocks = section
        .split_once("\n## ")
        .unwrap()
        .0
        .split("```sh\n")
        .skip(1);
    let commands = String::from_iter(blocks.map(|it| it.split_once("```").unwrap().0));

    let cluster = Cluster::start().await;
    let cloud = Simulator::new(Hetzner::new(Clock::System));
    let served = cloud.serve().await.unwrap();
    let home = tempfile::tempdir().unwrap();
    let charts = concat!(env!("CARGO_MANIFEST_DIR"), "/charts");
    std::os::unix::fs::symlink(charts, home.path().join("charts")).unwrap();
    std::fs::write(home.path().join("HCLOUD_TOKEN"), TOKEN).unwrap();
    cloud.add_server(NewServer::named("worker"));
    let k3s = json!({
        "metadata": {"annotations": {"k3s.io/node-env": r#"{"K3S_URL": "https://10.0.0.2:6443"}"#}},
        "status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"kubeletVersion": "v1.34.1+k3s1", "architecture": "amd64"},
        },
    });
    cluster.0.kubectl(&[
        "patch",
        "node",
        "worker",
        "--subresource=status",
        "--patch",
        &k3s.to_string(),
    ]);
    let mut shell = cluster.0.command("bash");
    shell.current_dir(&home).env("IMAGE", "example.com/davit");
    shell
        .env("HCLOUD_ENDPOINT", &served.endpoint)
        .env_remove("HCLOUD_TOKEN");
    let script = format!("davit() {{ \"$0\" \"$@\"; }}\n{commands}");
    shell.args(["-euc", &script, env!("CARGO_BIN_EXE_davit")]);
    support::run_with_input(&mut shell, "\n\n").success();

    let get = |what: &str, path: &str| {
        let output = format!("-ojsonpath={path}");
        cluster.0.kubectl(&["get", what, "-n", "davit", &output])
    };
    eventually("the pod to be scheduled", async || {
        ensure!(get("pods", "{.items[*].spec.nodeName}") == "control");
        Ok(())
    })
    .await;
    // The Secret's keys lie beside the config, as they do in the pod.
    let config = home.path().join("config.yaml");
    std::fs::write(&config, get("configmap/davit", "{.data.davit\\.yaml}")).unwrap();
    let mut check = std::process::Command::new(env!("CARGO_BIN_EXE_davit"));
    check
        .env_clear()
        .env("HCLOUD_ENDPOINT", "http://127.0.0.1:9/v1");
    run(check.args(["check", "--offline", "--config"]).arg(config)).success();
}
