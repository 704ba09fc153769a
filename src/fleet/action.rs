//! What the planner asks for, and what comes back. An action leaves its executor nothing to choose.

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
    /// Goes back unchanged in the outcome.
    pub stamp: Stamp,
    pub step: Step,
}

#[derive(Debug)]
pub enum Step {
    /// It is `urgent` when orders wait for it.
    Resolve {
        urgent: bool,
        kubernetes_version: Option<String>,
    },
    /// It is `urgent` when a caller or an order waits for it. It then replaces a routine one.
    List {
        urgent: bool,
    },
    Probe,
    /// It is `urgent` when the next order waits for it.
    ReadStock {
        urgent: bool,
    },
    Tidy,
    /// Looks for what davit made beside machines.
    Survey,
    /// With `repeat`, an earlier try may have made the machine.
    Create {
        key: Key,
        draft: Draft,
        repeat: bool,
    },
    /// Attaches a canary to its networks, which the rest of its order waits for.
    Attach {
        key: Key,
        machine: Machine,
    },
    Finish {
        key: Key,
        machine: Machine,
    },
    Delete {
        key: Key,
        machine: Machine,
    },
    Confirm {
        key: Key,
        identity: Identity,
    },
    Resize {
        keys: Vec<Key>,
        group: Arc<Group>,
        change: Resize,
    },
}

/// An order, less the user data, which can take a call to Kubernetes to make.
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
    /// A read by id has found the machine, and it is no longer ours.
    Disowned(Key),
    Resized(GroupName, Vec<Key>, Result<Vec<Machine>>),
}
