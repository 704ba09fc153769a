//! Reads and checks the config keys that give a group its user data.
//!
//! The doc comments of the fields are the text of the config reference.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::join::{self, JoinFile};
use super::talos::{self, TalosFile};
use super::{Source, Template, lint, node, sample};
use crate::model::{Dialect, Group, UserData, UserDataSource};
use crate::settings::Place;

/// The keys that each give a group its user data.
pub const USER_DATA_KEYS: [&str; 6] = [
    "userData",
    "userDataFile",
    "userDataTemplate",
    "userDataTemplateFile",
    "join",
    "talos",
];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct UserDataFile {
    /// User data, sent byte for byte.
    user_data: Option<String>,
    /// A file of user data, sent byte for byte.
    user_data_file: Option<String>,
    /// User data with the group's values filled in, such as `<%= name | yaml %>`.
    user_data_template: Option<String>,
    /// A file with such a template.
    user_data_template_file: Option<String>,
    /// Files by name, whose text a template reads as `secrets.<name>`.
    template_secrets: BTreeMap<String, String>,
    /// Has davit write the user data, for a kubeadm, k3s or RKE2 cluster.
    join: Option<JoinFile>,
    /// Has davit add the node's name, labels, taints and kubelet settings to a Talos config.
    talos: Option<TalosFile>,
}

/// Reads the group's user data. After an error it returns the default, which is empty.
///
/// `group` is complete except for its user data. `dialect` is `None` if the group's cloud has an
/// error in its config.
pub fn read(
    file: &UserDataFile,
    group: &Group,
    dialect: Option<&Dialect>,
    at: &Place<'_>,
) -> UserData {
    match read_checked(file, group, dialect, at) {
        Some(source) => UserData(Arc::new(source)),
        None => UserData::default(),
    }
}

fn read_checked(
    file: &UserDataFile,
    group: &Group,
    dialect: Option<&Dialect>,
    group_at: &Place<'_>,
) -> Option<Source> {
    let at = group_at.key(chosen_key(group_at)?);
    let spent_before = at.spent();
    let source = read_source(file, group, dialect, group_at, &at)?;

    if source.is_rendered() {
        // Each member renders the source with all its files, so their size counts once per member.
        let bytes_per_member = at.spent() - spent_before;
        at.charge(bytes_per_member * group.pairs.len().max(1))?;

        if let Err(error) = sample::largest(&source, group) {
            at.error(error.to_string());
            return None;
        }
    }

    let is_written_by_user = matches!(source, Source::Plain(_) | Source::Template(_));
    if is_written_by_user && let Some(mistake) = lint::find_mistake(&source.sample(group)) {
        at.warn(mistake.to_string());
    }
    Some(source)
}

/// `at` is the place of the one key that gives the user data.
fn read_source(
    file: &UserDataFile,
    group: &Group,
    dialect: Option<&Dialect>,
    group_at: &Place<'_>,
    at: &Place<'_>,
) -> Option<Source> {
    if let Some(text) = &file.user_data {
        return Some(Source::Plain(text.as_bytes().into()));
    }
    if let Some(path) = &file.user_data_file {
        return Some(Source::Plain(at.read_bytes(path)?.into()));
    }
    if let Some(section) = &file.join {
        return join::read(section, group, dialect, group_at).map(Source::Join);
    }
    if let Some(section) = &file.talos {
        return talos::read(section, group, group_at).map(Source::Talos);
    }

    let text = match (&file.user_data_template, &file.user_data_template_file) {
        (Some(text), _) => Some(text.clone()),
        (None, Some(path)) => at.read_text(path),
        (None, None) => None,
    };
    read_template(text, &file.template_secrets, group, group_at).map(Source::Template)
}

/// The one key of [`USER_DATA_KEYS`] that the group sets. None or several are an error.
fn chosen_key(at: &Place<'_>) -> Option<&'static str> {
    let mut written = USER_DATA_KEYS
        .into_iter()
        .filter(|key| at.key(key).is_written());

    let Some(first) = written.next() else {
        let is_explained = USER_DATA_KEYS.iter().any(|key| at.key(key).is_explained());
        if !is_explained {
            let keys = USER_DATA_KEYS.join(", ");
            at.key("userData")
                .missing(format!("missing; add one of: {keys}"));
        }
        return None;
    };

    if let Some(second) = written.next() {
        at.key(second)
            .error(format!("`{first}` is set too; keep one of the two"));
        return None;
    }
    Some(first)
}

/// `text` is `None` if the template could not be read. Its secrets are checked even then.
fn read_template(
    text: Option<String>,
    secret_files: &BTreeMap<String, String>,
    group: &Group,
    at: &Place<'_>,
) -> Option<Template> {
    // Every file is read, even after an error, so that all errors are reported together.
    let mut secrets = BTreeMap::new();
    for (name, path) in secret_files {
        if let Some(secret) = at.key("templateSecrets").key(name).read_secret(path) {
            secrets.insert(name.clone(), secret);
        } else if at.tolerate_missing(path) {
            // This command works without the real secrets, so a placeholder will do.
            secrets.insert(name.clone(), "secret".into());
        }
    }

    let source = text?.replace("\r\n", "\n");
    if source.contains("kubeletFlags") {
        for key in node::unsettable_labels(&group.node) {
            at.key("labels").key(key).warn(
                "a kubelet may not set this label on its own Node, so `kubeletFlags` leaves it \
                 out; make sure that something else sets it",
            );
        }
    }

    if secrets.len() < secret_files.len() {
        return None;
    }
    Some(Template { source, secrets })
}
