//! Which changes a CKS cluster can take.
//!
//! A scale-up ends when the Ready Nodes of the whole Kubernetes cluster number exactly CKS's own
//! count, and a scale-down drains each worker's Node. A job that cannot do so ends in `Alert`.

use super::api::{Cluster, Vm};
use super::client::Call;
use super::ownership::is_hex;
use crate::backend::{ClusterNode, ClusterView, Resize, Result, invalid};
use crate::model::{Class, CloudError};

pub const CLUSTER: &str = "CKS cluster";
/// A worker's name ends in the time of its creation, in milliseconds and in hex.
const STAMP_DIGITS: usize = 11;
/// States that end by themselves.
const PASSING_STATES: [&str; 4] = ["Scaling", "Starting", "Upgrading", "Recovering"];
const MEND_COUNT: &str = "the cloud's operator has to remove the surplus VMs, or correct \
    `node_count` in the table `kubernetes_cluster`";

/// What keeps the count of Ready Nodes from being CKS's own.
struct Hindrance {
    /// The cause and its remedy.
    text: String,
    /// The scale-down that is under way will end it.
    is_passing: bool,
}

impl Cluster {
    /// The VMs that have a Node.
    fn members(&self) -> impl Iterator<Item = &Vm> {
        (self.virtualmachines.iter()).filter(|vm| vm.is_present() && !vm.isetcdnode)
    }

    pub fn workers(&self) -> impl Iterator<Item = &Vm> {
        (self.members()).filter(|vm| !vm.isexternalnode && is_worker_name(&vm.name))
    }

    pub fn is_changing(&self) -> bool {
        PASSING_STATES.contains(&self.state.as_str())
    }

    fn describe(&self, text: &str) -> String {
        format!("{CLUSTER} {:?} {text}", self.name)
    }

    /// Why it cannot be scaled either way until someone acts.
    pub fn obstacle(&self) -> Option<String> {
        let reason = match self.state.as_str() {
            _ if self.clustertype.as_deref() == Some("ExternalManaged") => {
                "is managed from outside CloudStack, which cannot scale it; use a group of plain VMs"
                    .to_owned()
            }
            "Running" | "Created" => return None,
            _ if self.is_changing() => return None,
            "Alert" => format!(
                "is in Alert, so CloudStack neither adds nor removes workers. It recovers once all \
                 its VMs run, their Nodes are Ready and there is no other Node. After a failed \
                 scale-up, {MEND_COUNT}"
            ),
            state => format!("is in state {state}, and can only be scaled while it runs"),
        };
        Some(self.describe(&reason))
    }

    /// CKS adds the difference between the new size and `size`, so a wrong one is never made up.
    pub fn miscount(&self) -> Option<String> {
        let external = self.members().filter(|vm| vm.isexternalnode).count();
        let (found, size) = (self.workers().count() + external, self.size as usize);
        (self.state == "Running" && found != size).then(|| {
            self.describe(&format!(
                "has a size of {size}, and davit counts {found} workers, so it is not grown. A \
                 worker's name has to end in `-node-<number>`. If the names are right, {MEND_COUNT}"
            ))
        })
    }

    /// The count decides, as it does in CKS. Names only tell what to blame.
    fn hindrance(&self, view: &ClusterView, counts_cordoned: bool) -> Option<Hindrance> {
        let lasting = |text| {
            let is_passing = false;
            Some(Hindrance { text, is_passing })
        };
        if let Some(name) = view.other_machines.first() {
            return lasting(format!(
                "{name} is a node of another group; scale that group to zero, or stop using CKS's \
                 workers as a group"
            ));
        }
        let nodes = view.nodes.as_ref()?;
        let is_closed = |node: &ClusterNode| node.is_cordoned || node.is_leaving;
        let counts = |node: &ClusterNode| node.is_ready && (counts_cordoned || !is_closed(node));
        if nodes.iter().filter(|node| counts(node)).count() == self.members().count() {
            return None;
        }
        let is_member = |node: &ClusterNode| self.members().any(|vm| node.is_on(vm));
        if let Some(node) = nodes.iter().find(|node| counts(node) && !is_member(node)) {
            return lasting(format!("Node {} is not CKS's own; remove it", node.name));
        }
        let missing = self
            .members()
            .map(|vm| match nodes.iter().find(|it| it.is_on(vm)) {
                None => lasting(format!("VM {} has no Node; restart its kubelet", vm.name)),
                Some(node) if counts(node) => None,
                Some(node) if node.is_leaving => Some(Hindrance {
                    text: format!("Node {} is being drained; wait for that", node.name),
                    is_passing: true,
                }),
                Some(node) if node.is_ready => {
                    lasting(format!("Node {} is cordoned; uncordon it", node.name))
                }
                Some(node) => lasting(format!("Node {} is not Ready; repair it", node.name)),
            });
        missing.flatten().min_by_key(|it| it.is_passing)
    }

