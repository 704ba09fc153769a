//! The input of a plan: the groups, their machines and the cluster at one moment.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::{Memory, NodeState};
use crate::model::{
    self, CloudName, Key, LaunchConfig, Limits, MachineName, MemberId, Size, Template, Text,
};
use crate::scheduling::{self, Cluster, DrainRules, ObjectName, Resources, Volume};

pub struct Snapshot<'a> {
    pub now: Timestamp,
    pub cluster: &'a Cluster,
    pub rules: DrainRules,
    /// Includes the groups that replace nothing, because their Nodes also show a failing location.
    pub groups: Vec<Group<'a>>,
    /// The Nodes that run on no machine of those groups.
    pub other_nodes: Vec<OtherNode<'a>>,
    /// What remains of the cluster's hourly spend cap.
    pub budget_left: Option<f64>,
    /// For each pod whose Deployment davit has read, whether davit restarted that Deployment.
    pub restarts: &'a BTreeMap<ObjectName, bool>,
    /// What the last plan left.
    pub memory: &'a Memory,
}

pub struct Group<'a> {
    pub spec: &'a model::Group,
    /// davit has read the group's cloud recently. Otherwise it cannot detect drift or a lost
    /// machine.
    pub is_current: bool,
    /// Calls to the group's cloud fail, so it may have machines that are not listed.
    pub is_cloud_failing: bool,
    pub provision_time: Duration,
    pub unneeded_time: Duration,
    pub is_paused: bool,
    /// The minimum in force, which a schedule or a reservation may have raised.
    pub min_size: u32,
    /// How many machines and orders count towards the minimum.
    pub live: u32,
    /// The live machines, and all others that are or may be billed.
    pub billed: u32,
    /// How many machines the group may order now. This is low after machines have failed to join.
    pub allowance: u32,
    /// What remains of the hourly spend caps of the group and the cluster, whichever is less.
    pub budget_left: Option<f64>,
    pub limits_left: Limits,
    /// In order of preference.
    pub members: Vec<Member<'a>>,
    pub machines: Vec<Machine<'a>>,
}

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub id: &'a MemberId,
    /// The launch configuration of the member's new machines.
    pub launch_config: LaunchConfig<'a>,
    pub template: &'a Template,
    /// The price of one machine for an hour.
    pub hourly: Option<f64>,
    /// Why the member takes no orders now.
    pub unavailable: Option<&'a str>,
    /// Its last order failed, and not for a shortage. The cause may be the machine's name.
    pub has_failed_order: bool,
}

#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub key: Key,
    pub name: &'a MachineName,
    pub stage: Stage,
    /// An index into its group's members.
    pub member: usize,
    /// What the cloud reports about the machine. `None` while it is only an order.
    pub facts: Option<&'a model::Machine>,
    /// The name or id of the machine that this one was bought to replace.
    pub replaces: Option<&'a Text>,
    pub node: Option<Node<'a>>,
    pub has_had_node: bool,
    /// The autoscaler has asked davit to delete it.
    pub is_released: bool,
    /// `minLifetime` or `holdPaidHour` keeps it from scale-down.
    pub is_held: bool,
    /// A claimed volume whose data would be lost with the machine.
    pub local_volume: Option<&'a Volume>,
    pub read: Read,
    /// The API server has just refused a change to its Node.
    pub is_patch_refused: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Ordered,
    /// An order that is no longer wanted, but whose create may still take effect.
    Withdrawn,
    /// The machine is being created, or is missing from the cloud's listing.
    Unsettled,
    Running,
    Stopped,
    /// The machine is being deleted.
    Leaving,
    Gone,
}

/// Whether davit has recently read this one machine from the cloud.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    /// davit has not asked recently.
    Needed,
    /// davit has asked, and the cloud has not answered yet.
    Awaited,
    Fresh,
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub spec: &'a scheduling::Node,
    pub state: &'a NodeState,
    pub capacity: &'a Resources,
}

pub struct OtherNode<'a> {
    pub node: Node<'a>,
    /// If this is false, the Node's step and taints may belong to another installation of davit.
    pub may_be_ours: bool,
}

/// One location of one cloud.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    pub cloud: CloudName,
    pub location: Text,
}

