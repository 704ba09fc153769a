//! Works out, as the kubelet would, which variables and files the old autoscaler's container sees.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::bail;
use k8s_openapi::api::core::v1::{EnvFromSource, EnvVar, EnvVarSource, Volume};

use super::Warnings;
use super::hetzner::TOKEN;
use super::manifest::{Data, Manifest, Mount, NotBase64, Store, VolumeSource, Workload};
use super::translate::Environment;
use crate::settings::decode_text;

/// Linux starts no program with a longer argument or variable.
const MAX_EXPANDED_BYTES: usize = 128 << 10;

pub struct Pod<'a> {
    pub workload: Workload<'a>,
    manifest: &'a Manifest,
    variables: BTreeMap<String, Variable<'a>>,
    /// The objects that `envFrom` names and the input lacks. They could set any variable.
    pub missing_env_from: Vec<Store<'a>>,
}

pub struct Variable<'a> {
    /// A value that cannot be determined is an error only if something reads it.
    value: Result<String, LookupError>,
    /// Where the value comes from, unless it is written in the Deployment.
    pub source: Option<Key<'a>>,
}

/// One key of a Secret or ConfigMap.
#[derive(Clone)]
pub struct Key<'a> {
    pub store: Store<'a>,
    pub name: String,
}

/// Where a file in the container comes from.
pub struct MountedFile<'a> {
    pub mount: Mount<'a>,
    /// `None` if the volume does not take the file from a Secret or a ConfigMap.
    pub key: Option<Key<'a>>,
}

/// Why the input does not determine the value of a variable, or the contents of a file.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LookupError {
    #[error(
        "{store} is not in the input; add it, as with `kubectl -n {} get deployment/{} {store} -o yaml`",
        .namespace.escape_debug(),
        .deployment.escape_debug()
    )]
    MissingObject {
        store: String,
        namespace: String,
        deployment: String,
    },
    #[error(
        "{store} is in the namespace {actual:?} and the Deployment in {expected:?}; correct one of \
         the two"
    )]
    WrongNamespace {
        store: String,
        actual: String,
        expected: String,
    },
    #[error("{store} has no key {key:?}; add it or correct the name")]
    MissingKey { store: String, key: String },
    #[error(transparent)]
    NotBase64(#[from] NotBase64),
    #[error("{0}")]
    NotText(String),
    #[error("only a running pod has its value; write it under `value`")]
    OnlyAtRuntime,
    #[error("a value grows past 128 KiB as $(NAME) is filled in; shorten it")]
    TooLong,
    #[error("no volume of the Deployment holds {0:?}; mount it there")]
    NotMounted(String),
    /// The cause is kept as text, because a chain of variables could otherwise nest it without limit.
    #[error("{}: {cause}", .name.escape_debug())]
    InVariable { name: String, cause: String },
}

impl<'a> Pod<'a> {
    pub fn new(
        manifest: &'a Manifest,
        workload: Workload<'a>,
        warnings: &mut Warnings,
    ) -> Result<Self, NotBase64> {
        let mut pod = Self {
            workload,
            manifest,
            variables: BTreeMap::new(),
            missing_env_from: Vec::new(),
        };

        for source in workload.container.env_from.iter().flatten() {
            pod.read_env_from(source, warnings)?;
        }
        for entry in workload.container.env.iter().flatten() {
            if let Some(variable) = pod.read_env(entry, warnings)? {
                pod.variables.insert(entry.name.clone(), variable);
            }
        }
        Ok(pod)
    }

    fn read_env_from(
        &mut self,
        source: &'a EnvFromSource,
        warnings: &mut Warnings,
    ) -> Result<(), NotBase64> {
        let store = match (&source.secret_ref, &source.config_map_ref) {
            (Some(secret), _) => Store::secret(&secret.name),
            (None, Some(config_map)) => Store::config_map(&config_map.name),
            (None, None) => return Ok(()),
        };
        if !store.is_named() {
            return Ok(());
        }

        let Some(data) = self.data(store)? else {
            let cause = self.why_missing(store);
            warnings.add(
                "envFrom",
                format!("its variables are not carried over, because {cause}"),
            );
            self.missing_env_from.push(store);
            return Ok(());
        };

        let prefix = source.prefix.as_deref().unwrap_or_default();
        for (name, bytes) in data {
            let variable = Variable {
                value: to_text(&bytes),
                source: Some(Key::new(store, name)),
            };
            self.variables.insert(format!("{prefix}{name}"), variable);
        }
        Ok(())
    }

