//! What davit makes beside machines: addresses, placement groups, firewalls and tags.

use async_trait::async_trait;

use super::{Backend, Result};
use crate::model::{GroupName, Text};

#[async_trait]
pub trait SideResources: Send + Sync {
    /// Lists what davit made. Whatever the user brought is left out. Changes nothing.
    async fn list(&self) -> Result<Vec<SideResource>>;

    /// Removes one, after checking again that it is ours and that nothing uses it. One that is gone
    /// already is a success.
    async fn release(&self, resource: &SideResource) -> Result<()>;

    /// Finishes housekeeping that a crash or a failure cut short, such as missing tags. It is only
    /// called on the active davit, after a listing, and costs no call when there is nothing to do.
    async fn tidy(&self) -> Result<()>;
}

/// A billed or counted thing that davit made for a group.
#[derive(Clone, Debug, PartialEq)]
pub struct SideResource {
    /// `address`, `placement-group` or `firewall`.
    pub kind: &'static str,
    pub id: Text,
    pub name: String,
    pub group: GroupName,
    /// A machine has it.
    pub in_use: bool,
    /// It waits for its group's next machine, and so is no leftover while none has it.
    pub is_kept: bool,
    pub hourly: Option<f64>,
}

/// A cloud without side resources has none to list, release or tidy.
impl dyn Backend {
    pub async fn list_side_resources(&self) -> Result<Vec<SideResource>> {
        match self.side_resources() {
            Some(resources) => resources.list().await,
            None => Ok(Vec::new()),
        }
    }

    pub async fn release(&self, resource: &SideResource) -> Result<()> {
        match self.side_resources() {
            Some(resources) => resources.release(resource).await,
            None => Ok(()),
        }
    }

    pub async fn tidy(&self) -> Result<()> {
        match self.side_resources() {
            Some(resources) => resources.tidy().await,
            None => Ok(()),
        }
    }
}
