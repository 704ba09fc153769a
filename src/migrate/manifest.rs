//! The Kubernetes objects that were handed to `davit import`.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, anyhow, bail};
use itertools::Itertools;
use serde_json::Value;

use super::decode_base64;
use crate::settings::decode_text;
use crate::settings::tree::{self, Kind, Node};

#[derive(Default)]
pub struct Manifest {
    objects: Vec<Node>,
}

/// The autoscaler's container, and the Deployment around it.
#[derive(Clone, Copy)]
pub struct Workload<'a> {
    pub deployment: &'a Node,
    pub pod: &'a Node,
    pub container: &'a Node,
}

/// A Secret or ConfigMap in the Deployment's namespace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Store<'a> {
    Secret(&'a str),
    ConfigMap(&'a str),
}

impl Manifest {
    /// Takes objects alone, in Lists or in several documents.
    pub fn add(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        let text = decode_text(bytes).map_err(|problem| anyhow!("{name}: {problem}"))?;
        // YAML cannot read all JSON, such as the objects in a row that `jq` prints.
        let values = serde_json::Deserializer::from_str(&text).into_iter::<Value>();
        let documents = match values.map(|value| value.map(to_node)).collect() {
            Ok(documents) => documents,
            Err(_) => tree::parse_all(&text).map_err(|fault| anyhow!("{name}: {fault}"))?,
        };
        for node in documents {
            self.unpack(node);
        }
        Ok(())
    }

    fn unpack(&mut self, mut node: Node) {
        let items = match node.get_mut("items") {
            Some(list) => list.take_items(),
            None => node.take_items(),
        };
        for item in items {
            self.unpack(item);
        }
        self.objects.push(node);
    }

    pub fn autoscalers(&self) -> Vec<Workload<'_>> {
        let mut found = Vec::new();
        for deployment in self.of_kind("Deployment") {
            let Some(pod) = at(deployment, "spec.template.spec") else {
                continue;
            };
            let workloads = items(pod, "containers").iter().map(|container| Workload {
                deployment,
                pod,
                container,
            });
            found.extend(workloads.filter(Workload::is_autoscaler));
        }
        found
    }

    pub fn autoscaler(&self, wanted: Option<&str>) -> Result<Workload<'_>> {
        let mut found = self.autoscalers();
        let names = found.iter().map(|w| format!("{:?}", w.name())).join(", ");
        found.retain(|workload| wanted.is_none_or(|name| name == workload.name()));
        match found.as_slice() {
            [only] => Ok(*only),
            [] if names.is_empty() => bail!(
                "the input has no Deployment with --nodes or --cloud-provider as an item of its \
                 `command` or `args`; pass the output of `kubectl get deployment NAME -o yaml`, \
                 where `kubectl get deployments -A` shows the name. For a chart, or a HelmChart, \
                 HelmRelease or Application that wraps one, pass the output of \
                 `helm get manifest RELEASE` or `helm template`"
            ),
            [] => bail!("--deployment: no autoscaler has this name; choose one of {names}"),
            _ => {
                bail!("the input has several autoscalers; choose one of {names} with --deployment")
            }
        }
    }

    /// The object's data, or `None` when the input lacks the object.
    pub fn data(
        &self,
        store: Store<'_>,
        namespace: Option<&str>,
    ) -> Result<Option<BTreeMap<&str, Vec<u8>>>> {
        let (kind, name) = store.kind_and_name();
        let (encoded, plain) = match store {
            Store::Secret(_) => ("data", "stringData"),
            Store::ConfigMap(_) => ("binaryData", "data"),
        };
        let is_it = |object: &&Node| {
            let namespaces = text(object, "metadata.namespace").zip(namespace);
            text(object, "metadata.name") == Some(name) && namespaces.is_none_or(|(a, b)| a == b)
        };
        let Some(object) = self.of_kind(kind).rfind(is_it) else {
            return Ok(None);
        };
        let mut data = BTreeMap::new();
        for (key, node) in entries(object, encoded) {
            let bytes = decode_base64(node.text().unwrap_or_default()).ok_or_else(|| {
                anyhow!("{store}: {key:?} is not base64; encode it, or put it under `{plain}`")
            })?;
            data.insert(key.as_str(), bytes);
        }
        for (key, node) in entries(object, plain) {
            data.insert(key.as_str(), node.text().unwrap_or_default().into());
        }
        Ok(Some(data))
    }

    /// The namespace of any object of this kind and name.
    pub fn namespace_of(&self, store: Store<'_>) -> Option<&str> {
        let (kind, name) = store.kind_and_name();
        let mut objects = self.of_kind(kind);
        let object = objects.find(|object| text(object, "metadata.name") == Some(name))?;
        text(object, "metadata.namespace")
    }

    fn of_kind(&self, kind: &'static str) -> impl DoubleEndedIterator<Item = &Node> {
        (self.objects.iter()).filter(move |object| text(object, "kind") == Some(kind))
    }
}

