//! Handles the autoscaler's requests for more or fewer machines, and the orders that fail.

use std::num::NonZeroU32;

use crate::fleet::machines::Entries;
use crate::fleet::sync::Task;
use crate::fleet::{Caller, Entry, EventKind, Fleet, Key, Member, Refusal, View};
use crate::model::{Class, CloudError, MemberId};

/// Twice the largest cluster that Kubernetes supports.
const MAX_DELTA: u32 = 10_000;
/// A refusal names at most this many ids, because its message travels in a gRPC header.
const MAX_IDS_IN_MESSAGE: usize = 20;

/// What has come of a request for more machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Increase {
    /// Holds the first of the new placeholders, if the cloud is to be asked for any.
    Ordered(Option<Key>),
    /// Pods are still arriving, so the autoscaler should count them again.
    Deferred,
}

/// What davit grants of a request for more machines.
struct Grant {
    count: u32,
    /// The member is unavailable, so its orders fail at once with this error.
    known_error: Option<CloudError>,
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
        // The maximum as it is now is honoured too, even if the autoscaler was told a lower one.
        self.advertise(id);

        let asked = delta.get();
        let member = published_member(self.view(), id)?;
        let grant = check_increase(self.view(), member, asked)?;

        let mut granted = grant.count;
        if grant.known_error.is_none() {
            let member_id = member.id.clone();
            let Some(wanted) = self.wanted_of(&member_id, asked) else {
                return Ok(Increase::Deferred);
            };
            granted = granted.min(wanted);
        }

        let keys = self.add_orders(id, asked, granted)?;
        if let Some(error) = grant.known_error {
            self.fail(&keys, &error, false);
            return Ok(Increase::Ordered(None));
        }

        self.groups
            .note_batch(id, &keys, &self.machines, self.cx.now);
        Ok(Increase::Ordered(keys.first().copied()))
    }

    fn add_orders(&mut self, id: &str, asked: u32, granted: u32) -> Result<Vec<Key>, Refusal> {
        let Some(member) = self.groups.published(id) else {
            return Err(unknown_member(self.view(), id));
        };

        self.cx
            .emit(member.subject(), EventKind::Ordered { asked, granted });
        if granted > 0 {
            self.ledger.note_growth(&member.spec.name);
        }

        let current = self.nodes.current();
        let mut keys = Vec::with_capacity(granted as usize);
        for _ in 0..granted {
            let key = self
                .machines
                .order(&member.spec, &member.id, current, &mut self.cx);
            keys.push(key);
        }
        Ok(keys)
    }

    /// Cancels up to `count` placeholders. It never touches a machine.
    pub fn decrease(&mut self, id: &str, count: NonZeroU32) {
        let current = self.nodes.current();
        self.machines
            .withdraw_some(id, count.get() as usize, current, &mut self.cx);

        // The autoscaler skips every loop in which it corrects a size. If a Node with a shared
        // providerID has gone, it stops only once it sees an instance that has no Node.
        if let Some((member, _)) = self.groups.published_or_twin(id) {
            self.machines.reset_unseen_ids(member, current);
        }
    }

    /// Fails orders or broken machines of one member. `tried` is false if the cloud was not asked.
    pub(in crate::fleet) fn fail(&mut self, keys: &[Key], error: &CloudError, tried: bool) {
        self.purchases.drop_remainder();

        let current = self.nodes.current();
        let now = self.cx.now;
        let placeholders: Vec<Entry> = keys
            .iter()
            .filter_map(|key| self.machines.fail(*key, error, current, now))
            .collect();

        let member = placeholders.first().and_then(|first| first.member.as_ref());
        let is_withheld = match member {
            Some(id) => self.groups.note_failure(id, &self.machines, now),
            None => false,
        };

        for placeholder in placeholders {
            let error = error.clone();
            self.cx
                .emit(placeholder.subject(), EventKind::Failed { error, tried });

            // A failed successor is not listed, or the autoscaler would back off from a member that
            // it has asked nothing of.
            let is_successor = placeholder.replaces().is_some();
            if !is_withheld && !is_successor {
                self.machines.insert(placeholder);
            }
        }
    }

    /// Fails an order that the cloud has refused, and the unsent orders that it would refuse for the
    /// same reason.
    pub(super) fn refuse(&mut self, key: Key, member: Option<MemberId>, error: &CloudError) {
        self.fail(&[key], error, true);

        let Some(id) = member else {
            return;
        };
        for affected in self.groups.note_refusal(&id, error, &mut self.cx) {
            let unsent = self
                .machines
                .of_member(&affected)
                .keys_where(Entry::is_unsent);
            self.fail(&unsent, error, false);
        }

        let Some(member) = self.groups.member(&id) else {
            return;
        };
        let cloud = &member.spec.cloud;
        match error.class {
            // The id of a type, image or network may have changed since it was looked up.
            Class::Invalid => self.clouds.request(cloud, Task::Lookup, self.cx.now),
            Class::OutOfStock => self.clouds.note_stock_out(cloud, self.cx.now),
            _ => {}
        }
    }
}

