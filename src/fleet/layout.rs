//! Groups and their members: how a config becomes them, and which one a machine is in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;

use super::chores::CloudState;
use super::closure::{Closure, JoinRecord};
use super::entry::State;
use super::store::keys_where;
use super::{Fleet, Key, Subject};
use crate::model::{Dialect, Group, Machine, Offer, Pair, Prices, Quantity, Template, Text, names};

/// The part of a config that the fleet needs.
pub struct Layout {
    pub clouds: BTreeMap<Text, CloudInfo>,
    pub groups: Vec<Arc<Group>>,
}

#[derive(Clone)]
pub struct CloudInfo {
    pub dialect: &'static Dialect,
    pub prices: Prices,
    /// A hash of the endpoint and the credentials.
    pub credentials: u32,
}

pub struct GroupState {
    pub spec: Arc<Group>,
    /// The configured members in order, then those of pairs that are no longer configured.
    pub members: Vec<Text>,
    pub published: bool,
    pub joins: JoinRecord,
    /// A change of its pool is in flight.
    pub resizing: bool,
}

pub struct Member {
    pub id: Text,
    pub spec: Arc<Group>,
    /// `None` for a pair that is no longer configured.
    pub pair: Option<Pair>,
    /// `None` until the first look-up.
    pub offer: Option<Arc<Offer>>,
    pub template: Arc<Template>,
    /// The smallest capacities that real Nodes of its type and image have reported.
    pub learned: BTreeMap<String, Quantity>,
    /// The fingerprint of the user data that a new machine would get.
    pub recipe: Option<Text>,
    /// Whether the autoscaler has been given its id.
    pub published: bool,
    /// The highest maximum that it has reported in this loop.
    pub promised_max: u32,
    /// How many of its machines had a Node in the last loop. It is counted where a minimum needs it.
    pub joined: u32,
    /// An order has failed and is not listed as such, because other machines are on their way.
    pub withholds_failures: bool,
    pub gate: Option<Gate>,
    pub closure: Option<Closure>,
    /// Keys of labels on which a real Node has been found to contradict the template.
    pub contradicted: BTreeSet<String>,
}

/// Holds back the orders after `scout` until the cloud has accepted that one.
#[derive(Clone, Copy, Debug)]
pub struct Gate {
    pub scout: Key,
    pub opens: Option<Instant>,
}

impl Member {
    fn new(id: Text, spec: &Arc<Group>, pair: Option<Pair>) -> Self {
        Self {
            id,
            spec: Arc::clone(spec),
            pair,
            offer: None,
            template: Arc::default(),
            learned: BTreeMap::new(),
            recipe: None,
            published: false,
            promised_max: 0,
            joined: 0,
            withholds_failures: false,
            gate: None,
            closure: None,
            contradicted: BTreeSet::new(),
        }
    }

    pub fn subject(&self) -> Subject {
        Subject {
            cloud: self.spec.cloud.clone(),
            group: self.spec.name.clone(),
            member: self.id.clone(),
            machine: Text::default(),
        }
    }

    pub fn attaches_later(&self) -> bool {
        self.offer.as_ref().is_some_and(|it| it.attaches_later)
    }

    /// Works out again all that follows from the group and the offer.
    pub fn derive(&mut self) {
        let unknown = Offer::default();
        let offer = self.offer.as_deref().unwrap_or(&unknown);
        self.template = Arc::new(Template::new(&self.spec.node, offer, &self.learned));
        let orderable = self.pair.is_some() && offer.shape.is_some();
        let recipe = orderable.then(|| self.spec.user_data.fingerprint(&self.spec, offer));
        self.recipe = recipe.flatten();
    }

    fn is_for(&self, spec: &Group, pair: &Pair) -> bool {
        let same = |own: &Pair| {
            own.machine_type.eq_ignore_ascii_case(&pair.machine_type)
                && own.location.eq_ignore_ascii_case(&pair.location)
        };
        self.spec.name == spec.name && self.pair.as_ref().is_some_and(same)
    }

    /// Whether this is the member for the leftover machines of that type and location.
    fn shelters(&self, machine: &Machine) -> bool {
        let same = |offer: &Arc<Offer>| {
            offer.machine_type.id == machine.machine_type.id
                && offer.location.id == machine.location.id
        };
        self.pair.is_none() && self.offer.as_ref().is_some_and(same)
    }
}

