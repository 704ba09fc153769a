//! The interface between davit and a cloud, and the helpers that every backend shares.
//!
//! A backend only translates. It decides nothing about sizes, and retries nothing but a page of a
//! listing: the reconciler repeats any call that fails with a transient [`crate::model::Class`].
//! Any call may also be dropped at any await, or the process killed, so each must leave the cloud
//! in a state from which a new backend with no memory can continue.

mod catalogue;
#[cfg(all(test, feature = "sim"))]
pub mod contract;
mod inspection;
mod interner;
mod offers;
mod paging;
pub mod persist;
mod plans;
mod pools;
mod rows;
mod scheduler;
mod side_resources;
mod watch;

use std::sync::Arc;

use async_trait::async_trait;

use crate::clock::Clock;
use crate::model::{
    Class, CloudError, Group, Machine, MachineName, MemberId, Named, Peers, Rendered, Text,
};
use crate::transport::Transport;
pub use catalogue::{Choices, ListedType};
pub use inspection::{InspectedFirewall, InspectedNetwork, Inspection, NodeIdentity};
pub use interner::Interner;
pub use offers::{Offers, Stock};
pub use paging::{KnownIds, Page, read_all};
pub use plans::Plans;
pub use pools::{ClusterNode, ClusterView, Pools, Resize};
pub use rows::{Row, Unreadable};
pub use scheduler::{Priority, Scheduler};
pub use side_resources::{SideResource, SideResources};
pub use watch::{Schedule, Watch};

pub type Result<T> = std::result::Result<T, CloudError>;

#[async_trait]
pub trait Backend: Send + Sync {
    /// Looks up every name and price of the cloud's groups, and keeps the ids for later orders.
    ///
    /// A group with requirements gets its pairs from the catalogue. An error in one group's config
    /// goes into that group's offers or selection, and so does a failed call that only some groups
    /// need. `Err` means that the cloud could not be queried at all. Changes nothing.
    async fn resolve(&self, kubernetes_version: Option<&str>) -> Result<Offers>;

    /// Lists every type that is on sale, in each location. Only CLI commands call it. Changes
    /// nothing.
    async fn types(&self) -> Result<Vec<ListedType>> {
        Ok(Vec::new())
    }

    /// Lists the images, networks and keys that a machine in this location can be given. Only CLI
    /// commands call it. Changes nothing.
    async fn choices(&self, _location: &Named) -> Result<Choices> {
        Ok(Choices::default())
    }

    /// Finds the machine that a Node is on, ours or not. Changes nothing.
    async fn inspect(&self, _clues: &NodeIdentity<'_>) -> Result<Option<Inspection>> {
        Ok(None)
    }

    /// Lets the cluster's Nodes through the firewalls that davit manages, or only through that of
    /// one group. It costs no call while nothing has changed.
    async fn admit(&self, _peers: &Peers, _only_for: Option<&Group>) -> Result<()> {
        Ok(())
    }

    /// Reads only the availability hints, in a call or two. It is called only for a cloud whose
    /// offers have such hints. Changes nothing.
    async fn stock(&self) -> Result<Stock> {
        Ok(Stock::default())
    }

    /// Lists every machine that is ours, those of groups that are no longer configured included.
    ///
    /// Never returns part of a listing. A machine can still be missing from a complete one, so the
    /// caller confirms its absence with `find`. Changes nothing.
    async fn list(&self) -> Result<Listing>;

    /// Lists machines without ownership labels that a group of another name may once have adopted.
    /// They could also belong to another cluster, so only CLI commands call it. Changes nothing.
    async fn unclaimed(&self) -> Result<Vec<Machine>> {
        Ok(Vec::new())
    }

    /// Checks in a call or two whether machines have come or gone since the last `list`, other than
    /// through this backend. When in doubt, returns `true`. Changes nothing.
    async fn changed(&self) -> Result<bool>;

