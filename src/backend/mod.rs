//! What davit needs of a cloud.
//!
//! A backend only translates. It decides nothing about sizes, and retries only a page: the reconciler
//! repeats any call that fails with a transient [`crate::model::Class`]. Any call may also be dropped
//! at any await, or the process killed, so each must leave the cloud in a state from which a new
//! backend with no memory can go on.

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
pub use inspection::{Clues, InspectedFirewall, InspectedNetwork, Inspection};
pub use interner::Interner;
pub use offers::{Offers, Stock};
pub use paging::{Page, Roster, read_all};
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
    /// A group with requirements gets its pairs from the catalogue. A fault of one group goes into
    /// its offers or its selection, and so does a failed call that not all groups need. `Err` means
    /// that the cloud could not be asked. Changes nothing.
    async fn resolve(&self, kubernetes_version: Option<&str>) -> Result<Offers>;

    /// Every type that is on sale, in each location. Only commands ask. Changes nothing.
    async fn types(&self) -> Result<Vec<ListedType>> {
        Ok(Vec::new())
    }

    /// Only commands ask. Changes nothing.
    async fn choices(&self, _location: &Named) -> Result<Choices> {
        Ok(Choices::default())
    }

    /// Finds the machine that a Node is on, ours or not. Changes nothing.
    async fn inspect(&self, _clues: &Clues<'_>) -> Result<Option<Inspection>> {
        Ok(None)
    }

    /// Lets the cluster's Nodes through the firewalls that davit manages, or only through that of one
    /// group. It costs no call while nothing has changed.
    async fn admit(&self, _peers: &Peers, _only_for: Option<&Group>) -> Result<()> {
        Ok(())
    }

    /// Reads the hints on stock alone, in a call or two. It is only asked of a cloud whose offers
    /// have them. Changes nothing.
    async fn stock(&self) -> Result<Stock> {
        Ok(Stock::default())
    }

    /// Lists every machine that is ours, those of groups that are no longer configured included.
    ///
    /// Never returns part of a listing. A machine can still be missing from a whole one, so absence
    /// is confirmed with `find`. Changes nothing.
    async fn list(&self) -> Result<Listing>;

    /// Lists unmarked machines that a group of another name may once have adopted. They may as well
    /// be another cluster's, so only commands ask. Changes nothing.
    async fn unclaimed(&self) -> Result<Vec<Machine>> {
        Ok(Vec::new())
    }

    /// Tells in a call or two whether machines have come or gone since the last `list`, other than
    /// through this backend. When in doubt, says yes. Changes nothing.
    async fn changed(&self) -> Result<bool>;

    /// Reads one machine. `None` is the cloud's own word that it has none such of ours, never a
    /// guess from a failure. Changes nothing.
    async fn find(&self, key: Find<'_>) -> Result<Option<Machine>>;

    /// Whether the cloud has a machine with this id at all, ours or not. Changes nothing.
    async fn exists(&self, id: &str) -> Result<bool>;

    /// Asks for one machine, marked as ours by the same call, and returns once the cloud has
    /// accepted. The name is the idempotency key: if a machine of ours has it, that is the result.
    ///
    /// After `Unknown` the machine may exist, and the caller tries `find` before each repeat.
    /// After any other error this call has made no machine.
    async fn create(&self, order: &Order) -> Result<Machine>;

    /// Does the first steps of `finish`, up to the last one that the cloud may refuse for lack of
    /// room. It is only needed where the offer says [`crate::model::Offer::attaches_later`].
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

    /// Deletes a machine and releases what davit took for it, and returns when it is gone. A machine
    /// that is gone already is a success, so it is safe to repeat.
    ///
    /// After an error that is not transient, the machine is still there.
    async fn delete(&self, machine: &Machine, fence: &dyn Fence) -> Result<()>;

    /// For a cloud that has [pools](Group::pool).
    fn pools(&self) -> Option<&dyn Pools> {
        None
    }

    /// For a cloud in which davit makes things beside machines.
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

/// For requests that destroy nothing, and for deletes that a person has confirmed.
pub struct Unfenced;

#[async_trait]
impl Fence for Unfenced {
    async fn check(&self) -> Result<()> {
        Ok(())
    }
}

/// For a failure to look at something, which must never pass for a verdict on it.
pub fn inconclusive(error: impl Into<CloudError>) -> CloudError {
    let error = error.into();
    match error.class.is_verdict() {
        true => CloudError::new(Class::Unknown, error.message),
        false => error,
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
    /// The value of the cluster mark.
    pub cluster: Text,
    pub transport: Arc<dyn Transport>,
    pub clock: Clock,
}

/// Put into a request's extensions, it names the call in metrics, such as `GET /servers/{id}`.
#[derive(Clone, Copy, Debug)]
pub struct Operation(pub &'static str);

#[derive(Debug, Default)]
pub struct Listing {
    pub machines: Vec<Machine>,
    /// Machines that davit made and can no longer call its own. `undeletable` says why.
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
    /// The value of the successor's mark.
    pub replaces: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    pub name: &'static str,
    pub remaining: u32,
    pub limit: u32,
}
