//! `import topf`.

use serde_json::json;
use talforge_secrets::bundle;

use super::{fragments, rendered};
use crate::support::Sandbox;

pub const IMPORT_TOPF: &str = "import topf old --out new";

pub fn topf(talos: &str, data: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let head = "clusterName: lab\nclusterEndpoint: https://10.0.0.10:6443\nkubernetesVersion: 1.33.0\n";
    let nodes = "nodes:\n  - {host: cp.lan, ip: 10.0.0.11, role: control-plane, data: {mtu: 1400}}\n  - {host: w-1, role: worker}\n";
    sandbox.write("old/topf.yaml", format!("{head}talosVersion: {talos}\n{data}{nodes}"));
    sandbox.write("old/secrets.yaml", bundle::to_yaml(&bundle::placeholder()));
    sandbox.write("old/all/00-disk.yaml", "machine: {install: {disk: /dev/sda}}\n");
    sandbox
}

#[test]
fn files_apply_in_topfs_order_and_set_no_hostname() {
    let sandbox = topf("1.11.6", "");
    let server = |name| format!("machine: {{time: {{servers: [{name}]}}}}\n");
    sandbox.write("old/all/10-time.yaml", format!("{}---\n{}---\n", server("b"), server("c")));
    sandbox.write("old/all/10-time/first.yml", server("a"));
    sandbox.write("old/worker/old.yaml.disabled", server("d") + "---\nmachine: {nodeLabels: {v: 1.10}}\n");
    sandbox.write("old/node/gone/disk.yaml", server("never"));
    sandbox.run(IMPORT_TOPF).ok().says("is for no node").says("topf applies").says("writes it differently");
    let machine = &rendered(&sandbox, "w-1")["machine"];
    assert_eq!(machine["time"]["servers"], json!(["a", "b", "c", "d"]));
    assert_eq!((&machine["network"], &machine["nodeLabels"]["v"]), (&json!({}), &json!("1.1")));
}

#[test]
fn templates_are_translated_or_else_expanded() {
    let sandbox = topf("1.12.6", "data: {mtu: 9000, mirrors: {b.example: 2, a.example: 1}}\n");
    sandbox.write(
        "old/all/10-env.yaml.tpl",
        r#"machine:
  env:
    MTU: "{{ .Data.mtu }}/{{ index .Node.Data "mtu" | default 1500 }}"
    {{- range $host, $rank := .Data.mirrors }}
    M{{ $rank }}: {{ $host | quote }}
    {{- end }}
    {{- if eq .Node.Role "control-plane" }}
    OCTET: "{{ last (splitList "." (printf "%s" .Node.IP)) }}"
    {{- end }}
"#,
    );
    sandbox
        .write("old/all/20-sum.yaml.tpl", "machine: {nodeLabels: {sum: 'x{{ .Node.Host | sha256sum | trunc 4 }}'}}\n");
    sandbox.run(IMPORT_TOPF).ok().says("no exact translation");
    assert_eq!(
        fragments(&sandbox),
        ["all/00-disk.yaml", "all/10-env.yaml.j2", "node/cp.lan/20-sum.yaml", "node/w-1/20-sum.yaml"]
    );
    assert_eq!(
        rendered(&sandbox, "cp.lan")["machine"]["env"],
        json!({"MTU": "9000/1400", "M1": "a.example", "M2": "b.example", "OCTET": "11"})
    );
    assert_eq!(rendered(&sandbox, "w-1")["machine"]["env"]["MTU"], "9000/1500");
}

#[test]
fn on_v1_14_the_patches_or_topfs_own_output_decide_the_contract() {
    let sandbox = topf("1.14.1", "");
    sandbox.run(IMPORT_TOPF).ok().says("the contract is v1.13, since old/all/00-disk.yaml has a legacy setting");
    assert!(sandbox.read("new/talforge.yaml").contains("talos: v1.14.1\ncontract: v1.13\n"));
    assert_eq!(rendered(&sandbox, "w-1")["HostnameConfig"]["auto"], "stable");

    sandbox.write("old/all/00-disk.yaml", "machine: {certSANs: [a.example]}\n");
    sandbox
        .run("import topf old --out unclear")
        .failed()
        .says("no patch that can be read shows which")
        .says("--contract v1.14");
    sandbox.run("import topf old --out given --contract v1.14").ok();
    sandbox.run("-C given render --out theirs").ok();
    sandbox.run("import topf old --out seen --against theirs").ok().says("the contract is v1.14, since the configs");
    assert!(sandbox.read("seen/talforge.yaml").contains("disk: /dev/sda\n"));
}

