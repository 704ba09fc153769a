//! Places pods on Nodes, by the filters of the scheduler.
//!
//! It may refuse what the scheduler would accept. It never accepts what the scheduler would refuse.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::topology::{Additions, Topology};
use super::{Misfit, Node, Owner, Pod, PodSpec, PodTemplate, Resources, Scene, VolumeLimits};
use crate::model::Text;

/// After looking at so many objects, a packing tries only its first Node, so that it stays short.
const MOST_EFFORT: usize = 100_000;

/// Pods that need a place. The costly part of the work is done once, for any number of packings.
pub struct Packing<'a> {
    pub scene: Scene<'a>,
    /// The largest first.
    pods: Vec<&'a Pod>,
    /// Whether every one of them may preempt other pods.
    may_preempt: bool,
    topologies: BTreeMap<&'a PodTemplate, Topology<'a>>,
}

/// A pod that has no place, and why the first Node that was offered does not take it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stranded<'a> {
    pub pod: &'a Pod,
    pub misfit: Misfit,
}

/// A Node with what is on it.
struct Bin<'a> {
    node: &'a Node,
    limits: Option<&'a VolumeLimits>,
    specs: Vec<&'a PodSpec>,
    requested: Resources,
    /// By CSI driver and name.
    volumes: BTreeSet<(&'a Text, &'a Text)>,
}

impl<'a> Packing<'a> {
    pub fn new(scene: Scene<'a>, mut pods: Vec<&'a Pod>) -> Self {
        pods.sort_by_cached_key(|pod| {
            let requests = &pod.spec().requests;
            Reverse((requests.get("cpu"), requests.get("memory")))
        });

        let mut topologies = BTreeMap::new();
        for &pod in &pods {
            let count = || Topology::of(&pod.template, &scene);
            topologies.entry(&*pod.template).or_insert_with(count);
        }

        let may_preempt = pods.iter().all(|pod| !pod.spec().never_preempts);
        Self {
            scene,
            pods,
            may_preempt,
            topologies,
        }
    }

    /// Puts each pod on the first Node that takes it, and returns how many are on `first`.
    ///
    /// If `first` is not in the cluster, it is a new Node. It then gets the DaemonSets that select
    /// it, and the static pods and volume limits of the drained Node.
    pub fn onto(&self, first: &Node, others: &[&Node]) -> Result<usize, Stranded<'a>> {
        let mut added = Additions::default();
        let mut bins = vec![self.bin_of(first, &mut added)];
        let mut unopened = others.iter();

        let mut on_first = 0;
        let mut waiting = self.pods.clone();
        // A pod may have an affinity to one that comes later, so the rest get another round.
        while !waiting.is_empty() {
            let mut stranded = Vec::new();
            for &pod in &waiting {
                match self.place(pod, &mut bins, &mut unopened, &mut added) {
                    Ok(index) => on_first += usize::from(index == 0),
                    Err(misfit) if misfit.may_pass() => stranded.push(Stranded { pod, misfit }),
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

    /// Returns the index of the bin. Most drains need only the first, so others are opened late.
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
            let misfit = first_misfit.take().unwrap_or(misfit);

            index += 1;
            if self.scene.effort() > MOST_EFFORT {
                return Err(misfit);
            }
            if index == bins.len() {
                let Some(node) = unopened.next() else {
                    return Err(misfit);
                };
                bins.push(self.bin_of(node, added));
            }
            first_misfit = Some(misfit);
        }
    }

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
        bin.check_room(spec)?;

        match self.topologies.get(&*pod.template) {
            Some(topology) => topology.check(bin.node, added, &self.scene),
            None => Ok(()),
        }
    }

