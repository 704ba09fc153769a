//! The Secrets and ConfigMaps from which a container gets variables and files.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use k8s_openapi::api::core::v1::{KeyToPath, Volume};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use crate::migrate::decode_base64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreKind {
    Secret,
    ConfigMap,
}

/// A reference to a Secret or ConfigMap in the Deployment's namespace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Store<'a> {
    pub kind: StoreKind,
    pub name: &'a str,
}

impl<'a> Store<'a> {
    pub fn secret(name: &'a str) -> Self {
        Self {
            kind: StoreKind::Secret,
            name,
        }
    }

    pub fn config_map(name: &'a str) -> Self {
        Self {
            kind: StoreKind::ConfigMap,
            name,
        }
    }

    /// A partial manifest can have a reference without a name, which refers to nothing.
    pub fn is_named(&self) -> bool {
        !self.name.is_empty()
    }
}

/// Writes the reference as kubectl takes it, such as `secret/hcloud`.
impl fmt::Display for Store<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            StoreKind::Secret => "secret",
            StoreKind::ConfigMap => "configmap",
        };
        write!(f, "{kind}/{}", self.name.escape_debug())
    }
}

/// A Secret or ConfigMap whose keys a volume presents as files.
pub struct VolumeSource<'a> {
    pub store: Store<'a>,
    /// Without items, each key is a file of the same name.
    items: &'a [KeyToPath],
}

impl<'a> VolumeSource<'a> {
    /// A projected volume can have several sources. A volume such as a `hostPath` has none.
    pub fn all_in(volume: &'a Volume) -> Vec<Self> {
        let mut sources = Vec::new();
        let mut add = |store: Store<'a>, items: &'a Option<Vec<KeyToPath>>| {
            if store.is_named() {
                let items = items.as_deref().unwrap_or_default();
                sources.push(Self { store, items });
            }
        };

        if let Some(secret) = &volume.secret {
            let name = secret.secret_name.as_deref().unwrap_or_default();
            add(Store::secret(name), &secret.items);
        } else if let Some(config_map) = &volume.config_map {
            add(Store::config_map(&config_map.name), &config_map.items);
        }

        if let Some(projected) = &volume.projected {
            for projection in projected.sources.iter().flatten() {
                if let Some(secret) = &projection.secret {
                    add(Store::secret(&secret.name), &secret.items);
                } else if let Some(config_map) = &projection.config_map {
                    add(Store::config_map(&config_map.name), &config_map.items);
                }
            }
        }
        sources
    }

    /// The key that would provide the file at this path within the volume.
    pub fn key_of_file<'b>(&'b self, file: &'b Path) -> Option<&'b str> {
        if self.items.is_empty() {
            return file.to_str();
        }

        let item = self
            .items
            .iter()
            .find(|item| Path::new(&item.path) == file)?;
        Some(&item.key)
    }
}

/// The decoded data of a Secret or ConfigMap, by key.
pub type Data<'a> = BTreeMap<&'a str, Vec<u8>>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{store}: {key:?} is not base64; encode it, or put it under `{plain_field}`")]
pub struct NotBase64 {
    store: String,
    key: String,
    plain_field: &'static str,
}

/// A Secret or ConfigMap, with its values still encoded.
///
/// k8s-openapi's own types decode base64 as they are read. They would reject base64 that is wrapped
/// over lines, and would fail the import for an object that the autoscaler does not even use.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StoreObject {
    pub metadata: ObjectMeta,
    data: BTreeMap<String, String>,
    string_data: BTreeMap<String, String>,
    binary_data: BTreeMap<String, String>,
}

impl StoreObject {
    /// `store` is the reference that led to this object.
    pub fn decode(&self, store: Store<'_>) -> Result<Data<'_>, NotBase64> {
        let (encoded, plain, plain_field) = match store.kind {
            StoreKind::Secret => (&self.data, &self.string_data, "stringData"),
            StoreKind::ConfigMap => (&self.binary_data, &self.data, "data"),
        };

        let mut data = Data::new();
        for (key, text) in encoded {
            let bytes = decode_base64(text).ok_or_else(|| NotBase64 {
                store: store.to_string(),
                key: key.clone(),
                plain_field,
            })?;
            data.insert(key, bytes);
        }

        // A plain value wins over an encoded one, as it does in the API server.
        for (key, text) in plain {
            data.insert(key, text.clone().into_bytes());
        }
        Ok(data)
    }
}
