//! Filtering, sorting and paging, which all listings share.

use std::cmp::Ordering;

use jiff::Timestamp;

use super::Id;
use super::call::{Answer, Call, Error, Reply};
use super::json::{Json, object};
use super::labels::{Labels, Selector};

const DEFAULT_PAGE_SIZE: usize = 25;
const MAX_PAGE_SIZE: usize = 50;

/// The fields that every resource has, by which listings filter and sort.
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

/// Answers a listing, filtered by name and labels. `resources` must be in ascending order of id.
pub fn list<'a, T: 'a>(
    call: &Call,
    plural: &str,
    resources: impl Iterator<Item = (&'a Identity, &'a T)>,
    render: impl Fn(&T) -> Json,
) -> Answer {
    let selector = Selector::parse(call.get("label_selector").unwrap_or_default())?;
    let name = call.get("name").filter(|name| !name.is_empty());
    let matching = resources.filter(|(identity, _)| {
        name.is_none_or(|name| name == identity.name) && selector.matches(&identity.labels)
    });

    let keys: [SortKey<(&Identity, &T)>; 3] = [
        ("id", |(a, _), (b, _)| a.id.cmp(&b.id)),
        ("name", |(a, _), (b, _)| a.name.cmp(&b.name)),
        ("created", |(a, _), (b, _)| a.created.cmp(&b.created)),
    ];
    page(call, plural, matching.collect(), &keys, |(_, resource)| {
        render(resource)
    })
}

/// Answers with one page of `entries`, which must be in ascending order of id. The API has no
/// cursor, so a page is an offset into the listing as it is now.
pub fn page<T>(
    call: &Call,
    plural: &str,
    mut entries: Vec<T>,
    keys: &[SortKey<T>],
    render: impl Fn(&T) -> Json,
) -> Answer {
    // Hetzner does not document the default order, so a client that relies on ascending ids must
    // fail here.
    entries.reverse();
    sort(call, &mut entries, keys)?;

    let page = positive_number(call, "page")?.unwrap_or(1);
    let size = positive_number(call, "per_page")?
        .unwrap_or(DEFAULT_PAGE_SIZE)
        .min(MAX_PAGE_SIZE);
    let last_page = entries.len().div_ceil(size).max(1);
    let previous_page = if page > 1 { Some(page - 1) } else { None };
    let next_page = if page < last_page {
        Some(page + 1)
    } else {
        None
    };

    let offset = (page - 1).saturating_mul(size);
    let shown = entries.iter().skip(offset).take(size);
    Ok(Reply::Ok(object! {
        plural: Json::list(shown.map(render)),
        "meta": object! {"pagination": object! {
            "page": page,
            "per_page": size,
            "previous_page": previous_page,
            "next_page": next_page,
            "last_page": last_page,
            "total_entries": entries.len(),
        }},
    }))
}

/// Applies the query's `sort` parameters, of which the first is the most significant.
fn sort<T>(call: &Call, entries: &mut [T], keys: &[SortKey<T>]) -> Result<(), Error> {
    let orders: Vec<&str> = call.all("sort").collect();
    for order in orders.into_iter().rev() {
        let (field, direction) = order.split_once(':').unwrap_or((order, "asc"));
        let key = keys.iter().find(|(name, _)| *name == field);

        match (key, direction) {
            (Some((_, compare)), "asc") => entries.sort_by(compare),
            (Some((_, compare)), "desc") => entries.sort_by(|a, b| compare(b, a)),
            _ => return Err(Error::invalid("sort", "not a valid choice")),
        }
    }
    Ok(())
}

/// Reads a number from the query. A zero counts as absent.
fn positive_number(call: &Call, key: &'static str) -> Result<Option<usize>, Error> {
    match call.numbers(key)?.pop() {
        None | Some(0) => Ok(None),
        Some(number) => Ok(Some(usize::try_from(number).unwrap_or(usize::MAX))),
    }
}

/// Answers a request for one resource by its id.
pub fn one(singular: &str, found: Option<Json>) -> Answer {
    let json = found.ok_or_else(|| Error::not_found(singular))?;
    Ok(Reply::Ok(object! {singular: json}))
}
