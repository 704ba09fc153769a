use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{KubeConfigOptions, Kubeconfig};
use rcgen::KeyPair;
use serde_json::json;
use tempfile::TempDir;

use super::{
    Authority, PATIENCE, Process, Storage, eventually_within, free_port, run, run_with_input,
};

/// What runs beside etcd and the API server.
pub struct Options {
    pub scheduler: bool,
    /// Names for kube-controller-manager's `--controllers`. With none, it is not started.
    pub controllers: &'static [&'static str],
    /// For real kubelets: the names and addresses by which they reach the API server, of which the
    /// first is the advertised address. It then listens on every interface, so this is only for a
    /// network namespace of the test's own.
    pub hosts: &'static [&'static str],
}

/// In [`ControlPlane::dir`]. With no kubelets, the API server reaches pods only by a CONNECT there.
pub const POD_NETWORK_SOCKET: &str = "pods.sock";

impl Default for Options {
    fn default() -> Self {
        Self {
            scheduler: true,
            controllers: &[],
            hosts: &[],
        }
    }
}

/// A real Kubernetes control plane on loopback, with RBAC, bootstrap tokens and Pod Security.
///
/// Without [`Options::hosts`] there is no kubelet: pods are admitted and scheduled but never run. Two
/// admission plugins that lean on controllers are then off, so pods need no ServiceAccount and new
/// Nodes get no `not-ready` taint.
pub struct ControlPlane {
    // Fields drop in order: clients, then servers, then their files.
    components: Vec<Process>,
    api_server: Process,
    etcd: Process,
    client: kube::Client,
    files: Files,
}

impl ControlPlane {
    /// Starts etcd, kube-apiserver and kube-scheduler from `PATH`.
    pub async fn start() -> Self {
        Self::start_with(Options::default()).await
    }

    pub async fn start_with(options: Options) -> Self {
        let files = Files::new(options.hosts);
        let etcd = files.start_etcd();
        let mut plane = Self {
            components: Vec::new(),
            api_server: files.start_api_server(),
            etcd,
            client: connect(&files.path("admin.kubeconfig")).await,
            files,
        };
        plane.wait_until_ready().await;
        if options.scheduler {
            plane.start_component("kube-scheduler", &[]);
        }
        if !options.controllers.is_empty() {
            let controllers = format!("--controllers={}", options.controllers.join(","));
            let key = "--service-account-private-key-file=service-account.key";
            let mut flags = vec![&controllers, key, "--root-ca-file=ca.crt"];
            if !options.hosts.is_empty() {
                flags.extend([
                    "--cluster-signing-cert-file=ca.crt",
                    "--cluster-signing-key-file=ca.key",
                    // An emulated guest can be silent for a long time.
                    "--node-monitor-grace-period=5m",
                ]);
            }
            plane.start_component("kube-controller-manager", &flags);
        }
        plane
    }

    /// An administrator's client.
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// The API server's objects as etcd holds them.
    pub fn storage(&self) -> Storage {
        Storage::connect(&self.files.etcd_url)
    }

    /// The process ids of the API server and etcd.
    pub fn server_ids(&self) -> [u32; 2] {
        [self.api_server.id(), self.etcd.id()]
    }

    /// An administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.files.path("admin.kubeconfig")
    }

    /// A kubeconfig with a real token of an existing ServiceAccount, and its namespace as default.
    pub fn service_account_kubeconfig(&self, namespace: &str, name: &str) -> PathBuf {
        let request = ["create", "token", name, "--duration=24h", "-n", namespace];
        let token = run(self.command("kubectl").args(request)).success();
        self.files
            .write_kubeconfig(&format!("{namespace}.{name}"), namespace, token.trim())
    }

    /// Such as `https://127.0.0.1:<port>`.
    pub fn url(&self) -> String {
        self.files.url()
    }

    /// The cluster's CA certificate, as PEM.
    pub fn ca_certificate(&self) -> String {
        self.files.authority.certificate()
    }

    /// Holds the logs, and has room for a test's own files. It is removed on drop.
    pub fn dir(&self) -> &Path {
        self.files.dir.path()
    }

    /// A command such as `kubectl` or `helm` that acts as this cluster's administrator.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        // These would win over the kubeconfig and lead to a developer's own cluster.
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().starts_with("HELM_") {
                command.env_remove(name);
            }
        }
        command
            .env("KUBECONFIG", self.kubeconfig())
            .env("KUBECACHEDIR", self.files.path("kubectl-cache"));
        command
    }

    /// Runs `kubectl`, which must succeed, and returns its output.
    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        run(self.command("kubectl").args(args)).success()
    }

    /// Applies YAML or JSON manifests.
    #[track_caller]
    pub fn apply(&self, manifests: &str) {
        run_with_input(self.command("kubectl").args(["apply", "-f-"]), manifests).success();
    }

    /// Begins an outage, which [`Self::restart_api_server`] ends.
    pub fn stop_api_server(&mut self) {
        self.api_server.kill();
    }

    /// Starts the API server anew, on the same port and data.
    pub async fn restart_api_server(&mut self) {
        self.stop_api_server();
        self.api_server = self.files.start_api_server();
        self.wait_until_ready().await;
    }

    async fn wait_until_ready(&mut self) {
        eventually_within(PATIENCE * 2, "the API server", async || {
            self.api_server.assert_running();
            // The built-in namespaces appear a moment after the server calls itself ready.
            let namespaces = ["default", "kube-system", "kube-public"];
            let paths = namespaces.map(|name| format!("/api/v1/namespaces/{name}"));
            for path in std::iter::once("/readyz".to_owned()).chain(paths) {
                let request = http::Request::get(path).body(Vec::new())?;
                self.client.request_text(request).await?;
            }
            Ok(())
        })
        .await;
    }

    fn start_component(&mut self, program: &str, flags: &[&str]) {
        let common = [
            "--kubeconfig=admin.kubeconfig",
            "--leader-elect=false",
            "--secure-port=0",
        ];
        let process = self.files.spawn(program, &[&common, flags].concat());
        self.components.push(process);
    }
}

