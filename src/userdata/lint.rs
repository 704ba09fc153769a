//! The usual slips in user data that people write themselves. No message quotes any of it.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::settings::tree::{self, Kind};

const HEADER: &str = "#cloud-config";
/// How cloud-init's formats, Ignition and Talos begin.
const OPENINGS: [&str; 4] = ["#", "{", "Content-Type", "version:"];
/// In lower case. A cloud-config may stand further down in these formats.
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

pub fn slip(bytes: &[u8]) -> Option<String> {
    let text = std::str::from_utf8(bytes).ok()?;
    let first_line = text
        .trim_start()
        .lines()
        .next()
        .unwrap_or_default()
        .trim_end();
    let letters = first_line.replace(|c: char| !c.is_ascii_alphabetic(), "");
    let words = if text.starts_with('\u{feff}') {
        "it starts with a byte order mark, which cloud-init does not skip; save it without"
    } else if first_line.is_empty() {
        "it is blank, so a machine joins the cluster only if its image sees to that"
    } else if is_base64_of_user_data(text) {
        "it is still in base64; give the text itself, as `base64 --decode` prints it"
    } else if text.starts_with("#!") && text.split('\n').next().is_some_and(|it| it.ends_with('\r'))
    {
        "the script has CRLF line ends, with which it cannot run; save it with LF"
    } else if first_line == HEADER {
        return cloud_config_fault(text);
    } else if letters.eq_ignore_ascii_case("cloudconfig") && first_line.to_lowercase() != HEADER {
        "cloud-init ignores it unless the first line is exactly `#cloud-config`"
    } else if is_cloud_config_without_header(text, first_line) {
        "cloud-init ignores it, since it does not begin with `#cloud-config`; make that its first line"
    } else {
        return None;
    };
    Some(words.to_owned())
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
    let decoded = BASE64_STANDARD.decode(String::from_iter(text.split_ascii_whitespace()));
    decoded.is_ok_and(|bytes| OPENINGS.iter().any(|it| bytes.starts_with(it.as_bytes())))
}

fn cloud_config_fault(text: &str) -> Option<String> {
    let fault = match tree::parse_all(text).as_deref() {
        Ok([]) => return None,
        Ok([only]) if matches!(only.kind, Kind::Map(_)) => return None,
        Ok(_) => "it is not one map of keys".to_owned(),
        Err(fault) => format!(
            "its line {} is not valid YAML, or repeats a key",
            fault.line
        ),
    };
    Some(format!(
        "{fault}; check it with `cloud-init schema --config-file`"
    ))
}

#[cfg(test)]
mod tests {
    use super::slip;

    #[test]
    fn each_slip_is_named_and_sound_user_data_is_not() {
        for (text, words) in [
            ("", "blank"),
            (" \r\n", "blank"),
            ("I2Nsb3VkLWNv\nbmZpZwo=\n", "base64"),
            ("#!/bin/sh\r\necho\r\n", "CRLF"),
            ("#cloud-config\nruncmd: [secret\n", "not valid YAML"),
            ("#cloud-config\na: 1\na: 2\n", "its line 3"),
            ("#cloud-config\n- secret\n", "not one map"),
            ("# cloud-config\na: 1\n", "exactly `#cloud-config`"),
            ("---\n#cloud-config\na: 1\n", "first line"),
            ("# Joins a node.\n#cloud-config\na: 1\n", "first line"),
            ("packages: [curl]\nruncmd: [secret]\n", "first line"),
        ] {
            let slip = slip(text.as_bytes()).unwrap_or_default();
            assert!(
                slip.contains(words) && !slip.contains("secret"),
                "{text:?}: {slip}"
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
            assert_eq!(slip(text.as_bytes()), None, "{text:?}");
        }
    }
}
