//! Works out a VM's size from its offering, its template and the group's settings.

use super::api::{Offering, Template};
use super::labels;
use super::settings::{GroupSection, GroupSettings};
use crate::backend::{Result, invalid};
use crate::model::{Gpu, Offer, Shape};

pub const GIB: u64 = 1 << 30;
pub const MIB: u64 = 1 << 20;

/// The parameters that a deploy needs in order to get the size.
pub type Params = Vec<(&'static str, u32)>;

/// The number, if the offering fixes it. A custom offering has zero or nothing in its place.
pub fn fixed(number: Option<u32>) -> Option<u32> {
    number.filter(|number| *number > 0)
}

/// One of the three numbers that a custom offering may leave open.
struct Dimension {
    config_key: &'static str,
    param: &'static str,
    offered: Option<u32>,
    configured: Option<u32>,
    min: Option<u32>,
    max: Option<u32>,
}

impl Dimension {
    fn cpus(offering: &Offering, section: &GroupSection) -> Self {
        Self {
            config_key: "cpus",
            param: "details[0].cpuNumber",
            offered: offering.cpunumber,
            configured: section.cpus,
            min: offering.serviceofferingdetails.mincpunumber,
            max: offering.serviceofferingdetails.maxcpunumber,
        }
    }

    fn memory(offering: &Offering, section: &GroupSection) -> Self {
        Self {
            config_key: "memoryMiB",
            param: "details[0].memory",
            offered: offering.memory,
            configured: section.memory_mib,
            min: offering.serviceofferingdetails.minmemory,
            max: offering.serviceofferingdetails.maxmemory,
        }
    }

    fn cpu_speed(offering: &Offering, section: &GroupSection) -> Self {
        Self {
            config_key: "cpuSpeedMHz",
            param: "details[0].cpuSpeed",
            offered: offering.cpuspeed,
            configured: section.cpu_speed_mhz,
            min: None,
            max: None,
        }
    }

    /// Returns the number, and adds it to `params` if the deploy has to name it.
    fn resolve(self, offering: &str, params: &mut Params) -> Result<u32> {
        // The offering wins over the config, so that one group can list fixed and custom offerings.
        if let Some(value) = fixed(self.offered) {
            return Ok(value);
        }

        let key = self.config_key;
        let Some(value) = self.configured else {
            return Err(invalid(format!(
                "offering {offering:?} is a custom offering; set `cloudstack.{key}`"
            )));
        };

        let min = self.min.unwrap_or(1);
        let max = self.max.unwrap_or(u32::MAX);
        if !(min..=max).contains(&value) {
            return Err(invalid(format!(
                "offering {offering:?} does not allow {value}; set `cloudstack.{key}` to between \
                 {min} and {max}"
            )));
        }

        params.push((self.param, value));
        Ok(value)
    }
}

/// Gives the offer its shape and its draws on the account's limits.
pub fn size(
    offering: &Offering,
    template: Option<&Template>,
    settings: &GroupSettings,
    offer: &mut Offer,
) -> Result<Params> {
    let section = &settings.section;
    let mut params = Params::new();
    let cpus = Dimension::cpus(offering, section).resolve(&offering.name, &mut params)?;
    let memory_mib = Dimension::memory(offering, section).resolve(&offering.name, &mut params)?;
    let speed = Dimension::cpu_speed(offering, section).resolve(&offering.name, &mut params);

    let template_bytes = template.map_or(0, |template| template.size);
    let disk_gib = root_disk_gib(offering, settings, &mut params, offer);
    let disk_bytes = disk_gib.map_or(template_bytes, |size| u64::from(size) * GIB);

    let template_arch = template.and_then(|template| template.arch);
    let shape = Shape {
        arch: template_arch.or(settings.arch()).unwrap_or_default(),
        cpus,
        memory_bytes: u64::from(memory_mib) * MIB,
        disk_bytes,
        gpu: gpu_of(offering),
    };
    add_draws(&shape, offer);
    offer.shape = Some(shape);

    // These errors come last, so that the offer has its shape in spite of them.
    speed?;
    if disk_bytes < template_bytes {
        return Err(invalid(format!(
            "the root disk is smaller than the template's {} GiB; raise `cloudstack.rootDiskGiB`, \
             or choose an offering with a larger disk",
            template_bytes.div_ceil(GIB)
        )));
    }
    Ok(params)
}

/// The size of the root disk, or `None` if it is left to the template.
fn root_disk_gib(
    offering: &Offering,
    settings: &GroupSettings,
    params: &mut Params,
    offer: &mut Offer,
) -> Option<u32> {
    let offered = fixed(offering.rootdisksize);
    let Some(configured) = settings.section.root_disk_gib else {
        return offered;
    };
    let Some(offered) = offered else {
        params.push(("rootdisksize", configured));
        return Some(configured);
    };

    // When requirements select the offerings, a larger disk than was asked for is to be expected.
    let is_expected = offered > configured && settings.group.requirements.is_some();
    if offered != configured && !is_expected {
        offer.warnings.push(format!(
            "offering {:?} fixes the root disk at {offered} GiB, so `rootDiskGiB` has no effect",
            offering.name
        ));
    }
    Some(offered)
}

/// Records how much one VM takes of each of the account's limits, in CloudStack's units.
fn add_draws(shape: &Shape, offer: &mut Offer) {
    let draws = [
        ("user_vm", 1),
        ("volume", 1),
        ("cpu", shape.cpus.into()),
        ("memory", shape.memory_bytes / MIB),
        ("primary_storage", shape.disk_bytes.div_ceil(GIB)),
        ("gpu", shape.gpu.as_ref().map_or(0, |gpu| gpu.count.into())),
    ];

    for (limit, amount) in draws {
        if amount > 0 {
            offer.draws.insert(limit.to_owned(), amount);
        }
    }
}

/// A virtual GPU is named after its profile, and a whole card after the card.
pub fn gpu_of(offering: &Offering) -> Option<Gpu> {
    let details = &offering.serviceofferingdetails;
    let profile = offering
        .vgpuprofilename
        .as_ref()
        .or(details.vgpu_type.as_ref());
    let card = offering
        .gpucardname
        .as_ref()
        .or(details.pci_device.as_ref());
    let virtual_profile = profile.filter(|profile| !profile.eq_ignore_ascii_case("passthrough"));

    let mut model = labels::sanitize(virtual_profile.or(card).or(profile)?);
    if model.is_empty() {
        model = "gpu".to_owned();
    }

    Some(Gpu {
        model,
        count: offering.gpucount.unwrap_or(1).max(1),
    })
}
