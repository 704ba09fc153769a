//! Sorts Hetzner's errors. The code decides, since one status covers several causes.

use bytes::Bytes;
use hcloud::models::{Action, ErrorResponse};
use http::Response;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::limits;
use crate::model::{Class, CloudError};
use crate::redact::redact;

/// A failed call, with what the few callers need that act on one particular code.
pub struct Refusal {
    /// Empty unless the API itself answered.
    pub code: String,
    /// The API's message in lower case.
    words: String,
    pub error: CloudError,
}

impl Refusal {
    pub fn read(operation: &str, response: &Response<Bytes>, token: &SecretString) -> Self {
        let status = response.status().as_u16();
        let correlation = response.headers().get("x-correlation-id");
        let correlation = correlation.and_then(|id| id.to_str().ok());
        tracing::debug!(operation, status, correlation, "Hetzner refused a call");

        let Ok(ErrorResponse { error }) = serde_json::from_slice(response.body()) else {
            // The body is not quoted: a proxy's error page can echo the request.
            let class = class_of_status(status).unwrap_or(Class::Unknown);
            let message = format!("{operation} got HTTP {status} without an error of the API's");
            return CloudError::new(class, message).into();
        };
        let details = error.details.flatten().unwrap_or_default();
        let mut message = format!("{}: {}{}", error.code, error.message, describe(&details));
        if let (500.., Some(id)) = (status, correlation) {
            message += &format!(" (correlation id {id})");
        }
        let message = redact(&message, token.expose_secret().as_bytes());
        Self {
            error: sort(&error.code, class_of_status(status), &message),
            words: error.message.to_lowercase(),
            code: error.code,
        }
    }

    /// Hetzner does not document how it says that a network is full, so any refusal of an
    /// attachment counts as that, unless it is known to mean a fault in the request.
    pub fn of_attachment(self) -> CloudError {
        let faults = ["invalid_input", "networks_overlap", "unsupported_error"];
        let is_fault = faults.contains(&&*self.code) || self.words.contains("not found");
        if self.error.class != Class::Invalid || is_fault || self.code.is_empty() {
            return self.error;
        }
        CloudError::new(Class::NetworkFull, self.error.message).on_limit(limits::SUBNET)
    }

    /// A wrong path has the same code, with the words `api route not found`.
    pub fn is_absence_of(&self, noun: &str) -> bool {
        let words = self.words.replace('_', " ");
        self.code == "not_found" && words.contains(noun) && !words.contains("route")
    }
}

/// An action that has ended in an error is over, so nothing about it is transient.
pub fn of_action(action: &Action) -> CloudError {
    let (code, words) = match &action.error {
        Some(error) => (error.code.as_str(), error.message.as_str()),
        None => ("error", "no reason was given"),
    };
    let message = format!("{} failed: {code}: {words}", action.command);
    let error = Some(sort(code, None, &message)).filter(|error| error.class.is_shortage());
    error.unwrap_or_else(|| CloudError::new(Class::Failed, message))
}

/// Maintenance lasts too long for an order to wait, so the order is refused and another member
/// gets its turn. Every other call waits it out.
pub fn of_order(mut error: CloudError) -> CloudError {
    if error.message.starts_with("maintenance:") {
        error.class = Class::OutOfStock;
    }
    error
}

fn sort(code: &str, by_status: Option<Class>, message: &str) -> CloudError {
    let plain = |class| CloudError::new(class, message);
    let advised = |class, remedy: &str| CloudError::new(class, format!("{message}; {remedy}"));
    match code {
        "resource_unavailable" | "placement_error" => plain(Class::OutOfStock),
        "resource_limit_exceeded" => {
            let (class, limit) = limits::named_in(message);
            plain(class).on_limit(limit)
        }
        "placement_group_member_limit_reached" => {
            plain(Class::PlacementGroupFull).on_limit(limits::PLACEMENT_GROUP)
        }
        "no_subnet_available" => plain(Class::NetworkFull).on_limit(limits::SUBNET),
        "rate_limit_exceeded" | "locked" | "conflict" | "maintenance" => plain(Class::Throttled),
        // Someone else took the address since it was read. A repeat picks another.
        "primary_ip_assigned" | "primary_ip_already_assigned" => plain(Class::Throttled),
        "bad_gateway" | "timeout" | "server_error" | "unavailable" => plain(Class::Unknown),
        "unauthorized" => advised(Class::Denied, "check the API token"),
        "token_readonly" | "forbidden" => {
            advised(Class::Denied, "check that the token may read and write")
        }
        "protected" => advised(Class::Invalid, "turn off its delete protection"),
        "resource_locked" => advised(Class::Invalid, "ask Hetzner's support to unlock it"),
        _ => plain(by_status.unwrap_or(Class::Invalid)),
    }
}

fn class_of_status(status: u16) -> Option<Class> {
    match status {
        401 | 403 => Some(Class::Denied),
        429 => Some(Class::Throttled),
        408 | 500.. => Some(Class::Unknown),
        _ => None,
    }
}

/// The names of the limits that were hit, and the faults of single fields.
fn describe(details: &Value) -> String {
    let entries = |key: &str| details.get(key).and_then(Value::as_array);
    let entries = entries("limits").into_iter().chain(entries("fields"));
    let describe = |entry: &Value| {
        let name = entry.get("name")?.as_str()?;
        let fault = entry.pointer("/messages/0").and_then(Value::as_str);
        Some(match fault {
            Some(fault) => format!(" ({name}: {fault})"),
            None => format!(" ({name})"),
        })
    };
    entries.flatten().filter_map(describe).collect()
}

impl From<CloudError> for Refusal {
    fn from(error: CloudError) -> Self {
        Self {
            code: String::new(),
            words: String::new(),
            error,
        }
    }
}

impl From<Refusal> for CloudError {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}
