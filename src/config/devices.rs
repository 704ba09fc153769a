//! Validates a group's `devices`, which describe its machines' DRA devices.

use super::file::{AttributeFile, DevicesFile};
use crate::model::{Attribute, Devices, names};
use crate::settings::Place;

pub fn read(files: &[DevicesFile], at: &Place<'_>) -> Vec<Devices> {
    files
        .iter()
        .enumerate()
        .map(|(index, file)| read_devices(file, &at.item(index)))
        .collect()
}

fn read_devices(file: &DevicesFile, at: &Place<'_>) -> Devices {
    if !names::is_dns_subdomain(&file.driver) {
        at.key("driver")
            .error("write the driver's name as `kubectl get resourceslices` shows it");
    }

    let mut devices = Devices {
        driver: file.driver.clone(),
        count: file.count.unwrap_or(1),
        attributes: Default::default(),
        capacity: Default::default(),
    };

    for (name, value) in &file.attributes {
        let at = at.key("attributes").key(name);
        if let Some(attribute) = at.check(parse_attribute(value)) {
            devices.attributes.insert(name.clone(), attribute);
        }
    }
    for (name, text) in &file.capacity {
        if let Some(amount) = at.key("capacity").key(name).parse(text) {
            devices.capacity.insert(name.clone(), amount);
        }
    }
    devices
}

fn parse_attribute(file: &AttributeFile) -> Result<Attribute, String> {
    match (&file.string, file.int, file.bool, &file.version) {
        (Some(text), None, None, None) => Ok(Attribute::String(text.clone())),
        (None, Some(number), None, None) => Ok(Attribute::Int(number)),
        (None, None, Some(value), None) => Ok(Attribute::Bool(value)),
        (None, None, None, Some(text)) => Ok(Attribute::Version(text.clone())),
        _ => Err("give exactly one of `string`, `int`, `bool` and `version`".to_owned()),
    }
}
