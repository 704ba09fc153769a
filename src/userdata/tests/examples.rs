//! The examples load as they are shipped.

use std::path::Path;

use super::*;

pub const JOINING: [&str; 4] = ["kubeadm", "k3s", "rke2", "flatcar"];

/// Loads an example beside stand-ins for the files that its first comment lists.
pub fn load(example: &str) -> Config {
    let shipped = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("examples")
        .join(example);
    let directory = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(shipped).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), directory.path().join(entry.file_name())).unwrap();
    }

    let path = directory.path().join("config.yaml");
    let text = fs::read_to_string(&path).unwrap();
    let listed = text
        .lines()
        .filter_map(|line| line.strip_prefix("#   ")?.split_once(' '));
    for (name, _) in listed {
        let content = match name {
            "cloud-config" => {
                "[Global]\napi-url = http://127.0.0.1:1/client/api\napi-key = a\nsecret-key = b\n"
            }
            "worker.yaml" => talos::WORKER,
            _ => HEX,
        };
        fs::write(directory.path().join(name), content).unwrap();
    }

    let config =
        Config::load(&path, &Inputs::default()).unwrap_or_else(|errors| panic!("{errors}"));
    assert_eq!(config.warnings, [], "{example}");
    config
}

#[test]
fn those_with_join_give_a_script_to_run() {
    for group in JOINING.into_iter().flat_map(|example| load(example).groups) {
        assert!(unpack(&text(&group)).contains_key("/etc/davit/join.sh"));
    }
}

#[test]
fn talos_keeps_to_the_private_network() {
    let kubelet = &yaml(text(&load("talos").groups[0]))["machine"]["kubelet"];
    assert_eq!(kubelet["nodeIP"]["validSubnets"][0], "10.0.0.0/16");
}
