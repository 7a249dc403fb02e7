//! Seeded rotations of simulated clusters, killed at any step.
//!
//! After every change and every kill the files on disk reach every node, and a second run finishes.
//! `TALFORGE_SEED=17` runs one seed.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use talforge_config::{Diagnostic, Secrets};
use talforge_project::{Options, Project};
use talforge_rollout::{Approval, Permission, Plan, Timing};
use talforge_secrets::bundle;
use talforge_secrets::rotation::Secret;
use talforge_sim::{Machine, Simulator, run_seeds};
use tempfile::TempDir;

use crate::{Answer, Approver, Consent, Event, Operation, Ops, Scope, SnapshotEncryption, Terms};

const LARGE: &[&str] = &["cp-1", "cp-2", "cp-3", "w-1"];
/// Kubernetes is down whenever its one control plane restarts.
const SMALL: &[&str] = &["cp-1", "w-1"];
/// Each release with a contract. Only the last two can rotate the etcd key.
const LAYOUTS: [(&str, &str); 4] =
    [("v1.11.6", "v1.11"), ("v1.13.9", "v1.13"), ("v1.14.1", "v1.13"), ("v1.14.1", "v1.14")];

struct Nobody;

impl Approver for Nobody {
    fn review(&self, _: &Plan) -> Result<(), Diagnostic> {
        Ok(())
    }

    fn ask(&self, _: &BTreeSet<Permission>) -> Answer {
        Answer::Absent
    }
}

struct Lab {
    sim: Simulator,
    ops: Ops,
    log: Arc<Mutex<Vec<String>>>,
    _folder: TempDir,
}

fn scope() -> Scope {
    let timing = Timing {
        call: Duration::from_secs(30),
        node: Duration::from_secs(120),
        poll: Duration::from_millis(200),
        settle: Duration::from_millis(10),
        ..Timing::default()
    };
    Scope { timing, ..Scope::default() }
}

impl Lab {
    async fn running(nodes: &[&str], (release, contract): (&str, &str), secrets: &Secrets) -> Self {
        let machines = nodes.iter().map(|name| Machine::new(*name, release.parse().unwrap())).collect();
        let sim = Simulator::start(talforge_sim::Options { machines, speed: 4000.0, ..Default::default() });
        let (sim, folder) = (sim.await.unwrap(), tempfile::tempdir().unwrap());
        let node = |name: &&str| {
            let role = if name.starts_with("cp") { "controlplane" } else { "worker" };
            format!("- {{name: {name}, role: {role}, address: '{}'}}\n", sim.node(name).address())
        };
        let settings = format!(
            "format: 1\nname: lab\nendpoint: {}\ntalos: {release}\ncontract: {contract}\nkubernetes: v1.33.6\n\
             disk: /dev/sda\nnodes:\n{}",
            sim.endpoint(),
            String::from_iter(nodes.iter().map(node))
        );
        fs_err::write(folder.path().join("talforge.yaml"), settings).unwrap();
        fs_err::write(folder.path().join("secrets.yaml"), bundle::to_yaml(secrets)).unwrap();

        let project = Project::load(folder.path(), Options::default()).unwrap();
        let rendered = project.render(&project.nodes.iter().collect::<Vec<_>>()).unwrap().items;
        let configs: Vec<_> = rendered.into_iter().map(|rendered| (rendered.node, rendered.config.to_yaml())).collect();
        sim.provision(&configs).await.unwrap();

        let log = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::new({
            let log = log.clone();
            move |event: Event| {
                if let Event::Rollout(event) = event {
                    log.lock().unwrap().push(format!("{event:?}"));
                }
            }
        });
        let ops = Ops { dir: folder.path().into(), store: Default::default(), approver: Arc::new(Nobody), sink };
        Self { sim, ops, log, _folder: folder }
    }

    /// Holds the rotation still after each change of a config or a bundle, and sees that every node can be reached.
    async fn rotate(&self, secret: Secret, story: &str) -> Result<(), String> {
        let moment = || {
            let configs: Vec<_> = self.sim.nodes().map(|node| node.config()).collect();
            (configs, Vec::from_iter(self.bundle_paths().into_iter().map(|path| fs_err::read(path).unwrap())))
        };
        let (mut rotation, mut checked) = (pin!(self.run(secret)), moment());
        loop {
            tokio::select! {
                outcome = &mut rotation => return outcome,
                () = self.sim.until(|| moment() != checked) => {}
            }
            checked = moment();
            self.assert_reachable(story).await;
        }
    }

