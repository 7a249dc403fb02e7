//! A project in memory, and simulated machines for it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use serde_json::Value;
use talforge_config::Secrets;
use talforge_project::{Project, Selection};
use talforge_secrets::bundle;
use talforge_secrets::pki::Identity;
use talforge_sim::{Call, Machine, Simulator};

use crate::snapshot::{Snapshot, Source};
use crate::{
    Approval, Cluster, Error, Event, Extent, Host, Invocation, Logins, Options, Plan, Request, RollBack, Rollout,
    Targets, Timing,
};

pub(crate) static SECRETS: LazyLock<Secrets> = LazyLock::new(bundle::quick);

/// Limits are generous, since only a run that is meant to get stuck waits them out.
pub(crate) const TIMING: Timing = Timing {
    call: Duration::from_secs(30),
    node: Duration::from_secs(120),
    drain: Duration::from_secs(120),
    poll: Duration::from_millis(400),
    settle: Duration::from_millis(10),
    try_window: Duration::from_secs(60),
    lease: Duration::from_secs(60),
};

pub(crate) fn kubernetes_ca() -> Identity {
    Identity { certificate: SECRETS.kubernetes.crt.clone(), key: SECRETS.kubernetes.key.clone() }
}

/// The files of a project. Nodes whose names start with `cp` are control planes.
#[derive(Clone)]
pub(crate) struct Draft {
    top: BTreeMap<String, String>,
    nodes: Vec<(String, BTreeMap<String, String>)>,
    fragments: BTreeMap<PathBuf, Vec<u8>>,
}

impl Draft {
    pub(crate) fn new(nodes: &str, talos: &str, kubernetes: &str) -> Self {
        let nodes = nodes.split_whitespace().map(|name| (name.to_owned(), BTreeMap::new())).collect();
        let mut draft = Self { top: BTreeMap::new(), nodes, fragments: BTreeMap::new() };
        draft.set("endpoint", "https://127.0.0.1:1").set("disk", "/dev/sda").set("kubernetes", kubernetes);
        draft.set("talos", talos).set("contract", talos.rsplit_once('.').unwrap().0);
        draft
    }

    pub(crate) fn set(&mut self, key: &str, value: impl ToString) -> &mut Self {
        self.top.insert(key.to_owned(), value.to_string());
        self
    }

    pub(crate) fn set_on(&mut self, node: &str, key: &str, value: impl ToString) -> &mut Self {
        let (_, settings) = self.nodes.iter_mut().find(|(name, _)| name == node).unwrap();
        settings.insert(key.to_owned(), value.to_string());
        self
    }

    pub(crate) fn unset(&mut self, key: &str) -> &mut Self {
        self.top.remove(key);
        self.nodes.iter_mut().for_each(|(_, settings)| drop(settings.remove(key)));
        self
    }

    pub(crate) fn drop_node(&mut self, node: &str) {
        self.nodes.retain(|(name, _)| name != node);
    }

    pub(crate) fn fragment(&mut self, path: &str, text: &str) -> &mut Self {
        self.fragments.insert(format!("fragments/{path}.yaml").into(), text.into());
        self
    }

    pub(crate) fn project(&self) -> Project {
        let top: String = self.top.iter().map(|(key, value)| format!("{key}: {value}\n")).collect();
        let node = |(name, settings): &(String, BTreeMap<String, String>)| {
            let role = if name.starts_with("cp") { "controlplane" } else { "worker" };
            let settings: String = settings.iter().map(|(key, value)| format!("    {key}: {value}\n")).collect();
            format!("  - name: {name}\n    role: {role}\n{settings}")
        };
        let nodes: String = self.nodes.iter().map(node).collect();
        let mut files = self.fragments.clone();
        files.insert("talforge.yaml".into(), format!("format: 1\nname: lab\n{top}nodes:\n{nodes}").into());
        files.insert("secrets.yaml".into(), bundle::to_yaml(&SECRETS).into());
        Project::from_files(files, Default::default()).unwrap()
    }

