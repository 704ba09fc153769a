//! Renders a group's user data for made-up machines, to check it before any cloud has been queried.
//!
//! Each value that a cloud will supply has its greatest possible length here, so that real user
//! data is never larger than the sample.

use std::sync::Arc;

use super::join::MAX_CLUSTER_HASHES;
use super::{RenderError, Source};
use crate::model::{Arch, Gpu, Group, JoinCredentials, Named, Offer, Shape, Subject};

/// The limit of host names and label values.
const LABEL_CHARS: usize = 63;
/// CloudStack's limit for the names of zones and offerings.
const CLOUD_NAME_CHARS: usize = 255;
/// Labels that a template may look up by name.
const WELL_KNOWN_LABELS: [&str; 3] = [
    "node.kubernetes.io/instance-type",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];
/// No cloud sets this many labels beside the well-known ones.
const OTHER_LABELS: usize = 8;

/// The largest user data of any member, or the reason why some member can have none.
pub fn largest(source: &Source, group: &Group) -> Result<Arc<[u8]>, RenderError> {
    // The config may give a short id where the user data gets a long name. A template may reject
    // these made-up names, so a failure with them does not count.
    let long_name = "x".repeat(CLOUD_NAME_CHARS);
    let mut largest = largest_of_member(source, group, &long_name, &long_name).unwrap_or_default();

    let mut members = Vec::new();
    for pair in &group.pairs {
        members.push((&pair.machine_type, &pair.location));
    }
    // The types that meet a group's requirements are not known yet, so any type has to work.
    if let Some(requirements) = &group.requirements {
        for location in &requirements.locations {
            members.push((&long_name, location));
        }
    }

    for (machine_type, location) in members {
        let bytes = largest_of_member(source, group, machine_type, location)?;
        if bytes.len() >= largest.len() {
            largest = bytes;
        }
    }
    Ok(largest)
}

/// Tries each architecture with and without a GPU.
///
/// It fails only if all of these fail, because a template need not handle an architecture that the
/// type does not have.
fn largest_of_member(
    source: &Source,
    group: &Group,
    machine_type: &str,
    location: &str,
) -> Result<Arc<[u8]>, RenderError> {
    let name = "x".repeat(LABEL_CHARS);
    let credentials = JoinCredentials {
        token: "sample.0123456789abcdef".into(),
        ca_cert_hashes: vec![format!("sha256:{}", "0".repeat(64)); MAX_CLUSTER_HASHES],
    };
    let render = |offer: Offer| {
        source.render(&Subject {
            name: &name,
            group,
            offer: &offer,
            credentials: Some(&credentials),
        })
    };

    let [mut largest, others @ ..] = offers(machine_type, location).map(render);
    for bytes in others.into_iter().flatten() {
        let is_larger = match &largest {
            Ok(largest) => bytes.len() > largest.len(),
            Err(_) => true,
        };
        if is_larger {
            largest = Ok(bytes);
        }
    }
    largest
}

fn offers(machine_type: &str, location: &str) -> [Offer; 4] {
    let value = || "x".repeat(LABEL_CHARS);
    let others = (0..OTHER_LABELS).map(|index| format!("{index:x>LABEL_CHARS$}"));
    let keys = WELL_KNOWN_LABELS
        .map(String::from)
        .into_iter()
        .chain(others);

    let base = Offer {
        machine_type: Named::new(machine_type, machine_type),
        location: Named::new(location, location),
        labels: keys.map(|key| (key, value())).collect(),
        ..Offer::default()
    };

    let offer = |arch, has_gpu: bool| Offer {
        shape: Some(Shape {
            arch,
            gpu: has_gpu.then(|| Gpu {
                model: value(),
                count: 1,
            }),
            ..Shape::default()
        }),
        ..base.clone()
    };

    [
        offer(Arch::Amd64, false),
        offer(Arch::Amd64, true),
        offer(Arch::Arm64, false),
        offer(Arch::Arm64, true),
    ]
}
