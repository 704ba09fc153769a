//! Tags on VMs and public addresses.

use serde_json::{Value, json};

use super::catalog::Owner;
use super::error::{ApiError, Result, require};
use super::ids::Kind;
use super::jobs::Outcome;
use super::params::{Pairs, Params};
use super::world::World;

impl World {
    pub fn create_tags(&mut self, params: &Params) -> Result<Value> {
        let (kind, serials) = self.tag_targets(params)?;
        let tags = tag_filter(params)?;
        require(
            !tags.is_empty(),
            "Unable to execute API command createtags due to missing parameter tags",
        )?;

        let reply = self.submit_step(params, None, move |world| {
            world.check_new_tags(kind, &serials, &tags)?;
            for serial in serials {
                world.edit_tags(kind, serial, |present| present.extend(tags.clone()));
            }
            Ok(Outcome::success())
        });
        Ok(reply)
    }

    fn check_new_tags(&self, kind: Kind, serials: &[usize], tags: &Pairs) -> Result<()> {
        let mut texts = tags.keys().chain(tags.values());
        if texts.any(|text| text.chars().count() > 255) {
            return Err(ApiError::internal("Data too long for column"));
        }

        for &serial in serials {
            let present = self.tags_of(kind, serial)?;
            for key in tags.keys() {
                if present.keys().any(|other| other.eq_ignore_ascii_case(key)) {
                    let id = kind.uuid(serial);
                    let text = format!("tag {key} already on {} with id {id}", type_name(kind));
                    return Err(ApiError::internal(text));
                }
            }
        }
        Ok(())
    }

    pub fn delete_tags(&mut self, params: &Params) -> Result<Value> {
        let (kind, serials) = self.tag_targets(params)?;
        let rows: Vec<Pairs> = params.rows("tags").cloned().collect();

        let reply = self.submit_step(params, None, move |world| {
            let mut found = false;
            for &serial in &serials {
                let tags = world.tags_of(kind, serial)?;
                found |= tags
                    .iter()
                    .any(|(key, value)| is_selected(&rows, key, value));
            }
            require(
                found,
                "Unable to find any tags which conform to specified delete parameters.",
            )?;

            for serial in serials {
                world.edit_tags(kind, serial, |tags| {
                    tags.retain(|key, value| !is_selected(&rows, key, value));
                });
            }
            Ok(Outcome::success())
        });
        Ok(reply)
    }

    pub fn list_tags(&self, params: &Params) -> Result<Value> {
        let scope = self.scope(params)?;
        let resource_id = params.get("resourceid");

        let vms = self
            .vms
            .iter()
            .map(|(serial, vm)| (Kind::Vm, *serial, vm.owner, &vm.tags));
        let addresses = self
            .addresses
            .iter()
            .map(|(serial, entry)| (Kind::Address, serial, entry.owner, &entry.item.tags));

        let mut rows = Vec::new();
        for (kind, serial, owner, tags) in vms.chain(addresses) {
            let is_wanted = !tags.is_empty()
                && scope.shows(owner)
                && params.passes_filter("resourcetype", type_name(kind))
                && resource_id.is_none_or(|id| id == kind.uuid(serial));
            if !is_wanted {
                continue;
            }

            for (key, value) in tags {
                if params.passes_filter("key", key) && params.passes_filter("value", value) {
                    rows.push((kind, serial, owner, (key, value)));
                }
            }
        }

        let rows = rows.into_iter();
        self.page(params, "tag", rows, |(kind, serial, owner, tag)| {
            self.tag_json(kind, &kind.uuid(serial), owner, tag)
        })
    }

    pub fn tags_json(&self, kind: Kind, id: &str, owner: Owner, tags: &Pairs) -> Value {
        tags.iter()
            .map(|tag| self.tag_json(kind, id, owner, tag))
            .collect()
    }

    fn tag_json(
        &self,
        kind: Kind,
        id: &str,
        owner: Owner,
        (key, value): (&String, &String),
    ) -> Value {
        let tag =
            json!({"key": key, "value": value, "resourcetype": type_name(kind), "resourceid": id});
        self.with_owner(owner, tag)
    }

    /// The kind and the serial numbers of the resources whose tags a request changes.
    fn tag_targets(&self, params: &Params) -> Result<(Kind, Vec<usize>)> {
        let name = params.required("resourcetype")?;
        let kind = [Kind::Vm, Kind::Address]
            .into_iter()
            .find(|kind| type_name(*kind).eq_ignore_ascii_case(name))
            .ok_or_else(|| ApiError::invalid(format!("Invalid resource type {name}")))?;

        params.required("resourceids")?;
        Ok((kind, self.ids(params, "resourceids", kind)?))
    }

    fn tags_of(&self, kind: Kind, serial: usize) -> Result<&Pairs> {
        let tags = match kind {
            Kind::Vm => self.vms.get(&serial).map(|vm| &vm.tags),
            _ => {
                let address = &self.addresses[serial].item;
                address.allocated.map(|_| &address.tags)
            }
        };

        tags.ok_or_else(|| {
            ApiError::invalid(format!(
                "Unable to find resource by uuid {}",
                kind.uuid(serial)
            ))
        })
    }

    fn edit_tags(&mut self, kind: Kind, serial: usize, edit: impl FnOnce(&mut Pairs)) {
        match kind {
            Kind::Vm => self.update_vm(serial, |vm| edit(&mut vm.tags)),
            _ => edit(&mut self.addresses[serial].item.tags),
        }
    }
}

/// Reads the `tags[n].key` and `tags[n].value` parameters.
pub(super) fn tag_filter(params: &Params) -> Result<Pairs> {
    let pair = |row: &Pairs| match (row.get("key"), row.get("value")) {
        (Some(key), Some(value)) if !value.is_empty() => Ok((key.clone(), value.clone())),
        _ => Err(ApiError::invalid(
            "A tag needs a key and a value that is neither null nor empty",
        )),
    };
    params.rows("tags").map(pair).collect()
}

/// Whether the filter is empty or `tags` has one of its pairs. CloudStack treats the pairs of a
/// filter as alternatives.
pub(super) fn matches_any(filter: &Pairs, tags: &Pairs) -> bool {
    if filter.is_empty() {
        return true;
    }

    filter.iter().any(|(wanted_key, wanted_value)| {
        tags.iter().any(|(key, value)| {
            key.eq_ignore_ascii_case(wanted_key) && value.eq_ignore_ascii_case(wanted_value)
        })
    })
}

/// Whether the rows of a `deleteTags` request select a tag. A request without rows selects every
/// tag, and a row without a value selects its key with any value.
fn is_selected(rows: &[Pairs], key: &str, value: &str) -> bool {
    if rows.is_empty() {
        return true;
    }

    rows.iter().any(|row| {
        row.get("key").is_some_and(|wanted| wanted == key)
            && row.get("value").is_none_or(|wanted| wanted == value)
    })
}

fn type_name(kind: Kind) -> &'static str {
    if kind == Kind::Vm {
        "UserVm"
    } else {
        "PublicIpAddress"
    }
}
