//! Which changes to a config change the fingerprint, and so count as drift.

use std::collections::BTreeSet;

use super::*;

fn fingerprint_with(keys: &str, files: &[(&str, &[u8])]) -> String {
    let group = group_with(keys, files);
    group
        .user_data
        .fingerprint(&group, &offer())
        .unwrap()
        .to_string()
}

fn fingerprint(keys: &str) -> String {
    fingerprint_with(keys, &[])
}

/// A change here shows every machine of every user as drifted.
#[test]
fn the_stored_values_never_change() {
    let extras = "  files: [{path: /x, content: x}]\n  preCommands: [a]\n  postCommands: [b]\n";
    let keys = [
        "userData: abc".to_owned(),
        format!("userData: kubeadm join --token {TOKEN}"),
        join("kubeadm"),
        join("k3s") + extras + NODE,
        template("<%= name %>") + NODE,
    ];

    assert_eq!(
        keys.map(|keys| fingerprint(&keys)),
        [
            "ba7816bf8f01cfea",
            "cbdc8ca1489d807f",
            "575d39f29af8db87",
            "4388b138a53a172a",
            "d42802bf6d1a52a8"
        ]
    );
}

#[test]
fn a_machine_gets_its_groups_fingerprint_whatever_its_name() {
    for keys in [
        "userData: abc".to_owned(),
        join("k3s"),
        template("<%= name %>"),
    ] {
        let group = group(&keys);
        let offer = offer();
        let other = Subject {
            name: "other",
            ..subject(&group, &offer)
        };

        assert_eq!(
            *group.user_data.render(&other).unwrap().fingerprint,
            fingerprint(&keys)
        );
    }
}

#[test]
fn a_rotated_secret_is_no_drift() {
    let rotated: &[u8] = b"zyxwvu.9876543210zyxwvu";
    for keys in [
        join("kubeadm"),
        template("<%= secrets.token %>"),
        join("k3s") + "  files: [{path: /x, contentFile: token, secret: true}]",
    ] {
        let other = "9".repeat(64);
        let files = [("join-token", rotated), ("token", other.as_bytes())];
        assert_eq!(fingerprint_with(&keys, &files), fingerprint(&keys));
    }

    for form in [
        "join a:6443 -t @.0123456789abcdef",
        "K3S_TOKEN='@' sh",
        "token: @",
        &format!("echo K10{HEX}::node:@ >t"),
    ] {
        let with = |token, rest| {
            fingerprint(&format!(
                "userData: \"{} {rest}\"",
                form.replace('@', token)
            ))
        };
        assert_eq!(with("aaaaaa", "x"), with("bbbbbb", "x"), "{form}");
        assert_ne!(with("aaaaaa", "x"), with("aaaaaa", "y"), "{form}");
    }
}

#[test]
fn what_does_not_reach_the_machine_is_no_drift() {
    let same = "memoryOverhead: 5%\nminSize: 1\nkubelet: {maxPods: 110}";
    assert_eq!(
        fingerprint(&(join("k3s") + same)),
        fingerprint(&join("k3s"))
    );
}

#[test]
fn every_other_setting_is_drift() {
    let base = join("kubeadm");
    let mut configs = vec![
        base.replace("10.0.0.2", "10.0.0.3"),
        base.replace("8cb2", "0000"),
        join("k3s"),
        join("k3s").replace("k3s1", "k3s2"),
        template("a"),
        template("b"),
        template("a") + "labels: {a: b}",
        template("a") + "kubernetesVersion: 1.34.1",
    ];

    let additions = [
        "",
        "  format: ignition",
        "  cloudControllerManager: true",
        "  perMachineToken: true",
        "  preCommands: [ab]",
        "  preCommands: [a, b]",
        "  postCommands: [ab]",
        "  files: [{path: /a, content: a}]",
        "  files: [{path: /a, content: b}]",
        "  files: [{path: /b, content: a}]",
        "  files: [{path: /a, content: a, mode: 0755}]",
        "labels: {a: b}",
        "taints: [{key: a, effect: NoSchedule}]",
        "gpu: {type: a}",
        "resources: {hugepages-2Mi: 2Mi}",
        "providerID: x/{id}",
        "kubelet: {maxPods: 9}",
        "kubelet: {kubeReserved: {cpu: 1}}",
        "kubelet: {systemReserved: {cpu: 1}}",
        "kubelet: {evictionHard: {memory.available: 1%}}",
        "kubelet: {volumePluginDir: /a}",
    ];
    configs.extend(additions.map(|keys| base.clone() + keys));

    let mut seen = BTreeSet::new();
    for keys in configs {
        assert!(seen.insert(fingerprint(&keys)), "{keys}");
    }
}