#[test]
fn a_document_of_v1_14_gives_its_base_with_topfs_install_defaults() {
    let sandbox = topf("1.14.1", "");
    let header = "apiVersion: v1alpha1\nkind: ";
    sandbox.write("old/control-plane/cni.yaml", format!("{header}KubeFlannelCNIConfig\n$patch: delete\n"));
    let disk = "UnattendedInstallConfig\nprovisioning: {diskSelector: {match: disk.rotational}}\n";
    sandbox.write("old/all/00-disk.yaml", format!("{header}{disk}"));
    sandbox.run(IMPORT_TOPF).ok().says("the contract is v1.14");
    let config = rendered(&sandbox, "cp.lan");
    assert!(config["KubeClusterConfig"].is_object() && config["KubeFlannelCNIConfig"].is_null());
    let provisioning = json!({"diskSelector": {"match": "disk.rotational"}, "wipe": false});
    assert_eq!(config["UnattendedInstallConfig"]["provisioning"], provisioning);
    assert!(!sandbox.read("new/talforge.yaml").contains("image:"));
}

#[test]
fn the_release_is_read_from_an_installer_whose_tag_then_follows_it() {
    let sandbox = topf("''", "");
    sandbox.run(IMPORT_TOPF).failed().says("names no Talos version");
    sandbox.write("old/all/10-image.yaml", "machine:\n  install:\n    image: r.example/installer:v1.12.6 # mine\n");
    sandbox.run(IMPORT_TOPF).ok().says("so it is v1.12.6, the tag of its installer");
    sandbox.edit("new/talforge.yaml", "talos: v1.12.6", "talos: v1.13.9");
    assert_eq!(rendered(&sandbox, "w-1")["machine"]["install"]["image"], "r.example/installer:v1.13.9");
}

#[test]
fn references_and_a_secrets_provider_are_carried_over_and_never_run() {
    let sandbox = topf("1.12.6", "secretsProvider: ./get.sh\ndata: {word: 'ref+vault://a/c'}\n");
    sandbox.write("old/all/10-env.yaml", "machine: {env: {A: 'ref+vault://a/b'}}\n");
    sandbox
        .write("old/all/20-env.yaml.tpl", "machine: {env: {B: '{{ .Data.word }}', C: '{{ .Data.word | upper }}'}}\n");
    sandbox.run(IMPORT_TOPF).ok();
    let project = sandbox.read("new/talforge.yaml");
    let stores =
        "secrets:\n  command:\n    - ../old/get.sh\n    - secrets\n    - get\n    - lab\nreferences:\n  - vals\n";
    assert!(project.contains(stores), "{project}");
    assert_eq!(fragments(&sandbox), ["all/00-disk.yaml", "all/10-env.yaml", "all/20-env.yaml.j2"]);
    sandbox.run("-C new validate").ok();

    // Expanded, this would be the hash of the reference and not of its value.
    sandbox.edit("old/all/20-env.yaml.tpl", "upper", "sha256sum");
    sandbox.edit("old/topf.yaml", "ref+vault://a/c", "ref+file://c.txt");
    sandbox.run("import topf old --out hashed").failed().says("computes with the value").says("by a relative path");
}

#[test]
fn what_is_dropped_is_never_summed_up_as_no_difference() {
    let sandbox = topf("1.12.6", "nodesProvider: ./nodes.sh\n");
    sandbox.run(IMPORT_TOPF).failed().says("runs no provider").says("configs may lack").lacks("0 nodes");
}

#[test]
fn a_bundle_with_a_reference_among_its_keys_is_carried_over_and_kept_private() {
    let sandbox = topf("1.12.6", "");
    sandbox.edit("old/secrets.yaml", &bundle::placeholder().trustd_token, "ref+vault://a/token");
    sandbox.run(IMPORT_TOPF).ok();
    assert_eq!(sandbox.read("new/secrets.yaml"), sandbox.read("old/secrets.yaml"));
    assert!(sandbox.read("new/.gitignore").contains("secrets.yaml"));
    sandbox.run("-C new validate").ok().says("holds references");
}

#[test]
fn a_node_is_taken_to_run_the_release_and_schematic_of_the_source() {
    let sandbox = topf("v1.14.1", "schematicId: '@board.yaml'\n");
    sandbox.write("old/board.yaml", "overlay: {name: rpi_generic, image: siderolabs/sbc-raspberrypi}\n");
    sandbox.write("old/all/00-disk.yaml", "machine: {certSANs: [a.example]}\n");
    let choice = "{{ if semverCompare \">= 1.14.0-0\" .Node.RuntimeData.TalosVersion }}\n\
        apiVersion: v1alpha1\nkind: KubeNodeConfig\nlabels: {layout: new}\n{{ end }}\n";
    sandbox.write("old/all/10-choice.yaml.tpl", choice);
    sandbox.write("old/all/20-env.yaml.tpl", "machine: {env: {RUNS: '{{ .Node.RuntimeData.TalosVersion }}'}}\n");
    sandbox.run(IMPORT_TOPF).ok().says("the contract is v1.14").says("asks what a node runs now");
    assert!(sandbox.read("new/talforge.yaml").contains("arch: arm64\n"));
    sandbox.edit("new/talforge.yaml", "talos: v1.14.1", "talos: v1.14.2");
    let config = rendered(&sandbox, "w-1");
    assert_eq!(
        (&config["KubeNodeConfig"]["labels"]["layout"], &config["machine"]["env"]["RUNS"]),
        (&json!("new"), &json!("1.14.2"))
    );
}
