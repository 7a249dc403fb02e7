use serde_json::{Value, json};
use talforge_config::{Patch, Source, yaml};

use super::lab;
use crate::support::{Output, Sandbox};

/// Prints whether each patch, a list of documents, meets the schema.
const VALIDATOR: &str = "
import json, jsonschema
schema = json.load(open('schema.json'))
jsonschema.Draft7Validator.check_schema(schema)
is_valid = jsonschema.Draft7Validator(schema).is_valid
print(json.dumps([all(map(is_valid, documents)) for documents in json.load(open('patches.json'))]))
";

const ACCEPTED: &[&str] = &[
    "",
    "machine: {sysctls: {a: 1, b: true, c: {$patch: delete}}, install: {wipe: yes, disk: null}}",
    "machine: {network: {interfaces: [{interface: eth0, $patch: delete}, {interface: eth1, mtu: 1500}]}}",
    "machine: {certSANs: {$patch: delete}, time: {bootTimeout: 1m30s}, kubelet: {extraConfig: {a: [{b: 1}]}}}",
    "{apiVersion: v1alpha1, kind: VolumeConfig, name: EPHEMERAL, $patch: delete}",
    "{apiVersion: v1alpha1, kind: NetworkDefaultActionConfig, ingress: Block}",
    "[{op: remove, path: /machine/install}, {op: add, path: /debug, value: true}]",
];
const MISTAKEN: &[&str] = &[
    "machin: {}",
    "machine: {sysctl: {}}",
    "machine: {certSANs: a.example}",
    "machine: {install: {wipe: maybe}}",
    "machine: {install: {$patch: replace}}",
    "machine: {time: {bootTimeout: soon}}",
    "machine: {network: {interfaces: [{interface: eth0, mtu: large}]}}",
    "machine: {network: {interfaces: [{interface: eth0, mtu: {$patch: delete}}]}}",
    "{apiVersion: v1alpha1, kind: VolumConfig, name: EPHEMERAL}",
    "{apiVersion: v1alpha1, kind: VolumeConfig, name: EPHEMERAL, provisoning: {}}",
    "{apiVersion: v1alpha1, kind: NetworkDefaultActionConfig, ingress: deny}",
    "{kind: NetworkDefaultActionConfig, ingress: block}",
    "[{op: delete, path: /debug}]",
    "[{op: move, path: /debug}]",
];

fn documents(text: &str) -> Value {
    yaml::parse(&Source::new("patch", text)).unwrap().iter().map(yaml::Node::to_json).collect()
}

#[test]
#[ignore = "needs Python's jsonschema"]
fn real_validator_takes_the_patches_that_the_decoder_takes_and_no_typos() {
    let recorded = &documents(include_str!("../../../../talforge-config/tests/recorded/cases.yaml"))[0]["cases"];
    let recorded = recorded.as_object().unwrap().values().flat_map(|case| case["patches"].as_array().unwrap());
    let sandbox = Sandbox::new();
    for release in ["v1.11.6", "v1.14.1"] {
        let decodes = |text: &&str| Patch::parse(&Source::new("patch", *text), &release.parse().unwrap()).is_ok();
        assert!(ACCEPTED.iter().all(decodes) && !MISTAKEN.iter().any(decodes));
        let recorded = recorded.clone().filter_map(Value::as_str).filter(decodes);
        let patches: Vec<&str> = ACCEPTED.iter().chain(MISTAKEN).copied().chain(recorded).collect();
        sandbox.write("schema.json", sandbox.run(&format!("schema --fragments --talos {release}")).ok().stdout);
        sandbox.write("patches.json", patches.iter().map(|text| documents(text)).collect::<Value>().to_string());
        let mut python = std::process::Command::new("python3");
        let verdicts = Output::of(python.current_dir(sandbox.dir()).args(["-c", VALIDATOR])).ok().json();
        for (index, patch) in patches.iter().enumerate() {
            assert_eq!(verdicts[index], decodes(patch), "{release}: {patch}");
        }
    }
}

#[test]
fn the_schema_is_for_the_releases_of_the_project() {
    let title = |sandbox: &Sandbox, flags| sandbox.run(&format!("schema {flags}")).ok().json()["title"].clone();
    let lab = lab("");
    lab.edit("talforge.yaml", "name: w-2,", "name: w-2, talos: v1.13.9,");
    assert_eq!(title(&lab, "--fragments"), "A patch for Talos v1.12 or v1.13");
    assert_eq!(title(&lab, "--fragments --talos v1.8.0"), "A patch for Talos v1.8");
    assert_eq!(title(&Sandbox::new(), "--fragments"), "A patch for Talos v1.14");
    assert_eq!(title(&lab, ""), "talforge.yaml");
    lab.run("schema --fragments --talos v1.1.0").failed();
    lab.run("schema --talos v1.13.9").exits(2);
}

