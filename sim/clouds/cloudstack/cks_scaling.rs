//! `scaleKubernetesCluster`: the job that adds nodes to a CKS cluster or removes them.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::cks::{Cluster, NodeRole};
use super::error::{ApiError, Result};
use super::ids::Kind;
use super::jobs::Outcome;
use super::params::Params;
use super::vm::VmState;
use super::world::World;

const SCALE_TIMEOUT: Duration = Duration::from_secs(3600);
const READY_POLL: Duration = Duration::from_secs(1);
/// How long CKS tries to drain a Node before it gives up. It makes three attempts, 30 s apart.
const DRAIN_TIME: Duration = Duration::from_secs(60);

struct ScaleRequest {
    size: Option<usize>,
    /// The VMs to remove.
    nodes: Vec<usize>,
    offering: Option<usize>,
    autoscaling: Option<bool>,
    /// The minimum and the maximum size for CKS's own autoscaler.
    bounds: Option<(usize, usize)>,
}

/// Why a job failed after it had begun to scale, in CloudStack's words.
#[derive(Debug, thiserror::Error)]
enum ScaleError {
    #[error("failed to remove Kubernetes node")]
    Drain,
    #[error("it does not have desired number of nodes in ready state")]
    NotReady,
    #[error("{}", .0.text)]
    Launch(ApiError),
}

impl World {
    pub fn scale_cluster(&mut self, params: &Params) -> Result<Value> {
        let serial = self.required_id(params, "id", Kind::Cluster)?;
        let request = ScaleRequest {
            size: params.number("size")?,
            nodes: self.ids(params, "nodeids", Kind::Vm)?,
            offering: self.id(params, "serviceofferingid", Kind::Offering)?,
            autoscaling: params.flag("autoscalingenabled"),
            bounds: params.number("minsize")?.zip(params.number("maxsize")?),
        };

        let reply = self.submit(
            params,
            Some((Kind::Cluster, serial)),
            move |world, job| match world.check_scaling(serial, &request) {
                Ok(()) => world.begin_scaling(serial, job, request),
                Err(error) => world.finish(job, Err(error)),
            },
        );
        Ok(reply)
    }

    fn check_scaling(&self, serial: usize, request: &ScaleRequest) -> Result<()> {
        let name = &self.clusters[serial].name;
        let cluster = &self.clusters[serial].item;
        check(
            cluster.managed,
            "Scale kubernetes cluster is not supported for an externally managed cluster",
        )?;

        let asks_for_change = request.size.is_some()
            || !request.nodes.is_empty()
            || request.offering.is_some()
            || request.autoscaling.is_some();
        check(
            asks_for_change,
            "Kubernetes cluster cannot be scaled, either service offering or cluster size or nodeids to be removed or autoscaling must be passed",
        )?;
        check(
            matches!(cluster.state, "Running" | "Created"),
            &format!(
                "Kubernetes cluster {name} is in {} state and can not be scaled",
                cluster.state
            ),
        )?;

        if request.autoscaling == Some(true) {
            self.check_autoscaling(cluster, request)?;
        }
        if let Some(offering) = request.offering {
            check(
                !self.offerings[offering].item.is_custom(),
                "Custom service offerings are not supported for Kubernetes clusters",
            )?;
        }
        if let Some(size) = request.size {
            check(
                size >= 1,
                &format!("Kubernetes cluster : {name} cannot be scaled for size, {size}"),
            )?;
            self.check_max_size(cluster, size)?;
        }
        if !request.nodes.is_empty() {
            check_removal(cluster, request)?;
        }
        Ok(())
    }

    fn check_autoscaling(&self, cluster: &Cluster, request: &ScaleRequest) -> Result<()> {
        check(
            request.size.is_none() && request.nodes.is_empty(),
            "Autoscaling can not be passed along with nodeids or clustersize",
        )?;

        let Some((min, max)) = request.bounds else {
            return Err(ApiError::internal(
                "Autoscaling requires minsize and maxsize to be passed",
            ));
        };
        check(
            min >= 1 && max > min,
            "minsize must be at least 1, and maxsize greater than minsize",
        )?;
        self.check_max_size(cluster, max)
    }

    fn check_max_size(&self, cluster: &Cluster, workers: usize) -> Result<()> {
        let total = workers.saturating_add(cluster.nodes(NodeRole::Control).len());
        let max = self.settings.cks_max_size;
        check(
            total <= max,
            &format!(
                "Maximum cluster size can not exceed {max}. Please contact your administrator"
            ),
        )
    }

