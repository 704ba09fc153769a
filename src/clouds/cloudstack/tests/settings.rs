//! The config sections, `cloud-config`, and the size of user data.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;

use super::super::{ini, user_data};
use super::*;
use crate::config::Config;
use crate::settings::{ConfigEnvironment, ConfigErrors, Inputs};
use crate::transport::Trust;

fn parse(account: &str, ini: &str) -> Result<Config, ConfigErrors> {
    let text = format!("version: 1\ncluster: a\nclouds: {{main: {{cloudstack: {{{account}}}}}}}");
    parse_with(&text, ini)
}

pub fn parse_with(text: &str, ini: &str) -> Result<Config, ConfigErrors> {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("cloud-config"), ini).unwrap();
    let authority = rcgen::generate_simple_self_signed(["ca".to_owned()]).unwrap();
    std::fs::write(directory.path().join("ca.pem"), authority.cert.pem()).unwrap();
    let surroundings = ConfigEnvironment {
        directory: directory.path().to_owned(),
        ..ConfigEnvironment::default()
    };
    Config::parse(text, &surroundings, &Inputs::default())
}

#[test]
fn the_file_reads_as_people_save_it() {
    let text = "\u{feff}; a comment\r\n[other]\r\nzone = no\r\n [ GLOBAL ] # here\r\n\
                API-Url = \"https://a/client/api\" ; why\r\nsecret-key=\" a;b#\\\"\"\r\n\
                region = two \\\r\nlines  \r\nssl-no-verify\r\nproject-id =\r\n";
    let text = crate::settings::decode_text(text.as_bytes()).unwrap();
    let values = ini::parse(&text).unwrap();
    let found = Vec::from_iter(
        values
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str())),
    );

    let expected = [
        ("api-url", "https://a/client/api"),
        ("project-id", ""),
        ("region", "two lines"),
        ("secret-key", " a;b#\""),
        ("ssl-no-verify", "true"),
    ];
    assert_eq!(found, expected);
}

proptest! {
    #[test]
    fn any_quoted_value_comes_back(value in r"\PC{0,30}|[ -~]{0,30}") {
        let escaped = value.replace('\\', r"\\").replace('"', "\\\"");
        let values = ini::parse(&format!("[Global]\r\nkey = \"{escaped}\" ; c\r\n")).unwrap();
        prop_assert_eq!(&values["key"], &value);
    }

    #[test]
    fn no_error_quotes_the_file(text in r#"(\[Global\]|SECRET|[\[\]="\\;# \r\né]){0,30}"#) {
        prop_assert!(!ini::parse(&text).is_err_and(|error| error.to_string().contains("SECRET")));
    }
}

#[test]
fn account_errors_name_the_remedy_and_no_secret() {
    let good = cloud_config(ENDPOINT);
    let with = |line: &str| format!("{good}{line}\n");

    for (account, text, expected) in [
        ("configFile: nope", good.clone(), "cannot read"),
        ("", good.replace("[Global]\n", ""), "put `[Global]` above"),
        ("", good.replace("api-key", "key"), "`api-key` is missing"),
        ("", good.replace("-key =", "-key:"), "line 3: not a setting"),
        (
            "",
            good.replace("key = ", "key = \""),
            "quote is not closed",
        ),
        ("", with("project-id = team"), "not a UUID"),
        ("", with("ssl-no-verify = maybe"), "not a boolean"),
        ("", with("ssl-no-verify=1\nverify-ssl=1"), "contradict"),
        ("", cloud_config("http://cloud.invalid/api"), "allowHttp"),
        ("", cloud_config("https://cloud.invalid/?a=b"), "query"),
        ("caFile: cloud-config", good.clone(), "no certificate"),
        ("instanceTypeLabel: other", good.clone(), "leaseweb"),
    ] {
        let errors = parse(account, &text).err().expect(expected).to_string();
        assert!(errors.contains(expected), "{errors}");
        assert!(!errors.contains(API_KEY) && !errors.contains(SECRET_KEY));
    }
    assert!(parse("allowHttp: true", &cloud_config("http://cloud.invalid/api")).is_ok());
}

#[test]
fn certificates_are_checked_unless_the_file_says_otherwise() {
    let trust = |account: &str, line: &str| {
        let config = parse(account, &(cloud_config(ENDPOINT) + line)).unwrap();
        config.clouds["main"].account.trust()
    };
    assert_eq!(trust("", ""), Trust::System);
    assert_eq!(trust("", "ssl-no-verify = off"), Trust::System);
    assert_eq!(trust("", "SSL-No-Verify = True"), Trust::Anything);
    assert_eq!(trust("", "verify-ssl = \"false\""), Trust::Anything);

    let with_authority = trust("caFile: ca.pem", "ssl-no-verify = true");
    assert!(matches!(with_authority, Trust::Extra(_)));
}

#[test]
fn group_errors_are_reported_on_load() {
    let large = format!("userData: {}", "x".repeat(25_000));
    for (keys, expected) in [
        ("cloudstack: {tags: {a: ''}}", "1 to 255 characters"),
        ("cloudstack: {tags: {davit/cluster: b}}", "davit's own"),
        ("cloudstack: {tags: {a: b, A: c}}", "only in case"),
        ("cloudstack: {publicIPs: [a]}", "not an IPv4 address"),
        ("cloudstack: {publicIPs: [1.1.1.1, 1.1.1.1]}", "twice"),
        (
            "cloudstack: {anyPublicIP: true, networks: []}",
            "needs a network",
        ),
        ("cloudstack: {cpus: 0}", "cloudstack.cpus"),
        (
            "cloudstack: {kubernetesCluster: CKS}",
            "scales this cluster",
        ),
        (&large, "userDataLimit"),
    ] {
        let groups = [
            "name: a, cloudstack: {kubernetesCluster: cks}",
            &format!("name: b, {keys}"),
        ];
        let errors = Rig::parse(&Rig::config_text(&groups))
            .err()
            .expect(expected);
        assert!(errors.to_string().contains(expected), "{errors}");
    }
}

#[test]
fn only_what_cloud_init_reads_is_gzipped_and_only_if_need_be() {
    let padded = |start: &str| format!("{start}\n{}", "# filler\n".repeat(500));
    for start in [
        "#cloud-config",
        "#!/bin/sh",
        "## template: jinja",
        "Content-Type: a",
    ] {
        let text = padded(start);
        let plain = user_data::encode(text.as_bytes(), 32_768).unwrap();
        assert_eq!(BASE64_STANDARD.decode(plain).unwrap(), text.as_bytes());

        let packed = user_data::encode(text.as_bytes(), 1000).unwrap();
        let packed = BASE64_STANDARD.decode(packed).unwrap();
        let mut unpacked = String::new();
        let mut decoder = flate2::read::GzDecoder::new(&*packed);
        decoder.read_to_string(&mut unpacked).unwrap();

        assert_eq!(unpacked, text);

        let error = user_data::encode(text.as_bytes(), 10)
            .unwrap_err()
            .to_string();
        assert!(error.contains("even after gzip"), "{error}");
    }
    for start in [r#"{"ignition": {}}"#, "version: v1alpha1", "#!talos"] {
        assert!(user_data::encode(padded(start).as_bytes(), 1000).is_err());
    }
}