impl<'a> Workload<'a> {
    pub fn name(&self) -> &'a str {
        text(self.deployment, "metadata.name").unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&'a str> {
        text(self.deployment, "metadata.namespace")
    }

    pub fn words(&self) -> impl Iterator<Item = &'a str> {
        let lists = ["command", "args"].map(|key| items(self.container, key));
        (lists.into_iter().flatten()).map(|word| word.text().unwrap_or_default())
    }

    fn is_autoscaler(&self) -> bool {
        let mut names = self.words().filter_map(|it| it.split(['=', ' ']).next());
        // A cloud's controller manager has `--cloud-provider` too.
        let image = text(self.container, "image").unwrap_or_default();
        names.any(|name| {
            name == "--nodes" || name == "--cloud-provider" && image.contains("autoscaler")
        })
    }
}

impl<'a> Store<'a> {
    fn kind_and_name(self) -> (&'static str, &'a str) {
        match self {
            Self::Secret(name) => ("Secret", name),
            Self::ConfigMap(name) => ("ConfigMap", name),
        }
    }
}

/// As kubectl takes it.
impl fmt::Display for Store<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = self.kind_and_name();
        write!(f, "{}/{}", kind.to_lowercase(), name.escape_debug())
    }
}

/// Follows keys that are joined by dots. Null counts as absent.
pub fn at<'a>(node: &'a Node, path: &str) -> Option<&'a Node> {
    let found = path.split('.').try_fold(node, Node::get);
    found.filter(|node| node.kind != Kind::Null)
}

pub fn text<'a>(node: &'a Node, path: &str) -> Option<&'a str> {
    at(node, path)?.text()
}

pub fn is_true(node: &Node, path: &str) -> bool {
    let is_yes = |text: &str| ["true", "yes", "on"].contains(&text.to_lowercase().as_str());
    text(node, path).is_some_and(is_yes)
}

pub fn items<'a>(node: &'a Node, path: &str) -> &'a [Node] {
    match at(node, path).map(|node| &node.kind) {
        Some(Kind::List(items)) => items,
        _ => &[],
    }
}

pub fn entries<'a>(node: &'a Node, path: &str) -> &'a [(String, Node)] {
    at(node, path).map_or(&[], Node::entries)
}

fn to_node(value: Value) -> Node {
    let entry = |(key, value)| (key, to_node(value));
    let kind = match value {
        Value::Null => Kind::Null,
        Value::String(text) => Kind::Text(text),
        Value::Array(items) => Kind::List(items.into_iter().map(to_node).collect()),
        Value::Object(entries) => Kind::Map(entries.into_iter().map(entry).collect()),
        plain => Kind::Text(plain.to_string()),
    };
    Node::new(0, kind)
}

/// Copies the value of `key` in a pod's spec. The tree holds only text, so the few fields that are
/// numbers or booleans get their type back by name.
pub fn to_json(key: &str, node: &Node) -> Value {
    let holds_labels = matches!(key, "matchLabels" | "nodeSelector" | "volumeAttributes");
    let entry = |(name, child): &(String, Node)| match child.text() {
        text if holds_labels => Some((name.clone(), text.unwrap_or_default().into())),
        _ if child.kind == Kind::Null => None,
        _ => Some((name.clone(), to_json(name, child))),
    };
    match &node.kind {
        Kind::Null => Value::Null,
        Kind::List(items) => items.iter().map(|item| to_json(key, item)).collect(),
        Kind::Map(entries) => Value::Object(entries.iter().filter_map(entry).collect()),
        Kind::Text(text) => typed(key, text).unwrap_or_else(|| text.as_str().into()),
    }
}

fn typed(key: &str, text: &str) -> Option<Value> {
    match key {
        "optional" | "readOnly" | "hostNetwork" => super::parse_bool(text).map(Value::from),
        "mode" | "defaultMode" if text.starts_with('0') => {
            let digits = text.trim_start_matches("0o");
            i64::from_str_radix(digits, 8).ok().map(Value::from)
        }
        "mode" | "defaultMode" | "replicas" | "weight" | "tolerationSeconds" | "maxSkew"
        | "minDomains" | "expirationSeconds" => text.parse::<i64>().ok().map(Value::from),
        _ => None,
    }
}
