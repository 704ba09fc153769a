//! Why a pod cannot run on a Node. Each text follows the words "pod NAME", and ends with a remedy.

use super::ObjectName;
use crate::model::{Quantity, Taint, Text};

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Misfit {
    #[display("has {_0}, which davit cannot evaluate; drain its Node yourself")]
    Unknown(Text),
    #[display(
        "selects Nodes by {_0}, and the new one would not match; change the pod's selector, or \
         add the label to the group's `labels`"
    )]
    NodeSelector(Text),
    #[display("does not tolerate the taint {_0}; add a toleration, or change the group's `taints`")]
    Taint(Taint),
    #[display(
        "requests {requested} of {resource}, and only {free} would be free; add a larger type to \
         the group, or lower the request"
    )]
    Resource {
        resource: Text,
        requested: Quantity,
        free: Quantity,
    },
    #[display("needs host port {_0}, which another pod would have; move one of them")]
    HostPort(i32),
    #[display("has the claim {_0}, which is not bound to a volume; bind it, or delete the pod")]
    UnboundClaim(ObjectName),
    #[display("has the claim {_0}, which is being deleted; delete the pod")]
    TerminatingClaim(ObjectName),
    #[display(
        "has PersistentVolume {_0}, which the new Node could not reach; keep the volume's location \
         in the group, or move the data and delete the pod"
    )]
    VolumeTopology(Text),
    #[display("would pass the limit of {limit} volumes of {driver} on one Node; move some pods")]
    VolumeLimit { driver: Text, limit: usize },
    #[display(
        "has a pod affinity over {_0} that would not hold; make it preferred, or move the pod"
    )]
    Affinity(Text),
    #[display("is kept off by a pod anti-affinity over {_0}; make it preferred, or move the pod")]
    AntiAffinity(Text),
    #[display(
        "has a topology spread over {_0} that would not hold; raise its `maxSkew`, or use \
         `ScheduleAnyway`"
    )]
    Spread(Text),
    #[display(
        "has a topology spread over {_0}, and the new Node would have no such label; add it to the \
         group's `labels`, or use `ScheduleAnyway`"
    )]
    SpreadLabel(Text),
    #[display(
        "has a topology spread over {_0} that counts the drained Node as empty; set \
         `nodeTaintsPolicy: Honor` in it"
    )]
    SpreadCountsDrainedNode(Text),
}
