//! Warns about Arm groups that pods with amd64-only images could be scheduled on.

use super::Config;
use crate::model::{Arch, Effect, Group};
use crate::settings::Place;

/// The scheduler ignores the architecture of a pod's image, and the autoscaler takes the cheaper
/// group. Only a taint keeps an amd64 pod off an Arm Node.
pub fn warn_of_mixed(config: &Config, at: &Place<'_>) {
    let untainted_groups = |arch: Arch| {
        config
            .groups
            .iter()
            .filter(move |group| takes_any_pod(group) && architectures_of(group, config) == [arch])
    };
    let Some(amd64) = untainted_groups(Arch::Amd64).next() else {
        return;
    };

    for arm64 in untainted_groups(Arch::Arm64) {
        at.warn(format!(
            "group {} is arm64 and has no taint, while group {} is amd64, so a pod with an amd64-only \
             image can be scheduled on an Arm Node and crash; add a taint such as \
             `kubernetes.io/arch=arm64:NoSchedule`, or if every image is multi-arch, use one group \
             with `requirements.arch: [amd64, arm64]`",
            arm64.name, amd64.name
        ));
    }
}

fn takes_any_pod(group: &Group) -> bool {
    let taints = group.node.lasting_taints();
    taints
        .iter()
        .all(|taint| taint.effect == Effect::PreferNoSchedule)
}

fn architectures_of(group: &Group, config: &Config) -> Vec<Arch> {
    match config.clouds.get(&group.cloud) {
        Some(cloud) => cloud.account.architectures(group),
        None => Vec::new(),
    }
}
