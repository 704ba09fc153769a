//! Lays a group's overrides over the autoscaler's defaults, in the old fields and the new.

use std::time::Duration;

use super::wire::{NodeGroupAutoscalingOptions, kubernetes};
use crate::model::Options;

/// The autoscaler's own default, for a request that leaves it out.
const THRESHOLD: f64 = 0.5;

/// The autoscaler's flags, which it sends as the defaults of each group.
pub fn flags(defaults: &NodeGroupAutoscalingOptions) -> Options {
    Options {
        utilization_threshold: Some(defaults.scale_down_utilization_threshold),
        gpu_utilization_threshold: Some(defaults.scale_down_gpu_utilization_threshold),
        ignore_daemon_sets: Some(defaults.ignore_daemon_sets_utilization),
        unneeded_time: read(
            defaults.scale_down_unneeded_duration,
            defaults.scale_down_unneeded_time,
        ),
        unready_time: read(
            defaults.scale_down_unready_duration,
            defaults.scale_down_unready_time,
        ),
        provision_time: read(
            defaults.max_node_provision_duration,
            defaults.max_node_provision_time,
        ),
        ..Options::default()
    }
}

/// `None` unless the group overrides something: any message replaces all defaults, some with zero.
pub fn merge(
    overrides: Options,
    defaults: Option<NodeGroupAutoscalingOptions>,
) -> Option<NodeGroupAutoscalingOptions> {
    if overrides == Options::default() {
        return None;
    }
    let defaults = defaults.unwrap_or(NodeGroupAutoscalingOptions {
        scale_down_utilization_threshold: THRESHOLD,
        scale_down_gpu_utilization_threshold: THRESHOLD,
        ..Default::default()
    });
    let timers = flags(&defaults);
    let unneeded = overrides.unneeded_time.or(timers.unneeded_time);
    let unneeded = unneeded.unwrap_or(Options::UNNEEDED_TIME);
    let unready = overrides.unready_time.or(timers.unready_time);
    let unready = unready.unwrap_or(Options::UNREADY_TIME);
    let provision = overrides.provision_time_under(timers.provision_time);
    Some(NodeGroupAutoscalingOptions {
        scale_down_utilization_threshold: (overrides.utilization_threshold)
            .unwrap_or(defaults.scale_down_utilization_threshold),
        scale_down_gpu_utilization_threshold: (overrides.gpu_utilization_threshold)
            .unwrap_or(defaults.scale_down_gpu_utilization_threshold),
        scale_down_unneeded_time: Some(old_form(unneeded)),
        scale_down_unready_time: Some(old_form(unready)),
        max_node_provision_time: Some(old_form(provision)),
        // It would make one failed instance delete the whole group.
        zero_or_max_node_scaling: false,
        ignore_daemon_sets_utilization: (overrides.ignore_daemon_sets)
            .unwrap_or(defaults.ignore_daemon_sets_utilization),
        scale_down_unneeded_duration: unneeded.try_into().ok(),
        scale_down_unready_duration: unready.try_into().ok(),
        max_node_provision_duration: provision.try_into().ok(),
        max_node_startup_duration: match overrides.startup_time {
            Some(own) => own.try_into().ok(),
            None => defaults.max_node_startup_duration,
        },
        // It matters only for a group that scales from zero straight to its maximum.
        allow_non_atomic_scale_up_to_max: false,
    })
}

fn read(new: Option<prost_types::Duration>, old: Option<kubernetes::Duration>) -> Option<Duration> {
    let nanoseconds = match new {
        Some(new) => (new.seconds.checked_mul(1_000_000_000)?).checked_add(new.nanos.into())?,
        None => old?.duration,
    };
    u64::try_from(nanoseconds).ok().map(Duration::from_nanos)
}

fn old_form(duration: Duration) -> kubernetes::Duration {
    kubernetes::Duration {
        duration: i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX),
    }
}
