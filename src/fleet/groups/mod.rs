//! The groups and their members: their limits, their offers, and which of them the autoscaler is told of.

mod availability;
mod canary;
mod capacity;
mod configure;
mod join_failures;
mod member;
mod ranks;
mod selection;
mod spend;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::context::Stamp;
use super::{Clouds, Context, NodeRef};
use crate::backend::Stock;
use crate::model::{
    CloudName, Controls, Group, GroupName, MemberId, Offer, Options, Selection, names,
};
pub use availability::Unavailability;
pub use capacity::ObservedCapacity;
use join_failures::JoinFailures;
pub use member::Member;
use ranks::Ranks;
pub use spend::Spend;
use spend::Totals;

#[derive(Default)]
pub struct Groups {
    groups: BTreeMap<GroupName, GroupState>,
    /// Group names in configured order.
    order: Vec<GroupName>,
    /// The groups by the start of their machines' names, former names included.
    by_stem: BTreeMap<String, GroupName>,
    members: BTreeMap<MemberId, Member>,
    /// A cache, which has to be cleared whenever a member's price may change.
    totals: Cell<Option<Totals>>,
    /// When the ids that the autoscaler is told of were last decided.
    published_at: Option<Stamp>,
    ranks: Option<Ranks>,
    /// The members in a location whose Nodes have lost the control plane.
    cut_off: BTreeSet<MemberId>,
    max_hourly_cost: Option<f64>,
    /// The autoscaler's flags, as far as it has sent them.
    default_options: Options,
}

pub struct GroupState {
    pub spec: Arc<Group>,
    /// The members in order of preference, followed by the retired ones.
    pub members: Vec<MemberId>,
    /// A resize of the group's pool is in flight.
    pub is_resizing: bool,
    /// The minimum from the group's schedule or reservation, as of the last Refresh.
    raised_min_size: u32,
    /// What the group's requirements selected from the catalogue at the last look-up.
    selection: Option<Selection>,
    join_failures: JoinFailures,
    is_published: bool,
}

impl Groups {
    pub fn get(&self, name: &str) -> Option<&GroupState> {
        self.groups.get(name)
    }

