//! `--recursive`, pools, what `status` marks, and the live lines at a terminal.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use serde_json::{Value, json};
use talforge_config::Source;
use talforge_secrets::bundle;
use talforge_secrets::sops::{self, Keys, Rule};

use crate::live::{Lab, tidy};
use crate::support::{Output, Sandbox};

const SYSCTL: &str = "machine: {sysctls: {vm.swappiness: '7'}}";
/// Made for these tests. It protects nothing.
const KEY: &str = "AGE-SECRET-KEY-1S8LM2YTH4MLPD7XNYZ55Q6DY2ZCNPNE0CGXJ2HE8JYRWPSXYZQZSAT07QL";

/// Adds a project whose one machine and endpoint are at this address.
fn add_project(fleet: &Sandbox, name: &str, address: &str) {
    let text = format!(
        "format: 1\nname: {name}\nendpoint: https://{address}\ntalos: v1.13.9\ncontract: v1.13\nkubernetes: v1.35.2\n\
         disk: /dev/sda\nignore: [secret-in-git]\nnodes: [{{name: cp-1, role: controlplane, address: '{address}'}}]\n"
    );
    fleet.write(format!("{name}/talforge.yaml"), text);
}

fn add_lab(fleet: &Sandbox, folder: &str, lab: &Lab) {
    for file in ["talforge.yaml", "secrets.yaml"] {
        fleet.write(format!("{folder}/{file}"), lab.sandbox.read(file));
    }
}

/// A talforge whose standard output is read while it runs.
struct Running(Child, Receiver<String>);

impl Running {
    fn start(sandbox: &Sandbox, arguments: &str) -> Self {
        let mut command = sandbox.command();
        let mut child =
            command.args(arguments.split(' ')).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (lines, (sender, receiver)) = (BufReader::new(child.stdout.take().unwrap()).lines(), mpsc::channel());
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self(child, receiver)
    }

