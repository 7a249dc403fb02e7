//! Every command that writes, killed by strace before each call that gives a file a name or takes one away.

#![cfg(target_os = "linux")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use talforge_boot::simulated::SimulatedFactory;

use crate::live::Lab;
use crate::secrets::give_key;
use crate::support::{Output, Sandbox};

/// strace counts each by itself. Those that a processor lacks are passed over.
const CALLS: [&str; 7] = ["rename", "renameat", "renameat2", "link", "linkat", "unlink", "unlinkat"];
/// `-----BEGIN` in base64, which every bundle, config and credential has.
const SECRET: &[u8] = b"LS0tLS1CRUdJT";
const MIGRATE: &str = "migrate --contract v1.14 --yes";

type Files = BTreeMap<PathBuf, Vec<u8>>;

fn project(contract: &str, settings: &str) -> Sandbox {
    let sandbox = Sandbox::project(&format!(
        "talos: v1.14.1\ncontract: {contract}\nkubernetes: v1.35.4\ndisk: /dev/sda\n{settings}\n\
         nodes: [{{name: cp, role: controlplane, address: 10.0.0.11}}, {{name: w, role: worker}}]\n"
    ));
    sandbox.write(".gitignore", "/secrets.yaml\n");
    sandbox
}

/// A project in which a migration adds, replaces and removes files, also in a folder that it shares with `../other`.
fn to_migrate() -> Sandbox {
    let sandbox = project("v1.13", "fragments: [../shared, fragments]");
    sandbox.write("fragments/all/a.yaml", "cluster: {apiServer: {extraArgs: {v: '2'}}}\n");
    sandbox.write("../shared/all/b.json", r#"{"machine": {"sysctls": {"a.b": "1"}}}"#);
    for name in ["talforge.yaml", "secrets.yaml"] {
        sandbox.write(format!("../other/{name}"), sandbox.read(name).replace(", fragments]", "]"));
    }
    sandbox
}

/// Everything in the sandbox but git's own folder.
fn files(sandbox: &Sandbox) -> Files {
    let (root, mut files) = (sandbox.path(".."), Files::new());
    let mut folders = vec![root.clone()];
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_file() {
                files.insert(path.strip_prefix(&root).unwrap().to_owned(), fs::read(path).unwrap());
            } else if !path.ends_with(".git") {
                folders.push(path);
            }
        }
    }
    files
}

fn restore(sandbox: &Sandbox, files: &Files) {
    let root = sandbox.dir().parent().unwrap().to_owned();
    for path in fs::read_dir(&root).unwrap().map(|entry| entry.unwrap().path()).filter(|path| !path.ends_with(".git")) {
        fs::remove_dir_all(path).unwrap();
    }
    fs::create_dir(sandbox.dir()).unwrap();
    for (path, content) in files {
        sandbox.write(root.join(path), content);
    }
}

/// The files that `git add -A` would take, each with whether it holds a secret in the clear.
fn seen_by_git(sandbox: &Sandbox) -> BTreeSet<(String, bool)> {
    let is_secret =
        |path: &str| fs::read(sandbox.path("..").join(path)).unwrap().windows(SECRET.len()).any(|it| it == SECRET);
    let listed = sandbox.git("-C .. ls-files --others --exclude-standard").stdout;
    listed.lines().filter(|path| !path.starts_with("home/")).map(|path| (path.to_owned(), is_secret(path))).collect()
}

/// False if the command ended before it made that call.
fn is_killed(sandbox: &Sandbox, arguments: &str, signal: &str, call: &str, count: usize) -> bool {
    let (trace, inject) = (format!("trace=?{call}"), format!("inject=?{call}:signal={signal}:when={count}"));
    // A shell's background job ignores SIGINT, and so would all that the tests start.
    let mut strace = sandbox.program("env");
    strace.args(["--default-signal=INT", "strace"]);
    strace.args(["-f", "-o", "/dev/null", "-e", &trace, "-e", &inject, env!("CARGO_BIN_EXE_talforge")]);
    let output = Output::of(strace.args(arguments.split_whitespace()));
    assert!(matches!(output.code, None | Some(0)), "{output}");
    output.code.is_none()
}

