//! Scenarios for the planner: a snapshot in, a plan out.

mod consolidation;
mod repairs;
mod requests;
mod restarts;
mod rolls;
mod stored_steps;
mod world;

use std::time::Duration;

use super::{Failure, Stage, Step, Wait};
use crate::model::{Policy, Share};
use world::World;

const MINUTE: Duration = Duration::from_secs(60);

fn rolling(budget: u32) -> Policy {
    Policy {
        drifted: true,
        min_age: Duration::ZERO,
        budget: Share::Machines(budget),
        ..Policy::default()
    }
}
