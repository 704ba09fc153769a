//! Loads configs with each source of user data, and reads back what a machine would get.

mod errors;
mod examples;
mod fingerprints;
mod join;
mod network;
mod previews;
mod programs;
mod quoting;
mod talos;
mod templates;

use std::collections::BTreeMap;
use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::Value;

use super::*;
use crate::config::Config;
use crate::model::{Class, CloudError, Distribution, JoinCredentials, Named, Shape, UserData};
use crate::settings::{ConfigEnvironment, ConfigErrors, Inputs};

const NAME: &str = "general-0123456789ab";
const TOKEN: &str = "abcdef.0123456789abcdef";
const HEX: &str = "8cb2de97839780a412b93877f8507ad6c94f73add17d5d7058e91741c9d5ec78";

fn long_token() -> String {
    format!("K10{HEX}::node:swordfish")
}

/// The start of a `join` section, to which more keys can be appended.
fn join(distribution: &str) -> String {
    let own = match distribution {
        "kubeadm" => format!("tokenFile: join-token\n  caCertHash: sha256:{HEX}"),
        "k3s" => "tokenFile: long-token\n  release: v1.34.1+k3s1".to_owned(),
        _ => "tokenFile: long-token\n  release: v1.34.1+rke2r1".to_owned(),
    };
    format!("join:\n  distribution: {distribution}\n  endpoint: 10.0.0.2\n  {own}\n")
}

fn template(source: &str) -> String {
    let source = quote::string(source);
    format!("userDataTemplate: {source}\ntemplateSecrets: {{token: join-token}}\n")
}

/// Every node setting, none at its default.
const NODE: &str = "\
labels: {pool: general, example.com/on: 'yes'}
taints: [{key: pool, value: general, effect: NoSchedule}, {key: spot, effect: NoExecute}]
gpu: {type: l4}
resources: {hugepages-2Mi: 512Mi}
kubelet:
  maxPods: 60
  kubeReserved: {cpu: 100m, memory: 512Mi}
  evictionHard: {memory.available: 200Mi}
";

/// Loads a config whose one group has `keys`, beside these and the usual files.
fn load_with(defaults: &str, keys: &str, files: &[(&str, &[u8])]) -> Result<Config, ConfigErrors> {
    let indent = |text: &str| text.replace('\n', "\n    ");
    let text = format!(
        "version: 1\ncluster: prod\n\
         clouds: {{main: {{hetzner: {{tokenFile: token, endpoint: 'http://127.0.0.1:1/v1'}}}}}}\n\
         defaults:\n    {}\nnodeGroups:\n  - name: general\n    maxSize: 3\n    \
         machineType: cx33\n    location: fsn1\n    image: ubuntu-24.04\n    {}",
        indent(defaults),
        indent(keys)
    );

    let directory = tempfile::tempdir().unwrap();
    let long = long_token();
    let usual = [("token", HEX), ("join-token", TOKEN), ("long-token", &long)];
    let usual = usual.map(|(name, text)| (name, text.as_bytes()));
    for (name, content) in usual.iter().chain(files) {
        fs::write(directory.path().join(name), content).unwrap();
    }

    let surroundings = ConfigEnvironment {
        directory: directory.path().to_owned(),
        ..ConfigEnvironment::default()
    };
    Config::parse(&text, &surroundings, &Inputs::default())
}

#[track_caller]
fn group_with(keys: &str, files: &[(&str, &[u8])]) -> Group {
    Group::clone(&load_with("", keys, files).unwrap().groups[0])
}

#[track_caller]
fn group(keys: &str) -> Group {
    group_with(keys, &[])
}

#[track_caller]
fn error_with(keys: &str, files: &[(&str, &[u8])]) -> String {
    let errors = load_with("", keys, files).err().expect("an error");
    assert_eq!(errors.list.len(), 1, "{errors}");
    errors.list[0].to_string()
}

fn offer() -> Offer {
    let labels = [
        ("node.kubernetes.io/instance-type", "cx33"),
        ("topology.kubernetes.io/region", "fsn1"),
    ];
    Offer {
        machine_type: Named::new("115", "cx33"),
        location: Named::new("1", "fsn1"),
        shape: Some(Shape::default()),
        labels: labels.map(|(key, value)| (key.into(), value.into())).into(),
        ..Offer::default()
    }
}

fn subject<'a>(group: &'a Group, offer: &'a Offer) -> Subject<'a> {
    Subject {
        name: NAME,
        group,
        offer,
        credentials: None,
    }
}

fn text_for(subject: &Subject<'_>) -> String {
    let rendered = subject.group.user_data.render(subject).unwrap();
    String::from_utf8(rendered.bytes.to_vec()).unwrap()
}

fn text(group: &Group) -> String {
    let credentials = group.user_data.needs_credentials().map(|distribution| {
        let prefix = if distribution == Distribution::Kubeadm {
            "sha256:"
        } else {
            ""
        };
        JoinCredentials {
            token: TOKEN.into(),
            ca_cert_hashes: vec![format!("{prefix}{HEX}")],
        }
    });

    text_for(&Subject {
        credentials: credentials.as_ref(),
        ..subject(group, &offer())
    })
}

fn yaml(text: impl AsRef<[u8]>) -> Value {
    serde_saphyr::from_slice(text.as_ref()).unwrap()
}

/// The files that cloud-init or Ignition would write.
fn unpack(user_data: &str) -> BTreeMap<String, Vec<u8>> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let content = |file: &Value| match file["contents"]["source"].as_str() {
        Some(url) => match url.split_once(',').unwrap() {
            ("data:;base64", data) => BASE64.decode(data).unwrap(),
            (_, data) => {
                let query = format!("data={data}");
                let (_, data) = form_urlencoded::parse(query.as_bytes()).next().unwrap();
                data.into_owned().into()
            }
        },
        None if file["encoding"] == "b64" => BASE64.decode(text(&file["content"])).unwrap(),
        None => text(&file["content"]).into(),
    };

    let files = if user_data.starts_with("#cloud-config\n") {
        yaml(user_data)["write_files"].take()
    } else {
        serde_json::from_str::<Value>(user_data).unwrap()["storage"]["files"].take()
    };
    let files = files.as_array().unwrap().iter();
    files
        .map(|file| (text(&file["path"]), content(file)))
        .collect()
}

const AGENT_CONFIG: &str = "/etc/davit/agent.yaml";

fn file(user_data: &str, path: &str) -> String {
    String::from_utf8(unpack(user_data).remove(path).expect(path)).unwrap()
}
