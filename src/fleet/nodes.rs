//! Ties the autoscaler's Nodes to machines, and learns the providerID that each must be listed under.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::closure::JoinRecord;
use super::entry::{Entry, Sighting, State};
use super::layout::Member;
use super::store::keys_where;
use super::{Caller, Fleet, GroupView, Happening, Key};
use crate::model::{Claim, Text, names};

const PLACEHOLDER_SCHEME: &str = "davit://";
const SIMULATED_PREFIX: &str = "template-node-for-";
/// Controller managers and CSI drivers label a Node some time after it has registered.
const LABELS_SETTLE: Duration = Duration::from_secs(5 * 60);

/// A Node as the autoscaler describes it.
#[derive(Clone, Debug, Default)]
pub struct NodeRef {
    pub name: String,
    pub provider_id: String,
    pub labels: BTreeMap<String, String>,
    /// The autoscaler made it up for an instance that has no Node.
    pub fake: bool,
}

pub enum Identified {
    Entry {
        key: Key,
        by_id: bool,
    },
    /// It may be one of these, but nothing settles it.
    Contested(Vec<Key>),
    /// It says nothing of which machine it is on.
    Stranger,
    Nobody,
}

impl NodeRef {
    /// Whether the autoscaler made it up for a simulation. It may carry a real Node's providerID.
    pub fn is_simulated(&self) -> bool {
        self.name.starts_with(SIMULATED_PREFIX)
    }

    /// The member and the machine name in a placeholder's id.
    pub fn placeholder(&self) -> Option<(&str, &str)> {
        self.provider_id
            .strip_prefix(PLACEHOLDER_SCHEME)?
            .split_once('/')
    }
}

impl Fleet {
    /// The member that a Node is in. A real Node that the autoscaler shows is remembered as seen.
    pub fn node_group_for(
        &mut self,
        caller: Caller,
        node: &NodeRef,
        now: Instant,
    ) -> Option<GroupView> {
        let member = if node.is_simulated() {
            self.member_modelled_by(node)?.id.clone()
        } else if let Some((member, _)) = node.placeholder() {
            member.into()
        } else {
            self.member_of_node(caller, node, now)?
        };
        self.node_group(&member, now)
    }

    fn member_of_node(&mut self, caller: Caller, node: &NodeRef, now: Instant) -> Option<Text> {
        let (identified, leads) = (self.identify(node), self.is_leader(caller));
        if !node.fake {
            self.leadership.note_scaling(caller);
            if leads || !self.leadership.has_connected_leader() {
                self.learn_from(node, &identified, now);
            }
        }
        let Identified::Entry { key, .. } = identified else {
            return self.member_by_name(caller, node);
        };
        let entry = self.store.get(key)?;
        // An autoscaler that has yet to lead asks in order to reopen the Node to pods.
        let is_leaving = entry.released || !leads && !entry.state.is_live();
        entry.member.clone().filter(|_| !is_leaving)
    }

    /// While a listing is awaited, the name alone tells which group another replica made it for.
    fn member_by_name(&self, caller: Caller, node: &NodeRef) -> Option<Text> {
        let arrival = self.leadership.arrival_of(caller)?;
        let group = self.group_named_in(&node.name)?;
        let cloud = self.clouds.get(&group.spec.cloud)?;
        let is_awaited = !self.is_leader(caller) && !cloud.is_listed_after(arrival.fresh_after);
        group.members.first().filter(|_| is_awaited).cloned()
    }

    /// The member of a model Node, whose name is the prefix, the id, and suffixes after dashes.
    pub(super) fn member_modelled_by(&self, node: &NodeRef) -> Option<&Member> {
        let rest = node.name.strip_prefix(SIMULATED_PREFIX)?;
        let mut stems = rest
            .rmatch_indices('-')
            .filter_map(|(at, _)| rest.get(..at));
        stems.find_map(|id| self.published(id))
    }

    /// The id that an entry is listed under.
    pub(super) fn instance_id(&self, entry: &Entry, member: &Member) -> String {
        match (entry.node_in(self.duty.current_loop), &entry.machine) {
            (Some(node), _) => node.provider_id.to_string(),
            (None, Some(machine)) => member.spec.guess_provider_id(machine),
            (None, None) => format!("{PLACEHOLDER_SCHEME}{}/{}", member.id, entry.name),
        }
    }

    pub(super) fn identify(&self, node: &NodeRef) -> Identified {
        if let Some((_, name)) = node.placeholder() {
            // A failed placeholder shares its name with what is left of the order.
            let named = self.store.with_name(name);
            let best = named.max_by_key(|(_, entry)| matches!(entry.state, State::Failed(_)));
            return best.map_or(Identified::Nobody, |(key, _)| Identified::Entry {
                key,
                by_id: false,
            });
        }
        let mut claims_an_id = false;
        let mut by_id = Vec::new();
        for (name, cloud) in &self.clouds {
            let claim = (cloud.info.dialect.claim)(&node.provider_id);
            claims_an_id |= claim != Claim::Nothing;
            if let Claim::Machine(id) = claim {
                by_id.extend(keys_where(self.store.with_id(&id), |entry| {
                    entry.cloud == *name
                }));
            }
        }
        // A fake Node's name is the id that it was listed under, in whatever form.
        let tail = node.provider_id.rsplit('/').next().unwrap_or_default();
        if node.fake && !claims_an_id {
            by_id.extend(keys_where(self.store.with_id(tail), |_| true));
        }
        if let [key] = by_id[..] {
            return Identified::Entry { key, by_id: true };
        }
        let mut by_name = self.named(if node.fake { tail } else { &node.name });
        if !by_id.is_empty() {
            by_name.retain(|key| by_id.contains(key));
            return match by_name[..] {
                [key] => Identified::Entry { key, by_id: true },
                _ => Identified::Contested(by_id),
            };
        }
        match by_name[..] {
            [] if claims_an_id => Identified::Nobody,
            [] => Identified::Stranger,
            [key] if self.may_go_by_name(key, node, claims_an_id) => {
                Identified::Entry { key, by_id: false }
            }
            _ => Identified::Contested(by_name),
        }
    }