    pub(crate) fn targets(&self) -> Targets {
        let project = self.project();
        Targets::render(&project, &project.nodes.iter().collect::<Vec<_>>()).unwrap().0
    }
}

#[derive(Clone)]
pub(crate) enum Command {
    Up,
    Apply,
    Reboot,
    Reset,
    /// Of a name that the project does not list.
    ResetUnlisted(&'static str),
    ResetAll,
    Recover(Snapshot),
    GoBack(Snapshot, RollBack),
}

/// Somebody at a keyboard, with a checkout of the project.
#[derive(Clone)]
pub(crate) struct Operator {
    pub draft: Draft,
    pub timing: Timing,
    pub lock: bool,
    pub drains: bool,
    picked: Vec<String>,
    /// As with `--at`.
    pub at: Option<(&'static str, talforge_api::Address)>,
    pub folder: PathBuf,
    pub talosconfig: Option<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    pub extent: Extent,
    pub host: Arc<dyn Host>,
}

/// Stands in for the programs of gates and hooks. It notes each as `PROGRAM NODE...`.
#[derive(Default)]
pub(crate) struct Programs {
    pub log: Mutex<Vec<String>>,
    /// The start of the lines that fail.
    pub failing: Mutex<Option<&'static str>>,
    /// The start of the line at which the user presses Ctrl-C.
    pub interrupting: Option<&'static str>,
}

impl Programs {
    pub(crate) fn take_log(&self) -> String {
        let mut log = std::mem::take(&mut *self.log.lock().unwrap());
        log.dedup();
        log.join(", ")
    }
}

impl Host for Programs {
    fn is_interrupted(&self) -> bool {
        self.interrupting.is_some_and(|start| self.log.lock().unwrap().iter().any(|line| line.starts_with(start)))
    }

    fn run<'a>(&'a self, invocation: Invocation<'a>) -> BoxFuture<'a, Result<(), String>> {
        let line = format!("{} {}", invocation.program, invocation.nodes.join(" "));
        let fails = self.failing.lock().unwrap().is_some_and(|start| line.starts_with(start));
        self.log.lock().unwrap().push(line);
        Box::pin(async move { if fails { Err("it ended with 1".to_owned()) } else { Ok(()) } })
    }
}

pub(crate) struct Lab {
    pub sim: Simulator,
    pub operator: Operator,
    _folder: tempfile::TempDir,
}

impl Lab {
    /// Machines in maintenance mode, each booted with the release that the project gives it.
    pub(crate) async fn bare(draft: Draft) -> Self {
        Self::with(draft, talforge_sim::Options::default(), |_| {}).await
    }

    pub(crate) async fn with(mut draft: Draft, options: talforge_sim::Options, adjust: impl Fn(&mut Machine)) -> Self {
        let project = draft.project();
        let machines = project.nodes.iter().map(|node| Machine::new(&node.name, node.settings.talos.clone()));
        let mut machines: Vec<_> = machines.collect();
        machines.iter_mut().for_each(adjust);
        let sim = Simulator::start(talforge_sim::Options { machines, speed: 4000.0, ..options }).await.unwrap();
        draft.set("endpoint", sim.endpoint());
        for machine in sim.nodes().map(|node| node.machine()) {
            draft.set_on(&machine.name, "address", machine.address).set_on(
                &machine.name,
                "mac",
                format!("'{}'", machine.mac),
            );
        }
        let folder = tempfile::tempdir().unwrap();
        let operator = Operator {
            draft,
            timing: TIMING,
            lock: true,
            drains: true,
            picked: Vec::new(),
            at: None,
            talosconfig: None,
            kubeconfig: None,
            folder: folder.path().join("snapshots"),
            extent: Extent::All,
            host: Arc::new(Programs::default()),
        };
        Self { sim, operator, _folder: folder }
    }

    /// A Ready cluster.
    pub(crate) async fn running(draft: Draft) -> Self {
        let lab = Self::bare(draft).await;
        lab.provision(|_| true).await;
        lab
    }

