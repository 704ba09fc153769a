//! Pending pods in, a basket out. The autoscaler's proposals are made by plain first fit.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::{Itertools, iproduct};

use super::*;
use crate::model::Quantity;
use crate::scheduling::{
    Cluster, DrainRules, HostPort, ObjectName, Owner, Pod, PodSpec, PodTemplate, Requirement,
    Selector, Spread,
};

const ZONE: &str = "topology.kubernetes.io/zone";
/// Name, CPUs, price and tier. Each has 2 GiB for a CPU.
const TYPES: [(&str, u64, f64, usize); 5] = [
    ("c2", 2, 6.0, 0),
    ("c4", 4, 9.0, 0),
    ("c8", 8, 16.5, 0),
    ("c16", 16, 30.0, 0),
    ("x32", 32, 260.0, 1),
];

struct Case {
    cluster: Cluster,
    offers: Vec<Offer>,
    allowance: Allowance,
}

fn resources(cpus: u64, pods: u64) -> Resources {
    Resources::from_iter([
        ("cpu", Quantity::units(cpus)),
        ("pods", Quantity::units(pods)),
    ])
}

impl Case {
    fn new(locations: &[&str]) -> Self {
        let mut offers = Vec::new();
        for ((name, cpus, price, tier), location) in iproduct!(TYPES, locations) {
            offers.push(Offer {
                member: format!("{name}-{location}").into(),
                group: 0,
                location: (*location).into(),
                tier,
                hourly: Some(price),
                size: Size {
                    cpus: cpus as f64,
                    memory_bytes: (cpus << 31) as f64,
                },
                node: Node {
                    labels: [(ZONE, *location)].into_iter().collect(),
                    allocatable: resources(cpus, 110),
                    ..Node::default()
                },
            });
        }

        Self {
            cluster: Cluster::default(),
            offers,
            allowance: Allowance {
                machines: 10,
                ..Allowance::default()
            },
        }
    }

    fn with_pods(mut self, count: usize, cpus: u64, mut spec: PodSpec) -> Self {
        spec.requests = resources(cpus, 1);
        let is_pending = !spec.runs_on_every_node();
        let template = Arc::new(PodTemplate {
            is_unschedulable: is_pending,
            spec: Arc::new(spec),
            ..PodTemplate::default()
        });

        for _ in 0..count {
            self.cluster.pods.put(Pod {
                name: self.cluster.pods.names().count().to_string().into(),
                node: if is_pending { "" } else { "control" }.into(),
                template: Arc::clone(&template),
                ..Pod::default()
            });
        }
        self
    }

    fn proposals(&self) -> Proposals {
        let mut options = Vec::new();
        let mut pods = BTreeMap::<_, Vec<u16>>::new();

        for offer in self.offers.iter().filter(|offer| offer.tier == 0) {
            let mut machines = Vec::<Resources>::new();
            for pod in self.cluster.pods.unschedulable() {
                let spec = pod.spec();
                if !spec.may_run_on(&offer.node) || !offer.node.allocatable.covers(&spec.requests) {
                    continue;
                }

                let fits = |free: &Resources| free.covers(&spec.requests);
                if !machines.iter().any(fits)
                    && machines.len() < self.allowance.max_machines_of(offer) as usize
                {
                    machines.push(offer.node.allocatable.clone());
                }

                if let Some(free) = machines.iter_mut().find(|free| fits(free)) {
                    free.subtract(&spec.requests);
                    if !spec.host_ports.is_empty() {
                        *free = Resources::default();
                    }
                    pods.entry(pod.full_name())
                        .or_default()
                        .push(options.len() as u16);
                }
            }

            if !machines.is_empty() {
                options.push((offer.member.clone(), machines.len() as u32));
            }
        }
        Proposals {
            options,
            pods: Some(pods),
        }
    }

    fn question(&self, proposals: &Proposals) -> Option<Question> {
        let situation = Situation {
            cluster: &self.cluster,
            rules: DrainRules::default(),
            offers: self.offers.clone(),
            allowances: vec![self.allowance.clone()],
            cluster_hourly: None,
            is_settled: true,
        };
        situation.question(proposals)
    }

    fn basket(&self) -> String {
        let question = self.question(&self.proposals()).unwrap();
        let advice = question.answer().unwrap();

        advice
            .basket
            .iter()
            .map(|(member, count)| format!("{count} {member}"))
            .join(", ")
    }
}

fn one_cpu_pods(count: usize) -> Case {
    Case::new(&["a"]).with_pods(count, 1, PodSpec::default())
}

#[test]
fn the_total_price_decides_and_a_smaller_type_takes_the_rest() {
    for (pods, expected) in [
        (1, "1 c2-a"),
        (6, "1 c2-a, 1 c4-a"),
        (7, "1 c8-a"),
        (14, "1 c16-a"),
        (18, "1 c16-a, 1 c2-a"),
        (40, "2 c16-a, 1 c8-a"),
        (160, "10 c16-a"),
    ] {
        assert_eq!(one_cpu_pods(pods).basket(), expected, "{pods} pods");
    }
}

#[test]
fn a_pod_with_no_requests_gets_the_cheapest_machine() {
    let case = Case::new(&["a"]).with_pods(1, 0, PodSpec::default());

    assert_eq!(case.basket(), "1 c2-a");
}

