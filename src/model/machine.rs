//! A machine that is ours, as its cloud shows it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{Attachment, GroupName, MachineId, MachineName, Text, names};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    pub id: MachineId,
    pub name: MachineName,
    /// The present name of the group that it is marked for, which may no longer be configured.
    pub group: GroupName,
    pub machine_type: Arc<Named>,
    pub location: Arc<Named>,
    pub phase: Phase,
    pub created: Timestamp,
    /// The id of the image that it was made from, where that is known.
    pub image: Option<Text>,
    /// The name of that image, if the cloud publishes new builds under it.
    pub image_name: Option<Text>,
    /// That image has been deleted, and the cloud no longer shows its id or name.
    pub is_image_deleted: bool,
    /// `None` until its creation is over.
    pub attachments: Option<Arc<[Attachment]>>,
    /// The [reference](Self::reference) to the machine whose successor it was bought as.
    pub replaces: Option<Text>,
    /// The fingerprint of the user data that it was made with, where it is marked with one.
    pub user_data_hash: Option<Text>,
    /// What the cloud charges an hour, where it says.
    pub hourly: Option<f64>,
    /// The same at the time of its purchase, where it is marked with that and keeps it.
    pub bought_at: Option<f64>,
    /// As in [`super::Tariff`].
    pub capped_hours: Option<f64>,
    pub billing: Billing,
    /// Why a delete is bound to fail, with the remedy.
    pub undeletable: Option<Text>,
    /// It is ours through an adoption label or a pool, not through our marks.
    pub adopted: bool,
}

/// What a machine pays, in a cloud where it keeps the price at which it was bought.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Billing {
    #[default]
    AsListed,
    /// This share of today's price.
    Less(f32),
    /// It is from before a rise, and not marked with its price.
    Unknown,
}

impl Machine {
    pub fn age(&self, now: Timestamp) -> Duration {
        now.duration_since(self.created)
            .try_into()
            .unwrap_or_default()
    }

    /// What a mark calls it: its name, or its id if the name is no label value.
    pub fn reference(&self) -> Text {
        match names::check_label_value(&self.name) {
            Ok(()) => self.name.text(),
            Err(_) => self.id.text(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// Its creation is under way, was interrupted or has failed. The backend's `finish` tells which.
    Unfinished,
    #[default]
    Running,
    /// It has run and is off now. davit never starts it.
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
    /// Its key in the config.
    pub kind: &'static str,
    /// The providerID that its usual controller manager writes, with `{id}` for the machine's id.
    pub provider_id: &'static str,
    /// The variable in which Afterburn gives a machine its own id, less the prefix.
    pub afterburn_id: &'static str,
    /// Afterburn's names for the cloud's metadata service and its config drive, if it does not
    /// know the cloud by its platform id.
    pub afterburn_providers: Option<(&'static str, &'static str)>,
    pub claim: fn(provider_id: &str) -> Claim,
    /// How long after accepting a create the cloud commonly still turns it down.
    pub late_refusal: Duration,
    /// Whether its usual controller manager removes the Node of a deleted machine.
    pub removes_nodes: bool,
    /// As in [`super::Tariff`], for what has no monthly price of its own.
    pub capped_hours: Option<f64>,
}

/// What a providerID says in one cloud's terms.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claim {
    /// The machine with this id, in lower case.
    Machine(String),
    /// Something that cannot be one of our machines.
    Foreign,
    Nothing,
}
