//! Converts a member's template into the Kubernetes objects that the autoscaler plans with.

use std::collections::BTreeMap;

use prost::Message;

use super::wire::kubernetes::device_attribute::Value;
use super::wire::{self, kubernetes};
use crate::model::{Attribute, Breakdown, Devices, Quantity, Template};

pub fn response(id: &str, template: &Template) -> wire::NodeGroupTemplateNodeInfoResponse {
    let node_name = format!("{id}-template");

    let mut resource_slice_bytes = Vec::new();
    for (index, devices) in template.devices.iter().enumerate() {
        let slice = resource_slice(&node_name, index, devices);
        resource_slice_bytes.push(slice.encode_to_vec());
    }

    let node = node(node_name, template);
    wire::NodeGroupTemplateNodeInfoResponse {
        node_bytes: node.encode_to_vec(),
        node_info: Some(node),
        resource_slice_bytes,
    }
}

fn node(name: String, template: &Template) -> kubernetes::Node {
    // Autoscalers up to 1.31 give each simulated node its own host name only if this label exists.
    let mut labels = template.labels.clone();
    labels.insert("kubernetes.io/hostname".to_owned(), name.clone());

    let taints = template.taints.iter().map(|taint| kubernetes::Taint {
        key: taint.key.clone(),
        value: taint.value.clone(),
        effect: taint.effect.name().to_owned(),
    });
    let ready = kubernetes::NodeCondition {
        r#type: "Ready".to_owned(),
        status: "True".to_owned(),
    };

    kubernetes::Node {
        metadata: Some(kubernetes::ObjectMeta { name, labels }),
        spec: Some(kubernetes::NodeSpec {
            taints: taints.collect(),
        }),
        status: Some(kubernetes::NodeStatus {
            capacity: resources(template, |breakdown| breakdown.capacity),
            allocatable: resources(template, Breakdown::allocatable),
            conditions: vec![ready],
            declared_features: template.declared_features.clone(),
        }),
    }
}

fn resources(
    template: &Template,
    amount_of: fn(&Breakdown) -> Quantity,
) -> BTreeMap<String, kubernetes::Quantity> {
    let resources = template.resources.iter();
    resources
        .map(|(name, breakdown)| (name.clone(), quantity(amount_of(breakdown))))
        .collect()
}

fn quantity(amount: Quantity) -> kubernetes::Quantity {
    kubernetes::Quantity {
        string: amount.to_string(),
    }
}

/// Each slice is a pool of its own. The autoscaler renames the Node and the pool for every copy.
fn resource_slice(node_name: &str, index: usize, devices: &Devices) -> kubernetes::ResourceSlice {
    let name = format!("{node_name}-{index}");
    let device = unnamed_device(devices);
    let numbered_device = |number| kubernetes::Device {
        name: format!("device-{number}"),
        ..device.clone()
    };

    kubernetes::ResourceSlice {
        metadata: Some(kubernetes::ObjectMeta {
            name: name.clone(),
            ..Default::default()
        }),
        spec: Some(kubernetes::ResourceSliceSpec {
            driver: devices.driver.clone(),
            pool: Some(kubernetes::ResourcePool {
                name,
                generation: 1,
                resource_slice_count: 1,
            }),
            node_name: node_name.to_owned(),
            devices: (0..devices.count).map(numbered_device).collect(),
        }),
    }
}

fn unnamed_device(devices: &Devices) -> kubernetes::Device {
    let mut device = kubernetes::Device::default();

    for (name, attribute) in &devices.attributes {
        let value = match attribute.clone() {
            Attribute::Int(number) => Value::Int(number),
            Attribute::Bool(value) => Value::Bool(value),
            Attribute::String(text) => Value::String(text),
            Attribute::Version(text) => Value::Version(text),
        };
        let attribute = kubernetes::DeviceAttribute { value: Some(value) };
        device.attributes.insert(name.clone(), attribute);
    }

    for (name, amount) in &devices.capacity {
        let capacity = kubernetes::DeviceCapacity {
            value: Some(quantity(*amount)),
        };
        device.capacity.insert(name.clone(), capacity);
    }
    device
}