impl Fleet {
    /// Takes a new config, with new backends. It changes ids, so while an autoscaler is calling it
    /// belongs inside a Refresh.
    pub fn configure(&mut self, layout: Layout, now: Instant) {
        self.configured_at = self.next_stamp();
        self.duty.expect_news(now);
        self.follow_renamed_clouds(&layout);
        let mut old_clouds = std::mem::take(&mut self.clouds);
        for (name, info) in layout.clouds {
            let old = old_clouds.remove(&name);
            self.clouds
                .insert(name, CloudState::succeeding(old, info, now));
        }

        let mut old_groups = std::mem::take(&mut self.groups);
        let mut old_members = std::mem::take(&mut self.members);
        let mut renamed = BTreeMap::new();
        self.order = layout.groups.iter().map(|spec| spec.name.clone()).collect();
        for spec in layout.groups {
            let old = old_groups.remove(&spec.name).filter(|old| {
                let renamed = self.renamed_clouds.get(&old.spec.cloud);
                *renamed.unwrap_or(&old.spec.cloud) == spec.cloud
            });
            for pair in &spec.pairs {
                let mut ids = old.iter().flat_map(|old| &old.members);
                let is_same =
                    |id: &&Text| old_members.get(*id).is_some_and(|m| m.is_for(&spec, pair));
                let carried = ids.find(is_same).and_then(|id| old_members.remove(id));
                renamed.extend(
                    carried
                        .as_ref()
                        .map(|old| (old.id.clone(), pair.member.clone())),
                );
                self.add_member(&spec, pair, carried);
            }
            let group = GroupState {
                members: spec.pairs.iter().map(|pair| pair.member.clone()).collect(),
                published: old.as_ref().is_some_and(|old| old.published),
                resizing: old.is_some_and(|old| old.resizing),
                joins: JoinRecord::default(),
                spec,
            };
            self.groups.insert(group.spec.name.clone(), group);
        }
        self.rehome_entries(&renamed, now);
        self.trim_to_maximum(now);
        self.publish_members();
    }

    /// Moves what is known of a cloud to its new name. A cloud that goes is one that comes if they
    /// have the same credentials, or a group in common.
    fn follow_renamed_clouds(&mut self, layout: &Layout) {
        let renamed = &mut self.renamed_clouds;
        renamed.retain(|old, _| !layout.clouds.contains_key(old));
        for (new, info) in &layout.clouds {
            let had_group_of_new = |name: &Text| {
                let specs = layout.groups.iter().filter(|spec| spec.cloud == *new);
                let mut groups = specs.filter_map(|spec| self.groups.get(&spec.name));
                groups.any(|group| group.spec.cloud == *name)
            };
            let old = self.clouds.iter().find(|(name, cloud)| {
                !self.clouds.contains_key(new)
                    && !layout.clouds.contains_key(*name)
                    && cloud.info.dialect.kind == info.dialect.kind
                    && (cloud.info.credentials == info.credentials || had_group_of_new(name))
            });
            let old = old.map(|(name, _)| name.clone());
            let Some((old, cloud)) = old.and_then(|name| self.clouds.remove_entry(&name)) else {
                continue;
            };
            self.clouds.insert(new.clone(), cloud);
            for key in keys_where(self.store.iter(), |entry| entry.cloud == old) {
                self.store.update(key, |entry| entry.cloud = new.clone());
            }
            for name in renamed.values_mut().filter(|name| **name == old) {
                name.clone_from(new);
            }
            renamed.insert(old, new.clone());
        }
    }

    fn add_member(&mut self, spec: &Arc<Group>, pair: &Pair, carried: Option<Member>) {
        let fresh = Member::new(pair.member.clone(), spec, Some(pair.clone()));
        let mut member = match carried {
            Some(old) => Member {
                offer: old.offer,
                learned: old.learned,
                withholds_failures: old.withholds_failures,
                gate: old.gate,
                // The new config may have mended anything but a shortage.
                closure: old
                    .closure
                    .filter(|closure| closure.error.class.is_shortage()),
                contradicted: old.contradicted,
                ..fresh
            },
            None => fresh,
        };
        member.derive();
        self.members.insert(member.id.clone(), member);
    }

