//! Secrets from commands, the environment and references.

#![cfg(unix)]

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::time::Duration;

use insta::assert_snapshot;

use crate::support::{Output, Sandbox};

const SECRET: &str = "correct-horse-battery";
const TEMPLATE: &str = "machine: {env: {TOKEN: '{{ vars.TOKEN }}'}}\n";

/// A stand-in for 1Password's `op inject`. It counts its calls, and has only the vault `lab`.
const OP: &str = r#"echo >> calls
input=$(cat)
case $input in *op://other/*) echo "\"other\" isn't a vault: could not resolve other/node/token" >&2; exit 1 ;; esac
printf '%s\n' "$input" | sed -E 's#\{\{ op://lab/[^}]*/empty \}\}##; s#\{\{ op://lab/[^}]*/([a-z]+) \}\}#\1: [correct-horse-battery#'"#;

fn project(settings: &str) -> Sandbox {
    let mut sandbox = Sandbox::project(&format!(
        "talos: v1.13.9\ncontract: v1.13\nkubernetes: v1.35.4\ndisk: /dev/sda\n{settings}\n\
         nodes: [{{name: cp, role: controlplane, address: 10.0.0.10}}, {{name: w, role: worker}}]\n"
    ));
    sandbox.set_env("PATH", &format!("{}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap()));
    sandbox
}

pub fn program(sandbox: &Sandbox, name: &str, script: &str) {
    let path = format!("bin/{name}");
    sandbox.write(&path, format!("#!/bin/sh\n{script}\n"));
    std::fs::set_permissions(sandbox.path(path), std::fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn a_bundle_from_a_command_or_a_variable_gives_the_same_configs_and_is_asked_for_once() {
    let mut sandbox = project("secrets: secrets.yaml");
    let expected = sandbox.run("render -n cp").ok().stdout;
    program(&sandbox, "store", "echo >> calls; cat secrets.yaml");
    sandbox.edit("talforge.yaml", "secrets.yaml", "{command: [store]}");
    assert_eq!((sandbox.run("render -n cp").ok().stdout, sandbox.read("calls")), (expected.clone(), "\n".into()));

    sandbox.edit("talforge.yaml", "command: [store]", "env: BUNDLE");
    sandbox.run("render -n cp").failed().says("the variable BUNDLE is not set");
    sandbox.set_env("BUNDLE", &sandbox.read("secrets.yaml"));
    assert_eq!(sandbox.run("render -n cp").ok().stdout, expected);
}

#[test]
fn a_command_that_gives_no_secret_is_an_error_that_quotes_none() {
    let mut sandbox = project("secretVars: [{command: [store, correct-horse]}]");
    sandbox.write("fragments/all/a.yaml.j2", TEMPLATE);
    sandbox.run("render -n w").failed().says("`store` is not installed");
    for (script, message) in [
        ("echo TOKEN: $1-battery; echo $1-battery: permission denied >&2; exit 2", "`store` was denied access"),
        ("true", "the output of `store` is empty"),
        ("yes $1-battery", "prints more than the limit"),
        ("echo TOKEN: [$1-battery", "the output of `store`"),
        ("echo $1-battery", "the output of `store`"),
        ("kill -9 $$", "`store` failed"),
    ] {
        program(&sandbox, "store", script);
        sandbox.run("render -n w").failed().says(message).lacks(SECRET);
    }
    program(&sandbox, "store", "exec sleep 60");
    sandbox.set_env("TALFORGE_STORE_TIMEOUT", "200ms");
    sandbox.run("render -n w").failed().says("did not finish within 0.2 s");
}

#[test]
fn all_references_take_one_call_and_their_values_stay_text_and_secret() {
    let sandbox = project("references: [op]\nvars: {TOKEN: op://lab/node/variable}");
    program(&sandbox, "op", OP);
    sandbox.write("fragments/all/a.yaml.j2", TEMPLATE);
    sandbox.write("fragments/worker/b.yaml", "machine: {env: {URL: 'https://op://lab/my/word@host'}}\n");
    sandbox.write("fragments/controlplane/c.yaml", "machine:\n  env:\n    OWN: op://lab/my node/whole\n");
    sandbox.run("render --out out").ok().lacks(SECRET);
    assert_eq!(sandbox.read("calls"), "\n");
    assert!(sandbox.read("out/w.yaml").contains(&format!("URL: 'https://word: [{SECRET}@host'")));
    for value in ["TOKEN: 'variable", "OWN: 'whole"] {
        assert!(sandbox.read("out/cp.yaml").contains(&format!("{value}: [{SECRET}'")));
    }
    for command in ["render -n w --redact --resolve", "explain -n cp machine.env --resolve"] {
        sandbox.run(command).ok().prints("TOKEN").lacks(SECRET);
    }
}

#[test]
fn a_reference_that_gives_nothing_is_named_by_its_line() {
    let sandbox = project("references: [op]");
    program(&sandbox, "op", OP);
    sandbox.write("fragments/all/a.yaml", "machine:\n  env:\n    A: op://lab/node/a\n    B: op://other/node/token\n");
    assert_snapshot!(sandbox.run("render -n w"), @r"
    exit: 1
    -- stderr
    error[store]: `op` did not find what was asked for (exit status: 1)
     --> fragments/all/a.yaml:4:8
      |
    4 |     B: op://other/node/token
      |        ^^^^^^^^^^^^^^^^^^^^^
      |
      = node: w
      = help: its own message is shown only at a terminal, since it may quote a secret
    ");
    sandbox.edit("fragments/all/a.yaml", "other/node/token", "lab/node/empty");
    sandbox.run("render -n w").failed().says("gives an empty value").says("a.yaml:4");
}

#[test]
fn a_bundle_s_values_can_be_references_for_vals() {
    let sandbox = project("references: [vals]");
    let expected = sandbox.run("render -n w").ok().stdout;
    let token = talforge_secrets::bundle::read(&sandbox.path("secrets.yaml")).unwrap().trustd_token;
    sandbox.edit("secrets.yaml", &token, "ref+vault://lab#/token");
    // A stand-in for `vals eval -f -`.
    program(&sandbox, "vals", &format!("[ \"$*\" = 'eval -f -' ] && sed 's|ref+vault://lab#/token|{token}|'"));
    assert_eq!(sandbox.run("render -n w").ok().stdout, expected);

    program(&sandbox, "vals", "cat");
    sandbox.run("render -n w").failed().says("`vals` does not take this for a reference");
    program(&sandbox, "vals", "sed 's|ref+.*|{a: correct-horse-battery}|'");
    sandbox.run("render -n w").failed().says("name one field of the secret").lacks(SECRET);
}

#[test]
fn a_review_runs_nothing_and_says_that_it_is_partial() {
    let sandbox = project("references: [op, vals]\nsecrets: {command: [store]}\nsecretVars: [{command: [store]}]");
    ["store", "op", "vals"].iter().for_each(|name| program(&sandbox, name, "touch ran"));
    sandbox.write("fragments/all/a.yaml.j2", TEMPLATE);
    sandbox.write("fragments/all/b.yaml", "machine: {env: {A: op://lab/node/a, B: 'ref+vault://lab#/b'}}\n");
    std::fs::remove_file(sandbox.path("secrets.yaml")).unwrap();
    sandbox.commit();
    sandbox.edit("fragments/all/b.yaml", "node/a", "node/c");
    sandbox.run("diff HEAD").ok().prints("machine.env.A");
    for command in ["explain -n w", "render -n w --redact", "validate --recursive"] {
        sandbox.run(command).ok();
    }
    assert_snapshot!(sandbox.run("validate"), @r"
    exit: 0
    -- stderr
    note[partial]: the output of `store` is asked for only with --resolve, so placeholders stand in; the result is partial
    note[partial]: the value of a reference is asked for only with --resolve, so placeholders stand in; the result is partial
    2 nodes: valid (partial: checked without some secrets)
    ");
    assert!(!sandbox.path("ran").exists());
    sandbox.run("validate --resolve").failed();
    assert!(sandbox.path("ran").exists());
}

#[test]
fn without_references_one_is_left_as_it_is() {
    let sandbox = project("");
    sandbox.write("fragments/all/a.yaml", "machine: {env: {A: op://lab/node/a}}\n");
    sandbox.run("render -n w").ok().prints("A: op://lab/node/a");
    sandbox.run("validate").ok().says("warning[secret-unresolved]").says("`references`");
}

#[test]
#[ignore = "needs vault"]
fn real_vault_gives_the_bundle_and_variables() {
    let mut sandbox = project("secrets: secrets.yaml");
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    sandbox.set_env("VAULT_ADDR", &format!("http://{address}"));
    sandbox.set_env("VAULT_TOKEN", "root");
    let mut server = sandbox.program("vault");
    server.args(["server", "-dev", "-dev-root-token-id=root", &format!("-dev-listen-address={address}")]);
    let server = Server(server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    let put = format!("kv put secret/lab TOKEN={SECRET} bundle=@secrets.yaml");
    let is_stored = (0..600).any(|_| {
        std::thread::sleep(Duration::from_millis(200));
        Output::of(sandbox.program("vault").args(put.split(' '))).code == Some(0)
    });
    assert!(is_stored, "vault has not started");

    sandbox.write("fragments/all/a.yaml", format!("machine: {{env: {{TOKEN: {SECRET}}}}}"));
    let expected = sandbox.run("render -n cp").ok().stdout;
    for name in ["secrets.yaml", "fragments/all/a.yaml"] {
        std::fs::remove_file(sandbox.path(name)).unwrap();
    }
    sandbox.write("fragments/all/a.yaml.j2", TEMPLATE).edit(
        "talforge.yaml",
        "secrets.yaml",
        "{command: [vault, kv, get, -field=bundle, secret/lab]}\n\
         secretVars: [{command: [vault, kv, get, -format=json, -field=data, secret/lab]}]",
    );
    assert_eq!(sandbox.run("render -n cp").ok().stdout, expected);

    sandbox.edit("talforge.yaml", "data, secret/lab", "data, secret/other");
    sandbox.run("render -n cp").failed().says("`vault` did not find what was asked for");
    sandbox.set_env("VAULT_TOKEN", "wrong");
    sandbox.run("render -n cp").failed().says("`vault` was denied access");
    drop(server);
    sandbox.run("render -n cp").failed().says("`vault` did not reach its store");
}

struct Server(std::process::Child);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs script, from util-linux"]
fn real_terminal_lets_a_command_ask_for_a_password() {
    let sandbox = project("secretVars: [{command: [store]}]");
    sandbox.write("fragments/all/a.yaml.j2", TEMPLATE);
    program(&sandbox, "store", "printf 'Password: ' >&2; read -r word; echo TOKEN: $word-battery");
    let command =
        format!("echo correct-horse | script -qec '{} render --out out' /dev/null", env!("CARGO_BIN_EXE_talforge"));
    Output::of(sandbox.program("sh").args(["-c", &command])).ok().prints("Password: ").lacks(SECRET);
    assert!(sandbox.read("out/w.yaml").contains(SECRET));
}
