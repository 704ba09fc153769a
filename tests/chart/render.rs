//! The chart as a whole: lint, pinned renders, and users' text.

use std::process::Command;

use serde_json::json;

use crate::helm::{
    ALONE, EVERYTHING, MONITORING, NAMESPACE, Release, chart_path, items, template, with_values,
    yaml,
};
use support::run;

const CERT_MANAGER: &str = "{autoscaler: {enabled: false}, tls: {certManager: true}}";
const OWN_CERTIFICATES: &str = "{autoscaler: {enabled: false}, \
    tls: {existingSecret: server, existingClientSecret: client}}";

#[test]
#[ignore = "needs helm"]
fn lint_passes() {
    run(Command::new("helm").arg("lint").arg(chart_path(""))).success();
    for values in ["", ALONE, CERT_MANAGER, EVERYTHING, MONITORING] {
        with_values(Command::new("helm").args(["lint", "--strict"]), values).success();
    }
}

#[test]
#[ignore = "needs helm"]
fn renders_are_pinned() {
    let version = env!("CARGO_PKG_VERSION");
    for (name, values) in [
        ("defaults", ""),
        ("alone", CERT_MANAGER),
        ("everything", EVERYTHING),
    ] {
        let manifests = template(values).success().replace(version, "VERSION");
        // Helm's releases differ in the blank lines between documents.
        let lines: Vec<&str> = manifests.lines().filter(|line| !line.is_empty()).collect();
        insta::assert_snapshot!(name, lines.join("\n"));
    }
}

#[test]
#[ignore = "needs helm"]
fn the_same_values_render_the_same_twice() {
    for values in ["", CERT_MANAGER, OWN_CERTIFICATES, EVERYTHING, MONITORING] {
        assert_eq!(template(values).success(), template(values).success());
    }
}

#[test]
#[ignore = "needs helm"]
fn the_users_own_certificates_are_mounted_and_none_is_made() {
    let release = Release::render(OWN_CERTIFICATES);
    assert_eq!(release.all("Secret").count(), 0);
    assert_eq!(release.all("Certificate").count(), 0);
    let mut volumes = items(&release.pod()["spec"]["volumes"]);
    assert!(volumes.any(|volume| volume["secret"]["secretName"] == "server"));
}

#[test]
#[ignore = "needs helm"]
fn users_text_stays_text() {
    for text in [
        "{{ fail \"evaluated\" }}",
        "a\n---\nkind: Secret\n",
        "\"quoted\" 'single' \\ # comment: [x] {y} *z &w",
        "  indented\n\ttab\r\ntrailing  \n\n\n",
        "\u{feff}gr\u{fc}\u{df}e \u{1f6a2}",
        "yes",
        "1e3",
    ] {
        let values = json!({
            "podAnnotations": {"note": text},
            "serviceAccount": {"annotations": {"note": text}},
            "extraEnv": [{"name": "NOTE", "value": text}],
            "tolerations": [{"key": "note", "value": text}],
            "autoscaler": {"extraArgs": {"status-config-map-name": text}},
        });
        let release = Release::render(&values.to_string());
        assert_eq!(release.0.len(), Release::render("").0.len());

        let pod = release.pod();
        assert_eq!(pod["metadata"]["annotations"]["note"], text);
        assert!(items(&pod["spec"]["tolerations"]).any(|item| item["value"] == text));
        assert!(items(&release.container("davit")["env"]).any(|item| item["value"] == text));
        let account = release.find("ServiceAccount", "davit").unwrap();
        assert_eq!(account["metadata"]["annotations"]["note"], text);
        let flag = format!("--status-config-map-name={text}");
        assert!(release.autoscaler_flags().contains(&flag.as_str()));
        assert!(release.is_granted(&format!("{NAMESPACE} update configmaps/{text}")));
    }
}

#[test]
#[ignore = "needs helm"]
fn any_release_name_gives_valid_service_names() {
    let longest = "a".repeat(53);
    for (release, expected) in [
        ("prod", "prod-davit-metrics"),
        ("eu.davit", "eu-davit-metrics"),
        ("123", "davit-123-davit-metrics"),
        (&longest, &format!("{}-metrics", &longest[..50])),
    ] {
        let output = with_values(Command::new("helm").args(["template", release]), "");
        let objects = Release::parse(&output.success());
        assert!(objects.find("Service", expected).is_some(), "{release}");
        let labels = &objects.pod()["metadata"]["labels"];
        assert_eq!(labels["app.kubernetes.io/instance"], release);
    }
}

#[test]
#[ignore = "needs helm"]
fn the_users_placement_replaces_only_its_own_kind() {
    let kinds = |values: &str| -> Vec<String> {
        let affinity = Release::render(values).pod()["spec"]["affinity"].clone();
        let given = affinity.as_object().unwrap().iter();
        let filled = given.filter(|(_, rule)| **rule != json!({}));
        let mut kinds = Vec::from_iter(filled.map(|(kind, _)| kind.clone()));
        kinds.sort();
        kinds
    };
    assert_eq!(kinds(""), ["nodeAffinity", "podAntiAffinity"]);
    assert_eq!(kinds("nodeSelector: {pool: system}"), ["podAntiAffinity"]);
    assert_eq!(kinds("affinity: {nodeAffinity: {}}"), ["podAntiAffinity"]);
    assert_eq!(kinds("affinity: {podAntiAffinity: {}}"), ["nodeAffinity"]);
}

#[test]
#[ignore = "needs helm"]
fn a_new_pod_waits_for_the_old_one_unless_both_can_run() {
    for (values, expected) in [
        ("", "RollingUpdate"),
        (ALONE, "Recreate"),
        ("hostNetwork: true", "Recreate"),
        ("autoscaler: {extraArgs: {leader-elect: false}}", "Recreate"),
    ] {
        let release = Release::render(values);
        let deployment = release.find("Deployment", "davit").unwrap();
        assert_eq!(deployment["spec"]["strategy"]["type"], expected, "{values}");
    }
}

#[test]
#[ignore = "needs helm"]
fn the_users_token_variable_replaces_the_charts() {
    let token = "{name: HCLOUD_TOKEN, valueFrom: {secretKeyRef: {name: hcloud, key: token}}}";
    let release = Release::render(&format!("extraEnv: [{token}]"));
    let tokens: Vec<_> = items(&release.container("davit")["env"])
        .filter(|variable| variable["name"] == "HCLOUD_TOKEN")
        .collect();
    assert_eq!(tokens, [&yaml(token)]);
}
