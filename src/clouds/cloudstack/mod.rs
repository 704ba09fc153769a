//! Apache CloudStack: groups of plain VMs, and the workers of CKS clusters.

mod addresses;
mod api;
mod catalog;
mod choices;
mod cks;
mod client;
mod cloud;
mod create;
mod delete;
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
    // A stock-out shows only in the deploy job.
    late_refusal: Duration::from_millis(1500),
    removes_nodes: false,
    capped_hours: None,
};

/// Every spelling that holds an id at all has it last.
fn claim(provider_id: &str) -> Claim {
    let last = provider_id.rsplit('/').next().unwrap_or_default();
    let id = last.trim().trim_matches(['"', '\'']);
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
