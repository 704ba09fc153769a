//! Between the wire's groups, Nodes and instances and the fleet's.

use std::num::NonZeroU32;

use tonic::Status;

use super::wire;
use super::wire::instance_status::InstanceState as WireState;
use crate::fleet::{GroupView, Instance, InstanceState, NodeRef};

const FAKE_NODE_ANNOTATION: &str = "k8s.io/cluster-autoscaler/fake-node-reason";
pub const MAX_ID_BYTES: usize = 1024;
const OUT_OF_RESOURCES: i32 = 1;
const OTHER_ERROR: i32 = 99;

pub fn int32(count: u32) -> i32 {
    i32::try_from(count).unwrap_or(i32::MAX)
}

/// `side` says on which side of zero the delta had to be.
pub fn count(delta: i64, side: &str) -> Result<NonZeroU32, Status> {
    let count = u32::try_from(delta).ok().and_then(NonZeroU32::new);
    count.ok_or_else(|| Status::invalid_argument(format!("the delta must be {side} zero")))
}

pub fn node_group(view: &GroupView) -> wire::NodeGroup {
    wire::NodeGroup {
        id: view.id.to_string(),
        min_size: int32(view.min_size),
        max_size: int32(view.max_size),
        debug: format!("{} ({} to {})", view.id, view.min_size, view.max_size),
    }
}

/// Ids and names are quoted in errors and kept in events, so their length has a bound.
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
    node(given.ok_or_else(|| Status::invalid_argument("the request has no node"))?)
}

pub fn instance(instance: Instance) -> wire::Instance {
    let (state, error) = match instance.state {
        InstanceState::Creating => (WireState::InstanceCreating, None),
        InstanceState::Running => (WireState::InstanceRunning, None),
        InstanceState::Deleting => (WireState::InstanceDeleting, None),
        InstanceState::Failed(error) => (WireState::InstanceCreating, Some(error)),
    };
    let error_info = error.map(|error| wire::InstanceErrorInfo {
        error_code: error.class.name().to_owned(),
        instance_error_class: if error.class.is_shortage() {
            OUT_OF_RESOURCES
        } else {
            OTHER_ERROR
        },
        error_message: error.message,
    });
    wire::Instance {
        id: instance.id,
        status: Some(wire::InstanceStatus {
            instance_state: state.into(),
            error_info,
        }),
    }
}
