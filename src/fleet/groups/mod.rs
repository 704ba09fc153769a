//! Groups and their members: how a config becomes them, and which member a machine is in.

mod availability;
mod canary;
mod capacity;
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
use super::{Clouds, Context, Layout, NodeRef};
use crate::backend::Stock;
use crate::model::{
    CloudName, Controls, Group, GroupName, Machine, MemberId, Offer, Options, Pair, Selection,
    names,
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
    /// When ids were last given out.
    published_at: Option<Stamp>,
    ranks: Option<Ranks>,
    /// The members in a location whose Nodes have lost the control plane.
    cut_off: BTreeSet<MemberId>,
    max_hourly_cost: Option<f64>,
    /// The autoscaler's flags, as far as it has told them.
    default_options: Options,
}

pub struct GroupState {
    pub spec: Arc<Group>,
    /// The members in order of preference, then those of pairs that are no longer configured.
    pub members: Vec<MemberId>,
    /// A change of its pool is in flight.
    pub is_resizing: bool,
    /// The minimum of its schedule or its reservation, as of the last Refresh.
    raised_min_size: u32,
    /// What its requirements made of the catalogue at the last look-up.
    selection: Option<Selection>,
    join_failures: JoinFailures,
    is_published: bool,
}

impl GroupState {
    /// The id of the group's member that stands for this pair, among `members`.
    fn member_for<'a>(
        &'a self,
        pair: &'a Pair,
        members: &BTreeMap<MemberId, Member>,
    ) -> Option<&'a MemberId> {
        let stands_for_pair = |id: &&MemberId| {
            let member = members.get(*id);
            member.is_some_and(|member| member.spec.name == self.spec.name && member.is_for(pair))
        };
        // A reload seldom changes an id, so trying that one first spares the search.
        let mut ids = std::iter::once(&pair.member).chain(&self.members);
        ids.find(stands_for_pair)
    }
}

impl Groups {
    pub fn get(&self, name: &str) -> Option<&GroupState> {
        self.groups.get(name)
    }

    /// By name.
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

    /// The cluster's cap.
    pub fn max_hourly_cost(&self) -> Option<f64> {
        self.max_hourly_cost
    }

    pub fn default_options(&self) -> Options {
        self.default_options
    }

