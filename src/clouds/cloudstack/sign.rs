//! Signs requests in the way that the management server verifies them.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use secrecy::{ExposeSecret, SecretString};

#[derive(Clone)]
pub struct Keys {
    pub api: SecretString,
    pub secret: SecretString,
}

/// The form-encoded body: `params`, the API key and the signature.
pub fn signed_body(params: &[(&str, &str)], keys: &Keys) -> String {
    let mut params = params.to_vec();
    params.push(("apikey", keys.api.expose_secret()));

    // The server sorts by the names as they were sent, and only then converts to lower case.
    params.sort_unstable();
    let pairs = params
        .iter()
        .map(|(name, value)| format!("{name}={}", escape(value)));
    let text = pairs.collect::<Vec<_>>().join("&").to_lowercase();

    let secret = keys.secret.expose_secret().as_bytes();
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret);
    let signature = BASE64_STANDARD.encode(hmac::sign(&key, text.as_bytes()));

    form_urlencoded::Serializer::new(String::new())
        .extend_pairs(params)
        .append_pair("signature", &signature)
        .finish()
}

/// Form encoding keeps the same characters as Java's `URLEncoder`: `*` but not `~`.
fn escape(value: &str) -> String {
    let encoded: String = form_urlencoded::byte_serialize(value.as_bytes()).collect();
    encoded.replace('+', "%20")
}
