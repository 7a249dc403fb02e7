//! `import talhelper`.

use serde_json::json;

use super::{IMPORT_TALHELPER, NODES, files, fragments, rendered, talhelper};

#[test]
fn patches_keep_their_result_and_land_once() {
    let sandbox = talhelper(
        "v1.11.6",
        "patches:
  - 'machine: {sysctls: {a: global}}'
  - 'machine: {env: {SITE: shed}}'
worker:
  patches: ['machine: {time: {servers: [role]}}']
nodes:
  - {hostname: cp-1, controlPlane: true, installDisk: /dev/sda}
  - {hostname: pi-1, installDisk: /dev/sda, kernelModules: &modules [{name: nbd}], patches: ['machine: {sysctls: {a: own}}']}
  - {hostname: pi-2, installDisk: /dev/sda, kernelModules: *modules}
  - {hostname: vm-1, installDisk: /dev/sda, patches: ['machine: {time: {servers: [own]}}']}
",
    );
    sandbox.run(IMPORT_TALHELPER).ok();
    let expected = [
        "all/10-env.yaml",
        "final/10-sysctls.yaml",
        "group/pi/10-kernel-modules.yaml",
        "node/pi-1/10-sysctls.yaml",
        "node/vm-1/10-time.yaml",
        "worker/10-time.yaml",
    ];
    assert_eq!(fragments(&sandbox), expected);
    assert_eq!(rendered(&sandbox, "pi-1")["machine"]["sysctls"]["a"], "global");
    assert_eq!(rendered(&sandbox, "vm-1")["machine"]["time"]["servers"], json!(["role", "own"]));
}

#[test]
fn comments_variables_and_includes_are_kept() {
    let sandbox = talhelper(
        "${TALOS}",
        "inlineManifests:
  - {name: page, contents: '@page.yaml', skipEnvsubst: true}
controlPlane:
  nameservers:
    - ${NET}.53 # the router
  patches:
    # Nothing is admitted by policy.
    - |-
      cluster:
        apiServer:
          admissionControl:
            $$patch: delete
nodes:
  # In the shed.
  - hostname: cp-1
    ipAddress: ${NET}.11
    controlPlane: true
    installDisk: /dev/sda
    # ignoreHostname: true
",
    );
    sandbox.write("old/talenv.yaml", "NET: 10.0.0\n# renovate: depName=talos\nTALOS: v1.11.6\n");
    sandbox.write("old/page.yaml", "# $host {{ stays }}\nkind: ConfigMap\n");
    sandbox.run(IMPORT_TALHELPER).ok();
    let all: String = files(&sandbox, "new").into_values().collect();
    for kept in [
        "# renovate: depName=talos\ntalos: v1.11.6\n",
        "- {{ vars.NET }}.53 # the router\n",
        "# Nothing is admitted by policy.\ncluster:\n",
        "  # In the shed.\n  - name: cp-1\n",
        "# ignoreHostname: true\n",
        "contents: {{ file(\"files/page.yaml\") }}",
    ] {
        assert!(all.contains(kept), "{kept}\nis not in\n{all}");
    }
    sandbox.edit("new/talforge.yaml", "NET: 10.0.0", "NET: 10.9.9");
    let config = rendered(&sandbox, "cp-1");
    assert_eq!(config["machine"]["network"]["nameservers"], json!(["10.9.9.53"]));
    assert_eq!(config["cluster"]["inlineManifests"][0]["contents"], "# $host {{ stays }}\nkind: ConfigMap\n");
    assert_eq!(config["cluster"]["apiServer"].get("admissionControl"), None);
}

#[test]
fn text_that_looks_like_a_template_stays_text() {
    let files = "worker:\n  machineFiles: [{path: /var/a, op: create, content: '$${#list} {% x %} {{ y }} ${NET}'}]\n";
    let sandbox = talhelper("v1.11.6", &format!("{NODES}{files}"));
    sandbox.write("old/talenv.yaml", "NET: 10.0.0\n").run(IMPORT_TALHELPER).ok();
    assert_eq!(fragments(&sandbox), ["worker/10-files.yaml.j2"]);
    assert_eq!(rendered(&sandbox, "w-1")["machine"]["files"][0]["content"], "${#list} {% x %} {{ y }} 10.0.0");
}

