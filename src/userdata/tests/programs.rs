//! The real programs' validators read what davit writes. Nothing that it writes is ever run.

use std::process::Command;

use super::*;

/// The examples, and each distribution and format with a bare and a full group.
fn all_user_data() -> Vec<String> {
    let awkward = quote::string("\t\"'$a `b` {{ c }} 100% é 🚢\u{85}\u{7f}\r\n");
    let full = format!(
        "  nodeIP: private\n  gateway: 10.0.0.1\n  dns: [10.0.0.1, '::1']\n  \
         cloudControllerManager: true\n  preCommands: ['true']\n  postCommands: ['true']\n  \
         files: [{{path: /a b, content: {awkward}}}, {{path: /b, contentFile: b}}, \
         {{path: /c, content: ''}}]\n{NODE}"
    );
    let unverified = "join: {distribution: kubeadm, endpoint: '[::1]', tokenFile: join-token, \
                      unsafeSkipCaVerification: true}";

    let mut all = vec![text(&group(unverified))];
    for distribution in ["kubeadm", "k3s", "rke2"] {
        for format in ["cloud-init", "ignition"] {
            for more in ["", &full] {
                let keys = format!("{}  format: {format}\n{more}", join(distribution));
                all.push(text(&group_with(&keys, &[("b", b"\xff\0")])));
            }
        }
    }

    let examples = examples::JOINING.map(examples::load);
    all.extend(
        examples
            .iter()
            .flat_map(|config| &config.groups)
            .map(|group| text(group)),
    );
    all
}

fn files_named(suffix: &str) -> Vec<String> {
    let files = all_user_data()
        .into_iter()
        .flat_map(|user_data| unpack(&user_data));
    let named = files.filter(|(path, _)| path.ends_with(suffix));
    named
        .map(|(_, content)| String::from_utf8(content).unwrap())
        .collect()
}

/// The command must accept each input, and refuse the first once `spoil` is applied to it.
fn validate(command: &[&str], inputs: &[String], spoil: (&str, &str)) {
    let run = |input: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, input).unwrap();
        let output = Command::new(command[0])
            .args(&command[1..])
            .arg(file.path())
            .output();
        output.unwrap_or_else(|error| panic!("cannot start {}: {error}", command[0]))
    };

    for input in inputs {
        let output = run(input);
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).to_lowercase();
        assert!(
            output.status.success() && !said.contains("warning at"),
            "{said}\n{input}"
        );
    }

    assert!(!run(&inputs[0].replace(spoil.0, spoil.1)).status.success());
}

#[test]
#[ignore = "needs cloud-init"]
fn cloud_init_accepts_the_cloud_configs() {
    let mut inputs = all_user_data();
    inputs.retain(|user_data| user_data.starts_with('#'));
    validate(
        &["cloud-init", "schema", "--config-file"],
        &inputs,
        ("- path:", "- pth:"),
    );
}

#[test]
#[ignore = "needs ignition-validate"]
fn ignition_accepts_its_configs() {
    let mut inputs = all_user_data();
    inputs.retain(|user_data| user_data.starts_with('{'));
    validate(&["ignition-validate"], &inputs, ("%20", " %"));
}

#[test]
#[ignore = "needs kubeadm"]
fn kubeadm_accepts_the_join_configurations() {
    let command = ["kubeadm", "config", "validate", "--config"];
    let mut inputs = files_named(AGENT_CONFIG);
    inputs.retain(|config| config.contains("JoinConfiguration"));
    validate(&command, &inputs, ("taints:", "tints:"));
}

#[test]
#[ignore = "needs talosctl"]
fn talosctl_accepts_the_worker_configs() {
    let keys = [
        "",
        NODE,
        "startupTaints: ['a=b:NoExecute']\nlabels: {node-role.kubernetes.io/a: ''}",
    ];
    let mut inputs = Vec::new();
    for release in ["v1.9", "v1.11", "v1.12"] {
        let generate = "gen config prod https://127.0.0.1:6443 --output-types=worker --output=-";
        let mut talosctl = Command::new("talosctl");
        talosctl
            .args(generate.split(' '))
            .args(["--talos-version", release]);
        let worker = support::run(&mut talosctl).success();

        for keys in keys {
            let keys = format!("talos: {{workerFile: worker.yaml, nodeIP: 10.0.0.0/16}}\n{keys}");
            inputs.push(text(&group_with(
                &keys,
                &[("worker.yaml", worker.as_bytes())],
            )));
        }
    }

    let command = ["talosctl", "validate", "--mode=cloud", "--config"];
    validate(&command, &inputs, ("nodeLabels", "nodeLables"));
}

#[test]
#[ignore = "needs shellcheck"]
fn shellcheck_accepts_the_scripts() {
    validate(&["shellcheck"], &files_named(".sh"), ("]] ||", "] ||"));
}