    async fn run(&self, secret: Secret) -> Result<(), String> {
        let allow = [Permission::Rotate, Permission::Reboot, Permission::Disrupt].into();
        let consent = Consent { yes: true, approval: Approval { allow, digest: None } };
        let operation = Operation::Rotate { secret, next: None, snapshot_encryption: SnapshotEncryption::LikeBundle };
        let outcome = self.ops.change(operation, Terms { scope: scope(), consent, ..Terms::default() }).await;
        match outcome {
            Ok(outcome) if outcome.is_complete() => Ok(()),
            Ok(crate::Outcome { ending: Err(error), .. }) | Err(error) => {
                Err(crate::diagnostics_of(&error).to_string())
            }
            Ok(outcome) => Err(format!("{:?}", outcome.plan.map(|plan| (plan.refusals, plan.skipped)))),
        }
    }

    /// Reads the files anew, and dials over new connections. A node that was sent into a reboot gets the time for it.
    async fn assert_reachable(&self, story: &str) {
        let is_idle = || self.sim.nodes().all(|node| !node.state().busy);
        tokio::time::timeout(Duration::from_secs(60), self.sim.until(is_idle)).await.expect(story);
        let mut status = self.ops.status(&scope()).await.unwrap();
        // An only API server may be restarting. One that turned our certificate away would go on doing so.
        for _ in 0..100 {
            if status.kubernetes_error.is_none() || self.sim.api_outages() == 0 {
                break;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
            status = self.ops.status(&scope()).await.unwrap();
        }
        let silent: Vec<_> = status.nodes.iter().filter(|node| !node.answers).map(|node| &node.remarks).collect();
        assert!(silent.is_empty(), "{story}: {silent:?}\n{}", self.story());
        assert_eq!(status.kubernetes_error, None, "{story}\n{}", self.story());
    }

    fn story(&self) -> String {
        self.log.lock().unwrap().join("\n")
    }

    fn bundles(&self) -> Vec<Secrets> {
        self.bundle_paths().iter().map(|path| bundle::read(path).unwrap()).collect()
    }

    fn bundle_paths(&self) -> Vec<std::path::PathBuf> {
        let mut paths: Vec<_> = fs_err::read_dir(&self.ops.dir).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| path.file_name().unwrap().to_string_lossy().starts_with("secrets."));
        paths.sort();
        paths
    }
}

/// Gives whether a run was killed.
async fn rotation_seed(seed: u64) -> bool {
    let rng = &mut Rng::with_seed(seed);
    let secret = Secret::ALL[seed as usize % Secret::ALL.len()];
    let layout = LAYOUTS[rng.usize(if secret == Secret::EtcdKey { 2 } else { 0 }..LAYOUTS.len())];
    let (nodes, old) = (if seed.is_multiple_of(4) { LARGE } else { SMALL }, bundle::quick());
    let (lab, mut is_done) = (Lab::running(nodes, layout, &old).await, false);
    let kills: Vec<usize> = (0..1 + rng.usize(..4) / 3).map(|_| rng.usize(1..nodes.len() * 4 + 6)).collect();
    let story = format!("seed {seed}, {secret} on {layout:?}, killed after {kills:?} changes");

    let mut is_struck = false;
    for &after in &kills {
        let outcome = tokio::select! {
            () = lab.sim.interrupt_after(after) => None,
            outcome = lab.rotate(secret, &story) => Some(outcome),
        };
        lab.log.lock().unwrap().push(format!("the run ended: {outcome:?}"));
        assert!(!matches!(outcome, Some(Err(_))), "{story}\n{}", lab.story());
        is_struck |= outcome.is_none();
        lab.assert_reachable(&story).await;
        // As if the killed run's Lease had lapsed.
        lab.sim
            .request("DELETE", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/talforge", ().into())
            .await;
        // A kill at the very end leaves nothing to do, and another run would be another rotation.
        is_done = lab.bundles().last() != Some(&old) && lab.ops.plan(&scope()).await.unwrap().refusals.is_empty();
        if is_done {
            break;
        }
    }
    if !is_done {
        assert_eq!(lab.rotate(secret, &story).await, Ok(()), "{story}\n{}", lab.story());
    }

    let plan = lab.ops.plan(&scope()).await.unwrap();
    assert!(
        plan.stages.is_empty() && plan.refusals.is_empty() && plan.skipped.is_empty(),
        "{story}: {plan}\n{}",
        lab.story()
    );
    let [kept, new] = &lab.bundles()[..] else { panic!("{story}: there are not two bundles") };
    assert!(*kept == old && secret.fingerprint(new) != secret.fingerprint(&old), "{story}");
    if nodes == LARGE {
        assert_eq!((lab.sim.etcd().quorum_losses, lab.sim.api_outages()), (0, 0), "{story}\n{}", lab.story());
    }
    is_struck
}

#[test]
fn a_seed_for_each_secret() {
    run_seeds(0..5, 2, rotation_seed);
}

#[test]
#[ignore = "needs a few minutes"]
fn slow_suite_of_200_rotations() {
    run_seeds(0..200, 2, rotation_seed);
}
