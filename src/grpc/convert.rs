//! Converts groups, Nodes and instances between their protobuf form and the fleet's.

use std::num::NonZeroU32;

use tonic::Status;

use super::wire;
use super::wire::instance_status::InstanceState as WireState;
use crate::fleet::{GroupView, Instance, InstanceState, NodeRef};
use crate::model::CloudError;

const FAKE_NODE_ANNOTATION: &str = "k8s.io/cluster-autoscaler/fake-node-reason";
const MAX_ID_BYTES: usize = 1024;

// The values of the autoscaler's `InstanceErrorClass`.
const OUT_OF_RESOURCES: i32 = 1;
const OTHER_ERROR: i32 = 99;

pub fn int32(count: u32) -> i32 {
    i32::try_from(count).unwrap_or(i32::MAX)
}

/// The number of machines that IncreaseSize asks for.
pub fn increase(delta: i32) -> Result<NonZeroU32, Status> {
    positive(delta.into()).ok_or_else(|| Status::invalid_argument("the delta must be above zero"))
}

/// The number of machines that DecreaseTargetSize gives up.
pub fn decrease(delta: i32) -> Result<NonZeroU32, Status> {
    positive(-i64::from(delta))
        .ok_or_else(|| Status::invalid_argument("the delta must be below zero"))
}

fn positive(number: i64) -> Option<NonZeroU32> {
    NonZeroU32::new(u32::try_from(number).ok()?)
}

pub fn node_group(view: &GroupView) -> wire::NodeGroup {
    wire::NodeGroup {
        id: view.id.to_string(),
        min_size: int32(view.min_size),
        max_size: int32(view.max_size),
        debug: format!("{} ({} to {})", view.id, view.min_size, view.max_size),
    }
}

/// Limits the length of an id or a name, because errors quote it and events keep it.
pub fn id(text: &str) -> Result<&str, Status> {
    if text.len() > MAX_ID_BYTES {
        return Err(Status::invalid_argument(format!(
            "an id or a name has {} bytes, and the limit is {MAX_ID_BYTES}",
            text.len()
        )));
    }
    Ok(text)
}

pub fn node(node: wire::ExternalGrpcNode) -> Result<NodeRef, Status> {
    id(&node.name)?;
    id(&node.provider_id)?;

    Ok(NodeRef {
        fake: node.annotations.contains_key(FAKE_NODE_ANNOTATION),
        name: node.name,
        provider_id: node.provider_id,
        labels: node.labels,
    })
}

pub fn required_node(given: Option<wire::ExternalGrpcNode>) -> Result<NodeRef, Status> {
    match given {
        Some(given) => node(given),
        None => Err(Status::invalid_argument("the request has no node")),
    }
}

pub fn instance(instance: Instance) -> wire::Instance {
    let (state, error) = match instance.state {
        InstanceState::Creating => (WireState::InstanceCreating, None),
        InstanceState::Running => (WireState::InstanceRunning, None),
        InstanceState::Deleting => (WireState::InstanceDeleting, None),
        InstanceState::Failed(error) => (WireState::InstanceCreating, Some(error)),
    };

    wire::Instance {
        id: instance.id,
        status: Some(wire::InstanceStatus {
            instance_state: state.into(),
            error_info: error.map(error_info),
        }),
    }
}

fn error_info(error: CloudError) -> wire::InstanceErrorInfo {
    let instance_error_class = if error.class.is_shortage() {
        OUT_OF_RESOURCES
    } else {
        OTHER_ERROR
    };

    wire::InstanceErrorInfo {
        error_code: error.class.name().to_owned(),
        instance_error_class,
        error_message: error.message,
    }
}
