//! What the other suites assume of the test control plane.

use anyhow::ensure;

use support::{ControlPlane, Options, eventually, run};

const NODE_AND_POD: &str = "
apiVersion: v1
kind: Node
metadata: {name: worker}
status:
  capacity: {cpu: 2, memory: 4Gi, pods: 110}
---
apiVersion: v1
kind: Pod
metadata: {name: work}
spec:
  containers: [{name: work, image: work}]
";

#[tokio::test]
#[ignore = "needs etcd, kubectl and the Kubernetes servers"]
async fn it_schedules_pods_enforces_rbac_and_survives_an_outage() {
    let mut plane = ControlPlane::start_with(Options {
        controllers: &["serviceaccount"],
        ..Options::default()
    })
    .await;

    plane.apply(NODE_AND_POD);
    eventually("the scheduler and the controller", async || {
        let node = plane.kubectl(&["get", "pod/work", "-ojsonpath={.spec.nodeName}"]);
        ensure!(node == "worker", "the pod is pending");
        let accounts = plane.kubectl(&["get", "serviceaccounts", "-oname"]);
        ensure!(accounts.contains("default"), "no ServiceAccount");
        Ok(())
    })
    .await;

    plane.restart_api_server().await;
    let kubeconfig = plane.service_account_kubeconfig("default", "default");
    let mut kubectl = plane.command("kubectl");
    let refusal = run(kubectl.env("KUBECONFIG", kubeconfig).args(["get", "nodes"])).failure();
    assert!(
        refusal.contains(r#""system:serviceaccount:default:default" cannot list"#),
        "{refusal}"
    );
}