/// A live machine that exists in the cloud and has a Node.
#[derive(Clone, Copy)]
pub struct Worker<'a> {
    pub machine: &'a Machine<'a>,
    pub facts: &'a model::Machine,
    pub member: &'a Member<'a>,
    pub node: Node<'a>,
}

impl<'a> Group<'a> {
    pub(super) fn live_machines(&self) -> impl Iterator<Item = &Machine<'a>> {
        self.machines.iter().filter(|machine| machine.is_live())
    }

    pub(super) fn workers(&'a self) -> impl Iterator<Item = Worker<'a>> {
        self.machines
            .iter()
            .filter_map(|machine| self.worker(machine))
    }

    pub(super) fn worker(&'a self, machine: &'a Machine<'a>) -> Option<Worker<'a>> {
        if !machine.is_live() {
            return None;
        }

        Some(Worker {
            machine,
            facts: machine.facts?,
            member: self.member_of(machine)?,
            node: machine.node?,
        })
    }

    pub(super) fn offered_members(&self) -> impl Iterator<Item = &Member<'a>> {
        self.members.iter().filter(|member| member.is_offered())
    }

    pub(super) fn member(&self, id: &MemberId) -> Option<&Member<'a>> {
        self.members.iter().find(|member| member.id == id)
    }

    pub(super) fn member_of(&self, machine: &Machine) -> Option<&Member<'a>> {
        self.members.get(machine.member)
    }

    pub(super) fn site(&self, location: &Text) -> Site {
        Site {
            cloud: self.spec.cloud.clone(),
            location: location.clone(),
        }
    }
}

impl Member<'_> {
    /// A member that is not offered is left over from an earlier config or catalogue, and only
    /// shrinks.
    pub(super) fn is_offered(&self) -> bool {
        self.launch_config.is_configured
    }

    pub(super) fn location(&self) -> Option<&Text> {
        self.launch_config.offer.map(|offer| &offer.location.id)
    }

    pub(super) fn is_sold_out(&self) -> bool {
        self.launch_config
            .offer
            .is_some_and(|offer| offer.available == Some(false))
    }

    pub(super) fn size(&self) -> Size {
        self.template.size().unwrap_or_default()
    }

    /// Whether the member's image and other names have been looked up. Until then, a machine that
    /// has drifted would seem to be up to date.
    pub(super) fn is_resolved(&self) -> bool {
        if !self.is_offered() {
            return true;
        }

        let has_image = self
            .launch_config
            .offer
            .is_some_and(|offer| offer.image.is_some());
        has_image && !self.awaits_lookup()
    }

    /// Whether the cloud has yet to answer the member's look-ups. "Not found" counts as an answer.
    pub(super) fn awaits_lookup(&self) -> bool {
        let Some(offer) = self.launch_config.offer else {
            return true;
        };
        offer
            .problem
            .as_ref()
            .is_some_and(|problem| !problem.class.is_final())
    }
}

impl Machine<'_> {
    pub(super) fn is_live(&self) -> bool {
        matches!(
            self.stage,
            Stage::Ordered | Stage::Unsettled | Stage::Running | Stage::Stopped
        )
    }
}

impl Node<'_> {
    /// Whether the Node is Ready, and neither davit nor the autoscaler has tainted it for a drain.
    pub(super) fn is_schedulable(&self) -> bool {
        let state = self.state;
        state.is_ready() && state.tainted_for_deletion.is_none() && !state.replacement.is_retiring
    }
}

impl Worker<'_> {
    pub fn key(&self) -> Key {
        self.machine.key
    }

    /// The size of its machine type, or the Node's capacity if the type is no longer known.
    pub fn size(&self) -> Size {
        self.member.template.size().unwrap_or(Size {
            cpus: self.node.capacity.get("cpu").as_f64(),
            memory_bytes: self.node.capacity.get("memory").as_f64(),
        })
    }

    pub fn is_running(&self) -> bool {
        self.machine.stage == Stage::Running
    }

    /// Whether the machine is known to match what its group would order now. This is stricter than
    /// having no drift, because what cannot be compared is neither drift nor a match.
    pub fn has_current_config(&self) -> bool {
        let launch_config = self.member.launch_config;

        !self.facts.adopted
            && self.member.is_offered()
            && self.member.is_resolved()
            && self.facts.user_data_hash.as_ref() == launch_config.user_data_hash
            && launch_config.drift_of(self.facts).is_empty()
    }
}
