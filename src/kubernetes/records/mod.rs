//! Converts Kubernetes' objects into the much smaller records that davit keeps of them.

pub mod addresses;
mod constraints;
mod controls;
pub mod deployment;
pub mod node;
pub mod pod;
pub mod requests;
mod selectors;
mod volumes;
