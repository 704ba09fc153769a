//! User data survives byte for byte, whatever it holds.

use proptest::prelude::*;

use super::*;
use crate::settings::tree;
use crate::settings::yaml;

/// Mostly what YAML gives a meaning to.
const TRICKY: &str = "(\n|\n|\n|a|a|b:| |\t|\r|#|-|---|\\.\\.\\.|\"|'|\\\\|\\||\\$|null|~|1|é|🚀|\\x00|\
                      \\x7f|\\x85|\\u{a0}|\\u{2028}|\\u{feff}|\\u{ffff}){0,12}";

proptest! {
    #[test]
    fn any_text_reads_back_from_yaml(text in prop_oneof![TRICKY, any::<String>()]) {
        let written = json!({"list": [text, {"key": text}], "last": text});
        let yaml = yaml::to_string(&written);
        prop_assert_eq!(value(&yaml), written);
        let root = tree::parse_one(&yaml).unwrap();
        prop_assert_eq!(root.get("last").and_then(tree::Node::text), Some(&*text));
    }

    #[test]
    fn any_text_reaches_the_config(text in TRICKY) {
        let json = json!({"imagesForArch": {"amd64": "a"}, "nodeConfigs": {"pool": {"cloudInit": text}}});
        let path = json!([{"name": "HCLOUD_CLUSTER_CONFIG_FILE", "value": "/c/json"}]);
        let mut scaler = deployment(&[POOL], path);
        container(&mut scaler)["volumeMounts"] = json!([{"name": "c", "mountPath": "/c"}]);
        scaler["spec"]["template"]["spec"]["volumes"] = json!([{"name": "c", "configMap": {"name": "c"}}]);
        let map = json!({"kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"json": json.to_string()}});
        let imported = import(json!([scaler, map]).to_string());
        prop_assert_eq!(user_data(&load(&imported.text).groups[0]), text);
    }
}

#[test]
fn scripts_stay_readable_and_lookalikes_stay_text() {
    let written =
        json!({"script": "#!/bin/sh\n\n\ttrue\n", "on": ["No", "010", "1e3", "cx23", 5, {}]});
    assert_eq!(
        yaml::to_string(&written),
        "script: |\n  #!/bin/sh\n\n  \ttrue\n\"on\":\n  - \"No\"\n  - \"010\"\n  - \"1e3\"\n  - cx23\n  - 5\n  - {}\n"
    );
}

#[test]
fn bytes_that_are_not_text_are_sent_as_before() {
    let script = ("HCLOUD_CLOUD_INIT", &*base64(b"# caf\xe9 \xf0\x9f\n"));
    let config = drop_in(&[POOL], &[script, ("HCLOUD_IMAGE", "a")]).unwrap();
    assert_eq!(
        user_data(&config.groups[0]),
        "# caf\u{fffd} \u{fffd}\u{fffd}\n"
    );
    assert_eq!(origins(&config.warnings), ["HCLOUD_CLOUD_INIT"]);
}
