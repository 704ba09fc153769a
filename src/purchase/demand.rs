//! Turns the autoscaler's proposals and the cluster's pending pods into a [`Question`].
//!
//! Where the autoscaler has tried a pod on a member, its word counts, since it runs the scheduler's
//! own code. Constraints between different workloads are left out. That errs towards buying too
//! little, which the next loop makes up for.

use std::collections::BTreeMap;

use super::{Allowance, Demand, Offer, Question, spread};
use crate::model::MemberId;
use crate::scheduling::{
    Cluster, DrainRules, Family, ObjectName, Pod, PodSpec, Resources, Scene, hosts_of_replicas,
    is_location_key,
};

/// What the autoscaler could order in this loop.
#[derive(Debug, Default, PartialEq)]
pub struct Proposals {
    /// Each member, with the number of its machines that the autoscaler would order.
    pub options: Vec<(MemberId, u32)>,
    /// Each pod, with the indexes of the options that have a place for it. `None` if it has not told.
    pub pods: Option<BTreeMap<ObjectName, Vec<u16>>>,
}

pub struct Situation<'a> {
    pub cluster: &'a Cluster,
    pub rules: DrainRules,
    pub offers: Vec<Offer>,
    pub allowances: Vec<Allowance>,
    /// What the cluster's spend cap leaves an hour.
    pub cluster_hourly: Option<f64>,
    /// No machine is on its way or has only just joined, so every unschedulable pod needs a new one.
    pub is_settled: bool,
}

/// What makes pods alike.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Kind<'a> {
    spec: &'a PodSpec,
    /// Set if they are spread over locations.
    family: Option<Family<'a>>,
    /// Set if they have volumes, of which only the autoscaler's answer tells where they can be.
    listed_by: Option<&'a [u16]>,
}

#[derive(Default)]
struct Tally {
    count: u32,
    /// How many of them each option has a place for.
    listed: BTreeMap<usize, u32>,
}

/// An offer with what is known of it in this loop.
struct Candidate<'a> {
    offer: &'a Offer,
    free: &'a Resources,
    /// Its index among the options, and the autoscaler's count.
    option: Option<(usize, u32)>,
    /// The autoscaler stopped at the group's limits, or has not told which pods it has tried.
    is_cut_short: bool,
}