/// The keys, ports and directory that the programs share.
struct Files {
    dir: TempDir,
    authority: Authority,
    hosts: &'static [&'static str],
    etcd_url: String,
    port: u16,
}

impl Files {
    fn new(hosts: &'static [&'static str]) -> Self {
        let files = Self {
            dir: TempDir::with_prefix("davit-control-plane-").unwrap(),
            authority: Authority::new("kubernetes"),
            hosts,
            etcd_url: format!("http://127.0.0.1:{}", free_port()),
            port: free_port(),
        };
        let serving = files.authority.issue(
            "kube-apiserver",
            &[&["127.0.0.1", "localhost"], hosts].concat(),
        );
        files.write("ca.crt", &files.authority.certificate());
        files.write("ca.key", &files.authority.key());
        files.write("serving.crt", &serving.certificate);
        files.write("serving.key", &serving.key);

        let signer = KeyPair::generate().unwrap();
        files.write("service-account.key", &signer.serialize_pem());
        files.write("service-account.pub", &signer.public_key_pem());

        let socket = files.path(POD_NETWORK_SOCKET);
        let connection = serde_json::json!({
            "proxyProtocol": "HTTPConnect",
            "transport": {"uds": {"udsName": socket}},
        });
        let egress = serde_json::json!({
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": connection}],
        });
        files.write("egress.json", &egress.to_string());

        let token = format!("{:032x}", fastrand::u128(..));
        files.write("tokens.csv", &format!("{token},admin,1,system:masters\n"));
        files.write_kubeconfig("admin", "default", &token);
        files
    }

    fn url(&self) -> String {
        format!("https://{}:{}", self.address(), self.port)
    }

    fn address(&self) -> &str {
        self.hosts.first().unwrap_or(&"127.0.0.1")
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.path(name);
        fs::write(&path, content).unwrap();
        path
    }

    fn write_kubeconfig(&self, user: &str, namespace: &str, token: &str) -> PathBuf {
        let ca = BASE64_STANDARD.encode(self.authority.certificate());
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{
                "name": "test",
                "cluster": {"server": self.url(), "certificate-authority-data": ca},
            }],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{
                "name": "test",
                "context": {"cluster": "test", "user": user, "namespace": namespace},
            }],
            "current-context": "test",
        });
        self.write(&format!("{user}.kubeconfig"), &kubeconfig.to_string())
    }

    fn spawn(&self, program: &str, flags: &[&str]) -> Process {
        let dir = self.dir.path();
        let mut command = Command::new(program);
        Process::spawn(program, dir, command.current_dir(dir).args(flags))
    }

    fn start_etcd(&self) -> Process {
        let peer = format!("http://127.0.0.1:{}", free_port());
        self.spawn(
            "etcd",
            &[
                "--data-dir=etcd",
                "--unsafe-no-fsync",
                &format!("--listen-client-urls={}", self.etcd_url),
                &format!("--advertise-client-urls={}", self.etcd_url),
                &format!("--listen-peer-urls={peer}"),
                &format!("--initial-advertise-peer-urls={peer}"),
                &format!("--initial-cluster=default={peer}"),
            ],
        )
    }

    fn start_api_server(&self) -> Process {
        let particular: &[&str] = match self.hosts {
            [] => &[
                "--bind-address=127.0.0.1",
                "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
                "--egress-selector-config-file=egress.json",
            ],
            _ => &[
                "--enable-admission-plugins=NodeRestriction",
                "--kubelet-preferred-address-types=InternalIP",
                "--kubelet-client-certificate=serving.crt",
                "--kubelet-client-key=serving.key",
            ],
        };
        let common: &[&str] = &[
            &format!("--etcd-servers={}", self.etcd_url),
            &format!("--secure-port={}", self.port),
            &format!("--advertise-address={}", self.address()),
            // The `kubernetes` Service may not point at a loopback address.
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--tls-cert-file=serving.crt",
            "--tls-private-key-file=serving.key",
            "--client-ca-file=ca.crt",
            "--token-auth-file=tokens.csv",
            "--enable-bootstrap-token-auth",
            "--authorization-mode=Node,RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=service-account.pub",
            "--service-account-signing-key-file=service-account.key",
        ];
        self.spawn("kube-apiserver", &[common, particular].concat())
    }
}

async fn connect(kubeconfig: &Path) -> kube::Client {
    let kubeconfig = Kubeconfig::read_from(kubeconfig).unwrap();
    let mut config =
        kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
            .await
            .unwrap();
    // kube takes HTTPS_PROXY from the environment even for loopback.
    config.proxy_url = None;
    config.try_into().unwrap()
}
