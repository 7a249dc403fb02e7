//! A marker is planted in every kind of secret, and must come out of no command that redacts.

use talforge_config::go::base64;
use talforge_secrets::bundle;

use super::{NODES, VERSIONS, encrypt, lab, write_encrypted};
use crate::support::{HEAD, Sandbox};

const MARKER: &str = "m4rk3r";

const TEMPLATE: &str = "\
machine:
  env:
    WHOLE: {{ vars.token }}
    INSIDE: TS_AUTHKEY={{ vars.token }} --verbose
    UPPER: {{ vars.token | upper }}
    ENCODED: {{ vars.token | b64encode }}
    PART: x{{ vars.token[:7] }}
    PIN: pin-{{ vars.pin }}
    JSON: 'x{{ vars.nested | tojson }}'
    IN_PLACE: {{ vars.password }}
    FROM_OTHERS: {{ nodes[0].vars.password | reverse | reverse | upper }}
    HOST: {{ cluster.host | upper }}
    PLAIN_FILE: {{ vars.unencrypted }}
    {{ vars.token | upper | replace('-', '_') }}: as-a-key
  files:
    - op: create
      path: /var/pem
      content: |
        before
        {{ vars.pem | indent(8) }}
";

/// Secret fields in clear, and what replaces or deletes them.
const FIELDS: &str = "\
machine:
  registries: {config: {old.example: {auth: {username: me, password: SECRET-legacy}}, gone.example: {auth: {password: SECRET-gone}}}}
  env: {https_proxy: 'http://me:SECRET-proxy@proxy:3128'}
---
apiVersion: v1alpha1
kind: RegistryAuthConfig
name: r.example
username: me
password: SECRET-document
---
apiVersion: v1alpha1
kind: VolumeConfig
name: STATE
encryption: {provider: luks2, keys: [{slot: 0, static: {passphrase: SECRET-disk}}]}
";
const LATER: &str =
    "machine: {registries: {config: {old.example: {auth: {password: SECRET-later}}, gone.example: {$patch: delete}}}}";

/// Gives every text that must not be shown.
fn plant(lab: &Sandbox, generation: u32) -> Vec<String> {
    let secret = format!("{MARKER}{generation}");
    let (token, pin) = (format!("{secret}-token"), 73_519_000 + generation);
    let settings = format!("secretVars: [vars.sops.yaml, plain.yaml]\nvars: {{password: {secret}-place}}\n");
    let head = HEAD.replace("10.0.0.10", &format!("{secret}.example"));
    let versions =
        VERSIONS.replace("/dev/sda", &format!("/dev/{secret}")).replace("r.example", &format!("{secret}.r.example"));
    let nodes = NODES.replace("name: w-1,", &format!("name: w-1, hostname: {secret}-host, contract: v1.11,"));
    encrypt(
        lab.write("talforge.yaml", format!("{head}{versions}{nodes}{settings}")),
        "talforge.yaml",
        "^(endpoint|password|disk|image|hostname)$",
    );
    let vars =
        format!("token: {token}\npin: {pin}\nnested: {{a: ['{secret}\"x']}}\npem: |\n  {secret}\n  second {secret}\n");
    write_encrypted(lab, "vars.sops.yaml", &vars);
    lab.write("plain.yaml", format!("unencrypted: {secret}-plain"));
    let fragment = format!(
        "machine: {{env: {{SEALED: {secret}-fragment}}, certSANs: [{secret}.san]}}\n---\napiVersion: v1alpha1\nkind: LinkConfig\nname: {secret}\nmtu: 1400"
    );
    write_encrypted(lab, "fragments/all/sealed.yaml", &fragment);
    lab.write("fragments/all/template.yaml.j2", TEMPLATE);
    lab.write("fragments/all/fields.yaml", FIELDS.replace("SECRET", &secret));
    lab.write("fragments/final/later.yaml", LATER.replace("SECRET", &secret));

    let secrets = bundle::quick();
    write_encrypted(lab, "secrets.yaml", &bundle::to_yaml(&secrets));
    let mut hidden = vec![base64::encode(&token), pin.to_string()];
    for part in secrets.parts().into_iter().filter(|part| !part.text.is_empty()) {
        hidden.push(base64::encode(part.text));
        hidden.extend(part.text.lines().filter(|line| line.len() > 20 && !line.starts_with("-----")).map(String::from));
    }
    hidden
}

fn assert_hidden(lab: &Sandbox, hidden: &[String], command: &str, code: i32) {
    for command in [command.to_owned(), format!("{command} --json")].iter().take(if command.contains("--markdown") {
        1
    } else {
        2
    }) {
        let shown = lab.run(command).exits(code).to_string();
        assert!(!shown.to_lowercase().contains(MARKER), "{command}\n{shown}");
        assert!(!hidden.iter().any(|secret| shown.contains(secret)), "{command}\n{shown}");
    }
}

