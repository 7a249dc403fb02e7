use super::{encrypt, lab, write_encrypted};
use crate::support::Sandbox;

const WIREGUARD: &str =
    "apiVersion: v1alpha1\nkind: WireguardConfig\nname: wg0\nprivateKey: {{ vars.wg }}\nlistenPort: {{ vars.port }}\n";

fn sealed() -> Sandbox {
    let lab = lab("secretVars: vars.sops.yaml\nvars: {password: in-place}\n");
    write_encrypted(&lab, "vars.sops.yaml", "wg: OJ34O6J1z4ZZB+t16c+vYrzIrKddxyU3Z2eLhwYzqE8=\nport: 51820\n");
    lab.write("fragments/all/wireguard.yaml.j2", WIREGUARD);
    lab.write("fragments/all/dhcp.yaml", "{apiVersion: v1alpha1, kind: DHCPv4Config, name: eth0}");
    lab.write("fragments/all/env.yaml.j2", "machine: {env: {A: {{ vars.password }} }}");
    encrypt(&lab, "secrets.yaml", ".*");
    encrypt(&lab, "talforge.yaml", "^(endpoint|password|disk)$");
    lab
}

#[test]
fn with_the_key_everything_is_read() {
    let lab = sealed();
    write_encrypted(&lab, "fragments/worker/a.yaml", "# talforge: when multidoc\nmachine: {env: {B: sealed}}\n");
    write_encrypted(&lab, "fragments/worker/b.yaml", "# talforge: unless multidoc\nmachine: {env: {C: guarded}}\n");
    let output = lab.run("render -n w-1").ok().prints("A: in-place").prints("B: sealed").lacks("guarded");
    output.prints("listenPort: 51820").prints("endpoint: https://10.0.0.10:6443").lacks("partial");
}

#[test]
fn reviewing_needs_no_key_and_says_that_it_is_partial() {
    let mut lab = sealed();
    lab.commit();
    lab.unset_env("SOPS_AGE_KEY");
    for command in ["validate --strict", "explain -n w-1", "diff HEAD --exit-code", "render -n cp-1 --redact"] {
        lab.run(command).ok().says("vars.sops.yaml cannot be decrypted").says("partial");
        assert_eq!(lab.run(&format!("{command} --json")).ok().json()["partial"], true);
    }
    lab.run("render -n w-1").failed().says("talforge.yaml");

    write_encrypted(&lab, "fragments/worker/a.yaml", "machine: {env: {B: sealed}}\n");
    lab.run("validate").ok().says("fragments/worker/a.yaml is skipped");
    lab.run("validate --strict").failed();
    lab.write("fragments/all/typo.yaml.j2", "machine: {env: {D: {{ vars.wg }}{{ vars.prot }} }}");
    lab.run("validate").failed().says("did you mean `port`?");
}

#[test]
fn a_template_that_needs_the_real_value_is_skipped() {
    let mut lab = lab("secretVars: vars.sops.yaml\n");
    write_encrypted(&lab, "vars.sops.yaml", "address: 10.9.0.1/24\n");
    let link = "apiVersion: v1alpha1\nkind: LinkConfig\nname: eth0\naddresses: [{address: {{ vars.address }} }]";
    lab.write("fragments/node/w-1/link.yaml.j2", link);
    lab.write("fragments/node/w-1/dhcp.yaml", "{apiVersion: v1alpha1, kind: DHCPv4Config, name: eth0}");
    lab.run("validate --strict").ok();
    lab.unset_env("SOPS_AGE_KEY");
    lab.run("validate").ok().says("link.yaml.j2 is skipped");
}

#[test]
fn diff_reports_changed_ciphertext() {
    let mut lab = sealed();
    write_encrypted(&lab, "fragments/worker/a.yaml", "machine: {env: {B: sealed}}\n");
    lab.commit();
    write_encrypted(&lab, "fragments/worker/a.yaml", "machine: {env: {B: sealed}}\n");
    lab.run("diff HEAD --exit-code").ok();
    lab.unset_env("SOPS_AGE_KEY");
    let report = lab.run("diff HEAD --exit-code --json").exits(3).json();
    assert_eq!(report["ciphertext"], serde_json::json!(["fragments/worker/a.yaml"]));
    lab.run("diff HEAD --exit-code -n cp-1").ok();
}

#[test]
fn a_tampered_file_is_an_error_even_in_a_review() {
    let lab = sealed();
    lab.edit("talforge.yaml", "v1.34.1", "v1.34.2");
    lab.run("validate").failed().says("MAC");
}
