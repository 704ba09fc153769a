//! Tests of loading a config, and of the errors that an invalid one gets.

mod limits;

use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::model::{Arch, Named};
use crate::settings::{ConfigEnvironment, ConfigErrors, Inputs, decode_text};

const HEAD: &str = "\
version: 1
cluster: prod
clouds:
  main:
    hetzner: {endpoint: 'http://127.0.0.1:9/v1'}
";
const GROUP: &str = "\
nodeGroups:
  - name: general
    maxSize: 3
    machineType: cx33
    location: fsn1
    image: ubuntu-24.04
    userData: x
";

fn parse(text: &str) -> Result<Config, ConfigErrors> {
    let variables = [("HCLOUD_TOKEN".to_owned(), "token".to_owned())].into();
    let surroundings = ConfigEnvironment {
        variables,
        ..ConfigEnvironment::default()
    };
    Config::parse(text, &surroundings, &Inputs::default())
}

fn first_group(text: &str) -> Arc<Group> {
    parse(text).unwrap().groups.remove(0)
}

/// The one group of a config that has `more` among its keys.
fn group_with(more: &str) -> Arc<Group> {
    first_group(&format!("{HEAD}{GROUP}    {more}\n"))
}

fn errors(text: &str) -> Vec<String> {
    let errors = parse(text).err().expect("the config has no error");
    errors.list.iter().map(ToString::to_string).collect()
}

#[test]
fn every_error_is_reported_in_one_run_with_its_line_and_a_remedy() {
    let text = "\
version: 2
cluster: my cluster
clouds:
  main:
    hetzner: {endpoint: 'http://cloud.example/v1'}
defaults:
  memoryOverhead: 120%
nodeGroups:
  - name: general
    maxsize: 3
    minSize: many
    machineType: {a: b}
    location: fsn1
    userData: x
    taints:
      - {key: a, effect: Never}
      - {key: 'b c', effect: NoSchedule}
    kubelet: {kubeReserved: {memory: 1GB, ram: 1Gi}}
  - name: general
    cloud: mian
    minSize: 4
    maxSize: 3
    machineType: [cx33]
    location: []
    image: ubuntu-24.04
    colour: blue
    autoscaler: {maxNodeProvisionTime: 0, scaleDownUnneededTime: 10}
";

    let mut errors = errors(text);

    // The full list of keys belongs to the reference, not to this test.
    for error in &mut errors {
        if let Some(rest_of_keys) = error.find(", cloud, minSize") {
            error.truncate(rest_of_keys);
        }
    }
    insta::assert_snapshot!(errors.join("\n"));
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let clean = format!("{HEAD}{GROUP}");
    let json = r#"{"version": 1, "cluster": "prod",
	"clouds": {"main": {"hetzner": {"endpoint": "http://127.0.0.1:9/v1"}}},
	"nodeGroups": [{"name": "general", "maxSize": "3", "machineType": "cx33", "location": "fsn1",
		"image": "ubuntu-24.04", "userData": "x", "labels": null}]}"#;
    let anchors = format!(
        "{HEAD}x-base: &base {{maxSize: 9, machineType: cx33, location: fsn1, image: ubuntu-24.04}}\n\
         nodeGroups: [{{<<: *base, name: general, maxSize: 3, userData: x}}]\n"
    );
    let utf16 = [0xfeff]
        .into_iter()
        .chain(clean.encode_utf16())
        .flat_map(u16::to_le_bytes);
    let expected = format!("{:?}", parse(&clean).unwrap().groups);

    for bytes in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        format!("---\n{clean}...\n---\n").into_bytes(),
        utf16.collect(),
        json.into(),
        anchors.into(),
    ] {
        let config = parse(&decode_text(&bytes).unwrap()).unwrap();
        assert_eq!(format!("{:?}", config.groups), expected);
    }
}

#[test]
fn scalars_keep_their_spelling_where_text_is_wanted() {
    let group = group_with("labels: {a: true, b: 8, c: 1.10, d: 010, e: no, 7: ''}");
    let values: Vec<&str> = group.node.labels.values().map(String::as_str).collect();
    assert_eq!(values, ["", "true", "8", "1.10", "010", "no"]);

    let numeric_image = GROUP.replace("ubuntu-24.04", "161547269");
    let group = first_group(&format!("{HEAD}{numeric_image}"));
    let references = group
        .image
        .references(Some(Arch::Amd64), &Named::default(), None);
    assert_eq!(references.unwrap(), ["161547269"]);
}

