//! Scenarios for the fleet, in which the test plays the cloud and the autoscaler.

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
