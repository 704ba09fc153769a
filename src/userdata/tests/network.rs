//! What the boot suite cannot show of private networks and of Ignition.

use super::*;

#[test]
fn each_network_key_is_drift_and_is_checked() {
    let fingerprint = |keys: &str| {
        let group = group(&format!("{}  {keys}", join("k3s")));
        group.user_data.fingerprint(&group, &offer())
    };
    let all = [
        "",
        "nodeIP: private",
        "nodeIP: 10.0.0.0/16",
        "gateway: 10.0.0.1",
        "dns: 10.0.0.1",
    ];
    assert_eq!(
        std::collections::BTreeSet::from(all.map(fingerprint)).len(),
        all.len()
    );

    for (keys, expected) in [
        ("nodeIP: 10.0.0.5", "write `private`, or a CIDR"),
        ("gateway: 10.0.0.1; reboot", "not an IP address"),
        ("dns: [resolver.test]", "not an IP address"),
        ("dns: [10.0.0.1, 10.0.0.2, 10.0.0.3, 10.0.0.4]", "at most 3"),
    ] {
        let error = error_with(&format!("{}  {keys}", join("k3s")), &[]);
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn the_servers_own_token_is_warned_of() {
    let token = format!("K10{HEX}::server:swordfish");
    for distribution in ["k3s", "rke2"] {
        let files = [("long-token", token.as_bytes())];
        let warnings = load_with("", &join(distribution), &files).unwrap().warnings;

        let warning = warnings[0].to_string();
        assert!(warning.contains("perMachineToken") && !warning.contains("swordfish"));
    }
}

fn on_cloudstack(keys: &str) -> String {
    let directory = tempfile::tempdir().unwrap();
    let account = "[Global]\napi-url = http://127.0.0.1:1/client/api\napi-key = a\nsecret-key = b";
    fs::write(directory.path().join("account"), account).unwrap();
    let config = format!(
        "{{version: 1, cluster: a, clouds: {{a: {{cloudstack: {{configFile: account}}}}}}, \
         nodeGroups: [{{name: a, maxSize: 1, machineType: a, location: a, image: a, join: \
         {{distribution: k3s, release: preinstalled, endpoint: a, tokenFile: token, {keys}}}}}]}}"
    );
    fs::write(directory.path().join("token"), long_token()).unwrap();
    let path = directory.path().join("davit.yaml");
    fs::write(&path, config).unwrap();
    text(&Config::load(&path, &Inputs::default()).unwrap().groups[0])
}

#[test]
fn afterburn_is_told_of_cloudstack_only_when_the_id_is_needed() {
    for (keys, source) in [("", "metadata"), ("configDrive: true", "configdrive")] {
        let user_data = on_cloudstack(&format!("format: ignition, {keys}"));
        for (unit, prefix) in [
            ("afterburn", "AFTERBURN"),
            ("coreos-metadata", "COREOS_METADATA"),
        ] {
            assert_eq!(
                file(
                    &user_data,
                    &format!("/etc/systemd/system/{unit}.service.d/50-davit.conf")
                ),
                format!(
                    "[Service]\nEnvironment={prefix}_OPT_PROVIDER=--provider=cloudstack-{source}\n"
                )
            );
        }
    }

    for keys in [
        "format: ignition, cloudControllerManager: true",
        "format: cloud-init",
    ] {
        assert!(!on_cloudstack(keys).contains("afterburn"));
    }

    let on_hetzner = text(&group(&(join("k3s") + "  format: ignition")));
    assert!(!on_hetzner.contains("OPT_PROVIDER"));
}
