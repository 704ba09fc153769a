//! The Kubernetes cluster, as CKS sees it through kubectl on a control node.

use super::CloudStack;
use super::cks::NodeRole;
use super::settings::Release;
use super::vm::VmState;
use super::world::World;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubernetesNode {
    pub name: String,
    pub is_ready: bool,
    pub is_cordoned: bool,
}

impl CloudStack {
    /// From now on, these are the Nodes that the jobs of every CKS cluster see.
    pub fn set_kubernetes_nodes(&self, nodes: &[KubernetesNode]) {
        let world = &mut *self.world();
        for serial in 0..world.clusters.entries.len() {
            let known = &mut world.clusters[serial].item.kubernetes;
            if known.as_deref() != Some(nodes) {
                *known = Some(nodes.to_vec());
                world.schedule_health_scan(serial);
            }
        }
    }
}

impl World {
    fn kubernetes_nodes(&self, serial: usize) -> Vec<KubernetesNode> {
        let cluster = &self.clusters[serial].item;
        if let Some(nodes) = &cluster.kubernetes {
            return nodes.clone();
        }

        cluster
            .members
            .iter()
            .filter(|(_, role)| **role != NodeRole::Etcd)
            .filter_map(|(vm, _)| self.vms.get(vm))
            .map(|vm| KubernetesNode {
                name: vm.name.clone(),
                is_ready: vm.state == VmState::Running,
                is_cordoned: false,
            })
            .collect()
    }

    /// Whether the number of Ready Nodes is exactly `size` plus the control nodes. CKS counts every
    /// Node, including those that it did not create.
    pub fn has_ready_count(&self, serial: usize, size: usize) -> bool {
        let counts_cordoned = self.settings.release >= Release::V4_22;
        let mut nodes = self.kubernetes_nodes(serial);
        nodes.retain(|node| node.is_ready && (counts_cordoned || !node.is_cordoned));

        let control_nodes = self.clusters[serial].item.nodes(NodeRole::Control);
        nodes.len() == control_nodes.len() + size
    }

    pub fn has_node(&self, serial: usize, vm: usize) -> bool {
        let name = self.vms.get(&vm).map(|vm| &vm.name);
        let nodes = self.kubernetes_nodes(serial);
        nodes.iter().any(|node| Some(&node.name) == name)
    }
}