    /// Returns `None` for an optional variable whose source does not exist.
    fn read_env(
        &self,
        entry: &'a EnvVar,
        warnings: &mut Warnings,
    ) -> Result<Option<Variable<'a>>, NotBase64> {
        let Some(from) = &entry.value_from else {
            let value = self.expand(entry.value.as_deref().unwrap_or_default());
            return Ok(Some(Variable {
                value,
                source: None,
            }));
        };
        let Some((key, is_optional)) = referenced_key(from) else {
            let value = self.downward_api_value(from);
            return Ok(Some(Variable {
                value,
                source: None,
            }));
        };

        // The token stays a reference, so its Secret need not be in the input. The token counts as
        // unset only if the Secret is there and lacks the key.
        let is_unseen_token = entry.name == TOKEN && self.data(key.store)?.is_none();

        match self.read(&key) {
            Err(cause) if is_optional && !is_unseen_token => {
                let message = format!("treated as unset, since it is optional and {cause}");
                warnings.add(&entry.name, message);
                Ok(None)
            }
            bytes => Ok(Some(Variable {
                value: bytes.and_then(|bytes| to_text(&bytes)),
                source: Some(key),
            })),
        }
    }

    /// Of a pod's own fields, a manifest determines only the namespace.
    fn downward_api_value(&self, from: &EnvVarSource) -> Result<String, LookupError> {
        if let Some(field) = &from.field_ref
            && field.field_path == "metadata.namespace"
            && let Some(namespace) = self.workload.namespace()
        {
            return Ok(namespace.to_owned());
        }
        Err(LookupError::OnlyAtRuntime)
    }

    /// Whether the input has other autoscalers too.
    pub fn has_siblings(&self) -> bool {
        self.manifest.autoscalers().len() > 1
    }

    pub fn get(&self, name: &str) -> Option<&Variable<'a>> {
        self.variables.get(name)
    }

    /// Fills in `$(NAME)` and turns `$$` into `$`. The token is never copied into other text.
    pub fn expand(&self, text: &str) -> Result<String, LookupError> {
        let mut expanded = String::new();
        let mut rest = text;

        while let Some((before, after)) = rest.split_once('$') {
            expanded.push_str(before);

            if let Some(reference) = after.strip_prefix('(')
                && let Some((name, tail)) = reference.split_once(')')
                && name != TOKEN
                && let Some(variable) = self.get(name)
            {
                expanded.push_str(variable.text(name)?);
                rest = tail;
            } else {
                expanded.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
            }

            if expanded.len() > MAX_EXPANDED_BYTES {
                return Err(LookupError::TooLong);
            }
        }
        Ok(expanded + rest)
    }

    /// Resolves a path against the container's working directory.
    pub fn absolute(&self, path: &str) -> PathBuf {
        let directory = self.workload.container.working_dir.as_deref();
        Path::new(directory.unwrap_or("/")).join(path)
    }

    pub fn mounted_file(&self, path: &str) -> Result<MountedFile<'a>, LookupError> {
        let not_mounted = || LookupError::NotMounted(path.to_owned());
        let absolute = self.absolute(path);

        // Mounts can be nested, and the innermost one holds the file.
        let (mount, below_mount) = self
            .workload
            .mounts()
            .filter(|mount| !mount.spec.mount_path.is_empty())
            .filter_map(|mount| Some((mount, absolute.strip_prefix(&mount.spec.mount_path).ok()?)))
            .min_by_key(|(_, below_mount)| below_mount.components().count())
            .ok_or_else(not_mounted)?;
        let (volume, _) = self
            .workload
            .volume(&mount.spec.name)
            .ok_or_else(not_mounted)?;

        // Collecting the components drops the trailing slash that joining an empty path leaves.
        let sub_path = Path::new(mount.spec.sub_path.as_deref().unwrap_or_default());
        let in_volume: PathBuf = sub_path.join(below_mount).components().collect();

        Ok(MountedFile {
            mount,
            key: self.key_of_file(volume, &in_volume),
        })
    }

    fn key_of_file(&self, volume: &'a Volume, file: &Path) -> Option<Key<'a>> {
        let sources = VolumeSource::all_in(volume);
        let candidates = sources
            .iter()
            .filter_map(|source| Some(Key::new(source.store, source.key_of_file(file)?)));

        // Among a projected volume's sources, one that is known to have the key is best, and one that
        // is known to lack it is worst.
        candidates.min_by_key(|key| match self.data(key.store) {
            Ok(Some(data)) if data.contains_key(key.name.as_str()) => 0,
            Ok(None) | Err(_) => 1,
            Ok(Some(_)) => 2,
        })
    }

    fn read(&self, key: &Key<'_>) -> Result<Vec<u8>, LookupError> {
        let Some(mut data) = self.data(key.store)? else {
            return Err(self.why_missing(key.store));
        };

        data.remove(key.name.as_str())
            .ok_or_else(|| LookupError::MissingKey {
                store: key.store.to_string(),
                key: key.name.clone(),
            })
    }

    fn data(&self, store: Store<'_>) -> Result<Option<Data<'a>>, NotBase64> {
        self.manifest.data(store, self.workload.namespace())
    }

    /// Explains why the object was not found in the Deployment's namespace.
    pub fn why_missing(&self, store: Store<'_>) -> LookupError {
        let namespace = self.workload.namespace().unwrap_or("NAMESPACE").to_owned();

        match self.manifest.namespace_of(store) {
            Some(actual) => LookupError::WrongNamespace {
                store: store.to_string(),
                actual: actual.to_owned(),
                expected: namespace,
            },
            None => LookupError::MissingObject {
                store: store.to_string(),
                namespace,
                deployment: self.workload.name().to_owned(),
            },
        }
    }
}

impl Environment for Pod<'_> {
    fn names(&self) -> Vec<&str> {
        self.variables.keys().map(String::as_str).collect()
    }

    fn variable(&self, name: &str) -> anyhow::Result<String> {
        match self.get(name) {
            Some(variable) => Ok(variable.text(name)?.trim().to_owned()),
            None => Ok(String::new()),
        }
    }

    fn file(&self, path: &str) -> anyhow::Result<Vec<u8>> {
        let Some(key) = self.mounted_file(path)?.key else {
            bail!(
                "{path:?} does not come from a ConfigMap or Secret that the Deployment mounts; put \
                 the file in one, and add that to the input"
            );
        };
        Ok(self.read(&key)?)
    }
}

impl Variable<'_> {
    fn text(&self, name: &str) -> Result<&str, LookupError> {
        self.value
            .as_deref()
            .map_err(|cause| LookupError::InVariable {
                name: name.to_owned(),
                cause: cause.to_string(),
            })
    }
}

impl<'a> Key<'a> {
    fn new(store: Store<'a>, name: &str) -> Self {
        Self {
            store,
            name: name.to_owned(),
        }
    }
}

fn to_text(bytes: &[u8]) -> Result<String, LookupError> {
    decode_text(bytes).map_err(LookupError::NotText)
}

/// The key of a Secret or ConfigMap that a variable refers to, and whether that is optional.
fn referenced_key(from: &EnvVarSource) -> Option<(Key<'_>, bool)> {
    let (store, key, optional) = match (&from.secret_key_ref, &from.config_map_key_ref) {
        (Some(secret), _) => (Store::secret(&secret.name), &secret.key, secret.optional),
        (None, Some(map)) => (Store::config_map(&map.name), &map.key, map.optional),
        (None, None) => return None,
    };

    if !store.is_named() {
        return None;
    }
    Some((Key::new(store, key), optional == Some(true)))
}
