//! What talforge adds to Talos's merge: messages, history and later releases. `cargo xtask compare` checks the bytes.

use insta::assert_snapshot;

use crate::{Config, Patch, Redactor, Source, diff};

const BASE: &str = "machine: {type: worker, token: secret.token, certSANs: [a], install: {disk: /dev/sda}}";

/// The config after the patches, which are named 1, 2 and so on, and all that was said about them.
fn patch(release: &str, patches: &[&str]) -> (Config, String) {
    let release = release.parse().unwrap();
    let (mut config, mut said) = (Config::load(&Source::new("base", BASE), &release).unwrap(), vec![]);
    for (number, text) in (1..).zip(patches) {
        let applied =
            Patch::parse(&Source::new(number.to_string(), *text), &release).and_then(|patch| Ok(config.apply(&patch)?));
        said.extend(applied.unwrap_or_else(|errors| errors.0));
    }
    said.extend(config.unprinted());
    let lines: Vec<_> =
        said.iter().map(|finding| format!("{}[{}] {finding}", finding.severity, finding.code.unwrap())).collect();
    (config, lines.join("\n"))
}

fn document(kind: &str, fields: &str) -> String {
    format!("apiVersion: v1alpha1\nkind: {kind}\n{fields}")
}

#[test]
fn every_mistake_in_a_patch_is_reported_at_its_line() {
    let text =
        "machine:\n  certSans: [a]\n  install:\n    wipe: 'true'\n    grubUseUKICmdline: true\n  env: {a: 1, a: 2}";
    assert_snapshot!(patch("v1.11.6", &[text, &document("LinkConfig", "name: a"), &document("VolumConfig", "")]).1, @r"
    error[unknown-field] 1:2: Talos v1.11.6 has no field `machine.certSans`
      help: did you mean `certSANs`?
    error[wrong-type] 1:4: `machine.install.wipe` must be true or false
      help: if it is a number or a bool, take its quotes off
    error[unknown-field] 1:5: Talos v1.11.6 has no field `machine.install.grubUseUKICmdline`; it came with v1.12
    error[repeated-key] 1:6: `machine.env.a` is set twice
      1:6: first set here
    error[unknown-kind] 2:2: Talos v1.11.6 has no LinkConfig; it came with v1.12
      help: raise `talos`, or start the fragment with `# talforge: when kind LinkConfig`
    error[unknown-kind] 3:2: Talos v1.11.6 has no kind VolumConfig
      help: did you mean `VolumeConfig`?
    ");
}

#[test]
fn what_the_merge_ignores_or_erases_is_a_warning() {
    let volume = |fields| document("UserVolumeConfig", &format!("name: a\n{fields}"));
    let patches = [
        "machine:\n  certSANs: []\n  install: {disk: ''}",
        &volume("provisioning: {diskSelector: {match: 'true'}, maxSize: 5GB}"),
        &volume("provisioning: {maxSize: 50%}\nencryption: {cipher: x}"),
    ];
    assert_snapshot!(patch("v1.12.6", &patches).1, @r"
    warning[merge-ignored] 1:2: Talos ignores this `machine.certSANs`: lists are appended, so an empty one clears nothing
      base:1: this value stays
      help: to remove the earlier value, write `$patch: delete` under its key
    warning[merge-ignored] 1:3: Talos ignores this `machine.install.disk`: an empty or zero value replaces nothing
      base:1: this value stays
      help: to remove the earlier value, write `$patch: delete` under its key
    warning[merge-erased] 3:4: this patch erases `provisioning.diskSelector.match`, because it does not repeat it
      2:4: this value is lost
      help: repeat the value here
    warning[merge-ignored] 3:4: Talos ignores this `provisioning.maxSize`: a percentage cannot replace a size in bytes
      2:4: this value stays
      help: to remove the earlier value, write `$patch: delete` under its key
    warning[merge-ignored] 3:5: Talos drops `encryption.cipher` unless `provider` or `keys` is set
    ");
}

#[test]
fn deletes_past_the_limit_are_refused() {
    let env = |count, value| {
        (0..count).fold("machine:\n  env:\n".to_owned(), |text, key| text + &format!("    k{key}: {value}\n"))
    };
    let (config, said) = patch("v1.14.1", &[&env(1001, "v"), &env(1000, "{$patch: delete}")]);
    assert_eq!((config.deletions().count(), said.as_str()), (1000, ""));
    assert!(patch("v1.14.1", &[&env(1001, "{$patch: delete}")]).1.starts_with("error[limit] 1:1003:"));
}

#[test]
fn a_failed_patch_changes_nothing() {
    let (config, said) = patch("v1.12.6", &["machine: {type: {$patch: delete}, env: {a: {$patch: delete}}}"]);
    assert_snapshot!(said, @r"
    error[patch-delete] 1:1: there is no `machine.env.a` to delete
      help: Talos refuses to delete a missing map key, or a field of something that is unset
    ");
    assert_eq!(config.to_yaml(), patch("v1.12.6", &[]).0.to_yaml());
}

#[test]
fn values_remember_what_they_replaced_through_either_kind_of_patch() {
    let json =
        "- {op: replace, path: /machine/install/disk, value: /dev/sdc}\n- {op: remove, path: /machine/certSANs/0}";
    let (config, said) = patch("v1.11.6", &["\nmachine: {install: {disk: /dev/sdb}}", json]);
    let disk = config.legacy().get("machine.install.disk");
    let history: Vec<_> = [disk]
        .into_iter()
        .chain(disk.replaced())
        .map(|value| format!("{} {}", value.str(), value.location()))
        .collect();
    assert_eq!((history.join(", ").as_str(), said.as_str()), ("/dev/sdc 2:1, /dev/sdb 1:2, /dev/sda base:1", ""));
    let deleted: Vec<_> = config.deletions().map(|gone| format!("{} {}", gone.view().path(), gone.location)).collect();
    assert_eq!(deleted, ["machine.certSANs[0] 2:2"]);
}

#[test]
fn a_later_release_gets_unknown_kinds_and_fields_as_they_were_written() {
    let future = |fields| document("FutureConfig", &format!("name: a\n{fields}"));
    let patches =
        ["machine: {novel: {ratio: 1.10}}", &future("mode: 0644\nlist: [a]"), &future("more: x"), &future("list: [b]")];
    let (config, said) = patch("v1.99.0", &patches);
    assert_snapshot!(said, @r"
    warning[unknown-field] 1:1: Talos v1.14.1 has no field `machine.novel`; it is passed to v1.99.0 unchecked
    warning[unknown-kind] 2:2: Talos v1.14.1 has no kind FutureConfig; it is passed to v1.99.0 unchecked
    warning[unknown-kind] 3:2: Talos v1.14.1 has no kind FutureConfig; it is passed to v1.99.0 unchecked
    error[merge-conflict] 4:4: two fragments set the unknown list `list`
      2:5: first set here
      help: talforge cannot know whether this Talos release appends or replaces: set it in one place
    ");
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
    assert_snapshot!(changes.join("\n"), @r"
    ~ machine.token: a secret changes
    + machine.certSANs[1]: b
    + machine.env.COPY: was <redacted>
    ~ ExtensionServiceConfig/vpn environment[1]: a secret changes
    ");
}
