//! All pods of a cluster, indexed by Node and by template.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Interner, ObjectName, Owner, Pod, PodSpec, PodTemplate};
use crate::model::Text;

#[derive(Default)]
pub struct Pods {
    /// The name of each pod's Node.
    nodes: BTreeMap<ObjectName, Text>,
    /// Pending pods are under the empty name.
    by_node: BTreeMap<Text, Vec<Pod>>,
    /// For each template, the Node of each pod that has it. A selector is then matched once for all
    /// of those pods.
    by_template: BTreeMap<Arc<PodTemplate>, Vec<Text>>,
    with_anti_affinity: BTreeSet<Arc<PodTemplate>>,
    of_daemon_sets: BTreeSet<Arc<PodTemplate>>,
    specs: Interner<PodSpec>,
    texts: Interner<str>,
}

/// A template, and the name of the Node of each pod that has it.
pub type Replicas<'a> = (&'a PodTemplate, &'a [Text]);

impl Pods {
    pub fn names(&self) -> impl Iterator<Item = &ObjectName> {
        self.nodes.keys()
    }

    pub fn on(&self, node: &str) -> &[Pod] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn pending(&self) -> &[Pod] {
        self.on("")
    }

    /// The pods that the scheduler has found no Node for.
    pub fn unschedulable(&self) -> impl Iterator<Item = &Pod> {
        self.pending()
            .iter()
            .filter(|pod| pod.template.is_unschedulable && !pod.template.is_terminating)
    }

    pub fn get(&self, name: &ObjectName) -> Option<&Pod> {
        let node = self.nodes.get(name)?;
        self.on(node).iter().find(|pod| pod.is_named(name))
    }

    pub fn replicas(&self) -> impl Iterator<Item = Replicas<'_>> {
        self.by_template.iter().map(as_replicas)
    }

    pub fn replicas_in(&self, namespace: &Text) -> impl Iterator<Item = Replicas<'_>> {
        let probe = PodTemplate {
            namespace: namespace.clone(),
            ..PodTemplate::default()
        };
        let is_in_namespace = move |(template, _): &Replicas| template.namespace == *namespace;

        // The default spec does not sort first, so pods without labels may come before the probe.
        let before = self.by_template.range::<PodTemplate, _>(..&probe).rev();
        let after = self.by_template.range::<PodTemplate, _>(&probe..);

        let before = before.map(as_replicas).take_while(is_in_namespace);
        let after = after.map(as_replicas).take_while(is_in_namespace);
        before.chain(after)
    }

    pub fn with_anti_affinity(&self) -> impl Iterator<Item = Replicas<'_>> {
        self.with_anti_affinity
            .iter()
            .filter_map(|template| self.by_template.get_key_value(template))
            .map(as_replicas)
    }

    /// The templates of all DaemonSets. A DaemonSet has several during its own update.
    pub fn of_daemon_sets(&self) -> impl Iterator<Item = &PodTemplate> {
        self.of_daemon_sets.iter().map(Arc::as_ref)
    }

    pub fn put(&mut self, mut pod: Pod) {
        self.remove(&pod.full_name());
        self.texts.share(&mut pod.node);
        self.intern(&mut pod.template);

        let replicas = self
            .by_template
            .entry(Arc::clone(&pod.template))
            .or_default();
        push_sparingly(replicas, pod.node.clone());

        self.nodes.insert(pod.full_name(), pod.node.clone());

        let pods_on_node = self.by_node.entry(pod.node.clone()).or_default();
        push_sparingly(pods_on_node, pod);
    }

    pub fn remove(&mut self, name: &ObjectName) {
        let Some(node) = self.nodes.remove(name) else {
            return;
        };
        let is_named = |pod: &Pod| pod.is_named(name);
        let Some(Pod { template, .. }) = take_from(&mut self.by_node, &node, is_named) else {
            return;
        };

        take_from(&mut self.by_template, &template, |other| *other == node);
        if !self.by_template.contains_key(&template) {
            self.with_anti_affinity.remove(&template);
            self.of_daemon_sets.remove(&template);
        }
    }

    /// Points `template` at the shared copy, or makes it the shared copy and indexes it.
    fn intern(&mut self, template: &mut Arc<PodTemplate>) {
        if let Some((shared, _)) = self.by_template.get_key_value(template) {
            *template = Arc::clone(shared);
            return;
        }

        let new = Arc::make_mut(template);
        self.texts.share(&mut new.namespace);
        if let Some(workload) = &mut new.workload {
            self.texts.share(workload);
        }
        new.labels.share(&mut self.texts);
        self.specs.share(&mut new.spec);

        if !template.spec.anti_affinity.is_empty() {
            self.with_anti_affinity.insert(Arc::clone(template));
        }
        if matches!(template.spec.owner, Owner::DaemonSet(_)) {
            self.of_daemon_sets.insert(Arc::clone(template));
        }
    }
}

fn as_replicas<'a>((template, nodes): (&'a Arc<PodTemplate>, &'a Vec<Text>)) -> Replicas<'a> {
    (template, nodes)
}

/// Grows the list by an eighth. With thousands of short lists, doubling would waste megabytes.
fn push_sparingly<V>(list: &mut Vec<V>, item: V) {
    if list.len() == list.capacity() {
        list.reserve_exact(1 + list.len() / 8);
    }
    list.push(item);
}

/// Takes one item out of a key's list, and drops the list with its last item.
fn take_from<K: Ord, V>(
    lists: &mut BTreeMap<K, Vec<V>>,
    key: &K,
    is_wanted: impl Fn(&V) -> bool,
) -> Option<V> {
    let list = lists.get_mut(key)?;
    let index = list.iter().position(is_wanted)?;
    let item = list.swap_remove(index);
    if list.is_empty() {
        lists.remove(key);
    }
    Some(item)
}
