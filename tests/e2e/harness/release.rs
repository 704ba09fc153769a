//! Installs the chart with helm, and runs its pods' containers as processes.
//!
//! Arguments, variables and files are read back from the cluster. Only paths and addresses change.

use std::process::Command;

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::chart::CHART;
use super::{Autoscaler, Davit, World, hetzner};
use support::{eventually, free_port, run, run_with_input};

const NAMESPACE: &str = "scaling";

pub struct Release<'a> {
    world: &'a World,
    namespace: String,
    /// What helm printed.
    pub notes: String,
}

/// One pod, with ports of its own.
pub struct Replica<'a> {
    release: &'a Release<'a>,
    pod: Value,
    grpc: String,
    http: String,
    expander: String,
}

impl<'a> Release<'a> {
    /// The controllers that make the Deployment's pods.
    pub const CONTROLLERS: &'static [&'static str] = &["deployment", "replicaset"];

    /// Installs in a restricted namespace, with the Secret `cloud` of the token and `files`.
    pub fn install(world: &'a World, mut values: Value, files: Value) -> Self {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let metadata = json!({"name": NAMESPACE, "labels": labels});
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        world.plane.apply(&namespace.to_string());
        let mut secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "cloud", "namespace": NAMESPACE},
            "stringData": files,
        });
        secret["stringData"]["HCLOUD_TOKEN"] = hetzner::TOKEN.into();
        world.plane.apply(&secret.to_string());

        values["credentials"]["existingSecret"] = "cloud".into();
        values["autoscaler"]["image"]["tag"] = world.autoscaler_tag().into();
        let mut helm = world.plane.command("helm");
        helm.args(["install", "davit", "--values=-", "--namespace", NAMESPACE])
            .arg(CHART);
        let notes = run_with_input(&mut helm, &values.to_string()).success();
        world.note("the chart is installed");
        Self {
            notes,
            ..Self::installed(world, NAMESPACE)
        }
    }

    /// A release that someone else installs.
    pub fn installed(world: &'a World, namespace: &str) -> Self {
        Self {
            world,
            namespace: namespace.to_owned(),
            notes: String::new(),
        }
    }

    /// Runs `helm upgrade` with the same values.
    pub fn upgrade(&self) {
        let mut helm = self.world.plane.command("helm");
        helm.args([
            "upgrade",
            "davit",
            "--reuse-values",
            "--namespace",
            &self.namespace,
        ]);
        run(helm.arg(CHART)).success();
    }

    /// Writes the Lease as if `replica` had taken it in a cluster.
    ///
    /// An autoscaler holds the Lease under its host's name, which is the same for all here. So a
    /// successor can only start once the Lease names the pod of the one before.
    pub fn set_lease_holder(&self, replica: &Replica<'_>) {
        let lease = self.get("leases")["items"][0]["metadata"]["name"].take();
        let holder = json!({"spec": {"holderIdentity": replica.name()}}).to_string();
        self.kubectl(&["patch", "lease", text(&lease), "-p", &holder]);
    }

    pub fn kubectl(&self, args: &[&str]) -> String {
        let args = [&["--namespace", &self.namespace], args].concat();
        self.world.plane.kubectl(&args)
    }

    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&["get", what, "-ojson"])).unwrap()
    }

    /// Waits until the Deployment's `N` pods have been admitted and scheduled.
    pub async fn replicas<const N: usize>(&'a self) -> [Replica<'a>; N] {
        let pods = eventually("the chart's pods", async || {
            let pods = self.get("pods");
            let placed = items(&pods["items"]).filter(|pod| pod["spec"]["nodeName"].is_string());
            let placed: Vec<_> = placed.cloned().collect();
            ensure!(placed.len() == N, "{} have a Node", placed.len());
            Ok(placed)
        })
        .await;
        std::array::from_fn(|index| self.replica(pods[index].clone()))
    }

    pub fn replica(&'a self, pod: Value) -> Replica<'a> {
        Replica {
            release: self,
            pod,
            grpc: format!("127.0.0.1:{}", free_port()),
            http: format!("127.0.0.1:{}", free_port()),
            expander: format!("127.0.0.1:{}", free_port()),
        }
    }

    /// The names and contents of the files of a volume, or of one source of a projected volume.
    fn files(&self, volume: &Value) -> Vec<(String, String)> {
        if let Some(projected) = volume.get("projected") {
            let sources = items(&projected["sources"]);
            return sources.flat_map(|source| self.files(source)).collect();
        }
        if volume.get("emptyDir").is_some() {
            return Vec::new();
        }
        let Some(secret) = volume.get("secret") else {
            let object = self.get(&format!("configmap/{}", text(&volume["configMap"]["name"])));
            let data = object["data"].as_object().unwrap().iter();
            return data
                .map(|(key, it)| (key.clone(), text(it).into()))
                .collect();
        };
        let name = secret.get("secretName").unwrap_or(&secret["name"]);
        let object = self.get(&format!("secret/{}", text(name)));
        let decode = |it| String::from_utf8(BASE64_STANDARD.decode(text(it)).unwrap()).unwrap();
        let data = object["data"].as_object().unwrap().iter();
        data.map(|(key, it)| (key.clone(), decode(it))).collect()
    }
}

