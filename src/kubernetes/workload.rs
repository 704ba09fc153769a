//! Sums up a Node's pods: what they need of a successor, and whether the autoscaler would evict them.

use std::collections::{BTreeMap, BTreeSet};

use itertools::chain;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Container, Node, Pod, PodSpec, Volume};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::api::resource;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use crate::fleet::Workload;
use crate::model::Quantity;

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const SAFE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
const DAEMON_SET_POD: &str = "cluster-autoscaler.kubernetes.io/daemonset-pod";
const MIRROR_POD: &str = "kubernetes.io/config.mirror";
const KNOWN_CONTROLLERS: [&str; 4] = ["ReplicaSet", "StatefulSet", "Job", "ReplicationController"];
/// From 1.33, the autoscaler evicts an older pod of kube-system even if it has no budget.
const SYSTEM_POD_GRACE: SignedDuration = SignedDuration::from_hours(1);
/// By default, the autoscaler plans as if the pods of a lower priority were not there.
const PRIORITY_CUTOFF: i64 = -10;

/// The autoscaler's flags that decide which pods it evicts.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "The autoscaler's flags, for replacement")]
pub struct DrainRules {
    /// As the autoscaler has it
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    skip_nodes_with_local_storage: bool,
    /// As the autoscaler has it
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    skip_nodes_with_system_pods: bool,
    /// As the autoscaler has it
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    skip_nodes_with_custom_controller_pods: bool,
    /// As the autoscaler has it
    #[arg(long, value_name = "PRIORITY", default_value_t = PRIORITY_CUTOFF, allow_negative_numbers = true)]
    expendable_pods_priority_cutoff: i64,
}

impl Default for DrainRules {
    fn default() -> Self {
        Self {
            skip_nodes_with_local_storage: true,
            skip_nodes_with_system_pods: true,
            skip_nodes_with_custom_controller_pods: true,
            expendable_pods_priority_cutoff: PRIORITY_CUTOFF,
        }
    }
}

pub fn of(
    node: &Node,
    pods: &[Pod],
    budgets: &[PodDisruptionBudget],
    rules: DrainRules,
    now: Timestamp,
) -> Workload {
    let mut workload = Workload {
        arch: node.labels().get("kubernetes.io/arch").cloned(),
        ..Workload::default()
    };
    for (pod, spec) in pods.iter().filter_map(|it| Some((it, it.spec.as_ref()?))) {
        let is_expendable = |priority| i64::from(priority) < rules.expendable_pods_priority_cutoff;
        if is_over(pod) || spec.priority.is_some_and(is_expendable) {
            continue;
        }
        add(&mut workload.requests, &requests_of(spec));
        if is_evicted(pod) {
            let value_of = |key: &String| Some((key.clone(), node.labels().get(key)?.clone()));
            workload
                .labels
                .extend(constraining_labels(spec).filter_map(value_of));
            let is_persistent = |it: &Volume| it.persistent_volume_claim.is_some();
            workload.has_volumes |= spec.volumes.iter().flatten().any(is_persistent);
            workload.has_pods = true;
            if workload.blocker.is_none() {
                let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
                let why = objection_to(pod, spec, budgets, rules, now);
                workload.blocker = why.map(|why| format!("pod {namespace}/{name} {why}"));
            }
        }
    }
    workload.requests.retain(|_, it| *it > Quantity::ZERO);
    workload
}

/// Those whose disruption budgets matter.
pub fn namespaces(pods: &[Pod]) -> BTreeSet<String> {
    let evicted = pods.iter().filter(|it| is_evicted(it));
    evicted.filter_map(ResourceExt::namespace).collect()
}

/// Whether a drain has to move it. The others end with their Node, and start again on the next.
fn is_evicted(pod: &Pod) -> bool {
    !is_over(pod)
        && controller_of(pod) != Some("DaemonSet")
        && annotation(pod, DAEMON_SET_POD) != Some("true")
        && annotation(pod, MIRROR_POD).is_none()
}

fn is_over(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref());
    pod.metadata.deletion_timestamp.is_some() || matches!(phase, Some("Succeeded" | "Failed"))
}

fn annotation<'a>(pod: &'a Pod, key: &str) -> Option<&'a str> {
    pod.annotations().get(key).map(String::as_str)
}

fn controller_of(pod: &Pod) -> Option<&str> {
    let mut owners = pod.owner_references().iter();
    owners
        .find(|it| it.controller == Some(true))
        .map(|it| &*it.kind)
}

