//! What talforge adds to Talos's merge: messages, history and later releases. `cargo xtask compare` checks the bytes.

use insta::assert_snapshot;

use crate::{Config, Patch, Redactor, Source, diff};

const BASE: &str = "machine: {type: worker, token: secret.token, certSANs: [a], install: {disk: /dev/sda}}";

/// The config after the patches, which are named 1, 2 and so on, and all that was said about them.
fn patch(release: &str, patches: &[&str]) -> (Config, String) {
    let release = release.parse().unwrap();
    let (mut config, mut said) = (Config::load(&Source::new("base", BASE), &release).unwrap(), vec![]);
    for (number, text) in (1..).zip(patches) {
        let applied = Patch::parse(&Source::new(number.to_string(), *text), &release).and_then(|patch| Ok(config.apply(&patch)?));
        said.extend(applied.unwrap_or_else(|errors| errors.0));
    }
    said.extend(config.unprinted());
    let lines: Vec<_> = said.iter().map(|finding| format!("{}[{}] {finding}", finding.severity, finding.code)).collect();
    (config, lines.join("\n"))
}

fn document(kind: &str, fields: &str) -> String {
    format!("apiVersion: v1alpha1\nkind: {kind}\n{fields}")
}

#[test]
fn every_mistake_in_a_patch_is_reported_at_its_line() {
    let text = "machine:\n  certSans: [a]\n  install:\n    wipe: 'true'\n    grubUseUKICmdline: true\n  env: {a: 1, a: 2}";
    assert_snapshot!(patch("v1.11.6", &[text, &document("LinkConfig", "name: a"), &document("VolumConfig", "")]).1, @"");
}

#[test]
fn what_the_merge_ignores_or_erases_is_a_warning() {
    let volume = |fields| document("UserVolumeConfig", &format!("name: a\n{fields}"));
    let patches = [
        "machine:\n  certSANs: []\n  install: {disk: ''}",
        &volume("provisioning: {diskSelector: {match: 'true'}, maxSize: 5GB}"),
        &volume("provisioning: {maxSize: 50%}\nencryption: {cipher: x}"),
    ];
    assert_snapshot!(patch("v1.12.6", &patches).1, @"");
}

#[test]
fn a_failed_patch_changes_nothing() {
    let (config, said) = patch("v1.12.6", &["machine: {type: {$patch: delete}, env: {a: {$patch: delete}}}"]);
    assert_snapshot!(said, @"");
    assert_eq!(config.to_yaml(), patch("v1.12.6", &[]).0.to_yaml());
}

#[test]
fn values_remember_what_they_replaced_through_either_kind_of_patch() {
    let json = "- {op: replace, path: /machine/install/disk, value: /dev/sdc}\n- {op: remove, path: /machine/certSANs/0}";
    let (config, said) = patch("v1.11.6", &["\nmachine: {install: {disk: /dev/sdb}}", json]);
    let disk = config.legacy().get("machine.install.disk");
    let history: Vec<_> = [disk].into_iter().chain(disk.replaced()).map(|value| format!("{} {}", value.str(), value.location())).collect();
    assert_eq!((history.join(", ").as_str(), said.as_str()), ("/dev/sdc 2:1, /dev/sdb 1:2, /dev/sda base:1", ""));
    let deleted: Vec<_> = config.deletions().map(|gone| format!("{} {}", gone.view().path(), gone.location)).collect();
    assert_eq!(deleted, ["machine.certSANs[0] 2:2"]);
}

#[test]
fn a_later_release_gets_unknown_kinds_and_fields_as_they_were_written() {
    let future = |fields| document("FutureConfig", &format!("name: a\n{fields}"));
    let patches = ["machine: {novel: {ratio: 1.10}}", &future("mode: 0644\nlist: [a]"), &future("more: x"), &future("list: [b]")];
    let (config, said) = patch("v1.99.0", &patches);
    assert_snapshot!(said, @"");
    assert!(config.to_yaml().contains("    novel:\n        ratio: 1.10\n"));
    assert!(config.to_yaml().ends_with("kind: FutureConfig\nname: a\nlist:\n    - a\nmode: 0644\nmore: x\n"));
    assert!(!Redactor::default().config(&config).contains("0644"));
}

#[test]
fn a_later_patch_release_may_have_the_next_minors_fields_but_not_its_kinds() {
    let (field, kind) = ("machine: {install: {grubUseUKICmdline: true}}", document("HostnameConfig", "hostname: a"));
    let (config, said) = patch("v1.11.99", &[field, &kind]);
    assert!(said.starts_with("warning[unknown-field]") && said.contains("error[unknown-kind]"), "{said}");
    assert!(config.to_yaml().contains("grubUseUKICmdline: true"));
}

#[test]
fn a_diff_shows_that_a_secret_changed_and_neither_of_its_values() {
    let service = |key| document("ExtensionServiceConfig", &format!("name: vpn\nenvironment: [A=1, KEY={key}]"));
    let (before, _) = patch("v1.12.6", &[&service("old-key")]);
    let changed = "machine: {token: other.token, certSANs: [b], env: {COPY: was secret.token}}";
    let (after, _) = patch("v1.12.6", &[&service("new-key"), changed]);
    let mut redactor = Redactor::default();
    redactor.add("new-key");
    let changes: Vec<_> = diff::between(&before, &after, &redactor).iter().map(ToString::to_string).collect();
    assert_snapshot!(changes.join("\n"), @"");
}
