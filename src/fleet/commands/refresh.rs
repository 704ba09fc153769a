//! The autoscaler's loop, and the ids and bounds that it is given.

use std::collections::BTreeSet;

use crate::fleet::machines::{Absence, Entries};
use crate::fleet::{Caller, ClusterView, Entry, Fleet, GroupView, Refusal};
use crate::model::CloudName;

impl Fleet {
    /// The first half of a Refresh. Returns whether the caller leads: only then is this a loop.
    pub fn begin_refresh(&mut self, caller: Caller) -> bool {
        if !self.leadership.has_connected_leader() || self.leadership.outranks_leader(caller) {
            self.take_lead(caller);
        }
        self.leadership.note_refresh(caller, self.cx.now);
        self.leadership.is_leader(caller)
    }

    /// The second half of a leader's Refresh.
    pub fn finish_refresh(&mut self) -> Result<(), Refusal> {
        if let Some(behind) = self.clouds.spend_grace(self.cx.now) {
            return Err(not_listed(&behind));
        }
        self.release_absent();
        self.publish();
        self.apply_controls();
        self.publish_replacements();
        self.begin_loop_of_purchases();
        self.nodes.begin_loop();
        let (current, now) = (self.nodes.current(), self.cx.now);
        (self.groups).begin_loop(&self.machines, &self.replacements, current, now);
        self.review_projects();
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
        if let Some(stamp) = self.groups.published_at() {
            let is_in_loop =
                self.leadership.is_active(self.cx.now) || self.leadership.has_refreshed(caller);
            if is_in_loop || !self.clouds.has_news_since(stamp) {
                return Ok(());
            }
        } else if let behind @ [_, ..] = &self.clouds.unready(self.cx.now)[..] {
            return Err(not_listed(behind));
        }
        self.publish();
        Ok(())
    }

    /// Returns every published member, and honours its maximum until the next loop.
    pub fn advertise_all(&mut self) -> Vec<GroupView> {
        let groups = self.groups.in_configured_order();
        let mut views: Vec<_> = groups.flat_map(|it| self.view().bounds_in(it)).collect();
        for view in &mut views {
            let size = self.machines.counts(&view.id).size();
            self.purchases.steer(view, size);
        }
        views.retain(|view| self.groups.promise(&view.id, view.max_size));
        let retiring = self
            .machines
            .retiring()
            .filter_map(|(_, it)| it.member.as_ref());
        let twins = BTreeSet::from_iter(retiring.filter(|it| self.groups.published(it).is_some()));
        views.extend(twins.into_iter().map(|it| self.view().retiring_bounds(it)));
        views
    }

    /// The same for one member.
    pub(super) fn advertise(&mut self, id: &str) -> Option<GroupView> {
        let group = self.groups.get(&self.groups.published(id)?.spec.name)?;
        let mut views = self.view().bounds_in(group).into_iter();
        let view = views.find(|view| *view.id == *id)?;
        self.groups.promise(id, view.max_size).then_some(view)
    }

    fn publish(&mut self) {
        self.clouds.leave_out_the_silent(&mut self.cx);
        self.groups.publish(&self.clouds, self.cx.next_stamp());
        self.machines
            .forget_the_gone(self.nodes.current(), self.cx.now);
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

    /// Gives up the places of the absent machines that have no Node.
    fn release_absent(&mut self) {
        let view = self.view();
        // Another client's Refreshes show no Node, which must not open a cloud that may be another project.
        let shows_nodes = self.leadership.is_led_by_autoscaler();
        let absent = self.machines.unsettled().keys_where(|entry| {
            entry
                .absence()
                .is_some_and(|absence| shows_nodes || *absence != Absence::OtherCredentials)
                && entry.is_live()
                && (view.member_of(entry))
                    .is_some_and(|it| !entry.is_on_its_way(it.spec.provision_time(), self.cx.now))
                && entry.node_in(self.nodes.current()).is_none()
                && self.nodes.has_seen_whole_loop(entry)
        });
        // An adopted machine also leaves the listings when its group stops adopting it.
        let is_gone = |entry: &Entry| {
            entry.absence() == Some(&Absence::Unlisted)
                && entry.machine().is_some_and(|it| !it.adopted)
        };
        for key in absent {
            if self.machines.get(key).is_some_and(is_gone) {
                self.vanish(key, "the cloud does not list it");
            } else {
                self.machines.set_member(key, None);
            }
        }
    }
}

fn not_listed(clouds: &[CloudName]) -> Refusal {
    let clouds = clouds.join(", ");
    Refusal::NotReady(format!("waiting for the first listing of: {clouds}"))
}
