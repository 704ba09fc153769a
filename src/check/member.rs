//! What a check reports about one member: its image, its price, and the Node that it would become.
//!
//! Scripts read the JSON form, so never rename or remove a field.

use std::collections::BTreeMap;

use itertools::chain;
use serde::{Serialize, Serializer};

use crate::model::{Breakdown, Group, MemberId, Offer, Pair, Quantity, Retirement, Template, Text};

/// A Node that has none of one of these resources is of no use to ordinary pods.
const ESSENTIAL_RESOURCES: [&str; 4] = ["cpu", "memory", "ephemeral-storage", "pods"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberFindings {
    pub id: MemberId,
    pub machine_type: String,
    pub location: String,
    /// Whether the cloud was called, and has everything that the member refers to.
    pub resolved: bool,
    pub problem: Option<String>,
    pub image: Option<String>,
    pub image_id: Option<Text>,
    pub hourly_price: Option<f64>,
    /// `None` if the config has changed the cloud's price.
    pub currency: Option<String>,
    /// Whether the cloud lists the type as in stock.
    pub available: Option<bool>,
    /// `None` if the machines were not listed.
    pub machines: Option<usize>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<String>,
    pub resources: BTreeMap<String, Resource>,
    pub retirements: Vec<Retirement>,
}

#[derive(PartialEq, Serialize)]
pub struct Resource {
    #[serde(serialize_with = "serialize_as_text")]
    pub nominal: Quantity,
    #[serde(serialize_with = "serialize_as_text")]
    pub capacity: Quantity,
    #[serde(serialize_with = "serialize_as_text")]
    pub allocatable: Quantity,
    /// These add up to the difference between `nominal` and `allocatable`.
    pub deductions: Vec<Deduction>,
}

#[derive(PartialEq, Serialize)]
pub struct Deduction {
    pub reason: &'static str,
    #[serde(serialize_with = "serialize_as_text")]
    pub amount: Quantity,
}

impl MemberFindings {
    /// `offer` is `None` if the member was not looked up in its cloud.
    pub fn new(group: &Group, pair: &Pair, offer: Option<&Offer>, machines: Option<usize>) -> Self {
        let resolved = offer.is_some_and(|offer| offer.problem.is_none());
        let empty_offer = Offer::default();
        let offer = offer.unwrap_or(&empty_offer);
        let (machine_type, location) = offer.names(pair);

        let prices = &group.prices;
        let hourly_price = prices.hourly(&offer.machine_type, &offer.location, offer.hourly);
        let configured_price = prices.hourly(&offer.machine_type, &offer.location, None);
        let currency = if configured_price.is_none() && prices.factor == 1.0 {
            offer.currency.clone()
        } else {
            None
        };

        let template = Template::new(&group.node, offer, &Default::default());
        let resources = template
            .resources
            .iter()
            .map(|(name, breakdown)| (name.clone(), Resource::from(breakdown)))
            .collect();

        Self {
            id: pair.member.clone(),
            machine_type: machine_type.to_owned(),
            location: location.to_owned(),
            resolved,
            problem: offer.problem.as_ref().map(ToString::to_string),
            image: offer.image.as_ref().map(|image| image.name.clone()),
            image_id: offer.image.as_ref().map(|image| image.id.clone()),
            hourly_price,
            currency,
            available: offer.available,
            machines,
            taints: template.taints.iter().map(ToString::to_string).collect(),
            labels: template.labels,
            resources,
            retirements: offer.retirements.clone(),
        }
    }

    /// Returns a warning for each essential resource that the reservations use up.
    pub fn resource_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for name in ESSENTIAL_RESOURCES {
            if self.resources.get(name).is_some_and(Resource::is_used_up) {
                warnings.push(format!(
                    "no {name} is left to allocate, so no pod that requests it can be scheduled; \
                     reserve less in `kubelet`, or choose a larger type"
                ));
            }
        }
        warnings
    }
}

impl Resource {
    fn is_used_up(&self) -> bool {
        // A nominal size of zero means that the size is unknown, as that of a disk can be.
        self.allocatable == Quantity::ZERO && self.nominal > Quantity::ZERO
    }
}

impl From<&Breakdown> for Resource {
    fn from(breakdown: &Breakdown) -> Self {
        let overhead = ("overhead", breakdown.nominal.minus(breakdown.capacity));
        let deductions = chain([overhead], breakdown.reserves.iter().copied())
            .filter(|(_, amount)| *amount > Quantity::ZERO)
            .map(|(reason, amount)| Deduction { reason, amount })
            .collect();

        Self {
            nominal: breakdown.nominal,
            capacity: breakdown.capacity,
            allocatable: breakdown.allocatable(),
            deductions,
        }
    }
}

fn serialize_as_text<S: Serializer>(quantity: &Quantity, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(quantity)
}
