//! Reads a file of settings, and reports every fault in it with its line. It knows no key of davit's.
//!
//! The text becomes a [`tree`] that knows its lines. [`conform`] holds the tree against the schema of
//! a struct. The code that then checks the struct for meaning reports its faults at a [`Place`].

pub mod conform;
mod helm;
mod place;
mod source;
pub mod tree;
pub mod yaml;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

pub use place::{Fault, Faults, Place, Reader};
pub use source::{Inputs, Surroundings, decode_text};

/// One value or a list.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Texts {
    One(String),
    Many(Vec<String>),
}

impl Texts {
    /// For a field that is a plain list.
    pub fn list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
        Self::deserialize(deserializer).map(|texts| texts.to_vec())
    }

    /// The values, less the white space around each.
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
