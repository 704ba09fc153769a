//! The variables and files that the old autoscaler's container sees, worked out as the kubelet does.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use itertools::chain;

use super::Warnings;
use super::hetzner::TOKEN;
use super::manifest::{Manifest, Store, Workload, at, is_true, items, text};
use super::translate::Environment;
use crate::settings::decode_text;
use crate::settings::tree::Node;

/// Linux starts no program with a longer argument or variable.
const MAX_EXPANDED_BYTES: usize = 128 << 10;

pub struct Pod<'a> {
    pub workload: Workload<'a>,
    manifest: &'a Manifest,
    variables: BTreeMap<String, Variable<'a>>,
    /// Named by `envFrom` but not in the input, so they could set anything.
    pub unseen: Vec<Store<'a>>,
}

pub struct Variable<'a> {
    /// The value, or why it is out of reach.
    value: Result<String, String>,
    pub source: Option<Key<'a>>,
}

#[derive(Clone)]
pub struct Key<'a> {
    pub store: Store<'a>,
    pub name: String,
}

/// The volume that holds a path.
pub struct Mounted<'a> {
    pub mount: &'a Node,
    /// `None` for a volume that is neither a Secret nor a ConfigMap.
    pub key: Option<Key<'a>>,
}

impl<'a> Pod<'a> {
    pub fn new(
        manifest: &'a Manifest,
        workload: Workload<'a>,
        warnings: &mut Warnings,
    ) -> Result<Self> {
        let mut pod = Self {
            workload,
            manifest,
            variables: BTreeMap::new(),
            unseen: Vec::new(),
        };
        for entry in items(workload.container, "envFrom") {
            pod.read_env_from(entry, warnings)?;
        }
        for entry in items(workload.container, "env") {
            let name = text(entry, "name").unwrap_or_default();
            if let Some(variable) = pod.read_env(name, entry, warnings)? {
                pod.variables.insert(name.to_owned(), variable);
            }
        }
        Ok(pod)
    }

    fn read_env_from(&mut self, entry: &'a Node, warnings: &mut Warnings) -> Result<()> {
        let Some((store, _)) = reference(entry, "secretRef", "configMapRef") else {
            return Ok(());
        };
        let Some(data) = self.data(store)? else {
            let lack = self.lack(store);
            let message = format!("its variables are not carried over, as {lack}");
            warnings.add("envFrom", message);
            self.unseen.push(store);
            return Ok(());
        };
        let prefix = text(entry, "prefix").unwrap_or_default();
        for (name, bytes) in data {
            let variable = Variable {
                value: decode_text(&bytes),
                source: Some(Key::new(store, name)),
            };
            self.variables.insert(format!("{prefix}{name}"), variable);
        }
        Ok(())
    }

