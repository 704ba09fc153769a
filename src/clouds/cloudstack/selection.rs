//! Selects the service offerings that meet a group's requirements.

use super::api::Offering;
use super::catalog::Catalog;
use super::settings::GroupSettings;
use super::sizing::{MIB, fixed, gpu_of};
use crate::backend::Result;
use crate::model::{Arch, Candidate, Named, Requirements, Selection, Shape};

/// Returns `None` for a group that names its offerings and has no requirements.
pub async fn select(settings: &GroupSettings, catalog: &mut Catalog<'_>) -> Option<Selection> {
    // An offering has no architecture, so that requirement applies to the template instead.
    let requirements = Requirements {
        arch: Vec::new(),
        ..settings.group.requirements.clone()?
    };

    let mut candidates = Vec::new();
    let mut errors = Vec::new();
    for zone in &requirements.locations {
        match candidates_in(zone, catalog).await {
            Ok(found) => candidates.extend(found),
            Err(error) => errors.push(error),
        }
    }

    let selection = requirements.select(&settings.group.name, candidates);
    Some(Selection {
        errors,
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

/// Returns `None` for a custom offering, which leaves a part of its size to the deploy.
pub fn fixed_shape(offering: &Offering) -> Option<Shape> {
    fixed(offering.cpuspeed)?;

    Some(Shape {
        arch: Arch::default(),
        cpus: fixed(offering.cpunumber)?,
        memory_bytes: u64::from(fixed(offering.memory)?) * MIB,
        disk_bytes: 0,
        gpu: gpu_of(offering),
    })
}
