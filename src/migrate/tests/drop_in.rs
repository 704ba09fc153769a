//! The meaning of each flag and variable.

use std::time::Duration;

use super::*;

const SCRIPT: (&str, &str) = ("HCLOUD_CLOUD_INIT", "IyEvYmluL3NoCg==");
const IMAGE: (&str, &str) = ("HCLOUD_IMAGE", "debian-13");

fn with_json(flags: &[&str], json: Value) -> Result<Config, String> {
    drop_in(
        flags,
        &[("HCLOUD_CLUSTER_CONFIG", &base64(json.to_string()))],
    )
}

fn with_entry(mut entry: Value) -> Result<Config, String> {
    entry["cloudInit"] = json!("x");
    let images = json!({"amd64": "debian-13", "arm64": "debian-13"});
    with_json(
        &[POOL],
        json!({"imagesForArch": images, "nodeConfigs": {"pool": entry}}),
    )
}

#[test]
fn it_is_used_only_with_its_flags() {
    assert!(!parse::<DropIn>(&[]).unwrap().is_used());
    assert!(parse::<DropIn>(&[POOL]).unwrap().is_used());
    assert!(parse::<DropIn>(&["--cloud-config=x"]).unwrap().is_used());
    // Beside a config file it would be passed over.
    assert!(parse::<DropIn>(&["--cluster=prod"]).is_err());
    assert!(parse::<DropIn>(&[POOL, "--cluster=a b"]).is_err());
}

#[test]
fn the_older_variables_serve_all_groups() {
    let flags = [POOL, "--nodes", "1:2:CAX11:NBG1:Arm_1.x", "--cluster=prod"];
    let config = drop_in(&flags, &[SCRIPT, IMAGE]).unwrap();

    let [warning] = &config.warnings[..] else {
        panic!("{:?}", config.warnings)
    };
    assert!(
        warning
            .message
            .contains("Arm_1.x is arm64 and has no taint")
    );
    assert_eq!(&*config.cluster, "prod");
    assert_eq!(spec(&config.groups[1]), "1:2:cax11:nbg1:Arm_1.x");

    for group in &config.groups {
        assert_eq!(user_data(group), "#!/bin/sh\n");
        assert_eq!(group.image.0["*"], ["debian-13"]);
        assert_eq!(group.node.labels["hcloud/node-group"], *group.name);
    }

    let config = drop_in(&[POOL], &[SCRIPT]).unwrap();
    assert_eq!(config.groups[0].image.0["*"], ["ubuntu-20.04"]);
    assert_eq!(origins(&config.warnings), ["HCLOUD_IMAGE"]);
}

#[test]
fn inline_json_beats_the_file_which_beats_the_older_variables() {
    let json =
        |text| json!({"imagesForArch": {"amd64": 7}, "nodeConfigs": {"pool": {"cloudInit": text}}});
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("config.json");
    std::fs::write(
        &path,
        format!("\u{feff}{:#}", json("file")).replace('\n', "\r\n"),
    )
    .unwrap();
    let file = ("HCLOUD_CLUSTER_CONFIG_FILE", path.to_str().unwrap());

    let config = drop_in(&[POOL], &[file, SCRIPT]).unwrap();
    assert_eq!(user_data(&config.groups[0]), "file");
    assert_eq!(config.groups[0].image.0["amd64"], ["7"]);
    assert_eq!(origins(&config.warnings), ["HCLOUD_CLOUD_INIT"]);

    let mut wrapped = base64(json("inline").to_string());
    wrapped.insert_str(40, "\r\n");

    let config = drop_in(&[POOL], &[file, ("HCLOUD_CLUSTER_CONFIG", &wrapped)]).unwrap();
    assert_eq!(user_data(&config.groups[0]), "inline");
    assert_eq!(origins(&config.warnings), ["HCLOUD_CLUSTER_CONFIG_FILE"]);
}

#[test]
fn a_changed_file_is_noticed_even_after_an_error() {
    let directory = tempfile::tempdir().unwrap();
    let around = surroundings(
        directory.path(),
        &[("HCLOUD_CLUSTER_CONFIG_FILE", "c.json")],
    );
    let inputs = Inputs::default();

    let error = parse::<DropIn>(&[POOL])
        .unwrap()
        .load(&around, &inputs)
        .err()
        .unwrap();
    assert!(format!("{error:#}").starts_with("HCLOUD_CLUSTER_CONFIG_FILE: cannot read"));
    assert!(!inputs.changed());

    std::fs::write(directory.path().join("c.json"), "{}").unwrap();
    assert!(inputs.changed());
}