    pub(crate) async fn provision(&self, wanted: impl Fn(&str) -> bool) {
        let project = self.operator.draft.project();
        let nodes: Vec<_> = project.nodes.iter().filter(|node| wanted(&node.name)).collect();
        let rendered = project.render(&nodes).unwrap().items.into_iter();
        self.sim
            .provision(&rendered.map(|rendered| (rendered.node, rendered.config.to_yaml())).collect::<Vec<_>>())
            .await
            .unwrap();
    }

    pub(crate) fn edit(&mut self) -> &mut Draft {
        &mut self.operator.draft
    }

    /// Runs a command that has to succeed.
    pub(crate) async fn run(&self, command: Command) -> Plan {
        self.operator.succeed(command).await
    }

    /// The Talos calls that asked for a change, as `node Method detail`.
    pub(crate) fn changes(&self) -> Vec<String> {
        let calls = self.sim.calls().into_iter().filter(|call| call.changes && call.node != "kubernetes");
        calls
            .map(|Call { node, method, detail, .. }| format!("{node} {method} {detail}").trim_end().to_owned())
            .collect()
    }

    /// The machines that have rebooted since they were provisioned, once for each time.
    pub(crate) fn reboots(&self) -> String {
        let calls = self.sim.calls().into_iter().filter(|call| call.method == "Reboot");
        calls.map(|call| call.node).collect::<Vec<_>>().join(" ")
    }

    pub(crate) async fn get(&self, path: &str) -> Value {
        self.sim.request("GET", path, Value::Null).await.1
    }

    /// Nothing is left to do, and no run has left anything behind.
    pub(crate) async fn assert_converged(&self, context: &str) {
        let plan = self.operator.plan(Command::Apply).await;
        assert!(
            plan.stages.is_empty() && plan.skipped.is_empty() && plan.refusals.is_empty(),
            "{context}\n{}",
            transcript(&plan)
        );
        for node in self.get("/api/v1/nodes").await["items"].as_array().unwrap() {
            assert_ne!(node["spec"]["unschedulable"], true, "{context}: {node}");
            assert!(!node["metadata"].to_string().contains("\"talforge.dev/"), "{context}: {node}");
        }
        for wanted in &self.operator.draft.project().nodes {
            let state = self.sim.node(&wanted.name).state();
            assert!(!state.reboot_pending && !state.busy, "{context}: {}: {state:?}", wanted.name);
            assert_eq!(state.release, wanted.settings.talos, "{context}: {}", wanted.name);
            assert!(
                state.kubelet_image.unwrap().ends_with(&wanted.settings.kubernetes.to_string()),
                "{context}: {}",
                wanted.name
            );
        }
    }
}

impl Operator {
    /// As with `-n`.
    pub(crate) fn picking(&self, names: &str) -> Self {
        Self { picked: names.split_whitespace().map(str::to_owned).collect(), ..self.clone() }
    }

    /// For runs that are meant to get stuck.
    pub(crate) fn impatient(&self) -> Self {
        let limit = Duration::from_millis(1500);
        Self { timing: Timing { node: limit, drain: limit / 3, ..self.timing }, ..self.clone() }
    }

    /// For runs that are meant to end early, on a fault that has lasted a second.
    pub(crate) fn brisk(&self) -> Self {
        Self { timing: Timing { node: Duration::from_secs(10), ..self.timing }, ..self.clone() }
    }

