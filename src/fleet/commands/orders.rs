//! Orders, from the autoscaler's request to their failure.

use std::num::NonZeroU32;

use crate::fleet::machines::Entries;
use crate::fleet::sync::Task;
use crate::fleet::{Caller, Entry, EventKind, Fleet, Key, Member, Refusal, View};
use crate::model::{Class, CloudError, MemberId};

/// Twice the largest cluster that Kubernetes supports.
const MAX_DELTA: u32 = 10_000;

/// What has come of a request for more machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Increase {
    /// With the first of the new placeholders, if the cloud is to be asked for any.
    Ordered(Option<Key>),
    /// Pods are still arriving, so the autoscaler is to count them again.
    Deferred,
}

impl Fleet {
    /// Adds placeholders. A refusal changes nothing.
    pub fn increase(
        &mut self,
        caller: Caller,
        id: &str,
        delta: NonZeroU32,
    ) -> Result<Increase, Refusal> {
        self.admit_change(caller)?;
        // The maximum as it is now counts as reported too.
        self.advertise(id);
        let member = self
            .groups
            .published(id)
            .ok_or_else(|| unknown(self.view(), id))?;
        let asked = delta.get();
        let (mut granted, refusal) = judge_increase(self.view(), member, asked)?;
        if refusal.is_none() {
            let Some(wanted) = self.wanted_of(&member.id.clone(), asked) else {
                return Ok(Increase::Deferred);
            };
            granted = granted.min(wanted);
        }

        let member = self
            .groups
            .published(id)
            .ok_or_else(|| unknown(self.view(), id))?;
        (self.cx).tell(member.subject(), EventKind::Ordered { asked, granted });
        if granted > 0 {
            self.ledger.note_growth(&member.spec.name);
        }
        let current = self.nodes.current();
        let order = |_| (self.machines).order(&member.spec, &member.id, current, &mut self.cx);
        let keys: Vec<Key> = (0..granted).map(order).collect();
        if let Some(error) = refusal {
            self.fail(&keys, &error, false);
            return Ok(Increase::Ordered(None));
        }
        self.groups
            .note_batch(id, &keys, &self.machines, self.cx.now);
        Ok(Increase::Ordered(keys.first().copied()))
    }

    /// Cancels up to `count` placeholders. It never touches a machine.
    pub fn decrease(&mut self, id: &str, count: NonZeroU32) {
        let (count, current) = (count.get() as usize, self.nodes.current());
        (self.machines).withdraw_some(id, count, current, &mut self.cx);
        // The autoscaler skips every loop in which it corrects a size. If a Node with a shared
        // providerID has gone, it stops only once it sees an instance that has no Node.
        if let Some((member, _)) = self.groups.published_or_twin(id) {
            self.machines.reset_unseen_ids(member, current);
        }
    }

    /// Ends orders or broken machines of one member. With `tried` false, the cloud was not asked.
    pub(in crate::fleet) fn fail(&mut self, keys: &[Key], error: &CloudError, tried: bool) {
        self.purchases.drop_rest();
        let (current, now) = (self.nodes.current(), self.cx.now);
        let fail = |key: &Key| self.machines.fail(*key, error, current, now);
        let placeholders: Vec<Entry> = keys.iter().filter_map(fail).collect();
        let member = placeholders.first().and_then(|it| it.member.as_ref());
        let is_withheld =
            member.is_some_and(|id| self.groups.note_failure(id, &self.machines, now));
        for placeholder in placeholders {
            let error = error.clone();
            (self.cx).tell(placeholder.subject(), EventKind::Failed { error, tried });
            // The autoscaler would back off from a member that it has asked nothing of.
            if !is_withheld && placeholder.replaces().is_none() {
                self.machines.insert(placeholder);
            }
        }
    }

    /// Fails what the cloud has refused, and the unsent orders that the same refusal awaits.
    pub(super) fn refuse(&mut self, key: Key, member: Option<MemberId>, error: &CloudError) {
        self.fail(&[key], error, true);
        let Some(id) = member else { return };
        for bound in self.groups.note_refusal(&id, error, &mut self.cx) {
            let unsent = self.machines.of_member(&bound).keys_where(Entry::is_unsent);
            self.fail(&unsent, error, false);
        }
        let Some(cloud) = self.groups.member(&id).map(|it| &it.spec.cloud) else {
            return;
        };
        match error.class {
            // An id that was looked up may have gone stale.
            Class::Invalid => self.clouds.request(cloud, Task::Lookup, self.cx.now),
            Class::OutOfStock => self.clouds.note_stock_out(cloud, self.cx.now),
            _ => {}
        }
    }
}

/// How many to order, and the refusal that they are known to meet.
fn judge_increase(
    view: View,
    member: &Member,
    asked: u32,
) -> Result<(u32, Option<CloudError>), Refusal> {
    let (id, name) = (&member.id, &member.spec.name);
    let group = view.groups.get(name).ok_or_else(|| unknown(view, id))?;
    let unavailable = view.unavailability(member);
    let why = unavailable.map_or_else(String::new, |it| format!(": {}", it.message));
    if (view.groups.members_of(group)).all(|it| view.unavailability(it).is_some()) {
        return Err(Refusal::Unavailable(format!(
            "{id} takes no orders now{why}"
        )));
    }
    // The minimum that this loop reported did not yet count the Nodes that it went on to show.
    if view.nodes.has_new_orphans(&group.spec.name) {
        return Err(Refusal::Unavailable(format!(
            "{id} has Nodes whose machines the cloud does not show; check that its \
             credentials are for the right project, or delete those Nodes"
        )));
    }
    if asked > MAX_DELTA {
        return Err(Refusal::BadRequest(format!(
            "ask for at most {MAX_DELTA} at once, not {asked}"
        )));
    }
    let counts = view.machines.counts(id);
    let (size, max) = (counts.size(), member.promised_max);
    if size + asked > max {
        return Err(Refusal::BadRequest(format!(
            "{id} has {size}, and {asked} more would pass its maximum of {max}{why}"
        )));
    }
    let (min_size, max_size) = view.groups.limits_of(group);
    let mut room = (view.room_in(group)).min(view.remaining(group).buys(member));
    // Failed placeholders take no room, so they need a bound of their own.
    if unavailable.is_some() {
        room = room.min(max_size.saturating_sub(counts.failed));
    }
    // A shortfall is reported even without room, and an OK would have it asked for again at once.
    if room == 0 && view.live_in(group) < min_size {
        return Err(Refusal::Unavailable(format!(
            "{id} has no room until earlier orders are settled"
        )));
    }
    Ok((asked.min(room), unavailable.map(|it| it.error())))
}

fn unknown(view: View, id: &str) -> Refusal {
    let ids = view.groups.members().map(|it| &*it.id);
    let mut known = Vec::from_iter(ids.filter(|it| view.groups.published(it).is_some()));
    // The message travels in a header.
    if known.len() > 20 {
        known.splice(20.., ["and more"]);
    }
    let known = known.join(", ");
    Refusal::BadRequest(format!(
        "there is no node group {id:?}; the ids are: {known}"
    ))
}
