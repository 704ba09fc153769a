//! Finds an image by id, name, label selector or snapshot description.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;

use super::api::{self, Id, Image, ServerType};
use super::client::{Call, Client};
use crate::backend::{Result, invalid};
use crate::model::{Class, names, nearest};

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
        let now = self.now;
        let mut rejection = None;

        for reference in references {
            for search in searches(reference) {
                let by_description = search == Search::Snapshots;
                let newest_first = self
                    .search(search)
                    .await?
                    .iter()
                    .filter(|image| !by_description || image.description == *reference)
                    .sorted_by_key(|image| Reverse((image.created, image.id)));

                for image in newest_first {
                    let Some(reason) = why_unusable(image, server_type, now) else {
                        return Ok(image.clone());
                    };
                    // The user more likely meant an image of the right architecture, so its reason
                    // wins.
                    if rejection.is_none() || image.architecture == server_type.architecture {
                        rejection = Some(format!("image {reference:?} {reason}"));
                    }
                }
            }
        }

        match rejection {
            Some(rejection) => Err(invalid(rejection)),
            None => Err(invalid(self.describe_miss(references).await?)),
        }
    }

    async fn describe_miss(&mut self, references: &[String]) -> Result<String> {
        let mut titles = Vec::new();
        for search in [Search::System, Search::Snapshots] {
            let images = self.search(search).await?.iter();
            titles.extend(images.map(|image| image.title().to_owned()));
        }

        let quoted = references
            .iter()
            .map(|reference| format!("{reference:?}"))
            .join(" or ");
        let first = references.first().map_or("", String::as_str);
        let suggestions = nearest(first, titles.iter().map(String::as_str));
        Ok(format!(
            "no image has the name, id, labels or description {quoted}; {suggestions}"
        ))
    }

    async fn search(&mut self, search: Search) -> Result<&[Image]> {
        if !self.found.contains_key(&search) {
            let found = self.read(&search).await;
            self.found.insert(search.clone(), found);
        }

        match self.found.get(&search) {
            Some(Ok(images)) => Ok(images),
            Some(Err(error)) => Err(error.clone()),
            None => Ok(&[]),
        }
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

        let is_selector = matches!(search, Search::Selector(_));
        match self.client.all(call).await {
            // Hetzner rejects text that only looked like a selector, and such text matches no
            // image.
            Err(error) if is_selector && error.class == Class::Invalid => Ok(Vec::new()),
            result => result,
        }
    }
}

/// The searches that may find what a reference means, in the order in which they are tried.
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

/// Why a server of this type cannot boot the image, as the end of a sentence about the image.
fn why_unusable(image: &Image, server_type: &ServerType, now: Timestamp) -> Option<String> {
    let ServerType {
        name,
        disk,
        architecture,
        ..
    } = server_type;

    if image.architecture != *architecture {
        return Some(format!(
            "is for {} and {name} is {architecture}; give `image` an entry for each architecture",
            image.architecture
        ));
    }
    if image.status != "available" {
        return Some(format!("is {}; wait until it is available", image.status));
    }

    if let Some(deprecation) = image.deprecation
        && deprecation.unavailable_after <= now
    {
        let day = deprecation.unavailable_after.strftime("%F");
        return Some(format!("was withdrawn on {day}; choose a newer one"));
    }
    if image.disk_size > *disk {
        return Some(format!(
            "needs a disk of {} GB and {name} has {disk} GB; take the snapshot on a smaller server",
            image.disk_size
        ));
    }
    None
}
