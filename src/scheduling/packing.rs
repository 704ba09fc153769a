//! Places pods on Nodes, using the scheduler's filters.
//!
//! The model may reject what the scheduler would accept. It never accepts what the scheduler would
//! reject.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::bin::Bin;
use super::topology::{Additions, Topology};
use super::{Misfit, Node, Pod, PodTemplate, Scene};
use crate::model::Quantity;

/// After looking at this many objects, a packing tries only its first Node, so that it ends soon.
const MAX_EFFORT: usize = 100_000;

/// Pods that need a Node. The expensive preparation is done once, and the pods can then be tried on
/// any number of sets of Nodes.
pub struct Packing<'a> {
    pub scene: Scene<'a>,
    /// The largest pod comes first.
    pods: Vec<&'a Pod>,
    /// Whether all of the pods may preempt others.
    may_preempt: bool,
    max_effort: usize,
    topologies: BTreeMap<&'a PodTemplate, Topology<'a>>,
}

/// A pod that fits nowhere, and why it does not fit the first Node that was offered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stranded<'a> {
    pub pod: &'a Pod,
    pub misfit: Misfit,
}

impl<'a> Packing<'a> {
    pub fn new(scene: Scene<'a>, mut pods: Vec<&'a Pod>) -> Self {
        pods.sort_by_cached_key(|pod| Reverse(size_of(pod)));

        let mut topologies = BTreeMap::new();
        for &pod in &pods {
            topologies
                .entry(&*pod.template)
                .or_insert_with(|| Topology::of(&pod.template, &scene));
        }

        let may_preempt = pods.iter().all(|pod| !pod.spec().never_preempts);
        Self {
            scene,
            pods,
            may_preempt,
            topologies,
            max_effort: MAX_EFFORT,
        }
    }

    /// Tries every Node however long that takes, for a command that holds no lock.
    pub fn exhaustive(self) -> Self {
        Self {
            max_effort: usize::MAX,
            ..self
        }
    }

    /// Puts each pod on the first Node that it fits, and returns how many pods are on `first`.
    pub fn onto(&self, first: &Node, others: &[&Node]) -> Result<usize, Stranded<'a>> {
        let mut added = Additions::default();
        let mut bins = vec![self.bin_of(first, &mut added)];
        let mut unopened = others.iter();

        let mut on_first = 0;
        let mut waiting = self.pods.clone();

