//! The ConfigMap in which operators pause groups and reserve capacity.

use k8s_openapi::api::core::v1::ConfigMap;

use crate::fleet::Record;
use crate::kubernetes::stream::Watched;
use crate::model::Controls;

impl Watched for ConfigMap {
    /// An RBAC rule with `resourceNames` allows a list or a watch only with this field selector.
    const FIELDS: &str = "metadata.name=davit-controls";

    fn into_record(self) -> Record {
        let controls = Controls::parse(&self.data.unwrap_or_default());
        Record::Controls(Box::new(controls))
    }
}