    fn begin_scaling(&mut self, serial: usize, job: usize, request: ScaleRequest) {
        let cluster = &mut self.clusters[serial].item;
        cluster.state = "Scaling";
        if let Some(offering) = request.offering {
            cluster.offering = offering;
        }
        if let Some(enabled) = request.autoscaling {
            cluster.autoscaling = if enabled { request.bounds } else { None };
        }

        let size = cluster.size;
        let workers = cluster.nodes(NodeRole::Worker);
        let named_workers = workers
            .iter()
            .filter(|vm| request.nodes.contains(vm))
            .count();
        let target = request.size.unwrap_or(size.saturating_sub(named_workers));
        if target > size {
            self.grow(serial, job, target);
            return;
        }

        // Unless the request names nodes, the newest workers go. External nodes always stay.
        let mut leaving = request.nodes;
        if leaving.is_empty() {
            leaving.extend(workers.iter().rev().take(size - target));
        }
        leaving.retain(|vm| cluster.members.get(vm) != Some(&NodeRole::External));
        self.shrink(serial, job, target, leaving);
    }

    /// Removes the VMs one after another. The job fails at the first VM that has no Node to drain.
    fn shrink(&mut self, serial: usize, job: usize, target: usize, leaving: Vec<usize>) {
        let mut delay = Duration::ZERO;
        for vm in leaving {
            if !self.has_node(serial, vm) {
                self.after(delay + DRAIN_TIME, move |world| {
                    world.end_scaling(serial, job, Err(ScaleError::Drain));
                });
                return;
            }

            delay += self.settings.stop_time;
            self.after(delay, move |world| world.expunge(vm));
        }

        self.after(delay, move |world| {
            world.end_scaling(serial, job, Ok(target));
        });
    }

    /// Launches the missing workers. CKS rolls nothing back, so a failure leaves the cluster with
    /// more VMs than its `size`.
    fn grow(&mut self, serial: usize, job: usize, target: usize) {
        for _ in self.clusters[serial].item.size..target {
            if let Err(error) = self.launch_worker(serial) {
                self.after(self.settings.failure_time, move |world| {
                    world.end_scaling(serial, job, Err(ScaleError::Launch(error)));
                });
                return;
            }
        }

        let deadline = self.later(SCALE_TIMEOUT);
        self.after(self.settings.boot_time, move |world| {
            world.await_ready_nodes(serial, job, target, deadline);
        });
    }

    fn await_ready_nodes(&mut self, serial: usize, job: usize, target: usize, deadline: Timestamp) {
        if self.has_ready_count(serial, target) {
            self.end_scaling(serial, job, Ok(target));
        } else if self.now >= deadline {
            self.end_scaling(serial, job, Err(ScaleError::NotReady));
        } else {
            self.after(READY_POLL, move |world| {
                world.await_ready_nodes(serial, job, target, deadline);
            });
        }
    }

    fn launch_worker(&mut self, serial: usize) -> Result<()> {
        let node = self.new_node(serial, NodeRole::Worker);
        self.check_compute_quota(&node)?;
        let vm = self.store_node(serial, node, NodeRole::Worker);

        let placed = self.place(vm);
        let (delay, state) = match placed {
            Ok(()) => (self.settings.boot_time, VmState::Running),
            Err(_) => (self.settings.failure_time, VmState::Error),
        };
        self.set_state(vm, VmState::Starting);
        self.after(delay, move |world| world.set_state(vm, state));
        placed
    }

    /// Finishes the job. On success, `result` holds the cluster's new size.
    fn end_scaling(&mut self, serial: usize, job: usize, result: Result<usize, ScaleError>) {
        let entry = &mut self.clusters[serial];
        let outcome = match result {
            Ok(size) => {
                entry.item.state = "Running";
                entry.item.size = size;
                let result = json!({"kubernetescluster": self.cluster_json(serial)});
                Ok(Outcome::Json(result))
            }
            Err(cause) => {
                entry.item.state = "Alert";
                Err(ApiError::internal(format!(
                    "Scaling failed for Kubernetes cluster : {}, {cause}",
                    entry.name
                )))
            }
        };

        self.schedule_health_scan(serial);
        self.finish(job, outcome);
    }
}

fn check_removal(cluster: &Cluster, request: &ScaleRequest) -> Result<()> {
    check(
        request.size.is_none() && request.offering.is_none(),
        "nodeids can not be passed along with clustersize or service offering",
    )?;

    // The counts differ if an id is repeated, or belongs to no member.
    let nodes = &request.nodes;
    let named_members = cluster.members.keys().filter(|vm| nodes.contains(vm));
    check(named_members.count() == nodes.len(), "Invalid node ids")?;

    let one_stays = |role| cluster.nodes(role).iter().any(|vm| !nodes.contains(vm));
    check(
        one_stays(NodeRole::Control),
        "Can not remove all control nodes from a cluster",
    )?;
    check(
        one_stays(NodeRole::Worker),
        "Can not remove all worker nodes from a cluster",
    )
}

/// Fails the job with `text` unless the condition holds. CKS reports even a bad parameter as an
/// internal error.
fn check(condition: bool, text: &str) -> Result<()> {
    if condition {
        Ok(())
    } else {
        Err(ApiError::internal(text))
    }
}
