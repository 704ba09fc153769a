//! Cuts Kubernetes' objects down to the records that davit keeps.

pub mod node;
mod selectors;
mod volumes;
