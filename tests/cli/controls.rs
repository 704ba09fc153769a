//! The commands for the person on call, with a kubeconfig and no running davit.

use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::{Value, json};

use crate::world::{World, assert_has};
use support::{ControlPlane, Options, Output, run};

async fn start() -> (World, ControlPlane) {
    let options = Options {
        scheduler: false,
        ..Options::default()
    };
    (World::new().await, ControlPlane::start_with(options).await)
}

/// The URL has no server behind it.
fn davit(world: &World, kubeconfig: &Path, args: &str) -> Output {
    let mut command = world.command(&format!("{args} --url 127.0.0.1:1"));
    run(command.env("KUBECONFIG", kubeconfig))
}

fn stored(plane: &ControlPlane) -> Value {
    let map = plane.kubectl(&["get", "configmap/davit-controls", "-nkube-system", "-ojson"]);
    serde_json::from_str::<Value>(&map).unwrap()["data"].take()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kubectl and the Kubernetes servers"]
async fn each_control_has_its_own_key_and_says_that_no_davit_has_confirmed_it() {
    let (world, plane) = start().await;
    let admin = |args: &str| {
        davit(
            &world,
            &plane.kubeconfig(),
            &format!("{args} -n kube-system"),
        )
    };

    let output = admin("pause web --for 2h -o json");
    assert_has(
        &output.stderr,
        "no running davit has checked or confirmed this",
    );
    let receipt: Value = serde_json::from_str(&output.success()).unwrap();
    assert_eq!(receipt["pause"]["by"], "admin");
    assert_eq!(receipt["confirmed"], false);

    admin("pause").success();
    admin("reserve web --min-size 5 --for 3h").success();
    let keys = |plane| Vec::from_iter(stored(plane).as_object().unwrap().keys().cloned());
    assert_eq!(keys(&plane), ["pause", "pause.web", "reserve.web"]);

    assert_has(&admin("resume web").failure(), "all groups are paused");
    admin("resume").success();
    assert_eq!(keys(&plane), ["reserve.web"]);
    admin("reserve web --cancel").success();
    assert_eq!(stored(&plane), json!(null));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kubectl and the Kubernetes servers"]
async fn a_missing_permission_or_namespace_is_named() {
    let (world, plane) = start().await;
    plane.kubectl(&["create", "serviceaccount", "intern"]);
    let intern = plane.service_account_kubeconfig("default", "intern");

    for (args, expected) in [
        (
            "pause -n kube-system",
            "you may not patch the ConfigMap kube-system/davit-controls",
        ),
        (
            "resume -n kube-system",
            "you may not get the ConfigMap kube-system/davit-controls",
        ),
        ("pause", "you may not list pods in all namespaces"),
        ("why pod web", "you may not list nodes"),
    ] {
        assert_has(&davit(&world, &intern, args).failure(), expected);
    }

    for (args, expected) in [
        ("pause -n nowhere", "there is no namespace nowhere"),
        ("pause", "found no running davit pod"),
        ("pause a/b -n kube-system", "invalid value 'a/b'"),
        ("pause --for 0 -n kube-system", "a duration above zero"),
    ] {
        assert_has(
            &davit(&world, &plane.kubeconfig(), args).failure(),
            expected,
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kubectl and the Kubernetes servers"]
async fn it_is_a_kubectl_plugin() {
    let (world, plane) = start().await;
    symlink(
        env!("CARGO_BIN_EXE_davit"),
        world.dir().join("kubectl-davit"),
    )
    .unwrap();
    let path = format!(
        "{}:{}",
        world.dir().display(),
        std::env::var("PATH").unwrap()
    );
    let kubectl = |args: &str| {
        let mut command = plane.command("kubectl");
        run(command.env("PATH", &path).args(args.split(' '))).success()
    };

    assert_has(&kubectl("davit pause --help"), "Usage: kubectl davit pause");
    kubectl("davit pause -n kube-system --url 127.0.0.1:1");
    assert!(stored(&plane)["pause"].is_string());
}