/// It also minds a budget on a pod that is safe to evict, since the API server would refuse that.
fn objection_to(
    pod: &Pod,
    spec: &PodSpec,
    budgets: &[PodDisruptionBudget],
    rules: DrainRules,
    now: Timestamp,
) -> Option<String> {
    let budgets = Vec::from_iter(budgets.iter().filter(|it| covers(it, pod)));
    match budgets[..] {
        [one]
            if one
                .status
                .as_ref()
                .is_none_or(|it| it.disruptions_allowed < 1) =>
        {
            return Some(format!(
                "has the disruption budget {}, which allows none",
                one.name_any()
            ));
        }
        [_, _, ..] => return Some("has more than one disruption budget".to_owned()),
        _ => {}
    }
    let is_replicated = controller_of(pod).is_some_and(|kind| {
        !rules.skip_nodes_with_custom_controller_pods || KNOWN_CONTROLLERS.contains(&kind)
    });
    let is_young =
        (pod.creation_timestamp()).is_none_or(|it| now.duration_since(it.0) < SYSTEM_POD_GRACE);
    let is_system = pod.metadata.namespace.as_deref() == Some("kube-system");
    let is_local = |volume: &Volume| {
        let on_disk =
            (volume.empty_dir.as_ref()).is_some_and(|it| it.medium.as_deref() != Some("Memory"));
        let mut safe = annotation(pod, SAFE_VOLUMES).unwrap_or_default().split(',');
        (on_disk || volume.host_path.is_some()) && !safe.any(|it| it == volume.name)
    };
    let why = match annotation(pod, SAFE_TO_EVICT) {
        Some("true") => return None,
        Some("on-completion") => "is annotated as not safe to evict until it completes",
        Some("false") => "is annotated as not safe to evict",
        _ if !is_replicated => "has no controller that the autoscaler knows",
        _ if rules.skip_nodes_with_system_pods && is_system && is_young && budgets.is_empty() => {
            "has no disruption budget"
        }
        _ if rules.skip_nodes_with_local_storage && spec.volumes.iter().flatten().any(is_local) => {
            "has local storage, and is not annotated as safe to evict"
        }
        _ => return None,
    };
    Some(why.to_owned())
}

fn covers(budget: &PodDisruptionBudget, pod: &Pod) -> bool {
    let selector = budget.spec.as_ref().and_then(|it| it.selector.clone());
    budget.metadata.namespace == pod.metadata.namespace
        && (selector.and_then(|it| Selector::try_from(it).ok()))
            .is_some_and(|it| it.matches(pod.labels()))
}

/// The keys of the Node labels on which it depends whether the pod may run there.
fn constraining_labels(spec: &PodSpec) -> impl Iterator<Item = &String> {
    let affinity = spec.affinity.as_ref();
    let of_node = affinity.and_then(|it| {
        it.node_affinity
            .as_ref()?
            .required_during_scheduling_ignored_during_execution
            .as_ref()
    });
    let terms = of_node.into_iter().flat_map(|it| &it.node_selector_terms);
    let near = affinity.and_then(|it| {
        it.pod_affinity
            .as_ref()?
            .required_during_scheduling_ignored_during_execution
            .as_ref()
    });
    let apart = affinity.and_then(|it| {
        it.pod_anti_affinity
            .as_ref()?
            .required_during_scheduling_ignored_during_execution
            .as_ref()
    });
    let spread = spec.topology_spread_constraints.iter().flatten();
    chain!(
        spec.node_selector.iter().flat_map(BTreeMap::keys),
        terms
            .flat_map(|it| it.match_expressions.iter().flatten())
            .map(|it| &it.key),
        chain(near, apart).flatten().map(|it| &it.topology_key),
        spread
            .filter(|it| it.when_unsatisfiable == "DoNotSchedule")
            .map(|it| &it.topology_key),
    )
}

type Requests = BTreeMap<String, Quantity>;

/// What the scheduler sets aside for a pod.
fn requests_of(spec: &PodSpec) -> Requests {
    let of = |it: &Container| parse(it.resources.as_ref().and_then(|it| it.requests.as_ref()));
    // Init containers run one at a time, beside the sidecars that started before them.
    let (mut running, mut peaks) = (Requests::new(), Vec::new());
    for container in spec.init_containers.iter().flatten() {
        let mut with_it = of(container);
        add(&mut with_it, &running);
        if container.restart_policy.as_deref() == Some("Always") {
            running = with_it.clone();
        }
        peaks.extend(with_it);
    }
    for container in &spec.containers {
        add(&mut running, &of(container));
    }
    peaks.extend(parse(
        spec.resources.as_ref().and_then(|it| it.requests.as_ref()),
    ));
    for (name, peak) in peaks {
        let total = running.entry(name).or_default();
        *total = peak.max(*total);
    }
    add(&mut running, &parse(spec.overhead.as_ref()));
    running.insert("pods".to_owned(), Quantity::units(1));
    running
}

fn parse(requests: Option<&BTreeMap<String, resource::Quantity>>) -> Requests {
    let parse =
        |(name, it): (&String, &resource::Quantity)| Some((name.clone(), it.0.parse().ok()?));
    requests.into_iter().flatten().filter_map(parse).collect()
}

fn add(total: &mut Requests, more: &Requests) {
    for (name, quantity) in more {
        let sum = total.entry(name.clone()).or_default();
        *sum = sum.plus(*quantity);
    }
}
