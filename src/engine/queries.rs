//! Reads of the fleet and of the clouds. None of them changes anything.

use std::sync::Arc;

use jiff::Timestamp;

use super::Engine;
use crate::backend::{Backend, Budget, Find, NodeIdentity, Result};
use crate::fleet::{MissingMachine, View};
use crate::model::CloudName;

impl Engine {
    /// Reads the fleet as it is at one moment. `read` runs under the lock, so it must not call the
    /// engine.
    pub fn inspect<T>(&self, read: impl FnOnce(View) -> T) -> T {
        self.with_fleet(|fleet| read(fleet.view()))
    }

    pub fn calendar(&self) -> Timestamp {
        self.wiring.clock.now()
    }

    pub fn budgets(&self, cloud: &CloudName) -> Vec<Budget> {
        match self.backend(cloud) {
            Some(backend) => backend.budgets(),
            None => Vec::new(),
        }
    }

    /// Asks the cloud whether a Node's machine is really gone. It is if no machine has its id, and
    /// none of davit's has its name.
    pub async fn confirm_vacancy(&self, vacancy: &MissingMachine) -> Result<bool> {
        let Some(backend) = self.backend(&vacancy.cloud) else {
            return Ok(false);
        };

        if let Some(id) = &vacancy.id
            && backend.exists(id).await?
        {
            return Ok(false);
        }

        let machine = backend.find(Find::Name(&vacancy.name)).await?;
        Ok(machine.is_none())
    }

    /// Returns the cluster in the ownership labels of a Node's machine, if that machine exists and
    /// has such labels.
    pub async fn cluster_label_of(&self, vacancy: &MissingMachine) -> Result<Option<String>> {
        let Some(backend) = self.backend(&vacancy.cloud) else {
            return Ok(None);
        };

        let clues = NodeIdentity {
            id: vacancy.id.as_deref(),
            name: &vacancy.name,
            addresses: &[],
        };
        let machine = backend.inspect(&clues).await?;
        Ok(machine.and_then(|machine| machine.cluster))
    }

    fn backend(&self, cloud: &CloudName) -> Option<Arc<dyn Backend>> {
        self.state.lock().setup.backends.get(cloud).cloned()
    }
}
