//! Carries the old autoscaler's volumes and their mounts over to the chart's values.

use std::path::Path;

use serde_json::Value;

use super::{Builder, push};
use crate::migrate::flags::Flags;
use crate::migrate::hetzner::CLUSTER_CONFIG_FILE;
use crate::migrate::manifest::Mount;
use crate::migrate::translate::Environment;

/// Where the chart mounts its own volumes, and what it calls them.
const CHART_FOLDERS: [&str; 5] = [
    "/etc/davit",
    "/etc/davit-tls",
    "/etc/davit-expander",
    "/etc/autoscaler",
    "/run/davit",
];
const CHART_VOLUMES: [&str; 5] = [
    "davit-config",
    "davit-tls",
    "davit-autoscaler",
    "davit-socket",
    "davit-expander",
];

impl<'a> Builder<'a> {
    /// Carries over every mount but those whose files davit's config replaces. There is no telling
    /// which of the others are needed, since a file such as a kubeconfig can name any other file.
    pub(super) fn carry_mounts(&mut self, flags: &Flags) {
        let workload = self.pod.workload;
        let replaced = self.provider_mounts(flags);
        for mount in workload.mounts() {
            if !replaced.iter().any(|other| other.is(&mount)) {
                self.carry_mount(mount);
            }
        }

        let is_mounted = |name: &str| workload.mounts().any(|mount| mount.spec.name == name);
        let volumes = workload.pod.volumes.iter().flatten();
        let unused: Vec<&str> = volumes
            .map(|volume| volume.name.as_str())
            .filter(|name| !name.is_empty() && !is_mounted(name))
            .collect();
        self.warn_not_carried("volumes", &unused, "the autoscaler does not mount them");
    }

    /// The mounts that hold the in-tree provider's own settings.
    fn provider_mounts(&self, flags: &Flags) -> Vec<Mount<'a>> {
        let cloud_config = flags.last("cloud-config").unwrap_or_default();
        let cluster_config = self.pod.variable(CLUSTER_CONFIG_FILE).unwrap_or_default();

        let mut mounts = Vec::new();
        for path in [cloud_config, &cluster_config] {
            if !path.is_empty()
                && let Ok(file) = self.pod.mounted_file(path)
            {
                mounts.push(file.mount);
            }
        }
        mounts
    }

    /// Carries over the mount that holds the file of a flag such as `--kubeconfig`.
    pub(super) fn carry_file_of_flag(&mut self, flag: &str, value: &str) {
        if !value.starts_with('/') {
            return;
        }

        match self.pod.mounted_file(value) {
            Ok(file) => self.carry_mount(file.mount),
            Err(error) => self.warnings.add(&format!("--{flag}"), error.to_string()),
        }
    }

    fn carry_mount(&mut self, mount: Mount<'_>) {
        let Some(carried) = self.carry_volume(mount) else {
            return;
        };

        // davit now makes the calls to the cloud, so it must trust the same certificate authorities.
        if Path::new(&mount.spec.mount_path).starts_with("/etc/ssl") {
            push(&mut self.values["extraVolumeMounts"], carried.clone());
        }
        push(&mut self.values["autoscaler"]["extraVolumeMounts"], carried);
    }

    /// Adds the mount's volume to the values, and returns the mount for the caller to add.
    pub(super) fn carry_volume(&mut self, mount: Mount<'_>) -> Option<Value> {
        let name = mount.spec.name.as_str();
        let path = mount.spec.mount_path.as_str();
        if name.is_empty() || path.is_empty() {
            return None;
        }

        let is_taken = CHART_FOLDERS.map(Path::new).contains(&Path::new(path));
        let mut volume = match self.pod.workload.volume(name) {
            Some((_, written)) if !is_taken => written.clone(),
            _ => {
                let message = format!(
                    "{path:?} is not carried over, because it has no volume or the chart uses that \
                     folder; mount it elsewhere"
                );
                self.warnings.add("volumeMounts", message);
                return None;
            }
        };

        let mut mount = mount.written.clone();
        if CHART_VOLUMES.contains(&name) {
            volume["name"] = format!("old-{name}").into();
            mount["name"] = volume["name"].clone();
        }

        push(&mut self.values["extraVolumes"], volume);
        Some(mount)
    }
}
