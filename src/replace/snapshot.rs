//! All that a plan is made from.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::{Memory, NodeState};
use crate::model::{
    self, CloudName, Key, Limits, MachineName, Make, MemberId, Size, Template, Text,
};
use crate::scheduling::{self, Cluster, DrainRules, ObjectName, Resources, Volume};

pub struct Snapshot<'a> {
    pub now: Timestamp,
    pub cluster: &'a Cluster,
    pub rules: DrainRules,
    /// All groups, since a failing location shows in those that replace nothing too.
    pub groups: Vec<Group<'a>>,
    /// The Nodes that are on no machine of those groups.
    pub other_nodes: Vec<OtherNode<'a>>,
    /// What the cluster's spend cap leaves an hour.
    pub budget_left: Option<f64>,
    /// The pods whose Deployment has been looked at, each with whether it has been restarted.
    pub restarts: &'a BTreeMap<ObjectName, bool>,
    /// As the last plan left it.
    pub memory: &'a Memory,
}

pub struct Group<'a> {
    pub spec: &'a model::Group,
    /// Its cloud has been read lately. Until then, nothing can be said of drift or of a lost machine.
    pub is_current: bool,
    /// Calls to its cloud fail, so it may have machines that are not listed.
    pub is_cloud_failing: bool,
    pub provision_time: Duration,
    pub unneeded_time: Duration,
    pub is_paused: bool,
    /// The one that is in force, which a schedule or a reservation may have raised.
    pub min_size: u32,
    /// The machines and orders that count towards its minimum.
    pub live: u32,
    /// Those, and all others that are or may be billed.
    pub billed: u32,
    /// How many it may order now, which is few after machines have failed to join.
    pub allowance: u32,
    /// What its own and the cluster's spend cap leave an hour.
    pub budget_left: Option<f64>,
    pub limits_left: Limits,
    /// In order of preference.
    pub members: Vec<Member<'a>>,
    pub machines: Vec<Machine<'a>>,
}

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub id: &'a MemberId,
    pub make: Make<'a>,
    pub template: &'a Template,
    pub hourly: Option<f64>,
    /// Why it takes no orders now.
    pub unavailable: Option<&'a str>,
    /// Its last order has failed, and not for a shortage. That may concern the machine's name.
    pub has_failed_order: bool,
}

#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub key: Key,
    pub name: &'a MachineName,
    pub stage: Stage,
    /// An index into its group's members.
    pub member: usize,
    /// What the cloud says of it. An order has none.
    pub facts: Option<&'a model::Machine>,
    /// The reference to the machine that it was bought to replace.
    pub replaces: Option<&'a Text>,
    pub node: Option<Node<'a>>,
    pub has_had_node: bool,
    /// The autoscaler has asked for its delete.
    pub is_released: bool,
    /// `minLifetime` or `holdPaidHour` keeps it from scale-down.
    pub is_held: bool,
    pub local_volume: Option<&'a Volume>,
    pub read: Read,
    /// The API server has just refused a change to its Node.
    pub is_patch_refused: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Ordered,
    /// An order that is no longer wanted, and whose create may yet land.
    Withdrawn,
    /// It is being created, or the cloud has failed to list it.
    Unsettled,
    Running,
    Stopped,
    Leaving,
    Gone,
}

/// Whether the cloud has lately been asked about this one machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    Due,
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
    /// If not, its marking may be another installation's.
    pub may_be_ours: bool,
}

/// One location of one cloud.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    pub cloud: CloudName,
    pub location: Text,
}

/// A live machine of a member, with its Node.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub machine: &'a Machine<'a>,
    pub facts: &'a model::Machine,
    pub member: &'a Member<'a>,
    pub node: Node<'a>,
}

impl<'a> Group<'a> {
    pub(super) fn host(&'a self, machine: &'a Machine<'a>) -> Option<Host<'a>> {
        let host = Host {
            machine,
            facts: machine.facts?,
            member: self.member_of(machine)?,
            node: machine.node?,
        };
        machine.is_live().then_some(host)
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
    /// If not, it is left over from another config or catalogue, and only shrinks.
    pub(super) fn is_offered(&self) -> bool {
        self.make.is_configured
    }

    pub(super) fn location(&self) -> Option<&Text> {
        self.make.offer.map(|offer| &offer.location.id)
    }

    pub(super) fn is_sold_out(&self) -> bool {
        self.make
            .offer
            .is_some_and(|offer| offer.available == Some(false))
    }

    pub(super) fn size(&self) -> Size {
        self.template.size().unwrap_or_default()
    }

    /// Until its names have been looked up, a drifted machine would seem to be up to date.
    pub(super) fn is_resolved(&self) -> bool {
        let has_image = self.make.offer.is_some_and(|offer| offer.image.is_some());
        !self.is_offered() || has_image && !self.awaits_lookup()
    }

    /// Whether the cloud has yet to answer for it. A name that does not exist is an answer.
    pub(super) fn awaits_lookup(&self) -> bool {
        let Some(offer) = self.make.offer else {
            return true;
        };
        offer
            .problem
            .as_ref()
            .is_some_and(|problem| !problem.class.is_verdict())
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

impl Host<'_> {
    pub fn key(&self) -> Key {
        self.machine.key
    }

    /// Where its type is no longer known, its Node tells.
    pub fn size(&self) -> Size {
        self.member.template.size().unwrap_or(Size {
            cpus: self.node.capacity.get("cpu").as_f64(),
            memory_bytes: self.node.capacity.get("memory").as_f64(),
        })
    }

    pub fn runs(&self) -> bool {
        self.machine.stage == Stage::Running
    }

    /// What cannot be compared is no drift, but it is no match either.
    pub fn is_of_present_config(&self) -> bool {
        let make = self.member.make;
        !self.facts.adopted
            && self.member.is_offered()
            && self.member.is_resolved()
            && self.facts.user_data_hash.as_ref() == make.user_data_hash
            && make.drift_of(self.facts).is_empty()
    }
}
