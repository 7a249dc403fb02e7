use serde_json::json;
use talforge_secrets::bundle;

use super::lab;

#[test]
fn a_change_stands_once_with_all_of_its_nodes() {
    let lab = lab("");
    lab.write("fragments/all/a.yaml", "machine: {sysctls: {a: 1, b: 2}}").commit();
    lab.write("fragments/all/a.yaml", "machine: {sysctls: {a: 3, b: 2}}");
    lab.write("fragments/worker/link.yaml", "{apiVersion: v1alpha1, kind: LinkConfig, name: eth0, mtu: 9000}");
    lab.edit("talforge.yaml", "name: w-2,", "name: w-2, hostname: other, talos: v1.13.9, contract: v1.13,");
    lab.edit("talforge.yaml", "nodes:\n", "nodes:\n  - {name: w-3, role: worker}\n");
    insta::assert_snapshot!(lab.run("diff HEAD --exit-code"), @r#"
    exit: 3
    -- stdout
    Added nodes: w-3

    3 nodes: cp-1, w-1, w-2
      ~ machine.sysctls.a: "1" -> "3"

    2 nodes: w-1, w-2
      + LinkConfig/eth0:
      +     apiVersion: v1alpha1
      +     kind: LinkConfig
      +     name: eth0
      +     mtu: 9000

    w-2
      ! layout: contract v1.12 -> v1.13
      ! hostname: w-2 -> other
      ! image: installer r.example/installer:v1.12.6 -> r.example/installer:v1.13.9
      ! image: Talos v1.12.6 -> v1.13.9
      ~ machine.install.image: r.example/installer:v1.12.6 -> r.example/installer:v1.13.9
      - machine.network: {}
      ~ HostnameConfig hostname: w-2 -> other

    If the cluster runs the earlier revision, `talforge apply` reboots 1 node and needs `--allow install,upgrade,rename`.
      w-3: install it, which may erase its disk, if it is in maintenance mode (needs install)
      w-2: upgrade Talos from v1.12.6 to v1.13.9 (reboots; needs upgrade)
      w-2: rename it, so that Kubernetes takes it for a new Node (needs rename)
      w-1, w-2: change the config in try mode, since it may cut the node off
      w-2: change what Kubernetes's components start with, so they may restart
    -- stderr
    3 nodes changed, 1 node added.
    "#);
    insta::assert_snapshot!(lab.run("diff HEAD --markdown -n w-1,w-3"), @r#"
    exit: 0
    -- stdout
    ## Talos configs

    1 node changed, 1 node added.

    **If the cluster runs the earlier revision, `talforge apply` needs `--allow install`.**

    - `w-3`: `install it, which may erase its disk, if it is in maintenance mode` (needs install)
    - `w-1`: `change the config in try mode, since it may cut the node off`

    **Added nodes:** `w-3`

    ### w-1

    ```diff
    ~ machine.sysctls.a: "1" -> "3"
    + LinkConfig/eth0:
    +     apiVersion: v1alpha1
    +     kind: LinkConfig
    +     name: eth0
    +     mtu: 9000
    ```
    "#);
    let report = lab.run("diff HEAD --json").ok().json();
    assert_eq!(report["groups"][0]["nodes"].as_array().unwrap().len(), 3);
    assert_eq!(
        (&report["groups"][0]["changes"][0]["path"], &report["added"][0]),
        (&"machine.sysctls.a".into(), &"w-3".into())
    );

    lab.commit();
    lab.edit("talforge.yaml", "  - {name: w-3, role: worker}\n", "");
    lab.run("diff HEAD -n w-3").ok().prints("Removed nodes: w-3");
}

#[test]
fn moving_a_value_is_no_difference() {
    let lab = lab("");
    lab.write(".gitignore", "secrets.yaml\nlocal.yaml\n").write("fragments/all/local.yaml", "debug: true");
    lab.write("fragments/all/a.yaml", "machine: {sysctls: {a: 1}}").commit();
    lab.write("fragments/all/a.yaml", "# moved").write("fragments/final/b.yaml", "machine:\n  sysctls:\n    a: '1'");
    assert_eq!(lab.run("diff HEAD --exit-code").ok().says("No differences.").stdout, "");
}

#[cfg(unix)] // Links take a privilege on Windows.
#[test]
fn the_past_includes_libraries_links_and_files() {
    let lab = lab("fragments: [../library, fragments]\n");
    lab.write("../library/all/a.yaml.j2", "machine:\n  env:\n    A: {{ file('note.txt') }}").write("note.txt", "old");
    lab.write("../common/b.yaml", "machine: {env: {B: old}}").write("fragments/all/empty.yaml", "");
    std::os::unix::fs::symlink("../../../common", lab.path("fragments/all/common")).unwrap();
    lab.git("init -q ..");
    lab.commit();
    lab.write("note.txt", "new").write("../common/b.yaml", "machine: {env: {B: new}}");
    lab.run("diff HEAD").ok().prints("machine.env.A: old -> new").prints("machine.env.B: old -> new");
}

#[test]
fn a_library_may_be_a_submodule() {
    let lab = lab("fragments: [library, fragments]\n");
    lab.write("library/all/a.yaml", "machine: {env: {A: old}}");
    for command in ["init -q", "add -A", "commit -q -m first"] {
        lab.git(&format!("-C library {command}"));
    }
    lab.commit();
    lab.write("library/all/a.yaml", "machine: {env: {A: new}}");
    lab.git("-C library commit -q -a -m second");
    lab.run("diff HEAD").ok().prints("machine.env.A: old -> new");
}

#[test]
fn a_changed_key_is_named_and_one_that_only_moves_is_not() {
    let lab = lab("");
    lab.commit();
    lab.edit("talforge.yaml", "v1.12.6\ncontract: v1.12", "v1.14.1\ncontract: v1.14");
    lab.run("diff HEAD").ok().prints("! layout: contract v1.12 -> v1.14").lacks("! key");
    lab.write("secrets.yaml", bundle::to_yaml(&bundle::quick()));
    lab.run("diff HEAD").ok().prints("! key: certs.os.key of the bundle changes");
}

#[test]
fn the_past_may_be_broken_or_empty() {
    let lab = lab("");
    lab.run("diff HEAD").failed().says("not a git repository");
    lab.git("init -q");
    lab.git("commit -q --allow-empty -m empty");
    lab.run("diff HEAD").ok().prints("Added nodes: cp-1, w-1, w-2");
    lab.run("diff nowhere").failed().says("`nowhere` is no revision");
    lab.write("fragments/node/w-1/a.yaml", "machine: {typo: 1}").commit();
    lab.run("diff HEAD").failed().says("typo");
    lab.write("fragments/node/w-1/a.yaml", "");
    lab.run("diff HEAD --exit-code").exits(3).prints("did not render before");
}

#[test]
fn hazards_are_named_as_a_plan_would_name_them() {
    let lab = lab("");
    lab.commit();
    lab.write("fragments/node/w-1/net.yaml", "cluster: {network: {dnsDomain: lab}}");
    let keys = "machine: {systemDiskEncryption: {state: {provider: luks2, keys: [{slot: 0, nodeID: {}}]}}}";
    lab.write("fragments/node/w-2/keys.yaml", keys);
    lab.run("diff HEAD")
        .ok()
        .prints("! config: needs disrupt: the DNS domain changes")
        .prints("! key: refused: the volume STATE is not encrypted")
        .prints("! config: needs a reboot: machine.systemDiskEncryption");
    let report = lab.run("diff HEAD --json -n w-1").ok().json();
    let notice = &report["groups"][0]["notices"][0];
    assert_eq!((&notice["subject"], &notice["hazard"]), (&"config".into(), &"disrupt".into()));
}

#[test]
fn a_release_that_etcd_cannot_follow_is_a_hazard_too() {
    let lab = lab("");
    lab.edit("talforge.yaml", "v1.12.6", "v1.14.1");
    lab.commit();
    lab.edit("talforge.yaml", "v1.14.1", "v1.13.9");
    lab.run("diff HEAD -n cp-1").ok().prints("! image: refused: etcd 3.6 does not start on the data of 3.7");
    lab.run("diff HEAD -n w-1").ok().lacks("refused");
}

#[test]
fn a_reviewer_reads_what_apply_will_do() {
    let lab = lab("schematic: s.yaml\n");
    lab.edit("talforge.yaml", "image: r.example/installer\n", "");
    lab.write("s.yaml", "customization: {extraKernelArgs: [quiet]}").commit();
    lab.write("s.yaml", "customization: {systemExtensions: {officialExtensions: [siderolabs/i915]}}");
    let shown = lab.run("diff HEAD").ok().lacks("! image: installer").prints("reinstall Talos v1.12.6");
    shown
        .prints("! image: the schematic gains the extension siderolabs/i915")
        .prints("loses the kernel argument quiet");

    lab.edit("talforge.yaml", "talos: v1.12.6", "talos: v1.14.1").edit("talforge.yaml", "v1.34.1", "v1.36.3");
    lab.edit("talforge.yaml", "{name: w-2, role: worker}", "{name: w-3, role: worker}");
    lab.write("fragments/worker/env.yaml", "machine: {env: {A: b}}");
    let markdown = lab.run("diff HEAD --markdown").ok().stdout;
    insta::assert_snapshot!(markdown.split("\n**Added").next().unwrap(), @r"
    ## Talos configs

    2 nodes changed, 1 node added, 1 node removed.

    **If the cluster runs the earlier revision, `talforge apply` reboots 2 nodes and needs `--allow install,reboot,upgrade`.**

    - `cp-1, w-1`: `upgrade Talos from v1.12.6 to v1.14.1, by way of v1.13.9` (reboots; needs upgrade)
    - `cp-1, w-1`: `upgrade Kubernetes from v1.34.1 to v1.36.3, by way of v1.35.2` (needs upgrade)
    - `w-1`: `reboot for machine.env` (needs reboot)
    - `w-3`: `install it, which may erase its disk, if it is in maintenance mode` (needs install)
    - `cp-1`: `sync the bootstrap manifests`
    - `cp-1`: `it is the only control plane: Kubernetes is down while it reboots`
    - `w-2`: `` leave it in the cluster; `talforge reset` takes it out ``
    ");
    let apply = &lab.run("diff HEAD --json").ok().json()["apply"];
    assert_eq!(
        json!([apply["allow"], apply["reboots"], apply["refused"]]),
        json!([["install", "reboot", "upgrade"], ["cp-1", "w-1"], false])
    );
    lab.edit("talforge.yaml", "v1.36.3", "v1.33.4");
    lab.run("diff HEAD").ok().prints("refuses this").prints("cp-1: refused: Kubernetes cannot go from v1.34.1");
}

#[test]
fn what_only_a_node_can_tell_has_an_if_and_a_pool_needs_nothing() {
    let lab = lab("");
    lab.edit("talforge.yaml", "{name: w-1,", "{name: w-1, hostname: false,");
    lab.edit("talforge.yaml", "{name: w-2,", "{name: w-2, pool: true,").commit();
    lab.edit("talforge.yaml", " hostname: false,", "").write("fragments/node/w-2/a.yaml", "machine: {env: {A: b}}");
    let apply = &lab.run("diff HEAD --json").ok().json()["apply"];
    assert_eq!(
        json!([apply["allow"], apply["reboots"], apply["steps"][0]["if"]]),
        json!([["rename"], [], "it has another name today"])
    );
    lab.run("diff HEAD").ok().prints("w-2: nothing: only a machine that is made from new user data gets this");
}