/// After each kill it calls `look`, and then runs the command again.
fn survives_kills(sandbox: &Sandbox, arguments: &str, look: impl Fn()) {
    sandbox.git("init -q ..");
    let (before, mut may_be_seen) = (files(sandbox), seen_by_git(sandbox));
    let [whole, another] = [0; 2].map(|_| {
        restore(sandbox, &before);
        sandbox.run(arguments).ok();
        files(sandbox)
    });
    may_be_seen.extend(seen_by_git(sandbox));
    let mut kills = 0;
    for call in CALLS {
        for count in 1.. {
            restore(sandbox, &before);
            if !is_killed(sandbox, arguments, "KILL", call, count) {
                break;
            }
            kills += 1;
            let case = format!("`{arguments}`, killed at {call} {count}");
            let mut seen = seen_by_git(sandbox);
            seen.retain(|file| !may_be_seen.contains(file) && !file.0.ends_with(".unfinished"));
            assert!(seen.is_empty(), "{case}: git would take {seen:?}");
            look();

            // A run that was only tidying up has done its work, which a second run may refuse to replace.
            let again = sandbox.run(arguments);
            assert!(again.code == Some(0) || call.starts_with("unlink"), "{case}:\n{again}");
            let is_empty_shell = |path: &Path| path.ends_with(".gitignore") && path.to_string_lossy().contains(".tmp/");
            let mut after = files(sandbox);
            after.retain(|path, _| !(call.starts_with("unlink") && is_empty_shell(path)));
            // In a folder that is there already, `userdata` also lists its own files.
            after.remove(Path::new("project/seed/.gitignore"));
            assert!(after.keys().eq(whole.keys()), "{case}: left {:?}\n{again}", after.keys());
            for (path, content) in &after {
                // New keys differ from run to run.
                let is_new = whole[path] != another[path] && before.get(path) != Some(content) && !content.is_empty();
                assert!(*content == whole[path] || is_new, "{case}: {} differs", path.display());
            }
        }
    }
    assert!(kills > 0, "`{arguments}` was never killed");
    restore(sandbox, &before);
}

#[test]
#[ignore = "needs strace"]
fn real_kills_leave_no_half_migrated_project() {
    let sandbox = to_migrate();
    let (files, render) = (files(&sandbox), |folder: &str| sandbox.run(&format!("-C {folder} render -n cp")));
    let old = [".", "../other"].map(|folder| render(folder).ok().stdout);
    sandbox.run(MIGRATE).ok();
    let new = render(".").ok().stdout;
    restore(&sandbox, &files);
    survives_kills(&sandbox, MIGRATE, || {
        for (folder, whole) in [(".", [&old[0], &new]), ("../other", [&old[1], &old[1]])] {
            let output = render(folder);
            if !whole.contains(&&output.stdout) {
                output.failed().says("error[unfinished]");
            }
        }
    });
}

