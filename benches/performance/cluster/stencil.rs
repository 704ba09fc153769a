//! Copies of an object in the form that the API server stores, made without the API server.
//!
//! A pod with a status costs two requests, so 100,000 would take many minutes on two cores. One of
//! each kind goes through the API instead, and gets its defaults and managed fields there. Its
//! copies differ only in strings of the same length, which keeps the protobuf valid.

use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams};
use kube::core::GroupVersion;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use support::ControlPlane;

/// A string in a sample object that each copy has its own value for.
pub type Placeholder = &'static str;

/// When the sample Node was created. davit takes a young unready Node to be still starting.
const LONG_AGO: &str = "2025-01-01T00:00:00Z";

pub struct Stencil {
    key: String,
    bytes: Vec<u8>,
    uid_offset: usize,
    offsets: Vec<(Placeholder, Vec<usize>)>,
}

impl Stencil {
    /// Creates the sample with its status, reads it from etcd, and deletes it again.
    pub async fn cut(plane: &ControlPlane, sample: &Value, placeholders: &[Placeholder]) -> Self {
        let object: DynamicObject = serde_json::from_value(sample.clone()).unwrap();
        let name = object.name_any();
        let (api, key) = locate(plane, &object);
        let storage = plane.storage();

        let created = api.create(&PostParams::default(), &object).await.unwrap();
        if sample["kind"] == "Node" {
            storage.backdate_node(json!(created), LONG_AGO).await;
        }
        let params = PatchParams::default();
        let status = Patch::Merge(json!({"status": sample["status"]}));
        api.patch_status(&name, &params, &status).await.unwrap();
        let bytes = storage.get(&key).await;
        assert!(
            bytes.starts_with(b"k8s\0"),
            "{key} is not stored as protobuf"
        );

        let unprotected = Patch::Merge(json!({"metadata": {"finalizers": null}}));
        api.patch(&name, &params, &unprotected).await.unwrap();
        let at_once = DeleteParams::default().grace_period(0);
        api.delete(&name, &at_once).await.unwrap();

        let locate_placeholder = |text: &Placeholder| (*text, offsets_of(text, &bytes));
        Self {
            key,
            uid_offset: offsets_of(&created.uid().unwrap(), &bytes)[0],
            offsets: placeholders.iter().map(locate_placeholder).collect(),
            bytes,
        }
    }

    /// The key and the bytes of a copy with a new UID, and these values for its placeholders.
    pub fn copy(&self, values: &[(Placeholder, &str)]) -> (String, Vec<u8>) {
        let mut key = self.key.clone();
        let mut bytes = self.bytes.clone();
        let mut write = |offset: usize, text: &str| {
            bytes[offset..offset + text.len()].copy_from_slice(text.as_bytes());
        };

        write(self.uid_offset, &format!("{:08x}", fastrand::u32(..)));
        write(self.uid_offset + 28, &format!("{:08x}", fastrand::u32(..)));
        for (placeholder, value) in values {
            assert_eq!(placeholder.len(), value.len(), "{value} for {placeholder}");
            key = key.replace(placeholder, value);

            let known = self.offsets.iter().find(|(known, _)| known == placeholder);
            for offset in &known.unwrap().1 {
                write(*offset, value);
            }
        }
        (key, bytes)
    }
}

/// The object's API, and its key in etcd.
fn locate(plane: &ControlPlane, object: &DynamicObject) -> (Api<DynamicObject>, String) {
    let types = object.types.as_ref().unwrap();
    let version: GroupVersion = types.api_version.parse().unwrap();
    let resource = ApiResource::from_gvk(&version.with_kind(&types.kind));
    let folder = match resource.plural.as_str() {
        "nodes" => "minions",
        plural => plural,
    };

    let name = object.name_any();
    match object.namespace() {
        Some(namespace) => (
            Api::namespaced_with(plane.client(), &namespace, &resource),
            format!("/registry/{folder}/{namespace}/{name}"),
        ),
        None => (
            Api::all_with(plane.client(), &resource),
            format!("/registry/{folder}/{name}"),
        ),
    }
}

fn offsets_of(text: &str, bytes: &[u8]) -> Vec<usize> {
    let windows = bytes.windows(text.len()).enumerate();
    let matches = windows.filter(|(_, window)| *window == text.as_bytes());
    matches.map(|(offset, _)| offset).collect()
}
