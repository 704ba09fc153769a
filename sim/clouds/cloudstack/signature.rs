//! The server's side of request signing.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;

/// The signature that the server expects for the decoded parameters, named as they were sent.
pub fn expected(sent: &BTreeMap<String, String>, secret_key: &str) -> String {
    let mut text = String::new();
    for (name, value) in sent.iter().filter(|(name, _)| *name != "signature") {
        if !text.is_empty() {
            text.push('&');
        }

        // `byte_serialize` escapes the same characters as Java's URLEncoder. Both write a space as
        // `+`, which CloudStack then replaces with `%20`.
        let encoded: String = form_urlencoded::byte_serialize(value.as_bytes()).collect();
        text.extend([name, "=", &encoded.replace('+', "%20")]);
    }

    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret_key.as_bytes());
    BASE64_STANDARD.encode(hmac::sign(&key, text.to_lowercase().as_bytes()))
}
