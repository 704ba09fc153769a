//! Decides which changes a CKS cluster can safely take.
//!
//! A scale-up ends only when the number of Ready Nodes in the whole Kubernetes cluster equals CKS's
//! own count of its nodes. A scale-down drains each worker's Node. If a job cannot do that, the
//! cluster ends up in the state `Alert`, where it cannot be scaled at all.

use super::api::{Cluster, Vm};
use super::client::Call;
use super::ownership::is_hex;
use crate::backend::{ClusterNode, ClusterView, Resize, Result, invalid};
use crate::model::{Class, CloudError, MachineId};

pub const CLUSTER: &str = "CKS cluster";
/// A worker's name ends in the time of its creation, in milliseconds and in hex.
const TIMESTAMP_DIGITS: usize = 11;
/// States that end by themselves.
const TRANSIENT_STATES: [&str; 4] = ["Scaling", "Starting", "Upgrading", "Recovering"];
const FIX_COUNT: &str = "the cloud's operator has to remove the surplus VMs, or correct \
    `node_count` in the table `kubernetes_cluster`";

/// Something that keeps the number of Ready Nodes from matching CKS's count.
struct Blocker {
    /// The cause and its remedy.
    text: String,
    /// Whether the scale-down that is under way will remove it.
    is_transient: bool,
}

impl Blocker {
    fn lasting(text: String) -> Self {
        Self {
            text,
            is_transient: false,
        }
    }

    /// Explains why CKS does not count the VM, whose Node is `node`.
    fn of_uncounted(vm: &Vm, node: Option<&ClusterNode>) -> Self {
        let Some(node) = node else {
            return Self::lasting(format!("VM {} has no Node; restart its kubelet", vm.name));
        };

        if node.is_leaving {
            Self {
                text: format!(
                    "Node {} is being drained; wait for the drain to end",
                    node.name
                ),
                is_transient: true,
            }
        } else if node.is_ready {
            Self::lasting(format!("Node {} is cordoned; uncordon it", node.name))
        } else {
            Self::lasting(format!("Node {} is not Ready; repair it", node.name))
        }
    }
}

impl Cluster {
    /// The VMs that should have a Node, which is all but those that only run etcd.
    fn node_vms(&self) -> impl Iterator<Item = &Vm> {
        let vms = self.virtualmachines.iter();
        vms.filter(|vm| vm.is_present() && !vm.isetcdnode)
    }

    pub fn workers(&self) -> impl Iterator<Item = &Vm> {
        self.node_vms()
            .filter(|vm| !vm.isexternalnode && is_worker_name(&vm.name))
    }

    pub fn is_changing(&self) -> bool {
        TRANSIENT_STATES.contains(&self.state.as_str())
    }

    fn describe(&self, text: &str) -> String {
        format!("{CLUSTER} {:?} {text}", self.name)
    }

    /// Why the cluster can be scaled neither up nor down until a person acts.
    pub fn obstacle(&self) -> Option<String> {
        if self.clustertype.as_deref() == Some("ExternalManaged") {
            return Some(self.describe(
                "is managed from outside CloudStack, which cannot scale it; use a group of plain VMs",
            ));
        }

        let reason = match self.state.as_str() {
            "Running" | "Created" => return None,
            _ if self.is_changing() => return None,
            "Alert" => format!(
                "is in Alert, so CloudStack neither adds nor removes workers. It recovers once all \
                 its VMs run, their Nodes are Ready and there is no other Node. After a failed \
                 scale-up, {FIX_COUNT}"
            ),
            state => format!("is in state {state}, and can only be scaled while it runs"),
        };
        Some(self.describe(&reason))
    }

    /// Reports a `size` that is not the number of workers. CKS adds the difference between the new
    /// size and `size`, so scaling never corrects a wrong one.
    pub fn size_mismatch(&self) -> Option<String> {
        let external = self.node_vms().filter(|vm| vm.isexternalnode).count();
        let found = self.workers().count() + external;
        let size = self.size as usize;
        if self.state != "Running" || found == size {
            return None;
        }

        Some(self.describe(&format!(
            "has a size of {size}, and davit counts {found} workers, so davit does not scale it up. \
             A worker's name has to end in `-node-<number>`. If the names are right, {FIX_COUNT}"
        )))
    }

    /// Finds what would keep a scale-up from ending.
    fn blocker(&self, view: &ClusterView, counts_cordoned: bool) -> Option<Blocker> {
        if let Some(name) = view.other_machines.first() {
            return Some(Blocker::lasting(format!(
                "{name} is a node of another group; scale that group to zero, or stop using CKS's \
                 workers as a group"
            )));
        }

        // Only the count decides, as it does in CKS. Names serve only to find the cause below.
        let nodes = view.nodes.as_ref()?;
        let counted = || {
            nodes
                .iter()
                .filter(|node| is_counted(node, counts_cordoned))
        };
        if counted().count() == self.node_vms().count() {
            return None;
        }

        for node in counted() {
            if !self.node_vms().any(|vm| runs_on(node, vm)) {
                let text = format!("Node {} is not CKS's own; remove it", node.name);
                return Some(Blocker::lasting(text));
            }
        }

        let mut blockers = Vec::new();
        for vm in self.node_vms() {
            let node = nodes.iter().find(|node| runs_on(node, vm));
            if !node.is_some_and(|node| is_counted(node, counts_cordoned)) {
                blockers.push(Blocker::of_uncounted(vm, node));
            }
        }
        // A lasting blocker matters more than a transient one.
        blockers
            .into_iter()
            .min_by_key(|blocker| blocker.is_transient)
    }