#[test]
#[ignore = "needs strace"]
fn real_kills_of_the_undoing_and_other_signals_lose_nothing() {
    let sandbox = to_migrate();
    // Undoing brings this file back, which git is not meant to take for something left over.
    sandbox.git("init -q ..");
    sandbox.write("../shared/.gitignore", "b.json\n");
    for signal in ["INT", "TERM"] {
        assert!(is_killed(&sandbox, MIGRATE, signal, "rename,?renameat", 5));
        sandbox.run("validate").failed().says("error[unfinished]");
    }
    let half = files(&sandbox);
    insta::assert_snapshot!(sandbox.run("migrate --contract v1.14 --dry-run"), @r"
    exit: 1
    -- stderr
    error[unfinished]: `talforge migrate` has changed only some of its files, and left ./.talforge-migrate.unfinished
     |
     = help: unless it is still running, run `talforge migrate` again where it was started
    ");
    assert!(files(&sandbox) == half);
    survives_kills(&sandbox, MIGRATE, || {});
}

#[test]
#[ignore = "needs strace"]
fn real_kills_do_not_cost_a_later_edit() {
    let sandbox = to_migrate();
    assert!(is_killed(&sandbox, MIGRATE, "KILL", "rename,?renameat", 5));
    // One file that the migration has written, and one that it has not come to.
    sandbox.edit("../shared/all/b.yaml", "a.b", "a.c").edit("talforge.yaml", "name: lab", "name: edited");
    insta::assert_snapshot!(sandbox.run(MIGRATE), @r"
    exit: 1
    -- stderr
    error[unfinished]: cannot undo the unfinished `talforge migrate`: ./../shared/all/b.yaml has been edited since
     |
     = help: move that file away, run the command again, and repeat your edit; or put the files right yourself, and delete ./.talforge-migrate.unfinished
    ");
    assert!(sandbox.read("../shared/all/b.yaml").contains("a.c"));

    fs::remove_file(sandbox.path("../shared/all/b.yaml")).unwrap();
    sandbox.run(MIGRATE).ok().says("undone");
    sandbox.run("render -n cp").ok().prints("a.b").prints("clusterName: edited");
}

#[test]
#[ignore = "needs strace"]
fn real_kills_do_not_block_a_new_project() {
    // This contract needs no RSA key, which is slow to make.
    survives_kills(&Sandbox::new(), "init new --talos v1.14.1 --contract v1.6", || {});
    let sandbox = project("v1.13", "");
    sandbox.run("render --out configs").ok();
    survives_kills(&sandbox, "import cluster --from configs --out new", || {});
}

#[test]
#[ignore = "needs strace"]
fn real_kills_lose_no_secrets() {
    let sandbox = project("v1.6", "");
    give_key(&sandbox);
    sandbox.write("vars.yaml", "password: hunter2\n");
    survives_kills(&sandbox, "secrets encrypt secrets.yaml vars.yaml", || drop(sandbox.run("secrets expiry").ok()));
    sandbox.run("secrets encrypt").ok();
    survives_kills(&sandbox, "secrets decrypt --in-place", || drop(sandbox.run("secrets expiry").ok()));
    survives_kills(&sandbox, "secrets decrypt --out clear.yaml", || {});
    fs::remove_file(sandbox.path("secrets.yaml")).unwrap();
    survives_kills(&sandbox, "secrets generate", || {});
    fs::remove_dir_all(sandbox.path("../home")).unwrap();
    survives_kills(&sandbox, "secrets generate", || {});
}

#[test]
#[ignore = "needs strace"]
fn real_kills_show_git_no_config_or_credential() {
    let sandbox = project("v1.13", "");
    sandbox.write("../home/cp.yaml", sandbox.run("render -n cp").ok().stdout);
    sandbox.write("patch.yaml", "machine: {sysctls: {a.b: '1'}}\n");
    for arguments in [
        "render --out deep/configs",
        "userdata -n cp --out user-data",
        "userdata -n cp --format folder --out seed",
        "talosconfig --out talosconfig",
        "kubeconfig --out kubeconfig",
        "gen secrets --talos-version v1.6 -o new.yaml",
        "gen config lab https://10.0.0.10:6443 --with-secrets secrets.yaml",
        "machineconfig patch ../home/cp.yaml -p @patch.yaml -o patched.yaml",
    ] {
        survives_kills(&sandbox, arguments, || {});
    }
}

#[test]
#[ignore = "needs strace"]
fn real_kills_show_git_no_part_of_an_image() {
    let factory = SimulatedFactory::start();
    survives_kills(&project("v1.13", &format!("factory: {}", factory.url())), "image pull -n cp", || {});
}

#[test]
#[ignore = "needs strace"]
fn real_kills_show_git_no_part_of_a_snapshot() {
    let lab = crate::live::Lab::ready();
    survives_kills(&lab.sandbox, "etcd snapshot etcd.db", || {});
}

/// Machines cannot be put back as files can, so each kill has a cluster of its own.
#[test]
#[ignore = "needs strace"]
fn real_kills_of_a_rotation_lock_nobody_out() {
    const ROTATE: &str = "secrets rotate talos-ca --yes --allow rotate --settle 10ms --no-lock";
    let mut kills = 0;
    for call in CALLS {
        for count in 1.. {
            let Lab { sandbox, .. } = &Lab::ready();
            sandbox.write(".gitignore", "/secrets.yaml\n").git("init -q ..");
            sandbox.run("talosconfig --out talosconfig").ok();
            if !is_killed(sandbox, ROTATE, "KILL", call, count) {
                break;
            }
            kills += 1;
            let seen = seen_by_git(sandbox);
            assert!(seen.iter().all(|(_, is_secret)| !is_secret), "killed at {call} {count}: git would take {seen:?}");
            for command in ["status", ROTATE, "plan --exit-code", "status --talosconfig talosconfig"] {
                sandbox.run(command).ok();
            }
            let old = crate::rotation::bundles(sandbox).into_iter().filter(|name| name.contains("until"));
            let texts: Vec<String> = old.map(|name| sandbox.read(&name)).collect();
            assert!(texts.len() < 2 || texts[0] != texts[1], "killed at {call} {count}: the old bundle is kept twice");
        }
    }
    assert!(kills > 5, "it was killed only {kills} times");
}
