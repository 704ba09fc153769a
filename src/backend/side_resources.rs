//! The resources that davit creates alongside machines: addresses, placement groups, firewalls and
//! tags.

use async_trait::async_trait;

use super::{Backend, Result};
use crate::model::{GroupName, Text};

#[async_trait]
pub trait SideResources: Send + Sync {
    /// Lists the resources that davit created, and none of the user's. Changes nothing.
    async fn list(&self) -> Result<Vec<SideResource>>;

    /// Removes one, after checking again that it is ours and that nothing uses it. One that is gone
    /// already is a success.
    async fn release(&self, resource: &SideResource) -> Result<()>;

    /// Finishes housekeeping that a crash or a failure cut short, such as missing tags. It is only
    /// called on the active davit, after a listing, and costs no call when there is nothing to do.
    async fn tidy(&self) -> Result<()>;
}

/// A resource that davit created for a group, and that is billed or counts against a quota.
#[derive(Clone, Debug, PartialEq)]
pub struct SideResource {
    /// `address`, `placement-group` or `firewall`.
    pub kind: &'static str,
    pub id: Text,
    pub name: String,
    pub group: GroupName,
    /// A machine is using the resource.
    pub in_use: bool,
    /// davit keeps the resource for its group's next machine, so it is not a leftover while unused.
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
