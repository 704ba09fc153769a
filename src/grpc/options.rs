//! Lays a group's overrides over the autoscaler's default options.
//!
//! The protocol has an old and a new field for most durations. davit reads either and writes both.

use std::time::Duration;

use super::wire::{NodeGroupAutoscalingOptions, kubernetes};
use crate::model::Options;

/// The autoscaler's own default, for a request that has no defaults.
const DEFAULT_UTILIZATION_THRESHOLD: f64 = 0.5;

/// Reads the autoscaler's flags, which it sends as the defaults of each group.
pub fn flags(defaults: &NodeGroupAutoscalingOptions) -> Options {
    Options {
        utilization_threshold: Some(defaults.scale_down_utilization_threshold),
        gpu_utilization_threshold: Some(defaults.scale_down_gpu_utilization_threshold),
        ignore_daemon_sets: Some(defaults.ignore_daemon_sets_utilization),
        unneeded_time: read_duration(
            defaults.scale_down_unneeded_duration,
            defaults.scale_down_unneeded_time,
        ),
        unready_time: read_duration(
            defaults.scale_down_unready_duration,
            defaults.scale_down_unready_time,
        ),
        provision_time: read_duration(
            defaults.max_node_provision_duration,
            defaults.max_node_provision_time,
        ),
        ..Options::default()
    }
}

/// Returns `None` unless the group overrides something. Any other answer replaces all of the
/// autoscaler's defaults, and resets to zero those that the protocol does not carry.
pub fn merge(
    overrides: Options,
    defaults: Option<NodeGroupAutoscalingOptions>,
) -> Option<NodeGroupAutoscalingOptions> {
    if overrides == Options::default() {
        return None;
    }

    let defaults = defaults.unwrap_or(NodeGroupAutoscalingOptions {
        scale_down_utilization_threshold: DEFAULT_UTILIZATION_THRESHOLD,
        scale_down_gpu_utilization_threshold: DEFAULT_UTILIZATION_THRESHOLD,
        ..Default::default()
    });
    let flags = flags(&defaults);

    let unneeded = overrides
        .unneeded_time
        .or(flags.unneeded_time)
        .unwrap_or(Options::UNNEEDED_TIME);
    let unready = overrides
        .unready_time
        .or(flags.unready_time)
        .unwrap_or(Options::UNREADY_TIME);
    let provision = overrides.provision_time_under(flags.provision_time);
    let startup = match overrides.startup_time {
        Some(startup) => startup.try_into().ok(),
        None => defaults.max_node_startup_duration,
    };

    Some(NodeGroupAutoscalingOptions {
        scale_down_utilization_threshold: overrides
            .utilization_threshold
            .unwrap_or(defaults.scale_down_utilization_threshold),
        scale_down_gpu_utilization_threshold: overrides
            .gpu_utilization_threshold
            .unwrap_or(defaults.scale_down_gpu_utilization_threshold),
        ignore_daemon_sets_utilization: overrides
            .ignore_daemon_sets
            .unwrap_or(defaults.ignore_daemon_sets_utilization),

        scale_down_unneeded_time: Some(old_form(unneeded)),
        scale_down_unready_time: Some(old_form(unready)),
        max_node_provision_time: Some(old_form(provision)),

        scale_down_unneeded_duration: unneeded.try_into().ok(),
        scale_down_unready_duration: unready.try_into().ok(),
        max_node_provision_duration: provision.try_into().ok(),
        max_node_startup_duration: startup,

        // With this option, one failed instance would make the autoscaler delete the whole group.
        zero_or_max_node_scaling: false,
        // This option matters only together with the one above.
        allow_non_atomic_scale_up_to_max: false,
    })
}

/// Prefers the new field. A duration that is negative or too large counts as missing.
fn read_duration(
    new: Option<prost_types::Duration>,
    old: Option<kubernetes::Duration>,
) -> Option<Duration> {
    let nanoseconds = match new {
        Some(new) => {
            let whole_seconds = new.seconds.checked_mul(1_000_000_000)?;
            whole_seconds.checked_add(new.nanos.into())?
        }
        None => old?.duration,
    };
    u64::try_from(nanoseconds).ok().map(Duration::from_nanos)
}

fn old_form(duration: Duration) -> kubernetes::Duration {
    kubernetes::Duration {
        duration: i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX),
    }
}
