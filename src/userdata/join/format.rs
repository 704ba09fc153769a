//! Wraps files for cloud-init or Ignition, with the units that run the scripts.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::json;

use super::network::KEEPER_SCRIPT;
use super::script::{JOIN, JOINED};
use super::{File, Format, Join};
use crate::userdata::quote;

/// Every Flatcar since 2022 reads it.
const IGNITION_VERSION: &str = "3.3.0";
pub const UNIT_DIRECTORY: &str = "/etc/systemd/system";
pub const JOIN_UNIT: &str = "davit-join.service";
pub const NETWORK_UNIT: &str = "davit-network.service";

/// A systemd unit that starts at once, and at every boot.
struct Unit {
    name: &'static str,
    text: String,
}

impl Join {
    pub(super) fn wrap(&self, files: &[File]) -> String {
        let mut units = Vec::new();
        if self.network.needs_keeper() {
            units.push(Unit::network());
        }
        units.push(Unit::join());

        match self.format {
            Format::CloudInit => cloud_config(files, &units),
            Format::Ignition => ignition(files, &units),
        }
    }
}

impl Unit {
    fn network() -> Self {
        let header = "Description=Keep the default route and the resolvers\n\
                      After=systemd-resolved.service";
        Self::new(NETWORK_UNIT, header, KEEPER_SCRIPT, "Restart=always")
    }

    fn join() -> Self {
        let header = format!(
            "Description=Join the Kubernetes cluster\n\
             Wants=network-online.target\n\
             After=network-online.target\n\
             ConditionPathExists=!{JOINED}"
        );
        // With this kill mode, processes that the user's commands leave running outlive the script.
        Self::new(JOIN_UNIT, &header, JOIN, "KillMode=process")
    }

    fn new(name: &'static str, header: &str, script: &str, service_setting: &str) -> Self {
        let text = format!(
            "[Unit]\n{header}\n[Service]\nExecStart=/bin/bash {script}\n{service_setting}\n\
             [Install]\nWantedBy=multi-user.target\n"
        );
        Self { name, text }
    }

    fn to_file(&self) -> File {
        let path = format!("{UNIT_DIRECTORY}/{}", self.name);
        File::text(path, 0o644, &[self.text.trim_end().to_owned()])
    }
}

fn cloud_config(files: &[File], units: &[Unit]) -> String {
    let unit_files: Vec<File> = units.iter().map(Unit::to_file).collect();

    let mut text = "#cloud-config\nwrite_files:\n".to_owned();
    for file in files.iter().chain(&unit_files) {
        let content = match std::str::from_utf8(&file.content) {
            Ok(content) => quote::yaml_block(content, "    "),
            Err(_) => format!("\"{}\"\n  encoding: b64", BASE64.encode(&file.content)),
        };
        let path = quote::string(&file.path);
        let mode = file.mode;
        text += &format!("- path: {path}\n  permissions: \"{mode:04o}\"\n  content: {content}\n");
    }

    let names = units.iter().map(|unit| unit.name).join(", ");
    text + &format!("runcmd:\n- [systemctl, enable, --now, {names}]\n")
}

fn ignition(files: &[File], units: &[Unit]) -> String {
    let file_entry = |file: &File| {
        json!({
            "path": file.path,
            "mode": file.mode,
            "overwrite": true,
            "contents": {"source": data_url(&file.content)},
        })
    };
    let unit_entry =
        |unit: &Unit| json!({"name": unit.name, "enabled": true, "contents": unit.text});

    let config = json!({
        "ignition": {"version": IGNITION_VERSION},
        "storage": {"files": files.iter().map(file_entry).collect::<Vec<_>>()},
        "systemd": {"units": units.iter().map(unit_entry).collect::<Vec<_>>()},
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

/// Text is percent-encoded, so that it stays legible enough to search. Other data goes in Base64.
fn data_url(content: &[u8]) -> String {
    if std::str::from_utf8(content).is_err() {
        return format!("data:;base64,{}", BASE64.encode(content));
    }
    format!("data:,{}", percent_encode(content, ESCAPED))
}