/// Checks a request for `asked` more machines, and cuts it to the group's remaining capacity.
fn check_increase(view: View, member: &Member, asked: u32) -> Result<Grant, Refusal> {
    let id = &member.id;
    let Some(group) = view.groups.get(&member.spec.name) else {
        return Err(unknown_member(view, id));
    };

    let unavailability = view.unavailability(member);
    let cause = match unavailability {
        Some(unavailability) => format!(": {}", unavailability.message),
        None => String::new(),
    };

    if view.is_whole_group_unavailable(group) {
        let message = format!("node group {id} cannot scale up now{cause}");
        return Err(Refusal::Unavailable(message));
    }
    // The minimum that this loop reported did not yet count the Nodes that the loop went on to show.
    if view.nodes.has_new_orphans(&group.spec.name) {
        return Err(Refusal::Unavailable(format!(
            "node group {id} has Nodes whose machines the cloud does not show; check that its \
             credentials are for the right project, or delete those Nodes"
        )));
    }

    if asked > MAX_DELTA {
        let message = format!("ask for at most {MAX_DELTA} machines at once, not {asked}");
        return Err(Refusal::BadRequest(message));
    }
    let counts = view.machines.counts(id);
    let size = counts.size();
    if size + asked > member.promised_max {
        return Err(Refusal::BadRequest(format!(
            "node group {id} has a size of {size}, and {asked} more would exceed its maximum of \
             {}{cause}",
            member.promised_max
        )));
    }

    let (min_size, max_size) = view.groups.limits_of(group);
    let affordable = view.remaining(group).buys(member);
    let mut capacity = view.remaining_capacity_of(group).min(affordable);
    // Failed placeholders do not count toward the maximum, so they need a bound of their own.
    if unavailability.is_some() {
        capacity = capacity.min(max_size.saturating_sub(counts.failed));
    }

    // A group reports that it is below its minimum even when it has no remaining capacity. After an
    // OK, the autoscaler would ask again at once.
    if capacity == 0 && view.live_in(group) < min_size {
        return Err(Refusal::Unavailable(format!(
            "node group {id} has no remaining capacity until the outcome of its earlier orders is known"
        )));
    }

    Ok(Grant {
        count: asked.min(capacity),
        known_error: unavailability.map(|unavailability| unavailability.error()),
    })
}

fn published_member<'a>(view: View<'a>, id: &str) -> Result<&'a Member, Refusal> {
    let member = view.groups.published(id);
    member.ok_or_else(|| unknown_member(view, id))
}

fn unknown_member(view: View, id: &str) -> Refusal {
    let published = view.groups.members().filter(|member| member.is_published);
    let mut ids: Vec<&str> = published.map(|member| &*member.id).collect();
    if ids.len() > MAX_IDS_IN_MESSAGE {
        ids.truncate(MAX_IDS_IN_MESSAGE);
        ids.push("and more");
    }

    let ids = ids.join(", ");
    Refusal::BadRequest(format!("there is no node group {id:?}; the ids are: {ids}"))
}
