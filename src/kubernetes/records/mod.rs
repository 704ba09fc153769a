//! Cuts Kubernetes' objects down to the records that davit keeps.

mod constraints;
pub mod node;
mod pod;
mod requests;
mod selectors;
mod volumes;
