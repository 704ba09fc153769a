//! Cuts Kubernetes' objects down to the records that davit keeps.

pub mod addresses;
mod constraints;
mod controls;
pub mod deployment;
pub mod node;
mod pod;
pub mod requests;
mod selectors;
mod volumes;
