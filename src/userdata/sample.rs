//! Tries a group's user data before any cloud has been asked, on made-up machines.
//!
//! Whatever a cloud will supply is as long here as it can be there.

use std::sync::Arc;

use super::Source;
use super::join::MAX_CLUSTER_HASHES;
use crate::model::{
    Arch, Gpu, Group, JoinCredentials, Named, Offer, Shape, Subject, UserDataSource,
};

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
/// More than any cloud sets beside those.
const OTHER_LABELS: usize = 8;

/// The largest user data of any member, or why a member can have none.
pub fn largest(user_data: &Source, group: &Group) -> Result<Arc<[u8]>, String> {
    let name = "x".repeat(LABEL_CHARS);
    let credentials = JoinCredentials {
        token: "sample.0123456789abcdef".into(),
        ca_cert_hashes: vec![format!("sha256:{}", "0".repeat(64)); MAX_CLUSTER_HASHES],
    };
    let render = |offer: Offer| {
        user_data.bytes(&Subject {
            name: &name,
            group,
            offer: &offer,
            credentials: Some(&credentials),
        })
    };
    // A template need not cater for an architecture that the type does not have.
    let better = |a: Result<Arc<[u8]>, String>, b: Result<Arc<[u8]>, String>| match (&a, &b) {
        (Ok(a), Ok(larger)) if larger.len() > a.len() => b,
        (Err(_), Ok(_)) => b,
        _ => a,
    };
    let of_member = |machine_type: &str, location: &str| {
        let [first, others @ ..] = offers(machine_type, location).map(render);
        others.into_iter().fold(first, better)
    };

    // The config may give an id where the user data gets a name.
    let long = "x".repeat(CLOUD_NAME_CHARS);
    let mut largest = of_member(&long, &long).unwrap_or_default();
    for pair in &group.pairs {
        let bytes = of_member(&pair.machine_type, &pair.location)?;
        largest = std::cmp::max_by_key(largest, bytes, |bytes| bytes.len());
    }
    // The types are not known yet, so it has to work for any.
    for location in group.requirements.iter().flat_map(|it| &it.locations) {
        let bytes = of_member(&long, location)?;
        largest = std::cmp::max_by_key(largest, bytes, |bytes| bytes.len());
    }
    Ok(largest)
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
