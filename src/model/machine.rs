//! A machine that davit manages, as its cloud reports it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{Attachment, GroupName, MachineId, MachineName, Text, names};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    pub id: MachineId,
    pub name: MachineName,
    /// The current name of the group in its ownership labels. That group may no longer be configured.
    pub group: GroupName,
    pub machine_type: Arc<Named>,
    pub location: Arc<Named>,
    pub phase: Phase,
    pub created: Timestamp,
    /// The id of the image that the machine was created from, if known.
    pub image: Option<Text>,
    /// The name of that image, if the cloud publishes new builds under the same name.
    pub image_name: Option<Text>,
    /// That image has been deleted, and the cloud no longer shows its id or name.
    pub is_image_deleted: bool,
    /// `None` until the machine's creation has finished.
    pub attachments: Option<Arc<[Attachment]>>,
    /// The [reference](Self::reference) of the machine that this one was created to replace.
    pub replaces: Option<Text>,
    /// The fingerprint of the user data that the machine was created with, if it has that label.
    pub user_data_hash: Option<Text>,
    /// The cloud's current hourly price, if the cloud publishes one.
    pub hourly: Option<f64>,
    /// The hourly price at the time of creation, if the machine keeps that price and has it in a label.
    pub bought_at: Option<f64>,
    /// See [`super::Tariff::capped_hours`].
    pub capped_hours: Option<f64>,
    pub billing: Billing,
    /// Why a delete would fail, and what to do about it.
    pub undeletable: Option<Text>,
    /// davit manages the machine because of an adoption label or a pool, not its ownership labels.
    pub adopted: bool,
}

/// How a machine's price compares with today's, in a cloud where machines keep their original price.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Billing {
    #[default]
    AsListed,
    /// The machine costs this fraction of today's price.
    Less(f32),
    /// The machine predates a price rise, and has no label with its price.
    Unknown,
}

impl Machine {
    pub fn age(&self, now: Timestamp) -> Duration {
        now.duration_since(self.created)
            .try_into()
            .unwrap_or_default()
    }

    /// How a label refers to this machine: by name, or by id if the name is not a valid label value.
    pub fn reference(&self) -> Text {
        match names::check_label_value(&self.name) {
            Ok(()) => self.name.text(),
            Err(_) => self.id.text(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// Creation is in progress, was interrupted or has failed. The backend's `finish` finds out which.
    Unfinished,
    #[default]
    Running,
    /// The machine has run and is now powered off. davit never starts it again.
    Stopped,
    /// The cloud is deleting it.
    Deleting,
}

/// Something that the config may refer to by name or by id.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Named {
    pub id: Text,
    pub name: Text,
}

impl Named {
    pub fn new(id: impl Into<Text>, name: impl Into<Text>) -> Self {
        Self {
            id: id.into(),
            name: name.into(),
        }
    }

    pub fn is(&self, reference: &str) -> bool {
        self.id.eq_ignore_ascii_case(reference) || self.name.eq_ignore_ascii_case(reference)
    }
}

/// What the core has to know about a kind of cloud without calling it.
#[derive(Debug)]
pub struct Dialect {
    /// The key of this kind of cloud in the config, such as `hetzner`.
    pub kind: &'static str,
    /// The providerID that its usual controller manager writes, with `{id}` for the machine's id.
    pub provider_id: &'static str,
    /// The variable in which Afterburn gives a machine its own id, without the prefix.
    pub afterburn_id: &'static str,
    /// Afterburn's names for the cloud's metadata service and its config drive, if it does not
    /// know the cloud by its platform id.
    pub afterburn_providers: Option<(&'static str, &'static str)>,
    /// Works out which machine a Node's providerID names.
    pub claim: fn(provider_id: &str) -> Claim,
    /// For how long after accepting a create request the cloud commonly still rejects it.
    pub late_refusal: Duration,
    /// Whether its usual controller manager removes the Node of a deleted machine.
    pub removes_nodes: bool,
    /// The [`super::Tariff::capped_hours`] of resources that have no monthly price of their own.
    pub capped_hours: Option<f64>,
}

/// What a providerID says in one cloud's terms.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claim {
    /// The machine with this id, in lower case.
    Machine(String),
    /// Something that cannot be one of davit's machines.
    Foreign,
    /// The providerID does not say which machine the Node is on.
    Nothing,
}
