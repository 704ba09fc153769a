//! Sorts Hetzner's errors into davit's error classes.
//!
//! The error code decides the class, because one HTTP status covers several causes.

use bytes::Bytes;
use hcloud::models::{Action, ErrorResponse};
use http::Response;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::limits;
use crate::model::{Class, CloudError};
use crate::redact::redact;

/// A failed call. It keeps Hetzner's error code for the few callers that act on a particular one.
pub struct Refusal {
    /// Empty unless the API itself answered.
    pub code: String,
    lowercase_message: String,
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
            let message = format!(
                "{operation} failed with HTTP {status}, and the reply is not a Hetzner API error"
            );
            return CloudError::new(class, message).into();
        };

        let details = error.details.flatten().unwrap_or_default();
        let mut message = format!("{}: {}{}", error.code, error.message, describe(&details));
        if status >= 500
            && let Some(id) = correlation
        {
            message += &format!(" (correlation id {id})");
        }

        let message = redact(&message, token.expose_secret().as_bytes());
        Self {
            error: classify(&error.code, class_of_status(status), &message),
            lowercase_message: error.message.to_lowercase(),
            code: error.code,
        }
    }

    /// The error for a refused attachment to a network.
    ///
    /// Hetzner does not document how it says that a network is full. So any refusal counts as a
    /// full network, unless it is known to mean a mistake in the request.
    pub fn of_attachment(self) -> CloudError {
        const BAD_REQUEST_CODES: [&str; 3] =
            ["invalid_input", "networks_overlap", "unsupported_error"];

        let is_from_api = !self.code.is_empty();
        let is_bad_request = BAD_REQUEST_CODES.contains(&self.code.as_str())
            || self.lowercase_message.contains("not found");
        if self.error.class != Class::Invalid || is_bad_request || !is_from_api {
            return self.error;
        }

        CloudError::new(Class::NetworkFull, self.error.message).on_limit(limits::SUBNET)
    }

    /// Whether the API says that there is no such `noun`.
    ///
    /// A wrong path gets the same code with the message `api route not found`, which must not
    /// count.
    pub fn is_absence_of(&self, noun: &str) -> bool {
        let message = self.lowercase_message.replace('_', " ");
        self.code == "not_found" && message.contains(noun) && !message.contains("route")
    }
}

/// The error of a failed action. The action is over, so the error is never transient.
pub fn of_action(action: &Action) -> CloudError {
    let (code, reason) = match &action.error {
        Some(error) => (error.code.as_str(), error.message.as_str()),
        None => ("error", "no reason was given"),
    };
    let message = format!("{} failed: {code}: {reason}", action.command);

    let error = classify(code, None, &message);
    if error.class.is_shortage() {
        error
    } else {
        CloudError::new(Class::Failed, message)
    }
}

/// Maintenance lasts too long for an order to wait, so the order is refused and another member
/// gets its turn. Every other call waits it out.
pub fn of_order(mut error: CloudError) -> CloudError {
    if error.message.starts_with("maintenance:") {
        error.class = Class::OutOfStock;
    }
    error
}

fn classify(code: &str, by_status: Option<Class>, message: &str) -> CloudError {
    let plain = |class| CloudError::new(class, message);
    let with_remedy = |class, remedy: &str| CloudError::new(class, format!("{message}; {remedy}"));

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
        "unauthorized" => with_remedy(Class::Denied, "check the API token"),
        "token_readonly" | "forbidden" => {
            with_remedy(Class::Denied, "check that the token may read and write")
        }
        "protected" => with_remedy(Class::Invalid, "turn off its delete protection"),
        "resource_locked" => with_remedy(Class::Invalid, "ask Hetzner's support to unlock it"),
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

/// Lists the limits that were hit and the errors of single fields, each in parentheses.
fn describe(details: &Value) -> String {
    let mut text = String::new();
    for key in ["limits", "fields"] {
        for entry in details[key].as_array().into_iter().flatten() {
            let Some(name) = entry["name"].as_str() else {
                continue;
            };
            text += &match entry.pointer("/messages/0").and_then(Value::as_str) {
                Some(message) => format!(" ({name}: {message})"),
                None => format!(" ({name})"),
            };
        }
    }
    text
}

impl From<CloudError> for Refusal {
    fn from(error: CloudError) -> Self {
        Self {
            code: String::new(),
            lowercase_message: String::new(),
            error,
        }
    }
}

impl From<Refusal> for CloudError {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}
