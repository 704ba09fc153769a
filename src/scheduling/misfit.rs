//! Why a pod cannot run on a Node. Each text follows the words "pod NAME", and ends with a remedy.

use super::ObjectName;
use crate::model::{Quantity, Taint, Text};

/// The variants' names appear as `cause` in the JSON of `davit why`, so they must not change.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Misfit {
    #[display("uses {_0}, which davit cannot evaluate; drain its Node with `kubectl drain`")]
    Unknown(Text),

    #[display(
        "has a node selector or affinity on {_0} that the new Node would not match; change it, or \
         change the group's `labels`, types or locations"
    )]
    NodeSelector(Text),

    #[display("does not tolerate the taint {_0}; add a toleration, or change the group's `taints`")]
    Taint(Taint),

    #[display(
        "requests {requested} of {resource}, and only {free} would be free; add a larger machine \
         type to the group, or lower the request"
    )]
    Resource {
        resource: Text,
        requested: Quantity,
        free: Quantity,
    },

    #[display("needs host port {_0}, which another pod on that Node would use; move one of them")]
    HostPort(i32),

    #[display(
        "uses PersistentVolumeClaim {_0}, which is not bound to a volume; bind it, or delete the pod"
    )]
    UnboundClaim(ObjectName),

    #[display("uses PersistentVolumeClaim {_0}, which is being deleted; delete the pod")]
    TerminatingClaim(ObjectName),

    #[display(
        "uses PersistentVolume {_0}, whose node affinity the new Node would not match; keep the \
         volume's location in the group, or move the data and delete the pod"
    )]
    VolumeTopology(Text),

    #[display(
        "would exceed the limit of {limit} volumes of {driver} on one Node; move some pods with such \
         volumes to other Nodes"
    )]
    VolumeLimit { driver: Text, limit: usize },

    #[display(
        "has a required pod affinity on {_0} that would not be met; make it preferred, or move the \
         pod"
    )]
    Affinity(Text),

    #[display(
        "would violate a required pod anti-affinity on {_0}; make it preferred, or move the pod"
    )]
    AntiAffinity(Text),

    #[display(
        "would violate its topology spread constraint on {_0}; raise its `maxSkew`, or use \
         `ScheduleAnyway`"
    )]
    Spread(Text),

    #[display(
        "has a topology spread constraint on {_0}, and the new Node would not have that label; add \
         it to the group's `labels`, or use `ScheduleAnyway`"
    )]
    SpreadLabel(Text),

    #[display(
        "has a topology spread constraint on {_0} that counts the drained Node as an empty domain; \
         set `nodeTaintsPolicy: Honor` in the constraint"
    )]
    SpreadCountsDrainedNode(Text),
}
