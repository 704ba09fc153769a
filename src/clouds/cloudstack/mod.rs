//! The backend for Apache CloudStack. A group consists either of plain VMs, or of the workers of a
//! CloudStack Kubernetes Service (CKS) cluster.

mod addresses;
mod api;
mod catalog;
mod choices;
mod cks;
mod client;
mod cloud;
mod create;
mod delete;
mod deploys;
mod finish;
pub mod ini;
mod inspect;
mod inventory;
mod labels;
mod ownership;
mod pool;
mod refusal;
mod resolve;
mod selection;
mod settings;
mod sign;
mod sizing;
mod tags;
mod templates;
#[cfg(all(test, feature = "sim"))]
mod tests;
mod throttle;
mod user_data;

use std::time::Duration;

use crate::model::{Claim, Dialect};
pub use settings::{AccountSection, GroupSection, read};

static DIALECT: Dialect = Dialect {
    kind: "cloudstack",
    provider_id: "external-cloudstack://{id}",
    afterburn_id: "CLOUDSTACK_INSTANCE_ID",
    afterburn_providers: Some(("cloudstack-metadata", "cloudstack-configdrive")),
    claim,
    // CloudStack accepts a deploy that it has no capacity for, and only the job then fails.
    late_refusal: Duration::from_millis(1500),
    removes_nodes: false,
    capped_hours: None,
};

/// Finds the VM's id in a providerID. Every form that has an id has it as the last path segment.
fn claim(provider_id: &str) -> Claim {
    let last_segment = provider_id.rsplit('/').next().unwrap_or_default();
    let id = last_segment.trim().trim_matches(['"', '\'']);

    if is_uuid(id) {
        Claim::Machine(id.to_ascii_lowercase())
    } else {
        Claim::Nothing
    }
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}
