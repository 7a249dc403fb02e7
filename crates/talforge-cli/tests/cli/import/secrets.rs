//! What was encrypted stays encrypted, and no secret is written in clear.

use talforge_config::Source;
use talforge_secrets::bundle;
use talforge_secrets::sops::{self, Keys, Rule};

use super::topf::{IMPORT_TOPF, topf};
use super::{IMPORT_TALHELPER, NODES, files, rendered, talhelper};
use crate::support::{Output, Sandbox};

/// Made for these tests. It protects nothing.
const KEY: &str = "AGE-SECRET-KEY-1S8LM2YTH4MLPD7XNYZ55Q6DY2ZCNPNE0CGXJ2HE8JYRWPSXYZQZSAT07QL";

fn rule() -> Rule {
    Rule::age(Keys::parse(KEY).recipients())
}

fn encrypt(sandbox: &Sandbox, path: &str, rule: &Rule) {
    sandbox.write(path, sops::encrypt(&Source::new(path, sandbox.read(path)), rule).unwrap());
}

#[track_caller]
fn assert_nowhere(sandbox: &Sandbox, output: &Output, secrets: &[&str]) {
    let everything = format!("{:?}{output}", files(sandbox, "new"));
    for secret in secrets {
        assert!(!everything.contains(secret), "{secret} is in clear in {everything}");
    }
}

fn encrypted_talhelper() -> Sandbox {
    let rest = "patches:
  - '@as-is.sops.yaml'
  - '@with-variable.sops.yaml'
  - 'machine: {env: {A: \"${TOKEN}\", B: \"{{ env `TOKEN` | sha256sum | trunc 12 }}\"}}'
  - 'machine: {env: {SHELL_VALUE: \"${FROM_SHELL}\"}}'
nodes:
  - {hostname: 'cp-1.${DOMAIN}', ipAddress: '${ADDRESS}', controlPlane: true, installDisk: /dev/sda}
";
    let mut sandbox = talhelper("v1.11.6", rest);
    sandbox.edit("old/talconfig.yaml", "clusterName: lab", "clusterName: ${NAME}");
    sandbox.write(
        "old/talenv.yaml",
        "TOKEN: hunter2hunter2\nDOMAIN: hidden.example\nADDRESS: 10.7.7.7\nNAME: nobodyknows\n",
    );
    sandbox.write("old/as-is.sops.yaml", "machine: {env: {C: swordfish}}\n");
    sandbox.write("old/with-variable.sops.yaml", "machine: {env: {D: 'marlin-${TOKEN}'}}\n");
    for file in ["talsecret.yaml", "talenv.yaml", "as-is.sops.yaml", "with-variable.sops.yaml"] {
        encrypt(&sandbox, &format!("old/{file}"), &rule());
    }
    sandbox.set_env("SOPS_AGE_KEY", KEY);
    sandbox.set_env("FROM_SHELL", "injected-value");
    sandbox
}

#[test]
fn talhelpers_encrypted_values_stay_encrypted() {
    let mut sandbox = encrypted_talhelper();
    let output = sandbox.run(IMPORT_TALHELPER).ok();
    sandbox.unset_env("FROM_SHELL");
    let machine = &rendered(&sandbox, "cp-1")["machine"];
    assert_eq!(machine["network"]["hostname"], "cp-1.hidden.example");
    assert_eq!([&machine["env"]["D"], &machine["env"]["SHELL_VALUE"]], ["marlin-hunter2hunter2", "injected-value"]);
    let (digest, token) = (machine["env"]["B"].as_str().unwrap(), bundle::placeholder().trustd_token);
    let secrets = [
        "hunter2",
        "hidden.example",
        "10.7.7.7",
        "nobodyknows",
        "swordfish",
        "marlin",
        "injected-value",
        digest,
        &token,
    ];
    assert_nowhere(&sandbox, &output, &secrets);
    let written = files(&sandbox, "new");
    assert_eq!(written["secrets.sops.yaml"], sandbox.read("old/talsecret.yaml"));
    assert_eq!(written["fragments/all/10-as-is.sops.yaml"], sandbox.read("old/as-is.sops.yaml"));

    sandbox.unset_env("SOPS_AGE_KEY");
    sandbox.run("-C new validate").ok().says("partial");
}

