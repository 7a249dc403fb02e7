//! Follows each page of `docs/guides` on a simulated cluster.
//!
//! A YAML block that starts with `# PATH` is written to that file, an `sh` block has to succeed, and the commands of a
//! `console` block have to print its other lines, in which `...` stands for anything.
//! A comment `<!-- test: ... -->` sets the scene.

#![cfg(unix)]

use std::process::Stdio;
use std::time::Duration;

use serde_json::json;
use talforge_project::Project;
use talforge_secrets::bundle;
use talforge_sim::{Fault, Machine, Options, Simulator};
use tokio::runtime::Runtime;

use crate::stores::program;
use crate::support::Sandbox;

/// With the address that the guides give it. The last is a spare.
const MACHINES: [(&str, &str); 5] = [
    ("cp-1", "10.0.0.11"),
    ("cp-2", "10.0.0.12"),
    ("cp-3", "10.0.0.13"),
    ("worker-1", "10.0.0.21"),
    ("cp-4", "10.0.0.14"),
];

/// Answers as a reader would at each prompt.
const TALFORGE: &str = r#"yes='--yes --allow install,bootstrap,reboot,upgrade,disrupt,remove,wipe,rotate'
case "$1 $2" in
  init*) more="--endpoint $ENDPOINT" ;;
  up*) more=--yes ;;
  apply*) more="$yes --settle 10ms --ignore-gates" ;;
  "secrets rotate") more="$yes --settle 10ms" ;;
  reboot* | reset* | "etcd recover") more=$yes ;;
esac
exec "$BINARY" "$@" $more"#;

const STAND_INS: [(&str, &str); 3] = [
    ("helm", "touch cni-installed"),
    ("vault", r#"if [ "$2" = put ]; then cp secrets.yaml ../stored; else cat ../stored; fi"#),
    ("op", "sed 's/{{ op:.* }}/password/'"),
];

struct Reader {
    sim: Simulator,
    sandbox: Sandbox,
    runtime: Runtime,
}

impl Reader {
    fn new(page: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let machines = MACHINES.map(|(name, _)| Machine::new(name, "v1.14.0".parse().unwrap())).into();
        let sim =
            runtime.block_on(Simulator::start(Options { machines, speed: 4000.0, ..Options::default() })).unwrap();
        let mut sandbox = Sandbox::new();
        sandbox.set_env("PATH", &format!("{}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap()));
        sandbox.set_env("BINARY", env!("CARGO_BIN_EXE_talforge"));
        sandbox.set_env("ENDPOINT", &sim.endpoint());
        sandbox.write(
            "../home/.gitconfig",
            "[user]\nname = test\nemail = test@example.com\n[init]\ndefaultBranch = main\n",
        );
        for (name, script) in [("talforge", TALFORGE)].iter().chain(&STAND_INS) {
            program(&sandbox, name, script);
        }
        let reader = Self { sim, sandbox, runtime };
        if !page.contains("test: no project") {
            reader.make_project(!page.contains("test: blank machines"));
        }
        reader
    }

    fn make_project(&self, is_running: bool) {
        let node = |(name, address): &(&str, &str)| {
            let role = if name.starts_with("cp") { "controlplane" } else { "worker" };
            format!("  - {{name: {name}, role: {role}, address: {address}}}\n")
        };
        let settings = format!(
            "name: lab\nendpoint: {}\ntalos: v1.14.0\ncontract: v1.14\nkubernetes: v1.35.4\ndisk: /dev/sda\nnodes:\n{}",
            self.sim.endpoint(),
            String::from_iter(MACHINES[..4].iter().map(node))
        );
        self.sandbox.write("talforge.yaml", self.localized(&settings)).write(".gitignore", "/secrets.yaml\n");
        self.sandbox.write("secrets.yaml", bundle::to_yaml(&bundle::quick())).commit();
        if is_running {
            let project = Project::load(self.sandbox.dir(), Default::default()).unwrap();
            let rendered = project.render(&project.nodes.iter().collect::<Vec<_>>()).unwrap().items;
            let configs: Vec<_> = rendered.into_iter().map(|item| (item.node, item.config.to_yaml())).collect();
            self.runtime.block_on(self.sim.provision(&configs)).unwrap();
        }
    }

    /// With the simulator's addresses.
    fn localized(&self, text: &str) -> String {
        let other_endpoint = self.sim.endpoint().replace("127.0.0.1", "localhost");
        let text = text.replace("https://k8s.example.com:6443", &other_endpoint);
        MACHINES
            .iter()
            .fold(text, |text, (name, address)| text.replace(address, &self.sim.node(name).address().to_string()))
    }

    /// A block of `talforge.yaml` replaces only its own keys.
    fn write(&self, path: &str, block: &str) {
        let (mut kept, mut is_replaced) = (String::new(), false);
        let old = if path == "talforge.yaml" { self.sandbox.read(path) } else { String::new() };
        for line in old.split_inclusive('\n') {
            if let Some((key, _)) = line.split_once(':').filter(|_| !line.starts_with(' ')) {
                is_replaced = block.contains(&format!("\n{key}:"));
            }
            kept += if is_replaced { "" } else { line };
        }
        self.sandbox.write(path, kept + block);
    }

    /// Gives whether it succeeded, and what it printed.
    fn run(&self, script: &str) -> (bool, String) {
        let mut shell = self.sandbox.program("sh");
        let mut shell =
            shell.args(["-ec", &format!("exec > ../output 2>&1\n{script}")]).stdin(Stdio::null()).spawn().unwrap();
        loop {
            if let Some(status) = shell.try_wait().unwrap() {
                return (status.success(), self.sandbox.read("../output"));
            }
            if std::fs::remove_file(self.sandbox.path("cni-installed")).is_ok() {
                let cni = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "cilium"}});
                self.runtime.block_on(self.sim.request("POST", "/apis/apps/v1/namespaces/kube-system/daemonsets", cni));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

fn follow(name: &str, page: &str) {
    let (reader, mut commands) = (Reader::new(page), 0);
    let parts: Vec<&str> = page.split("```").collect();
    for pair in parts.chunks_exact(2) {
        let (prose, (language, block)) = (pair[0], pair[1].split_once('\n').unwrap());
        if let Some((_, rest)) = prose.split_once("test: power off ") {
            reader.sim.node(rest.split(' ').next().unwrap()).inject(Fault::PowerOff);
        }
        let block = reader.localized(block);
        match language {
            _ if prose.contains("test: skip") => {}
            "yaml" => reader.write(block.lines().next().unwrap().strip_prefix("# ").unwrap(), &block),
            "json" => drop(serde_json::from_str::<serde_json::Value>(&block).unwrap()),
            "sh" => {
                let (is_done, output) = reader.run(&block);
                assert!(is_done, "{name}:\n{block}\n{output}");
                commands += 1;
            }
            "console" => {
                for (command, shown) in block.split("$ ").filter_map(|part| part.split_once('\n')) {
                    let (_, output) = reader.run(command);
                    assert!(
                        shown.split("...").all(|part| output.contains(part)),
                        "{name}: `{command}` prints\n{output}"
                    );
                    commands += 1;
                }
            }
            other => panic!("{name} has a block of {other}"),
        }
    }
    assert!(commands > 0, "{name} has no command");
}

#[test]
#[ignore = "needs a minute"]
fn slow_every_guide_can_be_followed() {
    let pages = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/guides")).unwrap();
    std::thread::scope(|scope| {
        for path in pages.map(|entry| entry.unwrap().path()) {
            scope.spawn(move || follow(&path.to_string_lossy(), &std::fs::read_to_string(&path).unwrap()));
        }
    });
}
