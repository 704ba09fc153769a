//! System images and snapshots.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;

use super::Id;
use super::call::{Answer, Call, Error, Reference};
use super::catalogue::{Deprecation, ServerType};
use super::json::{Json, object, time};
use super::listing::{self, Identity};
use super::project::Project;

#[derive(Clone)]
pub struct Image {
    /// A snapshot has an empty name, which the API shows as null.
    pub identity: Identity,
    pub description: String,
    pub architecture: String,
    pub disk_gb: u64,
    pub ready: bool,
    pub deprecation: Option<Deprecation>,
}

pub static SYSTEM_IMAGES: LazyLock<BTreeMap<Id, Arc<Image>>> = LazyLock::new(|| {
    let names = [
        "ubuntu-22.04",
        "ubuntu-24.04",
        "ubuntu-26.04",
        "debian-12",
        "debian-13",
        "fedora-44",
    ];
    let pairs = names
        .into_iter()
        .flat_map(|name| [(name, "x86"), (name, "arm")]);
    let images = pairs.zip(161_547_267..).map(|((name, architecture), id)| {
        let image = Image {
            identity: Identity::new(id, name, Timestamp::constant(1_777_593_600, 0)),
            description: name.replace('-', " "),
            architecture: architecture.to_owned(),
            disk_gb: 5,
            ready: true,
            deprecation: None,
        };
        (id, Arc::new(image))
    });
    images.collect()
});

impl Image {
    pub fn is_snapshot(&self) -> bool {
        self.identity.name.is_empty()
    }

    fn kind(&self) -> &'static str {
        if self.is_snapshot() {
            "snapshot"
        } else {
            "system"
        }
    }

    fn status(&self) -> &'static str {
        if self.ready { "available" } else { "creating" }
    }

    pub fn json(&self) -> Json {
        let name = &self.identity.name;
        let system = name.split_once('-');
        object! {
            "id": self.identity.id,
            "type": self.kind(),
            "status": self.status(),
            "name": (!self.is_snapshot()).then_some(name),
            "description": self.description,
            "architecture": self.architecture,
            "os_flavor": system.map_or("unknown", |(flavor, _)| flavor),
            "os_version": system.map(|(_, version)| version),
            "disk_size": self.disk_gb,
            "image_size": self.is_snapshot().then_some(1.5),
            "created": time(self.identity.created),
            "created_from": (),
            "bound_to": (),
            "deleted": (),
            "deprecation": Deprecation::json(self.deprecation),
            "labels": self.identity.labels,
            "protection": object! {"delete": false},
            "rapid_deploy": (!self.is_snapshot()),
        }
    }
}

impl Project {
    /// The images that have not been withdrawn.
    fn current_images(&self) -> impl Iterator<Item = &Image> {
        let images = self.images.values().map(Arc::as_ref);
        images.filter(|image| !Deprecation::has_passed(image.deprecation, self.now))
    }

    pub fn list_images(&self, call: &Call) -> Answer {
        call.check_choice("architecture", &["x86", "arm"])?;
        call.check_choice("type", &["system", "app", "snapshot", "backup"])?;
        call.check_choice("status", &["available", "creating", "unavailable"])?;
        let deprecated_too = call.get("include_deprecated");
        let deprecated_too = deprecated_too.is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
        let images = self.current_images().filter(|image| {
            (deprecated_too || image.deprecation.is_none())
                && call.admits("architecture", &image.architecture)
                && call.admits("type", image.kind())
                && call.admits("status", image.status())
        });
        listing::list(
            call,
            "images",
            images.map(|i| (&i.identity, i)),
            Image::json,
        )
    }

    /// The image that a create of `server_type` means.
    pub fn image_for(&self, wanted: &Reference, server_type: &ServerType) -> Result<Id, Error> {
        let fits = |image: &Image| image.architecture == server_type.architecture();
        let images = self.current_images();
        let named = images.filter(|image| wanted.is(image.identity.id, &image.identity.name));
        let fault = match named.max_by_key(|image| fits(image)) {
            None => "image not found",
            Some(image) if !fits(image) => "image has the wrong architecture for the server type",
            Some(image) if !image.ready => "image is not available",
            Some(image) if image.disk_gb > server_type.disk_gb => {
                "image disk is bigger than server type disk"
            }
            Some(image) => return Ok(image.identity.id),
        };
        Err(Error::invalid("image", fault))
    }
}