#[test]
fn interfaces_take_the_form_of_the_contract() {
    let interfaces =
        "worker:\n  networkInterfaces: [{deviceSelector: {driver: igb}, addresses: [10.0.0.21/24], typo: 1}]\n";
    let [old, new] = ["v1.11.6", "v1.12.6"].map(|talos| {
        let sandbox = talhelper(talos, &format!("{NODES}{interfaces}"));
        sandbox.run(IMPORT_TALHELPER).ok().says("talhelper ignores `typo`");
        rendered(&sandbox, "w-1")
    });
    assert_eq!(
        old["machine"]["network"]["interfaces"],
        json!([{"deviceSelector": {"driver": "igb"}, "addresses": ["10.0.0.21/24"]}])
    );
    assert_eq!(new["LinkAliasConfig/ethSel0"]["selector"]["match"], "glob(\"igb\", link.driver)");
    assert_eq!(new["LinkConfig/ethSel0"]["addresses"], json!([{"address": "10.0.0.21/24"}]));
}

#[test]
fn a_patch_may_override_the_disk_and_the_installer() {
    let worker = "worker:
  schematic: {customization: {extraKernelArgs: [quiet]}}
  patches: ['machine: {install: {disk: /dev/sdb, image: \"r.example/i:v1.11.6\"}}']
";
    let sandbox = talhelper("v1.11.6", &format!("{NODES}{worker}"));
    sandbox.run(IMPORT_TALHELPER).ok();
    let install =
        json!({"disk": "/dev/sdb", "extraKernelArgs": ["quiet"], "image": "r.example/i:v1.11.6", "wipe": false});
    assert_eq!(rendered(&sandbox, "w-1")["machine"]["install"], install);
    assert!(sandbox.read("new/schematics/worker.yaml").contains("quiet"));
}

#[test]
fn v1_14_keeps_the_layout_and_the_key_name_that_it_had() {
    let sandbox = talhelper("v1.14.1", NODES);
    sandbox.run(IMPORT_TALHELPER).ok();
    let config = rendered(&sandbox, "cp-1");
    assert_eq!(
        config["KubeEtcdEncryptionConfig"]["config"]["resources"][0]["providers"][0]["secretbox"]["keys"][0]["name"],
        "key1"
    );
    assert_eq!(config["machine"]["install"]["disk"], "/dev/sda");
    assert_eq!(config["KubeAPIServerConfig"]["image"], "registry.k8s.io/kube-apiserver:v1.33.0");
    assert_eq!(config.get("KubeletConfig"), None);

    sandbox.run("-C new migrate --contract v1.14 --yes").ok();
    assert_eq!(rendered(&sandbox, "cp-1")["KubeEtcdEncryptionConfig"], config["KubeEtcdEncryptionConfig"]);
}

#[test]
fn a_patch_that_only_an_earlier_talhelper_takes_gives_that_one_s_layout() {
    let patches = "controlPlane:\n  patches: ['cluster: {apiServer: {admissionControl: {$$patch: delete}}}']\n";
    let sandbox = talhelper("v1.14.1", &format!("{NODES}{patches}"));
    sandbox.run(IMPORT_TALHELPER).ok().says("a talhelper from before Talos v1.14");
    let config = rendered(&sandbox, "cp-1");
    assert!(
        config["cluster"]["secretboxEncryptionSecret"].is_string() && config["KubeAdmissionControlConfig"].is_null()
    );
}

#[test]
fn a_patch_that_the_nodes_release_refuses_is_rewritten() {
    let patches = "controlPlane:\n  patches: ['cluster: {apiServer: {admissionControl: {$$patch: delete}}}']\n";
    let sandbox = talhelper("v1.7.7", &format!("{NODES}{patches}"));
    sandbox.run(IMPORT_TALHELPER).ok().says("it is rewritten");
    assert_eq!(rendered(&sandbox, "cp-1")["cluster"]["apiServer"].get("admissionControl"), None);
}

