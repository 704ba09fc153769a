//! The user data that davit writes for a `join` section.

use serde_json::json;

use super::*;
use crate::model::Gpu;

fn kubeadm_flags(user_data: &str) -> BTreeMap<String, String> {
    let config = yaml(file(user_data, AGENT_CONFIG));
    let flags = config["nodeRegistration"]["kubeletExtraArgs"]
        .as_array()
        .unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    flags
        .iter()
        .map(|flag| (text(&flag["name"]), text(&flag["value"])))
        .collect()
}

#[test]
fn kubeadm_under_cloud_init() {
    let commands = "  preCommands: [echo before]\n  postCommands: [echo after]\n";
    insta::assert_snapshot!(text(&group(&(join("kubeadm") + commands + NODE))));
}

#[test]
fn k3s_under_cloud_init() {
    insta::assert_snapshot!(text(&group(&(join("k3s") + NODE))));
}

#[test]
fn rke2_under_ignition() {
    let user_data = text(&group(&(join("rke2") + "  format: ignition\n")));
    let unit = &serde_json::from_str::<Value>(&user_data).unwrap()["systemd"]["units"][0];
    let mut shown = unit["contents"].as_str().unwrap().to_owned();
    for path in unpack(&user_data).keys() {
        shown += &format!("\n== {path}\n{}", file(&user_data, path));
    }
    insta::assert_snapshot!(shown);
}

#[test]
fn a_controller_manager_is_left_the_provider_id_and_its_labels() {
    let user_data = text(&group(
        &(join("kubeadm") + "  cloudControllerManager: true\n"),
    ));

    let flags = kubeadm_flags(&user_data);
    assert_eq!(flags["cloud-provider"], "external");
    assert_eq!(flags["node-labels"], "");
    assert!(!flags.contains_key("provider-id"));
    assert!(!user_data.contains("instance_id"));
}

#[test]
fn without_one_the_node_has_the_labels_of_its_template() {
    let group = group(&(join("kubeadm") + "labels: {topology.kubernetes.io/region: mine}"));
    let mut offer = offer();
    offer.shape.as_mut().unwrap().gpu = Some(Gpu {
        model: "a10".into(),
        count: 1,
    });
    let mut promised = crate::model::Template::new(&group.node, &offer, &Default::default()).labels;
    // The kubelet adds these unasked.
    promised.retain(|key, _| !key.ends_with("/os") && !key.ends_with("/arch"));
    // A CloudStack zone's name need not be a label value, and would stop the kubelet.
    offer
        .labels
        .insert("topology.kubernetes.io/zone".into(), "Zone 1".into());

    let flags = kubeadm_flags(&text_for(&subject(&group, &offer)));
    assert_eq!(flags["node-labels"], node::pairs(&promised, '=').join(","));
    assert!(!flags.contains_key("cloud-provider"));
}

#[test]
fn a_provider_id_by_name_needs_no_look_up() {
    let user_data = text(&group(
        &(join("kubeadm") + "providerID: 'x://{location}/{name}'"),
    ));
    assert_eq!(
        kubeadm_flags(&user_data)["provider-id"],
        format!("x://fsn1/{NAME}")
    );
    assert!(!user_data.contains("instance_id"));
}

#[test]
fn the_volume_plugin_directory_follows_the_kubelet_setting() {
    let keys = join("kubeadm") + "  format: ignition\nkubelet: {volumePluginDir: /opt/plugins}";
    let user_data = text(&group(&keys));
    assert_eq!(
        kubeadm_flags(&user_data)["volume-plugin-dir"],
        "/opt/plugins"
    );
    assert!(file(&user_data, "/etc/davit/join.sh").contains("mkdir -p '/opt/plugins'\n"));
}

