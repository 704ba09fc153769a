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

    let mut images = BTreeMap::new();
    let mut id = 161_547_267;
    for name in names {
        for architecture in ["x86", "arm"] {
            let image = Image {
                identity: Identity::new(id, name, Timestamp::constant(1_777_593_600, 0)),
                description: name.replace('-', " "),
                architecture: architecture.to_owned(),
                disk_gb: 5,
                ready: true,
                deprecation: None,
            };
            images.insert(id, Arc::new(image));
            id += 1;
        }
    }
    images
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
        let flavor_and_version = self.identity.name.split_once('-');
        let (name, image_size) = if self.is_snapshot() {
            (None, Some(1.5))
        } else {
            (Some(&self.identity.name), None)
        };

        object! {
            "id": self.identity.id,
            "type": self.kind(),
            "status": self.status(),
            "name": name,
            "description": self.description,
            "architecture": self.architecture,
            "os_flavor": flavor_and_version.map_or("unknown", |(flavor, _)| flavor),
            "os_version": flavor_and_version.map(|(_, version)| version),
            "disk_size": self.disk_gb,
            "image_size": image_size,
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
        self.images
            .values()
            .map(Arc::as_ref)
            .filter(|image| !Deprecation::has_passed(image.deprecation, self.now))
    }

    pub fn list_images(&self, call: &Call) -> Answer {
        call.check_choice("architecture", &["x86", "arm"])?;
        call.check_choice("type", &["system", "app", "snapshot", "backup"])?;
        call.check_choice("status", &["available", "creating", "unavailable"])?;
        let include_deprecated = call
            .get("include_deprecated")
            .is_some_and(|flag| flag.eq_ignore_ascii_case("true"));

        let images = self
            .current_images()
            .filter(|image| {
                (include_deprecated || image.deprecation.is_none())
                    && call.passes_filter("architecture", &image.architecture)
                    && call.passes_filter("type", image.kind())
                    && call.passes_filter("status", image.status())
            })
            .map(|image| (&image.identity, image));
        listing::list(call, "images", images, Image::json)
    }

    /// Finds the image from which to create a server of this type. Images share a name across
    /// architectures and builds, so a name means the newest build for the type's architecture.
    pub fn image_for(&self, wanted: &Reference, server_type: &ServerType) -> Result<Id, Error> {
        let fits = |image: &Image| image.architecture == server_type.architecture();
        let best = self
            .current_images()
            .filter(|image| wanted.refers_to(image.identity.id, &image.identity.name))
            .max_by_key(|image| fits(image));

        let message = match best {
            None => "image not found",
            Some(image) if !fits(image) => "image has the wrong architecture for the server type",
            Some(image) if !image.ready => "image is not available",
            Some(image) if image.disk_gb > server_type.disk_gb => {
                "image disk is bigger than server type disk"
            }
            Some(image) => return Ok(image.identity.id),
        };
        Err(Error::invalid("image", message))
    }
}
