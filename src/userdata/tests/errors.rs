//! The errors and warnings for mistakes in a group's user data settings.

use super::*;

#[test]
fn each_error_names_its_key_and_the_remedy() {
    let kubeadm = join("kubeadm");
    let k3s = join("k3s");
    let changed = |base: &str, old: &str, new: &str| base.replace(old, new);
    let more = |base: &str, keys: &str| format!("{base}{keys}");
    let file = |entry: &str| format!("{k3s}  files: [{entry}]");
    let hash = format!("  caCertHash: sha256:{HEX}\n");

    #[rustfmt::skip]
    let cases = [
        (String::new(), "userData: missing; add one of"),
        (more(&k3s, "userData: x"), "join: `userData` is set too"),
        ("jion: {}".into(), "did you mean `join`"),
        ("join: {endpoint: a}".into(), "join.distribution: missing"),
        (changed(&k3s, "n: k3s", "n: k0s"), "write one of kubeadm, k3s, rke2"),
        (changed(&k3s, "10.0.0.2", "null"), "join.endpoint: missing"),
        (changed(&k3s, "10.0.0.2", "http://a"), "join.endpoint: this is not a host"),
        (changed(&k3s, "10.0.0.2", "a:99999"), "join.endpoint: this is not a host"),
        (changed(&k3s, "long-token", "null"), "join.tokenFile: missing"),
        (changed(&k3s, "long-token", "absent"), "join.tokenFile: cannot read"),
        (changed(&k3s, "v1.34.1+k3s1", "null"), "join.release: missing"),
        (changed(&k3s, "+k3s1", "+rke2r1"), "such as v1.34.1+k3s1"),
        (more(&k3s, &hash), "join.caCertHash: it does not apply to k3s"),
        (changed(&kubeadm, "join-token", "long-token"), "does not hold a kubeadm token"),
        (changed(&kubeadm, &hash, ""), "join.caCertHash: missing"),
        (changed(&kubeadm, HEX, "12"), "64 hex digits"),
        (more(&kubeadm, "  unsafeSkipCaVerification: true"), "keep one of the two"),
        (more(&kubeadm, "kubernetesVersion: 1.30.9"), "needs kubeadm 1.31"),
        (more(&k3s, "labels: {node-restriction.kubernetes.io/a: b}"), "a: a kubelet may not"),
        (more(&k3s, "resources: {hugepages-1Gi: 512Mi}"), "no whole number of pages"),
        (more(&k3s, "resources: {hugepages-0: 1Gi}"), "no whole number of pages"),
        (more(&k3s, "providerID: 'a b/{id}'"), "cannot be passed to a kubelet"),
        (more(&k3s, "  format: ignition\nkubelet: {volumePluginDir: /usr/x}"), "read-only"),
        (file("{path: /usr/x, content: x}") + "\n  format: ignition", "path: /usr is read-only"),
        (file("{path: etc/x, content: x}"), "files[0].path: write an absolute path"),
        (file("{path: /etc/../x, content: x}"), "files[0].path: write an absolute path"),
        (file("{path: /etc/davit/join.sh, content: x}"), "davit writes there"),
        (file("{path: /x, content: x}, {path: /x, content: y}"), "files[1].path: an earlier"),
        (file("{path: /x, content: x, mode: 0999}"), "is not a mode"),
        (file("{path: /x}"), "exactly one of `content` and `contentFile`"),
        (changed(&template("x"), "join-token", "absent"), "templateSecrets.token: cannot read"),
    ];

    for (keys, expected) in cases {
        let error = error_with(&keys, &[]);
        assert!(error.contains(expected), "{error}\n{keys}");
        assert!(!error.contains("swordfish"), "{error}");
    }
}

#[test]
fn risks_are_warned_of() {
    let unverified = join("kubeadm").replace(&format!("caCertHash: sha256:{HEX}"), "");
    let restricted = "labels: {node-restriction.kubernetes.io/a: b}";

    for (keys, expected) in [
        (
            unverified + "  unsafeSkipCaVerification: true",
            "pose as the cluster",
        ),
        (
            join("k3s").replace("long-token", "join-token"),
            "short token",
        ),
        (join("kubeadm") + "  perMachineToken: true", "is not read"),
        (join("k3s") + "  perMachineToken: true", "is not read"),
        (
            "userData: \"---\\n#cloud-config\\nruncmd: [a]\"".to_owned(),
            "#cloud-config",
        ),
        (
            template("<%= kubeletFlags %>") + restricted,
            "leaves it out",
        ),
    ] {
        let warnings = load_with("", &keys, &[]).unwrap().warnings;

        assert!(
            warnings
                .iter()
                .any(|warning| warning.message.contains(expected)),
            "{warnings:?}"
        );
    }
}

#[test]
fn a_kubelet_may_set_only_some_of_kubernetes_own_labels() {
    for key in [
        "pool",
        "notkubernetes.io/a",
        "cluster.x-k8s.io/a",
        "node.kubernetes.io/a",
        "a.kubelet.kubernetes.io/b",
        "topology.kubernetes.io/zone",
    ] {
        assert!(node::kubelet_may_set(key), "{key}");
    }

    for key in [
        "kubernetes.io/role",
        "node-restriction.kubernetes.io/a",
        "mynode.kubernetes.io/a",
        "a.k8s.io/b",
    ] {
        assert!(!node::kubelet_may_set(key), "{key}");
    }
}

#[test]
fn user_data_that_the_cloud_would_refuse_is_an_error_on_load() {
    let keys = join("k3s") + "  files: [{path: /x, contentFile: big}]";
    let error = error_with(&keys, &[("big", &[b'x'; 32_000])]);

    assert!(error.contains("32768"), "{error}");
}
