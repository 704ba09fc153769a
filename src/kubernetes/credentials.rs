//! Reads the Secrets and variables of davit's pod, for a command that needs the clouds' credentials
//! but runs outside that pod.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, Secret};
use kube::Api;

use super::operator::CONTAINER;
use super::{Connection, Replica};

/// The chart's volume that holds the config and, beside it, the keys of the user's Secrets.
pub(super) const CONFIG_VOLUME: &str = "davit-config";

/// This type does not implement `Debug`, so that it cannot reach a log.
#[derive(Default)]
pub struct Credentials {
    pub files: BTreeMap<String, Vec<u8>>,
    pub variables: BTreeMap<String, String>,
}

impl Connection {
    pub async fn credentials_of(&self, replica: &Replica) -> anyhow::Result<Credentials> {
        let namespace = &replica.name.namespace;
        let pods = Api::<Pod>::namespaced(self.client.clone(), namespace);
        let action = format!("get the pod {}", replica.name);
        let pod = self.call(&action, pods.get(&replica.name.name)).await?;
        let spec = pod.spec.unwrap_or_default();

        let mut credentials = Credentials::default();
        for name in mounted_secrets(&spec) {
            let files = self.secret_data(namespace, name).await?;
            credentials.files.extend(files);
        }

        let mut containers = spec.containers.iter();
        let container = containers.find(|container| container.name == CONTAINER);
        let container = container.with_context(|| {
            format!(
                "the pod {} has no container named {CONTAINER}",
                replica.name
            )
        })?;
        credentials.variables = self.variables_of(namespace, container).await?;
        Ok(credentials)
    }

    async fn variables_of(
        &self,
        namespace: &str,
        container: &Container,
    ) -> anyhow::Result<BTreeMap<String, String>> {
        let mut variables = BTreeMap::new();
        for variable in container.env.iter().flatten() {
            let source = variable.value_from.as_ref();
            let mut value = variable.value.clone();

            if let Some(selector) = source.and_then(|source| source.secret_key_ref.as_ref()) {
                let mut data = self.secret_data(namespace, &selector.name).await?;
                let bytes = data.remove(&selector.key);
                value = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
            }

            if let Some(value) = value {
                variables.insert(variable.name.clone(), value);
            }
        }
        Ok(variables)
    }

    /// An optional Secret that does not exist has no keys.
    async fn secret_data(
        &self,
        namespace: &str,
        name: &str,
    ) -> anyhow::Result<BTreeMap<String, Vec<u8>>> {
        let secrets = Api::<Secret>::namespaced(self.client.clone(), namespace);
        let action = format!("get the Secret {namespace}/{name}");
        let secret = self.call(&action, secrets.get_opt(name)).await?;

        let data = secret.and_then(|secret| secret.data).unwrap_or_default();
        Ok(data
            .into_iter()
            .map(|(key, bytes)| (key, bytes.0))
            .collect())
    }
}

fn mounted_secrets(spec: &PodSpec) -> BTreeSet<&str> {
    let mut names = BTreeSet::new();

    let mut volumes = spec.volumes.iter().flatten();
    if let Some(volume) = volumes.find(|volume| volume.name == CONFIG_VOLUME)
        && let Some(projected) = &volume.projected
    {
        for source in projected.sources.iter().flatten() {
            if let Some(secret) = &source.secret {
                names.insert(secret.name.as_str());
            }
        }
    }
    names
}