#[test]
fn init_sets_editors_up_and_keeps_their_settings() {
    let sandbox = Sandbox::new();
    sandbox.write("old/.vscode/settings.json", "{}");
    for folder in ["new", "old"] {
        sandbox.run(&format!("init {folder} --talos v1.13.9 --contract v1.6")).ok();
    }
    assert_eq!(sandbox.read("old/.vscode/settings.json"), "{}");
    let settings: Value = serde_json::from_str(&sandbox.read("new/.vscode/settings.json")).unwrap();
    for (file, folder, flags) in [("talforge.yaml", "", ""), ("example.yaml", "fragments/all/", "--fragments")] {
        let text = sandbox.read(format!("new/{folder}{file}"));
        let schema = text.lines().next().unwrap().strip_prefix("# yaml-language-server: $schema=").unwrap();
        let printed = sandbox.run(&format!("-C new schema {flags}")).ok().stdout;
        assert!(sandbox.read(format!("new/{folder}{schema}")) == printed, "{schema}");
        assert!(!settings["yaml.schemas"][format!("./{}", schema.trim_start_matches("../"))].is_null());
    }
}

#[test]
fn a_kind_is_explained_without_a_project() {
    let sandbox = Sandbox::new();
    insta::assert_snapshot!(sandbox.run("explain --kind NetworkRuleConfig"), @r"
    exit: 0
    -- stdout
    NetworkRuleConfig came with Talos v1.6. A config has one for each `name`.

    FIELD                  RELEASES  TYPE                   IN A MERGE                A CHANGE  NOTES
    name                   all       text                   -                         try-mode  -
    portSelector           all       fields                 merged                    try-mode  -
    portSelector.ports     all       list of port or range  replaced                  try-mode  -
    portSelector.protocol  all       choice                 replaced, unless by zero  try-mode  icmp, tcp, udp, icmpv6
    ingress                all       list of fields         replaced                  try-mode  -
    ingress.*.subnet       all       IP prefix              -                         try-mode  -
    ingress.*.except       all       IP prefix              -                         try-mode  -

    try-mode: it may cut the node off, so the node takes it back unless `apply` still reaches it.
    What a value may break is judged by `talforge diff` and `talforge plan`.
    ");
    insta::assert_snapshot!(sandbox.run("explain --kind v1alpha1 machine.registries.config.auth"), @r"
    exit: 0
    -- stdout
    v1alpha1 is the legacy document, which has no `kind`.

    FIELD                                           RELEASES     TYPE    IN A MERGE                A CHANGE  NOTES
    machine.registries.config.*.auth                until v1.13  fields  merged                    reboot    -
    machine.registries.config.*.auth                since v1.14  fields  merged                    -         -
    machine.registries.config.*.auth.username       until v1.13  text    replaced, unless by zero  reboot    -
    machine.registries.config.*.auth.username       since v1.14  text    replaced, unless by zero  -         -
    machine.registries.config.*.auth.password       until v1.13  text    replaced, unless by zero  reboot    secret
    machine.registries.config.*.auth.password       since v1.14  text    replaced, unless by zero  -         secret
    machine.registries.config.*.auth.auth           until v1.13  text    replaced, unless by zero  reboot    secret
    machine.registries.config.*.auth.auth           since v1.14  text    replaced, unless by zero  -         secret
    machine.registries.config.*.auth.identityToken  until v1.13  text    replaced, unless by zero  reboot    secret
    machine.registries.config.*.auth.identityToken  since v1.14  text    replaced, unless by zero  -         secret

    reboot: it acts only at a boot, so `apply` reboots the node.
    What a value may break is judged by `talforge diff` and `talforge plan`.
    ");
    let facts = sandbox.run("explain --kind v1alpha1.machine.network.interfaces[0].vlans --json").ok().json();
    let (oldest, field) = (&facts["fields"][0], &facts["fields"][1]);
    assert_eq!(json!([oldest["merge"], oldest["until"]]), json!(["appended", "v1.3"]));
    assert_eq!(
        json!([facts["kind"], field["path"], field["merge"], field["until"], field["effects"]]),
        json!(["v1alpha1", "machine.network.interfaces.*.vlans", "merged by vlanId", null, ["try-mode"]])
    );
    for (arguments, help) in [
        ("linkconfig", "did you mean `LinkConfig`?"),
        ("Hostnam", "did you mean `HostnameConfig`?"),
        ("machine.install", "`--kind v1alpha1`"),
        ("ZebraConfig", "the kinds are BGPInstanceConfig, "),
        ("v1alpha1 machine.kublet", "did you mean `machine.kubelet`?"),
    ] {
        sandbox.run(&format!("explain --kind {arguments}")).failed().says(help);
    }
    sandbox.run("explain --kind LinkConfig -n cp-1").exits(2);
}
