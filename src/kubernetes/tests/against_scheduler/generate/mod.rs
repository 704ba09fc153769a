//! Generates cases. Each kind of constraint draws from few values, so that near misses are common.

mod nodes;
mod resources;
mod topology;
mod volumes;

use serde_json::{Value, json};
use strum::VariantArray;

use super::case::{Case, items, push};
use super::dice::Dice;

/// They are added to a case in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, VariantArray)]
pub enum Constraint {
    Requests,
    InitContainers,
    Overhead,
    EphemeralStorage,
    Resize,
    DaemonSets,
    ExpendablePods,
    /// It has to cover the containers that the kinds above add.
    PodLevelResources,
    HostPorts,
    Taints,
    Cordon,
    NodeSelector,
    NodeAffinity,
    PodAffinity,
    AntiAffinity,
    NeighborAntiAffinity,
    Spread,
    VolumeAffinity,
    VolumeZone,
    VolumeLimit,
    EphemeralVolume,
    TerminatingClaim,
    /// It counts the pods that the kinds above add.
    PodCount,
}

pub fn case(number: usize, dice: &Dice) -> Case {
    let mut case = Case::new(number, constraints_of(number, dice), dice);
    for constraint in case.constraints.clone() {
        constraint.add_to(&mut case, dice);
    }
    case
}

/// Half of the cases have one kind each, in turn. The rest mix kinds, and favor those that depend
/// on other Nodes, since they have the most rules.
fn constraints_of(number: usize, dice: &Dice) -> Vec<Constraint> {
    use Constraint::{AntiAffinity, NeighborAntiAffinity, PodAffinity, Spread};

    let all = Constraint::VARIANTS;
    if number.is_multiple_of(2) {
        return vec![all[number / 2 % all.len()]];
    }

    let mut constraints = vec![dice.pick(&[
        Spread,
        Spread,
        Spread,
        PodAffinity,
        AntiAffinity,
        NeighborAntiAffinity,
    ])];
    for _ in 0..dice.number(0..=2) {
        constraints.push(dice.pick(all));
    }
    constraints.sort();
    constraints.dedup();
    constraints
}

impl Constraint {
    fn add_to(self, case: &mut Case, dice: &Dice) {
        match self {
            Self::Requests => resources::requests(case, dice),
            Self::InitContainers => resources::init_containers(case, dice),
            Self::Overhead => resources::overhead(case, dice),
            Self::EphemeralStorage => resources::ephemeral_storage(case, dice),
            Self::Resize => resources::resize(case, dice),
            Self::DaemonSets => resources::daemon_sets(case, dice),
            Self::ExpendablePods => resources::expendable_pods(case, dice),
            Self::PodLevelResources => resources::pod_level(case, dice),
            Self::HostPorts => resources::host_ports(case, dice),
            Self::PodCount => resources::pod_count(case, dice),
            Self::Taints => nodes::taints(case, dice),
            Self::Cordon => nodes::cordon(case, dice),
            Self::NodeSelector => nodes::selector(case, dice),
            Self::NodeAffinity => nodes::affinity(case, dice),
            Self::PodAffinity => topology::affinity(case, dice),
            Self::AntiAffinity => topology::anti_affinity(case, dice),
            Self::NeighborAntiAffinity => topology::neighbor_anti_affinity(case, dice),
            Self::Spread => topology::spread(case, dice),
            Self::VolumeAffinity => volumes::affinity(case, dice),
            Self::VolumeZone => volumes::zone(case, dice),
            Self::VolumeLimit => volumes::limit(case, dice),
            Self::EphemeralVolume => volumes::ephemeral(case, dice),
            Self::TerminatingClaim => volumes::terminating_claim(case, dice),
        }
    }
}

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

#[derive(Clone, Copy, PartialEq)]
enum Role {
    App,
    Init,
    Sidecar,
}

fn add_container(pod: &mut Value, role: Role) -> &mut Value {
    let field = match role {
        Role::App => "containers",
        Role::Init | Role::Sidecar => "initContainers",
    };
    let list = &mut pod["spec"][field];

    let name = format!("{}{}", field.to_lowercase(), items(list).len());
    let mut container = json!({"name": name, "image": "none"});
    if role == Role::Sidecar {
        container["restartPolicy"] = json!("Always");
    }
    push(list, container)
}

fn expression(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": operator, "values": values})
}
