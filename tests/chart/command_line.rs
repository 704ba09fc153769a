//! The chart and davit's command line agree on flags, their values and their defaults.

use std::process::Command;

use serde_json::Value;

use crate::helm::{ALONE, EVERYTHING, Release, chart_file, items, strings, yaml};
use support::run;

/// The help of the command that these arguments name, on one line.
///
/// davit parses the arguments before `--help` first, and fails if one is unknown or has a bad value.
#[track_caller]
fn help_after(args: &[&str]) -> String {
    let mut davit = Command::new(env!("CARGO_BIN_EXE_davit"));
    let help = run(davit.args(args).arg("--help")).success();

    help.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_davit_accepts_its_arguments(values: &str) {
    let release = Release::render(values);

    help_after(&strings(&release.container("davit")["args"]));
    for container in items(&release.pod()["spec"]["initContainers"]) {
        help_after(&strings(&container["args"]));
    }
}

#[test]
#[ignore = "needs helm"]
fn davit_accepts_every_flag_that_the_chart_passes() {
    let evicts_everything = "autoscaler:
      extraArgs:
        skip-nodes-with-local-storage: false
        skip-nodes-with-system-pods: false
        skip-nodes-with-custom-controller-pods: false
        expendable-pods-priority-cutoff: -1000000";

    for values in [
        "",
        ALONE,
        EVERYTHING,
        "hostNetwork: true",
        evicts_everything,
    ] {
        assert_davit_accepts_its_arguments(values);
    }
}

#[test]
#[ignore = "needs helm"]
fn davit_accepts_every_log_setting_that_the_chart_allows() {
    let schema: Value = serde_json::from_str(&chart_file("values.schema.json")).unwrap();

    for key in ["format", "level"] {
        let allowed = strings(&schema["properties"]["log"]["properties"][key]["enum"]);
        assert!(!allowed.is_empty());

        for value in allowed {
            assert_davit_accepts_its_arguments(&format!("log: {{{key}: {value}}}"));
        }
    }
}

#[test]
#[ignore = "needs helm"]
fn the_chart_uses_davits_default_ports() {
    let release = Release::render(ALONE);
    let ports = &release.container("davit")["ports"];
    let help = help_after(&["serve"]);

    assert_eq!(items(ports).count(), 2);
    for port in items(ports) {
        let default = format!("[default: 127.0.0.1:{}]", port["containerPort"]);
        assert!(help.contains(&default), "{default} is not in {help}");
    }
}

#[test]
fn certificates_have_the_same_default_lifetime() {
    let values = yaml(&chart_file("values.yaml"));
    let default = format!("[default: {}]", values["tls"]["validityDays"]);

    let help = help_after(&["certificates"]);

    assert!(help.contains(&default), "{default} is not in {help}");
}
