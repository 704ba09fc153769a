//! A small config must not expand to gigabytes of memory or minutes of work.

use itertools::Itertools;

use super::*;

const DEFAULTS: &str = "maxSize: 1, machineType: cx33, location: fsn1, image: ubuntu-24.04";
const TOTAL: &str = "comes to more than 64 MiB";

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).join(", ")
}

fn config(groups: usize, defaults: &str) -> String {
    let groups = list(groups, |n| format!("{{name: g{n}}}"));
    format!("{HEAD}defaults: {{{DEFAULTS}, {defaults}}}\nnodeGroups: [{groups}]\n")
}

fn labels(count: usize) -> String {
    format!("labels: {{{}}}", list(count, |n| format!("k{n}: v")))
}

/// Each group gets this many members.
fn with_types(config: String, count: usize) -> String {
    config.replace("cx33", &format!("[{}]", list(count, |n| format!("t{n}"))))
}

#[track_caller]
fn assert_refused(text: &str, words: &str) {
    let errors = errors(text);
    let is_reported = errors.iter().any(|error| error.contains(words));
    assert!(is_reported, "{:?}", &errors[..errors.len().min(3)]);
}

#[test]
fn a_large_real_config_is_within_every_limit() {
    let user_data = format!("userData: {}, {}", "x".repeat(30_000), labels(20));
    let config = parse(&with_types(config(1000, &user_data), 5)).unwrap();
    assert_eq!(config.groups.len(), 1000);
}

#[test]
fn groups_members_and_entries_are_counted() {
    assert_refused(&config(1001, "userData: x"), "has 1001 entries");

    let many_labels = format!("userData: x, {}", labels(1001));
    assert_refused(&config(1, &many_labels), "has 1001 entries");

    let many_members = with_types(config(26, "userData: x"), 200);
    assert_refused(&many_members, "more than 5000 members");
}

#[test]
fn what_is_copied_for_each_group_or_member_counts_each_time() {
    let large = format!(
        "userData: x, kubelet: {{volumePluginDir: /{}}}",
        "x".repeat(1 << 20)
    );
    assert_refused(&config(100, &large), TOTAL);

    let many_labels = format!("userData: x, {}", labels(1000));
    assert_refused(&with_types(config(20, &many_labels), 200), TOTAL);
}

#[test]
fn a_file_counts_each_time_it_is_named_or_rendered() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "x".repeat(4 << 20)).unwrap();
    let path = file.path().display();
    assert_refused(&config(1000, &format!("userDataFile: {path}")), TOTAL);

    let secrets = |count| {
        let secrets = list(count, |n| format!("s{n}: {path}"));
        config(
            1,
            &format!("userDataTemplate: x, templateSecrets: {{{secrets}}}"),
        )
    };
    assert_refused(&secrets(1000), TOTAL);
    assert_refused(&with_types(secrets(1), 200), TOTAL);
}
