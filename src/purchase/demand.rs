//! Turns the autoscaler's proposals and the cluster's pending pods into a [`Question`].
//!
//! Where the autoscaler has tried a pod on a member, its answer counts, because it runs the
//! scheduler's own code. Constraints between different workloads are ignored. That errs towards
//! buying too little, which the next loop makes up for.

use std::collections::BTreeMap;

use super::{Allowance, Demand, Offer, Question, spread};
use crate::model::MemberId;
use crate::scheduling::{
    Cluster, DrainRules, ObjectName, Pod, PodSpec, Resources, Scene, WorkloadId, is_location_key,
    nodes_of_replicas,
};

/// What the autoscaler could order in this loop.
#[derive(Debug, Default, PartialEq)]
pub struct Proposals {
    /// Each option is a member, with the number of its machines that the autoscaler would order.
    pub options: Vec<(MemberId, u32)>,
    /// Each pod, with the indexes of the options that have a place for it. `None` if the autoscaler
    /// has not named the pods.
    pub pods: Option<BTreeMap<ObjectName, Vec<u16>>>,
}

/// The cluster, and what can be bought for it.
pub struct Situation<'a> {
    pub cluster: &'a Cluster,
    pub rules: DrainRules,
    pub offers: Vec<Offer>,
    pub allowances: Vec<Allowance>,
    /// What remains of the cluster's hourly spend cap.
    pub cluster_hourly: Option<f64>,
    /// No machine is on its way or has only just joined, so every unschedulable pod needs a new
    /// one.
    pub is_settled: bool,
}

/// Pods of the same kind are interchangeable, and make one demand.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PodKind<'a> {
    spec: &'a PodSpec,
    /// Set if the pods are spread over locations, which concerns each workload by itself.
    workload: Option<WorkloadId<'a>>,
    /// The options that list the pods. Set if they have volumes, because only the autoscaler's
    /// answer says where those can be attached.
    listed_by: Option<&'a [u16]>,
}

/// The pending pods of one kind.
#[derive(Default)]
struct Tally {
    count: u32,
    /// How many of them each option has a place for, by the option's index.
    listed: BTreeMap<usize, u32>,
}

type Tallies<'a> = BTreeMap<PodKind<'a>, Tally>;

/// An offer, with what the autoscaler has said about it in this loop.
struct Candidate<'a> {
    offer: &'a Offer,
    free: &'a Resources,
    proposal: Option<Proposal>,
    /// The autoscaler's list of pods for it may be incomplete, because the autoscaler stopped at
    /// the group's limits or did not name the pods.
    is_incomplete: bool,
}

/// The autoscaler's option for one member.
#[derive(Clone, Copy)]
struct Proposal {
    index: usize,
    machines: u32,
}

impl Proposals {
    fn for_member(&self, member: &MemberId) -> Option<Proposal> {
        let index = self.options.iter().position(|(id, _)| id == member)?;
        let (_, machines) = self.options[index];
        Some(Proposal { index, machines })
    }
}