#[test]
fn no_command_that_redacts_shows_a_secret() {
    let lab = lab("");
    let mut hidden = plant(&lab, 1);
    lab.commit();
    hidden.extend(plant(&lab, 2));
    let clear = lab.run("render -n cp-1").ok().stdout;
    assert!(clear.to_lowercase().matches(MARKER).count() > 20, "{clear}");

    for node in ["cp-1", "w-1"] {
        assert_hidden(&lab, &hidden, &format!("render -n {node} --redact"), 0);
        assert_hidden(&lab, &hidden, &format!("explain -n {node}"), 0);
    }
    for command in ["validate", "diff HEAD", "diff HEAD --markdown"] {
        assert_hidden(&lab, &hidden, command, 0);
    }
    lab.run("render --redact --out out").ok();
    assert!(!lab.read("out/w-2.yaml").to_lowercase().contains(MARKER));
    assert!(lab.read("out/w-2.yaml").contains("INSIDE: TS_AUTHKEY=<redacted>\n"));
    lab.run("diff HEAD").ok().prints("machine.env.WHOLE: a secret changes");
}

#[test]
fn no_error_shows_a_secret() {
    let lab = lab("");
    let hidden = plant(&lab, 1);
    let faults = [
        ("type.yaml.j2", "machine: {time: {bootTimeout: {{ vars.token | upper }} }}".to_owned()),
        ("rule.yaml.j2", "machine: {kubelet: {nodeIP: {validSubnets: [{{ vars.token | upper }}] }}, nodeLabels: {a: {{ vars.pem }} }}".into()),
        ("tag.yaml.j2", "machine: {install: {image: 'r/i:{{ vars.token | upper }}'}}".into()),
        ("filter.yaml.j2", "a: {{ vars.token | upper | int }}".into()),
        ("file.yaml.j2", "a: {{ file(vars.token | upper) }}".into()),
        ("kind.yaml.j2", "apiVersion: v1alpha1\nkind: {{ vars.token | upper }}".into()),
        ("copy.yaml", format!("machine: {{oops: {MARKER}1-token}}")),
        ("typo.yaml", format!("apiVersion: v1alpha1\nkind: RegistryAuthConfig\nname: a\npasword: {MARKER}-typo")),
        ("field.yaml", format!("apiVersion: v1alpha1\nkind: WireguardConfig\nname: wg0\nprivateKey: {MARKER}-bad")),
        ("base64.yaml", format!("machine:\n  ca:\n    key: {MARKER}!")),
        ("syntax.yaml", format!("machine:\n  token: {MARKER}: x")),
    ];
    for (name, text) in faults {
        let path = format!("fragments/node/w-2/{name}");
        lab.write(&path, text);
        assert_hidden(&lab, &hidden, "validate -n w-2", 1);
        lab.write(&path, "");
    }
    write_encrypted(&lab, "fragments/node/w-2/sealed.yaml", &format!("machine: {{time: {{bootTimeout: {MARKER}}}}}"));
    assert_hidden(&lab, &hidden, "validate -n w-2", 1);
    lab.write("plain.yaml", format!("a: {MARKER}: b"));
    assert_hidden(&lab, &hidden, "validate", 1);
}

#[test]
fn a_manifest_hides_its_secrets_and_an_encrypted_one_is_decrypted() {
    let mut lab = lab("");
    lab.commit();
    let manifest = |value| format!("kind: ConfigMap\ndata: {{a: shown}}\n---\nkind: Secret\ndata: {{a: {value}}}\n");
    lab.write("clear.yaml", manifest(format!("{MARKER}-clear")));
    write_encrypted(&lab, "sealed.yaml", &format!("kind: Other\nspec: {MARKER}-sealed\n"));
    lab.write(
        "fragments/controlplane/manifests.yaml.j2",
        "cluster:\n  inlineManifests:\n    - {name: a, contents: {{ file('clear.yaml') }} }\n    - name: b\n      \
         contents: |\n        {{ file('sealed.yaml') | indent(8) }}\n",
    );
    lab.run("render -n cp-1").ok().prints(&format!("spec: {MARKER}-sealed"));
    lab.run("render -n cp-1 --redact").ok().prints("a: shown");
    for command in ["render -n cp-1 --redact", "explain -n cp-1", "diff HEAD", "diff HEAD --markdown"] {
        assert_hidden(&lab, &[], command, 0);
    }
    lab.write("fragments/controlplane/include.yaml.j2", "{% include 'sealed.yaml' %}");
    lab.run("validate").failed().says("sealed.yaml is encrypted, so it cannot be included");

    lab.write("fragments/controlplane/include.yaml.j2", "");
    lab.unset_env("SOPS_AGE_KEY");
    lab.run("validate").ok().says("fragment-skipped");
    lab.run("render -n cp-1").failed().says("no key");
}
