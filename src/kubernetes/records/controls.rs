//! The ConfigMap in which operators pause groups and reserve capacity.

use k8s_openapi::api::core::v1::ConfigMap;

use crate::fleet::Record;
use crate::kubernetes::stream::Watched;
use crate::model::Controls;

impl Watched for ConfigMap {
    /// RBAC can limit a list and a watch to one name only if they select it like this.
    const FIELDS: &str = "metadata.name=davit-controls";

    fn into_record(self) -> Record {
        let controls = Controls::parse(&self.data.unwrap_or_default());
        Record::Controls(Box::new(controls))
    }
}
