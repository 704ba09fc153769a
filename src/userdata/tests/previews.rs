//! Previews of user data, which must show no secret.

use super::*;

fn preview(group: &Group) -> String {
    group.user_data.preview(&subject(group, &offer())).unwrap()
}

#[test]
fn a_join_shows_all_but_its_secrets() {
    let extras = "  files: [{path: /a, content: swordfish, secret: true}]\n  \
                  preCommands: [login --password swordfish]\n";
    for format in ["cloud-init", "ignition"] {
        let group = group(&format!("{}{extras}  format: {format}", join("k3s")));
        let shown = preview(&group);
        assert!(!shown.contains("swordfish"), "{shown}");

        let real = file(&text(&group), AGENT_CONFIG);
        assert_eq!(
            file(&shown, AGENT_CONFIG),
            real.replace(&long_token(), "<hidden>")
        );
    }
}

#[test]
fn a_token_for_each_machine_is_not_needed() {
    let group = group("join: {distribution: kubeadm, endpoint: a, perMachineToken: true}");
    assert!(preview(&group).contains("<from the cluster>"));
}

#[test]
fn a_template_never_sees_its_secrets() {
    let shown = preview(&group(&template(
        "<%= name %> <%= secrets.token | upper %>",
    )));
    assert_eq!(shown, format!("{NAME} <HIDDEN>"));
}

#[test]
fn plain_user_data_loses_what_looks_secret() {
    for text in [
        "kubeadm join a:6443 -t swordf.ish0123456789abc",
        &format!("echo {} >token", long_token()),
        "RKE2_TOKEN=\"swordfish\" sh",
        "export DB_PASSWORD='a swordfish'",
        r#"{"apiKey": "swordfish"}"#,
        "tailscale up --authkey swordfish",
        "curl -H 'Authorization: Bearer swordfish' a",
        "git clone https://me:swordfish@example.com/a",
        "echo root:swordfish | chpasswd",
        "usermod -p '$6$salt$swordfish0123456789' root",
        "-----BEGIN EC PRIVATE KEY-----\nswordfish\n-----END EC PRIVATE KEY-----",
        "password: |\n  a\n\n  swordfish\n",
        "chpasswd:\n  list: |\n    root:swordfish\n",
        &format!("content: swordfish{HEX}"),
    ] {
        let shown = mask::show(text.as_bytes());

        assert!(
            shown.contains("<hidden>") && !shown.contains("swordf"),
            "{shown}"
        );
    }
}

#[test]
fn plain_user_data_keeps_the_rest() {
    let text = format!(
        "#cloud-config\ntaints:\n- key: pool\nruncmd:\n- curl https://example.com:8443/a | sh\n\
         - kubeadm join --discovery-token-ca-cert-hash sha256:{HEX}\n"
    );
    assert_eq!(mask::show(text.as_bytes()), text);
}

#[test]
fn data_that_is_not_text_is_described() {
    assert_eq!(mask::show(b"\x1f\x8b\x08"), "<3 bytes of gzip data>\n");
    assert_eq!(mask::show(b"a\x1b[2J"), "<5 bytes of binary data>\n");
}
