//! The live commands, against simulated machines in the test's own process.

use std::process::Stdio;

use talforge_boot::simulated::SimulatedFactory;
use talforge_project::Project;
use talforge_secrets::bundle;
use talforge_sim::{Fault, Machine, Options, Simulator};
use tokio::runtime::Runtime;

use crate::support::{Output, Sandbox};

const QUICKLY: &str = "--settle 10ms";

pub struct Lab {
    pub sim: Simulator,
    pub sandbox: Sandbox,
    runtime: Runtime,
}

impl Lab {
    /// One control plane and one worker, in maintenance mode.
    pub fn bare() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let machines = ["cp-1", "w-1"].map(|name| Machine::new(name, "v1.13.9".parse().unwrap())).into();
        let sim =
            runtime.block_on(Simulator::start(Options { machines, speed: 4000.0, ..Options::default() })).unwrap();
        let [cp, worker] = ["cp-1", "w-1"].map(|name| sim.node(name).machine());
        let sandbox = Sandbox::new();
        sandbox.write("secrets.yaml", bundle::to_yaml(&bundle::quick())).write(
            "talforge.yaml",
            format!(
                "format: 1\nname: lab\nendpoint: {}\ntalos: v1.13.9\ncontract: v1.13\nkubernetes: v1.35.2\ndisk: /dev/sda\n\
                 nodes:\n- {{name: cp-1, role: controlplane, address: '{}'}}\n\
                 - {{name: w-1, role: worker, address: '{}', mac: '{}'}}\n",
                sim.endpoint(),
                cp.address,
                worker.address,
                worker.mac
            ),
        );
        Self { sim, sandbox, runtime }
    }

    pub fn ready() -> Self {
        let lab = Self::bare();
        let project = Project::load(lab.sandbox.dir(), Default::default()).unwrap();
        let rendered = project.render(&project.nodes.iter().collect::<Vec<_>>()).unwrap().items;
        let configs: Vec<_> = rendered.into_iter().map(|rendered| (rendered.node, rendered.config.to_yaml())).collect();
        lab.runtime.block_on(lab.sim.provision(&configs)).unwrap();
        lab
    }

    fn run(&self, arguments: &str) -> Output {
        self.sandbox.run(arguments)
    }

    pub fn talos_changes(&self) -> usize {
        self.sim.calls().iter().filter(|call| call.changes && call.node != "kubernetes").count()
    }
}

/// Without what differs from run to run.
pub fn tidy(output: &Output) -> String {
    let text =
        regex::Regex::new(r"127\.0\.0\.1:\d+").unwrap().replace_all(&output.to_string(), "127.0.0.1:PORT").into_owned();
    regex::Regex::new("Plan [0-9a-f]{16}").unwrap().replace_all(&text, "Plan DIGEST").into_owned()
}

#[test]
fn the_demo_needs_nothing_and_leaves_nothing() {
    let mut sandbox = Sandbox::new();
    sandbox.set_env("PATH", "");
    sandbox.set_env("TMPDIR", &sandbox.dir().to_string_lossy());
    let output = sandbox.run("demo").ok().says("from nothing to Ready").prints("v1.12.6").prints("leader");
    assert_eq!(output.stdout.matches(" Ready ").count(), 5, "{output}");
    assert_eq!(std::fs::read_dir(sandbox.dir()).unwrap().count(), 0);
}

