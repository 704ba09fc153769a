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
        Ok(self.submit_step(params, None, move |world| {
            if tags
                .iter()
                .any(|(key, value)| key.chars().count().max(value.chars().count()) > 255)
            {
                return Err(ApiError::internal("Data too long for column"));
            }
            for &serial in &serials {
                let present = world.tags_of(kind, serial)?;
                if let Some(key) = tags
                    .keys()
                    .find(|key| present.keys().any(|it| it.eq_ignore_ascii_case(key)))
                {
                    let text = format!(
                        "tag {key} already on {} with id {}",
                        type_name(kind),
                        kind.uuid(serial)
                    );
                    return Err(ApiError::internal(text));
                }
            }
            for serial in serials {
                world.edit_tags(kind, serial, |present| present.extend(tags.clone()));
            }
            Ok(Outcome::success())
        }))
    }

    /// No tags at all means every tag, and a key without a value means any value.
    pub fn delete_tags(&mut self, params: &Params) -> Result<Value> {
        let (kind, serials) = self.tag_targets(params)?;
        let rows: Vec<Pairs> = params.rows("tags").cloned().collect();
        Ok(self.submit_step(params, None, move |world| {
            let named = |key: &String, value: &String| {
                let fits = |row: &Pairs| {
                    row.get("key") == Some(key) && row.get("value").is_none_or(|it| it == value)
                };
                rows.is_empty() || rows.iter().any(fits)
            };
            let mut found = false;
            for &serial in &serials {
                found |= world
                    .tags_of(kind, serial)?
                    .iter()
                    .any(|(key, value)| named(key, value));
            }
            require(
                found,
                "Unable to find any tags which conform to specified delete parameters.",
            )?;
            for serial in serials {
                world.edit_tags(kind, serial, |tags| {
                    tags.retain(|key, value| !named(key, value))
                });
            }
            Ok(Outcome::success())
        }))
    }

    pub fn list_tags(&self, params: &Params) -> Result<Value> {
        let scope = self.scope(params)?;
        let resource = params
            .get("resourceid")
            .map(|id| (Kind::Vm.serial(id), Kind::Address.serial(id)));
        let vms = (self.vms.iter())
            .filter(|(serial, _)| resource.is_none_or(|(vm, _)| vm == Some(**serial)))
            .map(|(serial, vm)| (Kind::Vm, *serial, vm.owner, &vm.tags));
        let addresses = (self.addresses.iter())
            .filter(|(serial, _)| resource.is_none_or(|(_, address)| address == Some(*serial)))
            .map(|(serial, it)| (Kind::Address, serial, it.owner, &it.item.tags));
        let rows = (vms.chain(addresses))
            .filter(|(kind, _, owner, _)| {
                scope.shows(*owner) && params.admits("resourcetype", type_name(*kind))
            })
            .flat_map(|(kind, serial, owner, tags)| {
                tags.iter().map(move |tag| (kind, serial, owner, tag))
            })
            .filter(|(.., (key, value))| {
                params.admits("key", key) && params.admits("value", value)
            });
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

    fn tag_targets(&self, params: &Params) -> Result<(Kind, Vec<usize>)> {
        let name = params.required("resourcetype")?;
        let mut kinds = [Kind::Vm, Kind::Address].into_iter();
        let kind = kinds.find(|kind| type_name(*kind).eq_ignore_ascii_case(name));
        let kind =
            kind.ok_or_else(|| ApiError::invalid(format!("Invalid resource type {name}")))?;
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

pub(super) fn tag_filter(params: &Params) -> Result<Pairs> {
    let pair = |row: &Pairs| match (row.get("key"), row.get("value")) {
        (Some(key), Some(value)) if !value.is_empty() => Ok((key.clone(), value.clone())),
        _ => Err(ApiError::invalid(
            "A tag needs a key and a value that is neither null nor empty",
        )),
    };
    params.rows("tags").map(pair).collect()
}

/// Several pairs in a filter are alternatives.
pub(super) fn matches_any(filter: &Pairs, tags: &Pairs) -> bool {
    let has = |(key, value): (&String, &String)| {
        (tags.iter()).any(|(k, v)| k.eq_ignore_ascii_case(key) && v.eq_ignore_ascii_case(value))
    };
    filter.is_empty() || filter.iter().any(has)
}

fn type_name(kind: Kind) -> &'static str {
    if kind == Kind::Vm {
        "UserVm"
    } else {
        "PublicIpAddress"
    }
}
