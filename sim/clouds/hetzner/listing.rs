//! Filtering, sorting and paging, which all listings share.

use std::cmp::Ordering;

use jiff::Timestamp;

use super::Id;
use super::call::{Answer, Call, Error, Reply};
use super::json::{Json, object};
use super::labels::{Labels, Selector};

const DEFAULT_PAGE_SIZE: usize = 25;
const MAX_PAGE_SIZE: usize = 50;

/// What listings filter and sort by.
#[derive(Clone, Default)]
pub struct Identity {
    pub id: Id,
    pub name: String,
    pub labels: Labels,
    pub created: Timestamp,
}

impl Identity {
    pub fn new(id: Id, name: &str, created: Timestamp) -> Self {
        Self {
            id,
            name: name.to_owned(),
            labels: Labels::new(),
            created,
        }
    }
}

/// A field that `sort` can name, and how it compares.
pub type SortKey<T> = (&'static str, fn(&T, &T) -> Ordering);

/// Lists resources, which come by ascending id.
pub fn list<'a, T: 'a>(
    call: &Call,
    plural: &str,
    resources: impl Iterator<Item = (&'a Identity, &'a T)>,
    render: impl Fn(&T) -> Json,
) -> Answer {
    let selector = Selector::parse(call.get("label_selector").unwrap_or_default())?;
    let name = call.get("name").filter(|name| !name.is_empty());
    let chosen = resources.filter(|(identity, _)| {
        name.is_none_or(|name| name == identity.name) && selector.matches(&identity.labels)
    });
    let keys: [SortKey<(&Identity, &T)>; 3] = [
        ("id", |a, b| a.0.id.cmp(&b.0.id)),
        ("name", |a, b| a.0.name.cmp(&b.0.name)),
        ("created", |a, b| a.0.created.cmp(&b.0.created)),
    ];
    page(call, plural, chosen.collect(), &keys, |entry| {
        render(entry.1)
    })
}

/// One page of `entries`, which come by ascending id. There is no cursor: pages are offsets.
pub fn page<T>(
    call: &Call,
    plural: &str,
    mut entries: Vec<T>,
    keys: &[SortKey<T>],
    render: impl Fn(&T) -> Json,
) -> Answer {
    // The default order is not documented, so a client that counts on ascending ids must fail.
    entries.reverse();
    let orders: Vec<&str> = call.all("sort").collect();
    for order in orders.into_iter().rev() {
        let (field, direction) = order.split_once(':').unwrap_or((order, "asc"));
        match (keys.iter().find(|(name, _)| *name == field), direction) {
            (Some((_, compare)), "asc") => entries.sort_by(compare),
            (Some((_, compare)), "desc") => entries.sort_by(|a, b| compare(b, a)),
            _ => return Err(Error::invalid("sort", "not a valid choice")),
        }
    }

    let number = |key| {
        let last = call.numbers(key)?.pop().filter(|&number| number > 0);
        Ok::<_, Error>(last.map(|number| usize::try_from(number).unwrap_or(usize::MAX)))
    };
    let page = number("page")?.unwrap_or(1);
    let size = number("per_page")?.map_or(DEFAULT_PAGE_SIZE, |size| size.min(MAX_PAGE_SIZE));
    let last = entries.len().div_ceil(size).max(1);
    let shown = entries
        .iter()
        .skip((page - 1).saturating_mul(size))
        .take(size);
    Ok(Reply::Ok(object! {
        plural: Json::list(shown.map(render)),
        "meta": object! {"pagination": object! {
            "page": page,
            "per_page": size,
            "previous_page": (page > 1).then(|| page - 1),
            "next_page": (page < last).then(|| page + 1),
            "last_page": last,
            "total_entries": entries.len(),
        }},
    }))
}

/// The answer to a get by id.
pub fn one(singular: &str, found: Option<Json>) -> Answer {
    let json = found.ok_or_else(|| Error::not_found(singular))?;
    Ok(Reply::Ok(object! {singular: json}))
}
