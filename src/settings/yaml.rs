//! Writes YAML that means the same to davit (YAML 1.2) as to Helm and kubectl (YAML 1.1).

use serde_json::Value;

pub fn to_string(value: &Value) -> String {
    // Folding a long line would make user data hard to search and to compare.
    let options =
        serde_saphyr::ser_options! {folded_wrap_chars: usize::MAX, compact_list_indent: false};
    let text = serde_saphyr::to_string_with_options(value, options);
    text.expect("the options are valid, and any JSON value can be written")
}
