//! `sim`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Child, ChildStdout, Stdio};

use serde_json::Value;
use talforge_api::{Client, Credentials};
use talforge_secrets::bundle;

use crate::support::Sandbox;

const VERSIONS: &str = "talos: v1.14.1\ncontract: v1.12\nkubernetes: v1.35.0\ndisk: /dev/vda\n";

/// The ports are free on a loopback address of this process's own, where the system has more than one.
fn project() -> Sandbox {
    let [_, a, b, c] = std::process::id().to_be_bytes();
    let reserve =
        |_| TcpListener::bind(format!("127.{}.{b}.{}:0", a | 64, c | 1)).or_else(|_| TcpListener::bind("127.0.0.1:0"));
    let [api, cp, worker] = [0; 3].map(reserve).map(|listener| listener.unwrap().local_addr().unwrap());
    let sandbox = Sandbox::new();
    let nodes = format!(
        "nodes:\n- {{name: cp, role: controlplane, address: '{cp}', mac: '52:54:00:00:00:11'}}\n\
         - {{name: worker, role: worker, address: '{worker}'}}\n\
         - {{name: spot, role: worker, platform: aws, pool: true}}\n"
    );
    sandbox.write("talforge.yaml", format!("format: 1\nname: lab\nendpoint: https://{api}\n{VERSIONS}{nodes}"));
    sandbox.write("secrets.yaml", bundle::to_yaml(&bundle::quick()));
    sandbox
}

struct Sim {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Sim {
    fn start(sandbox: &Sandbox, flags: &str) -> (Self, Value) {
        let mut command = sandbox.command();
        command.args(format!("sim --json --interactive --speed 1000 {flags}").split_whitespace());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut sim = Self { output: BufReader::new(child.stdout.take().unwrap()), child };
        let state = sim.state();
        (sim, state)
    }

    fn state(&mut self) -> Value {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("the simulator has stopped")
    }

    fn after(&mut self, commands: &str) -> Value {
        writeln!(self.child.stdin.as_mut().unwrap(), "{commands}\nstatus").unwrap();
        self.state()
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn address(machine: &Value) -> talforge_api::Address {
    machine["address"].as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn machines_wait_in_maintenance_mode_as_the_project_describes_them() {
    let sandbox = project();
    let (_sim, state) = Sim::start(&sandbox, "--release v1.13.9 --release worker=v1.12.6");
    let [cp, worker] = state["machines"].as_array().unwrap().as_slice() else { panic!("a pool has no machine") };
    assert_eq!((&cp["talos"], &worker["talos"]), (&"v1.13.9".into(), &"v1.12.6".into()));
    let client = Client::maintenance(&address(cp), Some(cp["fingerprint"].as_str().unwrap().parse().unwrap()));
    assert_eq!(client.identity().await.unwrap().macs, ["52:54:00:00:00:11"]);
    assert_eq!(client.disks().await.unwrap().last().unwrap().device_name, "/dev/vda");
    sandbox.run("sim").failed().says("cannot listen on");
}

#[tokio::test]
async fn a_ready_cluster_takes_faults_from_flags_and_from_input() {
    let sandbox = project();
    let (mut sim, state) = Sim::start(&sandbox, "--ready --release v1.13.9 --fault worker=drop-off");
    let credentials = Credentials::admin(&bundle::read(&sandbox.path("secrets.yaml")).unwrap()).unwrap();
    let [cp, worker] = [0, 1].map(|index| Client::authenticated(&address(&state["machines"][index]), &credentials));
    assert!(cp.machine_status().await.unwrap().is_ready());
    assert!(worker.version().await.unwrap_err().is_silent());

    let state = sim.after("nonsense\nheal nobody\nheal worker\nfault cp power-off");
    assert_eq!((&state["machines"][0]["stage"], &state["etcd"]["quorumLosses"]), (&"off".into(), &1.into()));
    assert_eq!(worker.version().await.unwrap().release.to_string(), "v1.13.9");
}

#[tokio::test]
async fn flags_give_machines_other_disks_or_none() {
    let sandbox = project();
    for (flags, expected) in [
        ("--disk /dev/sda --disk cp=/dev/sdb,size:1TB", &["/dev/loop0", "/dev/loop1", "/dev/sda", "/dev/sdb"][..]),
        ("--container", &[]),
    ] {
        let (_sim, state) = Sim::start(&sandbox, flags);
        let disks = Client::maintenance(&address(&state["machines"][0]), None).block_devices().await.unwrap();
        assert_eq!(Vec::from_iter(disks.iter().map(|disk| &disk.path)), expected);
    }
    sandbox.run("sim --disk /dev/sda,size:much").failed().says("describes no disk");
}

#[test]
fn a_project_of_real_addresses_is_refused_with_every_place() {
    let nodes = "nodes:\n- {name: cp, role: controlplane, address: 10.0.0.11}\n- {name: worker, role: worker}\n";
    insta::assert_snapshot!(Sandbox::project(&format!("{VERSIONS}{nodes}")).run("sim"), @r"
    exit: 1
    -- stderr
    error[not-loopback]: `address` is not on loopback, so it cannot be simulated
     --> talforge.yaml:9:43
      |
    9 | - {name: cp, role: controlplane, address: 10.0.0.11}
      |                                           ^^^^^^^^^
      |
      = node: cp
      = help: in a copy of the project, give each node 127.0.0.1 and a port of its own, as in 127.0.0.1:50001

    error[no-address]: the node has no `address` for a simulated machine to answer at
      --> talforge.yaml:10:3
       |
    10 | - {name: worker, role: worker}
       |   ^^^^^
       |
       = node: worker
       = help: give it one on loopback, such as 127.0.0.1:50001

    error[not-loopback]: `endpoint` is not on loopback, so it cannot be simulated
     --> talforge.yaml:3:11
      |
    3 | endpoint: https://10.0.0.10:6443
      |           ^^^^^^^^^^^^^^^^^^^^^^
      |
      = help: in a copy of the project, use https://127.0.0.1:6443

    3 errors
    ");
}

#[test]
fn wrong_flags_are_refused() {
    let sandbox = project();
    sandbox.run("sim --fault wroker=hang").exits(2).says("did you mean `worker`?");
    sandbox.run("sim --fault cp=melt").exits(2).says("there is no fault `melt`");
    sandbox.run("sim --release v1.2.0").exits(2);
    sandbox.run("sim --ready --release v1.11.6").failed().says("cannot run a config of contract v1.12");
    for speed in ["0", "NaN", "inf", "fast"] {
        sandbox.run(&format!("sim --speed {speed}")).exits(2).says("the speed must be");
    }
}
