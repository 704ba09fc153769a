//! A VM's size, from its offering, its template and the group's settings.

use super::api::{Offering, Template};
use super::labels;
use super::settings::GroupSettings;
use crate::backend::{Result, invalid};
use crate::model::{Gpu, Offer, Shape};

pub const GIB: u64 = 1 << 30;
pub const MIB: u64 = 1 << 20;

/// The parameters that a deploy needs to get the size.
pub type Params = Vec<(&'static str, u32)>;

/// One of the three numbers that a custom offering may leave open.
struct Dimension {
    key: &'static str,
    param: &'static str,
    fixed: Option<u32>,
    configured: Option<u32>,
    range: (Option<u32>, Option<u32>),
}

impl Dimension {
    /// What an offering fixes wins, so that one group can list fixed and custom offerings.
    fn settle(self, offering: &str, params: &mut Params) -> Result<u32> {
        if let Some(fixed) = self.fixed.filter(|fixed| *fixed > 0) {
            return Ok(fixed);
        }
        let key = self.key;
        let value = self.configured.ok_or_else(|| {
            invalid(format!(
                "offering {offering:?} is a custom one; set `cloudstack.{key}`"
            ))
        })?;
        let (min, max) = (self.range.0.unwrap_or(1), self.range.1.unwrap_or(u32::MAX));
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
    let (name, details) = (&offering.name, &offering.serviceofferingdetails);
    let mut params = Params::new();
    let [cpus, memory, speed] = [
        Dimension {
            key: "cpus",
            param: "details[0].cpuNumber",
            fixed: offering.cpunumber,
            configured: section.cpus,
            range: (details.mincpunumber, details.maxcpunumber),
        },
        Dimension {
            key: "memoryMiB",
            param: "details[0].memory",
            fixed: offering.memory,
            configured: section.memory_mib,
            range: (details.minmemory, details.maxmemory),
        },
        Dimension {
            key: "cpuSpeedMHz",
            param: "details[0].cpuSpeed",
            fixed: offering.cpuspeed,
            configured: section.cpu_speed_mhz,
            range: (None, None),
        },
    ]
    .map(|dimension| dimension.settle(name, &mut params));
    let (cpus, memory_mib) = (cpus?, u64::from(memory?));

    let template_bytes = template.map_or(0, |template| template.size);
    let fixed_disk = offering.rootdisksize.filter(|size| *size > 0);
    let disk_gib = fixed_disk.or(section.root_disk_gib);
    let disk_bytes = disk_gib.map_or(template_bytes, |size| u64::from(size) * GIB);
    // Among the offerings that requirements select, a larger disk than was asked for is no surprise.
    let is_selected = settings.group.requirements.is_some();
    match (fixed_disk, section.root_disk_gib) {
        (None, Some(size)) => params.push(("rootdisksize", size)),
        (Some(fixed), Some(size)) if fixed < size || fixed > size && !is_selected => offer.warnings.push(format!(
            "offering {name:?} fixes the root disk at {fixed} GiB, so `rootDiskGiB` has no effect"
        )),
        _ => {}
    }

    let gpu = gpu_of(offering);
    let draws = [
        ("user_vm", 1),
        ("volume", 1),
        ("cpu", cpus.into()),
        ("memory", memory_mib),
        ("primary_storage", disk_bytes.div_ceil(GIB)),
        ("gpu", gpu.as_ref().map_or(0, |gpu| gpu.count.into())),
    ];
    let draws = draws.into_iter().filter(|(_, amount)| *amount > 0);
    (offer.draws).extend(draws.map(|(limit, amount)| (limit.to_owned(), amount)));
    offer.shape = Some(Shape {
        arch: (template.and_then(|it| it.arch).or(settings.arch())).unwrap_or_default(),
        cpus,
        memory_bytes: memory_mib * MIB,
        disk_bytes,
        gpu,
    });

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

/// A share of a card goes by its profile, and a whole card by its own name.
pub fn gpu_of(offering: &Offering) -> Option<Gpu> {
    let details = &offering.serviceofferingdetails;
    let profile = (offering.vgpuprofilename.as_ref()).or(details.vgpu_type.as_ref());
    let card = (offering.gpucardname.as_ref()).or(details.pci_device.as_ref());
    let share = profile.filter(|profile| !profile.eq_ignore_ascii_case("passthrough"));
    let model = labels::clean(share.or(card).or(profile)?);
    Some(Gpu {
        model: if model.is_empty() {
            "gpu".to_owned()
        } else {
            model
        },
        count: offering.gpucount.unwrap_or(1).max(1),
    })
}