#[test]
fn keys_match_in_any_case_and_unknown_ones_are_named() {
    let json = json!({
        "IMAGESFORARCH": {"AMD64": "common", "x86": "never"},
        "defaultSubnetIpRange": "10.0.1.0/24",
        "nodeconfigs": {
            "pool": {"cloudinit": "first", "CloudInit": "second", "cloudInit": null, "lables": {}},
            "spare": {},
        },
    });
    let config = with_json(&[POOL], json).unwrap();
    assert_eq!(user_data(&config.groups[0]), "second");
    assert_eq!(
        json!(config.groups[0].image.0),
        json!({"amd64": ["common"]})
    );

    let places = [
        "IMAGESFORARCH.x86",
        "nodeconfigs.pool.cloudinit",
        "nodeconfigs.pool.lables",
        "defaultSubnetIPRange",
        "nodeConfigs.spare",
    ];
    let places = places.map(|place| format!("HCLOUD_CLUSTER_CONFIG: {place}"));
    assert_eq!(origins(&config.warnings), places);
    assert!(
        config.warnings[2]
            .message
            .contains("the nearest: \"labels\"")
    );
}

#[test]
fn a_groups_images_replace_the_common_ones_as_a_whole() {
    let config = with_entry(json!({"imagesForArch": {"arm64": "own"}})).unwrap();
    assert_eq!(json!(config.groups[0].image.0), json!({"arm64": ["own"]}));
    assert!(
        config.warnings[0]
            .message
            .contains("no amd64 image for cx23")
    );
}

#[test]
fn what_no_node_can_have_is_left_out() {
    let config = with_entry(json!({
        "labels": {"good": null, "a b": "c", "d": "e f", "hcloud/node-group": "own"},
        "taints": [
            {"key": "kept", "value": "v", "effect": "NoExecute"},
            {"key": "kept", "value": "again", "effect": "NoExecute"},
            {"key": "no-effect"},
            {"effect": "NoSchedule"},
        ],
        "serverLabels": {"hcloud/node-group": "other"},
    }))
    .unwrap();
    let node = &config.groups[0].node;
    assert_eq!(
        json!(node.labels),
        json!({"good": "", "hcloud/node-group": "own"})
    );

    let taints: Vec<String> = node.taints.iter().map(ToString::to_string).collect();
    assert_eq!(taints, ["kept=v:NoExecute"]);

    let mut keys: Vec<_> = origins(&config.warnings);
    keys.iter_mut()
        .for_each(|key| *key = key.rsplit('.').next().unwrap());
    assert_eq!(
        keys,
        [
            "labels",
            "labels",
            "serverLabels",
            "taints",
            "taints",
            "taints"
        ]
    );
}

#[test]
fn odd_flags_act_as_they_did() {
    let flags = [
        "--nodes=0:1:cx23:fsn1:twice",
        "--nodes=5:2:cx23:fsn1:upside-down",
        "--nodes=-1:999999:cx33:fsn1:twice",
    ];
    let config = drop_in(&flags, &[SCRIPT, IMAGE]).unwrap();

    let specs: Vec<String> = config.groups.iter().map(|group| spec(group)).collect();
    assert_eq!(
        specs,
        ["2:2:cx23:fsn1:upside-down", "0:100000:cx33:fsn1:twice"]
    );
    assert_eq!(origins(&config.warnings), flags);
}

#[test]
fn a_create_gets_no_less_time_than_before() {
    for (text, minutes) in [("30", 30), ("10", 15), ("0", 15), ("20m", 15)] {
        let timeout = ("HCLOUD_SERVER_CREATION_TIMEOUT", text);
        let config = drop_in(&[POOL], &[SCRIPT, IMAGE, timeout]).unwrap();
        assert_eq!(
            config.groups[0].provision_time(),
            Duration::from_mins(minutes)
        );
        assert_eq!(origins(&config.warnings), [timeout.0]);
    }
}

#[test]
fn a_misspelt_variable_is_named_but_a_service_link_is_not() {
    let others = [
        ("HCLOUD_SSH_KEYS", "ops"),
        ("HCLOUD_CSI_SERVICE_PORT", "9189"),
    ];
    let config = drop_in(&[POOL], &[SCRIPT, IMAGE, others[0], others[1]]).unwrap();
    assert_eq!(origins(&config.warnings), ["HCLOUD_SSH_KEYS"]);
}

