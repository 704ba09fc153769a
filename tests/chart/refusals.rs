//! Values that cannot work stop the render, and the message names them.

use crate::helm::{template, template_on};

#[track_caller]
pub fn assert_refused(values: &str, expected: &str) {
    let message = template(values).failure();
    assert!(message.contains(expected), "{values}\n{message}");
}

#[test]
#[ignore = "needs helm"]
fn contradictions_are_refused() {
    for (values, expected) in [
        ("config: ''", "config is empty"),
        ("config: 'a: ['", "config is not a YAML map"),
        ("config: 'nodeGroups: []'", "config.clouds must be"),
        ("config: {nodeGroups: {a: 1}}", "nodeGroups must be a list"),
        ("config: {nodeGroups: [{}]}", "nodeGroups[0] needs a name"),
        (
            "config: {nodeGroups: [{name: a}, {name: a}]}",
            r#"the name "a" twice"#,
        ),
        ("credentials: {existingSecret: ''}", "no credentials"),
        ("podLabels: {app.kubernetes.io/name: a}", "podLabels sets"),
        ("extraEnv: [{name: POD_UID}]", "extraEnv sets POD_UID"),
        ("extraVolumes: [{name: davit-config}]", "repeats the volume"),
        (
            "extraVolumeMounts: [{name: a, mountPath: /a}]",
            "add it to extraVolumes",
        ),
        (
            "{extraVolumes: [{name: a}], extraVolumeMounts: [{name: a, mountPath: /etc/davit/}]}",
            "would hide the chart's files",
        ),
        ("serviceAccount: {create: false}", "set serviceAccount.name"),
        (
            "rbac: {create: false, extraRules: [{}]}",
            "needs rbac.create",
        ),
        (
            "monitoring: {prometheusRule: {enabled: true}}",
            "needs monitoring.serviceMonitor",
        ),
        (
            "monitoring: {prometheusRule: {disabledAlerts: [DavitDow]}}",
            r#"names "DavitDow""#,
        ),
        ("tls: {certManager: true}", "tls has no effect"),
        ("autoscaler: {image: {tag: v1.28.2}}", "older than 1.29"),
        (
            "{replicas: 2, autoscaler: {extraArgs: {leader-elect: false}}}",
            "needs leader election",
        ),
        (
            "autoscaler: {image: {tag: v1.29.5}, extraArgs: {frequent-loops-enabled: true}}",
            "an autoscaler before 1.30 does not know",
        ),
        (
            "autoscaler: {enabled: false, extraArgs: {v: 4}}",
            "autoscaler.extraArgs has no effect",
        ),
    ] {
        assert_refused(values, expected);
    }
}

#[test]
#[ignore = "needs helm"]
fn contradictions_of_davit_alone_are_refused() {
    for (values, expected) in [
        ("replicas: 2", "two replicas behind one Service"),
        (
            "tls: {certManager: true, existingSecret: a, existingClientSecret: b}",
            "two sources of certificates",
        ),
        ("tls: {existingSecret: a}", "go together"),
        ("tls: {existingClientSecret: a}", "go together"),
        // An empty list of peers would admit everyone.
        ("networkPolicy: {grpcFrom: []}", "grpcFrom"),
    ] {
        let values = format!("{{autoscaler: {{enabled: false}}, {values}}}");
        assert_refused(&values, expected);
    }
}

#[test]
#[ignore = "needs helm"]
fn flags_that_break_the_autoscaler_are_refused() {
    for (flag, expected) in [
        ("cloud-provider: hetzner", "changes cloud-provider"),
        ("cloud-config: []", "changes cloud-config"),
        ("nodes: ['0:3:cx33:fsn1:a']", "has no effect with davit"),
        ("address: '127.0.0.1:8085'", "cannot probe"),
        ("address: ':8086'", "one of davit's ports"),
        ("balancing-ignore-label: a", "the autoscaler refuses"),
        ("balancing-label: pool", "would mix machine types"),
        ("balance-similar-node-groups: false", "remove one"),
        ("enable-provisioning-requests: true", "rbac.extraRules"),
        ("--v: 4", "--v"),
        ("v: {level: 4}", "extraArgs"),
    ] {
        let values = format!("autoscaler: {{balance: true, extraArgs: {{{flag}}}}}");
        assert_refused(&values, expected);
    }
}

#[test]
#[ignore = "needs helm"]
fn clusters_that_are_too_old_are_refused() {
    let message = template_on("1.28.9", "").failure();
    assert!(message.contains("kubeVersion"), "{message}");
    let message = template_on("1.33.0", "autoscaler: {image: {tag: v1.35.0}}").failure();
    assert!(message.contains("never starts"), "{message}");
}

#[test]
#[ignore = "needs helm"]
fn all_contradictions_are_named_at_once() {
    let values = "{serviceAccount: {create: false}, tls: {certManager: true}}";
    assert_refused(values, "serviceAccount.name");
    assert_refused(values, "tls has no effect");
}

#[test]
#[ignore = "needs helm"]
fn a_misspelt_key_or_a_name_that_is_none_is_refused() {
    for (values, expected) in [
        ("replicaCount: 2", "replicaCount"),
        ("credentials: {existingsecret: a}", "existingsecret"),
        ("autoscaler: {image: {version: a}}", "version"),
        ("monitoring: {dashboard: {enable: true}}", "enable"),
        ("resources: {request: {}}", "request"),
        ("autoscaler: {enabled: 'false'}", "enabled"),
        (r#"fullnameOverride: "a\nb: c""#, "fullnameOverride"),
        ("credentials: {extraSecrets: ['a}, {b']}", "extraSecrets"),
    ] {
        assert_refused(values, expected);
    }
}
