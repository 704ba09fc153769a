//! Writes a first config, for nodes like those that the cluster already has.
//!
//! [`interview`] gathers the answers from flags, from an existing worker and from the user. A
//! [`Draft`] turns them into the text of a config or of Helm values, and writes it.

mod account;
mod answers;
mod draft;
mod flags;
mod interview;
mod joining;
mod kubeadm;
mod machine;
mod questions;
mod summary;

use anyhow::anyhow;
use itertools::Itertools;

use crate::settings::ConfigErrors;
use crate::status::printable;
pub use draft::{Destination, Draft, schema_text};
pub use flags::AnswerFlags;
pub use interview::{Sources, interview};

/// Reports the errors in a config by their keys. The user has not seen the file yet, so line numbers
/// would mean nothing.
fn invalid_answers(errors: ConfigErrors) -> anyhow::Error {
    let lines = errors
        .list
        .iter()
        .map(|error| printable(&format!("{}: {}", error.path, error.message)))
        .join("\n  ");
    anyhow!("these answers do not make a valid config, so nothing was written:\n  {lines}")
}
