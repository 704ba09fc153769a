//! Handles Refresh, which begins each of the autoscaler's loops, and gives out the members' ids and
//! bounds.

use std::collections::BTreeSet;

use crate::fleet::machines::{Absence, Entries};
use crate::fleet::{Caller, ClusterView, Entry, Fleet, GroupView, Refusal};
use crate::model::CloudName;

impl Fleet {
    /// The first half of a Refresh. Returns whether the caller leads, as only then does a loop begin.
    pub fn begin_refresh(&mut self, caller: Caller) -> bool {
        if !self.leadership.has_connected_leader() || self.leadership.outranks_leader(caller) {
            self.take_lead(caller);
        }
        self.leadership.note_refresh(caller, self.cx.now);
        self.leadership.is_leader(caller)
    }

    /// The second half of a leader's Refresh.
    pub fn finish_refresh(&mut self) -> Result<(), Refusal> {
        let now = self.cx.now;
        if let Some(behind) = self.clouds.spend_grace(now) {
            return Err(not_listed(&behind));
        }

        self.release_absent();
        self.publish();
        self.apply_controls();
        self.publish_replacements();

        self.begin_loop_of_purchases();
        self.nodes.begin_loop();
        let current = self.nodes.current();
        self.groups
            .begin_loop(&self.machines, &self.replacements, current, now);

        self.clouds.review_projects(&self.machines);
        self.review_prices();
        self.ledger.settle(&self.machines, &self.groups, &self.cx);

        self.advertise_all();
        Ok(())
    }

    /// Takes a cluster that has been read once, and brings the rest up to date as a Refresh would.
    pub fn set_cluster(&mut self, cluster: ClusterView) {
        self.cluster = cluster;
        self.publish();
        self.apply_controls();
        self.review_prices();
    }

    /// Gives out ids for the calls that come before a Refresh. From then on they change only
    /// in a leader's Refresh.
    pub fn publish_early(&mut self, caller: Caller) -> Result<(), Refusal> {
        if let Some(published_at) = self.groups.published_at() {
            let is_in_loop =
                self.leadership.is_active(self.cx.now) || self.leadership.has_refreshed(caller);
            if is_in_loop || !self.clouds.has_answer_since(published_at) {
                return Ok(());
            }
        } else {
            let unready = self.clouds.unready(self.cx.now);
            if !unready.is_empty() {
                return Err(not_listed(&unready));
            }
        }

        self.publish();
        Ok(())
    }

    /// Returns every published member and retiring twin. davit honours each member's maximum until
    /// the next loop.
    pub fn advertise_all(&mut self) -> Vec<GroupView> {
        let groups = self.groups.in_configured_order();
        let mut all_bounds: Vec<_> = groups
            .flat_map(|group| self.view().bounds_in(group))
            .collect();

        for bounds in &mut all_bounds {
            let size = self.machines.counts(&bounds.id).size();
            self.purchases.steer(bounds, size);
        }
        all_bounds.retain(|bounds| self.groups.promise(&bounds.id, bounds.max_size));

        let members_with_twin: BTreeSet<_> = self
            .machines
            .retiring()
            .filter_map(|(_, entry)| entry.member.as_ref())
            .filter(|id| self.groups.published(id).is_some())
            .collect();
        for id in members_with_twin {
            all_bounds.push(self.view().retiring_bounds(id));
        }
        all_bounds
    }

    /// Returns one member's bounds, if it is published. davit honours its maximum until the next loop.
    pub(super) fn advertise(&mut self, id: &str) -> Option<GroupView> {
        let member = self.groups.published(id)?;
        let group = self.groups.get(&member.spec.name)?;

        let all_bounds = self.view().bounds_in(group);
        let bounds = all_bounds.into_iter().find(|bounds| *bounds.id == *id)?;

        self.groups.promise(id, bounds.max_size);
        Some(bounds)
    }

    /// Decides which ids the autoscaler is told of, and which member each machine is in.
    fn publish(&mut self) {
        self.clouds.leave_out_unlisted(&mut self.cx);
        self.groups.publish(&self.clouds, self.cx.next_stamp());

        self.machines
            .forget_gone_machines(self.nodes.current(), self.cx.now);
        for key in self.machines.take_moved() {
            self.assign_member(key);
        }

        self.publish_members();
    }

    /// Raises the minimums, and cancels the orders that a paused group has not sent yet.
    fn apply_controls(&mut self) {
        self.groups
            .raise_minimums(self.cluster.controls(), self.cx.calendar);

        let view = self.view();
        let is_paused = |entry: &Entry| entry.is_unsent() && view.pause_of(&entry.group).is_some();
        for key in self.machines.unsettled().keys_where(is_paused) {
            self.machines.withdraw(key, &mut self.cx);
        }
    }

    /// Takes the absent machines that have no Node out of their groups.
    fn release_absent(&mut self) {
        let unsettled = self.machines.unsettled();
        let released = unsettled.keys_where(|entry| self.is_absent_without_node(entry));

        // An adopted machine also leaves the listings when its group stops adopting it, so it may
        // still exist.
        let is_gone = |entry: &Entry| {
            entry.absence() == Some(&Absence::Unlisted)
                && entry.machine().is_some_and(|machine| !machine.adopted)
        };

        for key in released {
            if self.machines.get(key).is_some_and(is_gone) {
                self.vanish(key, "the cloud does not list it");
            } else {
                self.machines.set_member(key, None);
            }
        }
    }

    fn is_absent_without_node(&self, entry: &Entry) -> bool {
        let (Some(absence), Some(member)) = (entry.absence(), self.view().member_of(entry)) else {
            return false;
        };

        // A client other than the autoscaler shows no Nodes. Releasing machines on the strength of
        // its Refreshes would let davit order in a cloud that may be another project.
        if *absence == Absence::OtherCredentials && !self.leadership.is_led_by_autoscaler() {
            return false;
        }

        entry.is_live()
            && !entry.is_on_its_way(member.spec.provision_time(), self.cx.now)
            && entry.node_in(self.nodes.current()).is_none()
            && self.nodes.has_seen_whole_loop(entry)
    }
}

fn not_listed(clouds: &[CloudName]) -> Refusal {
    let clouds = clouds.join(", ");
    Refusal::NotReady(format!(
        "davit is still waiting for a listing of the machines in these clouds: {clouds}"
    ))
}
