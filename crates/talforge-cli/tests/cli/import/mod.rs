//! `import`.

mod cluster;
mod secrets;
mod talhelper;
mod topf;

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use talforge_config::{Source, yaml};
use talforge_secrets::bundle;

use crate::support::Sandbox;

const TALCONFIG: &str = "clusterName: lab\nendpoint: https://10.0.0.10:6443\nkubernetesVersion: v1.33.0\n";
const NODES: &str = "nodes:
  - {hostname: cp-1, ipAddress: 10.0.0.11, controlPlane: true, installDisk: /dev/sda}
  - {hostname: w-1, ipAddress: 10.0.0.21, installDisk: /dev/sda}
";
const IMPORT_TALHELPER: &str = "import talhelper old --out new";

/// A talhelper setup in `old`, with a plain bundle.
fn talhelper(talos: &str, rest: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("old/talconfig.yaml", format!("{TALCONFIG}talosVersion: {talos}\n{rest}"));
    sandbox.write("old/talsecret.yaml", bundle::to_yaml(&bundle::placeholder()));
    sandbox
}

/// The text of every file under a folder, by its path from there.
fn files(sandbox: &Sandbox, folder: &str) -> BTreeMap<String, String> {
    fn add(root: &Path, folder: &Path, files: &mut BTreeMap<String, String>) {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                add(root, &path, files);
            } else {
                files.insert(
                    path.strip_prefix(root).unwrap().display().to_string(),
                    std::fs::read_to_string(path).unwrap(),
                );
            }
        }
    }
    let mut files = BTreeMap::new();
    add(&sandbox.path(folder), &sandbox.path(folder), &mut files);
    files
}

fn fragments(sandbox: &Sandbox) -> Vec<String> {
    files(sandbox, "new/fragments").into_keys().filter(|path| !path.ends_with(".gitignore")).collect()
}

/// A config's documents by `kind` or `kind/name`, and the legacy document's sections by their keys.
fn values(config: &str) -> Value {
    let mut values = serde_json::Map::new();
    for document in yaml::parse(&Source::new("config", config)).unwrap().iter().map(yaml::Node::to_json) {
        match (document["kind"].as_str(), document["name"].as_str()) {
            (Some(kind), Some(name)) => values.extend([(format!("{kind}/{name}"), document.clone())]),
            (Some(kind), None) => values.extend([(kind.to_owned(), document.clone())]),
            (None, _) => values.extend(document.as_object().unwrap().clone()),
        }
    }
    values.into()
}

fn rendered(sandbox: &Sandbox, node: &str) -> Value {
    values(&sandbox.run(&format!("-C new render -n {node}")).ok().stdout)
}

#[test]
fn nothing_is_overwritten_and_the_source_is_only_read() {
    let sandbox = talhelper("v1.11.6", NODES);
    let before = files(&sandbox, "old");
    sandbox.run("import talhelper old/talconfig.yaml --out old").failed().says("no empty folder");
    sandbox.run(IMPORT_TALHELPER).ok();
    let project = files(&sandbox, "new");
    sandbox.run(IMPORT_TALHELPER).failed().says("no empty folder");
    assert_eq!((files(&sandbox, "old"), files(&sandbox, "new")), (before, project));
}

#[test]
fn against_shows_how_each_node_differs() {
    let sandbox = talhelper("v1.11.6", NODES);
    sandbox.run(IMPORT_TALHELPER).ok();
    for node in ["cp-1", "w-1"] {
        sandbox.write(format!("theirs/lab-{node}.yaml"), sandbox.run(&format!("-C new render -n {node}")).ok().stdout);
    }
    sandbox.run("import talhelper old --out same --against theirs").ok().says("has the values that it had");

    let token = bundle::placeholder().trustd_token;
    sandbox.edit("theirs/lab-w-1.yaml", "/dev/sda", "/dev/sdb").edit(
        "theirs/lab-w-1.yaml",
        &token,
        "oldold.0123456789abcdef",
    );
    insta::assert_snapshot!(sandbox.run("import talhelper old --out other --against theirs").failed().stdout, @r"
    w-1: from the source's config to the project's
      ~ machine.token: a secret changes
      ~ machine.install.disk: /dev/sdb -> /dev/sda
    ");

    std::fs::remove_file(sandbox.path("theirs/lab-w-1.yaml")).unwrap();
    let report = sandbox.run("import talhelper old --out partial --against theirs --json").failed().json();
    assert_eq!((&report["exact"], &report["diagnostics"][0]["nodes"][0]), (&false.into(), &"w-1".into()));
}
