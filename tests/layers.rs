//! The modules import one another in one direction only, as `docs/architecture.md` draws them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// Each module with those that it may import, all of which stand below it.
const LAYERS: [(&str, &str); 27] = [
    (
        "cli",
        "demo server migrate purge setup trial explain status kubernetes engine config fleet scheduling backend settings transport stdout model",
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
    ("purge", "engine config backend model"),
    ("explain", "status fleet replace scheduling model"),
    ("setup", "kubernetes backend model"),
    ("trial", "kubernetes engine backend model"),
    (
        "telemetry",
        "grpc status engine fleet replace backend transport clock model",
    ),
    ("expander", "engine purchase scheduling"),
    ("grpc", "engine fleet model"),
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
const LEAVES: [&str; 2] = ["clock", "stdout"];

/// The modules that the production code under a path names after `crate::`.
fn imports(path: &Path) -> BTreeSet<String> {
    let name = path.file_stem().unwrap().to_str().unwrap();
    if ["tests", "contract", "fake"].contains(&name) {
        return BTreeSet::new();
    }
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries
            .flat_map(|it| imports(&it.unwrap().path()))
            .collect();
    }
    let text = String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
    let code = text.split("\nmod tests {").next().unwrap().lines();
    let code = code.filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    let module = |rest: &str| {
        rest.split([':', ';', ' ', ',', ')'])
            .next()
            .unwrap()
            .to_owned()
    };
    paths.map(module).collect()
}

#[test]
fn every_module_imports_only_from_below() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut paths = vec![
        ("demo".to_owned(), root.join("sim/demo")),
        ("sim".to_owned(), root.join("sim/clouds")),
    ];
    for entry in fs::read_dir(root.join("src")).unwrap() {
        let path = entry.unwrap().path();
        paths.push((path.file_stem().unwrap().to_str().unwrap().to_owned(), path));
    }
    let rank = |name: &str| LAYERS.iter().position(|(layer, _)| *layer == name);
    for (module, path) in paths {
        let allowed = rank(&module).map_or("", |at| LAYERS[at].1);
        for import in imports(&path).iter().filter(|it| **it != module) {
            assert!(
                allowed.split(' ').any(|it| it == import),
                "{module} must not import {import}"
            );
            assert!(
                LEAVES.contains(&&**import) || rank(import) > rank(&module),
                "{import} is not below {module}"
            );
        }
    }
}
