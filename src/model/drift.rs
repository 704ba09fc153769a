//! How a machine differs from what its group would order now.

use itertools::{Itertools, chain};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use super::{Group, Machine, Offer, Pair, Reason, Text};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Drift {
    Type,
    Location,
    Image,
    UserData,
    Network,
    /// Firewalls or security groups.
    Firewall,
    /// Placement or affinity groups.
    Placement,
}

/// A network, firewall or placement that a machine is in. A machine that has more than its offer
/// has not drifted, since other tools attach things too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attachment(pub Drift, pub Text);

/// What a group would order now of one type in one location.
#[derive(Clone, Copy)]
pub struct Make<'a> {
    pub group: &'a Group,
    pub offer: Option<&'a Offer>,
    pub user_data_hash: Option<&'a Text>,
    /// The group has this type in this location.
    pub is_configured: bool,
    /// The catalogue has the type, and it does not meet the group's requirements.
    pub is_ruled_out: bool,
}

impl Drift {
    /// The name in metrics, in the status and on Nodes.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Attachment {
    pub fn all(kind: Drift, ids: impl IntoIterator<Item: ToString>) -> impl Iterator<Item = Self> {
        (ids.into_iter()).map(move |id| Self(kind, id.to_string().into()))
    }
}

impl Make<'_> {
    /// What is not known is never drift.
    pub fn drift_of(self, machine: &Machine) -> Vec<Drift> {
        let differ =
            |ours: &Option<Text>, wanted| matches!((ours, wanted), (Some(a), Some(b)) if a != b);
        let (pairs, requirements) = (&self.group.pairs, self.group.requirements.as_ref());
        let image = self.offer.and_then(|it| it.image.as_ref());
        let lists_type = |pair: &Pair| machine.machine_type.is(&pair.machine_type);
        let lists_location = |pair: &Pair| machine.location.is(&pair.location);
        let lacks = |kind: Drift| {
            let both = self.offer.zip(machine.attachments.as_deref());
            both.is_some_and(|(offer, has)| {
                (offer.attachments.iter()).any(|it| it.0 == kind && !has.contains(it))
            })
        };
        let applies = |drift: &Drift| match drift {
            _ if self.group.pool => false,
            Drift::Type | Drift::Location if self.is_configured => false,
            Drift::Type => match requirements {
                Some(_) => self.is_ruled_out,
                None => !pairs.iter().any(lists_type),
            },
            Drift::Location => match requirements {
                Some(requirements) => !requirements.lists(&machine.location),
                None => !pairs.iter().any(lists_location),
            },
            // The group's image exists, so it is not the one that was deleted.
            Drift::Image if machine.is_image_deleted => image.is_some(),
            Drift::Image => differ(&machine.image, image.map(|it| &it.id)),
            Drift::UserData => differ(&machine.user_data_hash, self.user_data_hash),
            Drift::Network | Drift::Firewall | Drift::Placement => lacks(*drift),
        };
        Drift::VARIANTS.iter().copied().filter(applies).collect()
    }

    /// Whether the group replaces the machine for its drift or its age.
    pub fn outdates(self, machine: &Machine, now: Timestamp) -> Option<Reason> {
        let policy = self.group.replace.as_ref()?;
        let is_rebuilt = self.may_be_rebuild_for(machine);
        let counts = |drift: &Drift| *drift != Drift::Image || !is_rebuilt || policy.rebuilt_images;
        if policy.drifted && self.drift_of(machine).iter().any(counts) {
            return Some(Reason::Drifted);
        }
        (machine.age(now) >= policy.older_than?).then_some(Reason::Age)
    }

    /// Whether the group's image may be just a newer build of the one that the machine has.
    fn may_be_rebuild_for(self, machine: &Machine) -> bool {
        let Some(image) = self.offer.and_then(|offer| offer.image.as_ref()) else {
            return false;
        };

        // A deleted image has no name to compare, and in doubt the machine stays.
        if machine.is_image_deleted {
            return image.gets_rebuilt;
        }
        machine.image_name.as_deref() == Some(&image.name)
    }

    /// Changes with all that decides whether a new machine can join.
    pub fn fingerprint(self) -> String {
        let image = self.offer.and_then(|it| Some(&it.image.as_ref()?.id));
        let attachments = self.offer.iter().flat_map(|it| &it.attachments);
        let parts = chain!(self.user_data_hash, image, attachments.map(|it| &it.1));
        parts.format(" ").to_string()
    }
}
