//! One type and location of a group, which the autoscaler sees as a node group of its own.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::availability::Refused;
use super::canary::Canary;
use crate::fleet::{Context, EventKind, NodeRef, Subject};
use crate::model::{
    Drift, Group, Machine, Make, MemberId, NodeSpec, Observed, Offer, Pair, Template, Text,
    is_role_label,
};

#[derive(Default)]
pub struct Member {
    pub id: MemberId,
    pub spec: Arc<Group>,
    /// `None` for a retired member, whose pair is no longer configured or in the catalogue.
    pub pair: Option<Pair>,
    /// The catalogue has its type, and that does not meet the group's requirements.
    pub(super) is_ruled_out: bool,
    /// `None` until the first look-up.
    pub offer: Option<Arc<Offer>>,
    pub template: Arc<Template>,
    /// Whether the autoscaler has been given its id.
    pub is_published: bool,
    /// The highest maximum that it has reported in this loop.
    pub promised_max: u32,
    /// How many of its machines had a Node in the last loop. It is counted where a minimum needs it.
    pub joined: u32,
    /// An order has failed and is not listed as such, because other machines are on their way.
    pub withholds_failures: bool,
    pub(super) observed: Observed,
    pub(super) canary: Option<Canary>,
    pub(super) refused: Option<Refused>,
    hourly: Option<f64>,
    /// What its machines cost an hour beyond that price.
    pub(super) surcharge: f64,
    /// Of the user data that a new machine would get.
    user_data_hash: Option<Text>,
    /// Keys of labels on which a real Node has been found to contradict the template.
    contradicted: BTreeSet<String>,
}

impl Member {
    pub(super) fn new(id: MemberId, spec: &Arc<Group>, pair: Option<Pair>) -> Self {
        Self {
            id,
            spec: Arc::clone(spec),
            pair,
            ..Self::default()
        }
    }

    /// Takes over what the same pair's member knew under the last config.
    pub(super) fn succeeding(self, old: Self) -> Self {
        Self {
            offer: old.offer,
            observed: old.observed,
            withholds_failures: old.withholds_failures,
            canary: old.canary,
            // The new config may have mended anything but a shortage.
            refused: old.refused.filter(|it| it.error.class.is_shortage()),
            contradicted: old.contradicted,
            ..self
        }
    }

    pub fn subject(&self) -> Subject {
        Subject {
            member: Some(self.id.clone()),
            ..Subject::of_group(&self.spec)
        }
    }

    pub fn attaches_later(&self) -> bool {
        self.offer.as_ref().is_some_and(|it| it.attaches_later)
    }

    /// The configured price, else the cloud's.
    pub fn hourly(&self) -> Option<f64> {
        self.hourly
    }

    /// The same, unless the cloud's price applies and lacks that of the address.
    pub fn whole_price(&self) -> Option<f64> {
        let offer = self.offer.as_ref()?;
        if offer.is_price_partial {
            return self
                .spec
                .prices
                .hourly(&offer.machine_type, &offer.location, None);
        }
        self.hourly
    }

    pub fn location(&self) -> Option<&Text> {
        self.offer.as_ref().map(|offer| &offer.location.id)
    }

    /// The cheaper first. Those with no price come last, and go by size.
    pub fn by_price(&self, other: &Self) -> Ordering {
        let price = |member: &Self| member.hourly.unwrap_or(f64::INFINITY);
        let capacity = |member: &Self| member.template.size().unwrap_or_default().capacity();
        match (self.hourly, other.hourly) {
            (None, None) => capacity(self).total_cmp(&capacity(other)),
            _ => price(self).total_cmp(&price(other)),
        }
    }

