//! Finds Arm groups that pods with amd64 images would land on.

use super::Config;
use crate::model::{Arch, Effect, Group};
use crate::settings::Place;

/// The scheduler does not look at a pod's image, and the autoscaler takes the cheaper group.
pub fn warn_of_mixed(config: &Config, at: &Place<'_>) {
    let open_with = |arch: Arch| {
        let groups = config.groups.iter().filter(|group| takes_any_pod(group));
        groups.filter(move |group| architectures_of(group, config) == [arch])
    };
    let Some(amd64) = open_with(Arch::Amd64).next() else {
        return;
    };

    for arm64 in open_with(Arch::Arm64) {
        at.warn(format!(
            "group {} is arm64 and has no taint, beside the amd64 group {}, so a pod whose image \
             is only for amd64 can land on it and crash; add a taint such as \
             `kubernetes.io/arch=arm64:NoSchedule`, or if every image is for both, use one group \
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
    let cloud = config.clouds.get(&group.cloud);
    cloud.map_or(Vec::new(), |cloud| cloud.account.architectures(group))
}
