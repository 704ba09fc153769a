//! Rare meetings of events that a history records, and a seed that is pinned for each.
//!
//! A change to davit or to the simulation shifts what a seed does. A pinned seed therefore has to show
//! its situation still, and `simulation::situations::search` finds another when it does not.

use std::collections::BTreeMap;

use strum::{EnumIter, IntoEnumIterator};

use super::runner;
use super::world::World;
use crate::fleet::Stage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumIter)]
pub enum Situation {
    StallsTwice,
    ChangesTokenWithAnUnansweredCreate,
    LoopsBeforeItLeads,
    HasManyMachinesInQuestion,
    HasACksWorkerWithNoNode,
    CannotDrainAFullGroup,
    ContinuesAnotherReplicasOrder,
    StandsByWithUnansweredCreates,
    ChangesProjectWhileMachinesBoot,
    LosesANodeInALongLoop,
    HasASuccessorsNameRefused,
    DeletesAnOldMachineOnTakingOver,
    CatchesUpDuringTheFaults,
    LiftsAPause,
    WaitsOutAPause,
    RepairsANodeAfterTheFaults,
    MovesToTheCheaperType,
    PartitionsSeveralNodes,
    ForgesAnOrder,
    ForgesAPause,
    KeepsAnEmptyNodeForItsVolume,
    MergesMachines,
    MakesRoomInAFullGroup,
}

impl Situation {
    fn pinned_seeds(self) -> &'static [u64] {
        match self {
            Self::StallsTwice => &[3351],
            Self::ChangesTokenWithAnUnansweredCreate => &[5948],
            Self::LoopsBeforeItLeads => &[5126],
            Self::HasManyMachinesInQuestion => &[15],
            Self::HasACksWorkerWithNoNode => &[2889],
            Self::CannotDrainAFullGroup => &[1_004_283],
            Self::ContinuesAnotherReplicasOrder => &[3_000_003],
            Self::StandsByWithUnansweredCreates => &[1_015_189],
            Self::ChangesProjectWhileMachinesBoot => &[6],
            Self::LosesANodeInALongLoop => &[6777],
            Self::HasASuccessorsNameRefused => &[3_000_670],
            Self::DeletesAnOldMachineOnTakingOver => &[1_000_511],
            Self::CatchesUpDuringTheFaults => &[3157],
            Self::LiftsAPause => &[1_000_015],
            Self::WaitsOutAPause => &[1_000_014],
            Self::RepairsANodeAfterTheFaults => &[1_000_005],
            Self::MovesToTheCheaperType => &[1_015_189],
            Self::PartitionsSeveralNodes => &[3_000_000],
            Self::ForgesAnOrder => &[3_000_003],
            Self::KeepsAnEmptyNodeForItsVolume => &[3_000_001],
            Self::ForgesAPause => &[3_000_000],
            Self::MergesMachines => &[4_000_004],
            Self::MakesRoomInAFullGroup => &[4_000_002],
        }
    }
}

/// Records the situations that only davit's own view shows.
pub fn after_step(world: &World) {
    for (number, replica) in world.replicas.iter().enumerate() {
        let is_standby = !replica.service.0.is_active();
        if is_standby && has_unanswered_create(world, number) {
            world.trace.record(Situation::StandsByWithUnansweredCreates);
        }
    }

    let in_question = world.leader().service.0.inspect(|fleet| {
        let entries = fleet.machines.iter();
        entries
            .filter(|(_, entry)| entry.needs_confirmation())
            .count()
    });
    if in_question >= 4 {
        world.trace.record(Situation::HasManyMachinesInQuestion);
    }
}

/// Whether a create has gone out for an order of which this replica knows no machine.
pub fn has_unanswered_create(world: &World, replica: usize) -> bool {
    let creates = world.clouds.creates.lock();
    world.replicas[replica].service.0.inspect(|fleet| {
        fleet.machines.iter().any(|(_, entry)| {
            matches!(entry.stage(), Stage::Ordered | Stage::Withdrawn)
                && creates.contains_key(&*entry.name)
        })
    })
}

#[test]
fn pinned_histories_show_their_situations_and_keep_every_invariant() {
    let mut problems = Vec::new();
    for situation in Situation::iter() {
        if situation.pinned_seeds().is_empty() {
            problems.push(format!("{situation:?} has no seed"));
        }
        for &seed in situation.pinned_seeds() {
            let history = runner::history(seed, false);
            if let Err(violation) = history.verdict {
                problems.push(format!("seed {seed}: {violation}"));
            } else if !history.situations.contains(&situation) {
                problems.push(format!("seed {seed} no longer shows {situation:?}"));
            }
        }
    }

    assert!(
        problems.is_empty(),
        "{}\nfind other seeds with: cargo test --lib situations::search -- --ignored --nocapture",
        problems.join("\n")
    );
}

/// Prints the arms of `pinned_seeds`. A pinned seed stays if it still shows its situation.
#[test]
#[ignore = "slow; SEEDS is ranges such as 0..500,1000000..1000500"]
fn search() {
    let pinned = Situation::iter().flat_map(Situation::pinned_seeds);
    let mut seeds = Vec::from_iter(pinned.copied());
    seeds.extend(runner::chosen_seeds(
        "0..300,2000000..2000300,3000000..3000050",
    ));
    seeds.sort_unstable();
    seeds.dedup();

    let mut failed = 0;
    let mut showing = BTreeMap::<Situation, Vec<u64>>::new();
    runner::for_each_history(&seeds, false, |seed, history| {
        if let Err(violation) = history.verdict {
            println!("seed {seed}: {violation}");
            failed += 1;
            return;
        }
        for situation in history.situations {
            showing.entry(situation).or_default().push(seed);
        }
    });

    for situation in Situation::iter() {
        let found = showing.remove(&situation).unwrap_or_default();
        let mut chosen = situation.pinned_seeds().to_vec();
        chosen.retain(|seed| found.contains(seed));
        if chosen.is_empty() {
            chosen.extend(found.iter().min());
        }
        println!(
            "Self::{situation:?} => &{chosen:?}, // {} found",
            found.len()
        );
    }
    println!("{} histories, {failed} failed", seeds.len());
    assert_eq!(failed, 0);
}
