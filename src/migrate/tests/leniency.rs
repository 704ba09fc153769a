//! Manifests that the API server would reject, or that have fields which k8s-openapi does not know.

use super::helm::release;
use super::*;

/// The values for the kOps manifest, with these lines added to its pod's spec.
fn values_with(pod_fields: &[&str]) -> Value {
    let lines: String = pod_fields
        .iter()
        .map(|line| format!("      {line}\n"))
        .collect();
    value(&release(&format!("{KOPS}{lines}")).text)
}

#[test]
fn fields_that_the_import_does_not_need_may_hold_anything() {
    let untidy = KOPS
        .replace("apps/v1", "extensions/v1beta1")
        .replace(
            "{name: cluster-autoscaler,",
            "{creationTimestamp: yesterday, name: cluster-autoscaler,",
        )
        .replace(
            "  replicas: 2\n",
            "  replicas: ${REPLICAS}\n  strategy: [a]\n  paused: maybe\n",
        );
    let others = "status: {conditions: [{lastUpdateTime: never}]}\n---\n\
                  {kind: Deployment, spec: 5}\n---\n\
                  {kind: Secret, metadata: {name: unused}, data: {key: '*'}}\n";

    assert_eq!(import(untidy + others).text, import(KOPS).text);
}

#[test]
fn unquoted_values_keep_their_spelling_where_a_string_belongs() {
    let manifest = KOPS.replace("value: demo.k8s.local", "value: 010");

    let config = value(&import(manifest).text);

    assert_eq!(
        config["nodeGroups"][0]["hetzner"]["networks"],
        json!(["010"])
    );
}

#[test]
fn copied_fields_get_their_types_and_neither_gain_nor_lose_a_key() {
    let values = values_with(&[
        "tolerations: [{key: 1.10, tolerationSeconds: '30', effect: null, newer: true, count: '2'}]",
        "topologySpreadConstraints: [{maxSkew: $SKEW}]",
    ]);

    assert_eq!(
        values["tolerations"],
        json!([{"key": "1.10", "tolerationSeconds": 30, "newer": true, "count": "2"}])
    );
    assert_eq!(
        values["topologySpreadConstraints"],
        json!([{"maxSkew": "$SKEW"}])
    );
}

#[test]
fn a_label_without_a_value_is_empty_and_a_file_mode_is_octal() {
    let manifest = KOPS
        .replace("nodeSelector: null", "nodeSelector: {role: null}")
        .replace(
            "volumeMounts:\n",
            "volumeMounts:\n            - {name: pki, mountPath: /pki}\n",
        )
        + "        - {name: pki, secret: {secretName: pki, defaultMode: 0440}}\n";

    let values = value(&release(&manifest).text);

    assert_eq!(values["nodeSelector"], json!({"role": ""}));
    assert_eq!(values["extraVolumes"][0]["secret"]["defaultMode"], 0o440);
}

#[test]
fn an_unknown_field_is_named_as_not_carried_over() {
    let imported = release(&format!("{KOPS}      newerField: 1\n"));

    let mut messages = imported.warnings.iter().map(|warning| &warning.message);
    assert!(messages.any(|message| message.contains("not carried over: newerField")));
}

#[test]
fn a_secret_may_be_named_by_either_key() {
    let manifest = KOPS.replace(
        "secret: {name: autoscaler-config}",
        "secret: {secretName: autoscaler-config}",
    );

    assert_eq!(import(manifest).text, import(KOPS).text);
}

#[test]
fn base64_may_be_wrapped_and_an_error_in_it_names_the_key() {
    let from = json!({"secretKeyRef": {"name": "more", "key": "network"}});
    let scaler = deployment(
        &[POOL],
        json!([{"name": "HCLOUD_NETWORK", "valueFrom": from}]),
    );
    let manifest = |encoded: &str| {
        let secret =
            json!({"kind": "Secret", "metadata": {"name": "more"}, "data": {"network": encoded}});
        json!([scaler, secret]).to_string()
    };

    let config = value(&import(manifest("bm9k\nZXM")).text);
    assert_eq!(
        config["nodeGroups"][0]["hetzner"]["networks"],
        json!(["nodes"])
    );

    assert_eq!(
        refusal(manifest("*"), &[]),
        "HCLOUD_NETWORK: secret/more: \"network\" is not base64; encode it, or put it under `stringData`"
    );
}