#[test]
fn a_machines_own_token_comes_with_the_clusters_hashes_unless_some_are_configured() {
    let keys = "join: {distribution: kubeadm, endpoint: a, perMachineToken: true";
    let found = format!("sha256:{}", "1".repeat(64));
    let discovery = |more: &str, hashes: Option<Vec<String>>| {
        let group = group(&format!("{keys}{more}}}"));
        let offer = offer();
        assert_eq!(
            group.user_data.needs_credentials(),
            Some(Distribution::Kubeadm)
        );

        let credentials = hashes.map(|ca_cert_hashes| JoinCredentials {
            token: TOKEN.into(),
            ca_cert_hashes,
        });
        let rendered = group.user_data.render(&Subject {
            credentials: credentials.as_ref(),
            ..subject(&group, &offer)
        })?;
        let config = file(std::str::from_utf8(&rendered.bytes).unwrap(), AGENT_CONFIG);
        Ok::<_, CloudError>(yaml(config)["discovery"]["bootstrapToken"].take())
    };

    assert_eq!(
        discovery("", Some(vec![found.clone()])).unwrap(),
        json!({"apiServerEndpoint": "a:6443", "token": TOKEN, "caCertHashes": [found]})
    );

    let configured = discovery(&format!(", caCertHash: {HEX}"), Some(vec![found])).unwrap();
    assert_eq!(configured["caCertHashes"], json!([format!("sha256:{HEX}")]));

    let without_hashes = discovery("", Some(vec![])).unwrap_err();
    assert!(without_hashes.message.contains("caCertHash"));
    assert_eq!(discovery("", None).unwrap_err().class, Class::Invalid);
    assert_eq!(group(&join("kubeadm")).user_data.needs_credentials(), None);
}

#[test]
fn endpoints_are_read_as_people_write_them() {
    for (written, server) in [
        ("lb.example.com", "https://lb.example.com:6443"),
        ("lb.example.com:443", "https://lb.example.com:443"),
        ("https://lb.example.com/", "https://lb.example.com:443"),
        ("'[2001:db8::1]:7443'", "https://[2001:db8::1]:7443"),
    ] {
        let user_data = text(&group(&join("k3s").replace("10.0.0.2", written)));
        assert_eq!(yaml(file(&user_data, AGENT_CONFIG))["server"], server);
    }
}

#[test]
fn a_preinstalled_agent_is_only_started() {
    let user_data = text(&group(&join("k3s").replace("v1.34.1+k3s1", "preinstalled")));
    assert!(user_data.contains("systemctl enable --now k3s-agent"));
    assert!(!user_data.contains("curl"));
}

#[test]
fn text_files_are_cleaned_and_other_data_is_kept() {
    let files = "  files: [{path: /a, contentFile: a}, {path: /b, contentFile: b}]\n";
    let contents: [(&str, &[u8]); 2] = [("a", b"\xef\xbb\xbfone\r\n"), ("b", b"\x1f\x8b\r\n\0")];
    for format in ["cloud-init", "ignition"] {
        let keys = format!("{}{files}  format: {format}", join("k3s"));
        let written = unpack(&text(&group_with(&keys, &contents)));

        assert_eq!(written["/a"], b"one\n");
        assert_eq!(written["/b"], contents[1].1);
    }
}

#[test]
fn a_default_join_merges_with_the_groups_and_yields_to_other_user_data() {
    let under = |keys| text(&load_with(&join("k3s"), keys, &[]).unwrap().groups[0]);
    let merged = yaml(file(&under("join: {endpoint: other}"), AGENT_CONFIG));

    assert_eq!(merged["server"], "https://other:6443");
    assert_eq!(merged["token"], long_token());
    assert_eq!(under("userData: mine"), "mine");
    assert_eq!(under("userDataTemplate: <%= group %>"), "general");
}

#[test]
fn the_sample_is_no_smaller_than_any_machines_user_data() {
    let mut offer = offer();
    offer.location = Named::new("1", "z".repeat(255));
    offer.labels = (0..11)
        .map(|i| (format!("example.com/{i:a>30}"), "v".repeat(63)))
        .collect();
    offer.shape.as_mut().unwrap().gpu = Some(Gpu {
        model: "g".repeat(63),
        count: 8,
    });
    let credentials = JoinCredentials {
        token: TOKEN.into(),
        ca_cert_hashes: vec![format!("sha256:{HEX}"); 50],
    };

    let per_machine = "join:\n  distribution: kubeadm\n  endpoint: a\n  perMachineToken: true\n";
    for keys in [
        per_machine.to_owned(),
        per_machine.to_owned() + "  format: ignition\n",
        join("rke2"),
        template("<%= providerID %> <%= cloudLabels | json %> <%= kubeletFlags | shell %>"),
    ] {
        let group = group(&(keys + "providerID: 'x://{location}/{name}/{id}'"));
        let real = text_for(&Subject {
            name: &"n".repeat(63),
            credentials: Some(&credentials),
            ..subject(&group, &offer)
        });

        assert!(group.user_data.sample(&group).len() >= real.len(), "{real}");
    }
}
