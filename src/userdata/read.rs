//! Checks the keys of a group that give its user data.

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

/// `group` is complete but for its user data. `dialect` is unknown after a fault in its cloud.
pub fn read(
    file: &UserDataFile,
    group: &Group,
    dialect: Option<&Dialect>,
    at: &Place<'_>,
) -> UserData {
    let Some(key) = chosen_key(at) else {
        return UserData::default();
    };
    let (here, spent_before) = (at.key(key), at.spent());
    let user_data = if let Some(text) = &file.user_data {
        Some(Source::Plain(text.as_bytes().into()))
    } else if let Some(path) = &file.user_data_file {
        here.read_bytes(path)
            .map(|bytes| Source::Plain(bytes.into()))
    } else if let Some(section) = &file.join {
        join::read(section, group, dialect, at).map(Source::Join)
    } else if let Some(section) = &file.talos {
        talos::read(section, group, at).map(Source::Talos)
    } else {
        let from_file = || here.read_text(file.user_data_template_file.as_ref()?);
        let source = file.user_data_template.clone().or_else(from_file);
        template(source, &file.template_secrets, group, at)
    };
    let Some(user_data) = user_data else {
        return UserData::default();
    };
    if user_data.is_rendered() {
        // Each member renders it, with all the files that it has read.
        let per_member = at.spent() - spent_before;
        if here.charge(per_member * group.pairs.len().max(1)).is_none() {
            return UserData::default();
        }
        if here.check(sample::largest(&user_data, group)).is_none() {
            return UserData::default();
        }
    }
    if matches!(user_data, Source::Plain(_) | Source::Template(_))
        && let Some(slip) = lint::slip(&user_data.sample(group))
    {
        here.warn(slip);
    }
    UserData(Arc::new(user_data))
}

fn chosen_key(at: &Place<'_>) -> Option<&'static str> {
    let mut written = USER_DATA_KEYS
        .into_iter()
        .filter(|key| at.key(key).is_written());
    match (written.next(), written.next()) {
        (Some(key), None) => return Some(key),
        (Some(first), Some(second)) => at
            .key(second)
            .fault(format!("`{first}` is set too; keep one of the two")),
        _ if USER_DATA_KEYS.iter().any(|key| at.key(key).is_explained()) => {}
        _ => at.key("userData").missing(format!(
            "missing; add one of: {}",
            USER_DATA_KEYS.join(", ")
        )),
    }
    None
}

fn template(
    source: Option<String>,
    secret_files: &BTreeMap<String, String>,
    group: &Group,
    at: &Place<'_>,
) -> Option<Source> {
    let secret = |(name, path): (&String, &String)| {
        let secret = at.key("templateSecrets").key(name).read_secret(path);
        let stand_in = || at.excuse(path).then(|| "secret".into());
        Some((name.clone(), secret.or_else(stand_in)?))
    };
    // Each file is read, so that each fault is reported.
    let secrets: Vec<_> = secret_files.iter().map(secret).collect();
    let source = source?.replace("\r\n", "\n");
    if source.contains("kubeletFlags") {
        for key in node::unsettable_labels(&group.node) {
            at.key("labels").key(key).warn(
                "a kubelet may not set this label on itself, so `kubeletFlags` leaves it out; \
                 see that something else sets it",
            );
        }
    }
    let secrets = secrets.into_iter().collect::<Option<_>>()?;
    Some(Source::Template(Template { source, secrets }))
}
