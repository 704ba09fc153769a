//! The modules import one another in one direction only, as `docs/contributing/architecture.md` draws them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// The layers from the top down, each with the modules that it may import.
const LAYERS: &[(&str, &str)] = &[
    (
        "cli",
        "demo server migrate check init purge trial catalogue explain status kubernetes engine config fleet scheduling backend settings transport prompt stdout model",
    ),
    (
        "demo",
        "server grpc status kubernetes engine config fleet scheduling settings sim clock stdout model",
    ),
    (
        "server",
        "telemetry expander grpc status kubernetes engine config fleet scheduling settings",
    ),
    ("migrate", "config settings transport model"),
    (
        "check",
        "setup status kubernetes engine config backend settings model",
    ),
    (
        "init",
        "catalogue setup status kubernetes engine config backend settings prompt model",
    ),
    ("purge", "engine config backend model"),
    ("trial", "kubernetes engine backend model"),
    ("catalogue", "status engine config backend model"),
    ("explain", "status fleet replace scheduling model"),
    ("setup", "kubernetes backend model"),
    (
        "telemetry",
        "grpc status engine fleet replace backend transport clock model",
    ),
    ("expander", "engine purchase scheduling"),
    ("grpc", "engine fleet scheduling model"),
    ("status", "engine fleet replace scheduling model"),
    (
        "kubernetes",
        "engine config fleet replace scheduling backend clock model",
    ),
    (
        "engine",
        "config clouds fleet purchase replace scheduling backend transport redact clock model",
    ),
    ("config", "clouds userdata settings model"),
    (
        "clouds",
        "userdata backend settings transport redact clock model",
    ),
    ("userdata", "settings redact model"),
    ("fleet", "purchase replace scheduling backend model"),
    ("purchase", "scheduling model"),
    ("replace", "scheduling model"),
    ("scheduling", "model"),
    ("backend", "transport clock model"),
    ("settings", "transport"),
    ("sim", "transport clock"),
    ("transport", ""),
    ("redact", ""),
    ("model", ""),
];
/// Modules that import nothing, and so are below every layer.
const LEAVES: [&str; 3] = ["clock", "prompt", "stdout"];
/// Files and folders with these names are not production code.
const TEST_CODE: [&str; 3] = ["tests", "contract", "fake"];

fn module_name(path: &Path) -> &str {
    path.file_stem().unwrap().to_str().unwrap()
}

/// Every top-level module, with its file or folder.
fn modules() -> Vec<(String, PathBuf)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut modules = vec![
        ("demo".to_owned(), root.join("sim/demo")),
        ("sim".to_owned(), root.join("sim/clouds")),
    ];

    for entry in fs::read_dir(root.join("src")).unwrap() {
        let path = entry.unwrap().path();
        modules.push((module_name(&path).to_owned(), path));
    }
    modules
}

/// The modules that the production code under a path names after `crate::`.
fn imports(path: &Path) -> BTreeSet<String> {
    if TEST_CODE.contains(&module_name(path)) {
        return BTreeSet::new();
    }
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries
            .flat_map(|entry| imports(&entry.unwrap().path()))
            .collect();
    }

    let text = String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
    let production_code = text.split("\nmod tests {").next().unwrap();

    let mut modules = BTreeSet::new();
    for line in production_code.lines() {
        if line.trim_start().starts_with("//") {
            continue;
        }
        for rest in line.split("crate::").skip(1) {
            let module = rest.split([':', ';', ' ', ',', ')']).next().unwrap();
            modules.insert(module.to_owned());
        }
    }
    modules
}

/// How far down in [`LAYERS`] a module is.
fn depth(module: &str) -> Option<usize> {
    LAYERS.iter().position(|(layer, _)| *layer == module)
}

#[test]
fn every_module_imports_only_from_below() {
    for (module, path) in modules() {
        let allowed = depth(&module).map_or("", |index| LAYERS[index].1);

        for import in imports(&path) {
            if import == module {
                continue;
            }

            assert!(
                allowed.split(' ').any(|name| name == import),
                "{module} must not import {import}"
            );
            assert!(
                LEAVES.contains(&import.as_str()) || depth(&import) > depth(&module),
                "{import} is not below {module}"
            );
        }
    }
}
