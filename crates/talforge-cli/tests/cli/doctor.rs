//! `doctor` and `logs`, against simulated machines. The causes on real nodes are tested in xtask.

use talforge_sim::Fault;

use crate::live::{Lab, tidy};

#[test]
fn a_well_cluster_has_no_finding_also_for_a_reader_and_nothing_is_changed() {
    let lab = Lab::ready();
    lab.sandbox.run("doctor").ok().says("2 nodes: well");
    lab.sandbox.run("talosconfig --roles os:reader --out reader").ok();
    std::fs::remove_file(lab.sandbox.path("secrets.yaml")).unwrap();
    lab.sandbox.run("doctor --talosconfig reader --json").ok().prints(r#""diagnostics": []"#);
    lab.sandbox.run("logs -n cp-1 --talosconfig reader kube-apiserver").ok().prints("kube-apiserver starts");
    assert!(lab.sim.calls().iter().all(|call| !call.changes));
}

#[test]
fn a_blank_machine_is_told_from_one_that_lacks_its_disk() {
    let lab = Lab::bare();
    lab.sandbox.write("fragments/worker/disk.yaml", "machine:\n  install: {diskSelector: {model: Other}}\n");
    lab.sandbox.write(
        "talforge.yaml",
        lab.sandbox
            .read("talforge.yaml")
            .replace("disk: /dev/sda\n", "")
            .replace("controlplane,", "controlplane, disk: /dev/sda,"),
    );
    insta::assert_snapshot!(tidy(&lab.sandbox.run("doctor")), @r"
    exit: 1
    -- stderr
    error[node-unconfigured]: it is in maintenance mode
     |
     = node: cp-1
     = help: `talforge up` gives it its config

    error[no-disk]: Talos cannot be installed: no disk matches its diskSelector; it has /dev/sda (69 GB, Simulated disk)
     --> fragments/worker/disk.yaml:2:35
      |
    2 |   install: {diskSelector: {model: Other}}
      |                                   ^^^^^
      |
      = node: w-1
      = help: name one of its disks

    2 nodes: 2 errors
    ");
}

#[test]
fn silence_and_an_alarm_are_errors_that_can_be_ignored() {
    let lab = Lab::ready();
    lab.sim.node("cp-1").inject(Fault::Alarm);
    lab.sim.node("w-1").inject(Fault::PowerOff);
    let output =
        lab.sandbox.run("doctor").says("error[etcd-alarm]").says("error[node-silent]").says("2 nodes: 2 errors");
    assert!(output.to_string().starts_with("exit: 1"));
    lab.sandbox.write("talforge.yaml", lab.sandbox.read("talforge.yaml") + "ignore: [etcd-alarm]\n");
    lab.sandbox.run("doctor -n cp-1").ok();
}

#[test]
fn a_failed_wait_names_the_line_at_fault() {
    let lab = Lab::ready();
    let policy = "cluster:\n  apiServer:\n    extraArgs:\n      v: '1'\n      no-such-flag: x\n";
    lab.sandbox.write("fragments/controlplane/flag.yaml", policy);
    lab.sandbox.write("talforge.yaml", lab.sandbox.read("talforge.yaml") + "ignore: [unknown-flag]\n");
    let output = lab.sandbox.run("apply --yes --settle 10ms --timeout 8s");
    output.says("error[stopped]").says("error[pod-crashing]").says("fragments/controlplane/flag.yaml:5");
}

#[test]
fn a_log_is_picked_by_its_name_and_cut_to_its_tail() {
    let lab = Lab::ready();
    assert_eq!(lab.sandbox.run("logs -n cp-1 --tail 2").ok().stdout.lines().count(), 2);
    lab.sandbox.run("logs -n w-1 machined --json --tail 1").ok().prints(r#"{"line":"[talos] "#);
    lab.sandbox.run("logs -n w-1 etcd").says("the node has no log `etcd`").says("kubelet");
    assert!(lab.sandbox.run("logs").says("pick it with `-n NAME`").to_string().starts_with("exit: 2"));
}