    pub fn make(&self) -> Make<'_> {
        Make {
            group: &self.spec,
            offer: self.offer.as_deref(),
            user_data_hash: self.user_data_hash.as_ref(),
            is_configured: self.pair.is_some(),
            is_ruled_out: self.is_ruled_out,
        }
    }

    pub fn drift_of(&self, machine: &Machine) -> Vec<Drift> {
        self.make().drift_of(machine)
    }

    /// Works out again all that follows from the group and the offer.
    pub(super) fn derive(&mut self) {
        let unknown = Offer::default();
        let offer = self.offer.as_deref().unwrap_or(&unknown);
        self.template = Arc::new(Template::new(&self.spec.node, offer, &self.observed));
        self.hourly = (self.offer.as_ref()).and_then(|it| self.spec.prices.of_offer(it));
        self.user_data_hash = None;
        // The fingerprint needs the shape only for a GPU label of the user's own, so a type that has
        // left the catalogue can do without.
        let needs_shape =
            self.pair.is_some() || self.spec.node.gpu_label != NodeSpec::default().gpu_label;
        if offer.shape.is_some() || !needs_shape {
            self.user_data_hash = self.spec.user_data.fingerprint(&self.spec, offer);
        }
    }

    pub(super) fn is_for(&self, pair: &Pair) -> bool {
        let is_offered = |it: &Arc<Offer>| {
            it.machine_type.is(&pair.machine_type) && it.location.is(&pair.location)
        };
        self.pair.as_ref().is_some_and(|own| {
            own.machine_type.eq_ignore_ascii_case(&pair.machine_type)
                && own.location.eq_ignore_ascii_case(&pair.location)
                || self.offer.as_ref().is_some_and(is_offered)
        })
    }

    pub(super) fn is_retired_pair_of(&self, machine: &Machine) -> bool {
        let is_same = |offer: &Arc<Offer>| {
            offer.machine_type.id == machine.machine_type.id
                && offer.location.id == machine.location.id
        };
        self.pair.is_none() && self.offer.as_ref().is_some_and(is_same)
    }

    pub(super) fn take_offer(&mut self, mut offer: Offer, cx: &mut Context) {
        let old = self.offer.take().unwrap_or_default();

        // The template must not collapse because a type has left the catalogue.
        let has_lost_type = offer.shape.is_none() && old.shape.is_some();
        // A failed call leaves out the image or attachments, which would hide drift.
        let problem = offer.problem.as_ref();
        let is_incomplete = problem.is_some_and(|problem| !problem.class.is_verdict());
        if has_lost_type || (is_incomplete && old.image.is_some()) {
            offer = Offer {
                problem: offer.problem,
                warnings: offer.warnings,
                ..(*old).clone()
            };
        }

        if offer.is_price_partial && !old.is_price_partial && old.hourly.is_some() {
            offer.hourly = old.hourly;
            offer.is_price_partial = false;
        }

        if offer.problem != old.problem {
            let kind = (offer.problem.clone()).map_or(EventKind::Resolved, EventKind::Unresolved);
            cx.tell(self.subject(), kind);
        }
        let known = old.notices();
        for notice in offer.notices() {
            if !known.contains(&notice) {
                cx.tell(self.subject(), EventKind::Notice(notice));
            }
        }
        if offer.image != old.image {
            self.observed = Observed::default();
        }
        self.offer = Some(Arc::new(offer));
        self.derive();
    }

    pub(super) fn compare_labels(&mut self, node: &NodeRef, settled: bool, cx: &mut Context) {
        for (label, promised) in &self.template.labels {
            let found = match node.labels.get(label) {
                Some(value) if value != promised => format!("{label}={}", value.escape_debug()),
                None if settled && !label.starts_with("beta.") && !is_role_label(label) => {
                    format!("no label {label}")
                }
                _ => continue,
            };
            if self.pair.is_some() && self.contradicted.insert(label.clone()) {
                let text = format!(
                    "Node {} has {found}, but the template says {promised:?}, so pods may be \
                     planned for nodes that they do not fit; make `labels` and the nodes agree",
                    node.name.escape_debug()
                );
                cx.tell(self.subject(), EventKind::Notice(text));
            }
        }
    }
}
