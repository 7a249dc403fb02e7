//! `render`, `explain`, `diff`, and what editors and forges get.

mod annotations;
mod diff;
mod editor;
mod examples;
mod explain;
mod keyless;
mod memory;
mod redaction;
mod render;

use talforge_config::Source;
use talforge_secrets::sops::{self, Keys, Rule};

use crate::support::Sandbox;

const VERSIONS: &str =
    "talos: v1.12.6\ncontract: v1.12\nkubernetes: v1.34.1\ndisk: /dev/sda\nimage: r.example/installer\n";
const NODES: &str =
    "nodes:\n  - {name: cp-1, role: controlplane}\n  - {name: w-1, role: worker}\n  - {name: w-2, role: worker}\n";
/// Made for these tests. It protects nothing.
const KEY: &str = "AGE-SECRET-KEY-1S8LM2YTH4MLPD7XNYZ55Q6DY2ZCNPNE0CGXJ2HE8JYRWPSXYZQZSAT07QL";

/// A control plane and two workers, with the key at hand.
fn lab(settings: &str) -> Sandbox {
    let mut lab = Sandbox::project(&format!("{VERSIONS}{NODES}{settings}"));
    lab.set_env("SOPS_AGE_KEY", KEY);
    lab
}

/// Encrypts the values of a file whose keys match `keys`.
fn encrypt(lab: &Sandbox, path: &str, keys: &str) {
    let recipient = &Keys::parse(KEY).recipients()[0];
    lab.write(".sops.yaml", format!("creation_rules:\n  - {{age: {recipient}, encrypted_regex: '{keys}'}}\n"));
    let rule = Rule::for_path(&lab.path(path)).unwrap().unwrap();
    lab.write(path, sops::encrypt(&Source::new(path, lab.read(path)), &rule).unwrap());
}

fn write_encrypted(lab: &Sandbox, path: &str, text: &str) {
    encrypt(lab.write(path, text), path, ".*");
}