#[test]
fn daemon_sets_count_on_every_machine() {
    let daemon = PodSpec {
        owner: Owner::DaemonSet("agent".into()),
        ..PodSpec::default()
    };

    assert_eq!(one_cpu_pods(6).with_pods(1, 1, daemon).basket(), "1 c8-a");
}

#[test]
fn the_last_places_go_to_a_type_that_strands_no_pod() {
    for (pods, places, expected) in [
        (6, 1, "1 c8-a"),
        (18, 1, "1 x32-a"),
        (36, 2, "1 c4-a, 1 x32-a"),
    ] {
        let mut case = one_cpu_pods(pods);
        case.allowance.machines = places;

        assert_eq!(case.basket(), expected, "{pods} pods");
    }
}

#[test]
fn without_prices_the_least_is_wasted_on_the_fewest_machines() {
    for (pods, expected) in [
        (2, "1 c2-a"),
        (10, "1 c2-a, 1 c8-a"),
        (16, "1 c16-a"),
        (40, "2 c16-a, 1 c8-a"),
    ] {
        let mut case = one_cpu_pods(pods);
        for offer in &mut case.offers {
            offer.hourly = None;
        }

        assert_eq!(case.basket(), expected, "{pods} pods");
    }
}

#[test]
fn a_cap_and_limits_are_kept() {
    let mut capped = one_cpu_pods(100);
    capped.allowance.hourly = Some(40.0);
    assert_eq!(capped.basket(), "1 c16-a, 1 c4-a");

    let mut limited = one_cpu_pods(100);
    limited.allowance.limits.cpus = Some(26.0);
    assert_eq!(limited.basket(), "1 c16-a, 1 c2-a, 1 c8-a");
}

#[test]
fn equal_prices_go_to_the_location_with_the_least() {
    let mut case = Case::new(&["a", "b", "c"]).with_pods(32, 1, PodSpec::default());
    case.allowance.capacity = [("a".into(), 50.0)].into();

    assert_eq!(case.basket(), "1 c16-b, 1 c16-c");
}

#[test]
fn pods_that_can_run_anywhere_join_those_that_cannot() {
    let tied = PodSpec {
        node_selector: Selector(vec![Requirement::one_of(ZONE, ["c"])]),
        ..PodSpec::default()
    };
    let case = Case::new(&["a", "b", "c"]).with_pods(4, 1, tied);
    let case = case.with_pods(12, 1, PodSpec::default());

    assert_eq!(case.basket(), "1 c16-c");
}

#[test]
fn a_spread_gets_machines_in_every_location() {
    let spread = PodSpec {
        soft_spread_keys: vec![ZONE.into()],
        ..PodSpec::default()
    };
    let case = Case::new(&["a", "b", "c"]).with_pods(7, 1, spread);

    assert_eq!(case.basket(), "1 c2-b, 1 c2-c, 1 c4-a");
}

#[test]
fn pods_that_keep_apart_get_a_small_machine_each() {
    let port = HostPort {
        port: 80,
        protocol: "TCP".into(),
        address: None,
    };
    let spec = PodSpec {
        host_ports: vec![port],
        ..PodSpec::default()
    };

    assert_eq!(Case::new(&["a"]).with_pods(4, 1, spec).basket(), "4 c2-a");
}

#[test]
fn a_pod_that_davit_has_not_seen_leaves_the_choice_to_the_autoscaler() {
    let case = one_cpu_pods(3);
    let mut proposals = case.proposals();
    let pods = proposals.pods.as_mut().unwrap();
    pods.insert(ObjectName::new("shop", "unseen"), vec![0]);

    assert!(case.question(&proposals).is_none());
}

#[test]
fn only_a_basket_for_all_pods_with_some_tied_to_a_location_is_worth_awaiting() {
    let tied = PodSpec {
        node_selector: Selector(vec![Requirement::one_of(ZONE, ["b"])]),
        ..PodSpec::default()
    };
    for (tied_pods, free_pods, expected) in [(4, 20, true), (0, 20, false), (4, 1000, false)] {
        let case = Case::new(&["a", "b"]).with_pods(tied_pods, 1, tied.clone());
        let case = case.with_pods(free_pods, 1, PodSpec::default());

        let advice = case.question(&case.proposals()).unwrap().answer().unwrap();

        assert_eq!(
            advice.is_worth_awaiting, expected,
            "{tied_pods} and {free_pods}"
        );
    }
}

#[test]
fn a_strict_spread_buys_no_more_than_a_location_that_is_sold_out_allows() {
    let spread = Spread {
        topology_key: ZONE.into(),
        selector: Selector::default(),
        max_skew: 2,
        min_domains: 1,
        honors_node_affinity: true,
        honors_taints: false,
    };
    let spec = PodSpec {
        spread: vec![spread],
        ..PodSpec::default()
    };
    let mut case = Case::new(&["a", "b"]).with_pods(32, 1, spec);
    assert_eq!(case.basket(), "1 c16-a, 1 c16-b");

    let elsewhere = Node {
        labels: [(ZONE, "c")].into_iter().collect(),
        ..Node::default()
    };
    case.cluster
        .nodes
        .insert("full".into(), Arc::new(elsewhere));
    assert_eq!(case.basket(), "1 c2-a, 1 c2-b");
}
