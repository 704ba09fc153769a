//! Container images as archives, made without a container engine.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tempfile::TempDir;

use support::run;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const CA_STORE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// The last stage of the Dockerfile. This machine's libraries and CA store stand in for its base.
pub fn of_davit(binary: &Path, dir: &Path) -> PathBuf {
    let libraries = run(Command::new("ldd").arg(binary)).success();
    let libraries = libraries
        .split_whitespace()
        .filter(|it| it.starts_with('/'));
    let mut files = Vec::from_iter(
        libraries
            .chain([CA_STORE])
            .map(|it| (PathBuf::from(it), it)),
    );
    let mut config = json!({});
    let dockerfile = fs::read_to_string(Path::new(ROOT).join("Dockerfile")).unwrap();
    let (_, last_stage) = dockerfile.rsplit_once("\nFROM ").unwrap();
    for line in last_stage.replace("\\\n", "").leak().lines().skip(1) {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["COPY", "--from=build", _, to] => files.push((binary.to_owned(), to)),
            ["COPY", from, to] => files.push((Path::new(ROOT).join(from), to)),
            ["USER", user] => config["User"] = user.into(),
            ["ENTRYPOINT", list] => config["Entrypoint"] = serde_json::from_str(list).unwrap(),
            ["LABEL", ..] => {}
            _ => panic!("this test cannot follow the Dockerfile's `{line}`"),
        }
    }
    archive("localhost/davit:1", &files, config, dir)
}

pub fn of_static_program(name: &str, binary: &Path, dir: &Path) -> PathBuf {
    let path = format!("/{name}");
    archive(
        &format!("localhost/{name}:1"),
        &[(binary.to_owned(), &path)],
        json!({"Entrypoint": [path]}),
        dir,
    )
}

/// Under the name that `davit trial` uses by default.
pub fn of_busybox(binary: &Path, dir: &Path) -> PathBuf {
    let programs = ["awk", "date", "httpd", "nslookup", "sh", "sleep", "wget"];
    let paths = programs.map(|name| format!("/bin/{name}"));
    let files = Vec::from_iter(paths.iter().map(|path| (binary.to_owned(), path.as_str())));
    archive("busybox:1.37", &files, json!({"Env": ["PATH=/bin"]}), dir)
}

/// In the format of `docker save`.
fn archive(tag: &str, files: &[(PathBuf, &str)], config: Value, dir: &Path) -> PathBuf {
    let work = TempDir::new().unwrap();
    for (from, to) in files {
        let to = work.path().join(format!("root{to}"));
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::copy(from, to).unwrap();
    }
    let tar = |args: &[&str]| run(Command::new("tar").current_dir(&work).args(args)).success();
    tar(&["-cf", "layer.tar", "-C", "root", "."]);
    let layer = digest(&SHA256, &fs::read(work.path().join("layer.tar")).unwrap());
    let image = json!({
        "architecture": "amd64",
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", hex::encode(layer))]},
    });
    let manifest = json!([{"Config": "image.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]);
    fs::write(work.path().join("image.json"), image.to_string()).unwrap();
    fs::write(work.path().join("manifest.json"), manifest.to_string()).unwrap();
    let path = dir.join(format!("{}.tar", tag.replace(['/', ':'], "-")));
    tar(&[
        "-cf",
        path.to_str().unwrap(),
        "manifest.json",
        "image.json",
        "layer.tar",
    ]);
    path
}
