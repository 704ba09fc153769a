//! Reads and checks `join.files`, the user's own files for each machine.

use std::path::Path;

use super::file::ExtraFile;
use super::format::{JOIN_UNIT, NETWORK_UNIT, UNIT_DIRECTORY};
use super::{Distribution, File, Format, agent, network, script};
use crate::settings::{Place, decode_text};

pub fn read(
    extras: &[ExtraFile],
    distribution: Distribution,
    format: Format,
    at: &Place<'_>,
) -> Vec<File> {
    let mut files: Vec<File> = Vec::new();
    for (index, extra) in extras.iter().enumerate() {
        let at = at.item(index);

        let path_at = at.key("path");
        check_path(&extra.path, distribution, &path_at);
        check_writable(&extra.path, format, &path_at);
        if files.iter().any(|earlier| earlier.path == extra.path) {
            path_at.error("an earlier file has the same path; keep one of them");
        }

        let secret = extra.secret.unwrap_or(false);
        let default_mode = if secret { 0o600 } else { 0o644 };
        files.push(File {
            path: extra.path.clone(),
            mode: read_mode(extra, &at.key("mode")).unwrap_or(default_mode),
            content: read_content(extra, &at).unwrap_or_default(),
            secret,
        });
    }
    files
}

fn check_path(path: &str, distribution: Distribution, at: &Place<'_>) {
    if !is_normal_absolute_path(path) {
        at.error("write an absolute path to a file, without `.`, `..` or `//`");
    } else if is_reserved(path, distribution) {
        at.error("davit writes there itself; choose another path");
    }
}

fn is_normal_absolute_path(path: &str) -> bool {
    let is_name = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(char::is_control);
    path.strip_prefix('/')
        .is_some_and(|rest| rest.split('/').all(is_name))
}

fn is_reserved(path: &str, distribution: Distribution) -> bool {
    let units = [JOIN_UNIT, NETWORK_UNIT].map(|unit| format!("{UNIT_DIRECTORY}/{unit}"));
    let config = agent::config_path(distribution);

    Path::new(path).starts_with(script::DIRECTORY)
        || [script::HUGE_PAGES, network::RESOLVERS, &config].contains(&path)
        || units.iter().any(|unit| unit == path)
}

fn read_mode(extra: &ExtraFile, at: &Place<'_>) -> Option<u32> {
    let text = extra.mode.as_deref()?;
    match u32::from_str_radix(text.trim_start_matches("0o"), 8) {
        Ok(mode) if mode <= 0o777 => Some(mode),
        _ => {
            at.error(format!(
                "{text:?} is not a mode; write one in octal, such as 0644"
            ));
            None
        }
    }
}

fn read_content(extra: &ExtraFile, at: &Place<'_>) -> Option<Vec<u8>> {
    match (&extra.content, &extra.content_file) {
        (Some(text), None) => Some(text.clone().into_bytes()),
        (None, Some(path)) => {
            let bytes = at.key("contentFile").read_bytes(path)?;
            // A script with Windows line endings would not start. Binary data stays as it is.
            match decode_text(&bytes) {
                Ok(text) => Some(text.replace("\r\n", "\n").into()),
                Err(_) => Some(bytes),
            }
        }
        _ => {
            at.missing("give exactly one of `content` and `contentFile`");
            None
        }
    }
}

pub fn check_writable(path: &str, format: Format, at: &Place<'_>) {
    if format == Format::Ignition && path.starts_with("/usr/") {
        at.error("/usr is read-only on systems that use Ignition; use /etc, /opt or /var");
    }
}