    #[track_caller]
    fn line_with(&self, text: &str) -> String {
        let mut lines = std::iter::from_fn(|| self.1.recv_timeout(Duration::from_secs(60)).ok());
        lines.find(|line| line.contains(text)).expect("no such line came")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn every_project_gets_a_row_and_a_broken_one_hides_no_other() {
    let fleet = Sandbox::new();
    fleet.run("validate --recursive").failed().says("there is no talforge.yaml in or under");
    for name in ["north", "south", ".old"] {
        add_project(&fleet, name, "127.0.0.1:1");
    }
    #[cfg(unix)]
    for (target, link) in [("..", "north/up"), ("../..", "north/out"), ("south", "alias"), ("loop", "loop")] {
        std::os::unix::fs::symlink(target, fleet.path(link)).unwrap();
    }
    fleet.commit();
    fleet.run("validate --recursive").ok();
    fleet.run("diff --recursive --exit-code").ok();
    fleet.write("south/fragments/all/a.yaml", SYSCTL);
    fleet.run("diff --recursive").ok().prints("north    same").prints("+ machine.sysctls");
    fleet.run("diff --recursive --exit-code --markdown").exits(3).prints("| south | differs |").prints("# south");

    fleet.write("eu/broken/talforge.yaml", "nodes: [");
    insta::assert_snapshot!(fleet.run("validate --recursive").failed().says("In eu/broken:").stdout, @r"
    PROJECT    RESULT   SUMMARY
    eu/broken  invalid  the project: 1 error
    north      valid    north: 1 node: valid (partial: checked without some secrets)
    south      valid    south: 1 node: valid (partial: checked without some secrets)
    ");
    let json = fleet.run("diff --recursive --exit-code --json").failed().json();
    let rows = json["projects"].as_array().unwrap().iter();
    let rows: Value =
        rows.map(|row| json!([row["path"], row["name"], row["exit"], row["output"]["differs"]])).collect();
    assert_eq!(rows, json!([["eu/broken", null, 1, null], ["north", "north", 0, false], ["south", "south", 3, true]]));
    assert_eq!((&json["ok"], &json["projects"][0]["output"]["diagnostics"][0]["line"]), (&json!(false), &json!(1)));
    fleet.run("plan --recursive -n cp-1").exits(2);
}

#[test]
fn a_cluster_that_hangs_holds_up_no_other() {
    let (fleet, lab, hanging) = (Sandbox::new(), Lab::ready(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    add_project(&fleet, "dark", &hanging.local_addr().unwrap().to_string());
    fleet.write("dark/secrets.yaml", bundle::to_yaml(&bundle::quick()));
    add_lab(&fleet, "lit", &lab);
    for command in ["status", "plan", "status --watch"] {
        Running::start(&fleet, &format!("{command} --recursive --call-timeout 1h")).line_with("lit      current");
    }
    drop(hanging);
    fleet.write("lit/fragments/worker/a.yaml", SYSCTL);
    fleet.run("status --recursive").failed().prints("dark     silent").prints("1 behind in config");
    fleet
        .run("plan --recursive --exit-code")
        .failed()
        .prints("dark     partial")
        .prints("change the config of 1 node. Plan");
    fleet.run("status --recursive --exit-code -C lit").exits(3);
}

#[test]
fn each_project_keeps_its_own_secrets() {
    let (mut fleet, lab) = (Sandbox::new(), Lab::ready());
    fleet.set_env("SOPS_AGE_KEY", KEY);
    fleet.write(".sops.yaml", format!("creation_rules: [{{age: {}}}]", Keys::parse(KEY).recipients()[0]));
    fleet.commit();
    let rule = Rule::for_path(&fleet.path("v.yaml")).unwrap().unwrap();
    // An address is in no field that is masked by its place, and shows in a status and in the log.
    let address = lab.sim.node("w-1").address().to_string();
    let vars = sops::encrypt(&Source::new("v.yaml", format!("word: m4rk3r\nhost: '{address}'")), &rule).unwrap();
    add_lab(&fleet, "a", &lab);
    fleet.write("a/v.yaml", vars).edit("a/talforge.yaml", "name: lab", "name: m4rk3r\nsecretVars: v.yaml");
    fleet.write("a/fragments/all/e.yaml.j2", "machine: {env: {A: 'x{{ vars.word }}'}}");
    add_project(&fleet, "b", "127.0.0.1:1");
    for command in ["validate", "diff", "status", "status -v", "plan", "plan -v"] {
        fleet.run(&format!("{command} --recursive")).prints("<redacted>: ").lacks("m4rk3r").lacks(&address);
    }
    fleet.run("plan --recursive --json").prints("machine.env").lacks("m4rk3r");
}

#[test]
fn status_marks_what_is_behind_and_says_so_in_its_exit_code() {
    let lab = Lab::ready();
    let run = |arguments| lab.sandbox.run(arguments);
    run("status --exit-code").ok();
    lab.sandbox.edit("talforge.yaml", "name: w-1,", "name: w-1, talos: v1.14.1, kubernetes: v1.35.1,");
    insta::assert_snapshot!(tidy(&run("status")), @r"
    exit: 0
    -- stdout
    NODE  ROLE          ADDRESS          STATE  TALOS    SCHEMATIC  KUBELET  ETCD    PROJECT
    cp-1  controlplane  127.0.0.1:PORT  Ready  v1.13.9  37656798   v1.35.2  leader  current
    w-1   worker        127.0.0.1:PORT  Ready  v1.13.9  37656798   v1.35.2  -       behind: talos, kubelet, config

    talos is v1.13.9 and the project has v1.14.1: w-1
    kubelet is v1.35.2 and the project has v1.35.1: w-1
    ");
    let behind = &run("status --exit-code --json").exits(3).json()["nodes"][1]["behind"];
    assert_eq!(behind[0], json!({"component": "talos", "from": "v1.13.9", "to": "v1.14.1"}));
    run("status --exit-code -n cp-1").ok();

    lab.sandbox.write("fragments/all/broken.yaml", "machine: [");
    run("status").ok().prints("behind: talos; unknown: schematic, kubelet, config").prints("does not render");
    run("status --exit-code").failed();
}

#[test]
fn a_reader_sees_what_is_behind_and_calls_no_config_current() {
    let lab = Lab::ready();
    let run = |arguments| lab.sandbox.run(arguments);
    run("talosconfig --roles os:reader --out reader").ok();
    run("talosconfig --out admin").ok();
    run("kubeconfig --out kube").ok();
    run("status --exit-code --talosconfig reader --kubeconfig kube").ok().prints("unknown: config").lacks("current");
    std::fs::remove_file(lab.sandbox.path("secrets.yaml")).unwrap();
    run("status --exit-code --talosconfig admin --kubeconfig kube").ok().prints("unknown: config").lacks("current");
    run("status --exit-code --talosconfig reader").ok().prints("unknown: kubelet, config");
    lab.sandbox.edit("talforge.yaml", "talos: v1.13.9", "talos: v1.14.1");
    run("status --exit-code --talosconfig reader").exits(3).prints("behind: talos; unknown: kubelet, config");
}

#[test]
fn a_pool_is_counted_and_never_changed() {
    let lab = Lab::ready();
    let run = |arguments| lab.sandbox.run(arguments);
    let listed = lab.sandbox.read("talforge.yaml");
    let pool = "- {name: spot, role: worker, pool: true, talos: v1.14.1, selector: {kubernetes.io/os: linux}}";
    lab.sandbox.write("talforge.yaml", format!("{}{pool}", listed.split_once("- {name: w-1").unwrap().0));
    let counted =
        "Pool spot: 1 Node, 1 Ready, 1 behind the project's Talos v1.14.1 and kubelet v1.35.2\n  1 on Talos v1.13.9";
    run("status --exit-code").exits(3).prints(counted).lacks("w-1");
    run("plan --exit-code").ok().prints(counted).prints("but for 1 Node in pools").lacks("w-1");
    assert_eq!(run("status -n spot --json").ok().json()["pools"][0]["behind"], 1);
    run("status -n cp-1 --exit-code").ok().lacks("spot").lacks("w-1");
    run("apply --yes").ok().says("Nothing to do.");
    run("reboot -n spot --yes --allow reboot").failed().says("a pool has no address");
}

#[test]
#[cfg(unix)]
fn watch_follows_the_project_and_the_cluster_until_it_is_stopped() {
    Sandbox::new().run("status --watch").failed().says("there is no talforge.yaml");
    let lab = Lab::ready();
    let mut watch = Running::start(&lab.sandbox, "status --watch --interval 50ms --json");
    assert_eq!(watch.line_with("").parse::<Value>().unwrap()["behind"], false);
    lab.sandbox.write("fragments/all/a.yaml", SYSCTL);
    watch.line_with(r#""behind":true"#);
    lab.sim.node("w-1").inject(talforge_sim::Fault::PowerOff);
    watch.line_with(r#""answers":false"#);
    Output::of(lab.sandbox.program("sh").args(["-c", &format!("kill -TERM {}", watch.0.id())])).ok();
    assert_eq!(watch.0.wait().unwrap().code(), Some(1));
}

#[test]
#[ignore = "needs script, from util-linux"]
fn real_terminal_gets_live_lines_and_a_pipe_plain_ones() {
    let mut lab = Lab::ready();
    lab.sandbox.set_env("TERM", "xterm");
    // Slow enough for the lines to be drawn.
    lab.sim.nodes().for_each(|node| node.inject("latency:60".parse().unwrap()));
    let reboot = "reboot -n w-1 --yes --allow reboot";
    let command = format!("stty rows 24 cols 120; '{}' {reboot}", env!("CARGO_BIN_EXE_talforge"));
    let screen = Output::of(lab.sandbox.program("script").args(["-qec", &command, "/dev/null"])).ok();
    let screen = screen.prints("stage 1 of 1: 0 of 1 node done; time left not yet known").prints("\x1b[2K");
    assert!(regex::Regex::new("[⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏]\\S* w-1 ").unwrap().is_match(&screen.stdout), "{screen}");
    lab.sandbox.run(reboot).ok().says("  w-1   draining").lacks("\x1b").lacks("stage 1");
}