    /// Reads one machine. `None` means that the cloud has answered and has no such machine of ours.
    /// It is never inferred from a failure. Changes nothing.
    async fn find(&self, key: Find<'_>) -> Result<Option<Machine>>;

    /// Whether the cloud has a machine with this id at all, ours or not. Changes nothing.
    async fn exists(&self, id: &str) -> Result<bool>;

    /// Orders one machine, sets its ownership labels in the same call, and returns once the cloud
    /// has accepted. The name is the idempotency key: if a machine of ours has it, that is the
    /// result.
    ///
    /// After `Unknown` the machine may exist, and the caller tries `find` before each repeat.
    /// After any other error this call has made no machine.
    async fn create(&self, order: &Order) -> Result<Machine>;

    /// Does the first steps of `finish`, up to the last one that the cloud may refuse for lack of
    /// capacity. It is only needed where the offer says [`crate::model::Offer::attaches_later`].
    async fn attach(&self, _machine: &Machine) -> Result<()> {
        Ok(())
    }

    /// Follows an unfinished machine until it has run, doing whatever steps remain, and returns it
    /// as it is then. Safe to repeat at any time and from another process. It never starts a
    /// machine that has run before.
    ///
    /// `Gone` means that the machine has vanished. A transient error or `Denied` says nothing about
    /// it. Any other error means that it will never run, and the caller deletes it.
    async fn finish(&self, machine: &Machine) -> Result<Machine>;

    /// Deletes a machine and releases what davit took for it, and returns when it is gone. A
    /// machine that is gone already is a success, so it is safe to repeat.
    ///
    /// After an error that is not transient, the machine is still there.
    async fn delete(&self, machine: &Machine, fence: &dyn Fence) -> Result<()>;

    /// Implemented by a cloud that has [pools](Group::pool).
    fn pools(&self) -> Option<&dyn Pools> {
        None
    }

    /// Implemented by a cloud in which davit creates resources other than machines.
    fn side_resources(&self) -> Option<&dyn SideResources> {
        None
    }

    /// The API budgets as the cloud last reported them.
    fn budgets(&self) -> Vec<Budget> {
        Vec::new()
    }
}

/// The last check before a request that destroys a machine.
///
/// A backend asks it after every other wait, that for the API budget included, and sends the
/// request at once. An error means that the request must not go out.
#[async_trait]
pub trait Fence: Send + Sync {
    async fn check(&self) -> Result<()>;
}

/// A fence that always passes, for requests that destroy nothing and for deletes that a person has
/// confirmed.
pub struct Unfenced;

#[async_trait]
impl Fence for Unfenced {
    async fn check(&self) -> Result<()> {
        Ok(())
    }
}

/// Downgrades the error of a read to `Unknown` if its class would settle a machine's fate.
///
/// A failure to look at a machine says nothing about the machine, and must not get it deleted.
pub fn inconclusive(error: impl Into<CloudError>) -> CloudError {
    let error = error.into();
    if error.class.is_final() {
        unknown(error.message)
    } else {
        error
    }
}

pub fn unknown(message: impl AsRef<str>) -> CloudError {
    CloudError::new(Class::Unknown, message)
}

pub fn invalid(message: impl AsRef<str>) -> CloudError {
    CloudError::new(Class::Invalid, message)
}

/// What a backend is built with. A reload builds a new backend.
pub struct Context {
    /// The value of the cluster's ownership label.
    pub cluster: Text,
    pub transport: Arc<dyn Transport>,
    pub clock: Clock,
}

/// A request extension that names the call in metrics, such as `GET /servers/{id}`.
#[derive(Clone, Copy, Debug)]
pub struct Operation(pub &'static str);

#[derive(Debug, Default)]
pub struct Listing {
    pub machines: Vec<Machine>,
    /// Machines that davit created and no longer owns. Their `undeletable` says why.
    pub disowned: Vec<Machine>,
    pub unreadable: Vec<Unreadable>,
    /// The cloud is changing a pool, so machines are about to come or go.
    pub busy: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Find<'a> {
    Id(&'a str),
    Name(&'a str),
}

#[derive(Clone, Debug)]
pub struct Order {
    pub name: MachineName,
    pub group: Arc<Group>,
    /// The id of the member, as `resolve` returned it.
    pub member: MemberId,
    pub user_data: Rendered,
    /// For a successor, the value of the label that names the machine that it replaces.
    pub replaces: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    pub name: &'static str,
    pub remaining: u32,
    pub limit: u32,
}
