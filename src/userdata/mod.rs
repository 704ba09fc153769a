//! Produces the user data that a new machine boots with.
//!
//! A group has one of four sources: plain data, a [`join`] section from which davit writes it, a
//! [`talos`] config, or a [`template`]. Each also yields a [`fingerprint`], which detects drift.

mod error;
mod fingerprint;
mod join;
mod lint;
mod mask;
mod node;
mod quote;
mod read;
mod sample;
mod talos;
mod template;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use crate::model::{
    Distribution, Group, Inherited, JoinNeeds, NodeIp, Offer, Subject, Text, UserDataSource,
};
use error::RenderError;
use join::Join;
pub use read::{USER_DATA_KEYS, UserDataFile, read};
use talos::Talos;
use template::Template;

enum Source {
    /// Sent byte for byte.
    Plain(Arc<[u8]>),
    /// Written by davit.
    Join(Join),
    /// The cluster's own config, with the group's node added.
    Talos(Talos),
    /// The user's text, with the group's values filled in.
    Template(Template),
}

impl Source {
    fn render(&self, subject: &Subject<'_>) -> Result<Arc<[u8]>, RenderError> {
        let text = match self {
            Self::Plain(bytes) => return Ok(Arc::clone(bytes)),
            Self::Join(join) => join.render(subject)?,
            Self::Talos(talos) => talos.render(subject),
            Self::Template(template) => template.render(subject)?,
        };
        Ok(text.into_bytes().into())
    }

    fn preview(&self, subject: &Subject<'_>) -> Result<String, RenderError> {
        match self {
            Self::Plain(bytes) => Ok(mask::show(bytes)),
            Self::Join(join) => join.preview(subject),
            Self::Talos(talos) => Ok(talos.preview(subject)),
            Self::Template(template) => template.preview(subject),
        }
    }
}

impl UserDataSource for Source {
    fn bytes(&self, subject: &Subject<'_>) -> Result<Arc<[u8]>, String> {
        self.render(subject).map_err(|error| error.to_string())
    }

    fn masked(&self, subject: &Subject<'_>) -> Result<String, String> {
        self.preview(subject).map_err(|error| error.to_string())
    }

    fn fingerprint(&self, group: &Group, offer: &Offer) -> Option<Text> {
        Some(match self {
            Self::Plain(bytes) => fingerprint::of_plain(bytes),
            Self::Join(join) => join.fingerprint(group, offer),
            Self::Talos(talos) => talos.fingerprint(group, offer),
            Self::Template(template) => template.fingerprint(group, offer),
        })
    }

    fn sample(&self, group: &Group) -> Arc<[u8]> {
        match self {
            Self::Plain(bytes) => Arc::clone(bytes),
            // A source that cannot be rendered was already reported when the config was loaded.
            _ => sample::largest(self, group).unwrap_or_default(),
        }
    }

    fn is_rendered(&self) -> bool {
        !matches!(self, Self::Plain(_))
    }

    fn needs_credentials(&self) -> Option<Distribution> {
        match self {
            Self::Join(join) => join.needs_credentials(),
            _ => None,
        }
    }

    fn inherited(&self) -> Inherited {
        match self {
            Self::Join(join) => join.inherited(),
            Self::Talos(talos) => talos.inherited(),
            Self::Plain(_) | Self::Template(_) => Inherited::default(),
        }
    }

    fn node_ip(&self) -> &[NodeIp] {
        match self {
            Self::Join(join) => join.node_ip(),
            Self::Talos(talos) => &talos.node_ip,
            Self::Plain(_) | Self::Template(_) => &[],
        }
    }

    fn join_needs(&self) -> Option<JoinNeeds> {
        match self {
            Self::Join(join) => Some(join.needs()),
            _ => None,
        }
    }
}
