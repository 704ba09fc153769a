//! Finds an image by id, name, label selector or snapshot description.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;

use super::api::{self, Id, Image, ServerType};
use super::client::{Call, Client};
use crate::backend::Result;
use crate::model::{Class, CloudError, names, nearest};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Search {
    Id(Id),
    Name(String),
    Selector(String),
    Snapshots,
    System,
}

/// Makes each search once, however many groups share it.
pub struct Images<'a> {
    client: &'a Client,
    now: Timestamp,
    found: BTreeMap<Search, Result<Vec<Image>>>,
}

impl<'a> Images<'a> {
    pub fn new(client: &'a Client, now: Timestamp) -> Self {
        Self {
            client,
            now,
            found: BTreeMap::new(),
        }
    }

    /// The newest usable image of the first reference that has one.
    pub async fn choose(
        &mut self,
        references: &[String],
        server_type: &ServerType,
    ) -> Result<Image> {
        let (now, mut objection) = (self.now, None);
        for reference in references {
            for search in searches(reference) {
                let by_description = search == Search::Snapshots;
                let found = self.search(search).await?.iter();
                let found = found.filter(|it| !by_description || it.description == *reference);
                for image in found.sorted_by_key(|it| Reverse((it.created, it.id))) {
                    match objection_to(image, server_type, now) {
                        None => return Ok(image.clone()),
                        // One for the right architecture is the likelier to be meant.
                        Some(reason) if image.architecture == server_type.architecture => {
                            objection = Some(format!("image {reference:?} {reason}"));
                        }
                        Some(reason) => {
                            objection.get_or_insert(format!("image {reference:?} {reason}"));
                        }
                    }
                }
            }
        }
        let message = match objection {
            Some(objection) => objection,
            None => self.describe_miss(references).await?,
        };
        Err(CloudError::new(Class::Invalid, message))
    }

    async fn describe_miss(&mut self, references: &[String]) -> Result<String> {
        let mut titles = Vec::new();
        for search in [Search::System, Search::Snapshots] {
            let images = self.search(search).await?.iter();
            titles.extend(images.map(|image| image.title().to_owned()));
        }
        let quoted = references.iter().map(|it| format!("{it:?}")).join(" or ");
        let first = references.first().map_or("", String::as_str);
        Ok(format!(
            "no image has the name, id, labels or description {quoted}; {}",
            nearest(first, titles.iter().map(String::as_str))
        ))
    }

    async fn search(&mut self, search: Search) -> Result<&[Image]> {
        if !self.found.contains_key(&search) {
            let found = self.read(&search).await;
            self.found.insert(search.clone(), found);
        }
        let found = self.found.get(&search);
        found.map_or(Ok(&[]), |found| found.as_deref().map_err(Clone::clone))
    }

    async fn read(&self, search: &Search) -> Result<Vec<Image>> {
        let list = Call::new("GET /images").oldest_first();
        let call = match search {
            Search::Id(id) => {
                let call = Call::new("GET /images/{id}").id(*id);
                return Ok(Vec::from_iter(self.client.one("image", call).await?));
            }
            Search::Name(name) => list.with("name", name).with("include_deprecated", true),
            Search::Selector(labels) => {
                list.with("type", "snapshot").with("label_selector", labels)
            }
            Search::Snapshots => list.with("type", "snapshot"),
            Search::System => list.with("type", "system"),
        };
        match (self.client.all(call).await, search) {
            // The text only looked like a selector.
            (Err(error), Search::Selector(_)) if error.class == Class::Invalid => Ok(Vec::new()),
            (images, _) => images,
        }
    }
}

/// What a reference may mean, in order.
fn searches(reference: &str) -> Vec<Search> {
    let selector = Search::Selector(reference.to_owned());
    if let Some(id) = api::parse_id(reference) {
        vec![Search::Id(id)]
    } else if names::check_label_key(reference).is_ok() {
        let name = Search::Name(reference.to_lowercase());
        vec![name, Search::Snapshots, selector]
    } else if reference.contains(['=', '!', '(', ',']) {
        vec![selector, Search::Snapshots]
    } else {
        vec![Search::Snapshots]
    }
}

fn objection_to(image: &Image, server_type: &ServerType, now: Timestamp) -> Option<String> {
    let ServerType { name, disk, .. } = server_type;
    let end = image.deprecation.map(|it| it.unavailable_after);
    if image.architecture != server_type.architecture {
        let (has, needs) = (&image.architecture, &server_type.architecture);
        Some(format!(
            "is for {has} and {name} is {needs}; give `image` an entry for each architecture"
        ))
    } else if image.status != "available" {
        let status = &image.status;
        Some(format!("is {status}; wait until it is available"))
    } else if let Some(end) = end.filter(|end| *end <= now) {
        let day = end.strftime("%F");
        Some(format!("was withdrawn on {day}; choose a newer one"))
    } else if image.disk_size > *disk {
        let needs = image.disk_size;
        Some(format!(
            "needs a disk of {needs} GB and {name} has {disk}; take the snapshot on a smaller server"
        ))
    } else {
        None
    }
}