#[test]
fn errors_name_what_the_user_wrote() {
    let bad_json = base64("{\"nodeConfigs\": hunter2}");
    let too_long = base64("hunter2 ".repeat(5000));

    for (flag, variable, expected) in [
        (
            "--nodes=0:3:cx23:pool",
            IMAGE,
            "--nodes=0:3:cx23:pool: write MIN:MAX:TYPE",
        ),
        (
            "--nodes=0:3:cx23::pool",
            IMAGE,
            "--nodes=0:3:cx23::pool: write MIN:MAX:TYPE",
        ),
        (
            "--nodes=0:x:cx23:fsn1:p",
            IMAGE,
            "--nodes=0:x:cx23:fsn1:p: \"x\" is not a size",
        ),
        (
            "--nodes=0:3:cx23:fsn1:p-",
            IMAGE,
            "--nodes=0:3:cx23:fsn1:p-: \"p-\" is not a label",
        ),
        (
            "--nodes=0:3:id",
            IMAGE,
            "--nodes=0:3:id names a CloudStack cluster; add --cloud-config",
        ),
        ("--cloud-config=file", IMAGE, "--nodes is missing"),
        (POOL, ("HCLOUD_TOKEN", ""), "HCLOUD_TOKEN is not set"),
        (
            POOL,
            ("HCLOUD_CLOUD_INIT", ""),
            "set HCLOUD_CLUSTER_CONFIG, ",
        ),
        (
            POOL,
            ("HCLOUD_CLOUD_INIT", "#hunter2"),
            "HCLOUD_CLOUD_INIT: this is not base64",
        ),
        (
            POOL,
            ("HCLOUD_CLOUD_INIT", &too_long),
            "\n  HCLOUD_CLOUD_INIT: ",
        ),
        (
            POOL,
            ("HCLOUD_PUBLIC_IPV4", "yes"),
            "HCLOUD_PUBLIC_IPV4: write true or false",
        ),
        (
            POOL,
            ("HCLOUD_ENDPOINT", "http://a:hunter2@127.0.0.1:9"),
            "HCLOUD_ENDPOINT: the URL",
        ),
        (
            POOL,
            ("HCLOUD_CLUSTER_CONFIG", &bad_json),
            "HCLOUD_CLUSTER_CONFIG: this is not valid",
        ),
        (
            POOL,
            ("HCLOUD_CLUSTER_CONFIG", "e30="),
            "HCLOUD_CLUSTER_CONFIG has no nodeConfigs.pool",
        ),
    ] {
        let error = drop_in(&[flag], &[SCRIPT, variable]).err().unwrap();
        assert!(error.contains(expected), "{expected}\n{error}");
        assert!(
            !error.contains("hunter2") && !error.contains("nodeGroups"),
            "{error}"
        );
    }
    let offline = [
        SCRIPT,
        ("HCLOUD_PUBLIC_IPV4", "f"),
        ("HCLOUD_PUBLIC_IPV6", "FALSE"),
    ];
    assert!(
        drop_in(&[POOL], &offline)
            .err()
            .unwrap()
            .contains("set HCLOUD_NETWORK")
    );

    for (entry, expected) in [
        (json!({"labels": ["a=b"]}), "pool.labels: write an object"),
        (
            json!({"labels": {"v": 1.10}}),
            "pool.labels.v: write text in quotes",
        ),
        (
            json!({"imagesForArch": {}}),
            "pool.imagesForArch: there is no amd64 image",
        ),
        (
            json!({"serverLabels": {"a b": "c"}}),
            "pool.serverLabels: \"a b\" is not a label key",
        ),
    ] {
        let error = with_entry(entry).err().unwrap();
        assert!(error.contains(expected), "{expected}\n{error}");
    }
}

#[test]
fn cks_reads_only_the_first_flag() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("cloud-config");
    let first = format!("--nodes=1:4:{CKS_ID}");
    let file = format!("--cloud-config={}", path.display());
    let flags = [&first, "--nodes=2:3:other", &file];

    let error = drop_in(&flags, &[]).err().unwrap();
    assert!(error.contains("\n  --cloud-config: cannot read"), "{error}");

    std::fs::write(&path, CLOUD_CONFIG).unwrap();
    let config = drop_in(&flags, &[]).unwrap();

    let [group] = config.groups.as_slice() else {
        panic!("one group")
    };
    assert_eq!(
        (&*group.name, group.min_size, group.max_size),
        (CKS_ID, 1, 4)
    );
    assert_eq!(config.clouds["main"].account.dialect().kind, "cloudstack");
    assert_eq!(origins(&config.warnings), ["--nodes=2:3:other"]);
}

#[test]
fn cks_warns_of_tls_unless_the_file_has_decided() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("cloud-config");
    let flags = [
        format!("--nodes=1:4:{CKS_ID}"),
        format!("--cloud-config={}", path.display()),
    ];

    for (line, expected) in [
        ("", "never verified"),
        ("ssl-no-verify = true\n", "certificate off"),
    ] {
        std::fs::write(&path, CLOUD_CONFIG.replace("http:", "https:") + line).unwrap();
        let warnings = drop_in(&[&flags[0], &flags[1]], &[]).unwrap().warnings;
        assert_eq!(origins(&warnings), ["--cloud-config"]);
        assert!(warnings[0].message.contains(expected), "{}", warnings[0]);
    }
}
