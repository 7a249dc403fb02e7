//! Commands that run with client files, and with no bundle or key.

use crate::live::Lab;
use crate::secrets::{give_key, stranger};
use crate::support::Sandbox;

const REBOOT: &str = "reboot -n w-1 --yes --allow reboot";

/// With the files `reader`, `backup`, `operator` and `kube`.
fn lab() -> Lab {
    let lab = Lab::ready();
    for (name, role) in [("reader", "os:reader"), ("backup", "os:etcd:backup"), ("operator", "os:operator")] {
        lab.sandbox.run(&format!("talosconfig --roles {role} --out {name}")).ok();
    }
    lab.sandbox.run("kubeconfig --out kube").ok();
    lab
}

fn remove(sandbox: &Sandbox, path: &str) {
    std::fs::remove_file(sandbox.path(path)).unwrap();
}

#[test]
fn client_files_need_no_key_and_no_bundle() {
    let lab = lab();
    let sandbox = &lab.sandbox;
    let key = give_key(sandbox);
    sandbox.write("vars.yaml", "word: hidden-word").write("fragments/all/s.yaml", "machine: {env: {A: hidden}}");
    sandbox
        .edit("talforge.yaml", "nodes:", "secretVars: [vars.yaml, absent.yaml]\nnodes:")
        .write("absent.yaml", "a: b");
    for file in ["vars.yaml", "fragments/all/s.yaml", "secrets.yaml"] {
        sandbox.run(&format!("secrets encrypt {file} --age {key}")).ok();
    }
    remove(sandbox, "absent.yaml");
    remove(sandbox, "../home/.config/sops/age/keys.txt");
    sandbox.run("status").failed();
    sandbox.run("etcd snapshot --talosconfig backup").ok().prints(".db.age").says(&key);
    for _ in ["encrypted", "missing"] {
        sandbox.run("status --talosconfig reader").ok().prints("v1.13.9").prints("leader").prints("was not asked");
        sandbox.run("status --talosconfig reader --kubeconfig kube").ok().prints("v1.35.2").lacks("was not asked");
        sandbox.run(&format!("{REBOOT} --talosconfig operator --kubeconfig kube")).ok().says("rebooted");
        let _ = std::fs::remove_file(sandbox.path("secrets.yaml"));
    }
    sandbox.run("etcd snapshot --talosconfig backup").ok().says("is not encrypted");
}

#[test]
fn what_a_file_cannot_do_is_said_before_anything_is_done() {
    let mut lab = lab();
    let other = Sandbox::project("talos: v1.13.9\ncontract: v1.13\nkubernetes: v1.35.2\nnodes: []");
    lab.sandbox.write("other", other.run("talosconfig").ok().stdout);
    lab.sandbox.set_env("TALOSCONFIG", "other");
    lab.sandbox.set_env("KUBECONFIG", "nowhere");
    let sandbox = &lab.sandbox;
    sandbox.run("status").ok().prints("v1.35.2");
    sandbox.run("status --talosconfig other").failed().prints("check that the context `lab` of other is for this");
    insta::assert_snapshot!(sandbox.run(&format!("{REBOOT} --talosconfig reader --kubeconfig kube")), @r"
    exit: 1
    -- stderr
    error[talosconfig]: `reboot` needs the role os:operator, and the context `lab` of reader has os:reader
     |
     = help: `talforge talosconfig --roles os:operator` issues one
    ");
    sandbox.run("status --talosconfig backup").failed().says("needs the role os:reader");
    sandbox.run("etcd snapshot --talosconfig reader").failed().says("needs the role os:etcd:backup");
    sandbox.run("etcd snapshot --copy --talosconfig backup").failed().says("needs the role os:admin");
    sandbox.run("reset -n w-1 --talosconfig operator").failed().says("needs the role os:admin");
    sandbox.run(&format!("{REBOOT} --talosconfig operator")).failed().says("add `--kubeconfig FILE`");
    for command in ["plan --talosconfig reader", "apply --talosconfig operator", "up --kubeconfig kube"] {
        sandbox.run(command).exits(2).says("needs the secrets bundle");
    }
    for command in ["talosconfig", "kubeconfig"] {
        sandbox.run(&format!("{command} --lifetime 1ns --out old --force")).ok();
        sandbox.run(&format!("status --{command} old")).failed().says("the client certificate in old expired at");
    }
    sandbox.run("kubeconfig --groups a").exits(2);
    sandbox.run("kubeconfig --user ana --groups a,system:masters").ok().says("an administrator's");
    sandbox.run("kubeconfig --user ana --groups a,b,c --out ana").ok();
    sandbox.run(&format!("{REBOOT} --kubeconfig ana")).failed().says("(403)").says("RBAC");

    sandbox.write(".sops.yaml", format!("creation_rules: [{{age: {}, encrypted_regex: ^address$}}]", stranger()));
    sandbox.run("secrets encrypt talforge.yaml").ok();
    sandbox.run("status --talosconfig reader").failed().says("`address` is encrypted");
}

#[test]
fn keep_removes_only_this_clusters_older_snapshots() {
    let lab = lab();
    let sandbox = &lab.sandbox;
    sandbox.write("backups/README", "");
    let take = |arguments: &str| sandbox.run(&format!("etcd snapshot backups --json {arguments}")).ok().json();
    let first = take("")["path"].as_str().unwrap().to_owned();
    let tag = first.rsplit('-').next().unwrap().trim_end_matches(".db");
    let name = |year: u32, rest: &str| format!("backups/etcd-{year}0101T000000Z-0123abcd{rest}");
    let old = [name(2001, &format!("-{tag}.db.age")), name(2002, &format!("-{tag}.db"))];
    let others = [
        name(2003, &format!("-{tag}.db")),
        name(2000, ".db"),
        name(2000, "-0123456789ab.db"),
        name(2000, &format!("-{tag}.db.bak")),
        name(2000, &format!("-{tag}.db/inside")),
        name(2999, &format!("-{tag}.db")),
        take("--copy")["path"].as_str().unwrap().to_owned(),
    ];
    remove(sandbox, &first);
    for path in old.iter().chain(&others) {
        sandbox.write(path, "");
    }
    sandbox.run("etcd snapshot backups --keep 1 -n w-1").failed();
    let saved = take("--keep 2 --talosconfig backup");
    assert_eq!(saved["removed"], serde_json::json!(old));
    assert!(old.iter().all(|path| !sandbox.path(path).exists()));
    assert!(others.iter().all(|path| sandbox.path(path).exists()));
    assert!(sandbox.path(saved["path"].as_str().unwrap()).exists());
    for arguments in ["--keep 0", "e.db --keep 1", "- --keep 1", "--copy --keep 1"] {
        sandbox.run(&format!("etcd snapshot {arguments}")).exits(2);
    }
}

#[test]
fn a_rollback_needs_its_flag_and_its_words() {
    let lab = Lab::ready();
    let sandbox = &lab.sandbox;
    sandbox.run("etcd snapshot e.db").ok();
    let command = "etcd recover e.db --roll-back --yes";
    sandbox.run(command).failed().says("add `--allow bootstrap,wipe`");
    sandbox.run(&format!("{command} --allow wipe,bootstrap --age {}", stranger())).ok().says("-cp-1.db.age");
    sandbox.run(&format!("{command} --allow wipe,bootstrap")).ok().says("--again").lacks("wipe etcd's data");
}
