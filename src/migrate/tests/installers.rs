//! Each installer's manifest becomes a config that loads and says the same.

use super::*;

#[test]
fn hetzner_k3s() {
    let imported = import(HETZNER_K3S);
    assert_eq!(origins(&imported.warnings), [""; 0]);

    let config = load(&imported.text);
    assert_eq!(&*config.cluster, "default");
    assert_eq!(config.gpu_label, "hcloud/gpu-node");
    assert_eq!(config.clouds["main"].account.endpoint().as_str(), ENDPOINT);

    let [small, big] = config.groups.as_slice() else {
        panic!("two groups")
    };
    assert_eq!(spec(small), "1:5:cpx22:fsn1:shop-small");
    assert_eq!(spec(big), "0:3:cax21:nbg1:shop-Big_v1.2");
    assert_eq!(big.image.0["*"], ["ubuntu-24.04"]);
    assert_eq!(
        json!(big.node.labels),
        json!({"hcloud/node-group": "shop-Big_v1.2", "size": "1.10", "spot": "no"})
    );
    assert_eq!(big.node.taints[0].to_string(), "big:NoSchedule");
    assert_eq!(user_data(big), user_data(small) + "  - touch /big\n");
    assert!(user_data(small).contains("\"{{ v1.local_hostname }} $(hostname) $$\""));
    assert_eq!(
        value(&imported.text)["defaults"]["hetzner"],
        json!({"adopt": true, "firewalls": ["shop"], "sshKeys": ["shop"], "publicIPv6": false})
    );
}

#[test]
fn kube_hetzner() {
    let imported = try_import(KUBE_HETZNER, &["--cluster=edge"]).unwrap();
    assert_eq!(
        origins(&imported.warnings),
        ["HCLOUD_CLOUD_INIT", "HCLOUD_IMAGE"]
    );

    let config = load(&imported.text);
    let group = &config.groups[0];
    assert_eq!(&*config.cluster, "edge");
    assert_eq!(spec(group), "2:8:cx33:hel1:edge-pool");
    assert_eq!(
        json!(group.image.0),
        json!({"amd64": ["1001"], "arm64": ["1002"]})
    );
    assert_eq!(
        user_data(group),
        "H4sIAAAAAAACA3POzytJzSvRDaksSLVSyC3NKcksSCwq0c/NrEhNsVZIyi/NS0ksqrRVclLi5eLl0tV1AlHKyTn5\
         pSm6yfl5aZnpYFFdXV4uADglj8lMAAAA"
    );
    assert_eq!(
        value(&imported.text)["nodeGroups"][0]["hetzner"],
        json!({
            "adopt": true, "networks": ["41"], "firewalls": ["51"], "sshKeys": ["31"],
            "publicIPv4": false, "subnet": "10.0.8.0/24",
        })
    );
}

#[test]
fn hcloud_k8s() {
    let imported = import(HCLOUD_K8S);
    assert_eq!(
        origins(&imported.warnings),
        ["HCLOUD_SERVER_CREATION_TIMEOUT"]
    );
    assert!(!imported.text.contains(TOKEN));
    assert!(imported.text.contains("the key \"token\" of secret/hcloud"));

    let config = load(&imported.text);
    let group = &config.groups[0];
    assert_eq!(spec(group), "0:6:cpx32:nbg1:lab-workers");
    assert_eq!(
        group.image.0["*"],
        ["os=talos,cluster=lab,talos_version=v1.11.5"]
    );
    assert_eq!(group.node.taints[0].to_string(), "batch:PreferNoSchedule");
    assert_eq!(
        user_data(group),
        "version: v1alpha1\nmachine:\n    type: worker\n    token: join-secret\n---\n\
         apiVersion: v1alpha1\nkind: HostnameConfig\n"
    );
    assert_eq!(
        value(&imported.text)["nodeGroups"][0]["hetzner"],
        json!({"adopt": true, "networks": ["41"], "subnet": "10.0.96.0/19"})
    );
}

#[test]
fn kops_still_matches_its_hash() {
    let imported = import(KOPS);
    assert_eq!(origins(&imported.warnings), [""; 0]);

    let config = load(&imported.text);
    let group = &config.groups[0];
    assert_eq!(spec(group), "1:4:cx23:fsn1:nodes-fsn1");
    assert_eq!(json!(group.image.0), json!({"amd64": ["ubuntu-24.04"]}));

    let digest = ring::digest::digest(&ring::digest::SHA256, user_data(group).as_bytes());
    let hex: String = digest
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();

    let hash = format!("sha256.{}", &hex[..56]);
    assert_eq!(
        value(&imported.text)["nodeGroups"][0]["hetzner"]["serverLabels"],
        json!({"kops.k8s.io/cluster": "demo.k8s.local", "kops.k8s.io/instance-userdata": hash})
    );
}

#[test]
fn cks() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("cloud-config");
    std::fs::write(&path, CLOUD_CONFIG).unwrap();

    let imported = import(CKS.replace("/config/cloud-config", path.to_str().unwrap()));
    assert_eq!(origins(&imported.warnings), ["--cloud-config"]);

    let config = load(&imported.text);
    let group = &config.groups[0];
    assert_eq!(config.gpu_label, "accelerator");
    assert_eq!(
        (&*group.name, group.min_size, group.max_size),
        (CKS_ID, 2, 6)
    );
    assert!(group.pool);

    let written = value(&imported.text);
    assert_eq!(
        written["clouds"]["main"]["cloudstack"],
        json!({"configFile": path, "allowHttp": true})
    );
    assert_eq!(
        written["nodeGroups"][0]["cloudstack"],
        json!({"kubernetesCluster": CKS_ID, "useClusterBounds": true})
    );
}

#[test]
fn firewalls_add_up_and_a_groups_subnet_wins() {
    let json = json!({
        "imagesForArch": {"amd64": "a", "arm64": "a"},
        "defaultSubnetIPRange": "10.0.1.0/24",
        "nodeConfigs": {
            "one": {"cloudInit": "x", "firewalls": ["web", "all"], "subnetIPRange": "10.0.2.7/24"},
            "two": {"cloudInit": "x", "placementGroup": "spread"},
        },
    });
    let env = json!([
        {"name": "HCLOUD_CLUSTER_CONFIG", "value": base64(json.to_string())},
        {"name": "HCLOUD_NETWORK", "value": "nodes"},
        {"name": "HCLOUD_FIREWALL", "value": "all"},
    ]);
    let args = ["--nodes=0:1:cx23:fsn1:one", "--nodes=0:1:cx23:fsn1:two"];

    let text = import(deployment(&args, env).to_string()).text;
    assert_eq!(user_data(&load(&text).groups[1]), "x");

    let written = value(&text);
    assert_eq!(
        written["defaults"],
        json!({"hetzner": {"adopt": true, "networks": ["nodes"]}, "image": "a", "userData": "x"})
    );

    let [one, two] = [0, 1].map(|index| &written["nodeGroups"][index]);
    assert_eq!((&one["maxSize"], &two["maxSize"]), (&json!(1), &json!(1)));
    assert_eq!(
        one["hetzner"],
        json!({"firewalls": ["all", "web"], "subnet": "10.0.2.0/24"})
    );
    assert_eq!(
        two["hetzner"],
        json!({"firewalls": ["all"], "subnet": "10.0.1.0/24", "placementGroup": "spread"})
    );
}
