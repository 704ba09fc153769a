//! A Node with what is on it, while pods are being placed.

use std::collections::BTreeSet;

use super::topology::Additions;
use super::{Misfit, Node, Pod, PodSpec, PodTemplate, Resources, Scene, VolumeLimits};
use crate::model::Text;

pub struct Bin<'a> {
    pub node: &'a Node,
    limits: Option<&'a VolumeLimits>,
    pods: Vec<&'a PodTemplate>,
    requested: Resources,
    /// By CSI driver and name.
    volumes: BTreeSet<(&'a Text, &'a Text)>,
}

impl<'a> Bin<'a> {
    /// If the Node is not in the cluster, it is a new one. It then gets the DaemonSets that select it,
    /// and the static pods and volume limits of the first drained Node.
    pub fn of(
        node: &'a Node,
        scene: &Scene<'a>,
        may_preempt: bool,
        added: &mut Additions<'a>,
    ) -> Self {
        let cluster = scene.cluster;
        let mut bin = Self {
            node,
            limits: cluster.volume_limits.get(&node.name),
            pods: Vec::new(),
            requested: Resources::default(),
            volumes: BTreeSet::new(),
        };

        if cluster.nodes.contains_key(&node.name) {
            for pod in scene.pods_on(node) {
                // The scheduler preempts an expendable pod to make room.
                let gives_way = may_preempt && scene.rules.is_expendable(pod.spec());
                if !gives_way {
                    bin.add(pod, scene);
                }
            }
            return bin;
        }

        let drained = scene.drained.first();
        bin.limits = drained.and_then(|drained| cluster.volume_limits.get(&drained.name));
        added.nodes.push(node);
        for template in scene.daemons_for(node) {
            bin.add_template(template);
            added.pods.push((template, node));
        }
        bin
    }

    pub fn replicas_of(&self, pod: &PodTemplate) -> usize {
        let others = self.pods.iter();
        others
            .filter(|other| other.family() == pod.family())
            .count()
    }

    /// The sum of the shares of its CPU and memory that would be requested with this pod.
    pub fn fullness_with(&self, pod: &PodSpec) -> f64 {
        let share = |resource| {
            let requested = self
                .requested
                .get(resource)
                .plus(pod.requests.get(resource));
            requested.as_f64() / self.node.allocatable.get(resource).as_f64().max(1.0)
        };
        share("cpu") + share("memory")
    }

    pub fn add(&mut self, pod: &'a Pod, scene: &Scene<'a>) {
        self.add_template(&pod.template);
        for claim in pod.claim_names() {
            if let Some(volume) = scene.cluster.volumes.bound_to(&claim)
                && let Some(driver) = &volume.driver
            {
                self.volumes.insert((driver, &volume.name));
            }
        }
    }

    fn add_template(&mut self, pod: &'a PodTemplate) {
        self.requested.add(&pod.spec.requests);
        self.pods.push(pod);
    }

    /// Names the resource that is furthest from being enough.
    pub fn check_room(&self, spec: &PodSpec) -> Result<(), Misfit> {
        let shortages = spec.requests.iter().filter_map(|(resource, requested)| {
            let allocatable = self.node.allocatable.get(resource);
            let free = allocatable.minus(self.requested.get(resource));
            (*requested > free).then(|| Misfit::Resource {
                resource: resource.clone(),
                requested: *requested,
                free,
            })
        });
        if let Some(shortage) = shortages.min_by(Misfit::by_closeness) {
            return Err(shortage);
        }

        for wanted in &spec.host_ports {
            let mut taken = self.pods.iter().flat_map(|other| &other.spec.host_ports);
            if taken.any(|port| port.conflicts_with(wanted)) {
                return Err(Misfit::HostPort(wanted.port));
            }
        }
        Ok(())
    }

    pub fn check_volumes(&self, pod: &Pod, scene: &Scene) -> Result<(), Misfit> {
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
