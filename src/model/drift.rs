//! Drift: how a machine differs from what its group would create now.

use itertools::{Itertools, chain};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use super::{Group, Image, Machine, Offer, Reason, Text};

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

/// The id of a network, firewall or placement group that a machine is attached to, with the kind of
/// drift that its absence causes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attachment(pub Drift, pub Text);

/// The launch configuration that a group would use now for one machine type in one location.
#[derive(Clone, Copy)]
pub struct LaunchConfig<'a> {
    pub group: &'a Group,
    pub offer: Option<&'a Offer>,
    pub user_data_hash: Option<&'a Text>,
    /// The group currently uses this type in this location.
    pub is_configured: bool,
    /// The cloud's catalogue lists the type, but the type does not meet the group's requirements.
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
        ids.into_iter()
            .map(move |id| Self(kind, id.to_string().into()))
    }
}

impl<'a> LaunchConfig<'a> {
    /// Every way in which the machine differs from this launch configuration.
    pub fn drift_of(self, machine: &Machine) -> Vec<Drift> {
        // The cloud defines a pool's machines, so there is nothing to compare them with.
        if self.group.pool {
            return Vec::new();
        }

        Drift::VARIANTS
            .iter()
            .copied()
            .filter(|drift| self.has_drifted(machine, *drift))
            .collect()
    }

    /// Missing information never counts as drift, because drift can get a machine replaced.
    fn has_drifted(self, machine: &Machine, drift: Drift) -> bool {
        match drift {
            Drift::Type => self.type_has_drifted(machine),
            Drift::Location => self.location_has_drifted(machine),
            Drift::Image => self.image_has_drifted(machine),
            Drift::UserData => {
                known_to_differ(machine.user_data_hash.as_ref(), self.user_data_hash)
            }
            Drift::Network | Drift::Firewall | Drift::Placement => {
                self.lacks_attachment(machine, drift)
            }
        }
    }

    fn type_has_drifted(self, machine: &Machine) -> bool {
        if self.is_configured {
            return false;
        }
        if self.group.requirements.is_some() {
            return self.is_ruled_out;
        }

        let pairs = &self.group.pairs;
        !pairs
            .iter()
            .any(|pair| machine.machine_type.is(&pair.machine_type))
    }

    fn location_has_drifted(self, machine: &Machine) -> bool {
        if self.is_configured {
            return false;
        }
        if let Some(requirements) = &self.group.requirements {
            return !requirements.lists(&machine.location);
        }

        let pairs = &self.group.pairs;
        !pairs.iter().any(|pair| machine.location.is(&pair.location))
    }

    fn image_has_drifted(self, machine: &Machine) -> bool {
        let Some(image) = self.image() else {
            return false;
        };

        // The group's image exists, so it cannot be the one that was deleted.
        machine.is_image_deleted || known_to_differ(machine.image.as_ref(), Some(&image.id))
    }

    /// Extra attachments are not drift, because other tools attach things to machines too.
    fn lacks_attachment(self, machine: &Machine, kind: Drift) -> bool {
        let (Some(offer), Some(attached)) = (self.offer, &machine.attachments) else {
            return false;
        };

        offer
            .attachments
            .iter()
            .filter(|Attachment(wanted_kind, _)| *wanted_kind == kind)
            .any(|wanted| !attached.contains(wanted))
    }

    /// The reason to replace the machine, if the group's policy replaces it for drift or age.
    pub fn outdated_reason(self, machine: &Machine, now: Timestamp) -> Option<Reason> {
        let policy = self.group.replace.as_ref()?;

        if policy.drifted {
            let mut drifts = self.drift_of(machine);
            if !policy.rebuilt_images && self.may_be_rebuild_for(machine) {
                drifts.retain(|drift| *drift != Drift::Image);
            }
            if !drifts.is_empty() {
                return Some(Reason::Drifted);
            }
        }

        let max_age = policy.older_than?;
        (machine.age(now) >= max_age).then_some(Reason::Age)
    }

    /// Whether the group's image may be just a newer build of the machine's image.
    fn may_be_rebuild_for(self, machine: &Machine) -> bool {
        let Some(image) = self.image() else {
            return false;
        };

        // A deleted image has no name to compare. Assuming a rebuild keeps the machine.
        if machine.is_image_deleted {
            return image.gets_rebuilt;
        }
        machine.image_name.as_deref() == Some(&image.name)
    }

    /// A text that changes with everything that decides whether a new machine can join the cluster,
    /// or has drifted. Replacement compares it to tell a broken successor from a changed config.
    pub fn fingerprint(self) -> String {
        let image_id = self.image().map(|image| &image.id);
        let attachment_ids = self
            .offer
            .iter()
            .flat_map(|offer| &offer.attachments)
            .map(|Attachment(_, id)| id);

        chain!(self.user_data_hash, image_id, attachment_ids).join(" ")
    }

    fn image(self) -> Option<&'a Image> {
        self.offer?.image.as_ref()
    }
}

fn known_to_differ(actual: Option<&Text>, wanted: Option<&Text>) -> bool {
    match (actual, wanted) {
        (Some(actual), Some(wanted)) => actual != wanted,
        _ => false,
    }
}