#[test]
fn up_asks_first_writes_credentials_and_then_has_nothing_to_do() {
    let lab = Lab::bare();
    insta::assert_snapshot!(tidy(&lab.run("up")), @r"
    exit: 1
    -- stdout
    Summary: erase and install 2 nodes; bootstrap etcd

    Bring up
      cp-1, w-1  erase /dev/sda (69 GB, Simulated disk) and install Talos v1.13.9
      cp-1  bootstrap etcd, once no control plane has data

    Plan DIGEST: 3 steps; needs install,bootstrap
    -- stderr
    error[not-confirmed]: there is no terminal to ask on, so nothing was changed
     |
     = help: add `--yes`
    ");
    assert!(lab.talos_changes() == 0 && !lab.sandbox.path("talosconfig").exists());

    lab.run("up --yes").ok().says("bootstrapped on cp-1").says("w-1   Ready");
    let credentials = ["talosconfig", "kubeconfig"].map(|name| lab.sandbox.read(name));
    assert!(["talosconfig", "kubeconfig"].iter().all(|name| lab.sandbox.read(".gitignore").contains(name)));

    let changes = lab.talos_changes();
    lab.run("up").ok().says("Nothing to do.");
    assert_eq!(
        (lab.talos_changes(), ["talosconfig", "kubeconfig"].map(|name| lab.sandbox.read(name))),
        (changes, credentials)
    );
    lab.run("plan --exit-code").ok().prints("No changes");
}

#[test]
fn a_killed_up_is_finished_by_the_next() {
    let lab = Lab::bare();
    let bootstrapped = lab.sim.interrupt_after(3);
    let mut first =
        lab.sandbox.command().args(["up", "--yes"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    lab.runtime
        .block_on(async { tokio::time::timeout(std::time::Duration::from_secs(120), bootstrapped).await })
        .unwrap();
    first.kill().unwrap();
    first.wait().unwrap();
    assert_eq!(lab.run("up --yes --json").ok().json()["ok"], true);
    assert_eq!(lab.sim.etcd().bootstraps, 1);
}

#[test]
fn up_says_which_node_is_stuck_on_what() {
    let lab = Lab::ready();
    lab.sim.node("w-1").inject(Fault::PowerOff);
    lab.run("up --yes --timeout 300ms")
        .failed()
        .says("w-1: cannot install Talos v1.13.9 on /dev/sda: still stuck after 0.3 s: waiting for the machine");
    assert_eq!(lab.run("status --json").failed().json()["nodes"][1]["state"], "unknown");
    lab.run("apply --yes").failed().says("warning[skipped]: w-1");
}

#[test]
fn up_registers_a_custom_schematic_and_finds_a_machine_at_another_address() {
    let (lab, factory) = (Lab::bare(), SimulatedFactory::start());
    lab.sandbox.write("gvisor.yaml", "customization: {systemExtensions: {officialExtensions: [siderolabs/gvisor]}}\n");
    lab.sandbox.edit("talforge.yaml", "nodes:", &format!("schematic: gvisor.yaml\nfactory: {}\nnodes:", factory.url()));
    lab.run("up --yes --at w-2=127.0.0.1:1").failed().says("did you mean `w-1`");
    // The control plane's address, so the MAC address must stop it.
    lab.run(&format!("up --yes --at w-1={}", lab.sim.node("cp-1").address())).failed();
    assert_eq!((lab.talos_changes(), factory.registered().len()), (0, 0));
    lab.run("up --yes").ok();
    assert_eq!(lab.sim.node("w-1").state().schematic, Some(factory.registered()[0].to_string()));
}

#[test]
fn status_shows_what_runs_where() {
    insta::assert_snapshot!(tidy(&Lab::ready().run("status")), @r"
    exit: 0
    -- stdout
    NODE  ROLE          ADDRESS          STATE  TALOS    SCHEMATIC  KUBELET  ETCD    PROJECT
    cp-1  controlplane  127.0.0.1:PORT  Ready  v1.13.9  37656798   v1.35.2  leader  current
    w-1   worker        127.0.0.1:PORT  Ready  v1.13.9  37656798   v1.35.2  -       current
    ");
}

#[test]
fn a_plan_runs_only_with_its_words_and_its_digest() {
    let lab = Lab::ready();
    lab.sandbox.write("fragments/worker/env.yaml", "machine: {env: {LEVEL: debug}}\n");
    insta::assert_snapshot!(tidy(&lab.run("plan --exit-code")), @r"
    exit: 3
    -- stdout
    Summary: change the config of 1 node; reboot 1 node

    Config
      w-1  change the config (reboots)
             + machine.env.LEVEL: debug
             ! needs a reboot: machine.env

    Plan DIGEST: 1 step; needs reboot
    ");
    let digest = lab.run("plan --json").ok().json()["digest"].as_str().unwrap().to_owned();

    lab.run("apply --yes").failed().says("add `--allow reboot`");
    lab.run("apply --allow reboot").failed().says("add `--yes`");
    lab.run("apply --yes --allow rebot").exits(2).says("the words are install, bootstrap, reboot");
    lab.sandbox.edit("fragments/worker/env.yaml", "debug", "trace");
    lab.run(&format!("apply --yes --allow reboot --expect {digest}")).failed().says("not the one that was reviewed");
    assert_eq!(lab.talos_changes(), 0);

    lab.sandbox.edit("fragments/worker/env.yaml", "trace", "debug");
    lab.run(&format!("apply --yes --allow reboot --expect {digest}")).ok();
    lab.run("plan --exit-code").ok();
}

#[test]
fn an_upgrade_saves_a_snapshot_first() {
    let lab = Lab::ready();
    lab.sandbox.edit("talforge.yaml", "talos: v1.13.9", "talos: v1.14.1");
    lab.run(&format!("apply --yes --allow upgrade {QUICKLY}"))
        .ok()
        .says("snapshot saved as ./snapshots/etcd-")
        .says("Kubernetes is down while it reboots");
    assert!(lab.sandbox.read(".gitignore").contains("snapshots"));
    lab.run("plan --exit-code").ok();
}

#[test]
fn a_secret_in_a_change_is_never_shown() {
    let lab = Lab::ready();
    let auth = |password| {
        format!(
            "{{apiVersion: v1alpha1, kind: RegistryAuthConfig, name: r.example, username: me, password: {password}}}"
        )
    };
    lab.sandbox.write("fragments/worker/auth.yaml", auth("first-password"));
    lab.run(&format!("apply --yes --allow reboot {QUICKLY}")).ok().lacks("first-password");
    lab.sandbox.write("fragments/worker/auth.yaml", auth("second-password"));
    for command in ["plan", "plan --json"] {
        lab.run(command).ok().prints("password").lacks("first-password").lacks("second-password");
    }
}

#[test]
fn the_log_shows_each_call_and_no_secret() {
    let mut lab = Lab::ready();
    let logged = |output: &Output, pattern: &str| regex::Regex::new(pattern).unwrap().is_match(&output.stderr);
    assert_eq!(lab.run("status").ok().stderr, "");
    let status = lab.run("status -v --json").ok();
    assert_eq!(status.json()["nodes"][0]["ready"], true);
    assert!(logged(&status, r" \d+\.\d{3}s +INFO 127\S+ Version: ok \(\d+ ms\)"), "{status}");
    assert!(
        logged(&status, r"INFO https://\S+ GET /api/v1/nodes: ok \(\d+ ms\)") && !logged(&status, "DEBUG"),
        "{status}"
    );

    // Even a filter that asks for everything gets nothing of the libraries, which would log whole frames.
    lab.sandbox.set_env("TALFORGE_LOG", "trace");
    lab.sandbox.write("fragments/all/env.yaml", "machine: {sysctls: {kernel.domainname: only-in-the-config}}");
    let apply = lab.run(&format!("apply --yes {QUICKLY}")).ok().says("ApplyConfiguration: ok").says("DEBUG");
    assert!(!logged(&apply, "TRACE|only-in-the-config|LS0tLS1CRUdJT"), "{apply}");
    lab.sandbox.set_env("TALFORGE_LOG", "talforge=loud");
    lab.run("status").ok().says("TALFORGE_LOG cannot be read");
}

#[test]
fn a_fragment_that_replaces_the_talos_ca_is_followed_by_every_command() {
    let lab = Lab::bare();
    let ca = bundle::quick().os;
    let [crt, key] = [ca.crt, ca.key].map(talforge_config::go::base64::encode);
    lab.sandbox.write("fragments/controlplane/ca.yaml", format!("machine: {{ca: {{crt: {crt}, key: {key}}}}}"));
    lab.sandbox.write("fragments/worker/ca.yaml", format!("machine: {{ca: {{crt: {crt}}}}}"));
    lab.run("up --yes --timeout 1m").ok();
    lab.run("plan --exit-code").ok();
    assert!(lab.sandbox.read("talosconfig").contains(&crt));
}

#[cfg(unix)] // Windows has no /dev/stdin.
#[test]
fn a_snapshot_goes_through_pipes_both_ways() {
    let lab = Lab::ready();
    for (index, destination) in ["-", "/dev/stdout"].into_iter().enumerate() {
        let output = lab.sandbox.command().args(["etcd", "snapshot", destination]).output().unwrap();
        // After the snapshot, a path is printed.
        let snapshot = output.stdout.strip_suffix(["", "/dev/stdout\n"][index].as_bytes()).unwrap();
        let mut recover = lab.sandbox.command();
        recover.args(["etcd", "recover", "/dev/stdin"]).stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut recover = recover.spawn().unwrap();
        std::io::Write::write_all(&mut recover.stdin.take().unwrap(), snapshot).unwrap();
        let said = String::from_utf8(recover.wait_with_output().unwrap().stderr).unwrap();
        assert!(said.contains("etcd has a quorum, so there is nothing to recover"), "{said}");
    }
}

#[test]
fn a_reset_needs_its_nodes_named_and_ends_in_maintenance_mode() {
    let lab = Lab::ready();
    let address = lab.sim.node("w-1").address();
    lab.run("reset --yes --allow remove,wipe").exits(2);
    lab.run("reset -n cp-1 --yes --allow remove,wipe").failed().says("the last member of etcd");
    lab.run("reset -n w-1 --yes --allow wipe").failed().says("add `--allow remove`");
    lab.run(&format!("discover {address}")).failed().says("it already has a config");
    lab.run("reboot -n w-1 --yes --allow reboot").ok();
    lab.run("reset -n w-1 --yes --allow remove,wipe").ok().says("in maintenance mode");
    insta::assert_snapshot!(tidy(&Sandbox::new().run(&format!("discover {address}"))), @r"
    exit: 0
    -- stdout
    127.0.0.1:PORT  Talos v1.13.9  uuid 00ca6605-dd4c-2603-cc79-8ea0fd10388c
      DISK      SIZE      TYPE  MODEL           SERIAL          NOTE
      /dev/sda  68.72 GB  ssd   Simulated disk  52540065abd0-0  Talos is installed here

      LINK  MAC                STATE  MTU   DRIVER
      eth0  52:54:00:65:ab:d0  up     1500  virtio_net
    ");
}

#[test]
fn a_snapshot_is_never_overwritten_and_a_damaged_one_wipes_nothing() {
    let lab = Lab::ready();
    lab.run("etcd snapshot etcd.db").ok().says("its hash matches");
    lab.run("etcd snapshot etcd.db").failed().says("--force");
    lab.run("etcd recover etcd.db --yes --allow wipe,bootstrap").failed().says("etcd has a quorum");
    let mut bytes = std::fs::read(lab.sandbox.path("etcd.db")).unwrap();
    bytes[5000] ^= 1;
    lab.sandbox.write("etcd.db", bytes);
    lab.run("etcd recover etcd.db --yes --allow wipe,bootstrap --skip-hash-check")
        .failed()
        .says("does not match its own hash");
    assert!(lab.sim.node("cp-1").state().has_etcd_data);
}

#[test]
#[ignore = "needs age and etcdctl"]
fn real_age_and_etcd_read_an_encrypted_snapshot() {
    let lab = Lab::ready();
    let run = |program, arguments: &str| Output::of(lab.sandbox.program(program).args(arguments.split(' '))).ok();
    run("age-keygen", "-o key.txt");
    let recipient = run("age-keygen", "-y key.txt").stdout;
    lab.run(&format!("etcd snapshot etcd.db.age --age {recipient}")).ok();
    run("age", "-d -i key.txt -o etcd.db etcd.db.age");
    run("etcdctl", "snapshot restore etcd.db --data-dir restored");
}

/// Erases the install disks of the machines in the project that `TALFORGE_HARDWARE_PROJECT` names.
#[test]
#[ignore = "needs machines in maintenance mode, and a project for them in TALFORGE_HARDWARE_PROJECT"]
fn up_on_hardware() {
    let folder = std::env::var("TALFORGE_HARDWARE_PROJECT").expect("TALFORGE_HARDWARE_PROJECT should name a project");
    // With the user's own environment, which has the keys for the project.
    let run = |arguments: &[&str]| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_talforge"));
        Output::of(command.args(["-C", &folder, "--json"]).args(arguments).stderr(Stdio::inherit())).ok().json()
    };
    run(&["up", "--yes", "--timeout", "30m"]);
    let status = run(&["status"]);
    assert!(status["nodes"].as_array().unwrap().iter().all(|node| node["state"] == "running"), "{status}");
    assert_eq!(status["etcd"]["healthy"], status["etcd"]["members"]);
    assert_eq!(run(&["up"])["plan"]["stages"], serde_json::json!([]));
    run(&["plan", "--exit-code"]);
}

#[test]
fn a_plan_shows_an_old_value_only_if_it_was_never_a_secret_and_its_digest_stays() {
    let lab = Lab::ready();
    let set = |value: &str| lab.sandbox.write("fragments/all/env.yaml", format!("machine: {{env: {{A: {value}}}}}"));
    set("on-the-node");
    lab.run(&format!("apply --yes --allow reboot {QUICKLY}")).ok();
    set("later");
    let masked = lab.run("plan").ok().prints("machine.env.A: <redacted> -> later").prints("--show-old-values");
    let digest = lab.run("plan --json").ok().json()["digest"].clone();
    assert!(!masked.to_string().contains("on-the-node"));
    lab.run("plan --show-old-values").ok().prints("on-the-node -> later").prints(digest.as_str().unwrap());

    set("on-the-node");
    lab.sandbox.commit();
    set("later");
    lab.run("plan").ok().prints("on-the-node -> later").prints(digest.as_str().unwrap());
}
