//! Scenarios for the fleet, with the test in the part of the cloud and of the autoscaler.

mod accounting;
mod deletes;
mod duty;
mod fence;
mod inventory;
mod members;
mod nodes;
mod orders;
mod pools;
mod rig;
