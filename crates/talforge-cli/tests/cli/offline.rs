//! `gen config`, `machineconfig patch`, `versions`, `completions` and `man`.

use crate::support::{Output, Sandbox};

const GEN: &str = "gen config lab https://10.0.0.10:6443 --with-secrets secrets.yaml";

#[test]
fn gen_config_writes_three_files_and_overwrites_none_unasked() {
    let sandbox = Sandbox::project("");
    sandbox.write("out/worker.yaml", "mine");
    sandbox.run(&format!("{GEN} -o out")).failed().says("--force");
    assert!(sandbox.read("out/worker.yaml") == "mine" && !sandbox.path("out/controlplane.yaml").exists());

    sandbox.run(&format!("{GEN} -o out --force")).ok();
    assert!(sandbox.read("out/worker.yaml").contains("    type: worker\n"));
    assert!(sandbox.read("out/controlplane.yaml").contains("kind: KubeAPIServerConfig\n"));
    assert!(sandbox.read("out/talosconfig").starts_with("context: lab\n"));
}

#[test]
fn the_release_decides_the_defaults_and_the_contract_the_layout() {
    let worker = |flags| Sandbox::project("").run(&format!("{GEN} -t worker -o - {flags}"));
    worker("--release v1.9").ok().prints("installer:v1.9.6\n").prints("kubelet:v1.32.4\n").lacks("---");
    worker("--talos-version v1.9").ok().prints("/metal-installer/").prints("kubelet:v1.37.0\n").lacks("---");
    worker("--talos-version v1.99").failed().says("does not know contract v1.99");
}

#[test]
fn a_patch_for_both_roles_must_fit_both() {
    let sandbox = Sandbox::project("");
    sandbox.write("patch.yaml", "cluster: {apiServer: {admissionControl: {$patch: delete}}}");
    let control_plane = |flag| sandbox.run(&format!("{GEN} --release v1.12.6 -t controlplane -o - {flag} @patch.yaml"));
    control_plane("--config-patch-control-plane").ok().lacks("PodSecurity");
    assert_eq!(control_plane("--config-patch").failed().says("patch.yaml:1").stdout, "");
}

#[test]
fn versions_names_the_release_of_each_pack() {
    let sandbox = Sandbox::new();
    sandbox.run("versions").ok().prints("v1.12     v1.12.6").prints("multidoc-network         v1.12");
    assert_eq!(sandbox.run("versions --json").ok().json()["packs"][0]["release"], "v1.3.7");
}

#[test]
fn completions_and_man_pages_cover_the_commands() {
    let sandbox = Sandbox::new();
    sandbox.run("completions bash").ok().prints("--config-patch-worker");
    sandbox.run("man man1").ok();
    assert!(sandbox.read("man1/talforge-gen-config.1").contains("install\\-disk"));
}

#[test]
#[ignore = "needs talosctl"]
fn real_talosctl_prints_the_same_for_the_same_arguments() {
    let sandbox = Sandbox::project("");
    let compare = |arguments: &str| {
        let theirs = Output::of(sandbox.program("talosctl").args(arguments.split_whitespace())).ok().stdout;
        assert_eq!(sandbox.run(&format!("{arguments} --release v1.12.6")).ok().stdout, theirs, "{arguments}");
        theirs
    };
    sandbox
        .write("all.yaml", "machine: {certSANs: [all], files: [{path: /var/a, permissions: 0644, content: \"a\\n\"}]}");
    sandbox.write("own.yaml", "machine: {certSANs: [own], install: {disk: {$patch: delete}}}");
    let flags = "--with-kubespan --with-cluster-discovery=false --persist=false --dns-domain example.com \
                 --additional-sans a,b --registry-mirror b.io=https://b,a.io=https://a --registry-mirror a.io=https://c \
                 --config-patch-worker own.yaml --config-patch @all.yaml --install-disk= --kubernetes-version v1.33.1";
    for role in ["controlplane", "worker"] {
        for contract in ["", "--talos-version v1.3", "--talos-version 1.8.2", "--talos-version v1.14"] {
            let plain = format!("{GEN} --with-docs=false --with-examples=false -o - -t {role} {contract}");
            compare(&format!("{plain} {flags}"));
            sandbox.write("config.yaml", compare(&plain));
        }
        compare("machineconfig patch config.yaml -p @all.yaml -p @own.yaml");
    }
}
