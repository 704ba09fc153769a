//! Every path into the repository that a page names, in inline code or in a command, exists.

use crate::page::{Page, check_all_pages, in_repository};

const TOP_LEVEL_FOLDERS: [&str; 11] = [
    ".ci", ".github", "benches", "charts", "docs", "examples", "fuzz", "proto", "sim", "src",
    "tests",
];

fn missing_paths(page: &Page) -> Vec<String> {
    let commands = page.shell_commands();

    let mut errors = Vec::new();
    for snippet in page.inline_code.iter().chain(&commands) {
        for word in snippet.text.split([' ', '=', '(', ')', '"', '\'']) {
            if is_source_path(word) && !in_repository(word).exists() {
                errors.push(page.error_at(snippet.line, &format!("{word} does not exist")));
            }
        }
    }
    errors
}

fn is_source_path(word: &str) -> bool {
    let Some((folder, rest)) = word.split_once('/') else {
        return false;
    };
    TOP_LEVEL_FOLDERS.contains(&folder) && !rest.split('/').any(is_placeholder)
}

/// Pages write a part that the reader fills in as `NAME`, `$NAME`, `<name>` or `*`.
pub fn is_placeholder(word: &str) -> bool {
    let is_upper_case = word.contains(char::is_uppercase) && !word.contains(char::is_lowercase);
    is_upper_case || word.contains(['$', '<', '*'])
}

#[test]
fn every_source_path_exists() {
    check_all_pages(missing_paths);
}

#[test]
fn a_missing_path_is_reported() {
    let markdown = "`src/main.rs`, `src/clouds/CLOUD/mod.rs`, `davit/cluster` and `src/nothing.rs`\n\
        ```sh\nPATH=$(.ci/nothing):$PATH\n```\n";

    let errors = missing_paths(&Page::parse("example.md", markdown));

    assert_eq!(
        errors,
        [
            "example.md:1: src/nothing.rs does not exist",
            "example.md:2: .ci/nothing does not exist",
        ]
    );
}