    fn bin_of<'b>(&'b self, node: &'b Node, added: &mut Additions<'b>) -> Bin<'b> {
        let cluster = self.scene.cluster;
        let mut bin = Bin {
            node,
            limits: cluster.volume_limits.get(&node.name),
            specs: Vec::new(),
            requested: Resources::default(),
            volumes: BTreeSet::new(),
        };

        if cluster.nodes.contains_key(&node.name) {
            for pod in self.scene.pods_on(node) {
                // The scheduler preempts an expendable pod to make room.
                let gives_way = self.may_preempt && self.scene.rules.is_expendable(pod.spec());
                if !gives_way {
                    bin.add(pod, &self.scene);
                }
            }
            return bin;
        }

        let drained = self.scene.drained;
        bin.limits = drained.and_then(|drained| cluster.volume_limits.get(&drained.name));
        added.nodes.push(node);
        for template in self.daemons_for(node) {
            bin.add_spec(&template.spec);
            added.pods.push((template, node));
        }
        bin
    }

    /// The pods that a new Node runs before any is moved there.
    fn daemons_for(&self, node: &Node) -> Vec<&'a PodTemplate> {
        let mut by_daemon_set = BTreeMap::<_, &PodTemplate>::new();
        for template in self.scene.cluster.pods.of_daemon_sets() {
            self.scene.spend(1);
            let spec = &template.spec;
            if spec.selects(node) && spec.untolerated(node).is_none() {
                // During an update it is not known which template is the new one.
                let known = by_daemon_set.entry((&template.namespace, &spec.owner));
                let known = known.or_insert(template);
                if known.spec.requests < spec.requests {
                    *known = template;
                }
            }
        }

        let mut daemons = Vec::from_iter(by_daemon_set.into_values());
        for pod in self
            .scene
            .drained
            .iter()
            .flat_map(|drained| self.scene.pods_on(drained))
        {
            if pod.spec().owner == Owner::Kubelet {
                daemons.push(&pod.template);
            }
        }
        daemons
    }
}

impl Misfit {
    /// Whether placing other pods can end it.
    fn may_pass(&self) -> bool {
        matches!(
            self,
            Self::Affinity(_) | Self::Spread(_) | Self::SpreadCountsDrainedNode(_)
        )
    }
}

impl<'a> Bin<'a> {
    fn add(&mut self, pod: &'a Pod, scene: &Scene<'a>) {
        self.add_spec(pod.spec());
        for claim in pod.claim_names() {
            if let Some(volume) = scene.cluster.volumes.bound_to(&claim)
                && let Some(driver) = &volume.driver
            {
                self.volumes.insert((driver, &volume.name));
            }
        }
    }

    fn add_spec(&mut self, spec: &'a PodSpec) {
        self.requested.add(&spec.requests);
        self.specs.push(spec);
    }

    fn check_room(&self, spec: &PodSpec) -> Result<(), Misfit> {
        for (resource, requested) in spec.requests.iter() {
            let free = self
                .node
                .allocatable
                .get(resource)
                .minus(self.requested.get(resource));
            if *requested > free {
                return Err(Misfit::Resource {
                    resource: resource.clone(),
                    requested: *requested,
                    free,
                });
            }
        }

        for wanted in &spec.host_ports {
            let mut taken = self.specs.iter().flat_map(|other| &other.host_ports);
            if taken.any(|port| port.conflicts_with(wanted)) {
                return Err(Misfit::HostPort(wanted.port));
            }
        }
        Ok(())
    }

    fn check_volumes(&self, pod: &Pod, scene: &Scene) -> Result<(), Misfit> {
        let mut to_attach = BTreeSet::new();
        for claim in pod.claim_names() {
            if scene.cluster.volumes.is_terminating(&claim) {
                return Err(Misfit::TerminatingClaim(claim));
            }
            let Some(volume) = scene.cluster.volumes.bound_to(&claim) else {
                return Err(Misfit::UnboundClaim(claim));
            };
            if !volume.reaches(self.node) {
                return Err(Misfit::VolumeTopology(volume.name.clone()));
            }
            if let Some(driver) = &volume.driver
                && !self.volumes.contains(&(driver, &volume.name))
            {
                to_attach.insert((driver, &volume.name));
            }
        }

        for (driver, limit) in self.limits.iter().flat_map(|limits| &limits.0) {
            let count = |volumes: &BTreeSet<(&Text, &Text)>| {
                volumes.iter().filter(|(of, _)| *of == driver).count()
            };
            if count(&to_attach) > 0 && count(&self.volumes) + count(&to_attach) > *limit {
                return Err(Misfit::VolumeLimit {
                    driver: driver.clone(),
                    limit: *limit,
                });
            }
        }
        Ok(())
    }
}
