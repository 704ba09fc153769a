//! What all list commands share: the filter by owner, paging, and common fields.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::catalog::{Catalog, Entry, Owner};
use super::error::{ApiError, Result, require};
use super::ids::Kind;
use super::params::Params;
use super::world::World;

/// The owners whose objects a listing shows.
#[derive(Clone, Copy)]
pub(super) enum Scope {
    One(Owner),
    AllProjects { include_account: bool },
}

impl Scope {
    pub fn shows(self, owner: Owner) -> bool {
        match self {
            Self::One(only) => only == owner,
            Self::AllProjects { include_account } => include_account || owner.is_some(),
        }
    }
}

impl World {
    pub fn scope(&self, params: &Params) -> Result<Scope> {
        if params.get("projectid") == Some("-1") {
            let include_account = params.flag("listall") == Some(true);
            return Ok(Scope::AllProjects { include_account });
        }
        self.id(params, "projectid", Kind::Project).map(Scope::One)
    }

    /// The entries that pass the `id` and `keyword` filters.
    pub fn search<'a, T>(
        &self,
        params: &'a Params,
        catalog: &'a Catalog<T>,
    ) -> Result<impl Iterator<Item = (usize, &'a Entry<T>)> + use<'a, T>> {
        let id = self.id(params, "id", catalog.kind)?;
        let found: Vec<_> = catalog
            .iter()
            .filter(|(serial, entry)| passes(id, *serial) && params.matches_keyword(&entry.name))
            .collect();
        Ok(found.into_iter())
    }

    /// Counts all `rows`, and renders those on the page.
    pub fn page<T>(
        &self,
        params: &Params,
        key: &str,
        rows: impl Iterator<Item = T>,
        render: impl Fn(T) -> Value,
    ) -> Result<Value> {
        let (skip, size) = self.page_bounds(params)?;

        let mut count = 0;
        let mut page = Vec::new();
        for row in rows {
            if count >= skip && page.len() < size {
                page.push(render(row));
            }
            count += 1;
        }

        let mut reply = json!({});
        if count > 0 {
            reply["count"] = count.into();
        }
        if !page.is_empty() {
            reply[key] = page.into();
        }
        Ok(reply)
    }

    /// How many rows to skip, and how many to show at most.
    fn page_bounds(&self, params: &Params) -> Result<(usize, usize)> {
        let limit = self.settings.page_limit;
        let page = params.number::<i32>("page")?;
        let size = params.number::<i32>("pagesize")?;

        let (page, size) = match (page, size) {
            (None, None) => return Ok((0, limit)),
            (None, Some(-1)) => return Ok((0, usize::MAX)),
            (Some(_), Some(-1)) => {
                let text = "Can't specify \"page\" parameter when \"pagesize\" is -1 (Unlimited)";
                return Err(ApiError::new(431, text));
            }
            (Some(page), Some(size)) => (page, size),
            _ => {
                let text = "\"page\" and \"pagesize\" parameters should be specified together";
                return Err(ApiError::new(431, text));
            }
        };
        require(
            page > 0 && size > 0,
            "Page and page size must be natural numbers",
        )?;

        let size = size as usize;
        if size > limit {
            let text = format!("Page size can't exceed max allowed page size value: {limit}");
            return Err(ApiError::invalid(text));
        }
        Ok(((page as usize - 1) * size, size))
    }

    /// Adds the fields that name an object's owner.
    pub fn with_owner(&self, owner: Owner, mut object: Value) -> Value {
        match owner {
            None => object["account"] = "tenant".into(),
            Some(project) => {
                object["projectid"] = Kind::Project.uuid(project).into();
                object["project"] = self.projects[project].name.as_str().into();
            }
        }
        object["domain"] = "ROOT".into();
        object
    }
}

/// Whether the filter is absent or equal to `value`.
pub(super) fn passes<T: PartialEq>(filter: Option<T>, value: T) -> bool {
    filter.is_none_or(|wanted| wanted == value)
}

pub(super) fn time(at: Timestamp) -> String {
    at.strftime("%Y-%m-%dT%H:%M:%S+0000").to_string()
}

pub(super) fn extend(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more);
    }
}

/// Removes null fields at every depth, as CloudStack does in its replies.
pub(super) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
