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
fn v1_14_keeps_the_layout_that_topf_wrote() {
    let sandbox = topf("1.14.1", "");
    sandbox.run(IMPORT_TOPF).ok();
    assert!(sandbox.read("new/talforge.yaml").contains("talos: v1.14.1\ncontract: v1.13\n"));
    assert_eq!(rendered(&sandbox, "w-1")["HostnameConfig"]["auto"], "stable");
}

#[test]
fn providers_and_references_are_listed_and_never_run() {
    let sandbox = topf("1.12.6", "nodesProvider: ./nodes.sh\n");
    sandbox.write("old/all/10-env.yaml", "machine: {env: {A: 'ref+vault://a/b'}}\n");
    sandbox.run(IMPORT_TOPF).failed().says("runs no provider").says("resolves no `ref+`");
    assert_eq!(fragments(&sandbox), ["all/00-disk.yaml"]);
}
