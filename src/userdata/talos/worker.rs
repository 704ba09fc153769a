//! A worker.yaml, and where in it each setting belongs.
//!
//! Newer releases of Talos move settings out of `machine` into documents of their own, and refuse
//! a config that has a setting in both places.

use itertools::Itertools;
use serde_json::{Map, Value, json};

use crate::settings::{ConfigError, tree, yaml};

/// The document for the host name, from Talos 1.12.
const HOSTNAME: &str = "HostnameConfig";
/// The document for the kubelet, from Talos 1.14.
const KUBELET: &str = "KubeletConfig";
/// The document for the Node, from Talos 1.14.
const NODE: &str = "KubeNodeConfig";
/// The keys of `machine` that the node's document replaces, with their names there.
const NODE_KEYS: [(&str, &str); 3] = [
    ("nodeLabels", "labels"),
    ("nodeAnnotations", "annotations"),
    ("nodeTaints", "taints"),
];

/// Why a file is not a usable worker.yaml. No message quotes the file, which holds secrets.
#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    #[error("{0}")]
    InvalidYaml(ConfigError),

    #[error("a value has a form that Talos does not use; remove any YAML tags")]
    UnsupportedValue,

    #[error("exactly one document must have `machine`; use worker.yaml")]
    NotOneMachine,

    #[error(
        "`machine.type` is not `worker`, and a control plane's keys must not be in user data; use \
         worker.yaml"
    )]
    NotAWorker,
}

#[derive(Clone)]
pub struct Worker {
    /// The document with `machine` and `cluster`.
    main: Value,
    others: Vec<Value>,
}

impl Worker {
    pub fn parse(text: &str) -> Result<Self, WorkerError> {
        // davit's own parser goes first, because it bounds the file's size and its errors quote
        // none of the secrets in the file.
        tree::parse_all(text).map_err(WorkerError::InvalidYaml)?;

        let options = serde_saphyr::options! {strict_booleans: true, legacy_octal_numbers: true};
        let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options)
            .map_err(|_| WorkerError::UnsupportedValue)?;

        let is_main = |document: &Value| document["machine"].is_object();
        let (main, others): (Vec<_>, _) = documents.into_iter().partition(is_main);
        let Ok([main]) = <[Value; 1]>::try_from(main) else {
            return Err(WorkerError::NotOneMachine);
        };
        if main["machine"]["type"] != "worker" {
            return Err(WorkerError::NotAWorker);
        }

        Ok(Self { main, others })
    }

    pub fn documents(&self) -> impl Iterator<Item = &Value> {
        std::iter::once(&self.main).chain(&self.others)
    }

    pub fn to_yaml(&self) -> String {
        self.documents().map(yaml::to_string).join("---\n")
    }

    pub fn has_controller_manager(&self) -> bool {
        self.main["cluster"]["externalCloudProvider"]["enabled"] == true
            || self.kubelet_flags()["cloud-provider"] == "external"
    }

    pub fn kubelet_flags(&self) -> &Value {
        match self.document(KUBELET) {
            Some(kubelet) => &kubelet["extraArgs"],
            None => &self.main["machine"]["kubelet"]["extraArgs"],
        }
    }

    pub fn kubelet_configuration(&self) -> &Value {
        match self.document(KUBELET) {
            Some(kubelet) => &kubelet["config"],
            None => &self.main["machine"]["kubelet"]["extraConfig"],
        }
    }

    pub fn labels(&self) -> &Value {
        match self.document(NODE) {
            Some(node) => &node["labels"],
            None => &self.main["machine"]["nodeLabels"],
        }
    }

    /// By key, each as `value:Effect`.
    pub fn taints(&self) -> &Value {
        match self.document(NODE) {
            Some(node) => &node["taints"],
            None => &self.main["machine"]["nodeTaints"],
        }
    }

    pub fn set_hostname(&mut self, name: &str) {
        let settings = self.section_of(HOSTNAME, &[], &["network"]);
        settings.shift_remove("auto");
        settings.insert("hostname".to_owned(), name.into());
    }

    pub fn labels_mut(&mut self) -> &mut Map<String, Value> {
        self.section_of(NODE, &["labels"], &["nodeLabels"])
    }

    pub fn node_ip_mut(&mut self) -> &mut Map<String, Value> {
        // The setting's old place is `machine.kubelet`, which Talos refuses beside a kubelet
        // document. Such a config needs a node document to hold the setting.
        if self.document(KUBELET).is_some() && self.document(NODE).is_none() {
            self.add_node_document();
        }
        self.section_of(NODE, &["nodeIP"], &["kubelet", "nodeIP"])
    }

    /// Sets a key of the kubelet's configuration, and removes the flag that would override it.
    pub fn set_kubelet(&mut self, key: &str, flag: &str, value: Value) {
        if self.kubelet_flags().get(flag).is_some() {
            let flags = self.section_of(KUBELET, &["extraArgs"], &["kubelet", "extraArgs"]);
            flags.shift_remove(flag);
        }

        let configuration = self.section_of(KUBELET, &["config"], &["kubelet", "extraConfig"]);
        configuration.insert(key.to_owned(), value);
    }

    fn add_node_document(&mut self) {
        let mut document = json!({"apiVersion": "v1alpha1", "kind": NODE});
        let machine = section(&mut self.main, &["machine"]);
        for (old_key, new_key) in NODE_KEYS {
            if let Some(value) = machine.shift_remove(old_key) {
                document[new_key] = value;
            }
        }
        self.others.push(document);
    }

    fn document(&self, kind: &str) -> Option<&Value> {
        self.others.iter().find(|document| document["kind"] == kind)
    }

    /// The map at `path` in the document of this kind. If there is no such document, it is the map
    /// at `old_path` in `machine`.
    fn section_of(
        &mut self,
        kind: &str,
        path: &[&str],
        old_path: &[&str],
    ) -> &mut Map<String, Value> {
        let mut others = self.others.iter_mut();
        match others.find(|document| document["kind"] == kind) {
            Some(document) => section(document, path),
            None => section(&mut self.main["machine"], old_path),
        }
    }
}

/// The map at a path. Anything on the way that is missing or not a map becomes an empty map.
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
