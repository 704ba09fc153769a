//! The calls that the planner asks the engine to make, and their outcomes. An action holds every
//! detail of its call, so the engine has nothing left to decide.

use std::sync::Arc;

use super::Key;
use super::context::Stamp;
use crate::backend::{Listing, Offers, Resize, Result, SideResource, Stock};
use crate::model::{
    CloudName, Group, GroupName, Machine, MachineId, MachineName, MemberId, Offer, Text,
};

#[derive(Debug)]
pub struct Action {
    pub cloud: CloudName,
    /// The engine copies this into the outcome, which dates the answer.
    pub stamp: Stamp,
    pub call: CloudCall,
}

#[derive(Debug)]
pub enum CloudCall {
    /// Looks up the types, locations and images that the groups name.
    Resolve {
        /// Orders are waiting for this look-up.
        urgent: bool,
        kubernetes_version: Option<String>,
    },
    /// Lists the cluster's machines.
    List {
        /// A caller or an order is waiting for this listing, so it replaces a routine one in flight.
        urgent: bool,
    },
    /// Asks cheaply whether anything has changed since the last listing.
    Probe,
    /// Reads which types are in stock.
    ReadStock {
        /// The next order is waiting for this reading.
        urgent: bool,
    },
    /// Does the backend's housekeeping after a listing.
    Tidy,
    /// Lists the side resources that davit has created, such as addresses.
    Survey,
    Create {
        key: Key,
        draft: Draft,
        /// An earlier attempt may already have created the machine.
        repeat: bool,
    },
    /// Attaches a canary to its networks. The rest of its batch waits for this to succeed.
    Attach {
        key: Key,
        machine: Machine,
    },
    /// Follows a machine that the cloud has accepted until it runs.
    Finish {
        key: Key,
        machine: Machine,
    },
    Delete {
        key: Key,
        machine: Machine,
    },
    /// Reads a single machine to learn whether it exists.
    Confirm {
        key: Key,
        identity: Identity,
    },
    /// Grows a pool, or removes machines from it.
    Resize {
        keys: Vec<Key>,
        group: Arc<Group>,
        change: Resize,
    },
}

/// An order without its user data. The engine adds that, because it may need a call to Kubernetes.
#[derive(Debug)]
pub struct Draft {
    pub name: MachineName,
    pub group: Arc<Group>,
    pub member: MemberId,
    pub offer: Arc<Offer>,
    pub replaces: Option<Text>,
}

#[derive(Debug)]
pub enum Identity {
    Id(MachineId),
    Name(MachineName),
}

#[derive(Debug)]
pub struct Outcome {
    pub cloud: CloudName,
    pub stamp: Stamp,
    pub answer: Answer,
}

#[derive(Debug)]
pub enum Answer {
    Resolved(Result<Offers>),
    StockRead(Result<Stock>),
    Listed(Result<Listing>),
    Probed(Result<bool>),
    Tidied(Result<()>),
    Surveyed(Result<Vec<SideResource>>),
    Created(Key, Result<Machine>),
    Attached(Key, Result<()>),
    Finished(Key, Result<Machine>),
    Deleted(Key, Result<()>),
    Confirmed(Key, Result<Option<Machine>>),
    /// A read by id found the machine, but davit no longer owns it.
    Disowned(Key),
    Resized(GroupName, Vec<Key>, Result<Vec<Machine>>),
}
