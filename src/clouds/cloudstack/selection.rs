//! The service offerings that can be bought, for groups that have requirements.

use super::api::Offering;
use super::catalog::Catalog;
use super::settings::GroupSettings;
use super::sizing::{MIB, gpu_of};
use crate::backend::Result;
use crate::model::{Arch, Candidate, Named, Requirements, Selection, Shape};

/// `None` if the group names its offerings.
pub async fn select(settings: &GroupSettings, catalog: &mut Catalog<'_>) -> Option<Selection> {
    // An offering has no architecture. The template has, and is chosen by it.
    let requirements = Requirements {
        arch: Vec::new(),
        ..settings.group.requirements.clone()?
    };
    let (mut candidates, mut faults) = (Vec::new(), Vec::new());
    for zone in &requirements.locations {
        match candidates_in(zone, catalog).await {
            Ok(found) => candidates.extend(found),
            Err(fault) => faults.push(fault),
        }
    }
    let selection = requirements.select(&settings.group.name, candidates);
    Some(Selection {
        faults,
        ..selection
    })
}

async fn candidates_in(zone: &str, catalog: &mut Catalog<'_>) -> Result<Vec<Candidate>> {
    let zone = catalog.zone(zone).await?;
    let offerings = catalog.offerings(&zone.id).await?;
    let candidate = |offering: &Offering| Candidate {
        machine_type: Named::new(&*offering.id, &*offering.name),
        location: zone.name.as_str().into(),
        shape: fixed_shape(offering),
    };
    Ok(offerings.iter().map(candidate).collect())
}

pub fn fixed_shape(offering: &Offering) -> Option<Shape> {
    let fixed = |figure: Option<u32>| figure.filter(|it| *it > 0);
    fixed(offering.cpuspeed)?;
    Some(Shape {
        arch: Arch::default(),
        cpus: fixed(offering.cpunumber)?,
        memory_bytes: u64::from(fixed(offering.memory)?) * MIB,
        disk_bytes: 0,
        gpu: gpu_of(offering),
    })
}