#[test]
#[ignore = "needs sops"]
fn real_sops_opens_every_encrypted_file_of_an_import() {
    let sandbox = encrypted_talhelper();
    sandbox.run(IMPORT_TALHELPER).ok();
    let encrypted =
        files(&sandbox, "new").into_keys().filter(|path| path.contains(".sops.") || path == "talforge.yaml");
    let decrypt = |path| Output::of(sandbox.program("sops").args(["decrypt", &format!("new/{path}")])).ok().stdout;
    let clear: String = encrypted.map(decrypt).collect();
    for value in ["name: nobodyknows", "address: 10.7.7.7", "marlin-hunter2hunter2", "injected-value"] {
        assert!(clear.contains(value), "{value}");
    }
}

#[test]
fn topfs_encrypted_data_stays_encrypted() {
    let mut sandbox = topf("1.12.6", "data:\n  registry:\n    user: puller\n    # hide\n    password: swordfish\n");
    sandbox.write(
        "old/all/10-env.yaml.tpl",
        "machine:\n  env:\n    A: {{ .Data.registry.user }}:{{ .Data.registry.password }}\n",
    );
    encrypt(&sandbox, "old/topf.yaml", &rule().marked("hide"));
    sandbox.set_env("SOPS_AGE_KEY", KEY);
    let output = sandbox.run(IMPORT_TOPF).ok();
    assert_nowhere(&sandbox, &output, &["swordfish", &bundle::placeholder().trustd_token]);
    assert!(sandbox.read("new/talforge.yaml").contains("user: puller"));
    assert_eq!(rendered(&sandbox, "w-1")["machine"]["env"]["A"], "puller:swordfish");
}

#[test]
fn without_a_key_a_bundle_moves_unread_and_variables_stop_the_import() {
    let sandbox = talhelper("v1.11.6", NODES);
    encrypt(&sandbox, "old/talsecret.yaml", &rule());
    sandbox.run(IMPORT_TALHELPER).ok().says("copied unread");
    assert_eq!(sandbox.read("new/secrets.sops.yaml"), sandbox.read("old/talsecret.yaml"));

    encrypt(sandbox.write("old/talenv.sops.yaml", "A: b\n"), "old/talenv.sops.yaml", &rule());
    sandbox.run("import talhelper old --out other").failed().says("no key at hand");
}

#[test]
fn with_nobody_to_encrypt_for_secrets_are_kept_out_of_git() {
    let sandbox = talhelper("v1.11.6", NODES);
    let secrets = talforge_config::Secrets {
        aescbc_secret: "b2xkZXIta2V5LW9sZGVyLWtleS1vbGRlci1rZXktb2w=".into(),
        ..bundle::placeholder()
    };
    sandbox.write("old/talsecret.yaml", bundle::to_yaml(&secrets));
    sandbox.run(IMPORT_TALHELPER).ok().says("kept out of git");
    let cluster = &rendered(&sandbox, "cp-1")["cluster"];
    assert_eq!(
        [&cluster["aescbcEncryptionSecret"], &cluster["secretboxEncryptionSecret"]],
        [&secrets.aescbc_secret, &secrets.secretbox_secret]
    );
    for (path, _) in files(&sandbox, "new").iter().filter(|(_, text)| text.contains(&secrets.aescbc_secret)) {
        let path = sandbox.path("new").join(path);
        let list = std::fs::read_to_string(path.with_file_name(".gitignore")).unwrap();
        assert!(list.contains(path.file_name().unwrap().to_str().unwrap()) && talforge_fs::is_private(&path));
    }
}

#[test]
fn a_missing_bundle_is_never_made_up() {
    let sandbox = talhelper("v1.11.6", NODES);
    std::fs::rename(sandbox.path("old/talsecret.yaml"), sandbox.path("elsewhere.yaml")).unwrap();
    sandbox.run(IMPORT_TALHELPER).failed().says("--secrets FILE");
    assert!(!sandbox.path("new/secrets.yaml").exists());
    sandbox.run("import talhelper old --out other --secrets elsewhere.yaml").ok();
}
