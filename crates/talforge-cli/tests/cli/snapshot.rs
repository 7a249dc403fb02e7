//! Where snapshots of etcd go, and who can open them.

use crate::live::Lab;
use crate::secrets::{give_key, run, stranger};
use crate::support::Sandbox;

/// What `etcd recover` says of a healthy cluster, once it has opened and checked the snapshot.
const OPENED: &str = "etcd has a quorum";

fn is_age(bytes: &[u8]) -> bool {
    bytes.starts_with(b"age-encryption.org/")
}

/// Gives its path, and whether it is encrypted.
fn take(sandbox: &Sandbox, arguments: &str) -> (String, bool) {
    let json = sandbox.run(&format!("etcd snapshot --json {arguments}")).ok().json();
    let path = json["path"].as_str().unwrap().to_owned();
    let is_encrypted = is_age(&std::fs::read(sandbox.path(&path)).unwrap());
    assert_eq!(json["encrypted"], is_encrypted);
    (path, is_encrypted)
}

#[test]
fn a_snapshot_stays_out_of_git_wherever_it_goes() {
    let lab = Lab::ready();
    let sandbox = &lab.sandbox;
    sandbox.write("backups/README", "").commit();
    for destination in ["", "etcd.db", "backups", "new/etcd.db", "../home/etcd.db"] {
        assert!(!take(sandbox, destination).1);
    }
    assert!(!sandbox.git("status --short --untracked-files").stdout.contains("etcd"));
    assert!(!sandbox.path("../home/.gitignore").exists());
}

#[test]
fn a_snapshot_is_encrypted_like_the_bundle() {
    let lab = Lab::ready();
    let sandbox = &lab.sandbox;
    let (own, teammate) = (give_key(sandbox), stranger());
    sandbox.run(&format!("secrets encrypt --age {teammate},{own}")).ok();
    for (arguments, expected) in [("", true), ("etcd.db", true), ("clear.db --no-encrypt", false)] {
        let (path, is_encrypted) = take(sandbox, arguments);
        assert_eq!(is_encrypted, expected, "{arguments}");
        sandbox.run(&format!("etcd recover {path}")).failed().says(OPENED);
    }
    sandbox.run("etcd snapshot").ok().says(&format!("encrypted like the bundle, for {teammate}, {own}."));
    take(sandbox, &format!("theirs.db --age {teammate}"));
    sandbox.run("etcd recover theirs.db").failed().says("none of the age keys");

    let piped = sandbox.command().args(["etcd", "snapshot", "-"]).output().unwrap();
    assert!(!is_age(&piped.stdout) && String::from_utf8_lossy(&piped.stderr).contains("is not encrypted"));

    sandbox.edit("talforge.yaml", "talos: v1.13.9", "talos: v1.14.1");
    sandbox.run("apply --yes --allow upgrade --settle 10ms").ok().says("like the bundle").says(".db.age");
}

#[test]
#[cfg(unix)]
fn recover_asks_the_key_command() {
    let mut lab = Lab::ready();
    let (sandbox, key) = (&mut lab.sandbox, talforge_secrets::sops::Keys::generate());
    sandbox.write("my key.txt", &key);
    take(sandbox, &format!("e.age --age {}", talforge_secrets::sops::Keys::parse(&key).recipients()[0]));
    // There is no `sops` on this path.
    sandbox.set_env("PATH", "nowhere");
    sandbox.set_env("SOPS_AGE_KEY_CMD", "/bin/cat missing.txt");
    sandbox.run("etcd recover e.age").failed().says("SOPS_AGE_KEY_CMD ended with exit status: 1");
    sandbox.set_env("SOPS_AGE_KEY_CMD", "/bin/cat 'my key.txt'");
    sandbox.run("etcd recover e.age").failed().says(OPENED);
}

#[test]
#[ignore = "needs sops, age and gpg"]
fn real_age_and_sops_open_a_snapshot() {
    let lab = Lab::ready();
    let sandbox = &lab.sandbox;
    take(sandbox, &format!("e.age --age {}", give_key(sandbox)));
    run(sandbox, "age -d -i ../home/.config/sops/age/keys.txt -o e.db e.age");
    sandbox.run("etcd recover e.db").failed().says(OPENED);

    let fingerprint = crate::secrets::give_pgp_key(sandbox);
    sandbox.write(".sops.yaml", format!("creation_rules: [{{pgp: '{fingerprint}'}}]\n"));
    sandbox.run("secrets encrypt").ok();
    assert!(take(sandbox, "pgp.age").1);
    sandbox.run("etcd recover pgp.age").failed().says(OPENED);
    run(sandbox, "gpgconf --kill gpg-agent");
}
