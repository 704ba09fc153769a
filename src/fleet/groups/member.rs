//! One type and location of a group, which the autoscaler sees as a node group of its own.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::availability::Refused;
use super::canary::Canary;
use crate::fleet::{Context, EventKind, NodeRef, Notice, Subject};
use crate::model::{
    Drift, Group, LaunchConfig, Machine, MemberId, NodeSpec, Observed, Offer, Pair, Template, Text,
    is_role_label,
};

#[derive(Default)]
pub struct Member {
    pub id: MemberId,
    pub spec: Arc<Group>,
    /// The member's type and location. This is `None` for a retired member, whose pair is no longer
    /// configured or in the catalogue.
    pub pair: Option<Pair>,
    /// The member's type is in the catalogue, but does not meet the group's requirements.
    pub(super) is_ruled_out: bool,
    /// This is `None` until the first look-up.
    pub offer: Option<Arc<Offer>>,
    pub template: Arc<Template>,
    /// Whether the autoscaler has been given its id.
    pub is_published: bool,
    /// The highest maximum that it has reported in this loop.
    pub promised_max: u32,
    /// How many of its machines had a Node in the last loop. Only groups with a minimum count this.
    pub joined: u32,
    /// An order has failed and is not listed as such, because other machines are on their way.
    pub withholds_failures: bool,
    pub(super) observed: Observed,
    pub(super) canary: Option<Canary>,
    pub(super) refused: Option<Refused>,
    hourly: Option<f64>,
    /// What the member's machines together cost per hour beyond `hourly` each.
    pub(super) surcharge: f64,
    /// The hash of the user data that a new machine would get.
    user_data_hash: Option<Text>,
    /// The labels for which davit has reported that a real Node contradicts the template.
    reported_labels: BTreeSet<String>,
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

    /// Takes over what the member for the same pair knew under the previous config.
    pub(super) fn inherit_from(self, old: Self) -> Self {
        // The new config may have fixed any cause of a refusal other than a shortage.
        let refused = old
            .refused
            .filter(|refused| refused.error.class.is_shortage());

        Self {
            offer: old.offer,
            observed: old.observed,
            withholds_failures: old.withholds_failures,
            canary: old.canary,
            refused,
            reported_labels: old.reported_labels,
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
        self.offer
            .as_ref()
            .is_some_and(|offer| offer.attaches_later)
    }

    /// The configured hourly price, or else the cloud's.
    pub fn hourly(&self) -> Option<f64> {
        self.hourly
    }

    /// Like [`Self::hourly`], but `None` if the cloud's price applies and lacks that of the address.
    pub fn whole_price(&self) -> Option<f64> {
        let offer = self.offer.as_ref()?;
        if offer.is_price_partial {
            let prices = &self.spec.prices;
            return prices.hourly(&offer.machine_type, &offer.location, None);
        }
        self.hourly
    }

    pub fn location(&self) -> Option<&Text> {
        self.offer.as_ref().map(|offer| &offer.location.id)
    }

    /// Orders the cheaper member first. Members with no price come last, the smaller first.
    pub fn by_price(&self, other: &Self) -> Ordering {
        let price = |member: &Self| member.hourly.unwrap_or(f64::INFINITY);
        let capacity = |member: &Self| member.template.size().unwrap_or_default().capacity();
        match (self.hourly, other.hourly) {
            (None, None) => capacity(self).total_cmp(&capacity(other)),
            _ => price(self).total_cmp(&price(other)),
        }
    }

    /// The launch configuration that a new machine of this member would get.
    pub fn launch_config(&self) -> LaunchConfig<'_> {
        LaunchConfig {
            group: &self.spec,
            offer: self.offer.as_deref(),
            user_data_hash: self.user_data_hash.as_ref(),
            is_configured: self.pair.is_some(),
            is_ruled_out: self.is_ruled_out,
        }
    }

    pub fn drift_of(&self, machine: &Machine) -> Vec<Drift> {
        self.launch_config().drift_of(machine)
    }

