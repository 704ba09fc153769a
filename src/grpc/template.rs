//! A member's template as the Kubernetes objects that the autoscaler plans with.

use prost::Message;

use super::wire::kubernetes::device_attribute::Value;
use super::wire::{self, kubernetes};
use crate::model::{Attribute, Breakdown, Devices, Quantity, Template};

pub fn response(id: &str, template: &Template) -> wire::NodeGroupTemplateNodeInfoResponse {
    let name = format!("{id}-template");
    let mut labels = template.labels.clone();
    // Autoscalers up to 1.31 give each simulated node its own host name only if the label is there.
    labels.insert("kubernetes.io/hostname".to_owned(), name.clone());
    let taints = template.taints.iter().map(|taint| kubernetes::Taint {
        key: taint.key.clone(),
        value: taint.value.clone(),
        effect: taint.effect.name().to_owned(),
    });
    let resources = |amount: fn(&Breakdown) -> Quantity| {
        let entry = |(name, breakdown): (&String, _)| {
            let string = amount(breakdown).to_string();
            (name.clone(), kubernetes::Quantity { string })
        };
        template.resources.iter().map(entry).collect()
    };
    let slices = template.devices.iter().enumerate();
    let slices =
        slices.map(|(index, devices)| resource_slice(&name, index, devices).encode_to_vec());
    let resource_slice_bytes = slices.collect();

    let node = kubernetes::Node {
        metadata: Some(kubernetes::ObjectMeta { name, labels }),
        spec: Some(kubernetes::NodeSpec {
            taints: taints.collect(),
        }),
        status: Some(kubernetes::NodeStatus {
            capacity: resources(|breakdown| breakdown.capacity),
            allocatable: resources(Breakdown::allocatable),
            conditions: vec![kubernetes::NodeCondition {
                r#type: "Ready".to_owned(),
                status: "True".to_owned(),
            }],
            declared_features: template.declared_features.clone(),
        }),
    };
    wire::NodeGroupTemplateNodeInfoResponse {
        node_bytes: node.encode_to_vec(),
        node_info: Some(node),
        resource_slice_bytes,
    }
}

/// Each slice is a pool of its own. The autoscaler renames Node and pool for every copy.
fn resource_slice(node: &str, index: usize, devices: &Devices) -> kubernetes::ResourceSlice {
    let mut device = kubernetes::Device::default();
    for (name, attribute) in &devices.attributes {
        let value = Some(match attribute.clone() {
            Attribute::Int(number) => Value::Int(number),
            Attribute::Bool(value) => Value::Bool(value),
            Attribute::String(text) => Value::String(text),
            Attribute::Version(text) => Value::Version(text),
        });
        device
            .attributes
            .insert(name.clone(), kubernetes::DeviceAttribute { value });
    }
    for (name, amount) in &devices.capacity {
        let value = Some(kubernetes::Quantity {
            string: amount.to_string(),
        });
        device
            .capacity
            .insert(name.clone(), kubernetes::DeviceCapacity { value });
    }

    let name = format!("{node}-{index}");
    let numbered = |number| kubernetes::Device {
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
            node_name: node.to_owned(),
            devices: (0..devices.count).map(numbered).collect(),
        }),
    }
}
