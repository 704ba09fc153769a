//! Scenarios for the fleet, with the test in the part of the cloud and of the autoscaler.

mod accounting;
mod catalogue;
mod cloud;
mod deletes;
mod fence;
pub mod fixtures;
mod holds;
mod inventory;
mod leadership;
mod members;
mod nodes;
mod orders;
mod pools;
mod purchases;
mod rig;
mod spend;