    /// The machines and orders with a Node's name, which may have a domain after it.
    fn named(&self, name: &str) -> Vec<Key> {
        let host = name.split('.').next().unwrap_or_default();
        let present = |entry: &Entry| !matches!(entry.state, State::Failed(_) | State::Gone);
        let gone = |entry: &Entry| entry.state == State::Gone;
        let tests: [&dyn Fn(&Entry) -> bool; 2] = [&present, &gone];
        let tries = tests
            .into_iter()
            .flat_map(|test| [(name, test), (host, test)]);
        let mut found = tries.map(|(name, test)| keys_where(self.store.with_name(name), test));
        found.find(|keys| !keys.is_empty()).unwrap_or_default()
    }

    fn may_go_by_name(&self, key: Key, node: &NodeRef, claims_an_id: bool) -> bool {
        let Some(entry) = self.store.get(key) else {
            return false;
        };
        let known = entry.node_in(self.duty.current_loop);
        let has_better = known.is_some_and(|known| known.by_id && *known.name != *node.name);
        // While the reply to a create is lost, the Node knows the machine's id before we do.
        (!claims_an_id || entry.machine.is_none()) && (node.fake || !has_better)
    }

    fn learn_from(&mut self, node: &NodeRef, identified: &Identified, now: Instant) {
        match identified {
            Identified::Entry { key, by_id } => {
                self.sight(*key, node, *by_id, now);
                self.spare_if_joined(*key, now);
            }
            Identified::Contested(keys) => {
                for key in keys {
                    self.contest(*key, &node.name);
                }
            }
            Identified::Stranger | Identified::Nobody if names::is_machine_name(&node.name) => {
                self.note_orphan(node);
            }
            Identified::Stranger => self.note_stranger(node, now),
            Identified::Nobody => {}
        }
    }

    fn sight(&mut self, key: Key, node: &NodeRef, by_id: bool, now: Instant) {
        let Some(entry) = self.store.get(key) else {
            return;
        };
        let known = entry.node.as_ref();
        let (is_first, ordered) = (known.is_none(), entry.ordered);
        let first_seen = known.map_or(now, |known| known.first_seen);
        let labels_settled = first_seen + LABELS_SETTLE <= now;
        let keep = |old: Option<&Text>, new: &str| old.filter(|old| ***old == *new).cloned();
        let same_id = keep(known.map(|known| &known.provider_id), &node.provider_id);
        let compare =
            same_id.is_none() || known.is_some_and(|k| k.labels_settled != labels_settled);
        let sighting = Sighting {
            name: keep(Some(&entry.name), &node.name).unwrap_or_else(|| node.name.as_str().into()),
            provider_id: same_id.unwrap_or_else(|| node.provider_id.as_str().into()),
            by_id,
            seen_in: self.duty.current_loop,
            first_seen,
            labels_settled,
        };
        let (name, group) = (sighting.name.clone(), entry.group.clone());
        if entry.absence.is_some() && entry.member.is_none() {
            self.rehome(key);
        }
        if let Some(slot) = self.store.node_mut(key) {
            *slot = Some(sighting);
        }
        if is_first {
            self.strangers.forget(&group, &node.name);
            let after = ordered.map(|ordered| now - ordered);
            self.tell_of(key, Happening::Joined { node: name, after });
            if let Some(group) = self.groups.get_mut(&group).filter(|_| ordered.is_some()) {
                group.joins = JoinRecord::default();
            }
        }
        if compare {
            self.compare_labels(key, node, labels_settled);
        }
    }

    /// Says once for each member and label that real Nodes are not what the template promises.
    fn compare_labels(&mut self, key: Key, node: &NodeRef, settled: bool) {
        let member = self.store.get(key).and_then(|entry| entry.member.as_ref());
        let Some(member) = member.and_then(|id| self.members.get_mut(id)) else {
            return;
        };
        let mut findings = Vec::new();
        for (label, promised) in &member.template.labels {
            let found = match node.labels.get(label) {
                Some(value) if value != promised => format!("{label}={}", value.escape_debug()),
                None if settled && !label.starts_with("beta.") => format!("no label {label}"),
                _ => continue,
            };
            if member.pair.is_some() && member.contradicted.insert(label.clone()) {
                findings.push(format!(
                    "Node {} has {found}, but the template says {promised:?}, so pods may be \
                     planned for nodes that they do not fit; make `labels` and the nodes agree",
                    node.name.escape_debug()
                ));
            }
        }
        let subject = member.subject();
        findings
            .into_iter()
            .for_each(|text| self.tell(subject.clone(), Happening::Notice(text)));
    }

    /// Shields a machine that may have a Node which cannot be tied to it.
    pub(super) fn contest(&mut self, key: Key, node: &str) {
        let current_loop = self.duty.current_loop;
        let is_news = self.store.update(key, |entry| {
            entry.contested_in.replace(current_loop).is_none() && entry.state.is_live()
        });
        if is_news == Some(true) {
            let text = format!(
                "Node {node:?} may be on this machine, but its name and providerID do not settle \
                 that, so the machine is not deleted through it or as unregistered; give the Node \
                 a providerID with the machine's id, or delete the Node if it is stale"
            );
            self.tell_of(key, Happening::Mismatch(text));
        }
    }
}