impl Situation<'_> {
    /// `None` if the autoscaler plans for a pod that davit has not seen.
    pub fn question(self, proposals: &Proposals) -> Option<Question> {
        let scene = Scene::new(self.cluster, self.rules, Vec::new());
        let free = self
            .offers
            .iter()
            .map(|offer| scene.free_on_new(&offer.node));
        let free = Vec::from_iter(free);
        let candidates = self.candidates(&free, proposals);

        let tallies = self.tally(proposals, &candidates)?;
        let hosts = hosts_of_replicas(&scene, tallies.keys().filter_map(|kind| kind.family));

        let mut demands = Vec::new();
        for (kind, tally) in &tallies {
            let takers = candidates
                .iter()
                .map(|candidate| candidate.takes(kind, tally));
            let demand = Demand {
                requests: kind.spec.requests.clone(),
                count: tally.count,
                takers: takers.collect(),
                most_per_machine: most_per_machine(kind.spec, tally, &candidates),
            };

            let replicas = kind.family.and_then(|family| hosts.get(&family));
            match kind.spec.location_spread_key().zip(replicas) {
                Some((key, hosts)) => {
                    demands.extend(spread::share_out(demand, kind.spec, key, hosts, &self))
                }
                None => demands.push(demand),
            }
        }

        let enough = candidates.iter().map(|candidate| {
            let (index, count) = candidate.option?;
            let mut tallies = tallies.values();
            tallies
                .all(|tally| tally.listed.get(&index) == Some(&tally.count))
                .then_some(count)
        });
        let enough = enough.collect();

        let unschedulable = self.cluster.pods.unschedulable();
        let unschedulable = unschedulable
            .filter(|pod| self.rules.needs_a_place(pod.spec()))
            .count();
        Some(Question {
            unschedulable,
            offers: self.offers,
            free,
            enough,
            allowances: self.allowances,
            cluster_hourly: self.cluster_hourly,
            demands,
        })
    }

    fn candidates<'a>(
        &'a self,
        free: &'a [Resources],
        proposals: &Proposals,
    ) -> Vec<Candidate<'a>> {
        let mut candidates = Vec::new();
        for (offer, free) in self.offers.iter().zip(free) {
            let mut options = proposals.options.iter().enumerate();
            let option = options.find(|(_, (member, _))| *member == offer.member);
            let option = option.map(|(index, (_, count))| (index, *count));

            let most = self.allowances[offer.group].holds(offer);
            candidates.push(Candidate {
                offer,
                free,
                option,
                is_cut_short: option
                    .is_some_and(|(_, count)| count >= most || proposals.pods.is_none()),
            });
        }
        candidates
    }

    fn tally<'a>(
        &'a self,
        proposals: &'a Proposals,
        candidates: &[Candidate],
    ) -> Option<BTreeMap<Kind<'a>, Tally>> {
        let is_cut_short = candidates.iter().any(|candidate| candidate.is_cut_short);
        let mut tallies = BTreeMap::<Kind, Tally>::new();
        let listed = proposals.pods.as_ref();
        let mut unseen = listed.map_or(0, BTreeMap::len);

        for pod in self.cluster.pods.on("") {
            let listed_by = listed.and_then(|listed| listed.get(&pod.full_name()));
            unseen -= usize::from(listed_by.is_some());

            // Under a strict spread, each option lists only the few pods that one location may take.
            let may_be_left_out = is_cut_short || pod.spec().location_spread_key().is_some();
            if listed_by.is_none() && !(may_be_left_out && self.needs_machine(pod)) {
                continue;
            }

            let listed_by = listed_by.map_or(&[][..], Vec::as_slice);
            let tally = tallies.entry(Kind::of(pod, listed_by)).or_default();
            tally.count += 1;
            for option in listed_by {
                *tally.listed.entry(usize::from(*option)).or_default() += 1;
            }
        }
        (unseen == 0).then_some(tallies)
    }

    fn needs_machine(&self, pod: &Pod) -> bool {
        let template = &pod.template;
        self.is_settled
            && template.is_unschedulable
            && !template.is_terminating
            && self.rules.needs_a_place(pod.spec())
    }
}

impl<'a> Kind<'a> {
    fn of(pod: &'a Pod, listed_by: &'a [u16]) -> Self {
        let spec = pod.spec();
        Self {
            spec,
            family: spec.location_spread_key().map(|_| pod.template.family()),
            listed_by: (!pod.claims.is_empty()).then_some(listed_by),
        }
    }

    /// Whether a Node's labels, taints and size are all that decides where they can run.
    fn is_plain(&self) -> bool {
        let spec = self.spec;
        let mut spreads = spec.spread.iter();
        self.listed_by.is_none()
            && spec.unknown_constraint.is_none()
            && spec.affinity.is_empty()
            && spec.anti_affinity.is_empty()
            && spreads.all(|spread| is_location_key(&spread.topology_key))
    }
}

impl Candidate<'_> {
    fn takes(&self, kind: &Kind, tally: &Tally) -> bool {
        if let Some((index, _)) = self.option {
            if tally.listed.contains_key(&index) {
                return true;
            }
            if !self.is_cut_short && kind.family.is_none() {
                return false;
            }
        }
        kind.is_plain()
            && kind.spec.may_run_on(&self.offer.node)
            && self.free.covers(&kind.spec.requests)
    }
}

/// For pods that keep apart, it is as many as the autoscaler could put on one machine.
fn most_per_machine(spec: &PodSpec, tally: &Tally, candidates: &[Candidate]) -> u32 {
    let mut spreads = spec.spread.iter();
    let keeps_apart = !spec.host_ports.is_empty()
        || !spec.anti_affinity.is_empty()
        || spreads.any(|spread| !is_location_key(&spread.topology_key));
    if !keeps_apart {
        return u32::MAX;
    }

    let mut most = 1;
    for (index, machines) in candidates.iter().filter_map(|candidate| candidate.option) {
        let listed = tally.listed.get(&index).copied().unwrap_or(0);
        most = most.max(listed.div_ceil(machines.max(1)));
    }
    most
}
