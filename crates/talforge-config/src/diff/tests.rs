use super::*;
use crate::{Source, Version};

fn config(machine: &str) -> Config {
    let text = format!("version: v1alpha1\nmachine: {machine}\n");
    Config::load(&Source::new("config", text), &Version::new(1, 13, 0)).unwrap()
}

fn with_file(content: &str) -> Config {
    config(&format!("{{files: [{{path: /var/a, content: {content:?}}}]}}"))
}

fn shown(changes: &[Change]) -> String {
    changes.iter().map(|change| format!("{change}\n")).collect()
}

#[test]
fn long_texts_are_compared_line_by_line_and_a_changed_secret_shows() {
    let lines: String = (0..50).map(|number| format!("# line {number}\n")).collect();
    let old = format!("{lines}kind: Secret\ndata:\n  a: first\n  b: same\n");
    let new = old.replace("line 7\n", "line seven\n").replace("# line 10\n", "").replace("first", "second");
    insta::assert_snapshot!(shown(&between(&with_file(&old), &with_file(&new), &Redactor::default())), @r"
    ~ machine.files[0].content:
    @     line 6
          # line 5
          # line 6
    -     # line 7
    +     # line seven
          # line 8
          # line 9
    -     # line 10
          # line 11
          # line 12
    @     line 50
          kind: Secret
          data:
    -       a: <redacted>
    +       a: <redacted>
            b: <redacted>
    ");
}

#[test]
fn a_machines_old_value_shows_only_where_it_is_known_to_be_harmless() {
    let old = config(
        "{env: {A: gone-secret, B: elsewhere, name: gone-secret}, sysctls: {vm.swappiness: '10'}, certSANs: [a, gone-secret],\
         install: {image: 'r.example/installer:v1.12.0'}, network: {interfaces: [{interface: eth0, mtu: 1400}]},\
         files: [{path: /var/a, content: \"kept\\ngone-secret\\n\"}, {path: /var/b, content: gone-secret, permissions: 0o600}]}",
    );
    let new = config(
        "{env: {A: none, B: x, C: elsewhere}, sysctls: {vm.swappiness: '20'}, certSANs: [a],\
         install: {image: 'r.example/installer:v1.13.0'}, network: {interfaces: [{interface: eth0, mtu: 9000}]},\
         files: [{path: /var/a, content: \"kept\\nnew\\n\"}]}",
    );
    let (mut clear, redactor) = (ClearTexts::default(), Redactor::default());
    clear.add(&new, &redactor);
    let changes = from_machine(&old, &new, &redactor, &clear);
    assert!(!serde_json::to_string(&changes).unwrap().contains("gone-secret"));
    insta::assert_snapshot!(shown(&changes), @r#"
    - machine.certSANs[1]: <redacted>
    ~ machine.network.interfaces[0].mtu: 1400 -> 9000
    ~ machine.install.image: r.example/installer:v1.12.0 -> r.example/installer:v1.13.0
    ~ machine.files[0].content:
    @     line 1
          kept
    -     <redacted>
    +     new
    - machine.files[1]:
    -     content: <redacted>
    -     permissions: 0o600
    -     path: /var/b
    -     op: ""
    ~ machine.env.A: <redacted> -> none
    ~ machine.env.B: elsewhere -> x
    + machine.env.C: elsewhere
    - machine.env.name: <redacted>
    ~ machine.sysctls."vm.swappiness": "10" -> "20"
    "#);
}
