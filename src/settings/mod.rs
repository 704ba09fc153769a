//! A toolkit for reading a config file and reporting every error in it with its line. It knows none
//! of davit's own keys.
//!
//! Reading has three stages. The text is parsed into a [`tree`] that keeps line numbers. [`conform`]
//! checks that tree against the JSON Schema of a struct, and deserializes the valid parts. The caller
//! then validates the struct, and reports its own errors at a [`Place`].

pub mod conform;
mod error;
pub mod form;
mod helm;
mod lines;
mod place;
mod reader;
mod source;
pub mod tree;
pub mod yaml;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

pub use error::{ConfigError, ConfigErrors};
pub use place::Place;
pub use reader::Reader;
pub use source::{ConfigEnvironment, Inputs, decode_text};

/// One value or a list.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Texts {
    One(String),
    Many(Vec<String>),
}

impl Texts {
    /// Deserializes one value or a list into a `Vec`, for `#[serde(deserialize_with)]`.
    pub fn list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
        Self::deserialize(deserializer).map(|texts| texts.to_vec())
    }

    /// The values, with the white space around each trimmed.
    pub fn to_vec(&self) -> Vec<String> {
        let texts = match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Many(texts) => texts,
        };
        texts.iter().map(|text| text.trim().to_owned()).collect()
    }
}

impl Default for Texts {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}