#[test]
fn what_is_not_carried_over_is_listed_with_its_line() {
    let patches = "patches:\n  - '@gone.yaml'\n  - |-\n    machine:\n      kubelt: {}\n  - 'machine: {env: {A: b}}'\n";
    let sandbox = talhelper("v1.11.6", &format!("{NODES}{patches}"));
    let report = sandbox.run(&format!("{IMPORT_TALHELPER} --json")).failed().json();
    let errors = report["diagnostics"].as_array().unwrap().iter().filter(|finding| finding["severity"] == "error");
    let places: Vec<_> =
        errors.map(|error| (error["code"].as_str().unwrap(), error["line"].as_u64().unwrap())).collect();
    assert_eq!(places, [("not-imported", 9), ("not-imported", 12)]);
    assert_eq!(rendered(&sandbox, "w-1")["machine"]["env"]["A"], "b");
}

#[test]
fn a_source_that_cannot_be_read_writes_nothing() {
    for (talos, rest, message) in [
        ("''", NODES, "--talos"),
        ("v1.2.3", NODES, "talconfig.yaml:4"),
        ("v1.11.6", "nodes: []\n", "lists no node"),
        ("v1.11.6", "nodes: [{hostname: a, controlPlane: maybe}]\n", "`controlPlane` must be true or false"),
        ("v1.11.6", "domain: ${UNSET}\n", "`UNSET` is unset"),
        ("v1.11.6", "nodes: [\n", "not valid YAML"),
    ] {
        let sandbox = talhelper(talos, rest);
        sandbox.run(IMPORT_TALHELPER).failed().says(message);
        assert!(!sandbox.path("new").exists());
    }
    talhelper("''", NODES).run(&format!("{IMPORT_TALHELPER} --talos v1.11.6")).ok();
}

#[test]
fn a_patch_may_be_a_bare_path_whose_file_is_taken_as_it_is() {
    let sandbox = talhelper("v1.13.9", &format!("patches: [./env.yaml]\n{NODES}"));
    sandbox.write("old/env.yaml", "machine: {env: {A: '${UNSET}'}}\n");
    sandbox.run(IMPORT_TALHELPER).ok();
    assert_eq!(rendered(&sandbox, "w-1")["machine"]["env"]["A"], "${UNSET}");
}

#[test]
fn a_lint_that_would_stop_validate_is_named_and_ignored() {
    let link = "networkInterfaces: [{interface: eth0, dhcp: true, vip: {ip: 10.0.0.10}}]";
    let sandbox = talhelper("v1.13.9", &format!("worker: {{{link}}}\n{NODES}"));
    sandbox.run(IMPORT_TALHELPER).ok().says("warning[vip-on-worker]");
    sandbox.run("-C new validate").ok();
}

#[test]
fn the_project_still_renders_when_talos_is_raised() {
    let sandbox = talhelper("v1.4.8", NODES);
    sandbox.edit("old/talconfig.yaml", "v1.33.0", "v1.27.4");
    sandbox.run(IMPORT_TALHELPER).ok();
    assert_eq!(fragments(&sandbox), ["all/10-base.yaml"]);
    sandbox.edit("new/talforge.yaml", "talos: v1.4.8", "talos: v1.8.3");
    sandbox.run("-C new render -n w-1").ok();
}

#[test]
fn a_group_is_named_for_its_nodes_or_its_fragment_and_stray_comments_have_a_file() {
    let node = |name: &str, more: &str| format!("  - {{hostname: {name}, installDisk: /dev/sda, {more}}}\n");
    let (labels, modules) = ("nodeLabels: {a: b}, machineSpec: {secureboot: true}", "kernelModules: [{name: nbd}]");
    let nodes =
        [node("ash", labels), node("elm", labels), node("fir", labels), node("oak", modules), node("yew", modules)];
    let sandbox = talhelper("v1.13.9", &format!("{NODES}{}# domain: old.example\nunknown: 1\n", nodes.concat()));
    sandbox.run(IMPORT_TALHELPER).ok();
    assert_eq!(fragments(&sandbox), ["group/oak-and-yew/10-kernel-modules.yaml", "group/with-labels/10-labels.yaml"]);
    let project = sandbox.read("new/talforge.yaml");
    assert!(project.contains("with-labels: {}") && !project.contains("old.example"), "{project}");
    assert!(sandbox.read("new/other-comments.txt").contains("# domain: old.example"));
}
