use std::fs;
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use super::{NODES, lab};
use crate::support::{Output, Sandbox};

fn listing(lab: &Sandbox, folder: &str) -> Vec<String> {
    let names = fs::read_dir(lab.path(folder)).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.collect();
    names.sort();
    names
}

#[test]
fn configs_go_into_a_folder_that_is_private_and_out_of_git() {
    let lab = lab("");
    lab.commit();
    lab.run("render --out out/lab").ok().says("Wrote 3 configs");
    assert_eq!(listing(&lab, "out/lab"), [".gitignore", "cp-1.yaml", "w-1.yaml", "w-2.yaml"]);
    #[cfg(unix)]
    assert_eq!(fs::metadata(lab.path("out/lab/w-1.yaml")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(lab.read("out/lab/w-1.yaml"), lab.run("render -n w-1").ok().stdout);
    assert_eq!(lab.git("status --porcelain").stdout, "");

    lab.write("mixed/notes.md", "mine");
    lab.run("render --role worker --out mixed").ok();
    assert_eq!(lab.git("status --porcelain -uall").stdout, "?? mixed/.gitignore\n?? mixed/notes.md\n");
}

#[cfg(unix)] // On Windows, every file is replaced.
#[test]
fn only_files_that_differ_or_are_not_private_are_replaced() {
    let lab = lab("");
    let inodes = || {
        lab.run("render --out out").ok();
        ["cp-1", "w-1", "w-2"].map(|node| fs::metadata(lab.path(format!("out/{node}.yaml"))).unwrap().ino())
    };
    let before = inodes();
    lab.edit("out/w-1.yaml", "worker", "WORKER");
    fs::set_permissions(lab.path("out/w-2.yaml"), fs::Permissions::from_mode(0o644)).unwrap();
    let kept: Vec<_> = before.iter().zip(inodes()).map(|(before, after)| *before == after).collect();
    assert_eq!(kept, [true, false, false]);
}

#[test]
fn standard_output_takes_one_node() {
    let lab = lab("");
    lab.run("render --role controlplane").ok().prints("hostname: cp-1\n");
    assert_eq!(lab.run("render").exits(2).says("--out DIR").stdout, "");
    lab.run("render -n cp1").failed().says("did you mean `cp-1`?");
    lab.run("render -n cp-1 --role worker").failed().says("no node matches");
    assert_eq!(lab.run("render --json").ok().json()["nodes"][2]["name"], "w-2");
}

#[test]
fn a_bad_project_gets_every_error_and_no_file_is_touched() {
    let lab = lab("");
    lab.run("render --out out").ok();
    let before = lab.read("out/w-2.yaml");
    lab.write("fragments/all/good.yaml", "machine: {sysctls: {a: b}}");
    lab.write("fragments/controlplane/typo.yaml", "machine:\n  kublet: {}\n");
    lab.write("fragments/node/w-1/label.yaml.j2", "machine:\n  nodeLabels:\n    zone: {{ vars.zone }}\n");
    lab.write("fragments/worker/route.yaml", "machine:\n  kubelet:\n    nodeIP:\n      validSubnets: [10.0.0.0/33]\n");
    lab.run("render --out new").failed();
    lab.edit("talforge.yaml", "name: w-2,", "name: w-2, adress: 10.0.0.22,");
    insta::assert_snapshot!(lab.run("render --out out"), @r"
    exit: 1
    -- stderr
    error[unknown-key]: a node has no key `adress`
      --> talforge.yaml:12:17
       |
    12 |   - {name: w-2, adress: 10.0.0.22, role: worker}
       |                 ^^^^^^
       |
       = node: w-2
       = help: did you mean `address`?

    error[unknown-field]: Talos v1.12.6 has no field `machine.kublet`
     --> fragments/controlplane/typo.yaml:2:3
      |
    2 |   kublet: {}
      |   ^^^^^^
      |
      = node: cp-1
      = help: did you mean `kubelet`?

    error[template-undefined]: `vars.zone` is undefined
     --> fragments/node/w-1/label.yaml.j2:3:14
      |
    3 |     zone: {{ vars.zone }}
      |              ^^^^^^^^^
      |
      = node: w-1

    error[node-ip-subnet]: `machine.kubelet.nodeIP.validSubnets[0]` must be a subnet or an IP address, after `!` to leave it out
     --> fragments/worker/route.yaml:4:22
      |
    4 |       validSubnets: [10.0.0.0/33]
      |                      ^^^^^^^^^^^
      |
      = nodes: w-1, w-2

    4 errors
    ");
    assert_eq!(lab.read("out/w-2.yaml"), before);
    assert_eq!(listing(&lab, "."), ["fragments", "out", "secrets.yaml", "talforge.yaml"]);

    let report = lab.run("render --out out --json").failed().json();
    let typo = &report["diagnostics"][1];
    assert_eq!((&report["ok"], &typo["file"]), (&false.into(), &"fragments/controlplane/typo.yaml".into()));
    assert_eq!((&typo["line"], &typo["nodes"][0]), (&2.into(), &"cp-1".into()));
}

#[test]
fn a_flood_of_errors_is_told_in_full() {
    let lab = lab("");
    let fields: String = (0..75).map(|number| format!("  field{number}: 1\n")).collect();
    for name in ["a", "b"] {
        lab.write(format!("fragments/worker/{name}.yaml"), format!("machine:\n{fields}"));
    }
    lab.run("render -n w-1").failed().says("fragments/worker/b.yaml:76: ").says("150 errors");
}

#[test]
fn a_config_never_replaces_what_the_project_reads() {
    let lab = lab("");
    let bundle = lab.read("secrets.yaml");
    lab.edit("talforge.yaml", "w-2", "secrets").write("fragments/all/a.yaml", "");
    lab.run("render --out .").failed().says("the project reads that file");
    lab.run("render --out fragments/all").failed().says("among the fragments");
    assert_eq!(lab.read("secrets.yaml"), bundle);
}

#[test]
fn files_read_alike_however_they_were_saved() {
    let lab = lab("vars: {text: é}\n");
    lab.write(
        "fragments/all/a.yaml",
        "# talforge: when multidoc\nmachine:\n  files:\n    - {op: create, path: /var/a}\n",
    );
    lab.write("fragments/all/b.yaml.j2", "machine:\n  env:\n    A: |\n      {{ vars.text }}\n      b\n");
    let expected = lab.run("render -n w-1").ok().stdout;
    let files = ["talforge.yaml", "secrets.yaml", "fragments/all/a.yaml", "fragments/all/b.yaml.j2"]
        .map(|path| (path, lab.read(path)));
    let ways: [fn(&str) -> Vec<u8>; 2] = [
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for save in ways {
        for (path, text) in &files {
            lab.write(path, save(text));
        }
        assert_eq!(lab.run("render -n w-1").ok().stdout, expected);
    }
}

#[cfg(unix)] // Links take a privilege on Windows.
#[test]
fn links_are_followed_but_not_in_circles() {
    let lab = lab("");
    lab.write("../shared/a.yaml", "machine: {certSANs: [linked]}").write("fragments/all/empty.yaml", "");
    symlink("../../../shared", lab.path("fragments/all/shared")).unwrap();
    lab.run("render -n w-1").ok().prints("- linked");
    for (name, target, message) in
        [("up", "..", "forms a loop"), ("self", "self", "levels of symbolic links"), ("x.yaml", "gone", "x.yaml")]
    {
        let link = lab.path("fragments/all").join(name);
        symlink(target, &link).unwrap();
        lab.run("render -n w-1").failed().says(message);
        fs::remove_file(link).unwrap();
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let lab = lab("");
    lab.write("fragments/all/big.yaml", "");
    // On Windows it would take that much of the disk.
    let size = if cfg!(windows) { 1 << 25 } else { 1 << 40 };
    fs::File::create(lab.path("fragments/all/big.yaml")).unwrap().set_len(size).unwrap();
    lab.run("render -n w-1").failed().says("larger than the limit of 16 MiB");
    let bomb: String = (1..30).map(|n| format!("  a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    lab.edit("talforge.yaml", NODES, &format!("{NODES}vars:\n  a0: &a0 x\n{bomb}"));
    lab.run("render -n w-1").failed().says("error[limit]");
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_and_a_closed_pipe_are_errors() {
    let lab = lab("");
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    Output::of(lab.command().args(["render", "-n", "w-1"]).stdout(full)).failed().says("No space left");
    let (_, closed) = std::io::pipe().unwrap();
    Output::of(lab.command().args(["render", "-n", "w-1"]).stdout(closed))
        .failed()
        .says("cannot write to standard output");
}

#[test]
#[ignore = "needs talosctl v1.12.6"]
fn real_talosctl_gives_the_same_bytes() {
    let lab = lab("hostname: false\n");
    let patches = [
        ("all/a.yaml", "machine:\n  sysctls: {b: 1, a10: x, a9: y}\n  certSANs: [a]\n"),
        ("controlplane/b.yaml", "cluster:\n  apiServer:\n    admissionControl: {$patch: delete}\n"),
        ("final/c.yaml", "apiVersion: v1alpha1\nkind: LinkConfig\nname: eth0\nmtu: 9000\n"),
    ];
    let mut talosctl = lab.program("talosctl");
    let flags = "gen config lab https://10.0.0.10:6443 -t controlplane -o - --with-docs=false --with-examples=false \
        --with-secrets secrets.yaml --kubernetes-version 1.34.1 --install-image r.example/installer:v1.12.6";
    talosctl.args(flags.split_whitespace());
    for (path, text) in patches {
        lab.write(format!("fragments/{path}"), text);
        talosctl.arg(format!("--config-patch-control-plane=@fragments/{path}"));
    }
    assert_eq!(lab.run("render -n cp-1").ok().stdout.trim_end(), Output::of(&mut talosctl).ok().stdout.trim_end());
}