    pub fn set_default_options(&mut self, options: Options) {
        // The autoscaler repeats its flags for every group in every loop.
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

    pub fn present_name(&self, marked: &GroupName) -> GroupName {
        match self.get(marked) {
            Some(_) => marked.clone(),
            None => Group::present_name(self.iter().map(|it| &*it.spec), marked).into(),
        }
    }

    /// The published member that an id names, and whether the id is that of its retiring twin.
    pub fn published_or_twin(&self, id: &str) -> Option<(&Member, bool)> {
        match self.member(id) {
            Some(_) => Some((self.published(id)?, false)),
            None => Some((
                self.published(id.strip_suffix(names::RETIRING_SUFFIX)?)?,
                true,
            )),
        }
    }

    /// The member that a Node stands for, if the autoscaler made it up for a simulation.
    pub fn modelled_by(&self, node: &NodeRef) -> Option<&Member> {
        let rest = node.simulated()?;
        (rest.rmatch_indices('-')).find_map(|(at, _)| self.published(rest.get(..at)?))
    }

    /// The minimum that is in force, and the maximum. A cloud's own for a pool replace the configured ones.
    pub fn limits_of(&self, group: &GroupState) -> (u32, u32) {
        let first = self.members_of(group).next();
        let of_cloud = first.and_then(|member| member.offer.as_ref()?.bounds);
        let (min_size, max_size) = of_cloud.unwrap_or((group.spec.min_size, group.spec.max_size));
        (min_size.max(group.raised_min_size.min(max_size)), max_size)
    }

    pub fn raise_minimums(&mut self, controls: Option<&Controls>, now: Timestamp) {
        for group in self.groups.values_mut() {
            let spec = &group.spec;
            let reservation =
                controls.and_then(|controls| controls.reservation_of(&spec.name, now));
            let reserved = reservation.map_or(0, |reservation| reservation.min_size);
            group.raised_min_size = reserved.max(spec.scheduled_minimum(now));
        }
    }

    /// Takes a config's groups. Returns the new id of each member that stays, by its old id.
    pub fn configure(&mut self, layout: Layout, clouds: &Clouds) -> BTreeMap<MemberId, MemberId> {
        let specs = layout.groups;
        self.max_hourly_cost = layout.max_hourly_cost;
        let pairs = specs.iter().flat_map(|it| &it.pairs);
        let configured = BTreeSet::from_iter(pairs.map(|it| it.member.clone()));
        let mut old_groups = std::mem::take(&mut self.groups);
        let mut old_members = std::mem::take(&mut self.members);
        let mut new_ids = BTreeMap::new();
        self.order = specs.iter().map(|spec| spec.name.clone()).collect();
        for spec in specs {
            spec.provision_time_flag
                .set(self.default_options.provision_time);
            let old = old_groups.remove(&spec.name);
            let old = old.filter(|old| *clouds.present_name(&old.spec.cloud) == spec.cloud);
            let mut pairs = selection::first_pairs(&spec, old.as_ref(), &old_members);
            if spec.requirements.is_some() {
                let is_taken = |id| configured.contains(id) || self.members.contains_key(id);
                pairs = Vec::from_iter(pairs.iter().filter(|it| !is_taken(&it.member)).cloned());
            }
            for pair in &pairs {
                let mut member = Member::new(pair.member.clone(), &spec, Some(pair.clone()));
                let same = old
                    .as_ref()
                    .and_then(|old| old.member_for(pair, &old_members));
                if let Some(before) = same.and_then(|id| old_members.remove(id)) {
                    new_ids.insert(before.id.clone(), member.id.clone());
                    member = member.succeeding(before);
                }
                member.derive();
                self.members.insert(member.id.clone(), member);
            }
            let group = GroupState {
                members: pairs.into_iter().map(|pair| pair.member).collect(),
                raised_min_size: 0,
                selection: None,
                is_published: old.as_ref().is_some_and(|old| old.is_published),
                is_resizing: old.is_some_and(|old| old.is_resizing),
                join_failures: JoinFailures::default(),
                spec,
            };
            self.groups.insert(group.spec.name.clone(), group);
        }

        self.index_stems();
        self.totals.set(None);
        new_ids
    }

    fn index_stems(&mut self) {
        self.by_stem.clear();
        for group in self.groups.values().filter(|group| !group.spec.pool) {
            for name in group.spec.names() {
                let entry = self.by_stem.entry(names::stem(name));
                entry.or_insert_with(|| group.spec.name.clone());
            }
        }
    }

    /// Finds a machine's member, and makes a retired one if its pair is not configured.
    pub fn assign(&mut self, cloud: &CloudName, machine: &Machine) -> Option<MemberId> {
        let group = (self.groups.get_mut(&machine.group)).filter(|it| it.spec.cloud == *cloud)?;
        if let Some(id) = group
            .spec
            .member_of(machine)
            .filter(|it| group.members.contains(it))
        {
            return Some(id);
        }
        let mut members = group.members.iter().filter_map(|id| self.members.get(id));
        if let Some(member) = members.find(|member| member.is_retired_pair_of(machine)) {
            return Some(member.id.clone());
        }
        let (machine_type, location) = (&machine.machine_type, &machine.location);
        let mut id = names::member_id(&machine.group, &machine_type.name, &location.name);
        while self.members.contains_key(id.as_str()) {
            id.push_str("-old");
        }
        let id = MemberId::from(id);
        let mut member = Member::new(id.clone(), &group.spec, None);
        member.offer = Some(Arc::new(Offer {
            machine_type: (**machine_type).clone(),
            location: (**location).clone(),
            hourly: machine.hourly,
            ..Offer::default()
        }));
        member.is_ruled_out =
            (group.selection.as_ref()).is_some_and(|it| it.rules_out(&machine_type.name));
        member.derive();
        group.members.push(id.clone());
        self.members.insert(id.clone(), member);
        Some(id)
    }

    /// Decides which groups the autoscaler is told of.
    pub fn publish(&mut self, clouds: &Clouds, stamp: Stamp) {
        self.published_at = Some(stamp);
        for group in self.groups.values_mut() {
            group.is_published = clouds.may_publish(&group.spec.cloud, !group.is_published);
        }
    }

    /// Gives out the ids of the published groups' members, and drops retired ones that are empty.
    pub fn publish_members(&mut self, is_empty: impl Fn(&MemberId) -> bool) {
        (self.members).retain(|id, member| member.pair.is_some() || !is_empty(id));
        for group in self.groups.values_mut() {
            group.members.retain(|id| self.members.contains_key(id));
            for id in &group.members {
                if let Some(member) = self.members.get_mut(id) {
                    member.is_published = group.is_published;
                }
            }
        }
    }

    /// Notes a maximum as reported. Returns whether the member is published at all.
    pub fn promise(&mut self, id: &str, max_size: u32) -> bool {
        let Some(member) = self.members.get_mut(id).filter(|it| it.is_published) else {
            return false;
        };
        member.promised_max = member.promised_max.max(max_size);
        true
    }

    pub fn set_resizing(&mut self, name: &str, is_resizing: bool) {
        if let Some(group) = self.groups.get_mut(name) {
            group.is_resizing = is_resizing;
        }
    }

    /// Says once for each member and label that real Nodes are not what the template promises.
    pub fn compare_labels(&mut self, id: &str, node: &NodeRef, settled: bool, cx: &mut Context) {
        if let Some(member) = self.members.get_mut(id) {
            member.compare_labels(node, settled, cx);
        }
    }

    pub fn take_stock(&mut self, cloud: &CloudName, stock: &Stock) {
        for member in self.members.values_mut() {
            if let Some(offer) = &mut member.offer
                && member.spec.cloud == *cloud
            {
                let names = (offer.machine_type.name.clone(), offer.location.name.clone());
                let hint = stock.available.get(&names).copied();
                if hint.is_some() && hint != offer.available {
                    Arc::make_mut(offer).available = hint;
                }
            }
        }
    }

    pub fn take_offer(&mut self, id: &str, offer: Offer, cx: &mut Context) {
        if let Some(member) = self.members.get_mut(id) {
            member.take_offer(offer, cx);
            self.totals.set(None);
        }
    }
}
