//! Finds common mistakes in user data that people write themselves.
//!
//! User data holds secrets, so no message quotes any of it.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::settings::tree::{self, Kind};

const HEADER: &str = "#cloud-config";
/// How cloud-init's formats, Ignition and Talos begin.
const OPENINGS: [&str; 4] = ["#", "{", "Content-Type", "version:"];
/// The first lines, in lower case, of formats that may contain a cloud-config further down.
const OTHER_HEADERS: [&str; 7] = [
    "#!",
    "## template:",
    "#cloud-",
    "#include",
    "content-type",
    "mime-version",
    "from ",
];
const CLOUD_CONFIG_KEYS: [&str; 5] = ["bootcmd", "packages", "runcmd", "users", "write_files"];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Mistake {
    #[error(
        "the user data starts with a byte order mark, which cloud-init does not skip; save it \
         without one"
    )]
    ByteOrderMark,

    #[error(
        "the user data is blank, so a machine joins the cluster only if its image makes it join"
    )]
    Blank,

    #[error(
        "the user data is still in base64; give the text itself, as `base64 --decode` prints it"
    )]
    Base64,

    #[error("the script cannot run, because it has CRLF line endings; save it with LF")]
    CrlfScript,

    #[error("cloud-init ignores this user data unless its first line is exactly `#cloud-config`")]
    MisspeltHeader,

    #[error(
        "cloud-init ignores this user data, because it does not begin with `#cloud-config`; make \
         that its first line"
    )]
    MissingHeader,

    #[error(
        "the cloud-config is not one map of keys; check it with `cloud-init schema --config-file`"
    )]
    NotOneMap,

    #[error(
        "line {line} of the cloud-config is not valid YAML, or repeats a key; check it with \
         `cloud-init schema --config-file`"
    )]
    InvalidYaml { line: u32 },
}

pub fn find_mistake(bytes: &[u8]) -> Option<Mistake> {
    let text = std::str::from_utf8(bytes).ok()?;
    let first_line = text
        .trim_start()
        .lines()
        .next()
        .unwrap_or_default()
        .trim_end();

    if text.starts_with('\u{feff}') {
        Some(Mistake::ByteOrderMark)
    } else if first_line.is_empty() {
        Some(Mistake::Blank)
    } else if is_base64_of_user_data(text) {
        Some(Mistake::Base64)
    } else if is_script_with_crlf(text) {
        Some(Mistake::CrlfScript)
    } else if first_line == HEADER {
        mistake_in_cloud_config(text)
    } else if is_misspelt_header(first_line) {
        Some(Mistake::MisspeltHeader)
    } else if is_cloud_config_without_header(text, first_line) {
        Some(Mistake::MissingHeader)
    } else {
        None
    }
}

fn is_script_with_crlf(text: &str) -> bool {
    let first_line = text.split('\n').next().unwrap_or_default();
    first_line.starts_with("#!") && first_line.ends_with('\r')
}

fn is_misspelt_header(first_line: &str) -> bool {
    let letters = first_line.replace(|c: char| !c.is_ascii_alphabetic(), "");
    letters.eq_ignore_ascii_case("cloudconfig") && first_line.to_lowercase() != HEADER
}

fn is_cloud_config_without_header(text: &str, first_line: &str) -> bool {
    let opening = first_line.to_lowercase();
    if OTHER_HEADERS
        .iter()
        .any(|header| opening.starts_with(header))
    {
        return false;
    }

    let is_cloud_config = |line: &str| {
        let key = line.split_once(':').map(|(key, _)| key);
        line.trim_end() == HEADER || key.is_some_and(|key| CLOUD_CONFIG_KEYS.contains(&key))
    };
    text.lines().any(is_cloud_config)
}

fn is_base64_of_user_data(text: &str) -> bool {
    let joined: String = text.split_ascii_whitespace().collect();
    let Ok(decoded) = BASE64_STANDARD.decode(joined) else {
        return false;
    };
    OPENINGS
        .iter()
        .any(|opening| decoded.starts_with(opening.as_bytes()))
}

fn mistake_in_cloud_config(text: &str) -> Option<Mistake> {
    match tree::parse_all(text).as_deref() {
        Ok([]) => None,
        Ok([only]) if matches!(only.kind, Kind::Map(_)) => None,
        Ok(_) => Some(Mistake::NotOneMap),
        Err(error) => Some(Mistake::InvalidYaml { line: error.line }),
    }
}

#[cfg(test)]
mod tests {
    use super::find_mistake;

    #[test]
    fn each_mistake_is_named_and_valid_user_data_passes() {
        for (text, words) in [
            ("", "blank"),
            (" \r\n", "blank"),
            ("I2Nsb3VkLWNv\nbmZpZwo=\n", "base64"),
            ("#!/bin/sh\r\necho\r\n", "CRLF"),
            ("#cloud-config\nruncmd: [secret\n", "not valid YAML"),
            ("#cloud-config\na: 1\na: 2\n", "line 3 of the cloud-config"),
            ("#cloud-config\n- secret\n", "not one map"),
            ("# cloud-config\na: 1\n", "exactly `#cloud-config`"),
            ("---\n#cloud-config\na: 1\n", "first line"),
            ("# Joins a node.\n#cloud-config\na: 1\n", "first line"),
            ("packages: [curl]\nruncmd: [secret]\n", "first line"),
        ] {
            let message = find_mistake(text.as_bytes()).expect(text).to_string();

            assert!(
                message.contains(words) && !message.contains("secret"),
                "{text:?}: {message}"
            );
        }

        for text in [
            "#cloud-config",
            "#cloud-config\r\na: 1\r\n",
            "## template: jinja\n#cloud-config\na: {{ b }}\n",
            "#!/bin/sh\necho\n",
            "Content-Type: multipart/mixed; boundary=a\n\n--a\n\n#cloud-config\nruncmd: []\n",
            "{\"ignition\": {}}",
            // Hetzner takes gzip only in base64.
            "H4sIAAAAAAAAAwMAAAAAAAAAAAA=",
        ] {
            assert_eq!(find_mistake(text.as_bytes()), None, "{text:?}");
        }
    }
}
