//! The labels that a server's Node will have.

use std::collections::BTreeMap;

use crate::model::Offer;

/// What Hetzner's controller manager and CSI driver put on a Node.
pub fn node_labels(offer: &Offer, with_zone: bool) -> BTreeMap<String, String> {
    let server_type = &*offer.machine_type.name;
    let location = &*offer.location.name;

    let mut labels = vec![
        ("node.kubernetes.io/instance-type", server_type),
        ("beta.kubernetes.io/instance-type", server_type),
        ("topology.kubernetes.io/region", location),
        ("failure-domain.beta.kubernetes.io/region", location),
        ("csi.hetzner.cloud/location", location),
        ("instance.hetzner.cloud/provided-by", "cloud"),
    ];
    if with_zone {
        labels.push(("topology.kubernetes.io/zone", zone_of(location)));
        labels.push(("failure-domain.beta.kubernetes.io/zone", zone_of(location)));
    }

    let owned = |(key, value): (&str, &str)| (key.to_owned(), value.to_owned());
    labels.into_iter().map(owned).collect()
}

/// The API does not report data centres, so this copies the controller manager's own table.
fn zone_of(location: &str) -> &str {
    match location {
        "fsn1" => "fsn1-dc14",
        "nbg1" => "nbg1-dc3",
        "hel1" => "hel1-dc2",
        "ash" => "ash-dc1",
        "hil" => "hil-dc1",
        "sin" => "sin-dc1",
        other => other,
    }
}
