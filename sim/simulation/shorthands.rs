//! The questions that the simulation asks a replica most often.

use std::sync::Arc;

use crate::engine::Engine;
use crate::fleet::{Caller, Instance};
use crate::model::{Ranking, Template};

impl Engine {
    pub fn is_active(&self) -> bool {
        self.inspect(|fleet| fleet.is_active())
    }

    pub fn is_leader(&self, caller: Caller) -> bool {
        self.inspect(|fleet| fleet.leadership.is_leader(caller))
    }

    pub fn target_size(&self, id: &str) -> u32 {
        self.inspect(|fleet| fleet.target_size(id))
    }

    pub fn instances(&self, id: &str) -> Vec<Instance> {
        self.inspect(|fleet| fleet.instances(id))
    }

    pub fn template(&self, id: &str) -> Arc<Template> {
        self.inspect(|fleet| fleet.template(id))
    }

    pub fn ranking(&self) -> Option<Ranking> {
        self.inspect(|fleet| fleet.groups.ranking().cloned())
    }
}
