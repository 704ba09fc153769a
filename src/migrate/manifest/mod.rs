//! Reads the Kubernetes objects that are passed to `davit import`, and finds the autoscaler in them.

mod lenient;
mod store;
mod workload;

use anyhow::{Context, Result, anyhow, bail};
use itertools::Itertools;
use k8s_openapi::api::apps::v1::Deployment;
use serde_json::Value;

use crate::settings::decode_text;
use crate::settings::tree::{self, Kind, Node};
use store::StoreObject;
pub use store::{Data, NotBase64, Store, StoreKind, VolumeSource};
pub use workload::{Mount, Workload};

#[derive(Default)]
pub struct Manifest {
    /// Each Deployment, both typed and as it was written.
    deployments: Vec<(Deployment, Value)>,
    stores: Vec<(StoreKind, StoreObject)>,
}

impl Manifest {
    /// Adds the objects of one file, which may stand alone, in Lists or in several documents.
    pub fn add(&mut self, file: &str, bytes: &[u8]) -> Result<()> {
        let text = decode_text(bytes).map_err(|problem| anyhow!("{file}: {problem}"))?;

        // The YAML parser cannot read all JSON, such as the consecutive objects that `jq` prints.
        let documents = match parse_json_stream(&text) {
            Ok(documents) => documents,
            Err(_) => tree::parse_all(&text).map_err(|error| anyhow!("{file}: {error}"))?,
        };

        for document in documents {
            self.add_node(document).with_context(|| file.to_owned())?;
        }
        Ok(())
    }

    /// Adds an object, or the items of a list. Objects of other kinds are ignored.
    fn add_node(&mut self, mut node: Node) -> Result<()> {
        let items = match node.get_mut("items") {
            Some(list) => list.take_items(),
            None => node.take_items(),
        };
        for item in items {
            self.add_node(item)?;
        }

        match node.get("kind").and_then(Node::text) {
            Some("Deployment") => {
                let deployment: Deployment = lenient::read(&node)?;
                let written = lenient::as_written(&node, &serde_json::to_value(&deployment)?);
                self.deployments.push((deployment, written));
            }
            Some("Secret") => self.stores.push((StoreKind::Secret, lenient::read(&node)?)),
            Some("ConfigMap") => self
                .stores
                .push((StoreKind::ConfigMap, lenient::read(&node)?)),
            _ => {}
        }
        Ok(())
    }

    pub fn autoscalers(&self) -> Vec<Workload<'_>> {
        self.deployments
            .iter()
            .flat_map(|(deployment, written)| Workload::all_in(deployment, written))
            .filter(Workload::is_autoscaler)
            .collect()
    }

    /// Returns the only autoscaler, or the one whose Deployment has the name `wanted`.
    pub fn autoscaler(&self, wanted: Option<&str>) -> Result<Workload<'_>> {
        let mut found = self.autoscalers();
        if found.is_empty() {
            bail!(
                "the input has no Deployment with --nodes or --cloud-provider as an item of its \
                 `command` or `args`; pass the output of `kubectl get deployment NAME -o yaml`, \
                 where `kubectl get deployments -A` shows the name. For a chart, or a HelmChart, \
                 HelmRelease or Application that wraps one, pass the output of \
                 `helm get manifest RELEASE` or `helm template`"
            );
        }

        let names = found
            .iter()
            .map(|workload| format!("{:?}", workload.name()))
            .join(", ");
        if let Some(wanted) = wanted {
            found.retain(|workload| workload.name() == wanted);
        }

        match found.as_slice() {
            [only] => Ok(*only),
            [] => bail!("--deployment: no autoscaler has this name; choose one of {names}"),
            _ => {
                bail!("the input has several autoscalers; choose one of {names} with --deployment")
            }
        }
    }

    /// Returns the object's data, or `None` if the input lacks the object. Of several copies, the last
    /// one counts. A namespace that is not given matches any other.
    pub fn data(
        &self,
        store: Store<'_>,
        namespace: Option<&str>,
    ) -> Result<Option<Data<'_>>, NotBase64> {
        let in_namespace = |object: &&StoreObject| match (&object.metadata.namespace, namespace) {
            (Some(actual), Some(wanted)) => actual == wanted,
            _ => true,
        };

        let object = self.objects_named(store).rfind(in_namespace);
        object.map(|object| object.decode(store)).transpose()
    }

    /// The namespace of the first object of this kind and name.
    pub fn namespace_of(&self, store: Store<'_>) -> Option<&str> {
        let object = self.objects_named(store).next()?;
        object.metadata.namespace.as_deref()
    }

    fn objects_named(&self, store: Store<'_>) -> impl DoubleEndedIterator<Item = &StoreObject> {
        self.stores
            .iter()
            .filter(move |(kind, _)| *kind == store.kind)
            .map(|(_, object)| object)
            .filter(move |object| object.metadata.name.as_deref() == Some(store.name))
    }
}

fn parse_json_stream(text: &str) -> serde_json::Result<Vec<Node>> {
    let values = serde_json::Deserializer::from_str(text).into_iter();
    values.map_ok(to_node).collect()
}

fn to_node(value: Value) -> Node {
    let is_plain = !value.is_string();
    let kind = match value {
        Value::Null => Kind::Null,
        Value::String(text) => Kind::Text(text),
        Value::Array(items) => Kind::List(items.into_iter().map(to_node).collect()),
        Value::Object(entries) => {
            let entries = entries
                .into_iter()
                .map(|(key, value)| (key, to_node(value)));
            Kind::Map(entries.collect())
        }
        number_or_boolean => Kind::Text(number_or_boolean.to_string()),
    };

    Node {
        is_plain,
        ..Node::new(0, kind)
    }
}
