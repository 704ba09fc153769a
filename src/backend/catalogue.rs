//! The machine types, images and networks that a cloud offers, independent of the config.

use crate::model::{Named, Shape};

/// A machine type in one location.
pub struct ListedType {
    pub machine_type: Named,
    pub location: Named,
    /// `None` if the user chooses the size.
    pub shape: Option<Shape>,
    /// The price, including the usual public address.
    pub hourly: Option<f64>,
    pub currency: Option<String>,
    pub available: Option<bool>,
}

/// The names of what a machine in one location can be given.
#[derive(Default)]
pub struct Choices {
    /// The user's own images come first.
    pub images: Vec<String>,
    /// The images that the cloud publishes, and that have no Kubernetes in them.
    pub stock_images: Vec<String>,
    pub networks: Vec<String>,
    /// The other locations that those networks reach.
    pub nearby_locations: Vec<String>,
    /// The affinity groups that keep their machines on different hosts where they can.
    pub spreading_groups: Vec<String>,
    pub ssh_keys: Vec<String>,
}
