//! The model of scheduling against the real kube-scheduler, on generated pods and Nodes.
//!
//! Set `PLACEMENTS` for a larger run, and `SEED` for another one.

mod case;
mod cluster;
mod dice;
mod generate;
mod tally;

use futures::{StreamExt, stream};

use crate::scheduling::{self, DrainRules, Misfit, Packing, Scene};
use case::Case;
use cluster::Cluster;
use dice::Dice;
use tally::Tally;

const DEFAULT_PLACEMENTS: u64 = 600;
/// The scheduler looks at every Node for every pod, so a control plane gets only this many cases.
const CASES_PER_CLUSTER: usize = 300;
const CONCURRENT_CASES: usize = 8;

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kube-scheduler"]
async fn the_model_never_says_that_a_pod_fits_where_the_scheduler_refuses_it() {
    let placements = setting("PLACEMENTS", DEFAULT_PLACEMENTS);
    let seed = setting("SEED", 1);
    println!("PLACEMENTS={placements} SEED={seed}");

    let dice = Dice::new(seed);
    let mut cases = Vec::new();
    for number in 0..placements as usize {
        cases.push(generate::case(number, &dice));
    }

    let mut tally = Tally::default();
    for batch in cases.chunks(CASES_PER_CLUSTER) {
        compare(batch, &mut tally).await;
    }

    tally.print();
    tally.assert_no_false_fits();
    tally.assert_everything_occurred();
}

fn setting(name: &str, default: u64) -> u64 {
    match std::env::var(name) {
        Ok(value) => value.parse().expect(name),
        Err(_) => default,
    }
}

async fn compare(cases: &[Case], tally: &mut Tally) {
    let cluster = Cluster::start().await;
    stream::iter(cases)
        .for_each_concurrent(CONCURRENT_CASES, |case| cluster.create(case))
        .await;

    // The model has to foresee the result of a drain, so it sees the cluster before any begins.
    let view = cluster.view().await;
    let drains = cases.iter().filter(|case| case.is_drain);
    stream::iter(drains)
        .for_each_concurrent(CONCURRENT_CASES, |case| cluster.drain(case))
        .await;

    let verdicts = cluster.schedule(cases).await;
    for (case, verdict) in cases.iter().zip(verdicts) {
        tally.add(case, ask_model(view.model(), case), verdict);
    }
}

fn ask_model(cluster: &scheduling::Cluster, case: &Case) -> Result<(), Misfit> {
    let rules = DrainRules::default();
    let packing = if case.is_drain {
        let drained = &cluster.nodes[case.node_name(case::DRAINED).as_str()];
        assert_eq!(rules.evicted_from(cluster, &drained.name).count(), 1);
        rules.drain(cluster, &[drained])
    } else {
        let mut pending = cluster.pods.on("").iter();
        let pod = pending.find(|pod| *pod.name == *case.name).unwrap();
        Packing::new(Scene::new(cluster, rules, Vec::new()), vec![pod])
    };

    let target = &cluster.nodes[case.node_name(case::TARGET).as_str()];
    match packing.onto(target, &[]) {
        Ok(_) => Ok(()),
        Err(stranded) => Err(stranded.misfit),
    }
}
