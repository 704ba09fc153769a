//! SSH keys and placement groups.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::Id;
use super::call::{Answer, Call, Error, Reply};
use super::json::{Json, object, time};
use super::labels::{self, Labels};
use super::listing::{self, Identity};
use super::project::Project;

const MAX_PLACEMENT_GROUPS: usize = 50;
const MAX_PLACEMENT_GROUP_MEMBERS: usize = 10;

pub struct PlacementGroup {
    pub identity: Identity,
    pub servers: BTreeSet<Id>,
}

impl PlacementGroup {
    pub fn new(identity: Identity) -> Self {
        Self {
            identity,
            servers: BTreeSet::new(),
        }
    }
}

pub fn placement_group_json(PlacementGroup { identity, servers }: &PlacementGroup) -> Json {
    object! {
        "id": identity.id,
        "name": identity.name,
        "labels": identity.labels,
        "created": time(identity.created),
        "type": "spread",
        "servers": servers,
    }
}

fn fingerprint(key: &Identity) -> String {
    let bytes = u128::from(key.id).to_be_bytes();
    bytes.map(|byte| format!("{byte:02x}")).join(":")
}

pub fn ssh_key_json(key: &Identity) -> Json {
    object! {
        "id": key.id,
        "name": key.name,
        "labels": key.labels,
        "created": time(key.created),
        "fingerprint": fingerprint(key),
        "public_key": format!("ssh-ed25519 AAAA{}", key.id),
    }
}

#[derive(Deserialize)]
struct NewPlacementGroup {
    name: String,
    #[serde(rename = "type")]
    kind: String,
    labels: Option<Labels>,
}

impl Project {
    pub fn list_ssh_keys(&self, call: &Call) -> Answer {
        let keys = self
            .ssh_keys
            .values()
            .filter(|key| call.passes_filter("fingerprint", &fingerprint(key)))
            .map(|key| (key, key));
        listing::list(call, "ssh_keys", keys, ssh_key_json)
    }

    pub fn create_placement_group(&mut self, call: &Call) -> Answer {
        let NewPlacementGroup { name, kind, labels } = call.input()?;
        let labels = labels.unwrap_or_default();
        labels::check(&labels)?;
        if name.is_empty() {
            return Err(Error::invalid("name", "name must not be empty"));
        }
        if kind != "spread" {
            return Err(Error::invalid("type", "not a valid choice"));
        }

        let mut groups = self.placement_groups.values();
        if groups.any(|group| group.identity.name == name) {
            return Err(Error::name_taken("placement_group"));
        }
        if self.placement_groups.len() >= MAX_PLACEMENT_GROUPS {
            return Err(Error::limit(
                "placement_group_limit",
                "placement group limit reached",
            ));
        }

        let group = PlacementGroup::new(self.new_identity(&name, labels));
        let reply = object! {"placement_group": placement_group_json(&group), "action": ()};
        self.placement_groups.insert(group.identity.id, group);
        Ok(Reply::Created(reply))
    }

    pub fn delete_placement_group(&mut self, call: &Call) -> Answer {
        if !self.placement_group(call.id)?.servers.is_empty() {
            // Hetzner does not document this case. A refusal is the harder outcome for a client.
            return Err(Error::new(
                422,
                "service_error",
                "placement group contains servers",
            ));
        }

        self.placement_groups.remove(&call.id);
        Ok(Reply::NoContent)
    }

    /// Checks that the group exists and can take one more server.
    pub fn check_placement_group(&self, id: Id) -> Result<(), Error> {
        if self.placement_group(id)?.servers.len() < MAX_PLACEMENT_GROUP_MEMBERS {
            return Ok(());
        }
        // Hetzner does not document the HTTP status of this error.
        Err(Error::new(
            422,
            "placement_group_member_limit_reached",
            "placement group is full",
        ))
    }

    fn placement_group(&self, id: Id) -> Result<&PlacementGroup, Error> {
        self.placement_groups
            .get(&id)
            .ok_or_else(|| Error::not_found("placement_group"))
    }
}
