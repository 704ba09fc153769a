//! The `hetzner` section of a cloud: the endpoint and the token with which davit reaches a project.
//!
//! The doc comments of the section's fields are the text of the config reference.

use std::path::Path;

use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

use crate::settings::Place;

const PUBLIC_ENDPOINT: &str = "https://api.hetzner.cloud/v1";
const DEFAULT_RESERVE: u32 = 720;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AccountSection {
    /// A file that holds a read and write API token. Default: the variable `HCLOUD_TOKEN`, which
    /// also stands in for a missing file of that name.
    token_file: Option<String>,
    /// The API's base URL. Default: the variable `HCLOUD_ENDPOINT`, else
    /// `https://api.hetzner.cloud/v1`.
    endpoint: Option<String>,
    /// Allows plain HTTP to an endpoint that is not on loopback. Default: `false`.
    allow_http: bool,
    /// Requests of the project's hourly budget that routine work leaves to the controller manager
    /// and the CSI driver. Orders and deletes may use them. Default: `720`.
    rate_limit_reserve: Option<u32>,
}

/// How to reach a project.
pub struct Access {
    pub endpoint: Url,
    pub token: SecretString,
    pub reserve: u32,
}

impl Access {
    /// Reads and checks the section.
    ///
    /// An invalid value is reported and replaced by a placeholder, so that the groups are still
    /// checked. A config with errors never runs, so no placeholder is ever used.
    pub fn read(section: &AccountSection, at: &Place<'_>) -> Option<Self> {
        let configured = section
            .endpoint
            .as_deref()
            .or(at.variable("HCLOUD_ENDPOINT"));
        let url = configured.unwrap_or(PUBLIC_ENDPOINT);
        let endpoint = match at.key("endpoint").endpoint(url, section.allow_http) {
            Some(endpoint) => endpoint,
            None => Url::parse("https://endpoint.invalid").ok()?,
        };

        Some(Self {
            endpoint,
            token: read_token(section, &at.key("tokenFile")).unwrap_or_default(),
            reserve: section.rate_limit_reserve.unwrap_or(DEFAULT_RESERVE),
        })
    }
}

fn read_token(section: &AccountSection, at: &Place<'_>) -> Option<SecretString> {
    let token = match (&section.token_file, at.variable("HCLOUD_TOKEN")) {
        // The variable replaces a missing file of its own name, so that one config works both in a
        // shell that has the variable and in a pod that has the file.
        (Some(path), Some(token))
            if Path::new(path).ends_with("HCLOUD_TOKEN") && !at.has_file(path) =>
        {
            token.into()
        }
        (Some(path), _) => at.read_secret(path)?,
        (None, Some(token)) => token.into(),
        (None, None) if at.tolerate_missing("HCLOUD_TOKEN") => return None,
        (None, None) => {
            at.missing("there is no API token; add `tokenFile`, or set the variable HCLOUD_TOKEN");
            return None;
        }
    };

    let is_plain = token
        .expose_secret()
        .bytes()
        .all(|byte| byte.is_ascii_graphic());
    if !is_plain {
        at.error(
            "the token contains a space, a line break or a special character; give only the token \
             itself",
        );
    }
    Some(token)
}
