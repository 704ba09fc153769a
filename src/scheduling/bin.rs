//! A bin: one Node and what is on it while a packing places pods.

use std::collections::BTreeSet;

use super::topology::Additions;
use super::{Misfit, Node, Pod, PodSpec, PodTemplate, Resources, Scene, VolumeLimits};
use crate::model::{Quantity, Text};

pub struct Bin<'a> {
    pub node: &'a Node,
    limits: Option<&'a VolumeLimits>,
    pods: Vec<&'a PodTemplate>,
    requested: Resources,
    /// The attached volumes, each as its CSI driver and its name.
    volumes: BTreeSet<(&'a Text, &'a Text)>,
}

impl<'a> Bin<'a> {
    /// A Node that is not in the cluster is a new one. It gets the DaemonSets that select it, and
    /// the static pods and volume limits of the first drained Node. The Node and those pods go into
    /// `added`.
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
                // The scheduler preempts an expendable pod to free its capacity.
                let is_preempted = may_preempt && scene.rules.is_expendable(pod.spec());
                if !is_preempted {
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

    /// How many pods of the same workload are on the Node.
    pub fn replicas_of(&self, pod: &PodTemplate) -> usize {
        self.pods
            .iter()
            .filter(|other| other.workload_id() == pod.workload_id())
            .count()
    }

    /// The share of the Node's CPU plus the share of its memory that would be requested with this
    /// pod.
    pub fn utilization_with(&self, pod: &PodSpec) -> f64 {
        let share = |resource| {
            let requested = self
                .requested
                .get(resource)
                .plus(pod.requests.get(resource));
            let allocatable = self.node.allocatable.get(resource);
            requested.as_f64() / allocatable.as_f64().max(1.0)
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

    /// If several resources are short, the misfit names the one that is furthest from enough.
    pub fn check_resources(&self, spec: &PodSpec) -> Result<(), Misfit> {
        let worst_shortage = spec
            .requests
            .iter()
            .filter_map(|(resource, requested)| self.shortage_of(resource, *requested))
            .min_by(Misfit::by_closeness);

        match worst_shortage {
            Some(shortage) => Err(shortage),
            None => Ok(()),
        }
    }

    fn shortage_of(&self, resource: &Text, requested: Quantity) -> Option<Misfit> {
        let allocatable = self.node.allocatable.get(resource);
        let free = allocatable.minus(self.requested.get(resource));
        if requested <= free {
            return None;
        }

        Some(Misfit::Resource {
            resource: resource.clone(),
            requested,
            free,
        })
    }

    pub fn check_host_ports(&self, spec: &PodSpec) -> Result<(), Misfit> {
        for wanted in &spec.host_ports {
            let mut in_use = self.pods.iter().flat_map(|other| &other.spec.host_ports);
            if in_use.any(|port| port.conflicts_with(wanted)) {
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
            if !volume.is_reachable_from(self.node) {
                return Err(Misfit::VolumeTopology(volume.name.clone()));
            }
            if let Some(driver) = &volume.driver
                && !self.volumes.contains(&(driver, &volume.name))
            {
                to_attach.insert((driver, &volume.name));
            }
        }

        for (driver, limit) in self.limits.iter().flat_map(|limits| &limits.0) {
            let count_of_driver = |volumes: &BTreeSet<(&Text, &Text)>| {
                volumes
                    .iter()
                    .filter(|(own_driver, _)| *own_driver == driver)
                    .count()
            };

            let new_volumes = count_of_driver(&to_attach);
            if new_volumes > 0 && count_of_driver(&self.volumes) + new_volumes > *limit {
                return Err(Misfit::VolumeLimit {
                    driver: driver.clone(),
                    limit: *limit,
                });
            }
        }
        Ok(())
    }
}