    fn rehome_entries(&mut self, renamed: &BTreeMap<Text, Text>, now: Instant) {
        for key in keys_where(self.store.iter(), |_| true) {
            let Some(entry) = self.store.get(key) else {
                continue;
            };
            if !self.clouds.contains_key(&entry.cloud) {
                self.store.remove(key);
            } else if entry.machine.is_some() {
                // An absent machine that has given up its place does not get it back.
                if entry.absence.is_none() || entry.member.is_some() {
                    self.rehome(key);
                }
            } else {
                let member = entry
                    .member
                    .as_ref()
                    .and_then(|id| renamed.get(id))
                    .cloned();
                // A create that may still land holds its room, in whichever member.
                let first = self
                    .groups
                    .get(&entry.group)
                    .and_then(|group| group.members.first())
                    .cloned();
                if member.is_none() {
                    self.withdraw(key, now);
                }
                let member = member.or(first);
                self.store.update(key, |entry| entry.member = member);
            }
        }
    }

    /// Cancels the newest orders of any group that is above its maximum.
    pub(super) fn trim_to_maximum(&mut self, now: Instant) {
        let mut surplus = Vec::new();
        for group in self.groups.values() {
            let excess = self.live_in(group).saturating_sub(group.spec.max_size);
            if excess == 0 {
                continue;
            }
            let entries = group.members.iter().flat_map(|id| self.store.of_member(id));
            let orders = keys_where(entries, |entry| entry.state == State::Ordered);
            surplus.extend(orders.into_iter().rev().take(excess as usize));
        }
        for key in surplus {
            self.withdraw(key, now);
        }
    }

    /// Puts an entry into the member that its machine is of.
    pub(super) fn rehome(&mut self, key: Key) {
        let Some(entry) = self.store.get(key) else {
            return;
        };
        let Some(machine) = entry.machine.clone() else {
            return;
        };
        let member = self.member_for(&entry.cloud.clone(), &machine);
        self.store.update(key, |entry| {
            (entry.group, entry.member) = (machine.group, member)
        });
    }

    /// Finds a machine's member, and makes one if its pair is not configured.
    fn member_for(&mut self, cloud: &Text, machine: &Machine) -> Option<Text> {
        let group = self
            .groups
            .get_mut(&machine.group)
            .filter(|g| g.spec.cloud == *cloud)?;
        if let Some(index) = group.spec.pair_of(machine) {
            return group.members.get(index).cloned();
        }
        let shelters = |id: &&Text| self.members.get(*id).is_some_and(|m| m.shelters(machine));
        if let Some(id) = group.members.iter().find(shelters) {
            return Some(id.clone());
        }
        let (machine_type, location) = (&machine.machine_type, &machine.location);
        let mut id = names::member_id(&machine.group, &machine_type.name, &location.name);
        while self.members.contains_key(id.as_str()) {
            id.push_str("-old");
        }
        let mut member = Member::new(id.into(), &group.spec, None);
        member.offer = Some(Arc::new(Offer {
            machine_type: (**machine_type).clone(),
            location: (**location).clone(),
            hourly: machine.hourly,
            ..Offer::default()
        }));
        member.derive();
        let id = member.id.clone();
        group.members.push(id.clone());
        self.members.insert(id.clone(), member);
        Some(id)
    }

    /// Gives out the ids of the published groups' members, and drops unconfigured ones that are empty.
    pub(super) fn publish_members(&mut self) {
        let store = &self.store;
        self.members
            .retain(|id, member| member.pair.is_some() || store.of_member(id).next().is_some());
        for group in self.groups.values_mut() {
            group.members.retain(|id| self.members.contains_key(id));
            for id in &group.members {
                if let Some(member) = self.members.get_mut(id) {
                    member.published = group.published;
                }
            }
        }
    }

    /// A member that the autoscaler has been told of. Any other id answers as an empty group.
    pub(super) fn published(&self, id: &str) -> Option<&Member> {
        self.members.get(id).filter(|member| member.published)
    }

    pub(super) fn members_of<'a>(
        &'a self,
        group: &'a GroupState,
    ) -> impl Iterator<Item = &'a Member> {
        group.members.iter().filter_map(|id| self.members.get(id))
    }
}
