//! PersistentVolumes and their claims.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;

use super::selectors::node_selector;
use crate::fleet::Record;
use crate::kubernetes::stream::Watched;
use crate::scheduling::{Claim, ObjectName, Volume};

impl Watched for PersistentVolume {
    fn into_record(self) -> Record {
        let name = self.name_any().into();
        let spec = self.spec.unwrap_or_default();

        // A volume keeps its claimRef after the claim has been deleted.
        let phase = self.status.and_then(|status| status.phase);
        let is_released = matches!(phase.as_deref(), Some("Released" | "Failed"));
        let claim = spec.claim_ref.filter(|_| !is_released).map(|claim| {
            let namespace = claim.namespace.unwrap_or_default();
            ObjectName::new(namespace, claim.name.unwrap_or_default())
        });

        let required = spec.node_affinity.and_then(|affinity| affinity.required);
        Record::Volume(Volume {
            name,
            claim,
            affinity: required.map(node_selector),
            is_on_host: spec.local.is_some() || spec.host_path.is_some(),
        })
    }
}

impl Watched for PersistentVolumeClaim {
    fn into_record(self) -> Record {
        let mut owners = self.owner_references().iter();
        let is_ephemeral =
            owners.any(|owner| owner.controller == Some(true) && owner.kind == "Pod");
        Record::Claim(Claim { is_ephemeral })
    }
}
