//! The autoscaler's image, flags and RBAC, which must agree with one another on every release.

use crate::helm::{Release, items};

const PRIORITIES: &str = "cluster-autoscaler-priority-expander";

fn image(release: &Release) -> &str {
    let image = release.container("cluster-autoscaler")["image"].as_str();
    image.unwrap().rsplit('/').next().unwrap()
}

#[track_caller]
fn assert_made_for(release: &Release, minor: u32) {
    let flags = release.autoscaler_flags();
    let found = [
        flags.contains(&"--frequent-loops-enabled=true"),
        flags.contains(&"--enable-csi-node-aware-scheduling=false"),
    ];
    let expected = [30, 37].map(|since| minor >= since);
    assert_eq!(found, expected, "1.{minor}");

    // The tag may be wrong about the release, and one missing read keeps the autoscaler from starting.
    for resource in [
        "volumeattachments",
        "resourceslices",
        "resourceclaims",
        "deviceclasses",
    ] {
        assert!(
            release.is_granted(&format!("* watch {resource}")),
            "1.{minor}"
        );
    }
}

#[test]
#[ignore = "needs helm"]
fn the_release_follows_the_cluster() {
    for minor in 29..=37 {
        let release = Release::render_on(&format!("v1.{minor}.2+k3s1"), "");
        assert!(image(&release).starts_with(&format!("cluster-autoscaler:v1.{minor}.")));
        assert_made_for(&release, minor);
    }
    let ahead = Release::render_on("v1.45.0-rc.1", "");
    assert_eq!(image(&ahead), image(&Release::render_on("1.37.0", "")));
}

#[test]
#[ignore = "needs helm"]
fn a_tag_with_a_version_wins_over_the_cluster() {
    for (tag, minor) in [("v1.29.1", 29), ("1.35.0-ours", 35), ("ours", 34)] {
        let release = Release::render(&format!("autoscaler: {{image: {{tag: {tag}}}}}"));
        assert_eq!(image(&release), format!("cluster-autoscaler:{tag}"));
        assert_made_for(&release, minor);
    }
}

#[test]
#[ignore = "needs helm"]
fn extra_flags_replace_repeat_and_remove() {
    let release = Release::render(
        "config: {defaults: {startupTaints: ['example.com/gpu=no:NoExecute', {key: cni.istio.io/not-ready, effect: NoSchedule}]}}\n\
         autoscaler:
           extraArgs:
             enforce_node_group_min_size: false
             node-info-cache-expire-time: []
             max-nodes-total: 12345678
             startup-taint: [a, $(HOME)]",
    );
    assert_eq!(
        release.autoscaler_flags(),
        [
            "--cloud-config=/etc/autoscaler/cloud-config.yaml",
            "--cloud-provider=externalgrpc",
            "--enforce-node-group-min-size=false",
            "--expander=priority,grpc,least-waste",
            "--frequent-loops-enabled=true",
            "--grpc-expander-cert=/etc/davit-expander/tls.crt",
            "--grpc-expander-url=127.0.0.1:8088",
            "--ignore-daemonsets-utilization=true",
            "--ignore-mirror-pods-utilization=true",
            "--initial-node-group-backoff-duration=3m",
            "--kube-client-burst=100",
            "--leader-elect-resource-name=cluster-autoscaler",
            "--max-node-group-backoff-duration=3m",
            "--max-nodes-total=12345678",
            "--namespace=scaling",
            "--scale-down-delay-after-add=0s",
            "--scale-down-delay-type-local=true",
            "--scan-interval=2s",
            "--startup-taint=node.cloudprovider.kubernetes.io/uninitialized",
            "--startup-taint=node.cilium.io/agent-not-ready",
            "--startup-taint=cni.istio.io/not-ready",
            "--startup-taint=efs.csi.aws.com/agent-not-ready",
            "--startup-taint=s3.csi.aws.com/agent-not-ready",
            "--startup-taint=s3.csi.scality.com/agent-not-ready",
            "--startup-taint=example.com/gpu",
            "--startup-taint=a",
            "--startup-taint=$$(HOME)",
            "--unremovable-node-recheck-timeout=30s",
        ]
    );
}

