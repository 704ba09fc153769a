//! Which image a group asks for, by architecture, location and Kubernetes version.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Arch, Class, CloudError, Named};

const SUGGESTIONS: usize = 3;

/// Lists of alternatives, keyed in lower case by `location/arch`, `location`, `arch` or `*`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ImageChoice(pub BTreeMap<String, Vec<String>>);

impl ImageChoice {
    /// The references to try in order, with `{version}` and `{minor}` filled in.
    ///
    /// `arch` is `None` in a cloud where the image decides the architecture.
    pub fn references(
        &self,
        arch: Option<Arch>,
        location: &Named,
        version: Option<&str>,
    ) -> Result<Vec<String>, CloudError> {
        let arch = arch.map_or("*", Arch::name);
        let Some(references) = self.most_specific_entry(arch, location) else {
            let message = format!(
                "`image` has no entry for {}/{arch}; add one, or a fallback under \"*\"",
                location.name
            );
            return Err(CloudError::new(Class::Invalid, message));
        };

        references
            .iter()
            .map(|reference| fill_in_version(reference, version))
            .collect()
    }

    fn most_specific_entry(&self, arch: &str, location: &Named) -> Option<&Vec<String>> {
        let name = location.name.to_lowercase();
        let id = location.id.to_lowercase();
        let keys: [&str; 6] = [
            &format!("{name}/{arch}"),
            &format!("{id}/{arch}"),
            &name,
            &id,
            arch,
            "*",
        ];

        keys.into_iter().find_map(|key| self.0.get(key))
    }
}

fn fill_in_version(reference: &str, version: Option<&str>) -> Result<String, CloudError> {
    if let Some(version) = version {
        let minor = version.split('.').take(2).join(".");
        return Ok(reference
            .replace("{version}", version)
            .replace("{minor}", &minor));
    }

    if reference.contains("{version}") || reference.contains("{minor}") {
        let message = format!(
            "image \"{reference}\" needs the Kubernetes version; set `kubernetesVersion`, \
             or `kubernetes.learnVersion` to take it from the cluster (`check` and `render` also \
             take --kubernetes-version)"
        );
        return Err(CloudError::new(Class::Invalid, message));
    }
    Ok(reference.to_owned())
}

/// Suggests the few `names` that are most like `wanted`, for a message about an unknown name.
pub fn nearest<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let wanted = wanted.to_lowercase();
    let distance = |name: &str| strsim::levenshtein(&wanted, &name.to_lowercase());
    let suggestions = names
        .into_iter()
        .sorted_by_key(|name| (distance(name), *name))
        .dedup()
        .take(SUGGESTIONS)
        .join("\", \"");

    if suggestions.is_empty() {
        return "there are none".to_owned();
    }
    format!("the nearest: \"{suggestions}\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choice(entries: &[(&str, &str)]) -> ImageChoice {
        let entry = |(key, image): &(&str, &str)| (key.to_string(), vec![image.to_string()]);
        ImageChoice(entries.iter().map(entry).collect())
    }

    #[test]
    fn the_most_specific_entry_wins() {
        let images = choice(&[
            ("fsn1/arm64", "a"),
            ("nbg1", "b"),
            ("arm64", "c"),
            ("*", "d"),
        ]);

        for (location, arch, expected) in [
            ("FSN1", Arch::Arm64, "a"),
            ("nbg1", Arch::Arm64, "b"),
            ("hel1", Arch::Arm64, "c"),
            ("fsn1", Arch::Amd64, "d"),
        ] {
            let found = images.references(Some(arch), &Named::new("1", location), None);
            assert_eq!(found.unwrap(), [expected]);
        }
    }

    #[test]
    fn the_version_is_filled_in_or_asked_for() {
        let images = choice(&[("*", "capi-{minor} v{version}")]);
        let zone = Named::new("1", "zone-1");

        let found = images.references(None, &zone, Some("1.34.1"));
        assert_eq!(found.unwrap(), ["capi-1.34 v1.34.1"]);

        let missing = images.references(None, &zone, None).unwrap_err();
        assert!(missing.message.contains("kubernetesVersion"));
    }

    #[test]
    fn a_miss_lists_the_nearest_names_once() {
        let names = [
            "debian-13",
            "ubuntu-24.04",
            "ubuntu-24.04",
            "ubuntu-26.04",
            "x",
        ];

        assert_eq!(
            nearest("Ubuntu-24.4", names),
            r#"the nearest: "ubuntu-24.04", "ubuntu-26.04", "debian-13""#
        );
    }
}
