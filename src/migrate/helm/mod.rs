//! Builds the chart's values for taking over from the old Deployment, and the Secret that goes with
//! them.

mod pod_spec;
mod rbac;
mod volumes;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};

use super::Warnings;
use super::draft::{Draft, Provider};
use super::flags::Flags;
use super::hetzner::TOKEN;
use super::manifest::{Store, StoreKind};
use super::pod::Pod;
use super::translate::Environment;
use crate::settings::yaml;

/// The autoscaler's defaults for its lease, whichever namespace its pod runs in.
const DEFAULT_NAMESPACE: &str = "kube-system";
const DEFAULT_LEASE: &str = "cluster-autoscaler";
const LEASE_FLAG: &str = "leader-elect-resource-name";
const ENFORCE_FLAG: &str = "enforce-node-group-min-size";
/// The flags that davit's config or another of the chart's values replaces.
const REPLACED_FLAGS: [&str; 5] = [
    "cloud-provider",
    "cloud-config",
    "nodes",
    "node-group-auto-discovery",
    LEASE_FLAG,
];
/// The variables that both davit and the autoscaler need.
const SHARED_VARIABLES: [&str; 5] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "KUBERNETES_SERVICE_HOST",
    "KUBERNETES_SERVICE_PORT",
];
const AUTOSCALER_VARIABLES: [&str; 4] = ["GOGC", "GOMAXPROCS", "GOMEMLIMIT", "TZ"];
const DAVIT_PORTS: [u16; 3] = [8086, 8087, 8088];

pub struct Release {
    pub values: String,
    /// The manifest of the new Secret, if one is needed.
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
        Provider::Hetzner => builder.carry_token(&mut draft)?,
        Provider::CloudStack => builder.carry_cloud_config(&mut draft, flags)?,
    }
    for (path, user_data) in draft.take_user_data(Path::new("")) {
        builder.secret.insert(path.display().to_string(), user_data);
    }
    builder.values["config"] = draft.to_value();

    builder.carry_flags(flags);
    builder.leave_minimums_unenforced(&draft, flags);
    builder.carry_variables();
    builder.carry_mounts(flags);
    builder.carry_pod_spec(flags);
    builder.add_rbac_rules(flags);
    if pod.has_siblings() {
        builder.avoid_shared_config_maps(flags);
    }

    Ok(builder.finish())
}

struct Builder<'a> {
    pod: &'a Pod<'a>,
    warnings: &'a mut Warnings,
    values: Value,
    secret_name: &'a str,
    /// The data of the new Secret.
    secret: BTreeMap<String, String>,
}