#[test]
#[ignore = "needs helm"]
fn a_backoff_of_the_users_own_is_not_cut_short() {
    let release = Release::render(
        "autoscaler: {extraArgs: {initial-node-group-backoff-duration: 10m, startup-taint: []}}",
    );
    let mut flags = release.autoscaler_flags();
    flags.retain(|flag| flag.contains("backoff") || flag.contains("taint"));
    assert_eq!(flags, ["--initial-node-group-backoff-duration=10m"]);
}

#[test]
#[ignore = "needs helm"]
fn rbac_priorities_and_ports_follow_the_flags_in_force() {
    let release = Release::render(
        "autoscaler:
           extraArgs:
             namespace: kube-system
             leader-elect-resource-name: old
             status-config-map-name: state
             address: ':9000'
             enable-dynamic-resource-allocation: true",
    );
    for grant in [
        "kube-system update leases/old",
        "kube-system update configmaps/state",
        "kube-system watch configmaps",
        "* watch resourceclaims",
    ] {
        assert!(release.is_granted(grant), "{grant}");
    }
    let priorities = release.find("ConfigMap", PRIORITIES).unwrap();
    assert_eq!(priorities["metadata"]["namespace"], "kube-system");
    let ports = &release.container("cluster-autoscaler")["ports"];
    assert_eq!(ports[0]["containerPort"], 9000);
    let policy = release.find("NetworkPolicy", "davit").unwrap();
    assert!(items(&policy["spec"]["ingress"][0]["ports"]).any(|open| open["port"] == 9000));
}

#[test]
#[ignore = "needs helm"]
fn what_the_flags_switch_off_is_not_granted() {
    let release = Release::render(
        "config: {kubernetes: {controls: false}}\n\
         autoscaler:
           extraArgs: {expander: price, leader-elect: 'False', write-status-configmap: false}",
    );
    assert_eq!(release.all("Role").count(), 0);
    assert!(release.find("ConfigMap", PRIORITIES).is_none());
}

#[test]
#[ignore = "needs helm"]
fn the_users_own_priorities_stay_readable() {
    let release = Release::render("autoscaler: {priorityConfigMap: false}");
    assert!(release.find("ConfigMap", PRIORITIES).is_none());
    assert!(release.is_granted("scaling watch configmaps"));
}

#[test]
#[ignore = "needs helm"]
fn both_containers_get_the_expander_unless_it_would_be_in_the_way() {
    for (values, address) in [
        ("", Some("127.0.0.1:8088")),
        ("hostNetwork: true", Some("unix:///run/davit/expander.sock")),
        ("autoscaler: {balance: true}", None),
        (
            "autoscaler: {balance: true, extraArgs: {expander: grpc}}",
            Some("127.0.0.1:8088"),
        ),
        ("autoscaler: {extraArgs: {expander: price}}", None),
        (
            "autoscaler: {extraArgs: {expander: grpc, grpc-expander-url: 'own:1', grpc-expander-cert: /own}}",
            None,
        ),
    ] {
        let release = Release::render(values);
        let arguments = items(&release.container("davit")["args"]);
        let mut arguments = arguments.filter_map(|argument| argument.as_str());
        let served = arguments.find_map(|argument| argument.strip_prefix("--expander-listen="));
        assert_eq!(served, address, "{values}");

        let flags = release.autoscaler_flags();
        let has_certificate = flags.contains(&"--grpc-expander-cert=/etc/davit-expander/tls.crt");
        assert_eq!(has_certificate, address.is_some(), "{values}");
        if let Some(address) = address {
            assert!(flags.contains(&&*format!("--grpc-expander-url={address}")));
        }
    }
}

#[test]
#[ignore = "needs helm"]
fn requirements_bring_the_permissions_of_consolidation() {
    for (config, is_granted) in [
        ("nodeGroups: [{name: a, requirements: {}}]", true),
        (
            "defaults: {requirements: {minCpu: 2}}, nodeGroups: [{name: a}]",
            true,
        ),
        (
            "defaults: {requirements: {minCpu: 2}}, nodeGroups: [{name: a, machineType: cx23}]",
            false,
        ),
    ] {
        let config = format!("{{{config}, kubernetes: {{controls: false, countPods: false}}}}");
        let release = Release::render(&format!("autoscaler: {{enabled: false}}\nconfig: {config}"));
        for grant in [
            "* patch nodes",
            "* watch pods",
            "* watch poddisruptionbudgets",
        ] {
            assert_eq!(
                release.is_granted(grant),
                is_granted,
                "{grant} for {config}"
            );
        }
    }
}
