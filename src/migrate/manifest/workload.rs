//! A container that may be the old autoscaler, and the Deployment around it.

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec};
use k8s_openapi::api::core::v1::{Container, PodSpec, Volume, VolumeMount};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

#[derive(Clone, Copy)]
pub struct Workload<'a> {
    metadata: &'a ObjectMeta,
    pub spec: &'a DeploymentSpec,
    pub pod: &'a PodSpec,
    pub container: &'a Container,
    pub written: Written<'a>,
}

/// The same parts as they were written, for fields that the import copies or names without
/// interpreting them. The typed parts have lost every field that k8s-openapi does not know.
#[derive(Clone, Copy)]
pub struct Written<'a> {
    pub deployment: &'a Value,
    pub pod: &'a Value,
    pub container: &'a Value,
}

/// One of the container's `volumeMounts`.
#[derive(Clone, Copy)]
pub struct Mount<'a> {
    pub spec: &'a VolumeMount,
    pub written: &'a Value,
}

impl<'a> Workload<'a> {
    /// Returns one workload for each container of the Deployment.
    pub(super) fn all_in(deployment: &'a Deployment, written: &'a Value) -> Vec<Self> {
        let Some(spec) = &deployment.spec else {
            return Vec::new();
        };
        let Some(pod) = &spec.template.spec else {
            return Vec::new();
        };

        let written_pod = &written["spec"]["template"]["spec"];
        let workload = |(index, container)| Self {
            metadata: &deployment.metadata,
            spec,
            pod,
            container,
            written: Written {
                deployment: written,
                pod: written_pod,
                container: &written_pod["containers"][index],
            },
        };
        pod.containers.iter().enumerate().map(workload).collect()
    }

    pub fn name(&self) -> &'a str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&'a str> {
        self.metadata.namespace.as_deref()
    }

    /// The container's `command`, followed by its `args`.
    pub fn command_line(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let Container { command, args, .. } = self.container;
        command.iter().chain(args).flatten().map(String::as_str)
    }

    pub fn mounts(&self) -> impl Iterator<Item = Mount<'a>> + use<'a> {
        let written = &self.written.container["volumeMounts"];
        let mounts = self.container.volume_mounts.iter().flatten();
        mounts.enumerate().map(|(index, spec)| Mount {
            spec,
            written: &written[index],
        })
    }

    /// Returns the volume of this name, both typed and as it was written.
    pub fn volume(&self, name: &str) -> Option<(&'a Volume, &'a Value)> {
        let mut volumes = self.pod.volumes.iter().flatten().enumerate();
        let (index, volume) = volumes.find(|(_, volume)| volume.name == name)?;
        Some((volume, &self.written.pod["volumes"][index]))
    }

    pub(super) fn is_autoscaler(&self) -> bool {
        // A cloud's controller manager has `--cloud-provider` too, so that flag is not enough.
        let image = self.container.image.as_deref().unwrap_or_default();
        self.has_flag("--nodes")
            || (self.has_flag("--cloud-provider") && image.contains("autoscaler"))
    }

    fn has_flag(&self, flag: &str) -> bool {
        self.command_line()
            .any(|word| word.split(['=', ' ']).next() == Some(flag))
    }
}

impl Mount<'_> {
    /// Whether both are the same item of the list, and not merely equal.
    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self.spec, other.spec)
    }
}
