//! The values by which the chart fits into a platform.

use serde_json::{Value, json};

use crate::helm::{MONITORING, Release, items};
use crate::refusals::assert_refused;

fn pod(release: &Release, name: &str) -> Value {
    release.find("Deployment", name).unwrap()["spec"]["template"]["spec"].clone()
}

#[test]
#[ignore = "needs helm"]
fn common_marks_and_the_namespace_reach_every_object() {
    let release = Release::render(&format!(
        "{MONITORING}\nenabled: true\ncommonLabels: {{team: a}}\ncommonAnnotations: {{owner: b}}\n\
         namespaceOverride: other\nnameOverride: scaler\nautoscaler: {{enabled: false}}"
    ));
    assert!(release.find("Deployment", "davit-scaler").is_some());
    for object in release.0.iter().filter(|it| !it.is_null()) {
        let metadata = &object["metadata"];
        assert_eq!(
            [
                &metadata["labels"]["team"],
                &metadata["annotations"]["owner"]
            ],
            ["a", "b"]
        );
        assert!(!object.to_string().contains("\"scaling"), "{object}");
    }
}

#[test]
#[ignore = "needs helm"]
fn the_pod_takes_the_platforms_settings() {
    let release = Release::render(
        "global: {imageRegistry: mirror.example:5000, imagePullSecrets: [pull]}
nodeSelector: {kubernetes.io/os: linux}
pinToControlPlane: true
envFrom: [{secretRef: {name: proxy}}]
livenessProbe: {failureThreshold: 9}
startupProbe: {periodSeconds: 1}
extraContainers: [{name: side, image: side}]
extraObjects: [{kind: Extra, metadata: {name: '{{ .Release.Name }}'}}]
networkPolicy: {egress: [{}]}
autoscaler: {extraArgs: {ignore-taint_1: a, ignore-taint_2: b}}",
    );
    let pod = pod(&release, "davit");
    let [davit, autoscaler, side] = [0, 1, 2].map(|index| &pod["containers"][index]);
    assert!(
        davit["image"]
            .as_str()
            .unwrap()
            .starts_with("mirror.example:5000/davit:")
    );
    assert_eq!(
        autoscaler["image"],
        "mirror.example:5000/autoscaling/cluster-autoscaler:v1.34.6"
    );
    assert_eq!(pod["imagePullSecrets"], json!([{"name": "pull"}]));
    assert!(
        pod["affinity"]["nodeAffinity"]
            .to_string()
            .contains("control-plane")
    );
    assert_eq!(davit["livenessProbe"]["failureThreshold"], 9);
    assert_eq!(
        davit["startupProbe"]["httpGet"],
        davit["livenessProbe"]["httpGet"]
    );
    assert_eq!(davit["envFrom"][0]["secretRef"]["name"], "proxy");
    assert_eq!(side["name"], "side");
    assert!(
        autoscaler["args"]
            .to_string()
            .contains(r#""--ignore-taint=a","--ignore-taint=b""#)
    );
    assert!(release.find("Extra", "davit").is_some());
    let policy = &release.find("NetworkPolicy", "davit").unwrap()["spec"];
    assert_eq!(policy["policyTypes"], json!(["Ingress", "Egress"]));
}

#[test]
#[ignore = "needs helm"]
fn alerts_take_labels_and_link_to_the_manual() {
    let release = Release::render(
        "monitoring:
           serviceMonitor: {enabled: true, namespace: watch}
           dashboard: {enabled: true, folder: Scaling}
           prometheusRule:
             enabled: true
             manualUrl: https://example.com/davit
             alertLabels: {team: a}
             labelsByAlert: {DavitDown: {severity: page}}",
    );
    let monitor = release.find("ServiceMonitor", "davit").unwrap();
    assert_eq!(monitor["metadata"]["namespace"], "watch");
    assert_eq!(
        monitor["spec"]["namespaceSelector"]["matchNames"][0],
        "scaling"
    );
    let dashboard = release.find("ConfigMap", "davit-dashboard").unwrap();
    assert_eq!(
        dashboard["metadata"]["annotations"]["grafana_folder"],
        "Scaling"
    );
    let rules = &release.find("PrometheusRule", "davit").unwrap()["spec"]["groups"][0]["rules"];
    for rule in items(rules) {
        assert_eq!(rule["labels"]["team"], "a");
        assert_eq!(
            rule["labels"]["severity"] == "page",
            rule["alert"] == "DavitDown"
        );
        let link = rule["annotations"]["runbook_url"].as_str().unwrap();
        assert!(link.starts_with("https://example.com/davit/docs/troubleshooting.md#"));
    }
}

#[test]
#[ignore = "needs helm"]
fn headroom_goes_where_the_groups_nodes_are() {
    let release = Release::render(
        "config: {nodeGroups: [{name: Big_1, labels: {pool: big}, taints: ['only=big:NoSchedule']}]}
headroom: {groups: {Big_1: {replicas: 2, requests: {cpu: 1}}}}",
    );
    let pod = pod(&release, "davit-headroom-big-1");
    assert_eq!(pod["nodeSelector"], json!({"pool": "big"}));
    assert_eq!(
        pod["tolerations"],
        json!([{"key": "only", "operator": "Exists"}])
    );
    let class = release.find("PriorityClass", pod["priorityClassName"].as_str().unwrap());
    assert_eq!(class.unwrap()["value"], -10);
}

#[test]
#[ignore = "needs helm"]
fn settings_that_cannot_work_are_refused() {
    for (values, expected) in [
        (
            "image: {repository: 'host:5000/davit:1'}",
            "move that to image.tag",
        ),
        (
            "headroom: {groups: {a: {replicas: 1, requests: {cpu: 1}}}}",
            "not in config",
        ),
        (
            "headroom: {groups: {general: {replicas: 1, requests: {cpu: 1}}}}",
            "give the group a label",
        ),
        (
            "{updateStrategy: {type: RollingUpdate}, autoscaler: {enabled: false}}",
            "use Recreate",
        ),
        (
            "commonLabels: {app.kubernetes.io/name: a}",
            "selects its pods",
        ),
        ("dnsPolicy: None", "needs dnsConfig.nameservers"),
    ] {
        assert_refused(values, expected);
    }
}
