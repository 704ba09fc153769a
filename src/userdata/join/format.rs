//! Wraps files for cloud-init or Ignition, so that they are written and the script runs once.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::json;

use super::script::{DIRECTORY, JOIN};
use super::{File, Format};
use crate::userdata::quote;

/// Every Flatcar since 2022 reads it.
const IGNITION_VERSION: &str = "3.3.0";

impl Format {
    pub(super) fn wrap(self, files: &[File]) -> String {
        match self {
            Self::CloudInit => cloud_config(files),
            Self::Ignition => ignition(files),
        }
    }
}

fn cloud_config(files: &[File]) -> String {
    let mut text = "#cloud-config\nwrite_files:\n".to_owned();
    for file in files {
        let content = match std::str::from_utf8(&file.content) {
            Ok(content) => quote::yaml_block(content, "    "),
            Err(_) => format!("\"{}\"\n  encoding: b64", BASE64.encode(&file.content)),
        };
        let (path, mode) = (quote::string(&file.path), file.mode);
        text += &format!("- path: {path}\n  permissions: \"{mode:04o}\"\n  content: {content}\n");
    }
    text + &format!("runcmd:\n- [bash, {JOIN}]\n")
}

fn ignition(files: &[File]) -> String {
    let entry = |file: &File| {
        json!({
            "path": file.path,
            "mode": file.mode,
            "overwrite": true,
            "contents": {"source": data_url(&file.content)},
        })
    };
    // Afterburn, under either of its names, writes the machine's id to /run/metadata.
    let needs = "network-online.target coreos-metadata.service afterburn.service";
    let unit = format!(
        "[Unit]\n\
         Description=Join the Kubernetes cluster\n\
         Wants={needs}\n\
         After={needs}\n\
         ConditionPathExists=!{DIRECTORY}/started\n\
         [Service]\n\
         Type=oneshot\n\
         ExecStartPre=/usr/bin/touch {DIRECTORY}/started\n\
         ExecStart=/bin/bash {JOIN}\n\
         [Install]\n\
         WantedBy=multi-user.target\n"
    );
    let config = json!({
        "ignition": {"version": IGNITION_VERSION},
        "storage": {"files": files.iter().map(entry).collect::<Vec<_>>()},
        "systemd": {"units": [{"name": "davit-join.service", "enabled": true, "contents": unit}]},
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