impl Replica<'_> {
    pub fn name(&self) -> &str {
        text(&self.pod["metadata"]["name"])
    }

    pub async fn start_davit(&self) -> Davit {
        let world = self.release.world;
        for container in items(&self.pod["spec"]["initContainers"]) {
            let mut command = world.davit_command();
            self.configure(&mut command, container, &self.pod["spec"]["volumes"]);
            run(command.env("KUBECONFIG", self.kubeconfig())).success();
        }

        let mut command = world.davit_command();
        self.configure(
            &mut command,
            self.container("davit"),
            &self.pod["spec"]["volumes"],
        );
        command.env("KUBECONFIG", self.kubeconfig());
        // A config that names no endpoint would otherwise lead to the real cloud.
        command.env("HCLOUD_ENDPOINT", &world.hetzner_api.endpoint);
        let (grpc, http) = (self.grpc.clone(), self.http.clone());
        Davit::start_at(world, self.name(), command, grpc, http).await
    }

    /// Gives the pod an address, at which the API server reaches its HTTP port.
    pub fn connect(&self) {
        let address = self.release.world.pod_network.add(8087, &self.http);
        let status = json!({"status": {"podIP": address, "podIPs": [{"ip": address}]}}).to_string();
        let args = [
            "patch",
            "pod",
            self.name(),
            "--subresource=status",
            "-p",
            &status,
        ];
        self.release.kubectl(&args);
    }

    pub fn start_autoscaler(&self) -> Autoscaler {
        let world = self.release.world;
        let mut command = world.autoscaler_command();
        let container = self.container("cluster-autoscaler");
        self.configure(&mut command, container, &self.pod["spec"]["volumes"]);
        command.arg("--kubeconfig").arg(self.kubeconfig());
        Autoscaler::spawn(world, &format!("{}-autoscaler", self.name()), command)
    }

    /// Brings the files of davit's container up to date, as a kubelet does from time to time.
    pub fn update_files(&self) {
        self.write_files(self.container("davit"), &self.pod["spec"]["volumes"]);
    }

    fn write_files(&self, container: &Value, volumes: &Value) {
        for mount in items(&container["volumeMounts"]) {
            let volume = items(volumes).find(|volume| volume["name"] == mount["name"]);
            let folder = format!("{}{}", self.name(), text(&mount["mountPath"]));
            std::fs::create_dir_all(self.release.world.dir().join(&folder)).unwrap();

            for (name, mut content) in self.release.files(volume.unwrap()) {
                if name == "cloud-config.yaml" {
                    content = self.remap(&content);
                }

                // A running davit must never read half of a file.
                let draft = self
                    .release
                    .world
                    .write(&format!("{folder}/.draft"), content);
                std::fs::rename(&draft, draft.with_file_name(name)).unwrap();
            }
        }
    }

    /// Writes the files that `container` mounts, and gives `command` its arguments and variables.
    pub fn configure(&self, command: &mut Command, container: &Value, volumes: &Value) {
        self.write_files(container, volumes);

        command.args(items(&container["args"]).map(|arg| self.remap(text(arg))));
        for variable in items(&container["env"]) {
            command.envs(
                self.value_of(variable)
                    .map(|it| (text(&variable["name"]), it)),
            );
        }
    }

    fn value_of(&self, variable: &Value) -> Option<String> {
        let from = &variable["valueFrom"];
        if let Some(field) = from["fieldRef"]["fieldPath"].as_str() {
            let pointer = format!("/{}", field.replace('.', "/"));
            return Some(text(self.pod.pointer(&pointer).unwrap()).into());
        }
        let Some(reference) = from.get("secretKeyRef") else {
            return Some(text(&variable["value"]).into());
        };
        let mut files = self
            .release
            .files(&json!({"secret": reference}))
            .into_iter();
        let found = files.find(|(key, _)| reference["key"] == **key);
        found.map(|(_, value)| value)
    }

    fn remap(&self, text: &str) -> String {
        let address = regex_lite::Regex::new(r"[^= ]*:(8086|8087|8088)\b").unwrap();
        let text = address.replace_all(text, |found: &regex_lite::Captures| match &found[1] {
            "8086" => self.grpc.clone(),
            "8087" => self.http.clone(),
            _ => self.expander.clone(),
        });
        text.replace("/etc/", &format!("{}/etc/", self.name()))
    }

    fn container(&self, name: &str) -> &Value {
        let mut containers = items(&self.pod["spec"]["containers"]);
        containers.find(|it| it["name"] == name).unwrap()
    }

    fn kubeconfig(&self) -> std::path::PathBuf {
        let account = text(&self.pod["spec"]["serviceAccountName"]);
        let plane = &self.release.world.plane;
        plane.service_account_kubeconfig(&self.release.namespace, account)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