/// User data with `@` for the token, in places where only some tokens are recognised.
const IN_JSON: &str = "#!/bin/sh\necho '{\"token\": \"@\"}' >/etc/agent.json";
const IN_OWN_FILE: &str = "#cloud-config\nwrite_files: [{path: /token, content: '@'}]";
const IN_BASE64: &str = "#cloud-config\nwrite_files: [{path: /token, encoding: b64, content: '@'}]";
const IN_IGNITION_URL: &str = r#"{"ignition": {"version": "3.4.0"}, "storage": {"files":
    [{"path": "/agent.yaml", "contents": {"source": "data:,token%3A%20@"}}]}}"#;

const SHORT_TOKENS: [&str; 2] = ["swordfish", "marlin"];
const BOOTSTRAP_TOKENS: [&str; 2] = [TOKEN, "zyxwvu.9876543210zyxwvu"];

fn long_tokens() -> [String; 2] {
    SHORT_TOKENS.map(|password| format!("K10{HEX}::node:{password}"))
}

/// Whether a change of the token drifts each source that holds the text: plain user data, a
/// template, a file of `join`, and a command of `join`.
fn drifts_in_own_text(text: &str, tokens: &[impl AsRef<str>; 2]) -> [bool; 4] {
    let [before, after] = tokens.each_ref().map(|token| {
        let quoted = quote::string(&text.replace('@', token.as_ref()));
        let sources = [
            format!("userData: {quoted}"),
            format!("userDataTemplate: {quoted}"),
            format!("{}  files: [{{path: /x, content: {quoted}}}]", join("k3s")),
            format!("{}  preCommands: [{quoted}]", join("k3s")),
        ];
        sources.map(|keys| fingerprint(&keys))
    });
    std::array::from_fn(|source| before[source] != after[source])
}

#[test]
fn a_token_in_own_text_is_ignored_in_the_documented_forms() {
    for text in [IN_JSON, IN_OWN_FILE] {
        assert_eq!(
            drifts_in_own_text(text, &BOOTSTRAP_TOKENS),
            [false; 4],
            "{text}"
        );
        assert_eq!(
            drifts_in_own_text(text, &long_tokens()),
            [false; 4],
            "{text}"
        );
    }

    for prefix in [
        "K3S_TOKEN=",
        "RKE2_TOKEN=",
        "--token=",
        "--token ",
        "token: ",
    ] {
        for quote in ["", "'", "\""] {
            let text = format!("#!/bin/sh\nrun {prefix}{quote}@{quote}");
            assert_eq!(
                drifts_in_own_text(&text, &SHORT_TOKENS),
                [false; 4],
                "{text}"
            );
        }
    }
}

#[test]
fn a_token_in_own_text_is_drift_in_other_forms() {
    let escaped_quotes = r#"#!/bin/sh
sh -c "K3S_TOKEN=\"@\" install""#;
    for text in [IN_JSON, IN_OWN_FILE, IN_IGNITION_URL, escaped_quotes] {
        assert_eq!(drifts_in_own_text(text, &SHORT_TOKENS), [true; 4], "{text}");
    }

    let in_base64 = BOOTSTRAP_TOKENS.map(|token| BASE64.encode(token));
    assert_eq!(drifts_in_own_text(IN_BASE64, &in_base64), [true; 4]);

    let url_encoded = long_tokens().map(|token| token.replace(':', "%3A"));
    assert_eq!(drifts_in_own_text(IN_IGNITION_URL, &url_encoded), [true; 4]);
    assert_eq!(
        drifts_in_own_text(IN_IGNITION_URL, &BOOTSTRAP_TOKENS),
        [true; 4]
    );
}

#[test]
fn a_rotated_template_secret_is_no_drift_wherever_it_stands() {
    for position in [IN_JSON, IN_OWN_FILE, IN_BASE64, IN_IGNITION_URL] {
        let keys = template(&position.replace('@', "<%= secrets.token %>"));
        let [before, after] = SHORT_TOKENS.map(|token| {
            let secret = if position == IN_BASE64 {
                BASE64.encode(token)
            } else {
                token.to_owned()
            };
            let files = [("join-token", secret.as_bytes())];
            assert!(text(&group_with(&keys, &files)).contains(&secret));
            fingerprint_with(&keys, &files)
        });
        assert_eq!(before, after, "{position}");
    }
}

#[test]
fn a_new_talos_token_is_no_drift_and_its_other_secrets_are() {
    let fingerprint_of = |worker: &str| {
        fingerprint_with(
            "talos: {workerFile: worker.yaml}",
            &[("worker.yaml", worker.as_bytes())],
        )
    };
    let [old_token, new_token] = BOOTSTRAP_TOKENS;
    let worker = format!("{}    token: {old_token}\n", talos::WORKER);

    assert_eq!(
        fingerprint_of(&worker.replace(old_token, new_token)),
        fingerprint_of(&worker)
    );
    for other_secret in ["c3dvcmRmaXNo", "Y3J0"] {
        assert_ne!(
            fingerprint_of(&worker.replace(other_secret, "bmV3")),
            fingerprint_of(&worker)
        );
    }
}
