//! Values for the chart that take over from the old Deployment, and the Secret that goes with them.

mod pod_spec;
mod rights;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};

use super::draft::{Draft, Provider};
use super::flags::Flags;
use super::hetzner::TOKEN;
use super::manifest::Store;
use super::pod::{Key, Pod};
use super::translate::Environment;
use super::{Warnings, parse_bool};
use crate::settings::yaml;

/// The autoscaler's defaults, which hold wherever its pod runs.
const DEFAULT_NAMESPACE: &str = "kube-system";
const DEFAULT_LEASE: &str = "cluster-autoscaler";
const LEASE_FLAG: &str = "leader-elect-resource-name";
const ENFORCE_FLAG: &str = "enforce-node-group-min-size";
/// The config or another value stands for these.
const REPLACED_FLAGS: [&str; 5] = [
    "cloud-provider",
    "cloud-config",
    "nodes",
    "node-group-auto-discovery",
    LEASE_FLAG,
];
const SHARED_VARIABLES: [&str; 5] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "KUBERNETES_SERVICE_HOST",
    "KUBERNETES_SERVICE_PORT",
];
const AUTOSCALER_VARIABLES: [&str; 4] = ["GOGC", "GOMAXPROCS", "GOMEMLIMIT", "TZ"];

pub struct Release {
    pub values: String,
    pub secret: Option<String>,
}

pub fn release(
    mut draft: Draft,
    pod: &Pod<'_>,
    flags: &Flags,
    secret_name: &str,
    warnings: &mut Warnings,
) -> Result<Release> {
    let mut builder = Builder {
        pod,
        warnings,
        values: json!({"config": null, "credentials": {}, "autoscaler": {}}),
        secret_name,
        secret: BTreeMap::new(),
    };
    match draft.provider {
        Provider::Hetzner => builder.token(&mut draft)?,
        Provider::CloudStack => builder.cloud_config(&mut draft, flags)?,
    }
    for (path, user_data) in draft.take_user_data(Path::new("")) {
        builder.secret.insert(path.display().to_string(), user_data);
    }
    builder.values["config"] = draft.to_value();
    builder.flags(flags);
    builder.keep_minimums_lazy(&draft, flags);
    builder.variables();
    builder.mounts(flags);
    builder.pod_spec(flags);
    builder.rights(flags);
    if pod.has_siblings() {
        builder.keep_apart(flags);
    }
    Ok(builder.finish())
}

struct Builder<'a> {
    pod: &'a Pod<'a>,
    warnings: &'a mut Warnings,
    values: Value,
    secret_name: &'a str,
    secret: BTreeMap<String, String>,
}

