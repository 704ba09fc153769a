//! Wraps files for cloud-init or Ignition, with the units that run the scripts.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::json;

use super::network::KEEPER;
use super::script::{JOIN, JOINED};
use super::{File, Format, Join};
use crate::userdata::quote;

/// Every Flatcar since 2022 reads it.
const IGNITION_VERSION: &str = "3.3.0";
pub const UNIT_DIRECTORY: &str = "/etc/systemd/system";
pub const JOIN_UNIT: &str = "davit-join.service";
pub const NETWORK_UNIT: &str = "davit-network.service";

/// A systemd unit's name and text. It starts at once, and at every boot.
type Unit = (&'static str, String);

impl Join {
    pub(super) fn wrap(&self, files: &[File]) -> String {
        let mut units = Vec::new();
        if self.network.needs_keeper() {
            let about = "Description=Keep the default route and the resolvers\n\
                         After=systemd-resolved.service";
            units.push((NETWORK_UNIT, unit(about, KEEPER, "Restart=always")));
        }
        let about = format!(
            "Description=Join the Kubernetes cluster\n\
             Wants=network-online.target\n\
             After=network-online.target\n\
             ConditionPathExists=!{JOINED}"
        );
        // What the user's commands leave running outlives the script.
        units.push((JOIN_UNIT, unit(&about, JOIN, "KillMode=process")));
        match self.format {
            Format::CloudInit => cloud_config(files, &units),
            Format::Ignition => ignition(files, &units),
        }
    }
}

fn unit(about: &str, script: &str, setting: &str) -> String {
    format!(
        "[Unit]\n{about}\n[Service]\nExecStart=/bin/bash {script}\n{setting}\n\
         [Install]\nWantedBy=multi-user.target\n"
    )
}

fn cloud_config(files: &[File], units: &[Unit]) -> String {
    let as_file = |(name, text): &Unit| {
        let path = format!("{UNIT_DIRECTORY}/{name}");
        File::text(path, 0o644, &[text.trim_end().to_owned()])
    };
    let mut text = "#cloud-config\nwrite_files:\n".to_owned();
    for file in files.iter().cloned().chain(units.iter().map(as_file)) {
        let content = match std::str::from_utf8(&file.content) {
            Ok(content) => quote::yaml_block(content, "    "),
            Err(_) => format!("\"{}\"\n  encoding: b64", BASE64.encode(&file.content)),
        };
        let (path, mode) = (quote::string(&file.path), file.mode);
        text += &format!("- path: {path}\n  permissions: \"{mode:04o}\"\n  content: {content}\n");
    }
    let names = units.iter().map(|(name, _)| name).join(", ");
    text + &format!("runcmd:\n- [systemctl, enable, --now, {names}]\n")
}

fn ignition(files: &[File], units: &[Unit]) -> String {
    let entry = |file: &File| {
        json!({
            "path": file.path,
            "mode": file.mode,
            "overwrite": true,
            "contents": {"source": data_url(&file.content)},
        })
    };
    let unit = |(name, text): &Unit| json!({"name": name, "enabled": true, "contents": text});
    let config = json!({
        "ignition": {"version": IGNITION_VERSION},
        "storage": {"files": files.iter().map(entry).collect::<Vec<_>>()},
        "systemd": {"units": units.iter().map(unit).collect::<Vec<_>>()},
    });
    format!("{config:#}\n")
}

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b':')
    .remove(b'/')
    .remove(b'=');

/// Text stays legible enough to search; Base64 is for the rest.
fn data_url(content: &[u8]) -> String {
    if std::str::from_utf8(content).is_err() {
        return format!("data:;base64,{}", BASE64.encode(content));
    }
    format!("data:,{}", percent_encode(content, ESCAPED))
}
