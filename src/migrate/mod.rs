//! Migrates from cluster-autoscaler's in-tree Hetzner and CloudStack providers to davit.
//!
//! One [`translate`] step turns their flags and variables into a davit config. [`DropIn`] feeds it
//! from this process and loads the result; [`import`] feeds it from a manifest and prints it.

mod draft;
mod drop_in;
mod flags;
mod helm;
mod hetzner;
mod import;
mod manifest;
mod pod;
#[cfg(test)]
mod tests;
mod translate;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use crate::model::names;
use crate::settings::ConfigError;
pub use drop_in::DropIn;
#[cfg(feature = "fuzz")]
pub use import::import_bytes;
pub use import::{ImportArgs, import};

/// The warnings of a translation, each under the flag or variable that the user wrote.
#[derive(Default)]
struct Warnings(Vec<ConfigError>);

impl Warnings {
    fn add(&mut self, origin: &str, message: impl Into<String>) {
        let warning = ConfigError {
            path: origin.to_owned(),
            ..ConfigError::about_file(message)
        };
        if !self.0.contains(&warning) {
            self.0.push(warning);
        }
    }
}

/// Decodes base64 as tools write it, with or without line breaks and padding.
fn decode_base64(text: &str) -> Option<Vec<u8>> {
    let lenient = GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let packed: String = text.split_ascii_whitespace().collect();
    let engine = GeneralPurpose::new(&base64::alphabet::STANDARD, lenient);
    engine.decode(packed).ok()
}

/// Accepts the same spellings as Go's `strconv.ParseBool`.
fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

fn parse_cluster(text: &str) -> Result<String, String> {
    if text.is_empty() {
        return Err("give a name that no other cluster in the cloud project uses".to_owned());
    }
    names::check_label_value(text).map(|()| text.to_owned())
}