impl Builder<'_> {
    fn token(&mut self, draft: &mut Draft) -> Result<()> {
        let (secret, key) = match self.pod.get(TOKEN).map(|token| &token.source) {
            Some(Some(Key {
                store: Store::Secret(secret),
                name,
            })) => (*secret, name.as_str()),
            Some(_) => {
                let token = self.pod.variable(TOKEN)?;
                self.secret.insert(TOKEN.to_owned(), token);
                (self.secret_name, TOKEN)
            }
            None => {
                let unseen = self.pod.unseen.iter().rev().find_map(|store| match store {
                    Store::Secret(name) => Some(*name),
                    Store::ConfigMap(_) => None,
                });
                let secret = unseen.unwrap_or(self.secret_name);
                let message = format!(
                    "the input does not set it; see that {} has a key of this name",
                    Store::Secret(secret)
                );
                self.warnings.add(TOKEN, message);
                (secret, TOKEN)
            }
        };
        self.values["credentials"]["existingSecret"] = secret.into();
        draft.account.set("tokenFile", key, TOKEN);
        Ok(())
    }

    fn cloud_config(&mut self, draft: &mut Draft, flags: &Flags) -> Result<()> {
        let origin = "--cloud-config";
        let path = flags.last("cloud-config").unwrap_or_default();
        let mounted = self.pod.mounted(path).context(origin)?;
        if let Some(Key {
            store: Store::Secret(secret),
            name,
        }) = &mounted.key
        {
            self.values["credentials"]["existingSecret"] = json!(secret);
            draft.account.set("configFile", name.as_str(), origin);
        } else {
            if let Some(mount) = self.volume(mounted.mount) {
                push(&mut self.values["extraVolumeMounts"], mount);
            }
            let path = self.pod.absolute(path).display().to_string();
            draft.account.set("configFile", path, origin);
        }
        Ok(())
    }

    fn flags(&mut self, flags: &Flags) {
        let mut args = Map::new();
        for (name, value) in &flags.0 {
            if name == "address" && !is_free_address(value) {
                let message = "not carried over, as the kubelet must reach the health check, and davit has the ports 8086 and 8087";
                self.warnings.add("--address", message);
            } else if name == "balancing-ignore-label" && !flags.all("balancing-label").is_empty() {
                let message =
                    "not carried over, as the autoscaler refuses it beside --balancing-label";
                self.warnings.add("--balancing-ignore-label", message);
            } else if !REPLACED_FLAGS.contains(&name.as_str()) {
                let all = flags.all(name);
                let carried = (all.len() > 1).then(|| json!(all));
                args.insert(name.clone(), carried.unwrap_or(json!(value)));
                self.mount_file(name, value);
            }
        }
        // The lease is in this namespace. While both use it, only one of the two autoscalers acts.
        let namespace = flags.last("namespace").unwrap_or(DEFAULT_NAMESPACE);
        args.insert("namespace".to_owned(), namespace.into());
        let autoscaler = &mut self.values["autoscaler"];
        autoscaler["leaseName"] = flags.last(LEASE_FLAG).unwrap_or(DEFAULT_LEASE).into();
        autoscaler["extraArgs"] = args.into();
        let expanders = flags.last("expander").unwrap_or_default();
        if expanders.split(',').any(|name| name == "priority") {
            // The user has a ConfigMap of the name that the chart would write.
            autoscaler["priorityConfigMap"] = false.into();
        }
        if flags.last("leader-elect").and_then(parse_bool) == Some(false) {
            let message = "with no lease, nothing keeps two autoscalers from acting at once; \
                           stop the old one before you install";
            self.warnings.add("--leader-elect", message);
        }
    }

    /// A flag such as `--kubeconfig` needs its file.
    fn mount_file(&mut self, flag: &str, value: &str) {
        if !value.starts_with('/') {
            return;
        }
        match self.pod.mounted(value) {
            Ok(mounted) => self.mount(mounted.mount),
            Err(error) => self.warnings.add(&format!("--{flag}"), error.to_string()),
        }
    }

    /// The chart fills groups up to their minimum, which would order machines during the move.
    fn keep_minimums_lazy(&mut self, draft: &Draft, flags: &Flags) {
        let mut minimums = draft.groups.iter().filter_map(|g| g.values.get("minSize"));
        if flags.last(ENFORCE_FLAG).is_none() && minimums.any(|minimum| *minimum != 0) {
            self.values["autoscaler"]["extraArgs"][ENFORCE_FLAG] = "false".into();
        }
    }

    fn variables(&mut self) {
        let pod = self.pod;
        for name in pod.names() {
            let is_shared = SHARED_VARIABLES.contains(&name.to_uppercase().as_str());
            let is_wanted = is_shared || AUTOSCALER_VARIABLES.contains(&name);
            if let Some(entry) = is_wanted.then(|| self.variable(name)).flatten() {
                if is_shared {
                    push(&mut self.values["extraEnv"], entry.clone());
                }
                push(&mut self.values["autoscaler"]["extraEnv"], entry);
            } else if !name.starts_with("HCLOUD_") && !name.starts_with("POD_") {
                let message = "not carried over; add it to `autoscaler.extraEnv` if it is needed";
                self.warnings.add(name, message);
            }
        }
    }

    fn variable(&mut self, name: &str) -> Option<Value> {
        let (store, key) = match &self.pod.get(name)?.source {
            Some(key) => (key.store, key.name.as_str()),
            None => {
                let value = self.pod.variable(name).ok()?;
                // A proxy's URL has its password before an `@`.
                if !value.contains('@') {
                    return Some(json!({"name": name, "value": value.replace('$', "$$")}));
                }
                self.secret.insert(name.to_owned(), value);
                (Store::Secret(self.secret_name), name)
            }
        };
        let (kind, object) = match store {
            Store::Secret(object) => ("secretKeyRef", object),
            Store::ConfigMap(object) => ("configMapKeyRef", object),
        };
        Some(json!({"name": name, "valueFrom": {kind: {"name": object, "key": key}}}))
    }

    /// The autoscaler fixes the priority ConfigMap's name, so no two releases can keep it.
    fn keep_apart(&mut self, flags: &Flags) {
        let autoscaler = &mut self.values["autoscaler"];
        autoscaler["priorityConfigMap"] = false.into();
        let status = format!("{}-status", self.pod.workload.name());
        for (flag, value) in [
            ("expander", "least-waste"),
            ("status-config-map-name", &status),
        ] {
            autoscaler["extraArgs"][flag] = flags.last(flag).unwrap_or(value).into();
        }
    }

    fn finish(mut self) -> Release {
        let mut metadata = json!({"name": self.secret_name});
        let mut header = "# Install the chart in the namespace of the old Deployment".to_owned();
        if let Some(namespace) = self.pod.workload.namespace() {
            metadata["namespace"] = namespace.into();
            header += &format!(", {}", namespace.escape_debug());
        }
        let credentials = &mut self.values["credentials"];
        if !self.secret.is_empty() && credentials["existingSecret"] != self.secret_name {
            credentials["extraSecrets"] = json!([self.secret_name]);
        }
        let encode = |(key, text): (&String, &String)| (key.clone(), STANDARD.encode(text).into());
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": metadata,
            "type": "Opaque",
            "data": self.secret.iter().map(encode).collect::<Map<_, _>>(),
        });
        Release {
            values: format!("{header}.\n{}", yaml::to_string(&self.values)),
            secret: (!self.secret.is_empty()).then(|| yaml::to_string(&secret)),
        }
    }
}

fn is_free_address(address: &str) -> bool {
    let (host, port) = address.rsplit_once(':').unwrap_or_default();
    ["", "0.0.0.0", "[::]"].contains(&host)
        && port.starts_with(|c| matches!(c, '1'..='9'))
        && port
            .parse::<u16>()
            .is_ok_and(|port| ![8086, 8087].contains(&port))
}

/// Adds to a list that may not exist yet, unless the item is there.
fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) if items.contains(&item) => {}
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}