    fn refusal_to_grow(&self, hindrance: &Hindrance) -> String {
        self.describe(&format!(
            "is not grown, since CKS would wait an hour for its own count of Ready Nodes and end \
             in Alert: {}",
            hindrance.text
        ))
    }

    /// For a person who asks whether it can grow.
    pub fn outlook(&self, view: &ClusterView, counts_cordoned: bool) -> Option<String> {
        let hindrance = self.hindrance(view, counts_cordoned);
        if self.state != "Scaling" {
            return hindrance.map(|it| self.refusal_to_grow(&it));
        }
        let cause = hindrance.map_or(String::new(), |it| format!(" In its way: {}.", it.text));
        Some(self.describe(&format!(
            "is in Scaling, and takes no other change.{cause} A scale-up that cannot reach its \
             count of Ready Nodes ends in Alert after an hour. If Scaling outlasts that, its job \
             is lost, and the cloud's operator has to reset `state` in the table `kubernetes_cluster`"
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

    /// The call that makes the change, or `None` if it is made already.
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
                let doomed = Vec::from_iter(self.workers().filter(|vm| ids.contains(&vm.id)));
                let Some(first) = doomed.first() else {
                    return Ok(None);
                };
                if doomed.len() == self.workers().count() {
                    return Err(invalid(self.describe("must keep one worker")));
                }
                self.check_ready()?;
                let has_node = |vm: &&&Vm| {
                    (view.nodes.as_ref()).is_none_or(|nodes| nodes.iter().any(|it| it.is_on(vm)))
                };
                let ids = Vec::from_iter(doomed.iter().filter(has_node).map(|vm| &vm.id));
                if ids.is_empty() {
                    return Err(invalid(self.describe(&format!(
                        "keeps VM {}, which has no Node, since CKS would fail to drain it and end \
                         in Alert; restart its kubelet",
                        first.name
                    ))));
                }
                Ok(Some(call.with_list("nodeids", &ids)))
            }
        }
    }

    fn check_growth(&self, view: &ClusterView, counts_cordoned: bool) -> Result<()> {
        self.check_ready()?;
        if let Some(miscount) = self.miscount() {
            return Err(invalid(miscount));
        }
        let Some(hindrance) = self.hindrance(view, counts_cordoned) else {
            return Ok(());
        };
        let class = match hindrance.is_passing {
            true => Class::Throttled,
            false => Class::Invalid,
        };
        Err(CloudError::new(class, self.refusal_to_grow(&hindrance)))
    }
}

impl ClusterNode {
    fn is_on(&self, vm: &Vm) -> bool {
        let host = self.name.split('.').next().unwrap_or_default();
        host.eq_ignore_ascii_case(&vm.name)
    }
}

/// Only the end counts, since a cluster's own name can hold `-node-` or `-control-`. Clusters from
/// before 4.16 number their workers.
pub fn is_worker_name(name: &str) -> bool {
    let mut parts = name.rsplit('-');
    let is_end = |it: &str| it.len() == STAMP_DIGITS && is_hex(it) || it.parse::<u32>().is_ok();
    parts.next().is_some_and(is_end)
        && (parts.next()).is_some_and(|role| role.eq_ignore_ascii_case("node"))
}

/// Whether CKS takes a cordoned Node for Ready. `version` is such as `4.22.1.0`.
pub fn counts_cordoned(version: &str) -> bool {
    let numbers = version
        .split(['.', '-'])
        .map_while(|it| it.parse::<u32>().ok());
    numbers.ge([4, 22, 1])
}
