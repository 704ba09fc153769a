//! What others may ask of the fleet. None of it changes anything.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::Engine;
use crate::backend::{Budget, Clues, Find, Result};
use crate::fleet::{Caller, Fate, Instance, Joiner, NodeRef, Vacancy, View};
use crate::model::{CloudName, MachineId, Options, Ranking, Template};

impl Engine {
    /// Reads the whole fleet at one moment, for a report.
    pub fn inspect<T>(&self, read: impl FnOnce(View) -> T) -> T {
        self.with_fleet(|fleet| read(fleet.view()))
    }

    pub fn calendar(&self) -> Timestamp {
        self.wiring.clock.now()
    }

    pub fn budgets(&self, cloud: &CloudName) -> Vec<Budget> {
        let backend = self.state.lock().setup.backends.get(cloud).cloned();
        backend.map_or_else(Vec::new, |it| it.budgets())
    }

    pub fn is_active(&self) -> bool {
        self.inspect(|fleet| fleet.is_active())
    }

    pub fn is_leader(&self, caller: Caller) -> bool {
        self.inspect(|fleet| fleet.leadership.is_leader(caller))
    }

    pub fn unready_clouds(&self) -> Vec<CloudName> {
        self.inspect(|fleet| fleet.clouds.unready(fleet.now))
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

    pub fn options(&self, id: &str) -> Options {
        self.inspect(|fleet| fleet.options(id))
    }

    pub fn ranking(&self) -> Option<Ranking> {
        self.inspect(|fleet| fleet.groups.ranking().cloned())
    }

    pub fn gpu_types(&self) -> BTreeSet<String> {
        self.inspect(|fleet| fleet.gpu_types())
    }

    pub fn node_price(&self, node: &NodeRef) -> Option<f64> {
        self.inspect(|fleet| fleet.node_price(node))
    }

    pub fn fate_of(&self, machine: &str) -> Fate {
        self.inspect(|fleet| fleet.fate_of(machine))
    }

    pub fn inherited_joiners(&self) -> Vec<Joiner> {
        self.inspect(|fleet| fleet.inherited_joiners())
    }

    pub fn vacancy_of(&self, node: &NodeRef) -> Option<Vacancy> {
        self.inspect(|fleet| fleet.vacancy_of(node))
    }

    /// Whether the cloud says that it has no machine of that id, and none of ours of that name.
    pub async fn confirm_vacancy(&self, Vacancy { cloud, name, id }: &Vacancy) -> Result<bool> {
        let Some(backend) = self.state.lock().setup.backends.get(cloud).cloned() else {
            return Ok(false);
        };
        if let Some(id) = id
            && backend.exists(id).await?
        {
            return Ok(false);
        }
        Ok(backend.find(Find::Name(name)).await?.is_none())
    }

    /// The `cluster` that the machine is labelled with, if it exists and has one.
    pub async fn cluster_label_of(
        &self,
        Vacancy { cloud, name, id }: &Vacancy,
    ) -> Result<Option<String>> {
        let Some(backend) = self.state.lock().setup.backends.get(cloud).cloned() else {
            return Ok(None);
        };

        let clues = Clues {
            id: id.as_deref(),
            name,
            addresses: &[],
        };
        let machine = backend.inspect(&clues).await?;
        Ok(machine.and_then(|machine| machine.cluster))
    }

    pub fn was_on(&self, node: &NodeRef, cloud: &CloudName, id: &MachineId) -> bool {
        self.inspect(|fleet| fleet.was_on(node, cloud, id))
    }
}
