//! Gates, hooks and windows with real programs and signals, against simulated machines.

#![cfg(unix)]

use std::process::{Command, Stdio};
use std::time::Duration;

use crate::live::Lab;
use crate::support::Output;

fn with(rollout: &str) -> Lab {
    let lab = Lab::ready();
    lab.sandbox.write("talforge.yaml", lab.sandbox.read("talforge.yaml") + &format!("rollout: {rollout}\n"));
    lab
}

fn reboot(lab: &Lab, more: &str) -> Output {
    lab.sandbox.run(format!("reboot --yes --allow reboot {more}").trim_end())
}

fn await_file(lab: &Lab, name: &str) {
    let seen = (0..6000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        lab.sandbox.path(name).exists()
    });
    assert!(seen, "{name} was not written");
}

fn has_ended(process: &str) -> bool {
    (0..500).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        let state = Command::new("ps").args(["-o", "stat=", "-p", process.trim()]).output().unwrap().stdout;
        matches!(state.trim_ascii().first(), None | Some(b'Z'))
    })
}

#[test]
fn a_hook_runs_in_the_project_with_credentials_that_go_with_it() {
    let lab = with("{hooks: {beforeReboot: [{run: [./hook, 'a b', '$HOME']}]}}");
    let script = "#!/bin/sh\nprintf '%s|' \"$@\" \"$TALFORGE_NODES\" > seen\necho \"$KUBECONFIG\" > path\n\
        cp \"$TALOSCONFIG\" talos\ngrep key \"$KUBECONFIG\" \"$TALOSCONFIG\" >&2\nexit 7\n";
    lab.sandbox.write("hook", script);
    reboot(&lab, "").failed().says("error[no-program]: `rollout` runs `./hook`");
    Output::of(lab.sandbox.program("chmod").args(["+x", "hook"])).ok();

    let mut elsewhere = lab.sandbox.command();
    elsewhere.current_dir("/").arg("-C").arg(lab.sandbox.dir()).args(["reboot", "--yes", "--allow", "reboot"]);
    Output::of(&mut elsewhere).failed().says("exit status: 7").says("client-key-data: <redacted>").lacks("LS0tLS1");
    assert_eq!(lab.sandbox.read("seen"), "a b|$HOME|cp-1|");
    assert!(!std::path::Path::new(lab.sandbox.read("path").trim()).exists());
    assert!(lab.sandbox.read("talos").contains("crt:") && lab.talos_changes() == 0);
}

#[test]
fn a_gate_that_hangs_is_killed_with_what_it_started() {
    let lab = with("{gates: [{run: [sh, -c, 'sleep 600 & echo $! > child; wait'], timeout: 1s}]}");
    reboot(&lab, "").failed().says("it did not end within 1s").says("--ignore-gates");
    assert!(has_ended(&lab.sandbox.read("child")) && lab.talos_changes() == 0);
    reboot(&lab, "-n w-1 --ignore-gates").ok().lacks("sleep");
}

#[test]
fn a_closed_window_ends_with_4() {
    let lab = with("{windows: [{start: '0 2 29 2 *', duration: 1ns, timezone: Asia/Tokyo}]}");
    reboot(&lab, "").exits(4).says("-02-29 at 02:00 JST").prints("window: 1ns from `0 2 29 2 *` in Asia/Tokyo");
    let json = reboot(&lab, "--json").exits(4).json();
    assert_eq!((&json["ok"], &json["diagnostics"][0]["code"]), (&false.into(), &"paused".into()));
    assert_eq!(lab.talos_changes(), 0);
    reboot(&lab, "-n w-1 --ignore-windows").ok();
}

#[test]
fn a_first_interrupt_finishes_the_node_and_a_second_stops_at_once() {
    use std::io::{BufRead, BufReader};
    use std::os::unix::process::CommandExt;
    let hook = "'echo $$ > pid; mv pid started; until [ -e go ]; do sleep 0.05; done'";
    for is_repeated in [false, true] {
        let lab = with(&format!("{{hooks: {{beforeReboot: [{{run: [sh, -c, {hook}]}}]}}}}"));
        let mut command = lab.sandbox.command();
        command.args(["reboot", "--yes", "--allow", "reboot"]).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = command.process_group(0).spawn().unwrap();
        // To the whole group, as a terminal sends it.
        let interrupt = format!("kill -s INT -- -{}", child.id());
        let press = || assert!(Command::new("sh").args(["-c", &interrupt]).status().unwrap().success());
        await_file(&lab, "started");
        press();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.any(|line| line.contains("Press Ctrl-C again")));
        if is_repeated {
            press();
        } else {
            lab.sandbox.write("go", "");
        }
        let rest: String = lines.collect();
        assert_eq!(child.wait().unwrap().code(), Some(if is_repeated { 130 } else { 4 }), "{rest}");
        assert_eq!(lab.talos_changes(), usize::from(!is_repeated), "{rest}");
        assert!(has_ended(&lab.sandbox.read("started")));
    }
}

#[test]
fn up_without_a_cni_says_what_is_missing() {
    let lab = Lab::bare();
    lab.sandbox.write("fragments/all/cni.yaml", "cluster: {network: {cni: {name: none}}}");
    for _ in 0..2 {
        lab.sandbox.run("up --yes").ok().says("warning[no-cni]").says("afterBootstrap").lacks("Done.");
    }
}
