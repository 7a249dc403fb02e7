//! `talforge migrate`.

use crate::secrets::give_key;
use crate::support::Sandbox;

const PROJECT: &str = "talos: v1.14.1\ncontract: v1.12\nkubernetes: v1.35.4\ndisk: /dev/sda\nnodes:
  - {name: cp-1, role: controlplane}\n  - {name: w-1, role: worker}\n";

#[test]
fn shows_the_diff_and_writes_only_when_told() {
    let sandbox = Sandbox::project(PROJECT);
    sandbox.write("fragments/all/labels.yaml", "machine:\r\n  nodeLabels: {a: b}\r\n").commit();
    sandbox.run("migrate --contract 1.14 --dry-run").ok().prints("+kind: KubeNodeConfig").prints("+contract: v1.14");
    sandbox.run("migrate --contract v1.14").failed().prints("-  nodeLabels").says("add `--yes`");
    assert_eq!(sandbox.git("status --short").stdout, "");

    let report = sandbox.run("migrate --contract v1.14 -n w-1 --yes --json").ok().json();
    assert_eq!((&report["nodes"][0], &report["written"]), (&"w-1".into(), &true.into()));
    assert!(sandbox.read("fragments/all/labels.v1.14.yaml").ends_with("labels: {a: b}\r\n"));
    sandbox.run("render -n cp-1").ok().prints("nodeLabels");
    sandbox.run("migrate --contract v1.14 --yes").ok().says("Moved 1 node");
    sandbox.run("migrate --contract v1.14").ok().says("Nothing to do");
    sandbox.run("validate").ok();
}

#[test]
fn what_was_encrypted_stays_encrypted_under_its_new_key() {
    let sandbox = Sandbox::project(&format!("{PROJECT}vars: {{password: marker-in-project}}\n"));
    let rule = format!("{{age: {}, encrypted_regex: ^(password|contents|aescbc.*)$}}", give_key(&sandbox));
    let aescbc = "bWFya2VyLW1hcmtlci1tYXJrZXItbWFya2VyLW1hcms=";
    sandbox.write(".sops.yaml", format!("creation_rules: [{rule}]\n"));
    let fragments = [
        ("all/registry", "machine: {registries: {config: {a.example: {auth: {username: me, password: marker-a}}}}}\n"),
        ("all/manifest", "cluster: {inlineManifests: [{name: token, contents: marker-b}]}\n"),
        ("controlplane/key", &format!("cluster: {{aescbcEncryptionSecret: {aescbc}}}\n")),
    ];
    for (name, text) in fragments {
        sandbox
            .write(format!("fragments/{name}.yaml"), text)
            .run(&format!("secrets encrypt fragments/{name}.yaml"))
            .ok();
    }
    sandbox.run("secrets encrypt talforge.yaml secrets.yaml").ok();
    let bundle = sandbox.run("secrets decrypt --json").ok().json();
    let secretbox = bundle["secrets"]["secretboxencryptionsecret"].as_str().unwrap();

    sandbox.run("migrate --contract v1.14 --yes").ok().lacks("marker").lacks(aescbc).lacks(secretbox);
    sandbox.commit();
    let committed = sandbox.git("show HEAD").lacks("marker").lacks(aescbc).lacks(secretbox);
    committed.prints("username: me").prints("contract: v1.14");
    let rendered = sandbox.run("render -n cp-1").ok().prints("marker-a").prints("manifest: marker-b").stdout;
    let words = rendered.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains(&format!("name: key2 secret: {secretbox} - aescbc: keys: - name: key1 secret: {aescbc}")));
}