    /// Recomputes all that follows from the group and the offer.
    pub(super) fn recompute(&mut self) {
        let unknown_offer = Offer::default();
        let offer = self.offer.as_deref().unwrap_or(&unknown_offer);
        self.template = Arc::new(Template::new(&self.spec.node, offer, &self.observed));

        let known_offer = self.offer.as_ref();
        self.hourly = known_offer.and_then(|offer| self.spec.prices.of_offer(offer));

        // The fingerprint needs the shape only for a custom GPU label, so a type that has left the
        // catalogue can otherwise do without it.
        let needs_shape =
            self.pair.is_some() || self.spec.node.gpu_label != NodeSpec::default().gpu_label;
        self.user_data_hash = if needs_shape && offer.shape.is_none() {
            None
        } else {
            self.spec.user_data.fingerprint(&self.spec, offer)
        };
    }

    /// Whether the member stands for this type and location, however the config spells them.
    pub(super) fn is_for(&self, pair: &Pair) -> bool {
        let Some(own) = &self.pair else {
            return false;
        };

        let is_spelled_alike = own.machine_type.eq_ignore_ascii_case(&pair.machine_type)
            && own.location.eq_ignore_ascii_case(&pair.location);
        let is_offered = |offer: &Arc<Offer>| {
            offer.machine_type.is(&pair.machine_type) && offer.location.is(&pair.location)
        };
        is_spelled_alike || self.offer.as_ref().is_some_and(is_offered)
    }

    pub(super) fn is_retired_pair_of(&self, machine: &Machine) -> bool {
        let is_same = |offer: &Arc<Offer>| {
            offer.machine_type.id == machine.machine_type.id
                && offer.location.id == machine.location.id
        };
        self.pair.is_none() && self.offer.as_ref().is_some_and(is_same)
    }

    pub(super) fn apply_offer(&mut self, mut offer: Offer, cx: &mut Context) {
        let old = self.offer.take().unwrap_or_default();

        // The template must not collapse because a type has left the catalogue.
        let has_lost_type = offer.shape.is_none() && old.shape.is_some();
        // A failed call leaves out the image or attachments, which would hide drift.
        let problem = offer.problem.as_ref();
        let is_incomplete = problem.is_some_and(|problem| !problem.class.is_final());
        if has_lost_type || (is_incomplete && old.image.is_some()) {
            offer = Offer {
                problem: offer.problem,
                warnings: offer.warnings,
                ..(*old).clone()
            };
        }

        // An earlier complete price is better than a new one that lacks the address.
        if offer.is_price_partial && !old.is_price_partial && old.hourly.is_some() {
            offer.hourly = old.hourly;
            offer.is_price_partial = false;
        }

        self.report_changes(&old, &offer, cx);

        if offer.image != old.image {
            self.observed = Observed::default();
        }
        self.offer = Some(Arc::new(offer));
        self.recompute();
    }

    fn report_changes(&self, old: &Offer, new: &Offer, cx: &mut Context) {
        if new.problem != old.problem {
            let kind = match &new.problem {
                Some(problem) => EventKind::Unresolved(problem.clone()),
                None => EventKind::Resolved,
            };
            cx.emit(self.subject(), kind);
        }

        let old_notices = old.notices();
        for text in new.notices() {
            if !old_notices.contains(&text) {
                cx.emit(self.subject(), EventKind::Notice(Notice::Catalogue(text)));
            }
        }
    }

    /// Reports the labels on which a real Node contradicts the template. A missing label counts only
    /// once the Node's labels have `settled`.
    pub(super) fn compare_labels(&mut self, node: &NodeRef, settled: bool, cx: &mut Context) {
        if self.pair.is_none() {
            return;
        }

        for (label, expected) in &self.template.labels {
            let found = node.labels.get(label);
            let contradicts = match found {
                Some(value) => value != expected,
                None => settled && !label.starts_with("beta.") && !is_role_label(label),
            };

            if contradicts && self.reported_labels.insert(label.clone()) {
                let notice = Notice::LabelMismatch {
                    node: node.name.clone(),
                    label: label.clone(),
                    found: found.cloned(),
                    expected: expected.clone(),
                };
                cx.emit(self.subject(), EventKind::Notice(notice));
            }
        }
    }
}
