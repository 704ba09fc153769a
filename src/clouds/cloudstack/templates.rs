//! Choosing a template. It is handed the user data, and with that the right to join the cluster.
//!
//! Any account can publish a community template, under any name and with any tags.

use std::sync::Arc;

use super::api::Template;
use super::catalog::{Identified, search};
use crate::backend::{Result, invalid};
use crate::model::{Arch, nearest};

const TEMPLATE: &str = "template";

/// The templates of one zone. One can be in both lists.
pub struct Templates {
    /// The account's own, and those shared with it.
    pub own: Arc<[Template]>,
    pub public: Arc<[Template]>,
}

impl Templates {
    /// The template of the first reference that has one: an id, a whole name or `key=value` tags.
    /// A community template is taken only by its id.
    pub fn choose(
        &self,
        references: &[String],
        arch: Option<Arch>,
        place: &str,
    ) -> Result<&Template> {
        let fits = |it: &&Template| it.isready && arch.zip(it.arch).is_none_or(|(a, b)| a == b);
        let usable = || self.own.iter().chain(&*self.public).filter(fits);
        let featured = || self.public.iter().filter(|it| it.isfeatured);
        let trusted = || self.own.iter().chain(featured()).filter(fits);
        for reference in references {
            if let Some(it) = usable().find(|it| it.id.eq_ignore_ascii_case(reference.trim())) {
                return Ok(it);
            }
            let selected = trusted().filter(|it| is_selected(it, reference));
            let newest = selected.max_by_key(|it| (it.created, &it.id));
            if let Some(template) = search(TEMPLATE, place, reference, trusted())?.or(newest) {
                return Ok(template);
            }
        }
        let quoted: Vec<String> = references.iter().map(|it| format!("{it:?}")).collect();
        let first = references.first().map_or("", String::as_str);
        let is_meant = |template: &&Template| {
            let is_named = |name: &String| template.name.trim().eq_ignore_ascii_case(name.trim());
            references
                .iter()
                .any(|text| is_named(text) || is_selected(template, text))
        };
        let hint = match usable().find(is_meant) {
            Some(community) => format!(
                "only a community template matches, whose name and tags any account can take; if \
                 you trust it with your join token, set `image` to its id {}",
                community.id
            ),
            None => nearest(first, trusted().map(Template::name)),
        };
        Err(invalid(format!(
            "there is no ready {}template {}{place}; {hint}",
            arch.map_or(String::new(), |arch| format!("{} ", arch.name())),
            quoted.join(" or "),
        )))
    }
}

fn is_selected(template: &Template, selector: &str) -> bool {
    selector.split(',').all(|term| {
        term.split_once('=').is_some_and(|(key, value)| {
            template.tags.get(key.trim()) == Some(value.trim_start_matches('=').trim())
        })
    })
}
