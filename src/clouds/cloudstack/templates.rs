//! Chooses the template that a VM boots from.
//!
//! A template receives the user data, and with it the credentials to join the cluster. Any account
//! can publish a community template under any name and with any tags, so davit accepts a community
//! template only by its id.

use std::sync::Arc;

use itertools::Itertools;

use super::api::Template;
use super::catalog::{Identified, search};
use crate::backend::{Result, invalid};
use crate::model::{Arch, nearest};

/// The templates of one zone. A template can be in both lists.
pub struct Templates {
    /// The account's own templates, and those that are shared with it.
    pub own: Arc<[Template]>,
    pub public: Arc<[Template]>,
}

impl Templates {
    /// Returns the template of the first reference that matches one. A reference is an id, a whole
    /// name or `key=value` tags.
    pub fn choose(
        &self,
        references: &[String],
        arch: Option<Arch>,
        place: &str,
    ) -> Result<&Template> {
        for reference in references {
            let has_id = |template: &&Template| template.id.eq_ignore_ascii_case(reference.trim());
            if let Some(template) = self.usable(arch).find(has_id) {
                return Ok(template);
            }

            if let Some(template) = search("template", place, reference, self.trusted(arch))? {
                return Ok(template);
            }

            let tagged = self
                .trusted(arch)
                .filter(|template| has_tags(template, reference));
            if let Some(newest) = tagged.max_by_key(|template| (template.created, &template.id)) {
                return Ok(newest);
            }
        }

        let quoted = references
            .iter()
            .map(|reference| format!("{reference:?}"))
            .join(" or ");
        let hint = self.hint(references, arch);
        let arch = arch.map_or(String::new(), |arch| format!("{} ", arch.name()));
        Err(invalid(format!(
            "there is no ready {arch}template {quoted}{place}; {hint}"
        )))
    }

    /// The usable templates of the account itself, of those who share with it, and of the operator.
    pub fn trusted(&self, arch: Option<Arch>) -> impl Iterator<Item = &Template> {
        let featured = self.public.iter().filter(|template| template.isfeatured);
        let trusted = self.own.iter().chain(featured);
        trusted.filter(move |template| is_usable(template, arch))
    }

    fn usable(&self, arch: Option<Arch>) -> impl Iterator<Item = &Template> {
        let all = self.own.iter().chain(&*self.public);
        all.filter(move |template| is_usable(template, arch))
    }

    /// Advice for references that match no trusted template.
    fn hint(&self, references: &[String], arch: Option<Arch>) -> String {
        let matches_a_reference = |template: &&Template| {
            references.iter().any(|reference| {
                template.name.trim().eq_ignore_ascii_case(reference.trim())
                    || has_tags(template, reference)
            })
        };
        if let Some(community) = self.usable(arch).find(matches_a_reference) {
            return format!(
                "only a community template matches, and any account can publish one with that name \
                 or those tags; if you trust it with your join token, set `image` to its id {}",
                community.id
            );
        }

        let first = references.first().map_or("", String::as_str);
        nearest(first, self.trusted(arch).map(Template::name))
    }
}

fn is_usable(template: &Template, arch: Option<Arch>) -> bool {
    match (arch, template.arch) {
        (Some(wanted), Some(actual)) if wanted != actual => false,
        _ => template.isready,
    }
}

/// Whether the template has every tag of a selector such as `os=ubuntu,k8s=yes`.
fn has_tags(template: &Template, selector: &str) -> bool {
    selector.split(',').all(|term| {
        let Some((key, value)) = term.split_once('=') else {
            return false;
        };
        template.tags.get(key.trim()) == Some(value.trim_start_matches('=').trim())
    })
}