#[test]
fn under_defaults_maps_merge_lists_are_replaced_and_null_takes_a_default_back() {
    let defaults = "\
defaults:
  location: [nbg1, hel1]
  labels: {a: default, b: default, c: default}
  taints: [{key: default, effect: NoSchedule}]
  userDataFile: not-there
  cloudstack: {networks: [ignored]}
";
    let own = "    labels: {b: own, c: ~}\n    taints: []\n";

    let group = first_group(&format!("{HEAD}{defaults}{GROUP}{own}"));

    assert_eq!(
        format!("{:?}", group.node.labels),
        r#"{"a": "default", "b": "own"}"#
    );
    assert!(group.node.taints.is_empty());
    assert_eq!(&*group.pairs[0].member, "general");
}

#[test]
fn members_are_ordered_by_type_then_location_and_their_ids_may_not_collide() {
    let lists = GROUP
        .replace("cx33", "[CX33, cpx32]")
        .replace("fsn1", "[FSN1, nbg1]");
    let group = first_group(&format!("{HEAD}{lists}"));
    let ids: Vec<&str> = group.pairs.iter().map(|pair| &*pair.member).collect();
    assert_eq!(
        ids,
        [
            "general-cx33-fsn1",
            "general-cx33-nbg1",
            "general-cpx32-fsn1",
            "general-cpx32-nbg1"
        ]
    );

    let twin = GROUP
        .replace("nodeGroups:\n", "")
        .replace("general", "general-cx33-nbg1");
    let across_groups = errors(&format!("{HEAD}{lists}{twin}"));
    assert!(across_groups[0].contains(r#"is also used by group "general""#));

    let repeated_location = GROUP.replace("fsn1", "[fsn1, FSN1]");
    let within_group = errors(&format!("{HEAD}{repeated_location}"));
    assert!(within_group[0].contains("list each"));
}

#[test]
fn a_groups_own_section_for_another_cloud_is_an_error() {
    let errors = errors(&format!("{HEAD}{GROUP}    cloudstack: {{networks: [a]}}\n"));
    assert!(
        matches!(&errors[..], [only] if only.starts_with("line 13: nodeGroups[0].cloudstack: ")),
        "{errors:?}"
    );
}

#[test]
fn the_groups_price_beats_the_clouds_which_beats_the_listed_one() {
    let head = HEAD.replace(
        "  main:\n",
        "  main:\n    prices: {CX33/fsn1: 2, cx43: 3}\n    priceFactor: 10\n",
    );
    let price = |own: &str, machine_type: &str| {
        let group = first_group(&format!("{head}{GROUP}    {own}\n"));
        group.prices.hourly(
            &Named::new("1", machine_type),
            &Named::new("1", "fsn1"),
            Some(0.5),
        )
    };

    assert_eq!(
        ["cx33", "cx43", "cx53"].map(|machine_type| price("", machine_type)),
        [2.0, 3.0, 5.0].map(Some)
    );
    assert_eq!(price("price: {cx33: 7}", "cx33"), Some(7.0));
    assert_eq!(price("price: 8", "cx43"), Some(8.0));
}

#[test]
fn a_duration_may_be_in_days_up_to_a_year() {
    let older_than = |text: &str| {
        let config = parse(&format!(
            "{HEAD}{GROUP}    replace: {{olderThan: {text}}}\n"
        ))
        .ok()?;
        config.groups[0].replace.as_ref()?.older_than
    };

    for text in ["30d", "720h", "29d24h", "720.0h", "4w2d"] {
        assert_eq!(older_than(text), Some(Duration::from_hours(720)), "{text}");
    }
    for text in ["400d", "1mo", "-1d"] {
        assert_eq!(older_than(text), None, "{text}");
    }
}

#[test]
fn overriding_an_autoscaler_option_warns_of_the_start_up_allowance() {
    let overrides = "autoscaler: {scaleDownUnneededTime: 1h30m}";

    let with_overrides = parse(&format!("{HEAD}{GROUP}    {overrides}\n")).unwrap();
    let without = parse(&format!("{HEAD}{GROUP}")).unwrap();

    let unneeded_time = with_overrides.groups[0].options.unneeded_time;
    assert_eq!(unneeded_time, Some(Duration::from_secs(5400)));
    assert!(with_overrides.warnings[0].message.contains("1.35"));
    assert!(without.warnings.is_empty());
}

#[test]
fn files_are_relative_to_the_config_and_a_change_to_any_is_noticed() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(directory.path().join(name), text).unwrap();
    let text = format!(
        "{}{}",
        HEAD.replace("{endpoint", "{tokenFile: token, endpoint"),
        GROUP.replace("userData:", "userDataFile:")
    );
    write("davit.yaml", &text);
    write("token", "secret\r\n");
    let path = directory.path().join("davit.yaml");
    let inputs = Inputs::default();

    assert!(Config::load(&path, &inputs).is_err());
    assert!(!inputs.changed());

    write("x", "#cloud-config\r\n\n");
    assert!(inputs.changed());
    let group = Config::load(&path, &inputs).unwrap().groups.remove(0);
    assert_eq!(&*group.user_data.sample(&group), b"#cloud-config\r\n\n");
}

#[test]
fn text_that_is_no_config_gets_one_clear_error() {
    let mut bomb = "x-0: &a0 [x, x, x, x]\n".to_owned();
    for level in 1..12 {
        let aliases = format!("*a{}, ", level - 1).repeat(9);
        bomb += &format!("x-{level}: &a{level} [{aliases}]\n");
    }

    for (text, expected) in [
        ("", "the file is empty"),
        ("a: [b", "not valid YAML"),
        ("a: 1\na: 2", "line 2: \"a\" is also on line 1"),
        ("a: 1\n---\nb: 2", "line 3: a second document"),
        ("a: &x [*x]", "inside its own anchor"),
        ("- a", "write a map, not a list"),
        (
            &format!("{}{}", "[".repeat(100), "]".repeat(100)),
            "nest more than 64 deep",
        ),
        (&bomb, "expands to more than 32 MiB"),
    ] {
        let errors = errors(text);
        assert!(
            matches!(&errors[..], [only] if only.contains(expected)),
            "{errors:?}"
        );
    }
}

#[test]
fn a_value_under_the_wrong_key_is_not_quoted_back() {
    let head = HEAD.replace("{endpoint", "{token: s3cret, endpoint");

    let errors = errors(&format!("{head}{GROUP}    minSize: s3cret\n"));

    assert_eq!(errors.len(), 2);
    assert!(errors[0].contains("did you mean `tokenFile`"));
    assert!(!errors.concat().contains("s3cret"));
}

proptest! {
    #[test]
    fn an_edited_config_loads_or_has_errors_on_lines_that_exist(
        at in any::<prop::sample::Index>(),
        cut in 0..12usize,
        insert in "[-:\\[\\]{},&*!|>'\"# \n~a-z0-9é]{0,6}",
    ) {
        let mut text = format!("{HEAD}{GROUP}");
        let start = at.index(text.len());
        text.replace_range(start..text.len().min(start + cut), &insert);

        match parse(&text) {
            Ok(config) => prop_assert!(config.groups.iter().all(|group| group.min_size <= group.max_size)),
            Err(errors) => {
                prop_assert!(!errors.list.is_empty());
                prop_assert!(errors.list.iter().all(|error| error.line as usize <= text.lines().count() + 1));
            }
        }
    }
}

#[test]
fn each_error_of_replacement_and_former_names_has_a_remedy() {
    for (keys, expected) in [
        ("replace: {budget: 0}", "write a number from 1"),
        ("replace: {budget: 120%}", "from 1% to 100%"),
        ("replace: {minSaving: 0.2}", "such as 20%"),
        ("replace: {olderThan: 0}", "remove the key"),
        ("replace: {unreadyFor: soon}", "such as 90s"),
        ("replace: {windows: [{days: [Sam]}]}", "write Mon, Tue"),
        ("replace: {windows: [{from: '25:00'}]}", "such as \"02:00\""),
        (
            "replace: {windows: [{timeZone: Berlin}]}",
            "such as Europe/Berlin",
        ),
        ("formerNames: ['']", "remove it"),
        (
            "formerNames: old\n  - {name: old, maxSize: 1, machineType: cx23, location: fsn1, image: a, userData: b}",
            "correct `formerNames`",
        ),
        (
            "replace: {}\n  - {name: a-retiring, maxSize: 1, machineType: cx23, location: fsn1, image: a, userData: b}",
            "rename group",
        ),
    ] {
        let found = errors(&format!("{HEAD}{GROUP}    {keys}\n"));
        assert!(found.len() == 1 && found[0].contains(expected), "{found:?}");
    }

    let section = "replace: {budget: 25 %, windows: [{days: saturday, from: 2:00, to: 24:00}]}";
    let policy = group_with(section).replace.clone().unwrap();
    assert_eq!(policy.budget.of(8), 2);
    assert_eq!((policy.windows[0].from, policy.windows[0].to), (120, 1440));
}