    /// The groups in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &GroupState> {
        self.groups.values()
    }

    pub fn in_configured_order(&self) -> impl Iterator<Item = &GroupState> {
        self.order.iter().filter_map(|name| self.get(name))
    }

    pub fn is_pool(&self, name: &str) -> bool {
        self.get(name).is_some_and(|group| group.spec.pool)
    }

    pub fn member(&self, id: &str) -> Option<&Member> {
        self.members.get(id)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    pub fn members_of<'a>(&'a self, group: &'a GroupState) -> impl Iterator<Item = &'a Member> {
        group.members.iter().filter_map(|id| self.member(id))
    }

    /// A member that the autoscaler has been told of. Any other id answers as an empty group.
    pub fn published(&self, id: &str) -> Option<&Member> {
        self.member(id).filter(|member| member.is_published)
    }

    /// The published member that an id names, and whether the id is that of its retiring twin.
    pub fn published_or_twin(&self, id: &str) -> Option<(&Member, bool)> {
        if self.members.contains_key(id) {
            return Some((self.published(id)?, false));
        }

        let member_id = id.strip_suffix(names::RETIRING_SUFFIX)?;
        Some((self.published(member_id)?, true))
    }

    /// The spend cap of the whole cluster.
    pub fn max_hourly_cost(&self) -> Option<f64> {
        self.max_hourly_cost
    }

    pub fn default_options(&self) -> Options {
        self.default_options
    }

    pub fn set_default_options(&mut self, options: Options) {
        // The autoscaler repeats its flags for every group in every loop, so only a change is passed on.
        if options.provision_time != self.default_options.provision_time {
            for group in self.groups.values() {
                group.spec.provision_time_flag.set(options.provision_time);
            }
        }
        self.default_options = options;
    }

    pub fn published_at(&self) -> Option<Stamp> {
        self.published_at
    }

    /// The group whose machines have names like this one.
    pub fn named_in(&self, node: &str) -> Option<&GroupState> {
        let stem = names::stem_of(node)?;
        self.get(self.by_stem.get(stem)?)
    }

    /// The name that a group has now. `name` may be a former one, as on an older machine's labels.
    pub fn current_name(&self, name: &GroupName) -> GroupName {
        if self.get(name).is_some() {
            return name.clone();
        }

        let specs = self.iter().map(|group| &*group.spec);
        Group::current_name(specs, name).into()
    }

    /// The member that a Node stands for, if the autoscaler made it up for a simulation.
    pub fn modelled_by(&self, node: &NodeRef) -> Option<&Member> {
        // Both the id and its suffixes contain dashes, so the longest prefix that is an id wins.
        let name = node.simulated()?;
        name.rmatch_indices('-')
            .find_map(|(dash, _)| self.published(name.get(..dash)?))
    }

    /// The minimum that is in force, and the maximum. Where the cloud has limits of its own for a
    /// pool, they replace the configured ones.
    pub fn limits_of(&self, group: &GroupState) -> (u32, u32) {
        let first_member = self.members_of(group).next();
        let of_cloud = first_member.and_then(|member| member.offer.as_ref()?.bounds);
        let (min_size, max_size) = of_cloud.unwrap_or((group.spec.min_size, group.spec.max_size));

        let raised_min_size = group.raised_min_size.min(max_size);
        (min_size.max(raised_min_size), max_size)
    }

    /// Applies each group's schedule and reservation.
    pub fn raise_minimums(&mut self, controls: Option<&Controls>, now: Timestamp) {
        for group in self.groups.values_mut() {
            let spec = &group.spec;
            let reservation =
                controls.and_then(|controls| controls.reservation_of(&spec.name, now));
            let reserved = reservation.map_or(0, |reservation| reservation.min_size);
            group.raised_min_size = reserved.max(spec.scheduled_minimum(now));
        }
    }

    /// Decides which groups the autoscaler is told of.
    pub fn publish(&mut self, clouds: &Clouds, stamp: Stamp) {
        self.published_at = Some(stamp);
        for group in self.groups.values_mut() {
            let is_new = !group.is_published;
            group.is_published = clouds.may_publish(&group.spec.cloud, is_new);
        }
    }

    /// Publishes the members of the published groups, and drops retired members that are empty.
    pub fn publish_members(&mut self, is_empty: impl Fn(&MemberId) -> bool) {
        self.members
            .retain(|id, member| member.pair.is_some() || !is_empty(id));

        for group in self.groups.values_mut() {
            group.members.retain(|id| self.members.contains_key(id));
            for id in &group.members {
                if let Some(member) = self.members.get_mut(id) {
                    member.is_published = group.is_published;
                }
            }
        }
    }

    /// Records a maximum that the autoscaler is told, which davit then honours until the next loop.
    /// Returns whether the member is published at all.
    pub fn promise(&mut self, id: &str, max_size: u32) -> bool {
        let Some(member) = self.members.get_mut(id) else {
            return false;
        };

        if member.is_published {
            member.promised_max = member.promised_max.max(max_size);
        }
        member.is_published
    }

    pub fn set_resizing(&mut self, name: &str, is_resizing: bool) {
        if let Some(group) = self.groups.get_mut(name) {
            group.is_resizing = is_resizing;
        }
    }

    /// Reports, once for each member and label, that a real Node differs from the template.
    pub fn compare_labels(&mut self, id: &str, node: &NodeRef, settled: bool, cx: &mut Context) {
        if let Some(member) = self.members.get_mut(id) {
            member.compare_labels(node, settled, cx);
        }
    }

    /// Updates the offers of a cloud's members with its hints on stock.
    pub fn apply_stock(&mut self, cloud: &CloudName, stock: &Stock) {
        for member in self.members.values_mut() {
            if let Some(offer) = &mut member.offer
                && member.spec.cloud == *cloud
            {
                let pair = (offer.machine_type.name.clone(), offer.location.name.clone());
                let hint = stock.available.get(&pair).copied();
                if hint.is_some() && hint != offer.available {
                    Arc::make_mut(offer).available = hint;
                }
            }
        }
    }

    pub fn apply_offer(&mut self, id: &str, offer: Offer, cx: &mut Context) {
        if let Some(member) = self.members.get_mut(id) {
            member.apply_offer(offer, cx);
            self.totals.set(None);
        }
    }
}