    fn describe_blocker(&self, blocker: &Blocker) -> String {
        self.describe(&format!(
            "cannot be scaled up, because CKS would wait an hour for the number of Ready Nodes to \
             match its own count and then end in Alert: {}",
            blocker.text
        ))
    }

    /// Explains to a person why the cluster cannot be scaled up now. Returns `None` if it can.
    pub fn explain_growth(&self, view: &ClusterView, counts_cordoned: bool) -> Option<String> {
        let blocker = self.blocker(view, counts_cordoned);
        if self.state != "Scaling" {
            return blocker.map(|blocker| self.describe_blocker(&blocker));
        }

        let cause = match blocker {
            Some(blocker) => format!(" It is blocked because {}.", blocker.text),
            None => String::new(),
        };
        Some(self.describe(&format!(
            "is in Scaling, and accepts no other change.{cause} A scale-up that cannot reach its \
             count of Ready Nodes ends in Alert after an hour. If Scaling lasts longer, its job is \
             lost, and the cloud's operator has to reset `state` in the table `kubernetes_cluster`"
        )))
    }

    pub fn check_ready(&self) -> Result<()> {
        if let Some(obstacle) = self.obstacle() {
            return Err(invalid(obstacle));
        }
        if self.is_changing() {
            let message = self.describe(&format!("is busy: {}", self.state));
            return Err(CloudError::new(Class::Throttled, message));
        }
        Ok(())
    }

    /// The call that makes the change, or `None` if the change has been made already.
    pub fn scale_call(
        &self,
        change: &Resize,
        view: &ClusterView,
        counts_cordoned: bool,
    ) -> Result<Option<Call>> {
        let call = Call::new("scaleKubernetesCluster").with("id", &self.id);

        match change {
            Resize::Grow { by, known } => {
                let arrived = self.workers().filter(|vm| !known.contains(&vm.id));
                let missing = by.saturating_sub(arrived.count());
                if missing == 0 {
                    return Ok(None);
                }

                self.check_growth(view, counts_cordoned)?;
                Ok(Some(call.with("size", self.size as usize + missing)))
            }
            Resize::Remove(ids) => {
                let leaving: Vec<&Vm> = self.workers().filter(|vm| ids.contains(&vm.id)).collect();
                if leaving.is_empty() {
                    return Ok(None);
                }

                let removable = self.removable(&leaving, view)?;
                Ok(Some(call.with_list("nodeids", &removable)))
            }
        }
    }

    fn check_growth(&self, view: &ClusterView, counts_cordoned: bool) -> Result<()> {
        self.check_ready()?;
        if let Some(mismatch) = self.size_mismatch() {
            return Err(invalid(mismatch));
        }

        let Some(blocker) = self.blocker(view, counts_cordoned) else {
            return Ok(());
        };
        let class = if blocker.is_transient {
            Class::Throttled
        } else {
            Class::Invalid
        };
        Err(CloudError::new(class, self.describe_blocker(&blocker)))
    }

    /// The ids of those `workers` that CKS can remove now. Fails if it can remove none of them.
    fn removable<'a>(&self, workers: &[&'a Vm], view: &ClusterView) -> Result<Vec<&'a MachineId>> {
        if workers.len() == self.workers().count() {
            return Err(invalid(self.describe("must keep one worker")));
        }
        self.check_ready()?;

        let may_have_node = |vm: &Vm| match &view.nodes {
            Some(nodes) => nodes.iter().any(|node| runs_on(node, vm)),
            None => true,
        };
        let with_node = workers.iter().filter(|vm| may_have_node(vm));
        let ids: Vec<&MachineId> = with_node.map(|vm| &vm.id).collect();

        if ids.is_empty()
            && let Some(first) = workers.first()
        {
            return Err(invalid(self.describe(&format!(
                "keeps VM {}, which has no Node, since CKS would fail to drain it and end in \
                 Alert; restart its kubelet",
                first.name
            ))));
        }
        Ok(ids)
    }
}

/// Whether CKS counts the Node as Ready.
fn is_counted(node: &ClusterNode, counts_cordoned: bool) -> bool {
    let is_unschedulable = node.is_cordoned || node.is_leaving;
    node.is_ready && (counts_cordoned || !is_unschedulable)
}

fn runs_on(node: &ClusterNode, vm: &Vm) -> bool {
    let host = node.name.split('.').next().unwrap_or_default();
    host.eq_ignore_ascii_case(&vm.name)
}

/// Whether the name ends in `-node-` and a timestamp, or a number in clusters from before 4.16. Only
/// the end counts, since a cluster's own name can contain `-node-` or `-control-`.
pub fn is_worker_name(name: &str) -> bool {
    let Some((rest, suffix)) = name.rsplit_once('-') else {
        return false;
    };
    let role = rest.rsplit('-').next().unwrap_or_default();

    let is_timestamp = suffix.len() == TIMESTAMP_DIGITS && is_hex(suffix);
    let is_number = suffix.parse::<u32>().is_ok();
    role.eq_ignore_ascii_case("node") && (is_timestamp || is_number)
}

/// Whether the CKS of a CloudStack version, such as `4.22.1.0`, counts a cordoned Node as Ready.
pub fn counts_cordoned(version: &str) -> bool {
    let parts = version.split(['.', '-']);
    let numbers = parts.map_while(|part| part.parse::<u32>().ok());
    numbers.ge([4, 22, 1])
}