    pub(crate) fn open(&self, command: Command) -> (Cluster, Request) {
        let project = self.draft.project();
        let mut selected = project.select(&Selection { names: self.picked.clone(), ..Selection::default() }).unwrap();
        if matches!(command, Command::ResetUnlisted(_)) {
            selected.clear();
        }
        let targets = || {
            let mut targets = Targets::render(&project, &selected).unwrap().0;
            targets.limit_to(self.extent);
            targets
        };
        let request = match command {
            Command::Up => Request::Up { targets: targets(), wait: None },
            Command::Apply => Request::Apply { targets: targets(), outage: !self.lock },
            Command::Reboot => Request::Reboot { power_cycle: false },
            Command::Reset => Request::Reset { whole_disk: false, everything: false, unlisted: Vec::new() },
            Command::ResetUnlisted(name) => {
                Request::Reset { whole_disk: false, everything: false, unlisted: vec![name.to_owned()] }
            }
            Command::ResetAll => Request::Reset { whole_disk: false, everything: true, unlisted: Vec::new() },
            Command::Recover(snapshot) => Request::Recover { targets: targets(), snapshot, roll_back: RollBack::No },
            Command::GoBack(snapshot, roll_back) => Request::Recover { targets: targets(), snapshot, roll_back },
        };
        let logins = Logins::read(self.talosconfig.as_deref(), self.kubeconfig.as_deref()).unwrap();
        let mut cluster = Cluster::with_logins(&project, &selected, &Default::default(), self.timing, &logins).unwrap();
        cluster.set_policy(project.policy().unwrap().clone());
        if !self.drains {
            cluster.skip_drains();
        }
        self.at.iter().for_each(|(name, address)| cluster.set_former_address(name, address).unwrap());
        (cluster, request)
    }

    pub(crate) async fn snapshot(&self) -> Snapshot {
        let cluster = self.open(Command::Apply).0;
        let taken = cluster.snapshot(Source::Etcd, &[], || Ok(tempfile::NamedTempFile::new()?)).await.unwrap();
        Snapshot::read(taken.file.path(), false, &talforge_secrets::sops::Keys::none()).unwrap()
    }

    pub(crate) async fn plan(&self, command: Command) -> Plan {
        let (cluster, request) = self.open(command);
        cluster.plan(&request).await.1
    }

    pub(crate) async fn run(&self, command: Command) -> Result<Plan, Error> {
        self.run_logged(command, &Mutex::default()).await
    }

    pub(crate) async fn run_logged(&self, command: Command, log: &Mutex<Vec<String>>) -> Result<Plan, Error> {
        static RUNS: AtomicUsize = AtomicUsize::new(0);
        let (cluster, request) = self.open(command);
        let options = Options {
            holder: self.lock.then(|| format!("run {}", RUNS.fetch_add(1, Ordering::Relaxed))),
            snapshot_folder: self.folder.clone(),
            snapshot_recipients: Vec::new(),
            host: self.host.clone(),
        };
        let report = |event: Event| {
            let (mut log, line) = (log.lock().unwrap(), format!("{event:?}"));
            if log.last() != Some(&line) {
                log.push(line);
            }
        };
        let rollout = Box::pin(Rollout::prepare(&cluster, &request, options, &report)).await?;
        let approval = Approval { allow: crate::Permission::ALL.into(), digest: None };
        let outcome = async { Box::pin(rollout.approve(&approval)?.execute()).await };
        let outcome = outcome.await.map(|()| rollout.plan().clone());
        rollout.release().await;
        outcome
    }

    pub(crate) async fn succeed(&self, command: Command) -> Plan {
        let log = Mutex::default();
        let outcome = self.run_logged(command, &log).await;
        outcome.unwrap_or_else(|error| panic!("{error}\n{}", log.lock().unwrap().join("\n")))
    }

    /// Runs a command that has to fail, and gives the message.
    pub(crate) async fn fail(&self, command: Command) -> String {
        self.run(command)
            .await
            .map(|plan| transcript(&plan))
            .map_err(|error| talforge_api::with_causes(&error))
            .expect_err("it should have failed")
    }
}

pub(crate) fn transcript(plan: &Plan) -> String {
    let lists = [("note", &plan.notices), ("skipped", &plan.skipped), ("refused", &plan.refusals)];
    let messages = lists.iter().flat_map(|(kind, list)| list.iter().map(move |notice| format!("{kind}: {notice}\n")));
    let needs =
        (!plan.allow.is_empty()).then(|| format!("needs {}\n", crate::Permission::list(plan.allow.iter().copied())));
    std::iter::once(plan.to_string().replace("\n\n", "\n")).chain(needs).chain(messages).collect()
}

#[track_caller]
pub(crate) fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
