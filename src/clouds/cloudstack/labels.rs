//! Predicts the labels that CloudStack's controller managers and CSI driver put on a Node.

use super::settings::{LabelStyle, Settings};
use crate::model::{Offer, names};

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
const ZONE: &str = "topology.kubernetes.io/zone";
const REGION: &str = "topology.kubernetes.io/region";
const CSI_ZONE: &str = "topology.csi.cloudstack.apache.org/zone";
const MAX_LABEL_CHARS: usize = 63;

pub fn add_csi_label(offer: &mut Offer) {
    let zone = offer.location.id.to_string();
    offer.labels.insert(CSI_ZONE.to_owned(), zone);
}

pub fn add_controller_labels(offer: &mut Offer, settings: &Settings) {
    let offering = &offer.machine_type.name;
    let zone = &*offer.location.name;

    let labels = match settings.label_style {
        LabelStyle::Apache => {
            let letters = offering.chars().filter(char::is_ascii_alphanumeric);
            let region = settings.region.as_deref().unwrap_or(zone);
            vec![
                (INSTANCE_TYPE, letters.collect()),
                (ZONE, zone.to_owned()),
                (REGION, region.to_owned()),
            ]
        }
        LabelStyle::Leaseweb => vec![(INSTANCE_TYPE, sanitize(offering)), (ZONE, sanitize(zone))],
        LabelStyle::None => Vec::new(),
    };

    for (key, value) in labels {
        if names::check_label_value(&value).is_ok() {
            offer.labels.insert(key.to_owned(), value);
        } else {
            offer.warnings.push(format!(
                "Apache's controller manager cannot set {key} to {value:?}, which is not a valid \
                 label value; if the cluster runs another controller manager or none, set \
                 `instanceTypeLabel`"
            ));
        }
    }
}

/// Turns text into a valid label value, as Leaseweb's controller manager does.
pub fn sanitize(text: &str) -> String {
    const PUNCTUATION: [char; 3] = ['-', '_', '.'];
    let allowed = |c: char| c.is_ascii_alphanumeric() || PUNCTUATION.contains(&c);

    let replaced = text.replace(|c| !allowed(c), "_");
    let trimmed = replaced.trim_matches(PUNCTUATION);
    let cut = trimmed.get(..MAX_LABEL_CHARS).unwrap_or(trimmed);
    cut.trim_matches(PUNCTUATION).to_owned()
}
