//! The checks on Hetzner's sections of the config.

use super::super::DIALECT;
use super::Rig;
use crate::config::Config;
use crate::model::Claim;
use crate::settings::{ConfigEnvironment, Inputs};

fn errors(group: &str) -> Vec<String> {
    let text = Rig::config_text(&[&format!("name: a, {group}")]);
    match Rig::parse(&text) {
        Ok(_) => Vec::new(),
        Err(errors) => errors.list.iter().map(ToString::to_string).collect(),
    }
}

/// Only reads the config: no backend is made from it.
fn account(section: &str, variables: &[(&str, &str)]) -> Result<Config, String> {
    let owned = |(key, value): &(&str, &str)| (key.to_string(), value.to_string());
    let surroundings = ConfigEnvironment {
        variables: variables.iter().map(owned).collect(),
        ..ConfigEnvironment::default()
    };
    let text = format!("version: 1\ncluster: prod\nclouds: {{main: {{hetzner: {section}}}}}");
    Config::parse(&text, &surroundings, &Inputs::default()).map_err(|errors| errors.to_string())
}

#[test]
fn each_contradiction_is_one_error_at_its_key() {
    for (section, expected) in [
        (
            "networks: [], publicIPv4: false, publicIPv6: false",
            "publicIPv4: a server with no",
        ),
        (
            "networks: [], subnet: 10.0.1.0/24",
            "subnet: a subnet is part of a network",
        ),
        ("subnet: 10.0.1.7/24", "write 10.0.1.0/24"),
        ("subnet: nodes", "subnet: \"nodes\" is not an IPv4 range"),
        ("networks: [a, b, c, d]", "networks: a server can have 3"),
        (
            "firewalls: [a, b, c, d, e, f]",
            "firewalls: a server can have 5",
        ),
        ("sshKeys: [a, '']", "sshKeys[1]: it is empty"),
        (
            "spread: true, placementGroup: a",
            "placementGroup: `spread` is on too",
        ),
        (
            "primaryIPs: [a], publicIPv4: false",
            "primaryIPs: `publicIPv4` is off",
        ),
        ("serverLabels: {davit/cluster: a}", "davit's own"),
        ("serverLabels: {hetzner.cloud/a: b}", "Hetzner reserves"),
        ("serverLabels: {a b: c}", "is not a label key"),
        ("serverLabels: {a: b c}", "is not a label value"),
        (
            "adopt: true, serverLabels: {hcloud/node-group: b}",
            "`adopt` sets this label",
        ),
        ("publicIpv4: false", "did you mean `publicIPv4`?"),
    ] {
        let errors = errors(&format!("hetzner: {{{section}}}"));

        assert!(
            errors.len() == 1 && errors[0].contains(expected),
            "{section}: {errors:?}"
        );
    }
}

#[test]
fn user_data_may_fill_32_kib() {
    let of_size = |bytes| errors(&format!("userData: {}", "x".repeat(bytes)));
    assert_eq!(of_size(32_768), [""; 0]);
    assert!(of_size(32_769)[0].contains("userData: the user data has 32769 bytes"));
}

#[test]
fn binary_user_data_is_an_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, b"\x1f\x8b\x08").unwrap();

    let errors = errors(&format!("userDataFile: {:?}", file.path()));
    assert!(
        errors[0].contains("userDataFile: Hetzner takes only UTF-8"),
        "{errors:?}"
    );
}

#[test]
fn a_maximum_that_cannot_be_reached_is_a_warning() {
    for section in ["placementGroup: a", "primaryIPs: [a, b]"] {
        let group = format!("name: a, maxSize: 11, hetzner: {{{section}}}");
        let warnings = Rig::parse(&Rig::config_text(&[&group])).unwrap().warnings;
        assert!(warnings[0].message.contains("`maxSize`"), "{warnings:?}");
    }
}

#[test]
fn variables_stand_in_for_the_token_and_the_endpoint() {
    let token = ("HCLOUD_TOKEN", "secret");
    let variable = ("HCLOUD_ENDPOINT", "http://127.0.0.1:2/v1");
    let endpoint = |section, variables: &[_]| {
        let config = account(section, variables).unwrap();
        config.clouds["main"].account.endpoint().to_string()
    };

    assert_eq!(endpoint("{}", &[token]), "https://api.hetzner.cloud/v1");
    assert_eq!(endpoint("{}", &[token, variable]), variable.1);
    assert_eq!(
        endpoint("{endpoint: 'http://[::1]/'}", &[token, variable]),
        "http://[::1]/"
    );

    let error = |section, variables: &[_]| account(section, variables).err().unwrap();
    assert!(error("{}", &[]).contains("set the variable HCLOUD_TOKEN"));
    assert!(error("{endpoint: 'http://proxy.invalid'}", &[token]).contains("allowHttp"));
    let allowed = "{endpoint: 'http://proxy.invalid', allowHttp: true}";
    assert!(account(allowed, &[token]).is_ok());

    let two_words = error("{}", &[("HCLOUD_TOKEN", "Bearer secret")]);
    assert!(two_words.contains("a space") && !two_words.contains("secret"));
}

#[test]
fn provider_ids_are_read_as_the_controller_manager_writes_them() {
    for (provider_id, claim) in [
        ("hcloud://5000000001", Claim::Machine("5000000001".into())),
        ("hrobot://7", Claim::Foreign),
        ("hcloud://bm-7", Claim::Foreign),
        ("hcloud://+7", Claim::Nothing),
        ("hcloud://", Claim::Nothing),
        ("k3s://node-1", Claim::Nothing),
        ("", Claim::Nothing),
    ] {
        assert_eq!((DIALECT.claim)(provider_id), claim, "{provider_id}");
    }
}
