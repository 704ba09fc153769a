//! Which image a group asks for, by architecture, location and Kubernetes version.

use std::collections::BTreeMap;

use itertools::{Itertools, chain};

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
        let invalid = |message: String| CloudError::new(Class::Invalid, message);
        let arch = arch.map_or("*", Arch::name);
        let places = [&location.name, &location.id].map(|place| place.to_lowercase());
        let with_arch = places.iter().map(|place| format!("{place}/{arch}"));
        let mut keys = chain!(with_arch, places.clone(), [arch.to_owned(), "*".to_owned()]);
        let references = keys.find_map(|key| self.0.get(&key)).ok_or_else(|| {
            let location = &location.name;
            invalid(format!(
                "`image` has no entry for {location}/{arch}; add one, or one under \"*\""
            ))
        })?;
        let fill = |reference: &String| match version {
            Some(version) => {
                let minor = version.split('.').take(2).join(".");
                let filled = reference.replace("{version}", version);
                Ok(filled.replace("{minor}", &minor))
            }
            None if holds_version(reference) => Err(invalid(format!(
                "image \"{reference}\" needs the Kubernetes version; set `kubernetesVersion`, \
                 or `kubernetes.learnVersion` to take it from the cluster (`check` and `render` also take --kubernetes-version)"
            ))),
            None => Ok(reference.clone()),
        };
        references.iter().map(fill).collect()
    }
}

fn holds_version(reference: &str) -> bool {
    reference.contains("{version}") || reference.contains("{minor}")
}

/// The few of `names` that are most like `wanted`, quoted, for the message about a miss.
pub fn nearest<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let wanted = wanted.to_lowercase();
    let distance = |name: &str| strsim::levenshtein(&wanted, &name.to_lowercase());
    let ranked = names.into_iter().sorted_by_key(|it| (distance(it), *it));
    match ranked.dedup().take(SUGGESTIONS).join("\", \"") {
        best if best.is_empty() => "there are none".to_owned(),
        best => format!("the nearest: \"{best}\""),
    }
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
