//! Builds the objects that davit creates in the cluster: bootstrap tokens and Events.

use k8s_openapi::api::core::v1::{ObjectReference, Secret};
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::ObjectMeta;
use secrecy::ExposeSecret;

use super::api::{PodEvent, Token};
use super::kubeconfig::env_var;

// The variables by which the chart tells davit which pod it runs in.
pub const POD_NAME: &str = "POD_NAME";
pub const POD_NAMESPACE: &str = "POD_NAMESPACE";
pub const POD_UID: &str = "POD_UID";

/// The API server refuses an Event with a longer note.
const MAX_NOTE_BYTES: usize = 1024;

pub fn token_secret_name(id: &str) -> String {
    format!("bootstrap-token-{id}")
}

/// The chart's admission policy lets davit create only Secrets of this form.
pub fn token_secret(token: &Token) -> Secret {
    let description = format!("Made by davit for the machine {}.", token.machine);
    let expiration = format!("{:.0}", token.expires);

    // Each distribution has its own group, which may read the cluster's settings and get a certificate.
    let distribution = token.distribution.name();
    let group = format!("system:bootstrappers:{distribution}:default-node-token");

    let data = [
        ("description", description.as_str()),
        ("token-id", &token.id),
        ("token-secret", token.secret.expose_secret()),
        ("expiration", &expiration),
        ("usage-bootstrap-authentication", "true"),
        ("usage-bootstrap-signing", "true"),
        ("auth-extra-groups", &group),
    ];

    Secret {
        metadata: ObjectMeta {
            name: Some(token_secret_name(&token.id)),
            labels: Some([("app.kubernetes.io/managed-by".into(), "davit".into())].into()),
            ..ObjectMeta::default()
        },
        type_: Some("bootstrap.kubernetes.io/token".to_owned()),
        string_data: Some(data.map(|(key, value)| (key.into(), value.into())).into()),
        ..Secret::default()
    }
}

/// An Event about davit's own pod, which runs in `namespace`.
pub fn event(event: &PodEvent, namespace: String) -> Event {
    let pod_name = env_var(POD_NAME).unwrap_or_else(|| "davit".to_owned());
    let note = &event.text[..event.text.floor_char_boundary(MAX_NOTE_BYTES)];
    let event_type = if event.is_warning {
        "Warning"
    } else {
        "Normal"
    };

    Event {
        metadata: ObjectMeta {
            generate_name: Some("davit-".to_owned()),
            ..ObjectMeta::default()
        },
        event_time: Some(MicroTime(event.time)),
        type_: Some(event_type.to_owned()),
        reason: Some(event.reason.to_string()),
        action: Some(event.reason.action().to_string()),
        note: Some(note.to_owned()),
        reporting_controller: Some("davit".to_owned()),
        reporting_instance: Some(pod_name.clone()),
        regarding: Some(ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("Pod".to_owned()),
            namespace: Some(namespace),
            name: Some(pod_name),
            uid: env_var(POD_UID),
            ..ObjectReference::default()
        }),
        ..Event::default()
    }
}
