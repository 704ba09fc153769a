//! One thing in a cloud that a purge has found: a machine or a side resource.

use std::fmt;
use std::sync::Arc;

use crate::backend::{Backend, Result, SideResource, Unfenced};
use crate::model::{Class, CloudError, CloudName, Machine, Tariff, Text};

const MACHINE_KIND: &str = "machine";

pub struct Item {
    pub(super) cloud: CloudName,
    pub(super) backend: Arc<dyn Backend>,
    pub(super) resource: Resource,
    pub(super) tariff: Option<Tariff>,
}

pub(super) enum Resource {
    Machine(Machine),
    /// A machine that may be billed to this cluster, but that davit must not delete.
    Disowned(Machine),
    Side(SideResource),
}

/// Identifies an item from one listing to the next.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ItemKey {
    cloud: CloudName,
    kind: &'static str,
    id: Text,
}

impl ItemKey {
    pub fn is_machine(&self) -> bool {
        self.kind == MACHINE_KIND
    }
}

impl Item {
    pub(super) fn key(&self) -> ItemKey {
        ItemKey {
            cloud: self.cloud.clone(),
            kind: self.kind(),
            id: self.id(),
        }
    }

    pub(super) fn kind(&self) -> &'static str {
        match &self.resource {
            Resource::Machine(_) | Resource::Disowned(_) => MACHINE_KIND,
            Resource::Side(resource) => resource.kind,
        }
    }

    pub(super) fn id(&self) -> Text {
        match &self.resource {
            Resource::Machine(machine) | Resource::Disowned(machine) => machine.id.text(),
            Resource::Side(resource) => resource.id.clone(),
        }
    }

    pub(super) fn name(&self) -> &str {
        match &self.resource {
            Resource::Machine(machine) | Resource::Disowned(machine) => &machine.name,
            Resource::Side(resource) => &resource.name,
        }
    }

    pub(super) fn group(&self) -> &str {
        match &self.resource {
            Resource::Machine(machine) | Resource::Disowned(machine) => &machine.group,
            Resource::Side(resource) => &resource.group,
        }
    }

    /// The machine, if the item is one that davit manages.
    pub(super) fn machine(&self) -> Option<&Machine> {
        match &self.resource {
            Resource::Machine(machine) => Some(machine),
            Resource::Disowned(_) | Resource::Side(_) => None,
        }
    }

    pub(super) async fn remove(&self) -> Result<()> {
        match &self.resource {
            Resource::Machine(machine) | Resource::Disowned(machine) => {
                if let Some(reason) = &machine.undeletable {
                    return Err(CloudError::new(Class::Invalid, reason));
                }
                self.backend.delete(machine, &Unfenced).await
            }
            Resource::Side(resource) => self.backend.release(resource).await,
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name().escape_debug();
        write!(formatter, "{} {name} in {}", self.kind(), self.cloud)
    }
}