impl Builder<'_> {
    /// Refers to the Secret that holds the token. A token from anywhere else goes into the new Secret.
    fn carry_token(&mut self, draft: &mut Draft) -> Result<()> {
        let (secret, key) = match self.pod.get(TOKEN).map(|token| &token.source) {
            Some(Some(key)) if key.store.kind == StoreKind::Secret => {
                (key.store.name, key.name.as_str())
            }
            Some(_) => {
                let token = self.pod.variable(TOKEN)?;
                self.secret.insert(TOKEN.to_owned(), token);
                (self.secret_name, TOKEN)
            }
            None => {
                // The token most likely comes from a Secret under `envFrom` that the input lacks.
                let mut missing = self.pod.missing_env_from.iter().copied();
                let likely = missing.rfind(|store| store.kind == StoreKind::Secret);
                let store = likely.unwrap_or(Store::secret(self.secret_name));

                let message = format!(
                    "the input does not set it; make sure that {store} has a key of this name"
                );
                self.warnings.add(TOKEN, message);
                (store.name, TOKEN)
            }
        };

        self.values["credentials"]["existingSecret"] = secret.into();
        draft.account.set("tokenFile", key, TOKEN);
        Ok(())
    }

    /// Refers to the Secret that holds the file. Any other volume is mounted into davit's container.
    fn carry_cloud_config(&mut self, draft: &mut Draft, flags: &Flags) -> Result<()> {
        let origin = "--cloud-config";
        let path = flags.last("cloud-config").unwrap_or_default();
        let file = self.pod.mounted_file(path).context(origin)?;

        if let Some(key) = &file.key
            && key.store.kind == StoreKind::Secret
        {
            self.values["credentials"]["existingSecret"] = key.store.name.into();
            draft.account.set("configFile", key.name.as_str(), origin);
            return Ok(());
        }

        if let Some(mount) = self.carry_volume(file.mount) {
            push(&mut self.values["extraVolumeMounts"], mount);
        }
        let path = self.pod.absolute(path).display().to_string();
        draft.account.set("configFile", path, origin);
        Ok(())
    }

    fn carry_flags(&mut self, flags: &Flags) {
        let mut args = Map::new();
        for (name, value) in flags.iter() {
            if let Some(reason) = reason_to_drop(name, value, flags) {
                self.warnings.add(
                    &format!("--{name}"),
                    format!("not carried over, because {reason}"),
                );
                continue;
            }
            if REPLACED_FLAGS.contains(&name) {
                continue;
            }

            let all = flags.all(name);
            let carried = if all.len() > 1 {
                json!(all)
            } else {
                json!(value)
            };
            args.insert(name.to_owned(), carried);
            self.carry_file_of_flag(name, value);
        }

        // The old and the new autoscaler share one lease in this namespace, so only one of them acts.
        let namespace = flags.last("namespace").unwrap_or(DEFAULT_NAMESPACE);
        args.insert("namespace".to_owned(), namespace.into());
        let autoscaler = &mut self.values["autoscaler"];
        autoscaler["leaseName"] = flags.last(LEASE_FLAG).unwrap_or(DEFAULT_LEASE).into();
        autoscaler["extraArgs"] = args.into();

        let expanders = flags.last("expander").unwrap_or_default();
        if expanders.split(',').any(|name| name == "priority") {
            // The user already has the priority ConfigMap, which the chart must not overwrite.
            autoscaler["priorityConfigMap"] = false.into();
        }

        if flags.boolean("leader-elect") == Some(false) {
            let message = "with no lease, nothing keeps two autoscalers from acting at once; \
                           stop the old one before you install";
            self.warnings.add("--leader-elect", message);
        }
    }

    /// By default the chart fills groups up to their minimum, which would order machines during the move.
    fn leave_minimums_unenforced(&mut self, draft: &Draft, flags: &Flags) {
        let mut minimums = draft
            .groups
            .iter()
            .filter_map(|group| group.values.get("minSize"));
        if flags.last(ENFORCE_FLAG).is_none() && minimums.any(|minimum| *minimum != 0) {
            self.values["autoscaler"]["extraArgs"][ENFORCE_FLAG] = "false".into();
        }
    }

    fn carry_variables(&mut self) {
        let pod = self.pod;
        for name in pod.names() {
            let is_shared = SHARED_VARIABLES.contains(&name.to_uppercase().as_str());
            let is_wanted = is_shared || AUTOSCALER_VARIABLES.contains(&name);

            if is_wanted && let Some(entry) = self.env_entry(name) {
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

    /// The variable as an item of `env`, or `None` if its value cannot be determined.
    fn env_entry(&mut self, name: &str) -> Option<Value> {
        if let Some(key) = &self.pod.get(name)?.source {
            return Some(env_reference(name, key.store, &key.name));
        }

        // A value with an `@` may be a proxy's URL with a password, so it goes into the Secret.
        let value = self.pod.variable(name).ok()?;
        if value.contains('@') {
            self.secret.insert(name.to_owned(), value);
            return Some(env_reference(name, Store::secret(self.secret_name), name));
        }

        Some(json!({"name": name, "value": value.replace('$', "$$")}))
    }

    /// Keeps the releases of several autoscalers from writing the same ConfigMaps. The status ConfigMap
    /// can be renamed. The priority ConfigMap has a fixed name, so these releases do without it.
    fn avoid_shared_config_maps(&mut self, flags: &Flags) {
        let autoscaler = &mut self.values["autoscaler"];
        autoscaler["priorityConfigMap"] = false.into();

        let status = format!("{}-status", self.pod.workload.name());
        for (flag, default) in [
            ("expander", "least-waste"),
            ("status-config-map-name", &status),
        ] {
            autoscaler["extraArgs"][flag] = flags.last(flag).unwrap_or(default).into();
        }
    }

    fn finish(mut self) -> Release {
        let mut header = "# Install the chart in the namespace of the old Deployment".to_owned();
        if let Some(namespace) = self.pod.workload.namespace() {
            header += &format!(", {}", namespace.escape_debug());
        }

        let mut secret = None;
        if !self.secret.is_empty() {
            secret = Some(yaml::to_string(&self.secret_manifest()));

            let credentials = &mut self.values["credentials"];
            if credentials["existingSecret"] != self.secret_name {
                credentials["extraSecrets"] = json!([self.secret_name]);
            }
        }

        Release {
            values: format!("{header}.\n{}", yaml::to_string(&self.values)),
            secret,
        }
    }

    fn secret_manifest(&self) -> Value {
        let mut metadata = json!({"name": self.secret_name});
        if let Some(namespace) = self.pod.workload.namespace() {
            metadata["namespace"] = namespace.into();
        }

        let mut data = Map::new();
        for (key, text) in &self.secret {
            data.insert(key.clone(), STANDARD.encode(text).into());
        }

        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": metadata,
            "type": "Opaque",
            "data": data,
        })
    }
}

/// Why the new pod would not work with this flag.
fn reason_to_drop(name: &str, value: &str, flags: &Flags) -> Option<&'static str> {
    match name {
        "address" if !is_usable_address(value) => Some(
            "the kubelet must reach the health check at this address, and davit uses the ports \
             8086 to 8088",
        ),
        "balancing-ignore-label" if !flags.all("balancing-label").is_empty() => {
            Some("the autoscaler rejects it together with --balancing-label")
        }
        _ => None,
    }
}

/// Whether the address listens on all interfaces, and on a fixed port that davit does not use.
fn is_usable_address(address: &str) -> bool {
    let (host, port) = address.rsplit_once(':').unwrap_or_default();

    let is_any_host = ["", "0.0.0.0", "[::]"].contains(&host);
    let is_plain_number = port.starts_with(|c| matches!(c, '1'..='9'));
    let is_free_port = port
        .parse()
        .is_ok_and(|port: u16| !DAVIT_PORTS.contains(&port));
    is_any_host && is_plain_number && is_free_port
}

fn env_reference(name: &str, store: Store<'_>, key: &str) -> Value {
    let field = match store.kind {
        StoreKind::Secret => "secretKeyRef",
        StoreKind::ConfigMap => "configMapKeyRef",
    };
    json!({"name": name, "valueFrom": {field: {"name": store.name, "key": key}}})
}

/// Adds the item to a list that may not exist yet, unless the list has it already.
fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) if items.contains(&item) => {}
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}