        // A pod may have an affinity to one that is placed later, so the stranded pods get another
        // round for as long as any pod is placed.
        while !waiting.is_empty() {
            let mut stranded = Vec::new();
            for &pod in &waiting {
                match self.place(pod, &mut bins, &mut unopened, &mut added) {
                    Ok(index) => on_first += usize::from(index == 0),
                    Err(misfit) if misfit.may_resolve() => stranded.push(Stranded { pod, misfit }),
                    Err(misfit) => return Err(Stranded { pod, misfit }),
                }
            }

            if stranded.len() == waiting.len() {
                return Err(stranded.swap_remove(0));
            }
            waiting = stranded.iter().map(|stranded| stranded.pod).collect();
        }
        Ok(on_first)
    }

    /// Where the scheduler is likely to put each pod, or `None` if one would not fit.
    ///
    /// [`Self::onto`] packs tightly, whereas this spreads the pods and takes them in an
    /// unfavourable order: Node by Node as they are drained, with large pods and pods that are
    /// restricted to some Nodes last. It therefore demands the spare capacity that real drains
    /// need, which is none if all pods are alike.
    pub fn as_scheduled<'n>(&self, nodes: &[&'n Node]) -> Option<Vec<(&'a Pod, &'n Node)>> {
        let mut added = Additions::default();
        let mut bins = Vec::from_iter(nodes.iter().map(|node| self.bin_of(node, &mut added)));

        let drained = &self.scene.drained;
        let drain_of = |pod: &Pod| drained.iter().position(|node| node.name == pod.node);
        let mut pods = self.pods.clone();
        pods.sort_by_cached_key(|pod| (drain_of(pod), is_restricted(pod), size_of(pod)));

        let mut placements = Vec::new();
        for pod in pods {
            let origin = drain_of(pod).map(|index| drained[index]);
            let index = self.preferred_bin(pod, origin, &bins, &added)?;
            bins[index].add(pod, &self.scene);
            added.pods.push((&pod.template, bins[index].node));
            placements.push((pod, nodes[index]));
        }
        Some(placements)
    }

    /// Approximates the scheduler's scores. It prefers to keep a pod with a spread over locations
    /// in its location, then the Node with the fewest replicas of the workload, and then the
    /// emptiest.
    fn preferred_bin(
        &self,
        pod: &Pod,
        origin: Option<&Node>,
        bins: &[Bin],
        added: &Additions,
    ) -> Option<usize> {
        let spread_key = pod.spec().location_spread_key();
        let leaves_location = |bin: &Bin| match (spread_key, origin) {
            (Some(key), Some(origin)) => origin.labels.get(key) != bin.node.labels.get(key),
            _ => false,
        };

        let mut best = None;
        for (index, bin) in bins.iter().enumerate() {
            if self.check(pod, bin, added).is_err() {
                continue;
            }

            let score = (
                leaves_location(bin),
                bin.replicas_of(&pod.template),
                bin.utilization_with(pod.spec()),
            );
            if best.is_none_or(|(lowest, _)| score < lowest) {
                best = Some((score, index));
            }
        }
        best.map(|(_, index)| index)
    }

    /// Puts the pod in the first bin that it fits, and returns that bin's index. Most drains need
    /// only the first Node, so a bin for each other Node is opened only when it is needed.
    fn place<'b>(
        &'b self,
        pod: &'b Pod,
        bins: &mut Vec<Bin<'b>>,
        unopened: &mut std::slice::Iter<&'b Node>,
        added: &mut Additions<'b>,
    ) -> Result<usize, Misfit> {
        let mut first_misfit = None;
        let mut index = 0;
        loop {
            let bin = &mut bins[index];
            let Err(misfit) = self.check(pod, bin, added) else {
                bin.add(pod, &self.scene);
                added.pods.push((&pod.template, bin.node));
                return Ok(index);
            };

            // The first bin is where the pod was meant to go, so its reason is the one to report.
            let reported = first_misfit.get_or_insert(misfit);

            index += 1;
            if self.scene.effort() > self.max_effort {
                return Err(reported.clone());
            }
            if index == bins.len() {
                let Some(node) = unopened.next() else {
                    return Err(reported.clone());
                };
                bins.push(self.bin_of(node, added));
            }
        }
    }

    /// Runs the scheduler's filters for one pod on one Node.
    fn check(&self, pod: &Pod, bin: &Bin, added: &Additions) -> Result<(), Misfit> {
        let spec = pod.spec();
        self.scene.spend(1);

        if let Some(constraint) = &spec.unknown_constraint {
            return Err(Misfit::Unknown(constraint.clone()));
        }
        if !spec.selects(bin.node) {
            let unmet = spec.unmet_requirement(bin.node);
            let key = unmet.map_or("an empty term".into(), |unmet| unmet.key.clone());
            return Err(Misfit::NodeSelector(key));
        }
        if let Some(taint) = self.scene.untolerated(spec, bin.node) {
            return Err(Misfit::Taint(taint.clone()));
        }

        bin.check_volumes(pod, &self.scene)?;
        bin.check_resources(spec)?;
        bin.check_host_ports(spec)?;

        match self.topologies.get(&*pod.template) {
            Some(topology) => topology.check(bin.node, added, &self.scene),
            None => Ok(()),
        }
    }

    fn bin_of<'b>(&'b self, node: &'b Node, added: &mut Additions<'b>) -> Bin<'b> {
        Bin::of(node, &self.scene, self.may_preempt, added)
    }
}

/// Whether the pod can run on only some Nodes.
fn is_restricted(pod: &Pod) -> bool {
    let spec = pod.spec();
    !spec.node_selector.0.is_empty() || spec.node_affinity.is_some() || !pod.claims.is_empty()
}

fn size_of(pod: &Pod) -> (Quantity, Quantity) {
    let requests = &pod.spec().requests;
    (requests.get("cpu"), requests.get("memory"))
}

impl Misfit {
    /// Whether the pod may fit once other pods have been placed.
    fn may_resolve(&self) -> bool {
        matches!(
            self,
            Self::Affinity(_) | Self::Spread(_) | Self::SpreadCountsDrainedNode(_)
        )
    }
}
