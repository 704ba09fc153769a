//! User data for Talos: the cluster's own worker.yaml, with the group's node laid over it.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::fingerprint::Fingerprint;
use super::node::{self, NodeIp};
use super::{Subject, mask};
use crate::model::{Group, Offer, Text};
use crate::settings::{Place, tree, yaml};

/// From Talos 1.12 the host name has a document of its own, and may not be set in both places.
const HOSTNAME_KIND: &str = "HostnameConfig";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TalosFile {
    /// The worker.yaml that the cluster's other workers were made from. Required.
    worker_file: Option<String>,
    /// The address that the node advertises: `private`, or the CIDR that it is in. Default: what
    /// that file says, or else the lowest address, which is often the public one.
    #[serde(rename = "nodeIP")]
    node_ip: Option<String>,
}

pub struct Talos {
    /// The document with `machine` and `cluster`.
    main: Value,
    others: Vec<Value>,
    node_ip: Option<NodeIp>,
}

pub fn read(file: &TalosFile, group: &Group, group_at: &Place<'_>) -> Option<Talos> {
    let at = group_at.key("talos");
    node::check_labels(&group.node, "talos", group_at);
    if group.node.kubelet.system_reserved.is_empty() {
        at.warn(
            "without `kubelet.systemReserved`, Talos reserves amounts that the template node does \
             not know of; set it, such as to {cpu: 50m, memory: 384Mi, ephemeral-storage: 256Mi}",
        );
    }
    let node_ip = (file.node_ip.as_deref()).and_then(|it| at.key("nodeIP").parse(it));
    let at = at.key("workerFile");
    let Some(path) = &file.worker_file else {
        at.missing("missing; name the worker.yaml that `talosctl gen config` wrote");
        return None;
    };
    let documents = documents(&at.read_text(path)?).map_err(|why| format!("{path}: {why}"));
    let (main, others) = at.check(documents)?;
    Some(Talos {
        main,
        others,
        node_ip,
    })
}

fn documents(text: &str) -> Result<(Value, Vec<Value>), String> {
    // This parser bounds the file's size, and its faults quote none of the secrets in it.
    tree::parse_all(text).map_err(|fault| fault.to_string())?;
    let options = serde_saphyr::options! {strict_booleans: true, legacy_octal_numbers: true};
    let all: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|_| "a value has a form that Talos does not use; remove any YAML tags")?;
    let (main, others): (Vec<_>, _) = all.into_iter().partition(|it| it["machine"].is_object());
    match <[Value; 1]>::try_from(main) {
        Ok([main]) if main["machine"]["type"] == "worker" => Ok((main, others)),
        Ok(_) => Err(
            "`machine.type` is not `worker`, and a control plane's keys must not be in user data; \
             use worker.yaml"
                .to_owned(),
        ),
        Err(_) => Err("exactly one document must have `machine`; use worker.yaml".to_owned()),
    }
}

impl Talos {
    pub(super) fn render(&self, subject: &Subject<'_>) -> String {
        let (mut main, mut others) = (self.main.clone(), self.others.clone());
        let mut labels = match main["cluster"]["externalCloudProvider"]["enabled"] == true {
            true => node::Labels::new(),
            false => node::cloud_labels(subject.offer),
        };
        labels.extend(node::own_labels(subject));

        let machine = &mut main["machine"];
        match others.iter_mut().find(|it| it["kind"] == HOSTNAME_KIND) {
            Some(document) => {
                let document = section(document, &[]);
                document.shift_remove("auto");
                document.insert("hostname".to_owned(), subject.name.into());
            }
            None => {
                let network = section(machine, &["network"]);
                network.insert("hostname".to_owned(), subject.name.into());
            }
        }
        let labels = labels.into_iter().map(|(key, value)| (key, value.into()));
        section(machine, &["nodeLabels"]).extend(labels);
        self.set_kubelet(machine, subject.group);

        let texts = std::iter::once(&main).chain(&others).map(yaml::to_string);
        texts.collect::<Vec<_>>().join("---\n")
    }

    fn set_kubelet(&self, machine: &mut Value, group: &Group) {
        let kubelet = &group.node.kubelet;
        // A flag would win over the config.
        let flags = section(machine, &["kubelet", "extraArgs"]);
        for (flag, _) in node::resource_flags(kubelet) {
            flags.shift_remove(flag);
        }
        let config = section(machine, &["kubelet", "extraConfig"]);
        let own = config.get("registerWithTaints").and_then(Value::as_array);
        let mut taints = own.cloned().unwrap_or_default();
        for taint in &group.node.taints {
            let (key, effect) = (taint.key.as_str(), taint.effect.name());
            taints.retain(|it| it["key"] != key || it["effect"] != effect);
            taints.push(json!({"key": key, "value": taint.value, "effect": effect}));
        }
        let settings = [
            ("registerWithTaints", Some(taints.into())),
            ("maxPods", Some(kubelet.max_pods.into())),
            ("kubeReserved", Some(texts(&kubelet.kube_reserved))),
            ("systemReserved", Some(texts(&kubelet.system_reserved))),
            ("evictionHard", Some(texts(&kubelet.eviction_hard))),
            (
                "volumePluginDir",
                kubelet.volume_plugin_dir.clone().map(Value::from),
            ),
        ];
        for (key, value) in settings {
            config.extend(value.map(|value| (key.to_owned(), value)));
        }
        if let Some(node_ip) = &self.node_ip {
            let choice = section(machine, &["kubelet", "nodeIP"]);
            choice.insert("validSubnets".to_owned(), node_ip.ranges().into());
        }
    }

    pub(super) fn preview(&self, subject: &Subject<'_>) -> String {
        mask::secrets(&self.render(subject))
    }

    pub(super) fn fingerprint(&self, group: &Group, offer: &Offer) -> Text {
        let mut print = Fingerprint::new();
        for document in std::iter::once(&self.main).chain(&self.others) {
            let mut document = document.clone();
            document.sort_all_objects();
            print.add_content("talos", document.to_string().as_bytes());
        }
        print.add("nodeIP", &self.node_ip);
        print.add_node(group, offer);
        print.finish()
    }
}

/// The map at a path, which is made where there is none.
fn section<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Map<String, Value> {
    match (value, path) {
        (Value::Object(map), []) => map,
        (Value::Object(map), [key, rest @ ..]) => {
            section(map.entry(*key).or_insert(Value::Null), rest)
        }
        (other, _) => {
            *other = json!({});
            section(other, path)
        }
    }
}

fn texts<'a, T: ToString + 'a>(map: impl IntoIterator<Item = (&'a String, &'a T)>) -> Value {
    let entries = map.into_iter();
    entries.map(|(key, it)| (key, it.to_string())).collect()
}