impl Situation<'_> {
    /// `None` if the autoscaler plans for a pod that davit has not seen.
    pub fn question(self, proposals: &Proposals) -> Option<Question> {
        let scene = Scene::new(self.cluster, self.rules, Vec::new());
        let free: Vec<_> = self
            .offers
            .iter()
            .map(|offer| scene.free_on_new(&offer.node))
            .collect();

        let candidates = self.candidates(&free, proposals);
        let tallies = self.tally(proposals, &candidates)?;
        let demands = self.demands(&tallies, &candidates, &scene);

        let enough = candidates
            .iter()
            .map(|candidate| candidate.machines_for_all_pods(&tallies))
            .collect();
        let unschedulable = self
            .cluster
            .pods
            .unschedulable()
            .filter(|pod| self.rules.needs_node(pod.spec()))
            .count();

        Some(Question {
            offers: self.offers,
            free,
            enough,
            allowances: self.allowances,
            cluster_hourly: self.cluster_hourly,
            demands,
            unschedulable,
        })
    }

    fn candidates<'a>(
        &'a self,
        free: &'a [Resources],
        proposals: &Proposals,
    ) -> Vec<Candidate<'a>> {
        let mut candidates = Vec::new();
        for (offer, free) in self.offers.iter().zip(free) {
            let proposal = proposals.for_member(&offer.member);
            let max_machines = self.allowances[offer.group].max_machines_of(offer);
            let is_incomplete = proposal.is_some_and(|proposal| {
                proposal.machines >= max_machines || proposals.pods.is_none()
            });

            candidates.push(Candidate {
                offer,
                free,
                proposal,
                is_incomplete,
            });
        }
        candidates
    }

    /// Counts the pods to buy for, by kind. `None` if the autoscaler lists a pod that davit has not
    /// seen.
    fn tally<'a>(
        &'a self,
        proposals: &'a Proposals,
        candidates: &[Candidate],
    ) -> Option<Tallies<'a>> {
        let is_incomplete = candidates.iter().any(|candidate| candidate.is_incomplete);
        let listed = proposals.pods.as_ref();
        let mut unseen = listed.map_or(0, BTreeMap::len);

        let mut tallies = Tallies::new();
        for pod in self.cluster.pods.pending() {
            // Under a strict spread, each option lists only the few pods that its location may
            // take.
            let may_be_left_out = is_incomplete || pod.spec().location_spread_key().is_some();

            let listed_by = match listed.and_then(|listed| listed.get(&pod.full_name())) {
                Some(options) => {
                    unseen -= 1;
                    options.as_slice()
                }
                None if may_be_left_out && self.needs_machine(pod) => &[],
                None => continue,
            };

            let tally = tallies.entry(PodKind::of(pod, listed_by)).or_default();
            tally.count += 1;
            for option in listed_by {
                *tally.listed.entry(usize::from(*option)).or_default() += 1;
            }
        }

        if unseen > 0 {
            return None;
        }
        Some(tallies)
    }

    fn demands<'a>(
        &self,
        tallies: &Tallies<'a>,
        candidates: &[Candidate],
        scene: &Scene<'a>,
    ) -> Vec<Demand> {
        let spread_workloads = tallies.keys().filter_map(|kind| kind.workload);
        let running = nodes_of_replicas(scene, spread_workloads);

        let mut demands = Vec::new();
        for (kind, tally) in tallies {
            let demand = Demand {
                requests: kind.spec.requests.clone(),
                count: tally.count,
                fits_offer: candidates
                    .iter()
                    .map(|candidate| candidate.fits(kind, tally))
                    .collect(),
                max_per_machine: max_per_machine(kind.spec, tally, candidates),
            };

            if let Some(key) = kind.spec.location_spread_key()
                && let Some(workload) = &kind.workload
                && let Some(running) = running.get(workload)
            {
                demands.extend(spread::split_by_domain(
                    demand, kind.spec, key, running, self,
                ));
            } else {
                demands.push(demand);
            }
        }
        demands
    }

    fn needs_machine(&self, pod: &Pod) -> bool {
        self.is_settled
            && pod.template.is_unschedulable
            && !pod.template.is_terminating
            && self.rules.needs_node(pod.spec())
    }
}

impl<'a> PodKind<'a> {
    fn of(pod: &'a Pod, listed_by: &'a [u16]) -> Self {
        let spec = pod.spec();
        let is_spread = spec.location_spread_key().is_some();
        let has_volumes = !pod.claims.is_empty();

        Self {
            spec,
            workload: is_spread.then(|| pod.template.workload_id()),
            listed_by: has_volumes.then_some(listed_by),
        }
    }

    /// Whether a Node's labels, taints and size alone decide if these pods can run on it.
    fn is_simple(&self) -> bool {
        let spec = self.spec;

        self.listed_by.is_none()
            && spec.unknown_constraint.is_none()
            && spec.affinity.is_empty()
            && spec.anti_affinity.is_empty()
            && !has_spread_within_location(spec)
    }
}

impl Candidate<'_> {
    /// Whether a machine of this offer can run pods of this kind.
    fn fits(&self, kind: &PodKind, tally: &Tally) -> bool {
        if let Some(proposal) = self.proposal {
            if tally.listed.contains_key(&proposal.index) {
                return true;
            }
            if !self.is_incomplete && kind.workload.is_none() {
                return false;
            }
        }

        // The autoscaler has not answered, so davit decides the simple cases by itself.
        kind.is_simple()
            && kind.spec.may_run_on(&self.offer.node)
            && self.free.covers(&kind.spec.requests)
    }

    /// The number of machines that the autoscaler proposes, if it has fitted every pod on them.
    fn machines_for_all_pods(&self, tallies: &Tallies) -> Option<u32> {
        let proposal = self.proposal?;
        let lists_all_pods = tallies
            .values()
            .all(|tally| tally.listed.get(&proposal.index) == Some(&tally.count));

        lists_all_pods.then_some(proposal.machines)
    }
}

/// How many of these pods one machine can take, whatever its size. For pods that must keep apart,
/// it is the most that the autoscaler has put on one machine.
fn max_per_machine(spec: &PodSpec, tally: &Tally, candidates: &[Candidate]) -> u32 {
    let must_keep_apart = !spec.host_ports.is_empty()
        || !spec.anti_affinity.is_empty()
        || has_spread_within_location(spec);
    if !must_keep_apart {
        return u32::MAX;
    }

    let mut max = 1;
    for proposal in candidates.iter().filter_map(|candidate| candidate.proposal) {
        let pods = tally.listed.get(&proposal.index).copied().unwrap_or(0);
        max = max.max(pods.div_ceil(proposal.machines.max(1)));
    }
    max
}

/// Whether the pod has a strict spread over something other than locations, such as hosts.
fn has_spread_within_location(spec: &PodSpec) -> bool {
    spec.spread
        .iter()
        .any(|spread| !is_location_key(&spread.topology_key))
}