    fn read_env(
        &self,
        name: &str,
        entry: &'a Node,
        warnings: &mut Warnings,
    ) -> Result<Option<Variable<'a>>> {
        let plain = |value| {
            Ok(Some(Variable {
                value,
                source: None,
            }))
        };
        let Some(from) = at(entry, "valueFrom") else {
            let value = self.expand(text(entry, "value").unwrap_or_default());
            return plain(value.map_err(|error| error.to_string()));
        };
        let Some((store, reference)) = reference(from, "secretKeyRef", "configMapKeyRef") else {
            let field = text(from, "fieldRef.fieldPath");
            return plain(match (field, self.workload.namespace()) {
                (Some("metadata.namespace"), Some(namespace)) => Ok(namespace.to_owned()),
                _ => Err("only a running pod has its value; write it under `value`".to_owned()),
            });
        };
        let key = Key::new(store, text(reference, "key").unwrap_or_default());
        let value = self.read(&key).map_err(|error| error.to_string());
        // The token stays a reference, so it matters only whether it is known not to exist.
        let is_needed = name != TOKEN || self.data(store)?.is_some();
        if let Err(problem) = &value
            && is_needed
            && is_true(reference, "optional")
        {
            let message = format!("taken as unset, since it is optional and {problem}");
            warnings.add(name, message);
            return Ok(None);
        }
        Ok(Some(Variable {
            value: value.and_then(|bytes| decode_text(&bytes)),
            source: Some(key),
        }))
    }

    /// The input has other autoscalers too.
    pub fn has_siblings(&self) -> bool {
        self.manifest.autoscalers().len() > 1
    }

    pub fn get(&self, name: &str) -> Option<&Variable<'a>> {
        self.variables.get(name)
    }

    /// Fills in `$(NAME)` and turns `$$` into `$`. The token is never copied into other text.
    pub fn expand(&self, text: &str) -> Result<String> {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            expanded.push_str(before);
            let reference = after.strip_prefix('(').and_then(|r| r.split_once(')'));
            let known = reference.filter(|(name, _)| *name != TOKEN);
            match known.and_then(|(name, tail)| Some((name, self.get(name)?, tail))) {
                Some((name, variable, tail)) => {
                    expanded.push_str(variable.text(name)?);
                    rest = tail;
                }
                None => {
                    expanded.push('$');
                    rest = after.strip_prefix('$').unwrap_or(after);
                }
            }
            if expanded.len() > MAX_EXPANDED_BYTES {
                bail!("a value grows past 128 KiB as $(NAME) is filled in; shorten it");
            }
        }
        Ok(expanded + rest)
    }

    pub fn absolute(&self, path: &str) -> PathBuf {
        let directory = text(self.workload.container, "workingDir");
        Path::new(directory.unwrap_or("/")).join(path)
    }

    pub fn mounted(&self, path: &str) -> Result<Mounted<'a>> {
        let Workload { pod, container, .. } = self.workload;
        let full = self.absolute(path);
        let within =
            |mount: &'a Node| Some((mount, full.strip_prefix(text(mount, "mountPath")?).ok()?));
        let mounts = items(container, "volumeMounts").iter().filter_map(within);
        let found = mounts.min_by_key(|(_, rest)| rest.components().count());
        let found = found.and_then(|(mount, rest)| {
            let mut volumes = items(pod, "volumes").iter();
            let volume = volumes.find(|volume| text(volume, "name") == text(mount, "name"))?;
            let inner = Path::new(text(mount, "subPath").unwrap_or_default()).join(rest);
            let key = self.key_in(volume, &inner.components().collect::<PathBuf>());
            Some(Mounted { mount, key })
        });
        found.ok_or_else(|| anyhow!("no volume of the Deployment holds {path:?}; mount it there"))
    }

    /// Of a projected volume's sources, one that is known to have the file beats one that may.
    fn key_in(&self, volume: &'a Node, file: &Path) -> Option<Key<'a>> {
        let sources = chain([volume], items(volume, "projected.sources"));
        let candidates = sources.filter_map(|source| {
            let (store, reference) = reference(source, "secret", "configMap")?;
            let is_file = |item: &&Node| text(item, "path").map(Path::new) == Some(file);
            let name = match items(reference, "items") {
                [] => file.to_str()?,
                listed => text(listed.iter().find(is_file)?, "key")?,
            };
            Some(Key::new(store, name))
        });
        candidates.min_by_key(|key| match self.data(key.store) {
            Ok(Some(data)) if data.contains_key(key.name.as_str()) => 0,
            Ok(Some(_)) => 2,
            _ => 1,
        })
    }

    fn read(&self, Key { store, name }: &Key<'_>) -> Result<Vec<u8>> {
        let mut data = (self.data(*store)?).ok_or_else(|| anyhow!(self.lack(*store)))?;
        (data.remove(name.as_str()))
            .ok_or_else(|| anyhow!("{store} has no key {name:?}; add it or correct the name"))
    }

    fn data(&self, store: Store<'_>) -> Result<Option<BTreeMap<&'a str, Vec<u8>>>> {
        self.manifest.data(store, self.workload.namespace())
    }

    pub fn lack(&self, store: Store<'_>) -> String {
        let namespace = self.workload.namespace().unwrap_or("NAMESPACE");
        if let Some(other) = self.manifest.namespace_of(store) {
            return format!(
                "{store} is in the namespace {other:?} and the Deployment in {namespace:?}; \
                 correct one of the two"
            );
        }
        format!(
            "{store} is not in the input; add it, as with `kubectl -n {} get deployment/{} {store} \
             -o yaml`",
            namespace.escape_debug(),
            self.workload.name().escape_debug(),
        )
    }
}

impl Environment for Pod<'_> {
    fn names(&self) -> Vec<&str> {
        self.variables.keys().map(String::as_str).collect()
    }

    fn variable(&self, name: &str) -> Result<String> {
        let value = self.get(name).map_or(Ok(""), |known| known.text(name))?;
        Ok(value.trim().to_owned())
    }

    fn file(&self, path: &str) -> Result<Vec<u8>> {
        match self.mounted(path)?.key {
            Some(key) => self.read(&key),
            None => bail!(
                "{path:?} is no key of a ConfigMap or Secret that the Deployment mounts; put the \
                 file in one, and add that to the input"
            ),
        }
    }
}

impl Variable<'_> {
    fn text(&self, name: &str) -> Result<&str> {
        (self.value.as_deref()).map_err(|problem| anyhow!("{}: {problem}", name.escape_debug()))
    }
}

impl<'a> Key<'a> {
    fn new(store: Store<'a>, name: &str) -> Self {
        let name = name.to_owned();
        Self { store, name }
    }
}

/// The object that `node` names under one of the two keys, and the reference itself.
fn reference<'a>(node: &'a Node, secret: &str, config_map: &str) -> Option<(Store<'a>, &'a Node)> {
    if let Some(reference) = at(node, secret) {
        let name = text(reference, "name").or(text(reference, "secretName"))?;
        return Some((Store::Secret(name), reference));
    }
    let reference = at(node, config_map)?;
    Some((Store::ConfigMap(text(reference, "name")?), reference))
}
